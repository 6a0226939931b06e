//! The durable state: one [`Standing`] for each workload. Beside them there is only a
//! [`super::MeterV2`] for each account and a [`super::Booking`] for each reservation.
//!
//! A driver stores a standing before acting on it, hands it back after a restart, and keeps the
//! world matching it: with a [`Run`] that is not stopping the workload's pods run in its slots, and
//! otherwise none do. These types are a stored format: add fields with defaults, and rename none.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, Checkpoint, Span, Time, WithdrawalCause, WorkloadId};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Standing {
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<Run>,
    /// Room kept for it while it waits, or beside a run, the room that it is being moved to.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
    /// The preemption in flight for it, from the decision until it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub preemption: Option<Preemption>,
    /// When its time waited began, if later than its submission.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_since: Option<Time>,
    /// Since when a limit or its owner has kept it waiting, which does not count as time waited.
    /// Beside a run: when it missed the deadline to save for a move, which blocks further moves.
    #[serde(skip_serializing_if = "is_default")]
    pub blocked_since: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub starts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub interruptions: u32,
    /// How many preemptions have been decided for it.
    #[serde(skip_serializing_if = "is_default")]
    pub preemptions: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub last_stop: Option<LastStop>,
    #[serde(skip_serializing_if = "is_default")]
    pub saved: Saved,
    /// Nodes where its pods did not start.
    #[serde(skip_serializing_if = "is_default")]
    pub avoids: Option<Avoidance>,
    /// It was stopped for idleness, and stays until it is resumed.
    #[serde(skip_serializing_if = "is_default")]
    pub parked: bool,
}

impl Standing {
    pub fn phase(&self) -> Phase {
        match &self.run {
            None if self.last_stop.is_some() => Phase::Suspended,
            None => Phase::Waiting,
            Some(run) if run.stop.is_some() => Phase::Stopping,
            Some(run) if run.save.is_some() => Phase::Saving,
            Some(run) if run.started.is_some() => Phase::Running,
            Some(_) => Phase::Starting,
        }
    }

