//! This machine's GPUs.

mod amd;
mod closeness;
pub(crate) mod desk;
mod gpu;
mod kfd;
mod mig;
mod nvidia;
pub(crate) mod processes;
pub(crate) mod service;
mod status;
pub(crate) mod usage;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use cede_engine::{ANY_GPU, CPU, CardPart, Fact, MEMORY, Node, Resources, Slot, Vendor};
use cede_telemetry::Card;

use closeness::Closeness;
pub(crate) use gpu::Gpu;
pub use status::{CardHolder, CardState, CardStatus, OutOfService, OutsideUse};
use usage::Usage;

pub struct Cards {
    /// Those of `amd`, and then NVIDIA's.
    gpus: Vec<Gpu>,
    amd: Vec<amd::Device>,
    nvidia: Option<nvml_wrapper::Nvml>,
    /// The first number of the version of NVIDIA's driver, such as 570.
    nvidia_driver: Option<u32>,
    /// CUDA, in the order of the bus, numbered NVIDIA's cards as NVML does at the last look.
    is_numbered_alike: AtomicBool,
    closeness: Closeness,
    /// These two sum up `gpus`.
    vendors: BTreeSet<Option<Vendor>>,
    has_one_model: bool,
}

/// The resource that stands for a card which a further run may be given. Jobs request it only while
/// some job holds a card that is barred, so that the engine stops nobody for a card which the stop
/// would not free.
pub(crate) const OPEN_CARD: &str = "cede.dev/open-card";

/// The label that holds a node's name.
pub(crate) const NODE_LABEL: &str = "kubernetes.io/hostname";

impl Cards {
    /// These devices, with no driver to ask about them.
    fn of(gpus: Vec<Gpu>) -> Self {
        Self {
            vendors: gpus.iter().map(|gpu| gpu.vendor).collect(),
            has_one_model: gpus.iter().all(|gpu| gpu.model == gpus[0].model),
            gpus,
            amd: Vec::new(),
            nvidia: None,
            nvidia_driver: None,
            is_numbered_alike: AtomicBool::new(false),
            closeness: Closeness::default(),
        }
    }

    pub fn pretend(count: u32) -> Self {
        let gpu = |index: u32| Gpu::whole(index.to_string(), None, index, "virtual".into());
        Self::of((0..count).map(gpu).collect())
    }

    pub fn discover() -> Self {
        let (amd, nvidia) = (
            amd::discover(Path::new("/sys")),
            nvml_wrapper::Nvml::init().ok(),
        );
        let mut gpus: Vec<Gpu> = amd
            .iter()
            .map(|device| device.gpu.clone())
            .chain(nvidia.iter().flat_map(nvidia::discover))
            .collect();
        // A product's name is part of its slices' too, so it could not ask for a whole card.
        if gpus.iter().any(Gpu::is_part) {
            for gpu in gpus.iter_mut().filter(|gpu| !gpu.is_part()) {
                gpu.model.push_str(" whole");
            }
        }
        let nvidia_driver = nvidia.as_ref().and_then(nvidia::driver_version);
        let mut closeness = Closeness::default();
        closeness.add(0, amd.len(), |one, other| amd[one].link(&amd[other]));
        if let Some(nvml) = &nvidia {
            let own = &gpus[amd.len()..];
            let link = |one: usize, other: usize| nvidia::link(nvml, &own[one], &own[other]);
            closeness.add(amd.len(), own.len(), link);
        }
        Self {
            amd,
            nvidia,
            nvidia_driver,
            closeness,
            ..Self::of(gpus)
        }
    }

    /// How many devices there are, be they cards or parts of cards.
    pub fn count(&self) -> usize {
        self.gpus.len()
    }

    /// What the real devices are doing. It may block.
    pub(crate) fn read(&self) -> Vec<Card> {
        let nvidia = &self.gpus[self.amd.len()..];
        let of_nvidia = (self.nvidia.iter()).flat_map(|nvml| nvidia::read(nvml, nvidia));
        let cards = self.amd.iter().map(amd::Device::read).chain(of_nvidia);
        let on_its_node = |(card, gpu)| Card {
            node: Some(self.node_of(gpu)),
            ..card
        };
        cards.zip(&self.gpus).map(on_its_node).collect()
    }

