//! The caller, and the cluster as a whole. Members see other projects' work only as totals.

use std::collections::BTreeMap;

use axum::Json;
use cede_engine::{Capacity, ClassView, Engine, NodeView, Time, WorkloadId};
use cede_runtime::{Kind, Right, Scope};
use cede_telemetry::CardView;

use crate::caller::Reader;
use crate::input::{Params, page_of};
use crate::problem::Problem;
use crate::wire::{CapacityQuery, CapacityTotals, Me, NodesQuery, Overview, Page, PageQuery};

pub async fn me(reader: Reader) -> Result<Json<Me>, Problem> {
    let store = &reader.app.store;
    let mut projects: Vec<String> = store
        .list(Kind::Project)
        .await?
        .into_iter()
        .map(|object| object.name)
        .collect();
    let scope = reader.scope(projects.clone()).await?;
    projects.retain(|project| scope.includes(project));
    projects.sort();
    let settings = store.list(Kind::Settings).await?;
    let cluster = settings
        .iter()
        .find_map(|settings| settings.spec["clusterName"].as_str())
        .map(str::to_owned);
    let administrator = reader.may(&Right::Administer).await?;
    Ok(Json(Me {
        name: reader.user.name,
        groups: reader.user.groups,
        administrator,
        projects,
        cluster,
    }))
}

pub async fn overview(reader: Reader) -> Result<Json<Overview>, Problem> {
    let scope = reader.cluster_scope().await?;
    Ok(Json(
        reader
            .app
            .runtime
            .read(|engine, now| overview_of(engine, now, &scope))
            .await?,
    ))
}

fn overview_of(engine: &Engine, now: Time, scope: &Scope) -> Overview {
    let projects = engine.projects(now);
    let mut warnings = engine.warnings(now);
    let own = projects
        .iter()
        .filter(|project| scope.includes(&project.name));
    let of_projects = own.flat_map(|project| {
        project
            .warnings
            .iter()
            .map(move |warning| (&project.name, warning))
    });
    let of_projects = of_projects.filter(|(_, warning)| !warnings.contains(warning));
    warnings.extend(
        of_projects
            .map(|(project, warning)| format!("{project}: {warning}"))
            .collect::<Vec<_>>(),
    );
    let mut waiting_by_reason = BTreeMap::new();
    for view in engine
        .views(now)
        .iter()
        .filter(|view| scope.includes(&view.project))
    {
        if let Some(reason) = engine.last_reason(&view.workload) {
            *waiting_by_reason
                .entry(reason.name().to_owned())
                .or_default() += 1;
        }
    }
    Overview {
        gpus: engine.capacity(now, 1).total,
        running: projects.iter().map(|project| project.running).sum(),
        waiting: projects.iter().map(|project| project.waiting).sum(),
        waiting_by_reason,
        warnings,
        as_of: now,
    }
}

async fn capacity_for(reader: &Reader, gpus_per_pod: Option<u64>) -> Result<Capacity, Problem> {
    match gpus_per_pod.unwrap_or(1) {
        0 => Err(Problem::malformed("gpus_per_pod is 0; give 1 or more")),
        gpus => Ok(reader
            .app
            .runtime
            .read(|engine, now| engine.capacity(now, gpus))
            .await?),
    }
}

pub async fn capacity(
    reader: Reader,
    Params(query): Params<CapacityQuery>,
) -> Result<Json<CapacityTotals>, Problem> {
    reader.cluster_scope().await?;
    let Capacity {
        gpus_per_pod,
        total,
        by_model,
        by_project,
        ..
    } = capacity_for(&reader, query.gpus_per_pod).await?;
    Ok(Json(CapacityTotals {
        gpus_per_pod,
        total,
        by_model,
        by_project,
    }))
}

pub async fn nodes(
    reader: Reader,
    Params(query): Params<NodesQuery>,
) -> Result<Json<Page<NodeView>>, Problem> {
    let scope = reader.cluster_scope().await?;
    let mut page = page_of(
        capacity_for(&reader, query.gpus_per_pod).await?.nodes,
        query.limit,
        query.after.as_deref(),
    )?;
    let shown = |id: &WorkloadId| shown(&scope, id);
    for node in &mut page.items {
        node.holders = node
            .holders
            .iter()
            .filter_map(|(holder, gpus)| Some((shown(holder)?, *gpus)))
            .collect();
        node.bad_cards
            .iter_mut()
            .for_each(|card| card.holder = card.holder.as_ref().and_then(shown));
    }
    Ok(Json(page))
}

pub async fn cards(
    reader: Reader,
    Params(query): Params<PageQuery>,
) -> Result<Json<Page<CardView>>, Problem> {
    Ok(Json(page_of(
        cards_for(&reader).await?,
        query.limit,
        query.after.as_deref(),
    )?))
}

pub async fn cards_for(reader: &Reader) -> Result<Vec<CardView>, Problem> {
    let (scope, mut cards) = (
        reader.cluster_scope().await?,
        reader.app.monitor.cards(reader.app.runtime.now()),
    );
    cards.iter_mut().for_each(|card| {
        card.holders = card
            .holders
            .iter()
            .filter_map(|id| shown(&scope, id))
            .collect()
    });
    Ok(cards)
}

fn shown(scope: &Scope, id: &WorkloadId) -> Option<WorkloadId> {
    id.parts()
        .is_some_and(|(project, ..)| scope.includes(project))
        .then(|| id.whole())
}

pub async fn classes(
    reader: Reader,
    Params(query): Params<PageQuery>,
) -> Result<Json<Page<ClassView>>, Problem> {
    reader.cluster_scope().await?;
    let classes = reader
        .app
        .runtime
        .read(|engine, _| engine.classes())
        .await?;
    Ok(Json(page_of(classes, query.limit, query.after.as_deref())?))
}
