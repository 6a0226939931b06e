//! All that a waiter's answer depends on in its own project.
//!
//! A project's usage changes with every start and stop, and seldom in a way that matters to a given
//! waiter. A line is served again only when its stance is new.

use smallvec::SmallVec;

use super::quota::{self, Claim};
use super::victims::{self, Level, Rights, Tier};
use crate::ledger::View;
use crate::world::Work;

#[derive(Clone, Debug)]
pub struct Stance {
    pub claim: Claim,
    pub rights: Rights,
    /// For each lower priority in its project, a bit for each dimension in which the waiter would
    /// leave that work borrowing.
    overflow: SmallVec<[(i32, u8); 2]>,
}

pub fn of(view: &View, work: &Work) -> Stance {
    let (claim, usage) = (quota::claim(view, work), view.usage(work.account));
    let rights = victims::rights(view, work, &claim);
    let lower = usage.priorities().filter(|one| Some(*one) < rights.below);
    let exceeded = |one: i32| quota::exceeded(usage, usage.at_rank(one.into()) + claim.share);
    let overflow = lower.map(|one| (one, exceeded(one))).collect();
    Stance {
        claim,
        rights,
        overflow,
    }
}

impl Stance {
    /// Whether an answer stands that looked for victims up to this level. Whether the project's
    /// own work borrows decides only the level at which it opens.
    pub fn is_same_up_to(&self, other: &Self, level: Option<Level>) -> bool {
        let matters = |(priority, _): &&(i32, u8)| {
            level.is_some_and(|up_to| {
                Level::first_of_own(*priority) <= up_to && up_to.tier <= Tier::Own
            })
        };
        let [own, others] = [self, other].map(|one| one.overflow.iter().filter(matters));
        self.claim == other.claim && self.rights == other.rights && own.eq(others)
    }
}
