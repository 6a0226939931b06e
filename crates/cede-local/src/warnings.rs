//! Tells a user at once that a job can never run as it was submitted, and which flag to change.

use std::time::Duration;

use cede_engine::{Bound, CPU, MEMORY, Misfit, Reason, ReasonV2, Workload, WorkloadId};
use cede_runtime::Handle;
use serde::{Deserialize, Serialize};

use tokio::time::Instant;

use crate::database::JobRow;
use crate::{Machine, Outcome, Restart};

/// How long an answer waits for the engine to have heard of a job or of its change.
pub const ENGINE_LAG: Duration = Duration::from_secs(5);

/// Slurm reads a bare number as megabytes, and cede as bytes.
const LEAST_LIKELY_MEMORY: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    pub message: String,
    pub fix: String,
}

/// `is_heard` says whether the engine has the job as it now is. An array's jobs are all alike.
pub async fn about(
    machine: &Machine,
    runtime: &Handle,
    row: &JobRow,
    is_heard: impl Fn(&Workload) -> bool,
) -> Option<Warning> {
    let id = row.job.submission.id();
    let is_it = |known: &Workload| known.sequence == row.number.unsigned_abs() && is_heard(known);
    let heard = runtime.wait_until(ENGINE_LAG, |engine, _| {
        engine.workload(&id).is_some_and(is_it)
    });
    // A short job may have come and gone between two looks at the engine.
    tokio::select! {
        () = heard => {}
        _ = machine.await_end(row.number, Instant::now() + ENGINE_LAG) => return None,
    }
    let reason = runtime.read(|engine, now| engine.lasting_reason(&id, now));
    let reason = reason.await.ok()??;
    let shown = &row.job.shown_id();
    Some(Warning {
        message: format!("{shown} can never start as it is. {}", in_words(&reason)),
        fix: fix(&reason, shown),
    })
}

/// What is probably a mistake in a new job, though the engine sees nothing in its way.
pub async fn about_terms(machine: &Machine, row: &JobRow) -> sqlx::Result<Vec<Warning>> {
    let (id, bytes) = (row.job.shown_id(), row.job.submission.memory_bytes);
    let mut found = Vec::new();
    if (1..LEAST_LIKELY_MEMORY).contains(&bytes) {
        found.push(Warning {
            message: format!("{id} asks for only {bytes} bytes of memory."),
            fix: "Give --memory a unit, like 16Gi or 16000Mi. A small m is a thousandth.".into(),
        });
    }
    for dependency in &row.job.after {
        let members = machine
            .database
            .family(dependency.family, &dependency.id)
            .await?;
        let has_failed = |one: &&JobRow| {
            one.outcome()
                .is_some_and(|outcome| outcome != Outcome::Succeeded)
        };
        let is_endless =
            |one: &JobRow| one.ending.is_none() && one.job.terms.restart == Some(Restart::Always);
        if let Some(failed) = members
            .iter()
            .find(has_failed)
            .filter(|_| dependency.must_succeed)
        {
            let failed = failed.job.submission.id();
            found.push(Warning {
                message: format!(
                    "{id} ends at once, since its dependency {failed} did not succeed."
                ),
                fix: format!("`cede resubmit {failed} {id}` runs both."),
            });
        } else if dependency.must_succeed && members.iter().any(is_endless) {
            found.push(Warning {
                message: format!(
                    "{id} can never start, since {} is restarted after every exit.",
                    dependency.id
                ),
                fix: "Submit it with --after-any, or its dependency with --restart on-failure."
                    .into(),
            });
        }
    }
    Ok(found)
}

fn in_words(reason: &ReasonV2) -> String {
    match &reason.reason {
        Reason::GpuTypeUnavailable { wanted, .. } => {
            format!(
                "This machine has too few GPUs of type {}.",
                wanted.join(" or ")
            )
        }
        _ => reason.to_string(),
    }
}

fn fix(reason: &ReasonV2, id: &WorkloadId) -> String {
    let again = |how: &str| format!("Cancel it with `cede cancel {id}`, and submit it with {how}.");
    match &reason.reason {
        Reason::NeverFits {
            misfit: Misfit::PodTooLarge {
                resource, largest, ..
            },
        } => match &**resource {
            CPU => again(&format!("--cpu {} or less", largest / 1000)),
            MEMORY => again(&format!("--memory {}Mi or less", largest >> 20)),
            _ => again(&format!("--gpus {largest} or less")),
        },
        Reason::NeverFits { .. } => again("fewer --gpus, or other --gpu-models or --topology"),
        Reason::GpuTypeUnavailable { .. } => again("--gpu-models that `cede cards` lists"),
        Reason::UnknownPriorityClass { .. } | Reason::PriorityNotAllowed { .. } => {
            format!(
                "{} `cede update {id} --priority CLASS` changes it.",
                reason.remedy()
            )
        }
        Reason::QuotaExhausted {
            bound: Bound::Quota { dimension, .. },
            ..
        } => again(&format!(
            "--preemptible true, or ask for a higher quota.{dimension}"
        )),
        _ => reason.remedy(),
    }
}
