//! The objects that make pods, each kind in the same few terms.

use cede_api::{FieldError, PodSetsAt, WorkloadKind, keys};
use cede_engine::{Labels, Time};
use serde_json::Value;

use super::blueprint::Blueprint;
use super::meta::{Key, Meta, Scalar, at, field, holds, items, text};

pub(super) const KAIWO: &str = "kaiwo.silogen.ai";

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
    /// It only owns, and declares for, what lies below it.
    Link,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Gang {
    pub sets: Vec<Set>,
    /// A JSON pointer.
    pub suspend_field: String,
    pub suspended: bool,
    /// Its controller may still create pods.
    pub active: bool,
    /// It starts no more pods, and lasts as long as those that it has.
    pub draining: bool,
    pub finished: bool,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Set {
    pub count: u32,
    pub template: Blueprint,
    /// The label and value that its pods carry.
    mark: Option<(String, String)>,
}

impl Gang {
    /// The pod set that a pod, or a Job's pods, belong to.
    pub fn set_of(&self, pod: &Blueprint) -> Option<usize> {
        let marked = |labels: &Labels, (key, value): &(String, String)| {
            labels.get(key).is_some_and(|found| found.eq_ignore_ascii_case(value))
        };
        let first = |test: &dyn Fn(&Set) -> bool| self.sets.iter().position(test);
        first(&|set| set.mark.as_ref().is_some_and(|mark| marked(&pod.meta.labels, mark)))
            .or_else(|| first(&|set| set.mark.is_none() && set.template.requests == pod.requests))
            .or_else(|| first(&|set| set.mark.is_none()))
    }
}

pub(super) fn is_service(key: &Key) -> bool {
    matches!(key.sort(), ("apps", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet"))
}

pub(super) fn is_job(key: &Key) -> bool {
    key.sort() == ("batch", "Job")
}

impl Owner {
    pub fn read(object: &Value, kinds: &[WorkloadKind]) -> Result<Self, FieldError> {
        let mut meta = Meta::read(object)?;
        let key = meta.key();
        let role = if is_job(key) {
            Role::Gang(job(object)?)
        } else if is_service(key) {
            Role::Service
        } else if let Some(kind) = kinds.iter().find(|kind| kind.is(&key.group, &key.kind)) {
            Role::Gang(described(object, kind)?)
        } else {
            Role::Link
        };
        if let (KAIWO, Some(class)) = (key.group.as_str(), object["spec"]["priorityClass"].as_str()) {
            meta.labels.entry(keys::PRIORITY_CLASS.into()).or_insert_with(|| class.into());
        }
        Ok(Self { meta, role })
    }

    pub fn gang(&self) -> Option<&Gang> {
        match &self.role {
            Role::Gang(gang) => Some(gang),
            _ => None,
        }
    }
}

fn template(holder: &Value, path: &str) -> Result<Blueprint, FieldError> {
    let template = at(holder, path);
    if template.is_null() {
        return Err(FieldError::new(path, "it is missing; add the template of the pods"));
    }
    Blueprint::read(template).map_err(|error| error.under(path))
}

fn job(job: &Value) -> Result<Gang, FieldError> {
    let parallelism: u32 = field(job, "spec.parallelism")?.unwrap_or(1);
    let completions: Option<u32> = field(job, "spec.completions")?;
    let succeeded: u32 = field(job, "status.succeeded")?.unwrap_or(0);
    let remaining = completions.map(|completions| completions.saturating_sub(succeeded));
    let suspended = field(job, "spec.suspend")?.unwrap_or(false);
    let ended = ["Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"].iter().any(|end| holds(job, end));
    let count = remaining.map_or(parallelism, |remaining| remaining.min(parallelism));
    Ok(Gang {
        sets: vec![Set { count, template: template(job, "spec.template")?, mark: None }],
        suspend_field: "/spec/suspend".into(),
        suspended,
        active: !suspended || (!job["status"]["startTime"].is_null() && !holds(job, "Suspended")),
        draining: completions.is_none() && succeeded > 0,
        finished: ended || remaining == Some(0),
        finished_at: last_transition(job).filter(|_| ended),
    })
}

fn described(object: &Value, kind: &WorkloadKind) -> Result<Gang, FieldError> {
    let mut sets = Vec::new();
    for place in &kind.pod_sets {
        for (path, name, entry) in entries(object, place) {
            sets.push(set(entry, name, place).map_err(|error| error.under(&path))?);
        }
    }
    let suspended = field(object, &kind.suspend)?.unwrap_or(false);
    let finished = kind.finished.as_ref().is_some_and(|finished| {
        let state = finished.field.as_ref().map(|path| text(at(object, path)));
        finished.values.iter().any(|end| state.map_or_else(|| holds(object, end), |state| state == end))
    });
    let suspend_field = format!("/{}", kind.suspend.replace('.', "/"));
    let finished_at = last_transition(object).filter(|_| finished);
    Ok(Gang { sets, suspend_field, suspended, active: !suspended, draining: false, finished, finished_at })
}

fn last_transition(object: &Value) -> Option<Time> {
    items(&object["status"]["conditions"])
        .iter()
        .filter_map(|one| cede_api::parse_time(text(&one["lastTransitionTime"])).ok())
        .max()
}

/// The parts of `object` that each describe one pod set: their paths, their keys in a mapping, and themselves.
fn entries<'a>(object: &'a Value, place: &PodSetsAt) -> Vec<(String, Option<&'a str>, &'a Value)> {
    let Some(path) = &place.each else {
        let present = !at(object, &place.template).is_null();
        return present.then_some((String::new(), None, object)).into_iter().collect();
    };
    match at(object, path) {
        Value::Object(named) => {
            named.iter().map(|(name, entry)| (format!("{path}.{name}"), Some(name.as_str()), entry)).collect()
        }
        list => items(list).iter().enumerate().map(|(i, entry)| (format!("{path}[{i}]"), None, entry)).collect(),
    }
}

fn set(entry: &Value, key: Option<&str>, place: &PodSetsAt) -> Result<Set, FieldError> {
    let mut count = 1u32;
    for path in place.count.iter().flatten() {
        count = count.saturating_mul(field(entry, path)?.unwrap_or(1));
    }
    let named = place.name_field.as_ref().map(|path| field::<Scalar>(entry, path)).transpose()?.flatten();
    let name = named.map(|name| name.0).or_else(|| place.name.clone()).or_else(|| key.map(Into::into));
    Ok(Set { count, template: template(entry, &place.template)?, mark: place.pod_label.clone().zip(name) })
}
