//! Kubernetes' own Job.

use cede_api::FieldError;
use serde_json::Value;

use super::{Draft, last_transition};
use crate::translate::meta::{field, holds, text};
use crate::translate::owners::Gang;

pub(super) fn read(job: &Value) -> Result<Gang, FieldError> {
    let parallelism: u32 = field(job, "spec.parallelism")?.unwrap_or(1);
    let completions: Option<u32> = field(job, "spec.completions")?;
    let succeeded: u32 = field(job, "status.succeeded")?.unwrap_or(0);
    let given_up = count_indexes(text(&job["status"]["failedIndexes"]));
    let remaining = completions.map(|completions| {
        completions
            .saturating_sub(succeeded)
            .saturating_sub(given_up)
    });
    let suspended = field(job, "spec.suspend")?.unwrap_or(false);
    let failed = holds(job, "Failed") || holds(job, "FailureTarget");
    let ended = failed || holds(job, "Complete") || holds(job, "SuccessCriteriaMet");
    let generation = job["metadata"]["generation"].as_u64().unwrap_or(0);
    // The controller makes a Job's first pod before it writes that the Job has started.
    let may_have_begun =
        !job["status"]["startTime"].is_null() || generation > 1 && has_usual_controller(job);

    let mut set = Draft::new(
        job,
        "spec.template",
        remaining.map_or(parallelism, |left| left.min(parallelism)),
    )?;
    set.at_once = true;
    // The API server adds these to the template, so only a Job that has not met it lacks them.
    if job["spec"]["manualSelector"] != true {
        for key in ["job-name", "batch.kubernetes.io/job-name"] {
            set.label(key, text(&job["metadata"]["name"]));
        }
    }
    Ok(Gang {
        sets: vec![set.finish()?],
        suspend_field: "/spec/suspend".into(),
        suspended,
        has_shortcut: !suspended && generation == 1 && has_usual_controller(job),
        active: !suspended || (may_have_begun && !holds(job, "Suspended")),
        draining: completions.is_none() && succeeded > 0,
        finished: ended || remaining == Some(0),
        failed: failed || (!ended && remaining == Some(0) && given_up > 0),
        finished_at: if ended { last_transition(job) } else { None },
        ..Gang::default()
    })
}

/// Whether Kubernetes' own controller runs a Job. No other can be counted on to answer a suspension.
pub(in crate::translate) fn has_usual_controller(job: &Value) -> bool {
    ["", "kubernetes.io/job-controller"].contains(&text(&job["spec"]["managedBy"]))
}

/// How many indexes a list such as `1,3-5` names.
fn count_indexes(list: &str) -> u32 {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>()
            .ok()?
            .checked_sub(first.parse().ok()?)?
            .checked_add(1)
    };
    list.split(',')
        .filter_map(length)
        .fold(0, u32::saturating_add)
}
