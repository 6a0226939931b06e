//! This machine's GPUs.

mod amd;
mod nvidia;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use cede_engine::{ANY_GPU, CPU, MEMORY, Node, Resources, Vendor};
use cede_telemetry::{Card, CardId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// The GPU's name in its vendor's visible-devices variable. It is stored with each run.
    pub name: String,
    /// `None` for a virtual GPU.
    pub vendor: Option<Vendor>,
    pub index: u32,
    pub model: String,
    pub bytes: Option<u64>,
}

impl Gpu {
    /// The resource that stands for this one card on its node. It is requested only while a frozen
    /// job can thaw nowhere else.
    pub fn resource(&self) -> String {
        format!("cede.dev/card-{}", self.index)
    }
}

pub struct Cards {
    gpus: Vec<Gpu>,
    amd: Vec<amd::Device>,
    nvidia: Option<nvml_wrapper::Nvml>,
    /// The first number of the version of NVIDIA's driver, such as 570.
    nvidia_driver: Option<u32>,
}

/// The label that holds a node's name.
pub const NODE_LABEL: &str = "kubernetes.io/hostname";

/// The variables by which a program is told its cards.
const VISIBLE: [(&str, Vendor); 3] = [
    ("CUDA_VISIBLE_DEVICES", Vendor::Nvidia),
    ("ROCR_VISIBLE_DEVICES", Vendor::Amd),
    ("HIP_VISIBLE_DEVICES", Vendor::Amd),
];

impl Cards {
    pub fn pretend(count: u32) -> Self {
        let gpu = |index: u32| Gpu {
            name: index.to_string(),
            vendor: None,
            index,
            model: "virtual".into(),
            bytes: None,
        };
        Self {
            gpus: (0..count).map(gpu).collect(),
            amd: Vec::new(),
            nvidia: None,
            nvidia_driver: None,
        }
    }

    pub fn discover() -> Self {
        let (amd, nvidia) = (
            amd::discover(Path::new("/sys")),
            nvml_wrapper::Nvml::init().ok(),
        );
        let gpus = amd
            .iter()
            .map(|device| device.gpu.clone())
            .chain(nvidia.iter().flat_map(nvidia::discover))
            .collect();
        let nvidia_driver = nvidia.as_ref().and_then(nvidia::driver_version);
        Self {
            gpus,
            amd,
            nvidia,
            nvidia_driver,
        }
    }

    pub fn count(&self) -> usize {
        self.gpus.len()
    }

    /// What the real cards are doing. It may block.
    pub(crate) fn read(&self) -> Vec<Card> {
        self.amd
            .iter()
            .map(amd::Device::read)
            .chain(self.nvidia.iter().flat_map(nvidia::read))
            .collect()
    }

    pub(crate) fn are_real(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.vendor.is_some())
    }

    /// The one resource that jobs ask for.
    pub(crate) fn resource(&self) -> String {
        match Vec::from_iter(
            self.gpus
                .iter()
                .map(|gpu| gpu.vendor)
                .collect::<BTreeSet<_>>(),
        )[..]
        {
            [Some(vendor)] => format!("{}.com/gpu", vendor.name()),
            _ => ANY_GPU.into(),
        }
    }

    /// The cards of each model are a node of their own, so that no job gets a mixture.
    pub(crate) fn node_of(&self, gpu: &Gpu) -> String {
        let alone = self.gpus.iter().all(|other| other.model == gpu.model);
        if alone {
            "local".into()
        } else {
            format!(
                "local-{}",
                gpu.model
                    .to_lowercase()
                    .replace(|c: char| !c.is_alphanumeric(), "-")
            )
        }
    }

    pub(crate) fn find(&self, id: &CardId) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| {
            gpu.index == id.index && gpu.vendor.is_none_or(|vendor| vendor == id.vendor)
        })
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.name == name)
    }

    pub(crate) fn node_names(&self) -> BTreeSet<String> {
        self.gpus.iter().map(|gpu| self.node_of(gpu)).collect()
    }

    /// The maker of these cards, which are all of one model. `None` for virtual ones.
    pub(crate) fn vendor_of(&self, names: &[String]) -> Option<Vendor> {
        self.named(names.first()?)?.vendor
    }

    /// Why a job on these cards cannot be frozen, if it cannot.
    pub(crate) fn why_not_freezable(&self, names: &[String]) -> Option<String> {
        match self.vendor_of(names)? {
            Vendor::Amd => Some("AMD's driver cannot copy a process's GPU memory out".into()),
            Vendor::Nvidia => nvidia::why_not_freezable(self.nvidia_driver),
        }
    }

    /// Whether what was copied out of NVIDIA's cards can go back into others of their model.
    pub(crate) fn can_remap(&self) -> bool {
        nvidia::can_remap(self.nvidia_driver)
    }

    pub(crate) fn on(&self, node: &str) -> impl Iterator<Item = &Gpu> {
        self.gpus
            .iter()
            .filter(move |gpu| self.node_of(gpu) == node)
    }

    /// `bad` has the indexes of each node's unhealthy cards, which cede can simply leave out.
    pub(crate) fn nodes(&self, bad: &BTreeMap<String, BTreeSet<String>>) -> Vec<Node> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let memory = crate::memory::total();
        let by_node: BTreeMap<_, _> = self
            .gpus
            .iter()
            .map(|gpu| (self.node_of(gpu), gpu))
            .collect();
        let node = |(name, gpu): (String, &Gpu)| {
            let is_bad = |gpu: &&Gpu| {
                bad.get(&name)
                    .is_some_and(|bad| bad.contains(&gpu.index.to_string()))
            };
            let (all, unhealthy) = (
                self.on(&name).count() as u64,
                self.on(&name).filter(is_bad).count() as u64,
            );
            Node {
                labels: [(NODE_LABEL.into(), name.clone())].into(),
                allocatable: [
                    (self.resource(), all - unhealthy),
                    (CPU.into(), cores * 1000),
                    (MEMORY.into(), memory),
                ]
                .into_iter()
                .chain(self.on(&name).map(|gpu| (gpu.resource(), 1)))
                .collect(),
                unhealthy: Resources::from([(self.resource(), unhealthy)]),
                gpu_model: Some(gpu.model.clone()),
                gpu_memory: gpu
                    .bytes
                    .map(|bytes| (self.resource(), bytes))
                    .into_iter()
                    .collect(),
                name,
                ..Node::default()
            }
        };
        by_node.into_iter().map(node).collect()
    }

    /// Sets the variables that show a program these cards and no others.
    pub(crate) fn make_visible(
        &self,
        names: &[String],
        environment: &mut BTreeMap<String, String>,
    ) {
        let vendor = self.vendor_of(names);
        for (variable, maker) in VISIBLE {
            match vendor {
                // HIP counts within what ROCr shows, and takes CUDA's variable for its own.
                Some(Vendor::Amd) if variable != "ROCR_VISIBLE_DEVICES" => {
                    environment.remove(variable)
                }
                Some(vendor) if vendor != maker => {
                    environment.insert(variable.into(), String::new())
                }
                _ => environment.insert(variable.into(), names.join(",")),
            };
        }
    }
}
