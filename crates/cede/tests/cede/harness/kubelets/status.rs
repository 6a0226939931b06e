//! The statuses that a kubelet reports for a pod.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::api::elements;

pub fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn waiting_for_image(pod: &Value) -> Value {
    let state = json!({"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}});
    report(pod, "Pending", &state)
}

pub fn running(pod: &Value, address: &str) -> Value {
    let mut status = report(pod, "Running", &json!({"running": {"startedAt": now()}}));
    status["hostIP"] = address.into();
    status["podIP"] = address.into();
    status
}

pub fn exited(pod: &Value, exit_code: i32) -> Value {
    let (phase, reason) = if exit_code == 0 { ("Succeeded", "Completed") } else { ("Failed", "Error") };
    let started = &pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"];
    let ended = json!({"exitCode": exit_code, "reason": reason, "startedAt": started, "finishedAt": now()});
    report(pod, phase, &json!({"terminated": ended}))
}

pub fn rejected(reason: &str, message: &str) -> Value {
    json!({"phase": "Failed", "reason": reason, "message": format!("Pod was rejected: {message}"), "startTime": now()})
}

fn report(pod: &Value, phase: &str, state: &Value) -> Value {
    let ready = phase == "Running";
    let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now()});
    let container = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "",
            "ready": ready, "started": ready, "restartCount": 0, "state": state, "resources": container["resources"],
        })
    };
    json!({
        "phase": phase,
        "startTime": pod["status"]["startTime"].as_str().map_or_else(now, String::from),
        "conditions": [condition("Initialized", true), condition("ContainersReady", ready), condition("Ready", ready)],
        "containerStatuses": elements(&pod["spec"]["containers"]).iter().map(container).collect::<Vec<_>>(),
    })
}
