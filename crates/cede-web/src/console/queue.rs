//! The queue, and one workload.

use axum::http::StatusCode;
use cede_engine::Phase;
use cede_history::FullRecord;
use maud::{Markup, html};

use super::forms::{Fields, Typed, action, any_of};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{
    badge, live, or_dash, panel, table, tenant_path, time, workload, workload_path,
};
use super::{charts, preemptions};
use crate::Problem;
use crate::clusters::Cluster;
use crate::input::Named;
use crate::wire::{
    OverviewV2, Page, PreemptionsQuery, RightsQuery, Why, WhyV2, WorkloadRowV2, WorkloadsQuery,
};

const FIRST_IN_LINE: usize = 6;

pub fn rows(cluster: &Cluster, rows: &[WorkloadRowV2], empty: &str) -> Markup {
    let row = |row: &WorkloadRowV2| {
        html! {
            @let view = &row.view;
            td { (or_dash(row.place_in_line)) }
            td { (workload(cluster, &view.workload)) @if let Some(replica) = row.replica { " #" (replica) } small { (view.owner) @if row.submitter != view.owner && !row.submitter.is_empty() { ", submitted by " (row.submitter) } } }
            td { (badge(view.phase)) }
            td { (view.class) }
            td { (row.exact_gpus.to_string()) }
            td.wide { @match &row.message {
                Some(message) => (message),
                None => { "On " (view.nodes.join(", ")) ", " (quota(cluster, view.inside_quota, row.borrows_inside())) },
            } }
        }
    };
    table(
        &["Place", "Workload", "Phase", "Class", "GPUs", "Why"],
        rows.iter().map(row),
        empty,
    )
}

/// The front of the line, for the dashboard.
pub async fn who_waits(cluster: &Cluster, overview: &OverviewV2) -> Result<Markup, Problem> {
    let first = WorkloadsQuery {
        waiting: Some(true),
        limit: Some(FIRST_IN_LINE),
        ..WorkloadsQuery::default()
    };
    let waiting: Page<WorkloadRowV2> = cluster.query("/workloads", &first).await?;
    Ok(html! {
        p.legend { @for (reason, count) in &overview.rounded.waiting_by_reason { span.badge { (reason) " · " (count) } } }
        (rows(cluster, &waiting.items, "Nobody waits."))
        @if waiting.next.is_some() { p.pager { a href=(cluster.link("/queue")) { "The whole queue" } } }
    })
}

fn quota(cluster: &Cluster, is_inside: bool, borrows_inside: Option<&str>) -> Markup {
    html! { @match borrows_inside {
        Some(name) => { "borrowing inside the quota of " a href=(cluster.link(&tenant_path(name))) { (name) } },
        None if is_inside => "inside quota",
        None => "borrowing",
    } }
}

pub async fn list(visit: Visit) -> Shown {
    let found = async {
        let query = &visit.query::<WorkloadsQuery>()?;
        let read = |cluster: Cluster| async move { cluster.query("/workloads", query).await };
        let pages = visit.across(read).await?;
        Ok(live(pages.draw(|cluster, page: &Page<WorkloadRowV2>| html! {
            (rows(cluster, &page.items, "No workload matches.")) (visit.pager(cluster, page.next.as_deref()))
        })))
    };
    let typed = visit.typed();
    let fields = Fields(&typed);
    let fields = html! {
        (fields.input("project", "Project", Typed::Text, ""))
        (fields.input("name", "Name", Typed::Text, ""))
        (fields.select("phase", "Phase", &any_of(&["Waiting", "Starting", "Running", "Saving", "Stopping", "Suspended"]), ""))
    };
    visit.show_filtered("/queue", "Queue", html! {}, fields, found.await)
}

