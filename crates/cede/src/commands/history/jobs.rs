//! `cede history`.

use std::collections::BTreeMap;

use cede_engine::{Span, Time, WorkloadId};
use cede_history::{EndedJob, PastJob};
use cede_local::{JobRecord, Outcome};
use cede_web::spreadsheet::{cell, csv};
use miette::Result;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::{Period, fates_in_words};
use crate::client::{Client, with_query};
use crate::commands::jobs::Listing;
use crate::commands::jobs::words::{Cells, grouped, in_seconds};
use crate::output::{or_dash, seconds, table_that_fits};

/// More than the history and the data directory can differ on when a job ended.
const CLOCK_MARGIN: Span = Span::minutes(1);

/// In the order in which a narrow terminal goes without them.
const SPARE_COLUMNS: [&str; 9] = [
    "PRIORITY",
    "FATES",
    "INTERRUPTIONS",
    "RETRIES",
    "COMMAND",
    "CARDS",
    "GPUS",
    "OWNER",
    "ENDED",
];

#[derive(clap::Args)]
pub struct Jobs {
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    listing: Listing,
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
    args.listing.check(client)?;
    let query = args.period.filter.query();
    let jobs: Vec<EndedJob> = client.all("/jobs", query, usize::MAX).await?;
    let mut known = details(client, &jobs).await;
    let mut jobs = Vec::from_iter(jobs.into_iter().map(|ended| Shown {
        details: known.remove(&(ended.job.name.clone(), ended.job.submit_time)),
        ended,
    }));
    jobs.retain(|job| !args.listing.mine || job.details.as_ref().is_some_and(|one| one.is_mine));
    // A job that had no GPUs, or that lost all of its work, gives a replay nothing to run.
    let past = jobs.iter().rev().map(|shown| &shown.ended.job);
    let replayable = past.filter(|job| job.gpus > 0 && job.duration > 0.0);
    let as_trace = || csv(cede_sim::JOB_COLUMNS, replayable.map(trace_row));
    args.period.show(&jobs, || table(&jobs, args), as_trace)
}

/// The array with whose like jobs this one shares a row. One that went wrong has its own.
fn shared_row(job: &Shown) -> Option<(&WorkloadId, Time, &'static str)> {
    let details = job.details.as_ref()?;
    let (array, outcome) = (&details.element.as_ref()?.array, details.outcome.as_ref()?);
    let is_uneventful = matches!(
        outcome,
        Outcome::Succeeded | Outcome::Cancelled | Outcome::DependencyFailed { .. }
    );
    is_uneventful.then(|| (array, details.submitted, outcome.in_short()))
}

fn table(jobs: &[Shown], args: &Jobs) -> String {
    let wide = args.listing.wide;
    let row = |group: &Vec<&Shown>| {
        let (ended, details) = (&group[0].ended, group[0].details.as_ref());
        let job = &ended.job;
        let outcome = details.and_then(|one| one.outcome.as_ref());
        let (name, ran, cells) = match shared_row(group[0]).filter(|_| group.len() > 1) {
            Some((array, ..)) => {
                let all = Vec::from_iter(group.iter().flat_map(|one| &one.details));
                let ran = all
                    .iter()
                    .flat_map(|one| one.ran)
                    .fold(Span::ZERO, |sum, ran| sum + ran);
                (
                    format!("{array} ×{}", group.len()),
                    in_seconds(ran),
                    Cells::of_array(&all, wide),
                )
            }
            None => (
                job.name.to_string(),
                seconds(job.duration),
                Cells::of(details, wide),
            ),
        };
        let interruptions: u32 = group.iter().map(|one| one.ended.job.interruptions).sum();
        let retries: u32 = group
            .iter()
            .flat_map(|one| &one.details)
            .map(|one| one.restarts)
            .sum();
        [
            name,
            job.owner.clone(),
            job.priority.clone(),
            job.gpus.to_string(),
            job.ended.to_string(),
            cells.ran.unwrap_or(ran),
            interruptions.to_string(),
            outcome.map_or_else(|| ended.ending.to_string(), |one| one.in_short().into()),
            or_dash(outcome.and_then(|one| one.exit_code())),
            retries.to_string(),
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
    let groups = grouped(jobs, |job| shared_row(job).filter(|_| !args.listing.expand));
    let spare = if wide { &[][..] } else { &SPARE_COLUMNS };
    table_that_fits("No job has ended.", &columns, spare, groups.iter().map(row))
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
