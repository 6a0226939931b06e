//! What the engine would start, stop and keep waiting.

use std::collections::BTreeMap;

use cede_engine::{
    Action, Effort, Engine, Event, Precedence, Span, Standing, Step, Time, WorkloadId,
};
use serde::Serialize;

use super::omissions::Note;
use crate::moves;
use crate::translate::{Aftermath, Cluster};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Outlook {
    pub start: Vec<Start>,
    pub preempt: Vec<Preempt>,
    pub wait: Vec<Wait>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Start {
    pub workload: WorkloadId,
    /// One for each pod, unless a note says that the pods are too many.
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Preempt {
    pub workload: WorkloadId,
    #[serde(rename = "for")]
    pub preemptor: WorkloadId,
    pub cause: String,
    pub cost_gpu_seconds: u64,
}

/// A victim that starts again at once on other nodes. Its [`Preempt`] has the cause `Move`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Move {
    pub workload: WorkloadId,
    pub from: Vec<String>,
    pub to: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Wait {
    pub workload: WorkloadId,
    pub reason: String,
    pub message: String,
}

/// Each round can pass over one more waiter that a ResourceQuota's room would be wasted on.
const MOST_ROUNDS: usize = 8;
/// The most pods that a plan names a node for. Kubernetes supports 150,000 in a cluster.
const MOST_PODS_LISTED: u64 = 200_000;

/// `engine` knows all but the workloads.
///
/// What a ResourceQuota has left goes by priority, which only the engine knows. The live driver
/// hears that after each plan and plans again, and so does this. The same goes for where the
/// devices of claims have gone.
pub(super) fn decide(
    engine: &Engine,
    cluster: &mut Cluster,
    standings: &BTreeMap<WorkloadId, Standing>,
    now: Time,
) -> (Outlook, Vec<Move>, Vec<Note>) {
    let (mut rounds, unstarted) = (1, Standing::default());
    // No later plan would take up the searches that this one left, or look for moves.
    let mut effort = Effort::default();
    effort.moves_every = Some(Span::ZERO);
    effort.steps_per_plan = u64::MAX;
    loop {
        let mut engine = engine.clone();
        engine.set_effort(effort);
        let outlook = decide_once(&mut engine, cluster, standings, now);
        for id in cluster.quota_claimants() {
            let priority = engine.view_v2(&id, now).and_then(|view| view.priority);
            let precedence = Precedence::of(
                standings.get(&id).unwrap_or(&unstarted),
                engine.last_reason_v2(&id).map(|one| &one.reason),
                priority,
            );
            cluster.set_precedence(&id, precedence);
        }
        for id in cluster.claimers() {
            // A claim's holder that this plan stops is still running in the next round.
            let given = engine
                .standing(&id)
                .filter(|one| one.run.as_ref().is_some_and(|run| run.stop.is_none()));
            let standing = given.or(standings.get(&id));
            cluster.note_standing(&id, standing.unwrap_or(&unstarted));
        }
        if cluster.take_changes().units.is_empty() || rounds == MOST_ROUNDS {
            return outlook;
        }
        rounds += 1;
    }
}

fn decide_once(
    engine: &mut Engine,
    cluster: &Cluster,
    standings: &BTreeMap<WorkloadId, Standing>,
    now: Time,
) -> (Outlook, Vec<Move>, Vec<Note>) {
    cluster
        .configuration
        .stored_bookings()
        .for_each(|event| engine.apply(now, event));
    let units = || cluster.units().filter(|unit| unit.ended.is_none());
    for unit in units() {
        let id = &unit.workload.id;
        for fact in cluster.aftermath(id).news(Aftermath::default(), id) {
            engine.observe(now, fact);
        }
        engine.apply(now, Event::Workload(unit.workload.clone()));
        if let Some(standing) = standings.get(id) {
            engine.apply(now, Event::Restore(id.clone(), standing.clone()));
        }
        engine.apply(now, Event::Presence(id.clone(), unit.presence.clone()));
    }
    let plan = engine.plan(now);
    let (mut outlook, mut notes, mut unlisted) = (Outlook::default(), Vec::new(), MOST_PODS_LISTED);
    for workload in plan
        .actions
        .iter()
        .filter(|action| matches!(action, Action::Start { .. }))
        .map(Action::workload)
    {
        let slots = engine.standing(workload).map_or(&[][..], Standing::slots);
        let pods: u64 = slots.iter().map(|slot| u64::from(slot.pods)).sum();
        let is_listed = pods <= unlisted;
        if is_listed {
            unlisted -= pods;
        } else if pods > slots.len() as u64 {
            notes.push(Note {
                object: workload.to_string(),
                message: format!(
                    "its {pods} pods are too many to list, so each of its nodes is named once"
                ),
            });
        }
        let times = |pods: u32| if is_listed { pods as usize } else { 1 };
        let nodes = slots
            .iter()
            .flat_map(|slot| std::iter::repeat_n(slot.node.clone(), times(slot.pods)))
            .collect();
        outlook.start.push(Start {
            workload: workload.whole(),
            nodes,
        });
    }
    let move_of = |one: moves::Decided| Move {
        workload: one.victim.workload.whole(),
        from: one.from.to_vec(),
        to: one.to.to_vec(),
    };
    let moves = Vec::from_iter(moves::decided(&plan, engine.remarks()).map(move_of));
    for entry in &plan.timeline {
        let Step::Decided(decision) = &entry.step else {
            continue;
        };
        for victim in &decision.victims {
            outlook.preempt.push(Preempt {
                workload: victim.workload.whole(),
                preemptor: decision.preemptor.whole(),
                cause: if moves.iter().any(|one| one.workload == victim.workload) {
                    "Move".into()
                } else {
                    victim.cause.to_string()
                },
                cost_gpu_seconds: victim.predicted.gpu_seconds(),
            });
        }
    }
    engine.new_reasons(now);
    while engine.owes_reasons() {
        engine.new_reasons(now);
    }
    let in_line = engine.line(usize::MAX, now);
    let mut seen = std::collections::BTreeSet::new();
    for id in in_line
        .iter()
        .chain(units().map(|unit| &unit.workload.id))
        .filter(|id| seen.insert(*id))
    {
        let wait = |reason: &cede_engine::ReasonV2| Wait {
            workload: id.whole(),
            reason: reason.name().into(),
            message: reason.to_string(),
        };
        outlook.wait.extend(engine.last_reason_v2(id).map(wait));
    }
    (outlook, moves, notes)
}
