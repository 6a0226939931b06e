//! Pods that need the same nodes as a waiter's, and that an autoscaler can see: not gated, and not
//! pinned.

use std::hash::{DefaultHasher, Hash, Hasher};

use cede_api::keys;
use cede_api::parts::{amd_partition, mig_slice};
use cede_engine::{
    NODE_NAME, PodSet, PodShape, PodTerm, Requirement, Test, Toleration, Workload, WorkloadId,
    host_port_in, model_matches,
};
use serde_json::{Value, json};

use super::fence;
use crate::json::{container_resources, list};
use crate::kinds::Kind;
use crate::translate::{AMD_PROFILE_LABELS, ASKS_FOR_NODES, Cluster, Key, is_claimed};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// Label on a placeholder: the number of the pod set that it stands for.
const SET: &str = "cede.dev/asks-for-set";
pub(super) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// Cluster Autoscaler adds all the nodes of such a request, or none.
const ALL_AT_ONCE: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
/// Several rules multiply their alternatives.
const MOST_NODE_TERMS: usize = 256;

/// One of the objects by which a workload asks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Pod {
        set: usize,
        number: u32,
    },
    /// It is created with its request.
    Template,
    Request,
}

pub(super) struct Placeholders {
    namespace: String,
    workload: WorkloadId,
    /// The same for the same workload and shapes, so that a new leader finds what an earlier one
    /// made.
    name: String,
    /// By pod set.
    specs: Vec<Value>,
}

impl Placeholders {
    /// `None` if no new node could be of use, or if cede cannot say which would be.
    pub fn new(
        workload: &Workload,
        models: &[String],
        cluster: &Cluster,
        namespace: &str,
        image: &str,
    ) -> Option<Self> {
        let sets: Vec<_> = workload
            .pod_sets
            .iter()
            .map(|set| (set.count, &set.shape))
            .collect();
        let name = format!(
            "cede-{}",
            digest(&format!("{} {sets:?} {models:?} {image}", workload.id))
        );
        let mut specs = Vec::new();
        for (set, pods) in workload.pod_sets.iter().enumerate() {
            let mut spec = idle_pod(&pods.shape, image);
            let terms = node_terms(&pods.shape, models, cluster)?;
            if !terms.iter().any(Vec::is_empty) {
                let term = |term: &Vec<Requirement>| json!({"matchExpressions": term.iter().map(expression).collect::<Vec<_>>()});
                spec["affinity"]["nodeAffinity"][REQUIRED] =
                    json!({"nodeSelectorTerms": terms.iter().map(term).collect::<Vec<_>>()});
            }
            add_pod_rules(&mut spec, workload, set, &name);
            specs.push(spec);
        }
        Some(Self {
            namespace: namespace.into(),
            workload: workload.id.clone(),
            name,
            specs,
        })
    }

    fn metadata(&self, name: &str) -> Value {
        json!({
            "namespace": self.namespace, "name": name,
            "labels": {ASKS_FOR_NODES: self.name}, "annotations": {keys::WORKLOAD: self.workload},
        })
    }

    /// The objects that ask for so many pods of each set.
    pub fn parts(&self, counts: &[u32], by_request: bool) -> Vec<(Key, Part)> {
        let mut parts = Vec::new();
        if by_request {
            let objects = self.provisioning_request(counts);
            parts.extend(
                objects
                    .iter()
                    .map(|object| (Key::of(object), Part::Template)),
            );
            if let Some((_, last)) = parts.last_mut() {
                *last = Part::Request;
            }
            return parts;
        }
        for (set, count) in counts.iter().enumerate() {
            for number in 0..*count {
                let key = Key::new("", "Pod", &self.namespace, &self.pod_name(set, number));
                parts.push((key, Part::Pod { set, number }));
            }
        }
        parts
    }

    fn pod_name(&self, set: usize, number: u32) -> String {
        format!("{}-{set}-{number}", self.name)
    }

