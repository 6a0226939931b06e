//! What a search must read of the quotas that several of its candidates fill together. Whether they
//! may all go depends on how far above it their rank is, and not only on whether each borrows.

use smallvec::SmallVec;

use super::{Candidate, Candidates};
use crate::ledger::{Book, Layer, View};
use crate::model::AccountKind;
use crate::rules::policy;
use crate::rules::victims::Choice;
use crate::world::Amount;

/// A book in which two or more candidates of one priority count.
struct SharedQuota {
    book: Book,
    layer: Layer,
    /// Of those candidates together.
    gpus: Amount,
    /// By how many GPUs the rank is above the quota.
    excess: Amount,
}

impl SharedQuota {
    /// Reads only whether the rank is still as far above the quota as matters: at all if it is not,
    /// and by no more than all of these come to.
    fn read_excess(&self, view: &View) {
        let excess = self.excess.clamp(1, self.gpus.max(1));
        view.usage_to_fit(self.book, self.layer, 1 - excess);
    }
}

impl Candidates<'_> {
    /// For an answer that may change if other candidates could go together.
    pub fn read_shared_quotas(&self) {
        let view = self.waiter.view;
        for shared in shared_quotas(view, self.all.iter()) {
            // A tenant's usage moves all the time. That is no news while it is inside its quota, or
            // so far above that all of these could go.
            let is_tenant = view.account(shared.book.account).kind == AccountKind::Tenant;
            if is_tenant && !policy(view).newest_first && !(1..shared.gpus).contains(&shared.excess)
            {
                shared.read_excess(view);
            } else {
                view.usage_in(shared.book);
            }
        }
    }

    /// For an answer that stands while these victims may go together, which more usage never ends.
    pub fn read_quotas_shared_in(&self, choice: &Choice) {
        let (view, own) = (self.waiter.view, self.waiter.work.account);
        let chosen = self.all.iter().filter(|one| choice.has(one.posting));
        for shared in shared_quotas(view, chosen) {
            // In its own project the waiter fills the quota too.
            if shared.book.account == own || policy(view).newest_first {
                view.usage_in(shared.book);
            } else {
                shared.read_excess(view);
            }
        }
    }
}

fn shared_quotas<'c>(
    view: &View,
    candidates: impl Iterator<Item = &'c Candidate<'c>>,
) -> SmallVec<[SharedQuota; 4]> {
    let mut all: SmallVec<[_; 16]> = SmallVec::new();
    for one in candidates {
        let (charge, rank) = (one.posting.charge(), i64::from(one.posting.priority));
        for account in charge.accounts().take(one.standard.accounts) {
            let of_models = charge.of_models(account).map(|debit| debit.book);
            let books = of_models.chain([Book::of(account)]);
            all.extend(books.map(|book| ((book, rank), charge.in_book(book).gpus())));
        }
    }
    all.sort_unstable();
    let shared = |entries: &[((Book, i64), Amount)]| {
        let [((book, rank), _), _, ..] = *entries else {
            return None;
        };
        let (usage, layer) = (view.usage_behind_holder(book), Layer::of_borrower(rank));
        Some(SharedQuota {
            book,
            layer,
            gpus: entries.iter().map(|(_, gpus)| gpus).sum(),
            excess: usage.filled(layer).gpus() - usage.gpu_quota(),
        })
    };
    let by_book = all.chunk_by(|one, other| one.0 == other.0);
    by_book.filter_map(shared).collect()
}
