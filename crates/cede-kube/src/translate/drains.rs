//! Lets drained workloads go, as far as PodDisruptionBudgets allow.
//!
//! cede moves a workload some time after it has turned the drain's eviction away. Kubernetes counts
//! nothing in that time, and knows nothing of gangs, so it would let every eviction under one
//! budget through.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Event, WorkloadId};

use super::nodes::UNSCHEDULABLE;
use super::tallies::Sum;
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
    /// The workloads that a budget has kept in place so far.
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
    /// Records that an earlier leader has begun to move a workload.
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
            if self.budgets_let_go(unit, self.drains.leaving.union(&self.stopping)) {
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
    pub(crate) fn budgets_let_go<'a>(
        &self,
        unit: &Unit,
        going: impl IntoIterator<Item = &'a WorkloadId>,
    ) -> bool {
        // How many members stay under each budget that would lose a ready pod.
        let mut staying = BTreeMap::new();
        for key in unit.pod_keys() {
            if self.objects.pods.get(&key).is_some_and(|pod| pod.ready) {
                for budget in self.tallies.budgets_over(&key) {
                    staying.insert(budget, self.tallies.get(budget, Sum::RunningMembers) as u32);
                }
            }
        }
        if staying.is_empty() {
            return true;
        }
        let others = going.into_iter().filter(|id| **id != unit.workload.id);
        let units = others.filter_map(|id| self.unit(id)).chain([unit]);
        for key in units.flat_map(Unit::pod_keys) {
            for budget in self.tallies.budgets_over(&key) {
                if let Some(members) = staying.get_mut(budget) {
                    *members = members.saturating_sub(1);
                }
            }
        }
        staying.into_iter().all(|(budget, members)| {
            let told = self.told_budgets.get(budget);
            told.is_none_or(|told| members.saturating_add(told.healthy_outside) >= told.must_stay)
        })
    }
}
