//! Reads the moves that a plan has decided, from its timeline and its remarks.

use cede_engine::{Fate, Plan, PreemptionId, Remark, Step, Victim, WorkloadId};

pub(crate) struct Decided<'a> {
    pub preemption: &'a PreemptionId,
    pub preemptor: &'a WorkloadId,
    pub victim: &'a Victim,
    pub from: &'a [String],
    pub to: &'a [String],
}

pub(crate) fn decided<'a>(
    plan: &'a Plan,
    remarks: &'a [Remark],
) -> impl Iterator<Item = Decided<'a>> {
    remarks.iter().filter_map(|remark| {
        let Fate::Moved { from, to } = &remark.fate else {
            return None;
        };
        let decision = plan.timeline.iter().find_map(|entry| match &entry.step {
            Step::Decided(decision) if entry.preemption == remark.preemption => Some(decision),
            _ => None,
        })?;
        let mut victims = decision.victims.iter();
        Some(Decided {
            preemption: &remark.preemption,
            preemptor: &decision.preemptor,
            victim: victims.find(|victim| victim.workload == remark.victim)?,
            from,
            to,
        })
    })
}
