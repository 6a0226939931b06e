//! Stops that a rule orders: for idleness, a reservation, a spent budget, a failed card or a lost
//! node.

use cede_engine::{Cause, Decision, Dimension, IdlePolicy, Victim, VictimRule};

use super::reservations;
use crate::pass::{Moment, Pass};
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};
use crate::{budget, health, idle};

/// A decision with no waiting workload behind it.
pub fn decision(pass: &Pass, decision: &Decision, found: &mut Findings) {
    for record in &decision.victims {
        let Some(victim) = pass.cluster.work.get(&record.workload) else {
            continue;
        };
        let project = pass.cluster.projects.get(&victim.spec.project);
        match record.cause {
            Cause::Idle => {
                was_idle(pass, victim, record, found);
                if project
                    .and_then(|p| p.idle.as_ref())
                    .is_some_and(|rule| rule.policy != IdlePolicy::Always)
                {
                    found.add(Rule::Idle, victim.id(), "is stopped with no pressure");
                }
            }
            Cause::Reservation => {
                if let Some(why) = reservations::groundless(pass, &decision.preemptor, victim) {
                    found.add(
                        Rule::Reservation,
                        victim.id(),
                        format!("is stopped for {}: {why}", decision.preemptor),
                    );
                }
            }
            Cause::Budget if must_suspend(pass, victim) => {}
            Cause::Budget => found.add(
                Rule::Budget,
                victim.id(),
                "is stopped for a budget that does not call for it",
            ),
            Cause::Quota | Cause::Priority => found.add(
                Rule::Victim,
                victim.id(),
                "is stopped for no known workload",
            ),
        }
    }
}

pub fn was_idle(pass: &Pass, victim: &Tracked, record: &Victim, found: &mut Findings) {
    if let Some(why) = idle::exempt(pass, victim) {
        return found.add(
            Rule::Idle,
            &record.workload,
            format!("is stopped as idle, and {why}"),
        );
    }
    let rule = pass
        .cluster
        .projects
        .get(&victim.spec.project)
        .and_then(|project| project.idle.as_ref());
    if let Some((service, rule)) = victim
        .spec
        .replica_of
        .as_ref()
        .filter(|service| service.scalable)
        .zip(rule)
    {
        let kept = pass
            .cluster
            .in_project(&victim.spec.project)
            .filter(|other| {
                let stays = !pass.is_going_at(other, Moment::END) || !is_idle_victim(pass, other);
                other.run().is_some()
                    && other
                        .spec
                        .replica_of
                        .as_ref()
                        .is_some_and(|its| its.id == service.id)
                    && stays
            });
        if kept.count() < rule.keep_replicas as usize {
            found.add(
                Rule::Idle,
                victim.id(),
                "is one of the replicas that keepReplicas keeps",
            );
        }
    }
}

fn is_idle_victim(pass: &Pass, work: &Tracked) -> bool {
    let mut victims = pass
        .decisions
        .iter()
        .flat_map(|(_, decision)| &decision.victims);
    victims.any(|victim| victim.workload == *work.id() && victim.cause == Cause::Idle)
}

fn must_suspend(pass: &Pass, work: &Tracked) -> bool {
    pass.cluster
        .projects
        .get(&work.spec.project)
        .is_some_and(|project| project.suspend_when_spent)
        && budget::is_spent(pass.cluster, &work.spec.project, pass.now)
}

/// Work that may not go on is on its way out.
pub fn none_is_missed(pass: &Pass, found: &mut Findings) {
    for work in pass
        .cluster
        .placed()
        .filter(|work| work.run().is_some() && work.spec.fault.is_none())
    {
        if pass.is_going_at(work, Moment::END) {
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
            && pass.cluster.settings.victims != VictimRule::Nobody;
        if stoppable && work.share.get(Dimension::Gpus) > 0 && must_suspend(pass, work) {
            found.add(
                Rule::Budget,
                work.id(),
                "runs on although its project's budget is spent",
            );
        }
        for slot in work.standing.slots() {
            let Some(node) = pass.cluster.nodes.get(&slot.node) else {
                found.add(
                    Rule::Health,
                    work.id(),
                    format!("stays on {}, which is gone", slot.node),
                );
                continue;
            };
            let mut held = health::bad_cards(pass.cluster, node)
                .filter(|card| card.holder.as_ref() == Some(work.id()));
            if !pass.starts(work) && held.any(|card| card.failed) {
                found.add(
                    Rule::Health,
                    work.id(),
                    format!("stays on a failed card of {}", slot.node),
                );
            }
        }
    }
}
