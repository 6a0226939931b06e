//! Read-only pictures of the engine's state, for people and scripts.

#![allow(
    clippy::disallowed_types,
    reason = "the derived schema of a tuple or a flattened field names floats"
)]

use std::ops::Deref;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    AccountId, Cost, GpuRations, Gpus, Phase, Rations, ReasonV2, Span, Time, UserLimit, WorkloadId,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
    /// While its project watches it for idleness.
    pub idle: Option<IdleView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WorkloadViewV2 {
    #[serde(flatten)]
    pub rounded: WorkloadView,
    /// For a waiter, on the cards that it would take first.
    pub exact_gpus: Gpus,
    /// The authenticated user who submitted it.
    pub submitter: String,
    /// The nearest account in whose quota it is: its project, or else a tenant above that.
    pub inside_quota_of: Option<AccountId>,
    pub situation: super::Situation,
    /// It is parked or suspended, or is being stopped for a suspension.
    pub needs_resuming: bool,
    /// cede would not start it again after a stop.
    pub is_lost_when_stopped: bool,
}

impl Deref for WorkloadViewV2 {
    type Target = WorkloadView;

    fn deref(&self) -> &WorkloadView {
        &self.rounded
    }
}

/// What one run holds of one model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    pub workload: WorkloadId,
    /// When the run was admitted, which tells it from the workload's other runs.
    pub admitted: Time,
    pub submitter: String,
    /// As in [`super::CapacityV2::by_model`].
    pub model: String,
    pub gpus: Gpus,
    /// The part of `gpus` that is above its project's quota, once the runs of higher priority and
    /// the older ones have filled that.
    pub borrowed: Gpus,
}

/// The room of an open reservation that the work it is for does not use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnusedRoom {
    pub reservation: String,
    pub project: String,
    /// The start of its window, or its creation if that was later.
    pub opened: Time,
    pub end: Option<Time>,
    /// By model, as in [`super::CapacityV2::by_model`]. One with none unused is left out.
    pub gpus: std::collections::BTreeMap<String, Gpus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IdleView {
    pub threshold: u8,
    /// Of its busiest card in percent. `None` while that is unknown.
    pub activity: Option<u8>,
    /// When its timer runs out, while the timer runs.
    pub deadline: Option<Time>,
}

/// A stretch in which a workload stayed below the threshold for at least the whole timer. A stored
/// format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdleSpell {
    pub workload: WorkloadId,
    pub project: String,
    pub gpus: u64,
    pub since: Time,
    /// Its end, or the present if it goes on.
    pub until: Time,
    /// When it would have been stopped, had its project not been set to report only.
    pub would_stop: Option<Time>,
}

impl IdleSpell {
    pub fn idle(&self) -> Cost {
        Cost::of(self.gpus.saturating_mul(1000), self.until - self.since)
    }

    /// The GPU time that stopping it would have returned.
    pub fn would_return(&self) -> Cost {
        self.would_stop.map_or(Cost::ZERO, |at| {
            Cost::of(self.gpus.saturating_mul(1000), self.until - at)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClassView {
    pub name: String,
    pub value: i32,
    pub preempts: bool,
    pub global_default: bool,
    pub urgency: u32,
    #[serde(rename = "head_start_milliseconds")]
    pub head_start: Span,
    #[serde(rename = "max_wait_milliseconds")]
    pub max_wait: Span,
    /// Running and waiting.
    pub workloads: usize,
}

/// Everything that `cede why` shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExplanationV2 {
    #[serde(flatten)]
    pub view: WorkloadViewV2,
    /// The main reason first. Empty unless it waits.
    pub reasons: Vec<ReasonV2>,
    /// The numbers behind them, as labels and values.
    pub facts: Vec<(String, String)>,
    /// From 1, among all that wait.
    pub place_in_line: Option<usize>,
    /// When it should start or next be decided on, where that is known.
    pub expected: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectView {
    pub name: String,
    pub quota: Rations,
    pub limit: Rations,
    /// By work that runs or is stopping. Room that is only held is in [`AccountView::held`].
    pub used: Rations,
    /// The part of `used` above the quota.
    pub borrowed: Rations,
    pub running: usize,
    pub waiting: usize,
    #[serde(rename = "month_used_gpu_milliseconds")]
    pub month_used: Cost,
    #[serde(rename = "month_budget_gpu_milliseconds")]
    pub month_budget: Option<Cost>,
    /// What an administrator should know: that it does not parse, that quotas exceed the healthy
    /// GPUs, that its budget runs low, or that idle preemption has nothing to watch.
    pub warnings: Vec<String>,
}

/// A project, or a tenant with all that is beneath it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AccountView {
    #[serde(flatten)]
    pub rounded: ProjectView,
    /// The tenants above it, the nearest first.
    pub tenants: Vec<String>,
    /// As it is in force, which for a tenant is at least the sum of those beneath it.
    pub exact_quota: GpuRations,
    pub exact_limit: GpuRations,
    /// With each model that its quota or its limit names.
    pub exact_used: GpuRations,
    pub exact_borrowed: GpuRations,
    /// Room that is kept for it and not yet in use: for waiters whose victims are leaving, and by open
    /// reservations. It counts against the quota and the limits.
    #[serde(default)]
    pub held: Rations,
    #[serde(default)]
    pub exact_held: GpuRations,
    pub per_user: UserLimit,
    #[serde(rename = "weight_thousandths")]
    pub weight: u64,
    /// What fair share goes by, before the weight. `None` while that is off.
    #[serde(rename = "recent_borrowing_gpu_milliseconds")]
    pub recent_borrowing: Option<Cost>,
}

impl Deref for AccountView {
    type Target = ProjectView;

    fn deref(&self) -> &ProjectView {
        &self.rounded
    }
}
