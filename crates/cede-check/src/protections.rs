//! The protections that apply to running work.

use cede_engine::{PodSet, Shield, Span};

use crate::cost;
use crate::state::{Gone, State};
use crate::tracked::Tracked;

/// The protections that depend on the workload alone.
pub fn own_shields(state: &State, work: &Tracked) -> Vec<Shield> {
    let (Some(run), Some(project)) = (work.run(), state.cluster.projects.get(&work.spec.project))
    else {
        return Vec::new();
    };
    let (settings, protection) = (&state.cluster.settings, &project.protection);
    let interruptions = work.standing.interruptions;
    let earned = match interruptions {
        0 => Span::ZERO,
        n => (cost::restore_time(state.cluster, work) + settings.min_runtime_step * n)
            .min(settings.min_runtime_cap),
    };
    let least = protection.min_runtime.max(earned);
    let until = run.started.unwrap_or(run.admitted) + least;
    let mut shields = Vec::new();
    if least > Span::ZERO && state.now < until {
        shields.push(Shield::MinRuntime { until });
    }
    if let Some(reached) = protection.max_interruptions
        && interruptions >= reached
    {
        shields.push(Shield::MaxInterruptions { reached });
    }
    if let Some(age) = protection.max_checkpoint_age
        && cost::unsaved(state, work) > age
        && cost::keeps_unasked(state.cluster, work).is_none()
    {
        shields.push(Shield::MaxCheckpointAge { age });
    }
    if protection.protected_classes.contains(&run.class) {
        let class = run.class.clone();
        shields.push(Shield::ProtectedClass { class });
    }
    shields
}

/// The minimums that cover the workload and are not met without `gone`, which holds it.
pub fn broken_minimums(state: &State, work: &Tracked, gone: &Gone) -> Vec<Shield> {
    let staying = || {
        let placed = state.cluster.placed();
        placed.filter(|other| state.stays(other) && !gone.contains(other.id()))
    };
    let mut broken = Vec::new();
    if work.spec.replica_of.is_some()
        && let Some(minimum) = work.run().and_then(|run| run.min_members)
    {
        let replicas = staying().filter(|other| other.is_sibling_of(work));
        let ready: usize = replicas.map(|replica| replica.ready_pods(|_| true)).sum();
        if work.ready_pods(|_| true) > 0 && ready < minimum as usize {
            broken.push(Shield::MinMembers { minimum });
        }
    }
    for budget in state.cluster.budgets.values() {
        let covered = |set: &PodSet| set.budgets.contains(&budget.name);
        let healthy = || {
            budget.healthy_outside as usize
                + staying()
                    .map(|other| other.ready_pods(covered))
                    .sum::<usize>()
        };
        if work.ready_pods(covered) > 0 && healthy() < budget.must_stay as usize {
            broken.push(Shield::DisruptionBudget {
                name: budget.name.clone(),
            });
        }
    }
    broken
}
