//! The first process of a run, which turns into the user's command.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process;

use crate::runs::RunDirectory;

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
