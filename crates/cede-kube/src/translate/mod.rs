//! A pure translation of Kubernetes objects into the engine's events, shared by the driver and
//! `cede plan`.

mod admission;
mod blueprint;
mod budgets;
mod changes;
mod companions;
mod configuration;
mod devices;
mod drains;
mod endings;
mod grouping;
mod groups;
mod intake;
mod labelled;
mod meta;
mod nodes;
mod objects;
mod operators;
mod owners;
mod parts;
mod pod;
pub(crate) mod rejections;
mod requests;
mod selectors;
mod tallies;
#[cfg(test)]
mod tests;
mod unit;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cede_api::{LostNodesSpec, WorkloadKind, keys};
use cede_engine::{DisruptionBudget, Event, Fact, OutsidePod, Precedence, Time, WorkloadId};
use serde_json::Value;

use admission::quotas::{Allowance, Shares};
use admission::shortcuts::Burst;
use admission::trials::Verdict;
pub(crate) use admission::trials::{Admitted, Answer, StaleTrials, Trial};
pub use changes::Changes;
pub(crate) use companions::{ASKS_FOR_NODES, Companion, FENCE, Marks};
pub use configuration::{Configuration, Written};
use devices::Devices;
pub(crate) use devices::{Asked, GROUP as DEVICES_GROUP, is_claimed};
use drains::Drains;
use endings::Endings;
use grouping::{Memory, Portion};
pub(crate) use grouping::{is_made_again_by_cede, membership_labels, pod_group_size};
pub(crate) use groups::Groups;
use labelled::Labelled;
use meta::text;
pub use meta::{Handle, Key};
pub(crate) use meta::{Link, at, field, items, submitter_among};
pub(crate) use nodes::{KEEPING, KEPT_BY_CEDE, NodeFacts, PRODUCT_LABELS};
pub(crate) use objects::LONGEST_CHAIN;
use objects::Objects;
pub(crate) use operators::ray;
use owners::Owner;
pub(crate) use owners::{NOTEBOOK_STOPPED, is_job};
pub(crate) use parts::{AMD_PROFILE_LABELS, part_by_labels};
use pod::Pod;
pub use pod::{Exporter, PodFacts, is_system_class};
pub(crate) use pod::{Terminating, is_tainted_off};
use rejections::Rejections;
use tallies::Tallies;
pub(crate) use unit::{Aftermath, Handling, Tracked};
pub use unit::{Control, Member, Unit, ticket_name};

