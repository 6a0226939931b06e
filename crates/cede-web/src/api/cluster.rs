//! The caller, and the cluster as a whole. Members see other projects' work only as totals.

use std::collections::BTreeMap;

use axum::Json;
use cede_engine::{
    AccountKind, CapacityV2, ClassView, DEFAULT_PROJECT, Gpus, NodeViewV2, WorkloadId,
};
use cede_runtime::{KindV2, Right, Scope};
use cede_telemetry::CardView;

use super::tenant_tree;
use crate::caller::Reader;
use crate::input::Params;
use crate::paging;
use crate::problem::Problem;
use crate::sight::Sight;
use crate::wire::{
    CapacityQuery, CapacityTotalsV2, MappedNode, Me, NodesQuery, Overview, OverviewV2, Page,
    PageQuery,
};

pub async fn me(reader: Reader) -> Result<Json<Me>, Problem> {
    let store = &reader.app.store;
    let mut projects: Vec<String> = store
        .list(KindV2::Project)
        .await?
        .into_iter()
        .map(|object| object.name)
        .collect();
    let scope = reader.scope(projects.clone()).await?;
    projects.retain(|project| scope.includes(project));
    projects.sort();
    let settings = store.list(KindV2::Settings).await?;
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

pub async fn overview(reader: Reader) -> Result<Json<OverviewV2>, Problem> {
    let runtime = &reader.app.runtime;
    let scope = reader.cluster_scope().await?;
    let read = runtime.read(|engine, now| {
        let projects = engine.accounts(AccountKind::Project, now);
        (projects, engine.warnings_to(scope.audience(), now), now)
    });
    let (projects, mut warnings, as_of) = read.await?;
    let tenants = tenant_tree::tenants(&reader, &Sight::of(&reader).await?).await?;
    let tenants = tenants.iter().map(|row| ("Tenant ", &row.account));
    let own = projects.iter().filter(|one| scope.includes(&one.name));
    let mut of_accounts = Vec::new();
    for (kind, account) in tenants.chain(own.map(|project| ("", project))) {
        for warning in &account.warnings {
            if !warnings.contains(warning) {
                of_accounts.push(format!("{kind}{}: {warning}", account.name));
            }
        }
    }
    warnings.extend(of_accounts);
    // On one machine everyone is in that project, so nobody is refused for being in none.
    if scope == Scope::only(DEFAULT_PROJECT) && projects.len() > 1 {
        warnings.push(format!("You are in no project but {DEFAULT_PROJECT}. An administrator can add you to another's members."));
    }
    let mut waiting_by_reason = BTreeMap::new();
    for ((project, reason), waiters) in runtime.waiters_by_reason().await? {
        if scope.includes(&project) {
            *waiting_by_reason.entry(reason.to_owned()).or_default() += waiters;
        }
    }
    let total = capacity_for(&reader, None).await?.total;
    let rounded = Overview {
        gpus: total.rounded,
        running: projects.iter().map(|project| project.running).sum(),
        waiting: projects.iter().map(|project| project.waiting).sum(),
        waiting_by_reason,
        warnings,
        as_of,
    };
    let exact_gpus = total.exact;
    Ok(Json(OverviewV2 {
        rounded,
        exact_gpus,
    }))
}

async fn capacity_for(reader: &Reader, gpus_per_pod: Option<u64>) -> Result<CapacityV2, Problem> {
    match gpus_per_pod.unwrap_or(1) {
        0 => Err(Problem::malformed("gpus_per_pod is 0; give 1 or more")),
        gpus => Ok(reader
            .app
            .runtime
            .read(|engine, now| engine.capacity_v2(now, gpus))
            .await?),
    }
}

pub async fn capacity(
    reader: Reader,
    Params(query): Params<CapacityQuery>,
) -> Result<Json<CapacityTotalsV2>, Problem> {
    let scope = reader.cluster_scope().await?;
    let CapacityV2 {
        gpus_per_pod,
        total,
        by_model,
        mut by_project,
        mut by_tenant,
        ..
    } = capacity_for(&reader, query.gpus_per_pod).await?;
    let sight = Sight::of(&reader).await?;
    by_project.retain(|name, _| scope.includes(name));
    by_tenant.retain(|name, _| sight.sees(name));
    Ok(Json(CapacityTotalsV2 {
        gpus_per_pod,
        total,
        by_model,
        by_project,
        by_tenant,
    }))
}

pub async fn nodes(
    reader: Reader,
    Params(query): Params<NodesQuery>,
) -> Result<Json<Page<NodeViewV2>>, Problem> {
    let (list, after) = (
        format!("nodes {:?}", query.gpus_per_pod),
        query.after.as_deref(),
    );
    let read = nodes_for(&reader, query.gpus_per_pod);
    Ok(Json(reader.page(list, query.limit, after, read).await?))
}

async fn nodes_for(reader: &Reader, gpus_per_pod: Option<u64>) -> Result<Vec<NodeViewV2>, Problem> {
    let scope = reader.cluster_scope().await?;
    let mut nodes = capacity_for(reader, gpus_per_pod).await?.nodes;
    nodes.iter_mut().for_each(|node| hide_holders(&scope, node));
    Ok(nodes)
}

/// A page of nodes, each with its cards. Nothing is read of any other node.
pub async fn node_map(
    reader: Reader,
    Params(query): Params<PageQuery>,
) -> Result<Json<Page<MappedNode>>, Problem> {
    let (scope, app) = (reader.cluster_scope().await?, &reader.app);
    let read = async |skip, count| {
        let nodes = app
            .runtime
            .read(|engine, now| engine.nodes(now, skip, count));
        Ok(nodes.await?)
    };
    let Page { items, next } = paging::part(query.limit, query.after.as_deref(), read).await?;
    let with_cards = |mut node: NodeViewV2| {
        hide_holders(&scope, &mut node);
        let cards = app.monitor.cards_on(&node.rounded.name, app.runtime.now());
        let cards = with_shown_holders(&scope, cards);
        MappedNode { node, cards }
    };
    let items = items.into_iter().map(with_cards).collect();
    Ok(Json(Page { items, next }))
}

/// Other projects' workloads become one holder, which comes last. A replica goes by its service's id.
fn hide_holders(scope: &Scope, node: &mut NodeViewV2) {
    let is_other = |(holder, _): &mut (WorkloadId, Gpus)| !scope.audience().sees_workload(holder);
    let holders = &mut node.exact_holders;
    let others = holders.extract_if(.., is_other).map(|(_, gpus)| gpus);
    let others = others.reduce(|sum, more| sum + more);
    holders.extend(others.map(|gpus| (WorkloadId::hidden(), gpus)));
    holders
        .iter_mut()
        .for_each(|(holder, _)| *holder = holder.whole());
    let rounded = holders
        .iter()
        .map(|(id, gpus)| (id.clone(), gpus.rounded_up()));
    node.rounded.holders = rounded.collect();
    for card in &mut node.rounded.bad_cards {
        card.holder = card
            .holder
            .as_ref()
            .map(|id| scope.audience().workload(&id.whole()));
    }
}

pub async fn cards(
    reader: Reader,
    Params(query): Params<PageQuery>,
) -> Result<Json<Page<CardView>>, Problem> {
    let (after, read) = (query.after.as_deref(), cards_for(&reader));
    Ok(Json(reader.page("cards", query.limit, after, read).await?))
}

async fn cards_for(reader: &Reader) -> Result<Vec<CardView>, Problem> {
    let (scope, app) = (reader.cluster_scope().await?, &reader.app);
    Ok(with_shown_holders(
        &scope,
        app.monitor.cards(app.runtime.now()),
    ))
}

fn with_shown_holders(scope: &Scope, mut cards: Vec<CardView>) -> Vec<CardView> {
    for card in &mut cards {
        let holders = Vec::from_iter(card.holders.iter().map(WorkloadId::whole));
        card.holders = scope.audience().workloads(&holders);
        // How hard a card works is a figure of its holder's.
        if card.holders.first().is_some_and(WorkloadId::is_hidden) {
            (card.activity, card.watts, card.memory_used) = (None, None, None);
        }
    }
    cards
}

pub async fn classes(
    reader: Reader,
    Params(query): Params<PageQuery>,
) -> Result<Json<Page<ClassView>>, Problem> {
    let read = async {
        reader.cluster_scope().await?;
        Ok(reader
            .app
            .runtime
            .read(|engine, _| engine.classes())
            .await?)
    };
    let after = query.after.as_deref();
    Ok(Json(
        reader.page("classes", query.limit, after, read).await?,
    ))
}
