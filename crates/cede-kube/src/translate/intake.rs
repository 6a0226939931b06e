//! Takes each object into the picture of the cluster, and marks what it has a bearing on.

use std::collections::BTreeMap;

use cede_api::{FieldError, GROUP, LabelSelector, keys};
use cede_engine::{AccountId, Event, Fact, PodSet, WorkloadId};
use serde_json::Value;

use super::admission::acts_on_pods;
use super::admission::quotas::Quota;
use super::companions::Companion;
use super::configuration::{self, Written};
use super::meta::{Key, Meta, in_namespace};
use super::objects::Objects;
use super::owners::{KAIWO, Owner};
use super::pod::{Pod, Terminating};
use super::volumes::{Claim, StorageClass, Volume};
use super::{Cluster, budgets, devices, grouping, nodes};
use crate::doubt::Doubt;

const ADMISSION: &str = "admissionregistration.k8s.io";

/// Sets or removes an entry. Returns what it was, if that has changed.
fn update<K: Ord + Clone, V: PartialEq>(
    map: &mut BTreeMap<K, V>,
    key: &K,
    new: Option<V>,
) -> Option<Option<V>> {
    if map.get(key) == new.as_ref() {
        return None;
    }
    Some(match new {
        Some(new) => map.insert(key.clone(), new),
        None => map.remove(key),
    })
}

impl Cluster {
    /// Takes in an object of any kind. Those that bear on nothing are ignored.
    pub fn apply(&mut self, object: &Value) -> Result<(), FieldError> {
        let key = Key::of(object);
        if !self.known.contains(&key) {
            self.known.insert(key.clone());
            if key.group == KAIWO {
                let queue = object["spec"]["clusterQueue"]
                    .as_str()
                    .filter(|queue| !queue.is_empty());
                self.kaiwo_queues
                    .insert((key.namespace.clone(), queue.map(Into::into)));
            }
        }
        self.set(&key, Some(object))
    }

    pub fn delete(&mut self, key: &Key) {
        self.known.remove(key);
        // The only fault can be in another Settings object, and is shown on that one.
        let _ = self.set(key, None);
    }

    /// `None` is an object that is gone.
    fn set(&mut self, key: &Key, object: Option<&Value>) -> Result<(), FieldError> {
        let (name, namespace) = (&key.name, &key.namespace);
        let companion = object.and_then(Companion::read);
        let is_companion = companion.is_some();
        self.set_companion(key, companion);
        match key.sort() {
            _ if is_companion => {}
            ("", "Pod") => self.set_pod(key, object.map(|pod| self.read_pod(pod)).transpose()?),
            ("", "Node") => self.set_node(name, object)?,
            ("", "Namespace") => self.set_namespace(name, object)?,
            ("", "PersistentVolumeClaim") => {
                if self.objects.volumes.set_claim(key, object.map(Claim::read)) {
                    self.touch_mounts_of(key);
                }
            }
            ("", "PersistentVolume") => {
                self.set_volume(name, object.map(Volume::read).transpose()?)
            }
            ("storage.k8s.io", "StorageClass") => {
                if update(
                    &mut self.objects.volumes.classes,
                    name,
                    object.map(StorageClass::read),
                )
                .is_some()
                {
                    self.touch_all();
                }
            }
            ("", "ResourceQuota") => self.set_quota(key, object.map(Quota::read).transpose()?),
            ("", "LimitRange") => {
                let limits = object.map(|range| range["spec"]["limits"].clone());
                if update(&mut self.objects.admission.limit_ranges, key, limits).is_some() {
                    self.reconsider_admission_in(namespace);
                }
            }
            ("node.k8s.io", "RuntimeClass") => {
                if update(
                    &mut self.objects.admission.runtime_classes,
                    name,
                    object.cloned(),
                )
                .is_some()
                {
                    self.stale_trials.everywhere = true;
                    self.touch_all();
                }
            }
            (devices::GROUP, _) => self.set_of_devices(key, object)?,
            (ADMISSION, _) => {
                let rules = &mut self.objects.admission.opaque_rules;
                rules.remove(key);
                if object.is_some_and(acts_on_pods) && name != "cede" {
                    rules.insert(key.clone());
                }
                self.stale_trials.everywhere = true;
            }
            ("policy", "PodDisruptionBudget") => {
                self.set_budget(key, object.map(budgets::Budget::read).transpose()?)
            }
            ("scheduling.k8s.io", "PriorityClass") => {
                self.stale_trials.everywhere = true;
                match object {
                    Some(object) => self
                        .events
                        .extend(configuration::class(object, name)?.map(Event::Class)),
                    None => self.events.push(Event::ClassGone(name.clone())),
                }
            }
            (GROUP, "Project" | "Tenant" | "Reservation" | "Settings") => match object {
                Some(object) => self.configure(key, object)?,
                None => self.unconfigure(key)?,
            },
            _ if namespace.is_empty() || key.group.is_empty() || key.group == GROUP => {}
            _ => {
                let owner = object
                    .map(|owner| Owner::read(owner, &self.kinds).map(Box::new))
                    .transpose()?;
                if self.objects.owners.get(key) != owner.as_ref() {
                    let family = self.objects.family(key);
                    self.replace(key, &family, |objects| {
                        drop(update(&mut objects.owners, key, owner))
                    });
                }
            }
        }
        Ok(())
    }

