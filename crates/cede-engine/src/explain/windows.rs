//! Reservations and booked maintenance, as people see them.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{Stay, View};
use crate::model::*;
use crate::rules::{maintenance, policy, reservations};
use crate::world::{Maintenance, Reserved, exact};

/// Those of GPUs, the earliest made first, and then booked maintenance by name.
pub fn views(view: &View, audience: Audience) -> Vec<ReservationView> {
    let seen = view
        .reservations()
        .iter()
        .filter(|one| audience.sees(&one.spec.project));
    let of_gpus = seen.map(|one| of_gpus(view, one, audience));
    let of_nodes = view
        .maintenance()
        .map(|one| of_maintenance(view, one, audience));
    of_gpus.chain(of_nodes).collect()
}

/// Whether the audience may know the reservation of this name. One that has gone may have been
/// anyone's. Maintenance is everyone's to know, and a reason adds its nodes to its name.
pub fn is_seen(view: &View, name: &str, audience: Audience) -> bool {
    let reserved = view.reservations().iter().find(|one| one.spec.name == name);
    name.contains(" (maintenance of ")
        || audience.sees(reserved.map_or(OTHER, |one| &one.spec.project))
}

/// An accepted window with this room. `by` is what its victims' records name.
fn accepted(
    view: &View,
    spec: &Reservation,
    room: BTreeMap<String, u64>,
    by: &WorkloadId,
) -> ReservationView {
    let nodes = room.keys().filter_map(|name| view.find_node(name));
    let holders = nodes.flat_map(|node| view.holders(node));
    let mut orders = holders.filter_map(|one| view.work(one.work).run()?.leave.as_ref());
    let phase = if spec.is_over(view.now) {
        ReservationPhase::Ended
    } else if spec.is_open(view.now) {
        ReservationPhase::Active
    } else if orders.any(|why| matches!(why, StopCause::Preempted { by: its, .. } if its == by)) {
        ReservationPhase::Clearing
    } else {
        ReservationPhase::Upcoming
    };
    drop(orders);
    ReservationView {
        name: spec.name.clone(),
        project: spec.project.clone(),
        phase,
        gpus: spec.gpus,
        start: spec.start,
        end: spec.end,
        room,
        used: 0,
        shortfall: 0,
        message: None,
    }
}

fn of_gpus(view: &View, reserved: &Reserved, audience: Audience) -> ReservationView {
    let Reserved { spec, booking, .. } = reserved;
    let mut shown = accepted(view, spec, booking.room.clone(), &reservations::id(spec));
    if reserved.stands(view.now) {
        if spec.is_open(view.now) {
            shown.used = exact(view.reserved_used(reserved)).rounded_up();
        }
        shown.shortfall = spec.gpus.saturating_sub(booking.room.values().sum());
        shown.message = match shown.shortfall {
            0 => coming_shortfall(view, reserved),
            gpus => Some(shortfall(view, spec, gpus)),
        };
    } else if !spec.is_over(view.now) {
        shown.phase = ReservationPhase::Refused;
        let sees = |name: &str| is_seen(view, name, audience);
        let in_words = |conflict| audience.conflict(conflict, sees).to_string();
        shown.message = reserved.refusal.as_ref().map(in_words);
    }
    shown
}

fn coming_shortfall(view: &View, reserved: &Reserved) -> Option<String> {
    reserved.booking.room.keys().find_map(|node| {
        let mut coming = maintenance::during(view, &reserved.spec, view.find_node(node)?);
        let Reservation { name, start, .. } = &coming.next()?.spec;
        Some(format!(
            "maintenance {name} takes {node} from {start}, and its GPUs there move then if they can"
        ))
    })
}

/// Why some of an accepted reservation's GPUs are missing.
fn shortfall(view: &View, spec: &Reservation, gpus: u64) -> String {
    let (mut sick, mut closed) = (Vec::new(), Vec::new());
    for node in view.nodes().filter(|node| node.installed_gpus() > 0) {
        let closures = maintenance::closures(view, node, spec.start.max(view.now));
        if !closures.is_empty() {
            closed.push(name_closed_node(&node.name, &closures));
        } else if node.has_unhealthy_cards() {
            sick.push(&node.name);
        }
    }
    let mut message = format!(
        "{gpus} of its {} GPUs have no healthy card that can be cleared",
        spec.gpus
    );
    if !sick.is_empty() {
        message += &format!("; cards are unhealthy on {}", listed(&sick));
    }
    if !closed.is_empty() {
        message += &format!("; it cannot count on {}", listed(&closed));
    }
    message
}

fn of_maintenance(view: &View, booked: &Maintenance, audience: Audience) -> ReservationView {
    let (mut room, mut missing, mut unstoppable) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
    let is_over = booked.spec.is_over(view.now);
    // Once it is over it has no room, and nothing is in its way.
    let names = if is_over { None } else { Some(&booked.nodes) };
    for name in names.into_iter().flatten() {
        let Some(node) = view.find_node(name).filter(|node| node.exists) else {
            missing.push(name);
            continue;
        };
        room.insert(name.clone(), exact(node.installed_gpus()).rounded_up());
        unstoppable.extend(reservations::staying_outside(node).map(|(key, _)| key.as_str()));
        for holder in view.holders(node) {
            let may_be_stopped = holder.preemptible && policy(view).preempts;
            let stays =
                holder.stay == Stay::Stuck || holder.stay == Stay::Staying && !may_be_stopped;
            if stays && !maintenance::admits(booked, view.work(holder.work)) {
                unstoppable.insert(holder.id.as_str());
            }
        }
    }
    let mut faults = Vec::new();
    if !unstoppable.is_empty() {
        let work = listed(&audience.names_of_work(unstoppable));
        faults.push(format!(
            "work that cannot be stopped ({work}) is on its nodes; end that work, or drain them"
        ));
    }
    if !missing.is_empty() {
        faults.push(format!("the cluster has no node {}", listed(&missing)));
    }
    ReservationView {
        gpus: room.values().fold(0, |sum, gpus| gpus.saturating_add(sum)),
        message: (!faults.is_empty()).then(|| faults.join("; ")),
        ..accepted(view, &booked.spec, room, &maintenance::id(booked))
    }
}
