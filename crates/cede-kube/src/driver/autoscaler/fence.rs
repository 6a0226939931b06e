//! Keeps placeholders out of room that their workloads would not be given, where they would ask for
//! nothing.
//!
//! A rule about nodes' names would be simpler, but Karpenter passes over a pod that has one. So
//! such a node gets a *fence*: an idle pod with no requests, which placeholders have anti-affinity
//! to.

use cede_engine::{PodShape, Toleration, Workload, WorkloadId};
use serde_json::{Value, json};

use super::placeholder::{SAFE_TO_EVICT, digest, idle_pod};
use crate::translate::{ASKS_FOR_NODES, FENCE, Key};

/// Label on a fence: a digest of whom its node's free room is for.
const KEPT_FOR: &str = "cede.dev/room-kept-for";

/// Whom a node's free room is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum KeptFor {
    Workload(WorkloadId),
    Project(String),
    Nobody,
}

impl KeptFor {
    pub fn lets_in(&self, workload: &Workload) -> bool {
        Self::all_that_let_in(workload).contains(self)
    }

    fn all_that_let_in(workload: &Workload) -> [Self; 2] {
        [
            Self::Workload(workload.id.clone()),
            Self::Project(workload.project.clone()),
        ]
    }

    fn label(&self) -> String {
        digest(&format!("{self:?}"))
    }
}

pub(super) fn key(node: &str, kept_for: &KeptFor, namespace: &str) -> Key {
    let name = format!("cede-fence-{}", digest(&format!("{node} {kept_for:?}")));
    Key::new("", "Pod", namespace, &name)
}

pub(super) fn pod(node: &str, kept_for: &KeptFor, namespace: &str, image: &str) -> Value {
    let tolerates_all = PodShape {
        tolerations: vec![Toleration::default()],
        ..PodShape::default()
    };
    let mut spec = idle_pod(&tolerates_all, image);
    spec["nodeName"] = json!(node);
    let metadata = json!({
        "namespace": namespace, "name": key(node, kept_for, namespace).name,
        "labels": {ASKS_FOR_NODES: FENCE, KEPT_FOR: kept_for.label()}, "annotations": {SAFE_TO_EVICT: "true"},
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// The term of anti-affinity for a workload's placeholders.
pub(super) fn repelling(workload: &Workload) -> Value {
    let own = KeptFor::all_that_let_in(workload).map(|kept_for| kept_for.label());
    let others = json!([{"key": KEPT_FOR, "operator": "Exists"}, {"key": KEPT_FOR, "operator": "NotIn", "values": own}]);
    json!({"labelSelector": {"matchExpressions": others}, "topologyKey": "kubernetes.io/hostname"})
}
