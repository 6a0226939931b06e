//! What a user asks the server to run. These types are stored, and sent over the socket: add fields
//! with defaults, and rename none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use cede_api::text::check_name;
use cede_api::{Declared, Layer};
use cede_engine::{Declarations, Labels, Span, Time, WorkloadId};
use serde::{Deserialize, Serialize};

use crate::{Array, FREEZABLE};

/// An array that stands for its jobs counts once.
const MOST_DEPENDENCIES: usize = 1000;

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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SubmissionV2 {
    /// An empty project stands for the user's default one.
    #[serde(flatten)]
    pub submission: Submission,
    #[serde(flatten)]
    pub terms: Terms,
    pub array: Option<Array>,
    /// The names of the jobs and arrays that must have succeeded first.
    pub after: Vec<String>,
    /// The same for those that must have ended, in any way.
    pub after_any: Vec<String>,
    /// The variables that are not UTF-8.
    pub raw_environment: Vec<(OsString, OsString)>,
}

/// How a job's command is run, and when it is run again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Terms {
    /// For each start of the command. Time spent frozen does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Span>,
    /// How many further tries it gets after failures.
    pub retries: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    /// Where its output goes instead of the data directory. See [`crate::logs::fill_in`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_file: Option<String>,
    /// It runs with the input and output of the command that submitted it, and only once.
    pub is_foreground: bool,
}

/// After which exits a service is started again, however often.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Restart {
    Always,
    OnFailure,
}

impl From<Submission> for SubmissionV2 {
    fn from(submission: Submission) -> Self {
        Self {
            submission,
            ..Self::default()
        }
    }
}

impl SubmissionV2 {
    /// What is wrong with it beyond what [`Submission::check`] finds.
    pub(crate) fn fault(&self) -> Option<String> {
        let terms = &self.terms;
        let outlasts_a_run = self.array.is_some()
            || terms.retries > 0
            || terms.restart.is_some()
            || terms.log_file.is_some()
            || self.submission.is_freezable();
        let mut labels = self
            .submission
            .labels
            .iter()
            .flat_map(|(key, value)| [key, value]);
        if let Some(fault) = labels.find_map(|text| check_name(text).err()) {
            Some(format!("--label: {fault}"))
        } else if let Err(fault) = check_name(&self.submission.project) {
            Some(format!("--project: {fault}"))
        } else if terms.time_limit.is_some_and(|limit| limit <= Span::ZERO) {
            Some("--time-limit: write more than 0, like 2h, or leave it out for none".into())
        } else if terms.is_foreground && outlasts_a_run {
            Some("a job in the foreground runs once, so it takes no array, retries, restart, log file or freezing; use `cede submit`".into())
        } else if self.after.len() + self.after_any.len() > MOST_DEPENDENCIES {
            Some(format!(
                "--after: name at most {MOST_DEPENDENCIES} jobs; an array's name stands for all of its jobs"
            ))
        } else {
            crate::logs::fault_in(terms.log_file.as_deref()?, self.array.is_some())
        }
    }
}

impl Submission {
    pub fn id(&self) -> WorkloadId {
        WorkloadId::new(&self.project, "job", &self.name)
    }

    pub(crate) fn declared(&self, now: Time) -> Declared {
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
                String::from_iter(self.name.chars().take(140))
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
