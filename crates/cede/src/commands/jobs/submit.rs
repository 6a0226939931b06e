//! `cede submit`, `cede resubmit` and `cede default-project`.

use cede_local::{Accepted, Array, FREEZABLE, Restart, Resubmission};
use miette::{IntoDiagnostic, Result};
use reqwest::Method;
use serde_json::json;

use super::request::{Request, environment};
use super::warn;
use crate::client::Socket;
use crate::output::{Output, plain};

pub const HELP: &str = "\
It prints the job's id. The command runs as you, in this directory, with this shell's environment and limits, and \
again from its start after each preemption that does not freeze it. It is told its cards in CUDA_VISIBLE_DEVICES or \
ROCR_VISIBLE_DEVICES. That is a convention, not isolation: a program that ignores the variable can use any card.

Examples:
  cede submit --name train --gpus 2 --priority high -- python train.py
  cede submit --name sweep --array 0-99%4 --after train -- sh try.sh";

#[derive(Clone, Copy, clap::ValueEnum)]
enum When {
    Always,
    OnFailure,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    request: Request,
    /// One job for each index, which it finds in CEDE_ARRAY_INDEX: 0-99, 1,3,10-20:2, or 0-99%4 for
    /// at most four at once.
    #[arg(long, value_name = "INDEXES")]
    array: Option<Array>,
    /// Try it this many more times if it fails. A preemption is no failure.
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// For a service: start it again whenever it exits, or whenever it fails, until it is cancelled.
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "always", conflicts_with = "retries")]
    restart: Option<When>,
    /// Append its output to this file. %j stands for its name, and %a for its index in its array.
    #[arg(long, value_name = "FILE")]
    log_file: Option<String>,
    /// Freeze it instead of stopping it: its GPU memory moves to host memory, and its processes pause.
    #[arg(long)]
    freezable: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Again {
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(socket: &Socket, args: Args) -> Result<()> {
    let mut asked = args.request.submission()?;
    if args.freezable {
        asked
            .submission
            .annotations
            .insert(FREEZABLE.into(), "true".into());
    }
    (asked.array, asked.terms.retries) = (args.array, args.retries);
    asked.terms.log_file = args.log_file;
    asked.terms.restart = args.restart.map(|when| match when {
        When::Always => Restart::Always,
        When::OnFailure => Restart::OnFailure,
    });
    let accepted: Accepted = socket
        .post("/submissions", &asked)
        .await
        .into_diagnostic()?;
    warn(&accepted.warnings);
    args.output.show(&accepted, id)
}

fn id(accepted: &Accepted) -> String {
    plain(accepted.status.workload.as_str())
}

pub async fn again(socket: &Socket, args: Again) -> Result<()> {
    let mut asked = Resubmission::default();
    (asked.names, asked.environment) = (args.jobs, environment().0);
    let all: Vec<Accepted> = socket
        .post("/resubmissions", &asked)
        .await
        .into_diagnostic()?;
    warn(all.iter().flat_map(|one| &one.warnings));
    args.output
        .show(&all, |all| Vec::from_iter(all.iter().map(id)).join("\n"))
}

pub async fn default_project(socket: &Socket, new: Option<String>, output: &Output) -> Result<()> {
    let method = if new.is_some() {
        Method::PUT
    } else {
        Method::GET
    };
    let answer = socket.local(method, "/default-project", new.map(|name| json!(name)));
    let project: String = answer.await.into_diagnostic()?;
    output.show(&json!({"project": project}), |_| plain(&project))
}
