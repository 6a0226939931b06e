//! Reservations of GPUs: who is kept out of their room, and who must leave it.

use std::collections::BTreeMap;

use super::charges::Outfits;
use super::maintenance::{self, is_due};
use super::room::{Horizon, Outlook, Waiter, may_enter};
use super::victims;
use crate::ledger::{Holder, NodeState, Posting, Stay, View};
use crate::model::{HoldKind, Reservation, WorkloadId};
use crate::world::{Amount, CARD, Res, Reserved, SetForm, Work, WorkKey};

/// What its victims' records name as their preemptor.
pub fn id(reservation: &Reservation) -> WorkloadId {
    WorkloadId::new(&reservation.project, "reservation", &reservation.name)
}

/// The work that it is for, and the work that an administrator has let in.
pub fn admits(reservation: &Reservation, work: &Work) -> bool {
    reservation.is_for(work) || reservation.lets_in(work.id())
}

/// The unused GPUs of the open reservations that are for this workload. Room that its pods could
/// not have gives it no claim, or it would reclaim other room only to borrow it.
pub fn unused_for(view: &View, work: &Work, outfits: &Outfits) -> Amount {
    let sets = || work.form.needed_sets().filter(|set| set.gpu.is_some());
    let is_usable = |node: &NodeState| {
        outfits.has(node.outfit) && sets().any(|set| could_host(view, work, set, node))
    };
    let is_own = |Reserved { spec, booking, .. }: &Reserved| {
        let mut nodes = booking.room.keys().filter_map(|name| view.find_node(name));
        spec.is_for(work) && (booking.room.is_empty() || nodes.any(is_usable))
    };
    let unused = view.reserved_unused(is_own);
    if unused == 0 {
        return 0;
    }
    let mut rooms: BTreeMap<&String, (&NodeState, Amount)> = BTreeMap::new();
    let open = view
        .reservations()
        .iter()
        .filter(|one| one.is_open(view.now));
    for Reserved { spec, booking, .. } in open.filter(|one| is_own(one)) {
        for (name, room) in &booking.room {
            let Some(node) = view.find_node(name) else {
                continue;
            };
            let used = view.gpus_taken(node, |work, stay| stay.fills_quota() && spec.is_for(work));
            rooms.entry(name).or_insert((node, 0)).1 += (Amount::from(*room) * CARD - used).max(0);
        }
    }
    let mut rooms = Vec::from_iter(rooms.into_values());
    let booked: Amount = rooms.iter().map(|(_, gpus)| gpus).sum();
    rooms.retain(|(node, _)| outfits.has(node.outfit));
    unused - (booked - within_reach(view, work, &rooms)).max(0)
}

/// The most of these GPUs, by node, that a workload's pods could have.
fn within_reach(view: &View, work: &Work, rooms: &[(&NodeState, Amount)]) -> Amount {
    let of_set = |set: &SetForm| {
        let hosts = |(node, _): &&(&NodeState, Amount)| could_host(view, work, set, node);
        most_taken(set, rooms.iter().filter(hosts).copied())
    };
    let sets = work.form.needed_sets().filter(|set| set.gpu.is_some());
    sets.map(of_set).sum()
}

/// The most GPUs that a holder's going gives back to reservations which the waiter cannot use in
/// its place. Unused, those still count against their project's limit.
pub fn handed_back(waiter: &Waiter, holder: &Posting) -> Amount {
    let (view, mut gpus) = (waiter.view, 0);
    for one in view.reservations() {
        if !one.is_open(view.now) || !one.spec.is_for(view.work(holder.work)) {
            continue;
        }
        let room = |(name, room): (&String, &u64)| {
            Some((view.find_node(name)?, Amount::from(*room) * CARD))
        };
        let rooms = Vec::from_iter(one.booking.room.iter().filter_map(room));
        let booked: Amount = rooms.iter().map(|(_, room)| room).sum();
        let wanted = booked.min(waiter.claim.share.gpus());
        if !one.spec.is_for(waiter.work) || within_reach(view, waiter.work, &rooms) < wanted {
            let used = |(node, room): &(&NodeState, Amount)| holder.gpus_on(node).min(*room);
            gpus += rooms.iter().map(used).sum::<Amount>();
        }
    }
    gpus.min(holder.share.gpus())
}

/// Whether a pod could run on the node, were that empty.
fn could_host(view: &View, work: &Work, set: &SetForm, node: &NodeState) -> bool {
    let fits = |(res, amount): &(Res, Amount)| *amount <= view.cell(node, *res).capacity;
    may_enter(&set.shape, &node.spec)
        && view.forms.preference(&work.form, node.outfit).is_some()
        && set.requests.iter().all(fits)
}

