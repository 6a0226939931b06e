//! Quotas are worked out again after each victim, so victims need an order in which each still
//! borrows when it goes.

use smallvec::SmallVec;

use super::{Candidate, Candidates, Mask};
use crate::ledger::{Book, Posting, Usage};
use crate::model::Cause;
use crate::world::{Amount, Share};

/// What some victims take out of each book.
#[derive(Default)]
struct Departures(SmallVec<[(Book, Share); 4]>);

impl Departures {
    fn add(&mut self, victim: &Posting, times: Amount) {
        for (book, share) in victim.charge().entries() {
            match self.0.iter_mut().find(|(other, _)| *other == book) {
                Some((_, sum)) => *sum += share.times(times),
                None => self.0.push((book, share.times(times))),
            }
        }
    }

    fn from(&self, book: Book) -> Share {
        let known = self.0.iter().find(|(other, _)| *other == book);
        known.map(|(_, share)| *share).unwrap_or_default()
    }
}

impl Candidates<'_> {
    /// Whether the candidate's rank can go in some order in which each borrows when its turn comes.
    /// Lower priority goes first and changes nothing for higher, so each rank stands alone.
    ///
    /// The order is found from the last victim back. Taking one out only leaves the rest borrowing
    /// more, so no choice is ever wrong.
    pub(super) fn all_borrow(
        &self,
        candidate: usize,
        others: impl Iterator<Item = usize>,
        lacking: Mask,
    ) -> bool {
        let this = &self[candidate];
        let others = others.map(|one| &self[one]);
        let others = others.filter(|one| one.rank() == this.rank());
        let mut rank: SmallVec<[&Candidate; 8]> = others.chain([this]).collect();
        if rank.len() == 1 {
            return true;
        }
        // What is idle or only held goes before all that, and so never makes a run count as
        // borrowed.
        let is_busy = |one: &Candidate| one.cause != Cause::Idle && one.posting.stay.runs();
        rank.sort_by_key(|one| (is_busy(one), one.posting.share));
        let mut gone = Departures::default();
        rank.iter().for_each(|one| gone.add(one.posting, 1));
        while let Some(largest) = rank.last() {
            let may_be_last = |at: &usize| {
                let one = rank[*at];
                // Of those that fill the same quotas, the largest leaves the most for the rest.
                let is_alike = |later: &&Candidate| {
                    later.posting.charge().has_same_quotas(one.posting.charge())
                };
                let after_the_rest = |book, usage: &Usage| {
                    self.filled(one.posting, usage) - gone.from(book)
                        + one.posting.charge().in_book(book)
                };
                is_busy(one) == is_busy(largest)
                    && !rank[at + 1..].iter().any(is_alike)
                    && (one.cause == Cause::Idle
                        || self.borrowed(one.posting, one.standard, after_the_rest)
                            & one.asks
                            & lacking
                            != 0)
            };
            let Some(last) = (0..rank.len()).rfind(may_be_last) else {
                return false;
            };
            gone.add(rank.remove(last).posting, -1);
        }
        true
    }
}
