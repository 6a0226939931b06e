//! An empty database of either kind, which lasts as long as its test.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use cede_history::{Error, History};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use sqlx::{AnyConnection, Connection};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Database {
    url: String,
    /// `None` for SQLite.
    server: Option<Child>,
    directory: TempDir,
}

impl Database {
    pub fn sqlite() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("history.db");
        Self {
            url: format!("sqlite://{}?mode=rwc", file.display()),
            server: None,
            directory,
        }
    }

    pub fn postgres() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
        let created = program("initdb", directory.path())
            .args(["--auth=trust", "--username=cede"])
            .args(["--no-sync", "--encoding=UTF8"])
            .output()
            .expect("PostgreSQL is on the PATH; run the tests with `cargo xtask test`");
        assert!(created.status.success(), "{created:?}");
        let mut database = Self {
            url: String::new(),
            server: None,
            directory,
        };
        // Another process may take the port between its choice and the server's start.
        let started = (0..3).any(|_| database.start_server());
        let log = fs::read_to_string(database.directory.path().join("log")).unwrap();
        assert!(started, "PostgreSQL did not start:\n{log}");
        database
    }

    /// False if the server exits before it is ready.
    fn start_server(&mut self) -> bool {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        let (port, directory) = (address.unwrap().port(), self.directory.path());
        self.url = format!("postgres://cede@127.0.0.1:{port}/postgres");
        let server = program("postgres", directory)
            .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""])
            .args(["-F", "-c", "shared_buffers=16MB"])
            .stderr(File::create(directory.join("log")).unwrap())
            .spawn();
        let server = self.server.insert(server.unwrap());
        let deadline = Instant::now() + PATIENCE;
        while server.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(directory.join("data/postmaster.pid"));
            if status.is_ok_and(|status| status.contains("ready")) {
                return true;
            }
            assert!(Instant::now() < deadline, "PostgreSQL is not ready");
            std::thread::sleep(POLL_INTERVAL);
        }
        false
    }

    pub fn is_postgres(&self) -> bool {
        self.server.is_some()
    }

    pub async fn try_open(&self) -> Result<History, Error> {
        if self.is_postgres() {
            History::connect(&self.url).await
        } else {
            History::open(self.directory.path()).await
        }
    }

    pub async fn open(&self) -> History {
        self.try_open().await.unwrap()
    }

    /// A connection that does not go through [`History`].
    pub async fn direct(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        AnyConnection::connect(&self.url).await.unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server
            && matches!(server.try_wait(), Ok(None))
        {
            // Unlike a kill, this also ends its workers and frees its shared memory.
            let _ = kill_process(Pid::from_child(server), Signal::QUIT);
            let _ = server.wait();
        }
    }
}

fn program(name: &str, directory: &Path) -> Command {
    let mut command = Command::new(name);
    command.current_dir(directory).args(["-D", "data"]);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
