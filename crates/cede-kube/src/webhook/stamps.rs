//! When a workload was submitted, which only cede may say, and what it declares.

use cede_api::{BadDeclaration, Declared, Layer, keys};
use cede_engine::Labels;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::json::{annotate, annotation, text};
use crate::translate::is_system_class;

pub(super) fn stamp(object: &mut Value, now: Timestamp) {
    annotate(object, keys::SUBMITTED_AT, json!(format!("{now:.6}")));
}

pub(super) fn keep_stamp(object: &mut Value, old: &Value) {
    let at = Some(annotation(old, keys::SUBMITTED_AT)).filter(|at| !at.is_null());
    annotate(
        object,
        keys::SUBMITTED_AT,
        at.unwrap_or(&old["metadata"]["creationTimestamp"]).clone(),
    );
}

/// The object, and every template within it.
pub(crate) fn parts(object: &Value) -> Vec<&Value> {
    let mut parts = vec![object];
    let mut pending = vec![&object["spec"]];
    while let Some(value) = pending.pop() {
        if value["metadata"].is_object() || value["spec"]["containers"].is_array() {
            parts.push(value);
        }
        pending.extend(
            value
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.values())
                .chain(value.as_array().into_iter().flatten()),
        );
    }
    parts
}

pub(super) fn names_system_class(object: &Value) -> bool {
    parts(object)
        .into_iter()
        .any(|part| is_system_class(text(&part["spec"]["priorityClassName"])))
}

/// What it declares, and what is wrong with that.
pub(super) fn declared(object: &Value, now: Timestamp) -> Declared {
    let texts = |part: &Value, field: &str| {
        serde_json::from_value::<Labels>(part["metadata"][field].clone()).ok()
    };
    let parts = parts(object);
    let maps: Vec<_> = parts
        .iter()
        .map(|part| (texts(part, "labels"), texts(part, "annotations")))
        .collect();
    let layers: Vec<_> = maps
        .iter()
        .map(|(labels, annotations)| Layer {
            labels: labels.as_ref(),
            annotations: annotations.as_ref(),
        })
        .collect();
    Declared::read(&layers, now.into()).when_new()
}

/// What the author of a new object should know. What a controller makes has no author to tell.
pub(super) fn warning(object: &Value) -> Option<String> {
    if crate::json::controller(object).is_some() {
        return None;
    }
    let maps = parts(object).into_iter().flat_map(|part| {
        [
            &part["metadata"]["labels"],
            &part["metadata"]["annotations"],
        ]
    });
    crate::kueue::warning(maps.filter_map(Value::as_object).flat_map(|map| map.keys()))
}

/// A fault that the object had already does not block other edits.
pub(super) fn new_faults(object: &Value, old: &Value, now: Timestamp) -> Vec<BadDeclaration> {
    let tolerated = if old.is_null() {
        Vec::new()
    } else {
        declared(old, now).faults
    };
    declared(object, now)
        .faults
        .into_iter()
        .filter(|fault| !tolerated.contains(fault))
        .collect()
}
