//! What a driver observed. Each event states the whole of its subject, so repeating one changes
//! nothing.

use super::{
    Activity, BadCard, Booking, DisruptionBudget, Meter, Node, OutsidePod, Presence, PriorityClass,
    Project, Reservation, Settings, Standing, Time, Workload, WorkloadId,
};

/// Events may arrive in any order, except that one about a workload follows its
/// [`Event::Workload`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Settings(Settings),
    Node(Node),
    NodeGone(String),
    /// Every card of the node that telemetry finds unhealthy.
    Health {
        node: String,
        bad: Vec<BadCard>,
    },
    /// The node's kubelet refused a GPU pod that it advertised room for. It takes no GPU work for a
    /// while.
    Rejected {
        node: String,
        why: String,
    },
    Project(Project),
    /// It does not parse. Its last good form stays in force; with none, its work waits with this
    /// fault.
    ProjectBroken {
        name: String,
        fault: String,
    },
    /// Its running work is left alone and is no longer a victim.
    ProjectGone(String),
    /// What was stored for the project before a restart.
    RestoreMeter(String, Meter),
    Reservation(Reservation),
    /// What was stored for the reservation before a restart. It follows its [`Event::Reservation`].
    RestoreBooking(String, Booking),
    ReservationGone(String),
    Class(PriorityClass),
    ClassGone(String),
    Budget(DisruptionBudget),
    BudgetGone(String),
    Outside(OutsidePod),
    OutsideGone(String),
    /// New or edited. One that is deleted and created again under its name needs a `WorkloadGone`
    /// between.
    Workload(Workload),
    /// What was stored for it before a restart.
    Restore(WorkloadId, Standing),
    /// Bound pods of a workload that cede did not start make it running as it stands.
    Presence(WorkloadId, Presence),
    /// Its run cannot go on, for the reason given: stop it and place it again, away from `node`.
    Withdraw {
        workload: WorkloadId,
        node: Option<String>,
        why: String,
    },
    /// Its node is being drained: ask it to save where it can be asked, and then withdraw it.
    Drain {
        workload: WorkloadId,
        node: String,
    },
    Activity(Activity),
    /// Its owner resumes it: it is no longer parked. The id of a service resumes all its replicas.
    Resume(WorkloadId),
    /// [`Event::WorkloadGone`], where the time is known. It keeps usage exact when work ends while
    /// cede is down.
    Finished(WorkloadId, Time),
    /// Finished or deleted. Its room is free at once, so pods that remain are reported as outside
    /// pods.
    WorkloadGone(WorkloadId),
}

/// What a driver observed that no [`Event`] can say. Give these before the events of the same
/// moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fact {
    /// Since when a node has not answered, or `None` once it does. [`Self::FENCED`] says that it is
    /// known to be off.
    Silent { node: String, since: Option<Time> },
    /// How long a node may be silent before it counts as lost. Until this is given, none is lost.
    LostAfter(super::Span),
    /// How long a node may be silent before its pods count as ended. With `None`, the default, it
    /// must be fenced.
    ForceAfter(Option<super::Span>),
    /// Whether any of a workload's pods waits at the gate.
    Gated { workload: WorkloadId, any: bool },
    /// A kubelet has just refused a pod for want of GPUs that its node advertised.
    PodRejected {
        node: String,
        /// Any text that is the same for all pods that one submission makes.
        owner: String,
        /// When the pod came to the node.
        at: Time,
        was_running: bool,
        why: String,
    },
    /// A disruption budget keeps the driver from stopping a workload. Repeat it while that lasts.
    StopRefused(WorkloadId),
    /// A run cannot stay, for the reason given: ask it to save where it can be asked, and then
    /// withdraw it. Unlike [`Event::Drain`], it avoids no node afterwards.
    MustLeave { workload: WorkloadId, why: String },
    /// A run that is asked to save has ended, so no report will come. Its deadline is now.
    CannotSave(WorkloadId),
    /// How a workload keeps its work when it is stopped. This may come in the same moment as the
    /// workload's first [`Event::Workload`], and holds until it is given again or the workload goes.
    OnStop {
        workload: WorkloadId,
        keeps: Option<super::OnStop>,
    },
    /// Whether nothing would start a workload again after a stop, so that it cannot be moved. It is
    /// given as [`Self::OnStop`] is.
    LostWhenStopped { workload: WorkloadId, is_lost: bool },
    /// Whether others would have to stop with a workload, so that it cannot be moved. It is given as
    /// [`Self::OnStop`] is.
    Immovable {
        workload: WorkloadId,
        is_immovable: bool,
    },
    /// Whether a workload's run goes on from a freeze, and so still has the unsaved work of the runs
    /// before it. It is given as [`Self::OnStop`] is.
    Thawed {
        workload: WorkloadId,
        is_thawed: bool,
    },
    /// Why a workload that is [suspended by its owner](Workload::suspended_by_owner) will come back
    /// by itself, if it will. It is given as [`Self::OnStop`] is.
    Deferred {
        workload: WorkloadId,
        by: Option<super::Deferral>,
    },
    /// Who last suspended a workload, if that is known, whether or not it has been resumed since.
    /// Only words depend on it. It is given as [`Self::OnStop`] is.
    Suspended {
        workload: WorkloadId,
        by: Option<super::Suspension>,
    },
    /// What became of a run that is stopping. Give it no later than the [`Event::Presence`] which
    /// shows its pods gone.
    Stopped {
        workload: WorkloadId,
        fate: super::Fate,
    },
    /// The most that a workload may lose by being moved for a waiter that may not stop it. 0 turns
    /// such moves off. Until this is given, it is [`Self::DEFAULT_MOVE_MAX_LOSS`].
    MoveMaxLoss(super::Span),
    /// Whether a project refuses to have its work moved for a waiter that may not stop it.
    RefusesMoves { project: String, refuses: bool },
    /// The rest of a project's terms. They hold until they are given again, while it exists.
    Sharing {
        project: String,
        terms: super::Sharing,
    },
    /// New or edited. A link that would not leave a tree is left out, with a warning.
    Tenant(Box<super::Tenant>),
    /// It does not parse. Its last good form stays in force.
    TenantBroken { name: String, fault: String },
    /// What was beneath it goes on without it.
    TenantGone(String),
    /// What was stored for the account before a restart.
    RestoreMeter(super::AccountId, super::MeterV2),
    /// The nodes are one machine's kinds of card, and each outside pod with a GPU is a card in outside
    /// use. Only words depend on it, so give it before the first plan.
    OneMachine,
    /// The half-life of recent borrowing. With `None`, the default, fair share is off.
    FairShare(Option<super::Span>),
    /// Every GPU resource of a node whose devices are not whole cards. Give it no later than the
    /// [`Event::Node`] that has them.
    CardParts {
        node: String,
        parts: std::collections::BTreeMap<String, super::CardPart>,
    },
}

impl Fact {
    /// Since when a fenced node has been silent: for longer than any wait.
    pub const FENCED: Time = Time(0);
    pub const DEFAULT_HALF_LIFE: super::Span = super::Span::hours(7 * 24);
    pub const DEFAULT_MOVE_MAX_LOSS: super::Span = super::Span::minutes(15);
}
