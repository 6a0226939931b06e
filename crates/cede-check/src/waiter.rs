//! Where a waiter stands: with its project's quota and limits, in line, and beside a starving one.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cede_engine::{
    Cause, Dimension, HoldKind, Project, Protection, Slot, StopCause, VictimRule, is_gpu,
};

use crate::placement::accepts_model;
use crate::quota::Usage;
use crate::reserved::Reserved;
use crate::share::Share;
use crate::state::{State, Stay};
use crate::tracked::{Seniority, Tracked};
use crate::{budget, cost};

/// Work on its own reservation comes first, then work inside its quota, then higher priority, then
/// work whose move went wrong, and then the first submitted.
pub type Place = (Reverse<(bool, bool, i32, bool)>, Seniority);

/// A workload that asks for room, with any hold of its own left out of account.
#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub work: &'a Tracked,
    project: Option<&'a Project>,
    pub share: Share,
    pub inside: bool,
    /// The project's open reservations for this workload have all the GPUs that it asks for.
    pub reserved: bool,
    /// The GPUs that reservations add to the project's usage, beyond those that the waiter takes.
    reserved_beside: Share,
    /// The bytes on the largest cards that the waiter may use.
    pub largest_card: u128,
    /// The bytes on the largest cards that keep the waiter inside its quota.
    largest_inside: u128,
    /// The waiter must keep out of the room that a starving waiter holds.
    pub yields: bool,
}

impl<'a> Waiter<'a> {
    /// The workload as it stands in line, where it counts for the smallest cards that it could get.
    pub fn new(state: &State<'a>, work: &'a Tracked) -> Self {
        state.without_hold(work, |state| {
            let mut waiter = Self::alone(state, work);
            if let Some(holder) = state.starving()
                && holder.id() != work.id()
            {
                let holder = Self::alone(state, holder);
                waiter.yields =
                    holder.place(state) < waiter.place(state) && !holder.could_stop(state, &waiter);
            }
            waiter
        })
    }

    fn alone(state: &State<'a>, work: &'a Tracked) -> Self {
        let project = state.cluster.projects.get(&work.spec.project);
        let rations_cards = project.is_some_and(|project| {
            project.quota.contains_key(&Dimension::GpuMemory)
                || project.limit.contains_key(&Dimension::GpuMemory)
        });
        let smallest_card = |resource: &str| {
            if !rations_cards {
                return 0;
            }
            let usable = state.cluster.nodes.values().filter(|node| {
                node.allocatable.get(resource) > Some(&0) && accepts_model(work, node)
            });
            let cards = usable.map(|node| node.gpu_memory.get(resource).copied().unwrap_or(0));
            cards.min().unwrap_or(0)
        };
        Self::with_share(state, work, work.request(smallest_card))
    }

    /// The workload as it asks for exactly these slots, on top of any run that it has.
    pub fn asking(state: &State<'a>, work: &'a Tracked, slots: &[Slot]) -> Self {
        let share = work.share_of(slots, &state.cluster.nodes);
        state.without_hold(work, |state| Self::with_share(state, work, share))
    }

    fn with_share(state: &State<'a>, work: &'a Tracked, share: Share) -> Self {
        let gpus = share.get(Dimension::Gpus);
        let covered = state.reserved_for(work);
        let unused = state.unused_gpus(|one| one.spec.project == work.spec.project);
        let mut waiter = Self {
            work,
            project: state.cluster.projects.get(&work.spec.project),
            share,
            inside: false,
            reserved: gpus > 0 && covered >= gpus,
            reserved_beside: Share::only(Dimension::Gpus, unused - covered.min(gpus)),
            largest_card: u128::MAX,
            largest_inside: u128::MAX,
            yields: false,
        };
        let Some(project) = waiter.project else {
            return waiter;
        };
        // A workload that cannot be stopped fills the quota first from the moment that it has room.
        let filled = if work.hold(HoldKind::Freeing).is_some() {
            state.filled(project, state.rank(work))
        } else {
            state.filled(project, state.cluster.priority(work).into())
        };
        let usage = Usage {
            project,
            own: share,
            others: filled + waiter.reserved_beside,
        };
        waiter.inside = usage.inside_quota();
        let card = |ceiling: u128, others: Share| {
            let spare = ceiling.saturating_sub(others.get(Dimension::GpuMemory));
            spare.checked_div(gpus).unwrap_or(u128::MAX)
        };
        if let Some(quota) = usage.quota(Dimension::GpuMemory) {
            waiter.largest_inside = card(quota, filled);
        }
        if let Some(limit) = project.limit.get(&Dimension::GpuMemory) {
            let others = waiter.others(state, |other| has_room(state.stay(other)));
            waiter.largest_card = card((*limit).into(), others);
        }
        if waiter.must_be_inside() {
            waiter.largest_card = waiter.largest_card.min(waiter.largest_inside);
        }
        waiter
    }

