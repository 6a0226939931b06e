//! A waiting workload may destroy only as much as its waiting is worth.

use super::room::Waiter;
use super::victims::{Choice, priced_time};
use super::{cost, policy};
use crate::ledger::{Clock, Posting, View};
use crate::model::*;
use crate::world::{Amount, Work, exact, times};

/// That of the nearest built-in class at or below the priority, or else of `low`.
pub fn of_priority(view: &View, priority: i32) -> Patience {
    let settings = view.settings;
    let built_in = [
        ("low", settings.low),
        ("medium", settings.medium),
        ("high", settings.high),
    ];
    let reached = |(name, patience)| {
        let value = view.classes.get(name)?.value;
        (value <= priority).then_some((value, patience))
    };
    let reached = built_in.into_iter().filter_map(reached);
    let nearest = reached.max_by_key(|(value, _)| *value);
    nearest.map_or(settings.low, |(_, patience)| patience)
}

/// Time blocked by a limit is not time waited.
pub fn waited(view: &View, work: &Work) -> Span {
    let until = work.standing.blocked_since.unwrap_or(view.now);
    (until.min(view.now) - work.waiting_since()).max(Span::ZERO)
}

pub fn has_waited(view: &View, work: &Work, span: Span) -> bool {
    let is_paused = work.standing.blocked_since.is_some();
    waited(view, work) >= span || !is_paused && view.reached(work.waiting_since() + span)
}

/// Whether no rule of patience or starvation tells its wait from a longer one.
pub fn has_waited_out(view: &View, work: &Work) -> bool {
    let max_wait = of_priority(view, work.priority()).max_wait;
    let hold_after = view.settings.hold_after.unwrap_or_default();
    has_waited(view, work, max_wait.max(hold_after))
}

/// How far a workload is through its wait.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub patience: Patience,
    pub waited: Span,
    /// When it reaches its max wait, if nothing blocks it.
    pub deadline: Time,
    pub is_overdue: bool,
}

pub fn wait(view: &View, work: &Work, is_entitled: bool) -> Wait {
    let mut patience = of_priority(view, work.priority());
    if is_entitled {
        patience.max_wait = patience.max_wait.min(view.settings.reclaim_max_wait);
    }
    let waited = waited(view, work);
    Wait {
        patience,
        waited,
        deadline: view.now + (patience.max_wait - waited),
        is_overdue: has_waited(view, work, patience.max_wait),
    }
}

impl Wait {
    /// How fast the worth of waiting grows for a waiter of this weight.
    pub fn rate(&self, weight: Gpus) -> Gpus {
        weight * self.patience.urgency.into()
    }

    /// What the waiter may destroy once it has waited `more`.
    pub fn worth(&self, weight: Gpus, more: Span) -> Cost {
        self.rate(weight).during(self.counted(more))
    }

    fn counted(&self, more: Span) -> Span {
        self.waited + more + self.patience.head_start
    }
}

/// A [`Cost`] before it is rounded.
fn gpu_time(gpus: Gpus, span: Span) -> Amount {
    times(gpus.into(), span.0.max(0).into())
}

/// The most that a waiter may destroy at a time before its max wait, wherever it is placed. `None`
/// if it is not patient, or if it has no GPUs and so counts for more on some nodes than on others.
pub fn most_worth(waiter: &Waiter, wait: Wait, at: Time) -> Option<Cost> {
    let weight = Some(exact(waiter.claim.share.gpus())).filter(|gpus| *gpus > Gpus::ZERO)?;
    let is_patient = policy(waiter.view).patient && !wait.is_overdue;
    is_patient.then(|| wait.worth(weight, at - waiter.view.now))
}

/// A young victim counts nothing in the patience test.
pub fn is_young(view: &View, victim: &Posting) -> bool {
    let Clock {
        started,
        unsaved_since,
        ..
    } = victim.clock;
    // A thawed run is as old as the work that it has not saved.
    let began = started.map(|at| unsaved_since.map_or(at, |since| since.min(at)));
    began.is_none_or(|began| view.now - began < view.settings.young)
}

/// Something that a waiter could wait for, when it comes, and what waiting for it saves.
pub type Prospect = (Alternative, Time, Cost);

