//! Which nodes take GPU work.

use std::collections::BTreeSet;

use cede_engine::{BadCard, Node, Time, gpus_in};

use crate::cluster::Cluster;

pub fn bad_cards<'a>(cluster: &'a Cluster, node: &'a Node) -> impl Iterator<Item = &'a BadCard> {
    node.bad_cards
        .iter()
        .chain(cluster.bad_cards.get(&node.name).into_iter().flatten())
}

/// Whether a bad card could still be handed out on the node, or its kubelet has just refused a GPU pod.
pub fn is_set_aside(cluster: &Cluster, node: &Node, now: Time) -> bool {
    let bad: BTreeSet<_> = bad_cards(cluster, node).map(|card| &card.id).collect();
    bad.len() as u64 > gpus_in(&node.unhealthy)
        || cluster
            .rejected
            .get(&node.name)
            .is_some_and(|at| now < *at + cluster.settings.set_aside)
}

/// Whether the node is cordoned, not ready or unreachable.
pub fn is_closed(node: &Node) -> bool {
    let mut states = node
        .taints
        .iter()
        .filter_map(|taint| taint.key.strip_prefix("node.kubernetes.io/"));
    states.any(|state| ["unschedulable", "not-ready", "unreachable"].contains(&state))
}
