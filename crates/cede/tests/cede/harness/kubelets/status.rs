//! The statuses that a kubelet reports for a pod. A test holds them against a real kubelet's.
//!
//! Only those at which a pod can rest are reported. A real kubelet may also pass through
//! `ContainerCreating`, and through a phase of `Running` with containers that have ended.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::api::{elements, text};
use super::requests::Shortage;

pub const KILLED: i32 = 137;

/// What the next status of a pod is made from.
pub struct Facts<'a> {
    pub pod: &'a Value,
    /// The kubelet's own last word on it, which the API server may not have echoed yet.
    pub previous: &'a Value,
    /// That of the node and of its pods.
    pub address: &'a str,
}

impl Facts<'_> {
    pub fn waiting_for_image(&self) -> Value {
        let state =
            json!({"waiting": {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}});
        self.status("Pending", &state)
    }

    pub fn running(&self) -> Value {
        self.status("Running", &json!({"running": {"startedAt": now()}}))
    }

    pub fn exited(&self, exit_code: i32) -> Value {
        let (phase, reason) = if exit_code == 0 {
            ("Succeeded", "Completed")
        } else {
            ("Failed", "Error")
        };
        let started = &self.previous["containerStatuses"][0]["state"]["running"]["startedAt"];
        let ended = json!({"exitCode": exit_code, "reason": reason, "startedAt": started, "finishedAt": now()});
        self.status(phase, &json!({"terminated": ended}))
    }

    pub fn deleted_before_it_ran(&self) -> Value {
        let message = "The container could not be located when the pod was terminated";
        let ended =
            json!({"exitCode": KILLED, "reason": "ContainerStatusUnknown", "message": message});
        self.status("Failed", &json!({"terminated": ended}))
    }

    fn status(&self, phase: &str, state: &Value) -> Value {
        let runs = phase == "Running";
        let was_created = runs || state["terminated"]["startedAt"].is_string();
        let container = |container: &Value| {
            let mut status = json!({
                "name": container["name"], "image": container["image"], "imageID": "",
                "ready": runs, "started": runs, "restartCount": 0, "state": state,
            });
            if was_created {
                status["resources"] = container["resources"].clone();
                status["allocatedResources"] = container["resources"]["requests"].clone();
            }
            status
        };
        json!({
            "phase": phase,
            // When the kubelet took the pod on, which is before any image is pulled.
            "startTime": self.previous["startTime"].as_str().map_or_else(now, String::from),
            "hostIP": self.address, "hostIPs": [{"ip": self.address}],
            "podIP": self.address, "podIPs": [{"ip": self.address}],
            "conditions": self.conditions(phase, was_created),
            "containerStatuses": self.containers().iter().map(container).collect::<Vec<_>>(),
        })
    }

    fn conditions(&self, phase: &str, containers_were_created: bool) -> Vec<Value> {
        let names: Vec<&str> = self
            .containers()
            .iter()
            .map(|container| text(&container["name"]))
            .collect();
        let unready = format!("containers with unready status: [{}]", names.join(" "));
        let (reason, message) = match phase {
            "Running" => (None, None),
            "Succeeded" => (Some("PodCompleted"), None),
            "Failed" if containers_were_created => (Some("PodFailed"), None),
            _ => (Some("ContainersNotReady"), Some(unready.as_str())),
        };
        let has_sandbox = matches!(phase, "Pending" | "Running");
        vec![
            self.condition("PodReadyToStartContainers", has_sandbox, None, None),
            self.condition(
                "Initialized",
                true,
                if phase == "Succeeded" { reason } else { None },
                None,
            ),
            self.condition("Ready", phase == "Running", reason, message),
            self.condition("ContainersReady", phase == "Running", reason, message),
            self.condition("PodScheduled", true, None, None),
        ]
    }

    /// An absent reason or message is written as null, which removes the last one.
    fn condition(
        &self,
        kind: &str,
        holds: bool,
        reason: Option<&str>,
        message: Option<&str>,
    ) -> Value {
        let status = if holds { "True" } else { "False" };
        let unchanged = elements(&self.previous["conditions"])
            .iter()
            .find(|it| it["type"] == kind && it["status"] == status);
        let since = unchanged.map_or_else(|| now().into(), |it| it["lastTransitionTime"].clone());
        json!({"type": kind, "status": status, "lastTransitionTime": since, "reason": reason, "message": message})
    }

    fn containers(&self) -> &[Value] {
        elements(&self.pod["spec"]["containers"])
    }
}

pub fn rejected_by_device_plugin() -> Value {
    allocation_failed("rpc error: code = Unknown desc = the driver does not answer")
}

/// Devices are handed out before anything is counted, so a lack of them is never `OutOf…`.
pub fn rejected_for(shortage: &Shortage) -> Value {
    let Shortage {
        resource,
        requested,
        used,
        capacity,
    } = shortage;
    if shortage.is_of_devices() {
        let figures = format!(
            "Requested: {requested}, Available: {}",
            (capacity - used).max(0)
        );
        return allocation_failed(&format!(
            "requested number of devices unavailable for {resource}. {figures}"
        ));
    }
    let figures = format!("requested: {requested}, used: {used}, capacity: {capacity}");
    rejected(
        &format!("OutOf{resource}"),
        &format!("Node didn't have enough resource: {resource}, {figures}"),
    )
}

fn allocation_failed(cause: &str) -> Value {
    rejected(
        "UnexpectedAdmissionError",
        &format!("Allocate failed due to {cause}, which is unexpected"),
    )
}

fn rejected(reason: &str, message: &str) -> Value {
    let message = format!("Pod was rejected: {message}");
    json!({"phase": "Failed", "reason": reason, "message": message, "startTime": now()})
}

fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
