//! Which nodes a pod may use, what room they have for it, and whether a workload plainly fits.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{
    HoldKind, NODE_NAME, Node, OutsidePod, PodShape, Requirement, Slot, gpus_in, is_gpu,
};

use crate::cards::{CARD, Host, Outfit, gpus_of_pod};
use crate::reserved::Reserved;
use crate::state::{Gone, State, Stay};
use crate::tiers::is_fixed;
use crate::tracked::{Tracked, wanted};
use crate::violation::Rule;
use crate::waiter::Waiter;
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

pub fn accepts_model(work: &Tracked, outfit: &Outfit) -> bool {
    let models = &work.spec.declared.gpu_models;
    models.is_empty() || models.iter().any(|model| outfit.is_of_model(model))
}

/// Why the workload's pod may not be sent to the node, whatever runs there.
pub fn barred<'a>(
    state: &State,
    work: &Tracked,
    shape: &'a PodShape,
    node: &Host,
) -> Option<&'a str> {
    if gpus_in(&shape.requests) > 0 && !accepts_model(work, &node.outfit) {
        Some("its GPU models")
    } else if gpus_in(&shape.requests) > 0 && health::is_set_aside(state.cluster, node, state.now) {
        Some("its unhealthy cards")
    } else if health::is_lost(state.cluster, &node.name, state.now) {
        Some("its silence")
    } else if !tolerates(shape, node) {
        Some("a taint")
    } else if work.avoids(&node.name, state.now) {
        Some("its failed start there")
    } else {
        failed_rule(shape, node)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Now,
    /// Once all that is leaving has left.
    Later,
}

/// The room that the nodes have for one waiter. Its own hold is never in its way.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub state: &'a State<'a>,
    pub waiter: &'a Waiter<'a>,
    pub when: When,
    pub gone: &'a Gone<'a>,
}

const NOBODY: &Gone = &Gone::new();

impl<'a> Room<'a> {
    pub const fn new(state: &'a State<'a>, waiter: &'a Waiter<'a>, when: When) -> Self {
        Self {
            state,
            waiter,
            when,
            gone: NOBODY,
        }
    }

    pub const fn without(self, gone: &'a Gone<'a>) -> Self {
        Self { gone, ..self }
    }

    /// What a workload has of the room, as far as this waiter goes.
    fn stay(&self, work: &Tracked) -> Stay {
        match self.state.stay(work) {
            _ if self.gone.contains(work.id()) => Stay::Nowhere,
            Stay::Leaving if self.when == When::Later => Stay::Nowhere,
            Stay::Holds(_) if work.id() == self.waiter.work.id() => Stay::Nowhere,
            Stay::Holds(HoldKind::Starving) if !self.waiter.yields => Stay::Nowhere,
            stay => stay,
        }
    }

    /// What is left of a node's resource beside pods, then beside holds, and then beside
    /// reservations, each with the rule that taking more would break.
    fn left(&self, node: &str, resource: &str) -> [(Rule, i128); 3] {
        let cluster = self.state.cluster;
        let is_there = |pod: &OutsidePod| {
            self.when == When::Now || pod.gone_by.is_none_or(|gone| gone <= self.state.now)
        };
        let mut beside_pods = cluster.left(node, resource, is_there, |_| 0);
        let mut held = 0;
        for work in cluster.on_node(node) {
            match self.stay(work) {
                Stay::Nowhere => {}
                Stay::Holds(_) => held += work.amount_on(work.held(), node, resource),
                _ => beside_pods -= work.amount_on(&work.occupied, node, resource),
            }
        }
        let mut beside_all = beside_pods - held;
        if is_gpu(resource) {
            let host = cluster.nodes.get(node);
            let share = host.map_or(CARD, |host| host.outfit.share(resource)).max(1) as i128;
            let unreserved = (beside_all * share - self.reserved(node)).min(self.clearable(node));
            beside_all = unreserved.div_euclid(share);
        }
        let too_little = match self.when {
            When::Now => Rule::Overbooked,
            When::Later => Rule::MakesRoom,
        };
        [
            (too_little, beside_pods),
            (Rule::HeldRoom, beside_pods - held),
            (Rule::Reservation, beside_all),
        ]
    }

