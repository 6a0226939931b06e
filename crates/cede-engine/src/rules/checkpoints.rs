//! Which reports of a checkpoint count, and who is asked for one before it is stopped.

use super::{claims, cost, holds, moves, patience, policy, protections};
use crate::ledger::View;
use crate::model::*;
use crate::world::Work;

/// What is known of a run's checkpoints once this one is reported.
pub fn accept(view: &View, work: &Work, run: &Run, report: Checkpoint) -> Result<Saved, Refusal> {
    let (known, at) = (&work.standing.saved, report.at);
    let last = known.last.as_ref().map(|last| last.at);
    let since = last.map_or(run.admitted, |last| last.max(run.admitted));
    let mut missing = cost::required_contents(view, work).to_vec();
    missing.retain(|part| !report.contents.contains(part));
    if at > view.now {
        return Err(Refusal::InFuture { at });
    } else if run.stop.as_ref().is_some_and(|stop| stop.save_timed_out)
        && !matches!(work.ways.on_stop, Some(OnStop::Saves(_)))
    {
        return Err(Refusal::Late);
    } else if at < since {
        return Err(Refusal::Stale { at, since });
    } else if !report.finished {
        return Err(Refusal::Unfinished);
    } else if !missing.is_empty() {
        return Err(Refusal::MissingContents(missing));
    }
    let is_unasked = run.save.is_none() && run.stop.is_none();
    let earlier = last.filter(|last| is_unasked && run.admitted < *last && *last < at);
    Ok(Saved {
        last: Some(report),
        interval: earlier.map(|earlier| at - earlier).or(known.interval),
        ..*known
    })
}

/// Whether saving on request loses less than stopping at once.
fn is_worth_asking(view: &View, work: &Work) -> bool {
    let unsaved = || cost::clock(view, work).unsaved(view.now);
    cost::save_time(view, work).is_some_and(|takes| takes < unsaved())
}

/// Whether a waiter that chooses this victim asks it to save first.
pub fn asks_victim(view: &View, victim: &Work) -> bool {
    policy(view).protects
        && cost::save_allowance(view, victim).is_some()
        && (is_worth_asking(view, victim) || protections::must_save_first(view, victim))
}

/// Why a run is to stop.
pub struct Departure {
    pub why: StopCause,
    /// It is asked to save first.
    pub ask: bool,
    /// When a waiter chose it. Runs that a rule orders out take their turn to save first.
    pub since: Time,
}

pub fn departure(view: &View, work: &Work) -> Option<Departure> {
    let can_save = cost::save_allowance(view, work).is_some();
    let Some((preemptor, target)) = holds::preemptor_of(view, work) else {
        return Some(Departure {
            why: work.run()?.leave.clone()?,
            ask: can_save && is_worth_asking(view, work),
            since: Time::default(),
        });
    };
    let preemption = preemptor.standing.preemption.as_ref()?;
    let (since, preemption, by) = (
        preemption.decided,
        preemption.id.clone(),
        preemptor.id().clone(),
    );
    let why = match moves::destination(work).cloned() {
        Some(to) => StopCause::Withdrawn {
            why: WithdrawalCause::Move { to, by, preemption }.to_string(),
        },
        None => StopCause::Preempted {
            preemption,
            by,
            cause: target.cause,
        },
    };
    Some(Departure {
        why,
        ask: can_save && target.ask,
        since,
    })
}

/// Past `maxCheckpointAge` a victim is spared until it has saved, or until its preemptor's max
/// wait.
pub fn save_deadline(view: &View, work: &Work) -> Time {
    let allowance = cost::save_allowance(view, work).unwrap_or_default();
    let deadline = view.now + allowance.max(Span(1));
    if let Some((by, target)) = holds::preemptor_of(view, work)
        && target.cause != Cause::Idle
        && protections::must_save_first(view, work)
    {
        return deadline.max(patience::wait(view, by, claims::is_entitled(view, by)).deadline);
    }
    deadline
}

pub fn has_saved_since(view: &View, work: &Work, asked: Time) -> bool {
    cost::last_claimed_checkpoint(view, work).is_some_and(|(at, _)| at >= asked)
}

/// Whether a stopping run's driver has seen it keep its work. As with the annotation, a save that
/// nobody has verified does not count where contents are required.
pub fn has_kept_its_work(view: &View, work: &Work) -> bool {
    let counts = |fate: &Fate| match fate {
        Fate::SavedOnSigterm => cost::required_contents(view, work).is_empty(),
        _ => fate.keeps_work(),
    };
    work.fates.iter().any(counts)
}

/// Whether a victim that was to save on SIGTERM has gone without. One that had hardly started may
/// not have been ready for the signal.
pub fn failed_to_save_on_sigterm(view: &View, work: &Work, stop: &Stop) -> bool {
    let started = work.run().and_then(|run| run.started);
    matches!(work.ways.on_stop, Some(OnStop::Saves(_)))
        && stop.why.preemption().is_some()
        && started.is_some_and(|at| stop.since - at >= view.settings.young)
        && !work.fates.iter().any(Fate::keeps_work)
        && !has_saved_since(view, work, stop.asked.unwrap_or(stop.since))
}

/// Whether a departing run has had its chance to save.
pub fn is_ready_to_stop(view: &View, work: &Work, departure: &Departure) -> bool {
    match work.run().and_then(|run| run.save.as_ref()) {
        Some(request) => {
            has_saved_since(view, work, request.asked) || view.reached(request.deadline)
        }
        None => !departure.ask && !moves::is_held_up(view, work),
    }
}