    /// The waiter as it is on these slots: a borrower, if their cards are too large for its quota.
    pub fn on(self, state: &State, slots: &[Slot]) -> Self {
        let nodes = self.work.shaped(slots).filter_map(|(slot, shape)| {
            let sizes = &state.cluster.nodes.get(&slot.node)?.gpu_memory;
            shape
                .requests
                .keys()
                .find_map(|resource| sizes.get(resource))
        });
        let largest = u128::from(nodes.copied().max().unwrap_or(0));
        Self {
            inside: self.inside && largest <= self.largest_inside,
            ..self
        }
    }

    /// The waiter, kept to the cards on which it has the rights that [`Self::inside`] gives it.
    pub fn on_cards_inside_quota(mut self) -> Self {
        if self.inside {
            self.largest_card = self.largest_card.min(self.largest_inside);
        }
        self
    }

    pub fn place(&self, state: &State<'a>) -> Place {
        let work = self.work;
        let (mut reserved, mut inside) = (self.reserved, self.inside);
        // A hold does not cost the holder its place, whether it is in its reservation or beside it.
        if let (Some(hold), Some(project)) = (work.hold(HoldKind::Freeing), self.project)
            && state.stay(work).counts()
        {
            let unused = state.reserved_for(work);
            let is_held_in = |one: &Reserved| {
                one.is_open(state.now)
                    && one.is_for(work)
                    && hold.slots.iter().any(|slot| one.room_on(&slot.node) > 0)
            };
            reserved = unused > 0 || state.cluster.reservations.values().any(is_held_in);
            let covered = Share::only(Dimension::Gpus, unused.min(work.share.get(Dimension::Gpus)));
            let others = state.filled_or_reserved(project, state.rank(work)) - work.share - covered;
            let own = work.share;
            inside = Usage {
                project,
                own,
                others,
            }
            .inside_quota();
        }
        let priority = state.cluster.priority(work);
        (
            Reverse((reserved, inside, priority, work.is_displaced())),
            work.seniority(),
        )
    }

