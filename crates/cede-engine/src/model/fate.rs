//! Stops that keep a run's work, or put it somewhere else.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PreemptionId, Span, Time, WorkloadId, listed};

/// How a workload keeps its work when it is stopped, without being asked for a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnStop {
    /// It saves on SIGTERM, which takes this long.
    Saves(Span),
    /// It is frozen. Copying its cards' memory out takes this long, and so does copying it back.
    Freezes(Span),
}

/// What became of a victim, beyond being stopped. A stored format: add, and never rename.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
#[non_exhaustive]
pub enum Fate {
    /// Room is held for it on other nodes, where it starts again as soon as it has left its own.
    Moved {
        from: Vec<String>,
        to: Vec<String>,
    },
    /// It declares that it saves on SIGTERM, and it ended by itself within its grace.
    SavedOnSigterm,
    /// It declares that it saves on SIGTERM, and did not.
    NotSavedOnSigterm,
    Frozen,
    /// It was to be frozen, and was stopped as any other.
    NotFrozen {
        why: String,
    },
}

impl Fate {
    /// Whether the run lost none of its work.
    pub const fn keeps_work(&self) -> bool {
        matches!(self, Self::SavedOnSigterm | Self::Frozen)
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Moved { from, to } => write!(f, "moved from {} to {}", listed(from), listed(to)),
            Self::SavedOnSigterm => f.write_str("saved on SIGTERM"),
            Self::NotSavedOnSigterm => f.write_str("not saved on SIGTERM, since it neither exited 0 within its grace nor reported a checkpoint"),
 Self::Frozen => f.write_str("frozen"),
            Self::NotFrozen { why } => write!(f, "not frozen, because {why}"),
        }
    }
}

/// A victim's fate, for the record of its preemption.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remark {
    pub preemption: PreemptionId,
    pub at: Time,
    pub victim: WorkloadId,
    pub fate: Fate,
}

impl Remark {
    pub const fn new(preemption: PreemptionId, at: Time, victim: WorkloadId, fate: Fate) -> Self {
        Self {
            preemption,
            at,
            victim,
            fate,
        }
    }
}
