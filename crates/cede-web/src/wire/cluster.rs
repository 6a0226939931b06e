//! The caller, and the cluster as a whole.

use std::collections::BTreeMap;

use cede_engine::{Figures, Time};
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
    /// About the cluster, and about the caller's projects.
    pub warnings: Vec<String>,
    pub as_of: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CapacityTotals {
    /// The shape that `deployable` counts for.
    pub gpus_per_pod: u64,
    pub total: Figures,
    /// Nodes that name no model are under `unknown`.
    pub by_model: BTreeMap<String, Figures>,
    /// Cards belong to no project, so `installed` is its quota, `healthy` the part of it that
    /// healthy cards back, and `free` and `deployable` what its limit still lets it take of
    /// the cluster's.
    pub by_project: BTreeMap<String, Figures>,
}
