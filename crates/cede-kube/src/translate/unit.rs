//! One workload as the driver needs it: what the engine is told, and what to act on.

use std::collections::BTreeMap;

use cede_engine::{Fact, OnStop, Presence, Suspension, Time, Workload, WorkloadId};

use super::admission::quotas::Uncreated;
use super::devices::Claiming;
use super::{Handle, Key};
use crate::doubt::Doubt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unit {
    pub workload: Workload,
    pub presence: Presence,
    /// The object that the workload is named after. It owns the Ticket and gets the Events.
    pub owner: Handle,
    /// The object through which it is controlled. Under Kaiwo's kinds that is not `owner`.
    pub root: Handle,
    pub control: Control,
    /// Its unfinished pods, gated ones too.
    pub pods: Vec<Member>,
    /// Its number among a service's replicas, and how often its pod has been lost without cede
    /// stopping it.
    pub replica: Option<(u32, u32)>,
    /// cede's webhook has seen its root.
    pub stamped: bool,
    /// When its owner last resumed it.
    pub resumed: Option<Time>,
    /// It has finished, by then at the latest.
    pub ended: Option<Time>,
    /// Tells it from a later workload of the same name.
    pub identity: String,
}

impl Unit {
    pub(super) fn pod_keys(&self) -> impl Iterator<Item = Key> {
        let namespace = &self.root.key.namespace;
        self.pods.iter().map(|pod| Key::pod(namespace, &pod.name))
    }
}

/// A workload, with what only cede's own driver needs to know of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tracked {
    pub unit: Unit,
    pub handling: Handling,
}

impl Tracked {
    /// Why a later pod stays at the gate. The engine has no word for that, since a workload with
    /// pods on nodes has no fault.
    pub fn why_a_pod_waits(&self) -> Option<String> {
        let (pod, why) = self
            .handling
            .claiming
            .as_ref()?
            .kept_at_gate
            .first_key_value()?;
        let is_placed = !self.unit.presence.pods.is_empty();
        is_placed.then(|| format!("Its pod {pod} cannot start: {why}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Handling {
    /// No dry run has yet said what the API server would make of its pods.
    pub is_untried: bool,
    /// It is a Job that has never been suspended.
    pub has_shortcut: bool,
    /// By pod set, how many pods must exist before the first of them is sent to a node.
    pub starts_with: Vec<u32>,
    /// By pod set. Empty unless a ResourceQuota applies and some of its pods have yet to be
    /// created.
    pub(super) uncreated: Vec<Uncreated>,
    /// The names of the PersistentVolumeClaims that its pods mount.
    pub(super) claims: Vec<String>,
    /// `None` unless its pods claim devices.
    pub claiming: Option<Box<Claiming>>,
    /// By pod set, the set that it was split from so that a shared claim counts once.
    pub split_from: BTreeMap<usize, usize>,
    /// Others would have to stop with it.
    pub(super) is_immovable: bool,
    /// Its fault is in what its author wrote, and not in the state of the cluster.
    pub is_malformed: bool,
    /// Something other than a ResourceQuota keeps it from starting.
    pub(super) is_blocked: bool,
    /// Nothing makes its pods again after a stop.
    pub is_lost_when_stopped: bool,
    /// Who last suspended it.
    pub suspension: Option<Box<Suspension>>,
    /// Its root is no object, and its owner is only the first of its pods.
    pub is_pod_group: bool,
    /// For its pods' [`cede_api::keys::INHERITED`].
    pub inherited: Option<String>,
    /// How it declares that it keeps its work when it is stopped.
    pub on_stop: Option<OnStop>,
    /// The marks on its pods, by uid.
    pub doubts: BTreeMap<String, Doubt>,
    /// What its owner should know about its manifest.
    pub warning: Option<String>,
    pub kaiwo: Option<Box<KaiwoChild>>,
    pub notebook: Option<Box<Notebook>>,
}

impl Handling {
    /// Why a claim of its passes uncounted.
    pub fn uncounted_claim(&self) -> Option<&String> {
        self.claiming.as_ref()?.warning.as_ref()
    }

    /// Whether a pod stays at the gate even where its workload has room, since nothing would count
    /// what it claims.
    pub fn keeps_at_gate(&self, pod: &Member) -> bool {
        (self.claiming.as_ref()).is_some_and(|one| one.kept_at_gate.contains_key(&pod.name))
    }

    /// The pod sets that stand only for the devices of another's pods.
    pub fn sets_of_devices(&self) -> impl Iterator<Item = usize> {
        let claiming = self.claiming.iter();
        claiming.flat_map(|one| one.apart_from.keys().copied())
    }

    pub const fn aftermath(&self) -> Aftermath {
        Aftermath {
            keeps: self.on_stop,
            is_lost: self.is_lost_when_stopped,
            is_immovable: self.is_immovable,
        }
    }
}

/// What a stop would leave of a workload. The default is what the engine takes a new one to have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Aftermath {
    pub keeps: Option<OnStop>,
    is_lost: bool,
    is_immovable: bool,
}

impl Aftermath {
    /// What an engine that knows `told` has yet to hear.
    pub fn news(self, told: Self, id: &WorkloadId) -> impl Iterator<Item = Fact> + use<> {
        let Self {
            keeps,
            is_lost,
            is_immovable,
        } = self;
        let of_keeping = (keeps != told.keeps).then(|| Fact::OnStop {
            workload: id.clone(),
            keeps,
        });
        let of_loss = (is_lost != told.is_lost).then(|| Fact::LostWhenStopped {
            workload: id.clone(),
            is_lost,
        });
        let of_moves = (is_immovable != told.is_immovable).then(|| Fact::Immovable {
            workload: id.clone(),
            is_immovable,
        });
        [of_keeping, of_loss, of_moves].into_iter().flatten()
    }
}

/// The object that Kaiwo made for a KaiwoJob or a KaiwoService.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KaiwoChild {
    pub handle: Handle,
    pub queue: Option<String>,
}

/// The Kubeflow Notebook that a StatefulSet belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notebook {
    pub handle: Handle,
    pub stopped: bool,
}

