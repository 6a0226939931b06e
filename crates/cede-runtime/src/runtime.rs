//! The one loop: observe, plan, persist, act.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use cede_engine::{Engine, Event, Fact, Notice, Time, WorkloadId};
use cede_history::{History, Memo};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::activity::Traces;
use crate::chronicle::Chronicle;
use crate::clock::Clock;
use crate::exchange::{Receipt, Requests, Submission};
use crate::metrics::Metrics;
use crate::past_jobs::ended_by;
use crate::recorder::Recorder;
use crate::{Decided, Driver, DriverError, Exit, Handle};

const WAITING_REPORTS: usize = 1024;
const WAITING_FEEDS: usize = 64;
const FLUSH_DEADLINE: Duration = Duration::from_secs(5);
/// How often a quiet loop looks whether the history's backlog has room again.
const CATCH_UP_AFTER: cede_engine::Span = cede_engine::Span::secs(10);

/// After a pass, news gathers for as long as the pass took, up to this. A burst then costs few
/// plans, and a lone event waits for nothing. While the engine owes searches it asks for the next
/// pass at once, and this rest is what lets events in between.
const LONGEST_REST: Duration = Duration::from_millis(200);

pub struct Runtime {
    handle: Handle,
    requests: watch::Sender<Option<Requests>>,
    reports: mpsc::Receiver<Submission>,
    /// The answers that the driver keeps back.
    receipts: Vec<Receipt>,
    fed: mpsc::Receiver<Vec<Event>>,
    passes: watch::Sender<()>,
}

/// What has happened since the last pass.
#[derive(Default)]
struct News {
    /// In the order in which they came, as a fact may be about a workload that an earlier event made.
    inputs: Vec<Input>,
    reports: Vec<Submission>,
    /// How the workloads that these events end came to their ends, where the driver knows.
    exits: BTreeMap<WorkloadId, Exit>,
}

#[expect(clippy::large_enum_variant, reason = "nearly every input is an event")]
enum Input {
    Fact(Fact),
    Event(Event),
}

impl News {
    fn add_events(&mut self, events: Vec<Event>) {
        self.inputs.extend(events.into_iter().map(Input::Event));
    }

    fn add_observed(&mut self, driver: &mut impl Driver, events: Vec<Event>) {
        let facts = driver.take_facts();
        self.inputs.extend(facts.into_iter().map(Input::Fact));
        self.add_events(events);
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.inputs.iter().filter_map(|input| match input {
            Input::Event(event) => Some(event),
            Input::Fact(_) => None,
        })
    }
}

/// When the next pass may begin, and when it must.
struct Schedule {
    rested: Instant,
    due: Option<Time>,
}

