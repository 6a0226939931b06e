//! The commands that only a one-machine server takes: `submit`, `logs`, `cancel`, `wait` and
//! `token`.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use cede_api::{Duration, Quantity, keys};
use cede_engine::WorkloadId;
use cede_local::{
    DEFAULT_PROJECT, FREEZABLE, FreezeNote, FrozenJob, IssuedToken, JobStatus, LOCAL_API,
    Submission, TokenRequest,
};
use cede_runtime::StoreError;
use miette::{IntoDiagnostic, Result, WrapErr};
use reqwest::Method;
use serde_json::json;

use crate::client::{Socket, escaped};
use crate::output::Output;

/// As `timeout` exits, and as a shell reports an interrupt.
const TIMED_OUT: u8 = 124;
const CANCELLED: u8 = 130;
/// How long a command that follows a job waits for a server that is restarting.
const RESTART: std::time::Duration = std::time::Duration::from_secs(30);

const SUBMIT_HELP: &str = "\
The command runs as you, in this directory and environment, and again from its start after each preemption
that does not freeze it.
It is told its cards in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES. That is a convention, not isolation:
a program that ignores the variable can use any card.

Example:
  cede submit --project vision --name train --gpus 2 --priority high --checkpoint-time 30s -- python train.py";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command on this machine's GPUs, when there is room.
    #[command(after_help = SUBMIT_HELP)]
    Submit(Box<Submit>),
    /// Print what a job on this machine has written, over all its runs.
    #[command(after_help = "Example:\n  cede logs -f vision/job/train")]
    Logs {
        job: String,
        /// Go on until the job ends.
        #[arg(short, long)]
        follow: bool,
    },
    /// End a job on this machine for good.
    Cancel {
        job: String,
        #[command(flatten)]
        output: Output,
    },
    /// Wait for a job on this machine to end, and exit as it did: 130 if it was cancelled, 124 at
    /// the timeout.
    Wait {
        job: String,
        /// Give up after this long, such as 10m.
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Duration>,
        #[command(flatten)]
        output: Output,
    },
    /// Issue a token for the console and the API of this machine's server.
    #[command(
        after_help = "Examples:\n  cede token\n  cede token --user alice --group vision-team"
    )]
    Token(Token),
}

#[derive(clap::Args)]
pub struct Submit {
    #[arg(short, long, default_value = DEFAULT_PROJECT)]
    project: String,
    /// Its name in the project [default: one made from the command].
    #[arg(long)]
    name: Option<String>,
    #[arg(long, value_name = "N", default_value_t = 1)]
    gpus: u32,
    /// Cores to count for it, such as 4 or 500m. They are not enforced.
    #[arg(long, value_name = "CORES")]
    cpu: Option<Quantity>,
    /// Memory to count for it, such as 16Gi. It is not enforced.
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
    /// Freeze it instead of stopping it: its GPU memory moves to host memory, and its processes pause.
    #[arg(long)]
    freezable: bool,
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
    #[command(flatten)]
    output: Output,
    #[arg(required = true, last = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct Token {
    /// For another user, who need not have an account here [default: you].
    #[arg(long)]
    user: Option<String>,
    /// A group of that user's.
    #[arg(long, requires = "user")]
    group: Vec<String>,
    /// Make that user a platform administrator.
    #[arg(long)]
    admin: bool,
    /// How long it is good for.
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    lasts: Duration,
    /// Revoke all of that user's tokens instead.
    #[arg(long, requires = "user")]
    revoke: bool,
    #[command(flatten)]
    output: Output,
}

pub fn key_and_value(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or_else(|| "write it like team=vision".into())
}

fn path(id: &WorkloadId) -> String {
    let (project, _, name) = id.parts().unwrap_or_default();
    format!("/jobs/{}/{}", escaped(project), escaped(name))
}

/// A job's status, as soon as it has ended or else after `wait` milliseconds.
pub async fn status(socket: &Socket, id: &WorkloadId, wait: u128) -> Result<JobStatus, StoreError> {
    socket
        .local(
            Method::GET,
            &format!("{}?wait={}", path(id), wait.min(30_000)),
            None,
        )
        .await
}

/// The jobs that are frozen. A server that does not know of freezing has none.
pub async fn frozen(socket: &Socket) -> Vec<FrozenJob> {
    let answer = socket.local(Method::GET, "/frozen", None).await;
    answer.unwrap_or_default()
}

/// A server that does not know of freezing has none of these either.
pub async fn freeze_notes(socket: &Socket) -> Vec<FreezeNote> {
    let answer = socket.local(Method::GET, "/freeze-notes", None).await;
    answer.unwrap_or_default()
}

