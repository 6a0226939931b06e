//! The moves under way, kept so that a moved workload's Event can say where it goes. The engine
//! remarks on a move when it decides it, and the stop may come plans later. After a restart in
//! between, the Event tells of a plain preemption, and only the history knows better.

use std::collections::BTreeMap;

use cede_engine::{Entry, Fate, PreemptionId, Remark, Step, StopCause, WorkloadId};

#[derive(Default)]
pub struct Moves(BTreeMap<PreemptionId, BTreeMap<WorkloadId, Fate>>);

impl Moves {
    /// Takes in the moves of the preemptions that a plan has decided.
    pub fn add(&mut self, timeline: &[Entry], remarks: &[Remark]) {
        let is_decided = |id: &PreemptionId| {
            timeline
                .iter()
                .any(|entry| entry.preemption == *id && matches!(entry.step, Step::Decided(_)))
        };
        for remark in remarks {
            if matches!(remark.fate, Fate::Moved { .. }) && is_decided(&remark.preemption) {
                let moves = self.0.entry(remark.preemption.clone()).or_default();
                moves.insert(remark.victim.clone(), remark.fate.clone());
            }
        }
    }

    /// Call it once the plan's stops are put into words.
    pub fn forget_ended(&mut self, timeline: &[Entry]) {
        for entry in timeline {
            if matches!(entry.step, Step::Ended { .. }) {
                self.0.remove(&entry.preemption);
            }
        }
    }

    /// Why a workload is stopped, in words.
    pub fn account(&self, workload: &WorkloadId, why: &StopCause) -> String {
        if let StopCause::Preempted { preemption, by, .. } = why
            && let Some(moved) = self.0.get(preemption).and_then(|moves| moves.get(workload))
        {
            return format!("{moved} to make room for {}", by.whole());
        }
        why.to_string()
    }
}

#[cfg(test)]
mod tests {
    use cede_engine::{Cause, Decision, Grounds, Outcome, Span, Time};

    use super::*;

    #[test]
    fn a_stop_is_told_as_a_move_from_its_decision_until_the_preemption_ends() {
        let (id, victim) = (PreemptionId("p".into()), WorkloadId::from("a/job/x"));
        let entry = |step| {
            [Entry {
                preemption: id.clone(),
                at: Time(0),
                step,
            }]
        };
        let decision = Decision {
            preemptor: "b/job/gang".into(),
            project: "b".into(),
            class: "high".into(),
            gpus: 8,
            nodes: Vec::new(),
            waited: Span::ZERO,
            victims: Vec::new(),
            grounds: Grounds::Rule,
            alternatives: Vec::new(),
            respected: Vec::new(),
            exact: true,
        };
        let why = StopCause::Preempted {
            preemption: id.clone(),
            by: decision.preemptor.clone(),
            cause: Cause::Priority,
        };
        let fate = Fate::Moved {
            from: vec!["n1".into()],
            to: vec!["n2".into()],
        };
        let remarks = [Remark::new(id.clone(), Time(0), victim.clone(), fate)];

        let mut moves = Moves::default();
        moves.add(&[], &remarks);
        assert!(moves.0.is_empty());
        moves.add(&entry(Step::Decided(Box::new(decision))), &remarks);
        assert_eq!(
            moves.account(&victim, &why),
            "moved from n1 to n2 to make room for b/job/gang"
        );
        assert_eq!(moves.account(&"a/job/other".into(), &why), why.to_string());
        moves.forget_ended(&entry(Step::Ended {
            outcome: Outcome::PreemptorRunning,
        }));
        assert!(moves.0.is_empty());
    }
}
