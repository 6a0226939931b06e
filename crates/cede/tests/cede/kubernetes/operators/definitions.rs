//! The CustomResourceDefinitions of operators' kinds: small ones of our own, or their makers'.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::{Cluster, elements, wait_until};

/// Set by `cargo xtask crds` to a folder with the makers' definitions, each as `PLURAL.GROUP.yaml`.
const REAL: &str = "CEDE_TEST_CRDS";

const KINDS: [(&str, &[&str]); 11] = [
    ("argoproj.io/v1alpha1", &["Workflow"]),
    ("autoscaling.x-k8s.io/v1", &["ProvisioningRequest"]),
    ("jobset.x-k8s.io/v1alpha2", &["JobSet"]),
    ("kaiwo.silogen.ai/v1alpha1", &["KaiwoJob", "KaiwoService"]),
    (
        "kubeflow.org/v1",
        &["PyTorchJob", "TFJob", "JAXJob", "Notebook"],
    ),
    ("kubeflow.org/v2beta1", &["MPIJob"]),
    ("kueue.x-k8s.io/v1beta1", &["Workload", "LocalQueue"]),
    ("leaderworkerset.x-k8s.io/v1", &["LeaderWorkerSet"]),
    ("ray.io/v1", &["RayJob", "RayCluster", "RayService"]),
    ("trainer.kubeflow.org/v1alpha1", &["TrainJob"]),
    ("workload.codeflare.dev/v1beta2", &["AppWrapper"]),
];

/// `None` for a kind that is no operator's.
pub fn api_version(kind: &str) -> Option<&'static str> {
    KINDS
        .iter()
        .find(|(_, kinds)| kinds.contains(&kind))
        .map(|(api_version, _)| *api_version)
}

pub fn groups() -> Vec<&'static str> {
    KINDS
        .iter()
        .map(|(api_version, _)| api_version.split_once('/').unwrap().0)
        .collect()
}

/// Installs the definitions of these kinds, the makers' where there are any, and waits until they
/// are served.
#[track_caller]
pub fn define(cluster: &Cluster, kinds: &[&str]) {
    for kind in kinds {
        match real_definition(kind) {
            // Most are too large for `kubectl apply`.
            Some(file) => {
                drop(cluster.kubectl(&["create", "--validate=false", "-f", file.to_str().unwrap()]))
            }
            None => drop(cluster.create(own_definition(kind))),
        }
    }
    await_served(cluster, kinds);
}

/// Installs definitions that keep whatever is written, whether or not there are real ones.
#[track_caller]
pub fn define_without_schemas(cluster: &Cluster, kinds: &[&str]) {
    for kind in kinds {
        cluster.create(own_definition(kind));
    }
    await_served(cluster, kinds);
}

/// Deletes the definitions of these kinds, and with them their objects.
#[track_caller]
pub fn undefine(cluster: &Cluster, kinds: &[&str]) {
    for kind in kinds {
        cluster.kubectl(&["delete", "customresourcedefinition", &name(kind)]);
    }
}

fn await_served(cluster: &Cluster, kinds: &[&str]) {
    for kind in kinds {
        wait_until(&format!("{kind} is served"), || {
            let resources = cluster
                .api()
                .get(&format!("/apis/{}", api_version(kind)?))
                .ok()?;
            elements(&resources["resources"])
                .iter()
                .find(|resource| resource["kind"] == *kind)
                .map(drop)
        });
    }
}

fn real_definition(kind: &str) -> Option<PathBuf> {
    let folder = PathBuf::from(std::env::var_os(REAL)?);
    let file = folder.join(format!("{}.yaml", name(kind)));
    if file.exists() {
        return Some(file);
    }
    fs::write(folder.join(format!("{kind}.missing")), "").unwrap();
    None
}

fn own_definition(kind: &str) -> Value {
    let (group, version) = group_and_version(kind);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural(kind)}, "versions": [version]});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name(kind)}, "spec": spec})
}

pub fn plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

fn name(kind: &str) -> String {
    format!("{}.{}", plural(kind), group_and_version(kind).0)
}

fn group_and_version(kind: &str) -> (&'static str, &'static str) {
    api_version(kind)
        .unwrap_or_else(|| panic!("add {kind} to KINDS"))
        .split_once('/')
        .unwrap()
}
