//! Projects and what they use.

use axum::Json;
use cede_api::ProjectSpecV2;
use cede_engine::{Dimension, ProjectView, Rations};
use maud::{Markup, html};

use super::forms::action;
use super::layout::{Shown, Visit};
use super::queue;
use super::widgets::{live, meter, or_dash, panel, project_path, table, warnings};
use crate::api::objects::{self, Whole};
use crate::api::workloads;
use crate::input::{Params, Segments};
use crate::wire::WorkloadsQuery;

fn gpus(rations: &Rations) -> u64 {
    rations.get(&Dimension::Gpus).copied().unwrap_or_default()
}

fn budget(status: &ProjectView) -> Markup {
    html! {
        (status.month_used.to_string())
        @if let Some(budget) = status.month_budget { " of " (budget.to_string()) (meter(status.month_used.0, budget.0)) }
    }
}

fn description(project: &Whole<ProjectSpecV2>) -> &str {
    project
        .spec
        .as_ref()
        .and_then(|spec| spec.0["description"].as_str())
        .unwrap_or_default()
}

pub async fn list(visit: Visit) -> Shown {
    let Json(page) = objects::list::<ProjectSpecV2>(visit.reader(), Params(visit.query()?)).await?;
    let row = |project: &Whole<ProjectSpecV2>| {
        html! {
            @let name = &project.metadata.name;
            td { @if project.spec.is_some() { a href=(project_path(name)) { (name) } } @else { (name) } small { (description(project)) } }
            @if let Some(status) = &project.status {
                td { (gpus(&status.quota)) }
                td { (gpus(&status.used)) (meter(gpus(&status.used), gpus(&status.quota))) }
                td { (gpus(&status.borrowed)) }
                td { (or_dash(status.limit.get(&Dimension::Gpus))) }
                td { (status.running) } td { (status.waiting) } td { (budget(status)) }
            }
        }
    };
    let heads = [
        "Project",
        "GPU quota",
        "In use",
        "Borrowed",
        "Limit",
        "Running",
        "Waiting",
        "This month",
    ];
    let create = html! { @if visit.administrator { a.button.primary href="/new-project" { "Create project" } } };
    visit.show("/projects", "Projects", create, live(html! {
        section { (table(&heads, page.items.iter().map(row), "There are no projects yet.")) (visit.pager(page.next.as_deref())) }
    }))
}

pub async fn one(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let Json(project) =
        objects::get::<ProjectSpecV2>(visit.reader(), Segments(name.clone())).await?;
    let own = WorkloadsQuery {
        project: Some(name.clone()),
        limit: Some(25),
        ..WorkloadsQuery::default()
    };
    let Json(work) = workloads::list(visit.reader(), Params(own)).await?;
    let path = project_path(&name);
    let actions = html! { details.menu {
        summary.button { "Actions" }
        div {
            a href={(path) "/settings/details"} { @if visit.administrator { "Edit settings" } @else { "View settings" } }
            a href={"/preemptions?project=" (name)} { "Preemptions" }
            @if visit.administrator { (action("DELETE", &path, "/projects", "Delete project", &format!("Delete the project {name}?"))) }
        }
    } };
    visit.show(
        "/projects",
        &name,
        actions,
        live(html! {
            p.lead { (description(&project)) }
            @if let Some(status) = &project.status {
                (warnings(&status.warnings))
                (panel("Quota and use", html! { (rations(status)) p { "This month: " (budget(status)) } }))
            }
            (panel("Workloads", html! {
                (queue::rows(&work.items, "Nothing runs or waits."))
                @if work.next.is_some() { p.pager { a href={"/queue?project=" (name)} { "All of them" } } }
            }))
        }),
    )
}

fn rations(status: &ProjectView) -> Markup {
    let all = [
        (Dimension::Gpus, "GPUs"),
        (Dimension::GpuMemory, "GPU memory"),
        (Dimension::Cpu, "CPU"),
        (Dimension::Memory, "Memory"),
        (Dimension::Workloads, "Workloads"),
    ];
    let row = |(dimension, label): (Dimension, &str)| {
        html! {
            td { (label) }
            @for rations in [&status.used, &status.quota, &status.borrowed, &status.limit] { td { (or_dash(rations.get(&dimension).map(|amount| dimension.show(*amount)))) } }
        }
    };
    table(
        &["Resource", "In use", "Quota", "Borrowed", "Limit"],
        all.map(row),
        "",
    )
}
