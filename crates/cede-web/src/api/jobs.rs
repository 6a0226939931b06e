//! Jobs that have ended.

use axum::Json;
use cede_history::{EndedJob, JobFilter};

use crate::caller::Reader;
use crate::input::{Params, cursor, page_size, period};
use crate::problem::Problem;
use crate::wire::{JobsQueryV2, Page};

pub async fn list(
    reader: Reader,
    Params(query): Params<JobsQueryV2>,
) -> Result<Json<Page<EndedJob>>, Problem> {
    let runtime = &reader.app.runtime;
    let period = period(
        query.since.as_deref(),
        query.until.as_deref(),
        runtime.now(),
    )?;
    let size = page_size(query.limit, 100, 1000)?;
    let after = cursor(query.after.as_deref())?;
    let scope = reader.history_scope(query.project.as_deref()).await?;
    let mut filter = JobFilter::default();
    (filter.search, filter.workload) = (query.search, query.workload);
    filter.user = (query.mine == Some(true)).then(|| reader.user.name.clone());
    let history = runtime.history();
    let found = history.find_ended_jobs(&filter, period, after.as_ref(), &scope, size);
    Ok(Json(found.await?.into()))
}
