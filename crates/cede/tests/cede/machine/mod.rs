//! cede on one machine, with real processes.

mod history;
mod paging;
mod processes;
mod scheduling;

use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{
    Daemon, Output, Port, cede_command, run, scratch_dir, wait_until, wait_until_eq,
};

/// A server on virtual GPUs. Its jobs are cancelled when it is dropped.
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
        let (directory, listen) = (scratch_dir(), Port::reserve());
        let data_dir = directory.path().join("data");
        prepare(&data_dir);
        let mut command = cede_command();
        command
            .args([
                "serve",
                "--virtual-gpus",
                &gpus.to_string(),
                "--listen",
                &listen.to_string(),
            ])
            .args(flags)
            .arg("--data-dir")
            .arg(&data_dir);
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

    pub fn with_input(&self, args: &[&str], input: &str) -> Output {
        let mut command = cede_command();
        command
            .args(args)
            .current_dir(self.home())
            .env("CEDE_DATA_DIR", &self.data_dir);
        run(
            command
                .env("PYTHONPATH", crate::repository().join("python"))
                .env("PYTHONDONTWRITEBYTECODE", "1"),
            input,
        )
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
        std::fs::write(
            self.home().join(format!("{}.done", id.replace('/', "-"))),
            "",
        )
        .unwrap();
    }

    pub fn queue(&self) -> Vec<Value> {
        self.cede(&["queue", "-o", "json"])
            .json()
            .as_array()
            .unwrap()
            .clone()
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
