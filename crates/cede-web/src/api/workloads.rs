//! The queue, why one workload waits, and suspending and resuming it.

use std::collections::{BTreeSet, HashMap};

use axum::Json;
use axum::response::NoContent;
use cede_api::keys;
use cede_engine::{
    Declarations, Engine, Explanation, Phase, Reason, Span, Time, WorkloadId, WorkloadView,
};
use cede_runtime::Right;

use super::edits::{ENGINE_LAG, to_the_end};
use crate::caller::Reader;
use crate::input::{Named, Params, page_of, variant};
use crate::problem::Problem;
use crate::wire::{
    ActivityChart, Fact, Page, SavedCheckpoint, Why, WhyReason, WorkloadRow, WorkloadsQuery,
};

/// Those in line first, in their order, and then the others by id.
pub async fn list(
    reader: Reader,
    Params(query): Params<WorkloadsQuery>,
) -> Result<Json<Page<WorkloadRow>>, Problem> {
    let phase = variant("phase", query.phase.as_deref())?;
    if let Some(project) = &query.project {
        reader.must_read(project).await?;
    }
    let mut found = reader
        .app
        .runtime
        .read(|engine, now| matching(engine, now, &query, phase))
        .await?;
    let projects: BTreeSet<&String> = found.iter().map(|(view, _)| &view.project).collect();
    let scope = reader
        .scope(projects.into_iter().cloned().collect::<Vec<_>>())
        .await?;
    found.retain(|(view, _)| scope.includes(&view.project));
    found.sort_by_key(|(_, place)| place.unwrap_or(usize::MAX));

    let Page { items, next } = page_of(found, query.limit, query.after.as_deref())?;
    let explained = |engine: &Engine, _| {
        let with_reason = |(view, place): (WorkloadView, _)| {
            let reason = engine.last_reason(&view.workload);
            row(view, place, reason)
        };
        items.into_iter().map(with_reason).collect()
    };
    Ok(Json(Page {
        items: reader.app.runtime.read(explained).await?,
        next,
    }))
}

/// Each with its place in line.
fn matching(
    engine: &Engine,
    now: Time,
    query: &WorkloadsQuery,
    phase: Option<Phase>,
) -> Vec<(WorkloadView, Option<usize>)> {
    let views = engine.views(now);
    let places: HashMap<WorkloadId, usize> =
        engine.line(views.len(), now).into_iter().zip(1..).collect();
    let matches = |view: &WorkloadView| {
        query
            .project
            .as_ref()
            .is_none_or(|project| *project == view.project)
            && phase.is_none_or(|phase| phase == view.phase)
            && query.waiting.is_none_or(|waiting| waiting == waits(view))
            && query
                .name
                .as_ref()
                .is_none_or(|name| answers_to(&view.workload.whole(), name))
    };
    let placed = |view: WorkloadView| {
        let place = places.get(&view.workload).copied();
        (view, place)
    };
    views.into_iter().filter(matches).map(placed).collect()
}

fn waits(view: &WorkloadView) -> bool {
    matches!(view.phase, Phase::Waiting | Phase::Suspended)
}

fn answers_to(id: &WorkloadId, short: &str) -> bool {
    let Some((project, kind, name)) = id.parts() else {
        return false;
    };
    id.as_str() == short
        || short == name
        || short
            .split_once('/')
            .is_some_and(|(first, last)| last == name && (first == project || first == kind))
}

fn row(view: WorkloadView, place_in_line: Option<usize>, main: Option<&Reason>) -> WorkloadRow {
    let (reason, message) = main
        .map(|reason| (reason.name().to_owned(), reason.to_string()))
        .unzip();
    let replica = view.workload.replica_index();
    WorkloadRow {
        view: WorkloadView {
            workload: view.workload.whole(),
            ..view
        },
        replica,
        place_in_line,
        reason,
        message,
    }
}

fn unknown(id: &WorkloadId) -> Problem {
    Problem::not_found(format!(
        "no workload {id} waits or runs; it may have finished. `cede queue` lists them"
    ))
}

pub async fn explain(reader: Reader, Named { project, id }: Named) -> Result<Json<Why>, Problem> {
    reader.must_read(&project).await?;
    reader
        .app
        .runtime
        .read(|engine, now| why(engine, now, &id))
        .await?
        .map(Json)
        .ok_or_else(|| unknown(&id))
}

