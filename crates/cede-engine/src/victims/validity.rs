//! Whether candidates may go together: quotas are worked out again after each, and minimums are
//! shared.
//!
//! Every part of a valid set is valid.

use smallvec::SmallVec;

use super::candidates::Candidate;
use super::levels::{Level, Tier, Turn};
use super::problem::{Mask, Problem};
use crate::model::{Cause, Shield};

impl Candidate {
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
}

impl Problem<'_> {
    pub fn same_rank(&self, one: usize, other: usize) -> bool {
        let rank = |candidate: usize| {
            let entry = &self.engine.entries[self.candidates[candidate].work];
            (entry.account, entry.priority)
        };
        rank(one) == rank(other)
    }

    /// Whether `candidate` may join `others`, which are valid.
    pub fn may_join(
        &self,
        candidate: usize,
        others: impl Iterator<Item = usize> + Clone,
        level: Level,
        lacking: Mask,
    ) -> bool {
        let this = &self.candidates[candidate];
        let within_minimum = |(minimum, takes): &(u32, u32)| {
            let all = others
                .clone()
                .chain([candidate])
                .map(|one| &self.candidates[one]);
            let sharing = all.filter_map(|one| {
                Some((one, one.minimums.iter().find(|(at, _)| at == minimum)?.1))
            });
            let taken: i64 = sharing.map(|(_, takes)| i64::from(takes)).sum();
            *takes == 0
                || taken <= self.minimums[*minimum as usize].spare
                || level >= self.waiver(this, *minimum)
        };
        this.minimums.iter().all(within_minimum)
            && (!this.tight
                || !this.is_bound_at(level)
                || self.all_borrow(candidate, others, lacking))
    }

    /// The level from which a minimum no longer keeps the candidate.
    pub fn waiver(&self, candidate: &Candidate, minimum: u32) -> Level {
        let tier = match self.minimums[minimum as usize].shield {
            None => candidate.opens.tier,
            Some(_) if candidate.cause == Some(Cause::Quota) => Tier::Lapsing,
            Some(_) => Tier::Protected,
        };
        Level {
            tier,
            priority: self.engine.entries[candidate.work].priority,
            turn: Turn::LastReplica,
        }
    }

    /// Lower priority goes first and changes nothing for higher, so each rank stands alone. In it
    /// the smallest goes first, which leaves the most for the rest.
    fn all_borrow(
        &self,
        candidate: usize,
        others: impl Iterator<Item = usize>,
        lacking: Mask,
    ) -> bool {
        let mut rank: SmallVec<[usize; 8]> = others
            .filter(|other| self.same_rank(candidate, *other))
            .collect();
        if rank.is_empty() {
            return true;
        }
        rank.push(candidate);
        let share = |one: usize| self.engine.entries[self.candidates[one].work].share;
        // What is idle or only held goes before all that, and so never makes a run count as
        // borrowed.
        rank.sort_by_key(|one| {
            (
                !matches!(self.candidates[*one].cause, None | Some(Cause::Idle)),
                share(*one),
            )
        });
        let mut usage = self.usage_of(self.candidates[candidate].work);
        rank.into_iter().all(|one| {
            let this = &self.candidates[one];
            let borrows = this.cause == Some(Cause::Idle)
                || self.borrowed(this.work, usage) & this.asks & lacking != 0;
            usage = usage - share(one);
            borrows
        })
    }

    /// The first of the victims that may not join those before it.
    pub fn first_invalid(&self, victims: &[usize], level: Level, lacking: Mask) -> Option<usize> {
        (0..victims.len()).find(|at| {
            let earlier = victims[..*at].iter().copied();
            !self.candidates[victims[*at]].is_open(level, lacking)
                || !self.may_join(victims[*at], earlier, level, lacking)
        })
    }

    /// The protections that stopping each of these victims goes against.
    pub fn breaches(&self, victims: &[usize]) -> Vec<Vec<Shield>> {
        let mut taken: Vec<(crate::protections::Minimum, i64)> = Vec::new();
        let breaches = |victim: &usize| {
            let candidate = &self.candidates[*victim];
            if matches!(candidate.cause, None | Some(Cause::Idle)) {
                return Vec::new();
            }
            let askable = self
                .engine
                .save_allowance(&self.engine.works[candidate.work])
                .is_some();
            let mut shields = self.engine.shields(candidate.work, self.want.now);
            shields
                .retain(|shield| !(askable && matches!(shield, Shield::MaxCheckpointAge { .. })));
            for (minimum, takes) in self.engine.minimums(candidate.work) {
                taken.push((minimum.clone(), takes.into()));
                let sum: i64 = taken
                    .iter()
                    .filter(|(one, _)| *one == minimum)
                    .map(|(_, takes)| takes)
                    .sum();
                shields.extend(minimum.shield.filter(|_| sum > minimum.spare));
            }
            shields
        };
        victims.iter().map(breaches).collect()
    }
}
