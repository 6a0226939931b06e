//! The manifests of bare Pods, which a Ticket keeps from before cede deletes them until it has
//! created them again.

use cede_api::{TicketSpec, keys};
use serde_json::{Value, json};

use super::lost_nodes::JOB_TRACKING;
use crate::json::{annotate, annotation, forget};
use crate::pin;

/// The most bytes of manifests in one Ticket. The cluster stores objects of up to 1.5 MiB.
pub(crate) const MOST_SAVED_BYTES: usize = 1 << 20;

/// The manifests in a Ticket's `savedPod`. A pod group's are kept as a `List`.
pub(crate) fn manifests(saved_pod: Option<&Value>) -> &[Value] {
    match saved_pod {
        Some(list) if list["kind"] == "List" => list["items"].as_array().map_or(&[], Vec::as_slice),
        Some(pod) if !pod.is_null() => std::slice::from_ref(pod),
        _ => &[],
    }
}

pub(super) fn keep(spec: &mut TicketSpec, mut manifests: Vec<Value>) {
    spec.saved_pod = match manifests.len() {
        0 | 1 => manifests.pop(),
        _ => Some(json!({"apiVersion": "v1", "kind": "List", "items": manifests})),
    };
}

/// A pod's manifest as it was before it was sent to a node. Its uid tells it from the pod made from
/// it. `None` for one that its owner is deleting.
pub(super) fn as_submitted(mut pod: Value) -> Option<Value> {
    if !pod["metadata"]["deletionTimestamp"].is_null() && !crate::translate::is_tainted_off(&pod) {
        return None;
    }
    if annotation(&pod, keys::SUBMITTED_AT).is_null() {
        let created = pod["metadata"]["creationTimestamp"].clone();
        annotate(&mut pod, keys::SUBMITTED_AT, created);
    }
    if !annotation(&pod, keys::PINNED_AT).is_null() {
        pin::release(&mut pod["spec"]);
    }
    for key in pin::ABOUT_ONE_RUN {
        annotate(&mut pod, key, Value::Null);
    }
    // An orphan still has its Job's finalizer, which nothing would remove from a new pod.
    if let Some(finalizers) = pod["metadata"]
        .get_mut("finalizers")
        .and_then(Value::as_array_mut)
    {
        finalizers.retain(|finalizer| finalizer != JOB_TRACKING);
    }
    // Admission adds the overhead, and refuses a pod whose own differs from its RuntimeClass's.
    forget(
        &mut pod["spec"],
        &[
            "nodeName",
            "ephemeralContainers",
            "priority",
            "preemptionPolicy",
            "overhead",
        ],
    );
    let made_by_server = [
        "resourceVersion",
        "creationTimestamp",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
        "generation",
    ];
    forget(&mut pod["metadata"], &made_by_server);
    forget(&mut pod, &["status"]);
    Some(pod)
}
