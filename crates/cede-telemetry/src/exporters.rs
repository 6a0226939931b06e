//! From the samples of AMD's device-metrics-exporter and NVIDIA's dcgm-exporter to cards.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::Vendor;

use crate::sample::Sample;
use crate::xid::CONTAINED_MEMORY_ERROR;
use crate::{Card, CardId, Fault, PodName};

pub const MOST_CARDS: usize = 65_536;
const MOST_PODS_ON_A_CARD: usize = 64;
const LONGEST_LABEL: usize = 253;
const MIB: f64 = 1_048_576.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Metric {
    /// Percent, of a whole card. AMD gives a partitioned card's under its partition 0.
    CardActivity,
    /// The activity of a card or a partition, with the factor that makes it percent.
    EngineActivity(f64),
    Power,
    PowerLimit,
    /// With the temperature at which the card counts as degraded.
    Temperature(f64),
    MemoryUsed,
    MemoryFree,
    MemoryTotal,
    AmdHealth,
    DcgmHealth,
    Xid,
    RowRemapFailure,
    UncorrectableErrors,
}

const METRICS: [(&str, Metric); 22] = [
    ("gpu_gfx_activity", Metric::CardActivity),
    ("gpu_gfx_busy_instantaneous", Metric::EngineActivity(1.0)),
    ("gpu_power_usage", Metric::Power),
    ("gpu_package_power", Metric::Power),
    ("gpu_junction_temperature", Metric::Temperature(100.0)),
    ("gpu_edge_temperature", Metric::Temperature(95.0)),
    ("gpu_used_vram", Metric::MemoryUsed),
    ("gpu_total_vram", Metric::MemoryTotal),
    ("gpu_health", Metric::AmdHealth),
    ("gpu_ecc_uncorrect_total", Metric::UncorrectableErrors),
    ("DCGM_FI_DEV_GPU_UTIL", Metric::CardActivity),
    (
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
        Metric::EngineActivity(100.0),
    ),
    ("DCGM_FI_DEV_POWER_USAGE", Metric::Power),
    ("DCGM_FI_DEV_POWER_MGMT_LIMIT", Metric::PowerLimit),
    ("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", Metric::PowerLimit),
    ("DCGM_FI_DEV_GPU_TEMP", Metric::Temperature(90.0)),
    ("DCGM_FI_DEV_FB_USED", Metric::MemoryUsed),
    ("DCGM_FI_DEV_FB_FREE", Metric::MemoryFree),
    ("DCGM_EXP_GPU_HEALTH_STATUS", Metric::DcgmHealth),
    ("DCGM_FI_DEV_XID_ERRORS", Metric::Xid),
    ("DCGM_FI_DEV_ROW_REMAP_FAILURE", Metric::RowRemapFailure),
    ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", Metric::UncorrectableErrors),
];

impl Metric {
    fn named(name: &str) -> Option<(Vendor, Self)> {
        let name = name.strip_prefix("amd_").unwrap_or(name);
        let vendor = if name.starts_with("DCGM_") {
            Vendor::Nvidia
        } else {
            Vendor::Amd
        };
        METRICS
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, metric)| (vendor, *metric))
    }

    fn is_activity(self) -> bool {
        matches!(self, Self::CardActivity | Self::EngineActivity(_))
    }

    /// Both vendors' libraries say "no value" with a number near the top of its integer type.
    fn is_credible(self, value: f64) -> bool {
        let most = match self {
            Self::CardActivity => 100.0,
            Self::EngineActivity(factor) => 100.0 / factor,
            Self::Power | Self::PowerLimit => 10_000.0,
            Self::Temperature(_) => 200.0,
            Self::AmdHealth | Self::RowRemapFailure => 1.0,
            Self::DcgmHealth => 20.0,
            Self::Xid => 1000.0,
            Self::MemoryUsed | Self::MemoryFree | Self::MemoryTotal | Self::UncorrectableErrors => {
                1e9
            }
        };
        (0.0..=most).contains(&value)
    }
}

/// A PromQL selector of every metric that is read, or only of those for activity.
pub fn selector(only_activity: bool) -> String {
    let wanted = METRICS
        .iter()
        .filter(|(_, metric)| !only_activity || metric.is_activity());
    format!(
        r#"{{__name__=~"(amd_)?({})"}}"#,
        wanted.map(|(name, _)| *name).collect::<Vec<_>>().join("|")
    )
}

