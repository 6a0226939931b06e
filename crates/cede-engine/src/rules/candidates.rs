//! The holders that one waiter may stop, and which of them may go together: quotas are worked out
//! again after each victim, and minimums are shared. Every part of a valid set is valid.

mod shared_quotas;
mod succession;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, Div, Index};

use smallvec::SmallVec;

use super::limits::Excess;
use super::protections::{self, Minimum};
use super::quota::Fit;
use super::room::Waiter;
use super::victims::*;
use super::{holds, policy, quota, reservations};
use crate::ledger::{Book, Posting, Usage, View};
use crate::model::*;
use crate::world::*;

/// Some of the waiter's resources, one bit for each. Those past the last bit share it.
pub type Mask = u32;

pub fn bit(resource: usize) -> Mask {
    1 << resource.min(31)
}

/// An amount for each limit that a waiter passes, in the order of its claim's.
pub type PerLimit = SmallVec<[Amount; 2]>;

/// An account and a priority.
pub type Rank = (AccountKey, i32);

/// The part of a rank that is on one model, where its account has a quota of each.
pub type ModelRank = (Book, i32);

/// Least cost, then fewest victims, then latest start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    pub cost: u64,
    pub victims: u32,
    pub age: u64,
}

impl Score {
    pub const WORST: Self = Self {
        cost: u64::MAX,
        victims: u32::MAX,
        age: u64::MAX,
    };

    pub fn of_victim(Cost(cost): Cost, age: Span) -> Self {
        let (victims, age) = (1, age.0.max(0).unsigned_abs());
        Self { cost, victims, age }
    }
}

impl Add for Score {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cost: self.cost.saturating_add(other.cost),
            victims: self.victims.saturating_add(other.victims),
            age: self.age.saturating_add(other.age),
        }
    }
}

impl Sum for Score {
    fn sum<I: Iterator<Item = Self>>(scores: I) -> Self {
        scores.fold(Self::default(), Add::add)
    }
}

/// Rounds down, so that the parts together are never more than the whole.
impl Div<u32> for Score {
    type Output = Self;

    fn div(self, parts: u32) -> Self {
        Self {
            cost: self.cost / u64::from(parts),
            victims: self.victims / parts,
            age: self.age / u64::from(parts),
        }
    }
}

/// The terms of one search for victims.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub rights: Rights,
    /// The waiter has reached its max wait.
    pub is_overdue: bool,
    /// Costs are taken as they will be then.
    pub priced_at: Time,
}

impl Terms {
    pub const fn new(view: &View, rights: Rights, is_overdue: bool) -> Self {
        Self {
            rights,
            is_overdue,
            priced_at: view.now,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub posting: &'a Posting,
    pub cause: Cause,
    pub score: Score,
    standard: Standard,
    /// The highest account at which it must borrow.
    branch: AccountKey,
    /// The level at which it opens, as far as it has borrowed.
    pub opens: Level,
    /// The level from which what its project has borrowed no longer matters.
    pub unbound: Option<Level>,
    /// The waiter's resources that it requests, and those of them that it borrows.
    asks: Mask,
    borrows: Mask,
    /// Taking others of its rank may bring it inside a quota.
    pub tight: bool,
    /// Indexes into [`Candidates::minimums`], and how many it takes from each.
    pub minimums: SmallVec<[(u32, u32); 2]>,
}

impl Candidate<'_> {
    /// Whether it may go at this level only if it borrows.
    fn is_bound_at(&self, level: Level) -> bool {
        self.unbound.is_none_or(|unbound| level < unbound)
    }

    /// Whether it may go at all at this level, for a waiter that lacks these resources.
    pub fn is_open(&self, level: Level, lacking: Mask) -> bool {
        self.opens <= level && (self.borrows & lacking != 0 || !self.is_bound_at(level))
    }

    /// Whether its going can keep another candidate from going.
    pub fn is_entangled(&self) -> bool {
        self.tight || !self.minimums.is_empty()
    }

    /// Those of one priority beneath one account fill its quota together.
    pub fn rank(&self) -> Rank {
        (self.branch, self.posting.priority)
    }
}

/// Candidates are named by their index in `all`.
pub struct Candidates<'a> {
    pub waiter: &'a Waiter<'a>,
    pub terms: Terms,
    /// What the waiter requests, GPUs first.
    pub resources: SmallVec<[Res; 4]>,
    pub all: Vec<Candidate<'a>>,
    minimums: Vec<Minimum>,
    known: BTreeMap<WorkKey, Option<usize>>,
}

impl<'a> Index<usize> for Candidates<'a> {
    type Output = Candidate<'a>;

    fn index(&self, index: usize) -> &Candidate<'a> {
        &self.all[index]
    }
}

