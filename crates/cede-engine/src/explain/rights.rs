//! What a waiter may do to a workload that has no run, and yet keeps something that it needs.

use crate::ledger::{Idleness, Rival, View};
use crate::model::{Cause, Time};
use crate::rules::victims::Standard;
use crate::rules::{claims, order, patience, protections, victims};
use crate::world::Work;

/// The waiter's max wait, if it could then stop `other` were that running. Work that is parked
/// counts as idle.
pub fn could_stop_at(view: &View, waiter: &Work, other: &Work) -> Option<Time> {
    if waiter.run().is_some() || order::ineligible(view, waiter).is_some() {
        return None;
    }
    let claim = claims::best(view, waiter);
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
    let borrows = |standard: Standard| claims::inside(view, other).nearest() >= standard.accounts;
    let cause = victims::may_stop(view, &rights, rival, borrows)?.cause;
    let is_spared = cause == Cause::Priority
        && !rights.ignores_protections
        && protections::lasting_shields(view, other).next().is_some();
    (!is_spared).then(|| patience::wait(view, waiter, claim.entitled).deadline)
}
