//! How many GPUs there are, and what they are doing.

#![allow(
    clippy::disallowed_types,
    reason = "the derived schema of a tuple or a flattened field names floats"
)]

use std::collections::BTreeMap;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BadCard, WorkloadId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Figures {
    pub installed: u64,
    pub healthy: u64,
    pub allocated: u64,
    /// By reservations whose window is open.
    pub reserved: u64,
    /// The part of `reserved` that is not allocated.
    pub reserved_unused: u64,
    /// Healthy, not allocated, not reserved, and on a node that is not cordoned, down or under
    /// maintenance.
    pub free: u64,
    /// Free, and usable by pods of [`Capacity::gpus_per_pod`].
    pub deployable: u64,
}

impl AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        let pairs = [
            (&mut self.installed, other.installed),
            (&mut self.healthy, other.healthy),
            (&mut self.allocated, other.allocated),
            (&mut self.reserved, other.reserved),
            (&mut self.reserved_unused, other.reserved_unused),
            (&mut self.free, other.free),
            (&mut self.deployable, other.deployable),
        ];
        for (sum, more) in pairs {
            *sum = sum.saturating_add(more);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub gpus_per_pod: u64,
    pub total: Figures,
    /// Nodes that name no model are under `unknown`.
    pub by_model: BTreeMap<String, Figures>,
    /// Cards belong to no project, so `installed` is its quota, `healthy` the part of it that
    /// healthy cards back, and `free` and `deployable` what its limit still lets it take of
    /// the cluster's.
    pub by_project: BTreeMap<String, Figures>,
    /// Every node with GPUs, by name.
    pub nodes: Vec<NodeView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeView {
    pub name: String,
    pub model: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
    /// Workloads, and how many of the node's GPUs each has. The rest of `allocated` is outside
    /// pods'.
    pub holders: Vec<(WorkloadId, u64)>,
    pub bad_cards: Vec<BadCard>,
    /// Why it takes no new GPU work, if it takes none.
    pub set_aside: Option<String>,
}
