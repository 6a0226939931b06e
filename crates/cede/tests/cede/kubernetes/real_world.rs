//! A cluster whose nodes have real kubelets, and the example's training program as a workload for
//! it.
//!
//! cede runs outside, with the chart's rights: the API server has no way into a machine to reach a
//! webhook there.

use std::fs;
use std::ops::Deref;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{World, merged};
use crate::harness::{Cluster, Job, Pods, RealNode, scratch_dir, text, wait_until};

/// The steps of every training run.
const STEPS: u32 = 2000;

/// The nodes go first when it is dropped, so that none of them outlives its lease of the control
/// plane.
pub struct RealWorld {
    pub nodes: Vec<RealNode>,
    world: World,
    /// Storage that every node has, for programs, checkpoints and logs.
    shared: TempDir,
}

impl Deref for RealWorld {
    type Target = World;
    fn deref(&self) -> &World {
        &self.world
    }
}

/// How fast a training run that starts from now on goes.
#[derive(Clone, Copy)]
pub enum Pace {
    /// It would take longer than any test waits.
    Slow,
    Fast,
}

impl RealWorld {
    /// Nodes `real-1`, `real-2` with these many GPUs, and projects with these quotas of GPUs.
    pub fn on(cluster: Cluster, nodes: &[u32], projects: &[(&str, u32)]) -> Self {
        let world = World::on(cluster, &[], projects, &[&RealNode::advertise_flag()]);
        let shared = scratch_dir();
        for (from, to) in [
            ("python/cede.py", "cede.py"),
            ("examples/train.py", "train.py"),
        ] {
            fs::copy(crate::repository().join(from), shared.path().join(to)).unwrap();
        }
        let boot = |(gpus, number): (&u32, usize)| {
            RealNode::boot(number, *gpus, &world, &world.server, shared.path())
        };
        let mut nodes: Vec<RealNode> = nodes.iter().zip(1..).map(boot).collect();
        for node in &mut nodes {
            node.wait_until_ready(&world);
        }
        let world = Self {
            nodes,
            world,
            shared,
        };
        world.set(json!({}));
        world
    }

    /// Puts Settings in force, with time enough for an emulated machine to save.
    pub fn set(&self, spec: Value) {
        self.world.set(merged(spec, json!({"saveMargin": "5m"})));
    }

    pub fn set_pace(&self, name: &str, pace: Pace) {
        let step_seconds = match pace {
            Pace::Slow => "1",
            Pace::Fast => "0",
        };
        fs::write(
            self.shared.path().join(format!("{name}.pace")),
            step_seconds,
        )
        .unwrap();
    }

    /// A file that pods have written, or nothing if they have not.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.shared.path().join(file)).unwrap_or_default()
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

    /// Waits until one of these pods runs, and returns its node.
    #[track_caller]
    pub fn await_node(&self, pods: &Pods) -> String {
        let pod = wait_until(&format!("one of {pods:?} runs"), || {
            self.running(pods).pop()
        });
        text(&pod["spec"]["nodeName"]).into()
    }

    /// Waits until the Job is complete, and asserts that it counted no failure on the way.
    #[track_caller]
    pub fn await_completion(&self, job: &str) {
        wait_until(&format!("Job {job} is complete"), || {
            let status = &self.get("job", job)["status"];
            assert!(
                status["failed"].is_null(),
                "Job {job} counted a failure: {status:#}"
            );
            self.has_condition("job", job, "Complete")
        });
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
