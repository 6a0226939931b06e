//! Required affinity, anti-affinity and spread, with the meaning that kube-scheduler gives them.

use std::collections::{BTreeMap, BTreeSet};

use super::room::{Horizon, Outlook, Want, barring_taint, failed_rule};
use crate::engine::Engine;
use crate::model::{PodShape, PodTerm, Spread};
use crate::state::entry::{Seat, Seats, Stay};

/// The rules of one pod, with the pods that they count.
pub struct PodRules<'a> {
    engine: &'a Engine,
    set: usize,
    shape: &'a PodShape,
    /// Domains, as label and value, that it keeps out of or is kept out of.
    barred: BTreeSet<(&'a str, &'a str)>,
    /// Domains with a pod that meets all of its affinity terms.
    attractive: BTreeSet<(&'a str, &'a str)>,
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

impl Count {
    const fn of(pods: u32, surely: bool) -> Self {
        Self {
            least: if surely { pods as u64 } else { 0 },
            most: pods as u64,
        }
    }
}

impl Engine {
    /// Whether the rules between pods still allow the seats that a waiter holds. Other holds should
    /// not count: of two that cannot both start, the first to be ready does.
    pub(crate) fn pod_rules_allow(&self, want: &Want, seats: &[Seat], horizon: Horizon) -> bool {
        let outlook = Outlook::at(horizon);
        !want.form.has_pod_rules
            || (0..want.form.sets.len())
                .all(|set| PodRules::new(self, want, set, &outlook, &[]).allow(want, seats))
    }
}

impl<'a> PodRules<'a> {
    pub fn new(
        engine: &'a Engine,
        want: &Want<'a>,
        set: usize,
        outlook: &Outlook,
        placed: &[Seat],
    ) -> Self {
        let shape = &want.form.sets[set].shape;
        let spread = vec![BTreeMap::new(); shape.spread.len()];
        let (barred, attractive) = Default::default();
        let mut rules = Self {
            engine,
            set,
            shape,
            barred,
            attractive,
            has_forerunner: false,
            spread,
        };
        for &index in &engine.nodes.in_order {
            let node = &engine.nodes[index];
            for (constraint, at) in shape.spread.iter().zip(0..) {
                if let Some(domain) = rules.spread_domain(constraint, index) {
                    rules.spread[at].entry(domain).or_default();
                }
            }
            for tenant in node
                .tenants
                .iter()
                .filter(|tenant| outlook.gone.binary_search(&tenant.work).is_err())
            {
                let entry = &engine.entries[tenant.work];
                if let Some(pods) = engine.works[tenant.work].spec.pod_sets.get(tenant.set) {
                    let lasts = entry.service.is_some();
                    rules.count_if_there(
                        &pods.shape,
                        index,
                        tenant.pods,
                        entry.stay,
                        lasts,
                        outlook.horizon,
                    );
                }
            }
            for outsider in node
                .outside
                .iter()
                .filter_map(|key| engine.outside.get(key))
            {
                rules.count_if_there(
                    &outsider.pod.shape,
                    index,
                    1,
                    outsider.stay,
                    true,
                    outlook.horizon,
                );
            }
        }
        for seat in placed {
            rules.count(&want.form.sets[seat.set].shape, seat.node, seat.pods);
        }
        rules
    }

    fn count_if_there(
        &mut self,
        other: &'a PodShape,
        node: usize,
        pods: u32,
        stay: Stay,
        lasts: bool,
        at: Horizon,
    ) {
        let repels = match at {
            Horizon::Now => stay != Stay::Starving,
            Horizon::Present => stay.runs(),
            Horizon::Later => !matches!(stay, Stay::Starving | Stay::Leaving),
            Horizon::Unheld => matches!(stay, Stay::Staying | Stay::Stuck),
            Horizon::JobsEnded => lasts && stay.counts(),
            Horizon::Empty => false,
        };
        if repels {
            self.repel(other, node);
            self.spread_over(other, node, Count::of(pods, stay == Stay::Staying));
            if stay == Stay::Freeing {
                self.keep_spread_of(other, node);
            }
            self.has_forerunner |= self.meets_affinity(other) && self.is_in_a_domain(node);
        }
        if stay == Stay::Staying {
            self.attract(other, node);
        }
    }

    fn count(&mut self, other: &'a PodShape, node: usize, pods: u32) {
        self.repel(other, node);
        self.attract(other, node);
        self.spread_over(other, node, Count::of(pods, true));
    }

    fn is_in_a_domain(&self, node: usize) -> bool {
        self.shape
            .affinity
            .iter()
            .any(|term| self.domain(term, node).is_some())
    }

    fn domain(&self, term: &'a PodTerm, node: usize) -> Option<(&'a str, &'a str)> {
        Some((
            &term.topology_key,
            self.engine.nodes[node]
                .spec
                .labels
                .get(&term.topology_key)?,
        ))
    }

    fn repel(&mut self, other: &'a PodShape, node: usize) {
        for (from, to) in [(self.shape, other), (other, self.shape)] {
            for term in from
                .anti_affinity
                .iter()
                .filter(|term| term.selects(&to.namespace, &to.labels))
            {
                self.barred.extend(self.domain(term, node));
            }
        }
    }

    /// A spread binds only its own pod, so a holder's victims could come straight back and cost it
    /// its hold.
    fn keep_spread_of(&mut self, holder: &'a PodShape, node: usize) {
        let shape = self.shape;
        for spread in holder
            .spread
            .iter()
            .filter(|spread| !shape.spread.contains(spread))
        {
            let domain = self.domain(&spread.term, node);
            self.barred
                .extend(domain.filter(|_| spread.term.selects(&shape.namespace, &shape.labels)));
        }
    }

