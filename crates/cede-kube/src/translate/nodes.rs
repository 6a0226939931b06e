//! Nodes: their room, their cards, and what keeps pods off them.

use cede_api::{FieldError, parse_time};
use cede_engine::{
    BadCard, Fact, Node, PODS, PodShape, Resources, Taint, TaintEffect, Time, is_gpu,
};
use serde_json::Value;

use super::blueprint::taint_effect;
use super::meta::{Meta, field, items, text};
use super::parts::device_bytes;
use super::requests::{Amounts, amount};

/// What a kubelet allows unless it says otherwise. Only a hand-written Node leaves it out.
const DEFAULT_PODS: u64 = 110;
pub(super) const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// An administrator's word that the machine is off.
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// The labels in which the makers name a node's GPU model.
pub(crate) const PRODUCT_LABELS: [&str; 3] = [
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "nvidia.com/gpu.product",
];

/// The annotations by which a node is kept from Cluster Autoscaler and from Karpenter.
pub(crate) const KEEPING: [&str; 2] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
];
/// Annotation on a node: which of [`KEEPING`] cede added, so that it removes none of an
/// administrator's.
pub(crate) const KEPT_BY_CEDE: &str = "cede.dev/kept-by";

/// What cede needs to know of a node and the engine does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NodeFacts {
    pub taints: Vec<Taint>,
    /// The label that names its GPU model, and that name.
    pub product: Option<(&'static str, String)>,
    /// The annotations of [`KEEPING`] that the node has, and those of them that cede added.
    pub keeping: Vec<&'static str>,
    pub kept_by_cede: Vec<&'static str>,
}

impl NodeFacts {
    pub(crate) fn of(node: &Value) -> Self {
        let (labels, annotations) = (
            &node["metadata"]["labels"],
            &node["metadata"]["annotations"],
        );
        Self {
            taints: taints(node),
            product: PRODUCT_LABELS
                .into_iter()
                .find_map(|label| Some((label, labels[label].as_str()?.into()))),
            keeping: KEEPING
                .into_iter()
                .filter(|key| annotations[key] == "true")
                .collect(),
            kept_by_cede: KEEPING
                .into_iter()
                .filter(|key| text(&annotations[KEPT_BY_CEDE]).contains(key))
                .collect(),
        }
    }

    pub(crate) fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether it is cordoned or down.
    pub(crate) fn is_closed(&self) -> bool {
        [UNSCHEDULABLE, UNREACHABLE, NOT_READY]
            .into_iter()
            .any(|key| self.has_taint(key))
    }

    /// Whether a taint keeps such a pod off.
    pub(crate) fn bars(&self, pod: &PodShape) -> bool {
        self.taints.iter().any(|taint| {
            !pod.tolerations
                .iter()
                .any(|toleration| toleration.tolerates(taint))
        })
    }
}

fn resources(node: &Value, path: &str) -> Result<Resources, FieldError> {
    let written: Amounts = field(node, path)?.unwrap_or_default();
    let read = |(name, quantity): (String, _)| match amount(&name, &quantity) {
        Ok(amount) => Ok((name, amount)),
        Err(error) => Err(FieldError::new(name, error).under(path)),
    };
    written.into_iter().map(read).collect()
}

pub(super) fn read(node: &Value) -> Result<Node, FieldError> {
    let Meta { labels, handle, .. } = Meta::read(node)?;
    let capacity = resources(node, "status.capacity")?;
    let mut allocatable = resources(node, "status.allocatable")?;
    if allocatable.is_empty() {
        allocatable.clone_from(&capacity);
    }
    allocatable.entry(PODS.into()).or_insert(DEFAULT_PODS);
    let missing = |(name, count): (String, u64)| {
        let usable = allocatable.get(&name).copied().unwrap_or(0);
        (name, count.saturating_sub(usable))
    };
    let mut read = Node {
        name: handle.key.name,
        taints: taints(node),
        unhealthy: capacity
            .into_iter()
            .filter(|(name, _)| is_gpu(name))
            .map(missing)
            .filter(|(_, count)| *count > 0)
            .collect(),
        gpu_model: PRODUCT_LABELS
            .iter()
            .find_map(|key| labels.get(*key))
            .cloned(),
        gpu_memory: Resources::new(),
        bad_cards: labels.iter().filter_map(bad_card).collect(),
        allocatable,
        labels,
    };
    let resources = read.allocatable.iter().chain(&read.unhealthy);
    read.gpu_memory = resources
        .filter(|(name, count)| is_gpu(name) && **count > 0)
        .filter_map(|(name, _)| Some((name.clone(), device_bytes(&read, name)?)))
        .collect();
    Ok(read)
}

/// A cordon and a node that is not ready count as their taints, whether or not a controller has
/// added those yet.
fn taints(node: &Value) -> Vec<Taint> {
    let taint = |key: &str, value: &str, effect| Taint {
        key: key.into(),
        value: value.into(),
        effect,
    };
    let written = items(&node["spec"]["taints"]).iter();
    let mut taints: Vec<_> = written
        .filter_map(|one| {
            Some(taint(
                text(&one["key"]),
                text(&one["value"]),
                taint_effect(text(&one["effect"]))?,
            ))
        })
        .collect();
    let unready = items(&node["status"]["conditions"])
        .iter()
        .any(|one| one["type"] == "Ready" && one["status"] != "True" && one["status"] != true);
    let implied = [
        (UNSCHEDULABLE, node["spec"]["unschedulable"] == true),
        (NOT_READY, unready),
    ];
    taints.extend(
        implied
            .into_iter()
            .filter(|(_, holds)| *holds)
            .map(|(key, _)| taint(key, "", TaintEffect::NoSchedule)),
    );
    // Every pod tolerates these for five minutes, which is no reason to send it there.
    let evicting = taints
        .iter()
        .filter(|one| [UNREACHABLE, NOT_READY].contains(&one.key.as_str()));
    let closing: Vec<_> = evicting
        .map(|one| taint(&one.key, "", TaintEffect::NoSchedule))
        .collect();
    taints.extend(closing);
    taints.sort();
    taints.dedup();
    taints
}

/// Since when Kubernetes has been counting down to evict the node's pods. A fenced node needs no
/// countdown.
pub(super) fn failing_since(node: &Value) -> Option<Time> {
    if items(&node["spec"]["taints"])
        .iter()
        .any(|taint| taint["key"] == OUT_OF_SERVICE)
    {
        return Some(Fact::FENCED);
    }
    let evicts = |taint: &&Value| {
        taint["effect"] == "NoExecute" && [UNREACHABLE, NOT_READY].contains(&text(&taint["key"]))
    };
    items(&node["spec"]["taints"])
        .iter()
        .filter(evicts)
        .filter_map(|taint| parse_time(text(&taint["timeAdded"])).ok())
        .min()
}

fn bad_card((key, state): (&String, &String)) -> Option<BadCard> {
    let id = key
        .strip_prefix("metricsexporter.amd.com.gpu.")?
        .strip_suffix(".state")?;
    (state == "unhealthy").then(|| BadCard {
        id: id.into(),
        failed: false,
        why: "its exporter calls it unhealthy".into(),
        holder: None,
    })
}
