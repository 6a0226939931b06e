//! Who is stopped for a waiter: the lowest level at which room can be made, and there the set of
//! least cost.

mod candidates;
pub mod cover;
mod exact;
mod greedy;
pub mod levels;
mod offers;
pub mod problem;
pub mod reach;
pub mod shortlist;
mod survey;
mod validity;

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::engine::Engine;
use crate::model::{Cause, Cost, Dimension, Shield, Time, VictimRule};
use crate::placement::room::Want;
use crate::state::amounts::Amount;
use crate::state::entry::Seats;
use cover::Steps;
use exact::Exact;
use levels::{Level, Tier, Turn};
use offers::States;
use problem::{Mask, Problem, Score, Site, bit};
use reach::Reach;

/// What a waiter may do to others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// It may stop work for priority or quota.
    pub armed: bool,
    /// It takes back borrowed work of any priority.
    pub reclaims: bool,
    /// It waits for lack of GPUs.
    pub takes_idle: bool,
    /// Idle work counts that is only to be reported.
    pub rehearsal: bool,
    pub protections: bool,
    /// It has reached its max wait.
    pub overdue: bool,
    /// What it may destroy. Among sets that cost more, the best is not worth finding.
    pub worth: Option<Cost>,
}

#[derive(Clone, Debug)]
struct Solution {
    seats: Seats,
    /// Candidates.
    victims: Vec<usize>,
    score: Score,
}

#[derive(Clone, Debug)]
pub struct Chosen {
    pub work: usize,
    /// `None` for one that only loses its hold.
    pub cause: Option<Cause>,
    pub cost: Cost,
    /// The protections that stopping it goes against.
    pub breaches: Vec<Shield>,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub seats: Seats,
    pub chosen: Vec<Chosen>,
    pub level: Level,
    pub exact: bool,
    /// What the victims of a lower level, which it spares, would have lost.
    pub instead: Option<Cost>,
}

impl Choice {
    pub fn cost(&self) -> Cost {
        self.chosen.iter().map(|one| one.cost).sum()
    }

