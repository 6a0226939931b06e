//! One pod: what it asks for, and how far it has come.

use std::net::SocketAddr;

use cede_api::{FieldError, keys, parse_time};
use cede_engine::{PodState, SYSTEM_PRIORITY, Time, WorkloadId, gpus_in};
use serde::Deserialize;
use serde_json::Value;

use super::blueprint::Blueprint;
use super::meta::{Meta, field, holds, items, text, time};
use super::selectors::unpin;
use super::unit::Member;

/// The classes that every cluster has for its own components, with their values.
pub(super) const SYSTEM_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", SYSTEM_PRIORITY), ("system-node-critical", SYSTEM_PRIORITY + 1000)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pod {
    /// Without cede's pin.
    pub blueprint: Blueprint,
    pub bound_to: Option<String>,
    pinned_to: Option<String>,
    /// It waits at cede's gate.
    pub gated: bool,
    pub ready: bool,
    /// kube-scheduler has tried it, and found no node.
    pub unschedulable: bool,
    pub exporter: Option<Exporter>,
    pinnable: Value,
    status: Status,
}

/// A pod of AMD's or NVIDIA's metrics exporter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exporter {
    pub node: String,
    pub address: SocketAddr,
}

/// What the rest of cede may need to know of a pod.
#[derive(Clone, Debug)]
pub struct PodFacts {
    pub uid: String,
    pub workload: Option<WorkloadId>,
    pub node: Option<String>,
    pub gpus: u64,
    /// Since when it runs, while it does.
    pub started: Option<Time>,
}

pub fn is_system_class(name: &str) -> bool {
    SYSTEM_CLASSES.iter().any(|(system, _)| *system == name)
}

fn exporter(pod: &Value) -> Option<Exporter> {
    let name = text(&pod["metadata"]["name"]);
    let (_, usual) =
        [("dcgm-exporter", 9400), ("metrics-exporter", 5000)].into_iter().find(|(part, _)| name.contains(part))?;
    let ports = items(&pod["spec"]["containers"]).iter().flat_map(|container| items(&container["ports"]));
    let ports: Vec<u16> = ports.filter_map(|port| port["containerPort"].as_u64()?.try_into().ok()).collect();
    let port = ports.first().copied().filter(|_| !ports.contains(&usual)).unwrap_or(usual);
    let address = SocketAddr::new(text(&pod["status"]["podIP"]).parse().ok()?, port);
    (pod["status"]["phase"] == "Running").then(|| Exporter { node: text(&pod["spec"]["nodeName"]).into(), address })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    message: String,
    #[serde(deserialize_with = "time")]
    start_time: Option<Time>,
}

impl Pod {
    pub fn read(pod: &Value) -> Result<Self, FieldError> {
        let mut blueprint = Blueprint::read(pod)?;
        let bound_to = Some(std::mem::take(&mut blueprint.spec.node_name).0).filter(|node| !node.is_empty());
        let gated = items(&pod["spec"]["schedulingGates"]).iter().any(|gate| gate["name"] == keys::GATE);
        let pinned = !gated && blueprint.meta.annotation(keys::PINNED_AT).is_some();
        let turned_away = |one: &Value| one["type"] == "PodScheduled" && one["reason"] == "Unschedulable";
        Ok(Self {
            pinned_to: blueprint.node_terms.as_deref_mut().filter(|_| pinned).and_then(unpin),
            unschedulable: bound_to.is_none() && items(&pod["status"]["conditions"]).iter().any(turned_away),
            ready: holds(pod, "Ready"),
            status: field(pod, "status")?.unwrap_or_default(),
            exporter: exporter(pod),
            pinnable: if gated { crate::pin::pinnable_part(&pod["spec"]) } else { Value::Null },
            blueprint,
            bound_to,
            gated,
        })
    }

    pub fn meta(&self) -> &Meta {
        &self.blueprint.meta
    }

    /// Where it is bound or pinned.
    pub fn node(&self) -> Option<&String> {
        self.bound_to.as_ref().or(self.pinned_to.as_ref())
    }

    pub fn leaving(&self) -> bool {
        self.meta().deleted.is_some()
    }

    pub fn succeeded(&self) -> bool {
        self.status.phase == "Succeeded"
    }

    pub fn finished(&self) -> bool {
        self.succeeded() || self.status.phase == "Failed"
    }

    /// It is one of the cluster's own components, which cede never holds or stops.
    pub fn is_critical(&self) -> bool {
        !self.gated && self.blueprint.is_critical()
    }

    /// The node whose kubelet refused it the GPUs that the node advertised, and why.
    pub fn rejection(&self) -> Option<(String, String)> {
        let Status { reason, message, .. } = &self.status;
        let refused =
            reason == "UnexpectedAdmissionError" || reason.strip_prefix("OutOf").is_some_and(cede_engine::is_gpu);
        let node = self.bound_to.clone().filter(|_| refused && gpus_in(&self.blueprint.requests.amounts) > 0)?;
        Some((node, format!("{reason}: {}", message.chars().take(200).collect::<String>())))
    }

    pub fn facts(&self, workload: Option<WorkloadId>) -> PodFacts {
        PodFacts {
            uid: self.meta().handle.uid.clone(),
            workload,
            node: self.bound_to.clone(),
            gpus: gpus_in(&self.blueprint.requests.amounts),
            started: (self.status.phase == "Running").then(|| self.status.start_time.unwrap_or(self.meta().created)),
        }
    }

    /// What the engine sees of it, once it has been sent to a node.
    pub fn present(&self, set: usize) -> Option<cede_engine::Pod> {
        let state = match self.bound_to {
            _ if self.leaving() => PodState::Leaving,
            None => PodState::Pinned,
            // A hand-written pod has no status.
            Some(_) if matches!(self.status.phase.as_str(), "Running" | "") => PodState::Running,
            Some(_) => PodState::Bound,
        };
        let pinned = || parse_time(self.meta().annotation(keys::PINNED_AT)?).ok();
        let since = self.status.start_time.or_else(pinned).unwrap_or(self.meta().created);
        Some(cede_engine::Pod { set, node: self.node()?.clone(), state, since })
    }

    pub fn member(&self, set: usize) -> Member {
        Member {
            name: self.meta().key().name.clone(),
            uid: self.meta().handle.uid.clone(),
            set,
            gated: self.gated,
            node: self.node().cloned(),
            leaving: self.leaving(),
            drained: self.meta().annotation(keys::DRAINED).is_some(),
            pinnable: self.pinnable.clone(),
        }
    }
}
