//! `cede why`.

use cede_engine::{Dimension, Situation, WorkloadId};
use cede_local::{JobRecord, State};
use cede_runtime::StoreError;
use cede_web::wire::WhyV2;
use miette::{IntoDiagnostic, Result};

use super::jobs::{self, words};
use super::shown::{Local, Shown, name};
use crate::client::{Client, workload_path};
use crate::output::{Output, fields, or_dash, plain};

#[derive(clap::Args)]
pub struct Args {
    /// `project/kind/name`, or less of it where that is enough.
    workload: String,
    #[command(flatten)]
    output: Output,
}

pub async fn run(client: &Client, args: &Args) -> Result<()> {
    if let Client::Machine(socket) = client {
        match jobs::list(socket, &jobs::named(&args.workload)).await {
            // A server of an earlier release lacks that route, and its API may know the job.
            Err(StoreError::NotFound(_)) => {}
            found => return on_one_machine(client, &found.into_diagnostic()?, args).await,
        }
    }
    let id = client.workload(&args.workload).await?;
    explain(client, &id, Local::default(), &args.output, "")
        .await?
        .into_diagnostic()
}

/// An array is explained by its first job that waits, or else by the first of what is left.
async fn on_one_machine(client: &Client, all: &[JobRecord], args: &Args) -> Result<()> {
    let heading = match all.first().and_then(|first| first.element.as_ref()) {
        Some(element) if all.len() > 1 => {
            format!("Array {}: {}.\n\n", element.array, words::tally(all))
        }
        _ => String::new(),
    };
    let telling = |job: &&JobRecord| {
        let has_succeeded = job
            .ending
            .as_ref()
            .is_some_and(|ending| ending.exit_code == Some(0));
        (
            job.state != Some(State::Waiting),
            job.state.is_none(),
            has_succeeded,
        )
    };
    let Some(job) = all.iter().min_by_key(telling) else {
        miette::bail!("there is no job {}", args.workload);
    };
    if job.ending.is_none() {
        let local = Local::of(client, vec![job.clone()]).await;
        match explain(client, &job.workload, local, &args.output, &heading).await? {
            Err(StoreError::NotFound(_)) => {}
            shown => return shown.into_diagnostic(),
        }
    }
    args.output.show(job, |job| {
        let state = job.outcome.as_ref().map_or(
            "has just been submitted, or has just ended".into(),
            ToString::to_string,
        );
        let ended = job
            .ending
            .iter()
            .map(|ending| ("Ended", ending.at.to_string()));
        let interruptions = ("Interruptions", job.interruptions.to_string());
        let known = ended.chain(words::fields(job)).chain([interruptions]);
        format!(
            "{heading}{}.\n\n{}",
            plain(&format!("{} {state}", job.workload)),
            fields(known)
        )
    })
}

/// The inner error is the server's refusal.
async fn explain(
    client: &Client,
    id: &WorkloadId,
    local: Local,
    output: &Output,
    heading: &str,
) -> Result<Result<(), StoreError>> {
    let mut why = match client.find::<WhyV2>(&workload_path(id)).await? {
        Ok(why) => why,
        Err(refusal) => return Ok(Err(refusal)),
    };
    local.correct(&mut why.rounded);
    let shown = Shown::new(&why, &why.row, &local);
    output
        .show(&shown, |shown| heading.to_owned() + &in_words(shown))
        .map(Ok)
}

fn in_words(shown: &Shown<WhyV2>) -> String {
    let (why, view) = (shown.answer, &shown.answer.row.view);
    // The phase tells these apart only by whether they have run.
    let state = match why.situation.filter(|_| shown.frozen.is_none()) {
        Some(
            one @ (Situation::Waiting
            | Situation::Preempted
            | Situation::Parked
            | Situation::Suspended),
        ) => one.to_string(),
        _ => shown.phase(view.phase),
    };
    let mut text = format!("{} is {}", name(&why.row), state.to_lowercase());
    text += &if view.nodes.is_empty() {
        ".\n".into()
    } else {
        format!(" on {}.\n", cede_engine::listed(&view.nodes))
    };
    for (at, reason) in why.reasons.iter().enumerate() {
        text += &format!(
            "\n{}{}: {}\n  {}\n",
            if at == 0 { "" } else { "Also " },
            reason.reason,
            plain(&reason.message),
            plain(&reason.remedy)
        );
    }
    let verified = if view.checkpoint_verified {
        ""
    } else {
        " (unverified)"
    };
    let known = [
        (
            "Place in line",
            why.row.place_in_line.map(|place| place.to_string()),
        ),
        ("Expected by", why.expected.map(|at| at.to_string())),
        (
            "Frozen",
            shown.frozen.map(|job| {
                let kept = Dimension::Memory.show(job.memory_bytes);
                format!("since {}, keeping {kept}", job.since)
            }),
        ),
        (
            "Thaws only on cards",
            (shown.frozen.map(|job| job.needs_cards.join(", "))).filter(|cards| !cards.is_empty()),
        ),
        (
            "Freeze lost",
            shown
                .lost_freeze
                .map(|lost| format!("at {}, {lost}", lost.at)),
        ),
        ("Owner", Some(view.owner.clone())),
        (
            "Submitter",
            Some(why.submitter.clone()).filter(|name| !name.is_empty()),
        ),
        (
            "Priority",
            Some(format!("{} ({})", view.class, or_dash(view.priority))),
        ),
        (
            "Preemptible",
            Some(if view.preemptible { "yes" } else { "no" }.into()),
        ),
        (
            "Quota",
            Some(match why.borrows_inside() {
                Some(tenant) => format!("borrowed, inside that of tenant {tenant}"),
                None if view.inside_quota => "inside its project's".into(),
                None => "borrowed".into(),
            }),
        ),
        ("Interruptions", Some(view.interruptions.to_string())),
        (
            "Last checkpoint",
            view.last_checkpoint.map(|at| format!("{at}{verified}")),
        ),
        (
            "Asked to save by",
            why.save_deadline.map(|at| at.to_string()),
        ),
        ("A stop now costs", view.cost.map(|cost| cost.to_string())),
        (
            "Idle timer ends",
            view.idle
                .as_ref()
                .and_then(|idle| idle.deadline)
                .map(|at| at.to_string()),
        ),
    ];
    let known = known
        .into_iter()
        .filter_map(|(label, value)| Some((label, value?)));
    let known = Vec::from_iter(known.chain(shown.details.into_iter().flat_map(words::fields)));
    text + "\n"
        + &fields(
            known.into_iter().chain(
                why.facts
                    .iter()
                    .chain(&why.declared)
                    .map(|fact| (&*fact.label, fact.value.clone())),
            ),
        )
}
