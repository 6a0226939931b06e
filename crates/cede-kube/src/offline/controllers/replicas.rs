//! The pods of Deployments, ReplicaSets and StatefulSets.

use std::collections::BTreeSet;

use cede_api::FieldError;
use serde_json::{Value, json};

use super::{Controllers, Outcome, Replicas, child_of, field, items, leaders, template_at};
use crate::json::{forget, list, place, text};
use crate::offline::dump::{Dump, Entry, add_if_missing};
use crate::offline::lineage::Lineage;
use crate::translate::Key;

const CLAIM: &str = "PersistentVolumeClaim";
const NO_REPLICAS: &str = "scaled to no replicas";

pub(super) fn stateless(_: &mut Controllers, service: &Value) -> Result<Outcome, FieldError> {
    let (wanted, template) = (replicas(service)?, template_at(service, "spec.template")?);
    if wanted == 0 {
        return Ok(Outcome::Rests(NO_REPLICAS));
    }
    let service = service.clone();
    Ok(Outcome::Replicates(Replicas {
        wanted,
        weight: Replicas::weight_of(&template),
        pod: Box::new(move |_, number| pod(&service, &template, number)),
    }))
}

/// All replicas are planned together, though a StatefulSet may make them one after another.
pub(super) fn stateful(_: &mut Controllers, set: &Value) -> Result<Outcome, FieldError> {
    let (wanted, template) = (replicas(set)?, template_at(set, "spec.template")?);
    if wanted == 0 {
        return Ok(Outcome::Rests(NO_REPLICAS));
    }
    let first = field::<u32>(set, "spec.ordinals.start")?.unwrap_or(0) as usize;
    let set = set.clone();
    Ok(Outcome::Replicates(Replicas {
        wanted,
        weight: Replicas::weight_of(&set["spec"]),
        pod: Box::new(move |dump, number| stateful_pod(dump, &set, &template, first + number)),
    }))
}

fn stateful_pod(dump: &Dump, set: &Value, template: &Value, ordinal: usize) -> Value {
    let (key, mut pod) = (Key::of(set), pod(set, template, ordinal));
    let name = format!("{}-{ordinal}", key.name);
    add_if_missing(
        &mut pod,
        "labels",
        "statefulset.kubernetes.io/pod-name",
        name.as_str().into(),
    );
    add_if_missing(
        &mut pod,
        "labels",
        "apps.kubernetes.io/pod-index",
        ordinal.to_string().into(),
    );
    leaders::label_group(&mut pod, ordinal);
    for claim in items(&set["spec"]["volumeClaimTemplates"]) {
        let own = format!("{}-{name}", text(&claim["metadata"]["name"]));
        let exists = dump
            .get(&Key::new("", CLAIM, &key.namespace, &own))
            .is_some();
        let volume = json!({"persistentVolumeClaim": {"claimName": if exists { own } else { new_claim(claim, &key) }}});
        list(place(&mut pod, "/spec/volumes")).push(volume);
    }
    pod
}

/// The claims that a StatefulSet, or a LeaderWorkerSet's, has yet to make. Those of one template
/// are all alike until they are bound, so one stands for them.
pub(in crate::offline) fn new_claims(Entry { key, document, .. }: &Entry) -> Vec<Value> {
    let spec = match key.kind.as_str() {
        "StatefulSet" => &document.value["spec"],
        "LeaderWorkerSet" => &document.value["spec"]["leaderWorkerTemplate"],
        _ => return Vec::new(),
    };
    let claim = |template: &Value| {
        let metadata = json!({"name": new_claim(template, key), "namespace": key.namespace});
        json!({"apiVersion": "v1", "kind": CLAIM, "metadata": metadata, "spec": template["spec"]})
    };
    items(&spec["volumeClaimTemplates"])
        .iter()
        .map(claim)
        .collect()
}

fn new_claim(template: &Value, set: &Key) -> String {
    format!("{}-{}-*", text(&template["metadata"]["name"]), set.name)
}

fn replicas(service: &Value) -> Result<usize, FieldError> {
    Ok(field::<u32>(service, "spec.replicas")?.unwrap_or(1) as usize)
}

/// A pod that waits for a node.
pub(super) fn pod(owner: &Value, template: &Value, number: usize) -> Value {
    let mut pod = child_of(owner, "v1", "Pod", template["spec"].clone());
    // No real pod has a colon in its name, and services of two kinds may share one.
    pod["metadata"]["name"] = format!(
        "{}:{}-{number}",
        text(&owner["kind"]),
        text(&owner["metadata"]["name"])
    )
    .into();
    for part in ["labels", "annotations"] {
        pod["metadata"][part] = template["metadata"][part].clone();
    }
    // In a pod, `nodeName` would say that it runs already.
    let node = text(&template["spec"]["nodeName"]);
    if !node.is_empty() {
        forget(&mut pod["spec"], &["nodeName"]);
        confine(&mut pod, node);
    }
    pod
}

pub(super) fn confine(pod: &mut Value, node: &str) {
    let terms = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    list(place(pod, terms)).retain(Value::is_object);
    crate::pin::confine(&mut pod["spec"], node);
}

/// The ReplicaSets that pods name and the dump lacks, each with the Deployment in the dump that it
/// is named after.
pub(super) fn missing_replica_sets<'a>(
    dump: &'a Dump,
    lineage: &Lineage,
) -> Vec<(&'a Entry<'a>, Value)> {
    let owners: BTreeSet<&Key> = dump
        .entries()
        .filter_map(|entry| lineage.owner(&entry.key))
        .collect();
    let mut missing = Vec::new();
    for key in owners
        .into_iter()
        .filter(|key| key.group == "apps" && key.kind == "ReplicaSet")
    {
        if dump.get(key).is_some() {
            continue;
        }
        let Some((name, _hash)) = key.name.rsplit_once('-') else {
            continue;
        };
        if let Some(deployment) = dump.get(&Key::new("apps", "Deployment", &key.namespace, name)) {
            let mut replica_set =
                child_of(&deployment.object(), "apps/v1", "ReplicaSet", json!({}));
            replica_set["metadata"]["name"] = key.name.as_str().into();
            missing.push((deployment, replica_set));
        }
    }
    missing
}