/// How a workload is stopped and resumed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control {
    /// Through a field of its root, given as a JSON pointer.
    Suspend { field: String, suspended: bool },
    /// Its pod is evicted, and the pod's controller makes another.
    Evict,
    /// A bare Pod: its manifest is saved, and it is deleted and created again.
    Recreate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    pub uid: String,
    /// Index into [`Workload::pod_sets`].
    pub set: usize,
    /// It waits at cede's gate.
    pub gated: bool,
    /// Where it is pinned or bound.
    pub node: Option<String>,
    pub leaving: bool,
    /// A drain has asked to evict it.
    pub drained: bool,
    /// While it is gated, the part of its spec that pinning changes.
    pub pinnable: serde_json::Value,
}

/// The name of a workload's Ticket, such as `job-train`. It is valid, and unique in the namespace.
pub fn ticket_name(id: &WorkloadId) -> String {
    const LONGEST: usize = 200;
    let (_, kind, name) = id.parts().unwrap_or(("", "workload", id.as_str()));
    // Replica 2 of `web` is `deployment.web.2`.
    let plain = if id.replica_index().is_some() {
        format!("{kind}.{}", name.replace('#', "."))
    } else {
        format!("{kind}-{name}")
    };
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    if plain.len() <= LONGEST && plain.chars().all(allowed) {
        return plain;
    }
    // The full stop after the kind keeps these apart from the plain names, and the hash from each
    // other.
    let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = id.as_str().bytes().fold(0xcbf2_9ce4_8422_2325, fnv);
    let stem: String = name
        .chars()
        .take(LONGEST - 64)
        .map(|c| if allowed(c) && c != '.' { c } else { '-' })
        .collect();
    format!(
        "{kind}.{}-{:012x}",
        stem.trim_start_matches('-'),
        hash >> 16
    )
}
