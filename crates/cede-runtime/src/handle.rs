//! How the rest of the process reaches the loop.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use cede_engine::{Engine, Event, SaveRequest, Time, WorkloadId};
use cede_history::History;
use tokio::sync::{RwLock, mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::activity::Traces;
use crate::clock::Clock;
use crate::exchange::{Requests, Submission};
use crate::happenings::Outbox;
use crate::metrics::{Metrics, Snapshot};
use crate::recorder::Recorder;
use crate::{Report, ReportError, Sample};

const REPORT_DEADLINE: Duration = Duration::from_secs(10);
const FLUSH_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cede is not scheduling just now; try again in a few seconds")]
pub struct NotScheduling;

/// Reads the engine and the history, and carries the checkpoint exchange. Cheap to clone.
#[derive(Clone)]
pub struct Handle {
    pub(crate) clock: Arc<Clock>,
    /// Written only from the events of a pass to its plan, so readers never see one without the
    /// other.
    pub(crate) engine: Arc<RwLock<Engine>>,
    /// `None` unless the loop is scheduling.
    pub(crate) requests: watch::Receiver<Option<Requests>>,
    pub(crate) reports: mpsc::Sender<Submission>,
    pub(crate) fed: mpsc::Sender<Vec<Event>>,
    /// Changes after every pass.
    pub(crate) passes: watch::Receiver<()>,
    pub(crate) traces: Arc<Mutex<Traces>>,
    pub(crate) history: History,
    pub(crate) recorder: Recorder,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) outbox: Arc<Outbox>,
}

impl Handle {
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// True from when the first plan has gone to the driver until the loop ends.
    pub fn is_scheduling(&self) -> bool {
        self.requests.borrow().is_some()
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// Looks at the engine as of its last plan. The next plan waits for `query`, so keep it short.
    pub async fn read<T>(
        &self,
        query: impl FnOnce(&Engine, Time) -> T,
    ) -> Result<T, NotScheduling> {
        let engine = self.engine.read().await;
        if self.is_scheduling() {
            Ok(query(&engine, self.now()))
        } else {
            Err(NotScheduling)
        }
    }

    /// Returns once `holds` is true of the engine, the loop is not scheduling, or `deadline` has
    /// passed.
    pub async fn wait_until(&self, deadline: Duration, holds: impl Fn(&Engine, Time) -> bool) {
        let mut passes = self.passes.clone();
        let held = async {
            while self.read(&holds).await == Ok(false) && passes.changed().await.is_ok() {}
        };
        let _ = timeout(deadline, held).await;
    }

    /// Hands the engine events from beside the driver, such as telemetry's. Waits while the loop is
    /// behind.
    pub async fn feed(&self, events: Vec<Event>) -> Result<(), NotScheduling> {
        if !self.is_scheduling() {
            return Err(NotScheduling);
        }
        self.fed.send(events).await.map_err(|_| NotScheduling)
    }

    /// A workload's GPU activity, oldest first, over the last two hours at most.
    pub fn activity(&self, workload: &WorkloadId) -> Vec<Sample> {
        self.traces
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .of(workload)
    }

    /// How many workloads wait, by their project and the name of the main reason that they were last
    /// given.
    pub async fn waiters_by_reason(
        &self,
    ) -> Result<BTreeMap<(String, &'static str), usize>, NotScheduling> {
        self.read(|engine, _| {
            let counts = engine.waiters_by_reason().into_iter();
            counts
                .map(|((project, reason), count)| ((project.to_owned(), reason), count))
                .collect()
        })
        .await
    }

    /// The answer to a scrape, in the OpenMetrics text format.
    pub async fn metrics(&self) -> String {
        self.metrics.render(Snapshot::take(self).await.ok())
    }

    /// Waits briefly for all that has been recorded to reach the database, and says whether it did.
    pub async fn flush_history(&self) -> bool {
        self.recorder.flush(FLUSH_DEADLINE).await
    }

    /// The workload's open request for a checkpoint, as soon as that is not the one asked at `seen`
    /// (`None`: no request), or else after `wait`.
    pub async fn checkpoint_request(
        &self,
        workload: &WorkloadId,
        seen: Option<Time>,
        wait: Duration,
    ) -> Result<Option<SaveRequest>, NotScheduling> {
        let mut requests = self.requests.clone();
        let is_news = |open: &Option<Requests>| {
            open.as_ref()
                .is_none_or(|open| open.get(workload).map(|request| request.asked) != seen)
        };
        // However the wait ends, the answer is what stands then.
        let _ = timeout(wait, requests.wait_for(is_news)).await.map(drop);
        requests
            .borrow()
            .as_ref()
            .map(|open| open.get(workload).cloned())
            .ok_or(NotScheduling)
    }

    /// Returns once the plan that holds the report has gone to the driver, and the driver lets
    /// the workload hear the answer.
    pub async fn report(&self, workload: WorkloadId, report: Report) -> Result<(), ReportError> {
        if !self.is_scheduling() {
            return Err(NotScheduling.into());
        }
        let (reply, answer) = oneshot::channel();
        let answered = async {
            self.reports
                .send(Submission {
                    workload,
                    report,
                    reply,
                })
                .await
                .ok()?;
            answer.await.ok()
        };
        Ok(timeout(REPORT_DEADLINE, answered)
            .await
            .ok()
            .flatten()
            .ok_or(NotScheduling)??)
    }
}
