//! GPUs that pods claim through Dynamic Resource Allocation.
//!
//! The engine knows nothing of claims. A node's devices become resources ([`inventory`]), and a
//! pod's claims become requests for those and a rule about nodes ([`ways`]). Each allocated claim is
//! counted once: in the requests of one workload, or else as an outside pod ([`holders`]).

mod claims;
mod guards;
mod holders;
mod inventory;
mod memo;
mod overruns;
mod patterns;
mod selector;
mod ways;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cede_api::FieldError;
use cede_engine::{Event, Node, OutsidePod, Resources, Time, WorkloadId};
use serde_json::Value;

use self::claims::{Ask, Class};
pub(super) use self::claims::{Claim, MadeClaims, PodClaim, Request};
use self::guards::Guards;
pub(crate) use self::holders::Claiming;
use self::holders::Decided;
pub(super) use self::holders::Holder;
pub(super) use self::inventory::HOSTNAME;
pub(crate) use self::inventory::is_claimed;
use self::inventory::{Inventory, Slice};
use self::memo::Memo;
pub(crate) use self::overruns::Asked;
pub(super) use self::overruns::Outcome;
use self::selector::Selector;
use self::ways::Offers;
pub(super) use self::ways::{Way, plus};
use super::{Cluster, Groups, Key, parts};

pub(crate) const GROUP: &str = "resource.k8s.io";

#[derive(Default)]
pub(super) struct Devices {
    /// As their own objects describe them.
    nodes: BTreeMap<String, Node>,
    inventory: Inventory,
    classes: BTreeMap<String, Class>,
    /// The class that serves each extended resource.
    extended: BTreeMap<String, String>,
    /// And templates.
    pub claims: BTreeMap<Key, Claim>,
    claims_by_pod: Groups<Key, Key>,
    /// Claims that cannot be evaluated pass.
    pub lets_uncounted_pass: bool,

    selectors: Memo<String, Result<Selector, String>>,
    offers: Memo<Ask, Result<Offers, String>>,
    ways: Memo<Vec<Request>, Vec<Way>>,

    /// Every workload whose pods claim devices, as it was last grouped.
    claimers: BTreeMap<WorkloadId, Claiming>,
    /// The workloads that read each claim or template.
    readers: Groups<Key, WorkloadId>,
    /// The claimers that could be served in more than one way.
    choosers: BTreeSet<WorkloadId>,
    decided: BTreeMap<WorkloadId, Decided>,
    /// Of the claims that more than one workload or pod names.
    pub holders: BTreeMap<Key, Holder>,
    guards: Guards,
    /// The sharers that must follow a preempted holder, each with why, until the engine is told.
    must_leave: BTreeMap<WorkloadId, String>,
    /// Of each claimer's present run.
    admissions: BTreeMap<WorkloadId, Vec<Asked>>,
    /// The claimers that have been found with an overrun since the last look.
    overrunning: BTreeSet<WorkloadId>,
    /// By root, what requests have turned out to take. A replica's workload may not outlast its pod.
    real_sizes: BTreeMap<Key, BTreeMap<Vec<Request>, Resources>>,
    /// The allocated claims that no workload counts.
    outside: BTreeMap<Key, OutsidePod>,
    /// Those that have changed, as the engine last heard of them.
    told_outside: BTreeMap<Key, Option<OutsidePod>>,
    /// By node. It is kept up only while there are choosers.
    taken: BTreeMap<String, Resources>,

    now: Time,

    /// The claims whose holders may have changed.
    stale: BTreeSet<Key>,
    /// What any request would get may have changed.
    is_supply_stale: bool,
    is_taken_stale: bool,
}

// The public types that hold `Devices` are safe to unwind through. CEL's values hide that behind
// trait objects, none of which changes once it is made.
impl std::panic::UnwindSafe for Devices {}
impl std::panic::RefUnwindSafe for Devices {}

impl Devices {
    /// The node of an allocated claim, and the GPUs that it has there.
    pub fn allocated(&self, claim: &Key) -> Option<(&String, Resources)> {
        let allocation = self.claims.get(claim)?.allocation.as_ref()?;
        let mut held = Resources::new();
        for id in &allocation.gpus {
            let resource = self.inventory.resource_of(&allocation.node, id);
            *held.entry(resource).or_default() += 1;
        }
        Some((&allocation.node, held))
    }

    /// Whether the size of every device of a pod's claims is known. It is not while cede has seen
    /// no slices that list them, as when it starts during a restart of their driver.
    pub fn knows_devices_of(&self, pod: &Key) -> bool {
        let claims = self.claims_by_pod.get(pod);
        let mut allocations = claims.filter_map(|key| self.claims.get(key)?.allocation.as_ref());
        allocations.all(|one| (one.gpus.iter()).all(|id| self.inventory.knows(&one.node, id)))
    }

    /// How many GPU devices a pod has been given through its claims.
    pub fn held_by(&self, pod: &Key) -> u64 {
        let claims = self.claims_by_pod.get(pod);
        let allocations = claims.filter_map(|key| self.claims.get(key)?.allocation.as_ref());
        allocations.map(|one| one.gpus.len() as u64).sum()
    }

    /// Whether any of those is of this resource.
    pub fn gives(&self, pod: &Key, resource: &str) -> bool {
        let claims = self.claims_by_pod.get(pod);
        let mut allocations = claims.filter_map(|key| self.claims.get(key)?.allocation.as_ref());
        allocations.any(|one| {
            let mut ids = one.gpus.iter();
            ids.any(|id| self.inventory.resource_of(&one.node, id) == resource)
        })
    }

