//! The audit log, for administrators.

use axum::Json;
use cede_history::{AuditEntry, AuditFilter, Found};
use cede_runtime::Right;

use crate::caller::Reader;
use crate::input::{Params, bounds, cursor, page_size, variant};
use crate::openapi::Csv;
use crate::problem::Problem;
use crate::spreadsheet::audit_csv;
use crate::wire::{AuditQuery, Page};

const LARGEST_EXPORT: usize = 100_000;

async fn find(
    reader: &Reader,
    query: AuditQuery,
    default: usize,
    most: usize,
) -> Result<Found<AuditEntry>, Problem> {
    reader.must(&Right::Administer).await?;
    let runtime = &reader.app.runtime;
    let size = page_size(query.limit, default, most)?;
    let (since, until) = bounds(
        query.since.as_deref(),
        query.until.as_deref(),
        runtime.now(),
    )?;
    let (action, after) = (
        variant("action", query.action.as_deref())?,
        cursor(query.after.as_deref())?,
    );
    let AuditQuery {
        user,
        kind,
        name,
        project,
        ..
    } = query;
    runtime.flush_history().await;
    Ok(runtime
        .history()
        .audit(
            &AuditFilter {
                user,
                action,
                kind,
                name,
                project,
                since,
                until,
                after,
            },
            size,
        )
        .await?)
}

pub async fn list(
    reader: Reader,
    Params(query): Params<AuditQuery>,
) -> Result<Json<Page<AuditEntry>>, Problem> {
    Ok(Json(find(&reader, query, 100, 1000).await?.into()))
}

/// Without a `limit` it is whole, or refused.
pub async fn export(reader: Reader, Params(query): Params<AuditQuery>) -> Result<Csv, Problem> {
    let whole = query.limit.is_none();
    let found = find(&reader, query, LARGEST_EXPORT, LARGEST_EXPORT).await?;
    if whole && found.next.is_some() {
        return Err(Problem::malformed(format!(
            "over {LARGEST_EXPORT} entries match; narrow since and until"
        )));
    }
    Ok(Csv(audit_csv(&found.items)))
}
