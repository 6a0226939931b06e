//! The flags that `cede submit` and `cede run` share, and the submission that they make.

use std::collections::BTreeMap;
use std::ffi::OsString;

use cede_api::{Duration, Quantity, keys};
use cede_local::{Submission, SubmissionV2};
use miette::{IntoDiagnostic, Result, WrapErr};

#[derive(clap::Args)]
pub struct Request {
    /// [default: the one that `cede default-project` shows]
    #[arg(short, long)]
    project: Option<String>,
    /// Its name in the project [default: one made from the command].
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_name = "N", default_value_t = 1)]
    gpus: u32,
    /// Cores to count for it, such as 4 or 500m. They are not enforced.
    #[arg(long, value_name = "CORES")]
    cpu: Option<Quantity>,
    /// Memory to count for it, such as 16Gi. Only a server with --enforce-memory holds it to that.
    #[arg(long, value_name = "BYTES")]
    memory: Option<Quantity>,
    /// A priority class: low, medium, high, or one that was applied [default: the project's, else
    /// medium].
    #[arg(long, value_name = "CLASS")]
    priority: Option<String>,
    /// The person to show and to warn [default: you].
    #[arg(long)]
    owner: Option<String>,
    /// With false it is never a victim of priority or quota, and runs only inside the quota.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    preemptible: Option<String>,
    /// The fewest members that are of any use. On one machine a job has one.
    #[arg(long, value_name = "N")]
    min_members: Option<String>,
    /// Acceptable models, best first, such as MI300X,MI250.
    #[arg(long, value_name = "MODELS")]
    gpu_models: Option<String>,
    /// A node label whose value all members share. This machine has kubernetes.io/hostname.
    #[arg(long, value_name = "LABEL")]
    topology: Option<String>,
    /// When its state was last saved, in RFC 3339.
    #[arg(long, value_name = "TIME")]
    last_checkpoint: Option<String>,
    /// How often it saves by itself.
    #[arg(long, value_name = "DURATION")]
    checkpoint_interval: Option<String>,
    /// It can be asked to save, and this is how long that takes.
    #[arg(long, value_name = "DURATION")]
    checkpoint_time: Option<String>,
    /// It saves when it is sent SIGTERM, and this is how long that takes. Its grace is raised to fit.
    #[arg(long, value_name = "DURATION")]
    saves_on_sigterm: Option<String>,
    /// From a restart to useful work.
    #[arg(long, value_name = "DURATION")]
    restore_time: Option<String>,
    /// A hint, never enforced.
    #[arg(long, value_name = "DURATION")]
    expected_runtime: Option<String>,
    /// From SIGTERM until its whole process tree is killed.
    #[arg(
        long,
        alias = "grace-period",
        value_name = "DURATION",
        default_value = "30s"
    )]
    grace: Duration,
    /// A label, for a reservation's selector.
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    label: Vec<(String, String)>,
    /// Start only once this job or array has succeeded. It may be repeated.
    #[arg(long, value_name = "JOB", value_delimiter = ',')]
    after: Vec<String>,
    /// Start only once this job or array has ended, in any way.
    #[arg(long, value_name = "JOB", value_delimiter = ',')]
    after_any: Vec<String>,
    /// Stop it for good once one start of the command has run this long, such as 2h.
    #[arg(long, value_name = "DURATION")]
    time_limit: Option<Duration>,
    /// All that follows its first word is the command's own.
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn key_and_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| "write it like team=vision".into())
}

/// This process's variables: those that are UTF-8, and the others.
pub fn environment() -> (BTreeMap<String, String>, Vec<(OsString, OsString)>) {
    let (mut text, mut raw) = (BTreeMap::new(), Vec::new());
    for (name, value) in std::env::vars_os() {
        match name.to_str().zip(value.to_str()) {
            Some((name, value)) => _ = text.insert(name.into(), value.into()),
            None => raw.push((name, value)),
        }
    }
    (text, raw)
}

impl Request {
    pub fn submission(&self) -> Result<SubmissionV2> {
        let declared = [
            (keys::OWNER, &self.owner),
            (keys::PREEMPTIBLE, &self.preemptible),
            (keys::MIN_MEMBERS, &self.min_members),
            (keys::GPU_MODELS, &self.gpu_models),
            (keys::TOPOLOGY, &self.topology),
            (keys::LAST_CHECKPOINT, &self.last_checkpoint),
            (keys::CHECKPOINT_INTERVAL, &self.checkpoint_interval),
            (keys::CHECKPOINT_TIME, &self.checkpoint_time),
            (keys::RESTORE_TIME, &self.restore_time),
            (keys::EXPECTED_RUNTIME, &self.expected_runtime),
            (keys::SAVES_ON_SIGTERM, &self.saves_on_sigterm),
        ];
        let made_up = || {
            let program = self.command[0].rsplit('/').next().unwrap_or_default();
            let program: String = program
                .chars()
                .filter(char::is_ascii_alphanumeric)
                .take(40)
                .collect();
            format!(
                "{}-{:05x}",
                if program.is_empty() { "job" } else { &program },
                jiff::Timestamp::now().as_microsecond() & 0xf_ffff
            )
        };
        let (environment, raw_environment) = environment();
        let mut asked = SubmissionV2::from(Submission {
            project: self.project.clone().unwrap_or_default(),
            name: self.name.clone().unwrap_or_else(made_up),
            gpus: self.gpus,
            millicores: self
                .cpu
                .as_ref()
                .map_or(Ok(0), Quantity::millis)
                .into_diagnostic()
                .wrap_err("--cpu is too large")?,
            memory_bytes: self.memory.as_ref().map_or(0, Quantity::units),
            labels: self
                .label
                .iter()
                .cloned()
                .chain(
                    self.priority
                        .clone()
                        .map(|class| (keys::PRIORITY_CLASS.into(), class)),
                )
                .collect(),
            annotations: declared
                .into_iter()
                .filter_map(|(key, value)| Some((key.into(), value.clone()?)))
                .collect(),
            grace: self.grace.0,
            command: self.command.clone(),
            directory: std::env::current_dir()
                .ok()
                .filter(|path| path.to_str().is_some())
                .ok_or_else(|| {
                    miette::miette!("the current directory is gone, or its name is not UTF-8")
                })?,
            environment,
        });
        (asked.after, asked.after_any) = (self.after.clone(), self.after_any.clone());
        asked.terms.time_limit = self.time_limit.map(|limit| limit.0);
        asked.raw_environment = raw_environment;
        Ok(asked)
    }
}
