//! The commands that only a one-machine server takes.

mod changes;
mod logs;
mod request;
mod run;
mod submit;
mod wait;
mod which;
pub mod words;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use cede_local::{JobRecord, Selector, Warning};
use cede_runtime::StoreError;
use miette::{IntoDiagnostic, Result};

pub use self::changes::set_suspended;
pub use self::request::key_and_value;
pub use self::which::{Listing, Which};
use super::token;
use crate::client::Socket;
use crate::output::{Output, plain};

/// As a shell reports an interrupt.
const CANCELLED: u8 = 130;
/// How long a command that follows a job waits for a server that is restarting.
const RESTART: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command on this machine's GPUs, when there is room.
    #[command(after_help = submit::HELP)]
    Submit(Box<submit::Args>),
    /// Wait for this machine's GPUs, and run a command on them in the foreground.
    #[command(after_help = run::HELP)]
    Run(Box<request::Request>),
    /// Submit ended jobs on this machine again, as they were. Of an array, those that did not succeed.
    #[command(after_help = "Example:\n  cede resubmit prepare train evaluate")]
    Resubmit(submit::Again),
    /// Print what a job on this machine has written, over all its runs.
    #[command(after_help = logs::HELP)]
    Logs(logs::Args),
    /// End jobs on this machine for good.
    #[command(
        after_help = "Examples:\n  cede cancel train sweep:3\n  cede cancel --mine --state waiting"
    )]
    Cancel(Which),
    /// Change the priority of jobs that wait on this machine.
    #[command(after_help = "Example:\n  cede update sweep --priority low")]
    Update {
        #[command(flatten)]
        which: Which,
        /// A priority class: low, medium, high, or one that was applied.
        #[arg(long, value_name = "CLASS")]
        priority: String,
    },
    /// Wait for jobs on this machine to end, and exit as the first that did not succeed.
    #[command(after_help = wait::HELP)]
    Wait(wait::Args),
    /// Show or set the project that your jobs on this machine go to without --project.
    #[command(after_help = "Example:\n  cede default-project vision")]
    DefaultProject {
        project: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Issue a token for the console and the API of this machine's server.
    #[command(
        after_help = "Examples:\n  cede token\n  cede token --user alice --group vision-team"
    )]
    Token(token::Args),
}

impl Command {
    /// What does the same on a cluster.
    pub const fn on_kubernetes(&self) -> &'static str {
        match self {
            Self::Submit(_) => {
                "use `kubectl apply` with a Job in the project's namespace; completionMode: Indexed makes an array, and backoffLimit gives retries"
            }
            Self::Run(_) => {
                "use `kubectl run -it --rm` in the project's namespace, with a GPU in the pod's limits"
            }
            Self::Resubmit(_) => "use `kubectl replace --force -f` with the Job's manifest",
            Self::Logs(_) => "use `kubectl logs job/NAME`",
            Self::Cancel(_) => "use `kubectl delete job NAME`, or `-l` for many",
            Self::Update { .. } => {
                "use `kubectl label --overwrite job NAME kueue.x-k8s.io/priority-class=CLASS`"
            }
            Self::Wait(_) => "use `kubectl wait --for=condition=Complete job/NAME`",
            Self::DefaultProject { .. } => {
                "use `kubectl config set-context --current --namespace NAME`"
            }
            Self::Token(_) => {
                "use a token of the cluster's, such as one from `kubectl create token`"
            }
        }
    }

    pub async fn run(self, socket: &Socket) -> Result<ExitCode> {
        match self {
            Self::Submit(args) => submit::run(socket, *args).await?,
            Self::Run(request) => return run::run(socket, &request).await,
            Self::Resubmit(args) => submit::again(socket, args).await?,
            Self::Logs(args) => logs::run(socket, &args).await?,
            Self::Cancel(which) => changes::cancel(socket, &which).await?,
            Self::Update { which, priority } => {
                changes::set_priority(socket, &which, priority).await?
            }
            Self::Wait(args) => return wait::run(socket, &args).await,
            Self::DefaultProject { project, output } => {
                submit::default_project(socket, project, &output).await?
            }
            Self::Token(args) => token::run(socket, args).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn named(name: &str) -> Selector {
    let mut selector = Selector::default();
    selector.names.push(name.into());
    selector
}

fn numbered(numbers: impl IntoIterator<Item = i64>) -> Selector {
    let mut selector = Selector::default();
    selector.numbers.extend(numbers);
    selector
}

pub async fn list(socket: &Socket, selector: &Selector) -> Result<Vec<JobRecord>, StoreError> {
    socket.post("/selection", selector).await
}

/// The jobs that the caller may read, as soon as all have ended or else after `wait`.
async fn await_end(
    socket: &Socket,
    selector: &Selector,
    wait: Duration,
) -> Result<Vec<JobRecord>, StoreError> {
    let path = format!("/selection/wait?wait={}", wait.min(RESTART).as_millis());
    socket.post(&path, selector).await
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

/// As a job ended. `None` is a cancelled one's.
fn exit_as(code: Option<i32>) -> ExitCode {
    code.map_or(CANCELLED, |code| code.try_into().unwrap_or(1))
        .into()
}

/// On standard error, so that a script still gets only the job's id.
fn warn<'a>(warnings: impl IntoIterator<Item = &'a Warning>) {
    for warning in warnings {
        eprintln!(
            "warning: {}\nhelp: {}",
            plain(&warning.message),
            plain(&warning.fix)
        );
    }
}
