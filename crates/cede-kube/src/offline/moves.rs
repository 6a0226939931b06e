//! The victims that a plan would move, in place of only stopping them.

use cede_engine::{Entry, Fate, Remark, Victim, WorkloadId};
use serde::Serialize;

/// The cause of a victim that is moved, as the history names it too.
pub(super) const CAUSE: &str = "Move";

/// Where a victim would go. Its cost is with its [`super::Preempt`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Move {
    pub workload: WorkloadId,
    pub from: Vec<String>,
    pub to: Vec<String>,
}

impl Move {
    /// `None` unless the preemption that is `decided` moves this victim.
    pub(super) fn of(decided: &Entry, victim: &Victim, remarks: &[Remark]) -> Option<Self> {
        let mut its = remarks.iter().filter(|remark| {
            remark.preemption == decided.preemption && remark.victim == victim.workload
        });
        its.find_map(|remark| match &remark.fate {
            Fate::Moved { from, to } => Some(Self {
                workload: victim.workload.whole(),
                from: from.clone(),
                to: to.clone(),
            }),
            _ => None,
        })
    }
}
