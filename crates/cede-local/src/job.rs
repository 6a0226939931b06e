//! A submitted command. These types are stored, and sent over the socket: add fields with defaults,
//! and rename none.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use cede_api::{Declared, Layer};
use cede_engine::{
    CPU, Declarations, Labels, MEMORY, PodSet, PodShape, Span, Time, Workload, WorkloadId,
};
use serde::{Deserialize, Serialize};

use crate::{Caller, FREEZABLE, LostFreeze};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub project: String,
    pub name: String,
    pub gpus: u32,
    pub millicores: u64,
    pub memory_bytes: u64,
    /// As on Kubernetes, the priority class is among the labels and the other declarations are
    /// annotations.
    pub labels: Labels,
    pub annotations: Labels,
    pub grace: Span,
    pub command: Vec<String>,
    pub directory: PathBuf,
    pub environment: BTreeMap<String, String>,
}

/// A submission with what the server adds to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    #[serde(flatten)]
    pub submission: Submission,
    pub caller: Caller,
    pub submitter: String,
    /// The job's token for the checkpoint exchange.
    pub token: String,
    /// Its last freeze, if that was lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_freeze: Option<LostFreeze>,
}

impl Submission {
    pub fn id(&self) -> WorkloadId {
        WorkloadId::new(&self.project, "job", &self.name)
    }

    fn declared(&self, now: Time) -> Declared {
        // The parser is shared with Kubernetes, where nothing is frozen.
        let mut annotations = self.annotations.clone();
        annotations.remove(FREEZABLE);
        Declared::read(
            &[Layer {
                labels: Some(&self.labels),
                annotations: Some(&annotations),
            }],
            now,
        )
    }

    /// How long its save on SIGTERM takes, if it declares one.
    pub(crate) fn saves_on_sigterm(&self) -> Option<Span> {
        Declared::saves_on_sigterm(&[Layer {
            labels: None,
            annotations: Some(&self.annotations),
        }])
    }

    pub(crate) fn is_freezable(&self) -> bool {
        self.annotations
            .get(FREEZABLE)
            .is_some_and(|value| value == "true")
    }

    /// The submission's declarations, or what is wrong with the submission.
    pub fn check(&self, now: Time) -> Result<Declarations, String> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let texts = || {
            self.command.iter().chain(
                self.environment
                    .iter()
                    .flat_map(|(name, value)| [name, value]),
            )
        };
        if !(1..=128).contains(&self.name.len())
            || !self.name.chars().all(is_name)
            || !self.name.starts_with(char::is_alphanumeric)
        {
            return Err(format!(
                "--name {:?}: use up to 128 letters, digits, '-', '_' and '.', like train-1",
                self.name
            ));
        } else if self.command.first().is_none_or(String::is_empty)
            || texts().any(|text| text.contains('\0'))
        {
            return Err("give the command after --, like `-- python train.py`".into());
        } else if !self.directory.is_absolute() {
            return Err("the working directory must be an absolute path".into());
        } else if let Some(value) = self.annotations.get(FREEZABLE)
            && value.parse::<bool>().is_err()
        {
            return Err(format!(r#"{FREEZABLE}: write "true" or "false""#));
        }
        let declared = self
            .declared(now)
            .checked()
            .map_err(|fault| fault.to_string())?;
        if declared.min_members.is_some_and(|members| members > 1) {
            return Err(
                "cede.dev/min-members: on one machine a job is one process tree; write 1, or leave it out".into()
            );
        }
        Ok(declared)
    }
}

impl Job {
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Time,
    /// 128 plus the signal for a job that a signal ended. `None` for a cancelled job.
    pub exit_code: Option<i32>,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.exit_code {
            None => f.write_str("was cancelled"),
            Some(0) => f.write_str("succeeded"),
            Some(code) => write!(f, "failed with exit code {code}"),
        }
    }
}

/// The status of the last job to have had an id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStatus {
    pub workload: WorkloadId,
    pub number: i64,
    /// The job's cards while it runs, as its visible-devices variable names them.
    pub cards: Vec<String>,
    pub ending: Option<Ending>,
}
