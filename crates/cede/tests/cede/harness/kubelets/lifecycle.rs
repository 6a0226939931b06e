//! Takes bound pods through their lives, as kubelets would, and says what to tell the API server.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::super::api::text;
use super::requests::Amounts;
use super::script::{Kubelet, Pods, Rules, Stop};
use super::status::{self, Facts, KILLED};

/// How soon an ending that the API server has not stored is reported again. A real kubelet takes ten
/// seconds.
const REPEAT_AFTER: Duration = Duration::from_millis(500);

/// Something to tell the API server about a pod.
pub struct Report {
    pub path: String,
    pub uid: String,
    pub change: Change,
}

impl Report {
    pub fn is_of_an_ending(&self) -> bool {
        matches!(&self.change, Change::Status(status) if is_terminal(status))
    }
}

fn is_terminal(status: &Value) -> bool {
    matches!(text(&status["phase"]), "Succeeded" | "Failed")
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
    /// The status that was last reported.
    reported: Value,
    reported_at: Instant,
    deletion: Option<Deletion>,
    exits_with: Option<i32>,
}

impl Pod {
    fn is_stored_as_ended(&self) -> bool {
        is_terminal(&self.object["status"])
    }
}

/// The first that the kubelet saw. A real one ignores a shorter grace that comes once it has begun
/// to kill a pod.
#[derive(Clone, Copy)]
struct Deletion {
    seen: Instant,
    grace: Duration,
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
            reported: object["status"].clone(),
            reported_at: Instant::now(),
            deletion: None,
            exits_with: None,
        });
        if !object["metadata"]["deletionTimestamp"].is_null() {
            let grace = Duration::from_secs(
                object["metadata"]["deletionGracePeriodSeconds"]
                    .as_u64()
                    .unwrap_or(0),
            );
            pod.deletion.get_or_insert(Deletion {
                seen: Instant::now(),
                grace,
            });
        }
        pod.requests = Amounts::requested_by(&object);
        pod.object = object;
        if pod.stage != Stage::Removed && pod.is_stored_as_ended() {
            pod.stage = Stage::Ended;
        }
        self.advance(&uid)
    }

    /// Forgets the pods, by UID, that the API server no longer has.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        self.pods.retain(|uid, _| exists(uid));
    }

    /// Makes those of the pods that are running exit, and says how many they are.
    pub fn exit(&mut self, pods: &Pods, exit_code: i32) -> usize {
        let running = self
            .pods
            .values_mut()
            .filter(|pod| pod.stage == Stage::Running && pods.include(&pod.object));
        running.map(|pod| pod.exits_with = Some(exit_code)).count()
    }

    /// Follows up on time that has passed, and on what the test has changed.
    pub fn advance_all(&mut self) -> Vec<Report> {
        let unsettled = self.pods.iter().filter(|(_, pod)| match pod.stage {
            Stage::Bound | Stage::WaitingForImage => true,
            Stage::Running => pod.deletion.is_some() || pod.exits_with.is_some(),
            Stage::Ended => pod.deletion.is_some() || !pod.is_stored_as_ended(),
            Stage::Removed => false,
        });
        let uids: Vec<String> = unsettled.map(|(uid, _)| uid.clone()).collect();
        uids.iter().filter_map(|uid| self.advance(uid)).collect()
    }

    fn advance(&mut self, uid: &str) -> Option<Report> {
        let pod = &self.pods[uid];
        let machine = self
            .machines
            .get(&pod.node)
            .filter(|machine| machine.kubelet != Kubelet::Dead)?;
        let metadata = &pod.object["metadata"];
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let ended = |status| (Stage::Ended, Change::Status(status));
        let facts = Facts {
            pod: &pod.object,
            previous: &pod.reported,
            address: &machine.address,
        };
        let (stage, change) = match (pod.stage, pod.deletion) {
            // A kubelet removes no pod whose ending is not stored.
            (Stage::Ended, _) if !pod.is_stored_as_ended() => {
                (pod.reported_at.elapsed() >= REPEAT_AFTER).then(|| ended(pod.reported.clone()))?
            }
            (Stage::Removed, _) | (Stage::Ended, None) => return None,
            (Stage::Ended, Some(_)) => (Stage::Removed, Change::Remove),
            (Stage::Running, _) => ended(facts.exited(self.exit_code(pod)?)),
            (Stage::Bound | Stage::WaitingForImage, Some(_)) => {
                ended(facts.deleted_before_it_ran())
            }
            (Stage::WaitingForImage, None) => self.start(pod, &facts)?,
            (Stage::Bound, None)
                if machine.kubelet == Kubelet::RejectsGpuPods && pod.requests.has_devices() =>
            {
                ended(status::rejected_by_device_plugin())
            }
            (Stage::Bound, None) => match pod
                .requests
                .shortage(&self.used_on(&pod.node), &machine.allocatable)
            {
                Some(shortage) => {
                    let (resource, node) = (&shortage.resource, &pod.node);
                    self.overbookings.push(format!(
                        "{namespace}/{name} found too little {resource} on {node}"
                    ));
                    ended(status::rejected_for(&shortage))
                }
                None => self.start(pod, &facts)?,
            },
        };
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        let pod = self.pods.get_mut(uid)?;
        pod.stage = stage;
        if let Change::Status(status) = &change {
            (pod.reported, pod.reported_at) = (status.clone(), Instant::now());
        }
        Some(Report {
            path,
            uid: uid.into(),
            change,
        })
    }

    fn start(&self, pod: &Pod, facts: &Facts) -> Option<(Stage, Change)> {
        match self.image_missing.for_pod(&pod.object) {
            Some(true) if pod.stage == Stage::WaitingForImage => None,
            Some(true) => Some((
                Stage::WaitingForImage,
                Change::Status(facts.waiting_for_image()),
            )),
            _ => Some((Stage::Running, Change::Status(facts.running()))),
        }
    }

    /// The code with which a running pod has exited by now, if it has.
    fn exit_code(&self, pod: &Pod) -> Option<i32> {
        if pod.exits_with.is_some() {
            return pod.exits_with;
        }
        let Deletion { seen, grace } = pod.deletion?;
        let Stop::After { delay, exit_code } =
            self.stops.for_pod(&pod.object).unwrap_or(Stop::AT_ONCE)
        else {
            return None;
        };
        (seen.elapsed() >= delay.min(grace)).then_some(if delay <= grace {
            exit_code
        } else {
            KILLED
        })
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
