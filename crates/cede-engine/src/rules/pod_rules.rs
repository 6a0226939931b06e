//! Required affinity, anti-affinity and spread, with the meaning that kube-scheduler gives them.

use std::collections::{BTreeMap, BTreeSet};

use super::room::{Horizon, Outlook, Waiter, barring_taint, failed_rule};
use crate::ledger::{NodeState, Seat, Stay};
use crate::model::{PodShape, PodTerm, Spread};

/// A node label and one of its values.
pub type Domain<'a> = (&'a str, &'a str);

fn domain<'a>(term: &'a PodTerm, node: &'a NodeState) -> Option<Domain<'a>> {
    let key = &term.topology_key;
    Some((key, node.spec.labels.get(key)?))
}

/// The rules of one pod, with the pods that they count.
#[derive(Clone)]
pub struct PodRules<'a> {
    pub shape: &'a PodShape,
    /// Domains that it keeps out of, or is kept out of.
    barred: BTreeSet<Domain<'a>>,
    /// Domains with a pod that meets all of its affinity terms.
    attractive: BTreeSet<Domain<'a>>,
    /// Such a pod may be somewhere when this one is bound.
    has_forerunner: bool,
    /// For each spread constraint, the matching pods in each domain.
    spread: Vec<BTreeMap<&'a str, Count>>,
}

/// Pods that are leaving, or that only hold room, may or may not be there when another is bound.
#[derive(Clone, Copy, Default)]
struct Count {
    least: u64,
    most: u64,
}

/// Whether the rules between pods still allow the seats that a waiter holds, with the pods bound in
/// any order at all. Other holds should not count: of two that cannot both start, the first to be
/// ready does.
pub fn allow(waiter: &Waiter, seats: &[Seat], outlook: &Outlook) -> bool {
    let (view, sets) = (waiter.view, &waiter.form.sets);
    let allow_set = |set: usize| {
        let mut rules = PodRules::new(waiter, set, outlook, &[]);
        let is_first = rules.is_first();
        for seat in seats {
            let (other, node) = (&sets[seat.set].shape, view.node(seat.node));
            let pods = seat.pods.into();
            if seat.set == set {
                rules.spread_over(other, node, pods, pods);
            } else {
                rules.attract(other, node);
                rules.spread_over(other, node, pods, 0);
            }
        }
        let mut own = seats.iter().filter(|seat| seat.set == set);
        own.all(|seat| rules.hold_on(view.node(seat.node), is_first, 0))
    };
    !waiter.form.has_pod_rules || (0..sets.len()).all(allow_set)
}

/// Whether a pod's anti-affinity keeps a second of its kind off the node.
pub fn allow_only_one(shape: &PodShape, node: &NodeState) -> bool {
    let mut terms = shape.anti_affinity.iter();
    terms.any(|term| term.picks(shape) && domain(term, node).is_some())
}

impl<'a> PodRules<'a> {
    /// For a pod of one of the waiter's sets, beside the waiter's own pods in `placed`.
    pub fn new(waiter: &Waiter<'a>, set: usize, outlook: &Outlook, placed: &[Seat]) -> Self {
        let (view, shape) = (waiter.view, &waiter.form.sets[set].shape);
        let mut rules = Self {
            shape,
            barred: BTreeSet::new(),
            attractive: BTreeSet::new(),
            has_forerunner: false,
            spread: vec![BTreeMap::new(); shape.spread.len()],
        };
        for node in view.nodes() {
            for (at, constraint) in shape.spread.iter().enumerate() {
                if let Some(domain) = rules.spread_domain(constraint, node) {
                    rules.spread[at].entry(domain).or_default();
                }
            }
            // Only an affinity can select a pod whose form has no rules and so no labels.
            let may_count = |ruled: bool| ruled || !shape.affinity.is_empty();
            for holder in view.holders(node) {
                if may_count(holder.form.has_pod_rules) && !outlook.has_left(holder.work) {
                    let other = &view.work(holder.work).spec.pod_sets[holder.set].shape;
                    let is_there = is_there(holder.stay, holder.service.is_some(), outlook.horizon);
                    rules.count_other(other, node, holder.pods, holder.stay, is_there);
                }
            }
            for one in &node.outside {
                let is_there = is_there(one.stay, true, outlook.horizon);
                rules.count_other(&one.of.pod.shape, node, 1, one.stay, is_there);
            }
        }
        for seat in placed {
            let other = &waiter.form.sets[seat.set].shape;
            rules.count_own(other, view.node(seat.node), seat.pods);
        }
        rules
    }