    pub fn note_pod(&mut self, pod: &Key) {
        self.stale.extend(self.claims_by_pod.get(pod).cloned());
    }

    /// Takes in what the engine is about to hear of classes and projects.
    pub fn note_events(&mut self, events: &[Event]) {
        let mut is_news = false;
        for event in events {
            is_news |= self.guards.hear(event);
        }
        if is_news {
            self.stale.extend(self.holders.keys().cloned());
        }
    }

    fn note_supply(&mut self) {
        (self.offers, self.ways) = Default::default();
        self.is_supply_stale = true;
    }
}

impl Cluster {
    /// Takes in an object of [`GROUP`]. `None` is one that is gone.
    pub(super) fn set_of_devices(
        &mut self,
        key: &Key,
        object: Option<&Value>,
    ) -> Result<(), FieldError> {
        match key.kind.as_str() {
            "ResourceSlice" => {
                let slice = object.map(Slice::read).transpose()?.flatten();
                for node in self.devices.inventory.set_slice(&key.name, slice) {
                    self.devices.note_supply();
                    self.tell_node(&node);
                }
            }
            "DeviceClass" => self.set_class(&key.name, object.map(Class::read).transpose()?),
            "ResourceClaim" | "ResourceClaimTemplate" => {
                let claim = object.map(|claim| Claim::read(key, claim)).transpose()?;
                self.set_claim(key, claim);
            }
            _ => {}
        }
        Ok(())
    }

    /// Tells the engine of a node, with the devices that are listed for it.
    pub(super) fn set_node_with_devices(&mut self, name: &String, node: Option<Node>) {
        let devices = &mut self.devices;
        let old = devices.nodes.remove(name);
        if old.as_ref().map(|old| &old.allocatable) != node.as_ref().map(|new| &new.allocatable) {
            devices.note_supply();
        } else if old != node {
            // A chooser heeds taints and labels.
            self.touch_choosers();
        }
        // A node's parts stand for the pods that it leaves behind, until a new node has its name.
        let is_forgotten = if self.parts.contains_key(name) {
            old.is_none() && node.is_some()
        } else {
            node.is_none()
        };
        if is_forgotten {
            self.devices.inventory.forget(name);
        }
        let Some(node) = node else {
            return self.events.push(Event::NodeGone(name.clone()));
        };
        self.devices.nodes.insert(name.clone(), node);
        self.tell_node(name);
    }

    pub(super) fn has_node(&self, name: &str) -> bool {
        self.devices.nodes.contains_key(name)
    }

    fn tell_node(&mut self, name: &str) {
        let Some(mut node) = self.devices.nodes.get(name).cloned() else {
            return;
        };
        let mut parts = parts::of(&node);
        if let Some(stock) = self.devices.inventory.stocks.get(name) {
            stock.furnish(&mut node, &mut parts);
        }
        self.tell_parts(name, parts);
        self.events.push(Event::Node(node));
    }

    fn set_class(&mut self, name: &String, class: Option<Class>) {
        let devices = &mut self.devices;
        if devices.classes.get(name) == class.as_ref() {
            return;
        }
        match class {
            Some(class) => devices.classes.insert(name.clone(), class),
            None => devices.classes.remove(name),
        };
        // Of several for one resource, Kubernetes takes the newest, and then the first by name.
        let mut classes = Vec::from_iter(&devices.classes);
        classes.sort_by_key(|(name, class)| (class.created, Reverse(*name)));
        devices.extended = (classes.into_iter())
            .filter_map(|(name, class)| Some((class.extended_resource.clone()?, name.clone())))
            .collect();
        devices.note_supply();
    }

    fn set_claim(&mut self, key: &Key, claim: Option<Claim>) {
        let devices = &mut self.devices;
        if devices.claims.get(key) == claim.as_ref() {
            return;
        }
        for (pod, _) in devices.claims.remove(key).iter().flat_map(|old| &old.pods) {
            devices.claims_by_pod.remove(pod, key);
        }
        if let Some(claim) = claim {
            for (pod, _) in &claim.pods {
                devices.claims_by_pod.insert(pod.clone(), key.clone());
            }
            devices.claims.insert(key.clone(), claim);
        }
        devices.stale.insert(key.clone());
        self.touch_readers_of(key);
    }

    fn touch_readers_of(&mut self, claim: &Key) {
        for id in Vec::from_iter(self.devices.readers.get(claim).cloned()) {
            self.touch_workload(&id);
        }
    }

    /// Marks all that a change of nodes, slices, classes or Settings bears on. Many such changes
    /// come together, so this is done once for them all.
    pub(super) fn review_supply(&mut self) {
        let allows = self.configuration.in_force.allow_resource_claims == Some(true);
        let allowed = std::mem::replace(&mut self.devices.lets_uncounted_pass, allows);
        if !std::mem::take(&mut self.devices.is_supply_stale) && allows == allowed {
            return;
        }
        for id in self.claimers() {
            self.touch_workload(&id);
        }
        let devices = &mut self.devices;
        devices.stale.extend(devices.outside.keys().cloned());
        if !devices.classes.is_empty() {
            let pods = self.objects.blueprints();
            let served = pods.filter(|(_, pod)| {
                let mut resources = pod.requests.amounts.keys();
                resources.any(|resource| devices.may_serve(resource))
            });
            (self.dirty).extend(served.map(|(key, _)| self.objects.root(key)));
        }
    }

    pub(crate) fn claimers(&self) -> Vec<WorkloadId> {
        self.devices.claimers.keys().cloned().collect()
    }
}
