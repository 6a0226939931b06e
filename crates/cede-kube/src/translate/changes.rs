//! What has changed since the last look, as events and as workloads.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::FieldError;
use cede_engine::{Event, OutsidePod, WorkloadId, gpus_in};

use super::grouping::{Group, Grouping};
use super::meta::{Key, in_namespace};
use super::pod::Pod;
use super::{Cluster, Member, Tracked, Unit};

#[derive(Debug, Default)]
pub struct Changes {
    /// About all but workloads and outside pods.
    pub events: Vec<Event>,
    /// The workloads that are new, changed or gone, each as it was before.
    pub units: BTreeMap<WorkloadId, Option<Unit>>,
    /// About outside pods, and about what follows from a workload's pods. They come after the
    /// workloads'.
    pub later: Vec<Event>,
}

impl Cluster {
    /// Groups again all that has been touched.
    pub fn changes(&mut self) -> Changes {
        let (withdrawals, events) = std::mem::take(&mut self.events)
            .into_iter()
            .partition(|event| matches!(event, Event::Withdraw { .. }));
        let mut changes = Changes {
            events,
            later: withdrawals,
            ..Changes::default()
        };
        self.endings.look();
        let dirty = std::mem::take(&mut self.dirty);
        let namespaces: BTreeSet<_> = dirty.iter().map(|key| &key.namespace).collect();
        let mut before = BTreeMap::new();
        self.regroup(&dirty, &mut before, &mut changes.later);
        // A quota is shared out between workloads as they now are, and what each gets changes it
        // again.
        let reallowed = namespaces
            .iter()
            .flat_map(|namespace| self.share_quotas(namespace))
            .collect();
        self.regroup(&reallowed, &mut before, &mut changes.later);

        for (id, old) in before {
            changes.later.extend(self.note_drain(&id));
            let new = self.units.get(&id);
            match new {
                Some(new) => changes.later.extend(self.disruption(&new.unit)),
                None => {
                    self.turns.remove(&id);
                    self.allowances.remove(&id);
                    self.creation_refusals.remove(&id);
                }
            }
            if new != old.as_ref() {
                changes.units.insert(id, old.map(|old| old.unit));
            }
        }
        namespaces
            .into_iter()
            .for_each(|namespace| self.count_budgets(namespace, &mut changes.events));
        changes.later.extend(self.grant_drains());
        changes
    }

    /// `before` gains each workload as it was, unless it has it already. `events` gains the news of
    /// outside pods.
    fn regroup(
        &mut self,
        roots: &BTreeSet<Key>,
        before: &mut BTreeMap<WorkloadId, Option<Box<Tracked>>>,
        events: &mut Vec<Event>,
    ) {
        let mut new = Vec::new();
        let has_ended = |key: &&Key| self.objects.pods.get(key).is_none_or(|pod| pod.finished());
        let mut outside: BTreeMap<Key, Option<OutsidePod>> = roots
            .iter()
            .filter(has_ended)
            .map(|key| (key.clone(), None))
            .collect();
        for root in roots {
            let pod_key = |pod: &Member| Key::pod(&root.namespace, &pod.name);
            let mut memory = self.memories.remove(root).unwrap_or_default();
            for id in std::mem::take(&mut memory.ids) {
                let old = self.units.remove(&id);
                for pod in old.iter().flat_map(|old| &old.unit.pods) {
                    self.membership.remove(&pod_key(pod));
                }
                before.entry(id).or_insert(old);
            }
            let Group { units, loose } = self.group(root, &mut memory);
            outside.extend(
                units
                    .iter()
                    .flat_map(|tracked| &tracked.unit.pods)
                    .map(|pod| (pod_key(pod), None)),
            );
            outside.extend(
                loose
                    .into_iter()
                    .map(|pod| (pod.meta().key().clone(), self.outside_pod(pod))),
            );
            memory.ids = units
                .iter()
                .map(|tracked| tracked.unit.workload.id.clone())
                .collect();
            if !units.is_empty() {
                self.memories.insert(root.clone(), memory);
            } else if !self.objects.owners.contains_key(root) {
                self.rejections.forget_root(root);
            }
            if self.gang_to_start(root).is_none() {
                self.verdicts.remove(root);
            }
            new.extend(units);
        }
        for tracked in new {
            let (id, namespace) = (
                tracked.unit.workload.id.clone(),
                &tracked.unit.root.key.namespace,
            );
            self.membership.extend(
                tracked
                    .unit
                    .pods
                    .iter()
                    .map(|pod| (Key::pod(namespace, &pod.name), id.clone())),
            );
            before.entry(id.clone()).or_default();
            self.units.insert(id, Box::new(tracked));
        }
        for (key, pod) in outside {
            if self.outside.get(&key) == pod.as_ref() {
                continue;
            }
            let old = match pod.clone() {
                Some(pod) => self.outside.insert(key, pod),
                None => self.outside.remove(&key),
            };
            events.extend(
                pod.map(Event::Outside)
                    .or(old.map(|old| Event::OutsideGone(old.key))),
            );
        }
    }

