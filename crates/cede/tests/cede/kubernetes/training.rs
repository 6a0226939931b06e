//! The example's training program, as a workload for real nodes.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Job, RealNode, scratch_dir, wait_until};

/// The steps of every training run.
const STEPS: u32 = 2000;

/// How fast a training run that starts from now on goes.
#[derive(Clone, Copy)]
pub enum Pace {
    /// It would take longer than any test waits.
    Slow,
    /// It takes ten seconds, so that its kubelet is sure to see it running.
    Brisk,
    Fast,
}

/// Storage that every node has, for programs, checkpoints and logs.
pub struct Shared(TempDir);

impl Shared {
    pub fn new() -> Self {
        let shared = Self(scratch_dir());
        for (from, to) in [
            ("python/cede.py", "cede.py"),
            ("examples/train.py", "train.py"),
        ] {
            fs::copy(crate::repository().join(from), shared.path().join(to)).unwrap();
        }
        shared
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn set_pace(&self, name: &str, pace: Pace) {
        let step_seconds = match pace {
            Pace::Slow => "1",
            Pace::Brisk => "0.005",
            Pace::Fast => "0",
        };
        fs::write(self.path().join(format!("{name}.pace")), step_seconds).unwrap();
    }

    /// A file that pods have written, or nothing if they have not.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path().join(file)).unwrap_or_default()
    }

    /// Waits until the training program has started this many times, and returns the step at which
    /// it last did.
    #[track_caller]
    pub fn await_start(&self, name: &str, times: usize) -> u64 {
        let steps = wait_until(&format!("{name} has started {times} times"), || {
            let log = self.read(&format!("{name}.log"));
            let steps = lines_after(&log, "starting at step ");
            if steps.len() >= times {
                Ok(steps)
            } else {
                Err(log)
            }
        });
        assert_eq!(
            steps.len(),
            times,
            "{name} started too often, at the steps {steps:?}"
        );
        steps[times - 1].parse().unwrap()
    }

    /// The step in the training program's checkpoint.
    #[track_caller]
    pub fn saved_step(&self, name: &str) -> u64 {
        let state: Value =
            serde_json::from_str(&self.read(&format!("{name}.json"))).expect("a checkpoint");
        state["step"].as_u64().unwrap()
    }

    /// Waits until the training program has finished, and returns the digest of its weights.
    #[track_caller]
    pub fn await_weights(&self, name: &str) -> String {
        wait_until(&format!("{name} has finished"), || {
            let log = self.read(&format!("{name}.log"));
            lines_after(&log, "weights ").pop().ok_or(log)
        })
    }
}

/// The rest of each whole line that starts with `start`.
fn lines_after(log: &str, start: &str) -> Vec<String> {
    let whole_lines = log
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'));
    whole_lines
        .filter_map(|line| line.strip_prefix(start))
        .map(String::from)
        .collect()
}

/// The spec of a pod that runs a shell script on one GPU, with the shared directory and the node's
/// Python.
pub fn running_script(script: &str) -> Value {
    json!({
        "restartPolicy": "Never",
        // As a container's first process, a program without a handler ignores SIGTERM and uses up all of this.
        "terminationGracePeriodSeconds": 2,
        "containers": [{
            "name": "main",
            "image": RealNode::IMAGE,
            "command": ["sh", "-c", script],
            "workingDir": RealNode::SHARED,
            "resources": {"limits": {"amd.com/gpu": 1}},
            "volumeMounts": [
                {"name": "shared", "mountPath": RealNode::SHARED},
                {"name": "python", "mountPath": "/usr", "readOnly": true},
            ],
        }],
        "volumes": [
            {"name": "shared", "hostPath": {"path": RealNode::SHARED}},
            {"name": "python", "hostPath": {"path": "/usr"}},
        ],
    })
}

/// The spec of a pod that runs `examples/train.py`, with its files named after `name`.
pub fn training(name: &str) -> Value {
    let train =
        format!("python3 -B train.py {name}.json --steps {STEPS} --step-seconds `cat {name}.pace`");
    running_script(&format!(
        "exec >>{name}.log 2>&1; echo cards $VIRTUAL_GPUS; exec {train}"
    ))
}

/// The Job `namespace/name`, which trains on one GPU and saves when it is asked to.
pub fn training_job(id: &str) -> Job {
    let name = id.split_once('/').unwrap().1;
    Job::new(id)
        .pod_spec(training(name))
        .annotation("cede.dev/checkpoint-time", "0s")
}
