//! What is left of each node's resources.

use cede_engine::{OutsidePod, is_host_port};

use super::Cluster;
use crate::tracked::{Tracked, requested};

impl Cluster {
    /// What is left of a node's resource after the outside pods that `stays` accepts, and what
    /// `takes` says of each workload there. Below 0, the node is overbooked.
    pub fn left(
        &self,
        node: &str,
        resource: &str,
        stays: impl Fn(&OutsidePod) -> bool,
        takes: impl Fn(&Tracked) -> i128,
    ) -> i128 {
        let allocatable = match self.nodes.get(node) {
            Some(_) if is_host_port(resource) => 1,
            Some(node) => node
                .allocatable
                .get(resource)
                .copied()
                .map_or(0, i128::from),
            None => 0,
        };
        let outside = self
            .outside
            .values()
            .filter(|pod| pod.node == node && stays(pod));
        allocatable
            - outside
                .map(|pod| requested(&pod.shape, resource))
                .sum::<i128>()
            - self.on_node(node).map(takes).sum::<i128>()
    }

    pub fn gpus_of(&self, node: &str) -> i128 {
        let node = self.nodes.get(node);
        node.map_or(0, |node| node.gpus() as i128)
    }

    /// What no pod occupies of a node's resource.
    pub fn vacant(&self, node: &str, resource: &str) -> i128 {
        let takes = |work: &Tracked| work.amount_on(&work.occupied, node, resource);
        self.left(node, resource, |_| true, takes)
    }
}
