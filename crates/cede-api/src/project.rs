//! The `Project` kind.

use cede_engine::{Fact, IdleRule, Labels, Project, Protection, SYSTEM_PRIORITY};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quota::Terms;
use crate::{
    Duration, FieldError, IdlePreemptionSpec, LimitSpec, Quantity, QuotaSpec, SubmissionSpec,
};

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
    pub quota: Option<QuotaSpec>,
    /// The most that it may use, at any priority. Anything missing has no ceiling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<LimitSpec>,
    /// What a spent limit.monthlyGpuHours does. BlockNew, the default, blocks new starts; Suspend
    /// also stops running work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_budget_spent: Option<OnBudgetSpent>,
    /// Its share of the spare GPUs beside the other accounts in its tenant, while fair share is on.
    /// By default, 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::decimal")]
    pub weight: Option<Quantity>,
    /// With true, its waiters of equal priority go by whose submitter holds the fewest GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub take_turns: Option<bool>,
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
        check_members(self.members.as_deref(), "spec.members")?;
        if self.max_priority.is_some_and(|max| max >= SYSTEM_PRIORITY) {
            let problem = format!(
                "the system classes are not for projects; write less than {SYSTEM_PRIORITY}"
            );
            return Err(FieldError::new("spec.maxPriority", problem));
        }
        let terms = self.terms()?;
        let protection = self.protection.clone().unwrap_or_default();
        let contents = self
            .checkpoints
            .clone()
            .and_then(|checkpoints| checkpoints.required_contents);
        Ok(Project {
            name: name.into(),
            quota: terms.quota,
            limit: terms.limit,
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
            monthly_budget: terms.monthly_budget,
            suspend_when_spent: self.on_budget_spent == Some(OnBudgetSpent::Suspend),
            submission: self
                .submission
                .clone()
                .unwrap_or_default()
                .to_submission()?,
            idle: self.idle_preemption.clone().unwrap_or_default().to_rule()?,
        })
    }

    /// What [`Self::to_project`] has no place for. The engine should hear these before that.
    pub fn facts(&self, name: &str) -> Result<Vec<Fact>, FieldError> {
        let moves = self.protection.as_ref().and_then(|rules| rules.moves);
        let (project, refuses) = (name.to_owned(), moves == Some(false));
        let mut terms = self.terms()?.sharing;
        terms.takes_turns = self.take_turns == Some(true);
        Ok(vec![
            Fact::RefusesMoves {
                project: project.clone(),
                refuses,
            },
            Fact::Sharing { project, terms },
        ])
    }

    fn terms(&self) -> Result<Terms, FieldError> {
        Terms::read(
            self.quota.as_ref(),
            self.limit.as_ref(),
            self.weight.as_ref(),
        )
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
}

pub(crate) fn check_members(members: Option<&[Member]>, path: &str) -> Result<(), FieldError> {
    let named = |member: &Member| match (&member.user, &member.group) {
        (Some(name), None) | (None, Some(name)) => !name.trim().is_empty(),
        _ => false,
    };
    let unnamed = members
        .into_iter()
        .flatten()
        .position(|member| !named(member));
    unnamed.map_or(Ok(()), |index| {
        let problem = "name one user or one group, like {user: alice} or {group: vision-team}";
        Err(FieldError::new(format!("{path}[{index}]"), problem))
    })
}

/// Whether a name is a DNS label, as a namespace's must be.
pub(crate) fn is_label(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    name.chars().all(is_allowed) && (1..=63).contains(&name.len()) && name.trim_matches('-') == name
}

/// A project's name is also its namespace's.
pub(crate) fn check_project_name(name: &str, path: &str) -> Result<(), FieldError> {
    if is_label(name) {
        return Ok(());
    }
    let problem = "a project's name is its namespace's; use up to 63 lower-case letters, digits and inner hyphens";
    Err(FieldError::new(path, problem))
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
