//! The commands that show the past: `preemptions`, `report`, `idle`, `history` and `audit`.

use cede_history::{
    AuditEntry, ClosedGpus, EndedJob, FullReport, IdleReport, NEVER_RESUMED, PastJob,
    ProjectReport, Record, Withdrawals,
};
use cede_web::spreadsheet::{audit_csv, cell, csv};
use miette::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::client::{Client, escaped, with_query};
use crate::output::{self, Output, fields, gpu_time, or_dash, seconds, table, table_or};

#[derive(clap::Args)]
pub struct Filter {
    /// Only this project's.
    #[arg(short, long)]
    project: Option<String>,
    /// A time in RFC 3339, a date in UTC, or how long ago, such as 7d.
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Like --since.
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
}

impl Filter {
    fn query(&self) -> Value {
        json!({"project": self.project, "since": self.since, "until": self.until})
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

#[derive(clap::Args)]
pub struct Period {
    #[command(flatten)]
    filter: Filter,
    /// Tables for people, JSON for scripts, or CSV for spreadsheets.
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

impl Period {
    fn show<T: Serialize>(
        &self,
        value: &T,
        in_words: impl FnOnce() -> String,
        as_csv: impl FnOnce() -> String,
    ) -> Result<()> {
        match self.output {
            Format::Json => output::print_json(value),
            Format::Table => output::print(&in_words()),
            Format::Csv => output::print(as_csv().trim_end()),
        }
    }
}

#[derive(clap::Args)]
pub struct Preemptions {
    /// The one to show with its timeline.
    id: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Only those with this workload as preemptor or victim.
    #[arg(long, value_name = "ID")]
    workload: Option<String>,
    /// How many of the newest to list.
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    output: Output,
}

pub async fn preemptions(client: &Client, args: &Preemptions) -> Result<()> {
    if let Some(id) = &args.id {
        return args.output.show(
            &client.get(&format!("/preemptions/{}", escaped(id))).await?,
            timeline,
        );
    }
    let mut query = args.filter.query();
    query["workload"] = json!(args.workload);
    let records: Vec<Record> = client.all("/preemptions", query, args.limit).await?;
    let cells = |record: &Record| {
        let victims: Vec<_> = record
            .victims
            .iter()
            .map(|victim| &victim.workload)
            .collect();
        let causes: std::collections::BTreeSet<_> =
            record.victims.iter().map(|victim| &*victim.cause).collect();
        let (predicted, lost) = (
            gpu_time(record.predicted_gpu_seconds),
            or_dash(record.lost_gpu_seconds.map(gpu_time)),
        );
        let outcome = record.outcome.clone().unwrap_or_else(|| "in flight".into());
        [
            record.id.to_string(),
            record.decided.to_string(),
            record.preemptor.to_string(),
            cede_engine::listed(&victims),
            Vec::from_iter(causes).join(","),
            predicted,
            lost,
            outcome,
        ]
    };
    let header = [
        "ID",
        "DECIDED",
        "FOR",
        "VICTIMS",
        "CAUSE",
        "PREDICTED",
        "LOST",
        "OUTCOME",
    ];
    args.output.show(&records, |records| {
        table_or(
            "There have been no preemptions.",
            &header,
            records.iter().map(cells),
        )
    })
}

fn timeline(record: &Record) -> String {
    let summary = [
        ("Preemption", record.id.to_string()),
        (
            "For",
            format!("{} on {}", record.preemptor, record.nodes.join(", ")),
        ),
        ("Grounds", record.grounds.message.clone()),
        (
            "Search",
            if record.exact {
                "exact"
            } else {
                "bounded, so a cheaper set may exist"
            }
            .into(),
        ),
        (
            "Outcome",
            record.outcome.clone().unwrap_or_else(|| "in flight".into()),
        ),
    ];
    let weighed = record
        .alternatives
        .iter()
        .map(|note| ("Weighed", note.message.clone()));
    let respected = record
        .protections
        .iter()
        .map(|note| ("Respected", note.message.clone()));
    let overridden = record.victims.iter().flat_map(|victim| {
        victim.overridden.iter().map(|note| {
            (
                "Overridden",
                format!("{} of {}", note.message, victim.workload),
            )
        })
    });
    let victims = record.victims.iter().map(|victim| {
        let (predicted, lost) = (
            gpu_time(victim.predicted_gpu_seconds),
            or_dash(victim.lost_gpu_seconds.map(gpu_time)),
        );
        [
            victim.workload.to_string(),
            or_dash(victim.owner.as_ref()),
            victim.cause.clone(),
            predicted,
            lost,
            if victim.state == NEVER_RESUMED {
                "never".into()
            } else {
                or_dash(victim.time_to_resume_seconds.map(seconds))
            },
        ]
    });
    let steps = record.timeline.iter().map(|moment| {
        [
            moment.at.to_string(),
            format!("+{}", moment.at - record.decided),
            moment.step.clone(),
            moment.message.clone(),
        ]
    });
    let tables = [
        table(
            &[
                "VICTIM",
                "OWNER",
                "CAUSE",
                "PREDICTED",
                "LOST",
                "RESUMED AFTER",
            ],
            victims,
        ),
        table(&["TIME", "", "STEP", ""], steps),
    ];
    format!(
        "{}\n{}",
        fields(
            summary
                .into_iter()
                .chain(weighed)
                .chain(respected)
                .chain(overridden)
        ),
        tables.join("\n\n")
    )
}

pub async fn report(client: &Client, args: &Period) -> Result<()> {
    let whole: FullReport = client
        .get(&with_query("/report", &args.filter.query()))
        .await?;
    let report = &whole.preemptions;
    let words = |one: &ProjectReport| {
        let counts = [
            one.interruptions.to_string(),
            format!("{:.1}", one.interruptions_per_day),
            one.most_interruptions.to_string(),
        ];
        let times = [
            one.mean_time_to_resume_seconds,
            one.max_time_to_resume_seconds,
        ]
        .map(|time| or_dash(time.map(seconds)));
        [one.project.clone(), gpu_time(one.lost_gpu_seconds)]
            .into_iter()
            .chain(counts)
            .chain(times)
            .chain([one.preemptions_caused.to_string()])
    };
    let figures = |one: &ProjectReport| {
        let [lost, predicted, interruptions, most, caused] = [
            one.lost_gpu_seconds,
            one.predicted_gpu_seconds,
            one.interruptions,
            one.most_interruptions,
            one.preemptions_caused,
        ]
        .map(|figure| figure.to_string());
        [
            one.project.clone(),
            lost,
            predicted,
            interruptions,
            one.interruptions_per_day.to_string(),
            most,
            cell(one.mean_time_to_resume_seconds),
            cell(one.max_time_to_resume_seconds),
            caused,
        ]
    };
    let header = [
        "PROJECT",
        "WORK LOST",
        "INTERRUPTIONS",
        "A DAY",
        "MOST OF ONE",
        "MEAN TO RESUME",
        "MAX TO RESUME",
        "CAUSED",
    ];
    let columns = [
        "project",
        "lost_gpu_seconds",
        "predicted_gpu_seconds",
        "interruptions",
        "interruptions_per_day",
        "most_interruptions",
        "mean_time_to_resume_seconds",
        "max_time_to_resume_seconds",
        "preemptions_caused",
    ];
    let in_words = || {
        format!(
            "From {} to {}\n\n{}{}",
            report.since,
            report.until,
            table_or(
                "There were no preemptions.",
                &header,
                report.projects.iter().map(words)
            ),
            disruptions(&whole)
        )
    };
    args.show(&whole, in_words, || {
        csv(columns, report.projects.iter().map(figures))
    })
}

/// The tables of work that was moved off nodes, and of nodes that were closed. One with no rows is
/// left out.
fn disruptions(report: &FullReport) -> String {
    let withdrawn = |row: &Withdrawals| {
        let (lost, nodes) = (
            gpu_time(row.lost_gpu_seconds),
            cede_engine::listed(&row.nodes),
        );
        [
            row.project.clone(),
            row.cause.clone(),
            row.stops.to_string(),
            row.gpus.to_string(),
            lost,
            nodes,
        ]
    };
    let closed = |row: &ClosedGpus| {
        [
            row.cause.to_string(),
            gpu_time(row.gpu_seconds),
            row.gpus.to_string(),
        ]
    };
    let mut text = String::new();
    if !report.withdrawals.is_empty() {
        let header = [
            "PROJECT",
            "MOVED FOR",
            "STOPS",
            "GPUS",
            "WORK LOST",
            "NODES",
        ];
        text += &format!(
            "\n\n{}",
            table(&header, report.withdrawals.iter().map(withdrawn))
        );
    }
    if !report.closed.is_empty() {
        let header = ["CLOSED NODES", "GPU TIME", "GPUS AT THE END"];
        text += &format!("\n\n{}", table(&header, report.closed.iter().map(closed)));
    }
    text
}

pub async fn idle(client: &Client, args: &Period) -> Result<()> {
    let report: IdleReport = client
        .get(&with_query("/idle", &args.filter.query()))
        .await?;
    let rows = |time: fn(u64) -> String| {
        report.workloads.iter().map(move |one| {
            [
                one.workload.to_string(),
                one.idle_now.to_string(),
                time(one.idle_gpu_seconds),
                cell(one.would_stop),
                time(one.would_return_gpu_seconds),
            ]
        })
    };
    let in_words = || {
        table_or(
            "No workload has been idle.",
            &[
                "WORKLOAD",
                "IDLE NOW",
                "IDLE FOR",
                "WOULD HAVE STOPPED",
                "WOULD HAVE RETURNED",
            ],
            rows(gpu_time),
        )
    };
    args.show(&report, in_words, || {
        csv(
            [
                "workload",
                "idle_now",
                "idle_gpu_seconds",
                "would_stop",
                "would_return_gpu_seconds",
            ],
            rows(|figure| figure.to_string()),
        )
    })
}

pub async fn jobs(client: &Client, args: &Period) -> Result<()> {
    let jobs: Vec<EndedJob> = client.all("/jobs", args.filter.query(), usize::MAX).await?;
    let words = |EndedJob { job, ending, .. }: &EndedJob| {
        [
            job.name.to_string(),
            job.owner.clone(),
            job.priority.clone(),
            job.gpus.to_string(),
            job.ended.to_string(),
            seconds(job.duration),
            job.interruptions.to_string(),
            ending.to_string(),
        ]
    };
    let trace = |job: &PastJob| {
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
    };
    let in_words = || {
        table_or(
            "No job has ended.",
            &[
                "JOB",
                "OWNER",
                "PRIORITY",
                "GPUS",
                "ENDED",
                "RAN",
                "INTERRUPTIONS",
                "OUTCOME",
            ],
            jobs.iter().map(words),
        )
    };
    // A job that had no GPUs, or that lost all of its work, gives a replay nothing to run.
    let replayable = jobs
        .iter()
        .rev()
        .map(|ended| &ended.job)
        .filter(|job| job.gpus > 0 && job.duration > 0.0);
    args.show(&jobs, in_words, || {
        csv(cede_sim::JOB_COLUMNS, replayable.map(trace))
    })
}

pub async fn audit(client: &Client, args: &Period) -> Result<()> {
    let entries: Vec<AuditEntry> = client
        .all("/audit", args.filter.query(), usize::MAX)
        .await?;
    let words = |entry: &AuditEntry| {
        [
            entry.at.to_string(),
            entry.user.clone(),
            entry.action.to_string(),
            format!("{} {}", entry.kind, entry.name),
            entry.detail(),
        ]
    };
    args.show(
        &entries,
        || {
            table_or(
                "Nothing has been changed.",
                &["TIME", "WHO", "ACTION", "WHAT", "DETAIL"],
                entries.iter().map(words),
            )
        },
        || audit_csv(&entries),
    )
}
