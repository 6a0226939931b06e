//! The GPUs that the makers' drivers list in ResourceSlices, as room on nodes.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::parts::{amd_partition, mig_slice};
use cede_api::{FieldError, Quantity, from_value};
use cede_engine::{CardPart, Node};
use serde::Deserialize;
use serde_json::Value;

use super::memo::Memo;
use super::selector::{Property, Subject};
use crate::translate::Groups;
use crate::translate::blueprint::taint_effect;
use crate::translate::meta::{Scalar, text};
use crate::translate::parts::Parts;

const AMD: &str = "gpu.amd.com";
const NVIDIA: &str = "gpu.nvidia.com";
pub(super) const GPU_DRIVERS: [&str; 2] = [AMD, NVIDIA];

pub(in crate::translate) const HOSTNAME: &str = "kubernetes.io/hostname";

/// Whether a resource stands for devices that are claimed.
pub(crate) fn is_claimed(resource: &str) -> bool {
    let driver = resource.split_once('/').map(|(driver, _)| driver);
    driver.is_some_and(|driver| GPU_DRIVERS.contains(&driver))
}

fn whole_card(driver: &str) -> String {
    format!("{driver}/gpu")
}

/// Names one device, as an allocation does.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(super) struct DeviceId {
    pub driver: String,
    pub pool: String,
    pub device: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Device {
    id: DeviceId,
    pub subject: Subject,
    /// What it counts as, or the kind of device that cede cannot count.
    pub sort: Result<Sort, &'static str>,
    pub is_tainted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sort {
    pub resource: String,
    product: String,
    part: CardPart,
    bytes: Option<u64>,
}

#[derive(PartialEq)]
pub(super) struct Slice {
    /// The driver and its name for the pool.
    pool: (String, String),
    generation: i64,
    /// Empty if its devices are not one node's.
    node: String,
    devices: Vec<Device>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenSlice {
    node_name: Scalar,
    pool: WrittenPool,
    devices: Vec<WrittenDevice>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenPool {
    name: Scalar,
    generation: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenDevice {
    name: Scalar,
    attributes: BTreeMap<String, Value>,
    capacity: BTreeMap<String, WrittenCapacity>,
    allow_multiple_allocations: bool,
    consumes_counters: Vec<Value>,
    taints: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenCapacity {
    value: Scalar,
}

impl Slice {
    /// `None` for one of a driver that has no GPUs.
    pub fn read(slice: &Value) -> Result<Option<Self>, FieldError> {
        let driver = text(&slice["spec"]["driver"]);
        if !GPU_DRIVERS.contains(&driver) {
            return Ok(None);
        }
        let written: WrittenSlice = from_value(&slice["spec"], "spec")?;
        let node = written.node_name.0;
        let device = |device: &WrittenDevice| Device {
            id: DeviceId {
                driver: driver.into(),
                pool: written.pool.name.0.clone(),
                device: device.name.0.clone(),
            },
            subject: device.subject(driver),
            sort: if node.is_empty() {
                Err("devices that belong to no one node")
            } else {
                device.sort(driver)
            },
            is_tainted: (device.taints.iter())
                .any(|taint| taint_effect(text(&taint["effect"])).is_some()),
        };
        Ok(Some(Self {
            devices: written.devices.iter().map(device).collect(),
            pool: (driver.into(), written.pool.name.0),
            generation: written.pool.generation,
            node,
        }))
    }
}

impl WrittenDevice {
    fn subject(&self, driver: &str) -> Subject {
        let attributes = self.attributes.iter();
        let capacity = self.capacity.iter();
        Subject::new(
            driver,
            attributes.filter_map(|(name, one)| Some((name, Property::attribute(one)?))),
            capacity.filter_map(|(name, one)| Some((name, Property::capacity(&one.value.0)?))),
            self.allow_multiple_allocations,
        )
    }

    fn sort(&self, driver: &str) -> Result<Sort, &'static str> {
        let attribute = |name| {
            self.attributes
                .get(name)
                .map_or("", |one| text(&one["string"]))
        };
        let product = attribute("productName");
        let (resource, part) = match attribute("type") {
            _ if self.allow_multiple_allocations => {
                return Err("devices that several claims may hold at once");
            }
            "gpu" | "amdgpu" => (whole_card(driver), Some(CardPart::WHOLE)),
            // The drivers list these beside the cards that they would be made from.
            "vfio" => return Err("cards for passthrough"),
            _ if !self.consumes_counters.is_empty() => {
                return Err("parts of cards that are made on demand");
            }
            "mig" => {
                let profile = attribute("profile");
                let resource = format!("{driver}/mig-{profile}");
                (resource, mig_slice(product, profile))
            }
            "amdgpu-partition" => {
                let profile = attribute("partitionProfile");
                let resource = format!("{driver}/{}", profile.to_ascii_lowercase());
                (resource, amd_partition(product, profile))
            }
            _ => return Err("devices of a type that cede does not know"),
        };
        let memory = self.capacity.get("memory");
        let memory = memory.and_then(|memory| memory.value.0.parse::<Quantity>().ok());
        Ok(Sort {
            resource,
            product: product.into(),
            part: part.unwrap_or(CardPart::WHOLE),
            bytes: memory.map(|memory| memory.units()),
        })
    }
}

/// One node's devices.
#[derive(Default)]
pub(super) struct Stock {
    pub devices: Vec<Device>,
    /// Of every device that it has listed. A driver that restarts takes its slices away, while its
    /// devices stay allocated.
    sorts: BTreeMap<DeviceId, Sort>,
    /// By expression, what it makes of each device.
    pub verdicts: Memo<String, Vec<Result<bool, String>>>,
}

impl Stock {
    fn counted(&self) -> impl Iterator<Item = (&Device, &Sort)> {
        let devices = self.devices.iter();
        devices.filter_map(|device| Some((device, device.sort.as_ref().ok()?)))
    }

    pub fn usable(&self, resource: &str) -> u64 {
        let usable = self.counted().filter(|(device, _)| !device.is_tainted);
        usable.filter(|(_, sort)| sort.resource == resource).count() as u64
    }

    /// Adds its devices to its node.
    pub fn furnish(&self, node: &mut Node, parts: &mut Parts) {
        let listed = self.counted().map(|(_, sort)| sort);
        for sort in self.sorts.values().chain(listed) {
            let resource = &sort.resource;
            node.allocatable.insert(resource.clone(), 0);
            (node.gpu_memory).extend(sort.bytes.map(|bytes| (resource.clone(), bytes)));
            parts.insert(resource.clone(), sort.part.clone());
            if !sort.product.is_empty() {
                node.gpu_model.get_or_insert_with(|| sort.product.clone());
            }
        }
        parts.retain(|_, part| *part != CardPart::WHOLE);
        for (device, sort) in self.counted() {
            let counts = if device.is_tainted {
                &mut node.unhealthy
            } else {
                &mut node.allocatable
            };
            *counts.entry(sort.resource.clone()).or_default() += 1;
        }
        // Pods that share a claim are kept together by this, which a hand-written Node may lack.
        (node.labels.entry(HOSTNAME.into())).or_insert_with(|| node.name.clone());
    }
}

#[derive(Default)]
pub(super) struct Inventory {
    slices: BTreeMap<String, Slice>,
    slices_by_pool: Groups<(String, String), String>,
    slices_by_node: Groups<String, String>,
    /// By node.
    pub stocks: BTreeMap<String, Stock>,
}

impl Inventory {
    /// Returns the nodes whose devices have changed.
    pub fn set_slice(&mut self, name: &String, slice: Option<Slice>) -> BTreeSet<String> {
        let (mut nodes, mut pools) = (BTreeSet::new(), Vec::new());
        if let Some(old) = self.slices.remove(name) {
            self.slices_by_pool.remove(&old.pool, name);
            self.slices_by_node.remove(&old.node, name);
            nodes.insert(old.node);
            pools.push(old.pool);
        }
        if let Some(new) = slice {
            self.slices_by_pool.insert(new.pool.clone(), name.clone());
            self.slices_by_node.insert(new.node.clone(), name.clone());
            pools.push(new.pool.clone());
            self.slices.insert(name.clone(), new);
        }
        let beside = pools.iter().flat_map(|pool| self.slices_of(pool));
        nodes.extend(beside.map(|slice| slice.node.clone()));
        nodes.retain(|node| self.restock(node));
        nodes
    }

    fn slices_of<'a>(
        &'a self,
        pool: &(String, String),
    ) -> impl Iterator<Item = &'a Slice> + use<'a> {
        let names = self.slices_by_pool.get(pool);
        names.filter_map(|name| self.slices.get(name))
    }

    /// Returns whether its devices have changed.
    fn restock(&mut self, node: &String) -> bool {
        let is_current = |slice: &&Slice| {
            let mut beside = self.slices_of(&slice.pool);
            beside.all(|other| other.generation <= slice.generation)
        };
        let names = self.slices_by_node.get(node);
        let slices = names.filter_map(|name| self.slices.get(name));
        let devices = slices.filter(is_current).flat_map(|slice| &slice.devices);
        let mut devices = Vec::from_iter(devices.cloned());
        name_alike_partitions_as_cards(&mut devices);
        let stock = self.stocks.entry(node.clone()).or_default();
        if stock.devices == devices {
            return false;
        }
        let sort = |device: &Device| Some((device.id.clone(), device.sort.clone().ok()?));
        stock.sorts.extend(devices.iter().filter_map(sort));
        (stock.devices, stock.verdicts) = (devices, Memo::default());
        true
    }

    /// Forgets the devices that a deleted node no longer lists.
    pub fn forget(&mut self, node: &String) {
        self.stocks.remove(node);
        if self.slices_by_node.count(node) > 0 {
            self.restock(node);
        }
    }

    /// Whether a node lists a device, or has listed it as one that cede can count.
    pub fn knows(&self, node: &str, id: &DeviceId) -> bool {
        self.stocks.get(node).is_some_and(|stock| {
            stock.sorts.contains_key(id) || stock.devices.iter().any(|device| device.id == *id)
        })
    }

    /// A device that the node never listed, or that cede cannot count, is a whole card.
    pub fn resource_of(&self, node: &str, id: &DeviceId) -> String {
        let sort = self.stocks.get(node).and_then(|stock| stock.sorts.get(id));
        sort.map_or_else(|| whole_card(&id.driver), |sort| sort.resource.clone())
    }
}

/// AMD's one class takes cards and partitions alike. Where nodes have one kind each, one resource
/// for them all lets the engine choose among the nodes.
fn name_alike_partitions_as_cards(devices: &mut [Device]) {
    let of_amd = devices.iter_mut().filter(|device| device.id.driver == AMD);
    let mut sorts = Vec::from_iter(of_amd.filter_map(|device| device.sort.as_mut().ok()));
    if sorts.iter().all(|sort| sort.resource == sorts[0].resource) {
        for sort in &mut sorts {
            sort.resource = whole_card(AMD);
        }
    }
}
