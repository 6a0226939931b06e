//! A kind that a [`WorkloadKind`] describes.

use std::sync::LazyLock;

use cede_api::{FieldError, PodSetsAt, WorkloadKind};
use serde_json::Value;

use super::{Draft, Recount, jobset, kubeflow, last_transition, ray};
use crate::translate::meta::{Scalar, at, field, holds, items, text};
use crate::translate::owners::Gang;

static BUILT_IN: LazyLock<Vec<WorkloadKind>> = LazyLock::new(WorkloadKind::built_in);

/// Completes a pod set from the whole object, the set's entry in it, and the entry's place in its
/// list.
pub(super) type Refine = fn(&mut Draft, &Value, &Value, usize) -> Result<(), FieldError>;

/// What is known of a kind's operator. Nothing is, if the Settings describe its pod sets in another
/// way.
fn operator(kind: &WorkloadKind) -> Option<(Refine, Recount)> {
    BUILT_IN
        .iter()
        .find(|own| own.is(kind.group(), &kind.kind) && own.pod_sets == kind.pod_sets)?;
    match kind.group() {
        "jobset.x-k8s.io" => Some((jobset::refine, Recount::Jobs)),
        "kubeflow.org" => Some((kubeflow::refine, Recount::SucceededPods)),
        "ray.io" => Some((ray::refine, Recount::RayCluster)),
        _ => None,
    }
}

pub(super) fn read(object: &Value, kind: &WorkloadKind) -> Result<Gang, FieldError> {
    let operator = operator(kind);
    let mut sets = Vec::new();
    for place in &kind.pod_sets {
        for (position, (path, name, entry)) in entries(object, place).into_iter().enumerate() {
            let read = || {
                let mut set = draft(entry, name, place)?;
                if let Some((refine, _)) = operator {
                    refine(&mut set, object, entry, position)?;
                }
                set.finish()
            };
            sets.push(read().map_err(|error| error.under(&path))?);
        }
    }
    let ending = kind.finished.as_ref().and_then(|finished| {
        let state = finished.field.as_ref().map(|path| text(at(object, path)));
        finished
            .values
            .iter()
            .find(|end| state.map_or_else(|| holds(object, end), |state| state == *end))
    });
    let suspended = field(object, &kind.suspend)?.unwrap_or(false);
    Ok(Gang {
        sets,
        recount: operator.map_or(Recount::Nowhere, |(_, recount)| recount),
        suspend_field: format!("/{}", kind.suspend.replace('.', "/")),
        suspended,
        active: !suspended,
        finished: ending.is_some(),
        failed: ending.is_some_and(|ending| ending.contains("Failed")),
        finished_at: ending.and_then(|_| last_transition(object)),
        ..Gang::default()
    })
}

/// The parts of `object` that each describe one pod set: their paths, their keys in a mapping, and
/// themselves.
fn entries<'a>(object: &'a Value, place: &PodSetsAt) -> Vec<(String, Option<&'a str>, &'a Value)> {
    let Some(path) = &place.each else {
        if at(object, &place.template).is_null() {
            return Vec::new();
        }
        return vec![(String::new(), None, object)];
    };
    match at(object, path) {
        Value::Object(named) => named
            .iter()
            .map(|(name, entry)| (format!("{path}.{name}"), Some(name.as_str()), entry))
            .collect(),
        list => items(list)
            .iter()
            .enumerate()
            .map(|(i, entry)| (format!("{path}[{i}]"), None, entry))
            .collect(),
    }
}

fn draft(entry: &Value, key: Option<&str>, place: &PodSetsAt) -> Result<Draft, FieldError> {
    let mut count = 1u32;
    for path in place.count.iter().flatten() {
        count = count.saturating_mul(field(entry, path)?.unwrap_or(1));
    }
    let named = place
        .name_field
        .as_ref()
        .map(|path| field::<Scalar>(entry, path))
        .transpose()?
        .flatten();
    let name = named
        .map(|name| name.0)
        .or_else(|| place.name.clone())
        .or_else(|| key.map(Into::into));
    let mut set = Draft::new(entry, &place.template, count)?;
    set.mark = place.pod_label.clone().zip(name);
    if let Some((label, name)) = set.mark.clone() {
        set.label(&label, &name);
    }
    Ok(set)
}
