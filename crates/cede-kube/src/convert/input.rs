//! Finds Kueue's objects among the documents.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use cede_api::manifest::{Document, ManifestError};
use cede_api::{Scalar, from_value, nearest};
use cede_engine::Labels;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::notes::Notes;
use super::specs::{ClusterQueue, Cohort, LocalQueue, ResourceFlavor, check_name};

const GROUP: &str = "kueue.x-k8s.io";
const KINDS: [&str; 5] = [
    "ClusterQueue",
    "Cohort",
    "LocalQueue",
    "ResourceFlavor",
    "WorkloadPriorityClass",
];

pub(super) struct Object<'a, Spec> {
    pub document: &'a Document,
    pub spec: Spec,
}

#[derive(Default)]
pub(super) struct Input<'a> {
    pub queues: BTreeMap<&'a str, Object<'a, ClusterQueue>>,
    pub cohorts: BTreeMap<&'a str, Object<'a, Cohort>>,
    pub flavors: BTreeMap<&'a str, Object<'a, ResourceFlavor>>,
    /// By namespace and name.
    pub local_queues: BTreeMap<(&'a str, &'a str), Object<'a, LocalQueue>>,
    pub classes: BTreeMap<&'a str, Object<'a, Value>>,
    pub namespaces: BTreeMap<&'a str, Labels>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    namespace: Option<String>,
    labels: Option<BTreeMap<String, Scalar>>,
}

impl<'a> Input<'a> {
    pub fn read(documents: &'a [Document], notes: &mut Notes) -> Result<Self, ManifestError> {
        let mut input = Self::default();
        for document in documents {
            let kind = document.kind();
            if (kind, document.group()) == ("Namespace", "") {
                let labels = document.field::<Metadata>("metadata")?.labels;
                let labels = labels.into_iter().flatten();
                let labels = labels.map(|(key, value)| (key, value.0)).collect();
                input.namespaces.insert(document.name(), labels);
            } else if KINDS.contains(&kind) {
                input.add(document, notes)?;
            } else {
                let objects = format!("{kind} objects of {}", document.api_version());
                notes.add_on(objects, "", why_not_read(document)?);
            }
        }
        Ok(input)
    }

    fn add(&mut self, document: &'a Document, notes: &mut Notes) -> Result<(), ManifestError> {
        check_envelope(document, notes)?;
        let name = document.name();
        match document.kind() {
            "ClusterQueue" => insert(&mut self.queues, name, document),
            "Cohort" => insert(&mut self.cohorts, name, document),
            "ResourceFlavor" => insert(&mut self.flavors, name, document),
            "LocalQueue" => {
                let problem = "metadata.namespace: it is missing, and names the project; add it";
                let namespace = document
                    .namespace()
                    .ok_or_else(|| document.error(problem))?;
                insert(&mut self.local_queues, (namespace, name), document)
            }
            _ => insert(&mut self.classes, name, document),
        }
    }
}

fn check_envelope(document: &Document, notes: &mut Notes) -> Result<(), ManifestError> {
    let version = document.api_version().strip_prefix(GROUP);
    match (version, document.kind()) {
        (Some("/v1beta1" | "/v1beta2"), _) | (Some("/v1alpha1"), "Cohort") => {}
        _ => {
            return Err(document.error(format!(
                "apiVersion: cede reads {GROUP}/v1beta1 and {GROUP}/v1beta2; write one of those"
            )));
        }
    }
    let Metadata {
        name, namespace, ..
    } = document.field("metadata")?;
    let namespace = namespace.filter(|namespace| !namespace.is_empty());
    for (field, name) in [("name", Some(name)), ("namespace", namespace)] {
        let checked = name.as_deref().map_or(Ok(()), check_name);
        checked.map_err(|problem| document.error(format!("metadata.{field}: {problem}")))?;
    }
    let own: &[&str] = match document.kind() {
        "WorkloadPriorityClass" => &["value", "description"],
        _ => &["spec", "status"],
    };
    for (field, _) in document.value.as_object().into_iter().flatten() {
        let mut known = ["apiVersion", "kind", "metadata"].iter().chain(own);
        if !known.any(|name| name == field) {
            let message = "The kind has no such field here. Check its spelling and indentation.";
            notes.add(document, field, message);
        }
    }
    Ok(())
}

/// Dumps and manifests may overlap, so an object may come twice if it says the same.
fn insert<'a, Key: Ord, Spec: DeserializeOwned>(
    objects: &mut BTreeMap<Key, Object<'a, Spec>>,
    key: Key,
    document: &'a Document,
) -> Result<(), ManifestError> {
    match objects.entry(key) {
        Entry::Vacant(place) => {
            let spec = from_value(&without_nulls(&document.value["spec"]), "spec");
            let spec = spec.map_err(|error| document.error(error))?;
            place.insert(Object { document, spec });
        }
        Entry::Occupied(first) => {
            let first = first.get().document;
            let differs = |field| first.value[field] != document.value[field];
            if differs("spec") || differs("value") {
                let place = &first.place;
                return Err(document.error(format!(
                    "it differs from the one of that name at {place}; remove one"
                )));
            }
        }
    }
    Ok(())
}

/// The API server takes a null as a field that is left out, and templates write many.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(fields) => (fields.iter())
            .filter(|(_, field)| !field.is_null())
            .map(|(name, field)| (name.clone(), without_nulls(field)))
            .collect(),
        other => other.clone(),
    }
}

/// A misspelt kind is refused, since all its quota would be missing.
fn why_not_read(document: &Document) -> Result<&'static str, ManifestError> {
    Ok(match (document.group(), document.kind()) {
        (GROUP, "Workload") => "cede makes a Ticket for each workload by itself.",
        (GROUP, "Topology") => {
            "cede needs none: a workload's podset-required-topology names the node label itself."
        }
        (GROUP, "AdmissionCheck" | "ProvisioningRequestConfig") => {
            "cede has no admission checks. To ask for nodes, set autoscaler.enabled in the Settings."
        }
        (GROUP, kind) if kind.starts_with("MultiKueue") => {
            "cede sends no work to other clusters. Install it in each, and submit there."
        }
        (GROUP, kind) => match nearest(kind, KINDS) {
            Some(meant) => {
                return Err(document.error(format!(
                    "kind: cede knows no such kind of Kueue's; write {meant}, or leave it out"
                )));
            }
            None => "cede does not know this kind of Kueue's. Check what it was for.",
        },
        ("config.kueue.x-k8s.io", _) => {
            "Kueue's configuration is not read. See fairShare and bindDeadline in the Settings."
        }
        _ => "They are no queues of Kueue's, and stay as they are.",
    })
}