/// The most that a set's pods could take of these rooms, each on a node of its own. What is too
/// small for a pod counts only if a pod is left to lie partly in it.
fn most_taken<'a>(set: &SetForm, rooms: impl Iterator<Item = (&'a NodeState, Amount)>) -> Amount {
    let (mut pods, mut taken, mut scraps) = (0, 0, Vec::new());
    for (node, gpus) in rooms {
        let pod = node.gpus_of(set, 1).max(1);
        (pods, taken) = (pods + gpus / pod, taken + gpus - gpus % pod);
        scraps.push(gpus % pod);
    }
    scraps.sort_unstable();
    let pods_left = usize::try_from(Amount::from(set.fewest) - pods).unwrap_or(0);
    taken + scraps.iter().rev().take(pods_left).sum::<Amount>()
}

/// The part of a reservation's room on a node that the work which it admits leaves unused.
pub fn unused_on(
    view: &View,
    node: &NodeState,
    (reserved, room): (&Reserved, Amount),
    is_there: impl Fn(&Work, Stay) -> bool,
) -> Amount {
    let used = view.gpus_taken(node, |work, stay| {
        is_there(work, stay) && admits(&reserved.spec, work)
    });
    (room - used).max(0)
}

/// Whether a reservation keeps a waiter out of its room on a node. It does once the waiter could
/// not be gone in time for the window. It also does while other work on the node is due to leave
/// for the window, since the newcomer might have to give way.
fn keeps_out(
    waiter: &Waiter,
    reservation: &Reservation,
    node: &NodeState,
    horizon: Horizon,
) -> bool {
    let view = waiter.view;
    let must_leave = |work: &Work| !admits(reservation, work) && is_due(view, reservation, work);
    let is_new = !matches!(horizon, Horizon::JobsEnded | Horizon::Empty)
        && !admits(reservation, waiter.work)
        && waiter.work.hold(HoldKind::Freeing).is_none();
    let is_in_the_way =
        |one: &Holder| one.gpus() > 0 && one.stay.fills_quota() && must_leave(view.work(one.work));
    must_leave(waiter.work) || is_new && view.holders(node).any(is_in_the_way)
}

/// How many of a node's `free` devices of a GPU resource reservations leave to a waiter.
pub fn left_to(
    waiter: &Waiter,
    node: &NodeState,
    (res, mut free): (Res, Amount),
    outlook: &Outlook,
) -> Amount {
    let horizon = outlook.horizon;
    let counts = |stay: Stay| match horizon {
        Horizon::Now => stay != Stay::Starving,
        Horizon::NowIgnoringHolds => stay.runs(),
        Horizon::Later => stay.fills_quota(),
        Horizon::LaterIgnoringHolds | Horizon::JobsEnded | Horizon::Empty => false,
    };
    let is_there = |work: &Work, stay| counts(stay) && !outlook.has_left(work.key);
    let (view, mut kept, mut kept_in_the_end) = (waiter.view, 0, 0);
    let closed = view.booked(node);
    let closed = closed.filter(|(one, _)| keeps_out(waiter, &one.spec, node, horizon));
    let closed = Vec::from_iter(closed);
    for booked in &closed {
        kept += unused_on(view, node, *booked, is_there);
        kept_in_the_end += unused_on(view, node, *booked, |work, stay| {
            is_there(work, stay) && stay == Stay::Staying
        });
    }
    // Work that only passes through gives its GPUs back once, however many reservations admit it.
    if kept_in_the_end > kept {
        kept_in_the_end -= view.gpus_taken(node, |work, stay| {
            let is_admitted = closed.iter().any(|(one, _)| admits(&one.spec, work));
            is_there(work, stay) && stay != Stay::Staying && is_admitted
        });
    }
    free += (-kept.max(kept_in_the_end)).div_euclid(node.part(res).max(1));
    device_ceiling(waiter, node, res).map_or(free, |ceiling| free.min(ceiling))
}

/// Work that could not be stopped for a reservation may have no more devices of a GPU resource on
/// a node than this, whoever leaves.
pub fn device_ceiling(waiter: &Waiter, node: &NodeState, res: Res) -> Option<Amount> {
    let (view, work) = (waiter.view, waiter.work);
    if work.preemptible() && !work.spec.guest {
        return None;
    }
    let (mut fixed, mut reserved) = (None, 0);
    for (one, room) in view.booked(node) {
        if !admits(&one.spec, work) {
            fixed = fixed.max(Some(unstoppable_gpus(view, node, &one.spec)));
            reserved += room;
        }
    }
    Some((node.gpus - fixed? - reserved).div_euclid(node.part(res).max(1)))
}

