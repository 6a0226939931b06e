//! What has changed since the last look, as events and as workloads.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::FieldError;
use cede_engine::{Event, OutsidePod, WorkloadId, gpus_in};

use super::grouping::{Group, Grouping};
use super::meta::{Key, in_namespace};
use super::pod::Pod;
use super::{Cluster, Unit};

#[derive(Debug, Default)]
pub struct Changes {
    /// About all but workloads and outside pods.
    pub events: Vec<Event>,
    /// The workloads that are new, changed or gone, each as it was before.
    pub units: BTreeMap<WorkloadId, Option<Unit>>,
    /// About outside pods, and about what follows from a workload's pods. They come after the workloads'.
    pub later: Vec<Event>,
}

impl Cluster {
    /// Groups again all that has been touched.
    pub fn changes(&mut self) -> Changes {
        let (withdrawals, events) =
            std::mem::take(&mut self.events).into_iter().partition(|event| matches!(event, Event::Withdraw { .. }));
        let mut changes = Changes { events, later: withdrawals, ..Changes::default() };
        let dirty = std::mem::take(&mut self.dirty);
        let mut new = Vec::new();
        let mut outside: BTreeMap<Key, Option<OutsidePod>> = dirty
            .iter()
            .filter(|key| self.objects.pods.get(key).is_none_or(|pod| pod.finished()))
            .map(|key| (key.clone(), None))
            .collect();
        for root in &dirty {
            let mut memory = self.memories.remove(root).unwrap_or_default();
            for id in std::mem::take(&mut memory.ids) {
                let old = self.units.remove(&id).map(|unit| *unit);
                old.iter()
                    .flat_map(|unit| &unit.pods)
                    .for_each(|pod| drop(self.membership.remove(&Key::pod(&root.namespace, &pod.name))));
                changes.units.insert(id, old);
            }
            let Group { units, loose } = self.group(root, &mut memory);
            outside.extend(
                units.iter().flat_map(|unit| &unit.pods).map(|pod| (Key::pod(&root.namespace, &pod.name), None)),
            );
            outside.extend(loose.into_iter().map(|pod| (pod.meta().key().clone(), self.outside_pod(pod))));
            memory.ids = units.iter().map(|unit| unit.workload.id.clone()).collect();
            if !units.is_empty() {
                self.memories.insert(root.clone(), memory);
            }
            new.extend(units);
        }
        for unit in new {
            let (id, namespace) = (unit.workload.id.clone(), &unit.root.key.namespace);
            self.membership.extend(unit.pods.iter().map(|pod| (Key::pod(namespace, &pod.name), id.clone())));
            let drained = unit.pods.iter().filter(|pod| pod.drained && !pod.leaving).find_map(|pod| pod.node.clone());
            changes.later.extend(drained.map(|node| Event::Drain { workload: id.clone(), node }));
            if changes.units.entry(id.clone()).or_default().as_ref() == Some(&unit) {
                changes.units.remove(&id);
            }
            self.units.insert(id, Box::new(unit));
        }
        for (key, pod) in
            outside.into_iter().filter(|(key, pod)| self.outside.get(key) != pod.as_ref()).collect::<Vec<_>>()
        {
            let old = match pod.clone() {
                Some(pod) => self.outside.insert(key, pod),
                None => self.outside.remove(&key),
            };
            changes.later.extend(pod.map(Event::Outside).or(old.map(|old| Event::OutsideGone(old.key))));
        }
        let namespaces: BTreeSet<_> = dirty.iter().map(|key| &key.namespace).collect();
        namespaces.into_iter().for_each(|namespace| self.count_budgets(namespace, &mut changes.events));
        changes
    }

    fn group(&self, root: &Key, memory: &mut super::Memory) -> Group<'_> {
        let Self { objects, kinds, stopping, saved, complete, .. } = self;
        let grouping = Grouping { objects, kinds, stopping, saved, complete: *complete };
        if objects.root(root) != *root {
            return Group::default();
        } else if self.is_in_project(&root.namespace) {
            return grouping.group(root, memory);
        }
        let loose = objects.pods_of(root);
        // A dump may lack a waiting Job's Project, which is worth saying.
        let waits = objects.owners.get(root).is_some_and(|owner| owner.gang().is_some())
            && loose.iter().all(|pod| pod.node().is_none());
        if waits && !complete && !objects.namespaces.contains_key(&root.namespace) {
            return grouping.group(root, memory);
        }
        let lacks_gpus =
            |pod: &&&Pod| pod.unschedulable && !pod.leaving() && gpus_in(&pod.blueprint.requests.amounts) > 0;
        Group { units: loose.iter().filter(lacks_gpus).map(|pod| grouping.guest(pod)).collect(), loose }
    }

    fn outside_pod(&self, pod: &Pod) -> Option<OutsidePod> {
        let Key { namespace, name, .. } = pod.meta().key();
        Some(OutsidePod {
            key: format!("{namespace}/pod/{name}"),
            node: pod.node()?.clone(),
            shape: pod.blueprint.shape(namespace, &self.objects),
            project: Some(namespace.clone()).filter(|namespace| self.is_in_project(namespace) && !pod.is_critical()),
            // The kubelet takes a moment beyond the grace period.
            gone_by: pod.meta().deleted.map(|at| at + cede_engine::Span::secs(30)),
        })
    }

    fn count_budgets(&mut self, namespace: &str, events: &mut Vec<Event>) {
        for (key, budget) in in_namespace(&self.objects.budgets, namespace) {
            let covered = || {
                in_namespace(&self.objects.pods, namespace)
                    .filter(|(_, pod)| !pod.finished() && !pod.leaving() && budget.covers(&pod.meta().labels))
            };
            let outside = covered().filter(|(key, pod)| pod.ready && !self.membership.contains_key(key)).count();
            let resolved = budget.resolve(key, covered().count() as u32, outside as u32);
            if self.told_budgets.insert(key.clone(), resolved.clone()).as_ref() != Some(&resolved) {
                events.push(Event::Budget(resolved));
            }
        }
    }

    /// Whether a new or edited object that makes pods can be read.
    pub fn check_owner(object: &serde_json::Value, kinds: &[cede_api::WorkloadKind]) -> Result<(), FieldError> {
        super::Owner::read(object, kinds).map(drop)
    }

    /// What a pod takes from its node.
    pub fn requests_of(pod: &serde_json::Value) -> Result<cede_engine::Resources, FieldError> {
        super::requests::Requests::read(pod).map(|requests| requests.amounts)
    }
}
