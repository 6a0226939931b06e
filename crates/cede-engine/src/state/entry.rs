//! All that the ledger posts for one workload, so that taking it back never depends on the
//! workload's present state.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::accounts::FIRST;
use super::amounts::{Amount, Share};
use super::forms::Form;
use super::nodes::Cell;
use crate::cost::Clock;
use crate::engine::Engine;
use crate::model::{Dimension, HoldKind, SYSTEM_PRIORITY, Slot, Time, WorkloadId};

/// Room for pods of one set on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub set: usize,
    pub node: usize,
    pub pods: u32,
}

pub type Seats = SmallVec<[Seat; 1]>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stay {
    #[default]
    Nowhere,
    Staying,
    Leaving,
    /// It should have left by now.
    Stuck,
    Freeing,
    Starving,
}

impl Stay {
    pub const fn runs(self) -> bool {
        matches!(self, Self::Staying | Self::Leaving | Self::Stuck)
    }

    /// Whether it fills its project's quota.
    pub const fn counts(self) -> bool {
        matches!(self, Self::Staying | Self::Freeing)
    }

    pub(super) fn post(self, cell: &mut Cell, amount: Amount, lasting: bool) {
        match self {
            Self::Nowhere => {}
            Self::Staying | Self::Stuck => cell.used += amount,
            Self::Leaving => {
                (cell.used, cell.leaving) = (cell.used + amount, cell.leaving + amount)
            }
            Self::Freeing => cell.held += amount,
            Self::Starving => cell.starving += amount,
        }
        if self == Self::Stuck || lasting && self.counts() {
            cell.lasting += amount;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub stay: Stay,
    pub account: usize,
    pub priority: i32,
    /// Its priority, or [`FIRST`].
    pub rank: i64,
    /// It may be a victim of priority or quota.
    pub stoppable: bool,
    /// It is open to idle preemption, be that only on paper.
    pub idle: bool,
    /// A protection may apply to it.
    pub guarded: bool,
    pub saving: bool,
    /// Thousandths of a GPU.
    pub weight: u64,
    pub clock: Clock,
    pub share: Share,
    pub form: Arc<Form>,
    pub seats: Seats,
    pub service: Option<WorkloadId>,
    pub ready: bool,
    /// Its running pods under each disruption budget, while it is staying.
    pub covered: Vec<(String, u32)>,
    /// When it is expected to finish.
    pub ends: Option<Time>,
}

impl Engine {
    pub(super) fn entry_for(&mut self, index: usize, now: Time) -> Entry {
        let seats = self.seats_of(index);
        let work = &self.works[index];
        let stay = match (work.run(), &work.standing.hold) {
            (Some(run), _) if run.stop.as_ref().is_some_and(|stop| stop.deadline <= now) => {
                Stay::Stuck
            }
            (Some(_), _) if work.is_going() => Stay::Leaving,
            (Some(_), _) => Stay::Staying,
            (None, Some(hold)) if hold.kind == HoldKind::Freeing => Stay::Freeing,
            (None, Some(_)) => Stay::Starving,
            (None, None) => {
                return Entry {
                    form: work.form.clone(),
                    ..self.entries[index].emptied()
                };
            }
        };
        let service = work
            .spec
            .replica_of
            .as_ref()
            .map(|service| service.id.clone());
        let shares = seats
            .iter()
            .map(|seat| self.nodes[seat.node].share(&work.form.sets[seat.set], seat.pods));
        let share = shares.fold(
            Share::only(Dimension::Workloads, service.is_none().into()),
            |sum, one| sum + one,
        );
        let mut covered: BTreeMap<&String, u32> = BTreeMap::new();
        for (set, pods) in work
            .spec
            .pod_sets
            .iter()
            .enumerate()
            .filter(|_| stay == Stay::Staying)
        {
            pods.budgets
                .iter()
                .for_each(|name| *covered.entry(name).or_default() += work.ready_pods(Some(set)));
        }
        covered.retain(|_, pods| *pods > 0);
        let project = self.accounts[work.account].spec.as_ref();
        // A driver must have seen a start before it can be told of a stop.
        let unseen =
            work.run().is_some_and(|run| run.admitted >= now) && work.presence.pods.is_empty();
        let touchable = project.is_some()
            && work.spec.fault.is_none()
            && work.priority() < SYSTEM_PRIORITY
            && !unseen;
        let started = work.run().and_then(|run| run.started);
        let progress = work
            .standing
            .last_stop
            .as_ref()
            .map(|stop| stop.progress)
            .unwrap_or_default();
        Entry {
            stay,
            account: work.account,
            priority: work.priority(),
            rank: if work.preemptible() {
                work.priority().into()
            } else {
                FIRST
            },
            stoppable: touchable && stay.counts() && work.preemptible() && !work.spec.guest,
            idle: touchable
                && stay == Stay::Staying
                && work.watch.as_ref().is_some_and(|watch| watch.is_idle()),
            guarded: service.is_some()
                || !covered.is_empty()
                || work.standing.interruptions > 0
                || project.is_some_and(|project| project.protection != Default::default()),
            saving: work
                .run()
                .is_some_and(|run| run.save.is_some() && run.stop.is_none()),
            weight: self.weight(&work.form, &seats),
            clock: self.clock(work, now),
            share,
            form: work.form.clone(),
            ready: service.is_some() && stay == Stay::Staying && work.ready_pods(None) > 0,
            covered: covered
                .into_iter()
                .map(|(name, pods)| (name.clone(), pods))
                .collect(),
            ends: started
                .zip(work.declared.expected_runtime)
                .filter(|_| stay == Stay::Staying && service.is_none())
                .map(|(started, expected)| started + (expected - progress)),
            service,
            seats,
        }
    }

    /// Its run's slots and any pods seen beyond them, or else its hold.
    fn seats_of(&mut self, index: usize) -> Seats {
        let work = &self.works[index];
        let slots = work.run().map(|run| &run.slots).or(work
            .standing
            .hold
            .as_ref()
            .map(|hold| &hold.slots));
        // Most work is on one node and stays there, which saves looking that up.
        let last = self.entries[index].seats.first().map(|seat| seat.node);
        let mut seat = |set, name: &str, pods| {
            let node = last
                .filter(|node| self.nodes[*node].spec.name == name)
                .unwrap_or_else(|| self.nodes.intern(name));
            Seat { set, node, pods }
        };
        let mut seats = merged(
            slots
                .into_iter()
                .flatten()
                .map(|slot| seat(slot.set, &slot.node, slot.pods)),
        );
        if work.run().is_some() {
            for seen in merged(
                work.presence
                    .pods
                    .iter()
                    .map(|pod| seat(pod.set, &pod.node, 1)),
            ) {
                match seats
                    .binary_search_by_key(&(seen.set, seen.node), |seat| (seat.set, seat.node))
                {
                    Ok(at) => seats[at].pods = seats[at].pods.max(seen.pods),
                    Err(at) => seats.insert(at, seen),
                }
            }
        }
        seats.retain(|seat| seat.set < work.form.sets.len() && seat.pods > 0);
        seats
    }

    pub(crate) fn slots(&self, seats: &[Seat]) -> Vec<Slot> {
        let slot = |seat: &Seat| Slot {
            set: seat.set,
            node: self.nodes[seat.node].spec.name.clone(),
            pods: seat.pods,
        };
        let mut slots: Vec<_> = merged(seats.iter().copied()).iter().map(slot).collect();
        slots.sort();
        slots
    }
}

impl Entry {
    /// One that takes nothing.
    pub fn emptied(&self) -> Self {
        Self {
            account: self.account,
            form: self.form.clone(),
            ..Self::default()
        }
    }

    pub fn gpus_on(&self, node: usize) -> Amount {
        let here = self.seats.iter().filter(|seat| seat.node == node);
        here.map(|seat| self.form.sets[seat.set].share.gpus() * Amount::from(seat.pods))
            .sum()
    }
}

/// In order, with one seat for each set and node.
pub fn merged(seats: impl Iterator<Item = Seat>) -> Seats {
    let mut seats: Seats = seats.collect();
    seats.sort_unstable();
    seats.dedup_by(|later, earlier| {
        let same = (later.set, later.node) == (earlier.set, earlier.node);
        earlier.pods = earlier
            .pods
            .saturating_add(if same { later.pods } else { 0 });
        same
    });
    seats
}
