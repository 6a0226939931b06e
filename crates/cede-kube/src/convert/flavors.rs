//! Which GPU model a flavor stands for, and what one of its devices is of a card.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use cede_api::manifest::Document;
use cede_engine::{CardPart, Labels, is_gpu, model_matches};
use regex::Regex;

use super::input::{Input, Object};
use super::notes::Notes;
use super::specs::{ResourceFlavor, ResourceGroup};
use crate::translate::{PRODUCT_LABELS, part_by_labels};

/// The labels in which clouds and administrators name a model, such as GKE's `gke-accelerator`.
static MODEL_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)accelerator|gpu[-_.]?(model|type|name|product|$)").expect("a valid pattern")
});
/// The word of such a label's value that the maker's product name has too.
static MODEL_WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)^([abhlptv]|gb|gh|mi)[0-9]{1,4}[a-z]?$").expect("a valid pattern")
});

#[derive(Default)]
pub(super) struct Flavors<'a> {
    labels: BTreeMap<&'a str, Labels>,
    /// Of the flavors that have GPUs and name their model.
    model_of: BTreeMap<&'a str, String>,
    /// Each in one spelling.
    pub models: BTreeSet<String>,
}

impl<'a> Flavors<'a> {
    pub fn read(input: &'a Input, notes: &mut Notes) -> Self {
        let queues = (input.queues.values()).map(|one| (one.document, &one.spec.resource_groups));
        let cohorts = (input.cohorts.values()).map(|one| (one.document, &one.spec.resource_groups));
        let mut with_gpus = BTreeSet::new();
        for (document, groups) in queues.chain(cohorts) {
            with_gpus.extend(named_with_gpus(groups));
            note_missing(input, document, groups, notes);
        }
        let mut flavors = Self::default();
        for (name, flavor) in &input.flavors {
            let labels = flavor.spec.node_labels.iter();
            let mut labels: Labels = labels
                .map(|(key, one)| (key.clone(), one.0.clone()))
                .collect();
            flavors.labels.insert(name, labels.clone());
            if with_gpus.contains(name) {
                match model(flavor, &labels, notes) {
                    Some((label, model)) => {
                        labels.remove(&label);
                        flavors.name_model(name, model);
                    }
                    None if with_gpus.len() > 1 => {
                        let message = "They name no GPU model, so each account with this flavor gets its GPUs as a total of any model. To keep models apart, add nvidia.com/gpu.product or amd.com/gpu.product-name here and convert again.";
                        notes.add(flavor.document, "spec.nodeLabels", message);
                    }
                    None => {}
                }
            }
            if !labels.is_empty() {
                let labels = Vec::from_iter(labels.iter().map(|(key, one)| format!("{key}={one}")));
                let message = format!(
                    "cede does not keep work to the nodes with {}. Put that in the nodeSelector of the pods that need it.",
                    labels.join(", ")
                );
                notes.add(flavor.document, "spec.nodeLabels", message);
            }
        }
        flavors
    }

    fn name_model(&mut self, flavor: &'a str, model: String) {
        let is_same =
            |known: &&String| model_matches(known, &model) && model_matches(&model, known);
        let model = self.models.iter().find(is_same).cloned().unwrap_or(model);
        self.models.insert(model.clone());
        self.model_of.insert(flavor, model);
    }

    pub fn model(&self, flavor: &str) -> Option<&str> {
        self.model_of.get(flavor).map(String::as_str)
    }

    pub fn part(&self, flavor: &str, resource: &str) -> CardPart {
        let labels = self.labels.get(flavor).cloned().unwrap_or_default();
        part_by_labels(labels, resource)
    }
}

fn named_with_gpus(groups: &[ResourceGroup]) -> impl Iterator<Item = &str> {
    (groups.iter().flat_map(|group| &group.flavors))
        .filter(|flavor| flavor.resources.iter().any(|one| is_gpu(&one.name)))
        .map(|flavor| flavor.name.as_str())
}

fn note_missing(input: &Input, document: &Document, groups: &[ResourceGroup], notes: &mut Notes) {
    for flavor in groups.iter().flat_map(|group| &group.flavors) {
        if !input.flavors.contains_key(flavor.name.as_str()) {
            let message = format!(
                "The ResourceFlavor {} is not in the input, so it is taken as any node and any GPU model. Add it and convert again.",
                flavor.name
            );
            notes.add(document, "spec.resourceGroups", message);
        }
    }
}

/// The label that names the model, and the model.
fn model(
    flavor: &Object<ResourceFlavor>,
    labels: &Labels,
    notes: &mut Notes,
) -> Option<(String, String)> {
    let by_maker = PRODUCT_LABELS.into_iter().find_map(|label| {
        // Slices and replicas count as shares of their card, so they go under its model.
        let card = labels.get(label)?.split("-MIG-").next()?;
        let card = card.trim_end_matches("-SHARED");
        model_matches(card, card).then(|| (label.into(), card.into()))
    });
    by_maker.or_else(|| {
        let mut others = labels.iter().filter(|(key, _)| MODEL_LABEL.is_match(key));
        let (label, model) = others.find_map(|(key, value)| {
            let mut words = value.split(|c: char| !c.is_alphanumeric());
            Some((key, words.find(|word| MODEL_WORD.is_match(word))?.to_uppercase()))
        })?;
        let message = format!(
            "{label} is taken to mean the model {model}. cede reads a node's model only from nvidia.com/gpu.product or amd.com/gpu.product-name, so if `cede capacity` does not show it, write gpus in place of models."
        );
        notes.add(flavor.document, "spec.nodeLabels", message);
        Some((label.clone(), model))
    })
}
