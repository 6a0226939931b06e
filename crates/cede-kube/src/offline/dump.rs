//! The objects given, each completed as the API server would complete it.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::WorkloadKind;
use cede_api::manifest::{Document, ManifestError};
use cede_engine::Time;
use serde_json::Value;

use super::scope::CLUSTER_SCOPED;
use crate::json::{place, text};
use crate::kinds::Kind;
use crate::translate::Key;

pub(super) struct Dump<'a> {
    /// In the order given.
    entries: Vec<Entry<'a>>,
    positions: BTreeMap<Key, usize>,
}

pub(super) struct Entry<'a> {
    pub key: Key,
    pub document: &'a Document,
    now: Time,
}

impl<'a> Dump<'a> {
    pub fn read(documents: &'a [Document], now: Time) -> Result<Self, ManifestError> {
        let mut dump = Self {
            entries: Vec::new(),
            positions: BTreeMap::new(),
        };
        let mut known = Kind::workloads(&WorkloadKind::built_in());
        known.extend(CLUSTER_SCOPED.map(|name| Kind::of("v1", name)));
        let mut names = NameGenerator::new(documents);
        for document in documents {
            check_spelling(document, &known)?;
            let cluster_scoped = CLUSTER_SCOPED.contains(&document.kind());
            let namespace = if cluster_scoped {
                ""
            } else {
                document.namespace().unwrap_or("default")
            };
            let key = Key::new(
                document.group(),
                document.kind(),
                namespace,
                &names.name_of(document)?,
            );
            match dump.get(&key) {
                Some(first) if first.document.value == document.value => {}
                Some(first) => {
                    let first = &first.document.place;
                    return Err(
                        document.error(format!("it is given twice, first at {first}; remove one"))
                    );
                }
                None => {
                    dump.positions.insert(key.clone(), dump.entries.len());
                    dump.entries.push(Entry { key, document, now });
                }
            }
        }
        Ok(dump)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter()
    }

    pub fn get(&self, key: &Key) -> Option<&Entry<'a>> {
        Some(&self.entries[*self.positions.get(key)?])
    }
}

impl Entry<'_> {
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.key.group == group && self.key.kind == kind
    }

    pub fn is_unfinished_pod(&self) -> bool {
        self.is("", "Pod")
            && !matches!(
                text(&self.document.value["status"]["phase"]),
                "Succeeded" | "Failed"
            )
    }

    /// A copy, so that a large dump is never held twice.
    pub fn object(&self) -> Value {
        let mut object = self.document.value.clone();
        let Key {
            namespace, name, ..
        } = &self.key;
        *place(&mut object, "/metadata/name") = name.as_str().into();
        object["metadata"]["namespace"] = if namespace.is_empty() {
            Value::Null
        } else {
            namespace.as_str().into()
        };
        if object["metadata"]["creationTimestamp"].is_null() {
            object["metadata"]["creationTimestamp"] = self.now.to_string().into();
        }
        if self.is("batch", "Job") {
            label_job(&mut object);
        }
        object
    }
}

/// Gives a Job the labels that the API server adds, which its pods' affinity and disruption budgets
/// may name.
pub(super) fn label_job(job: &mut Value) {
    if !job["spec"]["template"].is_object() {
        return;
    }
    let (name, uid) = (
        job["metadata"]["name"].clone(),
        job["metadata"]["uid"].clone(),
    );
    if job["spec"]["manualSelector"] != true {
        // Any value that no other Job of the namespace has will do for a uid.
        let uid = if uid.is_null() { name.clone() } else { uid };
        for prefix in ["", "batch.kubernetes.io/"] {
            let template = &mut job["spec"]["template"];
            add_if_missing(
                template,
                "labels",
                &format!("{prefix}job-name"),
                name.clone(),
            );
            add_if_missing(
                template,
                "labels",
                &format!("{prefix}controller-uid"),
                uid.clone(),
            );
        }
    }
    if job["metadata"]["labels"].is_null() {
        job["metadata"]["labels"] = job["spec"]["template"]["metadata"]["labels"].clone();
    }
}

/// Adds to the `labels` or `annotations` of an object or a template. What is malformed stays so, to
/// be reported.
pub(super) fn add_if_missing(object: &mut Value, part: &str, key: &str, value: Value) {
    let mut place = object;
    for step in ["metadata", part, key] {
        if !place.is_object() && !place.is_null() {
            return;
        }
        place = &mut place[step];
    }
    if place.is_null() {
        *place = value;
    }
}

fn check_spelling(document: &Document, known: &[Kind]) -> Result<(), ManifestError> {
    let written = document.kind();
    let is_meant = |kind: &&Kind| {
        let alike =
            written.eq_ignore_ascii_case(&kind.name) || written.eq_ignore_ascii_case(&kind.plural);
        alike && kind.name != written && kind.group() == document.group()
    };
    match known.iter().find(is_meant) {
        Some(meant) => Err(document.error(format!(
            "kind: there is no such kind; did you mean {}?",
            meant.name
        ))),
        None => Ok(()),
    }
}

/// Stands in for the random ending that the API server gives to a `generateName`.
struct NameGenerator<'a> {
    taken: BTreeSet<&'a str>,
    count: usize,
}

impl<'a> NameGenerator<'a> {
    fn new(documents: &'a [Document]) -> Self {
        Self {
            taken: documents.iter().map(Document::name).collect(),
            count: 0,
        }
    }

    fn name_of(&mut self, document: &Document) -> Result<String, ManifestError> {
        if !document.name().is_empty() {
            return Ok(document.name().into());
        }
        let prefix = text(&document.value["metadata"]["generateName"]);
        if prefix.is_empty() {
            return Err(document.error("metadata.name: it is missing; give the object a name"));
        }
        loop {
            self.count += 1;
            let name = format!("{prefix}{:05}", self.count);
            if !self.taken.contains(name.as_str()) {
                return Ok(name);
            }
        }
    }
}
