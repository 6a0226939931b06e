//! cede on a real control plane.

mod admission;
mod autoscaler;
mod bad_nodes;
mod bursts;
mod chart;
mod checkpoints;
mod console;
mod dra;
mod endings;
mod failures;
mod faults;
mod guards;
mod idle;
mod kinds;
mod kueue;
mod maintenance;
mod move_settings;
mod moves;
mod notifications;
mod observe;
mod operations;
mod operators;
mod parts;
pub mod program;
mod real_statuses;
mod real_training;
mod real_world;
mod release;
mod removal;
mod reservations;
mod scheduling;
mod shown_sharing;
mod sigterm;
mod stubborn;
mod submitters;
mod tenants;
mod training;
mod walkthrough;

use std::ops::Deref;

use serde_json::{Value, json};

use crate::harness::{Cluster, Job, Node, Pods, Project, Server, text, wait_until, wait_until_eq};

/// A cluster that cede is scheduling. The server goes first when it is dropped.
pub struct World {
    pub server: Server,
    pub cluster: Cluster,
}

impl Deref for World {
    type Target = Cluster;
    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl World {
    /// Nodes `n1`, `n2`, … with these many GPUs, and projects with these quotas of GPUs.
    pub fn new(nodes: &[u32], projects: &[(&str, u32)]) -> Self {
        Self::on(Cluster::lease(), nodes, projects, &[])
    }

    pub fn on(cluster: Cluster, nodes: &[u32], projects: &[(&str, u32)], flags: &[&str]) -> Self {
        nodes.iter().zip(1..).for_each(|(gpus, number)| {
            cluster.add_node(Node::new(&format!("n{number}")).gpus(*gpus))
        });
        cluster.install_cede();
        let world = Self {
            server: cluster.serve(flags),
            cluster,
        };
        projects
            .iter()
            .for_each(|(name, gpus)| world.add_project(Project::new(name).quota("gpus", *gpus)));
        world
    }

    pub fn add_project(&self, project: Project) {
        self.await_gating(text(&self.create(project)["metadata"]["name"]));
    }

    /// Waits until the API server sends the namespace's pods to cede.
    pub fn await_gating(&self, name: &str) {
        self.wait_for("serviceaccount", &format!("{name}/default"));
        let path = format!("/api/v1/namespaces/{name}/pods?dryRun=All");
        wait_until("the namespace is gated", || {
            self.api()
                .post(
                    &path,
                    &merged(
                        pod(&format!("{name}/probe"), 0),
                        json!({"metadata": {"annotations": {"cede.dev/owner": "test"}}}),
                    ),
                )
                .is_ok_and(|pod| pod["spec"]["schedulingGates"].is_array())
        });
    }

    /// Returns once they are in force.
    pub fn set(&self, spec: Value) {
        self.apply(
            json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Settings", "metadata": {"name": "cede"}, "spec": spec}),
        );
        wait_until("the settings are in force", || {
            self.get("settings", "cede")["status"].is_object()
        });
    }

    /// Submits Jobs one after another, and waits until all of them run.
    pub fn run(&self, jobs: impl IntoIterator<Item = Job>) {
        let id = |job: Value| {
            format!(
                "{}/job/{}",
                text(&job["metadata"]["namespace"]),
                text(&job["metadata"]["name"])
            )
        };
        let ids: Vec<_> = jobs.into_iter().map(|job| id(self.create(job))).collect();
        ids.iter().for_each(|id| self.await_phase(id, "Running"));
    }

    /// The status of the Ticket of `namespace/kind/name`, or of its replica `#n`.
    pub fn ticket(&self, id: &str) -> Value {
        let tickets = self.list("tickets", id.split('/').next().unwrap());
        tickets
            .into_iter()
            .find(|ticket| ticket["spec"]["workload"] == id)
            .map_or(Value::Null, |ticket| ticket["status"].clone())
    }

    #[track_caller]
    pub fn await_phase(&self, id: &str, phase: &str) {
        wait_until(&format!("{id} is {phase}"), || {
            Some(self.ticket(id))
                .filter(|status| status["phase"] != phase)
                .map_or(Ok(()), Err)
        });
    }

    /// Returns the message.
    #[track_caller]
    pub fn await_reason(&self, id: &str, reason: &str) -> String {
        wait_until(&format!("{id} waits with {reason}"), || {
            let status = self.ticket(id);
            if status["reason"] == reason {
                Ok(text(&status["message"]).to_owned())
            } else {
                Err(status)
            }
        })
    }

    /// The reasons and messages of cede's Events about `namespace/name`.
    pub fn events(&self, object: &str) -> Vec<(String, String)> {
        let (namespace, name) = object.split_once('/').unwrap();
        let ours = self.list("events", namespace).into_iter().filter(|event| {
            event["source"]["component"] == "cede" && event["involvedObject"]["name"] == name
        });
        ours.map(|event| {
            (
                text(&event["reason"]).into(),
                text(&event["message"]).into(),
            )
        })
        .collect()
    }

    /// Returns the message.
    #[track_caller]
    pub fn await_event(&self, object: &str, reason: &str) -> String {
        wait_until(&format!("{object} has an Event {reason}"), || {
            let events = self.events(object);
            events
                .iter()
                .find(|(one, _)| one == reason)
                .map(|(_, message)| message.clone())
                .ok_or(events)
        })
    }

    pub fn json(&self, args: &[&str]) -> Value {
        self.cede(&[args, &["-o", "json"]].concat()).json()
    }

    pub fn preemptions(&self) -> Vec<Value> {
        self.json(&["preemptions"]).as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn await_usage(&self, project: &str, gpus: u64) {
        wait_until_eq("the project's GPUs in use", gpus, || {
            self.get("project", project)["status"]["used"]["gpus"].clone()
        });
    }
}

/// The part of a pod's spec that confines it to a node.
pub fn on(node: &str) -> Value {
    json!({"nodeSelector": {"kubernetes.io/hostname": node}})
}

/// Waits until a Job runs, and returns the node of one of its pods.
pub fn node_of(world: &World, job: &str) -> String {
    text(&wait_until("it runs", || world.running(&Pods::of_job(job)).pop())["spec"]["nodeName"])
        .into()
}

/// The bare Pod `namespace/name`.
pub fn pod(id: &str, gpus: u32) -> Value {
    let (namespace, name) = id.split_once('/').unwrap();
    let container =
        json!({"name": "main", "image": "trainer", "resources": {"limits": {"amd.com/gpu": gpus}}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name}, "spec": {"containers": [container]}})
}

/// A Deployment, StatefulSet or DaemonSet of one-GPU pods labelled `app: NAME`, with its class on
/// itself alone.
pub fn service(kind: &str, id: &str, replicas: u32, class: &str) -> Value {
    let (template, name) = (pod(id, 1), id.split_once('/').unwrap().1);
    let mut service = json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": template["metadata"],
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": template["spec"]}},
    });
    service["metadata"]["labels"] = json!({"kueue.x-k8s.io/priority-class": class});
    if kind != "DaemonSet" {
        service["spec"]["replicas"] = json!(replicas);
    }
    service
}

/// A PodDisruptionBudget in the project `a`, over the pods labelled `app: APP`.
pub fn budget(name: &str, app: &str, min_available: u32) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "a", "name": name}, "spec": spec})
}

pub fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}
