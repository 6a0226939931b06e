//! The engine's state, and the steps of one plan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::classes::Classes;
use crate::maintenance::Maintenance;
use crate::model::{
    Action, DisruptionBudget, Meter, Notice, Plan, PreemptionId, Project, Settings, Standing, Step,
    Time, WithdrawnRun, Workload, WorkloadId,
};
use crate::queue::fuse::Fuse;
use crate::queue::lines::Lines;
use crate::reservations::Reserved;
use crate::state::accounts::Accounts;
use crate::state::amounts::Catalogue;
use crate::state::changes::Changes;
use crate::state::declarations::Declared;
use crate::state::entry::Entry;
use crate::state::forms::Forms;
use crate::state::nodes::Nodes;
use crate::state::outside::Outsider;
use crate::state::slab::Slab;
use crate::state::timers::{Timer, Timers};
use crate::state::work::{Replicas, Work};

/// Takes events, and plans from them with the time passed in.
#[derive(Clone, Debug, Default)]
pub struct Engine {
    pub(crate) settings: Settings,
    pub(crate) classes: Classes,
    pub(crate) catalogue: Catalogue,
    pub(crate) declared: Declared,
    pub(crate) forms: Forms,
    pub(crate) nodes: Nodes,
    pub(crate) accounts: Accounts,
    pub(crate) budgets: BTreeMap<String, DisruptionBudget>,
    /// The earliest made first.
    pub(crate) reservations: Vec<Reserved>,
    /// By name, which no reservation shares.
    pub(crate) maintenance: BTreeMap<String, Arc<Maintenance>>,
    pub(crate) outside: BTreeMap<String, Outsider>,
    pub(crate) works: Slab<Work>,
    pub(crate) by_id: BTreeMap<WorkloadId, usize>,
    pub(crate) services: BTreeMap<WorkloadId, Replicas>,

    /// What the ledger holds for each workload. The rest of this group is summed from these.
    pub(crate) entries: Vec<Entry>,
    /// Running pods that are staying, by disruption budget.
    pub(crate) covered: BTreeMap<String, u32>,
    pub(crate) savers: u32,
    pub(crate) leavers: u32,
    pub(crate) idlers: BTreeSet<usize>,
    pub(crate) endings: BTreeSet<(Time, usize)>,
    pub(crate) starving: Option<usize>,

    pub(crate) lines: Lines,
    pub(crate) rankings: crate::victims::shortlist::Rankings,
    /// Victims that wait for their turn to save, by when they were chosen.
    pub(crate) to_ask: BTreeSet<(Time, WorkloadId)>,
    pub(crate) changes: Changes,
    pub(crate) timers: Timers,
    pub(crate) due: Due,
    pub(crate) out: Outbox,
    /// By the last plan.
    pub(crate) withdrawn: Vec<WithdrawnRun>,
}

/// What the next plan has to look at.
#[derive(Clone, Debug, Default)]
pub struct Due {
    pub works: BTreeSet<usize>,
    /// Whose lines may stand differently with their project.
    pub accounts: BTreeSet<usize>,
    pub meters: BTreeSet<usize>,
    /// Runs with fewer pods than they could use.
    pub growing: BTreeSet<usize>,
    /// Workloads whose reason may have changed apart from their line's.
    pub reasons: BTreeSet<usize>,
    /// Victims that are ready to stop.
    pub stops: BTreeSet<usize>,
    pub bookings: bool,
    pub clearing: bool,
    pub starvation: bool,
    pub growth: bool,
}

/// The next plan, as far as it is known.
#[derive(Clone, Debug, Default)]
pub struct Outbox {
    pub plan: Plan,
    pub changed: BTreeSet<usize>,
    pub meters: BTreeMap<String, Meter>,
    /// Waiters whose preemption can still be taken back as if it had never been decided.
    pub tentative: BTreeSet<usize>,
    /// Those for whom one has been. Their next stands, so that every plan ends.
    pub retracted: BTreeSet<usize>,
    pub fuse: Fuse,
}

