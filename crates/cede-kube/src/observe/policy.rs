//! Where an observation's Projects, Tenants, Reservations and Settings come from.

use std::collections::BTreeMap;

use cede_api::manifest::{Document, ManifestError, Place};
use cede_engine::Time;
use cede_runtime::KindV2;
use serde_json::{Value, json};

use crate::translate::{Cluster, Key};

const CLASS: &str = "PriorityClass";
const CLASS_GROUP: &str = "scheduling.k8s.io";

pub struct Policy {
    /// Holds the files' objects, and nothing of the real cluster yet.
    pub(super) cluster: Cluster,
    /// The files' priority classes. Each counts while the cluster has none of its name, as with
    /// `cede install`.
    pub(super) classes: Vec<Value>,
    from_files: bool,
}

impl Policy {
    /// The objects that the cluster has, which needs cede's definitions to be installed.
    pub fn of_cluster() -> Self {
        Self {
            cluster: Cluster::new(false),
            classes: Vec::new(),
            from_files: false,
        }
    }

    /// These objects, instead of any that the cluster has. `now` stands for a time of creation that
    /// is left out.
    pub fn of_documents(documents: &[Document], now: Time) -> Result<Self, ManifestError> {
        let mut policy = Self {
            from_files: true,
            ..Self::of_cluster()
        };
        let mut places: BTreeMap<(&str, &str), &Place> = BTreeMap::new();
        for document in documents {
            let object = completed(document, now)?;
            // Only one Settings object counts, whatever its name.
            let name = if document.kind() == KindV2::Settings.name() {
                ""
            } else {
                document.name()
            };
            if let Some(first) = places.insert((document.kind(), name), &document.place) {
                return Err(
                    document.error(format!("it is given twice, first at {first}; remove one"))
                );
            }
            policy
                .cluster
                .apply_written(&object)
                .map_err(|fault| document.error(fault))?;
            if document.kind() == CLASS {
                policy.classes.push(object);
            }
        }
        match documents.first() {
            Some(first) if policy.cluster.configuration.projects.is_empty() => {
                let file = Place {
                    line: None,
                    item: None,
                    ..first.place.clone()
                };
                Err(file.error("it holds no Project; add one for each namespace whose work cede would schedule"))
            }
            _ => Ok(policy),
        }
    }

    pub(super) const fn is_from_files(&self) -> bool {
        self.from_files
    }
}

/// Puts back each of the files' `classes` that a listing of the cluster's has swept away.
pub(super) fn keep_classes(classes: &[Value], cluster: &mut Cluster) {
    for class in classes {
        if !cluster.has(&Key::of(class)) {
            // It was read without fault when the files were.
            let _ = cluster.apply(class);
        }
    }
}

/// The object as an API server would have stored it.
fn completed(document: &Document, now: Time) -> Result<Value, ManifestError> {
    let is_own = document.group() == cede_api::GROUP && KindV2::named(document.kind()).is_some();
    let is_class = (document.group(), document.kind()) == (CLASS_GROUP, CLASS);
    if !is_own && !is_class {
        return Err(document.error(format!(
            "only {}'s Projects, Tenants, Reservations and Settings and {CLASS_GROUP}/v1's PriorityClasses are taken from a \
             file, and all else from the cluster; remove it",
            cede_api::API_VERSION
        )));
    }
    if document.name().is_empty() {
        return Err(document.error("metadata.name: it is missing; give the object a name"));
    }
    let mut object = document.value.clone();
    object["metadata"]["namespace"] = Value::Null;
    if object["metadata"]["creationTimestamp"].is_null() {
        object["metadata"]["creationTimestamp"] = now.to_string().into();
    }
    if is_own && object["spec"].is_null() {
        object["spec"] = json!({});
    }
    Ok(object)
}
