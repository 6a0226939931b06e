//! The first process of a run, which turns into the user's command.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{self, Gid, Uid};

use crate::runs::{Launch, RunDirectory};
use crate::{Caller, Start};

/// An error, with what could not be done.
type Failure = (io::Error, String);

/// Takes on the submitter's identity, directory and shell, and turns into the command. If it cannot,
/// it returns the exit code that a shell would give.
pub fn become_command(directory: &Path) -> (u8, String) {
    let launch = RunDirectory(directory.into()).launch();
    let launch = launch.map_err(|error| (error, "read its launch file".into()));
    let Err((error, what)) = launch.and_then(|launch| attempt(&launch));
    let is_missing = error.kind() == io::ErrorKind::NotFound;
    let code = if is_missing { 127 } else { 126 };
    (
        code,
        cede_api::text::plain(&format!("cede: cannot {what}: {error}")),
    )
}

fn attempt(launch: &Launch) -> Result<Infallible, Failure> {
    // These come first, since they may need the server's rights.
    if let Some(cgroup) = &launch.cgroup {
        match cgroup.enter() {
            Err(error) if cgroup.has_limit() => return Err((error, "limit its memory".into())),
            // Its supervisor tracks it all the same, so this is not worth the job.
            Err(error) => eprintln!("cede: it runs without a cgroup: {error}"),
            Ok(()) => {}
        }
    }
    if let Some(context) = &launch.shell.context {
        context.take_on();
    }
    become_user(&launch.caller)
        .map_err(|error| (error, format!("become user {}", launch.caller.uid)))?;
    heed_all_signals();
    if launch.is_foreground {
        process::setsid().map_err(|error| (error.into(), "begin a session".into()))?;
        // This fails unless the input is a terminal that was made for the job.
        let _ = process::ioctl_tiocsctty(io::stdin());
    }
    std::env::set_current_dir(&launch.directory)
        .map_err(|error| (error, format!("enter {}", launch.directory.display())))?;
    let Some((program, arguments)) = launch.command.split_first() else {
        return Err((
            io::ErrorKind::NotFound.into(),
            "run an empty command".into(),
        ));
    };
    let mut command = Command::new(program);
    if let Some((path, start)) = &launch.log_file {
        let log = open_log(path, start).and_then(|log| Ok((log.try_clone()?, log)));
        let (output, errors) = log.map_err(|error| (error, format!("write {}", path.display())))?;
        command.stdout(output).stderr(errors);
    }
    let raw = launch.shell.raw_environment.iter().cloned();
    command
        .args(arguments)
        .env_clear()
        .envs(raw)
        .envs(&launch.shell.environment);
    Err((command.exec(), format!("run {program}")))
}

fn become_user(Caller { uid, gid, groups }: &Caller) -> io::Result<()> {
    if process::geteuid().is_root() {
        // This process has one thread, so these calls change all of it.
        let groups = Vec::from_iter(groups.iter().map(|gid| Gid::from_raw(*gid)));
        let set_groups = rustix::thread::set_thread_groups(&groups);
        // In a user namespace root may be unable to change its groups, and needs none.
        set_groups.or_else(|error| if *uid == 0 { Ok(()) } else { Err(error) })?;
        rustix::thread::set_thread_gid(Gid::from_raw(*gid))?;
        rustix::thread::set_thread_uid(Uid::from_raw(*uid))?;
    }
    Ok(())
}

/// A server that was started with `&` or `nohup` ignores some signals, and its jobs would too.
#[allow(unsafe_code, reason = "no safe call sets a signal's action")]
fn heed_all_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of this process. The call only fails for the
        // signals that cannot be ignored.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// The file is opened with the user's own rights.
fn open_log(path: &Path, start: &Start) -> io::Result<File> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut log = File::options().create(true).append(true).open(path)?;
    // The last run may have been stopped in the middle of a line.
    let gap = if log.metadata()?.len() > 0 { "\n" } else { "" };
    writeln!(log, "{gap}{start}")?;
    Ok(log)
}
