//! Nodes that are booked for maintenance take only work that will be gone in time, and are cleared
//! for the window.

use cede_engine::{Reservation, VictimRule, WorkloadId};

use crate::pass::{Moment, Pass};
use crate::tiers::untouchable;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};

fn admits(maintenance: &Reservation, work: &Tracked) -> bool {
    let is_daemon = work
        .id()
        .parts()
        .is_some_and(|(_, kind, _)| kind == "daemonset");
    is_daemon
        || maintenance
            .overrides
            .iter()
            .any(|id| id == work.id() || *id == work.id().whole())
}

pub fn check(pass: &Pass, found: &mut Findings) {
    for (maintenance, nodes) in pass.cluster.standing_maintenance(pass.now) {
        let (name, is_open) = (&maintenance.name, maintenance.start <= pass.now);
        for grant in pass
            .grants
            .iter()
            .filter(|grant| !admits(maintenance, grant.work))
        {
            let is_barred = is_open || !grant.work.preemptible();
            if is_barred && grant.slots.iter().any(|slot| nodes.contains(&slot.node)) {
                found.add(
                    Rule::Reservation,
                    grant.work.id(),
                    format!("starts on a node of maintenance {name}"),
                );
            }
        }
        if is_open && pass.cluster.settings.victims != VictimRule::Nobody {
            for node in nodes {
                is_cleared(pass, maintenance, node, found);
            }
        }
        for reserved in pass.cluster.standing_reservations(pass.now) {
            let from = reserved.spec.start.max(pass.now);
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

fn is_cleared(pass: &Pass, maintenance: &Reservation, node: &str, found: &mut Findings) {
    for work in pass.cluster.on_node(node) {
        let stays = work.standing.slots().iter().any(|slot| slot.node == node)
            && !pass.is_going_at(work, Moment::END);
        if stays && !admits(maintenance, work) && untouchable(pass, work).is_none() {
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
    by.as_str()
        .strip_prefix("maintenance/")
        .filter(|_| by.parts().is_none())
}

/// Why the victim may not be stopped for the maintenance of this name.
pub fn groundless(pass: &Pass, name: &str, victim: &Tracked) -> Option<&'static str> {
    let mut standing = pass.cluster.standing_maintenance(pass.now);
    let Some((maintenance, nodes)) = standing.find(|(maintenance, _)| maintenance.name == name)
    else {
        return Some("it does not stand");
    };
    let slots = pass
        .was(victim)
        .run
        .as_ref()
        .map_or(&victim.occupied, |run| &run.slots);
    if super::reservations::is_too_early(pass, maintenance) {
        Some("it is too early")
    } else if admits(maintenance, victim) {
        Some("it may stay there")
    } else if slots.iter().all(|slot| !nodes.contains(&slot.node)) {
        Some("it is not on those nodes")
    } else {
        untouchable(pass, victim)
    }
}
