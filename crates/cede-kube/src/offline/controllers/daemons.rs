//! The pods of a DaemonSet: one for each node that its template allows.

use cede_api::FieldError;
use cede_engine::{NODE_NAME, Node, PodShape, Requirement, Taint};
use serde_json::{Value, json};

use super::replicas::{confine, pod};
use super::{Controllers, Outcome, Replicas, template_at};
use crate::json::{list, place};
use crate::translate::Cluster;

/// The taints of `node.kubernetes.io` that Kubernetes lets every DaemonSet's pods tolerate, with
/// their effects.
const TOLERATED: [(&str, &str); 6] = [
    ("not-ready", "NoExecute"),
    ("unreachable", "NoExecute"),
    ("disk-pressure", "NoSchedule"),
    ("memory-pressure", "NoSchedule"),
    ("pid-pressure", "NoSchedule"),
    ("unschedulable", "NoSchedule"),
];

pub(super) fn daemon_set(
    controllers: &mut Controllers,
    set: &Value,
) -> Result<Outcome, FieldError> {
    let mut template = template_at(set, "spec.template")?;
    let on_host =
        (template["spec"]["hostNetwork"] == true).then_some(("network-unavailable", "NoSchedule"));
    for (taint, effect) in TOLERATED.into_iter().chain(on_host) {
        let toleration = json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": effect});
        list(place(&mut template, "/spec/tolerations")).push(toleration);
    }
    let Some(shape) = shape_of(&template)? else {
        return Ok(Outcome::Rests(
            "one of the cluster's own components, which cede leaves alone",
        ));
    };
    let nodes: Vec<String> = controllers
        .nodes
        .iter()
        .filter(|node| allows(&shape, node))
        .map(|node| node.name.clone())
        .collect();
    if nodes.is_empty() {
        return Ok(Outcome::Rests(
            "its selectors and tolerations allow no node of the dump",
        ));
    }
    let set = set.clone();
    Ok(Outcome::Replicates(Replicas {
        wanted: nodes.len(),
        weight: Replicas::weight_of(&template),
        pod: Box::new(move |_, number| {
            let mut pod = pod(&set, &template, number);
            confine(&mut pod, &nodes[number]);
            pod
        }),
    }))
}

/// The controller goes by the template as written, so it is translated in a cluster where admission
/// adds nothing. `None` if cede would not schedule its pods.
fn shape_of(template: &Value) -> Result<Option<PodShape>, FieldError> {
    let metadata = json!({"namespace": "default", "name": "template"});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}});
    let mut empty = Cluster::new(false);
    empty.apply(&job)?;
    empty.take_changes();
    Ok(empty
        .units()
        .flat_map(|unit| &unit.workload.pod_sets)
        .next()
        .map(|set| set.shape.clone()))
}

fn allows(shape: &PodShape, node: &Node) -> bool {
    let meets = |Requirement { key, test }: &Requirement| {
        let value = if key == NODE_NAME {
            Some(&node.name)
        } else {
            node.labels.get(key)
        };
        test.passes(value.map(String::as_str))
    };
    let tolerates = |taint: &Taint| {
        shape
            .tolerations
            .iter()
            .any(|toleration| toleration.tolerates(taint))
    };
    let selected = shape
        .node_rules
        .iter()
        .all(|rule| rule.terms.iter().any(|term| term.iter().all(meets)));
    selected && node.taints.iter().all(tolerates)
}
