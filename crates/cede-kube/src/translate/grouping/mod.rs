//! Groups pods into workloads. Each kind of root has a file, and [`assembly`] has what they share.

mod assembly;
mod claims;
mod gang;
mod leader_worker;
mod pod_group;
mod roster;
mod service;
mod single;
mod unlike;

use std::collections::{BTreeMap, BTreeSet};

use cede_api::WorkloadKind;
use cede_engine::{Resources, WorkloadId};

pub(super) use self::pod_group::is_pod_group;
pub(crate) use self::pod_group::size_of as pod_group_size;
pub(super) use self::roster::Portion;
use self::roster::Roster;
pub(crate) use self::single::is_made_again_by_cede;
use super::Cluster;
use super::meta::{Handle, Key, Meta};
use super::objects::Objects;
use super::operators::leader_worker::{MEMBERSHIP, set_of};
use super::owners::{Role, is_job, is_service};
use super::pod::Pod;
use super::unit::Tracked;

/// What is kept about one root between one look and the next.
#[derive(Default)]
pub(super) struct Memory {
    pub ids: BTreeSet<WorkloadId>,
    /// Its id, if it was last grouped as a service.
    pub service: Option<WorkloadId>,
    /// Outside every project, the workload of each pod that finds no GPUs, by the pod's name.
    pub guests: BTreeMap<String, WorkloadId>,
    roster: Roster,
    /// By pod set: the most that its real pods have asked for, which its controller can raise
    /// above the template.
    requested: BTreeMap<usize, Resources>,
    /// By pod set: how many pods a gang last had left to run.
    counts: Vec<u32>,
    replicas: BTreeMap<u32, service::Replica>,
    /// The numbers of a LeaderWorkerSet's groups.
    groups: BTreeSet<u32>,
}

pub(super) struct Grouping<'a> {
    cluster: &'a Cluster,
    objects: &'a Objects,
}

/// The workloads of one root, and its other pods.
#[derive(Default)]
pub(super) struct Group<'a> {
    pub units: Vec<Tracked>,
    /// Pods that belong to no workload.
    pub loose: Vec<&'a Pod>,
}

impl<'a> Group<'a> {
    const fn of_none(pods: Vec<&'a Pod>) -> Self {
        Self {
            units: Vec::new(),
            loose: pods,
        }
    }
}

/// Whether cede watches objects of this kind, and makes workloads of their pods.
fn makes_workloads(controller: &Handle, kinds: &[WorkloadKind]) -> bool {
    let is = |api_version: &str, kind: &str| {
        controller.api_version == api_version && controller.key.kind == kind
    };
    let is_or_links = |kind: &WorkloadKind| {
        is(&kind.api_version, &kind.kind)
            || kind
                .through
                .iter()
                .any(|link| is(&link.api_version, &link.kind))
    };
    is_job(&controller.key) || is_service(&controller.key) || kinds.iter().any(is_or_links)
}

/// The labels that say which group a pod is in.
pub(crate) fn membership_labels() -> impl Iterator<Item = &'static str> {
    MEMBERSHIP
        .into_iter()
        .chain([cede_api::keys::KUEUE_POD_GROUP])
}

/// The LeaderWorkerSet or pod group that a pod's labels put it in.
pub(super) fn group_of(pod: &Meta, kinds: &[WorkloadKind]) -> Option<Key> {
    match &pod.controller {
        Some(controller) if makes_workloads(controller, kinds) => set_of(pod),
        _ => set_of(pod).or_else(|| pod_group::key_of(pod)),
    }
}

impl<'a> Grouping<'a> {
    pub const fn of(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            objects: &cluster.objects,
        }
    }

    /// The unfinished pods of a root, or of a portion of it.
    pub fn pods(&self, root: &Key, portion: Option<&Portion>) -> Vec<&'a Pod> {
        let Some(portion) = portion else {
            return self.objects.pods_of(root);
        };
        let names = portion.pods.iter();
        names
            .filter_map(|name| self.objects.pod_of(root, name))
            .collect()
    }

    /// A `portion` must come from [`Self::widen`].
    pub fn group(&self, root: &Key, portion: Option<&Portion>, memory: &mut Memory) -> Group<'a> {
        if is_pod_group(root) {
            return self.pod_group(root);
        }
        let pods = self.pods(root, portion);
        let Some(owner) = self.objects.owners.get(root) else {
            return self.lone_pod(root, pods);
        };
        match &owner.role {
            _ if self.awaits_owner(&owner.meta) => Group::of_none(pods),
            Role::Gang(gang) if gang.sets.iter().any(|set| set.template.is_critical()) => {
                Group::of_none(pods)
            }
            Role::Gang(gang) => self.gang(owner, gang, pods, memory),
            Role::Service => self.service(owner, pods, portion, memory),
            Role::LeaderWorker(group) => self.leader_worker(owner, group, pods, portion, memory),
            Role::Link => Group::of_none(pods),
        }
    }

    /// Whether cede schedules a pod. An unbound pod from before cede was installed is left to its
    /// own scheduler.
    fn is_ours(&self, pod: &Pod) -> bool {
        !pod.is_critical() && (pod.gated || pod.node().is_some() || !self.cluster.complete)
    }

    fn is_stopping(&self, id: &WorkloadId) -> bool {
        self.cluster.stopping.contains(id)
    }

    /// Whether its controller is of a kind that makes workloads, and has not been seen yet or is
    /// gone.
    fn awaits_owner(&self, meta: &Meta) -> bool {
        let top = self.objects.top(meta);
        self.cluster.complete
            && top
                .controller
                .as_ref()
                .is_some_and(|owner| makes_workloads(owner, &self.cluster.kinds))
    }
}
