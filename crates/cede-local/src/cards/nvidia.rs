//! NVIDIA's cards, through NVML. The library is loaded when cede starts, so none is needed to
//! build.

use cede_engine::Vendor;
use cede_telemetry::{Card, Fault};
use nvml_wrapper::enum_wrappers::device::{
    EccCounter, MemoryError, P2pCapabilitiesIndex, P2pStatus, TemperatureSensor,
    TemperatureThreshold, TopologyLevel,
};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::closeness::{Ancestor, Link};
use super::processes::Owner;
use super::usage::{Listed, Usage};
use super::{Gpu, mig};

/// The first driver with the calls that checkpoint a process, and the first that can restore it on
/// other cards.
const FREEZES_FROM: u32 = if cfg!(target_arch = "x86_64") {
    570
} else {
    595
};
const REMAPS_FROM: u32 = 580;

pub fn driver_version(nvml: &Nvml) -> Option<u32> {
    nvml.sys_driver_version()
        .ok()?
        .split('.')
        .next()?
        .parse()
        .ok()
}

pub fn why_not_freezable(driver: Option<u32>) -> Option<String> {
    match driver {
        Some(FREEZES_FROM..) => None,
        Some(old) => Some(format!(
            "NVIDIA's driver {old} is too old; freezing needs {FREEZES_FROM} or later"
        )),
        None => Some("NVIDIA's driver does not tell its version".into()),
    }
}

pub fn can_remap(driver: Option<u32>) -> bool {
    driver >= Some(REMAPS_FROM)
}

/// Each GPU is named by its UUID, since CUDA may number cards otherwise than NVML does.
pub fn discover(nvml: &Nvml) -> Vec<Gpu> {
    let of_card = |index| {
        let device = nvml.device_by_index(index).ok()?;
        let (name, product) = (device.uuid().ok()?, device.name().ok()?);
        let gpu = Gpu {
            bytes: device.memory_info().ok().map(|memory| memory.total),
            ..Gpu::whole(name, Some(Vendor::Nvidia), index, product)
        };
        Some(if mig::is_on(&device) {
            mig::discover(&device, &gpu)
        } else {
            vec![gpu]
        })
    };
    let cards = (0..nvml.device_count().unwrap_or(0)).filter_map(of_card);
    cards.flatten().collect()
}

/// Whether CUDA, told to go by the bus, gives each of these GPUs the index that NVML does. CUDA
/// leaves out a card that it cannot use, and numbers a machine with MIG in its own way.
pub fn is_numbered_alike(nvml: &Nvml, gpus: &[Gpu]) -> bool {
    let address = |gpu: &Gpu| {
        let device = nvml.device_by_index(gpu.index).ok()?;
        let is_usable = !mig::is_on(&device) && device.memory_info().is_ok();
        (is_usable && device.uuid().ok()? == gpu.name).then_some(())?;
        let pci = device.pci_info().ok()?;
        Some((pci.domain, pci.bus, pci.device))
    };
    let addresses: Option<Vec<_>> = gpus.iter().map(address).collect();
    (nvml.device_count()).is_ok_and(|count| count as usize == gpus.len())
        && addresses.is_some_and(|all| all.is_sorted_by(|one, next| one < next))
}

pub fn link(nvml: &Nvml, one: &Gpu, other: &Gpu) -> Link {
    if one.index == other.index {
        return Link::WITHIN_CARD;
    }
    let devices = [one, other].map(|gpu| nvml.device_by_index(gpu.index));
    let [Ok(one), Ok(other)] = devices else {
        return Link::default();
    };
    let nvlink = one.p2p_status(&other, P2pCapabilitiesIndex::NvLink);
    Link {
        is_direct: matches!(nvlink, Ok(P2pStatus::Ok)),
        ancestor: match one.topology_common_ancestor(other) {
            Ok(TopologyLevel::Internal) => Ancestor::Card,
            Ok(TopologyLevel::Single) => Ancestor::Switch,
            Ok(TopologyLevel::Multiple) => Ancestor::Switches,
            Ok(TopologyLevel::HostBridge) => Ancestor::HostBridge,
            Ok(TopologyLevel::Node) => Ancestor::Socket,
            Ok(TopologyLevel::System) | Err(_) => Ancestor::Machine,
        },
    }
}