/// Whether a holder would stay in a reservation's room that it has no right to.
pub fn is_fixed(view: &View, work: &Work, stay: Stay, reservation: &Reservation) -> bool {
    stay.fills_quota() && !victims::is_preemptible(view, work) && !admits(reservation, work)
}

pub fn unstoppable_gpus(view: &View, node: &NodeState, reservation: &Reservation) -> Amount {
    let outside = staying_outside(node).map(|(_, gpus)| gpus).sum::<Amount>();
    outside + view.gpus_taken(node, |work, stay| is_fixed(view, work, stay, reservation))
}

/// The keys and the GPUs of the outside pods that stay on a node and have any.
pub fn staying_outside(node: &NodeState) -> impl Iterator<Item = (&String, Amount)> {
    let pods = node.outside.iter();
    let staying = pods.filter(|one| one.stay == Stay::Staying && one.share.gpus() > 0);
    staying.map(|one| (&one.of.pod.key, one.share.gpus()))
}

/// Whether stopping a holder would only hand its room back to a reservation that keeps the waiter
/// out.
pub fn shelters(waiter: &Waiter, holder: &Holder, node: &NodeState) -> bool {
    waiter.view.booked(node).any(|(one, _)| {
        admits(&one.spec, waiter.view.work(holder.work))
            && keeps_out(waiter, &one.spec, node, Horizon::Later)
    })
}

/// What reservations make of a node for one waiter, the best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Preference {
    /// An open reservation of the waiter's own has unused room there.
    #[default]
    Own,
    Neutral,
    /// Another's reservation or maintenance will need the node.
    BookedByOthers,
}

pub fn preference(waiter: &Waiter, node: &NodeState) -> Preference {
    let (view, work) = (waiter.view, waiter.work);
    let is_own = |(one, room): (&Reserved, Amount)| {
        one.spec.is_for(work)
            && one.is_open(view.now)
            && unused_on(view, node, (one, room), |_, stay| stay.fills_quota()) > 0
    };
    let is_for_others = |(one, _): (&Reserved, Amount)| !admits(&one.spec, work);
    if view.booked(node).any(is_own) {
        Preference::Own
    } else if view.booked(node).any(is_for_others) || maintenance::on(view, node).next().is_some() {
        Preference::BookedByOthers
    } else {
        Preference::Neutral
    }
}

/// How many GPUs must be cleared on a node for a reservation's window once `gone` have left, and
/// the runs that may be stopped for that.
pub fn in_the_way<'a>(
    view: &View<'a>,
    reservation: &Reservation,
    node: &'a NodeState,
    gone: &[WorkKey],
) -> (Amount, Vec<&'a Posting>) {
    let opens = reservation.start.max(view.now);
    let open = view.booked(node).filter(|(one, _)| one.is_open(opens));
    let stays = |work: &Work, stay| stay == Stay::Staying && !gone.contains(&work.key);
    let is_stranger = |work: &Work| open.clone().all(|(one, _)| !admits(&one.spec, work));
    let taken = |counts: &dyn Fn(&Work) -> bool| {
        view.gpus_taken(node, |work, stay| stays(work, stay) && counts(work))
    };
    let unused =
        |(one, room): (&Reserved, Amount)| (room - taken(&|work| admits(&one.spec, work))).max(0);
    let unused: Amount = open.clone().map(unused).sum();
    let outside: Amount = staying_outside(node).map(|(_, gpus)| gpus).sum();
    let excess =
        (taken(&|_| true) + outside + unused - node.gpus).min(unused.max(taken(&is_stranger)));
    let may_go = |one: &&Holder| {
        let work = view.work(one.work);
        one.stoppable && one.gpus() > 0 && stays(work, one.stay) && is_stranger(work)
    };
    let mut strangers = Vec::from_iter(view.holders(node).filter(may_go).map(|one| &*one.posting));
    strangers.dedup_by_key(|one| one.work);
    (excess, strangers)
}

/// Whether the reservation for which a run was ordered out still needs its room.
pub fn still_needs(view: &View, work: &Work, by: &WorkloadId) -> bool {
    view.reservations().iter().any(|one| {
        id(&one.spec) == *by
            && one.stands(view.now)
            && !admits(&one.spec, work)
            && work
                .slot_nodes()
                .any(|node| one.booking.room.contains_key(node))
    })
}
