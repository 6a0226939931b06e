//! Which nodes take GPU work, and which are lost.

use std::collections::BTreeSet;

use cede_engine::{BadCard, Node, Taint, Time};

use crate::cards::CARD;
use crate::cluster::Cluster;
use crate::tracked::Tracked;

pub fn bad_cards<'a>(cluster: &'a Cluster, node: &'a Node) -> impl Iterator<Item = &'a BadCard> {
    node.bad_cards
        .iter()
        .chain(cluster.bad_cards.get(&node.name).into_iter().flatten())
}

pub fn holds_a_failed_card(cluster: &Cluster, work: &Tracked, node: &str) -> bool {
    let node = cluster.nodes.get(node);
    let mut cards = node.into_iter().flat_map(|node| bad_cards(cluster, node));
    cards.any(|card| card.failed && card.holder.as_ref() == Some(work.id()))
}

pub fn is_lost(cluster: &Cluster, node: &str, now: Time) -> bool {
    let silence = cluster.silent_since.get(node).zip(cluster.lost_after);
    silence.is_some_and(|(since, after)| now >= *since + after)
}

/// Whether the node is gone, is silent or has a bad card.
pub fn ails(cluster: &Cluster, name: &str) -> bool {
    let node = cluster.nodes.get(name);
    node.is_none_or(|node| bad_cards(cluster, node).next().is_some())
        || cluster.silent_since.contains_key(name)
}

/// Whether a bad card could still be handed out on the node, or its kubelet has just refused a GPU pod.
pub fn is_set_aside(cluster: &Cluster, node: &Node, now: Time) -> bool {
    let bad: BTreeSet<_> = bad_cards(cluster, node).map(|card| &card.id).collect();
    let cards = &cluster.nodes[&node.name].outfit.cards;
    let taken_out = node.unhealthy.iter().filter_map(|(resource, count)| {
        let (card, count) = (cards.get(resource)?, u128::from(*count));
        let is_replica_of_card = card.is_shared && card.profile.is_empty();
        Some(if is_replica_of_card {
            (count * card.share).div_ceil(CARD)
        } else {
            count
        })
    });
    bad.len() as u128 > taken_out.sum()
        || cluster
            .rejected
            .get(&node.name)
            .is_some_and(|at| now < *at + cluster.settings.set_aside)
}

/// Whether the node is cordoned, not ready or unreachable.
pub fn is_closed(node: &Node) -> bool {
    node.taints.iter().any(closes)
}

pub fn closes(taint: &Taint) -> bool {
    let state = taint.key.strip_prefix("node.kubernetes.io/");
    matches!(state, Some("unschedulable" | "not-ready" | "unreachable"))
}
