//! Jobs that have ended, and how they did.

use std::time::Duration;

use cede_history::{EndedJob, JobEnding, RunLimit};
use maud::{Markup, html};
use tokio::time::timeout;

use crate::Problem;
use crate::clusters::Cluster;
use crate::console::widgets::{badge, or_dash, panel, seconds, sentence, table, time, workload};
use crate::wire::{JobsQueryV2, Page};

const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// For a page that has more to show, and must not wait for a database that is away.
pub async fn if_quick(cluster: &Cluster, query: &JobsQueryV2) -> Result<Page<EndedJob>, Problem> {
    let found = timeout(LONGEST_WAIT, cluster.query("/jobs", query)).await;
    found.unwrap_or_else(|_| Err(Problem::unavailable("the history does not answer in time")))
}

/// With no jobs it says `empty`.
pub fn rows(cluster: &Cluster, found: &Result<Page<EndedJob>, Problem>, empty: &str) -> Markup {
    let row = |ended: &EndedJob| {
        let job = &ended.job;
        html! {
            td { (workload(cluster, &job.name)) small { (job.owner) } }
            td { (badge(in_a_word(ended.ending))) small { (particulars(ended)) } }
            td { (time(job.ended)) }
            td { (seconds(job.duration)) }
            td { (job.gpus) }
            td { (job.interruptions) }
        }
    };
    let heads = [
        "Job",
        "Outcome",
        "Ended",
        "Time run",
        "GPUs",
        "Interruptions",
    ];
    match found {
        Ok(page) => table(&heads, page.items.iter().map(row), empty),
        Err(problem) => {
            html! { p.notice { "Ended jobs cannot be shown. " (sentence(problem.message())) } }
        }
    }
}

pub fn one(ended: &EndedJob) -> Markup {
    let job = &ended.job;
    html! {
        div.actions.spaced { (badge(in_a_word(ended.ending))) span { (particulars(ended)) } }
        (panel("It has ended", html! { dl {
            dt { "Ended" } dd { (time(job.ended)) }
            dt { "Submitted" } dd { (time(job.submit_time)) }
            dt { "Time run" } dd { (seconds(job.duration)) @if job.interruptions > 0 { ", not counting the work that it lost" } }
            dt { "Owner" } dd { (job.owner) }
            @if !ended.submitter.is_empty() { dt { "Submitter" } dd { (ended.submitter) } }
            dt { "Priority" } dd { (job.priority) " (" (or_dash(job.priority_value)) ")" }
            dt { "GPUs" } dd { (job.gpus) }
            dt { "Interruptions" } dd { (job.interruptions) }
        } }))
    }
}

const fn in_a_word(ending: JobEnding) -> &'static str {
    match ending {
        JobEnding::Succeeded => "Succeeded",
        JobEnding::Failed => "Failed",
        JobEnding::NeverRan => "Never ran",
        JobEnding::DeletedWhileRunning
        | JobEnding::DeletedWhilePreempted
        | JobEnding::DeletedWhileWaiting => "Cut short",
        _ => "Ended",
    }
}

fn particulars(ended: &EndedJob) -> String {
    let words = match (ended.ending, ended.limit_reached) {
        (_, Some(RunLimit::Time)) => "It reached its time limit.",
        (_, Some(RunLimit::Memory)) => "It ran out of memory.",
        (JobEnding::Succeeded | JobEnding::Failed, _) => "",
        (JobEnding::NeverRan, _) => "It was cancelled, or a dependency failed.",
        (JobEnding::DeletedWhileRunning, _) => "It was deleted or cancelled while it ran.",
        (JobEnding::DeletedWhilePreempted, _) => "It was preempted, and never ran again.",
        (JobEnding::DeletedWhileWaiting, _) => "It was deleted or cancelled after a stop.",
        _ => "cede was not told how.",
    };
    match ended.exit_code {
        Some(code) => format!("{words} Exit code {code}.").trim_start().into(),
        None => words.into(),
    }
}
