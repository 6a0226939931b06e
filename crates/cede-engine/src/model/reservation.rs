//! GPUs promised to one project, or nodes booked for maintenance, for a window of time.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NODE_NAME, Requirement, Test, Time, WorkloadId, listed};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservation {
    pub name: String,
    /// Empty for maintenance: see [`Self::maintenance`].
    pub project: String,
    /// Of two that conflict, the earlier stands.
    pub created: Time,
    pub gpus: u64,
    /// `None` takes GPUs wherever they are, on as few nodes as it can.
    pub gpus_per_node: Option<u64>,
    pub gpu_model: Option<String>,
    /// All must hold of a workload's labels, or of its pods'. Empty takes all of the project's
    /// work.
    pub selector: Vec<Requirement>,
    pub start: Time,
    /// `None` is standing headroom.
    pub end: Option<Time>,
    /// Workloads of any project that an administrator has let into its room.
    pub overrides: Vec<WorkloadId>,
}

impl Reservation {
    /// Whole nodes booked for maintenance: a reservation for no project, whose selector picks nodes
    /// by name.
    pub fn maintenance(
        name: &str,
        created: Time,
        nodes: Vec<String>,
        start: Time,
        end: Option<Time>,
    ) -> Self {
        let selector = vec![Requirement {
            key: NODE_NAME.into(),
            test: Test::In(nodes),
        }];
        Self {
            name: name.into(),
            created,
            selector,
            start,
            end,
            ..Self::default()
        }
    }

    /// The nodes that it books for maintenance. `None` for a reservation of GPUs.
    pub fn maintained_nodes(&self) -> Option<&[String]> {
        let [Requirement { key, test }] = &self.selector[..] else {
            return None;
        };
        match test {
            Test::In(nodes) if self.project.is_empty() && key == NODE_NAME => Some(nodes),
            _ => None,
        }
    }

    /// Whether an override names the workload, the service that it is a replica of, or its array.
    pub(crate) fn lets_in(&self, workload: &WorkloadId) -> bool {
        let array = workload.element().map(|(array, _)| array);
        let names_it = |id: &WorkloadId| {
            id == workload || *id == workload.whole() || array == Some(id.as_str())
        };
        self.overrides.iter().any(names_it)
    }
}

/// Where a reservation's GPUs are. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Booking {
    /// It has been accepted. From then on it keeps what room it can, and shows any shortfall.
    pub accepted: bool,
    /// GPUs by node.
    pub room: BTreeMap<String, u64>,
}

/// Why a reservation is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error("there is no Project named {0}; create it first")]
    NoProject(String),
    #[error(
        "it would take project {project} to {wanted} reserved GPUs, past its limit of {limit}; reserve fewer, or raise the limit"
    )]
    Limit {
        project: String,
        wanted: u64,
        limit: u64,
    },
    #[error(
        "the cluster has only {available} healthy GPUs of that model and shape; reserve fewer, or change gpuModel or gpusPerNode"
    )]
    TooFewGpus { available: u64 },
    #[error("it would promise GPUs twice: in its window reservation {} leaves only {available}; reserve fewer, or choose another window", listed(.reservations))]
    Reservations {
        reservations: Vec<String>,
        available: u64,
    },
    #[error("it would promise GPUs twice: {above} are above its project's quota, and the quotas of {} leave only {spare}; reserve fewer, or change the quotas", listed(.projects))]
    Quotas {
        projects: Vec<String>,
        above: u64,
        spare: u64,
    },
    #[error("work that cannot be stopped ({}) leaves only {available} GPUs; reserve fewer, or end that work", listed(.work))]
    Unstoppable { work: Vec<String>, available: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReservationPhase {
    Refused,
    Upcoming,
    /// Other work is being stopped in its room.
    Clearing,
    Active,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReservationView {
    pub name: String,
    /// Empty for maintenance.
    pub project: String,
    pub phase: ReservationPhase,
    pub gpus: u64,
    pub start: Time,
    pub end: Option<Time>,
    /// GPUs by node. Maintenance has all of each of its nodes, so 0 on one without GPUs.
    pub room: BTreeMap<String, u64>,
    /// By the work that it is for.
    pub used: u64,
    /// GPUs promised that no healthy card backs.
    pub shortfall: u64,
    /// The conflict, the cause of the shortfall, or what is in the way of maintenance.
    pub message: Option<String>,
}

impl ReservationView {
    /// Whether it books whole nodes for maintenance, and not GPUs for a project.
    pub fn is_maintenance(&self) -> bool {
        self.project.is_empty()
    }
}
