//! What a pod or a pod template says about where it may run.

use std::sync::Arc;

use cede_api::{FieldError, LabelSelector, from_value, keys, label_is};
use cede_engine::{
    Labels, NODE_NAME, NodeRule, PodShape, PodTerm, Requirement, Span, Spread, TaintEffect, Test,
    Toleration,
};
use serde::Deserialize;
use serde_json::Value;

use super::devices::PodClaim;
use super::meta::{Meta, Scalar, field, items, text, texts};
use super::objects::Objects;
use super::requests::Requests;
use super::selectors::NodeSelector;
use super::volumes::{Claim, Source};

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
    /// The claims that Kubernetes makes for each pod, by the name of the volume.
    own_claims: Vec<(String, Claim)>,
    pub spec: Spec,
    /// The first of its scheduling gates that is not cede's.
    pub other_gate: Option<String>,
    /// Its JSON, if the API server has yet to admit a pod made from it. As text it takes far less
    /// memory.
    pub unadmitted: Option<Arc<str>>,
    affinity: Vec<AffinityTerm>,
    anti_affinity: Vec<AffinityTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    /// In a template, the only node that will do. Taken out of a pod's, where it is no more than
    /// where it runs.
    pub node_name: Scalar,
    pub priority: Option<i32>,
    pub priority_class_name: Scalar,
    pub runtime_class_name: Scalar,
    pub active_deadline_seconds: Option<i64>,
    pub resource_claims: Vec<PodClaim>,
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
        let nodes: Option<NodeSelector> =
            field(pod, &format!("spec.affinity.nodeAffinity.{REQUIRED}"))?;
        let claims = items(&pod["spec"]["volumes"])
            .iter()
            .map(|one| text(&one["persistentVolumeClaim"]["claimName"]));
        let mut gates = items(&pod["spec"]["schedulingGates"])
            .iter()
            .map(|gate| text(&gate["name"]));
        let own_claim = |volume: &Value| {
            let template = volume["ephemeral"].get("volumeClaimTemplate")?;
            Some((text(&volume["name"]).to_owned(), Claim::read(template)))
        };
        Ok(Self {
            own_claims: items(&pod["spec"]["volumes"])
                .iter()
                .filter_map(own_claim)
                .collect(),
            unadmitted: None,
            other_gate: gates.find(|gate| *gate != keys::GATE).map(Into::into),
            meta: Meta::read(pod)?,
            spec: from_value(&pod["spec"], "spec")?,
            requests: Requests::read(pod)?,
            node_terms: nodes.as_ref().map(NodeSelector::terms),
            claims: claims
                .filter(|name| !name.is_empty())
                .map(Into::into)
                .collect(),
            affinity: pod_terms("podAffinity")?.unwrap_or_default(),
            anti_affinity: pod_terms("podAntiAffinity")?.unwrap_or_default(),
        })
    }

    pub fn of_template(template: &Value) -> Result<Self, FieldError> {
        Ok(Self {
            unadmitted: Some(template.to_string().into()),
            ..Self::read(template)?
        })
    }

    /// The JSON that it was read from, if no pod made from it has been admitted.
    pub fn template(&self) -> Option<Value> {
        serde_json::from_str(self.unadmitted.as_ref()?).ok()
    }

    /// Whether the same nodes would do for both, their labels aside.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.requests, &self.node_terms, &self.claims, &self.spec)
            == (
                &other.requests,
                &other.node_terms,
                &other.claims,
                &other.spec,
            )
            && (&self.affinity, &self.anti_affinity, &self.own_claims)
                == (&other.affinity, &other.anti_affinity, &other.own_claims)
    }

    /// The resources that it requests and that a device plugin provides.
    pub fn extended_resources(&self) -> impl Iterator<Item = &String> {
        let is_extended = |name: &&String| {
            name.contains('/')
                && !name.contains("kubernetes.io/")
                && !cede_engine::is_host_port(name)
        };
        self.requests.amounts.keys().filter(is_extended)
    }

    /// Whether it has the toleration that the ExtendedResourceToleration plugin adds for a
    /// resource.
    pub fn tolerates_resource(&self, resource: &str) -> bool {
        self.spec
            .tolerations
            .contains(&WrittenToleration::of_resource(resource))
    }

    pub fn tolerate_resource(&mut self, resource: &str) {
        self.spec
            .tolerations
            .push(WrittenToleration::of_resource(resource));
    }

    /// Why one of its volumes could be had on no node.
    pub fn volume_obstacle(&self, namespace: &str, objects: &Objects) -> Option<String> {
        let of_named = self
            .claims
            .iter()
            .find_map(|claim| objects.volumes.obstacle(namespace, claim));
        of_named.or_else(|| {
            self.own_claims
                .iter()
                .find_map(|(name, claim)| objects.volumes.obstacle_of(name, claim))
        })
    }

    pub fn sources_of_own_claims(&self) -> impl Iterator<Item = Source> {
        self.own_claims.iter().map(|(_, claim)| claim.source())
    }

    pub fn has_terms_across_namespaces(&self) -> bool {
        let reaches_out =
            |term: &AffinityTerm| term.namespace_selector.is_some() || !term.namespaces.is_empty();
        self.affinity
            .iter()
            .chain(&self.anti_affinity)
            .any(reaches_out)
    }

    /// The `priorityClassName` that its author wrote.
    pub fn class(&self) -> Option<&str> {
        let written = self
            .meta
            .annotation(keys::ORIGINAL_CLASS)
            .unwrap_or(&self.spec.priority_class_name.0);
        Some(written).filter(|class| !class.is_empty() && *class != keys::NATIVE_CLASS)
    }

    pub fn is_critical(&self) -> bool {
        self.spec
            .priority
            .is_some_and(|value| value >= cede_engine::SYSTEM_PRIORITY)
            || super::is_system_class(&self.spec.priority_class_name.0)
    }

    pub fn grace(&self) -> Span {
        Span::secs(
            self.spec
                .termination_grace_period_seconds
                .unwrap_or(DEFAULT_GRACE_SECONDS)
                .max(0),
        )
    }

    /// Whether a change to a namespace's labels can change its shape.
    pub fn selects_namespaces(&self) -> bool {
        let by_label = |term: &AffinityTerm| {
            term.namespace_selector
                .as_ref()
                .is_some_and(|by| !by.is_empty())
        };
        self.affinity
            .iter()
            .chain(&self.anti_affinity)
            .any(by_label)
    }

    pub fn shape(&self, namespace: &str, objects: &Objects) -> PodShape {
        let terms = |written: &[AffinityTerm]| -> Vec<PodTerm> {
            written
                .iter()
                .map(|term| term.resolve(namespace, &self.meta.labels, objects))
                .collect()
        };
        let constraints = self.spec.topology_spread_constraints.iter();
        let required =
            constraints.filter(|constraint| constraint.when_unsatisfiable != "ScheduleAnyway");
        let volumes = self
            .claims
            .iter()
            .filter_map(|claim| objects.volumes.rule(namespace, claim));
        let own_volumes = self
            .own_claims
            .iter()
            .filter_map(|(name, claim)| objects.volumes.rule_of(name, claim));
        PodShape {
            requests: self.requests.amounts.clone(),
            namespace: namespace.into(),
            labels: self.meta.labels.clone(),
            node_rules: self
                .node_rules()
                .chain(volumes)
                .chain(own_volumes)
                .collect(),
            tolerations: self
                .spec
                .tolerations
                .iter()
                .filter_map(WrittenToleration::resolve)
                .collect(),
            affinity: terms(&self.affinity),
            anti_affinity: terms(&self.anti_affinity),
            spread: required
                .map(|constraint| constraint.resolve(namespace, &self.meta.labels))
                .collect(),
        }
    }

    fn node_rules(&self) -> impl Iterator<Item = NodeRule> {
        let named = Some(&self.spec.node_name.0).filter(|node| !node.is_empty());
        let selected = self
            .spec
            .node_selector
            .iter()
            .map(|(key, value)| label_is(key, value))
            .collect();
        let rules = [
            (
                "nodeName",
                named.map(|node| vec![vec![label_is(NODE_NAME, node)]]),
            ),
            ("nodeSelector", Some(vec![selected])),
            ("node affinity", self.node_terms.clone()),
        ];
        rules.into_iter().filter_map(|(source, terms)| {
            let terms = terms.filter(|terms| !terms.iter().any(Vec::is_empty))?;
            Some(NodeRule {
                source: source.into(),
                terms,
            })
        })
    }
}