    /// Why the waiter may stop nobody for priority or quota.
    pub fn disarmed(&self, state: &State) -> Option<&'static str> {
        let last_stop = self.work.standing.last_stop.as_ref().map(|stop| &stop.why);
        let was_reclaimed =
            matches!(last_stop, Some(StopCause::Preempted { cause, .. }) if *cause == Cause::Quota);
        let class = state.cluster.class_of(self.work);
        if state.cluster.settings.victims == VictimRule::Nobody {
            Some("preemption is turned off")
        } else if !class.is_some_and(|class| class.preempts) {
            Some("its class has preemptionPolicy: Never")
        } else if self.work.spec.guest {
            Some("it is in no project")
        } else if was_reclaimed
            && !self.inside
            && state.cluster.settings.victims == VictimRule::LeastCost
        {
            Some("it was stopped by reclaim and would borrow again")
        } else {
            None
        }
    }

    /// Whether this starving waiter could stop `other` again, if that started in its room.
    fn could_stop(&self, state: &State<'a>, other: &Self) -> bool {
        let Some(project) = other.project else {
            return false;
        };
        if state.cluster.settings.victims != VictimRule::LeastCost
            || self.disarmed(state).is_some()
            || !other.work.preemptible()
            || other.work.spec.replica_of.is_some()
            || project.protection != Protection::default()
        {
            return false;
        }
        let priority = state.cluster.priority(other.work);
        let lower = priority < state.cluster.priority(self.work);
        if project.name == self.work.spec.project {
            // A holder that a limit kept back would lose its hold.
            let mut both = state.filled_or_reserved(project, i64::MIN) + self.share + other.share;
            if project.limit.contains_key(&Dimension::Workloads) {
                let workloads = self.other_workloads(state, |work| state.stay(work).counts());
                both = both + Share::only(Dimension::Workloads, workloads + 2);
            }
            let mut limits = project.limit.iter();
            return lower && limits.all(|(one, most)| both.get(*one) <= u128::from(*most));
        }
        let usage = Usage {
            project,
            own: other.share,
            others: state.filled_or_reserved(project, priority.into()),
        };
        !other.inside
            && (self.inside || lower)
            && usage.borrows(Some(Dimension::Gpus), !self.inside)
    }

    pub fn must_be_inside(&self) -> bool {
        !self.work.preemptible() && !self.reserved && !self.work.spec.guest
    }

    /// What the work that `counts` accepts uses in the waiter's project, the waiter's hold aside.
    fn others(&self, state: &State, counts: impl Fn(&Tracked) -> bool) -> Share {
        state.used(&self.work.spec.project, |other| {
            counts(other) && (other.run().is_some() || other.id() != self.work.id())
        })
    }

    /// How many other workloads of the waiter's project `counts` accepts. A service is one.
    fn other_workloads(&self, state: &State, counts: impl Fn(&Tracked) -> bool) -> u128 {
        let project = state.cluster.in_project(&self.work.spec.project);
        let counted = project.filter(|other| counts(other));
        let mut wholes: BTreeSet<_> = counted.map(|other| other.id().whole()).collect();
        wholes.remove(&self.work.id().whole());
        wholes.len() as u128
    }

    /// The limit that the waiter would pass beside the work that `counts` accepts.
    pub fn past_limit(
        &self,
        state: &State,
        counts: impl Fn(&Tracked) -> bool,
    ) -> Option<Dimension> {
        let project = self.project?;
        if project.limit.is_empty() {
            return None;
        }
        if let Some(most) = project.limit.get(&Dimension::Workloads) {
            let any_sibling = |is: fn(Stay) -> bool| {
                let mut all = state.cluster.in_project(&project.name);
                all.any(|other| other.is_sibling_of(self.work) && is(state.stay(other)))
            };
            let is_counted =
                self.work.run().is_some() || any_sibling(Stay::runs) && any_sibling(Stay::counts);
            if !is_counted && self.other_workloads(state, &counts) >= u128::from(*most) {
                return Some(Dimension::Workloads);
            }
        }
        let mut total = self.share + self.others(state, counts);
        // What the rest of a reservation may come to use keeps nobody out of that reservation.
        if !self.reserved {
            total = total + self.reserved_beside;
        }
        self.share.dimensions().find(|dimension| {
            let limit = project.limit.get(dimension);
            limit.is_some_and(|most| total.get(*dimension) > u128::from(*most))
        })
    }

    /// The limit that the waiter would pass beside pods that are there, whatever is promised.
    pub fn past_limit_beside_runs(mut self, state: &State) -> Option<Dimension> {
        self.reserved_beside = Share::default();
        self.past_limit(state, |other| other.run().is_some())
    }

    /// Work that cannot save, and has been stopped, borrows again only while enough GPUs are free.
    pub fn lacks_headroom(&self, state: &State) -> bool {
        let (cluster, work) = (state.cluster, self.work);
        let (settings, declared) = (&cluster.settings, &work.spec.declared);
        let saves = declared.checkpoint_time.is_some()
            || declared.checkpoint_interval.is_some()
            || declared.last_checkpoint.is_some()
            || work.saved.is_some()
            || cluster.on_stop.contains_key(work.id());
        let is_wary = settings.victims == VictimRule::LeastCost
            && work.standing.interruptions > 0
            && !saves
            && cluster.priority(work) < 0
            && work.spec.replica_of.is_none()
            && state.waited(work) < settings.headroom_max_wait;
        let borrows = !self.inside && !self.reserved && self.share.get(Dimension::Gpus) > 0;
        if !is_wary || !borrows || state.stay(work).counts() {
            return false;
        }
        let installed: i128 = cluster.nodes.keys().map(|node| cluster.gpus_of(node)).sum();
        let headroom = installed * i128::from(settings.headroom_percent) / 800 * 8;
        let mut free = 0;
        for node in cluster.vacant_gpus.keys() {
            let resources = cluster.nodes[node].allocatable.keys();
            for resource in resources.filter(|resource| is_gpu(resource)) {
                let takes = |work: &Tracked| work.amount_on(work.taken(), node, resource);
                free += cluster.left(node, resource, |_| true, takes).max(0);
            }
        }
        headroom >= 16 && free < headroom
    }

    /// Whether the waiter may have room at all, limits aside.
    pub fn is_allowed(&self, state: &State) -> bool {
        let is_spent = budget::is_spent(state.cluster, &self.work.spec.project, state.now);
        state.cluster.ineligible(self.work).is_none()
            && self.work.presence.pods.is_empty()
            && !(is_spent && self.share.get(Dimension::Gpus) > 0)
            && (self.inside || !self.must_be_inside())
    }

    /// Whether nothing but room keeps the waiter from starting.
    pub fn needs_only_room(&self, state: &State) -> bool {
        let counts = |other: &Tracked| has_room(state.stay(other));
        self.is_allowed(state)
            && self.past_limit(state, counts).is_none()
            && !self.lacks_headroom(state)
    }

    pub fn is_overdue(&self, state: &State) -> bool {
        state.waited(self.work) >= cost::patience(state.cluster, self.work, self.inside).max_wait
    }
}

/// Whether a workload counts against its project's limits now.
pub const fn has_room(stay: Stay) -> bool {
    stay.runs() || stay.counts()
}

/// Whether a workload counts against its project's limits once all that is leaving has left.
pub fn keeps_room(stay: Stay) -> bool {
    stay.counts() || stay == Stay::Stuck
}