pub struct Cluster {
    kinds: Vec<WorkloadKind>,
    objects: Objects,
    pub configuration: Configuration,
    /// Every object that is known, so that a new listing can tell which are gone.
    known: BTreeSet<Key>,
    /// Nodes whose pods Kubernetes is counting down to evict, and since when.
    pub failing_nodes: BTreeMap<String, Time>,
    pub(crate) nodes: BTreeMap<String, NodeFacts>,
    /// The nodes with each [`NodeFacts::product`].
    pub(crate) products: Groups<(&'static str, String), String>,
    /// The nodes that advertise parts of cards, as the engine has been told.
    pub(crate) parts: BTreeMap<String, parts::Parts>,
    pub(crate) companions: BTreeMap<Key, Companion>,
    pub(crate) companions_by_node: Groups<String, Key>,
    /// The unfinished pods that are being deleted.
    terminating: BTreeSet<Key>,
    /// By the name and the namespace of the pod.
    exporters: BTreeMap<(String, String), Exporter>,
    tallies: Tallies,
    rejections: Rejections,
    endings: Endings,
    drains: Drains,
    devices: Devices,
    /// The objects are a live cluster's, so one that is missing does not exist.
    complete: bool,

    /// What the driver has said: the workloads that cede is stopping, the bare Pods that it is to
    /// create again and why it cannot, the answers of its dry runs by root, and each
    /// workload's precedence.
    stopping: BTreeSet<WorkloadId>,
    saved: BTreeMap<Key, Pod>,
    creation_refusals: BTreeMap<WorkloadId, String>,
    verdicts: BTreeMap<Key, Verdict>,
    precedences: BTreeMap<WorkloadId, Precedence>,
    /// The like Jobs that the webhook has met lately, the oldest burst first.
    bursts: Vec<Burst>,

    /// For the driver to take: dry runs to repeat, and the namespaces and queues that Kaiwo's new
    /// objects name.
    pub(crate) stale_trials: StaleTrials,
    pub(crate) kaiwo_queues: BTreeSet<(String, Option<String>)>,
    /// For the driver to take and remove: the deleted pods whose endings are only in their marks,
    /// each with its uid.
    pub(crate) ended_unseen: BTreeMap<Key, String>,
    /// `companions` or `nodes` has changed since the driver last reset this.
    pub(crate) companions_changed: bool,
    /// Which of them have. `None` until the driver first takes these, so that they do not pile up
    /// where nobody does.
    pub(crate) marks: Option<Marks>,

    /// Roots to group again whole.
    dirty: BTreeSet<Key>,
    /// Roots of which only these pods and replicas have changed.
    touched: BTreeMap<Key, Portion>,
    /// Events that needed no grouping.
    events: Vec<Event>,
    facts: Vec<Fact>,
    /// The nodes whose entries in `failing_nodes` have changed since the facts were last taken.
    untold_failures: BTreeSet<String>,
    told_lost_nodes: Option<LostNodesSpec>,
    memories: BTreeMap<Key, Memory>,
    units: BTreeMap<WorkloadId, Box<Tracked>>,
    /// For each workload whose pods a ResourceQuota would not all let be created.
    allowances: BTreeMap<WorkloadId, Allowance>,
    /// The workloads whose precedence matters: a ResourceQuota applies to pods that they have yet
    /// to create.
    claimants: BTreeSet<WorkloadId>,
    shares: Shares,
    /// Each PersistentVolumeClaim, whether or not it exists, with each workload that mounts it.
    mounts: BTreeSet<(Key, WorkloadId)>,
    /// For the selectors of disruption budgets: pods by name, and workloads by their sets' labels.
    labelled_pods: Labelled<Arc<str>>,
    labelled_workloads: Labelled<WorkloadId>,
    /// The workload of each pod that has one.
    membership: BTreeMap<Key, WorkloadId>,
    outside: BTreeMap<Key, OutsidePod>,
    told_budgets: BTreeMap<Key, DisruptionBudget>,
}

impl Default for Cluster {
    fn default() -> Self {
        Self::new(true)
    }
}

impl Cluster {
    /// `complete` says that every object will be given, as by watches. A dump may leave owners and
    /// volumes out.
    pub fn new(complete: bool) -> Self {
        let class = |(name, value): (&str, i32)| cede_engine::PriorityClass {
            name: name.into(),
            value,
            preempts: true,
            global_default: false,
        };
        Self {
            kinds: WorkloadKind::built_in(),
            objects: Objects::default(),
            configuration: Configuration::default(),
            known: BTreeSet::new(),
            failing_nodes: BTreeMap::new(),
            nodes: BTreeMap::new(),
            products: Groups::default(),
            parts: BTreeMap::new(),
            companions: BTreeMap::new(),
            companions_by_node: Groups::default(),
            terminating: BTreeSet::new(),
            exporters: BTreeMap::new(),
            tallies: Tallies::default(),
            rejections: Rejections::default(),
            endings: Endings::default(),
            drains: Drains::default(),
            devices: Devices::default(),
            complete,
            stopping: BTreeSet::new(),
            saved: BTreeMap::new(),
            creation_refusals: BTreeMap::new(),
            verdicts: BTreeMap::new(),
            precedences: BTreeMap::new(),
            bursts: Vec::new(),
            stale_trials: StaleTrials::default(),
            kaiwo_queues: BTreeSet::new(),
            ended_unseen: BTreeMap::new(),
            companions_changed: false,
            marks: None,
            dirty: BTreeSet::new(),
            touched: BTreeMap::new(),
            events: pod::SYSTEM_CLASSES.map(class).map(Event::Class).into(),
            facts: Vec::new(),
            untold_failures: BTreeSet::new(),
            told_lost_nodes: None,
            memories: BTreeMap::new(),
            units: BTreeMap::new(),
            allowances: BTreeMap::new(),
            claimants: BTreeSet::new(),
            shares: Shares::default(),
            mounts: BTreeSet::new(),
            labelled_pods: Labelled::default(),
            labelled_workloads: Labelled::default(),
            membership: BTreeMap::new(),
            outside: BTreeMap::new(),
            told_budgets: BTreeMap::new(),
        }
    }

    pub fn kinds(&self) -> &[WorkloadKind] {
        &self.kinds
    }

    /// What bears on the admission of pods and cannot be worked out from the objects given, a
    /// sentence each.
    pub(crate) fn unseen_admission(&self) -> Vec<String> {
        let is_taint = |key: &str| self.nodes.values().any(|node| node.has_taint(key));
        let in_projects = self
            .objects
            .blueprints()
            .filter(|(key, _)| self.is_in_project(&key.namespace));
        self.objects
            .admission
            .unseen(in_projects.map(|(_, pod)| pod), is_taint)
    }

