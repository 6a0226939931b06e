//! Stand-ins for the kubelets. They run no containers, but report what real ones would.

mod lifecycle;
mod link;
mod requests;
mod script;
mod status;

use std::sync::Arc;

use serde_json::{Value, json};

use self::lifecycle::Machine;
use self::link::Link;
use self::requests::Amounts;
pub use self::script::{Kubelet, Pods, Stop};
use super::api::{Api, text};
use super::manifests::Node;
use super::wait::wait_until;

pub struct Kubelets {
    api: Api,
    link: Arc<Link>,
}

impl Kubelets {
    pub fn start(api: &Api) -> Self {
        Self {
            api: api.clone(),
            link: Link::open(api),
        }
    }

    /// Registers a Ready node with a healthy kubelet.
    #[track_caller]
    pub fn add_node(&self, node: Node) {
        let node = Value::from(node);
        let machine = Machine {
            allocatable: Amounts::parse(&node["status"]["allocatable"]),
            address: text(&node["status"]["addresses"][0]["address"]).into(),
            kubelet: Kubelet::Healthy,
        };
        self.link
            .fleet()
            .machines
            .insert(text(&node["metadata"]["name"]).into(), machine);
        self.api
            .post("/api/v1/nodes", &node)
            .expect("the Node is accepted");
    }

    /// The machine vanishes. Its pods stay until Kubernetes collects them, about a minute later.
    #[track_caller]
    pub fn remove_node(&self, node: &str) {
        self.link.fleet().machines.remove(node);
        self.api
            .delete(&format!("/api/v1/nodes/{node}"), &json!({}))
            .expect("the Node is deleted");
    }

    /// Changes what a node offers and leaves its capacity and its pods alone, as an unhealthy card
    /// does.
    #[track_caller]
    pub fn set_allocatable(&self, node: &str, resource: &str, quantity: impl ToString) {
        let updated = self.patch_node_status(
            node,
            &json!({"allocatable": {resource: quantity.to_string()}}),
        );
        self.change_machine(node, |machine| {
            machine.allocatable = Amounts::parse(&updated["status"]["allocatable"])
        });
    }

    #[track_caller]
    pub fn set_kubelet(&self, node: &str, kubelet: Kubelet) {
        self.change_machine(node, |machine| machine.kubelet = kubelet);
    }

    /// Chooses what these pods do when deleted, including those that are stopping already.
    pub fn on_delete(&self, pods: Pods, stop: Stop) {
        self.link.fleet().stops.add(pods, stop);
    }

    /// These pods will take up room once bound, but stay Pending.
    pub fn withhold_image(&self, pods: Pods) {
        self.link.fleet().image_missing.add(pods, true);
    }

    pub fn deliver_image(&self, pods: Pods) {
        self.link.fleet().image_missing.add(pods, false);
    }

    /// Waits until one of these pods runs, and makes all of them that do exit. Unlike a real
    /// kubelet, the stand-in restarts no container, whatever the `restartPolicy`.
    #[track_caller]
    pub fn exit(&self, pods: Pods, exit_code: i32) {
        wait_until(&format!("one of {pods:?} runs"), || {
            self.exit_running(&pods, exit_code) > 0
        });
    }

    /// Makes those of the pods that run just now exit, and says how many they are.
    pub fn exit_running(&self, pods: &Pods, exit_code: i32) -> usize {
        self.link.fleet().exit(pods, exit_code)
    }

    /// One line for each pod that was bound to a node without room for it, and so refused.
    pub fn overbookings(&self) -> Vec<String> {
        self.link.fleet().overbookings.clone()
    }

    #[track_caller]
    fn patch_node_status(&self, node: &str, status: &Value) -> Value {
        let path = format!("/api/v1/nodes/{node}/status");
        self.api
            .strategic_patch(&path, &json!({"status": status}))
            .expect("the Node's status is accepted")
    }

    #[track_caller]
    fn change_machine(&self, node: &str, change: impl FnOnce(&mut Machine)) {
        change(
            self.link
                .fleet()
                .machines
                .get_mut(node)
                .expect("a node that the test added"),
        );
    }
}