    pub fn free(&self, node: &str, resource: &str) -> i128 {
        let [.., (_, free)] = self.left(node, resource);
        free
    }

    /// The unused GPUs on a node of the reservations that keep the waiter out. A reservation does
    /// so once the waiter, or work that a newcomer would join there, could not leave in time.
    fn reserved(&self, node: &str) -> i128 {
        let (state, waiter) = (self.state, self.waiter.work);
        let is_there = |work: &Tracked| {
            let stay = self.stay(work);
            stay.counts() || self.when == When::Now && stay.runs()
        };
        let stays = |work: &Tracked| self.stay(work) == Stay::Staying;
        let mut closed = Vec::new();
        for reserved in state.cluster.standing_reservations(state.now) {
            if reserved.room_on(node) == 0 || reserved.admits(waiter) {
                continue;
            }
            let is_late = |work: &Tracked| {
                state.stay(work).counts()
                    && work.gpus_on(state.cluster, node) > 0
                    && !reserved.admits(work)
                    && state.is_due(&reserved.spec, work)
            };
            let is_new = waiter.hold(HoldKind::Freeing).is_none();
            if state.is_due(&reserved.spec, waiter)
                || is_new && state.cluster.on_node(node).any(is_late)
            {
                closed.push(reserved);
            }
        }
        let unused = |counts: &dyn Fn(&Tracked) -> bool| -> i128 {
            let of = |one: &&Reserved| {
                one.unused_on(state.cluster, node, |work| one.admits(work) && counts(work))
            };
            closed.iter().map(of).sum()
        };
        // What leaves or only holds room goes back once, to whichever reservation.
        let passing = state.cluster.on_node(node).filter(|work| {
            is_there(work) && !stays(work) && closed.iter().any(|one| one.admits(work))
        });
        let passing: i128 = passing.map(|work| work.gpus_on(state.cluster, node)).sum();
        unused(&is_there).max(unused(&stays) - passing)
    }

    /// The most GPUs that the waiter may have on a node, so that its reservations can be cleared.
    fn clearable(&self, node: &str) -> i128 {
        let (cluster, waiter) = (self.state.cluster, self.waiter.work);
        let standing = cluster.standing_reservations(self.state.now);
        let others: Vec<_> = standing
            .filter(|reserved| reserved.room_on(node) > 0 && !reserved.admits(waiter))
            .collect();
        if waiter.preemptible() && !waiter.spec.guest || others.is_empty() {
            return i128::MAX;
        }
        let outside = cluster.outside.values().filter(|pod| {
            pod.node == node && pod.gone_by.is_none_or(|gone| gone <= self.state.now)
        });
        let outfit = cluster.outfit_of(node);
        let outside: i128 = outside.map(|pod| gpus_of_pod(&pod.shape, outfit)).sum();
        let fixed = others.iter().map(|reserved| {
            let there = cluster.on_node(node).filter(|work| {
                self.stay(work).counts() && is_fixed(cluster, work) && !reserved.admits(work)
            });
            there.map(|work| work.gpus_on(cluster, node)).sum()
        });
        let booked: i128 = others.iter().map(|reserved| reserved.room_on(node)).sum();
        cluster.gpus_of(node) - outside - fixed.max().unwrap_or(0) - booked
    }

