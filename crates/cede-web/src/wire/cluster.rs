//! The caller, and the cluster as a whole.

use std::collections::BTreeMap;

use cede_engine::{ExactFigures, Figures, FiguresV2, NodeViewV2, Time};
use cede_telemetry::CardView;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Me {
    pub name: String,
    pub groups: Vec<String>,
    pub administrator: bool,
    /// Those that this user may read.
    pub projects: Vec<String>,
    /// The name of the cluster served, if the Settings give one.
    pub cluster: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub gpus: Figures,
    pub running: usize,
    pub waiting: usize,
    /// Of the caller's projects, how many workloads wait for each main reason.
    pub waiting_by_reason: BTreeMap<String, usize>,
    /// About the cluster, the caller's projects, and the tenants that the caller views.
    pub warnings: Vec<String>,
    pub as_of: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "Overview")]
pub struct OverviewV2 {
    #[serde(flatten)]
    pub rounded: Overview,
    /// With each part of a card counted as its share.
    pub exact_gpus: ExactFigures,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "CapacityTotals")]
pub struct CapacityTotalsV2 {
    /// The shape that `deployable` counts for.
    pub gpus_per_pod: u64,
    pub total: FiguresV2,
    /// Each slice profile is a model. Nodes that name no model are under `unknown`.
    pub by_model: BTreeMap<String, FiguresV2>,
    /// Cards belong to no project, so `installed` is its quota, `healthy` the part of it that
    /// healthy cards back, and `free` and `deployable` what its limits still let it take of
    /// the cluster's. Only of the projects that the caller may read.
    pub by_project: BTreeMap<String, FiguresV2>,
    /// The same, over all the work beneath each tenant that the caller may see.
    pub by_tenant: BTreeMap<String, FiguresV2>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MappedNode {
    pub node: NodeViewV2,
    /// Those of which there are readings.
    pub cards: Vec<CardView>,
}
