//! The record of a preemption, as a sequence of entries. A stored format: add, and never rename.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cost, PreemptionId, Span, Time, WorkloadId, listed};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub preemption: PreemptionId,
    pub at: Time,
    pub step: Step,
}

/// The work that a victim really lost is `Released::lost`, plus `VictimRestored`'s two costs or,
/// if it reports no restore, `VictimResumed::restore_cost`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
pub enum Step {
    Decided(Box<Decision>),
    CheckpointRequested {
        victim: WorkloadId,
        deadline: Time,
    },
    Saved {
        victim: WorkloadId,
    },
    SaveTimedOut {
        victim: WorkloadId,
    },
    Stopping {
        victim: WorkloadId,
    },
    /// Its pods are gone. `lost` is its unsaved work and the time it spent saving on request.
    Released {
        victim: WorkloadId,
        lost: Cost,
    },
    /// The preemption ended, or the victim did, before it was stopped.
    Spared {
        victim: WorkloadId,
    },
    Ended {
        outcome: Outcome,
    },
    /// It runs again. `restore_cost` is what its restore time predicts.
    VictimResumed {
        victim: WorkloadId,
        restore_cost: Cost,
    },
    /// It reported the step that it restored. `lost` is above 0 only when that is below `expected`.
    VictimRestored {
        victim: WorkloadId,
        step: u64,
        expected: Option<u64>,
        restore_cost: Cost,
        lost: Cost,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    /// As in [`super::StopCause::Preempted`].
    pub preemptor: WorkloadId,
    pub project: String,
    pub class: String,
    pub gpus: u64,
    pub nodes: Vec<String>,
    pub waited: Span,
    pub victims: Vec<Victim>,
    pub grounds: Grounds,
    pub alternatives: Vec<Alternative>,
    /// Protections that kept a cheaper or earlier candidate from being a victim.
    pub respected: Vec<Shielded>,
    /// False if the search hit its bound, so that a cheaper set may exist.
    pub exact: bool,
}

impl Decision {
    pub fn predicted(&self) -> Cost {
        self.victims.iter().map(|victim| victim.predicted).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Victim {
    pub workload: WorkloadId,
    pub project: String,
    pub owner: String,
    pub class: String,
    pub gpus: u64,
    pub cause: Cause,
    pub predicted: Cost,
    /// Protections that did not hold, because the work was borrowed and the max wait had passed.
    pub overridden: Vec<Shield>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Cause {
    /// Work inside its quota took back what another project had borrowed.
    Quota,
    Priority,
    Idle,
    Reservation,
    /// The project's monthly GPU-hours are spent, and it has `onBudgetSpent: Suspend`.
    Budget,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Why the waiter did not wait longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Grounds {
    /// The victims cost no more than its waiting was worth.
    Affordable { worth: Cost },
    /// It had waited as long as it may.
    MaxWait { after: Span },
    /// That, and the victims of the lowest priority would have lost `instead`, so a higher one was
    /// opened.
    Sparing { after: Span, instead: Cost },
    /// A rule that patience has no part in: a reservation, an idle timer or a budget.
    Rule,
}

impl fmt::Display for Grounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Affordable { worth } => write!(
                f,
                "the victims cost no more than its waiting was worth ({worth})"
            ),
            Self::MaxWait { after } => write!(f, "it had reached its max wait of {after}"),
            Self::Sparing { after, instead } => write!(
                f,
                "it had reached its max wait of {after}, and victims of lower priority would have lost {instead}"
            ),
            Self::Rule => f.write_str("the rule does not wait for a cheaper moment"),
        }
    }
}

/// A way to start without stopping the victims now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all_fields = "camelCase")]
pub enum Alternative {
    /// The other GPU models that it accepts. None had room.
    OtherModels { models: Vec<String> },
    /// There is room without a victim once these end as expected.
    Finish {
        workloads: Vec<WorkloadId>,
        at: Time,
    },
    /// The victims would cost `cost_then` just after this one's next checkpoint.
    NextCheckpoint {
        workload: WorkloadId,
        at: Time,
        cost_then: Cost,
    },
}

impl fmt::Display for Alternative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherModels { models } => {
                write!(f, "another GPU model: no room on {}", models.join(" or "))
            }
            Self::Finish { workloads, at } => {
                write!(f, "{} to finish, expected at {at}", listed(workloads))
            }
            Self::NextCheckpoint {
                workload,
                at,
                cost_then,
            } => write!(
                f,
                "the next checkpoint of {workload}, expected at {at}, when the stop would cost {cost_then}"
            ),
        }
    }
}

/// A protection, as it applies to one workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Shield {
    MinRuntime { until: Time },
    MaxInterruptions { reached: u32 },
    MaxCheckpointAge { age: Span },
    ProtectedClass { class: String },
    MinMembers { minimum: u32 },
    DisruptionBudget { name: String },
}

impl Shield {
    /// The setting behind it, which also labels its metric.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::MinRuntime { .. } => "minRuntime",
            Self::MaxInterruptions { .. } => "maxInterruptions",
            Self::MaxCheckpointAge { .. } => "maxCheckpointAge",
            Self::ProtectedClass { .. } => "protectedClasses",
            Self::MinMembers { .. } => "min-members",
            Self::DisruptionBudget { .. } => "PodDisruptionBudget",
        }
    }
}

impl fmt::Display for Shield {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::MinRuntime { until } => write!(f, " (until {until})"),
            Self::MaxInterruptions { reached } => write!(f, " ({reached} reached)"),
            Self::MaxCheckpointAge { age } => write!(f, " (over {age} of unsaved work)"),
            Self::ProtectedClass { class } => write!(f, " (class {class})"),
            Self::MinMembers { minimum } => write!(f, " (the service needs {minimum})"),
            Self::DisruptionBudget { name } => write!(f, " {name}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shielded {
    pub workload: WorkloadId,
    pub by: Shield,
}

impl fmt::Display for Shielded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is protected by {}", self.workload, self.by)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    PreemptorRunning,
    /// Other room appeared first.
    PlacedElsewhere,
    /// It was deleted, suspended or edited.
    PreemptorGone,
    /// Work ahead of it in line took the room.
    Outranked,
    VictimStuck,
    /// A held node went away or was filled by pods that cede does not schedule.
    RoomLost,
    FailedToBind,
    /// The victim is gone, and no preemptor was waiting for its room.
    Cleared,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
