//! What the server, its supervisors and its clients say to each other about freezing.
//!
//! A frozen job's processes are paused, and what they had on their cards is in host memory. The
//! server decides, in `driver/freezing.rs`, and the run's supervisor acts, in
//! `supervisor/freezer.rs`.

use std::fmt;

use cede_engine::{Audience, Cost, Dimension, Span, Time, WorkloadId, listed};
use serde::{Deserialize, Serialize};

/// Annotation on a submission: `"true"` has the job frozen instead of stopped.
pub const FREEZABLE: &str = "cede.dev/freezable";

/// A job that is frozen now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FrozenJob {
    pub workload: WorkloadId,
    pub since: Time,
    /// The host memory that is counted for it: what it declares, and what was on its cards.
    pub memory_bytes: u64,
    /// The cards that it waits for. Empty if it can thaw on any of their model.
    pub needs_cards: Vec<String>,
}

/// What freezing means for one job, where the engine's explanation leaves it out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FreezeNote {
    pub workload: WorkloadId,
    pub held_up: Option<HeldUp>,
    pub lost: Option<LostFreeze>,
}

/// A waiter would have room but for the host memory that frozen jobs keep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldUp {
    /// Those jobs, each with the bytes that it keeps.
    pub by: Vec<(WorkloadId, u64)>,
    /// The ones that are stopped for it, and when. `None` if it may not stop enough of them.
    pub gives_way: Option<(Vec<WorkloadId>, Time)>,
}

impl HeldUp {
    /// Other projects' jobs become one, which keeps what they do between them.
    pub(crate) fn hide_from(&mut self, audience: Audience) {
        let others = Vec::from_iter(
            self.by
                .extract_if(.., |(job, _)| !audience.sees_workload(job)),
        );
        let bytes = others
            .iter()
            .map(|(_, bytes)| *bytes)
            .reduce(u64::saturating_add);
        self.by
            .extend(bytes.map(|bytes| (WorkloadId::hidden(), bytes)));
        if let Some((jobs, _)) = &mut self.gives_way {
            *jobs = audience.workloads(&*jobs);
        }
    }

    pub fn message(&self) -> String {
        let keeps = |(job, bytes): &(WorkloadId, u64)| {
            format!("{job} keeps {}", Dimension::Memory.show(*bytes))
        };
        let all = Vec::from_iter(self.by.iter().map(keeps)).join(", ");
        format!("It would have room but for the host memory of frozen jobs: {all}.")
    }

    pub fn remedy(&self) -> String {
        match &self.gives_way {
            Some((jobs, at)) => format!("Nothing: at its max wait, {at}, cede stops {} to free that memory.", listed(jobs)),
            None => "It may not stop enough of them. Ask for less --memory, or wait until they have thawed and ended, or are cancelled.".into(),
        }
    }
}

/// A freeze whose processes never went on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LostFreeze {
    pub at: Time,
    pub why: String,
    /// The work that they had not saved.
    #[serde(rename = "lost_gpu_milliseconds")]
    pub lost: Cost,
}

impl fmt::Display for LostFreeze {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; that lost {} of unsaved work", self.why, self.lost)
    }
}

/// Only the last order counts, so a supervisor may never see one that is soon replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Freeze(Freeze),
    Thaw { cards: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    /// How many times the job had started, which tells this order from earlier ones.
    pub run: u32,
    pub at: Time,
    pub cards: Vec<String>,
    /// There is memory to copy out of NVIDIA's cards. Otherwise the processes are only paused.
    pub is_cuda: bool,
    /// What is on the cards, as last read.
    pub bytes: u64,
    /// The most that may be copied into host memory, should the cards hold more by now.
    pub spare_bytes: u64,
    /// How long the freeze may take.
    pub allowance: Span,
}
