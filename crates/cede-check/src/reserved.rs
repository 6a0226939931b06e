//! Reservations and the room that is booked for them.

use cede_engine::{Booking, Labels, Node, Reservation, Time};

use crate::cluster::Cluster;
use crate::cost::exit_time;
use crate::placement::{failed_rule, tolerates};
use crate::state::State;
use crate::tiers::is_fixed;
use crate::tracked::Tracked;

#[derive(Clone, Debug, Default)]
pub struct Reserved {
    pub spec: Reservation,
    pub booking: Booking,
}

impl Reserved {
    /// Whether the reservation is accepted, and not yet over.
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
        self.is_for(work) || overrides(&self.spec, work)
    }

    /// Whether it is for the workload, and its room is not all on nodes that bar the workload.
    pub fn covers(&self, cluster: &Cluster, work: &Tracked) -> bool {
        let suits = |node: &Node| {
            let mut shapes = work.spec.pod_sets.iter().map(|set| &set.shape);
            shapes.any(|shape| tolerates(shape, node) && failed_rule(shape, node).is_none())
        };
        let mut nodes = self
            .booking
            .room
            .keys()
            .filter_map(|name| cluster.nodes.get(name));
        self.is_for(work) && (self.booking.room.is_empty() || nodes.any(suits))
    }

    pub fn room_on(&self, node: &str) -> i128 {
        self.booking.room.get(node).copied().map_or(0, i128::from)
    }

    /// The part of the booked room on a node that the work which `counts` accepts leaves unused.
    pub fn unused_on(
        &self,
        cluster: &Cluster,
        node: &str,
        counts: impl Fn(&Tracked) -> bool,
    ) -> i128 {
        let used: i128 = cluster
            .on_node(node)
            .filter(|work| counts(work))
            .map(|w| w.gpus_on(w.taken(), node))
            .sum();
        (self.room_on(node) - used).max(0)
    }
}

fn overrides(reservation: &Reservation, work: &Tracked) -> bool {
    let mut let_in = reservation.overrides.iter();
    let_in.any(|id| id == work.id() || *id == work.id().whole())
}

pub fn maintenance_admits(maintenance: &Reservation, work: &Tracked) -> bool {
    matches!(work.id().parts(), Some((_, "daemonset", _))) || overrides(maintenance, work)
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
}

impl State<'_> {
    /// Whether the workload must begin to leave by now, to be gone when the window opens.
    pub fn is_due(&self, reservation: &Reservation, work: &Tracked) -> bool {
        self.now >= reservation.start - exit_time(self.cluster, work)
    }

    /// The maintenance that keeps the workload off a node.
    pub fn kept_off(&self, work: &Tracked, node: &String) -> Option<&Reservation> {
        let mut standing = self.cluster.standing_maintenance(self.now);
        let (maintenance, _) = standing.find(|(maintenance, nodes)| {
            nodes.contains(node)
                && !maintenance_admits(maintenance, work)
                && (is_fixed(self.cluster, work) || self.is_due(maintenance, work))
        })?;
        Some(maintenance)
    }

    /// The GPUs that their own work leaves unused in the open reservations that `which` accepts.
    pub fn unused_gpus(&self, which: impl Fn(&Reserved) -> bool) -> u128 {
        let unused = |reserved: &Reserved| {
            let uses = |work: &Tracked| reserved.is_for(work) && self.stay(work).counts();
            let used = |node: &String| {
                reserved.room_on(node) - reserved.unused_on(self.cluster, node, uses)
            };
            let used: i128 = reserved.booking.room.keys().map(used).sum();
            u128::from(reserved.spec.gpus).saturating_sub(used.unsigned_abs())
        };
        let all = self.cluster.reservations.values();
        let open = all.filter(|reserved| reserved.is_open(self.now) && which(reserved));
        open.map(unused).sum()
    }
}
