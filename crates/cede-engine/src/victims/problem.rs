//! The nodes that a waiter could use, and the candidates on them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Add, Range};

use smallvec::SmallVec;

use super::Terms;
use super::levels::{Level, Tier, Turn};
use super::reach::Reach;
use crate::engine::Engine;
use crate::model::{Cause, Dimension, Shield, Time, VictimRule};
use crate::placement::room::{Horizon, Outlook, Want};
use crate::protections::Minimum;
use crate::quota::Usage;
use crate::state::amounts::{Amount, Res, Share, holds};
use crate::state::ledger::Stay;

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
        let (cost, age) = (self.cost.saturating_add(other.cost), self.age.saturating_add(other.age));
        Self { cost, victims: self.victims + other.victims, age }
    }
}

#[derive(Clone, Debug)]
pub struct Candidate {
    pub work: usize,
    /// `None` for one that only holds room.
    pub cause: Option<Cause>,
    pub score: Score,
    /// The level at which it opens, as far as its project has borrowed.
    pub opens: Level,
    /// The level from which what its project has borrowed no longer matters.
    pub unbound: Option<Level>,
    /// The waiter's resources that it requests, and those that it borrows.
    pub asks: Mask,
    pub borrows: Mask,
    /// Taking others of its project and priority may bring it inside the quota.
    pub tight: bool,
    /// Indexes into [`Problem::minimums`], and how many it takes from each.
    pub minimums: SmallVec<[(u32, u32); 2]>,
    /// On how many of the sites it is.
    pub sites: u32,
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
    free: usize,
    stakes: Range<usize>,
}

