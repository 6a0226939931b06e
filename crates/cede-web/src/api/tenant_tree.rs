//! The tree of tenants, as far as the caller may see it.

use std::collections::BTreeSet;

use axum::Json;
use cede_engine::{AccountId, AccountKind, AccountView};

use crate::caller::Reader;
use crate::input::Params;
use crate::problem::Problem;
use crate::sight::Sight;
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
    let sight = Sight::of(reader).await?;
    let mut rows = tenants(reader, &sight).await?;
    let seen = BTreeSet::from_iter(rows.iter().map(|row| row.account.name.clone()));
    let mut projects = accounts(reader, AccountKind::Project).await?;
    projects.retain(|one| {
        sight.projects.includes(&one.name) && one.tenants.iter().any(|name| seen.contains(name))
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

/// The tenants alone, by name.
pub async fn tenants(reader: &Reader, sight: &Sight) -> Result<Vec<TreeRow>, Problem> {
    let row = |mut account: AccountView| {
        let totals_only = !sight.views(&account.name);
        if totals_only {
            account.rounded.warnings.clear();
        }
        sight.sees(&account.name).then_some(TreeRow {
            kind: AccountKind::Tenant,
            depth: 0,
            totals_only,
            account,
        })
    };
    let tenants = accounts(reader, AccountKind::Tenant).await?;
    Ok(tenants.into_iter().filter_map(row).collect())
}

async fn accounts(reader: &Reader, kind: AccountKind) -> Result<Vec<AccountView>, Problem> {
    let runtime = &reader.app.runtime;
    Ok(runtime
        .read(|engine, now| engine.accounts(kind, now))
        .await?)
}
