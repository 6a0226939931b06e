//! The capacity figures, by node, model and project.

use std::collections::{BTreeMap, BTreeSet};

use super::accounts::{held, in_use};
use crate::ledger::{Cell, NodeState, View};
use crate::model::*;
use crate::rules::{maintenance, reservations};
use crate::world::{AccountKey, Amount, CARD, Res, cards_for, exact};

/// All the quotas of GPUs, and the healthy GPUs that back them.
pub fn quotas_and_healthy(view: &View) -> [Amount; 2] {
    let quotas = view.top_accounts().map(|key| view.usage(key).gpu_quota());
    let healthy = view.nodes().map(NodeState::healthy_gpus);
    [quotas.sum(), healthy.sum()]
}

/// Why a node takes no new GPU work, if it takes none.
pub fn why_set_aside(view: &View, node: &NodeState) -> Option<String> {
    let closures = maintenance::closures(view, node, view.now);
    let mut causes = Vec::from_iter(node.condition.set_aside.clone());
    if !closures.is_empty() {
        causes.insert(0, format!("it is {}", listed(&closures)));
    }
    (!causes.is_empty()).then(|| causes.join("; "))
}

pub fn closed_gpus(view: &View) -> BTreeMap<Closure, Gpus> {
    let mut closed = BTreeMap::from_iter(Closure::ALL.iter().map(|closure| (*closure, Gpus::ZERO)));
    for node in view.nodes() {
        if let Some(closure) = maintenance::closures(view, node, view.now).first() {
            *closed.entry(*closure).or_default() += exact(node.installed_gpus());
        }
    }
    closed
}

/// The GPUs that open reservations have on a node, and how many of those are unused, by project.
fn reserved_on<'a>(
    view: &'a View,
    node: &'a NodeState,
) -> impl Iterator<Item = (&'a str, Amount, Amount)> {
    let open = view.booked(node).filter(|(one, _)| one.is_open(view.now));
    open.map(|(one, room)| {
        let unused = reservations::unused_on(view, node, (one, room), |_, stay| stay.runs());
        (&*one.spec.project, room, unused)
    })
}

/// The name under which a node's devices of one resource are shown.
pub fn model_of<'a>(view: &View<'a>, node: &NodeState, res: Res) -> &'a str {
    let card = node
        .outfit
        .and_then(|outfit| view.cards.type_in(outfit, res));
    let model = card.map(|(card, _)| view.cards.types[card].model.as_str());
    model.filter(|model| !model.is_empty()).unwrap_or("unknown")
}

/// A node's figures for each of its models. Its bad cards and its reserved GPUs name no resource,
/// so they are counted against the first models that have enough.
fn figures_by_model<'a>(
    view: &View<'a>,
    node: &NodeState,
    gpus_per_pod: u64,
) -> Vec<(&'a str, ExactFigures)> {
    let mut models: BTreeMap<&str, Vec<Res>> = BTreeMap::new();
    for res in node.resources().filter(|res| view.catalogue.is_gpu(*res)) {
        let cell = view.cell(node, res);
        if cell.capacity + cell.unhealthy + cell.used > 0 {
            models
                .entry(model_of(view, node, res))
                .or_default()
                .push(res);
        }
    }
    let mut sick = node.gpus - node.healthy_gpus();
    let (mut reserved, mut unused) =
        reserved_on(view, node).fold((0, 0), |sum, one| (sum.0 + one.1, sum.1 + one.2));
    let is_open = maintenance::closures(view, node, view.now).is_empty();
    let mut taints = node.spec.taints.iter();
    let is_troubled = taints.any(|taint| taint.key.starts_with("node.kubernetes.io/"));
    let is_usable = node.condition.set_aside.is_none() && !is_troubled;
    let take = |left: &mut Amount, most: Amount| {
        let taken = most.min(*left).max(0);
        *left -= taken;
        taken
    };
    let figures = |(model, resources): (&'a str, Vec<Res>)| {
        let sum = |of: fn(Cell) -> Amount| {
            node.weigh(
                resources
                    .iter()
                    .map(|res| (*res, of(view.cell(node, *res)))),
            )
        };
        let (allocatable, allocated) = (sum(|cell| cell.capacity), sum(|cell| cell.used));
        let installed = allocatable + sum(|cell| cell.unhealthy);
        let healthy = allocatable - take(&mut sick, allocatable);
        let reserved_unused = take(&mut unused, healthy - allocated);
        let free = if is_open {
            (healthy - allocated - reserved_unused).max(0)
        } else {
            0
        };
        let pod = resources
            .iter()
            .map(|res| node.part(*res))
            .max()
            .unwrap_or(CARD)
            .max(1)
            * Amount::from(gpus_per_pod);
        let figures = ExactFigures {
            installed: exact(installed),
            healthy: exact(healthy),
            allocated: exact(allocated),
            reserved: exact(take(&mut reserved, installed)),
            reserved_unused: exact(reserved_unused),
            free: exact(free),
            deployable: exact(if is_usable { free - free % pod } else { 0 }),
        };
        (model, figures)
    };
    models.into_iter().map(figures).collect()
}

