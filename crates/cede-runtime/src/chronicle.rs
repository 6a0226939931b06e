//! What each pass adds to the history.

use std::collections::BTreeMap;

use cede_engine::{Closure, Engine, Event, Notice, Plan, Time};
use cede_history::Memo;

use crate::Exit;
use crate::past_jobs::PastJobs;

/// Follows one engine from its first event.
#[derive(Default)]
pub struct Chronicle {
    jobs: PastJobs,
    /// The closed GPUs as last recorded. It starts empty, so that what changed while cede was down is recorded
    /// too.
    closed_gpus: BTreeMap<Closure, u64>,
}

impl Chronicle {
    /// Call it before the engine takes the event. `exit` is the driver's word on the workload that
    /// the event ends.
    pub fn before_event(
        &mut self,
        event: &Event,
        exit: Option<Exit>,
        engine: &Engine,
        now: Time,
    ) -> Vec<Memo> {
        // A run that was there before a restart is first measured here, as its pods are reported.
        if let Event::Presence(id, _) = event {
            self.jobs.measure(id, engine, now);
        }
        self.jobs.close(event, exit, engine, now)
    }

    pub fn after_plan(&mut self, plan: Plan, engine: &Engine, now: Time) -> Vec<Memo> {
        for id in &plan.changed {
            self.jobs.measure(id, engine, now);
        }
        let mut memos: Vec<Memo> = plan.timeline.into_iter().map(Memo::Step).collect();
        for (project, meter) in plan.meters {
            memos.push(Memo::Usage {
                project,
                since: meter.as_of,
                gpus: meter.gpus,
            });
        }
        for notice in plan.notices {
            if let Notice::IdleEnded(spell) = notice {
                memos.push(Memo::Idle(spell));
            }
        }
        memos.extend(engine.withdrawn_runs().iter().cloned().map(Memo::Withdrawn));
        for (closure, gpus) in engine.closed_gpus(now) {
            if self.closed_gpus.insert(closure, gpus) != Some(gpus) {
                memos.push(Memo::Closed {
                    closure,
                    since: now,
                    gpus,
                });
            }
        }
        memos
    }
}
