//! The nodes that a waiter could use, and what each candidate would give back there.

use std::collections::BTreeMap;
use std::ops::{Add, Range};

use smallvec::SmallVec;

use super::Terms;
use super::candidates::Candidate;
use super::levels::Tier;
use super::reach::Reach;
use crate::engine::Engine;
use crate::model::Time;
use crate::placement::room::{Horizon, Outlook, Want};
use crate::protections::Minimum;
use crate::state::amounts::{Amount, Res, holds};

/// Some of the waiter's resources, one bit for each. Those past the last bit share it.
pub type Mask = u32;

pub fn bit(resource: usize) -> Mask {
    1 << resource.min(31)
}

/// Least cost, then fewest victims, then latest start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    pub cost: u64,
    pub victims: u32,
    pub age: u64,
}

impl Add for Score {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        let (cost, age) = (
            self.cost.saturating_add(other.cost),
            self.age.saturating_add(other.age),
        );
        Self {
            cost,
            victims: self.victims + other.victims,
            age,
        }
    }
}

/// What a candidate gives back on one site.
#[derive(Clone, Copy, Debug)]
pub struct Stake {
    pub candidate: usize,
    amounts: usize,
}

/// A node that could take a pod if all its candidates went.
#[derive(Clone, Debug)]
pub struct Site {
    pub node: usize,
    /// By set.
    pub allowed: SmallVec<[bool; 8]>,
    /// The most GPUs that reservations let the waiter have here.
    ceiling: Option<Amount>,
    free: usize,
    stakes: Range<usize>,
}

pub struct Problem<'a> {
    pub engine: &'a Engine,
    pub want: &'a Want<'a>,
    pub terms: Terms,
    pub(super) reach: Reach,
    pub resources: SmallVec<[Res; 4]>,
    /// What one pod of each set needs of each resource.
    pub demands: SmallVec<[SmallVec<[Amount; 4]>; 2]>,
    pub sites: Vec<Site>,
    pub candidates: Vec<Candidate>,
    pub minimums: Vec<Minimum>,
    /// When the first `minRuntime` among the candidates runs out, or a hold can first be
    /// outranked.
    pub next_lapse: Option<Time>,
    /// What unprotected candidates hold of each resource on any node that the waiter may use.
    pub freeable: SmallVec<[Amount; 4]>,
    pub any_candidate: bool,
    stakes: Vec<Stake>,
    amounts: Vec<Amount>,
    /// Candidates that may be met again on another node.
    seen: BTreeMap<usize, Option<usize>>,
}

impl<'a> Problem<'a> {
    pub fn new(engine: &'a Engine, want: &'a Want<'a>, terms: Terms, nodes: &[usize]) -> Self {
        Self::within(
            Reach::new(engine, want.work, terms),
            engine,
            want,
            terms,
            nodes,
        )
    }

    pub(super) fn within(
        reach: Reach,
        engine: &'a Engine,
        want: &'a Want<'a>,
        terms: Terms,
        nodes: &[usize],
    ) -> Self {
        let mut resources: SmallVec<[Res; 4]> = SmallVec::new();
        let needed = want.form.sets.iter().filter(|set| set.fewest > 0);
        for (res, _) in needed.flat_map(|set| &set.requests) {
            if !resources.contains(res) {
                resources.push(*res);
            }
        }
        resources.sort_by_key(|res| !engine.catalogue.is_gpu(*res));
        let demands = want
            .form
            .sets
            .iter()
            .map(|set| resources.iter().map(|res| set.requested(*res)).collect())
            .collect();
        let mut problem = Self {
            engine,
            want,
            terms,
            reach,
            freeable: resources.iter().map(|_| 0).collect(),
            resources,
            demands,
            sites: Vec::new(),
            candidates: Vec::new(),
            minimums: Vec::new(),
            next_lapse: None,
            any_candidate: false,
            stakes: Vec::new(),
            amounts: Vec::new(),
            seen: BTreeMap::new(),
        };
        if problem.is_over_limit() {
            // Its project's own work helps with a limit wherever that runs.
            for work in &engine.accounts[want.work.account].placed {
                problem.candidate(*work);
            }
        }
        nodes.iter().for_each(|node| problem.survey(*node));
        problem
    }

    pub fn is_over_limit(&self) -> bool {
        !self.want.claim.over_limit.is_empty()
    }

    pub fn free(&self, site: &Site) -> &[Amount] {
        &self.amounts[site.free..][..self.resources.len()]
    }

    pub fn stakes(&self, site: &Site) -> &[Stake] {
        &self.stakes[site.stakes.clone()]
    }

    pub fn gives(&self, stake: &Stake) -> &[Amount] {
        &self.amounts[stake.amounts..][..self.resources.len()]
    }

