//! The log's lines about what cede would have done.

use std::collections::BTreeSet;

use cede_engine::{Action, Remark, Step, StopCause, listed};
use cede_runtime::Decided;

use crate::moves;

pub(super) fn log(Decided { plan, reasons, .. }: &Decided, remarks: &[Remark]) {
    let moves = Vec::from_iter(moves::decided(plan, remarks));
    for entry in &plan.timeline {
        let Step::Decided(decision) = &entry.step else {
            continue;
        };
        for victim in &decision.victims {
            let (workload, preemptor) = (victim.workload.whole(), decision.preemptor.whole());
            match moves.iter().find(|one| one.victim == victim) {
                Some(one) => tracing::info!(
                    "would move {workload} to {} for {preemptor}",
                    listed(one.to)
                ),
                None => tracing::info!(
                    "would preempt {workload} for {preemptor} ({})",
                    victim.cause
                ),
            }
        }
    }
    for action in &plan.actions {
        let workload = action.workload().whole();
        match action {
            Action::Start { slots, .. } => {
                let nodes: BTreeSet<&str> = slots.iter().map(|slot| &*slot.node).collect();
                tracing::info!(
                    "would start {workload} on {}",
                    Vec::from_iter(nodes).join(", ")
                );
            }
            Action::Stop {
                why: cause @ StopCause::Withdrawn { why },
                ..
            } if !cause.is_move() => {
                tracing::info!("would place {workload} again: {why}");
            }
            _ => {}
        }
    }
    for (workload, reason) in reasons {
        tracing::info!(
            "would keep {} waiting ({})",
            workload.whole(),
            reason.name()
        );
    }
}
