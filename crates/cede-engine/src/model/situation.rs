//! Where a workload stands, in more detail than its phase.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Phase, WorkloadId};

/// A phase tells only whether a workload without a run has had one. This tells why it has none.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Situation {
    Starting,
    Running,
    /// Running, and asked for a checkpoint.
    Saving,
    Stopping,
    /// For its first start, or after it was withdrawn or resumed.
    Waiting,
    /// It was stopped for other work, a reservation or a budget, and waits to start again.
    Preempted,
    /// It waits to go on, and its processes are kept in host memory.
    Frozen,
    /// It has exited, and is started again after a pause.
    Retrying,
    /// Its dependencies or its array's cap keep it out of the line for now.
    Deferred,
    /// It was stopped as idle.
    Parked,
    /// A user suspended it.
    Suspended,
}

impl Situation {
    pub const fn has_room(self) -> bool {
        matches!(
            self,
            Self::Starting | Self::Running | Self::Saving | Self::Stopping
        )
    }

    /// Whether it is out of the line until it is resumed.
    pub const fn stays_out(self) -> bool {
        matches!(self, Self::Parked | Self::Suspended)
    }
}

impl fmt::Display for Situation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What a list of workloads is filtered by.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Listing<'a> {
    pub id: &'a WorkloadId,
    pub project: &'a str,
    pub owner: &'a str,
    pub submitter: &'a str,
    pub phase: Phase,
    pub situation: Situation,
}
