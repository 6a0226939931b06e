//! What has changed since the last look, as events and as workloads.

use std::collections::BTreeMap;

use cede_api::FieldError;
use cede_engine::{Event, Fact, OutsidePod, WorkloadId, gpus_in};

use super::grouping::{Group, Grouping, Memory, Portion};
use super::meta::Key;
use super::pod::Pod;
use super::tallies::Sum;
use super::volumes::Claim;
use super::{Cluster, Tracked, Unit};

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

/// The workloads that have been grouped again, each as it was before.
pub(super) type Regrouped = BTreeMap<WorkloadId, Option<Box<Tracked>>>;

impl Cluster {
    /// Groups again all that has been touched.
    pub fn take_changes(&mut self) -> Changes {
        self.review_supply();
        let (withdrawals, events) = std::mem::take(&mut self.events)
            .into_iter()
            .partition(|event| matches!(event, Event::Withdraw { .. }));
        let mut changes = Changes {
            events,
            later: withdrawals,
            ..Changes::default()
        };
        self.devices.note_events(&changes.events);
        self.endings.look();
        let mut before = Regrouped::new();
        self.regroup(&mut before, &mut changes.later);
        self.settle_claims();
        // A quota is shared out between workloads as they now are, and what each gets changes it
        // again.
        self.share_quotas();
        self.regroup(&mut before, &mut changes.later);
        self.report_outside_claims(&mut changes.later);
        self.withdraw_overruns(&mut changes.later);
        self.order_sharers_out(&before);

        for (id, old) in before {
            changes.later.extend(self.note_drain(&id));
            let new = self.units.get(&id);
            match new {
                Some(new) => changes.later.extend(self.disruption(&new.unit)),
                None => {
                    self.precedences.remove(&id);
                    self.allowances.remove(&id);
                    self.creation_refusals.remove(&id);
                }
            }
            if new != old.as_ref() {
                changes.units.insert(id, old.map(|old| old.unit));
            }
        }
        for key in std::mem::take(&mut self.tallies.changed) {
            changes.events.extend(self.news_of_budget(key));
        }
        changes.later.extend(self.grant_drains());
        changes
    }

    /// What no event can say, of all that has happened since this was last called. The engine must
    /// hear it before the events of [`Self::take_changes`].
    pub fn take_facts(&mut self) -> Vec<Fact> {
        let mut facts = std::mem::take(&mut self.facts);
        facts.extend(self.configuration.take_facts());
        for node in std::mem::take(&mut self.untold_failures) {
            let since = self.failing_nodes.get(&node).copied();
            facts.push(Fact::Silent { node, since });
        }
        let settings = &self.configuration.in_force;
        let lost_nodes = settings.lost_nodes.clone().unwrap_or_default();
        if self.told_lost_nodes.as_ref() != Some(&lost_nodes) {
            facts.push(Fact::LostAfter(lost_nodes.stop_after()));
            facts.push(Fact::ForceAfter(lost_nodes.force_after()));
            self.told_lost_nodes = Some(lost_nodes);
        }
        facts
    }