    fn set_companion(&mut self, key: &Key, companion: Option<Companion>) {
        let new_node = companion.as_ref().and_then(|new| new.node.clone());
        let Some(old) = update(&mut self.companions, key, companion) else {
            return;
        };
        let old_node = old.and_then(|old| old.node);
        if let Some(node) = &old_node {
            self.companions_by_node.remove(node, key);
        }
        if let Some(node) = &new_node {
            self.companions_by_node.insert(node.clone(), key.clone());
        }
        self.companions_changed = true;
        if let Some(marks) = &mut self.marks {
            marks.companions.insert(key.clone());
            // A fence bears on the placeholders beside it.
            marks.nodes.extend(old_node.into_iter().chain(new_node));
        }
    }

    pub(super) fn read_pod(&self, pod: &Value) -> Result<Pod, FieldError> {
        let mut pod = Pod::read(pod)?;
        pod.group = grouping::group_of(pod.meta(), &self.kinds);
        Ok(pod)
    }

    fn set_pod(&mut self, key: &Key, pod: Option<Pod>) {
        if self.objects.pods.get(key).map(Box::as_ref) == pod.as_ref() {
            return;
        }
        self.terminating.remove(key);
        self.ended_unseen.remove(key);
        if let Some(pod) = &pod {
            if pod.leaving() && !pod.finished() {
                self.terminating.insert(key.clone());
                if pod.doubt().is_some_and(Doubt::has_ended)
                    && let Some(Terminating { key, uid, .. }) = pod.terminating()
                {
                    self.ended_unseen.insert(key, uid);
                }
            }
            self.note_rejection(pod);
            let evidence = self.objects.admission.toleration_plugin;
            if pod.blueprint.unadmitted.is_none() && evidence.with(&pod.blueprint) != evidence {
                self.objects.admission.toleration_plugin = evidence.with(&pod.blueprint);
                self.touch_all();
            }
        }
        let exporter = pod.as_ref().and_then(|pod| pod.exporter.clone());
        update(
            &mut self.exporters,
            &(key.name.clone(), key.namespace.clone()),
            exporter,
        );
        let old = self.objects.pods.get(key).map(|old| &old.meta().labels);
        let new = pod.as_ref().map(|pod| &pod.meta().labels);
        if old != new {
            let name = key.name.as_str().into();
            for (labels, is_listed) in [(old, false), (new, true)] {
                if let Some(labels) = labels {
                    self.labelled_pods
                        .set(&key.namespace, labels, &name, is_listed);
                }
            }
        }
        self.tallies.stale.insert(key.clone());
        self.replace(key, std::slice::from_ref(key), |objects| {
            drop(update(&mut objects.pods, key, pod.map(Box::new)))
        });
    }

    /// Reports it, if a kubelet has just rejected the pod.
    fn note_rejection(&mut self, pod: &Pod) {
        let key = pod.meta().key();
        let Some(rejection) = pod.rejection() else {
            return;
        };
        let Some(before) = self
            .objects
            .pods
            .get(key)
            .filter(|before| !before.finished() && before.rejection().is_none())
        else {
            return;
        };
        // A failed pod is no member any more, so its workload is withdrawn here.
        if pod.finished()
            && let Some(workload) = self.membership.get(key)
            && workload.replica_index().is_none()
        {
            self.events.push(rejection.withdrawal(workload));
        }
        let root = self.objects.root(key);
        let owner = self
            .objects
            .meta(&root)
            .map_or(&root, |meta| self.objects.top(meta).key())
            .clone();
        if rejection.is_of_the_request() {
            self.dirty.insert(root.clone());
        }
        self.facts
            .extend(self.rejections.note(before, root, &owner, rejection));
    }

