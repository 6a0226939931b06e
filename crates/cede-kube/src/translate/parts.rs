//! What each device that a node advertises is of its card, by the resource's name and the labels of
//! the makers' labellers. A device of which they say nothing that can be read is a whole card.

use std::collections::BTreeMap;

use cede_api::parts::{AmdCard, amd_mode, amd_partition, mig_slice, mig_slice_bytes};
use cede_engine::{CardPart, Fact, Gpus, Labels, Node, Slot, WorkloadId, is_gpu};

use super::nodes::PRODUCT_LABELS;
use super::{Cluster, Key};

/// A node's GPU resources whose devices are not whole cards.
pub(crate) type Parts = BTreeMap<String, CardPart>;

const NVIDIA_GPU: &str = "nvidia.com/gpu";
const MIG_RESOURCE: &str = "nvidia.com/mig-";
/// What NVIDIA's plugin adds to the name of a replicated resource under `renameByDefault`.
const RENAMED: &str = ".shared";
/// More replicas than this are a mistake in a label, and would count for next to nothing.
const MOST_REPLICAS: u64 = 10_000;

/// GKE has a device plugin of its own, which advertises all as `nvidia.com/gpu`.
const GKE_PROFILE: &str = "cloud.google.com/gke-gpu-partition-size";
const GKE_REPLICAS: &str = "cloud.google.com/gke-max-shared-clients-per-gpu";

/// The labeller writes the first. Its manual names the second.
pub(crate) const AMD_PROFILE_LABELS: [&str; 2] = [
    "amd.com/gpu.compute-memory-partition",
    "amd.com/compute-memory-partition",
];

/// One device of a GPU resource.
struct Device {
    part: CardPart,
    /// Its own share of the card's memory.
    bytes: Option<u64>,
}

/// A resource of which the node now has none is among them, since its pods may still run.
pub(super) fn of(node: &Node) -> Parts {
    let resources = node.allocatable.keys().chain(node.unhealthy.keys());
    resources
        .filter(|name| is_gpu(name))
        .map(|name| (name.clone(), Labelled(node).device(name).part))
        .filter(|(_, part)| *part != CardPart::WHOLE)
        .collect()
}

impl Cluster {
    /// The parts of cards that a pod has on a node, by request or through a claim.
    pub(crate) fn parts_held(&self, pod: &Key, node: &str) -> Vec<&CardPart> {
        let requests = (self.objects.pods.get(pod)).map(|pod| &pod.blueprint.requests.amounts);
        let is_requested = |name: &str| requests.and_then(|all| all.get(name)) > Some(&0);
        let parts = self.parts.get(node).into_iter().flatten();
        let held = parts.filter(|(name, _)| is_requested(name) || self.devices.gives(pod, name));
        held.map(|(_, part)| part).collect()
    }

    /// The cards that a node's allocatable devices add up to.
    pub(crate) fn cards_of(&self, node: &Node) -> Gpus {
        let part = |name| self.parts.get(&node.name)?.get(name);
        let devices = node.allocatable.iter().filter(|(name, _)| is_gpu(name));
        devices
            .map(|(name, count)| part(name).map_or(Gpus::ONE, |part| part.share) * *count)
            .sum()
    }

    /// Nothing describes the devices of a node that has gone. Where a run still has pods there, this
    /// works out what they are from the `gpus` that it was last known to count for.
    pub(crate) fn recall_parts(&mut self, id: &WorkloadId, slots: &[Slot], gpus: Gpus) {
        let (mut left, mut unknown) = (gpus, Vec::new());
        let Some(unit) = self
            .unit(id)
            .filter(|_| slots.iter().any(|slot| !self.has_node(&slot.node)))
        else {
            return;
        };
        for slot in slots {
            let requests = unit
                .workload
                .pod_sets
                .get(slot.set)
                .map(|set| &set.shape.requests);
            for (resource, each) in requests
                .into_iter()
                .flatten()
                .filter(|(name, _)| is_gpu(name))
            {
                let devices = each.saturating_mul(slot.pods.into());
                match self
                    .parts
                    .get(&slot.node)
                    .and_then(|parts| parts.get(resource))
                {
                    Some(part) => left = left - part.share * devices,
                    None if self.has_node(&slot.node) => left = left - Gpus::whole(devices),
                    None => unknown.push((&slot.node, resource.clone(), devices)),
                }
            }
        }
        let mut part = CardPart::WHOLE;
        part.share = left.divided_by(unknown.iter().map(|(.., devices)| devices).sum());
        if part.share == Gpus::ZERO || part.share >= Gpus::ONE {
            return;
        }
        for (node, resource, _) in unknown {
            let mut parts = self.parts.get(node).cloned().unwrap_or_default();
            parts.insert(resource, part.clone());
            self.tell_parts(node, parts);
        }
    }