    pub fn victims(&self) -> impl Iterator<Item = &Chosen> {
        self.chosen.iter().filter(|one| one.cause.is_some())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Search {
    pub choice: Option<Choice>,
    /// The nodes that could take a pod if all their candidates went.
    pub sites: Vec<usize>,
    pub next_lapse: Option<Time>,
    /// A protection applies to one of the candidates.
    pub guarded: bool,
    pub ran_out: bool,
}

impl Engine {
    pub(crate) fn search(&self, want: &Want, terms: Terms, nodes: &[usize]) -> Search {
        let reach = Reach::new(self, want.work, terms);
        let usable = nodes
            .iter()
            .copied()
            .filter(|node| reach.could_host(self, want.form, *node));
        let problem = Problem::new(
            self,
            want,
            terms,
            &SmallVec::<[usize; 32]>::from_iter(usable),
        );
        let mut steps = Steps::new(self.settings.search_steps);
        let choice = problem.solve(&mut steps);
        let guarded = |one: &candidates::Candidate| {
            one.opens.tier >= Tier::Lapsing || !one.minimums.is_empty()
        };
        Search {
            choice,
            sites: problem.sites.iter().map(|site| site.node).collect(),
            next_lapse: problem.next_lapse,
            guarded: problem.candidates.iter().any(guarded),
            ran_out: steps.ran_out,
        }
    }
}

impl Problem<'_> {
    fn solve(&self, steps: &mut Steps) -> Option<Choice> {
        let mut sites: Vec<&Site> = self.sites.iter().collect();
        if !self.may_fit(
            &sites,
            Level {
                tier: Tier::Protected,
                priority: i32::MAX,
                ..Level::of(Tier::Protected)
            },
        ) {
            return None;
        }
        if self.engine.settings.victims == VictimRule::NewestFirst {
            let solution = greedy::newest_first(self, &sites, &mut Steps::new(u32::MAX))?;
            return Some(self.choice(solution, Level::of(Tier::Own), true));
        }
        if self.want.form.pods() > 1 {
            // Where cost leaves a choice, pods are packed.
            sites.sort_by_key(|site| self.free(site).first().copied());
        }
        let areas = self.areas(&sites);
        let states = States::new(self.want.form.sets.iter().map(|set| set.fewest).collect());
        let states = states.filter(|_| !self.want.form.has_pod_rules);
        let mut levels = self.levels().into_iter();
        let mut best =
            levels.find_map(|level| self.solve_at(level, &areas, states.as_ref(), steps))?;
        let (instead, tier) = (best.cost(), best.level.tier);
        let spare_above = self
            .engine
            .settings
            .spare_above
            .filter(|_| self.terms.overdue && matches!(tier, Tier::Borrowed | Tier::Own));
        // A service's last ready replica is not given up for a saving.
        for level in
            levels.take_while(|level| level.tier == tier && level.turn != Turn::LastReplica)
        {
            if spare_above.is_none_or(|above| best.cost() <= above) {
                break;
            }
            let other = self.solve_at(level, &areas, states.as_ref(), steps);
            if let Some(other) = other.filter(|other| other.cost().0 <= best.cost().0 / 2) {
                best = Choice {
                    instead: Some(instead),
                    ..other
                };
            }
        }
        Some(best)
    }

    /// The best set among the candidates that are open at this level.
    fn solve_at(
        &self,
        level: Level,
        areas: &[Vec<Vec<&Site>>],
        states: Option<&States>,
        steps: &mut Steps,
    ) -> Option<Choice> {
        areas.iter().find_map(|areas| {
            let mut best: Option<Solution> = None;
            let mut exact = true;
            for sites in areas.iter().filter(|sites| self.may_fit(sites, level)) {
                if let Some(states) = states {
                    Exact::search(self, level, states, sites, &mut best, steps);
                }
                if states.is_none() || steps.ran_out {
                    exact = false;
                    let mut own_steps = Steps::new(self.engine.settings.search_steps.max(1000));
                    let found = greedy::cheapest_first(self, level, sites, &mut own_steps);
                    steps.ran_out |= own_steps.ran_out;
                    best = best
                        .into_iter()
                        .chain(found)
                        .min_by_key(|solution| solution.score);
                }
            }
            let best = best?;
            let proven = exact && !steps.ran_out || best.victims.is_empty();
            Some(self.choice(best, level, proven))
        })
    }

    /// Every level at which something more may go.
    fn levels(&self) -> BTreeSet<Level> {
        let mut levels = BTreeSet::from([Level::of(Tier::Nobody)]);
        let mut last = None;
        for candidate in &self.candidates {
            if last.replace((candidate.opens, candidate.unbound)) != last {
                levels.extend(candidate.unbound.into_iter().chain([candidate.opens]));
            }
            levels.extend(
                candidate
                    .minimums
                    .iter()
                    .map(|(minimum, _)| self.waiver(candidate, *minimum)),
            );
        }
        levels
    }

    /// The sites of each topology domain: first for each model alone, and then for a mixture.
    fn areas<'s>(&self, sites: &[&'s Site]) -> Vec<Vec<Vec<&'s Site>>> {
        let (engine, form) = (self.engine, self.want.form);
        if form.topology.is_none() && form.models.len() < 2 {
            return vec![vec![sites.to_vec()]];
        }
        let split = |by_model: bool| {
            let mut areas: BTreeMap<_, Vec<&Site>> = BTreeMap::new();
            for site in sites {
                let domain = form
                    .topology
                    .as_ref()
                    .map(|key| engine.nodes[site.node].spec.labels.get(key));
                let model = engine.preference(self.want, site.node).filter(|_| by_model);
                if domain != Some(None) {
                    areas.entry((model, domain)).or_default().push(*site);
                }
            }
            areas.into_values().collect()
        };
        if form.models.len() < 2 {
            vec![split(false)]
        } else {
            vec![split(true), split(false)]
        }
    }

    /// A quick test that every answer at this level passes.
    fn may_fit(&self, sites: &[&Site], level: Level) -> bool {
        let is_open = |one: usize| self.candidates[one].opens <= level;
        let mut left: Vec<u32> = self.want.form.sets.iter().map(|set| set.fewest).collect();
        let placed = sites.iter().any(|site| {
            let free = self.freed(site, is_open);
            (0..left.len())
                .for_each(|set| left[set] = left[set].saturating_sub(self.hosts(site, set, &free)));
            left.iter().all(|pods| *pods == 0)
        });
        let under_limit = || {
            self.is_under_limit_without(
                &(0..self.candidates.len())
                    .filter(|one| is_open(*one))
                    .collect::<Vec<_>>(),
            )
        };
        placed
            && (!self.is_over_limit() || under_limit())
            && (self.want.form.pods() == 1 || self.quotas_give_enough(sites, level))
    }

    /// Of a project's work at one priority, no more can go than it has borrowed and its largest
    /// workload.
    fn quotas_give_enough(&self, sites: &[&Site], level: Level) -> bool {
        let (engine, wanted) = (self.engine, self.want.form.share.gpus());
        let gpus_only = self.resources.len() == 1
            && wanted > 0
            && engine.settings.victims == VictimRule::LeastCost;
        if !gpus_only {
            return true;
        }
        let mut room: Amount = 0;
        // For each rank: what is there, the most that one workload has, and the excess.
        let mut ranks: BTreeMap<(usize, i32), (Amount, Amount, Amount)> = BTreeMap::new();
        for site in sites {
            room += self.free(site)[0].max(0);
            for stake in self
                .stakes(site)
                .iter()
                .filter(|stake| self.candidates[stake.candidate].opens <= level)
            {
                let candidate = &self.candidates[stake.candidate];
                let entry = &engine.entries[candidate.work];
                let quota = &engine.accounts[entry.account].quota;
                let by_gpus_alone = quota.iter().flatten().count() == 1;
                if !candidate.tight
                    || !by_gpus_alone
                    || candidate.unbound.is_some_and(|unbound| unbound <= level)
                {
                    room += self.gives(stake)[0];
                    continue;
                }
                let excess = || {
                    self.usage_of(candidate.work).gpus()
                        - quota[Dimension::Gpus as usize].unwrap_or(0)
                };
                let rank = ranks
                    .entry((entry.account, entry.priority))
                    .or_insert_with(|| (0, 0, excess()));
                let overshoots = self.terms.reclaims || entry.account == self.want.work.account;
                *rank = (
                    rank.0 + self.gives(stake)[0],
                    rank.1.max(if overshoots {
                        entry.share.gpus() - 1
                    } else {
                        0
                    }),
                    rank.2,
                );
            }
        }
        room + ranks
            .values()
            .map(|(there, largest, excess)| *there.min(&(excess + largest)))
            .sum::<Amount>()
            >= wanted
    }

    /// How much of a resource could be freed on the nodes that the waiter may use, taking the
    /// smallest first and no more than each project has borrowed.
    pub fn within_quotas(&self, resource: usize) -> Amount {
        let level = Level {
            priority: i32::MAX,
            ..Level::of(Tier::Own)
        };
        let amount = |one: usize| {
            let entry = &self.engine.entries[self.candidates[one].work];
            let each = |seat: &crate::state::entry::Seat| {
                entry.form.sets[seat.set].requested(self.resources[resource])
            };
            entry
                .seats
                .iter()
                .map(|seat| each(seat) * Amount::from(seat.pods))
                .sum::<Amount>()
        };
        let mut tight: Vec<_> = (0..self.candidates.len())
            .filter(|one| self.candidates[*one].tight)
            .collect();
        tight.sort_by_cached_key(|one| amount(*one));
        let mut taken: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        let mut kept = 0;
        for one in tight {
            let taken = taken
                .entry(self.engine.entries[self.candidates[one].work].account)
                .or_default();
            match self.may_join(one, taken.iter().copied(), level, bit(resource)) {
                true => taken.push(one),
                false => kept += amount(one),
            }
        }
        (self.freeable[resource] - kept).max(0)
    }

    fn score(&self, victims: &[usize]) -> Score {
        victims.iter().fold(Score::default(), |sum, one| {
            sum + self.candidates[*one].score
        })
    }

    fn is_under_limit_without(&self, victims: &[usize]) -> bool {
        !self.is_over_limit()
            || victims
                .iter()
                .fold(self.want.claim.over_limit, |short, one| {
                    short - self.relief(*one)
                })
                .is_empty()
    }

    /// Adds the resources in which a limit is short.
    fn with_limits(&self, lacking: Mask) -> Mask {
        let over = &self.want.claim.over_limit;
        let short = |res: usize| {
            self.engine.catalogue[res]
                .dimension
                .is_some_and(|dimension| over[dimension] > 0)
        };
        self.resources
            .iter()
            .zip(0..)
            .filter(|(res, _)| short(**res))
            .fold(lacking, |mask, (_, at)| mask | bit(at))
    }

    /// The resources of which these sites together have too little for the waiter, or else all of
    /// them.
    fn lacking(&self, sites: &[&Site]) -> Mask {
        let short = |resource: &usize| {
            self.want
                .form
                .sets
                .iter()
                .zip(&self.demands)
                .any(|(set, demand)| {
                    let each = demand[*resource];
                    each > 0
                        && sites
                            .iter()
                            .map(|site| self.free(site)[*resource].max(0) / each)
                            .sum::<Amount>()
                            < set.fewest.into()
                })
        };
        Some(
            (0..self.resources.len())
                .filter(short)
                .fold(0, |mask, at| mask | bit(at)),
        )
        .filter(|mask| *mask != 0)
        .unwrap_or(Mask::MAX)
    }

    /// No set that costs more than this can pass the patience test, in which young victims count
    /// nothing.
    fn ceiling(&self, level: Level) -> u64 {
        if level.tier == Tier::Protected || level.tier == Tier::Lapsing && !self.terms.overdue {
            return 0;
        }
        let Some(worth) = self.terms.worth.filter(|_| self.want.form.pods() > 1) else {
            return u64::MAX;
        };
        let open = self.candidates.iter().filter(|one| one.opens <= level);
        let young = open.filter(|one| self.engine.is_young(one.work, self.want.now));
        young.fold(worth.0, |sum, one| sum.saturating_add(one.score.cost))
    }

    fn choice(&self, solution: Solution, level: Level, exact: bool) -> Choice {
        let Solution {
            seats, mut victims, ..
        } = solution;
        victims.sort_by_key(|one| self.engine.works[self.candidates[*one].work].id());
        let baseline = self.engine.settings.victims != VictimRule::LeastCost;
        let breaches = if baseline {
            vec![Vec::new(); victims.len()]
        } else {
            self.breaches(&victims)
        };
        let chosen = victims.iter().zip(breaches).map(|(one, breaches)| {
            let candidate = &self.candidates[*one];
            Chosen {
                work: candidate.work,
                cause: candidate.cause,
                cost: Cost(candidate.score.cost),
                breaches,
            }
        });
        Choice {
            seats,
            chosen: chosen.collect(),
            level,
            exact,
            instead: None,
        }
    }
}
