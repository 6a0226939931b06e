//! Takes bound pods through their lives, as kubelets would, and says what to tell the API server.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::super::api::text;
use super::requests::Amounts;
use super::script::{Kubelet, Pods, Rules, Stop};
use super::status;

const KILLED: i32 = 137;

/// Something to tell the API server about a pod.
pub struct Report {
    pub path: String,
    pub uid: String,
    pub change: Change,
}

pub enum Change {
    Status(Value),
    Remove,
}

#[derive(Default)]
pub struct Machine {
    pub allocatable: Amounts,
    pub address: String,
    pub kubelet: Kubelet,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Bound,
    WaitingForImage,
    Running,
    Ended,
    Removed,
}

struct Pod {
    object: Value,
    node: String,
    requests: Amounts,
    stage: Stage,
    deleted_at: Option<Instant>,
    exits_with: Option<i32>,
}

#[derive(Default)]
pub struct Fleet {
    pub machines: BTreeMap<String, Machine>,
    pub stops: Rules<Stop>,
    pub image_missing: Rules<bool>,
    pub overbookings: Vec<String>,
    /// By UID.
    pods: BTreeMap<String, Pod>,
}

impl Fleet {
    pub fn observe(&mut self, object: Value) -> Option<Report> {
        let uid = text(&object["metadata"]["uid"]).to_owned();
        let pod = self.pods.entry(uid.clone()).or_insert_with(|| Pod {
            object: Value::Null,
            node: text(&object["spec"]["nodeName"]).into(),
            requests: Amounts::default(),
            stage: Stage::Bound,
            deleted_at: None,
            exits_with: None,
        });
        if !object["metadata"]["deletionTimestamp"].is_null() {
            pod.deleted_at.get_or_insert_with(Instant::now);
        }
        if pod.stage != Stage::Removed && matches!(text(&object["status"]["phase"]), "Succeeded" | "Failed") {
            pod.stage = Stage::Ended;
        }
        pod.requests = Amounts::requested_by(&object);
        pod.object = object;
        self.advance(&uid)
    }

    /// Forgets the pods, by UID, that the API server no longer has.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.pods.retain(|uid, _| exists(uid));
    }

    /// Makes those of the pods that are running exit, and says how many they are.
    pub fn exit(&mut self, pods: &Pods, exit_code: i32) -> usize {
        let running = self.pods.values_mut().filter(|pod| pod.stage == Stage::Running && pods.include(&pod.object));
        running.map(|pod| pod.exits_with = Some(exit_code)).count()
    }

    /// Follows up on time that has passed, and on what the test has changed.
    pub fn advance_all(&mut self) -> Vec<Report> {
        let unsettled = self.pods.iter().filter(|(_, pod)| match pod.stage {
            Stage::Bound | Stage::WaitingForImage => true,
            Stage::Running => pod.deleted_at.is_some() || pod.exits_with.is_some(),
            Stage::Ended => pod.deleted_at.is_some(),
            Stage::Removed => false,
        });
        let uids: Vec<String> = unsettled.map(|(uid, _)| uid.clone()).collect();
        uids.iter().filter_map(|uid| self.advance(uid)).collect()
    }

    fn advance(&mut self, uid: &str) -> Option<Report> {
        let pod = &self.pods[uid];
        let machine = self.machines.get(&pod.node).filter(|machine| machine.kubelet != Kubelet::Dead)?;
        let metadata = &pod.object["metadata"];
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let ended = |status| (Stage::Ended, Change::Status(status));
        let (stage, change) = match (pod.stage, pod.deleted_at) {
            (Stage::Removed, _) | (Stage::Ended, None) => return None,
            (Stage::Ended, Some(_)) => (Stage::Removed, Change::Remove),
            (Stage::Running, _) => ended(status::exited(&pod.object, self.exit_code(pod)?)),
            (Stage::Bound | Stage::WaitingForImage, Some(_)) => ended(status::exited(&pod.object, KILLED)),
            (Stage::WaitingForImage, None) => self.start(pod, machine)?,
            (Stage::Bound, None) if machine.kubelet == Kubelet::RejectsGpuPods && pod.requests.has_devices() => {
                ended(status::rejected("UnexpectedAdmissionError", "Allocate failed due to no healthy devices present"))
            }
            (Stage::Bound, None) => match pod.requests.shortage(&self.used_on(&pod.node), &machine.allocatable) {
                Some(resource) => {
                    self.overbookings.push(format!("{namespace}/{name} found too little {resource} on {}", pod.node));
                    let message = format!("Node didn't have enough resource: {resource}");
                    ended(status::rejected(&format!("OutOf{resource}"), &message))
                }
                None => self.start(pod, machine)?,
            },
        };
        let report = Report { path: format!("/api/v1/namespaces/{namespace}/pods/{name}"), uid: uid.into(), change };
        self.pods.get_mut(uid)?.stage = stage;
        Some(report)
    }

    fn start(&self, pod: &Pod, machine: &Machine) -> Option<(Stage, Change)> {
        let (stage, status) = match self.image_missing.for_pod(&pod.object) {
            Some(true) => (Stage::WaitingForImage, status::waiting_for_image(&pod.object)),
            _ => (Stage::Running, status::running(&pod.object, &machine.address)),
        };
        (stage != pod.stage).then_some((stage, Change::Status(status)))
    }

    /// The code with which a running pod has exited by now, if it has.
    fn exit_code(&self, pod: &Pod) -> Option<i32> {
        if pod.exits_with.is_some() {
            return pod.exits_with;
        }
        let stopping_for = pod.deleted_at?.elapsed();
        let Stop::After { delay, exit_code } = self.stops.for_pod(&pod.object).unwrap_or(Stop::AT_ONCE) else {
            return None;
        };
        let grace = Duration::from_secs(pod.object["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
        (stopping_for >= delay.min(grace)).then_some(if delay <= grace { exit_code } else { KILLED })
    }

    fn used_on(&self, node: &str) -> Amounts {
        let mut used = Amounts::default();
        for pod in self.pods.values() {
            if pod.node == node && matches!(pod.stage, Stage::WaitingForImage | Stage::Running) {
                used.add(&pod.requests);
            }
        }
        used
    }
}
