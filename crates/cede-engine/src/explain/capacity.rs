//! The capacity figures, by node, model and project.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{NodeState, View};
use crate::model::*;
use crate::rules::{maintenance, reservations};
use crate::world::{Amount, narrow};

/// All projects' quotas of GPUs, and the healthy GPUs that back them.
pub fn quotas_and_healthy(view: &View) -> (Amount, Amount) {
    let quotas = view.accounts().map(|key| view.usage(key).gpu_quota());
    let healthy = view.nodes().map(NodeState::healthy_gpus);
    (quotas.sum(), healthy.sum())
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

pub fn closed_gpus(view: &View) -> BTreeMap<Closure, u64> {
    let mut closed = BTreeMap::from_iter(Closure::ALL.iter().map(|closure| (*closure, 0_u64)));
    for node in view.nodes() {
        if let Some(closure) = maintenance::closures(view, node, view.now).first() {
            let gpus = closed.entry(*closure).or_default();
            *gpus = gpus.saturating_add(narrow(node.installed_gpus()));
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

fn figures_of(view: &View, node: &NodeState, gpus_per_pod: u64) -> Figures {
    let gpus = node.resources().filter(|res| view.catalogue.is_gpu(*res));
    let allocated: Amount = gpus.map(|res| view.cell(node, res).used).sum();
    let healthy = node.healthy_gpus();
    let (reserved, unused) =
        reserved_on(view, node).fold((0, 0), |sum, one| (sum.0 + one.1, sum.1 + one.2));
    let unused = unused.min(healthy - allocated).max(0);
    let is_open = maintenance::closures(view, node, view.now).is_empty();
    let spare = narrow(healthy - allocated - unused);
    let free = if is_open { spare } else { 0 };
    let mut taints = node.spec.taints.iter();
    let is_troubled = taints.any(|taint| taint.key.starts_with("node.kubernetes.io/"));
    let is_usable = node.condition.set_aside.is_none() && !is_troubled;
    let in_whole_pods = free - free % gpus_per_pod;
    Figures {
        installed: narrow(node.installed_gpus()),
        healthy: narrow(healthy),
        allocated: narrow(allocated),
        reserved: narrow(reserved),
        reserved_unused: narrow(unused),
        free,
        deployable: if is_usable { in_whole_pods } else { 0 },
    }
}

fn node_view(view: &View, node: &NodeState, figures: Figures) -> NodeView {
    let holders = view.holders(node);
    let running = holders.filter(|one| one.stay.runs() && one.gpus() > 0);
    let mut holders =
        Vec::from_iter(running.map(|one| (one.id.clone(), narrow(one.gpus_on(node.key)))));
    holders.sort_unstable();
    holders.dedup();
    NodeView {
        name: node.spec.name.clone(),
        model: node.spec.gpu_model.clone(),
        figures,
        holders,
        bad_cards: node.condition.bad_cards.clone(),
        set_aside: why_set_aside(view, node),
    }
}

pub fn nodes(view: &View, skip: usize, count: usize) -> Vec<NodeView> {
    let all = view.nodes().filter(|node| node.installed_gpus() > 0);
    let shown = |node| node_view(view, node, figures_of(view, node, 1));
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

pub fn of(view: &View, gpus_per_pod: u64) -> Capacity {
    let gpus_per_pod = gpus_per_pod.max(1);
    let mut capacity = Capacity {
        gpus_per_pod,
        ..Capacity::default()
    };
    let mut reserved: BTreeMap<&str, (Amount, Amount)> = BTreeMap::new();
    for node in view.nodes().filter(|node| node.installed_gpus() > 0) {
        let (figures, model) = (figures_of(view, node, gpus_per_pod), &node.spec.gpu_model);
        let model_name = model.clone().unwrap_or("unknown".into());
        capacity.total += figures;
        *capacity.by_model.entry(model_name).or_default() += figures;
        for (project, room, unused) in reserved_on(view, node) {
            let sum = reserved.entry(project).or_default();
            *sum = (sum.0 + room, sum.1 + unused);
        }
        capacity.nodes.push(node_view(view, node, figures));
    }
    let (quotas, healthy) = quotas_and_healthy(view);
    let total = capacity.total;
    let is_project = |key: &_| view.account(*key).project.is_some();
    for key in view.accounts().filter(is_project) {
        let (name, usage) = (&view.account(key).name, view.usage(key));
        let (reserved, unused) = reserved.remove(&**name).unwrap_or_default();
        let (quota, limit) = (usage.gpu_quota(), usage.limit(Dimension::Gpus));
        let used = (usage.total() + usage.going).gpus();
        let may_take = limit.map_or(u64::MAX, |limit| narrow(limit - used));
        let figures = Figures {
            installed: narrow(quota),
            healthy: narrow(if quotas > healthy {
                quota.saturating_mul(healthy) / quotas
            } else {
                quota
            }),
            allocated: narrow((usage.staying() - usage.held + usage.going).gpus()),
            reserved: narrow(reserved),
            reserved_unused: narrow(unused),
            free: total.free.min(may_take),
            deployable: total.deployable.min(may_take - may_take % gpus_per_pod),
        };
        capacity.by_project.insert(name.clone(), figures);
    }
    capacity
}
