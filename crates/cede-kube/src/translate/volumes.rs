//! Which nodes can reach a pod's volumes, whether those exist yet or not.

use std::collections::BTreeMap;

use cede_api::{FieldError, LabelSelector, label_is};
use cede_engine::{Labels, NODE_NAME, NodeRule, Requirement, Test};
use serde_json::Value;

use super::groups::Groups;
use super::meta::{Key, Meta, field, items, text};
use super::requests::amount;
use super::selectors::NodeSelector;

/// Labels by which a volume without node affinity is confined. Several values are joined by `__`.
const ZONE_LABELS: [&str; 2] = [
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
];

/// Alternatives, as in a [`NodeRule`]. `None` is every node.
type Reach = Option<Vec<Vec<Requirement>>>;

#[derive(Default)]
pub(super) struct Volumes {
    claims: BTreeMap<Key, Claim>,
    volumes: BTreeMap<String, Volume>,
    pub classes: BTreeMap<String, StorageClass>,
    claims_by_source: Groups<Source, Key>,
    /// The pods and owners with a template for a claim of each pod's own.
    templates_by_source: Groups<Source, Key>,
    /// The volumes that no claim has, by class.
    on_offer: Groups<String, String>,
}

/// Where a claim's volume comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Volume(String),
    Class(String),
    DefaultClass,
}

/// What a change of one volume may bear on.
#[derive(Default)]
pub(super) struct Bearing {
    pub claims: Vec<Key>,
    /// Pods and owners.
    pub templates: Vec<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    /// Empty until it is bound.
    volume: String,
    /// The node for which its volume is being provisioned.
    selected_node: String,
    /// `None` is the default class.
    class: Option<String>,
    wanted: Storage,
    selector: Option<LabelSelector>,
    deleted: bool,
}