    /// `before` gains each workload as it was, unless it has it already. `events` gains the news of
    /// outside pods.
    pub(super) fn regroup(&mut self, before: &mut Regrouped, events: &mut Vec<Event>) {
        let dirty = std::mem::take(&mut self.dirty);
        let mut touched = std::mem::take(&mut self.touched);
        touched.retain(|root, _| !dirty.contains(root));
        let has_ended = |key: &&Key| self.objects.pods.get(key).is_none_or(|pod| pod.finished());
        let mut outside: BTreeMap<Key, Option<OutsidePod>> = dirty
            .iter()
            .filter(has_ended)
            .map(|key| (key.clone(), None))
            .collect();
        let mut new = Vec::new();
        let whole = dirty.into_iter().map(|root| (root, None));
        let partly = touched
            .into_iter()
            .map(|(root, changed)| (root, Some(changed)));
        for (root, changed) in whole.chain(partly) {
            let mut memory = self.memories.remove(&root).unwrap_or_default();
            let portion = changed.and_then(|changed| self.portion(&root, changed, &memory));
            let (portion, ids) = portion.unzip();
            for id in ids.unwrap_or_else(|| memory.ids.iter().cloned().collect()) {
                if memory.ids.remove(&id) {
                    let old = self.remove_unit(&id);
                    before.entry(id).or_insert(old);
                }
            }
            let Group { units, loose } = self.group(&root, portion.as_ref(), &mut memory);
            for Tracked { unit, .. } in &units {
                outside.extend(unit.pod_keys().map(|key| (key, None)));
                memory.ids.insert(unit.workload.id.clone());
            }
            for pod in loose {
                outside.insert(pod.meta().key().clone(), self.outside_pod(pod));
            }
            if self.gang_to_start(&root).is_none() {
                self.verdicts.remove(&root);
            }
            if !memory.ids.is_empty() || memory.service.is_some() {
                self.memories.insert(root, memory);
            } else if !self.objects.owners.contains_key(&root) {
                self.rejections.forget_root(&root);
            }
            new.extend(units);
        }
        for tracked in new {
            before.entry(tracked.unit.workload.id.clone()).or_default();
            self.insert_unit(tracked);
        }
        for id in before.keys().filter(|id| !self.units.contains_key(id)) {
            self.devices.set_claimer(id, None);
        }
        self.count_stale_pods();
        for (key, pod) in outside {
            self.devices.note_pod(&key);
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

    /// The part of a root that must be grouped again after a change, and the ids of its workloads.
    /// `None` is all of it.
    fn portion(
        &self,
        root: &Key,
        changed: Portion,
        memory: &Memory,
    ) -> Option<(Portion, Vec<WorkloadId>)> {
        if !self.is_outside_projects(&root.namespace) {
            return Grouping::of(self).widen(root, &changed, memory);
        }
        let guests = changed.pods.iter().filter_map(|pod| memory.guests.get(pod));
        let guests = guests.cloned().collect();
        Some((changed, guests))
    }

    /// A dump may lack both a namespace and its Project, and then does not say.
    fn is_outside_projects(&self, namespace: &str) -> bool {
        !self.is_in_project(namespace)
            && (self.complete || self.objects.namespaces.contains_key(namespace))
    }

    fn insert_unit(&mut self, tracked: Tracked) {
        let Tracked { unit, handling } = &tracked;
        let id = unit.workload.id.clone();
        for key in unit.pod_keys() {
            if !self.objects.budgets.is_empty() {
                self.tallies.stale.insert(key.clone());
            }
            self.membership.insert(key, id.clone());
        }
        for claim in &handling.claims {
            self.mounts
                .insert((Claim::key(&unit.root.key.namespace, claim), id.clone()));
        }
        self.devices.set_claimer(&id, handling.claiming.as_deref());
        self.list_by_labels(unit, true);
        if !handling.uncreated.is_empty() {
            self.claimants.insert(id.clone());
            self.shares.stale.insert(id.clone());
        }
        self.units.insert(id, Box::new(tracked));
    }

    fn remove_unit(&mut self, id: &WorkloadId) -> Option<Box<Tracked>> {
        let tracked = self.units.remove(id)?;
        let Tracked { unit, handling } = &*tracked;
        for key in unit.pod_keys() {
            self.membership.remove(&key);
            if !self.objects.budgets.is_empty() {
                self.tallies.stale.insert(key);
            }
        }
        for claim in &handling.claims {
            self.mounts
                .remove(&(Claim::key(&unit.root.key.namespace, claim), id.clone()));
        }
        self.list_by_labels(unit, false);
        if self.claimants.remove(id) {
            self.shares.stale.insert(id.clone());
        }
        Some(tracked)
    }

    fn list_by_labels(&mut self, Unit { workload, root, .. }: &Unit, is_listed: bool) {
        for set in &workload.pod_sets {
            let (namespace, labels) = (&root.key.namespace, &set.shape.labels);
            self.labelled_workloads
                .set(namespace, labels, &workload.id, is_listed);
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

    fn group(&self, root: &Key, portion: Option<&Portion>, memory: &mut Memory) -> Group<'_> {
        let (objects, grouping) = (&self.objects, Grouping::of(self));
        memory.service = None;
        match portion {
            Some(portion) => portion
                .pods
                .iter()
                .for_each(|pod| _ = memory.guests.remove(pod)),
            None => memory.guests.clear(),
        }
        if objects.root(root) != *root {
            return Group::default();
        } else if self.is_in_project(&root.namespace) {
            return grouping.group(root, portion, memory);
        }
        let loose = grouping.pods(root, portion);
        // A dump may lack a waiting Job's Project, which is worth saying.
        let waits = objects
            .owners
            .get(root)
            .is_some_and(|owner| owner.gang().is_some())
            && loose.iter().all(|pod| pod.node().is_none());
        if waits && !self.is_outside_projects(&root.namespace) {
            return grouping.group(root, None, memory);
        }
        let lacks_gpus = |pod: &&&Pod| {
            pod.unschedulable && !pod.leaving() && gpus_in(&pod.blueprint.requests.amounts) > 0
        };
        let mut units = Vec::new();
        for pod in loose.iter().filter(lacks_gpus) {
            let guest = grouping.guest(pod);
            memory
                .guests
                .insert(pod.name().into(), guest.unit.workload.id.clone());
            units.push(guest);
        }
        Group { units, loose }
    }

    fn outside_pod(&self, pod: &Pod) -> Option<OutsidePod> {
        let Key {
            namespace, name, ..
        } = pod.meta().key();
        let node = pod.node()?.clone();
        // It has its node, so a change of its volumes is no news.
        let mut shape = pod.blueprint.shape(namespace, &self.objects);
        shape.node_rules = Vec::new();
        // That claim is counted as an outside pod of its own.
        if pod.made_claims.for_extended_resources.is_some() {
            let devices = &self.devices;
            shape.requests.retain(|name, _| !devices.may_serve(name));
        }
        Some(OutsidePod {
            key: format!("{namespace}/pod/{name}"),
            node,
            shape,
            project: (self.is_in_project(namespace) && !pod.is_critical())
                .then(|| namespace.clone()),
            // The kubelet takes a moment beyond the grace period.
            gone_by: pod
                .meta()
                .deleted
                .map(|at| at + cede_engine::Span::secs(30)),
        })
    }

    /// `None` unless the key is a budget's, and the engine has yet to hear of it as it is.
    fn news_of_budget(&mut self, key: Key) -> Option<Event> {
        let budget = self.objects.budgets.get(&key)?;
        let count = |sum| self.tallies.get(&key, sum) as u32;
        let mut resolved = budget.resolve(&key, count(Sum::Covered), count(Sum::ReadyOutsiders));
        // The engine must know when an eviction would be refused, so that it spares the pod or
        // overrides the budget. It counts every pod that runs, and Kubernetes only those that are
        // ready.
        if resolved.must_stay > 0 {
            resolved.must_stay = resolved
                .must_stay
                .saturating_add(count(Sum::UnreadyMembers));
        }
        if count(Sum::CoveredTwice) > 0 {
            resolved.must_stay = u32::MAX;
        }
        if self.told_budgets.get(&key) == Some(&resolved) {
            return None;
        }
        self.told_budgets.insert(key, resolved.clone());
        Some(Event::Budget(resolved))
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
