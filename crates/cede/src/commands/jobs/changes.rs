//! `cede cancel`, `cede update`, `cede suspend` and `cede resume`.

use std::collections::BTreeSet;

use cede_engine::{Phase, WorkloadId, listed};
use cede_local::{Change, Changed, JobRecord};
use cede_web::wire::WorkloadRow;
use miette::{IntoDiagnostic, Result, WrapErr, bail};
use serde_json::{Value, json};

use super::which::{StateFlag, check_mine};
use super::{Which, warn, words};
use crate::client::{Client, Socket};
use crate::output::plain;

async fn change(socket: &Socket, which: &Which, change: Change) -> Result<Changed> {
    let asked = (which.selector(), change);
    let done: Changed = socket
        .post("/selection/change", &asked)
        .await
        .into_diagnostic()?;
    warn(&done.warnings);
    // A name may have meant a colleague's job where the user expected their own.
    let others = BTreeSet::from_iter(
        done.changed
            .iter()
            .filter(|job| !job.is_mine)
            .map(|job| &job.submitter),
    );
    if !others.is_empty() {
        eprintln!(
            "note: that includes work of {}",
            plain(&listed(&Vec::from_iter(others)))
        );
    }
    Ok(done)
}

/// Why a change does not apply to a job.
fn why_left(job: &JobRecord) -> String {
    match &job.outcome {
        Some(outcome) => format!("had ended: it {outcome}"),
        None if let Some(why) = &job.stopping => format!("is being {why}"),
        None => "is running, and keeps its class while it does".into(),
    }
}

/// A line for each job or array, in which `verb` says what was done.
fn lines(done: &Changed, verb: &str) -> Vec<String> {
    let changed = words::by_array(&done.changed, |_| verb.into(), |_| verb.into());
    let state = |job: &JobRecord| {
        job.outcome
            .as_ref()
            .map_or("running", |_| "had ended")
            .into()
    };
    [changed, words::by_array(&done.left, why_left, state)].concat()
}

pub async fn cancel(socket: &Socket, which: &Which) -> Result<()> {
    let done = change(socket, which, Change::Cancel).await?;
    let all = Vec::from_iter(done.changed.iter().chain(&done.left));
    which.show(
        which.is_one_job(all.iter().copied()),
        &all,
        &lines(&done, "cancelled"),
    )
}

/// It is an error if the change applies to none of the jobs that were named.
fn show_change(
    which: &Which,
    done: &Changed,
    verb: &str,
    answer: impl Fn(&WorkloadId) -> Value,
) -> Result<()> {
    let lines = lines(done, verb);
    if done.changed.is_empty() && !done.left.is_empty() && !which.names.is_empty() {
        bail!("{}", lines.join("; "));
    }
    let answers = Vec::from_iter(done.changed.iter().map(|job| answer(&job.workload)));
    which.show(which.is_one_job(&done.changed), &answers, &lines)
}

pub async fn set_priority(socket: &Socket, which: &Which, class: String) -> Result<()> {
    let done = change(socket, which, Change::Priority(class.clone())).await?;
    let answer = |id: &WorkloadId| json!({"workload": id, "priority": class});
    show_change(which, &done, &format!("set to priority {class}"), answer)
}

pub async fn set_suspended(client: &Client, which: &Which, suspended: bool) -> Result<()> {
    let (asked, verb) = if suspended {
        (Change::Suspend, "suspended")
    } else {
        (Change::Resume, "resumed")
    };
    let answer = |id: &WorkloadId| json!({"workload": id, "suspended": suspended});
    if let Client::Machine(socket) = client {
        return show_change(which, &change(socket, which, asked).await?, verb, answer);
    }
    let (ids, store) = (on_a_cluster(client, which).await?, client.store());
    for (before, id) in ids.iter().enumerate() {
        let outcome = if suspended {
            store.suspend(id)
        } else {
            store.resume(id)
        };
        let outcome = outcome.await.into_diagnostic();
        match before {
            0 => outcome?,
            _ => outcome.wrap_err_with(|| {
                format!("{before} were {verb}, but not {id} and those after it")
            })?,
        }
    }
    let lines = Vec::from_iter(ids.iter().map(|id| plain(&format!("{id} {verb}"))));
    which.show(
        which.is_one_name(),
        &Vec::from_iter(ids.iter().map(answer)),
        &lines,
    )
}

async fn on_a_cluster(client: &Client, which: &Which) -> Result<BTreeSet<WorkloadId>> {
    check_mine(which.mine, client)?;
    let mut named = BTreeSet::new();
    for name in &which.names {
        named.insert(client.workload(name).await?.whole());
    }
    if which.project.is_none() && which.state.is_none() {
        return Ok(named);
    }
    let query = json!({"project": which.project});
    let rows: Vec<WorkloadRow> = client.all("/workloads", query, usize::MAX).await?;
    let is_meant = |row: &WorkloadRow| {
        let waits = matches!(row.view.phase, Phase::Waiting | Phase::Suspended);
        let stays_out = matches!(row.reason.as_deref(), Some("Parked" | "SuspendedByOwner"));
        let is_in_state = which.state.is_none_or(|state| match state {
            StateFlag::Waiting => waits && !stays_out,
            StateFlag::Running => !waits,
            StateFlag::Suspended => stays_out,
        });
        is_in_state && (named.is_empty() || named.contains(&row.view.workload))
    };
    Ok(rows
        .into_iter()
        .filter(is_meant)
        .map(|row| row.view.workload)
        .collect())
}
