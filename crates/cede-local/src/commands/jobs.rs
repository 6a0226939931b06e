//! The routes that submit jobs, and that list, change and wait for a [`Selector`]'s.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use cede_api::keys;
use cede_engine::{Engine, Time, WorkloadId, listed};
use cede_runtime::{Handle, StoreError, User};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{Answer, LONGEST_WAIT, uninterrupted};
use crate::database::JobRow;
use crate::identity::{Access, Rights};
use crate::machine::unreadable;
use crate::submitting::Sender;
use crate::warnings::{self, ENGINE_LAG};
use crate::{Change, JobRecord, JobStatus, Machine, Outcome, Selector, SubmissionV2, Warning};

/// Most programs end within this of their SIGTERM.
const QUICK_STOP: Duration = Duration::from_secs(2);

/// The answer to a submission.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Accepted {
    /// For an array: its id, and the number of its first job.
    #[serde(flatten)]
    pub status: JobStatus,
    pub jobs: usize,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Resubmission {
    pub names: Vec<String>,
    /// For a job whose own environment is no longer kept.
    pub environment: BTreeMap<String, String>,
}

/// The answer to a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Changed {
    /// As they were before it.
    pub changed: Vec<JobRecord>,
    /// Those that it does not apply to.
    pub left: Vec<JobRecord>,
    pub warnings: Vec<Warning>,
}

impl Machine {
    fn records(&self, rights: &Rights, rows: Vec<JobRow>) -> Vec<JobRecord> {
        rows.into_iter()
            .map(|row| self.record(row, rights))
            .collect()
    }

    async fn accepted(&self, runtime: &Handle, rows: &[JobRow]) -> Accepted {
        let (first, workload) = (&rows[0], rows[0].job.shown_id());
        // The job is accepted, whether or not it can be looked over.
        let mut warnings = warnings::about_terms(self, first).await.unwrap_or_default();
        warnings.extend(warnings::about(self, runtime, first, |_| true).await);
        Accepted {
            status: JobStatus {
                workload,
                ..first.status()
            },
            jobs: rows.len(),
            warnings,
        }
    }
}

pub async fn submit(
    State(machine): State<Machine>,
    sender: Sender,
    Extension(runtime): Extension<Handle>,
    Extension(user): Extension<User>,
    Json(asked): Json<SubmissionV2>,
) -> Answer<Accepted> {
    uninterrupted(async move {
        let rows = machine.accept(asked, &sender, &user).await?;
        Ok(machine.accepted(&runtime, &rows).await)
    })
    .await
}

/// Those of the named jobs that are to run again: any that has ended, but of an array only those
/// that did not succeed, unless all did.
fn to_run_again(name: &str, mut rows: Vec<JobRow>) -> Result<Vec<JobRow>, StoreError> {
    let has_succeeded = |row: &JobRow| row.outcome() == Some(Outcome::Succeeded);
    if !rows.iter().all(has_succeeded) {
        rows.retain(|row| row.ending.is_some() && !has_succeeded(row));
    }
    if rows.is_empty() {
        return Err(StoreError::Conflict(format!(
            "{name} has not ended; `cede wait {name}` returns once it has"
        )));
    }
    Ok(rows)
}

pub async fn resubmit(
    State(machine): State<Machine>,
    sender: Sender,
    Extension(runtime): Extension<Handle>,
    Extension(user): Extension<User>,
    Json(asked): Json<Resubmission>,
) -> Answer<Vec<Accepted>> {
    uninterrupted(async move {
        let rights = machine.rights(&user).await?;
        let mut families = BTreeMap::<_, BTreeMap<_, _>>::new();
        for name in &asked.names {
            let selector = Selector { names: vec![name.clone()], ..Selector::default() };
            let rows = machine.select(&rights, Access::Manage, &selector).await?;
            for row in to_run_again(name, rows)? {
                families.entry(row.family).or_default().insert(row.number, row);
            }
        }
        let mut all = Vec::<Accepted>::new();
        // In the order of their first submission, so that a step comes after those that it needs.
        for rows in families.into_values() {
            let rows = rows.into_values().collect();
            let again = machine.accept_again(rows, &asked.environment, &sender, &rights);
            let (rows, has_own_shell) = again.await.map_err(|refusal| after_some(refusal, &all))?;
            let mut accepted = machine.accepted(&runtime, &rows).await;
            if !has_own_shell {
                accepted.warnings.push(Warning {
                    message: format!("The environment of {} is no longer kept, so it runs with this shell's.", accepted.status.workload),
                    fix: "If that is the wrong one, cancel it and submit it again from the right one.".into(),
                });
            }
            all.push(accepted);
        }
        Ok(all)
    })
    .await
}

/// A refusal that names what was submitted again before it.
fn after_some(refusal: StoreError, accepted: &[Accepted]) -> StoreError {
    match &Vec::from_iter(accepted.iter().map(|one| &one.status.workload))[..] {
        [] => refusal,
        ids => StoreError::Invalid(format!(
            "{refusal} (submitted again before that: {})",
            listed(ids)
        )),
    }
}

pub async fn list(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Json(selector): Json<Selector>,
) -> Answer<Vec<JobRecord>> {
    let rights = machine.rights(&user).await?;
    let rows = machine.select(&rights, Access::List, &selector).await?;
    Ok(Json(machine.records(&rights, rows)))
}

#[derive(Deserialize)]
pub struct Period {
    since: Time,
    until: Time,
}

