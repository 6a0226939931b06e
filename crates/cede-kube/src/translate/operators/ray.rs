//! KubeRay's RayCluster, and its RayJob, which makes a RayCluster each time it is resumed.

use cede_api::FieldError;
use serde_json::{Value, json};

use super::Draft;
use crate::translate::meta::{field, text};
use crate::translate::owners::{Owner, Set};

/// The label that marks the head. Workers are marked by their group.
const NODE_TYPE: &str = "ray.io/node-type";

fn is_rayjob(object: &Value) -> bool {
    object["kind"] == "RayJob" && text(&object["apiVersion"]).starts_with("ray.io/")
}

/// Such a RayJob has no pods of its own to place, and KubeRay fails it if it is suspended.
pub(crate) fn uses_another_cluster(object: &Value) -> bool {
    is_rayjob(object)
        && object["spec"]["clusterSelector"]
            .as_object()
            .is_some_and(|selector| !selector.is_empty())
}

/// Why KubeRay would fail it for good as soon as cede suspended it.
pub(crate) fn cannot_be_suspended(object: &Value) -> Option<FieldError> {
    if !is_rayjob(object)
        || uses_another_cluster(object)
        || object["spec"]["shutdownAfterJobFinishes"] == true
    {
        return None;
    }
    Some(FieldError::new(
        "spec.shutdownAfterJobFinishes",
        "KubeRay cannot suspend a RayJob that keeps its cluster, so cede could not queue it; set this to true, or \
         create a RayCluster and name it in spec.clusterSelector",
    ))
}

pub(super) fn refine(
    set: &mut Draft,
    object: &Value,
    entry: &Value,
    _position: usize,
) -> Result<(), FieldError> {
    set.at_once = true;
    set.label("ray.io/is-ray-node", "yes");
    // A RayJob's cluster gets a random name later. Any value that its pods share does for rules
    // between them.
    set.label("ray.io/cluster", text(&object["metadata"]["name"]));
    if set
        .mark
        .as_ref()
        .is_some_and(|(label, _)| label == NODE_TYPE)
    {
        set.label("ray.io/group", "headgroup");
        add_sidecars(set, object);
        return Ok(());
    }
    set.label(NODE_TYPE, "worker");
    let number =
        |path: &str, default: u32| field(entry, path).map(|number| number.unwrap_or(default));
    let replicas = number("replicas", 0)?
        .min(number("maxReplicas", u32::MAX)?)
        .max(number("minReplicas", 0)?);
    set.count = if entry["suspend"] == true {
        0
    } else {
        replicas.saturating_mul(number("numOfHosts", 1)?)
    };
    Ok(())
}

/// The containers that KubeRay adds to the head, with its default resources.
fn add_sidecars(head: &mut Draft, object: &Value) {
    let cluster = if is_rayjob(object) {
        &object["spec"]["rayClusterSpec"]
    } else {
        &object["spec"]
    };
    let Some(containers) = head
        .template
        .pointer_mut("/spec/containers")
        .and_then(Value::as_array_mut)
    else {
        return;
    };
    let image = containers.first().map(|ray| ray["image"].clone());
    if cluster["enableInTreeAutoscaling"] == true {
        let usual = json!({"limits": {"cpu": "500m", "memory": "512Mi"}});
        let resources = cluster["autoscalerOptions"]
            .get("resources")
            .unwrap_or(&usual);
        containers.push(json!({"name": "autoscaler", "image": image, "resources": resources}));
    }
    if object["spec"]["submissionMode"] == "SidecarMode" {
        let resources = json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
        containers
            .push(json!({"name": "ray-job-submitter", "image": image, "resources": resources}));
    }
}

/// The count of a RayJob's set in the cluster that it has now.
pub(super) fn scaled(set: &Set, children: &[&Owner]) -> u32 {
    let mut of_cluster = children
        .iter()
        .filter_map(|child| child.gang())
        .flat_map(|cluster| &cluster.sets);
    of_cluster
        .find(|other| other.mark == set.mark)
        .map_or(set.count, |other| other.count)
}
