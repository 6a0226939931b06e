//! `cede preemptions`.

use std::collections::BTreeMap;

use cede_history::{FullRecord, NEVER_RESUMED};
use miette::Result;
use serde_json::json;

use super::{Filter, fates_in_words};
use crate::client::{Client, escaped};
use crate::output::{Output, fields, gpu_time, or_dash, seconds, table, table_of};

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
    let records: Vec<FullRecord> = client.all("/preemptions", query, args.limit).await?;
    let cells = |full: &FullRecord| {
        let record = &full.record;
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
            full.purpose.clone(),
            cede_engine::listed(&victims),
            Vec::from_iter(causes).join(","),
            predicted,
            lost,
            or_dash(full.loss().assumed_gpu_seconds.map(gpu_time)),
            outcome,
            fates_in_words(&fate_counts(full)),
        ]
    };
    let columns = [
        ("ID", true),
        ("DECIDED", true),
        ("FOR", true),
        ("VICTIMS", true),
        ("CAUSE", true),
        ("PREDICTED", true),
        ("LOST", true),
        (
            "OF THAT ASSUMED",
            records
                .iter()
                .any(|full| full.loss().assumed_gpu_seconds.is_some()),
        ),
        ("OUTCOME", true),
        (
            "FATES",
            records.iter().any(|full| !fate_counts(full).is_empty()),
        ),
    ];
    args.output.show(&records, |records| {
        table_of(
            "There have been no preemptions.",
            &columns,
            records.iter().map(cells),
        )
    })
}

fn fate_counts(full: &FullRecord) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for fate in &full.fates {
        *counts.entry(fate.kind.clone()).or_default() += 1;
    }
    counts
}

fn timeline(full: &FullRecord) -> String {
    let FullRecord { record, fates, .. } = full;
    let summary = [
        ("Preemption", record.id.to_string()),
        (
            "For",
            format!("{} on {}", full.purpose, record.nodes.join(", ")),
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
    let fates = fates
        .iter()
        .map(|fate| ("Fate", format!("{}: {}", fate.victim, fate.message)));
    let victims = record.victims.iter().enumerate().map(|(index, victim)| {
        let assumed = full
            .losses
            .get(index)
            .and_then(|loss| loss.assumed_gpu_seconds);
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
            or_dash(assumed.map(gpu_time)),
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
                "OF THAT ASSUMED",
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
                .chain(fates)
        ),
        tables.join("\n\n")
    )
}
