//! Tests each of the engine's plans against the scheduling policy.
//!
//! The checker hears the same events and facts as the engine, keeps its own plain model of the cluster, and
//! shares nothing with the planner but the data types. It replays a plan ruling by ruling, and
//! judges each in the state that those before it left. It does not plan: where the policy leaves a
//! choice it accepts any, and it calls something missed only when it can name a way to do it.

mod accounts;
mod assured;
mod backlog;
mod budget;
mod cards;
mod cluster;
mod cost;
mod fair_share;
mod health;
mod idle;
mod limits;
mod line;
mod place;
mod placement;
mod pod_rules;
mod protections;
mod quota;
mod reserved;
mod rules;
mod share;
mod state;
mod tiers;
mod told;
mod tracked;
mod v1;
mod violation;
mod waiter;

use std::collections::BTreeMap;

use cede_engine::{Checkpoint, Engine, Event, Fact, OrderedPlan, Plan, Standing, Time, WorkloadId};

use backlog::Backlog;
use cluster::Cluster;
use violation::Findings;
pub use violation::{Rule, Violation};

/// Where the standings that a plan leaves are read from.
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

/// The standings that a plan changed, as they were before it.
type Before = BTreeMap<WorkloadId, Standing>;

/// Give it every event, fact and accepted report that the engine gets, and every plan.
#[derive(Clone, Debug, Default)]
pub struct Checker {
    cluster: Cluster,
    /// Violations found since the last verdict.
    found: Findings,
    backlog: Backlog,
}

impl Checker {
    pub fn apply(&mut self, now: Time, event: &Event) {
        self.cluster.apply(now, event);
    }

    /// A fact that the engine was given with [`Engine::observe`].
    pub fn observe(&mut self, now: Time, fact: &Fact) {
        self.cluster.observe(now, fact);
    }

    /// A checkpoint report that the engine accepted. If it should not have, the next check says so.
    pub fn checkpoint(&mut self, now: Time, id: &WorkloadId, checkpoint: &Checkpoint) {
        rules::accepted_checkpoint(&self.cluster, now, id, checkpoint, &mut self.found);
        self.cluster.update(id, |work| {
            work.saved = Some(checkpoint.clone());
        });
    }

    /// A report of the restored step that the engine accepted.
    pub fn restore(&mut self, _now: Time, id: &WorkloadId, step: u64) {
        self.cluster.update(id, |work| {
            work.distrusted = work.saved.as_ref().is_some_and(|saved| step < saved.step)
        });
    }

    /// Tests each ruling of a plan in the state that the rulings before it left, and then the state
    /// that the plan leaves. From then on the plan is taken as carried out.
    ///
    /// `finished` is false while [`Engine::owes_searches`]. The plan must then ask for the next at
    /// once, and a waiter may stay past its max wait for a few such plans.
    pub fn check_in_order(
        &mut self,
        now: Time,
        ordered: &OrderedPlan,
        standings: &impl Standings,
        finished: bool,
    ) -> Result<(), Vec<Violation>> {
        let mut before = Before::new();
        for ruling in &ordered.rulings {
            rules::ruling(&self.cluster.at(now), ruling, finished, &mut self.found);
            self.cluster.store(now, &ruling.meters, &ruling.bookings);
            for (id, standing) in &ruling.standings {
                self.cluster.set_standing(now, id, standing, &mut before);
            }
        }
        rules::rulings_make_the_plan(ordered, &mut self.found);
        if finished {
            rules::meters::are_current(&self.cluster.at(now), &mut self.found);
        }
        self.verdict(now, &ordered.plan, &before, standings, finished)
    }

    /// Tests the state that a plan leaves, and returns all that was found since the last verdict.
    fn verdict(
        &mut self,
        now: Time,
        plan: &Plan,
        before: &Before,
        standings: &impl Standings,
        finished: bool,
    ) -> Result<(), Vec<Violation>> {
        let mut found = std::mem::take(&mut self.found);
        let is_excused = self.backlog.excuses(&self.cluster, plan, finished);
        let state = self.cluster.at(now);
        rules::end_state(&state, plan, before, standings, &mut found);
        if !finished {
            rules::backlog_goes_on(now, plan, &mut found);
        }
        if !is_excused {
            rules::max_waits(&state, &mut found);
        }
        if finished {
            self.cluster.forget_what_was_told();
        }
        found.into_result()
    }
}
