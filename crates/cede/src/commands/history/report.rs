//! `cede report`.

use cede_history::{Advice, ClosedGpus, FullReport, ProjectMoves, ProjectReport, Withdrawals};
use cede_web::spreadsheet::{cell, csv};
use miette::Result;

use super::Period;
use crate::client::{Client, with_query};
use crate::output::{gpu_time, or_dash, seconds, table, table_or};

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    period: Period,
    /// Only what would cut each project's loss. The CSV has that only with this flag.
    #[arg(long)]
    advice: bool,
}

pub async fn report(client: &Client, Report { period, advice }: &Report) -> Result<()> {
    let whole: FullReport = client
        .get(&with_query("/report", &period.filter.query()))
        .await?;
    if *advice {
        let advice = &whole.advice;
        return period.show(advice, || advice_in_words(advice), || advice_csv(advice));
    }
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
        let has_resumed = report.projects.iter().any(|one| one.resumed > 0);
        let note = if has_resumed {
            format!("\n{}", cede_web::hours::ABOUT_LOSS)
        } else {
            String::new()
        };
        format!(
            "From {} to {}\n\n{}{note}{}",
            report.since,
            report.until,
            table_or(
                "There were no preemptions.",
                &header,
                report.projects.iter().map(words)
            ),
            further_tables(&whole)
        )
    };
    period.show(&whole, in_words, || {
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
            row.exact_gpus.to_string(),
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
            "STOPPED FOR",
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

/// The tables that follow the projects' totals, each after an empty line.
fn further_tables(report: &FullReport) -> String {
    let mut text = disruptions(report);
    if !report.moves.is_empty() {
        let cells = |row: &ProjectMoves| {
            [
                row.project.clone(),
                row.moves.to_string(),
                gpu_time(row.lost_gpu_seconds),
            ]
        };
        let header = ["PROJECT", "MOVED TO MAKE ROOM", "WORK LOST"];
        text += &format!("\n\n{}", table(&header, report.moves.iter().map(cells)));
    }
    if !report.advice.is_empty() {
        text += &format!("\n\n{}", advice_in_words(&report.advice));
    }
    text
}

fn advice_in_words(advice: &[Advice]) -> String {
    if advice.is_empty() {
        return "No project would have lost much less by saving on request, saving more often or restoring faster.".into();
    }
    let cells = |row: &Advice| {
        [
            row.project.clone(),
            row.change.to_string(),
            gpu_time(row.gain_gpu_seconds),
            row.stops.to_string(),
            row.assumption.clone(),
        ]
    };
    let header = ["PROJECT", "CHANGE", "WOULD SPARE", "STOPS", "ASSUMING THAT"];
    table(&header, advice.iter().map(cells))
        + "\n\nEach figure is for one change alone, with the same stops, so they do not add up."
}

fn advice_csv(advice: &[Advice]) -> String {
    let cells = |row: &Advice| {
        [
            row.project.clone(),
            format!("{:?}", row.change),
            row.gain_gpu_seconds.to_string(),
            row.stops.to_string(),
            row.lost_gpu_seconds.to_string(),
            row.assumption.clone(),
        ]
    };
    let columns = [
        "project",
        "change",
        "gain_gpu_seconds",
        "stops",
        "lost_gpu_seconds",
        "assumption",
    ];
    csv(columns, advice.iter().map(cells))
}