impl<'a> Candidates<'a> {
    pub fn new(waiter: &'a Waiter<'a>, terms: Terms) -> Self {
        let mut candidates = Self {
            waiter,
            terms,
            resources: waiter.resources(),
            all: Vec::new(),
            minimums: Vec::new(),
            known: BTreeMap::new(),
        };
        for holder in under_passed_limits(waiter) {
            candidates.add(holder);
        }
        candidates
    }

    /// Returns the holder's index, if the waiter may stop it.
    pub fn add(&mut self, holder: &'a Posting) -> Option<usize> {
        let may_be_met_again = holder.seats.len() > 1 || self.is_over_limit();
        if may_be_met_again && let Some(known) = self.known.get(&holder.work) {
            return *known;
        }
        let candidate = self.assess(holder);
        let index = candidate.is_some().then_some(self.all.len());
        self.all.extend(candidate);
        if may_be_met_again {
            self.known.insert(holder.work, index);
        }
        index
    }

    fn assess(&mut self, holder: &'a Posting) -> Option<Candidate<'a>> {
        let (view, terms) = (self.waiter.view, self.terms);
        let asks = self.mask(|res| holder.form.sets.iter().any(|set| set.requested(res) > 0));
        let (rival, mut borrows) = (holder.rival(), 0);
        let opening = may_stop(view, &terms.rights, rival, |standard| {
            borrows = self.borrowed(holder, standard, |_, usage| self.filled(holder, usage)) & asks;
            borrows != 0
        })?;
        let standard = standard(view, &terms.rights, holder.account);
        let opens = level_with_shields(view, &terms.rights, holder, opening, terms.is_overdue);
        let mut unbound = opening.unbound;
        if !holder.stay.runs() {
            if !holds::may_outrank(self.waiter, view.work(holder.work)) {
                return None;
            }
            unbound = unbound.and(Some(opens));
        }
        let age = holder.clock.started.map_or(Span::ZERO, |at| view.now - at);
        let score = Score::of_victim(price(holder, opening.cause, terms.priced_at), age);
        // With all the rest of its rank gone, would it still borrow?
        let alone = |book, usage: &Usage| {
            let rank = i64::from(holder.priority);
            usage.at_rank(rank + 1) + usage.assured_below(rank) + holder.charge().in_book(book)
        };
        let tight = borrows != 0 && self.borrowed(holder, standard, alone) & asks != borrows;
        let mut minimums = SmallVec::new();
        // No minimum keeps idle work, but what that takes is no longer there for others to take.
        if holder.listed.guarded && !terms.rights.ignores_protections {
            for (minimum, takes) in protections::minimums(view, holder) {
                let known = self.minimums.iter().rposition(|one| *one == minimum);
                minimums.push((known.unwrap_or(self.minimums.len()) as u32, takes));
                if known.is_none() {
                    self.minimums.push(minimum);
                }
            }
        }
        Some(Candidate {
            posting: holder,
            cause: opening.cause,
            score,
            standard,
            branch: view.path(holder.account)[standard.accounts - 1],
            opens,
            unbound,
            asks,
            borrows,
            tight,
            minimums,
        })
    }

    pub fn mask(&self, has: impl Fn(Res) -> bool) -> Mask {
        let numbered = self.resources.iter().zip(0..);
        numbered
            .filter(|(res, _)| has(**res))
            .fold(0, |mask, (_, at)| mask | bit(at))
    }

    pub fn is_own(&self, holder: &Posting) -> bool {
        self.waiter.work.account == holder.account
    }

    fn filled(&self, holder: &Posting, usage: &Usage) -> Share {
        quota::filled_for(policy(self.waiter.view), usage, holder.priority)
    }

    /// The waiter, where it fills the quota of the holder's project.
    fn counted_in(&self, holder: &Posting, book: Book) -> Share {
        if self.is_own(holder) {
            self.waiter.claim.charge().in_book(book)
        } else {
            Share::default()
        }
    }

    /// The waiter's resources that a holder borrows by some standard, where `filled` says what fills
    /// each quota apart from the waiter.
    fn borrowed(
        &self,
        holder: &Posting,
        standard: Standard,
        filled: impl Fn(Book, &Usage) -> Share,
    ) -> Mask {
        let (view, charge) = (self.waiter.view, holder.charge());
        let fill = |book, _| {
            let usage = view.usage_behind_holder(book);
            (usage, filled(book, usage) + self.counted_in(holder, book))
        };
        let mut borrowed = Mask::MAX;
        for account in charge.accounts().take(standard.accounts) {
            if borrowed != 0 {
                let borrowing = Fit::at(account, charge, fill).borrowing();
                borrowed &=
                    self.mask(|res| borrowing.of(view.catalogue[res].dimension, standard.wholly));
            }
        }
        borrowed
    }

    /// The most whole cards that may go from a candidate's rank and model, where a quota bounds that
    /// and the candidate is the largest to go. The quota is that of its account at this height, or of
    /// the highest at which it must borrow.
    pub fn most_from_rank(
        &self,
        candidate: &Candidate,
        level: Level,
        height: usize,
    ) -> Option<(ModelRank, Amount)> {
        if !candidate.tight || !candidate.is_bound_at(level) {
            return None;
        }
        let (view, holder) = (self.waiter.view, candidate.posting);
        let account = view.path(holder.account)[height.min(candidate.standard.accounts - 1)];
        let fill = |book, _| {
            let usage = view.usage_behind_holder(book);
            (
                usage,
                self.filled(holder, usage) + self.counted_in(holder, book),
            )
        };
        let excess = quota::excess(view, account, holder.charge(), fill)?;
        let [excess, largest] = [excess, holder.share.gpus()].map(cards_for);
        let rank = (holder.charge().narrowest_book(account), holder.priority);
        Some((
            rank,
            most_to_take(excess, largest, !candidate.standard.wholly),
        ))
    }

    /// At how many accounts any must borrow.
    pub fn heights(&self) -> usize {
        self.all
            .iter()
            .map(|one| one.standard.accounts)
            .max()
            .unwrap_or(1)
    }

    pub fn is_over_limit(&self) -> bool {
        !self.waiter.claim.over_limit.is_empty()
    }

    /// What a candidate's going does for each limit that the waiter passes.
    pub fn relief(&self, candidate: usize) -> PerLimit {
        let holder = self[candidate].posting;
        let service = holder.service.as_ref();
        let is_last_replica = service.is_some_and(|id| self.waiter.view.replicas(id).staying == 1);
        let relief = |Excess {
                          book, dimension, ..
                      }: &Excess| {
            let share = holder.charge().in_book(*book);
            match dimension {
                _ if !holder.charge().is_in(*book) => 0,
                Dimension::Workloads => share[*dimension] + Amount::from(is_last_replica),
                Dimension::Gpus => {
                    let handed_back = reservations::handed_back(self.waiter, holder);
                    (share - quota::twice_in(*book, handed_back)).gpus()
                }
                _ => share[*dimension],
            }
        };
        self.waiter.claim.over_limit.iter().map(relief).collect()
    }

    pub fn gives_relief(&self, candidate: usize) -> bool {
        self.is_over_limit() && self.relief(candidate).iter().any(|amount| *amount > 0)
    }

    /// By how much the waiter still passes each of those limits once these have gone.
    pub fn over_limit_without(&self, gone: &[usize]) -> PerLimit {
        let left = |excess: &Excess| match excess.dimension {
            Dimension::Workloads => excess.amount - self.services_emptied(gone, excess.book),
            _ => excess.amount,
        };
        let mut over: PerLimit = self.waiter.claim.over_limit.iter().map(left).collect();
        for one in gone.iter().filter(|_| self.is_over_limit()) {
            let pairs = over.iter_mut().zip(self.relief(*one));
            pairs.for_each(|(over, relief)| *over -= relief);
        }
        over
    }

    pub fn is_under_limits_without(&self, gone: &[usize]) -> bool {
        self.over_limit_without(gone).iter().all(|over| *over <= 0)
    }

    /// How many of a book's services go whole with these, where no one replica is the last.
    fn services_emptied(&self, gone: &[usize], book: Book) -> Amount {
        let mut replicas: BTreeMap<&WorkloadId, i64> = BTreeMap::new();
        for holder in gone.iter().map(|one| self[*one].posting) {
            if let Some(service) = &holder.service
                && holder.charge().is_in(book)
            {
                *replicas.entry(service).or_default() += 1;
            }
        }
        replicas.retain(|id, gone| *gone > 1 && *gone == self.waiter.view.replicas(id).staying);
        replicas.len() as Amount
    }

    /// The resources in which a limit is short.
    pub fn limited(&self) -> Mask {
        let (over, all) = (&self.waiter.claim.over_limit, self.waiter.view.catalogue);
        self.mask(|res| {
            over.iter()
                .any(|one| all[res].dimension == Some(one.dimension))
        })
    }

    /// In order, as an outlook takes them.
    pub fn workloads(&self, victims: &[usize]) -> Vec<WorkKey> {
        let mut works = Vec::from_iter(victims.iter().map(|one| self[*one].posting.work));
        works.sort_unstable();
        works
    }

    pub fn score(&self, victims: &[usize]) -> Score {
        victims.iter().map(|one| self[*one].score).sum()
    }

    /// Of victims that are otherwise equal, the one submitted last goes first.
    pub fn juniority(&self, candidate: usize) -> impl Ord + use<'a> {
        let spec = &self.waiter.view.work(self[candidate].posting.work).spec;
        let replica = spec.id.replica_index();
        Reverse((spec.submitted, spec.sequence, replica, &spec.id))
    }

