//! AMD's cards, through the amdgpu and KFD drivers' files in sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use cede_engine::Vendor;
use cede_telemetry::{Card, CardId, Fault};

use super::Gpu;

pub struct Device {
    pub gpu: Gpu,
    directory: PathBuf,
}

fn text(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

fn number(path: &Path) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The GPUs, in the order of KFD's topology, by which ROCr numbers them. A CPU is listed there too,
/// with no SIMDs.
pub fn discover(sysfs: &Path) -> Vec<Device> {
    let entries = fs::read_dir(sysfs.join("class/kfd/kfd/topology/nodes"))
        .into_iter()
        .flatten()
        .flatten();
    let mut nodes: Vec<(u32, PathBuf)> = entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
        .collect();
    nodes.sort();
    let gpus = nodes.into_iter().filter_map(|(_, node)| {
        let properties = text(&node.join("properties"))?;
        let property = |name: &str| {
            properties.lines().find_map(|line| {
                line.strip_prefix(name)?
                    .strip_prefix(' ')?
                    .parse::<u64>()
                    .ok()
            })
        };
        if property("simd_count")? == 0 {
            return None;
        }
        Some((
            sysfs.join(format!(
                "class/drm/renderD{}/device",
                property("drm_render_minor")?
            )),
            text(&node.join("name")),
        ))
    });
    let device = |((directory, family), index): ((PathBuf, Option<String>), u32)| {
        let model = text(&directory.join("product_name"))
            .or(family)
            .unwrap_or_else(|| "AMD GPU".into());
        let bytes = number(&directory.join("mem_info_vram_total"));
        Device {
            gpu: Gpu {
                name: index.to_string(),
                vendor: Some(Vendor::Amd),
                index,
                model,
                bytes,
            },
            directory,
        }
    };
    gpus.zip(0..).map(device).collect()
}

impl Device {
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
        let mut card = Card::new(CardId {
            vendor: Vendor::Amd,
            index: self.gpu.index,
            partition: None,
        });
        card.model = Some(self.gpu.model.clone());
        card.activity =
            number(&self.directory.join("gpu_busy_percent")).map(|percent| percent as f64);
        (card.memory_used, card.memory_total) = (
            number(&self.directory.join("mem_info_vram_used")),
            self.gpu.bytes,
        );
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
        }
        card
    }
}

#[cfg(test)]
mod tests {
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
}