pub struct Problem<'a> {
    pub engine: &'a Engine,
    pub want: &'a Want<'a>,
    pub terms: Terms,
    reach: Reach,
    pub resources: SmallVec<[Res; 4]>,
    /// What one pod of each set needs of each resource.
    pub demands: SmallVec<[SmallVec<[Amount; 4]>; 2]>,
    pub sites: Vec<Site>,
    pub candidates: Vec<Candidate>,
    pub minimums: Vec<Minimum>,
    /// When the first `minRuntime` among the candidates runs out.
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
        Self::within(Reach::new(engine, want, terms), engine, want, terms, nodes)
    }

    pub(super) fn within(reach: Reach, engine: &'a Engine, want: &'a Want<'a>, terms: Terms, nodes: &[usize]) -> Self {
        let mut resources: SmallVec<[Res; 4]> = SmallVec::new();
        let needed = want.form.sets.iter().filter(|set| set.fewest > 0);
        for (res, _) in needed.flat_map(|set| &set.requests) {
            if !resources.contains(res) {
                resources.push(*res);
            }
        }
        resources.sort_by_key(|res| !engine.catalogue.is_gpu(*res));
        let demands =
            want.form.sets.iter().map(|set| resources.iter().map(|res| set.requested(*res)).collect()).collect();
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
        for stake in self.stakes(site).iter().filter(|stake| goes(stake.candidate)) {
            free.iter_mut().zip(self.gives(stake)).for_each(|(free, more)| *free += more);
        }
        free
    }

    /// How many pods of a set fit in that much room on the site.
    pub fn hosts(&self, site: &Site, set: usize, free: &[Amount]) -> u32 {
        let most = if site.allowed[set] { self.want.form.sets[set].fewest } else { 0 };
        let needs = self.demands[set].iter().zip(free).filter(|(each, _)| **each > 0);
        needs.fold(most, |pods, (each, free)| holds(*free, *each, pods))
    }

    fn survey(&mut self, index: usize) {
        let (engine, want, outlook) = (self.engine, self.want, Outlook::at(Horizon::Later));
        let allows = |set: &crate::state::forms::SetForm| set.fewest > 0 && engine.allows(want, set, index, &outlook);
        let allowed: SmallVec<_> = want.form.sets.iter().map(allows).collect();
        if !allowed.contains(&true) {
            return;
        }
        let before = (self.amounts.len(), self.stakes.len(), self.candidates.len(), self.seen.len());
        self.amounts.extend(self.resources.iter().map(|res| engine.free(want, index, *res, &outlook)));
        let node = &engine.nodes[index];
        let reach = self.reach;
        for tenant in node.tenants.iter().filter(|tenant| reach.covers(engine, tenant)) {
            let entry = &engine.entries[tenant.work];
            if !(entry.stoppable || entry.idle)
                || !node.booked.is_empty() && engine.is_sheltered(want, tenant.work, index)
            {
                continue;
            }
            let Some(candidate) = self.candidate(tenant.work) else { continue };
            if self.stakes[before.1..].last().is_none_or(|last| last.candidate != candidate) {
                self.stakes.push(Stake { candidate, amounts: self.amounts.len() });
                self.amounts.extend(self.resources.iter().map(|_| 0));
            }
            let (set, from) = (&entry.form.sets[tenant.set], self.amounts.len() - self.resources.len());
            let unprotected = self.candidates[candidate].opens.tier < Tier::Protected;
            for (at, res) in self.resources.iter().enumerate() {
                let amount = set.requested(*res) * Amount::from(tenant.pods);
                self.amounts[from + at] += amount;
                self.freeable[at] += if unprotected { amount } else { 0 };
            }
            self.any_candidate = true;
        }
        let site = Site { node: index, allowed, free: before.0, stakes: before.1..self.stakes.len() };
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
        stakes.iter().for_each(|stake| candidates[stake.candidate].sites += 1);
        stakes.sort_by(|one, other| {
            let (one, other) = (&candidates[one.candidate], &candidates[other.candidate]);
            one.score.cmp(&other.score).then_with(|| engine.juniority(one.work).cmp(&engine.juniority(other.work)))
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

    /// Whether, and at which level, the waiter may stop this workload.
    fn assess(&mut self, work: usize) -> Option<Candidate> {
        let (engine, want) = (self.engine, self.want);
        let entry = &engine.entries[work];
        let own = self.is_own(work);
        let lower = entry.priority < want.work.priority();
        let idle = entry.idle && self.terms.takes_idle && engine.may_stop_idle(work, self.terms.rehearsal, want.now);
        let reclaims = !own && self.terms.reclaims;
        if !idle && !(self.terms.armed && entry.stoppable && (lower || reclaims)) {
            return None;
        }
        let requests = |res: &Res| entry.form.sets.iter().any(|set| set.requested(*res) > 0);
        let asks =
            self.resources.iter().zip(0..).filter(|(res, _)| requests(res)).fold(0, |mask, (_, at)| mask | bit(at));
        let usage = self.usage_of(work);
        let borrows = self.borrowed(work, usage) & asks;
        let level = |tier| Level { tier, priority: entry.priority, turn: if own { Turn::Own } else { Turn::Others } };
        let baseline = engine.settings.victims == VictimRule::NewestFirst;
        let (mut opens, mut unbound) = match (own, borrows != 0) {
            _ if idle => (Level::of(Tier::Idle), Some(Level::of(Tier::Idle))),
            (true, _) if baseline => (level(Tier::Own), None),
            (false, _) if baseline => (reclaims.then_some(level(Tier::Borrowed))?, None),
            (true, true) => (level(Tier::Borrowed), Some(level(Tier::Own))),
            (true, false) => (level(Tier::Own), Some(level(Tier::Own))),
            (false, true) => (level(Tier::Borrowed), None),
            (false, false) => return None,
        };
        let age = entry.clock.started.map_or(0, |at| (want.now - at).0.max(0).unsigned_abs());
        let mut score = Score { cost: if idle { 0 } else { entry.cost(want.now).0 }, victims: 1, age };
        let mut cause = Some(match (idle, reclaims) {
            (true, _) => Cause::Idle,
            (false, true) => Cause::Quota,
            (false, false) => Cause::Priority,
        });
        if entry.stay == Stay::Freeing {
            engine.may_outrank(want, work).then_some(())?;
            opens = Level::of(Tier::Nobody);
            (unbound, score.cost, cause) = (own.then_some(opens), 0, None);
        }
        // With all of its rank gone, is the last of them still borrowing?
        let above = engine.accounts[entry.account].usage(i64::from(entry.priority) + 1) + self.counted_in(work);
        let tight = !idle && borrows != 0 && self.borrowed(work, above + entry.share) & asks != borrows;
        let mut candidate =
            Candidate { work, cause, score, opens, unbound, asks, borrows, tight, minimums: SmallVec::new(), sites: 0 };
        if entry.guarded && self.terms.protections && !idle && cause.is_some() {
            self.guard(&mut candidate);
        }
        Some(candidate)
    }

    fn guard(&mut self, candidate: &mut Candidate) {
        let engine = self.engine;
        let priority = engine.entries[candidate.work].priority;
        for shield in engine.shields(candidate.work, self.want.now) {
            let tier = match shield {
                Shield::MaxCheckpointAge { .. } => {
                    let askable = engine.save_allowance(&engine.works[candidate.work]).is_some();
                    if askable || self.terms.overdue {
                        continue;
                    }
                    Tier::Lapsing
                }
                _ if candidate.cause == Some(Cause::Quota) => Tier::Lapsing,
                _ => Tier::Protected,
            };
            if let Shield::MinRuntime { until } = shield {
                self.next_lapse = Some(self.next_lapse.map_or(until, |other| other.min(until)));
            }
            candidate.opens = candidate.opens.max(Level { tier, priority, turn: Turn::LastReplica });
        }
        for (minimum, takes) in engine.minimums(candidate.work) {
            let at = self.minimums.iter().rposition(|known| *known == minimum).unwrap_or_else(|| {
                self.minimums.push(minimum);
                self.minimums.len() - 1
            });
            candidate.minimums.push((at as u32, takes));
        }
    }

    fn is_own(&self, work: usize) -> bool {
        self.reach.account == Some(self.engine.entries[work].account)
    }

    /// The waiter, where it fills the quota of this workload's project.
    fn counted_in(&self, work: usize) -> Share {
        if self.is_own(work) { self.want.claim.share } else { Share::default() }
    }

    pub fn usage_of(&self, work: usize) -> Share {
        let entry = &self.engine.entries[work];
        self.engine.accounts[entry.account].usage(entry.priority.into()) + self.counted_in(work)
    }

    /// The waiter's resources that a workload borrows, as far as this waiter goes, at that usage.
    pub fn borrowed(&self, work: usize, total: Share) -> Mask {
        let entry = &self.engine.entries[work];
        let usage = Usage { account: &self.engine.accounts[entry.account], own: &entry.share, total };
        if usage.inside() {
            return 0;
        }
        let wholly = !self.terms.reclaims && !self.is_own(work);
        let borrows = |res: &Res| usage.borrows(self.engine.catalogue[*res].dimension, wholly);
        self.resources.iter().zip(0..).filter(|(res, _)| borrows(res)).fold(0, |mask, (_, at)| mask | bit(at))
    }

    /// What its going does for the waiter's limits.
    pub fn relief(&self, candidate: usize) -> Share {
        let entry = &self.engine.entries[self.candidates[candidate].work];
        if entry.account != self.want.work.account {
            return Share::default();
        }
        let replicas = entry.service.as_ref().and_then(|service| self.engine.services.get(service));
        entry.share + Share::only(Dimension::Workloads, replicas.is_some_and(|all| all.staying == 1).into())
    }
}

impl Engine {
    /// Of victims that are otherwise equal, the one submitted last goes first.
    pub(super) fn juniority(&self, work: usize) -> impl Ord {
        let spec = &self.works[work].spec;
        Reverse((spec.submitted, spec.sequence, spec.id.replica_index(), &spec.id))
    }
}
