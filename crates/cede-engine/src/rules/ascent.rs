//! What would fill each quota above a waiter, were it running.
//!
//! That is more than its usage and the waiter's share: the waiter may push lower priority out of a
//! nearer quota, and that work is then no longer assured at the tenants above.

use smallvec::SmallVec;

use super::quota::{self, Filled};
use crate::ledger::{Book, Charge, Layer, View};
use crate::model::Dimension;
use crate::world::{AccountKey, Amount, Share};

/// Goes up a waiter's path, from its project.
pub struct Ascent<'a> {
    view: &'a View<'a>,
    /// The waiter's GPUs that its reservations count as unused already.
    covered: Amount,
    /// The assured work that it pushes out, in the books of the account that has been reached.
    displaced: SmallVec<[(Book, Share); 2]>,
}

impl<'a> Ascent<'a> {
    pub fn new(view: &'a View<'a>, covered: Amount) -> Self {
        let displaced = SmallVec::new();
        Self {
            view,
            covered,
            displaced,
        }
    }

    fn displaced_in(&self, book: Book) -> Share {
        let there = self.displaced.iter().filter(|(one, _)| *one == book);
        there.fold(Share::default(), |sum, (_, share)| sum + *share)
    }

    /// For a book of the account that has been reached, where the waiter's share is `own`.
    pub fn fill(&self, book: Book, own: Share, layer: Layer) -> Filled<'a> {
        let added = own - quota::twice_in(book, self.covered);
        let with = |layer, added: Share| {
            let usage = self.view.usage_to_fit(book, layer, added.gpus());
            (usage, usage.filled(layer) + added)
        };
        if !layer.is_borrower || self.displaced.is_empty() {
            return with(layer, added);
        }
        let (usage, filled) = with(layer, added - self.displaced_in(book));
        (usage, filled.most(with(Layer::of(layer.rank), added).1))
    }

    /// Goes on from an account whose quota the waiter is not inside.
    pub fn leave(&mut self, account: AccountKey, charge: Charge, rank: i64) {
        // A hold that the view leaves out has done its pushing already.
        if self.view.leaves_out_a_hold() || self.view.account(account).parent().is_none() {
            return;
        }
        let of_models = charge.of_models(account).map(|debit| debit.book);
        let displaced = |book| {
            let above = self.view.usage_behind_holder(book).book_above()?;
            let own = charge.in_book(book) - quota::twice_in(book, self.covered);
            Some((above, self.pushed_out(book, own, rank))).filter(|(_, share)| !share.is_empty())
        };
        self.displaced = of_models
            .chain([Book::of(account)])
            .filter_map(displaced)
            .collect();
    }

    /// How much less a book's quotas and the nearer ones would cover below a rank, with `own` added
    /// at that rank.
    fn pushed_out(&self, book: Book, own: Share, rank: i64) -> Share {
        let (view, below) = (self.view, self.displaced_in(book));
        if !view.has_rank_below(book, rank) {
            return Share::default();
        }
        let spare = view.spare_up_to(book, Layer::of_borrower(rank), own);
        if spare.is_empty() {
            return below;
        }
        let unused = view.spare_up_to(book, Layer::of(i64::MIN), own);
        let pushed =
            |one: Dimension| spare[one] - unused[one] + below[one].min(own[one] - spare[one]);
        Share(Dimension::ALL.map(pushed))
    }
}
