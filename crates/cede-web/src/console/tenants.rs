//! The tree of tenants, and one tenant with all that is beneath it.

use axum::Json;
use cede_api::TenantSpec;
use cede_engine::AccountKind;
use cede_runtime::{KindV2, Verb};
use maud::{Markup, html};

use super::accounts::{self, Columns};
use super::forms::action;
use super::layout::{Shown, Visit};
use super::widgets::{badge, live, panel, project_path, table, tenant_path};
use crate::api::{objects, tenant_tree};
use crate::input::{Params, Segments};
use crate::wire::TreeRow;

pub async fn list(visit: Visit) -> Shown {
    let Json(page) = tenant_tree::list(visit.reader(), Params(visit.query()?)).await?;
    let may_create = visit
        .reader
        .may_change(Verb::Create, KindV2::Tenant, "")
        .await?;
    let create =
        html! { @if may_create { a.button.primary href="/new-tenant" { "Create tenant" } } };
    visit.show("/tenants", "Tenants", create, live(html! {
        p.lead { "A tenant's figures cover all the work beneath it. Unused quota goes first to siblings, and every limit on the way up applies." }
        section { (tree(&page.items, 0, "There are no tenants that you may see.")) (visit.pager(page.next.as_deref())) }
    }))
}

pub async fn one(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let rows = tenant_tree::rows(&visit.reader).await?;
    let is_it = |row: &TreeRow| row.kind == AccountKind::Tenant && row.account.name == name;
    let Some(at) = rows.iter().position(is_it) else {
        return Err(objects::missing(KindV2::Tenant, &name).into());
    };
    let (tenant, rest) = (&rows[at], &rows[at + 1..]);
    let beneath = &rest[..rest
        .iter()
        .take_while(|row| row.depth > tenant.depth)
        .count()];
    // Those who see only its totals are refused this.
    let object = objects::get::<TenantSpec>(visit.reader(), Segments(name.clone())).await;
    let spec = object.ok().and_then(|Json(object)| object.spec);
    let may = |verb| visit.reader.may_change(verb, KindV2::Tenant, &name);
    let (may_edit, may_delete) = (may(Verb::Update).await?, may(Verb::Delete).await?);
    let path = tenant_path(&name);
    let question =
        format!("Delete the tenant {name}? What is beneath it stays, and no work is stopped.");
    let actions = html! { @if spec.is_some() { details.menu {
        summary.button { "Actions" }
        div {
            a href={(path) "/settings/details"} { @if may_edit { "Edit settings" } @else { "View settings" } }
            @if may_delete { (action("DELETE", &path, "/tenants", "Delete tenant", &question)) }
        }
    } } };
    visit.show("/tenants", &name, actions, live(html! {
        p.lead {
            @if tenant.totals_only { "You see its totals, since you are in a project beneath it." }
            @if let Some(spec) = &spec { (spec.0["description"].as_str().unwrap_or_default()) }
        }
        (accounts::summary(&tenant.account, html! {}))
        (panel("Beneath it", tree(beneath, tenant.depth + 1, "It has no projects and no tenants.")))
    }))
}

/// Rows at the depth `top` are not indented.
fn tree(rows: &[TreeRow], top: usize, empty: &str) -> Markup {
    let columns = Columns::of(rows.iter().map(|row| &row.account));
    let row = |row: &TreeRow| {
        html! {
            @let name = &row.account.name;
            td.nested style={"--depth:" (row.depth - top)} {
                @match row.kind {
                    AccountKind::Tenant => { a href=(tenant_path(name)) { b { (name) } } " " (badge("Tenant")) },
                    _ => a href=(project_path(name)) { (name) },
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
