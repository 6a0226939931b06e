//! Why a workload waits, and what would let it start.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    Alternative, Ceiling, Cost, Dimension, OTHER, Shielded, Time, WorkloadId, names_closed_node,
    show_amount,
};

/// In order of precedence: the main reason is the first that applies.
///
/// A reason holds only facts that change seldom, so that it can be written to the cluster whenever
/// it changes. The numbers of the moment are in [`super::ExplanationV2`].
///
/// Two of them put a remark in brackets after a name. `HealthyCapacityInsufficient` lists a node
/// that is closed, and not short of healthy cards, as `n1 (cordoned)`. `ReservedForOthers` names
/// booked maintenance as `firmware (maintenance of n1)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason")]
pub enum Reason {
    Parked {
        returns_when_busy: bool,
    },
    /// By its owner or by anyone else: see [`super::ReasonV2`].
    SuspendedByOwner,
    NoProject {
        project: String,
        fault: Option<String>,
    },
    UnknownPriorityClass {
        class: String,
    },
    PriorityNotAllowed {
        class: String,
        value: i32,
        project: String,
        max: i32,
    },
    InvalidWorkload {
        fault: String,
    },
    NeverFits {
        misfit: Misfit,
    },
    QuotaExhausted {
        /// The account whose bound it is, which may be a tenant: see [`super::ReasonV2`].
        project: String,
        bound: Bound,
    },
    VictimsStopping {
        victims: Vec<WorkloadId>,
        deadline: Time,
    },
    WaitingForCheaperStart {
        victims: Vec<WorkloadId>,
        waits_for: Awaited,
        deadline: Time,
    },
    HigherPriorityAhead {
        ahead: WorkloadId,
    },
    StartFailed {
        why: String,
        retry: Time,
    },
    ReservedForOthers {
        reservation: String,
        end: Option<Time>,
    },
    HealthyCapacityInsufficient {
        nodes: Vec<String>,
    },
    GpuTypeUnavailable {
        wanted: Vec<String>,
        exists: bool,
    },
    TopologyUnavailable {
        key: String,
        gpus: u64,
        obstacle: Obstacle,
    },
    Fragmented {
        resource: String,
        per_pod: u64,
        obstacle: Obstacle,
    },
    ClusterFull {
        resource: Option<String>,
        wanted: u64,
        obstacle: Obstacle,
    },
}

/// Why even an empty, healthy cluster has no room.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Misfit {
    NoNodes,
    /// These rules, between them, exclude every node.
    NoNodeAllowed {
        rules: Vec<String>,
    },
    PodTooLarge {
        resource: String,
        wanted: u64,
        largest: u64,
    },
    /// Each request fits some node, but none has all of them, or the nodes cannot hold every
    /// member.
    TooFewNodes {
        members: u32,
        topology: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Bound {
    Limit {
        dimension: Dimension,
        wanted: u64,
        limit: u64,
    },
    /// A limit keeps back a new replica of a Deployment whose old ones are running.
    Rollout {
        dimension: Dimension,
        wanted: u64,
        limit: u64,
    },
    /// `limit.monthlyGpuHours` is spent.
    Budget { budget: Cost, renews: Time },
    /// Non-preemptible work would have to borrow.
    Quota {
        dimension: Dimension,
        wanted: u64,
        quota: u64,
    },
}

/// What a patient waiter hopes for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Awaited {
    /// This many free GPUs, since it cannot save and has been stopped before.
    Headroom {
        gpus: u64,
    },
    /// Any cheaper room, while its waiting grows to be worth the victims' unsaved work.
    CheaperRoom,
    Alternative {
        alternative: Alternative,
    },
    /// Borrowed work that is protected until the max wait, or until it has saved.
    Protection {
        shielded: Shielded,
    },
}

