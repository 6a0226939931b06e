//! Pods that a kubelet refuses to run, and what its words say of the cause.

use std::collections::BTreeMap;

use cede_engine::{Event, Fact, Resources, Time, WorkloadId, gpus_in, is_gpu};

use super::meta::Key;
use super::pod::Pod;

/// How a kubelet's message begins when it refuses a pod.
pub(crate) const REJECTION_PREFIX: &str = "Pod was rejected";
/// The reason when a device plugin does not hand out what the node advertised.
pub(crate) const DEVICE_ERROR: &str = "UnexpectedAdmissionError";
/// How the reason begins when the node has too little of a resource.
pub(crate) const SHORTAGE_PREFIX: &str = "OutOf";
/// What NVIDIA's device plugin says to a pod that asks for several replicas of a shared card.
const TOO_MANY_REPLICAS: &str = "maximum request size for shared resources";
const LONGEST_MESSAGE: usize = 300;

pub(super) struct Rejection {
    pub node: String,
    /// The kubelet's reason and message.
    pub why: String,
    pub at: Time,
}

impl Rejection {
    /// Whether every node would refuse a pod that asks for the same.
    pub fn is_of_the_request(&self) -> bool {
        self.why.contains(TOO_MANY_REPLICAS)
    }

    pub fn withdrawal(&self, workload: &WorkloadId) -> Event {
        let why = format!(
            "the kubelet of {} rejected its pod ({})",
            self.node, self.why
        );
        Event::Withdraw {
            workload: workload.clone(),
            node: Some(self.node.clone()),
            why,
        }
    }
}

/// The reason and message of a pod's status, if they say that its kubelet refused it.
pub(crate) fn in_status(phase: &str, reason: &str, message: &str) -> Option<String> {
    let refused = reason == DEVICE_ERROR
        || reason.starts_with(SHORTAGE_PREFIX)
        || message.starts_with(REJECTION_PREFIX);
    if phase != "Failed" || !refused {
        return None;
    }
    Some(format!(
        "{reason}: {}",
        message.chars().take(LONGEST_MESSAGE).collect::<String>()
    ))
}

#[derive(Default)]
pub(super) struct Rejections {
    /// By root, the requests that no node would ever grant, and the kubelet's words.
    bad_requests: BTreeMap<Key, (Resources, String)>,
}

impl Rejections {
    /// Takes in a new rejection of `pod`, as it was just before. `owner` is the top of its chain of
    /// owners. Returns the fact for the engine, if the kubelet's words are about the node's GPUs.
    pub fn note(
        &mut self,
        pod: &Pod,
        root: Key,
        owner: &Key,
        rejection: Rejection,
    ) -> Option<Fact> {
        let requests = &pod.blueprint.requests.amounts;
        if rejection.is_of_the_request() {
            self.bad_requests
                .insert(root, (requests.clone(), rejection.why));
            return None;
        }
        let Rejection { node, why, at } = rejection;
        let reason = why.split(':').next().unwrap_or_default();
        let about_gpus =
            reason == DEVICE_ERROR || reason.strip_prefix(SHORTAGE_PREFIX).is_some_and(is_gpu);
        if !about_gpus || gpus_in(requests) == 0 {
            return None;
        }
        Some(Fact::PodRejected {
            node,
            owner: format!("{} {owner}", owner.group),
            at,
            was_running: pod.is_running(),
            why,
        })
    }

    /// Why pods of this root with these requests are not tried again.
    pub fn obstacle(&self, root: &Key, requests: &Resources) -> Option<String> {
        let (_, why) = self
            .bad_requests
            .get(root)
            .filter(|(rejected, _)| rejected == requests)?;
        Some(format!(
            "its kubelet rejected what it asks for ({why}); submit it again with one shared GPU in each pod."
        ))
    }

    pub fn forget_root(&mut self, root: &Key) {
        self.bad_requests.remove(root);
    }
}