    fn meets_affinity(&self, other: &PodShape) -> bool {
        self.shape
            .affinity
            .iter()
            .all(|term| term.selects(&other.namespace, &other.labels))
    }

    fn attract(&mut self, other: &PodShape, node: usize) {
        for term in self
            .shape
            .affinity
            .iter()
            .filter(|_| self.meets_affinity(other))
            .collect::<Vec<_>>()
        {
            self.attractive.extend(self.domain(term, node));
        }
    }

    fn spread_domain(&self, constraint: &'a Spread, node: usize) -> Option<&'a str> {
        let spec = &self.engine.nodes[node].spec;
        let counts = self
            .shape
            .spread
            .iter()
            .all(|any| spec.labels.contains_key(&any.term.topology_key))
            && !(constraint.honour_node_rules && failed_rule(self.shape, spec).is_some())
            && !(constraint.honour_taints && barring_taint(self.shape, spec).is_some());
        self.domain(&constraint.term, node)
            .filter(|_| counts)
            .map(|(_, value)| value)
    }

    fn spread_over(&mut self, other: &PodShape, node: usize, pods: Count) {
        for (at, constraint) in self.shape.spread.iter().enumerate() {
            let domain = self.spread_domain(constraint, node);
            if let Some(domain) =
                domain.filter(|_| constraint.term.selects(&other.namespace, &other.labels))
            {
                let count = self.spread[at].entry(domain).or_default();
                *count = Count {
                    least: count.least + pods.least,
                    most: count.most + pods.most,
                };
            }
        }
    }

    /// The first of a group that has affinity with itself may go anywhere.
    fn is_first(&self) -> bool {
        self.attractive.is_empty() && !self.has_forerunner && self.meets_affinity(self.shape)
    }

    fn admits(&self, node: usize) -> bool {
        self.hold_on(node, self.is_first(), 1)
    }

    /// With `more` of its own pods on the node than are counted.
    fn hold_on(&self, node: usize, is_first: bool, more: u64) -> bool {
        let (labels, shape) = (&self.engine.nodes[node].spec.labels, self.shape);
        let attracted = |term| {
            self.domain(term, node)
                .is_some_and(|at| is_first || self.attractive.contains(&at))
        };
        let spreads = |(constraint, counts): (&'a Spread, &BTreeMap<&str, Count>)| {
            let enough_domains = counts.len() >= constraint.min_domains as usize;
            let least = counts
                .values()
                .map(|count| count.least)
                .min()
                .filter(|_| enough_domains)
                .unwrap_or(0);
            let itself = more * u64::from(constraint.term.selects(&shape.namespace, &shape.labels));
            self.domain(&constraint.term, node)
                .is_some_and(|(_, domain)| {
                    counts.get(domain).map_or(0, |count| count.most) + itself
                        <= least + u64::from(constraint.max_skew)
                })
        };
        !labels
            .iter()
            .any(|(key, value)| self.barred.contains(&(key, value)))
            && shape.affinity.iter().all(attracted)
            && shape.spread.iter().zip(&self.spread).all(spreads)
    }

    /// A test that these seats pass if their pods can be bound in any order at all.
    fn allow(mut self, want: &Want, seats: &[Seat]) -> bool {
        let is_first = self.is_first();
        for seat in seats {
            let other = &want.form.sets[seat.set].shape;
            if seat.set == self.set {
                self.spread_over(other, seat.node, Count::of(seat.pods, true));
            } else {
                self.attract(other, seat.node);
                self.spread_over(
                    other,
                    seat.node,
                    Count {
                        least: seat.pods.into(),
                        most: 0,
                    },
                );
            }
        }
        seats
            .iter()
            .filter(|seat| seat.set == self.set)
            .all(|seat| self.hold_on(seat.node, is_first, 0))
    }

    /// Places pods one by one, each on the first of `fitting` that its rules admit.
    pub fn place(&self, count: u32, fitting: &[(usize, u32)], seats: &mut Seats) -> Option<()> {
        // Where the first pod chooses the domain for the rest, each domain gets a try.
        let mut tried = BTreeSet::new();
        let domain = |node| {
            self.shape
                .affinity
                .iter()
                .map(|term| self.domain(term, node))
                .collect::<Vec<_>>()
        };
        let mut firsts = (0..fitting.len())
            .filter(|at| self.admits(fitting[*at].0) && tried.insert(domain(fitting[*at].0)));
        let placed = firsts.find_map(|first| self.place_from(first, count, fitting))?;
        seats.extend(placed);
        Some(())
    }

    fn place_from(&self, first: usize, count: u32, fitting: &[(usize, u32)]) -> Option<Seats> {
        let (barred, attractive, spread) = (
            self.barred.clone(),
            self.attractive.clone(),
            self.spread.clone(),
        );
        let mut rules = Self {
            barred,
            attractive,
            spread,
            ..*self
        };
        let mut pods = vec![0; fitting.len()];
        for placed in 0..count {
            let open = |at: &usize| pods[*at] < fitting[*at].1 && rules.admits(fitting[*at].0);
            let at = if placed == 0 {
                first
            } else {
                (0..fitting.len()).find(open)?
            };
            pods[at] += 1;
            rules.count(self.shape, fitting[at].0, 1);
        }
        let seats = fitting.iter().zip(pods).map(|((node, _), pods)| Seat {
            set: self.set,
            node: *node,
            pods,
        });
        Some(seats.filter(|seat| seat.pods > 0).collect())
    }
}
