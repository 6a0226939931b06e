//! What the engine decided, for a driver to carry out.

use std::fmt;

use super::{Booking, Cost, Entry, IdleSpell, Meter, Shielded, Slot, StopCause, Time, WorkloadId};

/// Store `meters`, `bookings` and the standings of `changed`, in that order, and then carry out
/// `actions`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Each follows from a standing, so a driver that matches the world to standings needs none
    /// replayed.
    pub actions: Vec<Action>,
    /// Workloads whose standing changed. Those that gave up room come first, then runs that are
    /// being moved, and then preemptors before their other victims.
    pub changed: Vec<WorkloadId>,
    /// Those that changed, by project, rounded up. [`crate::Engine::changed_meters`] has them
    /// whole, and those of tenants too.
    pub meters: Vec<(String, Meter)>,
    /// Those that changed, by reservation.
    pub bookings: Vec<(String, Booking)>,
    /// For people and metrics. Nothing depends on their delivery.
    pub notices: Vec<Notice>,
    /// For the history.
    pub timeline: Vec<Entry>,
    /// When to plan again if nothing happens first. Always after the time of this plan.
    pub next: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Start {
        workload: WorkloadId,
        slots: Vec<Slot>,
        /// It has been stopped before.
        resumed: bool,
    },
    /// A running Job gets these slots as well.
    Grow {
        workload: WorkloadId,
        slots: Vec<Slot>,
    },
    AskToSave {
        workload: WorkloadId,
        deadline: Time,
    },
    /// It was asked to save, and is not to be stopped after all.
    Spare { workload: WorkloadId },
    Stop {
        workload: WorkloadId,
        why: StopCause,
    },
}

impl Action {
    pub fn workload(&self) -> &WorkloadId {
        match self {
            Self::Start { workload, .. }
            | Self::Grow { workload, .. }
            | Self::AskToSave { workload, .. }
            | Self::Spare { workload }
            | Self::Stop { workload, .. } => workload,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Its idle timer has started, and runs out at `deadline`.
    IdleWarning {
        workload: WorkloadId,
        threshold: u8,
        deadline: Time,
        only_on_pressure: bool,
    },
    /// A workload that had been idle for its whole timer no longer is, or has stopped.
    IdleEnded(IdleSpell),
    /// The project has used 80% of its monthly GPU-hours.
    BudgetLow {
        project: String,
        used: Cost,
        budget: Cost,
    },
    /// A protection has begun to keep `waiter` from a victim. Those that changed the victims are in
    /// the timeline.
    Protected {
        waiter: WorkloadId,
        shielded: Shielded,
    },
    /// Decisions kept undoing each other, which is a fault in the engine. The task that made
    /// them was put off. It is named by its waiter, if it has one.
    CutShort { waiter: Option<WorkloadId> },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IdleWarning {
                threshold,
                deadline,
                only_on_pressure,
                ..
            } => write!(
                f,
                "All of its GPUs are below {threshold}% activity. Unless one gets busy, it is stopped and parked {}.",
                if *only_on_pressure {
                    format!("when other work needs them after {deadline}")
                } else {
                    format!("at {deadline}")
                }
            ),
            Self::IdleEnded(spell) => write!(
                f,
                "Its GPUs were idle from {} until {}.",
                spell.since, spell.until
            ),
            Self::BudgetLow {
                project,
                used,
                budget,
            } => write!(
                f,
                "Project {project} has used {used} of this month's {budget}."
            ),
            Self::Protected { waiter, shielded } => write!(f, "{waiter} waits because {shielded}."),
            Self::CutShort { waiter } => {
                let subject = waiter.as_ref().map_or("the cluster", WorkloadId::as_str);
                write!(
                    f,
                    "The plan for {subject} did not settle and was cut short. Please report this as a bug."
                )
            }
        }
    }
}
