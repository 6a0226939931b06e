//! A waiting workload may destroy only as much as its waiting is worth.

use crate::engine::Engine;
use crate::model::{
    Alternative, Awaited, Cause, Cost, Grounds, Patience, Shielded, Span, Time, VictimRule,
};
use crate::placement::room::Want;
use crate::victims::Choice;

/// How far a workload is through its wait.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub patience: Patience,
    pub waited: Span,
    /// When it reaches its max wait, if nothing blocks it.
    pub deadline: Time,
}

impl Wait {
    pub fn is_overdue(&self) -> bool {
        self.waited >= self.patience.max_wait
    }

    /// Thousandths of a GPU: how fast the worth of its waiting grows.
    pub fn rate(&self, weight: u64) -> u64 {
        weight.saturating_mul(self.patience.urgency.into())
    }

    pub fn worth(&self, weight: u64) -> Cost {
        Cost::of(self.rate(weight), self.waited + self.patience.head_start)
    }
}

pub enum Judgement {
    Go(Grounds),
    /// Until then at the most, when it is judged again.
    Wait(Awaited, Time),
}

impl Engine {
    pub(crate) fn waited(&self, index: usize, now: Time) -> Span {
        let work = &self.works[index];
        (work.standing.blocked_since.unwrap_or(now).min(now) - work.waiting_since()).max(Span::ZERO)
    }

    pub(crate) fn wait_of(&self, index: usize, inside_quota: bool, now: Time) -> Wait {
        let mut patience = self
            .classes
            .patience(self.works[index].priority(), &self.settings);
        if inside_quota {
            patience.max_wait = patience.max_wait.min(self.settings.reclaim_max_wait);
        }
        let waited = self.waited(index, now);
        Wait {
            patience,
            waited,
            deadline: now + (patience.max_wait - waited),
        }
    }

    /// A young victim counts nothing in the patience test.
    pub(crate) fn is_young(&self, index: usize, now: Time) -> bool {
        self.entries[index]
            .clock
            .started
            .is_none_or(|started| now - started < self.settings.young)
    }

    /// Whether the member of a line that has waited like this takes the choice now.
    pub(crate) fn judge(&self, want: &Want, wait: Wait, choice: &Choice) -> Judgement {
        let now = want.now;
        let busy = || {
            choice
                .victims()
                .filter(|victim| victim.cause != Some(Cause::Idle))
        };
        if self.settings.victims != VictimRule::LeastCost || busy().next().is_none() {
            return Judgement::Go(Grounds::Rule);
        }
        if wait.is_overdue() {
            let after = wait.patience.max_wait;
            return Judgement::Go(
                choice
                    .instead
                    .map_or(Grounds::MaxWait { after }, |instead| Grounds::Sparing {
                        after,
                        instead,
                    }),
            );
        }
        if choice.instead.is_some() {
            // Only the member that is overdue may spare the lowest priority.
            return Judgement::Wait(Awaited::CheaperRoom, wait.deadline);
        }
        if let Some(shielded) = self.first_breach(choice) {
            return Judgement::Wait(Awaited::Protection { shielded }, wait.deadline);
        }
        let weight = self.weight(want.form, &choice.seats);
        let grown = || busy().filter(|victim| !self.is_young(victim.work, now));
        let (cost, worth): (Cost, _) =
            (grown().map(|victim| victim.cost).sum(), wait.worth(weight));
        let best = self.best_alternative(want, wait, choice);
        if cost <= worth {
            let pays = |(_, at, saving): &(Alternative, Time, Cost)| {
                cost > Cost::ZERO && *saving > Cost::of(wait.rate(weight), *at - now)
            };
            return match best.filter(pays) {
                Some((alternative, at, _)) => {
                    Judgement::Wait(Awaited::Alternative { alternative }, at)
                }
                None => Judgement::Go(Grounds::Affordable { worth }),
            };
        }
        let rising = grown()
            .map(|victim| &self.entries[victim.work])
            .filter(|entry| entry.clock.rises(now));
        let gaining = wait
            .rate(weight)
            .saturating_sub(rising.fold(0, |sum, entry| sum.saturating_add(entry.weight)));
        let catches_up =
            (gaining > 0).then(|| (u128::from(cost.0 - worth.0) * 1000).div_ceil(gaining.into()));
        let until = catches_up
            .and_then(|millis| i64::try_from(millis).ok())
            .map_or(wait.deadline, |millis| now + Span(millis));
        let until = until.min(wait.deadline);
        match best.filter(|(_, at, _)| *at <= until) {
            Some((alternative, at, _)) => Judgement::Wait(Awaited::Alternative { alternative }, at),
            None => Judgement::Wait(Awaited::CheaperRoom, until),
        }
    }

    pub(crate) fn first_breach(&self, choice: &Choice) -> Option<Shielded> {
        choice.chosen.iter().find_map(|victim| {
            Some(Shielded {
                workload: self.works[victim.work].id().clone(),
                by: victim.breaches.first()?.clone(),
            })
        })
    }
}
