//! Which nodes a pod may use, and whether a workload plainly fits.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{NODE_NAME, Node, PodShape, Requirement, Slot, gpus_in, model_matches};

use crate::pass::Pass;
use crate::tracked::{Tracked, requested, wanted};
use crate::{health, pod_rules};

/// The source of the first node rule that the node fails.
pub fn failed_rule<'a>(shape: &'a PodShape, node: &Node) -> Option<&'a str> {
    let meets = |needed: &Requirement| {
        let value = if needed.key == NODE_NAME {
            Some(&node.name)
        } else {
            node.labels.get(&needed.key)
        };
        needed.test.passes(value.map(String::as_str))
    };
    let failed = shape
        .node_rules
        .iter()
        .find(|rule| !rule.terms.iter().any(|term| term.iter().all(meets)));
    failed.map(|rule| rule.source.as_str())
}

pub fn tolerates(shape: &PodShape, node: &Node) -> bool {
    node.taints.iter().all(|taint| {
        shape
            .tolerations
            .iter()
            .any(|toleration| toleration.tolerates(taint))
    })
}

/// Why the workload's pod may not be sent to the node, whatever runs there.
pub fn barred<'a>(
    pass: &Pass,
    work: &Tracked,
    shape: &'a PodShape,
    node: &Node,
) -> Option<&'a str> {
    let models = &work.spec.declared.gpu_models;
    let accepts = |product: &str| models.iter().any(|model| model_matches(model, product));
    if !models.is_empty()
        && gpus_in(&shape.requests) > 0
        && !node.gpu_model.as_deref().is_some_and(accepts)
    {
        Some("its GPU models")
    } else if gpus_in(&shape.requests) > 0 && health::is_set_aside(pass.cluster, node, pass.now) {
        Some("its unhealthy cards")
    } else if !tolerates(shape, node) {
        Some("a taint")
    } else if work.avoids(&node.name, pass.now) {
        Some("its failed start there")
    } else {
        failed_rule(shape, node)
    }
}

/// Room that is taken to be free although it is not.
pub type GivenBack<'a> = Vec<(&'a Tracked, &'a [Slot])>;

/// Nodes on which first fit places the waiter, using only spare room, its own hold, and what is
/// given back.
///
/// `None` proves nothing: first fit misses some placements, and work with rules between pods is not
/// tried.
pub fn plain_fit<'a>(
    pass: &Pass<'a>,
    work: &'a Tracked,
    given_back: &GivenBack<'a>,
) -> Option<Vec<&'a str>> {
    let cluster = pass.cluster;
    let mut extra: BTreeMap<&str, GivenBack> = BTreeMap::new();
    for (owner, slots) in given_back.iter().copied().chain([(work, work.held())]) {
        for slot in slots {
            extra
                .entry(&slot.node)
                .or_default()
                .push((owner, std::slice::from_ref(slot)));
        }
    }
    let names: BTreeSet<&str> = if work
        .spec
        .pod_sets
        .iter()
        .all(|set| gpus_in(&set.shape.requests) > 0)
    {
        cluster
            .with_spare_gpus
            .iter()
            .map(String::as_str)
            .chain(extra.keys().copied())
            .collect()
    } else {
        cluster.nodes.keys().map(String::as_str).collect()
    };
    let mut domains: BTreeMap<Option<&String>, Vec<&Node>> = BTreeMap::new();
    for node in names.into_iter().filter_map(|name| cluster.nodes.get(name)) {
        let domain = work
            .spec
            .declared
            .topology
            .as_ref()
            .map(|key| node.labels.get(key));
        // Whether the CPU and memory beside reserved GPUs are kept with them is left open.
        let reserved = cluster
            .standing_reservations(pass.now)
            .any(|reserved| reserved.room_on(&node.name) > 0);
        // So is how long before maintenance its nodes cease to take work.
        let booked = cluster
            .standing_maintenance(pass.now)
            .any(|(_, nodes)| nodes.contains(&node.name));
        if domain != Some(None) && !reserved && !booked {
            domains.entry(domain.flatten()).or_default().push(node);
        }
    }
    let free = |node: &str, resource: &str| {
        let back = extra
            .get(node)
            .into_iter()
            .flatten()
            .map(|(owner, slots)| owner.amount_on(slots, node, resource));
        cluster.spare(node, resource) + back.sum::<i128>()
    };
    let nodes = domains
        .values()
        .find_map(|nodes| first_fit(pass, work, nodes, free))?;
    (!nodes.is_empty() && !pod_rules::bear_on(cluster, work)).then_some(nodes)
}

fn first_fit<'a>(
    pass: &Pass,
    work: &Tracked,
    nodes: &[&'a Node],
    free: impl Fn(&str, &str) -> i128,
) -> Option<Vec<&'a str>> {
    let mut placed: Vec<(&str, &PodShape, i128)> = Vec::new();
    for set in &work.spec.pod_sets {
        let mut left = i128::from(work.fewest(set));
        for node in nodes
            .iter()
            .filter(|node| barred(pass, work, &set.shape, node).is_none())
        {
            let holds = |(resource, amount)| {
                let here = placed.iter().filter(|(name, ..)| *name == node.name);
                let taken: i128 = here
                    .map(|(_, shape, pods)| requested(shape, resource) * pods)
                    .sum();
                (free(&node.name, resource) - taken) / amount
            };
            let pods = wanted(&set.shape).map(holds).fold(left, i128::min);
            if pods > 0 {
                placed.push((&node.name, &set.shape, pods));
                left -= pods;
            }
            if left == 0 {
                break;
            }
        }
        if left > 0 {
            return None;
        }
    }
    Some(placed.into_iter().map(|(node, ..)| node).collect())
}
