//! Nodes that are booked for maintenance are cleared for the window.

use cede_engine::{Reservation, VictimRule, WorkloadId};

use crate::reserved::maintenance_admits as admits;
use crate::state::State;
use crate::tiers::untouchable;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};

pub fn check(state: &State, found: &mut Findings) {
    for (maintenance, nodes) in state.cluster.standing_maintenance(state.now) {
        let name = &maintenance.name;
        if state.cluster.settings.victims != VictimRule::Nobody {
            for node in nodes {
                is_cleared(state, maintenance, node, found);
            }
        }
        for reserved in state.cluster.standing_reservations(state.now) {
            let from = reserved.spec.start.max(state.now);
            let is_under_way =
                maintenance.start <= from && maintenance.end.is_none_or(|end| from < end);
            if is_under_way && nodes.iter().any(|node| reserved.room_on(node) > 0) {
                let fault = format!(
                    "promises {} GPUs that maintenance {name} takes",
                    reserved.spec.name
                );
                found.add_for_plan(Rule::Reservation, fault);
            }
        }
    }
}

fn is_cleared(state: &State, maintenance: &Reservation, node: &str, found: &mut Findings) {
    for work in state.cluster.on_node(node) {
        if work.standing.slots().iter().any(|slot| slot.node == node)
            && state.stays(work)
            && state.is_due(maintenance, work)
            && !admits(maintenance, work)
            && untouchable(state, work).is_none()
        {
            found.add(
                Rule::Reservation,
                work.id(),
                format!("is left on {node} in maintenance {}", maintenance.name),
            );
        }
    }
}

/// The name of the maintenance, if that is what a stop was ordered for.
pub fn named_by(by: &WorkloadId) -> Option<&str> {
    match by.parts() {
        Some(_) => None,
        None => by.as_str().strip_prefix("maintenance/"),
    }
}

/// Why the victim may not be stopped for the maintenance of this name.
pub fn groundless(state: &State, name: &str, victim: &Tracked) -> Option<&'static str> {
    let mut standing = state.cluster.standing_maintenance(state.now);
    let Some((maintenance, nodes)) = standing.find(|(maintenance, _)| maintenance.name == name)
    else {
        return Some("it does not stand");
    };
    let slots = victim.standing.slots();
    if !state.is_due(maintenance, victim) {
        Some("it is too early")
    } else if admits(maintenance, victim) {
        Some("it may stay there")
    } else if slots.iter().all(|slot| !nodes.contains(&slot.node)) {
        Some("it is not on those nodes")
    } else {
        untouchable(state, victim)
    }
}
