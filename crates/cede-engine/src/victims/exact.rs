//! The least-cost set of victims, by branch and bound.
//!
//! The bound lets each site choose its victims alone, and splits the cost of a victim on several
//! sites between them. Where that answer is not a real one, the search branches on whether one of
//! its victims goes.

use smallvec::SmallVec;

use super::Solution;
use super::cover::{Item, Picks, Shortfall, Steps, cover};
use super::levels::Level;
use super::offers::{Load, Offer, States, loads};
use super::problem::{Mask, Problem, Score, Site, bit};
use crate::state::amounts::Share;
use crate::state::entry::Seat;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Open,
    Goes,
    Stays,
}

pub struct Exact<'a> {
    problem: &'a Problem<'a>,
    level: Level,
    states: &'a States,
    sites: &'a [&'a Site],
    fates: Vec<Fate>,
    going: Vec<usize>,
    best: &'a mut Option<Solution>,
    steps: &'a mut Steps,
    /// Once there is an answer, none is sought that costs more than this.
    ceiling: u64,
}

impl<'a> Exact<'a> {
    /// Improves on `best`, if it can.
    pub fn search(
        problem: &'a Problem<'a>,
        level: Level,
        states: &'a States,
        sites: &'a [&'a Site],
        best: &'a mut Option<Solution>,
        steps: &'a mut Steps,
    ) {
        let fates = vec![Fate::Open; problem.candidates.len()];
        let ceiling = problem.ceiling(level);
        let mut search = Self {
            problem,
            level,
            states,
            sites,
            fates,
            going: Vec::new(),
            best,
            steps,
            ceiling,
        };
        if states.pods() == 1 && !problem.is_over_limit() {
            return search.one_pod();
        }
        let first: Vec<_> = sites.iter().map(|site| search.offers(site, None)).collect();
        search.branch(&first);
    }

    fn one_pod(&mut self) {
        for site in self.sites {
            let bound = self.best.as_ref().map(|best| best.score);
            if let Some(offer) = self.offers(site, bound).pop() {
                *self.best = Some(Solution {
                    seats: seats(site, &offer.load).collect(),
                    victims: offer.victims.to_vec(),
                    score: offer.score,
                });
            }
        }
    }

    fn item(&self, candidate: usize, score: Score, gives: &'a [i128]) -> Item<'a> {
        let this = &self.problem.candidates[candidate];
        let entry = &self.problem.engine.entries[this.work];
        let kind = match (
            this.tight,
            this.minimums.is_empty() && entry.seats.len() == 1 && this.unbound.is_none(),
        ) {
            _ if !this.is_entangled() => 0,
            (true, true) => {
                (entry.account as u64 + 1) << 32 | u64::from(entry.priority.cast_unsigned())
            }
            _ => u64::MAX - candidate as u64,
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
        !self.problem.candidates[candidate].is_entangled()
            || self.problem.may_join(
                candidate,
                self.going.iter().chain(picked).copied(),
                self.level,
                lacking,
            )
    }

    fn offers(&mut self, site: &'a Site, bound: Option<Score>) -> Vec<Offer> {
        let problem = self.problem;
        let may_go = |one: usize| {
            self.fates[one] != Fate::Stays && problem.candidates[one].opens <= self.level
        };
        let room = problem.freed(site, may_go);
        let most: Load = (0..problem.demands.len())
            .map(|set| problem.hosts(site, set, &room))
            .collect();
        let free = problem.freed(site, |one| self.fates[one] == Fate::Goes);
        let mut steps = *self.steps;
        let offer = |load: Load| {
            let (mut short, mut lacking) = (Shortfall::new(), 0);
            for (resource, (free, at_first)) in free.iter().zip(problem.free(site)).enumerate() {
                let need: i128 = load
                    .iter()
                    .zip(&problem.demands)
                    .map(|(pods, each)| each[resource] * i128::from(*pods))
                    .sum();
                (need == 0 || need <= room[resource]).then_some(())?;
                short.push(if need > 0 { need - free } else { 0 });
                lacking |= if need > 0 && need > *at_first {
                    bit(resource)
                } else {
                    0
                };
            }
            let mut items: SmallVec<[Item; 8]> = SmallVec::new();
            for stake in problem
                .stakes(site)
                .iter()
                .filter(|stake| self.fates[stake.candidate] == Fate::Open)
            {
                let candidate = &problem.candidates[stake.candidate];
                if candidate.is_open(self.level, lacking) {
                    let parts = candidate.sites.min(self.states.pods());
                    let Score { cost, victims, age } = candidate.score;
                    let score = Score {
                        cost: cost / u64::from(parts),
                        victims: victims / parts,
                        age: age / u64::from(parts),
                    };
                    items.push(self.item(stake.candidate, score, problem.gives(stake)));
                }
            }
            items.sort_by_key(|item| item.score);
            steps.spend(1 + items.len());
            let (score, victims) = cover(&items, &short, bound, &mut steps, |one, picked| {
                self.may_join(one, picked, lacking)
            })?;
            Some(Offer {
                load,
                score,
                victims,
                lacking,
            })
        };
        let offers = loads(most).filter_map(offer).collect();
        *self.steps = steps;
        offers
    }

    /// The cheapest open candidates that bring the waiter under its limits, once `gone` have gone.
    fn limit_cover(&mut self, gone: &[usize]) -> Option<(Score, Picks)> {
        let problem = self.problem;
        if !problem.is_over_limit() {
            return Some(Default::default());
        }
        let short = gone
            .iter()
            .fold(problem.want.claim.over_limit, |short, one| {
                short - problem.relief(*one)
            });
        let open = |one: &usize| {
            self.fates[*one] == Fate::Open
                && !gone.contains(one)
                && problem.candidates[*one].opens <= self.level
        };
        let mut own: Vec<(usize, Share)> = (0..self.fates.len())
            .filter(open)
            .map(|one| (one, problem.relief(one)))
            .collect();
        own.retain(|(_, relief)| !relief.is_empty());
        own.sort_by_cached_key(|(one, _)| {
            (
                problem.candidates[*one].score,
                problem.engine.juniority(problem.candidates[*one].work),
            )
        });
        for (_, relief) in &mut own {
            relief
                .0
                .iter_mut()
                .zip(short.0)
                .for_each(|(gives, short)| *gives = (*gives).min(short.max(0)));
        }
        let item = |(one, relief): &'_ (usize, Share)| {
            (
                self.item(*one, problem.candidates[*one].score, &[]),
                relief.0,
            )
        };
        let parts: Vec<_> = own.iter().map(item).collect();
        let items: Vec<Item> = parts
            .iter()
            .map(|(item, gives)| Item { gives, ..*item })
            .collect();
        let may_join = |one, picked: &[usize]| {
            problem.may_join(
                one,
                gone.iter().chain(picked).copied(),
                self.level,
                Mask::MAX,
            )
        };
        self.steps.spend(self.fates.len());
        cover(&items, &short.0, None, self.steps, may_join)
    }

    fn branch(&mut self, first: &[Vec<Offer>]) {
        let mut settled = Vec::new();
        while let Some(candidate) = self.bound(first) {
            settled.push(candidate);
            if self
                .problem
                .may_join(candidate, self.going.iter().copied(), self.level, Mask::MAX)
            {
                self.fates[candidate] = Fate::Goes;
                self.going.push(candidate);
                self.branch(first);
                self.going.pop();
            }
            self.fates[candidate] = Fate::Stays;
        }
        settled
            .into_iter()
            .for_each(|candidate| self.fates[candidate] = Fate::Open);
    }

    /// Solves the relaxed problem under the fates so far. Returns a candidate to branch on, if
    /// better may be found.
    fn bound(&mut self, first: &[Vec<Offer>]) -> Option<usize> {
        let problem = self.problem;
        let entangled = self
            .going
            .iter()
            .any(|one| problem.candidates[*one].is_entangled());
        let mut revised: Vec<Option<Vec<Offer>>> = Vec::with_capacity(first.len());
        for (site, offers) in self.sites.iter().zip(first) {
            let settled = problem
                .stakes(site)
                .iter()
                .any(|stake| self.fates[stake.candidate] != Fate::Open);
            let bears = |offer: &Offer| {
                offer
                    .victims
                    .iter()
                    .any(|one| problem.candidates[*one].is_entangled())
            };
            let stale = settled || entangled && offers.iter().any(bears);
            revised.push(stale.then(|| self.offers(site, None)));
        }
        let offers: Vec<&[Offer]> = revised
            .iter()
            .zip(first)
            .map(|(new, old)| new.as_ref().unwrap_or(old).as_slice())
            .collect();
        let (relaxed, chosen) = self.states.cheapest(&offers, self.steps)?;
        let (for_limit, _) = self.limit_cover(&self.going.clone())?;
        let bound = problem.score(&self.going) + relaxed.max(for_limit);
        if self
            .best
            .as_ref()
            .is_some_and(|best| bound >= best.score || bound.cost > self.ceiling)
        {
            return None;
        }

        let mut victims = self.going.clone();
        for victim in chosen.iter().flat_map(|(_, offer)| &offer.victims) {
            victims.extend((!victims.contains(victim)).then_some(*victim));
        }
        let is_open = |one: &usize| self.fates[*one] == Fate::Open;
        if let Some(at) = problem.first_invalid(&victims, self.level, Mask::MAX) {
            let rivals = |one: &usize| {
                problem.same_rank(*one, victims[at])
                    || !problem.candidates[*one].minimums.is_empty()
            };
            return victims[..=at].iter().copied().filter(is_open).find(rivals);
        }
        let shared = victims
            .iter()
            .copied()
            .filter(|one| is_open(one) && problem.candidates[*one].sites > 1);
        let shared = shared
            .filter(|_| self.states.pods() > 1)
            .max_by_key(|one| problem.candidates[*one].score);
        let any_open = victims.iter().copied().find(is_open);
        let Some((_, more)) = self.limit_cover(&victims) else {
            return any_open;
        };
        victims.extend(more.iter().copied());

        let seats = chosen
            .iter()
            .flat_map(|(site, offer)| seats(self.sites[*site], &offer.load))
            .collect();
        let used: Vec<_> = chosen
            .iter()
            .map(|(site, offer)| (self.sites[*site], &offer.load))
            .collect();
        self.drop_unneeded(&mut victims, &used);
        let lacking = chosen
            .iter()
            .fold(0, |mask, (_, offer)| mask | offer.lacking);
        if problem
            .first_invalid(
                &victims,
                self.level,
                if problem.is_over_limit() {
                    problem.with_limits(lacking)
                } else {
                    lacking
                },
            )
            .is_some()
        {
            return any_open.or(more.first().copied());
        }
        let score = problem.score(&victims);
        if self.best.as_ref().is_none_or(|best| score < best.score) {
            *self.best = Some(Solution {
                seats,
                victims,
                score,
            });
        }
        shared
            .or(more.first().copied())
            .filter(|_| score > bound && bound.cost <= self.ceiling)
    }

    /// Spares, the dearest first, each victim that the placement can do without.
    fn drop_unneeded(&self, victims: &mut Vec<usize>, used: &[(&Site, &Load)]) {
        let problem = self.problem;
        victims.sort_by_key(|one| problem.candidates[*one].score);
        for at in (0..victims.len()).rev() {
            let spared = victims.remove(at);
            let still_fits = |(site, load): &(&Site, &Load)| {
                problem
                    .stakes(site)
                    .iter()
                    .all(|stake| stake.candidate != spared)
                    || {
                        let free = problem.freed(site, |one| victims.contains(&one));
                        free.iter().enumerate().all(|(resource, free)| {
                            let need: i128 = load
                                .iter()
                                .zip(&problem.demands)
                                .map(|(pods, each)| each[resource] * i128::from(*pods))
                                .sum();
                            need == 0 || need <= *free
                        })
                    }
            };
            if !(used.iter().all(still_fits) && problem.is_under_limit_without(victims)) {
                victims.insert(at, spared);
            }
        }
    }
}

fn seats(site: &Site, load: &Load) -> impl Iterator<Item = Seat> {
    let seats = load.iter().enumerate().map(|(set, pods)| Seat {
        set,
        node: site.node,
        pods: *pods,
    });
    seats.filter(|seat| seat.pods > 0)
}
