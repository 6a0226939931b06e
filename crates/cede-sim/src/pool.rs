//! The cluster that a trace is replayed on.

use cede_engine::{Dimension, Project};

use crate::Trace;

pub const MAX_NODES: u32 = 100_000;
pub const MAX_GPUS_PER_NODE: u32 = 1024;
/// No pool is larger.
const MAX_QUOTA: u64 = MAX_NODES as u64 * MAX_GPUS_PER_NODE as u64;

/// Equal nodes, and each project's share of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    nodes: u32,
    gpus_per_node: u32,
    quotas: Vec<u64>,
}

impl Pool {
    /// Counts outside 1 to [`MAX_NODES`] and [`MAX_GPUS_PER_NODE`] are brought inside.
    pub fn new(trace: &Trace, nodes: u32, gpus_per_node: u32) -> Self {
        let quota = |project: &Project| project.quota.get(&Dimension::Gpus).copied().unwrap_or(0);
        Self {
            nodes: nodes.clamp(1, MAX_NODES),
            gpus_per_node: gpus_per_node.clamp(1, MAX_GPUS_PER_NODE),
            quotas: trace
                .projects
                .iter()
                .map(|project| quota(project).min(MAX_QUOTA))
                .collect(),
        }
    }

    /// Shrinks the quotas in proportion, rounding down, if they add up to more than the pool.
    #[must_use]
    pub fn with_scaled_quotas(mut self) -> Self {
        let (gpus, promised) = (self.gpus(), self.promised());
        if promised > gpus {
            for quota in &mut self.quotas {
                *quota = *quota * gpus / promised;
            }
        }
        self
    }

    pub fn nodes(&self) -> u32 {
        self.nodes
    }

    pub fn gpus_per_node(&self) -> u32 {
        self.gpus_per_node
    }

    pub fn gpus(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.gpus_per_node)
    }

    /// In the order of [`Trace::projects`].
    pub fn quotas(&self) -> &[u64] {
        &self.quotas
    }

    /// All quotas together.
    pub fn promised(&self) -> u64 {
        self.quotas.iter().sum()
    }
}
