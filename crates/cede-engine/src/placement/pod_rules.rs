//! Required affinity, anti-affinity and spread, with the meaning that kube-scheduler gives them.

use std::collections::{BTreeMap, BTreeSet};

use super::room::{Horizon, Outlook, Want, barring_taint, failed_rule};
use crate::engine::Engine;
use crate::model::{PodShape, PodTerm, Spread};
use crate::state::ledger::{Seat, Seats, Stay};

/// The rules of one pod, with the pods that they count.
pub struct PodRules<'a> {
    engine: &'a Engine,
    set: usize,
    shape: &'a PodShape,
    /// Domains, as label and value, that it keeps out of or is kept out of.
    barred: BTreeSet<(&'a str, &'a str)>,
    /// Domains with a pod that meets all of its affinity terms.
    attractive: BTreeSet<(&'a str, &'a str)>,
    /// For each spread constraint, the matching pods in each domain.
    spread: Vec<BTreeMap<&'a str, u64>>,
}

impl<'a> PodRules<'a> {
    pub fn new(engine: &'a Engine, want: &Want<'a>, set: usize, outlook: &Outlook, placed: &[Seat]) -> Self {
        let shape = &want.form.sets[set].shape;
        let spread = vec![BTreeMap::new(); shape.spread.len()];
        let mut rules = Self { engine, set, shape, barred: BTreeSet::new(), attractive: BTreeSet::new(), spread };
        for &index in &engine.nodes.in_order {
            let node = &engine.nodes[index];
            for (constraint, at) in shape.spread.iter().zip(0..) {
                if let Some(domain) = rules.spread_domain(constraint, index) {
                    rules.spread[at].entry(domain).or_default();
                }
            }
            for tenant in node.tenants.iter().filter(|tenant| outlook.gone.binary_search(&tenant.work).is_err()) {
                let entry = &engine.entries[tenant.work];
                if let Some(pods) = engine.works[tenant.work].spec.pod_sets.get(tenant.set) {
                    let lasts = entry.service.is_some();
                    rules.count_if_there(&pods.shape, index, tenant.pods, entry.stay, lasts, outlook.horizon);
                }
            }
            for outsider in node.outside.iter().filter_map(|key| engine.outside.get(key)) {
                rules.count_if_there(&outsider.pod.shape, index, 1, outsider.stay, true, outlook.horizon);
            }
        }
        for seat in placed {
            rules.count(&want.form.sets[seat.set].shape, seat.node, seat.pods);
        }
        rules
    }

    fn count_if_there(&mut self, other: &'a PodShape, node: usize, pods: u32, stay: Stay, lasts: bool, at: Horizon) {
        let repels = match at {
            Horizon::Now => stay != Stay::Starving,
            Horizon::Later => !matches!(stay, Stay::Starving | Stay::Leaving),
            Horizon::Unheld => matches!(stay, Stay::Staying | Stay::Stuck),
            Horizon::JobsEnded => lasts && stay.counts(),
            Horizon::Empty => false,
        };
        if repels {
            self.repel(other, node);
            self.spread_over(other, node, pods);
        }

        if stay == Stay::Staying {
            self.attract(other, node);
        }
    }

    fn count(&mut self, other: &'a PodShape, node: usize, pods: u32) {
        self.repel(other, node);
        self.attract(other, node);
        self.spread_over(other, node, pods);
    }

    fn domain(&self, term: &'a PodTerm, node: usize) -> Option<(&'a str, &'a str)> {
        Some((&term.topology_key, self.engine.nodes[node].spec.labels.get(&term.topology_key)?))
    }

    fn repel(&mut self, other: &'a PodShape, node: usize) {
        for (from, to) in [(self.shape, other), (other, self.shape)] {
            for term in from.anti_affinity.iter().filter(|term| term.selects(&to.namespace, &to.labels)) {
                self.barred.extend(self.domain(term, node));
            }
        }
    }

    fn meets_affinity(&self, other: &PodShape) -> bool {
        self.shape.affinity.iter().all(|term| term.selects(&other.namespace, &other.labels))
    }