    /// Tells the engine all the parts that a node has, if they have changed.
    pub(super) fn tell_parts(&mut self, node: &str, parts: Parts) {
        if self.parts.remove(node).unwrap_or_default() != parts {
            let (node, parts) = (node.to_owned(), parts.clone());
            self.facts.push(Fact::CardParts { node, parts });
        }
        if !parts.is_empty() {
            self.parts.insert(node.into(), parts);
        }
    }
}

/// What one device of a resource is on any node that has these labels.
pub(crate) fn part_by_labels(labels: Labels, resource: &str) -> CardPart {
    let product = PRODUCT_LABELS.iter().find_map(|key| labels.get(*key));
    let node = Node {
        gpu_model: product.cloned(),
        labels,
        ..Node::default()
    };
    Labelled(&node).device(resource).part
}

/// The GPU memory of one device of a resource.
pub(super) fn device_bytes(node: &Node, resource: &str) -> Option<u64> {
    Labelled(node).device(resource).bytes
}

#[derive(Clone, Copy)]
struct Labelled<'a>(&'a Node);

impl<'a> Labelled<'a> {
    fn text(self, key: &str) -> Option<&'a str> {
        self.0.labels.get(key).map(String::as_str)
    }

    fn number(self, key: &str) -> Option<u64> {
        self.text(key)?.trim().parse().ok()
    }

    fn product(self) -> &'a str {
        self.0.gpu_model.as_deref().unwrap_or_default()
    }

    fn installed(self, resource: &str) -> u64 {
        let counts = [&self.0.allocatable, &self.0.unhealthy].into_iter();
        let counts = counts.filter_map(|counts| counts.get(resource));
        counts.fold(0, |sum, count| sum.saturating_add(*count))
    }

    fn device(self, resource: &str) -> Device {
        if resource.starts_with("nvidia.com/") {
            self.nvidia_device(resource)
        } else {
            self.amd_device(resource)
        }
    }

    /// The labels of a resource start with the name that it has when it is not renamed.
    fn nvidia_device(self, resource: &str) -> Device {
        let base = resource.strip_suffix(RENAMED).unwrap_or(resource);
        let product = self.text(&format!("{base}.product"));
        let product = product.unwrap_or(self.product());
        // Under the single strategy slices are advertised as cards, and only the product tells.
        let in_product = product.split_once("-MIG-").map(|(_, rest)| rest);
        let profile = (base.strip_prefix(MIG_RESOURCE))
            .or(in_product.map(|rest| rest.trim_end_matches("-SHARED")))
            .or(self.text(GKE_PROFILE));
        let slice = profile.and_then(|profile| mig_slice(product, profile));
        let labelled = self.number(&format!("{base}.memory"));
        let labelled = labelled.and_then(|mib| mib.checked_mul(1 << 20));
        let bytes = match profile.and_then(mig_slice_bytes) {
            Some(named) if base == NVIDIA_GPU => Some(labelled.unwrap_or(named).min(named)),
            named => named.or(labelled),
        };
        let replicas = self.replicas(resource, base, product);
        let mut part = slice.unwrap_or(CardPart::WHOLE);
        part = part.replicated(replicas.unwrap_or(1));
        part.is_shared |= replicas.is_none();
        Device {
            part,
            bytes: bytes.map(|bytes| bytes / replicas.unwrap_or(1)),
        }
    }

    /// How many devices are advertised for each real one. `None` if they are shared among a number
    /// that nothing states.
    fn replicas(self, resource: &str, base: &str, product: &str) -> Option<u64> {
        let is_renamed = resource != base;
        if !is_renamed && self.installed(&format!("{base}{RENAMED}")) > 0 {
            return Some(1);
        }
        let is_several = |replicas: &u64| (2..=MOST_REPLICAS).contains(replicas);
        let stated = self.number(&format!("{base}.replicas"));
        let mut numbers = [stated, self.number(GKE_REPLICAS)].into_iter().flatten();
        if let Some(replicas) = numbers.find(is_several) {
            return Some(replicas);
        }
        let strategy = self.text(&format!("{base}.sharing-strategy"));
        let seems_shared =
            product.ends_with("-SHARED") || matches!(strategy, Some("time-slicing" | "mps"));
        if !is_renamed && (stated == Some(1) || !seems_shared) {
            return Some(1);
        }
        let real = self.number(&format!("{base}.count"))?;
        let replicas = self.installed(resource).checked_div(real);
        replicas.filter(is_several)
    }

    fn amd_device(self, resource: &str) -> Device {
        let profile = match resource.strip_prefix("amd.com/") {
            Some("gpu") => self.amd_profile(),
            named => named,
        };
        let part = profile.and_then(|profile| amd_partition(self.product(), profile));
        let part = part.unwrap_or(CardPart::WHOLE);
        // The labeller writes 24G for 24 GiB, of each partition. It gives no one size where the
        // cards' modes differ, and still gives the old one just after a change of mode.
        let written = self.amd_text("vram");
        let gib = written.and_then(|text| text.trim_end_matches(['G', 'i']).parse::<u64>().ok());
        let labelled = gib.and_then(|gib| gib.checked_mul(1 << 30));
        let has_several_sizes = written.is_none() && self.amd_devices_with("vram") > 0;
        let known = AmdCard::named(self.product())
            .filter(|_| part != CardPart::WHOLE || has_several_sizes)
            .map(|card| card.bytes / partitions(&part));
        let bytes = labelled.into_iter().chain(known).min();
        Device { part, bytes }
    }

    /// The profile of every card, where all are advertised as `amd.com/gpu`. Its label is off by
    /// default, so the mode is otherwise worked out from those that are on.
    fn amd_profile(self) -> Option<&'a str> {
        let product = self.product();
        let mut stated = AMD_PROFILE_LABELS.iter().filter_map(|key| self.text(key));
        let by_units = || {
            let units = self.amd_text("cu-count")?.parse().ok()?;
            let of_card = AmdCard::named(product)?.compute_units;
            of_card.is_multiple_of(units).then(|| of_card / units)
        };
        // Every partition has a size, and only a card has a PCI id.
        let by_count = || {
            let [devices, cards] = ["vram", "device-id"].map(|it| self.amd_devices_with(it));
            (cards > 0 && devices.is_multiple_of(cards)).then(|| devices / cards)
        };
        stated
            .find(|profile| amd_partition(product, profile).is_some())
            .or_else(|| amd_mode(product, by_units().or_else(by_count)?))
    }

    fn amd_text(self, property: &str) -> Option<&'a str> {
        let text = self.text(&format!("amd.com/gpu.{property}"));
        text.or_else(|| self.text(&format!("beta.amd.com/gpu.{property}")))
    }

    /// The sum of labels such as `beta.amd.com/gpu.vram.24G: "64"`.
    fn amd_devices_with(self, property: &str) -> u64 {
        let prefix = format!("beta.amd.com/gpu.{property}.");
        let labels = self.0.labels.iter();
        labels
            .filter(|(key, _)| key.starts_with(&prefix))
            .filter_map(|(_, count)| count.parse::<u64>().ok())
            .fold(0, u64::saturating_add)
    }
}

/// How many such partitions a card has.
fn partitions(part: &CardPart) -> u64 {
    (1..=16)
        .find(|count| part.share * *count >= Gpus::ONE)
        .unwrap_or(1)
}
