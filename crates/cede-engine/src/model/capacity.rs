//! How many GPUs there are, and what they are doing.

#![allow(
    clippy::disallowed_types,
    reason = "the derived schema of a tuple or a flattened field names floats"
)]

use std::collections::BTreeMap;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BadCard, Gpus, WorkloadId};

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
    /// Free, and usable by pods of [`CapacityV2::gpus_per_pod`].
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

/// [`Figures`] in which a part of a card counts as its share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ExactFigures {
    pub installed: Gpus,
    pub healthy: Gpus,
    pub allocated: Gpus,
    pub reserved: Gpus,
    pub reserved_unused: Gpus,
    pub free: Gpus,
    pub deployable: Gpus,
}

impl AddAssign for ExactFigures {
    fn add_assign(&mut self, other: Self) {
        self.installed += other.installed;
        self.healthy += other.healthy;
        self.allocated += other.allocated;
        self.reserved += other.reserved;
        self.reserved_unused += other.reserved_unused;
        self.free += other.free;
        self.deployable += other.deployable;
    }
}

/// Figures rounded up, with the exact ones beside them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FiguresV2 {
    #[serde(flatten)]
    pub rounded: Figures,
    pub exact: ExactFigures,
}

impl From<ExactFigures> for FiguresV2 {
    fn from(exact: ExactFigures) -> Self {
        let rounded = Figures {
            installed: exact.installed.rounded_up(),
            healthy: exact.healthy.rounded_up(),
            allocated: exact.allocated.rounded_up(),
            reserved: exact.reserved.rounded_up(),
            reserved_unused: exact.reserved_unused.rounded_up(),
            free: exact.free.rounded_up(),
            deployable: exact.deployable.rounded_up(),
        };
        Self { rounded, exact }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CapacityV2 {
    pub gpus_per_pod: u64,
    pub total: FiguresV2,
    /// Each slice profile is a model. Nodes that name no model are under `unknown`.
    pub by_model: BTreeMap<String, FiguresV2>,
    /// Cards belong to no project, so `installed` is its quota, `healthy` the part of it that
    /// healthy cards back, and `free` and `deployable` what its limits still let it take of
    /// the cluster's.
    pub by_project: BTreeMap<String, FiguresV2>,
    /// The same, over all the work beneath each tenant.
    pub by_tenant: BTreeMap<String, FiguresV2>,
    /// Every node with GPUs, by name.
    pub nodes: Vec<NodeViewV2>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeViewV2 {
    #[serde(flatten)]
    pub rounded: NodeView,
    pub exact: ExactFigures,
    pub exact_holders: Vec<(WorkloadId, Gpus)>,
    /// Its devices that are less than a whole card.
    pub parts: Vec<PartsView>,
}

/// A node's slices, partitions or replicas of one size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PartsView {
    /// As in [`CapacityV2::by_model`].
    pub model: String,
    /// What each counts for.
    pub share: Gpus,
    /// They are replicas, which compute on the same hardware.
    pub is_shared: bool,
    /// In devices.
    pub installed: u64,
    pub allocated: u64,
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
