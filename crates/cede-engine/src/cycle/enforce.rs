//! Reads accounts' meters, books reservations, and clears their room in time.

use super::draft::{Draft, Finding};
use super::stops;
use crate::ledger::{Query, View};
use crate::model::{Cause, RulingKind};
use crate::rules::{booking, budget, cost, maintenance, policy, reservations};
use crate::search;
use crate::world::{AccountKey, Reserved};

pub fn meter(view: &View, key: AccountKey) -> Option<Draft> {
    let (account, reading) = (view.account(key), budget::reading(view, key));
    if reading.meter.is_none() && reading.spent == account.spent && account.unmetered.is_empty() {
        return None;
    }
    let mut draft = Draft::finding(
        view,
        RulingKind::Meter,
        Finding::Meter(key, reading.meter, reading.spent),
    );
    draft.notices.extend(reading.warning);
    Some(draft)
}

/// The first reservation whose booking is not what it should be.
pub fn book(view: &View) -> Option<Draft> {
    let (all, mark) = (view.reservations(), view.reads.mark());
    all.first()?;
    for (at, reserved) in all.iter().enumerate() {
        let outcome = booking::book(view, at);
        if outcome.as_ref() != reserved.refusal.as_ref().map_or(Ok(&reserved.booking), Err) {
            let finding = Finding::Booking(reserved.spec.name.clone(), outcome);
            return Some(Draft::finding(view, RulingKind::Book, finding));
        }
    }
    // Work that comes and goes decides only which nodes are chosen, and what is kept on a closed
    // one.
    view.reads.forget(mark, |query| {
        matches!(
            query,
            Query::Node(_) | Query::AnyNode | Query::Work(_) | Query::Usage(_)
        )
    });
    // The bookings still depend on impaired nodes, and on the start of each maintenance.
    view.impaired_nodes().for_each(drop);
    for maintenance in view.maintenance() {
        view.reached(maintenance.spec.start);
    }
    None
}

/// Orders out the first run that must go now in order to be gone before a window.
pub fn clear(view: &View) -> Option<Draft> {
    let is_near = |one: &&Reserved| {
        one.stands(view.now) && view.reached(one.spec.start - cost::longest_exit(view))
    };
    if !policy(view).preempts {
        return None;
    }
    let mut near = view.reservations().iter().filter(is_near);
    near.find_map(|reserved| {
        let (chosen, exact) = search::to_clear(view, reserved);
        let mut chosen = chosen.into_iter().map(|work| view.work(work));
        let work = chosen.find(|work| maintenance::is_due(view, &reserved.spec, work))?;
        let (by, posting) = (reservations::id(&reserved.spec), view.posting(work.key)?);
        let cause = Cause::Reservation;
        Some(stops::order(view, work, posting, by, cause, exact))
    })
}
