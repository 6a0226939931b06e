//! Reservations of GPUs, and nodes booked for maintenance.

use std::collections::BTreeSet;

use super::{Change, Work, World, set_in};
use crate::model::{Booking, Conflict, Requirement, Reservation, Time};

/// A reservation of GPUs, and what has been decided about it.
#[derive(Clone, Debug, Default)]
pub struct Reserved {
    pub spec: Reservation,
    pub booking: Booking,
    pub refusal: Option<Conflict>,
}

impl Reserved {
    /// Accepted, and not over.
    pub fn stands(&self, at: Time) -> bool {
        self.booking.accepted && !self.spec.is_over(at)
    }

    pub fn is_open(&self, at: Time) -> bool {
        self.booking.accepted && self.spec.is_open(at)
    }
}

/// Maintenance is never refused and its nodes are as written, so it has no booking.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maintenance {
    pub spec: Reservation,
    pub nodes: BTreeSet<String>,
}

impl Maintenance {
    /// `None` for a reservation of GPUs.
    fn of(spec: &Reservation) -> Option<Self> {
        let nodes = spec.maintained_nodes()?.iter().cloned().collect();
        let spec = spec.clone();
        Some(Self { spec, nodes })
    }
}

impl Reservation {
    pub(crate) fn is_over(&self, at: Time) -> bool {
        self.end.is_some_and(|end| end <= at)
    }

    pub(crate) fn is_open(&self, at: Time) -> bool {
        self.start <= at && !self.is_over(at)
    }

    /// Whether this window meets what is left of another.
    pub(crate) fn overlaps(&self, other: &Self, now: Time) -> bool {
        !self.is_over(other.start.max(now)) && !other.is_over(self.start)
    }

    /// Whether the workload is of its project, and passes its selector.
    pub(crate) fn is_for(&self, work: &Work) -> bool {
        let picks = |labels| Requirement::all_hold(&self.selector, labels);
        work.spec.project == self.project
            && (picks(&work.spec.labels) || work.shapes().any(|shape| picks(&shape.labels)))
    }
}

impl World {
    /// An edit can turn a reservation of GPUs into maintenance, or back.
    pub fn set_reservation(&mut self, name: &str, spec: Option<Reservation>) {
        let maintenance = spec.as_ref().and_then(Maintenance::of);
        let of_gpus = if maintenance.is_some() { None } else { spec };
        let all = &mut self.reservations;
        let known = all.iter().position(|one| one.spec.name == name);
        let is_same = known.map(|at| &all[at].spec) == of_gpus.as_ref();
        if !set_in(&mut self.maintenance, name, maintenance) && is_same {
            return;
        }
        let known = known.map(|at| all.remove(at)).unwrap_or_default();
        all.extend(of_gpus.map(|spec| Reserved { spec, ..known }));
        all.sort_by_cached_key(|one| (one.spec.created, one.spec.name.clone()));
        self.changes.extend([Change::Bookings, Change::Everything]);
    }

    /// A refusal leaves the booking as it is. Returns whether the booking has changed.
    pub fn set_booking(&mut self, name: &str, outcome: Result<Booking, Conflict>) -> bool {
        for node in outcome.iter().flat_map(|booking| booking.room.keys()) {
            self.node_key(node);
        }
        let mut all = self.reservations.iter_mut();
        let Some(known) = all.find(|one| one.spec.name == name) else {
            return false;
        };
        known.refusal = outcome.as_ref().err().cloned();
        let Some(booking) = outcome.ok().filter(|new| *new != known.booking) else {
            return false;
        };
        known.booking = booking;
        self.changes.push(Change::Bookings);
        true
    }
}