    pub fn keys_of(&self, group: &str, kind: &str) -> BTreeSet<Key> {
        self.known
            .iter()
            .filter(|key| key.sort() == (group, kind))
            .cloned()
            .collect()
    }

    pub fn has(&self, key: &Key) -> bool {
        self.known.contains(key)
    }

    pub fn unit(&self, id: &WorkloadId) -> Option<&Unit> {
        self.tracked(id).map(|tracked| &tracked.unit)
    }

    pub fn units(&self) -> impl Iterator<Item = &Unit> {
        self.units.values().map(|tracked| &tracked.unit)
    }

    pub(crate) fn tracked(&self, id: &WorkloadId) -> Option<&Tracked> {
        self.units.get(id).map(Box::as_ref)
    }

    pub(crate) fn aftermath(&self, id: &WorkloadId) -> Aftermath {
        let tracked = self.tracked(id);
        tracked.map_or_else(Aftermath::default, |one| one.handling.aftermath())
    }

    /// The pods in projects that are being deleted and still hold room on a node.
    pub(crate) fn terminating(&self) -> impl Iterator<Item = Terminating> {
        let in_projects = self
            .terminating
            .iter()
            .filter(|key| self.is_in_project(&key.namespace));
        in_projects.filter_map(|key| self.objects.pods.get(key)?.terminating())
    }

    pub(crate) fn link_of(&self, owner: &Handle) -> Option<Link> {
        let meta = &self.objects.owners.get(&owner.key)?.meta;
        (meta.handle.uid == owner.uid).then(|| meta.link())
    }

    /// A namespace's `cede.dev/project` label. `None` if there is no such namespace.
    pub fn project_label(&self, namespace: &str) -> Option<Option<&String>> {
        self.objects
            .namespaces
            .get(namespace)
            .map(|labels| labels.get(keys::PROJECT))
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Option<PodFacts> {
        let key = Key::pod(namespace, name);
        let pod = self.objects.pods.get(&key)?;
        let mut facts = pod.facts(self.membership.get(&key).cloned());
        facts.gpus = facts.gpus.saturating_add(self.devices.held_by(&key));
        Some(facts)
    }

    /// The exporters outside projects' namespaces. In those, a member could start one that lies.
    pub fn exporters(&self) -> Vec<Exporter> {
        self.exporters
            .iter()
            .filter(|((_, namespace), _)| !self.is_in_project(namespace))
            .map(|(_, exporter)| exporter.clone())
            .collect()
    }

    /// Where the exporter's pod of this name runs.
    pub fn node_of_exporter(&self, name: &str) -> Option<String> {
        let ((found, _), exporter) = self
            .exporters
            .range((name.into(), String::new())..)
            .next()?;
        (found == name).then(|| exporter.node.clone())
    }

    pub(crate) fn is_in_project(&self, namespace: &str) -> bool {
        self.configuration.projects.contains_key(namespace)
            || self.project_label(namespace).flatten().is_some()
    }

    /// A pod that cede stops keeps its place in its workload until it is gone. Any other gives it
    /// up at once.
    pub fn set_stopping(&mut self, id: &WorkloadId, stopping: bool) {
        let changed = if stopping {
            self.stopping.insert(id.clone())
        } else {
            self.stopping.remove(id)
        };
        if changed {
            self.touch_workload(id);
        }
    }

    /// Says why the API server will not take a workload's saved pods, or that it does.
    pub(crate) fn set_creation_refusal(&mut self, id: &WorkloadId, why: Option<String>) {
        if !self.units.contains_key(id) || self.creation_refusals.get(id) == why.as_ref() {
            return;
        }
        self.touch_workload(id);
        match why {
            Some(why) => self.creation_refusals.insert(id.clone(), why),
            None => self.creation_refusals.remove(id),
        };
    }

    /// A bare Pod whose manifest is saved stays a workload while there is no such pod.
    pub fn set_saved(&mut self, key: Key, manifest: Option<&Value>) {
        let pod = manifest.and_then(|manifest| self.read_pod(manifest).ok());
        let group = pod.as_ref().and_then(|pod| pod.group.clone());
        let before = match pod {
            Some(pod) => self.saved.insert(key.clone(), pod),
            None => self.saved.remove(&key),
        };
        self.dirty.extend(
            group
                .or(before.and_then(|pod| pod.group))
                .into_iter()
                .chain([key]),
        );
    }
}

/// The `namespace/kind/name` that a Ticket is for.
pub fn ticket_subject(ticket: &Value) -> WorkloadId {
    text(&ticket["spec"]["workload"]).into()
}
