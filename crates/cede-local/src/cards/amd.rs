//! AMD's cards, through the amdgpu and KFD drivers' files in sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use cede_api::parts::{AmdCard, amd_mode, amd_partition};
use cede_engine::{CardPart, Gpus, Vendor};
use cede_telemetry::{Card, Fault};

use super::Gpu;
use super::closeness::{Ancestor, Link};
use super::kfd::{self, entries, number, text};
use super::processes::Owner;
use super::usage::Usage;

pub struct Device {
    pub gpu: Gpu,
    /// That of its card, which the card's partitions share.
    directory: PathBuf,
    /// The card's, when it was found.
    profile: Option<String>,
    node: kfd::Node,
}

/// The cards and the partitions, in the order by which ROCr numbers them.
pub fn discover(sysfs: &Path) -> Vec<Device> {
    let nodes = kfd::gpus(sysfs);
    let device = |(node, index): (&kfd::Node, u32)| {
        let directory = node.card.clone();
        let product = text(&directory.join("product_name"))
            .or(node.family.clone())
            .unwrap_or_else(|| "AMD GPU".into());
        let mut gpu = Gpu::whole(index.to_string(), Some(Vendor::Amd), index, product);
        if let Some(address) = &node.address {
            gpu.card.clone_from(address);
        }
        let seen = nodes.iter().filter(|one| one.card == directory).count() as u64;
        let (profile, of_card) = (
            profile(&directory),
            number(&directory.join("mem_info_vram_total")),
        );
        gpu.bytes = of_card.or(node.bytes);
        if let Some(part) = part(&gpu.product, profile.as_deref(), seen) {
            gpu = gpu.divided(node.partition, part);
            gpu.bytes = node.bytes.or(of_card.map(|bytes| bytes / seen));
        }
        Device {
            gpu,
            directory,
            profile,
            node: node.clone(),
        }
    };
    nodes.iter().zip(0..).map(device).collect()
}

/// A card's modes, such as `cpx_nps4`.
fn profile(card: &Path) -> Option<String> {
    let compute = text(&card.join("current_compute_partition"))?;
    let memory = text(&card.join("current_memory_partition"));
    let modes = Vec::from_iter([compute].into_iter().chain(memory));
    Some(modes.join("_").to_lowercase())
}

/// What each of the `seen` devices of a card is of it, or `None` if it is the whole.
fn part(product: &str, profile: Option<&str>, seen: u64) -> Option<CardPart> {
    let of_those_seen = Gpus::ONE.divided_by(seen);
    let stated = profile.and_then(|profile| amd_partition(product, profile));
    let share = match stated {
        // A container may show only some of a card's partitions.
        Some(stated) if AmdCard::named(product).is_some() => stated.share.min(of_those_seen),
        _ => of_those_seen,
    };
    let profile = profile.or(amd_mode(product, seen)).unwrap_or("partition");
    (share < Gpus::ONE).then(|| CardPart::slice(profile, share))
}

impl Device {
    pub fn link(&self, other: &Self) -> Link {
        if self.directory == other.directory {
            return Link::WITHIN_CARD;
        }
        let (one, other) = (&self.node, &other.node);
        Link {
            is_direct: one.xgmi.contains(&other.number) || other.xgmi.contains(&one.number),
            ancestor: if one.hosts.is_disjoint(&other.hosts) {
                Ancestor::Machine
            } else {
                Ancestor::Socket
            },
        }
    }

    /// One of the card's numbers, which prove nothing about one partition.
    fn of_whole_card(&self, file: &str) -> Option<u64> {
        (!self.gpu.is_part()).then(|| number(&self.directory.join(file)))?
    }

    pub fn usage(&self, owner: impl Fn(u32) -> Option<Owner>) -> Usage {
        let bytes = || self.of_whole_card("mem_info_vram_used");
        let mut usage = Usage::gather(bytes, || self.node.processes(), owner);
        let busy = self.of_whole_card("gpu_busy_percent");
        usage.activity = busy.map(|percent| percent.min(100) as u8);
        // KFD lists no program that only draws.
        let mut connectors =
            entries(&self.directory.join("drm")).flat_map(|card| entries(&card.path()));
        usage.has_display = connectors
            .any(|one| text(&one.path().join("enabled")).is_some_and(|state| state == "enabled"));
        usage
    }

