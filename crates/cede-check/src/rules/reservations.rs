//! Reserved room is promised once, and cleared in time.

use cede_engine::{VictimRule, WorkloadId};

use super::maintenance;
use crate::cards::CARD;
use crate::health::{is_closed, is_lost};
use crate::reserved::Reserved;
use crate::state::State;
use crate::tiers::untouchable;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};

pub fn check(state: &State, found: &mut Findings) {
    for reserved in state.cluster.standing_reservations(state.now) {
        is_promised_once(state, reserved, found);
        if reserved.is_open(state.now) && state.cluster.settings.victims != VictimRule::Nobody {
            is_cleared(state, reserved, found);
        }
    }
}

fn is_promised_once(state: &State, reserved: &Reserved, found: &mut Findings) {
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
    let at = reserved.spec.start.max(state.now);
    for node in reserved.booking.room.keys() {
        let open = state
            .cluster
            .reservations
            .values()
            .filter(|other| other.is_open(at));
        if open.map(|other| other.room_on(node)).sum::<i128>() > state.cluster.gpus_of(node) {
            found.add_for_plan(
                Rule::Reservation,
                format!("promises {name} GPUs on {node} that are not there for it"),
            );
        }
        let is_down = state
            .cluster
            .nodes
            .get(node)
            .is_some_and(|host| is_closed(host))
            || is_lost(state.cluster, node, state.now);
        // Room is booked in whole cards, so the rest of one that is partly in use stays booked.
        let unused = reserved.unused_on(state.cluster, node, |work| reserved.is_for(work));
        if is_down && unused >= CARD as i128 {
            found.add_for_plan(
                Rule::Reservation,
                format!("promises {name} unused GPUs on {node}, which is cordoned or down"),
            );
        }
    }
}

fn is_cleared(state: &State, reserved: &Reserved, found: &mut Findings) {
    let cluster = state.cluster;
    for node in reserved.booking.room.keys() {
        let gpus = |work: &Tracked| work.gpus_on(cluster, node);
        let strangers = || {
            let there = cluster.on_node(node);
            there.filter(|work| !reserved.admits(work) && state.stays(work) && gpus(work) > 0)
        };
        if strangers().map(gpus).sum::<i128>() + reserved.room_on(node) <= cluster.gpus_of(node) {
            continue;
        }
        let has_a_reservation = |work: &Tracked| {
            let mut all = cluster.reservations.values();
            all.any(|one| one.is_open(state.now) && one.room_on(node) > 0 && one.admits(work))
        };
        if let Some(work) =
            strangers().find(|work| !has_a_reservation(work) && untouchable(state, work).is_none())
        {
            let fault = format!("is left in the room of {}", reserved.spec.name);
            found.add(Rule::Reservation, work.id(), fault);
        }
    }
}

/// Why the victim may not be stopped for the reservation that `by` names.
pub fn groundless(state: &State, by: &WorkloadId, victim: &Tracked) -> Option<&'static str> {
    if let Some(name) = maintenance::named_by(by) {
        return maintenance::groundless(state, name, victim);
    }
    let named = by
        .parts()
        .and_then(|(_, _, name)| state.cluster.reservations.get(name));
    let Some(reserved) = named.filter(|reserved| reserved.stands(state.now)) else {
        return Some("it does not stand");
    };
    let slots = &victim.occupied;
    if !state.is_due(&reserved.spec, victim) {
        Some("it is too early")
    } else if reserved.admits(victim) {
        Some("it may stay there")
    } else if slots.iter().all(|slot| reserved.room_on(&slot.node) == 0) {
        Some("it is not in the room")
    } else {
        untouchable(state, victim)
    }
}
