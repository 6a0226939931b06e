//! `cede queue`.

use cede_engine::Time;
use cede_local::Selector;
use cede_web::wire::WorkloadRowV2;
use miette::{IntoDiagnostic, Result};
use serde_json::json;

use super::jobs::{self, Listing, words};
use super::shown::{Local, Shown, name};
use crate::client::Client;
use crate::output::{Output, or_dash, table_that_fits};

/// In the order in which a narrow terminal goes without them.
const SPARE_COLUMNS: [&str; 11] = [
    "PREEMPTIBLE",
    "IN QUOTA OF",
    "SUBMITTER",
    "AGE",
    "INTERRUPTIONS",
    "COMMAND",
    "PRIORITY",
    "CARDS",
    "RAN",
    "PLACE",
    "OWNER",
];

#[derive(clap::Args)]
pub struct Args {
    /// Only this project's.
    #[arg(short, long)]
    project: Option<String>,
    /// Only those that wait.
    #[arg(long)]
    waiting: bool,
    #[command(flatten)]
    listing: Listing,
    #[command(flatten)]
    output: Output,
}

type Row<'a> = Shown<'a, WorkloadRowV2>;

pub async fn list(client: &Client, args: &Args) -> Result<()> {
    args.listing.check(client)?;
    let query = json!({"project": args.project, "waiting": args.waiting.then_some(true)});
    let mut rows: Vec<WorkloadRowV2> = client.all("/workloads", query, usize::MAX).await?;
    let details = details(client, args).await?;
    let has_details = details.is_some();
    let local = Local::of(client, details.unwrap_or_default()).await;
    for row in &mut rows {
        local.correct_row(&mut row.rounded);
    }
    let rows = rows.iter().map(|row| Shown::new(row, row, &local));
    // A job without details is another user's under --mine, or has ended since its row was read.
    let rows = Vec::from_iter(rows.filter(|row| !has_details || row.details.is_some()));
    args.output.show(&rows, |rows| table(rows, args))
}

async fn details(client: &Client, args: &Args) -> Result<Option<Vec<cede_local::JobRecord>>> {
    let Client::Machine(socket) = client else {
        return Ok(None);
    };
    let mut selector = Selector::default();
    (selector.project, selector.mine) = (args.project.clone(), args.listing.mine);
    match jobs::list(socket, &selector).await {
        // A server of an earlier release has none, and its queue is worth showing all the same.
        Err(_) if !args.listing.mine => Ok(None),
        found => found.map(Some).into_diagnostic(),
    }
}

fn cells(group: &[&Row], args: &Args, now: Time) -> [String; 17] {
    let (first, row) = (group[0], group[0].answer);
    let (view, phase_of) = (&row.view, |one: &&Row| one.phase(one.answer.view.phase));
    let jobs = Vec::from_iter(group.iter().filter_map(|one| one.details));
    let (name, phase, details) = match jobs.first().and_then(|job| job.element.as_ref()) {
        Some(element) if group.len() > 1 => (
            element.array.to_string(),
            words::counted(group.iter().map(phase_of)),
            words::Cells::of_array(&jobs, args.listing.wide),
        ),
        _ => (
            name(row),
            phase_of(&first),
            words::Cells::of(first.details, args.listing.wide),
        ),
    };
    let interruptions: u32 = group.iter().map(|one| one.answer.view.interruptions).sum();
    let reason = group.iter().find_map(|one| one.answer.reason.clone());
    [
        or_dash(row.place_in_line),
        name,
        view.owner.clone(),
        row.submitter.clone(),
        view.class.clone(),
        if view.preemptible { "yes" } else { "no" }.into(),
        row.exact_gpus.to_string(),
        or_dash(row.inside_quota_of.as_ref()),
        phase,
        words::in_seconds(now - view.submitted),
        or_dash(details.ran),
        interruptions.to_string(),
        details.cards,
        reason.unwrap_or_default(),
        details.command,
        details.directory,
        details.log,
    ]
}

fn table(rows: &[Row], args: &Args) -> String {
    let any = |has: fn(&WorkloadRowV2) -> bool| rows.iter().any(|row| has(row.answer));
    let has_other_submitter =
        any(|row| !row.submitter.is_empty() && row.submitter != row.view.owner);
    let is_local = rows.iter().any(|row| row.details.is_some());
    let columns = [
        ("PLACE", true),
        ("WORKLOAD", true),
        ("OWNER", true),
        ("SUBMITTER", has_other_submitter),
        ("PRIORITY", true),
        ("PREEMPTIBLE", true),
        ("GPUS", true),
        ("IN QUOTA OF", any(|row| row.borrows_inside().is_some())),
        ("PHASE", true),
        ("AGE", true),
        ("RAN", is_local),
        (
            "INTERRUPTIONS",
            args.listing.wide || any(|row| row.view.interruptions > 0),
        ),
        ("CARDS", is_local),
        ("REASON", true),
        ("COMMAND", is_local),
        ("DIRECTORY", is_local && args.listing.wide),
        ("LOG", is_local && args.listing.wide),
    ];
    let array_of = |row: &Row| {
        Some(row.details?.element.as_ref()?.array.clone()).filter(|_| !args.listing.expand)
    };
    let (groups, now) = (
        words::grouped(rows, array_of),
        jiff::Timestamp::now().into(),
    );
    let rows = groups.iter().map(|group| cells(group, args, now));
    let spare = if args.listing.wide {
        &[][..]
    } else {
        &SPARE_COLUMNS
    };
    table_that_fits("Nothing waits or runs.", &columns, spare, rows)
}
