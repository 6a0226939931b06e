//! One run's directory, through which the server and the run's supervisor speak. Neither needs the
//! other to be alive.
//!
//! The supervisor holds the lock on `lock` for as long as it lives. `stop`, `exit` and `doubted` are
//! made at their full size first, so that a full disk cannot lose them. A supervisor may be of an
//! earlier release than the server: add files, and fields with defaults, and change none.
//!
//! | File | Written by | Holds |
//! | --- | --- | --- |
//! | `launch`, `token` | the server | what to run |
//! | `stop` | the server | whether to stop |
//! | `doubted` | the server | until when an exit is doubted, after a request to save |
//! | `order` | the server | the last order to freeze or to thaw |
//! | `frozen` | the supervisor | the last order to freeze, as it was carried out |
//! | `failure` | either | why the processes were not frozen, or not thawed, or were stopped while frozen |
//! | `caller` | the supervisor | a socket, through which `cede run` hands over its input and output |
//! | `exit` | the supervisor | how the run ended |

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Child;

use cede_engine::{Span, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cgroups::Cgroup;
use crate::freezing::{Freeze, Order};
use crate::machine::private;
use crate::shell::Shell;
use crate::supervisor;
use crate::{Caller, Start};

/// The size of the files that are made ahead.
const RECORD_BYTES: usize = 128;
/// A variable in the environment of every process of a run. It identifies them if their supervisor
/// is killed.
pub const MARK: &str = "CEDE_RUN";

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub command: Vec<String>,
    pub directory: PathBuf,
    #[serde(flatten)]
    pub shell: Shell,
    pub caller: Caller,
    pub grace: Span,
    /// The server's `LD_LIBRARY_PATH`, so that freezing finds the GPU driver that the server found.
    #[serde(default)]
    pub library_path: Option<String>,
    /// The grace of a stop that the supervisor begins itself. The server does not hear of one, and so
    /// cannot cut it short for a waiter.
    #[serde(default)]
    pub own_grace: Span,
    #[serde(default)]
    pub time_limit: Option<Span>,
    /// The file that takes its output, with the start to mark there.
    #[serde(default)]
    pub log_file: Option<(PathBuf, Start)>,
    #[serde(default)]
    pub is_foreground: bool,
    #[serde(default)]
    pub cgroup: Option<Cgroup>,
}

/// What cut a run short, other than the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cut {
    TimeLimit,
    OutOfMemory,
    /// It is in the foreground, and its `cede run` has gone or has asked it to end.
    Abandoned,
}

/// How a run ended. The supervisor writes it once the whole process tree is gone.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Exit {
    pub code: i32,
    /// The run was told to stop before it exited, so its code says nothing.
    pub stopped: bool,
    pub at: Time,
    /// The program took its SIGTERM and exited 0, and nothing had to be killed.
    #[serde(default)]
    pub graceful: bool,
    #[serde(default)]
    pub cut: Option<Cut>,
}

#[derive(Clone, Debug)]
pub struct RunDirectory(pub PathBuf);

impl RunDirectory {
    /// A job has one run at a time, and its directory is removed before the next. A run that thaws
    /// the processes of the last keeps its directory.
    pub fn of(data: &Path, number: i64) -> Self {
        Self(data.join(format!("runs/{number}")))
    }

    pub fn token_path(&self) -> PathBuf {
        self.0.join("token")
    }

    pub fn start(&self, mut launch: Launch, token: &str, log_path: &Path) -> io::Result<Child> {
        self.remove();
        DirBuilder::new().mode(0o711).create(&self.0)?;
        launch
            .shell
            .environment
            .insert(MARK.into(), self.0.display().to_string());
        let files = [
            ("launch", serde_json::to_vec(&launch)?),
            ("stop", b"0".into()),
            ("exit", vec![b' '; RECORD_BYTES]),
            ("doubted", vec![b' '; RECORD_BYTES]),
            ("token", token.into()),
        ];
        for (name, bytes) in files {
            private(&self.0.join(name))?.write_all(&bytes)?;
        }
        // The lock passes to the supervisor with its standard input, so there is no moment when
        // nobody holds it.
        let (lock, log) = (private(&self.0.join("lock"))?, private(log_path)?);
        // A command that opens `/dev/stdout` opens its log anew, as its own user.
        for path in [&self.token_path(), log_path] {
            launch.caller.give(path)?;
        }
        lock.lock()?;
        supervisor::own_command(supervisor::COMMAND)
            .arg(&self.0)
            .env_clear()
            .current_dir("/")
            .stdin(lock)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
    }

