//! The least-cost set of victims, by branch and bound.
//!
//! The bound lets each site choose its victims alone, and splits the cost of a victim on several
//! sites between them. Where that answer is not a real one, the search branches on whether one of
//! its victims goes.

use slotmap::Key;
use smallvec::SmallVec;

use super::cover::{Item, Picks, Shortfall, StepBudget, cover};
use super::levels::Solution;
use super::offers::{Load, Offer, States, loads};
use super::problem::{Problem, Site};
use crate::ledger::Seat;
use crate::rules::candidates::{Candidates, Mask, PerLimit, Score};
use crate::rules::victims::{Level, Tier};
use crate::world::Amount;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Open,
    Goes,
    Stays,
}

struct Exact<'a> {
    problem: &'a Problem<'a>,
    candidates: &'a Candidates<'a>,
    level: Level,
    states: &'a States,
    sites: &'a [&'a Site<'a>],
    fates: Vec<Fate>,
    going: Vec<usize>,
    best: &'a mut Option<Solution>,
    steps: &'a mut StepBudget,
}

/// Improves on `best`, if it can.
pub fn improve(
    problem: &Problem,
    level: Level,
    states: &States,
    sites: &[&Site],
    best: &mut Option<Solution>,
    steps: &mut StepBudget,
) {
    let candidates = &problem.candidates;
    let (fates, going) = (vec![Fate::Open; candidates.all.len()], Vec::new());
    let mut search = Exact {
        problem,
        candidates,
        level,
        states,
        sites,
        fates,
        going,
        best,
        steps,
    };
    if states.pods() == 1 && !candidates.is_over_limit() {
        return search.one_pod();
    }
    let first = Vec::from_iter(sites.iter().map(|site| search.offers(site, None)));
    search.branch(&first);
}

impl<'a> Exact<'a> {
    fn one_pod(&mut self) {
        for site in self.sites {
            let bound = self.best.as_ref().map(|best| best.score);
            if let Some(Offer {
                load,
                victims,
                score,
                ..
            }) = self.offers(site, bound).pop()
            {
                let (seats, victims) = (seats(site, &load).collect(), victims.to_vec());
                *self.best = Some(Solution {
                    seats,
                    victims,
                    score,
                });
            }
        }
    }

    /// Nobody is stopped at a level whose protections hold, so there any set shows what is in the
    /// way.
    fn will_any_set_do(&self) -> bool {
        self.level.tier == Tier::Protected
            || self.level.tier == Tier::Lapsing && !self.candidates.terms.is_overdue
    }

