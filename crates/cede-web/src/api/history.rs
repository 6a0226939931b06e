//! Past preemptions, use and idleness.

use std::collections::BTreeSet;

use axum::Json;
use cede_engine::{Cause, IdleSpell, PreemptionId};
use cede_history::{Filter, FullRecord, FullReport, IdleReport, MOVE, Scope, Usage};

use crate::caller::Reader;
use crate::input::{Params, Segments, bounds, cursor, page_size, period, variant};
use crate::problem::Problem;
use crate::wire::{Page, PreemptionsQuery, ReportQuery, UsageQuery};

/// The engine's cause that a query names, and whether it asks for moves, which have none of those.
fn cause(name: Option<&str>) -> Result<(Option<Cause>, bool), Problem> {
    if name.is_some_and(|name| name.eq_ignore_ascii_case(MOVE)) {
        return Ok((None, true));
    }
    let cause = variant("cause", name)
        .map_err(|unknown| Problem::malformed(format!("{}, `{MOVE}`", unknown.message())))?;
    Ok((cause, false))
}

pub async fn preemptions(
    reader: Reader,
    Params(query): Params<PreemptionsQuery>,
) -> Result<Json<Page<FullRecord>>, Problem> {
    let size = page_size(query.limit, 50, 200)?;
    let (since, until) = bounds(
        query.since.as_deref(),
        query.until.as_deref(),
        reader.app.runtime.now(),
    )?;
    let (cause, only_moves) = cause(query.cause.as_deref())?;
    let after = cursor(query.after.as_deref())?;
    if let Some(project) = &query.project {
        reader.must_read(project).await?;
    }
    let filter = Filter {
        project: query.project,
        workload: query.workload,
        cause,
        since,
        until,
        after,
    };
    let scope = reader.history_scope(None).await?;
    // Otherwise a guess at a hidden name could be tested.
    if (filter.workload.as_ref()).is_some_and(|id| !scope.audience().sees_workload(id)) {
        let (items, next) = (Vec::new(), None);
        return Ok(Json(Page { items, next }));
    }
    let history = reader.app.runtime.history();
    let found = if only_moves {
        history.records_of_moves(&filter, &scope, size).await?
    } else {
        history.full_records(&filter, &scope, size).await?
    };
    Ok(Json(found.into()))
}

pub async fn preemption(
    reader: Reader,
    Segments(id): Segments<PreemptionId>,
) -> Result<Json<FullRecord>, Problem> {
    let record = reader
        .app
        .runtime
        .history()
        .full_record(&id, &reader.history_scope(None).await?)
        .await?;
    record.map(Json).ok_or_else(|| {
        Problem::not_found(format!(
            "there is no preemption {id} in your projects; `cede preemptions` lists them"
        ))
    })
}

pub async fn report(
    reader: Reader,
    Params(query): Params<ReportQuery>,
) -> Result<Json<FullReport>, Problem> {
    let (since, until) = period(
        query.since.as_deref(),
        query.until.as_deref(),
        reader.app.runtime.now(),
    )?;
    let scope = reader.history_scope(query.project.as_deref()).await?;
    Ok(Json(
        reader
            .app
            .runtime
            .history()
            .full_report(since, until, reader.app.runtime.now(), &scope)
            .await?,
    ))
}

/// A member sees other projects only as their sum.
pub async fn usage(
    reader: Reader,
    Params(query): Params<UsageQuery>,
) -> Result<Json<Usage>, Problem> {
    reader.cluster_scope().await?;
    let readable = reader.history_scope(None).await?;
    let now = reader.app.runtime.now();
    let (since, until) = period(query.since.as_deref(), query.until.as_deref(), now)?;
    let steps = query.steps.unwrap_or(120);
    if !(1..=1000).contains(&steps) {
        return Err(Problem::malformed(format!(
            "steps is {steps}; give 1 to 1000"
        )));
    }
    let scope = match query.project {
        Some(project) => Scope::Projects(BTreeSet::from_iter(
            Some(project).filter(|one| readable.includes(one)),
        )),
        None => Scope::All,
    };
    // What is in use now says nothing of the future.
    let history = reader.app.runtime.history();
    let mut usage = history
        .usage(since.min(now), until.min(now), steps, &scope)
        .await?;
    usage.sum_up_others(&readable);
    Ok(Json(usage))
}

pub async fn idle(
    reader: Reader,
    Params(query): Params<ReportQuery>,
) -> Result<Json<IdleReport>, Problem> {
    let runtime = &reader.app.runtime;
    let (since, until) = period(
        query.since.as_deref(),
        query.until.as_deref(),
        runtime.now(),
    )?;
    let ongoing = runtime.read(|engine, now| {
        let spells = engine.idle_spells(now).into_iter();
        let with_gpus =
            |spell: IdleSpell| Some((engine.view_v2(&spell.workload, now)?.exact_gpus, spell));
        spells.filter_map(with_gpus).collect()
    });
    let ongoing = ongoing.await?;
    // A workload whose spell goes on uses GPUs, so its project has a history.
    let scope = reader.history_scope(query.project.as_deref()).await?;
    Ok(Json(
        runtime
            .history()
            .idle_report(since, until, ongoing, &scope)
            .await?,
    ))
}
