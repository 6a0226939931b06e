//! What keeps a workload out of the line by the terms of its own submission.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Time, WorkloadId, listed};

/// The rules treat a deferred workload as suspended by its owner. Only its reason differs, since it
/// needs nobody to resume it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
#[non_exhaustive]
pub enum Deferral {
    /// It was submitted to run after these, which have not ended.
    Dependencies { jobs: Vec<WorkloadId> },
    /// As many of its array's jobs as may run at once are running, or are ahead of it.
    ArrayCap { array: WorkloadId, most: u32 },
    /// It has exited, and is to be started again after a pause.
    Pause { exit_code: i32, until: Time },
}

impl Deferral {
    pub(super) const fn name(&self) -> &'static str {
        match self {
            Self::Dependencies { .. } => "WaitingForDependency",
            Self::ArrayCap { .. } => "ArrayCapReached",
            Self::Pause { .. } => "WaitingToRetry",
        }
    }

    pub(super) const fn remedy(&self) -> &'static str {
        match self {
            Self::Dependencies { .. } => "Nothing: it joins the line when they have ended.",
            Self::ArrayCap { .. } => "Nothing: it joins the line when its turn in the array comes.",
            Self::Pause { .. } => {
                "Nothing: it is started again by itself. `cede logs` may show why it exited."
            }
        }
    }

    pub(super) const fn time(&self) -> Option<Time> {
        match self {
            Self::Pause { until, .. } => Some(*until),
            Self::Dependencies { .. } | Self::ArrayCap { .. } => None,
        }
    }
}

impl fmt::Display for Deferral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dependencies { jobs } => write!(f, "It runs after {}.", listed(jobs)),
            Self::ArrayCap { array, most } => {
                write!(f, "Array {array} runs at most {most} at once.")
            }
            Self::Pause { exit_code, until } => write!(
                f,
                "It exited with code {exit_code}, and joins the line again at {until}."
            ),
        }
    }
}
