//! The commands that show the present: `queue`, `why`, `projects` and `capacity`, with `suspend`
//! and `resume`.

use cede_engine::{Dimension, Figures, NodeView, Phase, ProjectView, Rations, Span};
use cede_local::{FreezeNote, FrozenJob, HeldUp, LostFreeze};
use cede_runtime::StoreError;
use cede_web::wire::{CapacityTotals, Why, WhyReason, WorkloadRow};
use miette::{IntoDiagnostic, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::client::{Client, with_query, workload_path};
use crate::output::{Output, fields, or_dash, plain, table, table_or};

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

#[derive(clap::Args)]
pub struct Capacity {
    /// The shape that `deployable` counts for: this many GPUs on one node.
    #[arg(long, alias = "gpus-per-pod", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    gpus_per_node: u64,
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
    let mut rows: Vec<WorkloadRow> = client.all("/workloads", query, usize::MAX).await?;
    let now: cede_engine::Time = jiff::Timestamp::now().into();
    let freezing = Freezing::of(client).await;
    for row in &mut rows {
        freezing.correct_row(row);
    }
    let rows = Vec::from_iter(rows.iter().map(|row| Shown::new(row, row, &freezing)));
    let cells = |shown: &Shown<WorkloadRow>| {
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
            view.class.clone(),
            preemptible.into(),
            view.gpus.to_string(),
            shown.phase(view.phase),
            age.to_string(),
            row.reason.clone().unwrap_or_default(),
        ]
    };
    let header = [
        "PLACE",
        "WORKLOAD",
        "OWNER",
        "PRIORITY",
        "PREEMPTIBLE",
        "GPUS",
        "PHASE",
        "AGE",
        "REASON",
    ];
    args.output.show(&rows, |rows| {
        table_or("Nothing waits or runs.", &header, rows.iter().map(cells))
    })
}

pub async fn why(client: &Client, args: &One) -> Result<()> {
    let id = client.workload(&args.workload).await?;
    match (client.find::<Why>(&workload_path(&id)).await?, client) {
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
            freezing.correct(&mut why);
            args.output
                .show(&Shown::new(&why, &why.row, &freezing), in_words)
        }
    }
}

fn in_words(shown: &Shown<Why>) -> String {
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
            "Priority",
            Some(format!("{} ({})", view.class, or_dash(view.priority))),
        ),
        (
            "Preemptible",
            Some(if view.preemptible { "yes" } else { "no" }.into()),
        ),
        (
            "Quota",
            Some(
                if view.inside_quota {
                    "inside its project's"
                } else {
                    "borrowed"
                }
                .into(),
            ),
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

pub async fn projects(client: &Client, output: &Output) -> Result<()> {
    let projects: Vec<Value> = client.all("/projects", json!({}), usize::MAX).await?;
    output.show(&projects, |projects| {
        let views: Vec<ProjectView> = projects
            .iter()
            .filter_map(|project| serde_json::from_value(project["status"].clone()).ok())
            .collect();
        let gpus = |rations: &Rations| rations.get(&Dimension::Gpus).copied();
        let cells = |view: &ProjectView| {
            let month = view.month_budget.map_or_else(
                || view.month_used.to_string(),
                |budget| format!("{} of {budget}", view.month_used),
            );
            let [quota, used, borrowed] = [&view.quota, &view.used, &view.borrowed]
                .map(|rations| gpus(rations).unwrap_or(0).to_string());
            [
                view.name.clone(),
                quota,
                or_dash(gpus(&view.limit)),
                used,
                borrowed,
                view.running.to_string(),
                view.waiting.to_string(),
                month,
            ]
        };
        let warnings = views.iter().flat_map(|view| {
            view.warnings
                .iter()
                .map(|warning| format!("\nwarning: {}: {}", view.name, plain(warning)))
        });
        let header = [
            "PROJECT",
            "GPU QUOTA",
            "LIMIT",
            "USED",
            "BORROWED",
            "RUNNING",
            "WAITING",
            "THIS MONTH",
        ];
        table_or(
            "There are no projects. Create one with `cede apply`.",
            &header,
            views.iter().map(cells),
        ) + &warnings.collect::<String>()
    })
}

pub async fn capacity(client: &Client, args: &Capacity) -> Result<()> {
    let query = json!({"gpus_per_pod": args.gpus_per_node});
    let totals: CapacityTotals = client.get(&with_query("/capacity", &query)).await?;
    let nodes: Vec<NodeView> = client.all("/nodes", query, usize::MAX).await?;
    let mut all = json!(totals);
    all["nodes"] = json!(nodes);
    let section = |title: &str, rows: Vec<(&str, &Figures)>| {
        let cells = |(name, f): (&str, &Figures)| {
            let figures = [
                f.installed,
                f.healthy,
                f.allocated,
                f.reserved,
                f.reserved_unused,
                f.free,
                f.deployable,
            ];
            std::iter::once(name.to_owned()).chain(figures.map(|figure| figure.to_string()))
        };
        table(
            &[
                title,
                "INSTALLED",
                "HEALTHY",
                "ALLOCATED",
                "RESERVED",
                "UNUSED",
                "FREE",
                "DEPLOYABLE",
            ],
            rows.into_iter().map(cells),
        ) + "\n\n"
    };
    args.output.show(&all, |_| {
        let set_aside = nodes.iter().filter_map(|node| {
            Some(format!(
                "{} takes no new GPU work: {}.\n",
                node.name,
                plain(node.set_aside.as_ref()?)
            ))
        });
        section(
            "MODEL",
            totals
                .by_model
                .iter()
                .map(|(model, figures)| (&**model, figures))
                .chain([("all", &totals.total)])
                .collect(),
        ) + &section(
            "NODE",
            nodes
                .iter()
                .map(|node| (&*node.name, &node.figures))
                .collect(),
        ) + &section(
            "PROJECT",
            totals
                .by_project
                .iter()
                .map(|(project, figures)| (&**project, figures))
                .collect(),
        ) + "For a project, INSTALLED is its quota.\n"
            + &set_aside.collect::<String>()
    })
}
