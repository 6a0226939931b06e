//! cede on one machine, with real processes.

mod arrays;
mod bounds;
mod cards;
mod crashes;
mod day;
mod endings;
mod foreground;
mod freezing;
mod history;
mod many;
mod members;
mod moves;
mod notifications;
mod nvidia;
mod paging;
mod parts;
mod processes;
mod queue_pages;
mod scheduling;
mod service;
mod shell;
mod shown_sharing;
mod signals;
mod tenants;
mod terminal;
mod top;
mod tries;
mod usage;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{
    Daemon, Output, Port, cede_command, run, scratch_dir, wait_until, wait_until_eq,
};

/// The path of a file in `programs`.
fn program(name: &str) -> String {
    format!(
        "{}/tests/cede/machine/programs/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

fn state_of(pid: &str) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next()
}

fn is_alive(pid: &str) -> bool {
    state_of(pid).is_some_and(|state| state != 'Z')
}

/// A shell that has just forked waits in the kernel, in state D, for its paused child.
fn is_paused(pid: &str) -> bool {
    matches!(state_of(pid), Some('T' | 'D'))
}

fn signal(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

/// A server, on virtual GPUs unless a test gives it others. Its jobs are cancelled when it is dropped.
pub struct Lab {
    pub daemon: Daemon,
    pub listen: Port,
    pub data_dir: PathBuf,
    directory: TempDir,
}

impl Lab {
    pub fn start(gpus: u32) -> Self {
        Self::with(gpus, &[], |_| ())
    }

    /// `prepare` is given the data directory before the server is.
    pub fn with(gpus: u32, flags: &[&str], prepare: impl FnOnce(&Path)) -> Self {
        Self::serving(|serve, data_dir| {
            prepare(data_dir);
            serve
                .args(["--virtual-gpus", &gpus.to_string()])
                .args(flags);
        })
    }

    /// `predecessor` is given the data directory and the address before the server is.
    pub fn taking_over(gpus: u32, predecessor: impl FnOnce(&Path, &Port)) -> Self {
        Self::listening(|serve, data_dir, listen| {
            predecessor(data_dir, listen);
            serve.args(["--virtual-gpus", &gpus.to_string()]);
        })
    }

    /// `prepare` is given the server's command and its data directory.
    fn serving(prepare: impl FnOnce(&mut Command, &Path)) -> Self {
        Self::listening(|serve, data_dir, _| prepare(serve, data_dir))
    }

    fn listening(prepare: impl FnOnce(&mut Command, &Path, &Port)) -> Self {
        let (directory, listen) = (scratch_dir(), Port::reserve());
        let data_dir = directory.path().join("data");
        let mut command = cede_command();
        command
            .args(["serve", "--listen", &listen.to_string(), "--data-dir"])
            .arg(&data_dir);
        prepare(&mut command, &data_dir, &listen);
        let mut lab = Self {
            daemon: Daemon::start(command, &directory.path().join("cede.log")),
            listen,
            data_dir,
            directory,
        };
        lab.await_server();
        lab
    }

    pub fn await_server(&mut self) {
        wait_until("the server answers", || {
            (
                self.daemon.assert_running(),
                self.cede(&["queue"]).status.success(),
            )
                .1
        });
    }

    /// Where its commands are run.
    pub fn home(&self) -> &Path {
        self.directory.path()
    }

    /// Gives a command the directory and the variables of a client.
    fn as_client(&self, mut command: Command) -> Command {
        command
            .current_dir(self.home())
            .env("CEDE_DATA_DIR", &self.data_dir)
            .env("PYTHONPATH", crate::repository().join("python"))
            .env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    /// The same for a user of this machine, who may then write in the directory. Only root can give
    /// another `uid` than its own.
    fn as_user(&self, uid: u32, command: Command) -> Command {
        let everyones = std::fs::Permissions::from_mode(0o1777);
        std::fs::set_permissions(self.home(), everyones).unwrap();
        let mut command = self.as_client(command);
        command.uid(uid);
        command
    }

    pub fn with_input(&self, args: &[&str], input: &str) -> Output {
        run(self.as_client(cede_command()).args(args), input)
    }

    pub fn cede_as(&self, uid: u32, args: &[&str]) -> Output {
        run(self.as_user(uid, cede_command()).args(args), "")
    }

    /// Runs the words of `line`, and then a shell script as the job's command.
    fn with_script(&self, line: &str, script: &str) -> Output {
        self.cede(&Vec::from_iter(
            line.split_whitespace().chain(["--", "sh", "-c", script]),
        ))
    }

    fn words(&self, line: &str) -> Output {
        self.cede(&Vec::from_iter(line.split_whitespace()))
    }

    /// The lines of a file in the commands' directory, which has none while it is missing.
    fn lines(&self, file: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.home().join(file)).unwrap_or_default();
        text.lines().map(Into::into).collect()
    }

    #[track_caller]
    fn await_reason(&self, name: &str, reason: &str) {
        wait_until_eq("its reason", reason, || self.why(name)["reason"].clone());
    }

    /// Kills the server, and starts another.
    fn restart(&mut self) {
        self.daemon.restart();
        self.await_server();
    }

    pub fn cede(&self, args: &[&str]) -> Output {
        self.with_input(args, "")
    }

    pub fn project(&self, name: &str, spec: &str) {
        self.with_input(
            &["apply", "-f", "-"],
            &format!("apiVersion: cede.dev/v1alpha1\nkind: Project\nmetadata: {{name: {name}}}\nspec: {spec}"),
        )
        .success();
    }

    fn settings(&self, spec: &str) {
        let head = "apiVersion: cede.dev/v1alpha1\nkind: Settings\nmetadata: {name: cede}";
        self.with_input(&["apply", "-f", "-"], &format!("{head}\nspec: {spec}"))
            .success();
    }

    /// Submits a shell script as `project/name`.
    pub fn submit(&self, id: &str, flags: &str, script: &str) {
        let (project, name) = id.split_once('/').unwrap();
        let flags: Vec<_> = flags.split_whitespace().collect();
        self.cede(
            &[
                &["submit", "--project", project, "--name", name],
                &flags[..],
                &["--", "sh", "-c", script],
            ]
            .concat(),
        )
        .success();
    }

    /// A job that runs until it is [`Self::finish`]ed, and then exits with 3.
    pub fn submit_lasting(&self, id: &str, flags: &str) {
        self.submit(
            id,
            flags,
            &format!(
                "echo $$ $CUDA_VISIBLE_DEVICES; until [ -e {}.done ]; do sleep 0.05; done; exit 3",
                id.replace('/', "-")
            ),
        );
    }

    pub fn finish(&self, id: &str) {
        self.touch(&format!("{}.done", id.replace('/', "-")));
    }

    fn touch(&self, file: &str) {
        std::fs::write(self.home().join(file), "").unwrap();
    }

    pub fn queue(&self) -> Vec<Value> {
        self.cede(&["queue", "-o", "json"])
            .json()
            .as_array()
            .unwrap()
            .clone()
    }

    fn why(&self, name: &str) -> Value {
        self.cede(&["why", name, "-o", "json"]).json()
    }

    /// Waits until these `project/name` run, and no others.
    #[track_caller]
    pub fn await_running(&self, ids: &[&str]) {
        wait_until_eq("what runs", ids, || {
            let running = self
                .queue()
                .into_iter()
                .filter(|row| !["Waiting", "Suspended"].contains(&row["phase"].as_str().unwrap()));
            running
                .map(|row| row["workload"].as_str().unwrap().replace("/job/", "/"))
                .collect::<Vec<_>>()
        });
    }

    /// Waits until `cede queue` would show this phase for a job.
    #[track_caller]
    fn await_phase(&self, name: &str, phase: &str) {
        wait_until_eq("its phase", phase, || {
            let why = self.why(name);
            why.get("frozen")
                .map_or(why["phase"].clone(), |_| "Frozen".into())
        });
    }

    /// The record of the last preemption, once its one victim has left its cards.
    #[track_caller]
    fn record(&self) -> Value {
        wait_until("a victim is on the record as stopped", || {
            let record = self.cede(&["preemptions", "-o", "json"]).json()[0].clone();
            let is_released = record["victims"][0]["state"] == "Released";
            if is_released { Ok(record) } else { Err(record) }
        })
    }

    /// What that record says became of the victim, beyond being stopped.
    #[track_caller]
    fn fates(&self) -> Vec<String> {
        let record = self.record();
        let fates = record["fates"].as_array().into_iter().flatten();
        fates
            .map(|fate| fate["message"].as_str().unwrap().into())
            .collect()
    }

    /// What the record of the last preemption comes to say after "frozen".
    #[track_caller]
    fn await_lost_freeze(&self) -> String {
        wait_until("the freeze is on the record as lost", || {
            let record = self.cede(&["preemptions", "-o", "json"]).json()[0].clone();
            let message = record["fates"][1]["message"].as_str().map(String::from);
            message.ok_or(record)
        })
    }

    /// Waits until a job has written this many lines.
    #[track_caller]
    pub fn log(&self, id: &str, lines: usize) -> Vec<String> {
        wait_until("it has written", || {
            Some(
                self.cede(&["logs", id])
                    .success()
                    .lines()
                    .map(String::from)
                    .collect::<Vec<_>>(),
            )
            .filter(|log| log.len() >= lines)
        })
    }

    pub fn exit_code(&self, id: &str) -> i32 {
        self.cede(&["wait", id, "--timeout", "2m"])
            .status
            .code()
            .unwrap()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.daemon.kill();
        // Each supervisor ends its own process tree, and then lets go of its lock.
        for run in std::fs::read_dir(self.data_dir.join("runs"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let _ = std::fs::write(run.path().join("stop"), "1");
            let _ = std::fs::File::open(run.path().join("lock")).and_then(|lock| lock.lock());
        }
    }
}