/// The cards in an exporter's reply. Lines that are not samples are passed over.
pub fn read_scrape(text: &str) -> Vec<Card> {
    let mut cards = Cards::default();
    for line in text.lines() {
        let name = line
            .trim_start()
            .split(['{', ' ', '\t'])
            .next()
            .unwrap_or_default();
        if Metric::named(name).is_none() {
            continue;
        }
        match Sample::parse(line) {
            Some(sample) => cards.add(&sample),
            None => tracing::debug!(
                metric = name,
                "an exporter sent a line that is not a sample"
            ),
        }
    }
    cards.finish()
}

/// Cards, as their samples come in.
#[derive(Default)]
pub struct Cards(BTreeMap<(Option<String>, CardId), Draft>);

struct Draft {
    card: Card,
    memory_free: Option<u64>,
    /// One of its engines gave no credible reading, so the rest say nothing of the whole.
    engine_missing: bool,
    has_card_activity: bool,
    /// AMD's `card_model`, which is usually a part number. It stands in where no sample names the
    /// card.
    part_number: Option<String>,
    uncorrectable_errors: u64,
    /// Its last XID says that it kept an uncorrectable error to one application.
    contained_its_error: bool,
}

impl Cards {
    pub fn add(&mut self, sample: &Sample<'_>) {
        let Some((vendor, metric)) = Metric::named(sample.name) else {
            return;
        };
        let Some(id) = card_id(vendor, sample) else {
            return;
        };
        let node = label(
            sample,
            &["node", "kubernetes_node", "node_name", "nodename"],
        );
        let host = label(sample, &["hostname", "Hostname"]);
        let key = (
            node.or(host)
                .or(label(sample, &["instance"]))
                .map(str::to_owned),
            id.clone(),
        );
        if self.0.len() >= MOST_CARDS && !self.0.contains_key(&key) {
            return;
        }
        let draft = self.0.entry(key).or_insert_with(|| Draft {
            card: Card {
                node: node.map(Into::into),
                host: host.map(Into::into),
                ..Card::new(id)
            },
            memory_free: None,
            engine_missing: false,
            has_card_activity: false,
            part_number: None,
            uncorrectable_errors: 0,
            contained_its_error: false,
        });
        draft.describe(sample);
        if metric.is_credible(sample.value) {
            draft.measure(metric, sample);
        } else if matches!(metric, Metric::EngineActivity(_)) {
            draft.engine_missing = true;
        }
    }

    pub fn finish(self) -> Vec<Card> {
        let mut boards = BTreeMap::<_, Vec<Card>>::new();
        for ((host, id), draft) in self.0 {
            let card = draft.finish();
            // Each of AMD's partitions may have an index of its own.
            let serial = if id.vendor == Vendor::Amd && id.partition.is_some() {
                card.serial.clone()
            } else {
                None
            };
            boards
                .entry((host, id.vendor, serial.ok_or(id.index)))
                .or_default()
                .push(card);
        }
        boards
            .into_values()
            .flat_map(share_among_partitions)
            .collect()
    }
}

impl Draft {
    fn describe(&mut self, sample: &Sample<'_>) {
        let card = &mut self.card;
        card.serial = card
            .serial
            .take()
            .or_else(|| label(sample, &["UUID", "serial_number"]).map(Into::into));
        if card.model.is_none() {
            card.model = model_name(sample).map(Into::into);
        }
        if self.part_number.is_none() {
            self.part_number = label(sample, &["card_model"]).map(Into::into);
        }
        if card.pods.len() < MOST_PODS_ON_A_CARD {
            card.pods
                .extend(pod(sample).filter(|pod| Some(&pod.name) != card.host.as_ref()));
        }
    }

    /// Of several samples of one quantity, the highest counts.
    fn measure(&mut self, metric: Metric, sample: &Sample<'_>) {
        let (card, value) = (&mut self.card, sample.value);
        let raise = |field: &mut Option<f64>, value: f64| {
            *field = Some(field.map_or(value, |old| old.max(value)))
        };
        let bytes = Some((value * MIB) as u64);
        match metric {
            Metric::CardActivity if card.id.partition.is_some() => return,
            Metric::CardActivity => {
                self.has_card_activity = true;
                raise(&mut card.activity, value);
            }
            Metric::EngineActivity(factor) => raise(&mut card.activity, value * factor),
            Metric::Power => raise(&mut card.watts, value),
            Metric::PowerLimit if value > 0.0 => raise(&mut card.watts_limit, value),
            Metric::Temperature(limit) => {
                raise(&mut card.celsius, value);
                card.note(Fault::of_temperature(value, limit));
            }
            Metric::MemoryUsed => card.memory_used = card.memory_used.max(bytes),
            Metric::MemoryFree => self.memory_free = self.memory_free.max(bytes),
            Metric::MemoryTotal => card.memory_total = card.memory_total.max(bytes),
            Metric::AmdHealth if value == 0.0 => {
                card.note(Some(Fault::failed("AMD's exporter calls it unhealthy")))
            }
            Metric::DcgmHealth if value == 20.0 => {
                card.note(Some(Fault::failed("a DCGM health check failed")))
            }
            Metric::DcgmHealth if value >= 10.0 => {
                card.note(Some(Fault::degraded("a DCGM health check warns")))
            }
            Metric::Xid => {
                self.contained_its_error |= value as u64 == CONTAINED_MEMORY_ERROR;
                card.note(Fault::of_xid(value as u64));
            }
            Metric::RowRemapFailure if value > 0.0 => {
                card.note(Some(Fault::failed("memory row remapping failed")))
            }
            Metric::UncorrectableErrors => {
                self.uncorrectable_errors = self.uncorrectable_errors.max(value as u64)
            }
            Metric::PowerLimit
            | Metric::AmdHealth
            | Metric::DcgmHealth
            | Metric::RowRemapFailure => {}
        }
        if metric.is_activity() {
            card.measured = card.measured.max(sample.at);
        }
    }

