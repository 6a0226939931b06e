//! The tree of tenants, as far as the caller may see it.

use std::collections::BTreeSet;

use axum::Json;
use cede_engine::{AccountId, AccountKind, AccountView};
use cede_runtime::{Right, Scope};

use crate::caller::Reader;
use crate::input::Params;
use crate::problem::Problem;
use crate::wire::{Page, PageQuery, TreeRow};

pub async fn list(
    reader: Reader,
    Params(query): Params<PageQuery>,
) -> Result<Json<Page<TreeRow>>, Problem> {
    let after = query.after.as_deref();
    let page = reader.page("tenant tree", query.limit, after, rows(&reader));
    Ok(Json(page.await?))
}

/// Each tenant that the reader may see, followed by the projects in it that the reader may read,
/// and then by the tenants in it.
pub async fn rows(reader: &Reader) -> Result<Vec<TreeRow>, Problem> {
    let mut projects = accounts(reader, AccountKind::Project).await?;
    let mut rows = tenants(reader, &projects).await?;
    let scope = readable(reader, &projects).await?;
    let seen = BTreeSet::from_iter(rows.iter().map(|row| row.account.name.clone()));
    projects.retain(|one| {
        scope.includes(&one.name) && one.tenants.iter().any(|name| seen.contains(name))
    });
    rows.extend(projects.into_iter().map(|account| TreeRow {
        kind: AccountKind::Project,
        depth: 0,
        totals_only: false,
        account,
    }));
    let path = |row: &TreeRow| {
        let above = row.account.tenants.iter().rev();
        let above = above.filter(|name| seen.contains(*name));
        let own = AccountId::new(row.kind, &row.account.name);
        Vec::from_iter(above.map(|name| AccountId::tenant(name)).chain([own]))
    };
    rows.sort_by_cached_key(path);
    for row in &mut rows {
        row.depth = path(row).len() - 1;
    }
    Ok(rows)
}

/// By name, those that the reader views, and as totals those above a project that the reader may
/// read. `projects` are all that there are.
pub async fn tenants(reader: &Reader, projects: &[AccountView]) -> Result<Vec<TreeRow>, Problem> {
    let tenants = accounts(reader, AccountKind::Tenant).await?;
    if tenants.is_empty() {
        return Ok(Vec::new());
    }
    let viewed = viewed(reader, &tenants).await?;
    let scope = readable(reader, projects).await?;
    let own = projects.iter().filter(|one| scope.includes(&one.name));
    let above_own = BTreeSet::from_iter(own.flat_map(|project| &project.tenants));
    let row = |mut account: AccountView| {
        let totals_only = !viewed.contains(&account.name);
        if totals_only {
            account.rounded.warnings.clear();
        }
        (!totals_only || above_own.contains(&account.name)).then_some(TreeRow {
            kind: AccountKind::Tenant,
            depth: 0,
            totals_only,
            account,
        })
    };
    Ok(tenants.into_iter().filter_map(row).collect())
}

async fn viewed(reader: &Reader, tenants: &[AccountView]) -> Result<BTreeSet<String>, Problem> {
    let is_administrator = reader.may(&Right::Administer).await?;
    let viewed = tenants.iter().filter(|_| is_administrator);
    Ok(viewed.map(|tenant| tenant.name.clone()).collect())
}

async fn accounts(reader: &Reader, kind: AccountKind) -> Result<Vec<AccountView>, Problem> {
    let runtime = &reader.app.runtime;
    Ok(runtime
        .read(|engine, now| engine.accounts(kind, now))
        .await?)
}

async fn readable(reader: &Reader, projects: &[AccountView]) -> Result<Scope, Problem> {
    let names = Vec::from_iter(projects.iter().map(|project| project.name.clone()));
    reader.scope(names).await
}
