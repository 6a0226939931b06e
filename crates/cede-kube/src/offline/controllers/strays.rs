//! Pods that no owner reference ties to a service, as in a dump written by hand, found by their
//! labels.

use std::collections::BTreeMap;

use cede_api::{FieldError, LabelSelector};
use cede_engine::{Labels, Requirement, Test};
use serde_json::Value;

use super::{field, pairs};
use crate::json::text;
use crate::offline::dump::Dump;
use crate::offline::lineage::Lineage;

#[derive(Default)]
pub(super) struct Strays<'a>(BTreeMap<&'a str, Namespace>);

/// Indexed, so that a selector is tried only on the pods that have its rarest label.
#[derive(Default)]
struct Namespace {
    pods: Vec<Labels>,
    /// Positions in `pods`.
    by_key: BTreeMap<String, Vec<usize>>,
    by_label: BTreeMap<(String, String), Vec<usize>>,
}

impl<'a> Strays<'a> {
    pub fn of(dump: &'a Dump, lineage: &Lineage) -> Self {
        let mut strays = Self::default();
        for pod in dump.entries().filter(|entry| entry.is_unfinished_pod()) {
            let is_stray = lineage.owner(&pod.key).is_none_or(|owner| {
                owner.kind == "ReplicaSet"
                    && dump.get(owner).is_none()
                    && lineage.owner(owner).is_none()
            });
            if is_stray {
                strays
                    .0
                    .entry(&pod.key.namespace)
                    .or_default()
                    .add(&pod.document.value["metadata"]["labels"]);
            }
        }
        strays
    }

    pub fn has_one_for(&self, service: &Value) -> Result<bool, FieldError> {
        let selector: Option<LabelSelector> = field(service, "spec.selector")?;
        let namespace = self.0.get(text(&service["metadata"]["namespace"]));
        let (Some(selector), Some(namespace)) =
            (selector.filter(|selector| !selector.is_empty()), namespace)
        else {
            return Ok(false);
        };
        let candidates = selector
            .requirements()
            .into_iter()
            .filter_map(|one| namespace.candidates(one));
        Ok(
            match candidates.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>())
            {
                Some(lists) => lists
                    .into_iter()
                    .flatten()
                    .any(|position| selector.selects(&namespace.pods[*position])),
                None => namespace.pods.iter().any(|labels| selector.selects(labels)),
            },
        )
    }
}

impl Namespace {
    fn add(&mut self, labels: &Value) {
        let as_text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), String::from)
        };
        let labels: Labels = pairs(labels)
            .map(|(key, value)| (key.clone(), as_text(value)))
            .collect();
        for (key, value) in &labels {
            self.by_key
                .entry(key.clone())
                .or_default()
                .push(self.pods.len());
            self.by_label
                .entry((key.clone(), value.clone()))
                .or_default()
                .push(self.pods.len());
        }
        self.pods.push(labels);
    }

    /// The only pods that can meet a requirement. `None` if a pod without its label can.
    fn candidates(&self, Requirement { key, test }: Requirement) -> Option<Vec<&Vec<usize>>> {
        match test {
            Test::In(values) => Some(
                values
                    .into_iter()
                    .filter_map(|value| self.by_label.get(&(key.clone(), value)))
                    .collect(),
            ),
            Test::Exists => Some(self.by_key.get(&key).into_iter().collect()),
            _ => None,
        }
    }
}
