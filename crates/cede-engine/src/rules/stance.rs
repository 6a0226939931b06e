//! All that a waiter's answer depends on in its own project.
//!
//! A project's usage changes with every start and stop, and seldom in a way that matters to a given
//! waiter. A line is served again only when its stance is new.

use smallvec::SmallVec;

use super::quota::{self, Claim};
use super::victims::{self, Level, Rights, Tier, Turn};
use crate::ledger::View;
use crate::world::Work;

#[derive(Clone, Debug, PartialEq)]
pub struct Stance {
    pub claim: Claim,
    pub rights: Rights,
    /// None of its own project's work opens to it below this level.
    pub own_from: Option<Level>,
    /// For each lower rank, a bit for each dimension in which the waiter would leave it borrowing.
    overflow: SmallVec<[(i64, u8); 2]>,
}

pub fn of(view: &View, work: &Work) -> Stance {
    let (claim, usage) = (quota::claim(view, work), view.usage(work.account));
    let rights = victims::rights(view, work, &claim);
    let lowest = view.lowest_priority(work.account);
    let own_from = match lowest.filter(|lowest| Some(*lowest) < rights.below) {
        Some(_) if !usage.held.is_empty() => Some(Level::first_of(Tier::Nobody)),
        Some(priority) => Some(Level::new(Tier::Borrowed, priority, Turn::Own)),
        None => None,
    };
    let lower = usage.ranks().filter(|rank| *rank < work.priority().into());
    let exceeded = |rank| quota::exceeded(usage, usage.at_rank(rank) + claim.share);
    let overflow = lower.map(|rank| (rank, exceeded(rank))).collect();
    Stance {
        claim,
        rights,
        own_from,
        overflow,
    }
}
