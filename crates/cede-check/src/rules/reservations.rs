//! Reserved room is promised once, kept for its owner, and cleared in time.

use cede_engine::{Reservation, Slot, VictimRule, WorkloadId, gpus_in};

use super::maintenance;
use crate::health::is_closed;
use crate::pass::{Moment, Pass};
use crate::reserved::Reserved;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};

pub fn check(pass: &Pass, found: &mut Findings) {
    for reserved in pass.cluster.standing_reservations(pass.now) {
        is_promised_once(pass, reserved, found);
        for grant in pass
            .grants
            .iter()
            .filter(|grant| !reserved.admits(grant.work))
        {
            keeps_out(pass, reserved, grant.work, grant.slots, found);
        }
        if reserved.is_open(pass.now) && pass.cluster.settings.victims != VictimRule::Nobody {
            is_cleared(pass, reserved, found);
        }
    }
}

fn gpus_of(pass: &Pass, node: &str) -> i128 {
    pass.cluster
        .nodes
        .get(node)
        .map_or(0, |node| gpus_in(&node.allocatable).into())
}

fn is_promised_once(pass: &Pass, reserved: &Reserved, found: &mut Findings) {
    let name = &reserved.spec.name;
    let booked: u128 = reserved
        .booking
        .room
        .values()
        .copied()
        .map(u128::from)
        .sum();
    if booked > reserved.spec.gpus.into() {
        found.add_for_plan(
            Rule::Reservation,
            format!("books {booked} GPUs for {name}, more than it asks for"),
        );
    }
    let at = reserved.spec.start.max(pass.now);
    for node in reserved.booking.room.keys() {
        let open = pass
            .cluster
            .reservations
            .values()
            .filter(|other| other.is_open(at));
        if open.map(|other| other.room_on(node)).sum::<i128>() > gpus_of(pass, node) {
            found.add_for_plan(
                Rule::Reservation,
                format!("promises {name} GPUs on {node} that are not there for it"),
            );
        }
        if pass.cluster.nodes.get(node).is_some_and(is_closed)
            && reserved.unused_on(pass.cluster, node, |work| reserved.is_for(work)) > 0
        {
            found.add_for_plan(
                Rule::Reservation,
                format!("promises {name} unused GPUs on {node}, which is cordoned or down"),
            );
        }
    }
}

/// Whether strangers that `counts` accepts reach into the part of its room on a node that its own
/// work leaves.
fn is_intruded_on(
    pass: &Pass,
    reserved: &Reserved,
    node: &str,
    counts: impl Fn(&Tracked) -> bool,
) -> bool {
    let strangers = pass
        .cluster
        .on_node(node)
        .filter(|work| !reserved.admits(work) && counts(work));
    let taken: i128 = strangers
        .map(|work| work.gpus_on(&work.occupied, node))
        .sum();
    reserved.room_on(node) > 0 && taken + reserved.room_on(node) > gpus_of(pass, node)
}

fn keeps_out(
    pass: &Pass,
    reserved: &Reserved,
    work: &Tracked,
    slots: &[Slot],
    found: &mut Findings,
) {
    let barred = |other: &Tracked| {
        (reserved.is_open(pass.now) || !other.preemptible())
            && !pass.is_going_at(other, Moment::END)
    };
    for slot in slots
        .iter()
        .filter(|slot| barred(work) && work.gpus_on(slots, &slot.node) > 0)
    {
        if is_intruded_on(pass, reserved, &slot.node, barred) {
            found.add(
                Rule::Reservation,
                work.id(),
                format!("starts in the room of {}", reserved.spec.name),
            );
        }
    }
}

fn is_cleared(pass: &Pass, reserved: &Reserved, found: &mut Findings) {
    let stays = |work: &Tracked| !pass.is_going_at(work, Moment::END);
    for node in reserved
        .booking
        .room
        .keys()
        .filter(|node| is_intruded_on(pass, reserved, node, stays))
    {
        let stoppable = |work: &&Tracked| {
            let stranger =
                !reserved.admits(work) && !pass.cluster.may_be_on_reservation(pass.now, work);
            stranger
                && stays(work)
                && work.gpus_on(&work.occupied, node) > 0
                && crate::tiers::untouchable(pass, work).is_none()
        };
        if let Some(work) = pass.cluster.on_node(node).find(stoppable) {
            found.add(
                Rule::Reservation,
                work.id(),
                format!("is left in the room of {}", reserved.spec.name),
            );
        }
    }
}

/// Whether even the slowest workload would be gone before the window if it were stopped later.
pub fn is_too_early(pass: &Pass, reservation: &Reservation) -> bool {
    let settings = &pass.cluster.settings;
    let longest_stop = settings.declared_time_cap * 3 + settings.save_margin + settings.stop_margin;
    pass.now + longest_stop < reservation.start
}

/// Why the victim may not be stopped for the reservation that `by` names.
pub fn groundless(pass: &Pass, by: &WorkloadId, victim: &Tracked) -> Option<&'static str> {
    if let Some(name) = maintenance::named_by(by) {
        return maintenance::groundless(pass, name, victim);
    }
    let named = by
        .parts()
        .and_then(|(_, _, name)| pass.cluster.reservations.get(name));
    let Some(reserved) = named.filter(|reserved| reserved.stands(pass.now)) else {
        return Some("it does not stand");
    };
    let slots = pass
        .was(victim)
        .run
        .as_ref()
        .map_or(&victim.occupied, |run| &run.slots);
    if is_too_early(pass, &reserved.spec) {
        Some("it is too early")
    } else if reserved.admits(victim) {
        Some("it may stay there")
    } else if slots.iter().all(|slot| reserved.room_on(&slot.node) == 0) {
        Some("it is not in the room")
    } else {
        crate::tiers::untouchable(pass, victim)
    }
}