/// A list that NVML refuses counts as empty, which leaves its processes' memory unexplained.
fn processes(device: &Device) -> Vec<Listed> {
    let lists = [
        (device.running_compute_processes(), true),
        (device.mps_running_compute_processes(), true),
        (device.running_graphics_processes(), false),
    ];
    let all = lists.into_iter().flat_map(|(list, computes)| {
        list.into_iter().flatten().map(move |process| Listed {
            pid: process.pid,
            bytes: match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) => Some(bytes),
                UsedGpuMemory::Unavailable => None,
            },
            computes,
        })
    });
    all.collect()
}

/// `gpu` is one of `all`.
pub fn usage(nvml: &Nvml, gpu: &Gpu, all: &[Gpu], owner: impl Fn(u32) -> Option<Owner>) -> Usage {
    let device = nvml.device_by_index(gpu.index).ok().and_then(|card| {
        if !gpu.is_part() {
            return Some(card);
        }
        let mut slices = mig::slices(&card).ok()?.into_iter();
        slices.find_map(|(name, slice)| (name == gpu.name).then_some(slice))
    });
    let Some(device) = device else {
        return Usage::default();
    };
    // The compute instances of one GPU instance each report the memory of all.
    let has_own_memory = all.iter().filter(|one| one.id() == gpu.id()).count() == 1;
    let bytes = || Some(device.memory_info().ok().filter(|_| has_own_memory)?.used);
    let mut usage = Usage::gather(bytes, || processes(&device), owner);
    if !gpu.is_part() {
        let rates = device.utilization_rates().ok();
        usage.activity = rates.map(|rates| rates.gpu.min(100) as u8);
        usage.has_display = device.is_display_active().unwrap_or(false);
    }
    usage
}

/// One reading for each of the GPUs that [`discover`] gave.
pub fn read(nvml: &Nvml, gpus: &[Gpu]) -> Vec<Card> {
    let of_card = |gpus: &[Gpu]| {
        let (first, device) = (&gpus[0], nvml.device_by_index(gpus[0].index));
        let mut card = read_card(first, device.as_ref());
        if first.is_part() {
            return mig::read(device.as_ref().ok(), &card, gpus);
        } else if device.is_ok_and(|device| mig::is_on(&device)) {
            let why = "MIG has been turned on; restart cede to find its slices";
            card.note(Some(Fault::degraded(why)));
        }
        vec![card]
    };
    let cards = gpus.chunk_by(|one, next| one.index == next.index);
    cards.flat_map(of_card).collect()
}

fn read_card(gpu: &Gpu, device: Result<&Device, &NvmlError>) -> Card {
    let mut card = Card::new(gpu.id());
    let (device, rates) = match device.map(|device| (device.utilization_rates(), device)) {
        Err(NvmlError::GpuLost) | Ok((Err(NvmlError::GpuLost), _)) => {
            card.note(Some(Fault::failed("it has fallen off the bus")));
            return card;
        }
        Err(_) => return card,
        Ok((rates, device)) => (device, rates),
    };
    let watts = |milliwatts: Result<u32, _>| {
        milliwatts
            .ok()
            .map(|milliwatts| f64::from(milliwatts) / 1000.0)
    };
    card.model = device.name().ok();
    card.activity = rates.ok().map(|rates| rates.gpu.into());
    (card.watts, card.watts_limit) = (
        watts(device.power_usage()),
        watts(device.enforced_power_limit()),
    );
    (card.memory_used, card.memory_total) = device
        .memory_info()
        .ok()
        .map(|memory| (memory.used, memory.total))
        .unzip();
    card.celsius = device
        .temperature(TemperatureSensor::Gpu)
        .ok()
        .map(f64::from);
    let limit = device
        .temperature_threshold(TemperatureThreshold::Slowdown)
        .ok();
    card.note(
        card.celsius
            .zip(limit)
            .and_then(|(now, limit)| Fault::of_temperature(now, limit.into())),
    );
    card.note(
        device
            .total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)
            .ok()
            .and_then(Fault::of_uncorrectable_errors),
    );
    card
}
