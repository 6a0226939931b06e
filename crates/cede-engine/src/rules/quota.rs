//! Who is inside a quota, and who borrows. The rule is the same at a project and at a tenant, over
//! all the work beneath that account. At a tenant, what nearer quotas cover fills the quota before
//! any borrower does, whatever its priority.

use super::Policy;
use crate::ledger::*;
use crate::model::{Dimension, Gpus};
use crate::world::*;

/// At which of its accounts a workload is inside quota, with a bit for each height.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inside(u8);

impl Inside {
    pub const NOWHERE: Self = Self(0);
    pub const EVERYWHERE: Self = Self(u8::MAX);

    /// For work of some rank. `is_inside` is asked of each account from the project up, with the
    /// work's layer there.
    pub fn along(
        path: impl Iterator<Item = AccountKey>,
        rank: i64,
        mut is_inside: impl FnMut(AccountKey, Layer) -> bool,
    ) -> Self {
        path.zip(0..)
            .fold(Self::NOWHERE, |below, (account, height)| {
                let is_borrower = !below.anywhere();
                Self(below.0 | u8::from(is_inside(account, Layer { rank, is_borrower })) << height)
            })
    }

    pub const fn at(self, height: usize) -> bool {
        self.0 >> height & 1 == 1
    }

    pub const fn project(self) -> bool {
        self.at(0)
    }

    pub const fn anywhere(self) -> bool {
        self.0 != 0
    }

    /// The height of the nearest such account, which is above any if there is none.
    pub const fn nearest(self) -> usize {
        self.0.trailing_zeros() as usize
    }

    pub const fn outside_project(self) -> Self {
        Self(self.0 & !1)
    }

    /// Whether it has a quota to take back: its project's, or that of a tenant which others are
    /// outside of.
    pub fn entitles(self, view: &View, project: AccountKey) -> bool {
        let nearest = view.path(project).get(self.nearest());
        nearest.is_some_and(|key| !view.account(*key).has_every_project)
    }
}

/// From the project up.
impl FromIterator<bool> for Inside {
    fn from_iter<I: IntoIterator<Item = bool>>(heights: I) -> Self {
        let bits = heights.into_iter().zip(0..);
        Self(bits.fold(0, |all, (is_inside, at)| all | u8::from(is_inside) << at))
    }
}

/// A book's usage, and what fills its quota up to and including some work.
pub type Filled<'a> = (&'a Usage, Share);

/// One workload against the quota of one account.
#[derive(Clone, Copy)]
pub struct Fit<'a> {
    usage: &'a Usage,
    own: &'a Share,
    pub total: Share,
    /// The first of its books of models whose quota is passed.
    pub model_passed: Option<&'a Debit>,
    /// It passes the quota of one such by more than its leeway.
    borrows_model: bool,
    /// The quota of one such is all used without it.
    is_model_used_up: bool,
}

impl<'a> Fit<'a> {
    /// `fill` is given each book that has a quota, and the workload's share there.
    pub fn at(
        account: AccountKey,
        charge: Charge<'a>,
        fill: impl Fn(Book, Share) -> Filled<'a>,
    ) -> Self {
        let (usage, total) = fill(Book::of(account), *charge.share);
        let mut fit = Self {
            usage,
            own: charge.share,
            total,
            model_passed: None,
            borrows_model: false,
            is_model_used_up: false,
        };
        for debit in charge.of_models(account) {
            let (usage, total) = fill(debit.book, charge.of(debit));
            let excess = total.gpus() - usage.gpu_quota();
            if excess > 0 {
                fit.model_passed.get_or_insert(debit);
                fit.borrows_model |= excess > usage.leeway;
                fit.is_model_used_up |= excess - usage.leeway >= debit.gpus.into();
            }
        }
        fit
    }

    pub fn exceeds(&self, dimension: Dimension) -> bool {
        let quota = self.usage.quota(dimension);
        quota.is_some_and(|quota| self.total[dimension] > quota)
    }

    pub fn is_inside(&self) -> bool {
        let has_quota = |one| self.usage.quota(one) > Some(0);
        self.model_passed.is_none()
            && self.own.dimensions().all(|one| !self.exceeds(one))
            && self.own.dimensions().any(has_quota)
    }

    /// For work that is not inside its quota: whether it borrows a resource of this dimension, or
    /// of none. With `wholly`, its account must have all of its quota without it.
    fn borrows(&self, dimension: Option<Dimension>, wholly: bool) -> bool {
        let reaches = |one| {
            let others = self.total[one] - self.own[one];
            !wholly || self.usage.quota(one).is_some_and(|quota| others >= quota)
        };
        let borrows = |one| self.exceeds(one) && reaches(one);
        let borrows_model = self.borrows_model && (!wholly || self.is_model_used_up);
        if dimension == Some(Dimension::Gpus) {
            // Cards are rationed by their number, their model and their memory.
            return borrows(Dimension::Gpus) || borrows_model || borrows(Dimension::GpuMemory);
        } else if let Some(rationed) = dimension.filter(|one| self.usage.quota(*one).is_some()) {
            return borrows(rationed);
        }
        let over = || self.own.dimensions().filter(|one| self.exceeds(*one));
        borrows_model
            || over().any(reaches)
            || over().next().is_none() && self.model_passed.is_none()
    }

