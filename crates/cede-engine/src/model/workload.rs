//! What a workload asks for and declares, and what a driver sees of its pods.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, NodeRule, PodTerm, Resources, Span, Spread, Time, Toleration};

const HIDDEN: &str = "(other)/(other)/(other)";
pub(super) const HIDDEN_IN_WORDS: &str = "another project's work";

/// `namespace/kind/name`, with the kind in lower case.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct WorkloadId(Arc<str>);

impl WorkloadId {
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        Self(format!("{namespace}/{kind}/{name}").into())
    }

    /// Stands for a workload or a reservation that an [`super::Audience`] does not see. It is shown as
    /// words, and scripts get it in the shape of an id.
    pub fn hidden() -> Self {
        HIDDEN.into()
    }

    pub fn is_hidden(&self) -> bool {
        self.as_str() == HIDDEN
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The id of one replica of this service. A replacement pod takes over the id of the one that
    /// it replaces.
    pub fn replica(&self, index: u32) -> Self {
        Self(format!("{self}#{index}").into())
    }

    /// The service that this is a replica of, or else itself.
    pub fn whole(&self) -> Self {
        self.split_replica()
            .map_or_else(|| self.clone(), |(whole, _)| whole.into())
    }

    pub fn replica_index(&self) -> Option<u32> {
        self.split_replica().map(|(_, index)| index)
    }

    /// The array's id and the index, in an id of one machine such as `vision/job/sweep:3`.
    pub fn element(&self) -> Option<(&str, u32)> {
        let (array, index) = self.0.rsplit_once(':')?;
        Some((array, index.parse().ok()?))
    }

    fn split_replica(&self) -> Option<(&str, u32)> {
        let (whole, index) = self.0.rsplit_once('#')?;
        Some((whole, index.parse().ok()?))
    }

    /// Namespace, kind and name.
    pub fn parts(&self) -> Option<(&str, &str, &str)> {
        let (namespace, rest) = self.0.split_once('/')?;
        let (kind, name) = rest.split_once('/')?;
        Some((namespace, kind, name))
    }
}

impl From<&str> for WorkloadId {
    fn from(id: &str) -> Self {
        Self(id.into())
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if self.is_hidden() {
            HIDDEN_IN_WORDS
        } else {
            &self.0
        })
    }
}

/// The unit that starts and stops whole: a Job, or one replica of a service.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub id: WorkloadId,
    pub project: String,
    /// Its owner, unless it or its project's defaults name another.
    pub submitter: String,
    /// Of its top-most object. A reservation's selector looks at these and at its pods'.
    pub labels: Labels,
    pub submitted: Time,
    /// Orders workloads submitted at the same instant. The id breaks any tie that is left.
    pub sequence: u64,
    pub pod_sets: Vec<PodSet>,
    pub declared: Declarations,
    /// How long its pods get between the request to stop and being killed.
    pub grace: Span,
    /// `None` for a Job.
    pub replica_of: Option<Service>,
    pub suspended_by_owner: bool,
    /// Why the driver could not read it, and the fix. It waits with this. A run that has pods is
    /// left alone, and one that has none is withdrawn.
    pub fault: Option<String>,
    /// A pod outside every project that its own scheduler finds no room for. It is never started,
    /// and only idle work is stopped for it. Once it binds, report it gone and then as an
    /// outside pod.
    pub guest: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Declarations {
    /// Empty if it declares none.
    pub owner: String,
    /// From the label. `None` takes the project's default, `pod_class`, the `globalDefault` class,
    /// then `medium`.
    pub class: Option<String>,
    /// The pod's `priorityClassName`.
    pub pod_class: Option<String>,
    /// `None` is preemptible.
    pub preemptible: Option<bool>,
    /// For a Job of one pod set, the fewest pods it starts with. For a replica, the service's
    /// minimum.
    pub min_members: Option<u32>,
    /// Best first. Empty accepts any.
    pub gpu_models: Vec<String>,
    /// The node label whose value all members must share.
    pub topology: Option<String>,
    /// The unverified annotation. Reports arrive through [`crate::Engine::report_checkpoint`].
    pub last_checkpoint: Option<Time>,
    pub checkpoint_interval: Option<Span>,
    /// `None`: it cannot be asked to save.
    pub checkpoint_time: Option<Span>,
    pub restore_time: Option<Span>,
    pub expected_runtime: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    /// Shared by all its replicas.
    pub id: WorkloadId,
    /// Its replicas cost only their restore time, as a Deployment's or DaemonSet's do.
    pub stateless: bool,
    /// A Deployment: some replicas are kept when it is idle, and the parked ones return when those
    /// get busy.
    pub scalable: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSet {
    /// How many it runs at once from now on. It falls as a Job nears its completions.
    pub count: u32,
    pub shape: PodShape,
    /// The [`super::DisruptionBudget`]s that cover these pods.
    pub budgets: Vec<String>,
}

/// All that decides where one pod may run.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodShape {
    /// The pod's effective requests, with its pod slot and host ports.
    pub requests: Resources,
    pub namespace: String,
    pub labels: Labels,
    /// All must pass: the node selector, required node affinity, and each volume's.
    pub node_rules: Vec<NodeRule>,
    pub tolerations: Vec<Toleration>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
}

/// What a driver sees of a workload right now. The default is a workload with nothing running.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    /// Its unfinished pods that have been sent to a node. Pods at the gate are left out.
    pub pods: Vec<Pod>,
    /// More pods may still appear: the Job is not yet seen to be suspended. A stopping workload
    /// keeps its room until this is false and `pods` is empty.
    pub active: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// Index into [`Workload::pod_sets`].
    pub set: usize,
    pub node: String,
    pub state: PodState,
    /// When it was pinned or, once it is bound, when it started.
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    /// Sent to the node and not bound yet.
    Pinned,
    /// Bound, and pulling images or mounting volumes.
    Bound,
    Running,
    /// Terminating.
    Leaving,
}

/// A workload's word that it has saved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub at: Time,
    pub step: u64,
    pub contents: Vec<String>,
    pub finished: bool,
}

/// Why a report of a checkpoint or a restore changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is not running, so it has nothing to report")]
    NotRunning(WorkloadId),
    #[error(
        "the checkpoint's time {at} is in the future; leave the time out, or correct the clock"
    )]
    InFuture { at: Time },
    #[error("the checkpoint's time {at} is before {since}, when this run started or last saved")]
    Stale { at: Time, since: Time },
    #[error(
        "the report is late: the deadline to save has passed and the workload is being stopped"
    )]
    Late,
    #[error("the checkpoint did not finish; report it once it is completely written")]
    Unfinished,
    #[error("the checkpoint lacks {}, which the project's checkpoints.requiredContents asks for", .0.join(", "))]
    MissingContents(Vec<String>),
    #[error("this run has already reported what it restored")]
    AlreadyRestored,
}
