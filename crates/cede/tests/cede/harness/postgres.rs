//! A real PostgreSQL server on loopback.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::Signal;
use tempfile::TempDir;

use super::port::Port;
use super::process::{Daemon, command, run, scratch_dir};
use super::wait::wait_until;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    daemon: Daemon,
    port: Port,
    directory: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let (directory, port) = (scratch_dir(), Port::reserve());
        fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
        let program = |name| {
            let mut command = command(name);
            command.current_dir(directory.path()).args(["-D", "data"]);
            if rustix::process::geteuid().is_root() {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        run(
            program("initdb").args([
                "--auth=trust",
                "--username=cede",
                "--no-sync",
                "--encoding=UTF8",
            ]),
            "",
        )
        .success();
        let mut server = program("postgres");
        server.args([
            "-h",
            "127.0.0.1",
            "-k",
            "",
            "-F",
            "-c",
            "shared_buffers=16MB",
            "-p",
            &port.number().to_string(),
        ]);
        let mut postgres = Self {
            daemon: Daemon::start(server, &directory.path().join("postgres.log")),
            port,
            directory,
        };
        postgres.wait_until_ready();
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://cede@{}/postgres", self.port)
    }

    /// Drops every connection.
    pub fn stop(&mut self) {
        if self.daemon.exit_status().is_none() {
            self.daemon.signal(Signal::INT);
            wait_until("PostgreSQL has stopped", || self.daemon.exit_status());
        }
    }

    pub fn restart(&mut self) {
        self.stop();
        self.daemon.restart();
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        wait_until("PostgreSQL is ready", || {
            self.daemon.assert_running();
            fs::read_to_string(self.directory.path().join("data/postmaster.pid"))
                .is_ok_and(|file| file.contains("ready"))
        });
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.stop();
        }
    }
}
