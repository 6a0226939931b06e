//! Monthly GPU-hours: metering them, warning, and what happens once they are spent.

use super::{fair_share, limits, policy, victims};
use crate::ledger::{Posting, View};
use crate::model::*;
use crate::world::{Account, AccountKey, Amount, CARD, Work, exact};

/// The share of a budget, in percent, at which its account is warned.
const WARN_AT: u128 = 80;

pub fn renews(view: &View) -> Time {
    view.settings.month_of(view.now).1
}

pub fn warning_level(budget: Cost) -> Cost {
    Cost((u128::from(budget.0) * WARN_AT).div_ceil(100) as u64)
}

/// A meter as it reads at a later time.
pub fn read_at(view: &View, mut meter: MeterV2, at: Time) -> MeterV2 {
    if at <= meter.as_of {
        return meter;
    }
    meter.recent_borrowing = fair_share::recent_at(view, &meter, at);
    let (start, _) = view.settings.month_of(at);
    if meter.as_of < start {
        (meter.as_of, meter.used, meter.warned) = (start, Cost::ZERO, false);
    }
    meter.used = meter.used + meter.gpus.during(at - meter.as_of);
    meter.as_of = at;
    meter
}

/// An account's meter, read now.
pub struct Reading {
    /// `None` where the stored meter still tells the truth.
    pub meter: Option<MeterV2>,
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
        meter.gpus = exact(Amount::from(meter.gpus) + gpus);
    }
    meter = read_at(view, meter, view.now);
    meter.gpus = exact(view.usage(key).running_gpus);
    meter.borrowed_gpus = fair_share::borrowed_now(view, key);

    let has_moved = (meter.gpus, meter.borrowed_gpus)
        != (account.meter.gpus, account.meter.borrowed_gpus)
        || !missed.is_empty();
    let (was_warned, mut spent, mut warning) = (meter.warned, false, None);
    if let Some(budget) = account.stated().and_then(|one| one.monthly_budget) {
        let (used, gpus) = (meter.used, Amount::from(meter.gpus));
        // A reading rounds the time of parts down, so only the meter as it is stored gives the same
        // deadline whenever it is asked.
        let stored = if has_moved {
            meter
        } else {
            read_at(view, account.meter, view.settings.month_of(view.now).0)
        };
        let has_reached = |level: Cost| {
            let left = Amount::from(level.0.saturating_sub(stored.used.0)) * CARD;
            let millis = left.unsigned_abs().div_ceil(gpus.unsigned_abs().max(1));
            let at = stored.as_of + Span(millis.try_into().unwrap_or(i64::MAX));
            used >= level || gpus > 0 && view.reached(at)
        };
        spent = has_reached(budget);
        meter.warned = has_reached(warning_level(budget).max(Cost(1)));
        if meter.warned && !was_warned && account.kind == AccountKind::Project {
            warning = Some(Notice::BudgetLow {
                project: account.name.clone(),
                used,
                budget,
            });
        }
        if used > Cost::ZERO || gpus > 0 {
            view.reached(renews(view));
        }
    }
    let is_new = has_moved || meter.warned != was_warned;
    Reading {
        meter: is_new.then_some(meter),
        spent,
        warning,
    }
}

/// A workload's accounts whose budgets are spent, the nearest first.
pub fn spent<'a>(view: &View<'a>, work: &Work) -> impl Iterator<Item = AccountKey> {
    let path = view.path(work.account).iter().copied();
    path.filter(|key| view.account(*key).spent)
}

fn suspends(account: &Account) -> bool {
    account.stated().is_some_and(|one| one.suspend_when_spent)
}

/// The account whose spent budget blocks a new start. A running service's replacement pods still
/// start.
pub fn blocks<'a>(view: &View<'a>, work: &'a Work) -> Option<AccountKey> {
    spent(view, work).next()?;
    // A replacement takes over the index of the pod that is gone, and a service grows at its end.
    let index = work.id().replica_index();
    let is_later = |other: &Work| other.standing.starts > 0 && other.id().replica_index() > index;
    let replaces = limits::replicas(view, work).is_some_and(|all| {
        work.standing.starts > 0
            || all.staying > 0 && (index == all.highest || view.siblings(work).any(is_later))
    });
    spent(view, work).find(|key| {
        let account = view.account(*key);
        let has_budget = account
            .stated()
            .is_some_and(|one| one.monthly_budget.is_some());
        has_budget && (!replaces || suspends(account))
    })
}

/// The account for which a run is stopped under `onBudgetSpent: Suspend`.
pub fn must_suspend(view: &View, work: &Work, posting: &Posting) -> Option<AccountKey> {
    let account = spent(view, work).find(|key| suspends(view.account(*key)))?;
    let may_stop = victims::is_managed(view, work) && policy(view).preempts;
    (posting.share.gpus() > 0 && may_stop).then_some(account)
}
