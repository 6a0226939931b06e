//! Which nodes can reach a pod's volumes.

use cede_api::label_is;
use std::collections::{BTreeMap, BTreeSet};

use cede_api::FieldError;
use cede_engine::{NODE_NAME, NodeRule, Requirement, Test};
use serde_json::Value;

use super::meta::{Key, Meta, field, text};
use super::selectors::NodeSelector;

/// Labels by which a volume without node affinity is confined. Several values are joined by `__`.
const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];

#[derive(Default)]
pub(super) struct Volumes {
    pub claims: BTreeMap<Key, Claim>,
    /// The node terms of each PersistentVolume that has any.
    pub reach: BTreeMap<String, Vec<Vec<Requirement>>>,
    /// The StorageClasses that make a volume only once a pod has a node.
    pub late_classes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    /// Empty until it is bound.
    pub volume: String,
    /// The node for which its volume is being provisioned.
    selected_node: String,
    class: String,
}

impl Claim {
    pub fn read(claim: &Value) -> Self {
        Self {
            volume: text(&claim["spec"]["volumeName"]).into(),
            class: text(&claim["spec"]["storageClassName"]).into(),
            selected_node: text(&claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"]).into(),
        }
    }

    pub fn key(namespace: &str, name: &str) -> Key {
        Key::new("", "PersistentVolumeClaim", namespace, name)
    }
}

/// `None` for a volume that every node can reach.
pub(super) fn read_reach(volume: &Value) -> Result<Option<Vec<Vec<Requirement>>>, FieldError> {
    if let Some(selector) = field::<NodeSelector>(volume, "spec.nodeAffinity.required")? {
        return Ok(Some(selector.terms()));
    }
    let zones = Meta::read(volume)?.labels.into_iter().filter(|(key, _)| ZONE_LABELS.contains(&key.as_str()));
    let term: Vec<_> = zones
        .map(|(key, zones)| Requirement { key, test: Test::In(zones.split("__").map(Into::into).collect()) })
        .collect();
    Ok((!term.is_empty()).then(|| vec![term]))
}

impl Volumes {
    /// Why no pod that mounts the claim could be bound to any node.
    pub fn obstacle(&self, namespace: &str, name: &str) -> Option<String> {
        match self.claims.get(&Claim::key(namespace, name)) {
            None => Some(format!("its PersistentVolumeClaim {name} does not exist; create it.")),
            Some(claim) if claim.volume.is_empty() && !self.late_classes.contains(&claim.class) => {
                Some(format!("its PersistentVolumeClaim {name} has no volume yet; see the claim's events."))
            }
            Some(_) => None,
        }
    }

    pub fn rule(&self, namespace: &str, name: &str) -> Option<NodeRule> {
        let claim = self.claims.get(&Claim::key(namespace, name))?;
        let terms = if claim.volume.is_empty() && !claim.selected_node.is_empty() {
            vec![vec![label_is(NODE_NAME, &claim.selected_node)]]
        } else {
            self.reach.get(&claim.volume)?.clone()
        };
        Some(NodeRule { source: format!("volume {name}"), terms })
    }
}