    /// What the site has free once the candidates that `goes` accepts have left.
    pub fn freed(&self, site: &Site, goes: impl Fn(usize) -> bool) -> SmallVec<[Amount; 4]> {
        let mut free = SmallVec::from_slice(self.free(site));
        for stake in self
            .stakes(site)
            .iter()
            .filter(|stake| goes(stake.candidate))
        {
            free.iter_mut()
                .zip(self.gives(stake))
                .for_each(|(free, more)| *free += more);
        }
        if let Some(ceiling) = site.ceiling {
            let gpus = free
                .iter_mut()
                .zip(&self.resources)
                .filter(|(_, res)| self.engine.catalogue.is_gpu(**res));
            gpus.for_each(|(free, _)| *free = ceiling.min(*free));
        }
        free
    }

    /// How many pods of a set fit in that much room on the site.
    pub fn hosts(&self, site: &Site, set: usize, free: &[Amount]) -> u32 {
        let most = if site.allowed[set] {
            self.want.form.sets[set].fewest
        } else {
            0
        };
        let needs = self.demands[set]
            .iter()
            .zip(free)
            .filter(|(each, _)| **each > 0);
        needs.fold(most, |pods, (each, free)| holds(*free, *each, pods))
    }

    fn survey(&mut self, index: usize) {
        let (engine, want, outlook) = (self.engine, self.want, Outlook::at(Horizon::Later));
        let allows = |set: &crate::state::forms::SetForm| {
            set.fewest > 0 && engine.allows(want, set, index, &outlook)
        };
        let allowed: SmallVec<_> = want.form.sets.iter().map(allows).collect();
        if !allowed.contains(&true) {
            return;
        }
        let before = (
            self.amounts.len(),
            self.stakes.len(),
            self.candidates.len(),
            self.seen.len(),
        );
        self.amounts.extend(
            self.resources
                .iter()
                .map(|res| engine.free(want, index, *res, &outlook)),
        );
        let node = &engine.nodes[index];
        let reach = self.reach;
        for tenant in node
            .tenants
            .iter()
            .filter(|tenant| reach.covers(engine, tenant))
        {
            let entry = &engine.entries[tenant.work];
            if !(entry.stoppable || entry.idle)
                || !node.booked.is_empty() && engine.is_sheltered(want, tenant.work, index)
            {
                continue;
            }
            let Some(candidate) = self.candidate(tenant.work) else {
                continue;
            };
            if self.stakes[before.1..]
                .last()
                .is_none_or(|last| last.candidate != candidate)
            {
                self.stakes.push(Stake {
                    candidate,
                    amounts: self.amounts.len(),
                });
                self.amounts.extend(self.resources.iter().map(|_| 0));
            }
            let (set, from) = (
                &entry.form.sets[tenant.set],
                self.amounts.len() - self.resources.len(),
            );
            let unprotected = self.candidates[candidate].opens.tier < Tier::Protected;
            for (at, res) in self.resources.iter().enumerate() {
                let amount = set.requested(*res) * Amount::from(tenant.pods);
                self.amounts[from + at] += amount;
                self.freeable[at] += if unprotected { amount } else { 0 };
            }
            self.any_candidate = true;
        }
        let ceiling = engine.gpu_ceiling(want, index);
        let site = Site {
            node: index,
            allowed,
            ceiling,
            free: before.0,
            stakes: before.1..self.stakes.len(),
        };
        let most = self.freed(&site, |_| true);
        if (0..self.demands.len()).all(|set| self.hosts(&site, set, &most) == 0) {
            self.amounts.truncate(before.0);
            self.stakes.truncate(before.1);
            if self.seen.len() == before.3 {
                self.candidates.truncate(before.2);
            }
            return;
        }
        let (stakes, candidates) = (&mut self.stakes[before.1..], &mut self.candidates);
        stakes
            .iter()
            .for_each(|stake| candidates[stake.candidate].sites += 1);
        stakes.sort_by(|one, other| {
            let (one, other) = (&candidates[one.candidate], &candidates[other.candidate]);
            one.score.cmp(&other.score).then_with(|| {
                engine
                    .juniority(one.work)
                    .cmp(&engine.juniority(other.work))
            })
        });
        self.sites.push(site);
    }

    fn candidate(&mut self, work: usize) -> Option<usize> {
        let remembered = self.engine.entries[work].seats.len() > 1 || self.is_over_limit();
        if let Some(known) = remembered.then(|| self.seen.get(&work)).flatten() {
            return *known;
        }
        let index = self.assess(work).map(|candidate| {
            self.candidates.push(candidate);
            self.candidates.len() - 1
        });
        if remembered && index.is_some() {
            self.seen.insert(work, index);
        }
        index
    }
}
