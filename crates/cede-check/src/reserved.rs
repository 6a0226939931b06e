//! Reservations and the room that is booked for them.

use cede_engine::{Booking, Labels, Reservation, Time};

use crate::cluster::Cluster;
use crate::tracked::Tracked;

#[derive(Clone, Debug, Default)]
pub struct Reserved {
    pub spec: Reservation,
    pub booking: Booking,
}

impl Reserved {
    /// Accepted, and not yet over.
    pub fn stands(&self, at: Time) -> bool {
        self.booking.accepted && self.spec.end.is_none_or(|end| at < end)
    }

    pub fn is_open(&self, at: Time) -> bool {
        self.stands(at) && self.spec.start <= at
    }

    pub fn is_for(&self, work: &Tracked) -> bool {
        let picks = |labels: &Labels| {
            self.spec.selector.iter().all(|needed| {
                needed
                    .test
                    .passes(labels.get(&needed.key).map(String::as_str))
            })
        };
        work.spec.project == self.spec.project
            && (picks(&work.spec.labels)
                || work
                    .spec
                    .pod_sets
                    .iter()
                    .any(|set| picks(&set.shape.labels)))
    }

    pub fn admits(&self, work: &Tracked) -> bool {
        self.is_for(work)
            || self
                .spec
                .overrides
                .iter()
                .any(|id| id == work.id() || *id == work.id().whole())
    }

    pub fn room_on(&self, node: &str) -> i128 {
        self.booking.room.get(node).copied().map_or(0, i128::from)
    }

    /// The part of its room on a node that the work which `counts` accepts leaves unused.
    pub fn unused_on(
        &self,
        cluster: &Cluster,
        node: &str,
        counts: impl Fn(&Tracked) -> bool,
    ) -> i128 {
        let used: i128 = cluster
            .on_node(node)
            .filter(|work| counts(work))
            .map(|w| w.gpus_on(&w.occupied, node))
            .sum();
        (self.room_on(node) - used).max(0)
    }
}

impl Cluster {
    pub fn standing_reservations(&self, now: Time) -> impl Iterator<Item = &Reserved> {
        self.reservations
            .values()
            .filter(move |reserved| reserved.stands(now))
    }

    /// The maintenance that is not yet over, each with its nodes.
    pub fn standing_maintenance(
        &self,
        now: Time,
    ) -> impl Iterator<Item = (&Reservation, &[String])> {
        let standing = self
            .maintenance
            .values()
            .filter(move |one| one.end.is_none_or(|end| now < end));
        standing.filter_map(|one| Some((one, one.maintained_nodes()?)))
    }

    /// Whether it may be on a reservation of its own, which neither quota nor the line holds back.
    pub fn may_be_on_reservation(&self, now: Time, work: &Tracked) -> bool {
        self.reservations
            .values()
            .any(|reserved| reserved.is_open(now) && reserved.admits(work))
    }

    /// The most that a project's open reservations add to the usage of its work.
    pub fn reserved_unused(
        &self,
        now: Time,
        project: &str,
        counts: impl Fn(&Tracked) -> bool,
    ) -> u128 {
        let own = self
            .reservations
            .values()
            .filter(|r| r.is_open(now) && r.spec.project == project);
        let unused = |reserved: &Reserved| {
            let used = |node: &String| {
                reserved.room_on(node)
                    - reserved.unused_on(self, node, |work| reserved.is_for(work) && counts(work))
            };
            u128::from(reserved.spec.gpus).saturating_sub(
                reserved
                    .booking
                    .room
                    .keys()
                    .map(used)
                    .sum::<i128>()
                    .unsigned_abs(),
            )
        };
        own.map(unused).sum()
    }
}
