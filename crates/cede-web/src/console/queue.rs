//! The queue, and one workload.

use axum::Json;
use axum::http::StatusCode;
use cede_engine::Phase;
use cede_runtime::Right;
use maud::{Markup, html};
use serde_json::json;

use super::forms::{Fields, Typed, action, any_of, filters};
use super::layout::{Shown, Visit};
use super::widgets::{
    badge, live, or_dash, panel, table, tenant_path, time, workload, workload_path,
};
use super::{charts, preemptions};
use crate::api::{history, workloads};
use crate::input::{Named, Params};
use crate::wire::{PreemptionsQuery, Why, WhyV2, WorkloadRowV2, WorkloadsQuery};

pub fn rows(rows: &[WorkloadRowV2], empty: &str) -> Markup {
    let row = |row: &WorkloadRowV2| {
        html! {
            @let view = &row.view;
            td { (or_dash(row.place_in_line)) }
            td { (workload(&view.workload)) @if let Some(replica) = row.replica { " #" (replica) } small { (view.owner) @if row.submitter != view.owner && !row.submitter.is_empty() { ", submitted by " (row.submitter) } } }
            td { (badge(view.phase)) }
            td { (view.class) }
            td { (row.exact_gpus.to_string()) }
            td.wide { @match &row.message {
                Some(message) => (message),
                None => { "On " (view.nodes.join(", ")) ", " (quota(view.inside_quota, row.borrows_inside())) },
            } }
        }
    };
    table(
        &["Place", "Workload", "Phase", "Class", "GPUs", "Why"],
        rows.iter().map(row),
        empty,
    )
}

fn quota(is_inside: bool, borrows_inside: Option<&str>) -> Markup {
    html! { @match borrows_inside {
        Some(name) => { "borrowing inside the quota of " a href=(tenant_path(name)) { (name) } },
        None if is_inside => "inside quota",
        None => "borrowing",
    } }
}

pub async fn list(visit: Visit) -> Shown {
    let query: WorkloadsQuery = visit.query()?;
    let chosen = json!(query);
    let Json(page) = workloads::list(visit.reader(), Params(query)).await?;
    let fields = Fields(&chosen);
    visit.show("/queue", "Queue", html! {}, html! { section {
        (filters(html! {
            (fields.input("project", "Project", Typed::Text, ""))
            (fields.input("name", "Name", Typed::Text, ""))
            (fields.select("phase", "Phase", &any_of(&["Waiting", "Starting", "Running", "Saving", "Stopping", "Suspended"]), ""))
        }))
        (live(html! { (rows(&page.items, "No workload matches.")) (visit.pager(page.next.as_deref())) }))
    } })
}

pub async fn one(visit: Visit, Named { project, id }: Named) -> Shown {
    let named = || Named {
        project: project.clone(),
        id: id.clone(),
    };
    let why = match workloads::explain(visit.reader(), named()).await {
        Err(problem) if problem.status() == StatusCode::NOT_FOUND => None,
        found => Some(found?.0),
    };
    let chart = workloads::activity(visit.reader(), named()).await.ok();
    let involving = PreemptionsQuery {
        workload: Some(id.clone()),
        limit: Some(20),
        ..PreemptionsQuery::default()
    };
    let stops = history::preemptions(visit.reader(), Params(involving)).await;
    let may_act = visit.reader.may(&Right::Suspend(id.clone())).await?;
    let path = workload_path(&id);
    visit.show("/queue", id.as_str(), html! {}, live(html! {
        @if let Some(why) = &why {
            div.actions.spaced {
                (badge(why.row.view.phase))
                @if let Some(place) = why.row.place_in_line { span { "Place " (place) " in line" } }
                @let held = why.reasons.iter().any(|reason| ["Parked", "SuspendedByOwner"].contains(&&*reason.reason));
                @if may_act && held { (action("POST", &format!("{path}/resume"), "", "Resume", "")) }
                @else if may_act && why.row.view.phase != Phase::Stopping { (action("POST", &format!("{path}/suspend"), "", "Suspend", &format!("Stop {id} until it is resumed?"))) }
            }
            @if let Some(stopped) = &why.stopped { p.notice { "Stopped: " (stopped) } }
            @if !why.reasons.is_empty() { (panel("Why it waits", reasons(why))) }
            div.pair { (panel("Declarations", declarations(why))) (panel("Checkpoints", checkpoints(why))) }
        } @else { p.notice { "It neither waits nor runs. It may have finished." } }
        @if let Some(Json(chart)) = &chart { (panel("GPU activity", charts::activity(chart))) }
        (panel("Preemptions", match &stops {
            Ok(Json(stops)) => preemptions::rows(&stops.items, "It has stopped nobody, and has not been preempted."),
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

fn declarations(why: &WhyV2) -> Markup {
    let view = &why.row.view;
    html! { dl {
        dt { "Owner" } dd { (view.owner) }
        @if !why.submitter.is_empty() { dt { "Submitter" } dd { (why.submitter) } }
        dt { "Priority" } dd { (view.class) " (" (or_dash(view.priority)) ")" }
        dt { "GPUs" } dd { (why.exact_gpus.to_string()) ", " (quota(view.inside_quota, why.borrows_inside())) }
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