    /// Why a workload must leave a node, if one of its pods shows that it must.
    fn disruption(&self, unit: &Unit) -> Option<Event> {
        let workload = || unit.workload.id.clone();
        unit.pods.iter().find_map(|member| {
            let node = member.node.clone()?;
            let pod = self
                .objects
                .pods
                .get(&Key::pod(&unit.root.key.namespace, &member.name))?;
            if pod.tainted_off {
                let why = format!("a taint of node {node} evicted its pod");
                Some(Event::Withdraw {
                    workload: workload(),
                    node: None,
                    why,
                })
            } else if member.leaving {
                None
            } else {
                Some(pod.rejection()?.withdrawal(&workload()))
            }
        })
    }

    fn group(&self, root: &Key, memory: &mut super::Memory) -> Group<'_> {
        let (objects, grouping) = (&self.objects, Grouping::of(self));
        if objects.root(root) != *root {
            return Group::default();
        } else if self.is_in_project(&root.namespace) {
            return grouping.group(root, memory);
        }
        let loose = objects.pods_of(root);
        // A dump may lack a waiting Job's Project, which is worth saying.
        let waits = objects
            .owners
            .get(root)
            .is_some_and(|owner| owner.gang().is_some())
            && loose.iter().all(|pod| pod.node().is_none());
        if waits && !self.complete && !objects.namespaces.contains_key(&root.namespace) {
            return grouping.group(root, memory);
        }
        let lacks_gpus = |pod: &&&Pod| {
            pod.unschedulable && !pod.leaving() && gpus_in(&pod.blueprint.requests.amounts) > 0
        };
        Group {
            units: loose
                .iter()
                .filter(lacks_gpus)
                .map(|pod| grouping.guest(pod))
                .collect(),
            loose,
        }
    }

    fn outside_pod(&self, pod: &Pod) -> Option<OutsidePod> {
        let Key {
            namespace, name, ..
        } = pod.meta().key();
        Some(OutsidePod {
            key: format!("{namespace}/pod/{name}"),
            node: pod.node()?.clone(),
            shape: pod.blueprint.shape(namespace, &self.objects),
            project: Some(namespace.clone())
                .filter(|namespace| self.is_in_project(namespace) && !pod.is_critical()),
            // The kubelet takes a moment beyond the grace period.
            gone_by: pod
                .meta()
                .deleted
                .map(|at| at + cede_engine::Span::secs(30)),
        })
    }

    fn count_budgets(&mut self, namespace: &str, events: &mut Vec<Event>) {
        for (key, budget) in in_namespace(&self.objects.budgets, namespace) {
            let covered = || {
                in_namespace(&self.objects.pods, namespace).filter(|(_, pod)| {
                    !pod.finished() && !pod.leaving() && budget.covers(&pod.meta().labels)
                })
            };
            let outside = covered()
                .filter(|(key, pod)| pod.ready && !self.membership.contains_key(key))
                .count();
            let mut resolved = budget.resolve(key, covered().count() as u32, outside as u32);
            // The engine must know when an eviction would be refused, so that it spares the pod or
            // overrides the budget. It counts every pod that runs, and Kubernetes only
            // those that are ready.
            let unready = covered().filter(|(key, pod)| {
                pod.is_running() && !pod.ready && self.membership.contains_key(key)
            });
            if resolved.must_stay > 0 {
                resolved.must_stay = resolved.must_stay.saturating_add(unready.count() as u32);
            }
            // Kubernetes evicts no pod that two budgets cover.
            let others = || {
                in_namespace(&self.objects.budgets, namespace).filter(|(other, _)| *other != key)
            };
            if covered().any(|(_, pod)| others().any(|(_, other)| other.covers(&pod.meta().labels)))
            {
                resolved.must_stay = u32::MAX;
            }
            if self
                .told_budgets
                .insert(key.clone(), resolved.clone())
                .as_ref()
                != Some(&resolved)
            {
                events.push(Event::Budget(resolved));
            }
        }
    }

    /// Whether a new or edited object that makes pods can be read.
    pub fn check_owner(
        object: &serde_json::Value,
        kinds: &[cede_api::WorkloadKind],
    ) -> Result<(), FieldError> {
        super::Owner::read(object, kinds).map(drop)
    }

    /// What a pod takes from its node.
    pub fn requests_of(pod: &serde_json::Value) -> Result<cede_engine::Resources, FieldError> {
        super::requests::Requests::read(pod).map(|requests| requests.amounts)
    }
}
