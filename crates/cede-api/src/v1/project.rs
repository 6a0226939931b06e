//! The first form of the `Project` kind.

use cede_engine::{IdleRule, Labels, Project, SYSTEM_PRIORITY};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    CheckpointsSpec, Duration, FieldError, IdlePreemptionSpec, LimitSpec, Member, OnBudgetSpent,
    ProjectSpecV2, ProtectionSpecV2, Quantity, QuotaSpec, SubmissionSpec,
};

/// A team's share of the cluster. Its workloads run in the namespace of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProjectSpec {
    /// What the project is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The users and groups who belong to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<Vec<Member>>,
    /// What is guaranteed; beyond it the project borrows. Missing gpus mean 0, and anything else
    /// missing is not rationed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<Amounts>,
    /// The most that it may use, at any priority. Anything missing has no ceiling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limits>,
    /// What a spent limit.monthlyGpuHours does. BlockNew, the default, blocks new starts; Suspend
    /// also stops running work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_budget_spent: Option<OnBudgetSpent>,
    /// The highest value of a priority class that it may use. By default, anything below the
    /// system classes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = i32::MIN, max = SYSTEM_PRIORITY - 1))]
    pub max_priority: Option<i32>,
    /// Defaults for what its workloads declare, and what they must declare.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submission: Option<SubmissionSpec>,
    /// Whether and when workloads with idle GPUs are stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_preemption: Option<IdlePreemptionSpec>,
    /// When its work may not be stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protection: Option<ProtectionSpec>,
    /// What makes a checkpoint valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoints: Option<CheckpointsSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProtectionSpec {
    /// No stop before this much running, such as 30m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_runtime: Option<Duration>,
    /// A workload that has been stopped this often is no longer a victim.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = u32::MAX))]
    pub max_interruptions: Option<u32>,
    /// A workload with more unsaved work than this is asked to save, and spared until it has or
    /// until the max wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_checkpoint_age: Option<Duration>,
    /// Workloads of these priority classes are not victims.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(inner(length(min = 1)))]
    pub protected_classes: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Amounts {
    /// GPUs of any maker, such as 8.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^[0-9]{1,18}$"))]
    pub gpus: Option<Quantity>,
    /// Bytes on the GPUs held, such as 1536Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<Quantity>,
    /// Cores, such as 64 or 500m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// Bytes, such as 512Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    /// GPUs of any maker, such as 16.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^[0-9]{1,18}$"))]
    pub gpus: Option<Quantity>,
    /// Bytes on the GPUs held, such as 3Ti.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<Quantity>,
    /// Cores, such as 128.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// Bytes, such as 1Ti.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// How many workloads run at once. A service counts once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^[0-9]{1,18}$"))]
    pub workloads: Option<Quantity>,
    /// GPU-hours in one calendar month, such as 5000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monthly_gpu_hours: Option<Quantity>,
}

impl From<Amounts> for QuotaSpec {
    fn from(old: Amounts) -> Self {
        Self {
            gpus: old.gpus,
            gpu_memory: old.gpu_memory,
            cpu: old.cpu,
            memory: old.memory,
            ..Self::default()
        }
    }
}

impl From<Limits> for LimitSpec {
    fn from(old: Limits) -> Self {
        Self {
            gpus: old.gpus,
            gpu_memory: old.gpu_memory,
            cpu: old.cpu,
            memory: old.memory,
            workloads: old.workloads,
            monthly_gpu_hours: old.monthly_gpu_hours,
            ..Self::default()
        }
    }
}

impl From<ProjectSpec> for ProjectSpecV2 {
    fn from(old: ProjectSpec) -> Self {
        Self {
            description: old.description,
            members: old.members,
            quota: old.quota.map(Into::into),
            limit: old.limit.map(Into::into),
            on_budget_spent: old.on_budget_spent,
            max_priority: old.max_priority,
            submission: old.submission,
            idle_preemption: old.idle_preemption,
            protection: old.protection.map(Into::into),
            checkpoints: old.checkpoints,
            ..Self::default()
        }
    }
}

impl From<ProtectionSpec> for ProtectionSpecV2 {
    fn from(old: ProtectionSpec) -> Self {
        Self {
            min_runtime: old.min_runtime,
            max_interruptions: old.max_interruptions,
            max_checkpoint_age: old.max_checkpoint_age,
            protected_classes: old.protected_classes,
            ..Self::default()
        }
    }
}

impl ProjectSpec {
    /// See [`ProjectSpecV2::to_project`].
    pub fn to_project(&self, name: &str) -> Result<Project, FieldError> {
        ProjectSpecV2::from(self.clone()).to_project(name)
    }

    /// See [`ProjectSpecV2::idle_rule_with`].
    pub fn idle_rule_with(&self, annotations: &Labels) -> Result<Option<IdleRule>, FieldError> {
        ProjectSpecV2::from(self.clone()).idle_rule_with(annotations)
    }
}
