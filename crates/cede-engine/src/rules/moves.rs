//! Which runs may be moved to other nodes to make room for a waiter, and when that is worth it.

use std::cell::OnceCell;

use super::quota::Claim;
use super::room::{Horizon, Waiter};
use super::victims::{Choice, Rights};
use super::{checkpoints, cost, holds, order, policy, protections, reservations};
use crate::ledger::{Idleness, Posting, Stay, View};
use crate::model::*;
use crate::world::Work;

/// Victims that lose no more than this for each GPU of the waiter are simply stopped.
const CHEAP_ENOUGH: Span = Span::hours(1);
/// Moving work that the waiter may not stop must spare this many times what that work loses.
const SPARES_TIMES: u64 = 5;

/// Whether a waiter may have others moved at all. One that may stop nobody moves nobody, and no
/// move helps one that its project's limits keep back.
pub fn may_ask(view: &View, claim: &Claim, rights: &Rights) -> bool {
    policy(view).patient
        && view.looks_for_moves()
        && rights.below.is_some()
        && claim.share.gpus() > 0
        && claim.bound.is_none()
        && claim.largest_inside.is_none()
}

/// Whether a waiter's victims are dear enough for it to look for moves.
pub fn is_dear(waiter: &Waiter, victims: &Choice) -> bool {
    let weight = cost::weight(waiter.view, waiter.form, &victims.seats);
    victims.cost() > Cost::of(weight, CHEAP_ENOUGH)
}

/// Whether room made by moves is taken in place of these victims. `uninvited` is the part of its
/// cost that falls on work which the waiter may not stop.
pub fn is_better(moves: &Choice, uninvited: Cost, victims: &Choice) -> bool {
    let spared = victims.cost().0.saturating_sub(moves.cost().0);
    moves.spares(victims) && uninvited.0.saturating_mul(SPARES_TIMES) <= spared
}

/// Whether a run is of the kind that moves: a Job of one pod with GPUs, which can go wherever there
/// is room for it. Idle work is stopped instead.
pub fn is_small(run: &Posting) -> bool {
    matches!(run.seats[..], [seat] if seat.pods == 1)
        && run.stay == Stay::Staying
        && run.stoppable
        && run.service.is_none()
        && run.share.gpus() > 0
        && run.listed.idle == Idleness::Busy
        && !run.listed.growing
        && !run.form.has_pod_rules
}

/// Whether a run may be moved for a waiter that may not stop it. This is a promise to the run's
/// owner, so its declared times count in full. A save on SIGTERM does not count, since a move
/// cannot be called off once that has failed.
pub fn loses_little(view: &View, run: &Posting) -> bool {
    let most = view.move_max_loss();
    if most == Span::ZERO || run.clock.loss(view.now) > most {
        return false;
    }
    let work = view.work(run.work);
    let (declared, saved) = (&work.declared, &work.standing.saved);
    let unsaved = run.clock.unsaved(view.now);
    let saving = declared.checkpoint_time.filter(|_| !saved.distrusted);
    let restore = declared.restore_time.or(saved.restore_time);
    let loss = saving.map_or(unsaved, |takes| takes.min(unsaved))
        + restore.unwrap_or(view.settings.restore_time);
    loss <= most && !view.account(run.account).refuses_moves
}

/// Whether a moving run has let the deadline for its save pass, with more to lose than a move may.
pub fn fails_to_save(view: &View, work: &Work, run: &Posting) -> bool {
    let request = work.run().and_then(|run| run.save.as_ref());
    request.is_some_and(|request| {
        view.reached(request.deadline)
            && !checkpoints::has_saved_since(view, work, request.asked)
            && run.clock.unsaved(request.deadline) + run.clock.restore > view.move_max_loss()
    })
}

/// Whether nothing keeps a [small](is_small) run where it is, and it could start again beside the
/// waiter.
pub fn is_free_to_go(waiter: &Waiter, run: &Posting) -> bool {
    let (view, work) = (waiter.view, waiter.view.work(run.work));
    let is_protected = run.listed.guarded
        && !(protections::shields(view, work).is_empty() && run.listed.covered.is_empty());
    let mut booked = view.nodes_of(&run.seats).flat_map(|node| view.booked(node));
    let usage = view.usage(run.account);
    let is_own = run.account == waiter.work.account;
    let total = usage.total() + usage.stuck + waiter.claim.share.times(is_own.into());
    let is_within = |one| usage.limit(one).is_none_or(|limit| total[one] <= limit);
    !is_protected
 && work.missed_save().is_none_or(|at| checkpoints::has_saved_since(view, work, at))
        && !booked.any(|(one, _)| reservations::admits(&one.spec, work))
        // What is frozen may be able to thaw only on its own cards.
        && !matches!(work.ways.on_stop, Some(OnStop::Freezes(_)))
        && Dimension::ALL.into_iter().all(is_within)
        && would_start_as_it_ran(view, work)
}

fn would_start_as_it_ran(view: &View, work: &Work) -> bool {
    order::ineligible(view, work).is_none()
        && !work.ways.is_lost_when_stopped
        && !view.account(work.account).spent
        && work.class.is_some_and(|one| one.value == work.priority())
        && work.declared.preemptible != Some(false)
        && work.form.pods() == 1
}

/// A run as it asks for room elsewhere, for this waiter. It leaves alone the room that another
/// waiter holds against starvation.
pub fn mover<'a>(waiter: &Waiter<'a>, run: &Posting) -> Waiter<'a> {
    let view = waiter.view;
    let yields = waiter.work.hold(HoldKind::Starving).is_none();
    arriving(view, view.work(run.work), run, yields)
}

/// A moved run keeps its share of the quota, so it gets no larger cards where their memory is
/// rationed.
fn arriving<'a>(view: &'a View<'a>, work: &'a Work, run: &Posting, yields: bool) -> Waiter<'a> {
    let (usage, memory) = (view.usage(work.account), Dimension::GpuMemory);
    let is_rationed = usage.quota(memory).or(usage.limit(memory)).is_some();
    let claim = Claim {
        largest_card: run.share[memory]
            .checked_div(run.share.gpus())
            .filter(|_| is_rationed),
        ..Claim::default()
    };
    Waiter {
        yields: OnceCell::from(yields),
        ..Waiter::claiming(view, work, claim)
    }
}

/// The node that is held for a run which is being moved.
pub fn destination(work: &Work) -> Option<&String> {
    let hold = work.run().and(work.hold(HoldKind::Freeing))?;
    hold.slots.first().map(|slot| &slot.node)
}

/// Whether a moving run can still have its destination.
pub fn destination_stands(view: &View, work: &Work, run: &Posting) -> bool {
    run.arrival.as_ref().is_some_and(|arrival| {
        let without = view.without(arrival);
        let mover = arriving(&without, work, run, false);
        run.stay == Stay::Leaving
            && would_start_as_it_ran(view, work)
            && mover.has_room(&arrival.seats, Horizon::Later)
    })
}

/// Whether a moving run must stay for now. Until the victims on its destination are stopping they
/// may yet be spared, which would leave it with nowhere to go.
pub fn is_held_up(view: &View, work: &Work) -> bool {
    let Some((node, (preemptor, _))) = destination(work).zip(holds::preemptor_of(view, work))
    else {
        return false;
    };
    let victims = holds::remaining_victims(view, preemptor);
    victims
        .iter()
        .any(|victim| victim.slot_nodes().any(|one| one == node))
}