    /// Every level at which something more may go.
    pub fn levels(&self) -> Vec<Level> {
        let mut levels = vec![Level::first_of(Tier::Nobody)];
        for one in &self.all {
            levels.extend(one.unbound.into_iter().chain([one.opens]));
            levels.extend(one.minimums.iter().map(|(at, _)| self.waiver(one, *at)));
        }
        levels.sort_unstable();
        levels.dedup();
        levels
    }

    /// The level from which a minimum no longer keeps the candidate.
    fn waiver(&self, candidate: &Candidate, minimum: u32) -> Level {
        match self.minimums[minimum as usize].shield {
            _ if candidate.cause == Cause::Idle => candidate.opens,
            None => Level::last_of(candidate.opens.tier, candidate.posting.priority),
            Some(_) => overridden_at(candidate.cause, candidate.posting.priority),
        }
    }

    /// Whether a candidate may join `others`, which are valid.
    pub fn may_join(
        &self,
        candidate: usize,
        others: impl Iterator<Item = usize> + Clone,
        level: Level,
        lacking: Mask,
    ) -> bool {
        let this = &self[candidate];
        let is_within = |(minimum, _): &(u32, u32)| {
            let (mut taken, mut binds) = (0, false);
            for one in others.clone().chain([candidate]).map(|one| &self[one]) {
                for (_, takes) in one.minimums.iter().filter(|(at, _)| at == minimum) {
                    taken += i64::from(*takes);
                    binds |= level < self.waiver(one, *minimum);
                }
            }
            !binds || taken <= self.minimums[*minimum as usize].spare
        };
        let must_borrow = this.tight && this.is_bound_at(level);
        this.minimums.iter().all(is_within)
            && (!must_borrow || self.all_borrow(candidate, others, lacking))
    }

