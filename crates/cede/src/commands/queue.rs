//! The commands about workloads: `queue` and `why`, with `suspend` and `resume`.

use cede_engine::{Dimension, Phase, Span};
use cede_local::{FreezeNote, FrozenJob, HeldUp, LostFreeze};
use cede_runtime::StoreError;
use cede_web::wire::{Why, WhyReason, WhyV2, WorkloadRow, WorkloadRowV2};
use miette::{IntoDiagnostic, Result};
use serde::Serialize;
use serde_json::json;

use crate::client::{Client, workload_path};
use crate::output::{Output, fields, or_dash, plain, table_of};

/// The reason of a waiter that frozen jobs hold up.
const NO_ROOM: &str = "ClusterFull";

#[derive(clap::Args)]
pub struct Args {
    /// Only this project's.
    #[arg(short, long)]
    project: Option<String>,
    /// Only those that wait.
    #[arg(long)]
    waiting: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct One {
    /// `project/kind/name`, or less of it where that is enough.
    workload: String,
    #[command(flatten)]
    output: Output,
}

/// What the API says of a workload, and what only one machine can tell of freezing.
#[derive(Serialize)]
struct Shown<'a, T> {
    #[serde(flatten)]
    answer: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    frozen: Option<&'a FrozenJob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_freeze: Option<&'a LostFreeze>,
}

impl<'a, T> Shown<'a, T> {
    fn new(answer: &'a T, row: &WorkloadRow, freezing: &'a Freezing) -> Self {
        let frozen = freezing
            .frozen
            .iter()
            .find(|job| job.workload == row.view.workload);
        let frozen = frozen.filter(|_| row.view.phase == Phase::Suspended);
        let lost_freeze = freezing.note_on(row).and_then(|note| note.lost.as_ref());
        Self {
            answer,
            frozen,
            lost_freeze,
        }
    }

    fn phase(&self, phase: Phase) -> String {
        self.frozen
            .map_or_else(|| phase.to_string(), |_| "Frozen".into())
    }
}

/// What a one-machine server knows beyond the API. A cluster has none of it.
#[derive(Default)]
struct Freezing {
    frozen: Vec<FrozenJob>,
    notes: Vec<FreezeNote>,
}

impl Freezing {
    async fn of(client: &Client) -> Self {
        let Client::Machine(socket) = client else {
            return Self::default();
        };
        Self {
            frozen: super::jobs::frozen(socket).await,
            notes: super::jobs::freeze_notes(socket).await,
        }
    }

    /// The engine does not know whose memory is in a waiter's way, so its words are replaced.
    fn correct_row(&self, row: &mut WorkloadRow) -> Option<&HeldUp> {
        let held_up = self
            .note_on(row)?
            .held_up
            .as_ref()
            .filter(|_| row.reason.is_some())?;
        (row.reason, row.message) = (Some(NO_ROOM.into()), Some(held_up.message()));
        Some(held_up)
    }

    fn correct(&self, why: &mut Why) {
        if let Some(held_up) = self.correct_row(&mut why.row) {
            why.reasons = vec![WhyReason {
                reason: NO_ROOM.into(),
                message: held_up.message(),
                remedy: held_up.remedy(),
            }];
            why.expected = held_up.gives_way.as_ref().map(|(_, at)| *at);
        }
    }

    fn note_on(&self, row: &WorkloadRow) -> Option<&FreezeNote> {
        self.notes
            .iter()
            .find(|note| note.workload == row.view.workload)
    }
}

fn name(row: &WorkloadRow) -> String {
    row.replica.map_or_else(
        || row.view.workload.to_string(),
        |number| row.view.workload.replica(number).to_string(),
    )
}

pub async fn list(client: &Client, args: &Args) -> Result<()> {
    let query = json!({"project": args.project, "waiting": args.waiting.then_some(true)});
    let mut rows: Vec<WorkloadRowV2> = client.all("/workloads", query, usize::MAX).await?;
    let now: cede_engine::Time = jiff::Timestamp::now().into();
    let freezing = Freezing::of(client).await;
    for row in &mut rows {
        freezing.correct_row(&mut row.rounded);
    }
    let rows = Vec::from_iter(rows.iter().map(|row| Shown::new(row, row, &freezing)));
    let cells = |shown: &Shown<WorkloadRowV2>| {
        let row = shown.answer;
        let (view, age) = (
            &row.view,
            Span::secs((now - row.view.submitted).0.max(0) / 1000),
        );
        let preemptible = if view.preemptible { "yes" } else { "no" };
        [
            or_dash(row.place_in_line),
            name(row),
            view.owner.clone(),
            row.submitter.clone(),
            view.class.clone(),
            preemptible.into(),
            row.exact_gpus.to_string(),
            or_dash(row.inside_quota_of.as_ref()),
            shown.phase(view.phase),
            age.to_string(),
            row.reason.clone().unwrap_or_default(),
        ]
    };
    let any = |has: fn(&WorkloadRowV2) -> bool| rows.iter().any(|row| has(row.answer));
    let columns = [
        ("PLACE", true),
        ("WORKLOAD", true),
        ("OWNER", true),
        (
            "SUBMITTER",
            any(|row| !row.submitter.is_empty() && row.submitter != row.view.owner),
        ),
        ("PRIORITY", true),
        ("PREEMPTIBLE", true),
        ("GPUS", true),
        ("IN QUOTA OF", any(|row| row.borrows_inside().is_some())),
        ("PHASE", true),
        ("AGE", true),
        ("REASON", true),
    ];
    args.output.show(&rows, |rows| {
        table_of("Nothing waits or runs.", &columns, rows.iter().map(cells))
    })
}

pub async fn why(client: &Client, args: &One) -> Result<()> {
    let id = client.workload(&args.workload).await?;
    match (client.find::<WhyV2>(&workload_path(&id)).await?, client) {
        (Err(StoreError::NotFound(_)), Client::Machine(socket)) => {
            let status = super::jobs::status(socket, &id, 0)
                .await
                .into_diagnostic()?;
            args.output.show(&status, |status| {
                format!(
                    "{id} {}.",
                    status
                        .ending
                        .as_ref()
                        .map_or("has just been submitted".into(), ToString::to_string)
                )
            })
        }
        (why, _) => {
            let (mut why, freezing) = (why.into_diagnostic()?, Freezing::of(client).await);
            freezing.correct(&mut why.rounded);
            args.output
                .show(&Shown::new(&why, &why.row, &freezing), in_words)
        }
    }
}

fn in_words(shown: &Shown<WhyV2>) -> String {
    let (why, view) = (shown.answer, &shown.answer.row.view);
    let mut text = format!(
        "{} is {}",
        name(&why.row),
        shown.phase(view.phase).to_lowercase()
    );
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
    text + "\n"
        + &fields(
            known.chain(
                why.facts
                    .iter()
                    .chain(&why.declared)
                    .map(|fact| (&*fact.label, fact.value.clone())),
            ),
        )
}

pub async fn set_suspended(client: &Client, args: &One, suspended: bool) -> Result<()> {
    let (id, store) = (
        client.workload(&args.workload).await?.whole(),
        client.store(),
    );
    if suspended {
        store.suspend(&id)
    } else {
        store.resume(&id)
    }
    .await
    .into_diagnostic()?;
    args.output
        .show(&json!({"workload": id, "suspended": suspended}), |_| {
            format!("{id} {}", if suspended { "suspended" } else { "resumed" })
        })
}