    fn item<'g>(&self, candidate: usize, score: Score, gives: &'g [Amount]) -> Item<'g> {
        let this = &self.candidates[candidate];
        let is_plain =
            this.minimums.is_empty() && this.posting.seats.len() == 1 && this.unbound.is_none();
        let kind = match (this.is_entangled(), is_plain) {
            (false, _) => 0,
            (true, true) => {
                let (project, priority) = (this.posting.account, this.posting.priority);
                project.data().as_ffi() << 32 | u64::from(priority.cast_unsigned())
            }
            (true, false) => u64::MAX - candidate as u64,
        };
        Item {
            candidate,
            score,
            gives,
            kind,
        }
    }

    fn may_join(&self, candidate: usize, picked: &[usize], lacking: Mask) -> bool {
        // Those that already go were chosen for what other sites lack.
        let lacking = if self.going.is_empty() {
            lacking
        } else {
            Mask::MAX
        };
        let others = self.going.iter().chain(picked).copied();
        self.candidates
            .may_join(candidate, others, self.level, lacking)
    }

    fn offers(&mut self, site: &Site, bound: Option<Score>) -> Vec<Offer> {
        let (problem, candidates) = (self.problem, self.candidates);
        let may_go =
            |one: usize| self.fates[one] != Fate::Stays && candidates[one].opens <= self.level;
        let room = problem.freed(site, may_go);
        let most: Load = (0..problem.demands.len())
            .map(|set| problem.hosts(site, set, &room))
            .collect();
        let free = problem.freed(site, |one| self.fates[one] == Fate::Goes);
        let mut steps = *self.steps;
        let offer = |load: Load| {
            let lacking = problem.lacking(site, &load);
            let mut short = Shortfall::new();
            for (resource, free) in free.iter().enumerate() {
                let need = problem.need(&load, resource);
                short.push(if need > 0 { need - free } else { 0 });
            }
            let mut items: SmallVec<[Item; 8]> = SmallVec::new();
            for stake in &site.stakes {
                let (at, candidate) = (stake.candidate, &candidates[stake.candidate]);
                if self.fates[at] == Fate::Open && candidate.is_open(self.level, lacking) {
                    let parts = problem.spans[at].min(self.states.pods());
                    items.push(self.item(at, candidate.score / parts, &stake.gives));
                }
            }
            items.sort_by_key(|item| item.score);
            steps.spend(1 + items.len());
            let may_join = |one, picked: &[usize]| self.may_join(one, picked, lacking);
            let (score, victims) = cover(&items, &short, bound, &mut steps, may_join)?;
            Some(Offer {
                load,
                score,
                victims,
                lacking,
            })
        };
        let offers = loads(most)
            .filter(|load| problem.takes(&room, load))
            .filter_map(offer)
            .collect();
        *self.steps = steps;
        offers
    }

    /// The cheapest open candidates that bring the waiter under its limits, once `gone` have gone.
    fn limit_cover(&mut self, gone: &[usize]) -> Option<(Score, Picks)> {
        let (candidates, level) = (self.candidates, self.level);
        if !candidates.is_over_limit() {
            return Some(Default::default());
        }
        let short = candidates.over_limit_without(gone);
        let is_open = |one: &usize| {
            self.fates[*one] == Fate::Open && !gone.contains(one) && candidates[*one].opens <= level
        };
        let mut own = Vec::from_iter((0..self.fates.len()).filter(is_open));
        own.retain(|one| candidates.gives_relief(*one));
        own.sort_by_cached_key(|one| (candidates[*one].score, candidates.juniority(*one)));
        let useful = |relief: PerLimit| -> PerLimit {
            let pairs = relief.into_iter().zip(&short);
            pairs
                .map(|(relief, short)| relief.min(*short.max(&0)))
                .collect()
        };
        let gives = Vec::from_iter(own.iter().map(|one| useful(candidates.relief(*one))));
        let item = |at: usize| self.item(own[at], candidates[own[at]].score, &gives[at]);
        let items = Vec::from_iter((0..own.len()).map(item));
        let may_join = |one, picked: &[usize]| {
            candidates.may_join(one, gone.iter().chain(picked).copied(), level, Mask::MAX)
        };
        self.steps.spend(self.fates.len());
        cover(&items, &short, None, self.steps, may_join)
    }

    fn branch(&mut self, first: &[Vec<Offer>]) {
        let mut settled = Vec::new();
        while let Some(candidate) = self.bound(first) {
            settled.push(candidate);
            if self.may_join(candidate, &[], Mask::MAX) {
                self.fates[candidate] = Fate::Goes;
                self.going.push(candidate);
                self.branch(first);
                self.going.pop();
            }
            self.fates[candidate] = Fate::Stays;
        }
        for candidate in settled {
            self.fates[candidate] = Fate::Open;
        }
    }

    /// Solves the relaxed problem under the fates so far. Returns a candidate to branch on, if a
    /// better set may be found.
    fn bound(&mut self, first: &[Vec<Offer>]) -> Option<usize> {
        let (candidates, level) = (self.candidates, self.level);
        if self.best.is_some() && self.will_any_set_do() {
            return None;
        }
        let any_entangled = |some: &[usize]| some.iter().any(|one| candidates[*one].is_entangled());
        let (is_entangled, mut revised) = (any_entangled(&self.going), Vec::new());
        for (site, offers) in self.sites.iter().zip(first) {
            let is_stale = site
                .stakes
                .iter()
                .any(|stake| self.fates[stake.candidate] != Fate::Open)
                || is_entangled && offers.iter().any(|offer| any_entangled(&offer.victims));
            revised.push(is_stale.then(|| self.offers(site, None)));
        }
        let offers = revised
            .iter()
            .zip(first)
            .map(|(new, old)| &new.as_ref().unwrap_or(old)[..]);
        let (relaxed, chosen) = self.states.cheapest(&Vec::from_iter(offers), self.steps)?;
        let (for_limit, _) = self.limit_cover(&self.going.clone())?;
        let bound = candidates.score(&self.going) + relaxed.max(for_limit);
        if self.best.as_ref().is_some_and(|best| bound >= best.score) {
            return None;
        }

        let mut victims = self.going.clone();
        for victim in chosen.iter().flat_map(|(_, offer)| &offer.victims) {
            if !victims.contains(victim) {
                victims.push(*victim);
            }
        }
        let is_open = |one: &usize| self.fates[*one] == Fate::Open;
        if let Some(at) = candidates.first_invalid(&victims, level, Mask::MAX) {
            let rank = candidates[victims[at]].rank();
            let is_rival = |one: &usize| {
                candidates[*one].rank() == rank || !candidates[*one].minimums.is_empty()
            };
            return victims[..=at]
                .iter()
                .copied()
                .filter(is_open)
                .find(is_rival);
        }
        let is_split =
            |one: &usize| is_open(one) && self.problem.spans[*one].min(self.states.pods()) > 1;
        let split = victims
            .iter()
            .copied()
            .filter(is_split)
            .max_by_key(|one| candidates[*one].score);
        let any_open = victims.iter().copied().find(is_open);
        let Some((_, for_limit)) = self.limit_cover(&victims) else {
            return any_open;
        };
        victims.extend_from_slice(&for_limit);
        let used = Vec::from_iter(
            chosen
                .iter()
                .map(|(site, offer)| (self.sites[*site], &offer.load)),
        );
        self.drop_unneeded(&mut victims, &used);
        let lacking = chosen
            .iter()
            .fold(candidates.limited(), |mask, (_, offer)| {
                mask | offer.lacking
            });
        if candidates.first_invalid(&victims, level, lacking).is_some() {
            return any_open.or(for_limit.first().copied());
        }
        let score = candidates.score(&victims);
        if self.best.as_ref().is_none_or(|best| score < best.score) {
            let seats = used
                .iter()
                .flat_map(|(site, load)| seats(site, load))
                .collect();
            *self.best = Some(Solution {
                seats,
                victims,
                score,
            });
        }
        if score <= bound {
            return None;
        }
        split.or(for_limit.first().copied())
    }

    /// Spares each victim that the sites in use can do without.
    fn drop_unneeded(&self, victims: &mut Vec<usize>, used: &[(&Site, &Load)]) {
        let problem = self.problem;
        problem.spare_needless(victims, |spared, rest| {
            used.iter().all(|(site, load)| {
                site.stakes.iter().all(|stake| stake.candidate != spared)
                    || problem.takes(&problem.freed(site, |one| rest.contains(&one)), load)
            })
        });
    }
}

fn seats(site: &Site, load: &Load) -> impl Iterator<Item = Seat> {
    let (node, sets) = (site.node.key, load.iter().copied().enumerate());
    sets.filter(|(_, pods)| *pods > 0)
        .map(move |(set, pods)| Seat { set, node, pods })
}