    /// The first of the victims that may not join those before it.
    pub fn first_invalid(&self, victims: &[usize], level: Level, lacking: Mask) -> Option<usize> {
        (0..victims.len()).find(|at| {
            let (this, earlier) = (victims[*at], victims[..*at].iter().copied());
            !self[this].is_open(level, lacking) || !self.may_join(this, earlier, level, lacking)
        })
    }

    /// These victims by id, each with the protections that stopping it goes against.
    pub fn chosen(&self, victims: &[usize]) -> Vec<Chosen<'a>> {
        let mut victims = Vec::from_iter(victims.iter().map(|one| &self[*one]));
        // Idle work takes from a minimum first, and never goes against it.
        victims.sort_by_key(|one| (one.cause != Cause::Idle, &one.posting.id));
        let view = self.waiter.view;
        let mut taken: BTreeMap<_, i64> = BTreeMap::new();
        let choose = |one: &Candidate<'a>| {
            let mut breaches = Vec::new();
            if one.posting.listed.guarded && policy(view).protects {
                let work = view.work(one.posting.work);
                breaches.extend(protections::breached_by_stop(view, work));
                for (minimum, takes) in protections::minimums(view, one.posting) {
                    let Some(shield) = minimum.shield else {
                        continue;
                    };
                    let taken = taken.entry((minimum.of, minimum.spare)).or_default();
                    *taken += i64::from(takes);
                    if *taken > minimum.spare {
                        breaches.push(shield);
                    }
                }
            }
            if one.cause == Cause::Idle {
                breaches.clear();
            }
            Chosen {
                posting: one.posting,
                cause: one.cause,
                cost: Cost(one.score.cost),
                breaches,
                moves_to: None,
            }
        };
        let mut chosen = Vec::from_iter(victims.into_iter().map(choose));
        chosen.sort_by_key(|one| &one.posting.id);
        chosen
    }
}

/// The work that may help a waiter with a limit wherever it runs, by id: its project's own, and what
/// others borrow under the same tenant.
fn under_passed_limits<'a>(waiter: &Waiter<'a>) -> Vec<&'a Posting> {
    let (view, own) = (waiter.view, waiter.work.account);
    let accounts = waiter.claim.over_limit.iter().map(|one| one.book.account);
    let Some(highest) = accounts.min_by_key(|account| view.path(*account).len()) else {
        return Vec::new();
    };
    let mut holders = Vec::from_iter(view.placed(own));
    for account in view.downwards(highest) {
        if account != own && view.account(account).kind == AccountKind::Project {
            holders.extend(view.borrowers(account));
        }
    }
    // What its relatives borrow at the tenants between changes with those tenants' usage.
    view.usage(highest);
    holders.sort_by_key(|holder| &holder.id);
    holders
}
