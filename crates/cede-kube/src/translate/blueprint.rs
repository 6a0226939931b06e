//! What a pod or a pod template says about where it may run.

use cede_api::{FieldError, LabelSelector, from_value, keys, label_is};
use cede_engine::{
    Labels, NODE_NAME, NodeRule, PodShape, PodTerm, Requirement, Span, Spread, TaintEffect, Test, Toleration,
};
use serde::Deserialize;
use serde_json::Value;

use super::meta::{Meta, Scalar, field, items, text, texts};
use super::objects::Objects;
use super::requests::Requests;
use super::selectors::NodeSelector;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Blueprint {
    pub meta: Meta,
    pub requests: Requests,
    /// The terms of its required node affinity.
    pub node_terms: Option<Vec<Vec<Requirement>>>,
    /// The PersistentVolumeClaims that it mounts.
    pub claims: Vec<String>,
    pub spec: Spec,
    affinity: Vec<AffinityTerm>,
    anti_affinity: Vec<AffinityTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    /// In a template, the only node that will do. Taken out of a pod's, where it is no more than where it runs.
    pub node_name: Scalar,
    pub priority: Option<i32>,
    pub priority_class_name: Scalar,
    termination_grace_period_seconds: Option<i64>,
    #[serde(deserialize_with = "texts")]
    node_selector: Labels,
    tolerations: Vec<WrittenToleration>,
    topology_spread_constraints: Vec<SpreadConstraint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct WrittenToleration {
    key: String,
    operator: String,
    value: Scalar,
    effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AffinityTerm {
    topology_key: String,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<String>,
    mismatch_label_keys: Vec<String>,
    namespaces: Vec<String>,
    namespace_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SpreadConstraint {
    topology_key: String,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<String>,
    max_skew: u32,
    min_domains: u32,
    when_unsatisfiable: String,
    node_affinity_policy: String,
    node_taints_policy: String,
}

impl Blueprint {
    pub fn read(pod: &Value) -> Result<Self, FieldError> {
        let pod_terms = |kind: &str| field(pod, &format!("spec.affinity.{kind}.{REQUIRED}"));
        let nodes: Option<NodeSelector> = field(pod, &format!("spec.affinity.nodeAffinity.{REQUIRED}"))?;
        let claims = items(&pod["spec"]["volumes"]).iter().map(|one| text(&one["persistentVolumeClaim"]["claimName"]));
        Ok(Self {
            meta: Meta::read(pod)?,
            spec: from_value(&pod["spec"], "spec")?,
            requests: Requests::read(pod)?,
            node_terms: nodes.as_ref().map(NodeSelector::terms),
            claims: claims.filter(|name| !name.is_empty()).map(Into::into).collect(),
            affinity: pod_terms("podAffinity")?.unwrap_or_default(),
            anti_affinity: pod_terms("podAntiAffinity")?.unwrap_or_default(),
        })
    }

    /// The `priorityClassName` that its author wrote.
    pub fn class(&self) -> Option<&str> {
        let written = self.meta.annotation(keys::ORIGINAL_CLASS).unwrap_or(&self.spec.priority_class_name.0);
        Some(written).filter(|class| !class.is_empty() && *class != keys::NATIVE_CLASS)
    }

    pub fn is_critical(&self) -> bool {
        self.spec.priority.is_some_and(|value| value >= cede_engine::SYSTEM_PRIORITY)
            || super::is_system_class(&self.spec.priority_class_name.0)
    }

    pub fn grace(&self) -> Span {
        Span::secs(self.spec.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS).max(0))
    }

    /// Whether a change to a namespace's labels can change its shape.
    pub fn selects_namespaces(&self) -> bool {
        let by_label = |term: &AffinityTerm| term.namespace_selector.as_ref().is_some_and(|by| !by.is_empty());
        self.affinity.iter().chain(&self.anti_affinity).any(by_label)
    }

    pub fn shape(&self, namespace: &str, objects: &Objects) -> PodShape {
        let terms = |written: &[AffinityTerm]| -> Vec<PodTerm> {
            written.iter().map(|term| term.resolve(namespace, &self.meta.labels, objects)).collect()
        };
        let constraints = self.spec.topology_spread_constraints.iter();
        let required = constraints.filter(|constraint| constraint.when_unsatisfiable != "ScheduleAnyway");
        let volumes = self.claims.iter().filter_map(|claim| objects.volumes.rule(namespace, claim));
        PodShape {
            requests: self.requests.amounts.clone(),
            namespace: namespace.into(),
            labels: self.meta.labels.clone(),
            node_rules: self.node_rules().chain(volumes).collect(),
            tolerations: self.spec.tolerations.iter().filter_map(WrittenToleration::resolve).collect(),
            affinity: terms(&self.affinity),
            anti_affinity: terms(&self.anti_affinity),
            spread: required.map(|constraint| constraint.resolve(namespace, &self.meta.labels)).collect(),
        }
    }

    fn node_rules(&self) -> impl Iterator<Item = NodeRule> {
        let named = Some(&self.spec.node_name.0).filter(|node| !node.is_empty());
        let selected = self.spec.node_selector.iter().map(|(key, value)| label_is(key, value)).collect();
        let rules = [
            ("nodeName", named.map(|node| vec![vec![label_is(NODE_NAME, node)]])),
            ("nodeSelector", Some(vec![selected])),
            ("node affinity", self.node_terms.clone()),
        ];
        rules.into_iter().filter_map(|(source, terms)| {
            let terms = terms.filter(|terms| !terms.iter().any(Vec::is_empty))?;
            Some(NodeRule { source: source.into(), terms })
        })
    }
}

impl WrittenToleration {
    fn resolve(&self) -> Option<Toleration> {
        let effect = match self.effect.as_str() {
            "" => None,
            effect => Some(taint_effect(effect)?),
        };
        Some(Toleration {
            key: Some(self.key.clone()).filter(|key| !key.is_empty()),
            value: (self.operator != "Exists").then(|| self.value.0.clone()),
            effect,
        })
    }
}

/// `None` for an effect that keeps no pod off.
pub(super) fn taint_effect(written: &str) -> Option<TaintEffect> {
    match written {
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => None,
    }
}

impl AffinityTerm {
    fn resolve(&self, own_namespace: &str, own: &Labels, objects: &Objects) -> PodTerm {
        let mut selector = pod_selector(self.label_selector.as_ref(), &self.match_label_keys, own);
        let unlike = self.mismatch_label_keys.iter().filter_map(|key| own.get_key_value(key));
        selector.extend(
            unlike.map(|(key, value)| Requirement { key: key.clone(), test: Test::NotIn(vec![value.clone()]) }),
        );
        let namespaces = match &self.namespace_selector {
            Some(by_label) if by_label.is_empty() => None,
            Some(by_label) => {
                let selected = objects.namespaces.iter().filter(|(_, labels)| by_label.selects(labels));
                Some(selected.map(|(name, _)| name).chain(&self.namespaces).cloned().collect())
            }
            None if self.namespaces.is_empty() => Some(vec![own_namespace.into()]),
            None => Some(self.namespaces.clone()),
        };
        PodTerm { topology_key: self.topology_key.clone(), namespaces, selector }
    }
}

impl SpreadConstraint {
    fn resolve(&self, namespace: &str, own: &Labels) -> Spread {
        Spread {
            term: PodTerm {
                topology_key: self.topology_key.clone(),
                namespaces: Some(vec![namespace.into()]),
                selector: pod_selector(self.label_selector.as_ref(), &self.match_label_keys, own),
            },
            max_skew: self.max_skew.max(1),
            min_domains: self.min_domains.max(1),
            honour_node_rules: self.node_affinity_policy != "Ignore",
            honour_taints: self.node_taints_policy == "Honor",
        }
    }
}

/// A missing selector picks no pod, and an empty one picks all.
fn pod_selector(selector: Option<&LabelSelector>, same_keys: &[String], own: &Labels) -> Vec<Requirement> {
    let Some(selector) = selector else {
        return vec![Requirement { key: String::new(), test: Test::In(Vec::new()) }];
    };
    let alike = same_keys.iter().filter_map(|key| Some(label_is(key, own.get(key)?)));
    selector.requirements().into_iter().chain(alike).collect()
}
