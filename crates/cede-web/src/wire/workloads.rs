//! The queue, and one workload.

use std::collections::BTreeMap;
use std::ops::Deref;

use cede_engine::{
    AccountId, AccountKind, Gpus, IdleView, Situation, Time, WorkloadId, WorkloadView,
};
use cede_runtime::Sample;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type WorkloadRowV2 = Charged<WorkloadRow>;
pub type WhyV2 = Charged<Why>;

/// What is said of a workload, with what it counts for and against whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "{T}")]
pub struct Charged<T> {
    #[serde(flatten)]
    pub rounded: T,
    /// With each part of a card counted as its share. For a waiter, on the cards that it would
    /// take first.
    pub exact_gpus: Gpus,
    /// The authenticated user who submitted it.
    pub submitter: String,
    /// The nearest account in whose quota it is: its project, or else a tenant above that.
    pub inside_quota_of: Option<AccountId>,
    /// Its phase, or why it has no room. Only an earlier release leaves it out.
    #[serde(default)]
    pub situation: Option<Situation>,
    /// It is parked or suspended, or is being stopped for a suspension.
    #[serde(default)]
    pub needs_resuming: bool,
    /// cede would not start it again after a stop.
    #[serde(default)]
    pub lost_when_stopped: bool,
    /// With `fold`, the jobs that the row stands for. The rest of it is of the first that waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<FoldedArray>,
}

/// Several jobs of one array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FoldedArray {
    pub id: WorkloadId,
    /// How many are in each situation.
    pub jobs: BTreeMap<Situation, usize>,
}

impl<T> Charged<T> {
    /// The tenant in whose quota it is, where it is not in its project's.
    pub fn borrows_inside(&self) -> Option<&str> {
        let account = self.inside_quota_of.as_ref()?;
        (account.kind == AccountKind::Tenant).then_some(&account.name)
    }

    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Charged<U> {
        Charged {
            rounded: change(self.rounded),
            exact_gpus: self.exact_gpus,
            submitter: self.submitter,
            inside_quota_of: self.inside_quota_of,
            situation: self.situation,
            needs_resuming: self.needs_resuming,
            lost_when_stopped: self.lost_when_stopped,
            array: self.array,
        }
    }
}

impl<T> Deref for Charged<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.rounded
    }
}

/// A Job, or one replica of a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadRow {
    #[serde(flatten)]
    pub view: WorkloadView,
    /// Which of the service's replicas this is. They share its id.
    pub replica: Option<u32>,
    /// From 1, among all that wait in any project.
    pub place_in_line: Option<usize>,
    /// The main reason that it waits, by name.
    pub reason: Option<String>,
    pub message: Option<String>,
}

/// For a service, of its first waiting replica, or else of its first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    #[serde(flatten)]
    pub row: WorkloadRow,
    /// The main reason first. Empty unless it waits.
    pub reasons: Vec<WhyReason>,
    /// The numbers behind the reasons.
    pub facts: Vec<Fact>,
    /// When it should start or next be decided on, where that is known.
    pub expected: Option<Time>,
    /// What stopped it and how it comes back, until it runs again.
    pub stopped: Option<String>,
    /// What it declares beside its owner, priority and preemptibility, by key.
    pub declared: Vec<Fact>,
    /// Its last valid report.
    pub checkpoint: Option<SavedCheckpoint>,
    /// When its open request for a checkpoint runs out.
    pub save_deadline: Option<Time>,
    /// Of a service, how many replicas it has.
    pub replicas: Option<usize>,
    /// The server's time.
    pub as_of: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WhyReason {
    pub reason: String,
    pub message: String,
    /// What would let it start.
    pub remedy: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fact {
    pub label: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SavedCheckpoint {
    pub at: Time,
    pub step: u64,
    pub contents: Vec<String>,
    /// False once it has restored another step than it reported, until it restores properly.
    pub trusted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ActivityChart {
    /// Oldest first, over the last two hours at most, and only since this server began to
    /// schedule.
    pub samples: Vec<Sample>,
    /// While its project watches it for idleness.
    pub idle: Option<IdleView>,
    pub as_of: Time,
}
