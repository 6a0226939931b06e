//! An emulated machine with no network, which runs the scripts that it is handed through a shared
//! directory.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use tempfile::TempDir;

use super::super::process::{Daemon, Output};
use super::super::wait::wait_until;
use super::qemu;

/// The machine is switched off when this is dropped.
pub struct Guest {
    machine: Daemon,
    /// `/node` in the machine.
    pub(super) directory: TempDir,
}

impl Guest {
    /// Switches the machine on, and does not wait for it. It runs `directory`'s `boot.sh`, which can
    /// mount `shared` and must come to run `/node/scripts.sh`.
    pub fn boot(directory: TempDir, shared: &Path, qemu_flags: &[&str]) -> Self {
        fs::write(
            directory.path().join("scripts.sh"),
            include_str!("scripts.sh"),
        )
        .unwrap();
        let mut qemu = qemu::command(directory.path(), shared);
        qemu.args(qemu_flags);
        let machine = Daemon::start(qemu, &directory.path().join("console.log"));
        Self { machine, directory }
    }

    /// A file in `/node`, which is empty while it is missing.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap_or_default()
    }

    /// Runs a script as root, up to the first command that fails.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> Output {
        let file = |name: &str| self.directory.path().join(name);
        let read = |name: &str| fs::read_to_string(file(name));
        fs::write(file("draft"), script).unwrap();
        fs::rename(file("draft"), file("script")).unwrap();
        let code: i32 = wait_until(&format!("`{script}` has ended"), || {
            self.machine.assert_running();
            read("code").ok()?.strip_suffix('\n')?.parse().ok()
        });
        fs::remove_file(file("code")).unwrap();
        Output {
            command: script.into(),
            status: ExitStatus::from_raw(code << 8),
            stdout: read("stdout").unwrap(),
            stderr: read("stderr").unwrap(),
        }
    }

    /// Runs a script until it succeeds, and returns what it then prints.
    #[track_caller]
    pub fn until(&mut self, script: &str) -> String {
        wait_until(&format!("`{script}` succeeds"), || {
            let output = self.sh(script);
            if output.status.success() {
                Ok(output.stdout.trim_end().to_owned())
            } else {
                Err(output)
            }
        })
    }
}
