//! `cede wait`.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use cede_local::JobRecord;
use miette::{IntoDiagnostic, Result};

use super::{Which, across_restarts, await_end, exit_as, numbered, words};
use crate::client::Socket;

/// As `timeout` exits.
const TIMED_OUT: u8 = 124;

pub const HELP: &str = "\
Beside a command's own exit codes: 124 at the --timeout, 125 if its dependency failed, 130 if it was cancelled, \
137 if it ran out of memory, and 152 at its time limit.

Examples:
  cede wait sweep
  cede wait --mine --timeout 8h";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Give up after this long, such as 10m.
    #[arg(long, value_name = "DURATION")]
    timeout: Option<cede_api::Duration>,
}

pub async fn run(socket: &Socket, args: &Args) -> Result<ExitCode> {
    let (which, began) = (&args.which, Instant::now());
    let timeout = args
        .timeout
        .map(|timeout| Duration::from_millis(timeout.0.0.unsigned_abs()));
    let left = || {
        timeout
            .unwrap_or(Duration::MAX)
            .saturating_sub(began.elapsed())
    };
    let mut jobs = await_end(socket, &which.selector(), Duration::ZERO)
        .await
        .into_diagnostic()?;
    // The jobs are those of this moment, whatever later takes their names or their state.
    let same = numbered(jobs.iter().map(|job| job.number));
    let is_live = |job: &JobRecord| job.ending.is_none();
    while jobs.iter().any(is_live) && !left().is_zero() {
        jobs = across_restarts(async || await_end(socket, &same, left()).await).await?;
    }
    let in_full = |job: &JobRecord| {
        job.outcome
            .as_ref()
            .map_or("has not ended".into(), ToString::to_string)
    };
    which.show(
        which.is_one_job(&jobs),
        &jobs,
        &words::by_array(&jobs, in_full, words::state),
    )?;
    if jobs.iter().any(is_live) {
        return Ok(TIMED_OUT.into());
    }
    let mut codes = jobs
        .iter()
        .flat_map(|job| &job.ending)
        .map(|ending| ending.exit_code);
    Ok(exit_as(
        codes.find(|code| *code != Some(0)).unwrap_or(Some(0)),
    ))
}