async fn across_restarts<T>(ask: impl AsyncFn() -> Result<T, StoreError>) -> Result<T> {
    let mut failing_since = None;
    loop {
        match ask().await {
            Err(StoreError::Unavailable(_))
                if failing_since.get_or_insert_with(Instant::now).elapsed() < RESTART =>
            {
                tokio::time::sleep(RESTART / 150).await
            }
            answer => return answer.into_diagnostic(),
        }
    }
}

impl Submit {
    fn submission(&self) -> Result<Submission> {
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
            (FREEZABLE, &self.freezable.then(|| "true".into())),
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
        Ok(Submission {
            project: self.project.clone(),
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
            environment: std::env::vars_os()
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
                .collect(),
        })
    }
}

impl Command {
    pub async fn run(self, socket: &Socket) -> Result<ExitCode> {
        match self {
            Self::Submit(args) => {
                let status: JobStatus = socket
                    .local(Method::POST, "/jobs", Some(json!(args.submission()?)))
                    .await
                    .into_diagnostic()?;
                args.output
                    .show(&status, |status| status.workload.to_string())?;
            }
            Self::Logs { job, follow } => logs(socket, &socket.job(&job).await?, follow).await?,
            Self::Cancel { job, output } => {
                let id = socket.job(&job).await?;
                let before: JobStatus = socket
                    .local(Method::DELETE, &path(&id), None)
                    .await
                    .into_diagnostic()?;
                output.show(&before, |before| {
                    before.ending.as_ref().map_or_else(
                        || format!("{id} cancelled"),
                        |ending| format!("{id} had ended: it {ending}"),
                    )
                })?;
            }
            Self::Wait {
                job,
                timeout,
                output,
            } => {
                return wait(socket, &socket.job(&job).await?, timeout, &output).await;
            }
            Self::Token(Token {
                user: Some(user),
                revoke: true,
                output,
                ..
            }) => {
                let count: u64 = socket
                    .local(Method::DELETE, &format!("/tokens/{}", escaped(&user)), None)
                    .await
                    .into_diagnostic()?;
                output.show(&json!({"revoked": count}), |_| format!("{count} revoked"))?;
            }
            Self::Token(Token {
                user,
                group,
                admin,
                lasts,
                output,
                ..
            }) => {
                let request = TokenRequest {
                    user,
                    groups: group,
                    administrator: admin,
                    lasts: lasts.0,
                };
                let issued: IssuedToken = socket
                    .local(Method::POST, "/tokens", Some(json!(request)))
                    .await
                    .into_diagnostic()?;
                output.show(&issued, |issued| issued.token.clone())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn wait(
    socket: &Socket,
    id: &WorkloadId,
    timeout: Option<Duration>,
    output: &Output,
) -> Result<ExitCode> {
    let (began, mut now) = (
        Instant::now(),
        status(socket, id, 0).await.into_diagnostic()?,
    );
    let left = || {
        timeout.map_or(u128::MAX, |timeout| {
            u128::from(timeout.0.0.unsigned_abs()).saturating_sub(began.elapsed().as_millis())
        })
    };
    while now.ending.is_none() && left() > 0 {
        now = across_restarts(async || status(socket, id, left()).await).await?;
    }
    output.show(&now, |now| {
        format!(
            "{id} {}",
            now.ending
                .as_ref()
                .map_or("has not ended".into(), ToString::to_string)
        )
    })?;
    Ok(now
        .ending
        .map_or(TIMED_OUT, |ending| {
            ending
                .exit_code
                .map_or(CANCELLED, |code| code.try_into().unwrap_or(1))
        })
        .into())
}

async fn logs(socket: &Socket, id: &WorkloadId, follow: bool) -> Result<()> {
    let (mut offset, mut ended) = (
        0,
        status(socket, id, 0)
            .await
            .into_diagnostic()?
            .ending
            .is_some(),
    );
    loop {
        let bytes = across_restarts(async || {
            socket
                .bytes(
                    Method::GET,
                    &format!("{LOCAL_API}{}/log?offset={offset}", path(id)),
                    None,
                )
                .await
        })
        .await?;
        offset += bytes.len();
        let mut out = std::io::stdout().lock();
        // A reader that has gone, such as `head`, ends it.
        if out.write_all(&bytes).and_then(|()| out.flush()).is_err()
            || bytes.is_empty() && (ended || !follow)
        {
            return Ok(());
        }
        drop(out);
        if bytes.is_empty() {
            ended = across_restarts(async || status(socket, id, 100).await)
                .await?
                .ending
                .is_some();
        }
    }
}