    /// Each node and resource that has too little for these slots, with the rule that it breaks.
    pub fn lacks<'s>(&self, slots: &'s [Slot]) -> Vec<(Rule, &'s str, &'s str)>
    where
        'a: 's,
    {
        let (work, mut lacks) = (self.waiter.work, Vec::new());
        for (slot, shape) in work.shaped(slots) {
            for (resource, _) in wanted(shape) {
                let needed = work.amount_on(slots, &slot.node, resource);
                let mut left = self.left(&slot.node, resource).into_iter();
                if let Some((rule, _)) = left.find(|(_, left)| *left < needed) {
                    lacks.push((rule, slot.node.as_str(), resource));
                }
            }
        }
        lacks
    }

    fn allows(&self, shape: &PodShape, node: &Host) -> bool {
        let outfits = &self.waiter.outfits;
        let card_suits = |(resource, _): (&str, i128)| {
            let card = node.gpu_memory.get(resource).copied();
            card.is_none_or(|card| u128::from(card) <= self.waiter.largest_card)
        };
        barred(self.state, self.waiter.work, shape, node).is_none()
            && self.state.kept_off(self.waiter.work, &node.name).is_none()
            && wanted(shape).all(card_suits)
            && (outfits.is_empty()
                || outfits.contains(&&node.outfit)
                || gpus_in(&shape.requests) == 0)
    }

    /// Whether the waiter could have these very slots, rules between pods aside.
    pub fn holds(&self, slots: &[Slot]) -> bool {
        let mut pods = self.waiter.work.shaped(slots);
        pods.all(|(slot, shape)| {
            let node = self.state.cluster.nodes.get(&slot.node);
            node.is_some_and(|node| self.allows(shape, node))
        }) && self.lacks(slots).is_empty()
    }

    /// Where first fit places the waiter.
    ///
    /// `None` proves nothing: first fit misses some placements, and work with rules between pods is
    /// not tried.
    pub fn plain_fit(&self) -> Option<Vec<Slot>> {
        let (cluster, work) = (self.state.cluster, self.waiter.work);
        let vacated = self.gone.iter().flat_map(|id| &cluster.work[*id].occupied);
        let names: BTreeSet<&String> = roomy_nodes(self.state, work)
            .chain(vacated.map(|slot| &slot.node))
            .collect();
        let mut domains: BTreeMap<Option<&String>, Vec<&Host>> = BTreeMap::new();
        for node in names.into_iter().filter_map(|name| cluster.nodes.get(name)) {
            let topology = work.spec.declared.topology.as_ref();
            let domain = topology.map(|key| node.labels.get(key));
            if domain != Some(None) {
                domains.entry(domain.flatten()).or_default().push(node);
            }
        }
        let slots = domains.values().find_map(|nodes| self.first_fit(nodes))?;
        if slots.is_empty() || pod_rules::bear_on(cluster, work) {
            return None;
        }
        Some(slots)
    }

    fn first_fit(&self, nodes: &[&Host]) -> Option<Vec<Slot>> {
        let (work, mut slots) = (self.waiter.work, Vec::new());
        for (index, set) in work.spec.pod_sets.iter().enumerate() {
            let (mut left, mut nodes) = (work.fewest(set), nodes.iter());
            while left > 0 {
                let node = nodes.find(|node| self.allows(&set.shape, node))?;
                let mut pods = left;
                for (resource, amount) in wanted(&set.shape) {
                    let taken = work.amount_on(&slots, &node.name, resource);
                    let fit = (self.free(&node.name, resource) - taken) / amount;
                    pods = fit.clamp(0, pods.into()) as u32;
                }
                if pods > 0 {
                    let (set, node) = (index, node.name.clone());
                    slots.push(Slot { set, node, pods });
                    left -= pods;
                }
            }
        }
        Some(slots)
    }
}

/// The fewest GPU devices that any of the workload's pods asks for.
pub fn smallest_pod(work: &Tracked) -> i128 {
    let sets = work.spec.pod_sets.iter();
    let gpus = sets.map(|set| gpus_in(&set.shape.requests));
    gpus.min().unwrap_or(0).into()
}

/// The nodes with enough vacant GPUs for one of the workload's pods.
pub fn roomy_nodes<'a>(
    state: &State<'a>,
    work: &Tracked,
) -> Box<dyn Iterator<Item = &'a String> + 'a> {
    let (cluster, least) = (state.cluster, smallest_pod(work));
    if least == 0 {
        return Box::new(cluster.nodes.keys());
    }
    let vacant = cluster.vacant_gpus.iter();
    Box::new(
        vacant
            .filter(move |(_, gpus)| **gpus >= least)
            .map(|(node, _)| node),
    )
}
