//! The `Project` kind.

use cede_engine::{
    Cost, Dimension, Fact, IdleRule, Labels, Project, Protection, Rations, SYSTEM_PRIORITY,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, FieldError, IdlePreemptionSpec, Quantity, SubmissionSpec};

/// A team's share of the cluster. Its workloads run in the namespace of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
#[schemars(rename = "ProjectSpec")]
pub struct ProjectSpecV2 {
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
    pub protection: Option<ProtectionSpecV2>,
    /// What makes a checkpoint valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoints: Option<CheckpointsSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct Member {
    /// A user's name. Give this or a group.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub user: Option<String>,
    /// A group's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub group: Option<String>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnBudgetSpent {
    BlockNew,
    Suspend,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
#[schemars(rename = "ProtectionSpec")]
pub struct ProtectionSpecV2 {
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
    /// With false, its work is never moved to other nodes for a waiter that may not stop it. Work
    /// that the waiter may stop may still be moved in place of being stopped. By default, true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moves: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CheckpointsSpec {
    /// What a checkpoint must hold, such as model and optimizer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(inner(length(min = 1)))]
    pub required_contents: Option<Vec<String>>,
}

impl ProjectSpecV2 {
    /// Validates the project called `name`, and gives it in the engine's terms.
    pub fn to_project(&self, name: &str) -> Result<Project, FieldError> {
        check_project_name(name, "metadata.name")?;
        self.check_members()?;
        if self.max_priority.is_some_and(|max| max >= SYSTEM_PRIORITY) {
            let problem = format!(
                "the system classes are not for projects; write less than {SYSTEM_PRIORITY}"
            );
            return Err(FieldError::new("spec.maxPriority", problem));
        }
        let limits = self.limit.clone().unwrap_or_default();
        let (quota, limit) = (
            self.quota.clone().unwrap_or_default().rations()?,
            limits.rations()?,
        );
        check_quota_within_limit(&quota, &limit)?;
        let protection = self.protection.clone().unwrap_or_default();
        let contents = self
            .checkpoints
            .clone()
            .and_then(|checkpoints| checkpoints.required_contents);
        Ok(Project {
            name: name.into(),
            quota,
            limit,
            max_priority: self.max_priority,
            protection: Protection {
                min_runtime: protection.min_runtime.unwrap_or_default().0,
                max_interruptions: protection.max_interruptions,
                max_checkpoint_age: protection.max_checkpoint_age.map(|age| age.0),
                protected_classes: names(
                    protection.protected_classes,
                    "spec.protection.protectedClasses",
                )?,
            },
            required_contents: names(contents, "spec.checkpoints.requiredContents")?,
            monthly_budget: limits
                .monthly_gpu_hours
                .as_ref()
                .map(gpu_time)
                .transpose()?,
            suspend_when_spent: self.on_budget_spent == Some(OnBudgetSpent::Suspend),
            submission: self
                .submission
                .clone()
                .unwrap_or_default()
                .to_submission()?,
            idle: self.idle_preemption.clone().unwrap_or_default().to_rule()?,
        })
    }

    /// What it says of moves, which [`Self::to_project`] has no place for.
    pub fn moves_fact(&self, name: &str) -> Fact {
        let moves = self.protection.as_ref().and_then(|rules| rules.moves);
        Fact::RefusesMoves {
            project: name.into(),
            refuses: moves == Some(false),
        }
    }

    /// Its rule for idle work, where Kaiwo's annotations on its namespace stand in for what it
    /// leaves out.
    pub fn idle_rule_with(&self, annotations: &Labels) -> Result<Option<IdleRule>, FieldError> {
        self.idle_preemption
            .clone()
            .unwrap_or_default()
            .or_kaiwo(annotations)?
            .to_rule()
    }

    fn check_members(&self) -> Result<(), FieldError> {
        let named = |member: &Member| match (&member.user, &member.group) {
            (Some(name), None) | (None, Some(name)) => !name.trim().is_empty(),
            _ => false,
        };
        self.members
            .iter()
            .flatten()
            .position(|member| !named(member))
            .map_or(Ok(()), |index| {
                let problem =
                    "name one user or one group, like {user: alice} or {group: vision-team}";
                Err(FieldError::new(format!("spec.members[{index}]"), problem))
            })
    }
}

/// A project's name is also its namespace's.
pub(crate) fn check_project_name(name: &str, path: &str) -> Result<(), FieldError> {
    let allowed = name
        .chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if allowed && (1..=63).contains(&name.len()) && name.trim_matches('-') == name {
        return Ok(());
    }
    let problem = "a project's name is its namespace's; use up to 63 lower-case letters, digits and inner hyphens";
    Err(FieldError::new(path, problem))
}

impl Amounts {
    fn rations(&self) -> Result<Rations, FieldError> {
        rations(
            [&self.gpus, &self.cpu, &self.memory, &self.gpu_memory, &None],
            "spec.quota",
        )
    }
}

impl Limits {
    fn rations(&self) -> Result<Rations, FieldError> {
        rations(
            [
                &self.gpus,
                &self.cpu,
                &self.memory,
                &self.gpu_memory,
                &self.workloads,
            ],
            "spec.limit",
        )
    }
}

fn rations(written: [&Option<Quantity>; 5], path: &str) -> Result<Rations, FieldError> {
    let order = [
        Dimension::Gpus,
        Dimension::Cpu,
        Dimension::Memory,
        Dimension::GpuMemory,
        Dimension::Workloads,
    ];
    let mut rations = Rations::new();
    for (dimension, quantity) in order.into_iter().zip(written) {
        let Some(quantity) = quantity else { continue };
        let amount = match dimension {
            Dimension::Gpus | Dimension::Workloads => quantity.whole(),
            Dimension::Cpu => quantity.millis(),
            Dimension::Memory | Dimension::GpuMemory => Ok(quantity.units()),
        };
        rations.insert(
            dimension,
            amount.map_err(|error| FieldError::new(format!("{path}.{dimension}"), error))?,
        );
    }
    Ok(rations)
}

fn gpu_time(hours: &Quantity) -> Result<Cost, FieldError> {
    let millis = hours
        .millis()
        .ok()
        .and_then(|thousandths| thousandths.checked_mul(3600));
    let problem = "it is too large to count; write fewer, or leave it out for no ceiling";
    millis
        .map(Cost)
        .ok_or_else(|| FieldError::new("spec.limit.monthlyGpuHours", problem))
}

fn check_quota_within_limit(quota: &Rations, limit: &Rations) -> Result<(), FieldError> {
    for (dimension, limit) in limit {
        if let Some(quota) = quota.get(dimension).filter(|quota| *quota > limit) {
            let (limit, quota) = (dimension.show(*limit), dimension.show(*quota));
            let problem = format!(
                "{limit} is below the quota of {quota}; raise the limit or lower the quota"
            );
            return Err(FieldError::new(format!("spec.limit.{dimension}"), problem));
        }
    }
    Ok(())
}

fn names(names: Option<Vec<String>>, path: &str) -> Result<Vec<String>, FieldError> {
    let names = names.unwrap_or_default();
    match names.iter().position(|name| name.trim().is_empty()) {
        Some(index) => Err(FieldError::new(
            format!("{path}[{index}]"),
            "it is empty; write a name or remove it",
        )),
        None => Ok(names),
    }
}
