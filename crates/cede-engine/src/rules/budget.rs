//! Monthly GPU-hours: metering them, warning, and what happens once they are spent.

use jiff::tz::TimeZone;

use super::{policy, quota, victims};
use crate::ledger::{Posting, View};
use crate::model::*;
use crate::world::{AccountKey, Amount, Work, narrow};

/// The share of a budget, in percent, at which its project is warned.
const WARN_AT: u128 = 80;

/// The start of the month that holds `at`, and of the next.
fn month(view: &View, at: Time) -> (Time, Time) {
    let offset = view.settings.month_offset;
    let local = TimeZone::UTC.to_datetime((at + offset).timestamp());
    let first = local.date().first_of_month();
    let start = |date: jiff::civil::Date| {
        Some(Time::from(TimeZone::UTC.to_timestamp(date.into()).ok()?) - offset)
    };
    let next = first.last_of_month().tomorrow().ok().and_then(start);
    (start(first).unwrap_or(at), next.unwrap_or(Time(i64::MAX)))
}

pub fn warning_level(budget: Cost) -> Cost {
    Cost((u128::from(budget.0) * WARN_AT).div_ceil(100) as u64)
}

/// A meter as it reads at a later time.
pub fn read_at(view: &View, mut meter: Meter, at: Time) -> Meter {
    if at <= meter.as_of {
        return meter;
    }
    let (start, _) = month(view, at);
    if meter.as_of < start {
        (meter.as_of, meter.used, meter.warned) = (start, Cost::ZERO, false);
    }
    meter.used = meter.used + Cost::of(meter.gpus.saturating_mul(1000), at - meter.as_of);
    meter.as_of = at;
    meter
}

/// A project's meter, read now.
pub struct Reading {
    /// `None` where the stored meter still tells the truth.
    pub meter: Option<Meter>,
    pub spent: bool,
    pub warning: Option<Notice>,
}

pub fn reading(view: &View, key: AccountKey) -> Reading {
    let account = view.metered_account(key);
    let mut meter = account.meter;
    let mut missed = account.unmetered.clone();
    missed.retain(|(at, gpus)| *at > meter.as_of && *gpus != 0);
    missed.sort_unstable();
    for (at, gpus) in &missed {
        meter = read_at(view, meter, *at);
        meter.gpus = narrow(Amount::from(meter.gpus) + gpus);
    }
    meter = read_at(view, meter, view.now);
    meter.gpus = narrow(view.usage(key).running_gpus);

    let (was_warned, mut spent, mut warning) = (meter.warned, false, None);
    if let Some(budget) = account.project.as_ref().and_then(|one| one.monthly_budget) {
        let (used, gpus, as_of) = (meter.used, meter.gpus, meter.as_of);
        let has_reached = |level: Cost| {
            let millis = level.0.saturating_sub(used.0).div_ceil(gpus.max(1));
            used >= level
                || gpus > 0 && view.reached(as_of + Span(millis.try_into().unwrap_or(i64::MAX)))
        };
        spent = has_reached(budget);
        meter.warned = has_reached(warning_level(budget).max(Cost(1)));
        if meter.warned && !was_warned {
            warning = Some(Notice::BudgetLow {
                project: account.name.clone(),
                used,
                budget,
            });
        }
        if used > Cost::ZERO || gpus > 0 {
            view.reached(month(view, view.now).1);
        }
    }
    let is_new =
        meter.gpus != account.meter.gpus || !missed.is_empty() || meter.warned != was_warned;
    Reading {
        meter: is_new.then_some(meter),
        spent,
        warning,
    }
}

/// A spent budget blocks new starts, though not a running service's replacement pods.
pub fn blocks<'a>(view: &View<'a>, work: &'a Work) -> Option<Bound> {
    if !view.account(work.account).spent {
        return None;
    }
    // A replacement takes over the index of the pod that is gone, and a service grows at its end.
    let index = work.id().replica_index();
    let is_later = |other: &Work| other.standing.starts > 0 && other.id().replica_index() > index;
    let replaces = quota::replicas(view, work).is_some_and(|all| {
        work.standing.starts > 0
            || all.staying > 0 && (index == all.highest || view.siblings(work).any(is_later))
    });
    let project = view.project(work)?;
    let (budget, renews) = (project.monthly_budget?, month(view, view.now).1);
    (!replaces || project.suspend_when_spent).then_some(Bound::Budget { budget, renews })
}

/// Whether a run is stopped under `onBudgetSpent: Suspend`.
pub fn must_suspend(view: &View, work: &Work, posting: &Posting) -> bool {
    view.account(work.account).spent
        && view.project(work).is_some_and(|one| one.suspend_when_spent)
        && posting.share.gpus() > 0
        && victims::is_managed(view, work)
        && policy(view).preempts
}
