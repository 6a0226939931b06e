//! A workload as `cede queue` and `cede why` show it: what the API says, with what only a
//! one-machine server knows.

use std::collections::BTreeMap;

use cede_engine::{Phase, WorkloadId};
use cede_local::{FreezeNote, FrozenJob, HeldUp, JobRecord, LostFreeze, State};
use cede_web::wire::{Why, WhyReason, WorkloadRow};
use reqwest::Method;
use serde::Serialize;

use crate::client::Client;

/// The reason of a waiter that frozen jobs hold up.
const NO_ROOM: &str = "ClusterFull";

#[derive(Serialize)]
pub struct Shown<'a, T> {
    #[serde(flatten)]
    pub answer: &'a T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frozen: Option<&'a FrozenJob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_freeze: Option<&'a LostFreeze>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<&'a JobRecord>,
}

impl<'a, T> Shown<'a, T> {
    pub fn new(answer: &'a T, row: &WorkloadRow, local: &'a Local) -> Self {
        let frozen = local
            .frozen
            .iter()
            .find(|job| job.workload == row.view.workload);
        let frozen = frozen.filter(|_| row.view.phase == Phase::Suspended);
        let lost_freeze = local.note_on(row).and_then(|note| note.lost.as_ref());
        Self {
            answer,
            frozen,
            lost_freeze,
            details: local.details.get(&row.view.workload),
        }
    }

    pub fn phase(&self, phase: Phase) -> String {
        let is_between_tries =
            |job: &JobRecord| job.restarts > 0 && job.state == Some(State::Waiting);
        if self.frozen.is_some() {
            "Frozen".into()
        } else if phase == Phase::Suspended && self.details.is_some_and(is_between_tries) {
            Phase::Waiting.to_string()
        } else {
            phase.to_string()
        }
    }
}

/// What a one-machine server knows beyond the API. A cluster has none of it.
#[derive(Default)]
pub struct Local {
    frozen: Vec<FrozenJob>,
    notes: Vec<FreezeNote>,
    details: BTreeMap<WorkloadId, JobRecord>,
}

impl Local {
    pub async fn of(client: &Client, jobs: Vec<JobRecord>) -> Self {
        let Client::Machine(socket) = client else {
            return Self::default();
        };
        // A server of an earlier release has neither route, and freezes nothing.
        let (frozen, notes) = tokio::join!(
            socket.local(Method::GET, "/frozen", None),
            socket.local(Method::GET, "/freeze-notes", None)
        );
        Self {
            frozen: frozen.unwrap_or_default(),
            notes: notes.unwrap_or_default(),
            details: jobs
                .into_iter()
                .map(|job| (job.workload.clone(), job))
                .collect(),
        }
    }

    /// The engine does not know whose memory is in a waiter's way, so its words are replaced.
    pub fn correct_row(&self, row: &mut WorkloadRow) -> Option<&HeldUp> {
        let held_up = self
            .note_on(row)?
            .held_up
            .as_ref()
            .filter(|_| row.reason.is_some())?;
        (row.reason, row.message) = (Some(NO_ROOM.into()), Some(held_up.message()));
        Some(held_up)
    }

    pub fn correct(&self, why: &mut Why) {
        if let Some(held_up) = self.correct_row(&mut why.row) {
            why.reasons = vec![WhyReason {
                reason: NO_ROOM.into(),
                message: held_up.message(),
                remedy: held_up.remedy(),
            }];
            why.expected = held_up.gives_way.as_ref().map(|(_, at)| *at);
        }
    }

    fn note_on(&self, row: &WorkloadRow) -> Option<&FreezeNote> {
        self.notes
            .iter()
            .find(|note| note.workload == row.view.workload)
    }
}

pub fn name(row: &WorkloadRow) -> String {
    row.replica.map_or_else(
        || row.view.workload.to_string(),
        |number| row.view.workload.replica(number).to_string(),
    )
}
