//! The small process that supervises one run, and outlives the server.
//!
//! It adopts every orphan below it, so no process of the run can get away, and it exits only once
//! all are gone.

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
use std::time::Duration;

use cede_engine::Span;
use rustix::process::{self, WaitOptions};

use crate::runs::{Exit, RunDirectory};
pub use command::become_command;
pub use copier::copy_gpu_memory;
use freezer::Freezer;
use processes::Process;
pub(crate) use processes::kill_marked;
use stopping::Stopping;

/// The hidden subcommands that call [`supervise`], [`become_command`] and [`copy_gpu_memory`].
pub const COMMAND: &str = "supervise";
pub const BECOME: &str = "become";
pub const COPY: &str = "copy-gpu-memory";

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The longest grace for processes that a command leaves behind when it ends by itself.
const LEFTOVERS_GRACE: Duration = Duration::from_secs(2);

fn duration(span: Span) -> Duration {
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
    let grace = duration(launch.grace);
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    // `stopping` tells this input from the one that a shell gives to commands in the background.
    let input = File::options().read(true).write(true).open("/dev/null")?;
    let main = own_command(BECOME)
        .arg(directory)
        .stdin(input)
        .process_group(0)
        .spawn()?
        .id();
    let main = Process(main.cast_signed());
    let mut freezer = Freezer::new(run.clone(), launch.library_path);
    let (mut code, mut stopped, mut stopping) = (None, false, None::<Stopping>);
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
        } else if run.is_asked_to_stop() || freezer.follow_order().is_err() {
            freezer.give_up();
            (stopped, stopping) = (true, Some(Stopping::begin(Some(main), grace)));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    run.record_exit(Exit {
        code: code.unwrap_or(1),
        stopped,
        at: crate::machine::now(),
        graceful: stopping.is_some_and(|stopping| stopping.was_graceful()),
    })
}
