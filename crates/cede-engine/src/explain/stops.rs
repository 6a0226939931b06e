//! What stopped a workload and how it comes back, in words that hold now.

use crate::ledger::View;
use crate::model::*;
use crate::rules::order;
use crate::world::Work;

/// The stop that is under way, or else the last one until the workload has room again.
pub fn present(view: &View, work: &Work, audience: Audience) -> Option<String> {
    let (why, at) = match work.run() {
        Some(run) => run.stop.as_ref().map(|stop| (&stop.why, stop.since))?,
        None => (work.standing.last_stop.as_ref()).map(|stop| (&stop.why, stop.at))?,
    };
    let why = audience.stop_cause(why);
    Some(match sequel(view, work, &why, at) {
        Sequel::Usual => why.to_string(),
        Sequel::Untold => in_short(work, &why, at),
        Sequel::Other(sequel) => format!("{}; {sequel}", in_short(work, &why, at)),
    })
}

/// The stop that ended its last run, with its time.
pub fn last(view: &View, work: &Work, audience: Audience) -> Option<String> {
    let LastStop { why, at, .. } = work.standing.last_stop.as_ref()?;
    let words = match work.run() {
        Some(_) => in_short(work, &audience.stop_cause(why), *at),
        None => present(view, work, audience)?,
    };
    Some(format!("at {at}, {words}"))
}

fn in_short(work: &Work, why: &StopCause, at: Time) -> String {
    match withdrawal(why) {
        Some(WithdrawalCause::Exited { code }) => format!("exited with code {code}"),
        _ => why.in_short_after(work.ways.suspension.as_deref(), at),
    }
}

fn withdrawal(why: &StopCause) -> Option<WithdrawalCause> {
    match why {
        StopCause::Withdrawn { why } => Some(WithdrawalCause::from_words(why)),
        StopCause::Preempted { .. } | StopCause::Owner => None,
    }
}

/// What follows a stop.
enum Sequel {
    /// As the cause's own words have it.
    Usual,
    Untold,
    Other(String),
}

fn sequel(view: &View, work: &Work, why: &StopCause, at: Time) -> Sequel {
    let other = |words: &str| Sequel::Other(words.into());
    let was_idle = why.cause() == Some(Cause::Idle);
    let withdrawal = withdrawal(why);
    if withdrawal == Some(WithdrawalCause::Cancelled) {
        Sequel::Untold
    } else if work.ways.is_lost_when_stopped {
        other("cede does not start it again")
    } else if work.is_suspended_by_user() {
        let suspension = work.ways.suspension.as_deref();
        if *why == StopCause::Owner && suspension.is_none_or(|one| one.precedes(at)) {
            return other("it stays so until it is resumed");
        }
        let by = suspension.map_or(String::new(), |one| format!(" by {}", one.user));
        Sequel::Other(format!(
            "it has since been suspended{by}, and stays so until it is resumed"
        ))
    } else if work.standing.parked || was_idle && work.run().is_some() {
        other(if work.is_scalable() {
            "it returns when the replicas that were kept get busy, or when it is resumed"
        } else {
            "it stays parked until it is resumed"
        })
    } else if was_idle {
        other("it is no longer parked")
    } else if *why == StopCause::Owner {
        other("it has since been resumed")
    } else if order::refusal(view, work).is_some() {
        Sequel::Untold
    } else if matches!(withdrawal, Some(WithdrawalCause::Exited { .. })) {
        other("it is started again by itself")
    } else {
        Sequel::Usual
    }
}
