//! The protections that apply to running work.

use cede_engine::{PodSet, Shield, Span};

use crate::cost;
use crate::pass::{Moment, Pass};
use crate::tracked::Tracked;

/// Those that depend on the workload alone.
pub fn own_shields(pass: &Pass, work: &Tracked) -> Vec<Shield> {
    let (Some(run), Some(project)) = (work.run(), pass.cluster.projects.get(&work.spec.project))
    else {
        return Vec::new();
    };
    let (settings, protection) = (&pass.cluster.settings, &project.protection);
    let interruptions = pass.was(work).interruptions;
    let earned = match interruptions {
        0 => Span::ZERO,
        n => (cost::restore_time(pass.cluster, work) + settings.min_runtime_step * n)
            .min(settings.min_runtime_cap),
    };
    let least = protection.min_runtime.max(earned);
    let until = run.started.unwrap_or(run.admitted) + least;
    let shields = [
        (least > Span::ZERO && pass.now < until).then_some(Shield::MinRuntime { until }),
        protection
            .max_interruptions
            .filter(|most| interruptions >= *most)
            .map(|reached| Shield::MaxInterruptions { reached }),
        protection
            .max_checkpoint_age
            .filter(|age| cost::unsaved(pass, work) > *age)
            .map(|age| Shield::MaxCheckpointAge { age }),
        protection
            .protected_classes
            .contains(&run.class)
            .then(|| Shield::ProtectedClass {
                class: run.class.clone(),
            }),
    ];
    shields.into_iter().flatten().collect()
}

/// The minimums that cover the workload and are not met once everything chosen by that moment has
/// gone.
pub fn broken_minimums(pass: &Pass, work: &Tracked, moment: Moment) -> Vec<Shield> {
    let staying = || {
        pass.cluster
            .placed()
            .filter(|other| !pass.is_going_at(other, moment))
    };
    let mut broken = Vec::new();
    if let (Some(service), Some(minimum)) = (
        &work.spec.replica_of,
        work.run().and_then(|run| run.min_members),
    ) {
        let replicas = staying().filter(|other| {
            other
                .spec
                .replica_of
                .as_ref()
                .is_some_and(|its| its.id == service.id)
        });
        let ready: usize = replicas.map(|replica| replica.ready_pods(|_| true)).sum();
        if work.ready_pods(|_| true) > 0 && ready < minimum as usize {
            broken.push(Shield::MinMembers { minimum });
        }
    }
    for budget in pass.cluster.budgets.values() {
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
