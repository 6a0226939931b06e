//! What each controller does with its object: how many pods it makes, when, and with which labels.
//!
//! A [`WorkloadKind`] says where the pod sets are. A file here adds what a description cannot say.

mod described;
mod job;
mod jobset;
mod kubeflow;
pub(super) mod leader_worker;
pub(crate) mod ray;

use cede_api::{FieldError, WorkloadKind};
use cede_engine::Time;
use serde_json::Value;

pub(super) use self::job::has_usual_controller;
use super::blueprint::Blueprint;
use super::meta::{Key, at, items, text};
use super::objects::Objects;
use super::owners::{Gang, Role, Set, is_job, is_service};
use crate::json::place;

/// Where to learn that a gang runs more or fewer pods than its own object says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Recount {
    #[default]
    Nowhere,
    /// Its Jobs complete one by one, and stay so while it is suspended.
    Jobs,
    /// A pod that has succeeded is not replaced until the gang is suspended and resumed.
    SucceededPods,
    /// The cluster that it owns is what an autoscaler changes.
    RayCluster,
}

pub(super) fn role(object: &Value, key: &Key, kinds: &[WorkloadKind]) -> Result<Role, FieldError> {
    if is_job(key) {
        return job::read(object).map(Role::Gang);
    } else if is_service(key) {
        return Ok(Role::Service);
    } else if ray::uses_another_cluster(object) {
        return Ok(Role::Link);
    }
    match kinds.iter().find(|kind| kind.is(&key.group, &key.kind)) {
        Some(kind) => described::read(object, kind).map(Role::Gang),
        None if leader_worker::is_set(key) => leader_worker::read(object).map(Role::LeaderWorker),
        None => Ok(Role::Link),
    }
}

/// How many pods of each set a gang will run at once from now on.
pub(super) fn counts(root: &Key, gang: &Gang, objects: &Objects) -> Vec<u32> {
    let children = objects
        .children_of(root)
        .filter_map(|key| objects.owners.get(key));
    let children: Vec<_> = children
        .filter(|child| child.meta.deleted.is_none())
        .map(Box::as_ref)
        .collect();
    match gang.recount {
        Recount::Jobs => gang
            .sets
            .iter()
            .map(|set| jobset::pods_left(set, &children))
            .collect(),
        Recount::SucceededPods if !gang.suspended => {
            kubeflow::pods_left(gang, &objects.all_pods_of(root))
        }
        Recount::RayCluster if !gang.suspended => gang
            .sets
            .iter()
            .map(|set| ray::scaled(set, &children))
            .collect(),
        _ => gang.sets.iter().map(|set| set.count).collect(),
    }
}

/// A pod set while it is being read.
struct Draft {
    template: Value,
    /// The path of the template, for errors.
    path: String,
    count: u32,
    mark: Option<(String, String)>,
    at_once: bool,
    jobs: Option<(u32, u32)>,
}

impl Draft {
    fn new(holder: &Value, path: &str, count: u32) -> Result<Self, FieldError> {
        let template = at(holder, path);
        if template.is_null() {
            return Err(FieldError::new(
                path,
                "it is missing; add the template of the pods",
            ));
        }
        Ok(Self {
            template: template.clone(),
            path: path.into(),
            count,
            mark: None,
            at_once: false,
            jobs: None,
        })
    }

    /// The name of the set, or nothing.
    fn name(&self) -> String {
        self.mark
            .as_ref()
            .map(|(_, name)| name.clone())
            .unwrap_or_default()
    }

    /// Adds a label that the controller gives the pods.
    fn label(&mut self, key: &str, value: &str) {
        // A template that is wrong here is left for the reader to name.
        let metadata = &self.template["metadata"];
        let is_sound = |part: &Value| part.is_object() || part.is_null();
        if value.is_empty()
            || !self.template.is_object()
            || !is_sound(metadata)
            || !is_sound(&metadata["labels"])
        {
            return;
        }
        place(&mut self.template, "/metadata/labels")[key] = value.into();
    }

    fn finish(self) -> Result<Set, FieldError> {
        let Self {
            template,
            path,
            count,
            mark,
            at_once,
            jobs,
        } = self;
        let template = Blueprint::of_template(&template).map_err(|error| error.under(&path))?;
        Ok(Set {
            count,
            template,
            mark,
            at_once,
            jobs,
        })
    }
}

fn last_transition(object: &Value) -> Option<Time> {
    items(&object["status"]["conditions"])
        .iter()
        .filter_map(|one| cede_api::parse_time(text(&one["lastTransitionTime"])).ok())
        .max()
}
