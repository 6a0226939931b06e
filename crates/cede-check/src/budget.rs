//! An account's monthly GPU-hours.

use cede_engine::{Cost, MeterV2, Span, Time};
use jiff::tz::TimeZone;

use crate::accounts::Account;
use crate::cards::{gpu_time, units};
use crate::cluster::Cluster;

fn month_start(now: Time, offset: Span) -> Option<Time> {
    let local = (now + offset).timestamp().to_zoned(TimeZone::UTC);
    Some(
        Time::from(
            local
                .first_of_month()
                .ok()?
                .start_of_day()
                .ok()?
                .timestamp(),
        ) - offset,
    )
}

/// What the meter comes to in the month of `now`.
fn used(cluster: &Cluster, meter: &MeterV2, now: Time) -> Cost {
    let start = month_start(now, cluster.settings.month_offset).unwrap_or(meter.as_of);
    let (before, since) = if meter.as_of < start {
        (Cost::ZERO, start)
    } else {
        (meter.used, meter.as_of)
    };
    before + gpu_time(units(meter.gpus), now - since)
}

fn has_spent(cluster: &Cluster, account: &Account, now: Time) -> bool {
    account.budget.is_some_and(|budget| {
        let meter = cluster.meters.get(&account.id);
        meter.map_or(Cost::ZERO, |meter| used(cluster, meter, now)) >= budget
    })
}

/// Whether the budget of the project, or of a tenant above it, is spent.
pub fn is_spent(cluster: &Cluster, project: &str, now: Time) -> bool {
    let mut path = cluster.accounts.path(project);
    path.any(|account| has_spent(cluster, account, now))
}

/// Whether such a budget is spent, and that stops the project's work.
pub fn suspends(cluster: &Cluster, project: &str, now: Time) -> bool {
    let mut path = cluster.accounts.path(project);
    path.any(|account| account.suspends_when_spent && has_spent(cluster, account, now))
}
