//! The pages that say what depends on a project or a tenant, and then delete it.

use cede_api::{ProjectSpecV2, TenantSpec};
use cede_engine::{AccountKind, ReservationView, listed};
use cede_runtime::{KindV2, Verb};
use maud::{Markup, html};

use super::forms::{cancel, form};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{live, project_path, tenant_path};
use super::{reservations, settings, tenants};
use crate::api::objects::Whole;
use crate::input::{Segments, escaped};
use crate::wire::TreeRow;

const UNKNOWN_WORK: &str =
    "The scheduler does not say just now what work it has. Deleting it stops none.";

pub async fn project(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let (cluster, path) = (&visit.cluster, project_path(&name));
    settings::must(cluster, Verb::Delete, KindV2::Project, &name).await?;
    let project: Whole<ProjectSpecV2> = cluster.get(&path).await?;
    let mut reserved = reservations::standing(cluster).await?;
    reserved.retain(|one| one.project == name);
    let members = project.spec.as_ref().map(|spec| &spec.0["members"]);
    let members = members.and_then(|all| all.as_array()).map_or(0, Vec::len);
    let queue = cluster.link(&format!("/queue?project={}", escaped(&name)));
    let effects = html! {
        @match &project.status {
            Some(status) => {
                @if status.running + status.waiting == 0 { li { "It has no work that runs or waits." } }
                @if status.running > 0 { li {
                    a href=(queue) { (counted(status.running, "running workload")) }
                    ": not stopped by this. Once stopped, its work cannot start again without the project."
                } }
                @if status.waiting > 0 { li {
                    a href=(queue) { (counted(status.waiting, "waiting or suspended workload")) }
                    ": left waiting until a project of this name exists again."
                } }
                @if let Some(tenant) = status.tenants.first() { li {
                    "The tenant " a href=(cluster.link(&tenant_path(tenant))) { (tenant) } " goes on naming it, until you edit that."
                } }
            },
            None => li { (UNKNOWN_WORK) },
        }
        @if reserved.is_empty() { li { "It has no reservation that is open or yet to come." } }
        @else { (kept(&visit, &reserved, "What is reserved stays closed to other projects until you delete the reservation too.")) }
        @if members > 0 { li { (counted(members, "member")) ", as users or groups: they lose their access to it." } }
        li { "Its settings and this month's count against its budget are lost. Its usage and its audit log are kept." }
    };
    page(&visit, KindV2::Project, &name, effects)
}

pub async fn tenant(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let cluster = &visit.cluster;
    settings::must(cluster, Verb::Delete, KindV2::Tenant, &name).await?;
    let tenant: Whole<TenantSpec> = cluster.get(&tenant_path(&name)).await?;
    let rows: Vec<TreeRow> = cluster.all("/tenant-tree").await?;
    let beneath = tenants::branch(&rows, &name).map_or(&[][..], |(_, beneath)| beneath);
    let names = |kind| {
        let of_kind = beneath.iter().filter(|row| row.kind == kind);
        Vec::from_iter(of_kind.map(|row| &row.account.name))
    };
    let (projects, tenants) = (names(AccountKind::Project), names(AccountKind::Tenant));
    let mut reserved = reservations::standing(cluster).await?;
    reserved.retain(|one| projects.contains(&&one.project));
    let viewers = tenant.spec.as_ref().map(|spec| &spec.0["viewers"]);
    let viewers = viewers.and_then(|all| all.as_array()).map_or(0, Vec::len);
    let effects = html! {
        @for (names, noun) in [(&projects, "project"), (&tenants, "tenant")] { @if !names.is_empty() { li {
            (counted(names.len(), noun)) " beneath it (" (listed(names)) "): kept, but no longer under its quota, limits and budget, or those of any tenant above it."
        } } }
        @match &tenant.status {
            Some(status) if status.running + status.waiting > 0 => li {
                (counted(status.running, "running workload")) " and " (status.waiting) " waiting or suspended: none is stopped by this. "
                "Work that only this tenant's quota covers can then be reclaimed, and work that its limits hold back can start."
            },
            Some(_) => li { "No work runs or waits beneath it." },
            None => li { (UNKNOWN_WORK) },
        }
        @if !reserved.is_empty() { (kept(&visit, &reserved, "What is reserved stays with its project.")) }
        @if viewers > 0 { li { (counted(viewers, "viewer")) ", as users or groups: they no longer see the projects through it." } }
    };
    page(&visit, KindV2::Tenant, &name, effects)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn kept(visit: &Visit, reserved: &[ReservationView], effect: &str) -> Markup {
    let names = Vec::from_iter(reserved.iter().map(|one| &one.name));
    html! { li {
        a href=(visit.cluster.link("/reservations")) { (counted(reserved.len(), "reservation")) }
        " (" (listed(&names)) "): not deleted. " (effect)
    } }
}

fn page(visit: &Visit, kind: KindV2, name: &str, effects: Markup) -> Shown {
    let (cluster, section) = (&visit.cluster, format!("/{}", kind.plural()));
    let (path, noun) = (
        format!("{section}/{}", escaped(name)),
        kind.name().to_lowercase(),
    );
    visit.show(&section, &format!("Delete the {noun} {name}?"), html! {}, html! { section.narrow {
        h2 { "What depends on it" }
        (live(html! { ul.effects { (effects) } }))
        (form(cluster, "DELETE", &path, &section, html! { div.actions {
            button.danger data-done={"The " (noun) " " (name) " is deleted."} { "Delete " (name) }
            (cancel(&cluster.link(&path)))
        } }))
    } })
}
