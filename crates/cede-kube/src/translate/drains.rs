//! Lets drained workloads go, as far as PodDisruptionBudgets allow.
//!
//! cede moves a workload some time after it has turned the drain's eviction away. Kubernetes counts
//! nothing in that time, and knows nothing of gangs, so it would let every eviction under one
//! budget through.

use std::collections::BTreeSet;

use cede_engine::{Event, WorkloadId};

use super::meta::in_namespace;
use super::nodes::UNSCHEDULABLE;
use super::{Cluster, Member, Unit};

/// The taints by which kubectl, Cluster Autoscaler and Karpenter close a node that they are
/// emptying.
const CORDONS: [&str; 3] = [
    UNSCHEDULABLE,
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
];

/// The workloads with a pod that a drain has asked to evict.
#[derive(Default)]
pub(super) struct Drains {
    new: BTreeSet<WorkloadId>,
    /// A budget has kept them so far.
    held: BTreeSet<WorkloadId>,
    leaving: BTreeSet<WorkloadId>,
}

fn drained_pod(unit: &Unit) -> Option<&Member> {
    unit.pods
        .iter()
        .find(|pod| pod.drained && !pod.leaving && pod.node.is_some())
}

fn drain_of(unit: &Unit) -> Option<Event> {
    Some(Event::Drain {
        workload: unit.workload.id.clone(),
        node: drained_pod(unit)?.node.clone()?,
    })
}

impl Cluster {
    /// For a workload that an earlier leader has begun to move.
    pub(crate) fn set_leaving(&mut self, id: &WorkloadId) {
        self.drains.leaving.insert(id.clone());
    }

    /// Call it for each workload that has been grouped again. Returns the news of one that is
    /// leaving already.
    pub(super) fn note_drain(&mut self, id: &WorkloadId) -> Option<Event> {
        let drain = self.unit(id).and_then(drain_of);
        if drain.is_none() {
            self.drains.held.remove(id);
            self.drains.leaving.remove(id);
        } else if !self.drains.leaving.contains(id) {
            if !self.drains.held.contains(id) {
                self.drains.new.insert(id.clone());
            }
            return None;
        }
        drain
    }

    /// Call it once the budgets have been counted.
    pub(super) fn grant_drains(&mut self) -> Vec<Event> {
        let mut asking = std::mem::take(&mut self.drains.new);
        // The mark on a pod outlasts a drain that was given up.
        asking.extend(
            self.drains
                .held
                .iter()
                .filter(|id| self.is_on_a_cordoned_node(id))
                .cloned(),
        );
        let mut events = Vec::new();
        for id in asking {
            let Some(unit) = self.unit(&id) else { continue };
            if self.budgets_let_go(unit, |other| {
                self.drains.leaving.contains(other) || self.stopping.contains(other)
            }) {
                events.extend(drain_of(unit));
                self.drains.held.remove(&id);
                self.drains.leaving.insert(id);
            } else {
                self.drains.held.insert(id);
            }
        }
        events
    }

    fn is_on_a_cordoned_node(&self, id: &WorkloadId) -> bool {
        let node = self
            .unit(id)
            .and_then(drained_pod)
            .and_then(|pod| self.nodes.get(pod.node.as_ref()?));
        node.is_some_and(|node| CORDONS.into_iter().any(|key| node.has_taint(key)))
    }

    /// Whether every budget would hold without a workload's pods, and without those of the
    /// workloads that are going.
    pub(crate) fn budgets_let_go(
        &self,
        unit: &Unit,
        is_going: impl Fn(&WorkloadId) -> bool,
    ) -> bool {
        let (id, namespace) = (&unit.workload.id, &unit.root.key.namespace);
        in_namespace(&self.objects.budgets, namespace).all(|(key, budget)| {
            let (mut loses_one, mut staying) = (false, 0u32);
            for (key, pod) in in_namespace(&self.objects.pods, namespace) {
                let counts =
                    pod.is_running() && !pod.leaving() && budget.covers(&pod.meta().labels);
                match self.membership.get(key).filter(|_| counts) {
                    Some(workload) if workload == id => loses_one |= pod.ready,
                    Some(workload) if !is_going(workload) => staying += 1,
                    _ => {}
                }
            }
            let told = self.told_budgets.get(key).filter(|_| loses_one);
            told.is_none_or(|told| staying.saturating_add(told.healthy_outside) >= told.must_stay)
        })
    }
}
