//! The queue, why one workload waits, and suspending and resuming it.

use std::collections::{BTreeSet, HashMap};

use axum::Json;
use axum::response::NoContent;
use cede_api::keys;
use cede_engine::{
    Audience, Declarations, Engine, ExplanationV2, Phase, ReasonV2, Span, Standing, Time,
    WorkloadId, WorkloadView, WorkloadViewV2,
};
use cede_runtime::{Right, Scope};

use super::edits::{ENGINE_LAG, to_the_end};
use super::fates;
use crate::caller::Reader;
use crate::input::{Named, Params, variant};
use crate::problem::Problem;
use crate::wire::{
    ActivityChart, Fact, Page, SavedCheckpoint, Why, WhyReason, WhyV2, WorkloadRow, WorkloadRowV2,
    WorkloadsQuery,
};

/// The waiters in line first, in their order, and then the other workloads by id.
pub async fn list(
    reader: Reader,
    Params(query): Params<WorkloadsQuery>,
) -> Result<Json<Page<WorkloadRowV2>>, Problem> {
    let phase = variant("phase", query.phase.as_deref())?;
    if let Some(project) = &query.project {
        reader.must_read(project).await?;
    }
    let filter = Filter {
        project: query.project,
        phase,
        waiting: query.waiting,
        name: query.name,
    };
    let (list, after) = (format!("workloads {filter:?}"), query.after.as_deref());
    let page = reader.page(list, query.limit, after, in_order(&reader, &filter));
    let Page { items, next } = page.await?;

    let projects = items
        .iter()
        .filter_map(|(id, _)| Some(id.parts()?.0.to_owned()));
    let scope = reader.naming_scope(BTreeSet::from_iter(projects)).await?;
    // The order is that of the first page, and all else is as of now.
    let current = reader.app.runtime.read(|engine, now| {
        let look_up = |(id, place): (WorkloadId, Option<usize>)| {
            Some((
                engine.view_v2(&id, now)?,
                place,
                (engine.last_reason_v2(&id))
                    .map(|one| engine.reason_to(scope.audience(), one, now)),
            ))
        };
        Vec::from_iter(items.into_iter().filter_map(look_up))
    });
    let mut items = Vec::new();
    for (view, place, reason) in current.await? {
        if scope.includes(&view.project)
            && filter.matches(&view.workload, &view.project, view.phase)
        {
            let place = if waits(view.phase) { place } else { None };
            items.push(row(view, place, reason.as_ref()));
        }
    }
    Ok(Json(Page { items, next }))
}

#[derive(Debug)]
struct Filter {
    project: Option<String>,
    phase: Option<Phase>,
    waiting: Option<bool>,
    name: Option<String>,
}

impl Filter {
    fn matches(&self, id: &WorkloadId, project: &str, phase: Phase) -> bool {
        self.project.as_ref().is_none_or(|wanted| wanted == project)
            && self.phase.is_none_or(|wanted| wanted == phase)
            && self.waiting.is_none_or(|waiting| waiting == waits(phase))
            && self
                .name
                .as_ref()
                .is_none_or(|name| answers_to(&id.whole(), name))
    }
}

/// The matching workloads that the reader may see, each with its place in line.
async fn in_order(
    reader: &Reader,
    filter: &Filter,
) -> Result<Vec<(WorkloadId, Option<usize>)>, Problem> {
    let read = reader.app.runtime.read(|engine, now| {
        let mut matching = Vec::new();
        for (id, project, phase) in engine.phases() {
            if filter.matches(id, project, phase) {
                matching.push((id.clone(), project.to_owned()));
            }
        }
        (matching, engine.line(usize::MAX, now))
    });
    let (matching, line) = read.await?;
    let scope = readable(reader, matching.iter().map(|(_, project)| project)).await?;
    let places: HashMap<WorkloadId, usize> = line.into_iter().zip(1..).collect();
    let mut found = Vec::new();
    for (id, project) in matching {
        if scope.includes(&project) {
            let place = places.get(&id).copied();
            found.push((id, place));
        }
    }
    found.sort_by_key(|(_, place)| place.unwrap_or(usize::MAX));
    Ok(found)
}

