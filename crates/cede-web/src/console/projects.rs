//! Projects and what they use.

use axum::Json;
use cede_api::ProjectSpecV2;
use maud::html;

use super::accounts::{self, Columns};
use super::forms::action;
use super::layout::{Shown, Visit};
use super::queue;
use super::widgets::{live, panel, project_path, table};
use crate::api::objects::{self, Whole};
use crate::api::workloads;
use crate::input::{Params, Segments};
use crate::wire::WorkloadsQuery;

fn description(project: &Whole<ProjectSpecV2>) -> &str {
    project
        .spec
        .as_ref()
        .and_then(|spec| spec.0["description"].as_str())
        .unwrap_or_default()
}

pub async fn list(visit: Visit) -> Shown {
    let Json(page) = objects::list::<ProjectSpecV2>(visit.reader(), Params(visit.query()?)).await?;
    let columns = Columns::of(page.items.iter().filter_map(|one| one.status.as_ref()));
    let row = |project: &Whole<ProjectSpecV2>| {
        html! {
            @let name = &project.metadata.name;
            td {
                @if project.spec.is_some() { a href=(project_path(name)) { (name) } } @else { (name) }
                small { (description(project)) }
                @if let Some(status) = &project.status {
                    @if !status.tenants.is_empty() { small { "in " (accounts::tenants_above(status)) } }
                    (accounts::brief_warnings(status))
                }
            }
            @if let Some(status) = &project.status { (columns.cells(status)) }
        }
    };
    let heads = columns.heads("Project");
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
    let takes_turns = project
        .spec
        .as_ref()
        .is_some_and(|spec| spec.0["takeTurns"] == true);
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
                (accounts::summary(status, html! { @if takes_turns { dt { "Its users" } dd { "Take turns" } } }))
            }
            (panel("Workloads", html! {
                (queue::rows(&work.items, "Nothing runs or waits."))
                @if work.next.is_some() { p.pager { a href={"/queue?project=" (name)} { "All of them" } } }
            }))
        }),
    )
}
