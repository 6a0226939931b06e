//! What would fill each quota above a waiter, were it running.
//!
//! That is more than its usage and the waiter's share: the waiter may push lower priority out of a
//! nearer quota, and that work is then no longer assured at the tenants above.

use smallvec::SmallVec;

use super::quota::{self, Filled};
use crate::ledger::{Book, Charge, Layer, View};

use crate::world::{AccountKey, Amount, Share};

/// Goes up a waiter's path, from its project.
pub struct Ascent<'a> {
    view: &'a View<'a>,
    /// The waiter's GPUs that its reservations count as unused already.
    covered: Amount,
    /// The accounts so far whose quotas it is not inside, each with its charge there.
    passed: SmallVec<[(AccountKey, Charge<'a>); 4]>,
}

impl<'a> Ascent<'a> {
    pub fn new(view: &'a View<'a>, covered: Amount) -> Self {
        let passed = SmallVec::new();
        Self {
            view,
            covered,
            passed,
        }
    }

    /// Goes on from an account whose quota the waiter is not inside.
    pub fn leave(&mut self, account: AccountKey, charge: Charge<'a>) {
        // A hold that the view leaves out has done its pushing already.
        if !self.view.leaves_out_a_hold() {
            self.passed.push((account, charge));
        }
    }

    /// For a book of the account that has been reached, where the waiter's share is `own`. The sum
    /// is exact only as far as it takes to tell whether that fits.
    pub fn fill(&self, book: Book, own: Share, layer: Layer) -> Filled<'a> {
        let (view, added) = (self.view, own - quota::twice_in(book, self.covered));
        let with = |layer, added: Share| {
            let usage = view.usage_to_fit(book, layer, added.gpus());
            (usage, usage.filled(layer) + added)
        };
        let (usage, filled) = with(layer, added);
        let Some((_, charge)) = self.passed.last().filter(|_| layer.is_borrower) else {
            return (usage, filled);
        };
        // It pushes out no more than its own share, and the less that is read, the less wakes it.
        let fits = |filled: Share| filled.gpus() <= usage.gpu_quota();
        let is_clear = || fits(filled) || !fits(with(layer, added - charge.in_book(book)).1);
        if !view.has_rank_below(book, layer.rank) || usage.has_quota_only_of_gpus() && is_clear() {
            return (usage, filled);
        }
        let (_, filled) = with(
            layer,
            added - self.displaced(self.passed.len(), book, layer.rank),
        );
        (usage, filled.most(with(Layer::of(layer.rank), added).1))
    }

    /// The assured work that the waiter pushes out of a book at this height.
    fn displaced(&self, height: usize, book: Book, rank: i64) -> Share {
        let Some((account, charge)) = self.passed[..height].last() else {
            return Share::default();
        };
        let of_models = charge.of_models(*account).map(|debit| debit.book);
        let is_beneath =
            |one: &Book| self.view.usage_behind_holder(*one).book_above() == Some(book);
        let beneath = of_models.chain([Book::of(*account)]).filter(is_beneath);
        beneath.fold(Share::default(), |sum, one| {
            sum + self.pushed_out(height - 1, one, rank)
        })
    }

    /// How much less a book's quotas and the nearer ones would cover below the waiter's rank.
    fn pushed_out(&self, height: usize, book: Book, rank: i64) -> Share {
        let (view, (_, charge)) = (self.view, self.passed[height]);
        if !view.has_rank_below(book, rank) {
            return Share::default();
        }
        let own = charge.in_book(book) - quota::twice_in(book, self.covered);
        let below = self.displaced(height, book, rank);
        let spare = view.spare_up_to(book, Layer::of_borrower(rank), own);
        if spare.is_empty() {
            return below;
        }
        // It takes the unused quota first, then that of lower ranks here, and then what was
        // assured beneath.
        let unused = view.spare_up_to(book, Layer::of(i64::MIN), own);
        spare - unused + below.least(own - spare)
    }
}