impl WrittenToleration {
    fn of_resource(resource: &str) -> Self {
        Self {
            key: resource.into(),
            operator: "Exists".into(),
            value: Scalar::default(),
            effect: "NoSchedule".into(),
        }
    }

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
        let unlike = self
            .mismatch_label_keys
            .iter()
            .filter_map(|key| own.get_key_value(key));
        selector.extend(unlike.map(|(key, value)| Requirement {
            key: key.clone(),
            test: Test::NotIn(vec![value.clone()]),
        }));
        let namespaces = match &self.namespace_selector {
            Some(by_label) if by_label.is_empty() => None,
            Some(by_label) => {
                let selected = objects
                    .namespaces
                    .iter()
                    .filter(|(_, labels)| by_label.selects(labels));
                Some(
                    selected
                        .map(|(name, _)| name)
                        .chain(&self.namespaces)
                        .cloned()
                        .collect(),
                )
            }
            None if self.namespaces.is_empty() => Some(vec![own_namespace.into()]),
            None => Some(self.namespaces.clone()),
        };
        PodTerm {
            topology_key: self.topology_key.clone(),
            namespaces,
            selector,
        }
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
fn pod_selector(
    selector: Option<&LabelSelector>,
    same_keys: &[String],
    own: &Labels,
) -> Vec<Requirement> {
    let Some(selector) = selector else {
        return vec![Requirement {
            key: String::new(),
            test: Test::In(Vec::new()),
        }];
    };
    let alike = same_keys
        .iter()
        .filter_map(|key| Some(label_is(key, own.get(key)?)));
    selector.requirements().into_iter().chain(alike).collect()
}