    fn set_node(&mut self, name: &String, object: Option<&Value>) -> Result<(), FieldError> {
        let node = object.map(nodes::read).transpose()?;
        let failing_since = object.and_then(nodes::failing_since);
        if update(&mut self.failing_nodes, name, failing_since).is_some() {
            self.untold_failures.insert(name.clone());
        }
        if let Some(old) = update(&mut self.nodes, name, object.map(nodes::NodeFacts::of)) {
            if let Some(product) = old.and_then(|old| old.product) {
                self.products.remove(&product, name);
            }
            if let Some(product) = self.nodes.get(name).and_then(|new| new.product.clone()) {
                self.products.insert(product, name.clone());
            }
            self.companions_changed = true;
            if let Some(marks) = &mut self.marks {
                marks.nodes.insert(name.clone());
            }
        }
        self.set_node_with_devices(name, node);
        Ok(())
    }

    fn set_volume(&mut self, name: &String, volume: Option<Volume>) {
        let bearing = self.objects.volumes.set_volume(name, volume);
        for claim in &bearing.claims {
            self.touch_mounts_of(claim);
        }
        for key in &bearing.templates {
            self.touch(key);
        }
    }

    fn set_quota(&mut self, key: &Key, quota: Option<Quota>) {
        let Some(before) = update(&mut self.objects.admission.quotas, key, quota) else {
            return;
        };
        let after = self.objects.admission.quotas.get(key);
        if before
            .zip(after)
            .is_none_or(|(before, after)| !before.has_the_rules_of(after))
        {
            self.forget_shares_in(&key.namespace);
            self.reconsider_admission_in(&key.namespace);
            self.count_again_in(&key.namespace);
        }
        self.tallies.changed.insert(key.clone());
    }

    fn set_budget(&mut self, key: &Key, budget: Option<budgets::Budget>) {
        let selector = budget.as_ref().map(|budget| budget.selector.clone());
        if self.objects.budgets.get(key) == budget.as_ref() {
            return;
        }
        let before = self.objects.budgets.set(key, budget);
        if selector.is_none() {
            self.events.extend(
                self.told_budgets
                    .remove(key)
                    .map(|budget| Event::BudgetGone(budget.name)),
            );
        }
        let before = before.map(|before| before.selector);
        if before != selector {
            for selector in [before, selector].iter().flatten().flatten() {
                self.touch_selected(&key.namespace, selector);
            }
        }
        self.tallies.changed.insert(key.clone());
    }

    fn configure(&mut self, key: &Key, object: &Value) -> Result<(), FieldError> {
        let meta = Meta::read(object)?;
        let mut written = Written::of(object, &meta);
        let all = match key.kind.as_str() {
            "Project" => &mut self.configuration.projects,
            "Tenant" => &mut self.configuration.tenants,
            "Reservation" => &mut self.configuration.reservations,
            _ => &mut self.configuration.settings,
        };
        if let Some(old) = all
            .get_mut(&key.name)
            .filter(|old| old.spec == written.spec)
        {
            written.fault = old.fault.take();
            *old = written;
            return Ok(());
        }
        if all.insert(key.name.clone(), written).is_none() {
            self.configuration
                .newly_seen
                .extend(match key.kind.as_str() {
                    "Project" => Some(AccountId::project(&key.name)),
                    "Tenant" => Some(AccountId::tenant(&key.name)),
                    _ => None,
                });
        }
        match key.kind.as_str() {
            "Project" => {
                self.touch_namespace(&key.name);
                self.configuration.project(&key.name, &mut self.events)
            }
            "Tenant" => self.configuration.tenant(&meta),
            "Reservation" => self.configuration.reservation(&meta, &mut self.events),
            _ => self.take_settings(),
        }
    }

    fn unconfigure(&mut self, Key { kind, name, .. }: &Key) -> Result<(), FieldError> {
        match kind.as_str() {
            "Project" => {
                self.configuration.projects.remove(name);
                self.events.push(Event::ProjectGone(name.clone()));
                self.touch_namespace(name);
            }
            "Tenant" => {
                self.configuration.tenants.remove(name);
                self.configuration
                    .facts
                    .push(Fact::TenantGone(name.clone()));
            }
            "Reservation" => {
                self.configuration.reservations.remove(name);
                self.events.push(Event::ReservationGone(name.clone()));
            }
            _ => {
                self.configuration.settings.remove(name);
                self.take_settings()?;
            }
        }
        Ok(())
    }

    fn take_settings(&mut self) -> Result<(), FieldError> {
        let spec = self.configuration.settings_in_force()?;
        self.kinds = spec.kinds();
        self.configuration.put_in_force(spec)?;
        self.events
            .push(Event::Settings(self.configuration.engine_settings.clone()));
        Ok(())
    }