    fn finish(self) -> Card {
        let mut card = self.card;
        card.model = card.model.or(self.part_number);
        // A contained error is counted among the uncorrectable ones too, and must not close the
        // node that way.
        if !self.contained_its_error {
            card.note(Fault::of_uncorrectable_errors(self.uncorrectable_errors));
        }
        card.memory_total = card
            .memory_total
            .or_else(|| Some(card.memory_used? + self.memory_free?));
        if self.engine_missing && !self.has_card_activity && !card.reads_busy() {
            card.activity = None;
        }
        card
    }
}

/// Power is the whole board's, and so are the faults in NVIDIA's samples that name no slice.
fn share_among_partitions(board: Vec<Card>) -> Vec<Card> {
    let (mut partitions, whole): (Vec<Card>, Vec<Card>) = board
        .into_iter()
        .partition(|card| card.id.partition.is_some());
    if partitions.is_empty() {
        return whole;
    }
    let watts = partitions
        .iter()
        .chain(&whole)
        .filter_map(|card| card.watts)
        .reduce(f64::max);
    let busy: BTreeSet<CardId> = partitions
        .iter()
        .filter(|one| one.reads_busy())
        .map(|one| one.id.clone())
        .collect();
    for partition in &mut partitions {
        partition.watts = watts;
        partition.sibling_busy = busy.iter().any(|id| *id != partition.id);
        for card in &whole {
            partition.note(card.fault.clone());
        }
    }
    partitions
}

fn label<'a>(sample: &'a Sample<'_>, names: &[&str]) -> Option<&'a str> {
    sample
        .label(names)
        .filter(|value| value.len() <= LONGEST_LABEL)
}

/// AMD's library gives `N/A` or a PCI id for a card whose name it does not know.
fn model_name<'a>(sample: &'a Sample<'_>) -> Option<&'a str> {
    label(sample, &["modelName", "card_series"])
        .filter(|name| *name != "N/A" && !name.starts_with("0x"))
}

fn card_id(vendor: Vendor, sample: &Sample<'_>) -> Option<CardId> {
    let number = |name| sample.label(&[name])?.parse::<u32>().ok();
    let (index, partition) = match vendor {
        Vendor::Nvidia => (number("gpu")?, number("GPU_I_ID")),
        Vendor::Amd => {
            let mode = sample
                .label(&["gpu_compute_partition_type"])
                .unwrap_or_default()
                .to_ascii_lowercase();
            let divided = mode.ends_with("px") && mode != "spx";
            (
                number("gpu_id")?,
                number("gpu_partition_id").filter(|partition| divided || *partition > 0),
            )
        }
    };
    Some(CardId {
        vendor,
        index,
        partition,
    })
}

/// Prometheus moves the exporter's labels to `exported_…` where it has its own of those names,
/// which then name the exporter. A namespace and a name are only ever taken from the same pair.
fn pod(sample: &Sample<'_>) -> Option<PodName> {
    let pairs = [
        ("exported_namespace", "exported_pod"),
        ("pod_namespace", "pod_name"),
        ("namespace", "pod"),
    ];
    let (_, name) = pairs
        .into_iter()
        .find(|(namespace, name)| sample.label(&[namespace, name]).is_some())?;
    let namespaces: &[&str] = match name {
        // Only a label that clashes is moved.
        "exported_pod" => &["exported_namespace", "namespace"],
        "pod_name" => &["pod_namespace"],
        _ => &["namespace"],
    };
    Some(PodName {
        namespace: label(sample, namespaces)?.into(),
        name: label(sample, &[name])?.into(),
        uid: label(sample, &["pod_uid"]).map(Into::into),
    })
}
