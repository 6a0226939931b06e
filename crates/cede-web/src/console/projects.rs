//! Projects and what they use.

use cede_api::ProjectSpecV2;
use cede_runtime::{KindV2, Verb};
use maud::{Markup, html};

use super::accounts::{self, Columns};
use super::layout::Shown;
use super::queue;
use super::visit::Visit;
use super::widgets::{live, panel, project_path, table};
use crate::api::objects::Whole;
use crate::clusters::Cluster;
use crate::input::Segments;
use crate::wire::{Page, PageQuery, RightsQuery, WorkloadRowV2, WorkloadsQueryV2};

fn description(project: &Whole<ProjectSpecV2>) -> &str {
    project
        .spec
        .as_ref()
        .and_then(|spec| spec.0["description"].as_str())
        .unwrap_or_default()
}

pub async fn list(visit: Visit) -> Shown {
    let query = &visit.query::<PageQuery>()?;
    let read = |cluster: Cluster| async move {
        let may_create = RightsQuery::change(Verb::Create, KindV2::Project, "");
        tokio::try_join!(
            cluster.query("/projects", query),
            cluster.allows(may_create)
        )
    };
    let pages = visit.across(read).await?;
    let may_create = pages.answers().any(|(_, (_, may_create))| *may_create);
    let create = html! { @if may_create { a.button.primary href=(visit.link("/new-project")) { "Create project" } } };
    let body = pages.draw(|cluster, (page, _)| of_cluster(&visit, cluster, page));
    visit.show("/projects", "Projects", create, live(body))
}

fn of_cluster(visit: &Visit, cluster: &Cluster, page: &Page<Whole<ProjectSpecV2>>) -> Markup {
    let columns = Columns::of(page.items.iter().filter_map(|one| one.status.as_ref()));
    let row = |project: &Whole<ProjectSpecV2>| {
        html! {
            @let name = &project.metadata.name;
            td {
                @if project.spec.is_some() { a href=(cluster.link(&project_path(name))) { (name) } } @else { (accounts::title(name)) }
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
    // The API refuses a member of no project, so only those who see all get an empty list.
    let empty = visit.when_empty("There are no projects yet.");
    html! { section { (table(&heads, page.items.iter().map(row), empty)) (visit.pager(cluster, page.next.as_deref())) } }
}

pub async fn one(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let (cluster, path) = (&visit.cluster, project_path(&name));
    let project: Whole<ProjectSpecV2> = cluster.get(&path).await?;
    let own = WorkloadsQueryV2 {
        project: Some(name.clone()),
        fold: Some(true),
        limit: Some(25),
        ..WorkloadsQueryV2::default()
    };
    let work: Page<WorkloadRowV2> = cluster.query("/workloads", &own).await?;
    let takes_turns = project
        .spec
        .as_ref()
        .is_some_and(|spec| spec.0["takeTurns"] == true);
    let may = |verb| cluster.allows(RightsQuery::change(verb, KindV2::Project, &name));
    let (may_edit, may_delete) = tokio::try_join!(may(Verb::Update), may(Verb::Delete))?;
    let actions = html! { details.menu {
        summary.button { "Actions" }
        div {
            a href={(cluster.link(&path)) "/settings/details"} { @if may_edit { "Edit settings" } @else { "View settings" } }
            a href={(cluster.link("/preemptions?project=")) (name)} { "Preemptions" }
            @if may_delete { a.danger href={(cluster.link(&path)) "/delete"} { "Delete project" } }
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