    pub fn read(&self) -> Card {
        let hwmon = fs::read_dir(self.directory.join("hwmon"))
            .into_iter()
            .flatten()
            .flatten()
            .next()
            .map(|entry| entry.path());
        let sensor = |names: &[&str], unit: f64| {
            names
                .iter()
                .find_map(|name| number(&hwmon.as_ref()?.join(name)))
                .map(|value| value as f64 / unit)
        };
        let mut card = Card::new(self.gpu.id());
        (card.model, card.memory_total) = (Some(self.gpu.product.clone()), self.gpu.bytes);
        card.activity = (self.of_whole_card("gpu_busy_percent")).map(|percent| percent as f64);
        card.memory_used = self.of_whole_card("mem_info_vram_used");
        (card.watts, card.watts_limit) = (
            sensor(&["power1_average", "power1_input"], 1e6),
            sensor(&["power1_cap"], 1e6),
        );
        // The second sensor is the junction's, and the first the edge's.
        card.celsius = sensor(&["temp2_input", "temp1_input"], 1e3);
        card.note(
            card.celsius
                .zip(sensor(&["temp2_crit", "temp1_crit"], 1e3))
                .and_then(|(now, limit)| Fault::of_temperature(now, limit)),
        );
        let errors = text(&self.directory.join("ras/umc_err_count"));
        card.note(errors.and_then(|errors| {
            Fault::of_uncorrectable_errors(
                errors
                    .lines()
                    .find_map(|line| line.strip_prefix("ue:")?.trim().parse().ok())?,
            )
        }));
        if !self.directory.exists() {
            card.note(Some(Fault::failed("it has gone from the bus")));
        } else if let Some((then, now)) = self.profile.as_ref().zip(profile(&self.directory))
            && *then != now
        {
            let why = format!("its mode has changed to {now}; restart cede to find its partitions");
            card.note(Some(Fault::degraded(why)));
        }
        card
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn cards_come_in_the_topologys_order_with_their_sensors() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = sysfs.path().join("class").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write(
            "kfd/kfd/topology/nodes/0/properties",
            "cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0\n",
        );
        for (node, minor) in [(10, 129), (2, 128)] {
            write(
                &format!("kfd/kfd/topology/nodes/{node}/properties"),
                &format!("simd_count 1216\ndrm_render_minor {minor}\n"),
            );
            write(
                &format!("drm/renderD{minor}/device/product_name"),
                &format!("Card {minor}\n"),
            );
        }
        for (file, text) in [
            ("gpu_busy_percent", "37\n"),
            ("hwmon/hwmon3/power1_input", "412000000\n"),
            ("ras/umc_err_count", "ue: 2\nce: 9\n"),
        ] {
            write(&format!("drm/renderD129/device/{file}"), text);
        }
        let devices = discover(sysfs.path());
        let found: Vec<_> = devices
            .iter()
            .map(|device| (&*device.gpu.name, &*device.gpu.model))
            .collect();
        assert_eq!(found, [("0", "Card 128"), ("1", "Card 129")]);
        let (silent, read) = (devices[0].read(), devices[1].read());
        assert_eq!((silent.activity, silent.fault), (None, None));
        assert_eq!(
            (read.activity, read.watts, read.fault),
            (Some(37.0), Some(412.0), Fault::of_uncorrectable_errors(2))
        );
    }