    fn set_namespace(&mut self, name: &String, object: Option<&Value>) -> Result<(), FieldError> {
        let labels = object.map(Meta::read).transpose()?.map(|meta| meta.labels);
        if update(&mut self.objects.namespaces, name, labels).is_some() {
            self.reconsider_admission_in(name);
            self.touch_where(|pod| pod.selects_namespaces());
        }
        let annotations = object
            .and_then(|object| object["metadata"]["annotations"].as_object())
            .into_iter()
            .flatten();
        let kaiwo = annotations.filter(|(key, _)| key.starts_with(keys::KAIWO_IDLE));
        let kaiwo: cede_engine::Labels = kaiwo
            .map(|(key, value)| {
                (
                    key.clone(),
                    value.as_str().map_or_else(|| value.to_string(), Into::into),
                )
            })
            .collect();
        match update(
            &mut self.configuration.kaiwo,
            name,
            (!kaiwo.is_empty()).then_some(kaiwo),
        ) {
            Some(_) => self.configuration.project(name, &mut self.events),
            None => Ok(()),
        }
    }

    /// Changes a pod or an owner, and marks the `affected` objects under their old and new roots.
    fn replace(&mut self, key: &Key, affected: &[Key], change: impl FnOnce(&mut Objects)) {
        let parents = self.objects.parents(key);
        let former = self.objects.sources_of_own_claims(key);
        affected.iter().for_each(|key| self.touch(key));
        change(&mut self.objects);
        let present = self.objects.sources_of_own_claims(key);
        self.objects.volumes.set_templates(key, former, present);
        self.objects.relink(key, parents);
        self.note_ending(key);
        affected.iter().for_each(|key| self.touch(key));
        self.dirty.insert(key.clone());
    }

    /// Marks one pod of its root, or for an owner all of its root.
    fn touch(&mut self, key: &Key) {
        let root = self.objects.root(key);
        if key.sort() == ("", "Pod") {
            self.touched
                .entry(root)
                .or_default()
                .pods
                .insert(key.name.clone());
        } else {
            self.dirty.insert(root);
        }
    }

    /// Marks one replica of its service, or any other workload's root.
    pub(super) fn touch_workload(&mut self, id: &WorkloadId) {
        let Some(unit) = self.unit(id) else { return };
        let root = unit.root.key.clone();
        if let Some((number, _)) = unit.replica {
            self.touched
                .entry(root)
                .or_default()
                .replicas
                .insert(number);
        } else if self.objects.pods.contains_key(&root) {
            // A workload of one pod may be grouped with others, under a root that is not its own.
            self.touch(&root);
        } else {
            self.dirty.insert(root);
        }
    }

    fn touch_mounts_of(&mut self, claim: &Key) {
        let from_first = self.mounts.range((claim.clone(), WorkloadId::default())..);
        let workloads: Vec<_> = from_first
            .take_while(|(mounted, _)| mounted == claim)
            .map(|(_, id)| id.clone())
            .collect();
        for id in &workloads {
            self.touch_workload(id);
        }
    }

    /// Marks the workloads with a set that a selector picks, and has its pods counted again.
    fn touch_selected(&mut self, namespace: &str, selector: &LabelSelector) {
        let is_picked = |set: &PodSet| selector.selects(&set.shape.labels);
        for id in self.labelled_workloads.candidates(namespace, selector) {
            if self
                .unit(&id)
                .is_some_and(|unit| unit.workload.pod_sets.iter().any(is_picked))
            {
                self.touch_workload(&id);
            }
        }
        for name in self.labelled_pods.candidates(namespace, selector) {
            self.tallies.stale.insert(Key::pod(namespace, &name));
        }
    }

    fn reconsider_admission_in(&mut self, namespace: &str) {
        self.stale_trials.namespaces.insert(namespace.into());
        self.touch_namespace(namespace);
    }

    pub(super) fn touch_namespace(&mut self, namespace: &str) {
        let pods = in_namespace(&self.objects.pods, namespace).map(|(key, _)| key);
        let keys = pods.chain(in_namespace(&self.objects.owners, namespace).map(|(key, _)| key));
        self.dirty.extend(keys.map(|key| self.objects.root(key)));
    }

    fn touch_where(&mut self, test: impl Fn(&super::blueprint::Blueprint) -> bool) {
        let touched = self.objects.blueprints().filter(|(_, pod)| test(pod));
        self.dirty
            .extend(touched.map(|(key, _)| self.objects.root(key)));
    }

    fn touch_all(&mut self) {
        self.touch_where(|_| true);
    }
}