impl Runtime {
    /// Must be called within a Tokio runtime.
    pub fn new(history: History) -> Self {
        let (requests, open) = watch::channel(None);
        let (sender, reports) = mpsc::channel(WAITING_REPORTS);
        let (feeder, fed) = mpsc::channel(WAITING_FEEDS);
        let (passes, passed) = watch::channel(());
        let metrics = Arc::new(Metrics::new());
        let handle = Handle {
            clock: Arc::new(Clock::new()),
            engine: Arc::default(),
            requests: open,
            reports: sender,
            fed: feeder,
            passes: passed,
            traces: Arc::default(),
            recorder: Recorder::start(history.clone(), Arc::clone(&metrics)),
            history,
            metrics,
            outbox: Arc::default(),
        };
        Self {
            handle,
            requests,
            reports,
            receipts: Vec::new(),
            fed,
            passes,
        }
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Schedules until `shutdown` or the driver's fault. A pass that has begun is finished, and the
    /// history is flushed. Each run starts from an empty engine, and handles carry over to the
    /// next.
    pub async fn run(
        &mut self,
        driver: impl Driver,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), DriverError> {
        // The last run may have been dropped before its end.
        self.stand_down();
        *self.handle.engine.write().await = Engine::default();
        let ending = self.schedule(driver, shutdown).await;
        self.stand_down();
        if !self.handle.recorder.flush(FLUSH_DEADLINE).await {
            tracing::error!(
                "the history is still unavailable, and its backlog is lost when this process ends"
            );
        }
        ending
    }

    fn stand_down(&mut self) {
        self.requests.send_replace(None);
        self.passes.send_replace(());
        // Dropping a report tells its sender to try again.
        while self.reports.try_recv().is_ok() {}
        self.receipts.clear();
        while self.fed.try_recv().is_ok() {}
        *self
            .handle
            .traces
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Traces::default();
    }

    async fn schedule(
        &mut self,
        mut driver: impl Driver,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), DriverError> {
        let mut shutdown = pin!(shutdown);
        let mut schedule = Schedule {
            rested: Instant::now(),
            due: None,
        };
        let mut chronicle = Chronicle::default();
        loop {
            let news = tokio::select! {
                biased;
                () = &mut shutdown => return Ok(()),
                news = self.gather(&mut driver, &schedule) => news?,
            };
            let began = Instant::now();
            let due = self.pass(&mut driver, news, &mut chronicle).await?;
            schedule = Schedule {
                rested: Instant::now() + began.elapsed().min(LONGEST_REST),
                due,
            };
        }
    }

    /// Waits for a reason to plan, and then takes all that arrives until the loop has rested.
    async fn gather(
        &mut self,
        driver: &mut impl Driver,
        schedule: &Schedule,
    ) -> Result<News, DriverError> {
        let mut news = News::default();
        let scheduling = self.handle.is_scheduling();
        tokio::select! {
            events = driver.observe() => news.add_observed(driver, events?),
            // Before the first observation the engine knows no workload.
            Some(report) = self.reports.recv(), if scheduling => news.reports.push(report),
            Some(events) = self.fed.recv(), if scheduling => news.add_events(events),
            () = self.handle.clock.sleep_until(schedule.due) => {}
        }
        while Instant::now() < schedule.rested {
            tokio::select! {
                events = driver.observe() => news.add_observed(driver, events?),
                () = tokio::time::sleep_until(schedule.rested) => {}
            }
        }
        if scheduling {
            for events in std::iter::from_fn(|| self.fed.try_recv().ok()).take(WAITING_FEEDS) {
                news.add_events(events);
            }
        }
        // A report that is here when its deadline comes is in time.
        news.reports
            .extend(std::iter::from_fn(|| self.reports.try_recv().ok()).take(WAITING_REPORTS));
        let ended = news.events().filter_map(ended_by);
        news.exits = ended
            .filter_map(|workload| Some((workload.clone(), driver.exit_of(workload)?)))
            .collect();
        Ok(news)
    }

    /// Returns when the engine next needs to plan.
    async fn pass(
        &mut self,
        driver: &mut impl Driver,
        news: News,
        chronicle: &mut Chronicle,
    ) -> Result<Option<Time>, DriverError> {
        if !self.handle.is_scheduling() {
            self.handle.recorder.record(driver.take_kept_memos());
        }
        let has_the_earlier = self.handle.recorder.is_caught_up();
        let touched: Vec<WorkloadId> = news.events().filter_map(Requests::touched_by).collect();
        let mut engine = Arc::clone(&self.handle.engine).write_owned().await;
        let now = self.handle.now();
        chronicle.herald.before_pass(&self.handle.outbox);
        // A long search must not hold up the tasks that answer webhooks.
        let (handle, mut lent) = (self.handle(), std::mem::take(chronicle));
        let planning = spawn_blocking(move || {
            (
                decide(&handle, &mut engine, &mut lent, now, news),
                engine.downgrade(),
                lent,
            )
        });
        let ((decided, receipts, mut memos), engine, lent) = planning.await?;
        *chronicle = lent;

        for notice in decided
            .plan
            .notices
            .iter()
            .filter(|notice| matches!(notice, Notice::CutShort { .. }))
        {
            tracing::error!("{notice}");
        }
        memos.extend(chronicle.after_plan(&decided.plan, &engine, now));
        driver.keep_memos(&memos, has_the_earlier);
        // The driver may show a job as ended at once, and whoever then reads the history finds it.
        self.handle.recorder.record(memos);
        driver.carry_out(&engine, &decided).await?;
        let outbox = &self.handle.outbox;
        (chronicle.herald).after_plan(&decided.plan, &engine, now, outbox);
        // Before the first pass is announced, so that no reader sees the history without its census.
        chronicle.record_usage(&decided.plan, &engine, now, &self.handle.recorder);

        self.requests.send_if_modified(|open| {
            let first = open.is_none();
            let changed = touched.iter().chain(&decided.plan.changed);
            open.get_or_insert_default()
                .refresh(&engine, driver, changed)
                || first
        });
        let unsent = self.receipts.drain(..).chain(receipts);
        self.receipts = unsent.filter_map(|one| one.try_send(driver)).collect();
        self.passes.send_replace(());
        let owed = engine
            .owes_reasons()
            .then(|| now + cede_engine::Span::secs(1));
        let catching_up = chronicle.is_behind().then(|| now + CATCH_UP_AFTER);
        let due = decided
            .plan
            .next
            .into_iter()
            .chain(owed)
            .chain(catching_up)
            .min();

        let remarks = driver.take_remarks().into_iter();
        self.handle.recorder.record(remarks.map(Memo::Remark));
        Ok(due)
    }
}

/// Returns the plan, the answers to reports, and the memos of the Jobs that have ended.
fn decide(
    handle: &Handle,
    engine: &mut Engine,
    chronicle: &mut Chronicle,
    now: Time,
    news: News,
) -> (Decided, Vec<Receipt>, Vec<Memo>) {
    let (began, mut ended) = (Instant::now(), Vec::new());
    let mut traces = handle.traces.lock().unwrap_or_else(PoisonError::into_inner);
    for input in news.inputs {
        let event = match input {
            Input::Event(event) => event,
            Input::Fact(fact) => {
                chronicle.before_fact(&fact);
                engine.observe(now, fact);
                continue;
            }
        };
        let exit = ended_by(&event)
            .and_then(|workload| news.exits.get(workload))
            .copied();
        ended.extend(chronicle.before_event(&event, exit, engine, now));
        traces.apply(engine, now, event);
    }
    drop(traces);
    let receipts = news
        .reports
        .into_iter()
        .filter_map(|report| report.apply(engine, now))
        .collect();
    let plan = engine.plan(now);
    let reasons = engine.new_reasons(now);
    handle.metrics.count(
        &plan,
        engine.withdrawn_runs(),
        engine.remarks(),
        began.elapsed(),
    );
    (
        Decided {
            at: now,
            plan,
            reasons,
        },
        receipts,
        ended,
    )
}
