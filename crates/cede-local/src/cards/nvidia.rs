//! NVIDIA's cards, through NVML. The library is loaded when cede starts, so none is needed to
//! build.

use cede_engine::Vendor;
use cede_telemetry::{Card, Fault};
use nvml_wrapper::enum_wrappers::device::{
    EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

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
