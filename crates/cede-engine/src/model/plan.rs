//! What the engine decided. It leaves a driver no choices.

use super::{Entry, Slot, StopCause, Time, WorkloadId};

/// Store the standings of `changed`, in order, and then carry out `actions`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Each follows from a standing, so a driver that matches the world to standings needs none replayed.
    pub actions: Vec<Action>,
    /// Workloads whose standing changed. Those that gave up room come first, and preemptors before their victims.
    pub changed: Vec<WorkloadId>,
    /// For the history.
    pub timeline: Vec<Entry>,
    /// When to plan again if nothing happens first. Always after the time of this plan.
    pub next: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Start {
        workload: WorkloadId,
        slots: Vec<Slot>,
        /// It has been stopped before.
        resumed: bool,
    },
    /// A running Job gets these slots as well.
    Grow {
        workload: WorkloadId,
        slots: Vec<Slot>,
    },
    AskToSave {
        workload: WorkloadId,
        deadline: Time,
    },
    /// It was asked to save, and is not to be stopped after all.
    Spare {
        workload: WorkloadId,
    },
    Stop {
        workload: WorkloadId,
        why: StopCause,
    },
}

impl Action {
    pub fn workload(&self) -> &WorkloadId {
        match self {
            Self::Start { workload, .. }
            | Self::Grow { workload, .. }
            | Self::AskToSave { workload, .. }
            | Self::Spare { workload }
            | Self::Stop { workload, .. } => workload,
        }
    }
}
