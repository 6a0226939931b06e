//! Where a waiter stands with its accounts' quotas and limits, on some of the cluster's cards.

use cede_engine::{Cause, Dimension, HoldKind, Slot, StopCause, VictimRule, is_gpu};

use crate::accounts::HEIGHTS;
use crate::assured::Assured;
use crate::cards::{CARD, Outfit};
use crate::cluster::Cluster;
use crate::limits::{self, Limit};
use crate::place::Footing;
use crate::quota::{Inside, Usage};
use crate::share::{Load, Share};
use crate::state::{State, Stay};
use crate::tracked::Tracked;
use crate::{budget, cost};

/// A workload that asks for room, with any hold of its own left out of account.
#[derive(Clone)]
pub struct Waiter<'a> {
    pub work: &'a Tracked,
    /// Those of the nodes whose GPUs it may use. Empty for any.
    pub outfits: Vec<&'a Outfit>,
    pub load: Load,
    pub inside: Inside,
    /// The project's open reservations for this workload have all the GPUs that it asks for.
    pub reserved: bool,
    /// By height: the GPUs that reservations add to an account, beyond those that the waiter takes.
    reserved_beside: [u128; HEIGHTS],
    /// The bytes on the largest cards that the waiter may use.
    pub largest_card: u128,
    /// The bytes on the largest cards that keep the waiter inside its project's quota.
    largest_inside: u128,
    /// The best and the worst that its place in line may rest on, whichever cards it gets.
    pub footing_in_line: [Footing; 2],
    /// The waiter must keep out of the room that a starving waiter holds.
    pub yields: bool,
    /// It may have to, where the order of the two is open.
    pub may_yield: bool,
}

impl<'a> Waiter<'a> {
    /// The workload as it asks for exactly these slots, on top of any run that it has.
    pub fn asking(state: &State<'a>, work: &'a Tracked, slots: &[Slot]) -> Self {
        Self::asking_among(state, work, slots, Vec::new())
    }

    /// The same, where it can use only what is reserved on nodes of these outfits.
    pub fn asking_among(
        state: &State<'a>,
        work: &'a Tracked,
        slots: &[Slot],
        outfits: Vec<&'a Outfit>,
    ) -> Self {
        let load = work.load_of(slots, state.cluster);
        let memory = load.share.get(Dimension::GpuMemory);
        state.without_hold(work, |state| {
            Self::with_load(state, work, outfits, load, memory)
        })
    }

    /// `most_memory` is the GPU memory that counts against a tenant's quota.
    pub fn with_load(
        state: &State<'a>,
        work: &'a Tracked,
        outfits: Vec<&'a Outfit>,
        load: Load,
        most_memory: u128,
    ) -> Self {
        let (gpus, devices) = (load.gpus(), load.devices);
        let covered = state.reserved_for(work, &outfits).min(gpus);
        let mut waiter = Self {
            work,
            outfits,
            load,
            inside: Inside::default(),
            reserved: gpus > 0 && covered == gpus,
            reserved_beside: [0; HEIGHTS],
            largest_card: u128::MAX,
            largest_inside: u128::MAX,
            footing_in_line: Default::default(),
            yields: false,
            may_yield: false,
        };
        // A workload that cannot be stopped fills the quota first from the moment that it has room.
        let rank = match work.hold(HoldKind::Freeing) {
            Some(_) => state.rank(work),
            None => state.cluster.priority(work).into(),
        };
        let card = |ceiling: &u128, others: Share| {
            let spare = ceiling.saturating_sub(others.get(Dimension::GpuMemory));
            spare.checked_div(devices).unwrap_or(u128::MAX)
        };
        let (mut own, mut displaced) = (waiter.load.clone(), Assured::default());
        for (height, account) in state.cluster.accounts.path(&work.spec.project).enumerate() {
            waiter.reserved_beside[height] = state.unused_gpus_of(account).saturating_sub(covered);
            let others = state.filled(account, rank);
            let others = others.with_gpus(waiter.reserved_beside[height]);
            if height > 0 {
                own.share.set(Dimension::GpuMemory, most_memory);
            } else if let Some(quota) = account.quota.get(&Dimension::GpuMemory) {
                waiter.largest_inside = card(quota, others.share);
            }
            let assured = waiter
                .inside
                .assured_ahead(state, account, rank)
                .less(&displaced);
            waiter.inside.0[height] = Usage::new(account, &own, &others, &assured).inside_quota();
            if let Some(tenant) = state
                .cluster
                .accounts
                .path(&work.spec.project)
                .nth(height + 1)
            {
                displaced = state.displaced_at([account, tenant], rank, &own, covered, &displaced);
            }
        }
        for limit in limits::of(state.cluster, work) {
            if let Some(most) = limit.most.get(&Dimension::GpuMemory) {
                let others = waiter.others(state, &limit, |other| has_room(state.stay(other)));
                waiter.largest_card = waiter.largest_card.min(card(most, others));
            }
        }
        if waiter.must_be_inside() {
            waiter.largest_card = waiter.largest_card.min(waiter.largest_inside);
        }
        waiter.footing_in_line = [waiter.footing(); 2];
        waiter
    }

