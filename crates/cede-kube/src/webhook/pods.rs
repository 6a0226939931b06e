//! What a new pod in a project gets.

use cede_api::keys;
use serde_json::{Value, json};

use crate::json::{annotate, list};
use crate::kinds::Kind;
use crate::pin::{ABOUT_ONE_RUN, add_gate, confine};

/// The API server takes no token for this audience, so a pod gains no rights by holding one.
pub(crate) const TOKEN_AUDIENCE: &str = "cede.dev";
const TOKEN_VOLUME: &str = "cede-token";
const TOKEN_DIRECTORY: &str = "/var/run/secrets/cede.dev";

/// It runs again if a later webhook changes the pod, so a second call adds nothing twice. That call
/// also gates a pod that a ready pin had let go, since the engine has not counted the change.
pub(super) fn admit(pod: &mut Value, native_priority: i32, advertised_url: &str) {
    // Only cede's pin may say these.
    for key in ABOUT_ONE_RUN {
        annotate(pod, key, Value::Null);
    }
    take_native_class(pod, native_priority);
    hold_at_gate(&mut pod["spec"]);
    introduce_cede(&mut pod["spec"], advertised_url);
}

/// With one class that never preempts, kube-scheduler evicts nobody for these pods, and none of
/// them for pods of ordinary priority elsewhere.
fn take_native_class(pod: &mut Value, priority: i32) {
    let original = pod["spec"]["priorityClassName"].clone();
    if original
        .as_str()
        .is_some_and(|class| !class.is_empty() && class != keys::NATIVE_CLASS)
    {
        pod["metadata"]["annotations"][keys::ORIGINAL_CLASS] = original;
    }
    let spec = &mut pod["spec"];
    spec["priorityClassName"] = json!(keys::NATIVE_CLASS);
    spec["priority"] = json!(priority);
    spec["preemptionPolicy"] = json!("Never");
}

/// A pod with a `nodeName` would never meet a scheduler, so the name becomes a requirement.
fn hold_at_gate(spec: &mut Value) {
    let named = spec
        .as_object_mut()
        .and_then(|spec| spec.remove("nodeName"));
    if let Some(node) = named
        .as_ref()
        .and_then(Value::as_str)
        .filter(|node| !node.is_empty())
    {
        confine(spec, node);
    }
    // Another scheduler might not honour the pin, might preempt by its own rules, or might not be
    // there at all.
    spec["schedulerName"] = json!("default-scheduler");
    add_gate(spec);
}

/// Tells the program where to report checkpoints, and lets it prove who it is.
fn introduce_cede(spec: &mut Value, url: &str) {
    let token = json!({"serviceAccountToken": {"audience": TOKEN_AUDIENCE, "path": "token"}});
    add_named(
        &mut spec["volumes"],
        json!({"name": TOKEN_VOLUME, "projected": {"sources": [token]}}),
    );
    let token_file = format!("{TOKEN_DIRECTORY}/token");
    // The pin writes the annotation, before any container starts.
    let workload =
        json!({"fieldRef": {"fieldPath": format!("metadata.annotations['{}']", keys::WORKLOAD)}});
    let variables = [
        json!({"name": "CEDE_URL", "value": url}),
        json!({"name": "CEDE_WORKLOAD", "valueFrom": workload}),
        json!({"name": "CEDE_TOKEN_FILE", "value": token_file}),
    ];
    for group in ["initContainers", "containers"] {
        for container in spec
            .get_mut(group)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            let mount =
                json!({"name": TOKEN_VOLUME, "mountPath": TOKEN_DIRECTORY, "readOnly": true});
            add_named(&mut container["volumeMounts"], mount);
            for variable in &variables {
                add_named(&mut container["env"], variable.clone());
            }
        }
    }
}

/// On the host's network, the usual policy means the node's own resolver.
pub(super) fn uses_cluster_dns(spec: &Value) -> bool {
    match spec["dnsPolicy"].as_str() {
        Some("ClusterFirstWithHostNet") => true,
        Some("Default" | "None") => false,
        _ => spec["hostNetwork"] != true,
    }
}

/// The host of a URL such as `http://cede.cede-system.svc:7420`, and the path of the Service that it names.
pub(super) fn service_of(url: &str) -> Option<(String, String)> {
    let host = url.parse::<http::Uri>().ok()?.host()?.to_owned();
    let mut parts = host.split('.');
    let (name, namespace, _) = (
        parts.next()?,
        parts.next()?,
        parts.next().filter(|part| *part == "svc")?,
    );
    let path = Kind::of("v1", "Service").path(namespace, name);
    Some((host, path))
}

/// An entry of that name that the owner wrote stays as it is.
fn add_named(place: &mut Value, entry: Value) {
    let entries = list(place);
    if !entries
        .iter()
        .any(|present| present["name"] == entry["name"])
    {
        entries.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pin::{is_gated, lift_gate};

    fn admitted(mut pod: Value) -> Value {
        admit(&mut pod, 1000, "http://127.0.0.1:8080");
        pod
    }

    fn of_job(spec: Value) -> Value {
        let owner =
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": true});
        json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})
    }

    #[test]
    fn a_second_call_changes_nothing_and_unknown_fields_survive() {
        let spec = json!({"nodeName": "n1", "priorityClassName": "high", "novel": 1, "containers": [{"novel": 2}]});
        let once = admitted(of_job(spec));
        assert_eq!(
            once["metadata"]["annotations"][keys::ORIGINAL_CLASS],
            "high"
        );
        assert_eq!(
            (
                &once["spec"]["novel"],
                &once["spec"]["containers"][0]["novel"]
            ),
            (&json!(1), &json!(2))
        );
        assert_eq!(once["spec"].get("nodeName"), None);
        assert_eq!(admitted(once.clone()), once);
    }

    #[test]
    fn a_second_call_gates_a_pod_that_was_pinned_after_the_first() {
        let mut pod = admitted(of_job(json!({"containers": [{}]})));
        confine(&mut pod["spec"], "n1");
        lift_gate(&mut pod["spec"]);
        annotate(&mut pod, keys::PINNED_AT, json!("2026-01-01T00:00:00Z"));
        let again = admitted(pod);
        assert!(is_gated(&again["spec"]));
        assert!(again["metadata"]["annotations"][keys::PINNED_AT].is_null());
    }
}
