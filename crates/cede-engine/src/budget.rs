//! Monthly GPU-hours: metering them, warning, and what happens once they are spent.

use jiff::tz::TimeZone;

use crate::engine::Engine;
use crate::model::{
    Bound, Cause, Cost, Meter, Notice, SYSTEM_PRIORITY, Span, Time, VictimRule, WorkloadId,
};
use crate::state::amounts::narrow;
use crate::state::entry::Stay;
use crate::state::timers::{Timer, soonest};
use crate::state::work::{Replicas, Work};

/// The share of a budget, in percent, at which its project is warned.
const WARN_AT: u128 = 80;

/// The start of the month that holds `at`, and of the next.
fn month(at: Time, offset: Span) -> (Time, Time) {
    let first = TimeZone::UTC
        .to_datetime((at + offset).timestamp())
        .date()
        .first_of_month();
    let start = |date: jiff::civil::Date| {
        Some(Time::from(TimeZone::UTC.to_timestamp(date.into()).ok()?) - offset)
    };
    let next = first.last_of_month().tomorrow().ok().and_then(start);
    (start(first).unwrap_or(at), next.unwrap_or(Time(i64::MAX)))
}

pub fn warning_level(budget: Cost) -> Cost {
    Cost((u128::from(budget.0) * WARN_AT).div_ceil(100) as u64)
}

impl Engine {
    /// The meter as it reads at a later time.
    pub(crate) fn read_meter(&self, meter: Meter, at: Time) -> Meter {
        if at <= meter.as_of {
            return meter;
        }
        let (start, _) = month(at, self.settings.month_offset);
        let from = if meter.as_of < start {
            Meter {
                as_of: start,
                gpus: meter.gpus,
                ..Meter::default()
            }
        } else {
            meter
        };
        Meter {
            as_of: at,
            used: from.used + Cost::of(from.gpus.saturating_mul(1000), at - from.as_of),
            ..from
        }
    }

    pub(crate) fn run_meters(&mut self, now: Time) {
        while let Some(index) = self.due.meters.pop_first() {
            let mut changes = std::mem::take(&mut self.accounts[index].unmetered);
            let stored = self.accounts[index].meter;
            changes.retain(|(at, gpus)| *at > stored.as_of && *gpus != 0);
            changes.sort_unstable();
            let mut meter = changes.iter().fold(stored, |meter, (at, gpus)| Meter {
                gpus: narrow(i128::from(meter.gpus) + gpus),
                ..self.read_meter(meter, *at)
            });
            meter = Meter {
                gpus: narrow(self.accounts[index].metered_gpus),
                ..self.read_meter(meter, now)
            };
            let warned = meter.warned;
            self.mind_budget(index, &mut meter, now);
            if meter.gpus != stored.gpus || !changes.is_empty() || meter.warned != warned {
                self.accounts[index].meter = meter;
                self.out
                    .meters
                    .insert(self.accounts[index].name.clone(), meter);
            }
        }
    }

    fn mind_budget(&mut self, index: usize, meter: &mut Meter, now: Time) {
        let account = &mut self.accounts[index];
        let budget = account
            .spec
            .as_ref()
            .and_then(|project| project.monthly_budget);
        let spent = budget.is_some_and(|budget| meter.used >= budget);
        if std::mem::replace(&mut account.spent, spent) != spent {
            self.due.works.extend(&account.placed);
            self.due.accounts.insert(index);
            (self.due.growth, self.due.starvation) = (true, true);
        }
        let Some(budget) = budget else {
            return self.timers.set(Timer::Account(index), None);
        };
        let low = meter.used >= warning_level(budget) && meter.used > Cost::ZERO;
        if low && !meter.warned {
            let project = account.name.clone();
            self.notify(Notice::BudgetLow {
                project,
                used: meter.used,
                budget,
            });
        }
        meter.warned = low;
        let reaches = |level: Cost| {
            let millis = level
                .0
                .checked_sub(meter.used.0)
                .filter(|_| meter.gpus > 0)?
                .div_ceil(meter.gpus);
            Some(meter.as_of + Span(i64::try_from(millis).ok()?))
        };
        let renews = (meter.used > Cost::ZERO || meter.gpus > 0)
            .then(|| month(now, self.settings.month_offset).1);
        self.timers.set(
            Timer::Account(index),
            soonest(
                now,
                [reaches(warning_level(budget)), reaches(budget), renews],
            ),
        );
    }

    /// A spent budget blocks new starts, though not a running service's replacement pods.
    pub(crate) fn spent_budget(&self, work: &Work, now: Time) -> Option<Bound> {
        let account = &self.accounts[work.account];
        let project = account.spec.as_ref().filter(|_| account.spent)?;
        // One that has been stopped comes back itself, so only a replica that is gone leaves a
        // place to fill.
        let others = |one: usize| self.works[one].id() != work.id();
        let has_place = |one: &&usize| {
            others(**one)
                && (self.works[**one].standing.starts > 0 || self.entries[**one].stay.counts())
        };
        let lacks_one = |all: &Replicas| {
            all.staying > 0 && all.members.iter().filter(has_place).count() < all.most as usize
        };
        let replaces = self
            .replicas_of(work)
            .is_some_and(|all| work.standing.starts > 0 || lacks_one(all));
        let renews = month(now, self.settings.month_offset).1;
        (!replaces || project.suspend_when_spent).then_some(Bound::Budget {
            budget: project.monthly_budget?,
            renews,
        })
    }

    pub(crate) fn must_suspend_for_budget(&self, index: usize) -> bool {
        let (work, entry) = (&self.works[index], &self.entries[index]);
        let account = &self.accounts[work.account];
        account.spent
            && account
                .spec
                .as_ref()
                .is_some_and(|project| project.suspend_when_spent)
            && entry.share.gpus() > 0
            && entry.priority < SYSTEM_PRIORITY
            && work.spec.fault.is_none()
            && self.settings.victims != VictimRule::Nobody
    }

    pub(crate) fn suspend_for_budget(&mut self, index: usize, now: Time) {
        if self.entries[index].stay == Stay::Staying && self.must_suspend_for_budget(index) {
            let project = &self.works[index].spec.project;
            self.order_out(
                index,
                WorkloadId::new(project, "project", project),
                Cause::Budget,
                now,
            );
        }
    }
}