fn node_view(view: &View, node: &NodeState, by_model: &[(&str, ExactFigures)]) -> NodeViewV2 {
    let mut figures = ExactFigures::default();
    by_model
        .iter()
        .for_each(|(_, of_model)| figures += *of_model);
    let holders = view.holders(node);
    let running = holders.filter(|one| one.stay.runs() && one.gpus() > 0);
    let mut holders = Vec::from_iter(running.map(|one| (one.id.clone(), exact(one.gpus_on(node)))));
    holders.sort_unstable();
    holders.dedup();
    let rounded = |(id, gpus): &(WorkloadId, Gpus)| (id.clone(), gpus.rounded_up());
    NodeViewV2 {
        rounded: NodeView {
            name: node.spec.name.clone(),
            model: node.spec.gpu_model.clone(),
            figures: FiguresV2::from(figures).rounded,
            holders: holders.iter().map(rounded).collect(),
            bad_cards: node.condition.bad_cards.clone(),
            set_aside: why_set_aside(view, node),
        },
        exact: figures,
        exact_holders: holders,
        parts: parts_of(view, node),
    }
}

fn parts_of(view: &View, node: &NodeState) -> Vec<PartsView> {
    let parts = |res: Res| {
        let (card, _) = view.cards.type_in(node.outfit?, res)?;
        let (part, cell) = (&view.cards.types[card].part, view.cell(node, res));
        let count = |devices: Amount| u64::try_from(devices).unwrap_or(0);
        let parts = PartsView {
            model: model_of(view, node, res).into(),
            share: part.share,
            is_shared: part.is_shared,
            installed: count(cell.capacity + cell.unhealthy),
            allocated: count(cell.used),
        };
        (part.share < Gpus::ONE && parts.installed.max(parts.allocated) > 0).then_some(parts)
    };
    node.resources().filter_map(parts).collect()
}

pub fn nodes(view: &View, skip: usize, count: usize) -> Vec<NodeViewV2> {
    let all = view.nodes().filter(|node| node.installed_gpus() > 0);
    let shown = |node| node_view(view, node, &figures_by_model(view, node, 1));
    all.skip(skip).take(count).map(shown).collect()
}

pub fn set_aside_nodes(view: &View) -> BTreeSet<String> {
    let booked = view.maintenance().flat_map(|one| &one.nodes);
    let booked = booked.filter_map(|name| view.find_node(name));
    let suspects = view.impaired_nodes().chain(booked);
    let set_aside =
        suspects.filter(|one| one.installed_gpus() > 0 && why_set_aside(view, one).is_some());
    set_aside.map(|node| node.spec.name.clone()).collect()
}

pub fn of(view: &View, gpus_per_pod: u64) -> CapacityV2 {
    let gpus_per_pod = gpus_per_pod.max(1);
    let (mut total, mut nodes) = (ExactFigures::default(), Vec::new());
    let mut by_model: BTreeMap<&str, ExactFigures> = BTreeMap::new();
    let mut reserved: BTreeMap<AccountKey, (Amount, Amount)> = BTreeMap::new();
    for node in view.nodes().filter(|node| node.installed_gpus() > 0) {
        let figures = figures_by_model(view, node, gpus_per_pod);
        for (model, figures) in &figures {
            total += *figures;
            *by_model.entry(model).or_default() += *figures;
        }
        for (project, room, unused) in reserved_on(view, node) {
            let project = view.find_account(AccountKind::Project, project);
            for account in project.into_iter().flat_map(|key| view.path(key)) {
                let sum = reserved.entry(*account).or_default();
                *sum = (sum.0 + room, sum.1 + unused);
            }
        }
        nodes.push(node_view(view, node, &figures));
    }
    let [quotas, healthy] = quotas_and_healthy(view);
    let of_account = |key: AccountKey| {
        let (account, usage) = (view.account(key), view.usage(key));
        account.stated()?;
        let (reserved, unused) = reserved.get(&key).copied().unwrap_or_default();
        let (quota, may_take) = (usage.gpu_quota(), left_under_limits(view, key));
        let pod = Amount::from(gpus_per_pod) * CARD;
        let figures = ExactFigures {
            installed: exact(quota),
            healthy: exact(if quotas > healthy {
                cards_for(quota).saturating_mul(healthy) / quotas * CARD
            } else {
                quota
            })
            .min(exact(quota)),
            allocated: exact(in_use(usage).gpus()),
            reserved: exact(reserved),
            reserved_unused: exact(unused),
            free: total.free.min(exact(may_take)),
            deployable: total.deployable.min(exact(may_take - may_take % pod)),
        };
        Some((account.name.clone(), figures.into()))
    };
    let [by_project, by_tenant] = [AccountKind::Project, AccountKind::Tenant]
        .map(|kind| view.accounts(kind).filter_map(of_account).collect());
    let named = |(model, figures): (&str, ExactFigures)| (model.into(), figures.into());
    CapacityV2 {
        gpus_per_pod,
        total: total.into(),
        by_model: by_model.into_iter().map(named).collect(),
        by_project,
        by_tenant,
        nodes,
    }
}

/// The GPUs that an account may still take under its own limit and those of its tenants.
fn left_under_limits(view: &View, key: AccountKey) -> Amount {
    let left = |key: &AccountKey| {
        let usage = view.usage(*key);
        Some(usage.limit(Dimension::Gpus)? - (in_use(usage) + held(usage)).gpus())
    };
    view.path(key)
        .iter()
        .filter_map(left)
        .min()
        .unwrap_or(Amount::MAX)
}