/// Why preemption does not help.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum Obstacle {
    /// Its class has `preemptionPolicy: Never`.
    NeverPreempts {
        class: String,
    },
    /// The settings stop nobody.
    PreemptionOff,
    /// It was stopped by reclaim and would borrow again.
    Reclaimed,
    /// Holders are of equal or higher priority, inside their quota, or not cede's to stop.
    NoCandidates {
        class: String,
    },
    /// All victims together free too little.
    TooLittle {
        resource: String,
        freeable: u64,
    },
    /// Enough could be freed, but not where it is needed.
    NoNodeClearable,
    Protected {
        shielded: Shielded,
    },
    /// The search hit its bound before it found any set.
    SearchBound,
}

/// Up to three names, and how many more there are.
pub fn listed<T: fmt::Display>(names: &[T]) -> String {
    let shown: Vec<String> = names.iter().take(3).map(T::to_string).collect();
    match (names.len(), shown.split_last()) {
        (2 | 3, Some((last, first))) => format!("{} and {last}", first.join(", ")),
        (count @ 4.., _) => format!("{} and {} more", shown.join(", "), count - 3),
        _ => shown.concat(),
    }
}

impl Reason {
    /// The public name, as on a Ticket.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Parked { .. } => "Parked",
            Self::SuspendedByOwner => "SuspendedByOwner",
            Self::NoProject { .. } => "NoProject",
            Self::UnknownPriorityClass { .. } => "UnknownPriorityClass",
            Self::PriorityNotAllowed { .. } => "PriorityNotAllowed",
            Self::InvalidWorkload { .. } => "InvalidWorkload",
            Self::NeverFits { .. } => "NeverFits",
            Self::QuotaExhausted { .. } => "QuotaExhausted",
            Self::VictimsStopping { .. } => "VictimsStopping",
            Self::WaitingForCheaperStart { .. } => "WaitingForCheaperStart",
            Self::HigherPriorityAhead { .. } => "HigherPriorityAhead",
            Self::StartFailed { .. } => "StartFailed",
            Self::ReservedForOthers { .. } => "ReservedForOthers",
            Self::HealthyCapacityInsufficient { .. } => "HealthyCapacityInsufficient",
            Self::GpuTypeUnavailable { .. } => "GpuTypeUnavailable",
            Self::TopologyUnavailable { .. } => "TopologyUnavailable",
            Self::Fragmented { .. } => "Fragmented",
            Self::ClusterFull { .. } => "ClusterFull",
        }
    }

    /// What would let it start.
    pub fn remedy(&self) -> String {
        match self {
            Self::Parked { returns_when_busy: true } => "It returns when the replicas that were kept get busy, or with `cede resume`.".into(),
            Self::Parked { .. } => "Resume it with `cede resume` when it has work to do.".into(),
            Self::SuspendedByOwner => "Resume it.".into(),
            Self::NoProject { project, fault: None } => format!("Ask an administrator to create Project {project}."),
            Self::NoProject { project, .. } => format!("Ask an administrator to correct Project {project}."),
            Self::UnknownPriorityClass { class } => {
                format!("Name a class that exists, such as low, medium or high, or create PriorityClass {class}.")
            }
            Self::PriorityNotAllowed { .. } => "Name a lower class, or ask for a higher maxPriority.".into(),
            Self::InvalidWorkload { .. } => "Correct what the message names. It is then tried again by itself.".into(),
            Self::NeverFits { .. } => "Ask for less, loosen where it may run, or add nodes that fit it.".into(),
            Self::QuotaExhausted { project, bound } => Ceiling::of_project(project).remedy(bound),
            Self::ReservedForOthers { .. } => {
                "It starts when other room appears or the reservation ends. An administrator can override the reservation.".into()
            }
            Self::VictimsStopping { .. } => "Nothing: it starts as soon as their pods are gone.".into(),
            Self::WaitingForCheaperStart { waits_for: Awaited::Headroom { .. }, .. } => "Make it save checkpoints and declare that, or raise its class or its project's quota.".into(),
            Self::WaitingForCheaperStart { .. } => {
                "Nothing: it starts by the deadline. A higher class waits less.".into()
            }
            Self::HigherPriorityAhead { ahead } => format!("It starts after {ahead}, or when other room appears."),
            Self::StartFailed { .. } => "See the events of its pods. It is tried again by itself.".into(),
            Self::HealthyCapacityInsufficient { nodes } if nodes.iter().any(|node| names_closed_node(node)) => {
                "It starts when those nodes are back in service, or when other work ends. `kubectl uncordon` lifts a cordon.".into()
            }
            Self::HealthyCapacityInsufficient { .. } => {
                "It starts when the cards are repaired or other work ends.".into()
            }
            Self::GpuTypeUnavailable { .. } => "Accept another GPU type, or wait for one of this type.".into(),
            Self::TopologyUnavailable { .. } => "Use a wider topology, or wait for one domain to clear.".into(),
            Self::Fragmented { .. } => "Ask for fewer GPUs in each pod, or wait for one node to clear.".into(),
            Self::ClusterFull { obstacle, .. } => match obstacle {
                Obstacle::NeverPreempts { .. } => {
                    "It starts when enough work ends, or at once in a class that preempts."
                }
                Obstacle::Reclaimed => "It starts when enough work ends, or once it fits in its project's quota.",
                Obstacle::Protected { .. } => "It starts when enough work ends, or when the protection lapses.",
                _ => "It starts when enough work ends. A higher class or a larger quota would let it stop more.",
            }
            .into(),
        }
    }

    /// When it should start or next be decided on.
    pub fn time(&self) -> Option<Time> {
        match self {
            Self::VictimsStopping { deadline, .. }
            | Self::WaitingForCheaperStart { deadline, .. } => Some(*deadline),
            Self::StartFailed { retry, .. } => Some(*retry),
            Self::QuotaExhausted {
                bound: Bound::Budget { renews, .. },
                ..
            } => Some(*renews),
            Self::ReservedForOthers { end, .. } => *end,
            _ => None,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parked { .. } => {
                f.write_str("It was stopped because its GPUs were idle, and is parked.")
            }
            Self::SuspendedByOwner => f.write_str("It was suspended."),
            Self::NoProject { project, fault } => match fault {
                None => write!(f, "There is no Project named {project}."),
                Some(fault) => write!(f, "Project {project} cannot be read: {fault}"),
            },
            Self::UnknownPriorityClass { class } => {
                write!(f, "Priority class {class} does not exist.")
            }
            Self::PriorityNotAllowed {
                class,
                value,
                project,
                max,
            } => write!(
                f,
                "Priority class {class} ({value}) is above the highest that project {project} may use ({max})."
            ),
            Self::InvalidWorkload { fault } => write!(f, "It cannot start: {fault}"),
            Self::NeverFits { misfit } => {
                write!(f, "It would not fit even an empty cluster: {misfit}.")
            }
            Self::QuotaExhausted { project, bound } => {
                Ceiling::of_project(project).describe(bound, f)
            }
            Self::ReservedForOthers { reservation, end } => {
                match reservation.as_str() {
                    OTHER => f.write_str("It would fit but for another project's reservation, ")?,
                    name => write!(f, "It would fit but for reservation {name}, ")?,
                }
                match end {
                    Some(end) => write!(f, "which ends at {end}."),
                    None => f.write_str("which has no end."),
                }
            }
            Self::VictimsStopping { victims, .. } if victims.is_empty() => {
                f.write_str("Its room is held for it while pods that are already stopping leave.")
            }
            Self::VictimsStopping { victims, .. } => {
                let victims = listed(victims);
                write!(
                    f,
                    "Its room is being freed by stopping or moving {victims}."
                )
            }
            Self::WaitingForCheaperStart {
                victims,
                waits_for,
                deadline,
            } => {
                if !victims.is_empty() {
                    write!(f, "It could start by stopping {}, but ", listed(victims))?;
                }
                match waits_for {
                    Awaited::Headroom { gpus } => write!(
                        f,
                        "It has been stopped before and cannot save, so it waits to borrow again until {gpus} GPUs are free"
                    )?,
                    Awaited::CheaperRoom => {
                        f.write_str("that would destroy more work than its wait is worth so far")?
                    }
                    Awaited::Alternative { alternative } => {
                        write!(f, "it is cheaper to wait for {alternative}")?
                    }
                    Awaited::Protection { shielded } => write!(f, "{shielded}")?,
                }
                write!(f, ". It waits until {deadline} at the latest.")
            }
            Self::HigherPriorityAhead { ahead } => {
                write!(f, "The room that it could use is held for {ahead}.")
            }
            Self::StartFailed { why, retry } => write!(
                f,
                "Its last start failed: {why}. It tries there again at {retry}."
            ),
            Self::HealthyCapacityInsufficient { nodes } => {
                let (closed, sick): (Vec<_>, Vec<_>) =
                    nodes.iter().partition(|node| names_closed_node(node));
                let mut obstacles = Vec::new();
                if !closed.is_empty() {
                    let noun = if closed.len() == 1 { "node" } else { "nodes" };
                    obstacles.push(format!("{noun} {}", listed(&closed)));
                }
                if !sick.is_empty() {
                    obstacles.push(format!("unhealthy cards on {}", listed(&sick)));
                }
                write!(f, "It would fit but for {}.", obstacles.join(", and for "))
            }
            Self::GpuTypeUnavailable { wanted, exists } => {
                let wanted = wanted.join(" or ");
                if *exists {
                    write!(f, "Other GPUs are free, but too few of type {wanted}.")
                } else {
                    write!(f, "The cluster has GPUs, but none of type {wanted}.")
                }
            }
            Self::TopologyUnavailable {
                key,
                gpus,
                obstacle,
            } => write!(
                f,
                "Enough GPUs are free, but not {gpus} in one {key} domain. {obstacle}"
            ),
            Self::Fragmented {
                resource,
                per_pod,
                obstacle,
            } => write!(
                f,
                "Enough GPUs are free, but too few nodes have {} free for a pod. {obstacle}",
                show_amount(resource, *per_pod)
            ),
            Self::ClusterFull {
                resource: Some(resource),
                wanted,
                obstacle,
            } => {
                let wanted = show_amount(resource, *wanted);
                write!(f, "There is no room for {wanted}. {obstacle}")
            }
            Self::ClusterFull { obstacle, .. } => write!(
                f,
                "No node with room meets the pod affinity and spread rules. {obstacle}"
            ),
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNodes => f.write_str("there are no nodes"),
            Self::NoNodeAllowed { rules } => {
                write!(f, "every node is ruled out, by {}", listed(rules))
            }
            Self::PodTooLarge {
                resource,
                wanted,
                largest,
            } => write!(
                f,
                "one pod wants {}, and the largest node that it may use has {}",
                show_amount(resource, *wanted),
                show_amount(resource, *largest)
            ),
            Self::TooFewNodes { members, topology } => match topology {
                None if *members == 1 => f.write_str("no one node has all that its pod requests"),
                None => write!(
                    f,
                    "the nodes that it may use cannot hold its {members} pods at once"
                ),
                Some(key) => write!(
                    f,
                    "no one {key} domain can hold all of its pods ({members})"
                ),
            },
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NeverPreempts { class } => {
                write!(f, "Its class {class} has preemptionPolicy: Never, so it keeps its place and stops nobody.")
            }
            Self::PreemptionOff => f.write_str("Preemption is turned off."),
            Self::Reclaimed => f.write_str("It gave back borrowed quota, so it stops nobody while it would borrow again."),
            Self::NoCandidates { class } => write!(
                f,
                "Nothing can be stopped for it: what runs is of equal or higher priority than {class}, is inside \
                 another project's quota, or is not preemptible."
            ),
            Self::TooLittle { resource, freeable } => write!(
                f,
                "Stopping everything that it may stop would free only {}, which is too little, so nobody is stopped.",
                show_amount(resource, *freeable)
            ),
            Self::NoNodeClearable => f.write_str(
                "What it may stop is spread over several nodes, and no node can be cleared enough, so nobody is stopped.",
            ),
            Self::Protected { shielded } => write!(f, "Preemption would make room, but {shielded}."),
            Self::SearchBound => f.write_str("The search for victims reached its bound (searchSteps) without finding a set."),
        }
    }
}
