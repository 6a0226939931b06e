//! A preemption's steps and its victims' fates, as people read them.

use cede_engine::{Entry, Fate, Outcome, Step, WorkloadId, listed};

use super::fold::Course;
use super::purpose::Purpose;

/// A move is remarked on when it is decided, and only the victim's `course` says whether it came to
/// pass.
pub fn of_fate(fate: &Fate, course: &Course, preemptor: &Purpose) -> String {
    match fate {
        Fate::Moved { .. } if course.stopped.is_some() => {
            format!("{fate} to make room for {preemptor}")
        }
        Fate::Moved { .. } if course.spared => {
            format!("to be {fate} to make room for {preemptor}, but spared")
        }
        Fate::Moved { .. } => format!("to be {fate} to make room for {preemptor}"),
        _ => fate.to_string(),
    }
}

/// A fate as a moment of the timeline, which tells only what was known then.
pub fn of_remark(victim: &WorkloadId, fate: &Fate, preemptor: &Purpose) -> String {
    match fate {
        Fate::Moved { .. } => format!("{victim} is to be {fate} to make room for {preemptor}"),
        Fate::SavedOnSigterm => format!("{victim} {fate}"),
        _ => format!("{victim} was {fate}"),
    }
}

/// `victims` are those that the step is about, as the reader may know them.
pub fn of_step(entry: &Entry, preemptor: &Purpose, victims: &[WorkloadId]) -> String {
    let victim = listed(victims);
    match &entry.step {
        Step::Decided(_) if victims.is_empty() => format!("room is held for {preemptor}"),
        Step::Decided(_) => match preemptor {
            Purpose::Idleness => format!("{victim} will be stopped, since its GPUs are idle"),
            Purpose::Budget(whose) => {
                format!("{victim} will be stopped, since {whose} has spent its budget")
            }
            _ => format!("{victim} will make room for {preemptor}"),
        },
        Step::CheckpointRequested { deadline, .. } => {
            format!("{victim} is asked to save within {}", *deadline - entry.at)
        }
        Step::Saved { .. } => format!("{victim} reported a valid checkpoint"),
        Step::SaveTimedOut { .. } => {
            format!("{victim} reported no valid checkpoint by the deadline")
        }
        Step::Stopping { .. } => format!("{victim} is being stopped"),
        Step::Released { lost, .. } => {
            format!("{victim} has left its room, and lost {lost} of work")
        }
        Step::Spared { .. } => format!("{victim} is not stopped after all"),
        Step::Ended { outcome } => of_outcome(*outcome, preemptor),
        Step::VictimResumed { .. } => format!("{victim} runs again"),
        Step::VictimRestored {
            step,
            expected: Some(expected),
            lost,
            ..
        } if step != expected => {
            format!(
                "{victim} restored step {step}, not step {expected} that it had reported, losing {lost} more"
            )
        }
        Step::VictimRestored {
            step, restore_cost, ..
        } => {
            format!("{victim} restored step {step}, which took {restore_cost}")
        }
    }
}

fn of_outcome(outcome: Outcome, preemptor: &Purpose) -> String {
    match outcome {
        Outcome::PreemptorGone if !matches!(preemptor, Purpose::Workload(_)) => {
            format!("the stop for {preemptor} is no longer needed")
        }
        Outcome::PreemptorRunning => format!("{preemptor} is running"),
        Outcome::PlacedElsewhere => format!("{preemptor} found other room first"),
        Outcome::PreemptorGone => format!("{preemptor} was deleted, suspended or edited"),
        Outcome::Outranked => format!("work ahead of {preemptor} in line took the room"),
        Outcome::VictimStuck => "a victim did not stop by its deadline".into(),
        Outcome::RoomLost => {
            "a held node went away, or was filled by pods that cede does not schedule".into()
        }
        Outcome::Cleared => "the room is free".into(),
        Outcome::FailedToBind => format!("the pods of {preemptor} did not bind in time"),
    }
}
