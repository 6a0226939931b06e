//! A project's monthly GPU-hours.

use cede_engine::{Cost, Meter, Span, Time};
use jiff::tz::TimeZone;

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
pub fn used(cluster: &Cluster, meter: &Meter, now: Time) -> Cost {
    let start = month_start(now, cluster.settings.month_offset).unwrap_or(meter.as_of);
    let (before, since) = if meter.as_of < start {
        (Cost::ZERO, start)
    } else {
        (meter.used, meter.as_of)
    };
    before + Cost::of(meter.gpus.saturating_mul(1000), now - since)
}

pub fn is_spent(cluster: &Cluster, project: &str, now: Time) -> bool {
    let Some(budget) = cluster
        .projects
        .get(project)
        .and_then(|project| project.monthly_budget)
    else {
        return false;
    };
    cluster
        .meters
        .get(project)
        .map_or(Cost::ZERO, |meter| used(cluster, meter, now))
        >= budget
}

/// Whether the project's budget is spent, and that stops its work.
pub fn suspends(cluster: &Cluster, project: &str, now: Time) -> bool {
    let known = cluster.projects.get(project);
    known.is_some_and(|known| known.suspend_when_spent) && is_spent(cluster, project, now)
}
