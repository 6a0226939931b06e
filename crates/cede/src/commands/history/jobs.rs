//! `cede history`.

use std::collections::BTreeMap;

use cede_engine::{Span, Time, WorkloadId};
use cede_history::{EndedJob, PastJob};
use cede_local::JobRecord;
use cede_web::spreadsheet::{cell, csv};
use miette::Result;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::{Period, fates_in_words};
use crate::client::{Client, with_query};
use crate::commands::jobs::words::Cells;
use crate::output::{or_dash, seconds, table_of};

/// More than the history and the data directory can differ on when a job ended.
const CLOCK_MARGIN: Span = Span::minutes(1);

#[derive(clap::Args)]
pub struct Jobs {
    #[command(flatten)]
    period: Period,
    /// On one machine, also show each job's whole command, its directory and its log file.
    #[arg(short, long)]
    wide: bool,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    ended: EndedJob,
    /// What only a one-machine server knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<JobRecord>,
}

/// By each job's id and the time of its submission.
async fn details(client: &Client, jobs: &[EndedJob]) -> BTreeMap<(WorkloadId, Time), JobRecord> {
    let (Client::Machine(socket), Some(last), Some(first)) = (client, jobs.first(), jobs.last())
    else {
        return BTreeMap::new();
    };
    let period =
        json!({"since": first.job.ended - CLOCK_MARGIN, "until": last.job.ended + CLOCK_MARGIN});
    let path = with_query("/ended", &period);
    // A server of an earlier release has none.
    let all: Vec<JobRecord> = socket
        .local(Method::GET, &path, None)
        .await
        .unwrap_or_default();
    all.into_iter()
        .map(|job| ((job.workload.clone(), job.submitted), job))
        .collect()
}

pub async fn jobs(client: &Client, args: &Jobs) -> Result<()> {
    let query = args.period.filter.query();
    let jobs: Vec<EndedJob> = client.all("/jobs", query, usize::MAX).await?;
    let mut known = details(client, &jobs).await;
    let jobs = Vec::from_iter(jobs.into_iter().map(|ended| Shown {
        details: known.remove(&(ended.job.name.clone(), ended.job.submit_time)),
        ended,
    }));
    // A job that had no GPUs, or that lost all of its work, gives a replay nothing to run.
    let past = jobs.iter().rev().map(|shown| &shown.ended.job);
    let replayable = past.filter(|job| job.gpus > 0 && job.duration > 0.0);
    let as_trace = || csv(cede_sim::JOB_COLUMNS, replayable.map(trace_row));
    args.period
        .show(&jobs, || table(&jobs, args.wide), as_trace)
}

fn table(jobs: &[Shown], wide: bool) -> String {
    let row = |Shown { ended, details }: &Shown| {
        let (job, details) = (&ended.job, details.as_ref());
        let outcome = details.and_then(|one| one.outcome.as_ref());
        let cells = Cells::of(details, wide);
        [
            job.name.to_string(),
            job.owner.clone(),
            job.priority.clone(),
            job.gpus.to_string(),
            job.ended.to_string(),
            cells.ran.unwrap_or_else(|| seconds(job.duration)),
            job.interruptions.to_string(),
            outcome.map_or_else(|| ended.ending.to_string(), |one| one.in_short().into()),
            or_dash(outcome.and_then(|one| one.exit_code())),
            or_dash(details.map(|one| one.restarts)),
            fates_in_words(&ended.fates),
            cells.cards,
            cells.command,
            cells.directory,
            cells.log,
        ]
    };
    let details = || jobs.iter().flat_map(|job| &job.details);
    let is_local = details().next().is_some();
    let columns = [
        ("JOB", true),
        ("OWNER", true),
        ("PRIORITY", true),
        ("GPUS", true),
        ("ENDED", true),
        ("RAN", true),
        ("INTERRUPTIONS", true),
        ("OUTCOME", true),
        ("EXIT", is_local),
        ("RETRIES", details().any(|job| job.restarts > 0)),
        ("FATES", jobs.iter().any(|job| !job.ended.fates.is_empty())),
        ("CARDS", is_local),
        ("COMMAND", is_local),
        ("DIRECTORY", is_local && wide),
        ("LOG", is_local && wide),
    ];
    table_of("No job has ended.", &columns, jobs.iter().map(row))
}

fn trace_row(job: &PastJob) -> [String; 12] {
    let [interval, save, restore, expected] = [
        job.checkpoint_interval,
        job.checkpoint_time,
        job.restore_time,
        job.expected_runtime,
    ]
    .map(cell);
    let (name, submitted) = (
        job.name.to_string(),
        job.submit_time.timestamp().to_string(),
    );
    [
        name,
        job.project.clone(),
        submitted,
        job.duration.to_string(),
        job.gpus.to_string(),
        job.priority.clone(),
        cell(job.priority_value),
        job.preemptible.to_string(),
        interval,
        save,
        restore,
        expected,
    ]
}