impl Engine {
    /// Decides all that can be decided now. Planning again with no event between changes nothing.
    pub fn plan(&mut self, now: Time) -> Plan {
        self.withdrawn.clear();
        self.wake(now);
        self.nodes.reindex(&self.catalogue);
        self.take_stock(now);
        self.run_meters(now);
        self.keep_reservations(now);
        self.advance(now);
        loop {
            self.serve_lines(now);
            self.grow(now);
            // What has grown may now be borrowed.
            self.serve_lines(now);
            let served = self.changes.mark();
            self.keep_reservations(now);
            self.advance(now);
            // Serving the lines after one Job grew can free room that another may grow into.
            let settled =
                !self.stop_victims(now) && self.changes.mark() == served && !self.due.growth;
            if settled || !self.may_go_on(now) {
                break;
            }
        }
        self.run_meters(now);
        self.finish_plan(now)
    }

    fn wake(&mut self, now: Time) {
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Work(work) => drop(self.due.works.insert(work)),
                Timer::Line(line) => self.lines.forget_answer(line),
                Timer::Account(account) => drop(self.due.meters.insert(account)),
                Timer::Node(node) => self.judge_health(node, now),
                Timer::Outside(key) => {
                    let pod = self.outside.get(&key).map(|outsider| outsider.pod.clone());
                    self.set_outside(&key, pod, now);
                }
                Timer::Reservations => self.due.bookings = true,
                Timer::Starvation => self.due.starvation = true,
                Timer::Review => {}
            }
        }
    }

    fn finish_plan(&mut self, now: Time) -> Plan {
        let Outbox {
            mut plan,
            changed,
            meters,
            ..
        } = std::mem::take(&mut self.out);
        let keyed = |work: usize| {
            let Work {
                standing:
                    Standing {
                        run,
                        hold,
                        preemption,
                        ..
                    },
                spec,
                ..
            } = &self.works[work];
            (
                (run.is_some() || hold.is_some(), preemption.is_none()),
                spec.id.clone(),
            )
        };
        let mut changed: Vec<_> = changed.into_iter().map(keyed).collect();
        changed.sort_by_key(|(key, _)| *key);
        plan.changed = changed.into_iter().map(|(_, id)| id).collect();
        plan.meters = meters.into_iter().collect();
        plan.next = self
            .timers
            .next()
            .map(|at| at.max(Time(now.0.saturating_add(1))));
        plan
    }

    /// Changes a workload's standing, to be stored and looked at again.
    pub(crate) fn edit(&mut self, work: usize, now: Time, change: impl FnOnce(&mut Standing)) {
        change(&mut self.works[work].standing);
        self.out.changed.insert(work);
        self.due.works.insert(work);
        self.refresh(work, now);
    }

    pub(crate) fn act(&mut self, action: Action) {
        self.out.plan.actions.push(action);
    }

    pub(crate) fn record(&mut self, preemption: &PreemptionId, at: Time, step: Step) {
        self.out.plan.timeline.push(crate::model::Entry {
            preemption: preemption.clone(),
            at,
            step,
        });
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        self.out.plan.notices.push(notice);
    }

    pub(crate) fn work(&self, id: &WorkloadId) -> Option<&Work> {
        self.by_id.get(id).map(|index| &self.works[*index])
    }

    /// The runs that the last plan withdrew after they had started, for the history.
    pub fn withdrawn_runs(&self) -> &[WithdrawnRun] {
        &self.withdrawn
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.nodes
            .find(name)
            .is_some_and(|node| self.nodes[node].exists)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn project(&self, name: &str) -> Option<&Project> {
        self.accounts[self.accounts.find(name)?].spec.as_ref()
    }

    pub fn workload(&self, id: &WorkloadId) -> Option<&Workload> {
        self.work(id).map(|work| &work.spec)
    }

    pub fn standing(&self, id: &WorkloadId) -> Option<&Standing> {
        self.work(id).map(|work| &work.standing)
    }

    /// The workload with this id, or the replicas of the service with it.
    pub fn members(&self, id: &WorkloadId) -> Vec<WorkloadId> {
        self.member_indexes(id)
            .into_iter()
            .map(|work| self.works[work].id().clone())
            .collect()
    }

    pub(crate) fn member_indexes(&self, id: &WorkloadId) -> Vec<usize> {
        let replicas = || {
            self.services
                .get(id)
                .into_iter()
                .flat_map(|replicas| replicas.members.iter().copied())
                .collect()
        };
        let mut members: Vec<usize> = self.by_id.get(id).map_or_else(replicas, |work| vec![*work]);
        members.sort_by_key(|work| {
            (
                self.works[*work].id().replica_index(),
                self.works[*work].id(),
            )
        });
        members
    }
}
