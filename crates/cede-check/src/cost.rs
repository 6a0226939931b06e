//! What a stop costs, and how long a waiter waits.

use cede_engine::{CPU, Cost, MEMORY, OnStop, Patience, Slot, Span, Time};

use crate::cards::{CARD, gpu_time};
use crate::cluster::Cluster;
use crate::state::State;
use crate::tracked::{Tracked, requested};

/// The GPUs that the workload counts as in these slots. Without any, that goes by thousandths.
pub fn weight(cluster: &Cluster, work: &Tracked, slots: &[Slot]) -> u128 {
    let mut weight = work.load_of(slots, cluster).gpus();
    if weight == 0 {
        for (slot, shape) in work.shaped(slots) {
            let Some(node) = cluster.nodes.get(&slot.node) else {
                continue;
            };
            let whole_node = node.gpus().max(CARD);
            let share = |resource: &str| {
                let total = node.allocatable.get(resource).copied().unwrap_or(0);
                let part = whole_node.saturating_mul(requested(shape, resource).unsigned_abs());
                let exact = part.checked_div(total.into()).unwrap_or(0);
                exact - exact % (CARD / 1000)
            };
            let pods = share(CPU)
                .max(share(MEMORY))
                .saturating_mul(slot.pods.into());
            weight = weight.saturating_add(pods);
        }
    }
    weight
}

/// The longest that the workload may take to save and to stop.
pub fn exit_time(cluster: &Cluster, work: &Tracked) -> Span {
    let settings = &cluster.settings;
    let stop = work.spec.grace.min(settings.declared_time_cap) + settings.stop_margin;
    match (save_time(cluster, work), freeze_time(cluster, work)) {
        (_, Some(copying)) => copying * 2 + stop,
        (Some(save), _) if !is_stateless(work) => save * 2 + settings.save_margin + stop,
        _ => stop,
    }
}

/// How long the workload takes to save when asked, if it is ever asked.
pub fn save_time(cluster: &Cluster, work: &Tracked) -> Option<Span> {
    let declared = work.spec.declared.checkpoint_time?;
    let takes = declared.min(cluster.settings.declared_time_cap);
    freeze_time(cluster, work).is_none().then_some(takes)
}

fn freeze_time(cluster: &Cluster, work: &Tracked) -> Option<Span> {
    let Some(OnStop::Freezes(copying)) = cluster.on_stop.get(work.id()) else {
        return None;
    };
    Some(cluster.settings.declared_time_cap.min(*copying))
}

/// How long the workload takes to keep its work without being asked, if its word on that counts.
pub fn keeps_unasked(cluster: &Cluster, work: &Tracked) -> Option<Span> {
    let project = cluster.projects.get(&work.spec.project);
    let needs_contents = project.is_some_and(|project| !project.required_contents.is_empty());
    match cluster.on_stop.get(work.id()) {
        Some(OnStop::Saves(takes)) if !needs_contents && !work.distrusted => {
            Some(cluster.settings.declared_time_cap.min(*takes))
        }
        _ => freeze_time(cluster, work),
    }
}

fn is_stateless(work: &Tracked) -> bool {
    let service = work.spec.replica_of.as_ref();
    service.is_some_and(|service| service.stateless)
}

pub fn restore_time(cluster: &Cluster, work: &Tracked) -> Span {
    let known = freeze_time(cluster, work)
        .or(work.spec.declared.restore_time)
        .or(work.standing.saved.restore_time);
    known
        .unwrap_or(cluster.settings.restore_time)
        .min(cluster.settings.declared_time_cap)
}

/// When the workload last said that it had saved, in a form that its project accepts.
pub fn last_checkpoint(state: &State, work: &Tracked) -> Option<Time> {
    let reported = work.saved.as_ref().map(|saved| saved.at);
    let project = state.cluster.projects.get(&work.spec.project);
    let needs_contents = project.is_some_and(|project| !project.required_contents.is_empty());
    match work.spec.declared.last_checkpoint {
        Some(annotated) if !needs_contents && annotated <= state.now => {
            reported.max(Some(annotated))
        }
        _ => reported,
    }
}

/// Time since the later of the run's start and its last checkpoint that counts.
pub fn unsaved(state: &State, work: &Tracked) -> Span {
    let Some(started) = work.run().and_then(|run| run.started) else {
        return Span::ZERO;
    };
    let saved = last_checkpoint(state, work).filter(|_| !work.distrusted);
    let frozen = work.standing.last_stop.as_ref();
    let frozen = frozen.filter(|_| state.cluster.thawed.contains(work.id()));
    let (since, carried) = match (saved, frozen) {
        _ if is_stateless(work) => (state.now, Span::ZERO),
        (Some(saved), _) if saved > started => (saved, Span::ZERO),
        (Some(saved), Some(stop)) => (started, stop.progress.min(stop.at - saved)),
        (None, Some(stop)) => (started, stop.progress),
        (_, None) => (started, Span::ZERO),
    };
    (state.now - since).max(Span::ZERO) + carried.max(Span::ZERO)
}

/// What a stop would cost each of the run's GPUs.
pub fn time_lost(state: &State, work: &Tracked) -> Span {
    let cluster = state.cluster;
    let asked = save_time(cluster, work).filter(|_| !work.distrusted);
    let unsaved = unsaved(state, work);
    let saving = asked.or(keeps_unasked(cluster, work));
    saving.map_or(unsaved, |takes| takes.min(unsaved)) + restore_time(cluster, work)
}

pub fn stop_cost(state: &State, work: &Tracked) -> Cost {
    let weight = weight(state.cluster, work, &work.occupied);
    gpu_time(weight, time_lost(state, work))
}

/// The patience of the nearest built-in class at or below the waiter's priority, with the max wait
/// that holds for the waiter.
pub fn patience(cluster: &Cluster, waiter: &Tracked, is_entitled: bool) -> Patience {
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
    let max_wait = if is_entitled {
        patience.max_wait.min(settings.reclaim_max_wait)
    } else {
        patience.max_wait
    };
    Patience {
        max_wait,
        ..patience
    }
}
