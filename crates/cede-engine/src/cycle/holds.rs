//! Keeps holds, starts their waiters in them, and gives one against starvation.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::draft::Draft;
use crate::ledger::{Posting, Query, Stay, View, pods_of};
use crate::model::*;
use crate::rules::charges::Outfits;
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::{health, holds, limits, order, pod_rules};
use crate::search;
use crate::world::{Work, WorkKey};

pub fn release(view: &View, work: &Work, outcome: Outcome) -> Draft {
    let mut draft = Draft::new(view, RulingKind::Release);
    draft.drop_hold(view, work, outcome);
    draft
}

/// Ends a hold that no longer stands, or starts its waiter in it.
pub fn keep<'a>(view: &View<'a>, work: &'a Work) -> Option<Draft> {
    let (hold, posting) = work.standing.hold.as_ref().zip(view.posting(work.key))?;
    if work.run().is_some() {
        return super::moves::keep_destination(view, work, hold, posting);
    }
    let mut sets = work.form.sets.iter().zip(0..);
    let is_as_asked = sets.all(|(set, at)| pods_of(&posting.seats, at) == u64::from(set.fewest));
    if !is_as_asked || order::ineligible(view, work).is_some() {
        return Some(release(view, work, Outcome::PreemptorGone));
    }
    if hold.kind == HoldKind::Freeing {
        let draft = keep_freeing(view, work, hold, posting);
        view.reads.narrow_to_room(0);
        return draft;
    }
    let waiter = Waiter::holding(view, work, &posting.seats);
    let stands = view.settings.hold_after.is_some()
        && holds::starving_holder(view).is_some_and(|holder| holder.key == work.key)
        && waiter.claim.bound.is_none()
        && waiter.has_room(&posting.seats, Horizon::JobsEnded);
    (!stands).then(|| release(view, work, Outcome::RoomLost))
}

fn keep_freeing<'a>(
    view: &View<'a>,
    work: &'a Work,
    hold: &Hold,
    posting: &'a Posting,
) -> Option<Draft> {
    let (seats, victims, without) = (
        &posting.seats,
        holds::remaining_victims(view, work),
        view.without(posting),
    );
    let waiter = &Waiter {
        yields: OnceCell::from(Outfits::none()),
        ..Waiter::holding(&without, work, seats)
    };
    let will_fit = waiter.claim.bound.is_none()
        && waiter.has_room(seats, Horizon::Later)
        && pod_rules::allow(waiter, seats, &Outlook::at(Horizon::LaterIgnoringHolds));
    if !will_fit {
        let is_stuck = |victim: &&Work| {
            view.posting(victim.key)
                .is_some_and(|one| one.stay == Stay::Stuck)
        };
        let outcome = if victims.iter().any(is_stuck) {
            Outcome::VictimStuck
        } else {
            Outcome::RoomLost
        };
        return Some(release(view, work, outcome));
    }
    // A waiter whose own victims have left does not wait for others who hold room beside it.
    let fits = limits::may_move_in(&without, work, &waiter.claim)
        && waiter.finds_vacant(seats)
        && (work.standing.preemption.is_some() || waiter.has_room(seats, Horizon::Now))
        && pod_rules::allow(waiter, seats, &Outlook::at(Horizon::NowIgnoringHolds));
    let is_guest = work.spec.guest;
    if fits && victims.is_empty() && !is_guest {
        return Some(Draft::start(view, work, seats));
    } else if !view.reached(hold.deadline) {
        return None;
    }
    Some(match holds::deadline(view, waiter, seats, &victims) {
        Some(deadline) if !(is_guest && victims.is_empty()) => {
            Draft::edit(view, RulingKind::Note, work, |one| {
                one.hold = Some(Hold {
                    deadline,
                    ..hold.clone()
                })
            })
        }
        _ if is_guest => {
            let (mut draft, why) = (
                release(view, work, Outcome::FailedToBind),
                "it did not take the room that was freed for it",
            );
            draft.standing(work).avoids =
                Some(health::avoidance(view, work, Vec::new(), why.into()));
            draft
        }
        _ if fits => Draft::start(view, work, seats),
        _ => release(view, work, Outcome::RoomLost),
    })
}

/// Gives named nodes to the first of the `starved` that would fit once current Jobs end. A hold
/// that has reached its deadline is planned again, and stays only if its nodes are still the
/// emptiest.
pub fn for_starved(view: &View, starved: impl Iterator<Item = WorkKey>) -> Option<Draft> {
    let (after, holder) = (view.settings.hold_after?, holds::starving_holder(view));
    let hold = holder.and_then(|holder| holder.standing.hold.as_ref());
    if hold.is_some_and(|hold| !view.reached(hold.deadline)) {
        return None;
    }
    view.reads.note(Query::Starved);
    view.reads.note(Query::Fixtures);
    let mut hopeless = BTreeSet::new();
    let waiters = starved.flat_map(|key| Waiter::all(view, view.work(key)));
    let chosen = waiters
        .filter(|one| one.claim.bound.is_none())
        .find_map(|waiter| {
            let (work, form, mark) = (waiter.work, waiter.form, view.reads.mark());
            let is_as_any = waiter.kept_off.is_empty()
                && work.standing.avoids.is_none()
                && waiter.claim.largest_card.is_none()
                && waiter.claim.outfits.is_any()
                && view.reservations().is_empty();
            if is_as_any && hopeless.contains(&form.id) {
                return None;
            }
            let seats = search::place(&waiter, &Outlook::at(Horizon::JobsEnded));
            if is_as_any {
                hopeless.insert(form.id);
            }
            if form.needs_only_room() {
                // Only the fixtures decide whether it would fit.
                view.reads.forget(mark, Query::is_of_nodes);
            }
            Some((work, seats?))
        });
    let Some((work, seats)) = chosen else {
        return holder.map(|holder| release(view, holder, Outcome::RoomLost));
    };
    let hold = Hold {
        slots: view.slots(&seats),
        kind: HoldKind::Starving,
        deadline: view.now + after.max(Span::secs(1)),
    };
    let mut draft = Draft::edit(view, RulingKind::Hold, work, |standing| {
        standing.hold = Some(hold)
    });
    if let Some(holder) = holder
        && holder.key != work.key
    {
        draft.drop_hold(view, holder, Outcome::RoomLost);
    }
    Some(draft)
}
