//! Looks for moves that would start a waiter, and keeps the destinations of the runs that move.
//!
//! A waiter that is about to take dear victims looks for moves first, in `answer.rs`. For one that
//! goes on waiting, any change on any node might make a move possible, and looking after each would
//! cost too much. So the first few waiters are looked at in rounds.

use super::answer::{self, Answer, Why};
use super::{Draft, State, Task};
use crate::ledger::{Posting, Query, Reads, Stay, View};
use crate::model::*;
use crate::rules::claims::Claim;
use crate::rules::order::Stance;
use crate::rules::victims::Rights;
use crate::rules::{cost, holds, moves, patience};
use crate::world::Work;

/// How many waiters a round looks at, from the first in line.
const WAITERS_PER_ROUND: usize = 32;
/// A waiter is looked at half as often each time that its wait doubles from this.
const EAGER_FOR: Span = Span::minutes(15);
const MOST_ROUNDS_APART: u64 = 16;

impl State {
    /// Makes sure that a round is to come.
    pub(super) fn call_for_moves(&mut self) {
        if self.next_round.is_none() {
            self.wake(Task::Move);
        }
    }

    /// Rounds fall on whole multiples of their interval, so that a restart does not shift them.
    pub(super) fn look_for_moves(&mut self, reads: &Reads, now: Time) -> Option<Draft> {
        let every = self.effort.moves_every?;
        let interval = every.0.max(1);
        let round_from = |at: Time| Time(at.0 + (-at.0).rem_euclid(interval));
        let due = self.next_round.take().unwrap_or(round_from(now));
        if self.crowds.all.is_empty() {
            return None;
        }
        self.next_round = Some(due);
        if now < due {
            reads.expire_at(due);
            return None;
        }
        let unrecorded = Reads::unrecorded();
        let view = &View::new(&self.world, &self.ledger, &unrecorded, now);
        let lowest = view
            .accounts(AccountKind::Project)
            .filter_map(|one| Some(view.peers(one).next()?.priority));
        let lowest = lowest.min().unwrap_or(i32::MAX);
        let mut waiters = Vec::from_iter(self.crowds.all.values().filter_map(|crowd| {
            let (stance, head) = (crowd.stance.as_deref()?, &self.world.works[crowd.head()]);
            could_gain(view, head, stance, lowest).then_some((stance, head))
        }));
        waiters.sort_unstable_by_key(|(stance, _)| &stance.place);
        // Victims are not taken ahead of a backlog, whose waiters may be first in line.
        let mut goes_on = self.agenda.has_backlog();
        let count = if goes_on { 0 } else { WAITERS_PER_ROUND };
        let round = (due.0 / interval).unsigned_abs();
        for (stance, work) in waiters.into_iter().take(count) {
            if !has_turn(patience::waited(view, work), round, every) {
                goes_on = true;
                continue;
            }
            let before = unrecorded.steps();
            let answer = answer::with_moves(view, work, &stance.claims, &mut self.floors);
            self.outbox.steps += unrecorded.steps() - before;
            match answer {
                Answer::Go(draft) => return Some(draft),
                Answer::Wait(why, _) => goes_on |= matches!(why, Why::Patient(..)),
            }
            if self.outbox.steps >= self.effort.steps_per_plan {
                break;
            }
        }
        self.next_round = None;
        reads.note(Query::AnyNode);
        let next = goes_on.then(|| round_from(now + Span(1)));
        let alarms = next.into_iter().chain(unrecorded.until());
        alarms.for_each(|at| reads.expire_at(round_from(at)));
        None
    }
}

/// Whether a waiter is worth a look: it may stop some work, or enough GPUs are free somewhere.
/// `lowest` is the priority of the lowest work that is preemptible.
fn could_gain(view: &View, work: &Work, stance: &Stance, lowest: i32) -> bool {
    let could_gain = |(claim, rights): &(Claim, Rights)| {
        let may_stop_any =
            rights.reclaims.anywhere() || rights.below > Some(lowest) || !view.idlers().is_empty();
        (may_stop_any || view.free_gpus() >= claim.share.gpus())
            && moves::could_help(view, work, claim, rights)
    };
    work.hold(HoldKind::Freeing).is_none() && stance.claims.iter().any(could_gain)
}

/// Nobody is disturbed for a waiter until it has waited for one interval, in which room often comes
/// by itself.
fn has_turn(waited: Span, round: u64, every: Span) -> bool {
    let spans = (waited.0 / EAGER_FOR.0).unsigned_abs();
    let rounds_apart = 1 << spans.clamp(1, MOST_ROUNDS_APART).ilog2();
    every == Span::ZERO || waited >= every && round.is_multiple_of(rounds_apart)
}

/// Gives up the destination of a run that is no longer moving, or that can no longer have it. A
/// move whose save fails is called off, and the run is not moved until it has saved again.
pub fn keep_destination(view: &View, work: &Work, hold: &Hold, run: &Posting) -> Option<Draft> {
    let preemptor = holds::preemptor_of(view, work).filter(|_| work.stop().is_none());
    let is_moving = preemptor.is_some() || work.stop().is_some();
    let note = |hold| Draft::edit(view, RulingKind::Note, work, |one| one.hold = hold);
    // The waiter may have no right to stop the run, so it must choose again.
    let call_off = |preemptor, outcome| super::holds::release(view, preemptor, outcome);
    if let Some((preemptor, _)) = preemptor
        && moves::fails_to_save(view, work, run)
    {
        let mut draft = call_off(preemptor, Outcome::VictimStuck);
        draft.standing(work).blocked_since = Some(view.now);
        return Some(draft);
    } else if is_moving && moves::destination_stands(view, work, run) {
        let deadline = view.now + cost::exit_allowance(view, work).max(Span(1));
        let renewed = || Hold {
            deadline,
            ..hold.clone()
        };
        return view.reached(hold.deadline).then(|| note(Some(renewed())));
    }
    Some(match preemptor.filter(|_| run.stay == Stay::Leaving) {
        Some((preemptor, _)) => call_off(preemptor, Outcome::RoomLost),
        None => note(None),
    })
}
