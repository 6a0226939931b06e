//! Nodes, priority classes, and what uses room without being cede's to schedule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, PodShape, Resources, Taint, Time, WorkloadId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// What pods may use. Unhealthy cards are not in it.
    pub allocatable: Resources,
    /// Cards that are installed but not allocatable, by GPU resource.
    pub unhealthy: Resources,
    /// The product name. A workload's `MI300X` accepts `AMD_Instinct_MI300X_OAM`: see
    /// [`model_matches`].
    pub gpu_model: Option<String>,
    /// Bytes on one card, by GPU resource. A resource left out counts nothing against `gpuMemory`.
    pub gpu_memory: Resources,
    /// Cards that the node's own labels call unhealthy.
    pub bad_cards: Vec<BadCard>,
}

/// A card that is not healthy. While a node has more of these than [`Node::unhealthy`] counts, one
/// of them could still be handed out, so the node takes no new GPU work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BadCard {
    /// Its index on the node, the same from every source.
    pub id: String,
    /// Work on a failed card is moved. Work on one that is only degraded goes on.
    pub failed: bool,
    pub why: String,
    pub holder: Option<WorkloadId>,
}

/// One sample of the cards that a workload holds on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activity {
    pub workload: WorkloadId,
    pub node: String,
    /// How many of them gave a reading that can be believed. With fewer than it holds, its
    /// activity is unknown.
    pub cards: u32,
    /// The highest of those readings, in whole percent, rounded down.
    pub busiest: u8,
    /// With no newer sample by then, its activity is unknown.
    pub fresh_until: Time,
}

/// Whether the words of `wanted` appear in a row in `product`, in any letter case.
pub fn model_matches(wanted: &str, product: &str) -> bool {
    let words = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(str::to_lowercase)
            .collect()
    };
    let (wanted, product) = (words(wanted), words(product));
    !wanted.is_empty() && product.windows(wanted.len()).any(|run| run == wanted)
}

/// Work of this priority or above is never a victim, and no project may submit it by default.
pub const SYSTEM_PRIORITY: i32 = 2_000_000_000;

/// The classes that exist without any object.
pub const BUILT_IN_CLASSES: [(&str, i32); 3] = [("low", -100), ("medium", 0), ("high", 100)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PriorityClass {
    pub name: String,
    pub value: i32,
    /// False for `preemptionPolicy: Never`.
    pub preempts: bool,
    pub global_default: bool,
}

/// A pod on a node that belongs to no workload of cede's. It uses up room and is never a victim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutsidePod {
    /// Unique among outside pods.
    pub key: String,
    pub node: String,
    pub shape: PodShape,
    /// The project whose usage it counts against, if it runs in one's namespace.
    pub project: Option<String>,
    /// It is terminating and should be gone by then, so nobody is stopped for room that it will
    /// free.
    pub gone_by: Option<Time>,
}

/// A PodDisruptionBudget. Pod sets name the budgets that cover them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DisruptionBudget {
    /// `namespace/name`.
    pub name: String,
    /// How many covered pods must keep running (`status.desiredHealthy`).
    pub must_stay: u32,
    /// How many covered pods are healthy and belong to no workload of cede's.
    pub healthy_outside: u32,
}
