//! The report's tables, for the dashboard.

use cede_engine::listed;
use cede_history::{Advice, ClosedGpus, FullReport, ProjectMoves, Withdrawals};
use maud::{Markup, html};

use super::widgets::{gpu_time, panel, table};
use crate::clusters::Cluster;
use crate::input::escaped;

/// A panel with nothing to show is left out.
pub fn panels(cluster: &Cluster, report: &FullReport) -> Markup {
    html! { (advice(&report.advice)) (moves(cluster, &report.moves)) (disruptions(report)) }
}

fn advice(advice: &[Advice]) -> Markup {
    let row = |row: &Advice| {
        html! {
            td { (row.project) } td { (row.change.to_string()) } td { (gpu_time(row.gain_gpu_seconds)) } td { (row.stops) } td.wide { (row.assumption) }
        }
    };
    html! { @if !advice.is_empty() { (panel("What would cut each project's loss", html! {
        p.lead { "Each figure is for one change alone, with the same stops, so they do not add up." }
        (table(&["Project", "Change", "Would spare", "Stops", "Assuming that"], advice.iter().map(row), ""))
    })) } }
}

fn moves(cluster: &Cluster, moves: &[ProjectMoves]) -> Markup {
    let row = |row: &ProjectMoves| {
        html! {
            td { (row.project) }
            td { a href={(cluster.link("/preemptions?cause=Move&project=")) (escaped(&row.project))} { (row.moves) } }
            td { (gpu_time(row.lost_gpu_seconds)) }
        }
    };
    html! { @if !moves.is_empty() {
        (panel("Work moved to make room", table(&["Project", "Moves", "Work lost"], moves.iter().map(row), "")))
    } }
}

/// Nothing, for a period in which no node was closed and no run had to leave one.
fn disruptions(report: &FullReport) -> Markup {
    let withdrawn = |row: &Withdrawals| {
        html! { td { (row.project) } td { (row.cause) } td { (row.stops) } td { (gpu_time(row.lost_gpu_seconds)) } td { (listed(&row.nodes)) } }
    };
    let closed = |row: &ClosedGpus| html! { td { (row.cause.to_string()) } td { (gpu_time(row.gpu_seconds)) } td { (row.gpus) } };
    html! { @if !report.withdrawals.is_empty() || !report.closed.is_empty() { div.split {
        (panel("Work moved off nodes", table(&["Project", "Cause", "Stops", "Work lost", "Nodes"], report.withdrawals.iter().map(withdrawn), "None was moved.")))
        (panel("Closed nodes", table(&["State", "GPU time", "GPUs now"], report.closed.iter().map(closed), "No node was closed.")))
    } } }
}
