//! The GPUs in the topology of AMD's KFD driver, where each partition of a card is one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::usage::Listed;

/// The `type` of a link in the topology.
const PCIE: u64 = 2;
const XGMI: u64 = 11;
/// ROCr takes a little memory on every GPU that it finds, even one that the program never uses.
const TRIFLING_BYTES: u64 = 64 << 20;

pub fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

pub fn text(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn number(path: &Path) -> Option<u64> {
    text(path)?.parse().ok()
}

fn property(properties: &str, name: &str) -> Option<u64> {
    let value = |line: &str| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok();
    properties.lines().find_map(value)
}

#[derive(Clone)]
pub struct Node {
    /// Its own in the topology, by which links name it.
    pub number: u64,
    /// What processes' files call it.
    id: Option<u64>,
    /// The nodes that it reaches by XGMI, and the processors on whose PCIe bus it is.
    pub xgmi: BTreeSet<u64>,
    pub hosts: BTreeSet<u64>,
    /// The directory of its card, which has the name and the sensors.
    pub card: PathBuf,
    pub partition: u32,
    pub family: Option<String>,
    pub bytes: Option<u64>,
    /// The PCI address of its card.
    pub address: Option<String>,
    processes: PathBuf,
}

impl Node {
    /// The processes that have a queue or memory on it.
    pub fn processes(&self) -> Vec<Listed> {
        let listed = |process: fs::DirEntry| {
            let (id, directory) = (self.id?, process.path());
            let bytes = number(&directory.join(format!("vram_{id}")));
            let mut queues = entries(&directory.join("queues"));
            let has_queue = queues.any(|queue| number(&queue.path().join("gpuid")) == Some(id));
            (has_queue || bytes > Some(TRIFLING_BYTES)).then_some(Listed {
                pid: process.file_name().to_str()?.parse().ok()?,
                bytes,
                computes: true,
            })
        };
        entries(&self.processes).filter_map(listed).collect()
    }
}

/// In the order by which ROCr numbers them.
pub fn gpus(sysfs: &Path) -> Vec<Node> {
    let mut directories: Vec<(u64, PathBuf)> = entries(&sysfs.join("class/kfd/kfd/topology/nodes"))
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
        .collect();
    directories.sort();
    let mut nodes: Vec<Node> = Vec::new();
    for (number, directory) in directories {
        let Some(mut node) = read(sysfs, number, &directory) else {
            continue;
        };
        // Only a card's first partition is a PCI device. In a container that one may be hidden.
        if let Some(address) = node.address.as_ref().filter(|_| !is_card(&node.card)) {
            let first = nodes.iter().rfind(|one| one.address == node.address);
            let on_bus = || sysfs.join("bus/pci/devices").join(address);
            let card = first.map_or_else(on_bus, |first| first.card.clone());
            if is_card(&card) {
                node.card = card;
            }
        }
        nodes.push(node);
    }
    nodes
}

fn is_card(directory: &Path) -> bool {
    let files = ["vendor", "product_name", "mem_info_vram_total"];
    files.iter().any(|file| directory.join(file).exists())
}

/// `None` for a CPU, which is listed with no SIMDs.
fn read(sysfs: &Path, place: u64, directory: &Path) -> Option<Node> {
    let properties = text(&directory.join("properties"))?;
    let of_node = |name| property(&properties, name);
    of_node("simd_count").filter(|count| *count > 0)?;
    let minor = of_node("drm_render_minor")?;
    // The partition's number takes the place of the PCI function, or in some drivers the top bits.
    let location = of_node("location_id");
    let address = location.map(|id| {
        let (domain, bus, device) = (of_node("domain"), (id >> 8) & 0xff, (id >> 3) & 0x1f);
        format!("{:04x}:{bus:02x}:{device:02x}.0", domain.unwrap_or(0))
    });
    let bank = text(&directory.join("mem_banks/0/properties"));
    let links = entries(&directory.join("io_links"));
    let links = Vec::from_iter(links.filter_map(|link| text(&link.path().join("properties"))));
    let linked_by = |kind| {
        let links = links
            .iter()
            .filter(|link| property(link, "type") == Some(kind));
        links.filter_map(|link| property(link, "node_to")).collect()
    };
    Some(Node {
        number: place,
        id: number(&directory.join("gpu_id")),
        xgmi: linked_by(XGMI),
        hosts: linked_by(PCIE),
        processes: sysfs.join("class/kfd/kfd/proc"),
        card: sysfs.join(format!("class/drm/renderD{minor}/device")),
        partition: location.map_or(0, |id| ((id | (id >> 28)) & 7) as u32),
        family: text(&directory.join("name")),
        bytes: bank.and_then(|bank| property(&bank, "size_in_bytes")),
        address,
    })
}
