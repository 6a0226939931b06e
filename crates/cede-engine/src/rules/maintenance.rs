//! Nodes booked for maintenance: who is kept off them, and who is stopped in time for the window.

use super::{cost, victims};
use crate::ledger::{NodeState, View};
use crate::model::{Closure, Reservation, Time, WorkloadId};
use crate::world::{Maintenance, Work};

/// What its victims' records name as their preemptor. It has two parts, so it is no workload's id
/// and no project's.
pub fn id(maintenance: &Maintenance) -> WorkloadId {
    WorkloadId::from(format!("maintenance/{}", maintenance.spec.name).as_str())
}

/// A DaemonSet's pod has nowhere else to go, and a drain leaves it too.
pub fn admits(maintenance: &Maintenance, work: &Work) -> bool {
    matches!(work.id().parts(), Some((_, "daemonset", _))) || maintenance.spec.lets_in(work.id())
}

fn has_ended(view: &View, maintenance: &Maintenance) -> bool {
    maintenance.spec.end.is_some_and(|end| view.reached(end))
}

/// Whether a run would have to be stopped at once in order to be gone before a window.
pub fn is_due(view: &View, window: &Reservation, work: &Work) -> bool {
    view.reached(window.start - cost::exit_allowance(view, work))
}

/// Work that could not be stopped in time is kept off from the moment of booking.
pub fn keeps_off(view: &View, maintenance: &Maintenance, work: &Work) -> bool {
    !admits(maintenance, work)
        && (!victims::is_preemptible(view, work) || is_due(view, &maintenance.spec, work))
        && !has_ended(view, maintenance)
}

/// The maintenance that needs a run to leave by now.
pub fn against<'a>(view: &'a View, work: &'a Work) -> impl Iterator<Item = WorkloadId> {
    let is_against = move |one: &&Maintenance| {
        work.slot_nodes().any(|node| one.nodes.contains(node))
            && keeps_off(view, one, work)
            && is_due(view, &one.spec, work)
    };
    view.maintenance().filter(is_against).map(id)
}

/// The maintenance that is booked on a node and is not over.
pub fn on<'a>(view: &'a View, node: &'a NodeState) -> impl Iterator<Item = &'a Maintenance> {
    view.maintenance()
        .filter(|one| one.nodes.contains(&*node.name) && !has_ended(view, one))
}

/// The maintenance that takes a node during what is left of a reservation's window.
pub fn during<'a>(
    view: &'a View,
    window: &'a Reservation,
    node: &'a NodeState,
) -> impl Iterator<Item = &'a Maintenance> {
    on(view, node).filter(|one| one.spec.overlaps(window, view.now))
}

/// Why a node takes no new work at some time from now on. Empty for one that is open.
pub fn closures(view: &View, node: &NodeState, at: Time) -> Vec<Closure> {
    let mut closures = node.condition.closures.clone();
    if on(view, node).any(|one| one.spec.is_open(at)) {
        closures.insert(0, Closure::Maintenance);
    }
    closures
}
