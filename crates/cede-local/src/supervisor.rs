//! The small process that supervises one run, and outlives the server.
//!
//! It adopts every orphan below it, so no process of the run can get away, and it exits only once
//! all are gone.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::runs::{Exit, RunDirectory};

/// The hidden subcommands that call [`supervise`] and [`become_command`].
pub const COMMAND: &str = "supervise";
pub const BECOME: &str = "become";

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The longest grace for processes that a command leaves behind when it ends by itself.
const LEFTOVERS_GRACE: Duration = Duration::from_secs(2);

fn processes() -> impl Iterator<Item = i32> {
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn signal(pids: impl IntoIterator<Item = i32>, signal: Signal) {
    for pid in pids.into_iter().filter_map(Pid::from_raw) {
        // The process may have just gone, which is no failure.
        let _ = process::kill_process(pid, signal);
    }
}

fn descendants() -> Vec<i32> {
    let mut children: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
    for pid in processes() {
        // The name, in brackets, may hold anything. The state and the parent follow it.
        let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let parent = String::from_utf8_lossy(&stat)
            .rsplit_once(')')
            .and_then(|(_, rest)| rest.split_whitespace().nth(1)?.parse().ok());
        if let Some(parent) = parent {
            children.entry(parent).or_default().push(pid);
        }
    }
    let (mut all, mut next) = (
        children
            .remove(&process::getpid().as_raw_pid())
            .unwrap_or_default(),
        0,
    );
    while let Some(pid) = all.get(next) {
        all.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    all
}

/// Kills every process that has this entry in its environment, and returns once none is left.
pub(crate) fn kill_marked(entry: &str) {
    loop {
        let is_marked = |pid: &i32| {
            std::fs::read(format!("/proc/{pid}/environ")).is_ok_and(|all| {
                all.split(|byte| *byte == 0)
                    .any(|one| one == entry.as_bytes())
            })
        };
        let marked: Vec<_> = processes().filter(is_marked).collect();
        if marked.is_empty() {
            return;
        }
        signal(marked, Signal::KILL);
        std::thread::sleep(POLL_INTERVAL);
    }
}

pub fn supervise(directory: &Path) -> io::Result<()> {
    let run = RunDirectory(directory.into());
    let grace = Duration::from_millis(run.launch()?.grace.0.max(0).unsigned_abs());
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let mut command = Command::new("/proc/self/exe");
    let first = command
        .arg0("cede")
        .arg(BECOME)
        .arg(directory)
        .stdin(Stdio::null())
        .process_group(0)
        .spawn()?
        .id();
    let (mut code, mut stopped, mut kill_at) = (None, false, None);
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                if pid.as_raw_pid().unsigned_abs() == first {
                    code = status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal));
                }
                continue;
            }
            Err(rustix::io::Errno::CHILD) => break,
            Ok(None) | Err(_) => {}
        }
        if kill_at.is_none() && (code.is_some() || run.is_asked_to_stop()) {
            stopped = code.is_none();
            kill_at = Some(Instant::now().checked_add(if stopped {
                grace
            } else {
                grace.min(LEFTOVERS_GRACE)
            }));
            signal(descendants(), Signal::TERM);
        }
        if kill_at.flatten().is_some_and(|at| at <= Instant::now()) {
            signal(descendants(), Signal::KILL);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    run.record_exit(Exit {
        code: code.unwrap_or(1),
        stopped,
        at: crate::machine::now(),
    })
}

/// Takes on the submitter's identity, directory and environment, and turns into the command. If it
/// cannot, it returns the exit code that a shell would give.
pub fn become_command(directory: &Path) -> (u8, String) {
    let attempt = || -> Result<std::convert::Infallible, (io::Error, String)> {
        let launch = RunDirectory(directory.into())
            .launch()
            .map_err(|error| (error, "read its launch file".into()))?;
        let crate::Caller { uid, gid, groups } = &launch.caller;
        if process::geteuid().is_root() && *uid != 0 {
            // This process has one thread, so these calls change all of it.
            let groups: Vec<_> = groups
                .iter()
                .map(|gid| process::Gid::from_raw(*gid))
                .collect();
            rustix::thread::set_thread_groups(&groups)
                .and_then(|()| rustix::thread::set_thread_gid(process::Gid::from_raw(*gid)))
                .and_then(|()| rustix::thread::set_thread_uid(process::Uid::from_raw(*uid)))
                .map_err(|error| (error.into(), format!("become user {uid}")))?;
        }
        std::env::set_current_dir(&launch.directory)
            .map_err(|error| (error, format!("enter {}", launch.directory.display())))?;
        let (program, arguments) = launch.command.split_first().ok_or((
            io::ErrorKind::NotFound.into(),
            "run an empty command".into(),
        ))?;
        Err((
            Command::new(program)
                .args(arguments)
                .env_clear()
                .envs(&launch.environment)
                .exec(),
            format!("run {program}"),
        ))
    };
    let Err((error, what)) = attempt();
    (
        if error.kind() == io::ErrorKind::NotFound {
            127
        } else {
            126
        },
        format!("cede: cannot {what}: {error}"),
    )
}
