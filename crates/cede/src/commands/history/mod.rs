//! The commands that show the past: `preemptions`, `report`, `usage`, `idle`, `history` and `audit`.

mod jobs;
mod preemptions;
mod report;
mod usage;

use std::collections::BTreeMap;

use cede_history::{AuditEntry, IdleReport};
use cede_web::spreadsheet::{audit_csv, cell, csv};
use miette::Result;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::jobs::{Jobs, jobs};
pub use self::preemptions::{Preemptions, preemptions};
pub use self::report::{Report, report};
pub use self::usage::{Usage, usage};
use crate::client::{Client, with_query};
use crate::output::{self, gpu_time, table_or};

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

/// How many victims or stops had each fate, such as `2 Moved`.
fn fates_in_words(fates: &BTreeMap<String, u64>) -> String {
    Vec::from_iter(fates.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ")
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
