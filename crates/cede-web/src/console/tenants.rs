//! The tree of tenants, and one tenant with all that is beneath it.

use cede_api::TenantSpec;
use cede_engine::{AccountKind, OTHER};
use cede_runtime::{KindV2, Verb};
use maud::{Markup, html};

use super::accounts::{self, Columns};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{badge, live, panel, project_path, table, tenant_path};
use crate::api::objects::{self, Whole};
use crate::clusters::Cluster;
use crate::input::Segments;
use crate::wire::{Page, PageQuery, RightsQuery, TreeRow};

pub async fn list(visit: Visit) -> Shown {
    let (cluster, query) = (&visit.cluster, visit.query::<PageQuery>()?);
    let page: Page<TreeRow> = cluster.query("/tenant-tree", &query).await?;
    let may_create = RightsQuery::change(Verb::Create, KindV2::Tenant, "");
    let may_create = cluster.allows(may_create).await?;
    let create = html! { @if may_create { a.button.primary href=(visit.link("/new-tenant")) { "Create tenant" } } };
    visit.show("/tenants", "Tenants", create, live(html! {
        p.lead { "A tenant's figures cover all the work beneath it. Unused quota goes first to siblings, and every limit on the way up applies." }
        section { (tree(cluster, &page.items, 0, visit.when_empty("There are no tenants that you may see."))) (visit.pager(&visit.cluster, page.next.as_deref())) }
    }))
}

pub async fn one(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let (cluster, path) = (&visit.cluster, tenant_path(&name));
    let rows: Vec<TreeRow> = cluster.all("/tenant-tree").await?;
    let Some((tenant, beneath)) = branch(&rows, &name) else {
        return Err(objects::missing(KindV2::Tenant, &name).into());
    };
    let empty = if tenant.totals_only {
        "You may see nothing that is beneath it."
    } else {
        "It has no projects and no tenants."
    };
    // Those who see only its totals are refused this.
    let object = cluster.get::<Whole<TenantSpec>>(&path).await;
    let spec = object.ok().and_then(|object| object.spec);
    let may = |verb| cluster.allows(RightsQuery::change(verb, KindV2::Tenant, &name));
    let (may_edit, may_delete) = (may(Verb::Update).await?, may(Verb::Delete).await?);
    let actions = html! { @if spec.is_some() { details.menu {
        summary.button { "Actions" }
        div {
            a href={(cluster.link(&path)) "/settings/details"} { @if may_edit { "Edit settings" } @else { "View settings" } }
            @if may_delete { a.danger href={(cluster.link(&path)) "/delete"} { "Delete tenant" } }
        }
    } } };
    visit.show("/tenants", &name, actions, live(html! {
        p.lead {
            @if tenant.totals_only { "You see its totals, since you are in a project beneath it." }
            @if let Some(spec) = &spec { (spec.0["description"].as_str().unwrap_or_default()) }
        }
        (accounts::summary(cluster, &tenant.account, html! {}))
        (panel("Beneath it", tree(cluster, beneath, tenant.depth + 1, empty)))
    }))
}

/// A tenant's row, and those of all that is beneath it.
pub fn branch<'a>(rows: &'a [TreeRow], name: &str) -> Option<(&'a TreeRow, &'a [TreeRow])> {
    let is_it = |row: &TreeRow| row.kind == AccountKind::Tenant && row.account.name == name;
    let (tenant, rest) = rows[rows.iter().position(is_it)?..].split_first()?;
    let beneath = rest.iter().take_while(|row| row.depth > tenant.depth);
    Some((tenant, &rest[..beneath.count()]))
}

/// Rows at the depth `top` are not indented.
fn tree(cluster: &Cluster, rows: &[TreeRow], top: usize, empty: &str) -> Markup {
    let columns = Columns::of(rows.iter().map(|row| &row.account));
    let row = |row: &TreeRow| {
        html! {
            @let name = &row.account.name;
            td.nested style={"--depth:" (row.depth - top)} {
                @match row.kind {
                    AccountKind::Tenant => { a href=(cluster.link(&tenant_path(name))) { b { (name) } } " " (badge("Tenant")) },
                    _ if name == OTHER => (accounts::title(name)),
                    _ => a href=(cluster.link(&project_path(name))) { (name) },
                }
                (accounts::brief_warnings(&row.account))
            }
            (columns.cells(&row.account))
        }
    };
    table(
        &columns.heads("Tenant or project"),
        rows.iter().map(row),
        empty,
    )
}
