//! What a plan did, in a scenario's words.

use std::collections::BTreeSet;

use cede_engine::{
    Action, Decision, Entry, Fate, Grounds, Notice, Outcome, Plan, Remark, Slot, Step, StopCause,
    WorkloadId,
};

use super::words::short;

/// Such as `n1 n2*4`.
pub fn counted<'a>(nodes: impl IntoIterator<Item = (&'a String, u64)>) -> String {
    let mut counts = std::collections::BTreeMap::<_, u64>::new();
    for (node, count) in nodes {
        *counts.entry(node).or_default() += count;
    }
    let show = |(node, count): (&String, u64)| {
        if count == 1 {
            node.clone()
        } else {
            format!("{node}*{count}")
        }
    };
    counts.into_iter().map(show).collect::<Vec<_>>().join(" ")
}

pub fn on(slots: &[Slot]) -> String {
    format!(
        " on {}",
        counted(slots.iter().map(|slot| (&slot.node, slot.pods.into())))
    )
}

/// `timeline` holds every entry so far, this plan's among them.
pub fn narrate(plan: &Plan, remarks: &[Remark], timeline: &[Entry]) -> Vec<String> {
    let mut lines = Vec::new();
    for entry in &plan.timeline {
        match entry.step {
            Step::Ended {
                outcome: Outcome::PreemptorRunning | Outcome::Cleared,
            } => {}
            Step::Ended { outcome } => {
                let decision =
                    decisions(timeline).find(|(decided, _)| decided.preemption == entry.preemption);
                let preemptor =
                    decision.map_or("nobody".into(), |(_, decision)| short(&decision.preemptor));
                lines.push(format!("end preemption for {preemptor}: {outcome}"));
            }
            _ => {}
        }
    }
    for (entry, decision) in decisions(&plan.timeline) {
        let is_its_move = |one: &&Remark| {
            one.preemption == entry.preemption && matches!(one.fate, Fate::Moved { .. })
        };
        let moves = remarks.iter().filter(is_its_move);
        let moves =
            Vec::from_iter(moves.map(|one| format!("{} is {}", short(&one.victim), one.fate)));
        lines.extend(decided(decision, !moves.is_empty()));
        lines.extend(moves);
    }
    let unsaved = remarks
        .iter()
        .filter(|one| one.fate == Fate::NotSavedOnSigterm);
    lines.extend(unsaved.map(|one| format!("{} did not save on SIGTERM", short(&one.victim))));
    let mut deeds: Vec<_> = plan.actions.iter().map(deed).collect();
    // Starts keep the plan's order, which is that of the line.
    deeds.sort_by_key(|(rank, _, id, _)| (*rank, (*rank < START).then(|| (*id).clone())));
    deeds.extend(plan.notices.iter().filter_map(|notice| match notice {
        Notice::IdleWarning { workload, .. } => {
            Some((START, "warn", workload, ": idle".to_owned()))
        }
        _ => None,
    }));
    for alike in deeds.chunk_by(|one, other| (one.1, &one.3) == (other.1, &other.3)) {
        let names: Vec<_> = alike.iter().map(|(_, _, id, _)| short(id)).collect();
        lines.push(format!("{} {}{}", alike[0].1, names.join(" "), alike[0].3));
    }
    lines.extend(plan.notices.iter().filter_map(|notice| match notice {
        Notice::BudgetLow { project, .. } => Some(format!("warn {project}: budget low")),
        _ => None,
    }));
    lines
}

pub fn decisions(timeline: &[Entry]) -> impl DoubleEndedIterator<Item = (&Entry, &Decision)> {
    timeline.iter().filter_map(|entry| match &entry.step {
        Step::Decided(decision) => Some((entry, &**decision)),
        _ => None,
    })
}

const START: u8 = 3;

/// The action's rank among the lines of one plan, its verb, its workload, and what follows that.
fn deed(action: &Action) -> (u8, &'static str, &WorkloadId, String) {
    let (rank, verb, rest) = match action {
        Action::Spare { .. } => (0, "spare", String::new()),
        Action::AskToSave { .. } => (1, "ask", " to save".into()),
        Action::Stop {
            why: StopCause::Preempted { .. },
            ..
        } => (2, "stop", String::new()),
        Action::Stop {
            why: StopCause::Owner,
            ..
        } => (2, "stop", " (owner)".into()),
        Action::Stop { why, .. } if why.is_move() => (2, "stop", " (moved)".into()),
        Action::Stop {
            why: StopCause::Withdrawn { .. },
            ..
        } => (2, "stop", " (withdrawn)".into()),
        Action::Start { slots, resumed, .. } => {
            (START, if *resumed { "resume" } else { "start" }, on(slots))
        }
        Action::Grow { slots, .. } => (START, "grow", on(slots)),
    };
    (rank, verb, action.workload(), rest)
}

/// The search for moves is never exact.
fn decided(decision: &Decision, has_moves: bool) -> Vec<String> {
    let joined =
        |parts: BTreeSet<String>, between| parts.into_iter().collect::<Vec<_>>().join(between);
    let mut lines = vec![format!(
        "preempt {} for {} ({}){}{}",
        joined(
            decision
                .victims
                .iter()
                .map(|victim| short(&victim.workload))
                .collect(),
            " "
        ),
        short(&decision.preemptor),
        joined(
            decision
                .victims
                .iter()
                .map(|victim| victim.cause.to_string())
                .collect(),
            ", "
        ),
        match decision.grounds {
            Grounds::MaxWait { .. } => ", at its max wait",
            Grounds::Sparing { .. } => ", sparing dearer work",
            _ => "",
        },
        if decision.exact || has_moves {
            ""
        } else {
            ", search bounded"
        },
    )];
    for victim in decision
        .victims
        .iter()
        .filter(|victim| !victim.overridden.is_empty())
    {
        let names: Vec<_> = victim
            .overridden
            .iter()
            .map(|shield| shield.name())
            .collect();
        lines.push(format!(
            "override {}: {}",
            short(&victim.workload),
            names.join(" ")
        ));
    }
    lines.extend(
        decision
            .respected
            .iter()
            .map(|one| format!("respect {}: {}", short(&one.workload), one.by.name())),
    );
    lines
}
