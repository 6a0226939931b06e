//! The books in which usage is kept, the ceilings of each, and what work adds to them.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::model::Dimension;
use crate::world::{AccountKey, Amount, Name, Path, Share};

/// Which of the work beneath an account a book counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Heading {
    All,
    /// GPUs under one name of `quota.models`.
    QuotaModel(Name),
    /// GPUs of the models that `quota.models` leaves out.
    OtherModels,
    /// GPUs under one name of `limit.models`.
    LimitModel(Name),
    User(Name),
}

impl Heading {
    pub const fn is_quota_of_model(self) -> bool {
        matches!(self, Self::QuotaModel(_) | Self::OtherModels)
    }

    /// Its book counts all that a workload requests, and not only some of its GPUs.
    pub const fn counts_everything(self) -> bool {
        matches!(self, Self::All | Self::User(_))
    }
}

/// One sum of usage, with a quota and limits of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Book {
    pub account: AccountKey,
    pub heading: Heading,
}

impl Book {
    /// Of all the work beneath an account.
    pub const fn of(account: AccountKey) -> Self {
        let heading = Heading::All;
        Self { account, heading }
    }
}

/// A book in which some work counts, and with how many GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Debit {
    pub book: Book,
    pub gpus: u64,
}

/// The project's come first, and then each tenant's.
pub type Debits = SmallVec<[Debit; 1]>;

/// What some work adds to each book in which it counts.
#[derive(Clone, Copy, Debug)]
pub struct Charge<'a> {
    pub share: &'a Share,
    pub debits: &'a [Debit],
}

impl<'a> Charge<'a> {
    pub fn entries(self) -> impl Iterator<Item = (Book, Share)> + use<'a> {
        self.debits.iter().map(move |one| (one.book, self.of(one)))
    }

    pub fn is_in(self, book: Book) -> bool {
        self.debits.iter().any(|one| one.book == book)
    }

    /// Nothing, if it does not count there.
    pub fn in_book(self, book: Book) -> Share {
        let debit = self.debits.iter().find(|one| one.book == book);
        debit.map_or_else(Share::default, |debit| self.of(debit))
    }

    pub fn of(self, debit: &Debit) -> Share {
        if debit.book.heading.counts_everything() {
            *self.share
        } else {
            Share::only(Dimension::Gpus, debit.gpus.into())
        }
    }

    /// Its debits under an account's `quota.models`.
    pub fn of_models(self, account: AccountKey) -> impl Iterator<Item = &'a Debit> + use<'a> {
        let is_its = move |book: Book| book.account == account && book.heading.is_quota_of_model();
        self.debits.iter().filter(move |one| is_its(one.book))
    }

    /// Whether both count in the same books that have quotas.
    pub fn has_same_quotas(self, other: Self) -> bool {
        let has_quota =
            |book: &Book| book.heading == Heading::All || book.heading.is_quota_of_model();
        let books = |one: Self| one.debits.iter().map(|debit| debit.book).filter(has_quota);
        books(self).eq(books(other))
    }

    /// The book of its model under an account's `quota.models`, or else that of all the work there.
    pub fn narrowest_book(self, account: AccountKey) -> Book {
        let of_model = self.of_models(account).next();
        of_model.map_or(Book::of(account), |debit| debit.book)
    }

    /// The project, and then each tenant above it.
    pub fn accounts(self) -> impl Iterator<Item = AccountKey> + use<'a> {
        let books = self.debits.iter().map(|one| one.book);
        let of_all = books.filter(|book| book.heading == Heading::All);
        of_all.map(|book| book.account)
    }
}

/// By dimension. `None` is not rationed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ceilings(pub [Option<Amount>; Dimension::ALL.len()]);

impl Ceilings {
    pub fn of_gpus(gpus: Option<Amount>) -> Self {
        Self(Dimension::ALL.map(|one| gpus.filter(|_| one == Dimension::Gpus)))
    }

    pub const fn get(&self, dimension: Dimension) -> Option<Amount> {
        self.0[dimension as usize]
    }

    pub fn count(&self) -> usize {
        self.0.iter().flatten().count()
    }
}

/// An account's quotas and limits, as they are in force. `rules::allowance` works them out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allowance {
    pub quota: Ceilings,
    pub limit: Ceilings,
    pub per_user: Ceilings,
    /// The quota or the limit of each book of models.
    pub models: BTreeMap<Heading, Amount>,
    /// The GPUs under the names of `quota.models` that match no card. Such a name may be misspelt, so
    /// that many GPUs of the models that are left out are not taken as borrowed.
    pub unmatched_quota: Amount,
    /// For each name of `quota.models` in the accounts beneath it, its own that adds that up.
    pub summed_under: BTreeMap<Name, Name>,
    pub layout: Layout,
}

/// All that decides in which of an account's books a workload counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub path: Path,
    /// For each type of card, the books of models that count it. Empty if there are none.
    pub headings_of_cards: Vec<SmallVec<[Heading; 2]>>,
    pub counts_users: bool,
}

impl Allowance {
    /// The quota and the limit of one of its books.
    pub fn ceilings(&self, heading: Heading) -> (Ceilings, Ceilings) {
        let of_model = || Ceilings::of_gpus(self.models.get(&heading).copied());
        match heading {
            Heading::All => (self.quota, self.limit),
            Heading::QuotaModel(_) | Heading::OtherModels => (of_model(), Ceilings::default()),
            Heading::LimitModel(_) => (Ceilings::default(), of_model()),
            Heading::User(_) => (Ceilings::default(), self.per_user),
        }
    }

    pub fn has_quota_by_model(&self) -> bool {
        self.models.contains_key(&Heading::OtherModels)
    }
}