    /// Where its pods should be right now: nowhere, unless it has a run that is not stopping.
    pub fn slots(&self) -> &[Slot] {
        let run = self.run.as_ref().filter(|run| run.stop.is_none());
        run.map_or(&[], |run| &run.slots)
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Phase {
    /// It has never run.
    Waiting,
    Starting,
    Running,
    /// Running, and asked for a checkpoint.
    Saving,
    Stopping,
    /// It has been stopped and waits to resume.
    Suspended,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Room for `pods` pods of one pod set on one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    pub set: usize,
    pub node: String,
    pub pods: u32,
}

/// One stay on the cluster, from admission until its pods are gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub slots: Vec<Slot>,
    pub admitted: Time,
    /// When its first pod was seen running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started: Option<Time>,
    /// Fixed for the run, as are the next three.
    pub class: String,
    pub priority: i32,
    pub preemptible: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_members: Option<u32>,
    /// It is to stop for this cause, with no preemptor behind it, once it has had its chance to
    /// save.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leave: Option<StopCause>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub save: Option<SaveRequest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: Option<Stop>,
    /// It has reported what it restored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored: bool,
}

/// An open request for a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SaveRequest {
    pub asked: Time,
    pub deadline: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stop {
    pub why: StopCause,
    pub since: Time,
    /// Past this it is stuck: its room stays its own, and nobody counts on it.
    pub deadline: Time,
    /// When it was asked for a checkpoint, if it was.
    #[serde(default, skip_serializing_if = "is_default")]
    pub asked: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub save_timed_out: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub enum StopCause {
    Preempted {
        preemption: PreemptionId,
        /// With no workload behind the stop, `project/reservation/name`,
        /// `project/project/project` or `project/tenant/name`.
        by: WorkloadId,
        cause: Cause,
    },
    /// A user suspended it, who need not be its owner.
    Owner,
    /// It could not go on where it was placed, or it is moved. See [`WithdrawalCause`].
    Withdrawn { why: String },
}

impl StopCause {
    /// The preemption behind a stop or a move.
    pub fn preemption(&self) -> Option<PreemptionId> {
        match self {
            Self::Preempted { preemption, .. } => Some(preemption.clone()),
            Self::Withdrawn { why } => match WithdrawalCause::about_move(why)? {
                WithdrawalCause::Move { preemption, .. } => Some(preemption),
                _ => None,
            },
            Self::Owner => None,
        }
    }

    /// Its words, less those about how the workload comes back.
    pub fn in_short(&self) -> String {
        match self {
            Self::Preempted { by, cause, .. } => {
                let by = by.whole();
                match cause {
                    Cause::Quota => format!(
                        "preempted by {by}, which is taking back quota that this workload borrowed"
                    ),
                    Cause::Priority => format!("preempted by {by}, which has higher priority"),
                    Cause::Reservation if by.is_hidden() => {
                        "preempted to clear the room of another project's reservation".into()
                    }
                    Cause::Reservation => format!("preempted to clear the room of {by}"),
                    Cause::Idle => "stopped because its GPUs were idle".into(),
                    Cause::Budget => {
                        let whose = by.parts().map_or("project", |(_, kind, _)| kind);
                        format!("stopped because its {whose}'s monthly GPU-hours are spent")
                    }
                }
            }
            Self::Owner => "suspended".into(),
            Self::Withdrawn { why } if self.is_move() => why.clone(),
            Self::Withdrawn { why } => match WithdrawalCause::from_words(why) {
                WithdrawalCause::Cancelled => "cancelled".into(),
                _ => format!("withdrawn: {why}"),
            },
        }
    }

    pub fn is_move(&self) -> bool {
        matches!(self, Self::Withdrawn { why } if WithdrawalCause::about_move(why).is_some())
    }

    /// Whether a PodDisruptionBudget can hold back a stop for this cause. It can hold back a move,
    /// which [`Self::ignores_disruption_budgets`] cannot tell from another withdrawal.
    pub fn heeds_disruption_budgets(&self) -> bool {
        !self.ignores_disruption_budgets() || self.is_move()
    }

    /// Whether a stop for this cause goes past every PodDisruptionBudget. A stop for priority or
    /// quota goes past one only where its [`super::Victim::overridden`] says so. A withdrawn
    /// run cannot go on, whatever a budget says, and a drain is reported only once the budgets
    /// allow it.
    pub const fn ignores_disruption_budgets(&self) -> bool {
        match self {
            Self::Preempted { cause, .. } => !matches!(cause, Cause::Priority | Cause::Quota),
            Self::Owner | Self::Withdrawn { .. } => true,
        }
    }
}

/// As of the stop, for ordinary work. [`crate::Engine::stop_to`] has the words that hold now.
impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preempted { cause, .. } => {
                let comes_back = match cause {
                    Cause::Idle => "it stays parked until it is resumed",
                    Cause::Budget => "it resumes by itself when there are more",
                    _ => "it resumes by itself when there is room",
                };
                write!(f, "{}; {comes_back}", self.in_short())
            }
            Self::Withdrawn { why } if !self.is_move() => {
                write!(f, "withdrawn to be placed again: {why}")
            }
            Self::Owner | Self::Withdrawn { .. } => f.write_str(&self.in_short()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastStop {
    pub why: StopCause,
    pub at: Time,
    /// How long it has run in all its runs, less the work that it lost.
    pub progress: Span,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub slots: Vec<Slot>,
    pub kind: HoldKind,
    /// When it is given up or planned again.
    pub deadline: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldKind {
    /// The room is being freed. It counts as its project's usage.
    Freeing,
    /// It has waited long, and later work may no longer pass it on these nodes.
    Starving,
}

/// Unique for each decision, and short enough to type.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct PreemptionId(pub String);

impl fmt::Display for PreemptionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preemption {
    pub id: PreemptionId,
    pub decided: Time,
    pub victims: Vec<Target>,
}

/// One run of one victim.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub workload: WorkloadId,
    /// Its [`Run::admitted`], so that a later run or a namesake is never taken for it.
    pub admitted: Time,
    pub cause: Cause,
    /// Whether it is asked for a checkpoint first.
    pub ask: bool,
}

/// What is known of a workload's checkpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Saved {
    /// The last valid report.
    #[serde(skip_serializing_if = "is_default")]
    pub last: Option<Checkpoint>,
    /// Between its last two checkpoints that nobody asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub interval: Option<Span>,
    /// As last measured.
    #[serde(skip_serializing_if = "is_default")]
    pub restore_time: Option<Span>,
    /// It restored an older step than it had reported, or did not save on SIGTERM as it declares,
    /// and has not done better since.
    #[serde(skip_serializing_if = "is_default")]
    pub distrusted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Avoidance {
    pub nodes: Vec<String>,
    pub until: Time,
    pub why: String,
}
