//! The small process that supervises one run, and outlives the server.
//!
//! It adopts every orphan below it, so no process of the run can get away, and it exits only once
//! all are gone.

mod caller;
mod command;
mod copier;
mod cuda;
mod freezer;
mod processes;
mod stopping;

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use cede_engine::Span;
use rustix::process::{self, WaitOptions};

use crate::cgroups::Cgroup;
use crate::machine::now;
use crate::runs::{Cut, Exit, Launch, RunDirectory};
use caller::Lifeline;
pub use command::become_command;
pub use copier::copy_gpu_memory;
use freezer::Freezer;
pub(crate) use processes::{Birth, Process, kill_marked, kill_supervised};
use stopping::Stopping;

/// The hidden subcommands that call [`supervise`], [`become_command`] and [`copy_gpu_memory`].
pub const COMMAND: &str = "supervise";
pub const BECOME: &str = "become";
pub const COPY: &str = "copy-gpu-memory";

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The longest grace for processes that a command leaves behind when it ends by itself.
const LEFTOVERS_GRACE: Duration = Duration::from_secs(2);

pub(crate) fn duration(span: Span) -> Duration {
    Duration::from_millis(span.0.max(0).unsigned_abs())
}

/// This same program, even if its file has been replaced since it started.
pub(crate) fn own_command(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("cede").arg(subcommand);
    command
}

pub fn supervise(directory: &Path) -> io::Result<()> {
    let run = RunDirectory(directory.into());
    let launch = run.launch()?;
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let mut first = own_command(BECOME);
    first.arg(directory);
    let lifeline = if launch.is_foreground {
        let Some((lifeline, [input, output, errors])) =
            Lifeline::await_caller(&run, &launch.caller)?
        else {
            return run.record_exit(never_began(&run));
        };
        first.stdin(input).stdout(output).stderr(errors);
        Some(lifeline)
    } else {
        // `stopping` tells this input from the one that a shell gives to commands in the background.
        let input = File::options().read(true).write(true).open("/dev/null")?;
        first.stdin(input).process_group(0);
        None
    };
    let main = Process(first.spawn()?.id().cast_signed());
    // The caller sees the end of the output only once the supervisor's copies are closed too.
    drop(first);
    let exit = see_through(&run, &launch, main, lifeline.as_ref());
    // A server that finds the exit at its start does not wait for the run, and so would leave this.
    launch.cgroup.iter().for_each(Cgroup::remove);
    run.record_exit(exit)?;
    lifeline.iter().for_each(|lifeline| lifeline.tell(exit));
    Ok(())
}

/// The exit of a run in the foreground that was stopped before its caller came, or whose caller never did.
fn never_began(run: &RunDirectory) -> Exit {
    Exit {
        code: 1,
        stopped: true,
        at: now(),
        graceful: false,
        cut: (!run.is_asked_to_stop()).then_some(Cut::Abandoned),
    }
}

/// Waits until no process of the run is left, and stops them when it must.
fn see_through(
    run: &RunDirectory,
    launch: &Launch,
    main: Process,
    lifeline: Option<&Lifeline>,
) -> Exit {
    let (grace, mut freezer) = (duration(launch.grace), Freezer::new(run.clone(), launch));
    let (mut code, mut stopped, mut stopping) = (None, false, None::<Stopping>);
    let (began, mut cut) = (Instant::now(), None);
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                let exited = Process(pid.as_raw_pid());
                if exited == main && code.is_none() {
                    code = status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal));
                    // Whatever ended a paused process, it was not its own work.
                    stopped |= freezer.is_frozen();
                }
                if let Some(stopping) = &mut stopping {
                    stopping.note_exit(exited, status);
                }
                continue;
            }
            Err(rustix::io::Errno::CHILD) => break,
            Ok(None) | Err(_) => {}
        }
        if let Some(stopping) = &mut stopping {
            stopping.go_on();
        } else if code.is_some() {
            freezer.give_up();
            stopping = Some(Stopping::begin(None, grace.min(LEFTOVERS_GRACE)));
            continue;
        } else {
            let ran = began.elapsed().saturating_sub(freezer.time_frozen());
            if launch
                .time_limit
                .is_some_and(|limit| ran >= duration(limit))
            {
                cut = Some(Cut::TimeLimit);
            } else if lifeline.is_some_and(Lifeline::is_cut) {
                cut = Some(Cut::Abandoned);
            }
            if cut.is_some() || run.is_asked_to_stop() || freezer.follow_order().is_err() {
                freezer.give_up();
                let grace = cut.map_or(grace, |_| duration(launch.own_grace));
                (stopped, stopping) = (true, Some(Stopping::begin(Some(main), grace)));
            }
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    // The hang-up of a lost terminal may end the command before the lifeline is looked at.
    if code != Some(0) && !stopped && lifeline.is_some_and(Lifeline::is_cut) {
        cut = Some(Cut::Abandoned);
    }
    let was_killed = code != Some(0)
        && launch
            .cgroup
            .as_ref()
            .is_some_and(Cgroup::has_run_out_of_memory);
    Exit {
        code: code.unwrap_or(1),
        stopped,
        at: now(),
        graceful: stopping.is_some_and(|stopping| stopping.was_graceful()),
        cut: cut.or(was_killed.then_some(Cut::OutOfMemory)),
    }
}