    pub fn borrowing(&self) -> Borrowing {
        if self.is_inside() {
            return Borrowing::default();
        }
        Borrowing {
            partly: bits(KINDS.map(|kind| self.borrows(kind, false))),
            wholly: bits(KINDS.map(|kind| self.borrows(kind, true))),
            excess: None,
        }
    }
}

/// The last flag is the lowest bit.
fn bits<const N: usize>(flags: [bool; N]) -> u8 {
    flags.iter().fold(0, |bits, flag| bits << 1 | *flag as u8)
}

/// The kinds of resource that a [`Borrowing`] has a bit for. `None` is any that no quota rations.
const KINDS: [Option<Dimension>; 4] = [
    Some(Dimension::Gpus),
    Some(Dimension::Cpu),
    Some(Dimension::Memory),
    None,
];

/// Above this, an excess seldom keeps the victims of one waiter from going together.
const FEW_GPUS: u8 = 16;

impl Borrowing {
    pub fn of(self, kind: Option<Dimension>, wholly: bool) -> bool {
        let from_last = KINDS.iter().rev().position(|one| *one == kind);
        let bits = if wholly { self.wholly } else { self.partly };
        (bits >> from_last.unwrap_or(0)) & 1 == 1
    }
}

/// What fills the quota, when asking whether a run of this priority borrows. To the baseline, all
/// the work of an account that is over its quota does.
pub fn filled_for(policy: Policy, usage: &Usage, priority: i32) -> Share {
    if policy.newest_first {
        usage.total()
    } else {
        usage.filled(Layer::of_borrower(priority.into()))
    }
}

/// What each of a group of holders borrows at an account.
pub fn borrowing_of_peers(view: &View, account: AccountKey, peers: &Peers) -> Borrowing {
    let (share, debits, policy) = (&peers.share, &peers.debits, super::policy(view));
    let charge = Charge { share, debits };
    let fill = |book, _| {
        let usage = view.usage_behind_holder(book);
        (usage, filled_for(policy, usage, peers.priority))
    };
    let few = |gpus: Gpus| {
        let cards = u8::try_from(gpus.rounded_up()).ok();
        cards.filter(|cards| gpus.is_whole() && (1..=FEW_GPUS).contains(cards))
    };
    let mut borrowing = Fit::at(account, charge, fill).borrowing();
    if borrowing.partly != 0 && view.account(account).project.is_some() {
        borrowing.excess = excess(view, account, charge, fill).map(exact).and_then(few);
    }
    borrowing
}

/// How many GPUs a holder's rank can give up at an account before the holder borrows no more, if
/// those are all of its [model](Charge::narrowest_book). `None` unless GPUs are all that the account
/// rations, and the holder's are of one model.
pub fn excess<'a>(
    view: &View,
    account: AccountKey,
    charge: Charge,
    fill: impl Fn(Book, Share) -> Filled<'a>,
) -> Option<Amount> {
    let is_only_gpus = view.allowance(account)?.quota.count() == 1;
    let is_on_one_model = charge
        .of_models(account)
        .all(|one| charge.share.gpus() == one.gpus.into());
    let above = |book| {
        let (usage, filled) = fill(book, charge.in_book(book));
        filled.gpus() - usage.gpu_quota() - usage.leeway
    };
    let of_either = || above(Book::of(account)).max(above(charge.narrowest_book(account)));
    (is_only_gpus && is_on_one_model).then(of_either)
}

/// Where a workload that runs or holds room is inside quota. `covered` are those of its GPUs that
/// its reservations count as unused too.
pub fn inside_where_placed(view: &View, posting: &Posting, covered: Amount) -> Inside {
    let charge = posting.charge();
    Inside::along(charge.accounts(), posting.rank, |account, layer| {
        let fill = |book: Book, own: Share| {
            let uncounted = own.times((!posting.stay.fills_quota()).into());
            let added = uncounted - twice_in(book, covered);
            let usage = view.usage_to_fit(book, layer, added.gpus());
            (usage, usage.filled(layer) + added)
        };
        Fit::at(account, charge, fill).is_inside()
    })
}

/// GPUs that work would take of its reservations, where a book counts the unused ones already.
pub fn twice_in(book: Book, covered: Amount) -> Share {
    let counts_reserved = book.heading == Heading::All;
    Share::only(Dimension::Gpus, covered * Amount::from(counts_reserved))
}

/// By how much the `counted` GPUs beneath an account pass its quota, in all or else model by model.
pub fn gpus_above(view: &View, account: AccountKey, counted: fn(&Usage) -> Amount) -> Amount {
    let above = |heading: Heading| {
        let usage = view.usage_in(Book { account, heading });
        (counted(usage) - usage.gpu_quota()).max(0)
    };
    let headings = view
        .allowance(account)
        .into_iter()
        .flat_map(|it| it.models.keys());
    let of_models = headings.copied().filter(|one| one.is_quota_of_model());
    above(Heading::All).max(of_models.map(above).sum())
}