    pub fn footing(&self) -> Footing {
        Footing {
            is_unreserved: !self.reserved,
            nearest_quota: self.inside.nearest(),
        }
    }

    /// Whether it has a quota to take back: its project's, or a tenant's that others are outside of.
    pub fn is_entitled(&self, cluster: &Cluster) -> bool {
        let mut path = cluster.accounts.path(&self.work.spec.project);
        let nearest = path.nth(self.inside.nearest());
        nearest.is_some_and(|account| !account.has_every_project)
    }

    /// The waiter as it is on these slots: a borrower, if their cards are too large for its quota.
    pub fn on_cards_of(mut self, state: &State, slots: &[Slot]) -> Self {
        let nodes = self.work.shaped(slots).filter_map(|(slot, shape)| {
            let sizes = &state.cluster.nodes.get(&slot.node)?.gpu_memory;
            shape
                .requests
                .keys()
                .find_map(|resource| sizes.get(resource))
        });
        let largest = u128::from(nodes.copied().max().unwrap_or(0));
        self.inside.0[0] &= largest <= self.largest_inside;
        self
    }

    /// The waiter, kept to the cards on which it has the rights that [`Self::inside`] gives it.
    pub fn on_cards_inside_quota(&self) -> Self {
        let mut waiter = self.clone();
        if self.inside.project() {
            waiter.largest_card = self.largest_card.min(self.largest_inside);
        }
        waiter
    }

    /// Work that was stopped by reclaim has no rights of priority while its project borrows for it.
    pub fn is_chastened(&self, state: &State) -> bool {
        let last_stop = self.work.standing.last_stop.as_ref().map(|stop| &stop.why);
        matches!(last_stop, Some(StopCause::Preempted { cause, .. }) if *cause == Cause::Quota)
            && !self.inside.project()
            && state.cluster.settings.victims == VictimRule::LeastCost
    }

