//! Takes candidates in order until the waiter can be placed, then hands back each one that it can
//! do without.
//!
//! This is the `newest-first` baseline, and the way out where the exact search does not reach:
//! rules between pods, and gangs too large for its tables.

use std::collections::BTreeMap;

use super::Solution;
use super::cover::Steps;
use super::levels::Level;
use super::problem::{Mask, Problem, Site};
use crate::model::{Cause, PodShape, PodTerm};
use crate::placement::room::{Horizon, Outlook};
use crate::state::amounts::{Amount, Share};
use crate::state::entry::Seats;

struct Greedy<'a> {
    problem: &'a Problem<'a>,
    sites: &'a [&'a Site],
    /// The sites of each candidate.
    homes: BTreeMap<usize, Vec<usize>>,
    goes: Vec<bool>,
    /// How many pods of each set each site could take, and all sites together.
    hosts: Vec<Vec<u32>>,
    total: Vec<u64>,
}

impl<'a> Greedy<'a> {
    fn new(problem: &'a Problem<'a>, sites: &'a [&'a Site]) -> Self {
        let sets = problem.demands.len();
        let (goes, hosts) = (
            vec![false; problem.candidates.len()],
            vec![vec![0; sets]; sites.len()],
        );
        let mut greedy = Self {
            problem,
            sites,
            homes: BTreeMap::new(),
            goes,
            hosts,
            total: vec![0; sets],
        };
        for (at, site) in sites.iter().enumerate() {
            problem
                .stakes(site)
                .iter()
                .for_each(|stake| greedy.homes.entry(stake.candidate).or_default().push(at));
            greedy.recount(at);
        }
        greedy
    }

    fn recount(&mut self, at: usize) {
        let free = self.problem.freed(self.sites[at], |one| self.goes[one]);
        for (set, total) in self.total.iter_mut().enumerate() {
            let pods = self.problem.hosts(self.sites[at], set, &free);
            *total = *total + u64::from(pods)
                - u64::from(std::mem::replace(&mut self.hosts[at][set], pods));
        }
    }

    fn set(&mut self, candidate: usize, goes: bool) {
        self.goes[candidate] = goes;
        self.homes
            .get(&candidate)
            .cloned()
            .unwrap_or_default()
            .into_iter()
            .for_each(|at| self.recount(at));
    }

    fn place(&self, taken: &[usize], steps: &mut Steps) -> Option<Seats> {
        let problem = self.problem;
        let enough = self
            .total
            .iter()
            .zip(&problem.want.form.sets)
            .all(|(total, set)| *total >= set.fewest.into());
        if !enough || !problem.is_under_limit_without(taken) {
            return None;
        }
        let mut gone: Vec<_> = taken
            .iter()
            .map(|one| problem.candidates[*one].work)
            .collect();
        gone.sort_unstable();
        let usable = self
            .sites
            .iter()
            .zip(&self.hosts)
            .filter(|(_, hosts)| hosts.iter().any(|pods| *pods > 0));
        let nodes: Vec<_> = usable.map(|(site, _)| site.node).collect();
        steps.spend(if problem.want.form.has_pod_rules {
            8 * problem.engine.nodes.in_order.len()
        } else {
            nodes.len()
        });
        problem.engine.place(
            problem.want,
            &Outlook {
                gone: &gone,
                within: Some(&nodes),
                ..Outlook::at(Horizon::Later)
            },
        )
    }

    fn run(
        mut self,
        order: &[usize],
        steps: &mut Steps,
        mut may_go: impl FnMut(usize, &[usize]) -> bool,
    ) -> Option<Solution> {
        let (mut taken, mut order) = (Vec::new(), order.iter().copied());
        let mut seats = loop {
            if let Some(seats) = self.place(&taken, steps) {
                break seats;
            }
            let next = order
                .find(|one| may_go(*one, &taken))
                .filter(|_| steps.spend(1))?;
            self.set(next, true);
            taken.push(next);
        };
        for at in (0..taken.len()).rev() {
            let spared = taken.remove(at);
            self.set(spared, false);
            if let Some(without) = self.place(&taken, steps) {
                seats = without;
            } else {
                self.set(spared, true);
                taken.insert(at, spared);
            }
        }
        Some(Solution {
            seats,
            score: self.problem.score(&taken),
            victims: taken,
        })
    }
}

/// Those that the waiter must keep away from go first, then the cheapest for their size, and last
/// those that it must be near.
pub fn cheapest_first(
    problem: &Problem,
    level: Level,
    sites: &[&Site],
    steps: &mut Steps,
) -> Option<Solution> {
    let greedy = Greedy::new(problem, sites);
    let lacking = if problem.want.form.has_pod_rules {
        Mask::MAX
    } else {
        problem.with_limits(problem.lacking(sites))
    };
    let helps = |one: &usize| {
        greedy.homes.contains_key(one)
            || problem.is_over_limit() && !problem.relief(*one).is_empty()
    };
    let mut order: Vec<_> = (0..problem.candidates.len()).filter(helps).collect();
    order.retain(|one| problem.candidates[*one].is_open(level, lacking));
    order.sort_by_cached_key(|one| {
        let candidate = &problem.candidates[*one];
        let weight = problem.engine.entries[candidate.work].weight.max(1);
        let shapes = || {
            problem.engine.works[candidate.work]
                .spec
                .pod_sets
                .iter()
                .map(|set| &set.shape)
        };
        let pairs = || {
            problem
                .want
                .form
                .sets
                .iter()
                .flat_map(|set| shapes().map(|other| (&set.shape, other)))
        };
        let selects = |terms: &[PodTerm], pod: &PodShape| {
            terms
                .iter()
                .any(|one| one.selects(&pod.namespace, &pod.labels))
        };
        let attracts = pairs().any(|(own, other)| selects(&own.affinity, other));
        let repels = pairs().any(|(own, other)| {
            selects(&own.anti_affinity, other) || selects(&other.anti_affinity, own)
        });
        (
            attracts,
            !repels,
            candidate.score.cost / weight,
            candidate.score,
            problem.engine.juniority(candidate.work),
        )
    });
    greedy.run(&order, steps, |one, taken| {
        problem.may_join(one, taken.iter().copied(), level, lacking)
    })
}

/// Other projects' work while they are over quota, then the project's own; lower priority, then
/// latest start.
pub fn newest_first(problem: &Problem, sites: &[&Site], steps: &mut Steps) -> Option<Solution> {
    let engine = problem.engine;
    let mut order: Vec<_> = (0..problem.candidates.len()).collect();
    order.sort_by_cached_key(|one| {
        let candidate = &problem.candidates[*one];
        (
            candidate.opens,
            candidate.score.age,
            engine.juniority(candidate.work),
        )
    });
    let mut taken_from: BTreeMap<usize, Amount> = BTreeMap::new();
    let may_go = |one: usize, _: &[usize]| {
        let candidate = &problem.candidates[one];
        let entry = &engine.entries[candidate.work];
        let (account, taken) = (
            &engine.accounts[entry.account],
            taken_from.entry(entry.account).or_default(),
        );
        let own =
            entry.account == problem.want.work.account || candidate.cause == Some(Cause::Idle);
        let usage = account.usage(i64::MIN) - Share::only(crate::model::Dimension::Gpus, *taken);
        let goes = own || problem.borrowed(candidate.work, usage) != 0;
        *taken += if goes { entry.share.gpus() } else { 0 };
        goes
    };
    Greedy::new(problem, sites).run(&order, steps, may_go)
}
