//! A cluster whose nodes have real kubelets.
//!
//! cede runs outside, with the chart's rights: the API server has no way into a machine to reach a
//! webhook there.

use std::ops::Deref;

use serde_json::{Value, json};

use super::training::Shared;
use super::{World, merged};
use crate::harness::{Cluster, Pods, RealNode, text, wait_until};

/// The nodes go first when it is dropped, so that none of them outlives its lease of the control
/// plane.
pub struct RealWorld {
    pub nodes: Vec<RealNode>,
    world: World,
    pub shared: Shared,
}

impl Deref for RealWorld {
    type Target = World;
    fn deref(&self) -> &World {
        &self.world
    }
}

impl RealWorld {
    /// Nodes `real-1`, `real-2` with these many GPUs, and projects with these quotas of GPUs.
    pub fn on(cluster: Cluster, nodes: &[u32], projects: &[(&str, u32)]) -> Self {
        let world = World::on(cluster, &[], projects, &[&RealNode::advertise_flag()]);
        let shared = Shared::new();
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
