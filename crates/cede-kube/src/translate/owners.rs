//! The objects that make pods, each kind in the same few terms.

use std::hash::{DefaultHasher, Hash, Hasher};

use cede_api::{FieldError, WorkloadKind, keys};
use cede_engine::{Labels, Time};
use serde_json::Value;

use super::blueprint::Blueprint;
use super::meta::{Key, Meta, text};
use super::operators::{self, Recount};

pub(super) const KAIWO: &str = "kaiwo.silogen.ai";
/// The annotation by which Kubeflow stops a Notebook.
pub(crate) const NOTEBOOK_STOPPED: &str = "kubeflow-resource-stopped";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Owner {
    pub meta: Meta,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Its pods start and stop together.
    Gang(Gang),
    /// Its pods start and stop one by one.
    Service,
    /// Its pods start and stop in groups, each of which is such a gang.
    LeaderWorker(Gang),
    /// It only owns, and declares for, what lies below it.
    Link,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Gang {
    pub sets: Vec<Set>,
    /// Differs between objects, and changes with the templates.
    pub fingerprint: u64,
    pub recount: Recount,
    /// A JSON pointer.
    pub suspend_field: String,
    pub suspended: bool,
    /// It is a Job that has never been suspended.
    pub has_shortcut: bool,
    /// Its controller may still create pods.
    pub active: bool,
    /// It starts no more pods, and lasts as long as those that it has.
    pub draining: bool,
    pub finished: bool,
    pub failed: bool,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Set {
    pub count: u32,
    /// With the labels that its controller adds to the pods.
    pub template: Blueprint,
    /// The label and value that its pods carry.
    pub mark: Option<(String, String)>,
    /// Its controller creates all of its pods as soon as the gang is resumed, without waiting for
    /// any to run.
    pub at_once: bool,
    /// Where Jobs make its pods: how many Jobs, and how many pods each runs at once.
    pub jobs: Option<(u32, u32)>,
}

impl Set {
    pub fn marks(&self, labels: &Labels) -> bool {
        self.mark.as_ref().is_some_and(|(key, value)| {
            labels
                .get(key)
                .is_some_and(|found| found.eq_ignore_ascii_case(value))
        })
    }
}

impl Gang {
    /// The pod set that a pod, or a Job's pods, belong to.
    pub fn set_of(&self, pod: &Blueprint) -> Option<usize> {
        let first = |test: &dyn Fn(&Set) -> bool| self.sets.iter().position(test);
        first(&|set| set.marks(&pod.meta.labels))
            .or_else(|| first(&|set| set.mark.is_none() && set.template.requests == pod.requests))
            .or_else(|| first(&|set| set.mark.is_none()))
    }
}

pub(super) fn is_service(key: &Key) -> bool {
    matches!(
        key.sort(),
        (
            "apps",
            "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet"
        )
    )
}

pub(crate) fn is_job(key: &Key) -> bool {
    key.sort() == ("batch", "Job")
}

pub(super) fn is_notebook(key: &Key) -> bool {
    key.sort() == ("kubeflow.org", "Notebook")
}

/// Whether it makes one Job, JobSet or Deployment of its own name, and the workload is named after
/// it.
pub(super) fn names_its_child(key: &Key) -> bool {
    key.group == KAIWO || key.sort() == ("trainer.kubeflow.org", "TrainJob")
}

impl Owner {
    pub fn read(object: &Value, kinds: &[WorkloadKind]) -> Result<Self, FieldError> {
        let mut meta = Meta::read(object)?;
        let mut role = operators::role(object, meta.key(), kinds)?;
        if let Role::Gang(gang) | Role::LeaderWorker(gang) = &mut role {
            let mut hasher = DefaultHasher::new();
            meta.handle.uid.hash(&mut hasher);
            gang.sets
                .iter()
                .for_each(|set| (&set.template.unadmitted, set.count > 0).hash(&mut hasher));
            gang.fingerprint = hasher.finish();
        }
        if let (KAIWO, Some(class)) = (
            meta.key().group.as_str(),
            object["spec"]["priorityClass"].as_str(),
        ) {
            meta.labels
                .entry(keys::PRIORITY_CLASS.into())
                .or_insert_with(|| class.into());
        }
        if let Some(since) = object["metadata"]["annotations"].get(NOTEBOOK_STOPPED) {
            meta.annotations
                .insert(NOTEBOOK_STOPPED.into(), text(since).into());
        }
        if let Some(key) = operators::leader_worker::exclusive_topology(object) {
            meta.annotations
                .entry(keys::TOPOLOGY.into())
                .or_insert_with(|| key.into());
        }
        Ok(Self { meta, role })
    }

    /// The gang that it is, or that each of its groups is.
    pub const fn templates(&self) -> Option<&Gang> {
        match &self.role {
            Role::Gang(gang) | Role::LeaderWorker(gang) => Some(gang),
            Role::Service | Role::Link => None,
        }
    }

    pub fn gang(&self) -> Option<&Gang> {
        match &self.role {
            Role::Gang(gang) => Some(gang),
            _ => None,
        }
    }
}
