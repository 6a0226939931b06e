//! The MIG slices of one of NVIDIA's cards.

use cede_api::parts::mig_slice;
use cede_telemetry::{Card, Fault};
use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::Gpu;

pub fn is_on(card: &Device) -> bool {
    card.mig_mode().is_ok_and(|mode| mode.current != 0)
}

/// Each slice with its UUID. NVML numbers places for slices, any of which may be empty.
pub fn slices<'a>(card: &Device<'a>) -> Result<Vec<(String, Device<'a>)>, NvmlError> {
    let mut slices = Vec::new();
    for place in 0..card.mig_device_count()? {
        match card.mig_device_by_index(place) {
            Ok(slice) => slices.push((slice.uuid()?, slice)),
            Err(NvmlError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(slices)
}

/// `whole` describes the card, which itself runs nothing while MIG is on.
pub fn discover(card: &Device, whole: &Gpu) -> Vec<Gpu> {
    let describe = |(name, slice): (String, Device)| {
        // Newer drivers give the profile after the card's name, with its suffix such as `+me`.
        let of_name = slice.name().ok().and_then(|name| {
            let (_, profile) = name.rsplit_once("MIG ")?;
            mig_slice(&whole.product, profile)
        });
        let part = of_name.or_else(|| mig_slice(&whole.product, &profile_by_size(&slice)?));
        let Some((instance, part)) = gpu_instance(&slice).zip(part) else {
            tracing::warn!("{name} is left out, since NVML does not tell its profile");
            return None;
        };
        let gpu = Gpu {
            name,
            bytes: own_bytes(&slice),
            ..whole.clone()
        };
        Some(gpu.divided(instance, part))
    };
    let (index, found) = (whole.index, slices(card));
    match &found {
        Ok(found) if found.is_empty() => {
            tracing::warn!("card {index} is left out, since it has MIG on and no slices");
        }
        Err(error) => tracing::warn!(%error, "card {index} is left out: cannot list its slices"),
        Ok(_) => {}
    }
    found.into_iter().flatten().filter_map(describe).collect()
}

fn profile_by_size(slice: &Device) -> Option<String> {
    let size = slice.attributes().ok()?;
    let (own, all) = (
        size.compute_instance_slice_count,
        size.gpu_instance_slice_count,
    );
    let instance = format!("{all}g.{}gb", size.memory_size_mb.div_ceil(1024));
    Some(if own < all {
        format!("{own}c.{instance}")
    } else {
        instance
    })
}

/// The compute instances of one GPU instance divide its memory by their units.
fn own_bytes(slice: &Device) -> Option<u64> {
    let size = slice.attributes().ok()?;
    let own = u64::from(size.compute_instance_slice_count);
    let of_instance = size.memory_size_mb.checked_mul(1 << 20)?;
    (of_instance.checked_mul(own)?).checked_div(size.gpu_instance_slice_count.into())
}

/// The id by which dcgm-exporter names a slice.
#[allow(unsafe_code, reason = "nvml-wrapper does not wrap this call")]
fn gpu_instance(slice: &Device) -> Option<u32> {
    let library = slice.nvml().lib();
    let call = library.nvmlDeviceGetGpuInstanceId.as_ref().ok()?;
    let mut id = 0;
    // SAFETY: the handle and the library outlive the call, which writes only `id`.
    let status = unsafe { call(slice.handle(), &raw mut id) };
    (status == 0).then_some(id)
}

/// Each slice has the power, the temperature and the faults of its card, and its own memory. NVML
/// gives no activity for one.
pub fn read(card: Option<&Device>, of_card: &Card, known: &[Gpu]) -> Vec<Card> {
    let present = card.and_then(|card| slices(card).ok());
    let reading = |gpu: &Gpu| {
        let slice = present.iter().flatten().find(|one| one.0 == gpu.name);
        let memory = slice.and_then(|(_, slice)| slice.memory_info().ok());
        let mut reading = Card {
            id: gpu.id(),
            activity: None,
            memory_used: memory.as_ref().map(|memory| memory.used),
            memory_total: memory.map(|memory| memory.total),
            ..of_card.clone()
        };
        if present.is_some() && slice.is_none() {
            let why = "the slice has been removed; restart cede to find those that there are now";
            reading.note(Some(Fault::failed(why)));
        }
        reading
    };
    known.iter().map(reading).collect()
}
