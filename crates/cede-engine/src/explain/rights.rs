//! What a waiter may do to a workload that has no run, and yet keeps something that it needs.

use crate::ledger::{Idleness, Rival, View};
use crate::model::{Cause, Time};
use crate::rules::{order, patience, quota, victims};
use crate::world::Work;

/// The waiter's max wait, if it could then stop `other` were that running. Work that is parked
/// counts as idle.
pub fn could_stop_at(view: &View, waiter: &Work, other: &Work) -> Option<Time> {
    if waiter.run().is_some() || order::ineligible(view, waiter).is_some() {
        return None;
    }
    let claim = quota::claim(view, waiter);
    let rival = Rival {
        project: other.account,
        priority: other.priority(),
        stoppable: victims::is_preemptible(view, other),
        idle: if other.standing.parked {
            Idleness::Stoppable
        } else {
            Idleness::Busy
        },
    };
    let rights = victims::rights(view, waiter, &claim);
    let borrows = |_| !quota::is_inside_quota(view, other);
    let cause = victims::may_stop(view, &rights, rival, borrows)?.cause;
    let is_spared =
        cause == Cause::Priority && !rights.ignores_protections && is_protected(view, other);
    (!is_spared).then(|| patience::wait(view, waiter, claim.inside).deadline)
}

/// By a protection that neither time nor a save ends.
fn is_protected(view: &View, work: &Work) -> bool {
    view.project(work).is_some_and(|project| {
        let protection = &project.protection;
        let is_reached = |most| work.standing.interruptions >= most;
        let mut classes = protection.protected_classes.iter();
        protection.max_interruptions.is_some_and(is_reached)
            || classes.any(|class| class == work.class_name())
    })
}