/// Which of these projects the reader may read.
async fn readable(
    reader: &Reader,
    projects: impl Iterator<Item = &String>,
) -> Result<Scope, Problem> {
    let projects: BTreeSet<&String> = projects.collect();
    let projects: Vec<String> = projects.into_iter().cloned().collect();
    reader.scope(projects).await
}

const fn waits(phase: Phase) -> bool {
    matches!(phase, Phase::Waiting | Phase::Suspended)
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

fn row(
    view: WorkloadViewV2,
    place_in_line: Option<usize>,
    main: Option<&ReasonV2>,
) -> WorkloadRowV2 {
    let (reason, message) = main
        .map(|reason| (reason.name().to_owned(), reason.to_string()))
        .unzip();
    let replica = view.workload.replica_index();
    let rounded = WorkloadRow {
        view: WorkloadView {
            workload: view.workload.whole(),
            ..view.rounded
        },
        replica,
        place_in_line,
        reason,
        message,
    };
    WorkloadRowV2 {
        rounded,
        exact_gpus: view.exact_gpus,
        submitter: view.submitter,
        inside_quota_of: view.inside_quota_of,
    }
}

fn unknown(id: &WorkloadId) -> Problem {
    Problem::not_found(format!(
        "no workload {id} waits or runs; it may have finished. `cede queue` lists them"
    ))
}

pub async fn explain(reader: Reader, Named { project, id }: Named) -> Result<Json<WhyV2>, Problem> {
    reader.must_read(&project).await?;
    let (runtime, scope) = (&reader.app.runtime, reader.naming_scope([project]).await?);
    let details = runtime.read(|engine, now| Details::of(engine, now, &id, scope.audience()));
    let details = details.await?.ok_or_else(|| unknown(&id))?;
    let standing = details.standing.clone();
    let mut why = why(details);
    fates::add_to(&mut why.rounded, &standing, runtime.history(), &scope).await;
    Ok(Json(why))
}

/// What the engine knows of one workload, copied so that it is put into words without the lock.
struct Details {
    explanation: ExplanationV2,
    standing: Standing,
    declarations: Declarations,
    replicas: Option<usize>,
    as_of: Time,
}

impl Details {
    fn of(engine: &Engine, now: Time, id: &WorkloadId, audience: Audience) -> Option<Self> {
        let explanation = engine.explain_to(audience, id, now)?;
        let workload = engine.workload(&explanation.view.workload)?;
        let service = workload.replica_of.as_ref();
        let mut standing = engine.standing(&workload.id)?.clone();
        standing.rename(|id| audience.workload(id));
        Some(Self {
            explanation,
            standing,
            declarations: workload.declared.clone(),
            replicas: service.map(|service| engine.members(&service.id).len()),
            as_of: now,
        })
    }
}

fn why(details: Details) -> WhyV2 {
    let ExplanationV2 {
        view,
        reasons,
        facts,
        place_in_line,
        expected,
        ..
    } = details.explanation;
    let standing = details.standing;
    let stopped = match &standing.run {
        Some(run) => run.stop.as_ref().map(|stop| &stop.why),
        None => standing.last_stop.as_ref().map(|stop| &stop.why),
    };
    let in_words = |reason: &ReasonV2| WhyReason {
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
    row(view, place_in_line, reasons.first()).map(|row| Why {
        row,
        reasons: reasons.iter().map(in_words).collect(),
        facts: facts
            .into_iter()
            .map(|(label, value)| Fact { label, value })
            .collect(),
        expected,
        stopped: stopped.map(ToString::to_string),
        declared: declared(&details.declarations),
        checkpoint: checkpoint.map(|last| SavedCheckpoint {
            at: last.at,
            step: last.step,
            contents: last.contents,
            trusted,
        }),
        save_deadline: request.map(|request| request.deadline),
        replicas: details.replicas,
        as_of: details.as_of,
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
        if members.is_empty() {
            return Err(unknown(&id));
        }
        Ok(members
            .iter()
            .find_map(|member| engine.view_v2(member, now)?.rounded.idle))
    });
    let idle = idle.await??;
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
        let members = engine.members(&id);
        (members.iter()).all(|member| engine.needs_resuming(member) != Some(!suspended))
    };
    app.runtime.wait_until(ENGINE_LAG, shown).await;
    Ok(NoContent)
}