pub async fn one(visit: Visit, Named { id, .. }: Named) -> Shown {
    let (cluster, path) = (&visit.cluster, workload_path(&id));
    let why = match cluster.get::<WhyV2>(&path).await {
        Err(problem) if problem.status() == StatusCode::NOT_FOUND => None,
        found => Some(found?),
    };
    let chart = cluster.get(&format!("{path}/activity")).await.ok();
    let involving = PreemptionsQuery {
        workload: Some(id.clone()),
        limit: Some(20),
        ..PreemptionsQuery::default()
    };
    let stops: Result<Page<FullRecord>, _> = cluster.query("/preemptions", &involving).await;
    let may_act = cluster.allows(RightsQuery::suspend(&id)).await?;
    visit.show("/queue", id.as_str(), html! {}, live(html! {
        @if let Some(why) = &why {
            div.actions.spaced {
                (badge(why.row.view.phase))
                @if let Some(place) = why.row.place_in_line { span { "Place " (place) " in line" } }
                @let held = why.reasons.iter().any(|reason| ["Parked", "SuspendedByOwner"].contains(&&*reason.reason));
                @if may_act && held { (action(cluster, "POST", &format!("{path}/resume"), "", "Resume", "")) }
                @else if may_act && why.row.view.phase != Phase::Stopping { (action(cluster, "POST", &format!("{path}/suspend"), "", "Suspend", &format!("Stop {id} until it is resumed?"))) }
            }
            @if let Some(stopped) = &why.stopped { p.notice { "Stopped: " (stopped) } }
            @if !why.reasons.is_empty() { (panel("Why it waits", reasons(why))) }
            div.pair { (panel("Declarations", declarations(cluster, why))) (panel("Checkpoints", checkpoints(why))) }
        } @else { p.notice { "It neither waits nor runs. It may have finished." } }
        @if let Some(chart) = &chart { (panel("GPU activity", charts::activity(chart))) }
        (panel("Preemptions", match &stops {
            Ok(stops) => preemptions::rows(cluster, &stops.items, "It has stopped nobody, and has not been preempted."),
            Err(problem) => html! { p.empty { (problem.message()) } },
        }))
    }))
}

fn reasons(why: &Why) -> Markup {
    html! {
        ul.reasons { @for reason in &why.reasons { li { (badge(&reason.reason)) p { (reason.message) } small { "To let it start: " (reason.remedy) } } } }
        dl {
            @for fact in &why.facts { dt { (fact.label) } dd { (fact.value) } }
            @if let Some(expected) = why.expected { dt { "Expected" } dd { (time(expected)) } }
        }
    }
}

fn declarations(cluster: &Cluster, why: &WhyV2) -> Markup {
    let view = &why.row.view;
    html! { dl {
        dt { "Owner" } dd { (view.owner) }
        @if !why.submitter.is_empty() { dt { "Submitter" } dd { (why.submitter) } }
        dt { "Priority" } dd { (view.class) " (" (or_dash(view.priority)) ")" }
        dt { "GPUs" } dd { (why.exact_gpus.to_string()) ", " (quota(cluster, view.inside_quota, why.borrows_inside())) }
        dt { "Preemptible" } dd { @if view.preemptible { "Yes" } @else { "No" } }
        @for fact in &why.declared { dt { (fact.label) } dd { (fact.value) } }
        dt { "Submitted" } dd { (time(view.submitted)) }
    } }
}

fn checkpoints(why: &Why) -> Markup {
    let view = &why.row.view;
    html! { dl {
        dt { "Last checkpoint" }
        dd { @match view.last_checkpoint { Some(at) => { (time(at)) @if !view.checkpoint_verified { " (not verified)" } }, None => "None" } }
        @if let Some(saved) = &why.checkpoint {
            dt { "Last report" } dd { "Step " (saved.step) ": " (saved.contents.join(", ")) @if !saved.trusted { ". Not trusted until it restores properly." } }
        }
        @if let Some(deadline) = why.save_deadline { dt { "Asked to save by" } dd { (time(deadline)) } }
        dt { "A stop now would cost" } dd { (or_dash(view.cost)) }
        dt { "Interruptions" } dd { (view.interruptions) }
    } }
}
