//! One pod: what it asks for, and how far it has come.

use std::net::SocketAddr;

use cede_api::{FieldError, keys, parse_time};
use cede_engine::{PodState, SYSTEM_PRIORITY, Time, WorkloadId, gpus_in};
use serde::Deserialize;
use serde_json::Value;

use super::blueprint::Blueprint;
use super::devices::MadeClaims;
use super::meta::{Key, Meta, field, holds, items, text, time};
use super::rejections::{self, Rejection};
use super::selectors::unpin;
use super::unit::Member;
use crate::doubt::Doubt;

/// The classes that every cluster has for its own components, with their values.
pub(super) const SYSTEM_CLASSES: [(&str, i32); 2] = [
    ("system-cluster-critical", SYSTEM_PRIORITY),
    ("system-node-critical", SYSTEM_PRIORITY + 1000),
];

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
    pub made_claims: MadeClaims,
    /// The pod group or LeaderWorkerSet that its labels put it in.
    pub group: Option<Key>,
    /// While it is being deleted, the seconds that it was given.
    grace_given: Option<i64>,
    pub tainted_off: bool,
    /// Once it has failed, the exit code of the first of its containers that did.
    pub failed_with: Option<i32>,
    /// When the first of its containers that run started. The pod's own start comes before its
    /// images are pulled.
    running_since: Option<Time>,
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

/// A pod that is being deleted, and still holds room on its node.
pub(crate) struct Terminating {
    pub key: Key,
    pub uid: String,
    pub node: String,
}

pub fn is_system_class(name: &str) -> bool {
    SYSTEM_CLASSES.iter().any(|(system, _)| *system == name)
}

/// Whether Kubernetes is evicting a pod because of a taint on its node.
pub(crate) fn is_tainted_off(pod: &Value) -> bool {
    let by_taint = |one: &Value| {
        one["type"] == "DisruptionTarget" && one["reason"] == "DeletionByTaintManager"
    };
    !pod["metadata"]["deletionTimestamp"].is_null()
        && items(&pod["status"]["conditions"]).iter().any(by_taint)
}

fn failed_with(status: &Value) -> Option<i32> {
    if status["phase"] != "Failed" {
        return None;
    }
    let lists = ["initContainerStatuses", "containerStatuses"];
    let containers = lists.into_iter().flat_map(|list| items(&status[list]));
    let mut codes = containers.filter_map(|one| one["state"]["terminated"]["exitCode"].as_i64());
    codes.find(|code| *code != 0)?.try_into().ok()
}

fn exporter(pod: &Value) -> Option<Exporter> {
    let name = text(&pod["metadata"]["name"]);
    let (_, usual) = [("dcgm-exporter", 9400), ("metrics-exporter", 5000)]
        .into_iter()
        .find(|(part, _)| name.contains(part))?;
    let ports = items(&pod["spec"]["containers"])
        .iter()
        .flat_map(|container| items(&container["ports"]));
    let ports: Vec<u16> = ports
        .filter_map(|port| port["containerPort"].as_u64()?.try_into().ok())
        .collect();
    let port = match ports.first() {
        Some(first) if !ports.contains(&usual) => *first,
        _ => usual,
    };
    let address = SocketAddr::new(text(&pod["status"]["podIP"]).parse().ok()?, port);
    (pod["status"]["phase"] == "Running").then(|| Exporter {
        node: text(&pod["spec"]["nodeName"]).into(),
        address,
    })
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
        let bound_to =
            Some(std::mem::take(&mut blueprint.spec.node_name).0).filter(|node| !node.is_empty());
        let gated = items(&pod["spec"]["schedulingGates"])
            .iter()
            .any(|gate| gate["name"] == keys::GATE);
        let pinned = !gated && blueprint.meta.annotation(keys::PINNED_AT).is_some();
        let turned_away =
            |one: &Value| one["type"] == "PodScheduled" && one["reason"] == "Unschedulable";
        let started =
            |container: &Value| parse_time(text(&container["state"]["running"]["startedAt"])).ok();
        // A pod that a person wrote for `cede plan` has never met the API server.
        if blueprint.meta.handle.uid.is_empty() && bound_to.is_none() && !pinned {
            blueprint.unadmitted = Some(pod.to_string().into());
        }
        Ok(Self {
            group: None,
            grace_given: pod["metadata"]["deletionGracePeriodSeconds"].as_i64(),
            tainted_off: is_tainted_off(pod),
            failed_with: failed_with(&pod["status"]),
            running_since: items(&pod["status"]["containerStatuses"])
                .iter()
                .filter_map(started)
                .min(),
            pinned_to: if pinned {
                blueprint.node_terms.as_deref_mut().and_then(unpin)
            } else {
                None
            },
            unschedulable: bound_to.is_none()
                && items(&pod["status"]["conditions"]).iter().any(turned_away),
            ready: holds(pod, "Ready"),
            status: field(pod, "status")?.unwrap_or_default(),
            exporter: exporter(pod),
            made_claims: MadeClaims::read(pod),
            pinnable: if gated {
                crate::pin::pinnable_part(&pod["spec"])
            } else {
                Value::Null
            },
            blueprint,
            bound_to,
            gated,
        })
    }

    pub fn meta(&self) -> &Meta {
        &self.blueprint.meta
    }

    pub fn name(&self) -> &str {
        &self.meta().key().name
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

    /// It has been sent to a node, and is not leaving.
    pub fn is_placed(&self) -> bool {
        self.node().is_some() && !self.leaving()
    }

    pub fn is_running(&self) -> bool {
        self.status.phase == "Running"
    }

    /// The kubelet's refusal to run the pod, from the mark that cede's webhook leaves or else from
    /// its status.
    pub fn rejection(&self) -> Option<Rejection> {
        let Status {
            phase,
            reason,
            message,
            start_time,
        } = &self.status;
        let marked = self.meta().annotation(keys::REJECTED).map(String::from);
        let why = marked.or_else(|| rejections::in_status(phase, reason, message))?;
        Some(Rejection {
            node: self.bound_to.clone()?,
            why,
            at: start_time.unwrap_or_else(|| self.placed_at()),
        })
    }

    pub fn doubt(&self) -> Option<Doubt> {
        Doubt::read(self.meta().annotation(keys::DOUBTED)?)
    }

    fn placed_at(&self) -> Time {
        self.meta()
            .annotation(keys::PINNED_AT)
            .and_then(|at| parse_time(at).ok())
            .unwrap_or(self.meta().created)
    }

    /// When it was sent to its node or, once it runs, when it began to.
    fn since(&self) -> Time {
        self.running_since
            .or(self.status.start_time)
            .unwrap_or_else(|| self.placed_at())
    }

    /// `None` once it has been deleted by force, and for one of the cluster's own components.
    pub fn terminating(&self) -> Option<Terminating> {
        if self.is_critical() || self.grace_given <= Some(0) {
            return None;
        }
        let node = self.bound_to.clone()?;
        Some(Terminating {
            key: self.meta().key().clone(),
            uid: self.meta().handle.uid.clone(),
            node,
        })
    }

    pub fn facts(&self, workload: Option<WorkloadId>) -> PodFacts {
        PodFacts {
            uid: self.meta().handle.uid.clone(),
            workload,
            node: self.bound_to.clone(),
            gpus: gpus_in(&self.blueprint.requests.amounts),
            started: self.is_running().then(|| self.since()),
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
        Some(cede_engine::Pod {
            set,
            node: self.node()?.clone(),
            state,
            since: self.since(),
        })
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
