//! Which nodes a workload gets: filter, then rank.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::ledger::{NodeState, Seat, Seats};
use crate::rules::packing;
use crate::rules::pod_rules::PodRules;
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::world::Amount;

/// How many nodes with room are ranked beyond those needed, when they come tightest first from the
/// index of free GPUs.
const RANKED_BEYOND_NEED: usize = 48;
/// In how many domains, the freest first, the first set of a gang with affinity is tried again.
const DOMAINS_TRIED: usize = 32;

/// A node, and how many pods it has room for.
type Fitting<'a> = (&'a NodeState, u32);

/// Room for all that the waiter needs in order to start.
pub fn place(waiter: &Waiter, outlook: &Outlook) -> Option<Seats> {
    place_pods(waiter, &waiter.form.fewest(), outlook)
}

/// Room for so many pods of each set.
pub fn place_pods(waiter: &Waiter, counts: &[u32], outlook: &Outlook) -> Option<Seats> {
    let (view, form) = (waiter.view, waiter.form);
    let mut gpus = form
        .sets
        .iter()
        .zip(counts)
        .filter_map(|(set, count)| set.gpu.zip(Some(*count)));
    let are_too_few = |((res, each), count): ((_, Amount), u32)| {
        count > 0
            && (view.free_devices(|one| one == res) < each * Amount::from(count)
                || view.with_free_gpus(res, each).next().is_none())
    };
    if uses_index(outlook) && gpus.any(are_too_few) {
        return None;
    }
    let mut attempt = Attempt {
        waiter,
        counts,
        outlook: *outlook,
        model: None,
    };
    let key = form.topology.as_ref();
    let domains = if outlook.topology {
        key.map(|key| attempt.domains(key))
    } else {
        None
    };
    let models = if outlook.models { form.models.len() } else { 0 };
    // One model for all members comes before a mixture.
    let mut choices = (0..models).map(Some).chain((models != 1).then_some(None));
    choices.find_map(|model| {
        attempt.model = model;
        match &domains {
            None => attempt.place(),
            Some(domains) => domains
                .iter()
                .find_map(|nodes| attempt.within(nodes).place()),
        }
    })
}

fn uses_index(outlook: &Outlook) -> bool {
    outlook.horizon == Horizon::Now
        && outlook.health
        && outlook.gone.is_empty()
        && outlook.only.is_none()
}

/// A placement within one part of the cluster.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    waiter: &'a Waiter<'a>,
    counts: &'a [u32],
    outlook: Outlook<'a>,
    /// Only the model that comes at this place among the waiter's.
    model: Option<usize>,
}

