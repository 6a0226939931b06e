//! Stops a workload that has no field to suspend it: its pods are evicted, and bare ones are
//! created again.

use cede_api::keys;
use cede_engine::{Span, StopCause, WorkloadId};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::errands::{Errand, Eviction};
use super::saved::{self, MOST_SAVED_BYTES};
use super::tickets::Ticket;
use crate::kinds::Kind;
use crate::translate::{Cluster, Control, Key, Member, NOTEBOOK_STOPPED, Tracked, Unit};

impl Ticket {
    pub(super) fn manifests(&self) -> &[Value] {
        saved::manifests(self.spec.saved_pod.as_ref())
    }

    pub(super) fn stop_or_recreate(&self, unit: &Unit, longest_grace: Span) -> Option<Errand> {
        let path = |pod: &Member| Kind::pod().path(&unit.root.key.namespace, &pod.name);
        let doomed = || {
            unit.pods
                .iter()
                .filter(|pod| pod.node.is_some() && self.stop().is_some())
        };
        let is_unread = |pod: &&Member| {
            !self.expected.read.contains(&pod.uid)
                && !self
                    .manifests()
                    .iter()
                    .any(|saved| saved["metadata"]["uid"] == pod.uid)
        };
        let unread: Vec<_> = doomed()
            .filter(is_unread)
            .map(|pod| (path(pod), pod.uid.clone()))
            .collect();
        if unit.control == Control::Recreate && !unread.is_empty() {
            return Some(Errand::ReadManifests(unread));
        }

        // A pod from before its workload declared a save on SIGTERM has too short a grace of its own.
        let is_ours_to_say =
            unit.workload.grace > longest_grace || self.told_aftermath.keeps.is_some();
        let grace =
            is_ours_to_say.then(|| unit.workload.grace.min(longest_grace).0.max(1000) / 1000);
        let eviction = |pod: &Member| Eviction {
            path: path(pod),
            uid: pod.uid.clone(),
            request: json!({
                "apiVersion": "policy/v1", "kind": "Eviction",
                "metadata": {"name": pod.name, "annotations": {keys::WORKLOAD: unit.workload.id}},
                "deleteOptions": {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace},
            }),
        };
        let pods: Vec<_> = doomed()
            .filter(|pod| !pod.leaving && !self.expected.evicted.contains(&pod.uid))
            .map(eviction)
            .collect();
        if !pods.is_empty() {
            return Some(Errand::Evict {
                pods,
                past_budgets: self.goes_past_budgets(&unit.workload.id),
            });
        }

        let is_gone = |saved: &&Value| {
            !unit
                .pods
                .iter()
                .any(|pod| saved["metadata"]["name"] == pod.name)
        };
        let manifests: Vec<_> = self.manifests().iter().filter(is_gone).cloned().collect();
        if manifests.is_empty() || self.expected.created.is_some() {
            return None;
        }
        Some(Errand::CreatePods {
            collection: Kind::pod().path(&unit.root.key.namespace, ""),
            manifests,
        })
    }

    fn goes_past_budgets(&self, id: &WorkloadId) -> bool {
        self.stop().is_some_and(|stop| match &stop.why {
            // The budget still counts a pod that serves nobody, and the run cannot go on without it.
            _ if self.has_exited_pod => true,
            StopCause::Preempted { preemption, .. } if stop.why.heeds_disruption_budgets() => self
                .overrides
                .get(preemption)
                .is_some_and(|victims| victims.contains(id)),
            why => !why.heeds_disruption_budgets(),
        })
    }

    /// Whether a stop that has not begun would break a budget that the engine did not override.
    /// Kubernetes cannot be left to say so: it lets a Job be suspended past any budget, and
    /// would let part of a gang be evicted.
    pub(super) fn is_held_by_a_budget(&self, unit: &Unit, cluster: &Cluster) -> bool {
        let is_suspended = matches!(
            unit.control,
            Control::Suspend {
                suspended: true,
                ..
            }
        ) || self
            .expected
            .suspended
            .is_some_and(|(suspended, _)| suspended);
        let has_begun = is_suspended
            || !self.expected.evicted.is_empty()
            || unit.pods.iter().any(|pod| pod.leaving);
        self.stop().is_some()
            && !has_begun
            && !self.goes_past_budgets(&unit.workload.id)
            && !cluster.budgets_let_go(unit, [])
    }

    /// Keeps manifests that have been read. Returns false if they do not fit: a pod that cannot be
    /// stored is stopped all the same, or its size would make it immune.
    pub(super) fn save(&mut self, cluster: &mut Cluster, new: Vec<Value>) -> bool {
        let all = [self.manifests(), &new].concat();
        if all
            .iter()
            .map(|manifest| manifest.to_string().len())
            .sum::<usize>()
            > MOST_SAVED_BYTES
        {
            return false;
        }
        new.iter()
            .for_each(|manifest| cluster.set_saved(Key::of(manifest), Some(manifest)));
        saved::keep(&mut self.spec, all);
        true
    }

    /// Forgets the manifests of pods that have been created again, or that were not stopped after
    /// all. Returns their keys.
    pub(super) fn drop_needless_manifests(&mut self, unit: &Unit) -> Vec<Key> {
        let is_needless = |saved: &Value| {
            unit.pods
                .iter()
                .filter(|pod| saved["metadata"]["name"] == pod.name)
                .any(|pod| {
                    let stays = self.stop().is_none()
                        && !pod.leaving
                        && !self.expected.evicted.contains(&pod.uid);
                    saved["metadata"]["uid"] != pod.uid || stays
                })
        };
        if !self.manifests().iter().any(is_needless) {
            return Vec::new();
        }
        let (needless, needed): (Vec<_>, Vec<_>) =
            self.manifests().iter().cloned().partition(is_needless);
        saved::keep(&mut self.spec, needed);
        self.expected.created = None;
        needless.iter().map(Key::of).collect()
    }

    /// Whether it is to stop, and a pod of it has still not been asked to.
    pub(super) fn has_pods_to_stop(&self, unit: &Unit) -> bool {
        let stays = |pod: &Member| {
            pod.node.is_some() && !pod.leaving && !self.expected.evicted.contains(&pod.uid)
        };
        self.stop().is_some() && unit.pods.iter().any(stays)
    }

    /// A parked Notebook is stopped as Kubeflow stops one, so that its page shows that and can
    /// start it again.
    pub(super) fn stop_notebook(&mut self, Tracked { handling, .. }: &Tracked) -> Option<Errand> {
        let notebook = handling
            .notebook
            .as_ref()
            .filter(|notebook| self.standing.parked && !notebook.stopped)?;
        // Its pod is evicted all the same if the annotation cannot be written.
        if self
            .expected
            .notebook_stopped
            .is_some_and(|at| at.elapsed() < super::steps::ECHO)
        {
            return None;
        }
        self.expected.notebook_stopped = Some(Instant::now());
        let Key {
            namespace, name, ..
        } = &notebook.handle.key;
        let annotations = json!({NOTEBOOK_STOPPED: format!("{:.0}", jiff::Timestamp::now())});
        let patch = json!({"metadata": {"uid": notebook.handle.uid, "annotations": annotations}});
        Some(Errand::StopNotebook {
            path: Kind::notebook().path(namespace, name),
            patch,
        })
    }
}
