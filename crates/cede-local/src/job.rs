//! A submission that the server has accepted. These types are stored, and sent over the socket: add
//! fields with defaults, and rename none.

use std::num::NonZeroU32;
use std::path::PathBuf;

use cede_api::Declared;
use cede_engine::{CPU, MEMORY, PodSet, PodShape, Time, Workload, WorkloadId};
use serde::{Deserialize, Serialize};

use crate::supervisor::Birth;
use crate::{Caller, Ending, Submission, Terms};

/// In a job's id, before the user whose job has the name of another user's.
pub const USER_MARK: char = '@';
/// In the id of an array's job, before its index. No name has this or [`USER_MARK`].
pub const INDEX_MARK: char = ':';

/// A submission with what the server adds to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    /// Its name is the last part of the job's id, and its environment is in the job's shell.
    #[serde(flatten)]
    pub submission: Submission,
    #[serde(flatten)]
    pub terms: Terms,
    pub caller: Caller,
    pub submitter: String,
    /// The job's token for the checkpoint exchange.
    pub token: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub element: Option<Element>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Dependency>,
    /// The `cede run` that waits for a job in the foreground, if the server can see its process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Birth>,
}

/// A job's place in its array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Element {
    pub array: WorkloadId,
    pub index: u32,
    /// How many of the array's jobs may run at once.
    pub cap: Option<NonZeroU32>,
}

/// A job or an array that must end before another starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dependency {
    pub id: WorkloadId,
    /// It follows the family, so it also waits for a job of it that is submitted again.
    pub family: i64,
    pub must_succeed: bool,
}

/// An id or a name without an array's index.
pub fn stem_of(id: &str) -> &str {
    id.split_once(INDEX_MARK).map_or(id, |(stem, _)| stem)
}

/// The name that was given to the job with this last part of an id.
pub fn given_name(name: &str) -> &str {
    name.split([USER_MARK, INDEX_MARK]).next().unwrap_or(name)
}

impl Job {
    /// Its array's id, or else its own.
    pub fn shown_id(&self) -> WorkloadId {
        (self.element.as_ref())
            .map_or_else(|| self.submission.id(), |element| element.array.clone())
    }

    /// The file of its owner's choice that its output goes to.
    pub fn log_file(&self) -> Option<PathBuf> {
        let index = self.element.as_ref().map(|element| element.index);
        let name = stem_of(&self.submission.name);
        let file = crate::logs::fill_in(self.terms.log_file.as_deref()?, name, index);
        Some(self.submission.directory.join(file))
    }

    pub fn workload(&self, number: i64, submitted: Time, gpu: &str) -> Workload {
        let Submission {
            project,
            gpus,
            millicores,
            memory_bytes,
            labels,
            grace,
            ..
        } = &self.submission;
        let requests = [
            (gpu.to_owned(), u64::from(*gpus)),
            (CPU.into(), *millicores),
            (MEMORY.into(), *memory_bytes),
        ]
        .into();
        Workload {
            id: self.submission.id(),
            project: project.clone(),
            submitter: self.submitter.clone(),
            labels: labels.clone(),
            submitted,
            sequence: number.unsigned_abs(),
            pod_sets: vec![PodSet {
                count: 1,
                shape: PodShape {
                    requests,
                    ..PodShape::default()
                },
                budgets: Vec::new(),
            }],
            declared: self.submission.declared(Declared::ANY_TIME).declarations,
            grace: *grace,
            ..Workload::default()
        }
    }
}

/// The status of the last job to have had an id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStatus {
    pub workload: WorkloadId,
    pub number: i64,
    /// The job's cards while it runs, by their numbers or, for NVIDIA's, their UUIDs.
    pub cards: Vec<String>,
    pub ending: Option<Ending>,
}
