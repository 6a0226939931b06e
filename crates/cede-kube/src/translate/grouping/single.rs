//! A pod that is a workload by itself.

use cede_engine::{Labels, Workload, gpus_in};

use super::{Group, Grouping, makes_workloads};
use crate::translate::meta::Key;
use crate::translate::pod::Pod;
use crate::translate::unit::{Control, Handling, Tracked};

/// Whether cede creates a pod with these labels and no controller again after a stop. JupyterHub
/// takes a missing pod as a stopped server, and would know nothing of one that came back.
pub(crate) fn is_made_again_by_cede(labels: &Labels) -> bool {
    let has = |key: &str, value: &str| labels.get(key).is_some_and(|found| found == value);
    !has("component", "singleuser-server")
        && !has("app.kubernetes.io/component", "singleuser-server")
}

pub(super) fn control_of(pod: &Pod) -> Control {
    let meta = pod.meta();
    if meta.controller.is_none() && is_made_again_by_cede(&meta.labels) {
        Control::Recreate
    } else {
        Control::Evict
    }
}

impl<'a> Grouping<'a> {
    /// The root is a pod, or was one that cede is to create again.
    pub(super) fn lone_pod(&self, root: &Key, pods: Vec<&'a Pod>) -> Group<'a> {
        let saved = self
            .cluster
            .saved
            .get(root)
            .filter(|saved| saved.group.is_none());
        let tracked = match (pods.first().copied(), saved) {
            (Some(pod), Some(saved)) if saved.meta().submitted() == pod.meta().submitted() => {
                self.single(pod, true)
            }
            (None, Some(saved)) => self.single(saved, false),
            (Some(pod), _) if !self.awaits_owner(pod.meta()) => return self.each_alone(pods),
            _ => return Group::of_none(pods),
        };
        Group {
            units: vec![tracked],
            loose: Vec::new(),
        }
    }

    /// Each pod as a workload of its own, unless it is not cede's to place or is leaving by itself.
    pub(super) fn each_alone(&self, pods: Vec<&'a Pod>) -> Group<'a> {
        let mut group = Group::default();
        for pod in pods {
            if self.is_ours(pod)
                && let tracked = self.single(pod, true)
                && self.stays_a_member(pod, &tracked.unit.workload.id)
            {
                group.units.push(tracked);
            } else {
                group.loose.push(pod);
            }
        }
        group
    }

    /// A pod that its owner deletes gives up its place. One that cede or a node's taint evicts is
    /// to come back.
    pub(super) fn stays_a_member(&self, pod: &Pod, id: &cede_engine::WorkloadId) -> bool {
        !pod.leaving()
            || self.is_stopping(id)
            || (pod.tainted_off && control_of(pod) == Control::Recreate)
    }

    /// The workload of one pod. Unless the pod `exists`, only its saved manifest is left.
    fn single(&self, pod: &Pod, exists: bool) -> Tracked {
        let mut tracked = self.begin(pod.meta(), &[&pod.blueprint], control_of(pod));
        tracked.unit.identity = format!("{:?}", pod.meta().submitted());
        if exists {
            tracked.add_pod(pod, 0);
        }
        self.weigh_loss(&mut tracked, pod);
        self.finish(&mut tracked, &[self.part_of(pod)]);
        tracked
    }

    /// A controller that cede does not know may take a deleted pod as a failure, as Argo Workflows
    /// does. Such a pod is not preemptible unless it says so. That confines it to the quota, so
    /// it applies only where a quota can cover it.
    pub(super) fn weigh_loss(&self, tracked: &mut Tracked, pod: &Pod) {
        let Some(controller) = &pod.meta().controller else {
            tracked.handling.is_lost_when_stopped = tracked.unit.control == Control::Evict;
            return;
        };
        if makes_workloads(controller, &self.cluster.kinds) {
            return;
        }
        tracked.handling.is_lost_when_stopped = true;
        let requests = &pod.blueprint.requests.amounts;
        let project = self
            .cluster
            .configuration
            .projects
            .get(&controller.key.namespace);
        let is_rationed = |resource: &String| {
            project.is_some_and(|project| !project.spec["quota"][resource].is_null())
        };
        let claims_gpus = self.claims_gpus(&controller.key.namespace, &pod.blueprint);
        if gpus_in(requests) > 0 || claims_gpus || requests.keys().any(is_rationed) {
            tracked
                .unit
                .workload
                .declared
                .preemptible
                .get_or_insert(false);
        }
    }

    /// A pod outside every project that finds no GPUs.
    pub fn guest(&self, pod: &Pod) -> Tracked {
        let mut tracked = self.begin(pod.meta(), &[&pod.blueprint], Control::Evict);
        tracked.unit.identity = format!("{:?}", pod.meta().submitted());
        self.finish(&mut tracked, &[self.part_of(pod)]);
        // The pod exists already, though it is no member, so no quota stands in its way.
        tracked.handling = Handling {
            claims: tracked.handling.claims,
            claiming: tracked.handling.claiming,
            ..Handling::default()
        };
        let workload = std::mem::take(&mut tracked.unit.workload);
        tracked.unit.workload = Workload {
            project: String::new(),
            declared: Default::default(),
            guest: true,
            ..workload
        };
        tracked
    }
}
