//! The log's lines about what cede would have done.

use std::collections::BTreeSet;

use cede_engine::{Action, Step, StopCause};
use cede_runtime::Decided;

pub(super) fn log(Decided { plan, reasons, .. }: &Decided) {
    for entry in &plan.timeline {
        let Step::Decided(decision) = &entry.step else {
            continue;
        };
        for victim in &decision.victims {
            let (workload, preemptor) = (victim.workload.whole(), decision.preemptor.whole());
            tracing::info!(
                "would preempt {workload} for {preemptor} ({})",
                victim.cause
            );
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
                why: StopCause::Withdrawn { why },
                ..
            } => {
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
