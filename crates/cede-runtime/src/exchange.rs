//! The checkpoint exchange: cede's open requests, and the reports that workloads send.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Checkpoint, Engine, Event, Refusal, SaveRequest, Time, WorkloadId};
use tokio::sync::oneshot;

use crate::{Driver, NotScheduling};

/// What a workload tells cede.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Checkpoint {
        /// `None` is the moment at which cede takes the report in.
        at: Option<Time>,
        step: u64,
        contents: Vec<String>,
        finished: bool,
    },
    Restore {
        step: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReportError {
    /// The engine refused the report, which changed nothing.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The report may be sent again.
    #[error(transparent)]
    Unanswered(#[from] NotScheduling),
}

/// A report on its way to the loop.
#[derive(Debug)]
pub struct Submission {
    pub workload: WorkloadId,
    pub report: Report,
    pub reply: oneshot::Sender<Result<(), Refusal>>,
}

/// The engine's answer, kept back until the plan that holds the report has gone to the driver, and
/// the driver lets it go.
pub struct Receipt {
    workload: WorkloadId,
    answer: Result<(), Refusal>,
    reply: oneshot::Sender<Result<(), Refusal>>,
}

impl Submission {
    /// Does nothing for a sender that has given up: its checkpoint would be dated too late.
    pub fn apply(self, engine: &mut Engine, now: Time) -> Option<Receipt> {
        if self.reply.is_closed() {
            return None;
        }
        let answer = match self.report {
            Report::Checkpoint {
                at,
                step,
                contents,
                finished,
            } => {
                let checkpoint = Checkpoint {
                    at: at.unwrap_or(now),
                    step,
                    contents,
                    finished,
                };
                engine.report_checkpoint(now, &self.workload, checkpoint)
            }
            Report::Restore { step } => engine.report_restore(now, &self.workload, step),
        };
        Some(Receipt {
            workload: self.workload,
            answer,
            reply: self.reply,
        })
    }
}

impl Receipt {
    /// Returns itself while it must still be kept back.
    pub fn try_send(self, driver: &impl Driver) -> Option<Self> {
        if !self.reply.is_closed() && !driver.may_answer(&self.workload) {
            return Some(self);
        }
        // The sender may have hung up meanwhile.
        let _ = self.reply.send(self.answer);
        None
    }
}

/// The requests for a checkpoint that are open and have gone to the driver.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    open: BTreeMap<WorkloadId, SaveRequest>,
    /// The workloads whose requests the driver does not let them hear yet.
    withheld: BTreeSet<WorkloadId>,
}

impl Requests {
    pub fn get(&self, workload: &WorkloadId) -> Option<&SaveRequest> {
        self.open.get(workload)
    }

    /// The workload whose request this event may open or close without any plan saying so.
    pub fn touched_by(event: &Event) -> Option<WorkloadId> {
        match event {
            Event::Restore(workload, _)
            | Event::WorkloadGone(workload)
            | Event::Finished(workload, _) => Some(workload.clone()),
            _ => None,
        }
    }

    /// Matches the standings of `workloads` and of those withheld, and says whether anything
    /// changed.
    pub fn refresh<'a>(
        &mut self,
        engine: &Engine,
        driver: &impl Driver,
        workloads: impl Iterator<Item = &'a WorkloadId>,
    ) -> bool {
        let mut changed = false;
        for workload in std::mem::take(&mut self.withheld) {
            changed |= self.match_standing(engine, driver, &workload);
        }
        for workload in workloads {
            changed |= self.match_standing(engine, driver, workload);
        }
        changed
    }

    fn match_standing(&mut self, engine: &Engine, driver: &impl Driver, id: &WorkloadId) -> bool {
        let run = engine
            .standing(id)
            .and_then(|standing| standing.run.as_ref());
        let mut open = run
            .filter(|run| run.stop.is_none())
            .and_then(|run| run.save.as_ref());
        if open.is_some_and(|request| !driver.may_ask(id, request)) {
            self.withheld.insert(id.clone());
            open = None;
        }
        let before = match open {
            Some(request) => self.open.insert(id.clone(), request.clone()),
            None => self.open.remove(id),
        };
        before.as_ref() != open
    }
}
