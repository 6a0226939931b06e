//! All that the server says of one job. It is sent over the socket: add fields with defaults, and
//! rename none.

use std::ops::Deref;
use std::path::PathBuf;

use cede_engine::{Audience, Span, Time, WorkloadId};
use serde::{Deserialize, Serialize};

use crate::database::JobRow;
use crate::identity::{Access, Rights};
use crate::machine::now;
use crate::{Element, JobStatus, Machine, Outcome, Start, Terms};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobRecord {
    #[serde(flatten)]
    pub status: JobStatus,
    pub submitter: String,
    /// Whether that is the caller.
    pub is_mine: bool,
    pub submitted: Time,
    pub gpus: u32,
    /// As it was given. `None` is the project's.
    pub class: Option<String>,
    pub element: Option<Element>,
    /// `None` once it has ended.
    pub state: Option<State>,
    pub outcome: Option<Outcome>,
    /// Why its run is being stopped, while it is.
    pub stopping: Option<String>,
    /// Those of its last run, by their numbers.
    pub last_cards: Vec<String>,
    /// How long its processes have run, over all its runs. `None` if it has never run, or if
    /// the release under which it ended did not keep that.
    #[serde(rename = "ran_milliseconds")]
    pub ran: Option<Span>,
    pub interruptions: u32,
    /// How often it has exited of its own accord and been started again.
    pub restarts: u32,
    /// `None` for a caller who may not read the job.
    #[serde(flatten)]
    pub particulars: Option<Particulars>,
}

/// What may hold its owner's secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Particulars {
    pub command: Vec<String>,
    pub directory: PathBuf,
    /// `None` for a job in the foreground, and once the log has been removed to make room.
    pub log: Option<PathBuf>,
    pub terms: Terms,
    pub after: Vec<WorkloadId>,
    /// The last hundred.
    pub starts: Vec<Start>,
}

/// Of a job that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum State {
    /// It starts by itself when it can, whether or not it has run before.
    Waiting,
    Running,
    /// It was suspended or parked, and stays so until it is resumed.
    Suspended,
}

impl Deref for JobRecord {
    type Target = JobStatus;

    fn deref(&self) -> &JobStatus {
        &self.status
    }
}

impl JobRow {
    pub fn state(&self) -> Option<State> {
        if self.ending.is_some() {
            None
        } else if self.suspended || self.standing.parked {
            Some(State::Suspended)
        } else if self.standing.run.is_some() {
            Some(State::Running)
        } else {
            Some(State::Waiting)
        }
    }

    /// Why its run is being stopped, while it is.
    pub fn why_stopping(&self, audience: Audience) -> Option<String> {
        let stop = self.standing.run.as_ref()?.stop.as_ref()?;
        Some(
            audience
                .stop_cause(&stop.why)
                .in_short_after(self.suspension.as_ref(), stop.since),
        )
    }

    pub fn outcome(&self) -> Option<Outcome> {
        let by_exit_code = Outcome::of_exit_code(self.ending.as_ref()?.exit_code);
        Some(self.course.outcome.clone().unwrap_or(by_exit_code))
    }
}

impl Machine {
    pub(crate) fn record(&self, row: JobRow, rights: &Rights) -> JobRecord {
        let may_read = rights.allow(
            Access::Read,
            &row.job.submission.project,
            &row.job.submitter,
        );
        let (status, state, mut outcome) = (row.status(), row.state(), row.outcome());
        let audience = rights.audience();
        if let Some(Outcome::DependencyFailed { job }) = &mut outcome {
            *job = audience.workload(job);
        }
        let stopping = row.why_stopping(audience).filter(|_| state.is_some());
        let JobRow { job, course, .. } = row;
        let has_log = !job.terms.is_foreground && !row.is_log_removed;
        let log = (job.log_file()).or_else(|| has_log.then(|| self.log_path(status.number)));

        JobRecord {
            is_mine: job.submitter == rights.user.name,
            submitter: job.submitter,
            submitted: row.submitted,
            gpus: job.submission.gpus,
            class: (job.submission.labels.get(cede_api::keys::PRIORITY_CLASS)).cloned(),
            element: job.element,
            ran: (course.run > 0).then(|| course.ran_until(now())),
            last_cards: course.cards,
            interruptions: row.standing.interruptions,
            restarts: course.restarts,
            particulars: may_read.then(|| Particulars {
                command: job.submission.command,
                directory: job.submission.directory,
                log,
                terms: job.terms,
                after: audience.workloads(job.after.iter().map(|one| &one.id)),
                starts: course.starts,
            }),
            status,
            state,
            outcome,
            stopping,
        }
    }
}
