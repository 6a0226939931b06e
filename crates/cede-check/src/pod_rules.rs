//! Affinity, anti-affinity and spread between pods.

use std::collections::BTreeMap;

use cede_engine::{Node, PodShape, PodTerm, Slot, Spread};

use crate::cluster::Cluster;
use crate::placement::{failed_rule, tolerates};
use crate::state::State;
use crate::tracked::{Tracked, stop_of};
use crate::violation::{Findings, Rule};

/// Like pods on one node.
#[derive(Clone, Copy)]
struct Pods<'a> {
    shape: &'a PodShape,
    node: &'a Node,
    count: u32,
    terminating: bool,
}

fn selects(term: &PodTerm, shape: &PodShape) -> bool {
    term.selects(&shape.namespace, &shape.labels)
}

fn together(term: &PodTerm, one: &Node, other: &Node) -> bool {
    one.labels
        .get(&term.topology_key)
        .is_some_and(|value| other.labels.get(&term.topology_key) == Some(value))
}

fn has_rules(shape: &PodShape) -> bool {
    !(shape.affinity.is_empty() && shape.anti_affinity.is_empty() && shape.spread.is_empty())
}

/// Whether any rule between pods, its own or another's, limits where the workload goes.
pub fn bear_on(cluster: &Cluster, work: &Tracked) -> bool {
    let own = || work.spec.pod_sets.iter().map(|set| &set.shape);
    let placed = cluster
        .placed()
        .flat_map(|other| &other.spec.pod_sets)
        .map(|set| &set.shape);
    let holding = cluster
        .in_flux()
        .filter(|other| other.standing.hold.is_some())
        .flat_map(|one| &one.spec.pod_sets);
    let spreading = holding
        .flat_map(|set| &set.shape.spread)
        .map(|spread| &spread.term);
    let repelling = placed
        .chain(cluster.outside.values().map(|pod| &pod.shape))
        .flat_map(|s| &s.anti_affinity);
    let mut repelling = repelling.chain(spreading);
    own().any(has_rules) || repelling.any(|term| own().any(|shape| selects(term, shape)))
}

/// Tests the workload's new pods against those that are there, and against each other.
pub fn check(state: &State, work: &Tracked, slots: &[Slot], found: &mut Findings) {
    if !bear_on(state.cluster, work) {
        return;
    }
    let mut all = pods_in(state.cluster, work, slots);
    let new = all.len();
    all.extend(present(state.cluster));
    for (index, Pods { shape, node, .. }) in all[..new].iter().copied().enumerate() {
        let mut others = all.clone();
        others[index].count -= 1;
        others.retain(|pods| pods.count > 0);
        if others.iter().any(|other| repel(shape, node, other)) {
            found.add(
                Rule::Affinity,
                work.id(),
                format!("breaks an anti-affinity rule on {}", node.name),
            );
        }
        if !attracted(shape, node, &others) {
            found.add(
                Rule::Affinity,
                work.id(),
                format!("lacks the pods that it must be near on {}", node.name),
            );
        }
        if !shape
            .spread
            .iter()
            .all(|spread| spread_holds(state.cluster, spread, shape, node, &all))
        {
            found.add(
                Rule::Spread,
                work.id(),
                format!("exceeds its maxSkew on {}", node.name),
            );
        }
    }
}

fn pods_in<'a>(cluster: &'a Cluster, work: &'a Tracked, slots: &'a [Slot]) -> Vec<Pods<'a>> {
    let pods = work.shaped(slots).filter_map(|(slot, shape)| {
        Some(Pods {
            shape,
            node: cluster.nodes.get(&slot.node)?,
            count: slot.pods,
            terminating: stop_of(&work.standing).is_some(),
        })
    });
    pods.filter(|pods| pods.count > 0).collect()
}

fn present(cluster: &Cluster) -> impl Iterator<Item = Pods<'_>> {
    let outside = cluster.outside.values().filter_map(|pod| {
        Some(Pods {
            shape: &pod.shape,
            node: cluster.nodes.get(&pod.node)?,
            count: 1,
            terminating: pod.gone_by.is_some(),
        })
    });
    let placed = cluster.placed();
    placed
        .flat_map(|work| pods_in(cluster, work, &work.occupied))
        .chain(outside)
}

fn repel(shape: &PodShape, node: &Node, other: &Pods) -> bool {
    let forbids = |from: &PodShape, to: &PodShape| {
        from.anti_affinity
            .iter()
            .any(|term| selects(term, to) && together(term, node, other.node))
    };
    forbids(shape, other.shape) || forbids(other.shape, shape)
}

/// As in Kubernetes, the first of a group of pods that attract each other may go anywhere.
fn attracted(shape: &PodShape, node: &Node, others: &[Pods]) -> bool {
    let matches_all = |other: &PodShape| shape.affinity.iter().all(|term| selects(term, other));
    let near = |term| {
        others
            .iter()
            .any(|other| selects(term, other.shape) && together(term, node, other.node))
    };
    let in_a_domain = |node: &Node| {
        shape
            .affinity
            .iter()
            .all(|term| node.labels.contains_key(&term.topology_key))
    };
    let first = matches_all(shape)
        && !others
            .iter()
            .any(|other| matches_all(other.shape) && in_a_domain(other.node));
    in_a_domain(node) && (first || shape.affinity.iter().all(near))
}

/// Counts only grow while a gang is placed, so what held for its last pod in a domain still holds
/// at the end.
fn spread_holds(
    cluster: &Cluster,
    spread: &Spread,
    shape: &PodShape,
    node: &Node,
    all: &[Pods],
) -> bool {
    let key = &spread.term.topology_key;
    let counts_in = |node: &Node| {
        (!spread.honour_node_rules || failed_rule(shape, node).is_none())
            && (!spread.honour_taints || tolerates(shape, node))
            && shape
                .spread
                .iter()
                .all(|spread| node.labels.contains_key(&spread.term.topology_key))
    };
    let domains = cluster
        .nodes
        .values()
        .filter(|node| counts_in(node))
        .filter_map(|node| node.labels.get(key));
    let mut counts: BTreeMap<&String, u64> = domains.map(|domain| (domain, 0)).collect();
    for pods in all.iter().filter(|pods| {
        !pods.terminating && counts_in(pods.node) && selects(&spread.term, pods.shape)
    }) {
        *counts.entry(&pods.node.labels[key]).or_default() += u64::from(pods.count);
    }
    let enough_domains = counts.len() as u64 >= u64::from(spread.min_domains);
    let least = match counts.values().min() {
        Some(least) if enough_domains => *least,
        _ => 0,
    };
    let here = node.labels.get(key).and_then(|domain| counts.get(domain));
    here.is_some_and(|here| here - least <= u64::from(spread.max_skew))
}
