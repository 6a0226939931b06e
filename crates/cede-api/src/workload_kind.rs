//! Kinds of workload that are described in configuration rather than in code.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FieldError, manifest};

/// The descriptions that ship with cede.
const BUILT_IN: &str = include_str!("workload_kinds.yaml");

/// A kind whose pods start and stop together. Paths are field names joined by full stops.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkloadKind {
    /// Such as jobset.x-k8s.io/v1alpha2.
    pub api_version: String,
    /// Such as JobSet.
    pub kind: String,
    /// The name of its resource, such as jobsets.
    pub plural: String,
    /// The path of the field that suspends it, such as spec.suspend.
    pub suspend: String,
    /// Where its pod sets are.
    pub pod_sets: Vec<PodSetsAt>,
    /// How to tell that it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished: Option<FinishedWhen>,
    /// Kinds other than Jobs that stand between it and its pods in the chain of owners.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub through: Vec<KindName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodSetsAt {
    /// The path of a list or mapping with one entry for each pod set. The other paths then start
    /// from an entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each: Option<String>,
    /// The path of the pod template.
    pub template: String,
    /// Paths of numbers whose product is the number of pods. A number that is missing counts as 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<Vec<String>>,
    /// The label in which a pod carries its set's name. Without it, pods are told apart by their
    /// requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_label: Option<String>,
    /// The path of the set's name. An entry of a mapping is named by its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name_field: Option<String>,
    /// The set's name, where it is always the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FinishedWhen {
    /// The path of a field that holds its state. Without it, the values are types of condition in
    /// its status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// Any one of these means that it has ended.
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KindName {
    /// Such as ray.io/v1.
    pub api_version: String,
    /// Such as RayCluster.
    pub kind: String,
    /// Such as rayclusters.
    pub plural: String,
}

impl WorkloadKind {
    /// The kinds of JobSet, Kubeflow and KubeRay.
    pub fn built_in() -> Vec<Self> {
        let documents = manifest::read("built-in kinds", BUILT_IN.as_bytes())
            .expect("the shipped file is YAML");
        documents
            .iter()
            .map(|document| document.parse().expect("the shipped file describes kinds"))
            .collect()
    }

    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group() == group
    }

    pub(crate) fn check(&self) -> Result<(), FieldError> {
        check_name(&self.api_version, &self.kind, &self.plural)?;
        for (index, link) in self.through.iter().enumerate() {
            check_name(&link.api_version, &link.kind, &link.plural)
                .map_err(|error| error.under(&format!("through[{index}]")))?;
        }
        check_path("suspend", &self.suspend)?;
        if self.pod_sets.is_empty() {
            return Err(FieldError::new(
                "podSets",
                "list at least one, like {template: spec.template}",
            ));
        }
        for (index, set) in self.pod_sets.iter().enumerate() {
            set.check()
                .map_err(|error| error.under(&format!("podSets[{index}]")))?;
        }
        self.finished
            .iter()
            .flat_map(|when| &when.field)
            .try_for_each(|path| check_path("finished.field", path))
    }
}

impl PodSetsAt {
    fn check(&self) -> Result<(), FieldError> {
        check_path("template", &self.template)?;
        self.each
            .iter()
            .try_for_each(|path| check_path("each", path))?;
        self.name_field
            .iter()
            .try_for_each(|path| check_path("nameField", path))?;
        self.count
            .iter()
            .flatten()
            .try_for_each(|path| check_path("count", path))
    }
}

fn check_name(api_version: &str, kind: &str, plural: &str) -> Result<(), FieldError> {
    let word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let custom = |(group, version): (&str, &str)| {
        group.contains('.') && group != crate::GROUP && group.split('.').all(word) && word(version)
    };
    if !api_version.split_once('/').is_some_and(custom) {
        return Err(FieldError::new(
            "apiVersion",
            "write a custom resource's group and version, like ray.io/v1",
        ));
    }
    if !word(kind) {
        return Err(FieldError::new("kind", "write one word, like RayJob"));
    }
    if !word(plural) || plural.contains(char::is_uppercase) {
        return Err(FieldError::new(
            "plural",
            "write one word in lower case, like rayjobs",
        ));
    }
    Ok(())
}

fn check_path(field: &str, path: &str) -> Result<(), FieldError> {
    let step = |step: &str| {
        !step.is_empty()
            && step
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    if path.split('.').all(step) {
        return Ok(());
    }
    Err(FieldError::new(
        field,
        "write field names joined by full stops, like spec.runPolicy.suspend",
    ))
}