    /// Adds a card on this bus as the driver shows it, with only these of its partitions visible.
    fn add_card(sysfs: &Path, bus: u32, product: &str, mode: &str, visible: Range<u32>) {
        let write = |path: String, text: &str| {
            let path = sysfs.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        let card = format!("bus/pci/devices/0000:{bus:02x}:00.0");
        for (file, text) in [
            ("product_name", product),
            ("current_compute_partition", mode),
            ("current_memory_partition", "NPS1\n"),
            ("mem_info_vram_total", "192"),
            ("mem_info_vram_used", "50"),
            ("gpu_busy_percent", "0"),
            ("hwmon/hwmon1/temp2_input", "61000"),
        ] {
            write(format!("{card}/{file}"), text);
        }
        for partition in visible {
            let (minor, location) = (128 + 8 * bus + partition, (bus << 8) | partition);
            let node = format!("class/kfd/kfd/topology/nodes/{minor}");
            write(
                format!("{node}/properties"),
                &format!(
                    "simd_count 152\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}\n"
                ),
            );
            let bank = "heap_type 1\nsize_in_bytes 24\n";
            write(format!("{node}/mem_banks/0/properties"), bank);
            let platform = format!("devices/platform/amdgpu_xcp_{minor}");
            write(format!("{platform}/uevent"), "");
            let render = sysfs.join(format!("class/drm/renderD{minor}"));
            fs::create_dir_all(&render).unwrap();
            let device = if partition == 0 { &card } else { &platform };
            symlink(sysfs.join(device), render.join("device")).unwrap();
        }
    }

    #[test]
    fn kfd_tells_who_is_on_each_card_and_which_cards_are_linked() {
        let sysfs = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &dyn ToString| {
            let path = sysfs.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.to_string()).unwrap();
        };
        // The cards are the nodes 136, 144, 152 and 160. The first and the third share a hive.
        for (bus, host, peer) in [
            (1, 0, Some(152)),
            (2, 0, None),
            (3, 1, Some(136)),
            (4, 1, None),
        ] {
            add_card(sysfs.path(), bus, "AMD Instinct MI210", "SPX", 0..1);
            let node = format!("class/kfd/kfd/topology/nodes/{}", 128 + 8 * bus);
            write(&format!("{node}/gpu_id"), &(500 + bus));
            let links = [(2, host)].into_iter().chain(peer.map(|peer| (11, peer)));
            for (at, (kind, to)) in links.enumerate() {
                let link = format!("type {kind}\nnode_from 0\nnode_to {to}\n");
                write(&format!("{node}/io_links/{at}/properties"), &link);
            }
        }
        // Process 7 works on the first card, and 8, which the server cannot see, on the second.
        // The third drives a desktop.
        let gib = 1_u64 << 30;
        write("class/kfd/kfd/proc/7/queues/0/gpuid", &501);
        write("class/kfd/kfd/proc/7/vram_501", &(2 * gib));
        write("class/kfd/kfd/proc/7/vram_504", &4096);
        write("class/kfd/kfd/proc/8/vram_502", &(2 * gib));
        for bus in 1..=3 {
            let used = format!("bus/pci/devices/0000:0{bus}:00.0/mem_info_vram_used");
            write(&used, &(2 * gib));
        }
        write(
            "bus/pci/devices/0000:03:00.0/drm/card2/card2-DP-1/enabled",
            &"enabled\n",
        );

        let devices = discover(sysfs.path());
        let users = |at: usize| {
            let usage = devices[at].usage(|pid| (pid == 7).then(Owner::default));
            let pids = Vec::from_iter(usage.workers().map(|(listed, _)| listed.pid));
            (pids, usage.unexplained())
        };
        assert_eq!(users(0), (vec![7], None));
        assert_eq!(users(1), (vec![], Some(2 * gib)));
        assert_eq!([2, 3].map(users), [(vec![], None), (vec![], None)]);
        let [same_socket, same_hive, far] = [1, 2, 3].map(|at| devices[0].link(&devices[at]));
        assert!(same_hive > same_socket && same_socket > far);
        assert_eq!(devices[1].gpu.key(), "0000:02:00.0");
    }

    #[test]
    fn a_partition_has_its_own_size_and_its_cards_name_and_health() {
        let sysfs = tempfile::tempdir().unwrap();
        let sysfs = sysfs.path();
        add_card(sysfs, 1, "AMD Instinct MI300X", "SPX\n", 0..1);
        add_card(sysfs, 2, "AMD Instinct MI300X", "CPX\n", 0..8);
        add_card(sysfs, 3, "AMD Instinct MI300A", "CPX\n", 4..6);
        add_card(sysfs, 4, "A later card", "CPX\n", 0..4);
        let devices = discover(sysfs);
        let describe = |index: usize| {
            let Gpu {
                name,
                model,
                part,
                bytes,
                ..
            } = &devices[index].gpu;
            let id = devices[index].gpu.id();
            format!("{name} {id} {model}: {} {}", part.share, bytes.unwrap())
        };
        assert_eq!(devices.len(), 15);
        assert_eq!(
            [0, 1, 8, 9, 14].map(describe),
            [
                "0 0 AMD Instinct MI300X: 1 192",
                "1 1 AMD Instinct MI300X cpx_nps1: 0.125 24",
                "8 8/7 AMD Instinct MI300X cpx_nps1: 0.125 24",
                "9 9/4 AMD Instinct MI300A cpx_nps1: 0.167 24",
                "14 14/3 A later card cpx_nps1: 0.25 24",
            ]
        );
        let sensed = |index: usize| {
            let card = devices[index].read();
            (card.activity, card.memory_used, card.celsius)
        };
        assert_eq!(sensed(0), (Some(0.0), Some(50), Some(61.0)));
        assert_eq!([1, 8, 9].map(sensed), [(None, None, Some(61.0)); 3]);

        let cards = sysfs.join("bus/pci/devices");
        fs::write(cards.join("0000:01:00.0/current_compute_partition"), "DPX").unwrap();
        fs::remove_dir_all(cards.join("0000:02:00.0")).unwrap();
        let has_failed = |index: usize| devices[index].read().fault.map(|fault| fault.failed);
        assert_eq!(
            [0, 1, 8, 9].map(has_failed),
            [Some(false), Some(true), Some(true), None]
        );
    }
}
