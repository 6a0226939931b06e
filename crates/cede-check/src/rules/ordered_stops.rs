//! Stops that a rule orders: for idleness, a reservation, a spent budget or an owner.

use std::collections::BTreeSet;

use cede_engine::{Cause, IdlePolicy, Ruling, Standing, StopCause, VictimRule, WorkloadId};

use super::decisions::decision_in;
use super::{reservations, withdrawals};
use crate::state::{Gone, State};
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};
use crate::{budget, idle};

/// An order to leave, with no waiting workload behind it.
pub fn order(state: &State, work: &Tracked, new: &Standing, ruling: &Ruling, found: &mut Findings) {
    let id = work.id();
    let (by, cause) = match new.run.as_ref().and_then(|run| run.leave.as_ref()) {
        Some(StopCause::Preempted { by, cause, .. }) => (by, *cause),
        Some(StopCause::Owner) if !work.spec.suspended_by_owner => {
            return found.add(
                Rule::Victim,
                id,
                "is to leave, and its owner did not say so",
            );
        }
        Some(StopCause::Withdrawn { .. }) => return withdrawals::order(state, work, found),
        _ => return,
    };
    let is_recorded = decision_in(ruling).is_some_and(|decision| {
        let victims = decision
            .victims
            .iter()
            .map(|one| (&one.workload, one.cause));
        decision.preemptor == *by && victims.eq([(id, cause)])
    });
    if !is_recorded {
        found.add(Rule::Consistent, id, "is to leave, and no decision says so");
    }
    match cause {
        Cause::Idle => {
            is_idle(state, work, &Gone::from([id]), found);
            let project = state.cluster.projects.get(&work.spec.project);
            let rule = project.and_then(|project| project.idle.as_ref());
            if rule.is_some_and(|rule| rule.policy != IdlePolicy::Always) {
                found.add(Rule::Idle, id, "is stopped with no pressure");
            }
        }
        Cause::Reservation => {
            if let Some(why) = reservations::groundless(state, by, work) {
                found.add(Rule::Reservation, id, format!("is stopped for {by}: {why}"));
            }
        }
        Cause::Budget if must_suspend(state, work) => {}
        Cause::Budget => {
            found.add(
                Rule::Budget,
                id,
                "is stopped for a budget that does not call for it",
            );
        }
        Cause::Quota | Cause::Priority => {
            found.add(Rule::Victim, id, "is stopped for no waiting workload");
        }
    }
}

/// The victim may be stopped as idle, along with the others in `gone`.
pub fn is_idle(state: &State, victim: &Tracked, gone: &Gone, found: &mut Findings) {
    if let Some(why) = idle::exempt(state, victim) {
        return found.add(
            Rule::Idle,
            victim.id(),
            format!("is stopped as idle, and {why}"),
        );
    }
    let project = &state.cluster.projects[&victim.spec.project];
    if let (Some(service), Some(rule)) = (&victim.spec.replica_of, &project.idle)
        && service.scalable
    {
        let kept = state.cluster.in_project(&project.name).filter(|other| {
            other.is_sibling_of(victim) && state.stays(other) && !gone.contains(other.id())
        });
        if kept.count() < rule.keep_replicas as usize {
            let fault = "is one of the replicas that keepReplicas keeps";
            found.add(Rule::Idle, victim.id(), fault);
        }
    }
}

fn must_suspend(state: &State, work: &Tracked) -> bool {
    budget::suspends(state.cluster, &work.spec.project, state.now)
}

/// The workloads that may have to go. Few do, so they are found by cause.
fn at_risk<'a>(state: &State<'a>) -> BTreeSet<&'a WorkloadId> {
    let cluster = state.cluster;
    let spent = cluster.projects.keys();
    let spent = spent.filter(|name| budget::suspends(cluster, name, state.now));
    let ailing = cluster.ailing_nodes.iter();
    let all = spent
        .flat_map(|name| cluster.in_project(name))
        .chain(ailing.flat_map(|node| cluster.on_node(node)))
        .chain(cluster.in_flux());
    all.map(Tracked::id).chain(cluster.told.keys()).collect()
}

/// Work that may not go on is on its way out.
pub fn none_is_missed(state: &State, found: &mut Findings) {
    for id in at_risk(state) {
        let work = &state.cluster.work[id];
        withdrawals::none_is_missed(state, work, found);
        if !state.stays(work) || work.spec.fault.is_some() {
            continue;
        }
        if work.spec.suspended_by_owner {
            found.add(
                Rule::Eligible,
                work.id(),
                "runs on although its owner suspended it",
            );
        }
        let stoppable = work
            .run()
            .is_some_and(|run| run.priority < cede_engine::SYSTEM_PRIORITY)
            && state.cluster.settings.victims != VictimRule::Nobody;
        if stoppable && work.load.gpus() > 0 && must_suspend(state, work) {
            found.add(
                Rule::Budget,
                work.id(),
                "runs on although a budget of its accounts is spent",
            );
        }
    }
}
