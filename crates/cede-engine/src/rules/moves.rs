//! Which runs may be moved to other nodes to make room for a waiter, and when that is worth it.

use std::cell::OnceCell;

use super::charges::Outfits;
use super::claims::{self, Claim};
use super::room::{Horizon, Waiter};
use super::victims::{Choice, Rights};
use super::{
    budget, checkpoints, cost, headroom, holds, limits, order, policy, protections, reservations,
};
use crate::ledger::{Idleness, Posting, Seat, Stay, View};
use crate::model::*;
use crate::world::{Amount, Work};

/// Victims that lose no more than this for each GPU of the waiter are simply stopped.
const CHEAP_ENOUGH: Span = Span::hours(1);
/// Moving work that the waiter may not stop must spare this many times what that work loses.
const SPARES_TIMES: u64 = 5;

/// Whether a waiter may have others moved at all. One that may stop nobody moves nobody, and no
/// move helps one that its limits keep back.
pub fn may_ask(view: &View, claim: &Claim, rights: &Rights) -> bool {
    policy(view).patient
        && view.looks_for_moves()
        && rights.below.is_some()
        && claim.share.gpus() > 0
        && claim.bound.is_none()
        && claim.largest_inside.is_none()
}

/// [`may_ask`], for a waiter that has not been through the test of headroom.
pub fn could_help(view: &View, work: &Work, claim: &Claim, rights: &Rights) -> bool {
    may_ask(view, claim, rights)
        && !matches!(headroom::for_waiter(view, work, claim), Some((_, false)))
}

/// Whether a waiter's victims are dear enough for it to look for moves.
pub fn is_dear(waiter: &Waiter, victims: &Choice) -> bool {
    let weight = cost::weight(waiter.view, waiter.form, &victims.seats);
    victims.cost() > weight.during(CHEAP_ENOUGH)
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
    let passes_limit = limits::limited(view, run.charge()).any(|(book, usage, _)| {
        let with_waiter = usage.total() + usage.stuck + waiter.claim.charge().in_book(book);
        limits::passes_any(usage, with_waiter)
    });
    let has_saved = |missed| checkpoints::has_saved_since(view, work, missed);
    !is_protected
        && work.missed_save().is_none_or(has_saved)
        && !booked.any(|(one, _)| reservations::admits(&one.spec, work))
        // What is frozen may be able to thaw only on its own cards.
        && !matches!(work.ways.on_stop, Some(OnStop::Freezes(_)))
        && !passes_limit
        && would_start_as_it_ran(view, work)
}

/// Whether the waiter's cards stay under `limit.gpuMemory` while each moved run counts where it is
/// and where it goes. Otherwise the waiter would lose its hold, and the moves with that.
pub fn leave_gpu_memory(waiter: &Waiter, moves: &Choice) -> bool {
    let (view, memory) = (waiter.view, Dimension::GpuMemory);
    let of_seat = |seat: &Seat| {
        view.node(seat.node)
            .share(&waiter.form.sets[seat.set], seat.pods)[memory]
    };
    limits::limited(view, waiter.claim.charge()).all(|(book, usage, _)| {
        let moved = moves.chosen.iter().filter(|one| one.moves_to.is_some());
        let arriving = moved.map(|one| one.posting.charge().in_book(book)[memory]);
        let added: Amount = arriving.chain(moves.seats.iter().map(of_seat)).sum();
        let used = usage.total() + usage.going;
        usage
            .limit(memory)
            .is_none_or(|limit| used[memory] + added <= limit)
    })
}

fn would_start_as_it_ran(view: &View, work: &Work) -> bool {
    order::ineligible(view, work).is_none()
        && !work.ways.is_lost_when_stopped
        && !work.ways.is_immovable
        && budget::spent(view, work).next().is_none()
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

/// A moved run keeps its share of every quota. So it gets no other cards where their model or part
/// counts, and no larger ones where their memory does.
fn arriving<'a>(view: &'a View<'a>, work: &'a Work, run: &Posting, yields: bool) -> Waiter<'a> {
    let claim = Claim {
        outfits: claims::outfits_of(view, work, &run.seats),
        largest_card: run.share[Dimension::GpuMemory]
            .checked_div(run.seats.iter().map(|seat| run.devices(seat)).sum())
            .filter(|_| claims::rations_gpu_memory(view, work)),
        ..Claim::default()
    };
    Waiter {
        yields: OnceCell::from(if yields {
            Outfits::ANY
        } else {
            Outfits::none()
        }),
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
    let moves_for = |node| Some((node, holds::preemptor_of(view, work)?.0));
    let Some((node, preemptor)) = destination(work).and_then(moves_for) else {
        return false;
    };
    let victims = holds::remaining_victims(view, preemptor);
    victims
        .iter()
        .any(|victim| victim.slot_nodes().any(|one| one == node))
}
