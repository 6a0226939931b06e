//! Projects and what they use.

use cede_api::ProjectSpecV2;
use maud::{Markup, html};

use super::accounts::{self, Columns};
use super::forms::action;
use super::layout::Shown;
use super::queue;
use super::visit::Visit;
use super::widgets::{live, panel, project_path, table};
use crate::api::objects::Whole;
use crate::clusters::Cluster;
use crate::input::Segments;
use crate::wire::{Page, PageQuery, WorkloadRowV2, WorkloadsQuery};

fn description(project: &Whole<ProjectSpecV2>) -> &str {
    project
        .spec
        .as_ref()
        .and_then(|spec| spec.0["description"].as_str())
        .unwrap_or_default()
}

pub async fn list(visit: Visit) -> Shown {
    let query = &visit.query::<PageQuery>()?;
    let read = |cluster: Cluster| async move { cluster.query("/projects", query).await };
    let pages = visit.across(read).await?;
    let create = html! { @if visit.is_administrator() { a.button.primary href=(visit.link("/new-project")) { "Create project" } } };
    let body = pages.draw(|cluster, page| of_cluster(&visit, cluster, page));
    visit.show("/projects", "Projects", create, live(body))
}

fn of_cluster(visit: &Visit, cluster: &Cluster, page: &Page<Whole<ProjectSpecV2>>) -> Markup {
    let columns = Columns::of(page.items.iter().filter_map(|one| one.status.as_ref()));
    let row = |project: &Whole<ProjectSpecV2>| {
        html! {
            @let name = &project.metadata.name;
            td {
                @if project.spec.is_some() { a href=(cluster.link(&project_path(name))) { (name) } } @else { (name) }
                small { (description(project)) }
                @if let Some(status) = &project.status {
                    @if !status.tenants.is_empty() { small { "in " (accounts::tenants_above(cluster, status)) } }
                    (accounts::brief_warnings(status))
                }
            }
            @if let Some(status) = &project.status { (columns.cells(status)) }
        }
    };
    let heads = columns.heads("Project");
    html! { section { (table(&heads, page.items.iter().map(row), "There are no projects yet.")) (visit.pager(cluster, page.next.as_deref())) } }
}

pub async fn one(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let (cluster, path) = (&visit.cluster, project_path(&name));
    let project: Whole<ProjectSpecV2> = cluster.get(&path).await?;
    let own = WorkloadsQuery {
        project: Some(name.clone()),
        limit: Some(25),
        ..WorkloadsQuery::default()
    };
    let work: Page<WorkloadRowV2> = cluster.query("/workloads", &own).await?;
    let takes_turns = project
        .spec
        .as_ref()
        .is_some_and(|spec| spec.0["takeTurns"] == true);
    let actions = html! { details.menu {
        summary.button { "Actions" }
        div {
            a href={(cluster.link(&path)) "/settings/details"} { @if visit.is_administrator() { "Edit settings" } @else { "View settings" } }
            a href={(cluster.link("/preemptions?project=")) (name)} { "Preemptions" }
            @if visit.is_administrator() { (action(cluster, "DELETE", &path, "/projects", "Delete project", &format!("Delete the project {name}?"))) }
        }
    } };
    visit.show(
        "/projects",
        &name,
        actions,
        live(html! {
            p.lead { (description(&project)) }
            @if let Some(status) = &project.status {
                (accounts::summary(cluster, status, html! { @if takes_turns { dt { "Its users" } dd { "Take turns" } } }))
            }
            (panel("Workloads", html! {
                (queue::rows(cluster, &work.items, "Nothing runs or waits."))
                @if work.next.is_some() { p.pager { a href={(cluster.link("/queue?project=")) (name)} { "All of them" } } }
            }))
        }),
    )
}