    fn attract(&mut self, other: &PodShape, node: usize) {
        for term in self.shape.affinity.iter().filter(|_| self.meets_affinity(other)).collect::<Vec<_>>() {
            self.attractive.extend(self.domain(term, node));
        }
    }

    fn spread_domain(&self, constraint: &'a Spread, node: usize) -> Option<&'a str> {
        let spec = &self.engine.nodes[node].spec;
        let counts = self.shape.spread.iter().all(|any| spec.labels.contains_key(&any.term.topology_key))
            && !(constraint.honour_node_rules && failed_rule(self.shape, spec).is_some())
            && !(constraint.honour_taints && barring_taint(self.shape, spec).is_some());
        self.domain(&constraint.term, node).filter(|_| counts).map(|(_, value)| value)
    }

    fn spread_over(&mut self, other: &PodShape, node: usize, pods: u32) {
        for (at, constraint) in self.shape.spread.iter().enumerate() {
            let domain = self.spread_domain(constraint, node);
            if let Some(domain) = domain.filter(|_| constraint.term.selects(&other.namespace, &other.labels)) {
                *self.spread[at].entry(domain).or_default() += u64::from(pods);
            }
        }
    }

    fn admits(&self, node: usize) -> bool {
        let (labels, shape) = (&self.engine.nodes[node].spec.labels, self.shape);
        // The first of a group that has affinity with itself may go anywhere.
        let is_first = self.attractive.is_empty() && self.meets_affinity(shape);
        let attracted = |term| self.domain(term, node).is_some_and(|at| is_first || self.attractive.contains(&at));
        let spreads = |(constraint, counts): (&'a Spread, &BTreeMap<&str, u64>)| {
            let enough_domains = counts.len() >= constraint.min_domains as usize;
            let least = counts.values().copied().min().filter(|_| enough_domains).unwrap_or(0);
            let itself = u64::from(constraint.term.selects(&shape.namespace, &shape.labels));
            self.domain(&constraint.term, node).is_some_and(|(_, domain)| {
                counts.get(domain).copied().unwrap_or(0) + itself <= least + u64::from(constraint.max_skew)
            })
        };
        !labels.iter().any(|(key, value)| self.barred.contains(&(key, value)))
            && shape.affinity.iter().all(attracted)
            && shape.spread.iter().zip(&self.spread).all(spreads)
    }

    /// Places pods one by one, each on the first of `fitting` that its rules admit.
    pub fn place(&self, count: u32, fitting: &[(usize, u32)], seats: &mut Seats) -> Option<()> {
        // Where the first pod chooses the domain for the rest, each domain gets a try.
        let mut tried = BTreeSet::new();
        let domain = |node| self.shape.affinity.iter().map(|term| self.domain(term, node)).collect::<Vec<_>>();
        let mut firsts =
            (0..fitting.len()).filter(|at| self.admits(fitting[*at].0) && tried.insert(domain(fitting[*at].0)));
        let placed = firsts.find_map(|first| self.place_from(first, count, fitting))?;
        seats.extend(placed);
        Some(())
    }

    fn place_from(&self, first: usize, count: u32, fitting: &[(usize, u32)]) -> Option<Seats> {
        let (barred, attractive, spread) = (self.barred.clone(), self.attractive.clone(), self.spread.clone());
        let mut rules = Self { barred, attractive, spread, ..*self };
        let mut pods = vec![0; fitting.len()];
        for placed in 0..count {
            let open = |at: &usize| pods[*at] < fitting[*at].1 && rules.admits(fitting[*at].0);
            let at = if placed == 0 { first } else { (0..fitting.len()).find(open)? };
            pods[at] += 1;
            rules.count(self.shape, fitting[at].0, 1);
        }
        let seats = fitting.iter().zip(pods).map(|((node, _), pods)| Seat { set: self.set, node: *node, pods });
        Some(seats.filter(|seat| seat.pods > 0).collect())
    }
}
