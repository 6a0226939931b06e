//! One run's directory, through which the server and the run's supervisor speak. Neither needs the
//! other to be alive.
//!
//! The supervisor holds the lock on `lock` for as long as it lives. The files that are written
//! later are made at their full size first, so that a full disk cannot lose a request to stop or an
//! exit code.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use cede_engine::{Span, Time};
use serde::{Deserialize, Serialize};

use crate::Caller;
use crate::machine::private;
use crate::supervisor;

const EXIT_BYTES: usize = 128;
/// A variable in the environment of every process of a run. It identifies them if their supervisor
/// is killed.
pub const MARK: &str = "CEDE_RUN";

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<String>,
    pub directory: PathBuf,
    pub environment: BTreeMap<String, String>,
    pub caller: Caller,
    pub grace: Span,
}

/// How a run ended. The supervisor writes it once the whole process tree is gone.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Exit {
    pub code: i32,
    /// The run was told to stop before it exited, so its code says nothing.
    pub stopped: bool,
    pub at: Time,
}

#[derive(Clone, Debug)]
pub struct RunDirectory(pub PathBuf);

impl RunDirectory {
    /// A job has one run at a time, and its directory is removed before the next.
    pub fn of(data: &Path, number: i64) -> Self {
        Self(data.join(format!("runs/{number}")))
    }

    pub fn token_path(&self) -> PathBuf {
        self.0.join("token")
    }

    pub fn start(&self, mut launch: Launch, token: &str, log: &Path) -> io::Result<Child> {
        self.remove();
        DirBuilder::new().mode(0o711).create(&self.0)?;
        launch
            .environment
            .insert(MARK.into(), self.0.display().to_string());
        let files = [
            ("launch", serde_json::to_vec(&launch)?),
            ("stop", b"0".into()),
            ("exit", vec![b' '; EXIT_BYTES]),
            ("token", token.into()),
        ];
        for (name, bytes) in files {
            private(&self.0.join(name))?.write_all(&bytes)?;
        }
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(
                self.token_path(),
                Some(launch.caller.uid),
                Some(launch.caller.gid),
            )?;
        }
        // The lock passes to the supervisor with its standard input, so there is no moment when
        // nobody holds it.
        let (lock, log) = (private(&self.0.join("lock"))?, private(log)?);
        lock.lock()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("cede")
            .arg(supervisor::COMMAND)
            .arg(&self.0)
            .env_clear()
            .current_dir("/");
        command
            .stdin(lock)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
    }

    pub fn launch(&self) -> io::Result<Launch> {
        Ok(serde_json::from_slice(&fs::read(self.0.join("launch"))?)?)
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<File> {
        let file = OpenOptions::new().write(true).open(self.0.join(name))?;
        file.write_all_at(bytes, 0).map(|()| file)
    }

    pub fn ask_to_stop(&self) -> io::Result<()> {
        self.overwrite("stop", b"1").map(drop)
    }

    pub fn is_asked_to_stop(&self) -> bool {
        fs::read(self.0.join("stop")).is_ok_and(|bytes| bytes == b"1")
    }

    pub fn record_exit(&self, exit: Exit) -> io::Result<()> {
        self.overwrite("exit", &serde_json::to_vec(&exit)?)?
            .sync_all()
    }

    pub fn exit(&self) -> Option<Exit> {
        serde_json::from_slice(&fs::read(self.0.join("exit")).ok()?).ok()
    }

    pub fn is_supervised(&self) -> bool {
        File::open(self.0.join("lock"))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    /// Blocks until the supervisor is gone, and until nothing is left of a run whose supervisor was
    /// killed.
    pub fn wait(&self) {
        if let Ok(lock) = File::open(self.0.join("lock")) {
            while lock
                .lock_shared()
                .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
            {}
        }
        if self.exit().is_none() {
            supervisor::kill_marked(&format!("{MARK}={}", self.0.display()));
        }
    }

    pub fn remove(&self) {
        // A directory that cannot be removed makes the job's next start fail, which says so.
        let _ = fs::remove_dir_all(&self.0);
    }
}