impl<'a> Attempt<'a> {
    fn within(mut self, nodes: &'a [&'a NodeState]) -> Self {
        self.outlook.within = Some(nodes);
        self
    }

    /// With `unfilled`, full nodes may be left out.
    fn nodes(&self, unfilled: bool) -> Box<dyn Iterator<Item = &'a NodeState> + 'a> {
        match self.outlook.within {
            Some(nodes) => Box::new(nodes.iter().copied()),
            None => Box::new(self.waiter.view.nodes_or_unfilled(unfilled)),
        }
    }

    /// The nodes of each value of a label, the domain with the fewest free GPUs first. A hold
    /// against starvation takes the one with the most.
    fn domains(&self, key: &str) -> Vec<Vec<&'a NodeState>> {
        let mut domains: BTreeMap<&str, Vec<&NodeState>> = BTreeMap::new();
        for node in self.nodes(false) {
            if let Some(value) = node.spec.labels.get(key) {
                domains.entry(value).or_default().push(node);
            }
        }
        let mut domains = Vec::from_iter(domains.into_values());
        let sign = if self.outlook.horizon == Horizon::JobsEnded {
            -1
        } else {
            1
        };
        let free = |node: &&NodeState| sign * packing::free_gpus_on(self.waiter.view, node);
        domains.sort_by_cached_key(|nodes| nodes.iter().map(free).sum::<Amount>());
        domains
    }

    fn place(&self) -> Option<Seats> {
        let sets = &self.waiter.form.sets;
        let declared: SmallVec<[usize; 2]> = (0..sets.len())
            .filter(|set| self.counts[*set] > 0)
            .collect();
        let mut largest_first = declared.clone();
        largest_first.sort_by_key(|set| Reverse(sets[*set].share));
        let place = |order: &[usize], seats| {
            order
                .iter()
                .try_fold(seats, |seats, set| self.add_set(*set, seats))
        };
        let mut seats = place(&largest_first, Seats::new());
        // One set may be there for another to have affinity with.
        if seats.is_none() && largest_first != declared {
            seats = place(&declared, Seats::new());
        }
        let (None, [first, others @ ..], true) = (&seats, &largest_first[..], declared.len() > 1)
        else {
            return seats;
        };
        // Under affinity the first set chooses a domain, and its choice may be what leaves the
        // others no room.
        let term = largest_first
            .iter()
            .find_map(|set| sets[*set].shape.affinity.first())?;
        let domains = self.domains(&term.topology_key);
        let mut freest_first = domains.iter().rev().take(DOMAINS_TRIED);
        freest_first
            .find_map(|nodes| place(others, self.within(nodes).add_set(*first, Seats::new())?))
    }

    /// The nodes with room for pods of a set beside those in `placed`, the best first.
    fn fitting(&self, index: usize, placed: &[Seat]) -> Option<Vec<Fitting<'a>>> {
        let (waiter, outlook) = (self.waiter, &self.outlook);
        let (set, count) = (&waiter.form.sets[index], self.counts[index]);
        let room_on = |node: &'a NodeState| {
            let is_of_model =
                set.gpu.is_none() || self.model.is_none() || waiter.preference(node) == self.model;
            let pods = waiter.hosts(set, node, outlook, count, placed);
            (is_of_model && pods > 0).then_some((node, pods))
        };
        let ranks_all = waiter.form.has_pod_rules || waiter.claim.reserved;
        let up_to = |beyond: usize| {
            if ranks_all {
                usize::MAX
            } else {
                count as usize + beyond
            }
        };
        let fitting: Vec<Fitting> = match set.gpu {
            Some((res, each)) if outlook.within.is_none() && uses_index(outlook) => {
                let tightest_first = waiter.view.with_free_gpus(res, each).filter_map(room_on);
                tightest_first.take(up_to(RANKED_BEYOND_NEED)).collect()
            }
            // Only whether it fits is asked of an empty cluster.
            _ if outlook.horizon == Horizon::Empty => self
                .nodes(false)
                .filter_map(room_on)
                .take(up_to(0))
                .collect(),
            gpu => {
                let counts_gpus =
                    gpu.is_some_and(|(res, _)| outlook.only.is_none_or(|only| only.contains(&res)));
                let keeps_runs = outlook.horizon != Horizon::JobsEnded && outlook.gone.is_empty();
                self.nodes(counts_gpus && keeps_runs)
                    .filter_map(room_on)
                    .collect()
            }
        };
        if fitting
            .iter()
            .map(|(_, pods)| u64::from(*pods))
            .sum::<u64>()
            < count.into()
        {
            return None;
        }
        let fitness = |at: usize| (packing::fitness(waiter, set, fitting[at].0, outlook), at);
        let mut ranked = Vec::from_iter((0..fitting.len()).map(fitness));
        if !waiter.form.has_pod_rules && ranked.len() > count as usize {
            ranked.select_nth_unstable(count as usize);
            ranked.truncate(count as usize);
        }
        ranked.sort_unstable();
        Some(ranked.into_iter().map(|(_, at)| fitting[at]).collect())
    }

    fn add_set(&self, set: usize, mut seats: Seats) -> Option<Seats> {
        let (fitting, mut left) = (self.fitting(set, &seats)?, self.counts[set]);
        let pods = if self.waiter.form.has_pod_rules && self.outlook.only.is_none() {
            under_rules(
                &PodRules::new(self.waiter, set, &self.outlook, &seats),
                left,
                &fitting,
            )?
        } else {
            let take = |(_, room): &Fitting| {
                let pods = left.min(*room);
                left -= pods;
                pods
            };
            fitting.iter().map(take).collect()
        };
        let used = fitting.iter().zip(pods).filter(|(_, pods)| *pods > 0);
        seats.extend(used.map(|((node, _), pods)| Seat {
            set,
            node: node.key,
            pods,
        }));
        Some(seats)
    }
}

/// How many pods go on each of `fitting`, when each goes on the first that its rules admit.
fn under_rules<'a>(rules: &PodRules<'a>, count: u32, fitting: &[Fitting<'a>]) -> Option<Vec<u32>> {
    let starting_at = |mut at: usize| {
        let (mut rules, mut pods, mut from) = (rules.clone(), vec![0; fitting.len()], 0);
        for placed in 0..count {
            if placed > 0 {
                at = (from..fitting.len())
                    .find(|at| pods[*at] < fitting[*at].1 && rules.admits(fitting[*at].0))?;
                // Under anti-affinity alone, a node that was passed over stays ruled out.
                if rules.shape.spread.is_empty() && rules.shape.affinity.is_empty() {
                    from = at;
                }
            }
            pods[at] += 1;
            rules.count_own(rules.shape, fitting[at].0, 1);
        }
        Some(pods)
    };
    // Where the first pod chooses the domain for the rest, each domain gets a try.
    let mut tried = BTreeSet::new();
    let is_new = |at: &usize| {
        rules.admits(fitting[*at].0) && tried.insert(rules.affinity_domains(fitting[*at].0))
    };
    (0..fitting.len()).filter(is_new).find_map(starting_at)
}
