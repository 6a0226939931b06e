//! One preemption as people and scripts read it. These types are the API's JSON: add, and never
//! rename.

use cede_engine::{PreemptionId, Time, WorkloadId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A preemption, and what became of its victims beyond being stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Record")]
#[non_exhaustive]
pub struct FullRecord {
    #[serde(flatten)]
    pub record: Record,
    /// In the order in which they came. A victim may have none, or several.
    #[serde(default)]
    pub fates: Vec<VictimFate>,
    /// What it was for, in words, such as `vision/job/train`, `idle GPUs` or `reservation launch`.
    #[serde(default)]
    pub purpose: String,
    /// No workload waited for the room. `preemptor` then names the project, tenant, reservation or
    /// maintenance whose rule it was, and `class`, `gpus` and `waited_seconds` say nothing.
    #[serde(default)]
    pub is_by_rule: bool,
    /// The parts of each victim's `lost_gpu_seconds`, in the order of the victims.
    #[serde(default)]
    pub losses: Vec<VictimLoss>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct VictimLoss {
    /// Its unsaved work, the time that it spent saving, and a restore that it has reported. `None`
    /// until it has left its room.
    pub measured_gpu_seconds: Option<u64>,
    /// The restore time that it declares, or the default, where it has resumed and reported none.
    pub assumed_gpu_seconds: Option<u64>,
}

impl FullRecord {
    /// Of all the victims together.
    pub fn loss(&self) -> VictimLoss {
        let sum = |part: fn(&VictimLoss) -> Option<u64>| {
            self.losses
                .iter()
                .filter_map(part)
                .reduce(u64::saturating_add)
        };
        VictimLoss {
            measured_gpu_seconds: sum(|one| one.measured_gpu_seconds),
            assumed_gpu_seconds: sum(|one| one.assumed_gpu_seconds),
        }
    }

    pub fn fates_of<'a>(&'a self, victim: &'a WorkloadId) -> impl Iterator<Item = &'a VictimFate> {
        self.fates.iter().filter(move |fate| fate.victim == *victim)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct VictimFate {
    pub victim: WorkloadId,
    pub at: Time,
    /// `Moved`, `SavedOnSigterm`, `Frozen` or `NotFrozen`.
    pub kind: String,
    /// Such as `moved from n1 to n2 to make room for vision/job/train`.
    pub message: String,
    /// Of a move, the nodes that the victim ran on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<String>,
    /// Of a move, the nodes that were held for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub id: PreemptionId,
    pub decided: Time,
    pub preemptor: WorkloadId,
    pub project: String,
    pub class: String,
    pub gpus: u64,
    pub nodes: Vec<String>,
    pub waited_seconds: f64,
    /// Why the preemptor did not wait longer.
    pub grounds: Note,
    /// False if the search hit its bound, so that a cheaper set may exist.
    pub exact: bool,
    pub alternatives: Vec<Note>,
    /// Protections that kept a cheaper or earlier candidate from being a victim.
    pub protections: Vec<Note>,
    pub victims: Vec<VictimRecord>,
    pub predicted_gpu_seconds: u64,
    /// So far. `None` until a victim is released.
    pub lost_gpu_seconds: Option<u64>,
    /// `None` while it is in flight.
    pub outcome: Option<String>,
    pub ended: Option<Time>,
    pub timeline: Vec<Moment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VictimRecord {
    pub workload: WorkloadId,
    pub project: String,
    /// `None` for a reader who may not see its project.
    pub owner: Option<String>,
    pub class: String,
    pub gpus: u64,
    /// `Priority`, `Quota`, `Idle`, `Reservation`, `Budget`, or `Move` if it is moved to make room.
    pub cause: String,
    /// Protections that did not hold.
    pub overridden: Vec<Note>,
    /// The name of its latest step, or `Decided` before any. `NeverResumed` if it ended before it
    /// ran again.
    pub state: String,
    pub stopped: Option<Time>,
    pub resumed: Option<Time>,
    /// From the stop until it ran again.
    pub time_to_resume_seconds: Option<f64>,
    pub predicted_gpu_seconds: u64,
    /// Its unsaved work and time spent saving once it is released, and its restore too once it
    /// resumes.
    pub lost_gpu_seconds: Option<u64>,
}

/// A fact, by its name for scripts and in words for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    pub kind: String,
    pub message: String,
}

/// One step of the timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Moment {
    pub at: Time,
    pub step: String,
    pub victim: Option<WorkloadId>,
    pub message: String,
}