fn why(engine: &Engine, now: Time, id: &WorkloadId) -> Option<Why> {
    let Explanation {
        view,
        reasons,
        facts,
        place_in_line,
        expected,
    } = engine.explain(id, now)?;
    let (workload, standing) = (
        engine.workload(&view.workload)?,
        engine.standing(&view.workload)?,
    );
    let stopped = match &standing.run {
        Some(run) => run.stop.as_ref().map(|stop| &stop.why),
        None => standing.last_stop.as_ref().map(|stop| &stop.why),
    };
    let in_words = |reason: &Reason| WhyReason {
        reason: reason.name().into(),
        message: reason.to_string(),
        remedy: reason.remedy(),
    };
    let trusted = !standing.saved.distrusted;
    let checkpoint = standing.saved.last.clone();
    let request = standing
        .run
        .as_ref()
        .filter(|run| run.stop.is_none())
        .and_then(|run| run.save.as_ref());
    Some(Why {
        row: row(view, place_in_line, reasons.first()),
        reasons: reasons.iter().map(in_words).collect(),
        facts: facts
            .into_iter()
            .map(|(label, value)| Fact { label, value })
            .collect(),
        expected,
        stopped: stopped.map(ToString::to_string),
        declared: declared(&workload.declared),
        checkpoint: checkpoint.map(|last| SavedCheckpoint {
            at: last.at,
            step: last.step,
            contents: last.contents,
            trusted,
        }),
        save_deadline: request.map(|request| request.deadline),
        replicas: workload
            .replica_of
            .as_ref()
            .map(|service| engine.members(&service.id).len()),
        as_of: now,
    })
}

fn declared(declared: &Declarations) -> Vec<Fact> {
    let span = |span: Option<Span>| span.map(|span| span.to_string());
    let values = [
        (
            keys::MIN_MEMBERS,
            declared.min_members.map(|members| members.to_string()),
        ),
        (
            keys::GPU_MODELS,
            Some(declared.gpu_models.join(",")).filter(|models| !models.is_empty()),
        ),
        (keys::TOPOLOGY, declared.topology.clone()),
        (
            keys::CHECKPOINT_INTERVAL,
            span(declared.checkpoint_interval),
        ),
        (keys::CHECKPOINT_TIME, span(declared.checkpoint_time)),
        (keys::RESTORE_TIME, span(declared.restore_time)),
        (keys::EXPECTED_RUNTIME, span(declared.expected_runtime)),
    ];
    values
        .into_iter()
        .filter_map(|(key, value)| {
            Some(Fact {
                label: key.into(),
                value: value?,
            })
        })
        .collect()
}

pub async fn activity(
    reader: Reader,
    Named { project, id }: Named,
) -> Result<Json<ActivityChart>, Problem> {
    reader.must_read(&project).await?;
    let runtime = &reader.app.runtime;
    let idle = runtime.read(|engine, now| {
        let members = engine.members(&id);
        (!members.is_empty()).then(|| {
            members
                .iter()
                .find_map(|member| engine.view(member, now)?.idle)
        })
    });
    let idle = idle.await?.ok_or_else(|| unknown(&id))?;
    Ok(Json(ActivityChart {
        samples: runtime.activity(&id),
        idle,
        as_of: runtime.now(),
    }))
}

pub async fn suspend(reader: Reader, Named { id, .. }: Named) -> Result<NoContent, Problem> {
    to_the_end(set_suspended(reader, id.whole(), true)).await
}

pub async fn resume(reader: Reader, Named { id, .. }: Named) -> Result<NoContent, Problem> {
    to_the_end(set_suspended(reader, id.whole(), false)).await
}

async fn set_suspended(
    reader: Reader,
    id: WorkloadId,
    suspended: bool,
) -> Result<NoContent, Problem> {
    reader.must(&Right::Suspend(id.clone())).await?;
    let Reader { app, user } = reader;
    if suspended {
        app.store.suspend(&id)
    } else {
        app.store.resume(&id)
    }
    .await?;
    app.runtime.record_suspension(&user.name, &id, suspended);
    let shown = |engine: &Engine, _| {
        engine.members(&id).iter().all(|member| {
            let parked = engine
                .standing(member)
                .is_some_and(|standing| standing.parked);
            engine
                .workload(member)
                .is_none_or(|workload| suspended == (workload.suspended_by_owner || parked))
        })
    };
    app.runtime.wait_until(ENGINE_LAG, shown).await;
    Ok(NoContent)
}