pub async fn ended(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Query(Period { since, until }): Query<Period>,
) -> Answer<Vec<JobRecord>> {
    let rights = machine.rights(&user).await?;
    let rows = machine.database.ended_jobs(since, until).await;
    let mut rows = rows.map_err(unreadable)?;
    rows.retain(|row| rights.allow(Access::List, &row.job.submission.project, ""));
    Ok(Json(machine.records(&rights, rows)))
}

#[derive(Deserialize)]
pub struct Patience {
    /// In milliseconds.
    wait: u64,
}

/// Answers as soon as all the jobs have ended, or else after the wait.
pub async fn wait(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Query(patience): Query<Patience>,
    Json(selector): Json<Selector>,
) -> Answer<Vec<JobRecord>> {
    let deadline = Instant::now() + Duration::from_millis(patience.wait).min(LONGEST_WAIT);
    let rights = machine.rights(&user).await?;
    let mut rows = machine.select(&rights, Access::Read, &selector).await?;
    for row in rows.iter_mut().filter(|row| row.ending.is_none()) {
        if Instant::now() >= deadline {
            break;
        } else if let Some(later) = machine.await_end(row.number, deadline).await? {
            *row = later;
        }
    }
    Ok(Json(machine.records(&rights, rows)))
}

pub async fn change(
    State(machine): State<Machine>,
    Extension(runtime): Extension<Handle>,
    Extension(user): Extension<User>,
    Json((selector, change)): Json<(Selector, Change)>,
) -> Answer<Changed> {
    uninterrupted(async move {
        let rights = machine.rights(&user).await?;
        if let Change::Priority(class) = &change {
            must_exist(&runtime, class).await?;
        }
        let applies = |row: &JobRow| {
            let keeps_its_class =
                matches!(change, Change::Priority(_)) && row.standing.run.is_some();
            let is_as_good_as_ended = row.cancelled && change != Change::Cancel;
            row.ending.is_none() && !keeps_its_class && !is_as_good_as_ended
        };
        let rows = machine.select(&rights, Access::Manage, &selector).await?;
        let (changed, left): (Vec<_>, Vec<_>) = rows.into_iter().partition(applies);
        machine
            .change(&changed, change.clone(), Some(&user.name))
            .await?;
        let warnings = match &change {
            Change::Cancel => {
                follow_cancellation(&machine, &changed).await?;
                Vec::new()
            }
            Change::Suspend | Change::Resume => {
                follow_suspension(&runtime, &user, &changed, change == Change::Suspend).await;
                Vec::new()
            }
            Change::Priority(class) => follow_priority(&machine, &runtime, &changed, class).await,
        };
        let [changed, left] = [changed, left].map(|rows| machine.records(&rights, rows));
        Ok(Changed {
            changed,
            left,
            warnings,
        })
    })
    .await
}

async fn must_exist(runtime: &Handle, class: &str) -> Result<(), StoreError> {
    let classes = runtime.read(|engine, _| engine.classes()).await;
    let classes = classes.map_err(|fault| StoreError::Unavailable(fault.to_string()))?;
    let names = Vec::from_iter(classes.into_iter().map(|one| one.name));
    if !names.iter().any(|name| name == class) {
        return Err(StoreError::Invalid(format!(
            "--priority: there is no such class; use one of {}",
            names.join(", ")
        )));
    }
    Ok(())
}

/// Waits briefly for the jobs to go, so that a script can use their names again at once.
async fn follow_cancellation(machine: &Machine, rows: &[JobRow]) -> Result<(), StoreError> {
    let deadline = Instant::now() + QUICK_STOP;
    // Those that do not run all end together.
    let running = rows.iter().filter(|row| row.standing.run.is_some());
    for row in running.chain(rows.last()) {
        machine.await_end(row.number, deadline).await?;
    }
    Ok(())
}

/// Puts it on the audit log, and waits until the queue would show it.
async fn follow_suspension(runtime: &Handle, user: &User, rows: &[JobRow], suspended: bool) {
    let ids: Vec<WorkloadId> = rows.iter().map(|row| row.job.submission.id()).collect();
    // Several jobs of an array are one entry, under the array's id.
    for jobs in rows.chunk_by(|one, next| one.family == next.family) {
        let id = match jobs {
            [one] => one.job.submission.id(),
            _ => jobs[0].job.shown_id(),
        };
        runtime.record_suspension(&user.name, &id, suspended);
    }
    let is_shown = |engine: &Engine, _| {
        ids.iter()
            .all(|id| engine.needs_resuming(id) != Some(!suspended))
    };
    runtime.wait_until(ENGINE_LAG, is_shown).await;
}

async fn follow_priority(
    machine: &Machine,
    runtime: &Handle,
    rows: &[JobRow],
    class: &String,
) -> Vec<Warning> {
    let (mut families, mut found) = (BTreeSet::new(), Vec::new());
    for row in rows.iter().filter(|row| families.insert(row.family)) {
        let has_class =
            |heard: &cede_engine::Workload| heard.labels.get(keys::PRIORITY_CLASS) == Some(class);
        found.extend(warnings::about(machine, runtime, row, has_class).await);
    }
    found
}

pub async fn default_project(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
) -> Answer<String> {
    Ok(Json(machine.default_project(&user.name).await?))
}

pub async fn set_default_project(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Json(project): Json<String>,
) -> Answer<String> {
    let rights = machine.rights(&user).await?;
    machine.set_default_project(&rights, &project).await?;
    Ok(Json(project))
}