    fn count_other(
        &mut self,
        other: &'a PodShape,
        node: &'a NodeState,
        pods: u32,
        stay: Stay,
        is_there: bool,
    ) {
        if stay == Stay::Staying {
            self.attract(other, node);
        }
        if !is_there {
            return;
        }
        self.repel(other, node);
        let surely = if stay == Stay::Staying { pods } else { 0 };
        self.spread_over(other, node, surely.into(), pods.into());
        let mut terms = self.shape.affinity.iter();
        let is_in_a_domain = terms.any(|term| domain(term, node).is_some());
        self.has_forerunner |= is_in_a_domain && self.meets_affinity(other);
        // A spread binds only its own pod, so a holder's victims could come straight back and cost
        // it its hold.
        for spread in &other.spread {
            if stay == Stay::Freeing
                && !self.shape.spread.contains(spread)
                && spread.term.picks(self.shape)
            {
                self.barred.extend(domain(&spread.term, node));
            }
        }
    }

    /// Counts in pods of the waiter's own.
    pub fn count_own(&mut self, other: &'a PodShape, node: &'a NodeState, pods: u32) {
        self.repel(other, node);
        self.attract(other, node);
        self.spread_over(other, node, pods.into(), pods.into());
    }

    fn repel(&mut self, other: &'a PodShape, node: &'a NodeState) {
        for (from, to) in [(self.shape, other), (other, self.shape)] {
            let terms = from.anti_affinity.iter().filter(|term| term.picks(to));
            self.barred
                .extend(terms.filter_map(|term| domain(term, node)));
        }
    }

    fn meets_affinity(&self, other: &PodShape) -> bool {
        self.shape.affinity.iter().all(|term| term.picks(other))
    }

    fn attract(&mut self, other: &PodShape, node: &'a NodeState) {
        if self.meets_affinity(other) {
            self.attractive
                .extend(self.affinity_domains(node).into_iter().flatten());
        }
    }

    /// The node's domain under each of the pod's affinity terms.
    pub fn affinity_domains(&self, node: &'a NodeState) -> Vec<Option<Domain<'a>>> {
        let terms = self.shape.affinity.iter();
        terms.map(|term| domain(term, node)).collect()
    }

    fn spread_domain(&self, constraint: &'a Spread, node: &'a NodeState) -> Option<&'a str> {
        let (shape, spec) = (self.shape, &node.spec);
        let has_label = |any: &Spread| domain(&any.term, node).is_some();
        let counts = shape.spread.iter().all(has_label)
            && !(constraint.honour_node_rules && failed_rule(shape, spec).is_some())
            && !(constraint.honour_taints && barring_taint(shape, spec).is_some());
        counts.then_some(domain(&constraint.term, node)?.1)
    }

    fn spread_over(&mut self, other: &PodShape, node: &'a NodeState, least: u64, most: u64) {
        for (at, constraint) in self.shape.spread.iter().enumerate() {
            if constraint.term.picks(other)
                && let Some(domain) = self.spread_domain(constraint, node)
            {
                let count = self.spread[at].entry(domain).or_default();
                (count.least, count.most) = (count.least + least, count.most + most);
            }
        }
    }

    /// The first of a group that has affinity with itself may go anywhere.
    fn is_first(&self) -> bool {
        self.attractive.is_empty() && !self.has_forerunner && self.meets_affinity(self.shape)
    }

    pub fn admits(&self, node: &'a NodeState) -> bool {
        self.hold_on(node, self.is_first(), 1)
    }

    /// Whether the rules hold with `more` of the waiter's pods on the node than are counted.
    fn hold_on(&self, node: &'a NodeState, is_first: bool, more: u64) -> bool {
        let is_attractive =
            |term| domain(term, node).is_some_and(|at| is_first || self.attractive.contains(&at));
        let spreads = |(constraint, counts): (&'a Spread, &BTreeMap<&str, Count>)| {
            let mut least = counts.values().map(|count| count.least).min().unwrap_or(0);
            if counts.len() < constraint.min_domains as usize {
                least = 0;
            }
            let itself = more * u64::from(constraint.term.picks(self.shape));
            domain(&constraint.term, node).is_some_and(|(_, domain)| {
                let here = counts.get(domain).map_or(0, |count| count.most);
                here + itself <= least + u64::from(constraint.max_skew)
            })
        };
        let mut labels = node.spec.labels.iter();
        !labels.any(|(key, value)| self.barred.contains(&(key, value)))
            && self.shape.affinity.iter().all(is_attractive)
            && self.shape.spread.iter().zip(&self.spread).all(spreads)
    }
}

/// Whether a pod may be on its node at that horizon. One that `lasts` is no Job's.
fn is_there(stay: Stay, lasts: bool, horizon: Horizon) -> bool {
    match horizon {
        Horizon::Now => stay != Stay::Starving,
        Horizon::NowIgnoringHolds => stay.runs(),
        Horizon::Later => !matches!(stay, Stay::Starving | Stay::Leaving),
        Horizon::LaterIgnoringHolds => matches!(stay, Stay::Staying | Stay::Stuck),
        Horizon::JobsEnded => lasts && stay.fills_quota(),
        Horizon::Empty => false,
    }
}