    /// Why the waiter may stop nobody for priority or quota.
    pub fn disarmed(&self, state: &State) -> Option<&'static str> {
        let class = state.cluster.class_of(self.work);
        if state.cluster.settings.victims == VictimRule::Nobody {
            Some("preemption is turned off")
        } else if !class.is_some_and(|class| class.preempts) {
            Some("its class has preemptionPolicy: Never")
        } else if self.work.spec.guest {
            Some("it is in no project")
        } else if self.is_chastened(state) && !self.is_entitled(state.cluster) {
            Some("it was stopped by reclaim and would borrow again")
        } else {
            None
        }
    }

    pub fn must_be_inside(&self) -> bool {
        !self.work.preemptible() && !self.reserved && !self.work.spec.guest
    }

    pub fn borrows_and_may_not(&self) -> bool {
        self.must_be_inside() && !self.inside.project()
    }

    /// What the work that `counts` accepts uses under a limit, the waiter's hold aside.
    fn others(&self, state: &State, limit: &Limit, counts: impl Fn(&Tracked) -> bool) -> Share {
        limit.used(state, |other| {
            counts(other) && (other.run().is_some() || other.id() != self.work.id())
        })
    }

    /// Each limit that the waiter would pass beside the work that `counts` accepts.
    pub fn limits_passed(
        &self,
        state: &State<'a>,
        counts: impl Fn(&Tracked) -> bool,
    ) -> Vec<(Limit<'a>, Dimension)> {
        let (work, mut passed) = (self.work, Vec::new());
        let any_sibling = |is: fn(Stay) -> bool| {
            let mut all = state.cluster.in_project(&work.spec.project);
            all.any(|other| other.is_sibling_of(work) && is(state.stay(other)))
        };
        for limit in limits::of(state.cluster, work) {
            if let Some(most) = limit.most.get(&Dimension::Workloads)
                && work.run().is_none()
                && !(any_sibling(Stay::runs) && any_sibling(Stay::counts))
                && limit.workloads_beside(state, work, &counts) >= *most
            {
                passed.push((limit, Dimension::Workloads));
            }
            let own = limit.share(work, &self.load);
            let mut total = own + self.others(state, &limit, &counts);
            // What the rest of a reservation may come to use keeps nobody out of that reservation.
            if !self.reserved && limit.counts_reservations() {
                total = total + Share::only(Dimension::Gpus, self.reserved_beside[limit.height]);
            }
            let over = own
                .dimensions()
                .filter(|one| limit.is_passed_by(total, *one));
            passed.extend(over.map(|dimension| (limit, dimension)));
        }
        passed
    }

    /// The first of [`Self::limits_passed`], in words.
    pub fn past_limit(
        &self,
        state: &State<'a>,
        counts: impl Fn(&Tracked) -> bool,
    ) -> Option<String> {
        let (limit, dimension) = *self.limits_passed(state, counts).first()?;
        Some(limit.passed_in_words(dimension))
    }

    /// For one that has been given its room, which unused reservations no longer keep it from.
    pub const fn settled(mut self) -> Self {
        self.reserved_beside = [0; HEIGHTS];
        self
    }

    /// The limit that the waiter would pass beside pods that are there, whatever is promised.
    pub fn past_limit_beside_runs(self, state: &State<'a>) -> Option<String> {
        self.settled()
            .past_limit(state, |other| other.run().is_some())
    }

    /// Whether a limit or a quota keeps it back even once all that is leaving has left.
    pub fn is_bound(&self, state: &State<'a>) -> bool {
        let stays = |other: &Tracked| keeps_room(state.stay(other));
        self.borrows_and_may_not() || !self.limits_passed(state, stays).is_empty()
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
        let borrows = !self.is_entitled(cluster) && !self.reserved && self.load.gpus() > 0;
        if !is_wary || !borrows || state.stay(work).counts() {
            return false;
        }
        let installed: u128 = cluster.nodes.values().map(|host| host.gpus()).sum();
        let headroom = installed * u128::from(settings.headroom_percent) / (800 * CARD) * 8;
        let mut free = 0;
        for node in cluster.vacant_gpus.keys() {
            let host = &cluster.nodes[node];
            for resource in host.allocatable.keys().filter(|resource| is_gpu(resource)) {
                let takes = |work: &Tracked| work.amount_on(work.taken(), node, resource);
                let devices = cluster.left(node, resource, |_| true, takes).max(0);
                free += devices.unsigned_abs() * host.outfit.share(resource);
            }
        }
        headroom >= 16 && free < headroom * CARD
    }

    /// Whether the waiter may have room at all, limits aside.
    pub fn is_allowed(&self, state: &State) -> bool {
        let is_spent = budget::is_spent(state.cluster, &self.work.spec.project, state.now);
        state.cluster.ineligible(self.work).is_none()
            && self.work.presence.pods.is_empty()
            && !(is_spent && self.load.gpus() > 0)
            && !self.borrows_and_may_not()
    }

    /// Whether nothing but room keeps the waiter from starting.
    pub fn needs_only_room(&self, state: &State<'a>) -> bool {
        let counts = |other: &Tracked| has_room(state.stay(other));
        self.is_allowed(state)
            && self.limits_passed(state, counts).is_empty()
            && !self.lacks_headroom(state)
    }

    pub fn is_overdue(&self, state: &State) -> bool {
        let patience = cost::patience(state.cluster, self.work, self.is_entitled(state.cluster));
        state.waited(self.work) >= patience.max_wait
    }
}

/// Whether a workload counts against its accounts' limits now.
pub const fn has_room(stay: Stay) -> bool {
    stay.runs() || stay.counts()
}

/// Whether a workload counts against its accounts' limits once all that is leaving has left.
pub fn keeps_room(stay: Stay) -> bool {
    stay.counts() || stay == Stay::Stuck
}
