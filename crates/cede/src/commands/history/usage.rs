//! `cede usage`.

use cede_history::{Grouping, HoursReport};
use cede_web::hours;
use clap::builder::PossibleValuesParser;
use miette::Result;
use serde_json::json;

use super::Format;
use crate::client::{Client, with_query};
use crate::output::{plain, print, print_json, table};

#[derive(clap::Args)]
pub struct Usage {
    /// A date, a month, a time, or how long ago, such as 7d. What names no zone is at the Settings'
    /// monthOffset. By default, the start of the month.
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Like --since. The period leaves out its end, so January is until 2027-02-01.
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// One whole month: 2027-01, this or last.
    #[arg(long, conflicts_with_all = ["since", "until"])]
    month: Option<String>,
    /// What the rows are. The total is the same for each.
    #[arg(long, default_value = Grouping::default().name(), ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(Grouping::ALL.iter().map(|by| by.name())))]
    by: String,
    /// Only this project's.
    #[arg(short, long)]
    project: Option<String>,
    /// Only what was beneath this tenant at the time.
    #[arg(long)]
    tenant: Option<String>,
    /// Tables for people, JSON for scripts, or CSV for spreadsheets.
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn usage(client: &Client, args: &Usage) -> Result<()> {
    let query = json!({
        "since": args.since, "until": args.until, "month": args.month,
        "by": args.by, "project": args.project, "tenant": args.tenant,
    });
    let report: HoursReport = client.get(&with_query("/usage/hours", &query)).await?;
    match args.output {
        Format::Json => print_json(&report),
        Format::Table => print(&in_words(&report)),
        Format::Csv => {
            // A file that lacks part of the cost must not pass for a whole bill.
            if let Some(warning) = hours::unpriced(&report) {
                eprintln!("{}", plain(&warning));
            }
            print(hours::csv(&report).trim_end())
        }
    }
}

fn in_words(report: &HoursReport) -> String {
    let period = format!("from {} to {}", report.since, report.until);
    if report.rows.is_empty() {
        return format!("No GPU was held or reserved {period}.");
    }
    let shown = hours::Table::of(report);
    let heads = Vec::from_iter(shown.heads.iter().map(|head| head.to_uppercase()));
    let heads = Vec::from_iter(heads.iter().map(String::as_str));
    let mut text = format!("GPU-hours {period}\n\n{}", table(&heads, shown.rows));
    for note in shown.notes {
        text += &format!("\n\n{}", plain(&note));
    }
    text
}
