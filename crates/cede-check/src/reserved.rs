//! Reservations and the room that is booked for them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cede_engine::{Booking, Labels, PodSet, Reservation, Time, gpus_in};

use crate::accounts::Account;
use crate::cards::{CARD, Outfit, gpus_of_pod};
use crate::cluster::Cluster;
use crate::cost::exit_time;
use crate::placement::{accepts_model, failed_rule, tolerates};
use crate::state::State;
use crate::tiers::is_fixed;
use crate::tracked::{Tracked, wanted};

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

    /// Whether it is for the workload, and its room is not all on nodes that are of no use to that.
    fn covers(&self, cluster: &Cluster, work: &Tracked, outfits: &[&Outfit]) -> bool {
        let suits = |node: &String| {
            let mut sets = work.spec.pod_sets.iter();
            sets.any(|set| could_use_gpus(cluster, work, set, node, outfits))
        };
        self.is_for(work) && (self.booking.room.is_empty() || self.booking.room.keys().any(suits))
    }

    pub fn room_on(&self, node: &str) -> i128 {
        let cards = self.booking.room.get(node).copied().map_or(0, i128::from);
        cards * CARD as i128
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
            .map(|w| w.gpus_on(cluster, node))
            .sum();
        (self.room_on(node) - used).max(0)
    }
}

/// Whether a pod of the set has GPUs, and could run on the node if that were empty. With any
/// `outfits`, the node must be of one of them.
fn could_use_gpus(
    cluster: &Cluster,
    work: &Tracked,
    set: &PodSet,
    name: &str,
    outfits: &[&Outfit],
) -> bool {
    let (shape, Some(node)) = (&set.shape, cluster.nodes.get(name)) else {
        return false;
    };
    let fits = |(resource, amount)| amount <= cluster.left(name, resource, |_| false, |_| 0);
    gpus_in(&shape.requests) > 0
        && work.fewest(set) > 0
        && tolerates(shape, node)
        && failed_rule(shape, node).is_none()
        && accepts_model(work, &node.outfit)
        && (outfits.is_empty() || outfits.contains(&&node.outfit))
        && wanted(shape).all(fits)
}

fn overrides(reservation: &Reservation, work: &Tracked) -> bool {
    let mut let_in = reservation.overrides.iter();
    let is_its_array = |id: &str| work.id().element().is_some_and(|(array, _)| array == id);
    let_in.any(|id| id == work.id() || *id == work.id().whole() || is_its_array(id.as_str()))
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

    /// The unused GPUs of the workload's open reservations, less the room that its pods could not
    /// have all at once.
    pub fn reserved_for(&self, work: &Tracked, outfits: &[&Outfit]) -> u128 {
        let cluster = self.cluster;
        let covers = |one: &Reserved| one.is_open(self.now) && one.covers(cluster, work, outfits);
        let mut rooms: BTreeMap<&String, i128> = BTreeMap::new();
        for one in cluster.reservations.values().filter(|one| covers(one)) {
            let uses = |other: &Tracked| one.is_for(other) && self.stay(other).counts();
            for node in one.booking.room.keys() {
                *rooms.entry(node).or_default() += one.unused_on(cluster, node, uses);
            }
        }
        let mut out_of_reach: i128 = rooms.values().sum();
        for set in &work.spec.pod_sets {
            // Each room is cut into pieces for one pod, and the pods take the largest. Work that
            // may grow can fill whole pieces beyond those.
            let mut pieces = Vec::new();
            for (node, room) in &rooms {
                if could_use_gpus(cluster, work, set, node, outfits) {
                    let pod = gpus_of_pod(&set.shape, cluster.outfit_of(node)).max(1);
                    pieces.extend((0..room / pod).map(|_| (true, pod)));
                    pieces.push((false, room % pod));
                }
            }
            pieces.sort_unstable_by_key(|piece| Reverse(*piece));
            for ((is_whole, piece), earlier) in pieces.into_iter().zip(0..) {
                if is_whole || earlier < work.fewest(set) {
                    out_of_reach -= piece;
                }
            }
        }
        self.unused_gpus(covers)
            .saturating_sub(out_of_reach.max(0).unsigned_abs())
    }

    /// [`Self::unused_gpus`] of the reservations beneath an account.
    pub fn unused_gpus_of(&self, account: &Account) -> u128 {
        self.unused_gpus(|one| account.has(&one.spec.project))
    }

    /// The GPUs that their own work leaves unused in the open reservations that `which` accepts.
    fn unused_gpus(&self, which: impl Fn(&Reserved) -> bool) -> u128 {
        let unused = |reserved: &Reserved| {
            let uses = |work: &Tracked| reserved.is_for(work) && self.stay(work).counts();
            let used = |node: &String| {
                reserved.room_on(node) - reserved.unused_on(self.cluster, node, uses)
            };
            let used: i128 = reserved.booking.room.keys().map(used).sum();
            (u128::from(reserved.spec.gpus) * CARD).saturating_sub(used.unsigned_abs())
        };
        let all = self.cluster.reservations.values();
        let open = all.filter(|reserved| reserved.is_open(self.now) && which(reserved));
        open.map(unused).sum()
    }
}
