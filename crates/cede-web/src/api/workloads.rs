//! Why one workload waits, and suspending and resuming it.

use axum::Json;
use axum::response::NoContent;
use cede_api::keys;
use cede_engine::{
    Audience, Declarations, Engine, ExplanationV2, ReasonV2, Span, Standing, Time, WorkloadId,
    WorkloadView, WorkloadViewV2,
};
use cede_runtime::Right;

use super::edits::{ENGINE_LAG, to_the_end};
use super::fates;
use crate::caller::Reader;
use crate::input::Named;
use crate::problem::Problem;
use crate::wire::{
    ActivityChart, Fact, SavedCheckpoint, Why, WhyReason, WhyV2, WorkloadRow, WorkloadRowV2,
};

pub(super) fn row(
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
        situation: Some(view.situation),
        needs_resuming: view.needs_resuming,
        lost_when_stopped: view.is_lost_when_stopped,
        array: None,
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
    stopped: Option<String>,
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
            stopped: engine.stop_to(audience, &workload.id, now),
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
        stopped: details.stopped,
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
        app.store.suspend_for(&id, &user.name)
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
