//! A project, as far as decisions depend on it.

use serde::{Deserialize, Serialize};

use super::{Cost, Declarations, Rations, Span, Time, Vendor};

/// On one machine it exists from the first run, and is open to every user.
pub const DEFAULT_PROJECT: &str = "default";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Project {
    pub name: String,
    /// Guaranteed. Missing GPUs mean 0; any other missing dimension is not rationed.
    pub quota: Rations,
    /// Hard. A missing dimension has no ceiling.
    pub limit: Rations,
    /// `None` allows anything below the system classes.
    pub max_priority: Option<i32>,
    pub protection: Protection,
    /// What a checkpoint must hold to be valid.
    pub required_contents: Vec<String>,
    /// `limit.monthlyGpuHours`.
    pub monthly_budget: Option<Cost>,
    /// `onBudgetSpent: Suspend`.
    pub suspend_when_spent: bool,
    pub submission: Submission,
    /// `None` while idle preemption is disabled.
    pub idle: Option<IdleRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submission {
    /// For what a workload leaves out.
    pub defaults: Declarations,
    pub required: Vec<Declaration>,
}

impl Submission {
    /// The required keys that a workload does not declare itself. A default does not meet a
    /// requirement.
    pub fn missing(&self, declared: &Declarations) -> Vec<Declaration> {
        let required = self.required.iter().copied();
        required.filter(|key| !key.is_in(declared)).collect()
    }
}

/// A key that a project may require.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Declaration {
    PriorityClass,
    Owner,
    Preemptible,
    MinMembers,
    GpuModels,
    Topology,
    CheckpointInterval,
    CheckpointTime,
    RestoreTime,
    ExpectedRuntime,
}

impl Declaration {
    /// The label or annotation that declares it.
    pub const fn key(self) -> &'static str {
        match self {
            Self::PriorityClass => "kueue.x-k8s.io/priority-class",
            Self::Owner => "cede.dev/owner",
            Self::Preemptible => "cede.dev/preemptible",
            Self::MinMembers => "cede.dev/min-members",
            Self::GpuModels => "cede.dev/gpu-models",
            Self::Topology => "cede.dev/topology",
            Self::CheckpointInterval => "cede.dev/checkpoint-interval",
            Self::CheckpointTime => "cede.dev/checkpoint-time",
            Self::RestoreTime => "cede.dev/restore-time",
            Self::ExpectedRuntime => "cede.dev/expected-runtime",
        }
    }

    fn is_in(self, declared: &Declarations) -> bool {
        match self {
            Self::PriorityClass => declared.class.is_some() || declared.pod_class.is_some(),
            Self::Owner => !declared.owner.is_empty(),
            Self::Preemptible => declared.preemptible.is_some(),
            Self::MinMembers => declared.min_members.is_some(),
            Self::GpuModels => !declared.gpu_models.is_empty(),
            Self::Topology => declared.topology.is_some(),
            Self::CheckpointInterval => declared.checkpoint_interval.is_some(),
            Self::CheckpointTime => declared.checkpoint_time.is_some(),
            Self::RestoreTime => declared.restore_time.is_some(),
            Self::ExpectedRuntime => declared.expected_runtime.is_some(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdleRule {
    pub policy: IdlePolicy,
    /// Percent. A sample at or above it restarts the timer.
    pub threshold: u8,
    pub timer: Span,
    pub vendors: Vec<Vendor>,
    /// The timer starts no earlier than this long after a workload's pods.
    pub startup_grace: Span,
    /// Of each Deployment.
    pub keep_replicas: u32,
    /// Stop nobody, and report what would have been stopped.
    pub report_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IdlePolicy {
    Always,
    OnPressure,
}

/// A project's GPU time in one month. A stored format.
///
/// It changes only when the project's GPUs in use do, or the month does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meter {
    pub as_of: Time,
    /// From the start of the month of `as_of` until then.
    pub used: Cost,
    /// In use from then on.
    pub gpus: u64,
    /// The warning at 80% has been given this month.
    pub warned: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protection {
    pub min_runtime: Span,
    pub max_interruptions: Option<u32>,
    pub max_checkpoint_age: Option<Span>,
    pub protected_classes: Vec<String>,
}
