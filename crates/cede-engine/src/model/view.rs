//! Read-only pictures of the engine's state, for people and scripts.

use serde::{Deserialize, Serialize};

use super::{Cost, Phase, Rations, Reason, Time, WorkloadId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkloadView {
    pub workload: WorkloadId,
    pub project: String,
    pub owner: String,
    pub class: String,
    /// `None` while its class does not exist.
    pub priority: Option<i32>,
    pub preemptible: bool,
    pub gpus: u64,
    pub phase: Phase,
    pub inside_quota: bool,
    pub nodes: Vec<String>,
    pub submitted: Time,
    pub started: Option<Time>,
    pub interruptions: u32,
    /// The last checkpoint that counts.
    pub last_checkpoint: Option<Time>,
    /// False where that is only the annotation's word.
    pub checkpoint_verified: bool,
    /// What stopping it now would cost, while it runs.
    #[serde(rename = "cost_gpu_milliseconds")]
    pub cost: Option<Cost>,
}

/// Everything that `cede why` shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub view: WorkloadView,
    /// The main reason first. Empty unless it waits.
    pub reasons: Vec<Reason>,
    /// The numbers behind them, as labels and values.
    pub facts: Vec<(String, String)>,
    /// From 1, among all that wait.
    pub place_in_line: Option<usize>,
    /// When it should start or next be decided on, where that is known.
    pub expected: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectView {
    pub name: String,
    pub quota: Rations,
    pub limit: Rations,
    /// Running, stopping and held.
    pub used: Rations,
    /// The part of `used` above the quota.
    pub borrowed: Rations,
    pub running: usize,
    pub waiting: usize,
    /// What an administrator should know: that it does not parse, or that quotas exceed the healthy GPUs.
    pub warnings: Vec<String>,
}
