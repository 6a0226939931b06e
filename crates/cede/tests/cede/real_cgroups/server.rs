//! A one-machine server in the [`Guest`], on two virtual GPUs.

use std::thread;

use crate::harness::Guest;
use crate::harness::{Output, wait_until};

pub const ROOT: &str = "/sys/fs/cgroup";

/// Who starts a server, and how.
#[derive(Clone, Copy)]
pub struct Setup {
    pub user: &'static str,
    /// The cgroup that it is started in, beneath [`ROOT`].
    pub cgroup: &'static str,
    pub flags: &'static str,
}

impl Setup {
    fn as_user(self, script: &str) -> String {
        let Self { user, .. } = self;
        let script = shell_words::quote(script);
        format!("env CEDE_DATA_DIR=/work/{user} su {user} -c {script}")
    }

    /// The script that turns into the server.
    pub fn script(self) -> String {
        let Self { cgroup, flags, .. } = self;
        let serve = format!("exec cede serve --virtual-gpus 2 --listen 127.0.0.1:7420 {flags}");
        format!(
            "mkdir -p {ROOT}/{cgroup}; echo 0 >{ROOT}/{cgroup}/cgroup.procs; exec {}",
            self.as_user(&serve)
        )
    }
}

/// It is killed when dropped, and its log is shown if the test is failing.
pub struct Server<'a> {
    pub guest: &'a mut Guest,
    setup: Setup,
    pid: String,
}

impl<'a> Server<'a> {
    pub fn start(guest: &'a mut Guest, setup: Setup) -> Self {
        let pid = String::new();
        let mut server = Self { guest, setup, pid };
        server.start_again();
        server
    }

    pub fn start_again(&mut self) {
        let start = format!(
            "exec 3>/node/server.log; ({}) >&3 2>&3 & printf $!",
            self.setup.script()
        );
        self.pid = self.guest.sh(&start).success();
        // Each try of a client costs much under emulation, and a look at the log nothing.
        wait_until("the server listens", || self.log().contains("serving at"));
        self.guest.until(&self.setup.as_user("cede queue"));
    }

    pub fn kill(&mut self) {
        self.guest.sh(&format!("kill -9 {}", self.pid)).success();
        self.guest.until(&format!("[ ! -e /proc/{} ]", self.pid));
    }

    pub fn log(&self) -> String {
        self.guest.read("server.log")
    }

    /// Runs a script as the server's user.
    #[track_caller]
    pub fn sh(&mut self, script: &str) -> Output {
        self.guest.sh(&self.setup.as_user(script))
    }

    #[track_caller]
    pub fn submit(&mut self, name: &str, flags: &str, script: &str) {
        let script = shell_words::quote(script);
        let submit = format!("cede submit --name {name} {flags} -- sh -c {script}");
        self.sh(&submit).success();
    }

    /// Waits for a job's end, and returns its exit code and the kind of its outcome.
    #[track_caller]
    pub fn end_of(&mut self, name: &str) -> (i32, String) {
        let waited = self.sh(&format!("cede wait {name} -o json"));
        let job: serde_json::Value =
            serde_json::from_str(&waited.stdout).unwrap_or_else(|_| panic!("{waited:?}"));
        let kind = job["outcome"]["kind"].as_str();
        let kind = kind.unwrap_or_else(|| panic!("{job}"));
        (waited.status.code().unwrap(), kind.into())
    }

    /// Waits until a job has written a line into a file, and returns all that is there.
    #[track_caller]
    pub fn await_file(&mut self, name: &str) -> String {
        self.guest.until(&format!("grep . {name}"))
    }

    /// The cgroups beneath this one.
    pub fn cgroups_in(&mut self, cgroup: &str) -> Vec<String> {
        let find = format!("cd {ROOT}; find {cgroup} -mindepth 1 -type d");
        let found = self.guest.sh(&find).success();
        found.lines().map(Into::into).collect()
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the server's log ----\n{}", self.log());
        } else {
            self.kill();
        }
    }
}