    /// Who is on each real device, by its name. `data` is the data directory. It may block.
    pub(crate) fn look(&self, data: &Path) -> BTreeMap<String, Usage> {
        let owner = |pid| processes::owner(data, pid);
        let mut usages = Vec::from_iter(self.amd.iter().map(|device| device.usage(owner)));
        if let Some(nvml) = &self.nvidia {
            let own = &self.gpus[self.amd.len()..];
            let is_alike = nvidia::is_numbered_alike(nvml, own);
            self.is_numbered_alike.store(is_alike, Ordering::Relaxed);
            usages.extend(own.iter().map(|gpu| nvidia::usage(nvml, gpu, own, owner)));
        }
        let names = self.gpus.iter().map(|gpu| gpu.name.clone());
        names.zip(usages).collect()
    }

    pub(crate) fn all(&self) -> &[Gpu] {
        &self.gpus
    }

    /// The names of `count` devices that are close to each other, or of as many as there are.
    /// `avoidance` is `None` for one that cannot be had, and those with the least go first.
    pub(crate) fn choose<A: Ord>(
        &self,
        count: usize,
        avoidance: impl Fn(&Gpu) -> Option<A>,
    ) -> Vec<String> {
        let places = self.gpus.iter().enumerate();
        let free = places.filter_map(|(place, gpu)| Some((avoidance(gpu)?, place)));
        let mut chosen = self.closeness.choose(free.collect(), count);
        chosen.sort_by_key(|place| (avoidance(&self.gpus[*place]), *place));
        let name = |place: usize| self.gpus[place].name.clone();
        chosen.into_iter().map(name).collect()
    }

    /// What people call a device.
    pub(crate) fn label(&self, gpu: &Gpu) -> String {
        self.with_maker(gpu, gpu.id())
    }

    /// What people call the devices with these names.
    pub(crate) fn labels(&self, names: &[String]) -> Vec<String> {
        let label = |name: &String| self.named(name).map_or(name.clone(), |gpu| self.label(gpu));
        names.iter().map(label).collect()
    }

    /// What people call the card of a MIG slice.
    fn card_label(&self, slice: &Gpu) -> String {
        self.with_maker(slice, slice.index)
    }

    /// Each maker numbers its cards from 0.
    fn with_maker(&self, gpu: &Gpu, number: impl std::fmt::Display) -> String {
        match gpu.vendor.filter(|_| self.vendors.len() > 1) {
            Some(vendor) => format!("{}-{number}", vendor.name()),
            None => number.to_string(),
        }
    }

    pub(crate) fn are_real(&self) -> bool {
        self.vendors.iter().any(Option::is_some)
    }

    /// The one resource that jobs ask for.
    pub(crate) fn resource(&self) -> String {
        match Vec::from_iter(&self.vendors)[..] {
            [Some(vendor)] => format!("{}.com/gpu", vendor.name()),
            _ => ANY_GPU.into(),
        }
    }

