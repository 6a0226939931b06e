//! Takes candidates in order until the waiter can be placed, then hands back each one that it can
//! do without.
//!
//! This serves the `newest-first` baseline, and is the way out where the exact search does not reach:
//! rules between pods, and gangs too large for its tables.

use super::cover::StepBudget;
use super::levels::Solution;
use super::offers::Load;
use super::place;
use super::problem::{Problem, Site};
use crate::ledger::Seats;
use crate::model::{PodShape, PodTerm};
use crate::rules::candidates::{Mask, bit};
use crate::rules::room::{Horizon, Outlook};
use crate::rules::victims::Level;
use crate::world::{Amount, CARD};

pub struct Greedy<'a> {
    problem: &'a Problem<'a>,
    sites: &'a [&'a Site<'a>],
    /// The sites of each candidate.
    homes: Vec<Vec<usize>>,
    goes: Vec<bool>,
    /// How many pods of each set each site could take, and all sites together.
    hosts: Vec<Load>,
    total: Vec<u64>,
}

impl<'a> Greedy<'a> {
    pub fn new(problem: &'a Problem, sites: &'a [&'a Site]) -> Self {
        let (sets, candidates) = (problem.demands.len(), problem.candidates.all.len());
        let mut greedy = Self {
            problem,
            sites,
            homes: vec![Vec::new(); candidates],
            goes: vec![false; candidates],
            hosts: vec![Load::from_elem(0, sets); sites.len()],
            total: vec![0; sets],
        };
        for (at, site) in sites.iter().enumerate() {
            site.stakes
                .iter()
                .for_each(|stake| greedy.homes[stake.candidate].push(at));
            greedy.recount(at);
        }
        greedy
    }

    fn recount(&mut self, at: usize) {
        let free = self.problem.freed(self.sites[at], |one| self.goes[one]);
        for (set, total) in self.total.iter_mut().enumerate() {
            let pods = self.problem.hosts(self.sites[at], set, &free);
            let before = std::mem::replace(&mut self.hosts[at][set], pods);
            *total = *total + u64::from(pods) - u64::from(before);
        }
    }

    fn set(&mut self, candidate: usize, goes: bool) {
        self.goes[candidate] = goes;
        self.homes[candidate]
            .clone()
            .into_iter()
            .for_each(|at| self.recount(at));
    }

    fn place(&self, taken: &[usize], steps: &mut StepBudget) -> Option<Seats> {
        let (waiter, candidates) = (self.problem.waiter, &self.problem.candidates);
        let mut totals = self.total.iter().zip(&waiter.form.sets);
        if totals.any(|(total, set)| *total < set.fewest.into())
            || !candidates.is_under_limits_without(taken)
        {
            return None;
        }
        let gone = candidates.workloads(taken);
        let usable = self
            .sites
            .iter()
            .zip(&self.hosts)
            .filter(|(_, hosts)| hosts.iter().any(|pods| *pods > 0));
        let nodes = Vec::from_iter(usable.map(|(site, _)| site.node));
        let before = waiter.view.reads.steps();
        let outlook = Outlook::at(Horizon::Later)
            .with(|one| (one.gone, one.within) = (&gone[..], Some(&nodes[..])));
        let seats = place(waiter, &outlook);
        steps.spend(nodes.len() + (waiter.view.reads.steps() - before) as usize);
        seats
    }

    /// Whether a placement stands with a candidate handed back, where that is plain without
    /// placing again: no rule between pods bears on the candidate, and its nodes still have room.
    fn stands_beside(&self, seats: &Seats, spared: usize, taken: &[usize]) -> bool {
        let (problem, form) = (self.problem, self.problem.waiter.form);
        form.has_pod_rules
            && form.sets.iter().all(|set| set.shape.affinity.is_empty())
            && !problem.candidates[spared].posting.form.has_pod_rules
            && self.has_room_beside(seats, spared)
            && problem.candidates.is_under_limits_without(taken)
    }

    /// Whether the seats have room on a candidate's sites while it stays.
    fn has_room_beside(&self, seats: &Seats, candidate: usize) -> bool {
        let problem = self.problem;
        let has_room = |site: &Site| {
            let free = problem.freed(site, |one| self.goes[one] && one != candidate);
            problem.takes(&free, &problem.load_on(site, seats))
        };
        self.homes[candidate]
            .iter()
            .all(|at| has_room(self.sites[*at]))
    }

    /// A victim that goes for its room, and borrows none of what the seats turn out to lack.
    fn wrongly_taken(&self, level: Level, solution: &Solution) -> Option<usize> {
        let (problem, Solution { seats, victims, .. }) = (self.problem, solution);
        let mut lacking = problem.candidates.limited();
        for site in self.sites {
            if seats.iter().any(|seat| seat.node == site.node.key) {
                lacking |= problem.lacking(site, &problem.load_on(site, seats));
            }
        }
        let mut for_room = victims.clone();
        for_room.retain(|one| !self.has_room_beside(seats, *one));
        let at = problem
            .candidates
            .first_invalid(&for_room, level, lacking)?;
        Some(for_room[at])
    }

    pub fn run(
        &mut self,
        order: &[usize],
        steps: &mut StepBudget,
        mut may_go: impl FnMut(usize, &[usize]) -> bool,
    ) -> Option<Solution> {
        let (mut victims, mut order) = (Vec::new(), order.iter().copied());
        let mut seats = loop {
            if let Some(seats) = self.place(&victims, steps) {
                break seats;
            }
            let next = order.find(|one| may_go(*one, &victims))?;
            if !steps.spend(1) {
                return None;
            }
            self.set(next, true);
            victims.push(next);
        };
        for at in (0..victims.len()).rev() {
            let spared = victims.remove(at);
            self.set(spared, false);
            if self.stands_beside(&seats, spared, &victims) {
                continue;
            } else if let Some(without) = self.place(&victims, steps) {
                seats = without;
            } else {
                self.set(spared, true);
                victims.insert(at, spared);
            }
        }
        let score = self.problem.candidates.score(&victims);
        Some(Solution {
            seats,
            victims,
            score,
        })
    }
}

/// Those that the waiter must keep away from go first, then the cheapest for their size, and last
/// those that it must be near.
pub fn cheapest_first(
    problem: &Problem,
    level: Level,
    sites: &[&Site],
    steps: &mut StepBudget,
) -> Option<Solution> {
    let mut greedy = Greedy::new(problem, sites);
    let (candidates, waiter) = (&problem.candidates, problem.waiter);
    let lacking = if waiter.form.has_pod_rules {
        Mask::MAX
    } else {
        lacking(problem, sites) | candidates.limited()
    };

    let helps = |one: &usize| {
        (!greedy.homes[*one].is_empty() || candidates.gives_relief(*one))
            && candidates[*one].is_open(level, lacking)
    };
    let mut order = Vec::from_iter((0..candidates.all.len()).filter(helps));
    order.sort_by_cached_key(|one| {
        let (score, posting) = (candidates[*one].score, candidates[*one].posting);
        let others = || waiter.view.work(posting.work).shapes();
        let pairs = || {
            waiter
                .work
                .shapes()
                .flat_map(|own| others().map(move |other| (own, other)))
        };
        let picks = |terms: &[PodTerm], pod: &PodShape| terms.iter().any(|term| term.picks(pod));
        let attracts = pairs().any(|(own, other)| picks(&own.affinity, other));
        let repels = pairs().any(|(own, other)| {
            picks(&own.anti_affinity, other) || picks(&other.anti_affinity, own)
        });
        let for_size =
            Amount::from(score.cost) * (CARD / 1000) / Amount::from(posting.weight).max(1);
        (
            attracts,
            !repels,
            for_size,
            score,
            candidates.juniority(*one),
        )
    });
    let may_go =
        |one, taken: &[usize]| candidates.may_join(one, taken.iter().copied(), level, lacking);
    // What the waiter lacks is known only once it is placed.
    loop {
        let solution = greedy.run(&order, steps, may_go)?;
        let Some(wrong) = greedy.wrongly_taken(level, &solution) else {
            return Some(solution);
        };
        order.retain(|one| *one != wrong);
        greedy = Greedy::new(problem, sites);
    }
}

/// The resources of which these sites together have too little for the waiter, or else all of them.
fn lacking(problem: &Problem, sites: &[&Site]) -> Mask {
    let is_short = |resource: &usize| {
        let pods = |each: Amount| {
            sites
                .iter()
                .map(|site| site.free[*resource].max(0) / each)
                .sum::<Amount>()
        };
        let mut sets = problem.waiter.form.sets.iter().zip(&problem.demands);
        sets.any(|(set, demand)| {
            demand[*resource] > 0 && pods(demand[*resource]) < set.fewest.into()
        })
    };
    let short = (0..problem.candidates.resources.len()).filter(is_short);
    short
        .map(bit)
        .reduce(|mask, one| mask | one)
        .unwrap_or(Mask::MAX)
}
