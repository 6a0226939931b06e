//! One plan under test, beside the cluster as that plan leaves it.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{
    Action, Decision, Hold, HoldKind, Outcome, Plan, PreemptionId, Slot, Standing, Step, Time,
    WorkloadId,
};

use crate::cluster::Cluster;
use crate::tracked::Tracked;

pub struct Pass<'a> {
    pub cluster: &'a Cluster,
    pub now: Time,
    pub plan: &'a Plan,
    /// The changed standings, as they were.
    pub before: &'a BTreeMap<WorkloadId, Standing>,
    /// Starts and growth, in the plan's order.
    pub grants: Vec<Grant<'a>>,
    pub decisions: Vec<(&'a PreemptionId, &'a Decision)>,
    /// For each victim of a preemption in flight, its preemptors.
    pub targets: BTreeMap<&'a WorkloadId, Vec<&'a Tracked>>,
    started_at: BTreeMap<&'a WorkloadId, usize>,
    spared: BTreeSet<&'a WorkloadId>,
}

#[derive(Clone, Copy)]
pub struct Grant<'a> {
    pub work: &'a Tracked,
    pub slots: &'a [Slot],
    pub grows: bool,
}

/// A point within the plan. A plan does not say how its starts, decisions and other holds
/// interleave.
#[derive(Clone, Copy)]
pub struct Moment {
    /// How many of each have been made.
    pub grants: usize,
    pub decisions: usize,
    /// Whether all has happened that the plan gives no order for: holds that needed no decision,
    /// and sparing.
    pub unordered: bool,
}

impl Moment {
    pub const START: Self = Self {
        grants: 0,
        decisions: 0,
        unordered: false,
    };
    pub const END: Self = Self {
        grants: usize::MAX,
        decisions: usize::MAX,
        unordered: true,
    };
}