    /// The devices of each model are a node of their own, so that no job gets a mixture.
    pub(crate) fn node_of(&self, gpu: &Gpu) -> String {
        if self.has_one_model {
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

    /// Gives a stored run's slots the present node of the cards that it holds. That name changes
    /// when another card is divided or made whole.
    pub(crate) fn follow(&self, names: &[String], slots: &mut [Slot]) {
        let node = |name: &String| self.named(name).map(|gpu| self.node_of(gpu));
        let nodes = Vec::from_iter(names.iter().map(node).collect::<BTreeSet<_>>());
        if let [Some(node)] = &nodes[..] {
            slots.iter_mut().for_each(|slot| slot.node.clone_from(node));
        }
    }

    /// The device that a reading is of. The compute instances of a GPU instance are read as one.
    pub(crate) fn read_as<'a>(&'a self, card: &'a Card) -> impl Iterator<Item = &'a Gpu> {
        self.gpus.iter().filter(|gpu| gpu.is_read_as(&card.id))
    }

    pub(crate) fn node_of_reading(&self, card: &Card) -> Option<String> {
        let nodes = self.read_as(card).map(|gpu| self.node_of(gpu));
        nodes.min_by_key(|node| Some(node) != card.node.as_ref())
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
            Vendor::Nvidia if self.named(names.first()?)?.is_mig_slice() => {
                Some("NVIDIA's driver cannot copy GPU memory out of a MIG slice".into())
            }
            Vendor::Nvidia => nvidia::why_not_freezable(self.nvidia_driver),
        }
    }

    /// Whether what was copied out of NVIDIA's cards can go back into others of their model. That
    /// takes a map of every card, and the driver's checkpoints do not know of slices.
    pub(crate) fn can_remap(&self) -> bool {
        nvidia::can_remap(self.nvidia_driver) && !self.gpus.iter().any(Gpu::is_mig_slice)
    }

    /// The nodes that a job of several GPUs keeps off, since one process may see only the first of
    /// its MIG slices. It takes those whose profile it names, and any where there is nothing else.
    pub(crate) fn unfit_for_several(&self, models: &[String]) -> BTreeSet<String> {
        if self.gpus.iter().all(Gpu::is_mig_slice) {
            return BTreeSet::new();
        }
        let is_named = |gpu: &Gpu| models.iter().any(|model| gpu.has_profile(model));
        let unfit = (self.gpus.iter()).filter(|gpu| gpu.is_mig_slice() && !is_named(gpu));
        unfit.map(|gpu| self.node_of(gpu)).collect()
    }

    /// What the devices of each node count for. The engine must hear this before [`Self::nodes`].
    pub(crate) fn parts(&self) -> Vec<Fact> {
        let divided = self.gpus.iter().filter(|gpu| gpu.is_part());
        let by_node: BTreeMap<_, _> = divided.map(|gpu| (self.node_of(gpu), &gpu.part)).collect();
        let fact = |(node, part): (String, &CardPart)| Fact::CardParts {
            node,
            parts: [(self.resource(), part.clone())].into(),
        };
        by_node.into_iter().map(fact).collect()
    }

    pub(crate) fn on(&self, node: &str) -> impl Iterator<Item = &Gpu> {
        self.gpus
            .iter()
            .filter(move |gpu| self.node_of(gpu) == node)
    }

    /// `left_out` has the names of the devices that are unhealthy or out of service.
    /// `barred` has those too that no further run may be given, though a job still holds them.
    pub(crate) fn nodes(
        &self,
        left_out: &BTreeSet<String>,
        barred: &BTreeSet<String>,
    ) -> Vec<Node> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let memory = crate::memory::total();
        let by_node: BTreeMap<_, _> = self
            .gpus
            .iter()
            .map(|gpu| (self.node_of(gpu), gpu))
            .collect();
        let node = |(name, gpu): (String, &Gpu)| {
            let is_bad = |gpu: &&Gpu| left_out.contains(&gpu.name);
            let (all, unhealthy) = (
                self.on(&name).count() as u64,
                self.on(&name).filter(is_bad).count() as u64,
            );
            let closed = self
                .on(&name)
                .filter(|gpu| barred.contains(&gpu.name))
                .count() as u64;
            Node {
                labels: [(NODE_LABEL.into(), name.clone())].into(),
                allocatable: [
                    (self.resource(), all - unhealthy),
                    (OPEN_CARD.into(), all - closed),
                    (CPU.into(), cores * 1000),
                    (MEMORY.into(), memory),
                ]
                .into_iter()
                .chain(self.on(&name).map(|gpu| (gpu.resource(), 1)))
                .collect(),
                unhealthy: Resources::from([
                    (self.resource(), unhealthy),
                    (OPEN_CARD.into(), closed),
                ]),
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
}

#[cfg(test)]
mod tests {
    use cede_engine::{CardPart, Gpus, Slot};

    use super::Cards;

    #[test]
    fn a_run_follows_its_cards_when_another_is_divided_or_made_whole() {
        let node_after = |cards: &Cards, names: &[&str], node: &str| {
            let names = Vec::from_iter(names.iter().map(ToString::to_string));
            let (set, node, pods) = (0, node.into(), 1);
            let mut slots = [Slot { set, node, pods }];
            cards.follow(&names, &mut slots);
            slots[0].node.clone()
        };
        let whole = Cards::pretend(3);
        let (mut gpus, part) = (
            whole.gpus.clone(),
            CardPart::slice("1g.10gb", Gpus::ONE.divided_by(7)),
        );
        gpus[2] = gpus[2].clone().divided(0, part);
        gpus[2].name = "MIG-0".into();
        let divided = Cards::of(gpus);
        assert_eq!(node_after(&divided, &["0", "1"], "local"), "local-virtual");
        assert_eq!(node_after(&whole, &["0", "1"], "local-virtual"), "local");
        // A run that has lost a card stays on a node that is gone, and so is withdrawn.
        assert_eq!(node_after(&divided, &["1", "2"], "local"), "local");
        assert_eq!(node_after(&whole, &["MIG-0"], "local-mig"), "local-mig");
    }
}