pub enum Judgement {
    Go(Grounds),
    /// With these victims, nothing changes before then.
    Wait(Awaited, Time),
}

/// Whether a waiter that has waited like this takes the choice now.
pub fn judge(
    waiter: &Waiter,
    wait: Wait,
    choice: &Choice,
    prospects: impl FnOnce() -> Vec<Prospect>,
) -> Judgement {
    let (view, now) = (waiter.view, waiter.view.now);
    if !policy(view).patient || choice.busy().next().is_none() {
        return Judgement::Go(Grounds::Rule);
    }
    let after = wait.patience.max_wait;
    match (wait.is_overdue, choice.instead, choice.first_breach()) {
        (true, None, _) => return Judgement::Go(Grounds::MaxWait { after }),
        (true, Some(instead), _) => return Judgement::Go(Grounds::Sparing { after, instead }),
        // Only a waiter that is overdue may spare the lowest priority.
        (false, Some(_), _) => return Judgement::Wait(Awaited::CheaperRoom, wait.deadline),
        (false, None, Some(shielded)) => {
            return Judgement::Wait(Awaited::Protection { shielded }, wait.deadline);
        }
        (false, None, None) => {}
    }
    let weight = cost::weight(view, waiter.form, &choice.seats);
    // Costs are rounded down. For parts of cards that would let a set become affordable, and then
    // not, so the two are compared as they are.
    let cost = |at: Time| -> Amount {
        let grown = choice.busy().filter(|one| !is_young(view, one.posting));
        grown
            .map(|one| gpu_time(one.posting.weight, priced_time(one.posting, one.cause, at)))
            .sum()
    };
    let is_affordable = |at: Time| cost(at) <= gpu_time(wait.rate(weight), wait.counted(at - now));
    let gain = |(_, at, saving): &Prospect| {
        i128::from(saving.0) - i128::from(wait.rate(weight).during(*at - now).0)
    };
    let mut prospects = prospects();
    prospects.retain(|(_, at, _)| *at <= wait.deadline);
    let best = prospects.into_iter().max_by_key(gain);
    let wait_for = |(alternative, at, _)| Judgement::Wait(Awaited::Alternative { alternative }, at);
    if !is_affordable(now) {
        let affordable_at = first_time(now, wait.deadline, is_affordable);
        return match best {
            Some(best) if best.1 <= affordable_at => wait_for(best),
            _ => Judgement::Wait(Awaited::CheaperRoom, affordable_at),
        };
    }
    let worth = wait.worth(weight, Span::ZERO);
    match best {
        Some(best) if cost(now) > 0 && gain(&best) > 0 => wait_for(best),
        _ => Judgement::Go(Grounds::Affordable { worth }),
    }
}

/// The first time after `after` at which something holds that then goes on holding, or else `by`.
pub fn first_time(mut after: Time, mut by: Time, holds: impl Fn(Time) -> bool) -> Time {
    while by - after > Span(1) {
        let middle = Time(after.0.midpoint(by.0));
        if holds(middle) {
            by = middle;
        } else {
            after = middle;
        }
    }
    by
}

/// The next checkpoint that the dearest victim takes by itself.
pub fn next_checkpoint(view: &View, choice: &Choice) -> Option<Prospect> {
    let dearest = choice.busy().max_by_key(|victim| victim.cost)?.posting;
    let work = view.work(dearest.work);
    let saved = &work.standing.saved;
    let interval = work.declared.checkpoint_interval.or(saved.interval);
    let at = dearest.clock.unsaved_since? + interval.filter(|span| *span > Span::ZERO)?;
    let others = choice.busy().filter(|one| one.posting.work != dearest.work);
    let cost_then = others.map(|victim| victim.posting.cost(at)).sum::<Cost>()
        + dearest.weight.during(dearest.clock.restore);
    let cost_now: Cost = choice.busy().map(|one| one.posting.cost(view.now)).sum();
    if saved.distrusted || view.reached(at) || cost_then >= cost_now {
        return None;
    }
    let alternative = Alternative::NextCheckpoint {
        workload: work.id().clone(),
        at,
        cost_then,
    };
    Some((alternative, at, Cost(cost_now.0 - cost_then.0)))
}