    pub fn pod(&self, set: usize, number: u32) -> Value {
        let mut metadata = self.metadata(&self.pod_name(set, number));
        metadata["labels"][SET] = json!(set.to_string());
        // An empty node may be removed under a placeholder that its workload no longer needs.
        metadata["annotations"][SAFE_TO_EVICT] = json!("true");
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.specs[set]})
    }

    /// A PodTemplate for each set, and last the request that names them.
    pub fn provisioning_request(&self, counts: &[u32]) -> Vec<Value> {
        let (mut objects, mut pod_sets) = (Vec::new(), Vec::new());
        for (set, count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let (name, pod) = (format!("{}-{set}", self.name), self.pod(set, 0));
            let template =
                json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
            objects.push(json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": self.metadata(&name), "template": template}));
            pod_sets.push(json!({"podTemplateRef": {"name": name}, "count": count}));
        }
        let kind = Kind::provisioning_request();
        objects.push(json!({
            "apiVersion": kind.api_version, "kind": kind.name, "metadata": self.metadata(&self.name),
            "spec": {"provisioningClassName": ALL_AT_ONCE, "podSets": pod_sets},
        }));
        objects
    }
}

/// Any text as a part of a name, or as a label's value.
pub(super) fn digest(text: &str) -> String {
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

/// Gives a set's placeholders its rules between pods. A rule about the workload's own pods becomes
/// the same rule between its placeholders, whose label has the value `name`.
fn add_pod_rules(spec: &mut Value, workload: &Workload, set: usize, name: &str) {
    let shape = &workload.pod_sets[set].shape;
    let among_own = |term: &PodTerm| {
        let picks =
            |(_, set): &(usize, &PodSet)| term.selects(&set.shape.namespace, &set.shape.labels);
        let sets: Vec<_> = workload
            .pod_sets
            .iter()
            .enumerate()
            .filter(picks)
            .map(|(at, _)| at.to_string())
            .collect();
        let of_sets = json!({"key": SET, "operator": "In", "values": sets});
        let selector =
            json!({"matchLabels": {ASKS_FOR_NODES: name}, "matchExpressions": [of_sets]});
        (!sets.is_empty())
            .then(|| json!({"labelSelector": selector, "topologyKey": term.topology_key}))
    };
    let mut together: Vec<_> = shape
        .affinity
        .iter()
        .filter_map(|term| among_own(term).or_else(|| as_written(term)))
        .collect();
    if let Some(key) = &workload.declared.topology {
        together.push(
            json!({"labelSelector": {"matchLabels": {ASKS_FOR_NODES: name}}, "topologyKey": key}),
        );
    }
    // A replica must also keep away from the others that run already.
    let mut apart: Vec<_> = shape
        .anti_affinity
        .iter()
        .flat_map(|term| [among_own(term), as_written(term)])
        .flatten()
        .collect();
    apart.push(fence::repelling(workload));
    for (rule, terms) in [("podAffinity", together), ("podAntiAffinity", apart)] {
        if !terms.is_empty() {
            spec["affinity"][rule][REQUIRED] = json!(terms);
        }
    }
    for spread in &shape.spread {
        let Some(mut constraint) = among_own(&spread.term) else {
            continue;
        };
        (constraint["maxSkew"], constraint["minDomains"]) =
            (json!(spread.max_skew), json!(spread.min_domains));
        constraint["whenUnsatisfiable"] = json!("DoNotSchedule");
        list(&mut spec["topologySpreadConstraints"]).push(constraint);
    }
}

/// `None` for a term that picks no pod.
fn as_written(term: &PodTerm) -> Option<Value> {
    if term.selector.iter().any(|one| one.key.is_empty())
        || term.namespaces.as_ref().is_some_and(Vec::is_empty)
    {
        return None;
    }
    Some(json!({
        "labelSelector": {"matchExpressions": term.selector.iter().map(expression).collect::<Vec<_>>()},
        "topologyKey": term.topology_key,
        "namespaces": term.namespaces, "namespaceSelector": term.namespaces.is_none().then(|| json!({})),
    }))
}

/// A pod that does nothing with these requests and tolerations. Without a host port, every level of
/// Pod Security admits it.
pub(super) fn idle_pod(shape: &PodShape, image: &str) -> Value {
    let toleration = |one: &Toleration| {
        let operator = if one.value.is_some() {
            "Equal"
        } else {
            "Exists"
        };
        json!({"key": one.key, "operator": operator, "value": one.value, "effect": one.effect.map(|effect| format!("{effect:?}"))})
    };
    let port = |(protocol, port): (&str, u16)| json!({"protocol": protocol, "containerPort": port, "hostPort": port});
    let ports: Vec<_> = shape
        .requests
        .keys()
        .filter_map(|resource| host_port_in(resource))
        .map(port)
        .collect();
    let container = json!({
        "name": "placeholder", "image": image, "ports": ports, "resources": container_resources(&shape.requests),
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    json!({
        "containers": [container], "priorityClassName": keys::PLACEHOLDER_CLASS,
        "tolerations": shape.tolerations.iter().map(toleration).collect::<Vec<_>>(),
        "automountServiceAccountToken": false, "enableServiceLinks": false,
        // With no grace, its room would look free before its kubelet gave back the cards.
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
    })
}

/// All of a pod's rules about nodes as one list of alternatives.
fn node_terms(
    shape: &PodShape,
    models: &[String],
    cluster: &Cluster,
) -> Option<Vec<Vec<Requirement>>> {
    // A placeholder claims no devices, so the node that it brings might have none.
    if shape.requests.keys().any(|resource| is_claimed(resource)) {
        return None;
    }
    let mut rules: Vec<_> = shape
        .node_rules
        .iter()
        .map(|rule| rule.terms.clone())
        .collect();
    // Every node with a resource such as `nvidia.com/mig-1g.10gb` has the profile in its name.
    let is_requested = |model: &String| {
        let mut names = (shape.requests.keys()).filter_map(|name| name.split_once('/'));
        let is_profile = mig_slice("", model).or(amd_partition("", model)).is_some();
        is_profile && names.any(|(_, name)| model_matches(model, name))
    };
    let is_settled = models.is_empty() || models.iter().any(is_requested);
    if !is_settled && cede_engine::gpus_in(&shape.requests) > 0 {
        // A model's name is only part of a label's value, so the whole is taken from the nodes that
        // there are.
        let products = cluster.products.keys();
        let accepted = products
            .filter(|(_, product)| models.iter().any(|model| model_matches(model, product)));
        let accepted: std::collections::BTreeSet<_> = accepted
            .map(|(label, product)| vec![cede_api::label_is(label, product)])
            .collect();
        if !accepted.is_empty() || rules.is_empty() {
            let partitions = models
                .iter()
                .filter_map(|model| amd_partition("", model)?.profile);
            let labelled =
                |profile: String| vec![cede_api::label_is(AMD_PROFILE_LABELS[0], &profile)];
            rules.push(
                accepted
                    .into_iter()
                    .chain(partitions.map(labelled))
                    .collect(),
            );
        }
    }
    let mut terms = vec![Vec::new()];
    for rule in rules {
        // No new node has a name that a pod asks for.
        let open = rule.iter().filter(|term| {
            !term
                .iter()
                .any(|one| one.key == NODE_NAME && matches!(one.test, Test::In(_)))
        });
        let by_labels = |term: &Vec<Requirement>| {
            term.iter()
                .filter(|one| one.key != NODE_NAME)
                .cloned()
                .collect::<Vec<_>>()
        };
        terms = open
            .map(by_labels)
            .flat_map(|more| terms.iter().map(move |term| [&term[..], &more].concat()))
            .collect();
        if terms.is_empty() || terms.len() > MOST_NODE_TERMS {
            return None;
        }
    }
    Some(terms)
}

fn expression(Requirement { key, test }: &Requirement) -> Value {
    let (operator, values) = match test {
        Test::In(values) => ("In", values.clone()),
        Test::NotIn(values) => ("NotIn", values.clone()),
        Test::Exists => ("Exists", Vec::new()),
        Test::DoesNotExist => ("DoesNotExist", Vec::new()),
        Test::GreaterThan(bound) => ("Gt", vec![bound.to_string()]),
        Test::LessThan(bound) => ("Lt", vec![bound.to_string()]),
    };
    json!({"key": key, "operator": operator, "values": values})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_that_names_a_profile_asks_for_nodes_that_have_it() {
        let terms = |resource: &str, model: &str| {
            let shape = PodShape {
                requests: [(resource.into(), 1)].into(),
                ..PodShape::default()
            };
            node_terms(&shape, &[model.into()], &Cluster::default())
        };
        let any_node = Some(vec![Vec::new()]);
        assert_eq!(terms("nvidia.com/mig-1g.10gb", "1g.10gb"), any_node);
        assert_eq!(terms("amd.com/cpx_nps4", "cpx"), any_node);
        assert_eq!(terms("nvidia.com/mig-3g.40gb", "1g.10gb"), None);
        let labelled = cede_api::label_is("amd.com/gpu.compute-memory-partition", "cpx_nps4");
        assert_eq!(terms("amd.com/gpu", "cpx_nps4"), Some(vec![vec![labelled]]));
    }
}
