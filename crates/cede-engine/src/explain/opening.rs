//! When a waiter that reservations or maintenance keep out can start.

use std::collections::BTreeSet;

use crate::model::Time;
use crate::rules::reservations;
use crate::rules::room::{Outlook, Waiter};
use crate::search;

/// Each time that is tried can take a look at every node.
const MOST_TRIED: usize = 64;

/// The first time at which it would be placed beside the work that is there now. Only an end gives
/// room back, so only the ends are tried.
pub fn first(waiter: &Waiter, outlook: &Outlook) -> Option<Time> {
    let (view, work) = (waiter.view, waiter.work);
    let standing = view
        .reservations()
        .iter()
        .filter(|one| one.booking.accepted);
    let of_others = standing
        .map(|one| &one.spec)
        .filter(|one| !reservations::admits(one, work));
    let windows = of_others.chain(view.maintenance().map(|one| &one.spec));
    let retry = work.standing.avoids.as_ref().map(|one| one.until);
    let ends = windows.filter_map(|one| one.end).chain(retry);
    let ends = BTreeSet::from_iter(ends.filter(|end| *end > view.now));
    ends.into_iter().take(MOST_TRIED).find(|end| {
        let then = view.foreseen_at(*end);
        let mut later = Waiter::claiming(&then, work, waiter.claim.clone());
        later.form = waiter.form;
        search::place(&later, outlook).is_some()
    })
}