impl<'a> Pass<'a> {
    pub fn new(
        cluster: &'a Cluster,
        now: Time,
        plan: &'a Plan,
        before: &'a BTreeMap<WorkloadId, Standing>,
    ) -> Self {
        let grant = |action: &'a Action| {
            let work = cluster.work.get(action.workload())?;
            match action {
                Action::Start { slots, .. } => Some(Grant {
                    work,
                    slots,
                    grows: false,
                }),
                Action::Grow { slots, .. } => Some(Grant {
                    work,
                    slots,
                    grows: true,
                }),
                _ => None,
            }
        };
        let grants: Vec<Grant> = plan.actions.iter().filter_map(grant).collect();
        let starts = grants.iter().enumerate().filter(|(_, grant)| !grant.grows);
        let started_at = starts
            .map(|(index, grant)| (grant.work.id(), index))
            .collect();
        let decisions = plan.timeline.iter().filter_map(|entry| match &entry.step {
            Step::Decided(decision) => Some((&entry.preemption, &**decision)),
            _ => None,
        });
        let mut targets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for preemptor in cluster.in_flux() {
            for target in preemptor
                .standing
                .preemption
                .iter()
                .flat_map(|preemption| &preemption.victims)
            {
                let run = cluster.work.get(&target.workload).and_then(Tracked::run);
                if run.is_some_and(|run| run.admitted == target.admitted) {
                    targets.entry(&target.workload).or_default().push(preemptor);
                }
            }
        }
        let spared = plan.timeline.iter().filter_map(|entry| match &entry.step {
            Step::Spared { victim } => Some(victim),
            _ => None,
        });
        let (decisions, spared) = (decisions.collect(), spared.collect());
        Self {
            cluster,
            now,
            plan,
            before,
            grants,
            decisions,
            targets,
            started_at,
            spared,
        }
    }

    pub fn was(&self, work: &'a Tracked) -> &'a Standing {
        self.before.get(work.id()).unwrap_or(&work.standing)
    }

    pub fn starts(&self, work: &Tracked) -> bool {
        self.started_at.contains_key(work.id())
    }

    /// The hold that this plan gave it or moved.
    pub fn new_hold(&self, work: &'a Tracked) -> Option<&'a Hold> {
        let hold = work.standing.hold.as_ref()?;
        let old = self.was(work).hold.as_ref();
        old.is_none_or(|old| old.kind != hold.kind || old.slots != hold.slots)
            .then_some(hold)
    }

    pub fn outcome(&self, preemption: &PreemptionId) -> Option<Outcome> {
        self.plan
            .timeline
            .iter()
            .find_map(|entry| match entry.step {
                Step::Ended { outcome } if entry.preemption == *preemption => Some(outcome),
                _ => None,
            })
    }

    fn decided_at(&self, preemptor: &Tracked) -> Option<usize> {
        self.decisions
            .iter()
            .rposition(|(_, decision)| decision.preemptor == *preemptor.id())
    }

    /// Whether it had its run or its hold by then.
    pub fn has_room_at(&self, work: &Tracked, moment: Moment) -> bool {
        if let Some(index) = self.started_at.get(work.id()) {
            let was_held = self
                .was(work)
                .hold
                .as_ref()
                .is_some_and(|hold| hold.kind == HoldKind::Freeing);
            return was_held || *index < moment.grants;
        }
        match self.decided_at(work) {
            Some(index) => index < moment.decisions,
            None => {
                moment.unordered || self.new_hold(work).is_none() && !self.may_have_held_anew(work)
            }
        }
    }

    /// A hold in the room of another's victim is lost when that is spared or stuck, and may be
    /// taken again at once.
    fn may_have_held_anew(&self, work: &Tracked) -> bool {
        let stuck_beside = |hold: &Hold| {
            hold.slots
                .iter()
                .flat_map(|slot| self.cluster.on_node(&slot.node))
                .any(|other| self.is_stuck(other))
        };
        self.before.contains_key(work.id())
            && work
                .hold(HoldKind::Freeing)
                .is_some_and(|hold| !self.spared.is_empty() || stuck_beside(hold))
    }

    pub fn runs_at(&self, work: &Tracked, moment: Moment) -> bool {
        self.started_at
            .get(work.id())
            .map_or(work.run().is_some(), |index| *index < moment.grants)
    }

    /// Whether it was stopping by then, or chosen to stop.
    pub fn is_going_at(&self, work: &Tracked, moment: Moment) -> bool {
        if !moment.unordered && self.spared.contains(work.id()) {
            return true;
        }
        let chosen = |(_, decision): &(_, &Decision)| {
            decision
                .victims
                .iter()
                .any(|one| one.workload == *work.id())
        };
        match self.decisions.iter().position(chosen) {
            Some(index) => {
                let ordered = !self
                    .cluster
                    .work
                    .contains_key(&self.decisions[index].1.preemptor);
                index < moment.decisions
                    || ordered
                    || self
                        .was(work)
                        .run
                        .as_ref()
                        .is_some_and(|run| run.stop.is_some())
            }
            None => {
                work.run()
                    .is_some_and(|run| run.stop.is_some() || run.leave.is_some())
                    || self.targets.contains_key(work.id())
            }
        }
    }

    pub fn is_stuck(&self, work: &Tracked) -> bool {
        work.run()
            .and_then(|run| run.stop.as_ref())
            .is_some_and(|stop| stop.deadline <= self.now)
    }

    /// What will be left of a node's resource once all that is leaving has left and all room that
    /// is being freed is taken up.
    pub fn left_in_the_end(&self, node: &str, resource: &str, moment: Moment) -> i128 {
        let takes = |work: &Tracked| {
            if !self.has_room_at(work, moment)
                || self.is_going_at(work, moment) && !self.is_stuck(work)
            {
                return 0;
            }
            work.amount_on(
                work.hold(HoldKind::Freeing)
                    .map_or(&work.occupied, |hold| &hold.slots),
                node,
                resource,
            )
        };
        self.cluster.left(
            node,
            resource,
            |pod| pod.gone_by.is_none_or(|gone| gone <= self.now),
            takes,
        )
    }
}
