//! Resource names and exact amounts.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Amounts by Kubernetes resource name: millicores for [`CPU`], bytes for storage, else a count.
pub type Resources = BTreeMap<String, u64>;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
/// Pod slots. A driver whose nodes limit them adds one to each pod's requests.
pub const PODS: &str = "pods";
/// A GPU of no particular maker, for traces and for one machine.
pub const ANY_GPU: &str = "cede.dev/gpu";

/// With a profile after it, a part of such a GPU.
pub const ANY_GPU_PART: &str = "cede.dev/gpu-part.";

const HOST_PORT: &str = "host-port/";

/// The resource that stands for a host port. Every node has exactly one of each without saying so.
pub fn host_port(protocol: &str, port: u16) -> String {
    format!("{HOST_PORT}{protocol}/{port}")
}

/// The protocol and the number of a resource that [`host_port`] named.
pub fn host_port_in(resource: &str) -> Option<(&str, u16)> {
    let (protocol, port) = resource.strip_prefix(HOST_PORT)?.split_once('/')?;
    Some((protocol, port.parse().ok()?))
}

pub fn is_host_port(resource: &str) -> bool {
    resource.starts_with(HOST_PORT)
}

/// Whether a resource counts against `gpus`: as a whole card, unless a [`super::Fact::CardParts`]
/// says less. Devices that are claimed from a maker's DRA driver are named `DRIVER/KIND`, such as
/// `gpu.nvidia.com/gpu`.
pub fn is_gpu(resource: &str) -> bool {
    match resource.split_once('/') {
        Some(("amd.com", name)) => name == "gpu" || name.contains("px_nps"),
        Some(("nvidia.com", name)) => {
            name == "gpu" || name == "gpu.shared" || name.starts_with("mig-")
        }
        Some(("gpu.amd.com" | "gpu.nvidia.com", _)) => true,
        _ => resource == ANY_GPU || resource.starts_with(ANY_GPU_PART),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Amd,
    Nvidia,
}

impl Vendor {
    /// The maker of a GPU resource. [`ANY_GPU`] has none, and is watched whichever vendors are
    /// listed.
    pub fn of(resource: &str) -> Option<Self> {
        let domain = resource.strip_prefix("gpu.").unwrap_or(resource);
        let (name, _) = domain.split_once('.')?;
        let mut vendors = [Self::Amd, Self::Nvidia].into_iter();
        vendors.find(|vendor| vendor.name() == name)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Amd => "amd",
            Self::Nvidia => "nvidia",
        }
    }
}

/// The GPU devices of every maker among `resources`, be they cards or parts of cards.
pub fn gpus_in(resources: &Resources) -> u64 {
    let gpus = resources.iter().filter(|(name, _)| is_gpu(name));
    gpus.fold(0, |sum, (_, count)| sum.saturating_add(*count))
}

/// What a quota or a limit rations.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum Dimension {
    Gpus,
    Cpu,
    Memory,
    /// Bytes on the cards held.
    GpuMemory,
    /// How many run at once. A service counts once. Only limits have it.
    Workloads,
}

impl Dimension {
    pub const ALL: [Self; 5] = [
        Self::Gpus,
        Self::Cpu,
        Self::Memory,
        Self::GpuMemory,
        Self::Workloads,
    ];

    pub fn of(resource: &str) -> Option<Self> {
        match resource {
            CPU => Some(Self::Cpu),
            MEMORY => Some(Self::Memory),
            _ => is_gpu(resource).then_some(Self::Gpus),
        }
    }

    /// Its field in a Project's `quota` and `limit`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Gpus => "gpus",
            Self::Cpu => CPU,
            Self::Memory => MEMORY,
            Self::GpuMemory => "gpuMemory",
            Self::Workloads => "workloads",
        }
    }

    /// An amount of it in words, such as `2 GPUs` or `1.5 CPUs`.
    pub fn show(self, amount: u64) -> String {
        match self {
            Self::Gpus => show_amount(ANY_GPU, amount),
            Self::Cpu | Self::Memory => show_amount(self.name(), amount),
            Self::GpuMemory => format!("{} of GPU memory", show_bytes(amount)),
            Self::Workloads => format!("{amount} workload{}", if amount == 1 { "" } else { "s" }),
        }
    }
}

impl fmt::Display for Dimension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Amounts by dimension. What a missing one means is up to the field that holds them.
pub type Rations = BTreeMap<Dimension, u64>;

/// An amount of a resource in words, such as `2 GPUs (amd.com/gpu)` or `64Gi of memory`.
pub fn show_amount(resource: &str, amount: u64) -> String {
    let plural = |one: u64| if amount == one { "" } else { "s" };
    let is_storage =
        matches!(resource, MEMORY | "ephemeral-storage") || resource.starts_with("hugepages-");
    match resource {
        CPU => {
            let fraction = format!(".{:03}", amount % 1000);
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            format!("{}{fraction} CPU{}", amount / 1000, plural(1000))
        }
        PODS => format!("{amount} pod slot{}", plural(1)),
        ANY_GPU => format!("{amount} GPU{}", plural(1)),
        _ if is_gpu(resource) => format!("{amount} GPU{} ({resource})", plural(1)),
        _ if is_storage => format!("{} of {resource}", show_bytes(amount)),
        _ => format!("{amount} of {resource}"),
    }
}

fn show_bytes(bytes: u64) -> String {
    let units = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    if bytes < 1024 {
        return format!("{bytes} bytes");
    }
    let power = bytes.ilog(1024);
    let (unit, shift) = (units[power as usize - 1], 10 * power);
    let tenths = (u128::from(bytes) * 10) >> shift;
    match tenths % 10 {
        0 => format!("{}{unit}", tenths / 10),
        tenth => format!("{}.{tenth}{unit}", tenths / 10),
    }
}