    pub fn launch(&self) -> io::Result<Launch> {
        Ok(serde_json::from_slice(&fs::read(self.0.join("launch"))?)?)
    }

    fn overwrite(&self, name: &str, bytes: &[u8]) -> io::Result<File> {
        let mut options = OpenOptions::new();
        // An earlier release's directory lacks some files.
        options.write(true).create(true).mode(0o600);
        let file = options.open(self.0.join(name))?;
        file.write_all_at(bytes, 0).map(|()| file)
    }

    /// Writes into a file that was made ahead, and waits until that is on the disk.
    fn record(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let text = format!("{:RECORD_BYTES$}", serde_json::to_string(value)?);
        self.overwrite(name, text.as_bytes())?.sync_all()
    }

    /// Replaces a file in one step, so that a reader never sees a part of it.
    fn replace(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let draft = self.0.join(format!("{name}.{}", std::process::id()));
        let mut file = private(&draft)?;
        file.set_len(0)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        fs::rename(draft, self.0.join(name))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join(name)).ok()?).ok()
    }

    pub fn ask_to_stop(&self) -> io::Result<()> {
        self.overwrite("stop", b"1").map(drop)
    }

    pub fn is_asked_to_stop(&self) -> bool {
        fs::read(self.0.join("stop")).is_ok_and(|bytes| bytes == b"1")
    }

    pub fn record_exit(&self, exit: Exit) -> io::Result<()> {
        self.record("exit", &exit)
    }

    pub fn exit(&self) -> Option<Exit> {
        self.read("exit")
    }

    pub fn record_doubt(&self, until: Time) -> io::Result<()> {
        self.record("doubted", &until)
    }

    pub fn doubted_until(&self) -> Option<Time> {
        self.read("doubted")
    }

    pub fn give_order(&self, order: &Order) -> io::Result<()> {
        self.replace("order", order)
    }

    pub fn order(&self) -> Option<Order> {
        self.read("order")
    }

    pub fn record_frozen(&self, done: &Freeze) -> io::Result<()> {
        self.replace("frozen", done)
    }

    /// This order as it was carried out, once it has been.
    pub fn frozen_by(&self, order: &Freeze) -> Option<Freeze> {
        self.read("frozen")
            .filter(|done: &Freeze| done.run == order.run)
    }

    /// Whether these processes were frozen in a run before this one.
    pub fn was_frozen_before(&self, run: u32) -> bool {
        self.read("frozen")
            .is_some_and(|done: Freeze| done.run < run)
    }

    pub fn record_failure(&self, why: &str) {
        // Without the file the record gives a vaguer cause, and the stop goes on all the same.
        let _ = self.replace("failure", &why);
    }

    pub fn failure(&self) -> Option<String> {
        self.read("failure")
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
        let cgroup = self.launch().ok().and_then(|launch| launch.cgroup);
        if self.exit().is_none() {
            cgroup.iter().for_each(Cgroup::kill);
            supervisor::kill_marked(&self.0);
        }
        cgroup.iter().for_each(Cgroup::remove);
    }

    /// Kills the run's processes. Its supervisor then records the exit.
    pub fn kill(&self) {
        supervisor::kill_supervised(&self.0);
    }

    pub fn remove(&self) {
        // A directory that cannot be removed makes the job's next start fail, which says so.
        let _ = fs::remove_dir_all(&self.0);
    }
}