/// What a claim asks for, or what a volume offers.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Storage {
    bytes: u64,
    access_modes: Vec<String>,
    is_block: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Volume {
    reach: Reach,
    class: String,
    labels: Labels,
    /// `None` once a claim has it.
    offered: Option<Storage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StorageClass {
    /// It binds a claim only once a pod has a node.
    waits_for_pod: bool,
    is_default: bool,
    /// It makes volumes, rather than only handing out those that an administrator made.
    provisions: bool,
    reach: Reach,
}

impl Storage {
    fn read(spec: &Value, size: &Value) -> Self {
        let written = cede_api::from_value(size, "").unwrap_or_default();
        Self {
            bytes: amount("storage", &written).unwrap_or(0),
            access_modes: items(&spec["accessModes"])
                .iter()
                .map(|mode| text(mode).into())
                .collect(),
            is_block: spec["volumeMode"] == "Block",
        }
    }

    fn satisfies(&self, wanted: &Self) -> bool {
        self.bytes >= wanted.bytes
            && self.is_block == wanted.is_block
            && wanted
                .access_modes
                .iter()
                .all(|mode| self.access_modes.contains(mode))
    }
}

impl Claim {
    /// Of a PersistentVolumeClaim, or of a template for one.
    pub fn read(claim: &Value) -> Self {
        let spec = &claim["spec"];
        Self {
            volume: text(&spec["volumeName"]).into(),
            class: spec["storageClassName"].as_str().map(Into::into),
            selected_node: text(
                &claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"],
            )
            .into(),
            wanted: Storage::read(spec, &spec["resources"]["requests"]["storage"]),
            selector: field(claim, "spec.selector").ok().flatten(),
            deleted: !claim["metadata"]["deletionTimestamp"].is_null(),
        }
    }

    pub fn source(&self) -> Source {
        match &self.class {
            _ if !self.volume.is_empty() => Source::Volume(self.volume.clone()),
            Some(class) => Source::Class(class.clone()),
            None => Source::DefaultClass,
        }
    }

    pub fn key(namespace: &str, name: &str) -> Key {
        Key::new("", "PersistentVolumeClaim", namespace, name)
    }
}

impl Volume {
    pub fn read(volume: &Value) -> Result<Self, FieldError> {
        let (spec, labels) = (&volume["spec"], Meta::read(volume)?.labels);
        let in_zones = |(key, zones): (&String, &String)| Requirement {
            key: key.clone(),
            test: Test::In(zones.split("__").map(Into::into).collect()),
        };
        let zones: Vec<_> = labels
            .iter()
            .filter(|(key, _)| ZONE_LABELS.contains(&key.as_str()))
            .map(in_zones)
            .collect();
        let reach = match field::<NodeSelector>(volume, "spec.nodeAffinity.required")? {
            Some(selector) => Some(selector.terms()),
            None if zones.is_empty() => None,
            None => Some(vec![zones]),
        };
        let offered = spec["claimRef"]
            .is_null()
            .then(|| Storage::read(spec, &spec["capacity"]["storage"]));
        Ok(Self {
            reach,
            class: text(&spec["storageClassName"]).into(),
            labels,
            offered,
        })
    }

    /// Its class aside.
    fn suits(&self, claim: &Claim) -> bool {
        self.offered
            .as_ref()
            .is_some_and(|offered| offered.satisfies(&claim.wanted))
            && claim
                .selector
                .as_ref()
                .is_none_or(|selector| selector.selects(&self.labels))
    }
}

impl StorageClass {
    pub fn read(class: &Value) -> Self {
        let requirement = |one: &Value| Requirement {
            key: text(&one["key"]).into(),
            test: Test::In(
                items(&one["values"])
                    .iter()
                    .map(|value| text(value).into())
                    .collect(),
            ),
        };
        let term = |term: &Value| {
            items(&term["matchLabelExpressions"])
                .iter()
                .map(requirement)
                .collect()
        };
        let terms: Vec<_> = items(&class["allowedTopologies"])
            .iter()
            .map(term)
            .collect();
        Self {
            waits_for_pod: class["volumeBindingMode"] == "WaitForFirstConsumer",
            is_default: class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"]
                == "true",
            provisions: class["provisioner"] != "kubernetes.io/no-provisioner",
            reach: if terms.is_empty() { None } else { Some(terms) },
        }
    }
}

impl Volumes {
    /// Sets or removes a claim. Returns whether that changed anything.
    pub fn set_claim(&mut self, key: &Key, claim: Option<Claim>) -> bool {
        if self.claims.get(key) == claim.as_ref() {
            return false;
        }
        if let Some(old) = self.claims.remove(key) {
            self.claims_by_source.remove(&old.source(), key);
        }
        if let Some(claim) = claim {
            self.claims_by_source.insert(claim.source(), key.clone());
            self.claims.insert(key.clone(), claim);
        }
        true
    }

    /// Lists a pod or an owner under the sources of its own claims, in place of the `former` ones.
    pub fn set_templates(&mut self, key: &Key, former: Vec<Source>, present: Vec<Source>) {
        for source in former {
            self.templates_by_source.remove(&source, key);
        }
        for source in present {
            self.templates_by_source.insert(source, key.clone());
        }
    }

    /// Sets or removes a volume.
    pub fn set_volume(&mut self, name: &String, volume: Option<Volume>) -> Bearing {
        let mut bearing = Bearing::default();
        if self.volumes.get(name) == volume.as_ref() {
            return bearing;
        }
        let old = self.volumes.remove(name);
        let own = Source::Volume(name.clone());
        bearing
            .claims
            .extend(self.claims_by_source.get(&own).cloned());
        bearing
            .templates
            .extend(self.templates_by_source.get(&own).cloned());
        // A volume that nobody has may suit any claim of its class that is not bound yet.
        for offer in old
            .iter()
            .chain(&volume)
            .filter(|one| one.offered.is_some())
        {
            let is_default = self
                .classes
                .get(&offer.class)
                .is_some_and(|one| one.is_default);
            let default = is_default.then_some(Source::DefaultClass);
            for source in default
                .into_iter()
                .chain([Source::Class(offer.class.clone())])
            {
                let claims = self.claims_by_source.get(&source);
                let suited = claims.filter(|key| offer.suits(&self.claims[*key]));
                bearing.claims.extend(suited.cloned());
                bearing
                    .templates
                    .extend(self.templates_by_source.get(&source).cloned());
            }
        }
        if let Some(old) = old {
            self.on_offer.remove(&old.class, name);
        }
        if let Some(volume) = volume {
            if volume.offered.is_some() {
                self.on_offer.insert(volume.class.clone(), name.clone());
            }
            self.volumes.insert(name.clone(), volume);
        }
        bearing
    }

    /// The volumes of a class that nobody has, and that would do for a claim.
    fn offers_for(&self, claim: &Claim, class: &String) -> impl Iterator<Item = &Volume> {
        let offers = self.on_offer.get(class).map(|name| &self.volumes[name]);
        offers.filter(|volume| volume.suits(claim))
    }

    /// The claim's class and its name, if that binds it only once a pod has a node.
    fn late_class(&self, claim: &Claim) -> Option<(&String, &StorageClass)> {
        let found = match &claim.class {
            Some(name) => self.classes.get_key_value(name),
            None => self.classes.iter().find(|(_, class)| class.is_default),
        };
        found.filter(|(_, class)| class.waits_for_pod)
    }

    /// Why no pod that mounts the claim could be bound to any node.
    pub fn obstacle(&self, namespace: &str, name: &str) -> Option<String> {
        let state = match self.claims.get(&Claim::key(namespace, name)) {
            None => "does not exist; create it",
            Some(claim) if claim.deleted => "is being deleted; create it again",
            Some(claim) if claim.volume.is_empty() && self.late_class(claim).is_none() => {
                "has no volume yet; see the claim's events"
            }
            Some(_) => return None,
        };
        Some(format!("its PersistentVolumeClaim {name} {state}."))
    }

    /// [`Self::obstacle`] for a claim that Kubernetes makes with each pod.
    pub fn obstacle_of(&self, volume: &str, claim: &Claim) -> Option<String> {
        let class = claim
            .class
            .as_ref()
            .filter(|class| !class.is_empty() && !self.classes.contains_key(*class))?;
        if self.offers_for(claim, class).next().is_some() {
            return None;
        }
        Some(format!(
            "its volume {volume} names the StorageClass {class}, which does not exist; create it."
        ))
    }

    pub fn rule(&self, namespace: &str, name: &str) -> Option<NodeRule> {
        self.rule_of(name, self.claims.get(&Claim::key(namespace, name))?)
    }

    pub fn rule_of(&self, name: &str, claim: &Claim) -> Option<NodeRule> {
        Some(NodeRule {
            source: format!("volume {name}"),
            terms: self.reach(claim)?,
        })
    }

    fn reach(&self, claim: &Claim) -> Reach {
        if !claim.volume.is_empty() {
            return self.volumes.get(&claim.volume)?.reach.clone();
        }
        if !claim.selected_node.is_empty() {
            return Some(vec![vec![label_is(NODE_NAME, &claim.selected_node)]]);
        }
        // kube-scheduler takes a volume that exists, or has one made where the class allows.
        let (name, class) = self.late_class(claim)?;
        let mut terms = if class.provisions {
            class.reach.clone()?
        } else {
            Vec::new()
        };
        for volume in self.offers_for(claim, name) {
            terms.extend(volume.reach.clone()?);
        }
        terms.sort();
        terms.dedup();
        Some(terms)
    }
}
