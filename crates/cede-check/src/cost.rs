//! What a stop costs, and how long a waiter waits.

use std::ops::RangeInclusive;

use cede_engine::{CPU, Cost, MEMORY, Patience, Slot, Span, Time, gpus_in};

use crate::cluster::Cluster;
use crate::pass::Pass;
use crate::tracked::{Tracked, requested};

/// Thousandths of a GPU. A share of a node may be rounded either way, pod by pod.
fn weight(cluster: &Cluster, work: &Tracked, slots: &[Slot]) -> RangeInclusive<u64> {
    let narrow = |amount: u128| u64::try_from(amount).unwrap_or(u64::MAX);
    let gpus = work
        .share_of(slots, &cluster.nodes)
        .get(cede_engine::Dimension::Gpus);
    if gpus > 0 {
        return narrow(gpus * 1000)..=narrow(gpus * 1000);
    }
    let (mut least, mut most) = (0u128, 0u128);
    for (slot, shape) in work.shaped(slots) {
        let Some(node) = cluster.nodes.get(&slot.node) else {
            return 0..=u64::MAX;
        };
        let node_gpus = u128::from(gpus_in(&node.allocatable).max(1));
        let share = |resource: &str| {
            let total = node
                .allocatable
                .get(resource)
                .copied()
                .map_or(0, u128::from);
            (requested(shape, resource).unsigned_abs() * 1000)
                .saturating_mul(node_gpus)
                .checked_div(total)
                .unwrap_or(0)
        };
        let each = share(CPU).max(share(MEMORY));
        least = least.saturating_add(
            each.saturating_sub(node_gpus)
                .saturating_mul(slot.pods.into()),
        );
        most = most.saturating_add(each.saturating_add(1).saturating_mul(slot.pods.into()));
    }
    narrow(least)..=narrow(most)
}

pub fn restore_time(cluster: &Cluster, work: &Tracked) -> Span {
    let known = work
        .spec
        .declared
        .restore_time
        .or(work.standing.saved.restore_time);
    known
        .unwrap_or(cluster.settings.restore_time)
        .min(cluster.settings.declared_time_cap)
}

/// Time since the later of its pods' start and its last checkpoint that counts.
pub fn unsaved(pass: &Pass, work: &Tracked) -> Span {
    let Some(started) = work.run().and_then(|run| run.started) else {
        return Span::ZERO;
    };
    if work
        .spec
        .replica_of
        .as_ref()
        .is_some_and(|service| service.stateless)
    {
        return Span::ZERO;
    }
    let needs_contents = pass
        .cluster
        .projects
        .get(&work.spec.project)
        .is_some_and(|p| !p.required_contents.is_empty());
    let annotated = work
        .spec
        .declared
        .last_checkpoint
        .filter(|at| !needs_contents && *at <= pass.now);
    let reported = work.saved.as_ref().map(|saved| saved.at);
    let saved: Option<Time> = annotated.max(reported).filter(|_| !work.distrusted);
    (pass.now - started.max(saved.unwrap_or(started))).max(Span::ZERO)
}

pub fn stop_cost(pass: &Pass, work: &Tracked) -> RangeInclusive<Cost> {
    let cap = pass.cluster.settings.declared_time_cap;
    let unsaved = unsaved(pass, work);
    let save_time = work
        .spec
        .declared
        .checkpoint_time
        .filter(|_| !work.distrusted);
    let span = save_time.map_or(unsaved, |save| save.min(cap).min(unsaved))
        + restore_time(pass.cluster, work);
    let weight = weight(pass.cluster, work, &work.occupied);
    Cost::of(*weight.start(), span)..=Cost::of(*weight.end(), span)
}

/// That of the nearest built-in class at or below its priority, with the max wait that holds for
/// it.
pub fn patience(cluster: &Cluster, waiter: &Tracked, inside_quota: bool) -> Patience {
    let settings = &cluster.settings;
    let priority = cluster.priority(waiter);
    let built_in = [
        ("low", settings.low),
        ("medium", settings.medium),
        ("high", settings.high),
    ];
    let valued = built_in
        .into_iter()
        .filter_map(|(name, patience)| Some((cluster.class(name)?.value, patience)));
    let nearest = valued
        .filter(|(value, _)| *value <= priority)
        .max_by_key(|(value, _)| *value);
    let patience = nearest.map_or(settings.low, |(_, patience)| patience);
    let max_wait = if inside_quota {
        patience.max_wait.min(settings.reclaim_max_wait)
    } else {
        patience.max_wait
    };
    Patience {
        max_wait,
        ..patience
    }
}

/// The most that a waiter can count as, on whichever node.
pub fn waiting_weight(cluster: &Cluster, work: &Tracked) -> u64 {
    let on = |node: &String| {
        let sets = work.spec.pod_sets.iter().enumerate();
        let slots: Vec<_> = sets
            .map(|(set, pods)| Slot {
                set,
                node: node.clone(),
                pods: work.fewest(pods),
            })
            .collect();
        *weight(cluster, work, &slots).end()
    };
    cluster.nodes.keys().map(on).max().unwrap_or(0)
}
