//! Tests each of the engine's plans against the scheduling policy.
//!
//! The checker hears the same events as the engine, keeps its own plain model of the cluster, and
//! shares nothing with the planner but the data types. It does not plan: where the policy leaves a
//! choice it accepts any, and it calls something missed only when it can name a way to do it.

mod budget;
mod cluster;
mod cost;
mod headroom;
mod health;
mod idle;
mod pass;
mod placement;
mod pod_rules;
mod protections;
mod quota;
mod reserved;
mod rules;
mod share;
mod tiers;
mod tracked;
mod violation;

use std::collections::BTreeMap;

use cede_engine::{Checkpoint, Engine, Event, Plan, Standing, Time, WorkloadId};

use cluster::Cluster;
use pass::Pass;
use violation::Findings;
pub use violation::{Rule, Violation};

/// Where the standings that a plan changed are read from.
pub trait Standings {
    fn standing(&self, id: &WorkloadId) -> Option<&Standing>;
}

impl Standings for Engine {
    fn standing(&self, id: &WorkloadId) -> Option<&Standing> {
        Engine::standing(self, id)
    }
}

impl Standings for BTreeMap<WorkloadId, Standing> {
    fn standing(&self, id: &WorkloadId) -> Option<&Standing> {
        self.get(id)
    }
}

/// Above this many workloads, the rules that visit all of them run on one plan in [`SURVEY_EVERY`].
const SURVEY_ALWAYS_UP_TO: usize = 100;
const SURVEY_EVERY: u64 = 200;

/// Give it every event and accepted report that the engine gets, and every plan.
#[derive(Clone, Debug, Default)]
pub struct Checker {
    cluster: Cluster,
    /// Found since the last plan.
    found: Findings,
    plans: u64,
}

impl Checker {
    pub fn apply(&mut self, now: Time, event: &Event) {
        self.cluster.apply(now, event);
    }

    /// A checkpoint report that the engine accepted. If it should not have, the next check says so.
    pub fn checkpoint(&mut self, now: Time, id: &WorkloadId, checkpoint: &Checkpoint) {
        rules::accepted_checkpoint(&self.cluster, now, id, checkpoint, &mut self.found);
        self.cluster.update(id, |work| {
            work.saved = Some(checkpoint.clone());
            work.reported = Some(now);
        });
    }

    /// A report of the restored step that the engine accepted.
    pub fn restore(&mut self, _now: Time, id: &WorkloadId, step: u64) {
        self.cluster.update(id, |work| {
            work.distrusted = work.saved.as_ref().is_some_and(|saved| step < saved.step)
        });
    }

    /// Tests a plan, and from then on takes it as carried out.
    pub fn check(
        &mut self,
        now: Time,
        plan: &Plan,
        standings: &impl Standings,
    ) -> Result<(), Vec<Violation>> {
        let before = self.cluster.take_plan(now, plan, standings);
        let pass = Pass::new(&self.cluster, now, plan, &before);
        let mut found = std::mem::take(&mut self.found);
        rules::every_plan(&pass, &mut found);
        if self.cluster.work.len() <= SURVEY_ALWAYS_UP_TO || self.plans.is_multiple_of(SURVEY_EVERY)
        {
            rules::survey(&pass, standings, &mut found);
        }
        self.plans += 1;
        found.into_result()
    }
}
