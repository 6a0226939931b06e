//! Each account's books, what its holders borrow, and which of its users wait.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::*;
use crate::model::MOST_TENANT_LEVELS;

/// A move of more GPUs than this in an account's usage is news to all its waiters.
const MOST_CROSSED: u128 = 64;

/// What a holder borrows at one account, with a bit for each kind of resource. `rules::quota` says
/// what it means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Borrowing {
    pub partly: u8,
    pub wholly: u8,
    /// Its `rules::quota::excess` in its project, where those GPUs are few and whole.
    pub excess: Option<u8>,
}

/// What a holder borrows at its project and at each tenant above that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Borrowings {
    by_height: [(u8, u8); 1 + MOST_TENANT_LEVELS],
    pub excess: Option<u8>,
}

impl Borrowings {
    fn set(&mut self, height: usize, borrowing: Borrowing) {
        self.by_height[height] = (borrowing.partly, borrowing.wholly);
        if height == 0 {
            self.excess = borrowing.excess;
        }
    }

    /// For each height, what it borrows there and at every account below.
    fn upwards(self) -> impl Iterator<Item = (u8, u8)> {
        let all = self.by_height.into_iter();
        all.scan((u8::MAX, u8::MAX), |below, (partly, wholly)| {
            *below = (below.0 & partly, below.1 & wholly);
            Some(*below)
        })
    }

    /// At how many accounts in a row, from its project up, it borrows one same resource.
    pub fn accounts_borrowed_at(self, wholly: bool) -> usize {
        let borrows = |bits: &(u8, u8)| 0 != if wholly { bits.1 } else { bits.0 };
        self.upwards().take_while(borrows).count()
    }
}

/// Holders that borrow alike at one account.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peers {
    pub priority: i32,
    pub share: Share,
    /// Those under the account's `quota.models`.
    pub debits: Debits,
}

/// When a waiter was submitted, and its sequence.
pub type Submitted = (Time, u64);

/// A waiter of a project whose users take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entrant {
    pub project: AccountKey,
    pub priority: i32,
    pub user: Name,
    pub submitted: Submitted,
}

/// One account's part of the ledger.
#[derive(Clone, Debug, Default)]
pub(super) struct Books {
    pub allowance: Allowance,
    all: Usage,
    others: BTreeMap<Heading, Usage>,
    /// The book of a user who has had nothing.
    newcomer: Usage,
    /// The workloads beneath it that run or hold room.
    pub placed: BTreeSet<WorkKey>,
    /// Those whose room is being freed.
    pub freeing: BTreeSet<WorkKey>,
    /// Those that are preemptible and fill its quota, with what they were last found to borrow.
    pub peers: BTreeMap<Peers, (Borrowing, BTreeSet<WorkKey>)>,
    /// Its entrants, by priority and user.
    pub entrants: BTreeMap<(i32, Name), BTreeSet<(Submitted, WorkKey)>>,
}

impl Books {
    pub fn usage(&self, heading: Heading) -> &Usage {
        match heading {
            Heading::All => &self.all,
            _ => self.others.get(&heading).unwrap_or(&self.newcomer),
        }
    }

    pub fn usage_mut(&mut self, heading: Heading) -> &mut Usage {
        if heading == Heading::All {
            return &mut self.all;
        }
        let empty = || Usage::under(self.allowance.ceilings(heading));
        self.others.entry(heading).or_insert_with(empty)
    }

    fn set_allowance(&mut self, allowance: Allowance) {
        for heading in allowance.models.keys() {
            self.others.entry(*heading).or_default();
        }
        let others = self.others.iter_mut().map(|(heading, one)| (*heading, one));
        for (heading, usage) in others.chain([(Heading::All, &mut self.all)]) {
            usage.set_ceilings(allowance.ceilings(heading));
            usage.leeway =
                allowance.unmatched_quota * Amount::from(heading == Heading::OtherModels);
        }
        self.newcomer = Usage::under(allowance.ceilings(Heading::User(Name::default())));
        self.allowance = allowance;
    }

    /// Returns what the posting's peers were last found to borrow.
    fn list(&mut self, account: AccountKey, posting: &Posting, adds: bool) -> Borrowing {
        mark(&mut self.placed, posting.work, adds);
        let is_freeing = posting.stay == Stay::Freeing;
        mark(&mut self.freeing, posting.work, adds && is_freeing);
        if !(posting.preemptible && posting.stay.fills_quota()) {
            return Borrowing::default();
        }
        let key = Peers {
            priority: posting.priority,
            share: posting.share,
            debits: posting.charge().of_models(account).copied().collect(),
        };
        let (borrowing, works) = self.peers.entry(key.clone()).or_default();
        mark(works, posting.work, adds);
        let borrowing = *borrowing;
        if works.is_empty() {
            self.peers.remove(&key);
        }
        borrowing
    }
}

impl Ledger {
    /// Returns the allowance that the account had, unless it is new to the ledger.
    pub fn post_account(
        &mut self,
        world: &World,
        key: AccountKey,
        allowance: Allowance,
    ) -> Option<Allowance> {
        let old = self.accounts.get(key).map(|books| books.allowance.clone());
        self.accounts
            .entry(key)?
            .or_default()
            .set_allowance(allowance);
        let changed = [Query::Usage, Query::Ranks, Query::Meter].map(|query| query(key));
        self.changed.extend(changed);
        self.changed.push(Query::Fixtures);
        if old
            .as_ref()
            .is_some_and(|old| old.summed_under != self.accounts[key].allowance.summed_under)
        {
            let children = world.accounts[key].children.iter().copied();
            self.changed.extend(children.map(Query::Usage));
        }
        self.count_reserved(world, key);
        old
    }

    /// Adds a posting to the books in which it counts, or takes it back. Returns what it borrows,
    /// as far as that is known.
    pub(super) fn post_to_books(&mut self, posting: &Posting, adds: bool) -> Borrowings {
        for posting in std::iter::once(posting).chain(posting.arrival.as_deref()) {
            for (book, share) in posting.charge().entries() {
                self.usage_mut(book).post(posting, share, adds);
            }
        }
        if let Some(service) = &posting.service {
            self.post_replica(service, posting, adds);
        }
        let mut borrowings = Borrowings::default();
        for (height, account) in posting.charge().accounts().enumerate() {
            borrowings.set(height, self.accounts[account].list(account, posting, adds));
            self.changed.push(Query::Usage(account));
        }
        borrowings
    }

    /// A service counts as one workload, in the books of the replica that was added last.
    fn post_replica(&mut self, service: &WorkloadId, posting: &Posting, adds: bool) {
        let (replicas, counted_in) = self.services.entry(service.clone()).or_default();
        let before = (replicas.as_workloads(), counted_in.clone());
        replicas.post(posting, adds);
        if adds {
            let books = posting.debits.iter().map(|one| one.book);
            *counted_in = books
                .filter(|one| one.heading.counts_everything())
                .collect();
        }
        let after = (replicas.as_workloads(), counted_in.clone());
        for ((workloads, books), adds) in [(before, false), (after, true)] {
            for book in books {
                self.usage_mut(book).post_service(workloads, adds);
                self.changed.push(Query::Usage(book.account));
            }
        }
    }

    pub(super) fn usage_mut(&mut self, book: Book) -> &mut Usage {
        self.accounts[book.account].usage_mut(book.heading)
    }

    pub(super) fn count_reserved(&mut self, world: &World, account: AccountKey) {
        let known = self.accounts[account].all.reserved_unused;
        if world.reservations.is_empty() && known == 0 {
            return;
        }
        let reads = Reads::unrecorded();
        let unused = View::new(world, self, &reads, Time::default()).reserved_unused_of(account);
        if known != unused {
            self.accounts[account].all.reserved_unused = unused;
            self.changed.push(Query::Usage(account));
        }
    }

    /// Takes what each of [`View::peers`] now borrows at an account. A node changes only where that
    /// is new, so a search that read the node need not be woken by every move in the accounts on it.
    pub fn post_borrowing(&mut self, key: AccountKey, found: Vec<Borrowing>) {
        for ((known, works), borrowing) in self.accounts[key].peers.values_mut().zip(found) {
            if std::mem::replace(known, borrowing) == borrowing {
                continue;
            }
            for work in works.iter() {
                let posting = &self.postings[*work];
                let height = posting.charge().accounts().position(|one| one == key);
                for seat in &posting.seats {
                    let holders = self.nodes.all[seat.node].holders.iter_mut();
                    for holder in holders.filter(|holder| holder.work == *work) {
                        let old = holder.borrowings;
                        holder.borrowings.set(height.unwrap_or(0), borrowing);
                        let new = holder.borrowings;
                        let is_new = !old.upwards().eq(new.upwards());
                        let lost = old.upwards().zip(new.upwards()).zip(1..);
                        let lost = lost
                            .filter(|((old, new), _)| old.0 & !new.0 != 0 || old.1 & !new.1 != 0);
                        self.changed
                            .extend(lost.map(|(_, accounts)| Query::Borrows(*work, accounts)));
                        // A smaller excess only makes room dearer, which is no news to a bound.
                        if is_new || new.excess.unwrap_or(u8::MAX) > old.excess.unwrap_or(u8::MAX) {
                            self.changed.push(Query::Node(seat.node));
                        }
                    }
                }
            }
        }
    }

    /// Tells an account's tenant what the account's quotas cover of its work.
    pub fn pass_up_assured(&mut self, account: AccountKey) {
        let Some(books) = self.accounts.get(account) else {
            return;
        };
        let tenant = books.allowance.layout.path.get(1).copied();
        if tenant.is_none() && books.all.passed_up.is_none() {
            return;
        }
        let is_named = |heading: &Heading| matches!(heading, Heading::QuotaModel(_));
        let headings = books.others.keys().copied().take_while(is_named);
        for heading in SmallVec::<[_; 8]>::from_iter(headings.chain([Heading::All])) {
            let above = tenant.and_then(|tenant| self.book_above(heading, tenant));
            let usage = self.usage_mut(Book { account, heading });
            let new = above.map(|book| (book, usage.covered()));
            if new == usage.passed_up {
                continue;
            }
            let old = std::mem::replace(&mut usage.passed_up, new.clone());
            for (assurance, adds) in [(old, false), (new, true)] {
                let Some((book, covered)) = assurance else {
                    continue;
                };
                self.usage_mut(book).post_assured(&covered, adds);
                self.changed.push(Query::Usage(book.account));
            }
        }
    }

    /// The book of a tenant whose quota adds up that of a heading in the accounts beneath it.
    fn book_above(&self, heading: Heading, account: AccountKey) -> Option<Book> {
        let names = &self.accounts.get(account)?.allowance.summed_under;
        let heading = match heading {
            Heading::QuotaModel(name) => Heading::QuotaModel(*names.get(&name)?),
            other => other,
        };
        Some(Book { account, heading })
    }

    /// Notes each size of waiter that a move in an account's usage has taken across a quota.
    pub fn note_sizes_crossed(&mut self, account: AccountKey) {
        let Books { all, others, .. } = &mut self.accounts[account];
        let of_models = others.iter_mut().map(|(heading, usage)| (*heading, usage));
        let of_models = of_models.take_while(|(heading, _)| heading.is_quota_of_model());
        for (heading, usage) in of_models.chain([(Heading::All, all)]) {
            if usage.spare_gpus().eq(usage.spare_as_heard.iter().copied()) {
                continue;
            }
            let new = usage.spare_gpus().collect();
            let old = std::mem::replace(&mut usage.spare_as_heard, new);
            let new = &usage.spare_as_heard;
            let moves = || old.iter().zip(new);
            let is_far = |(old, new): (&Amount, &Amount)| {
                old.abs_diff(*new) > MOST_CROSSED * CARD.unsigned_abs()
            };
            if old.len() != new.len() || moves().any(is_far) {
                self.changed.push(Query::Ranks(account));
                continue;
            }
            for ((old, new), layer) in moves().zip(0..).filter(|((old, new), _)| old != new) {
                let crossed = cards_for(old.min(new) + 1)..=cards_for(*old.max(new));
                let fits = |cards| Query::fits(Book { account, heading }, layer, cards);
                self.changed.extend(crossed.filter_map(fits));
            }
        }
    }

    /// Replaces what a workload counts for in the taking of turns.
    pub fn post_entrant(&mut self, key: WorkKey, new: Option<Entrant>) {
        if self.entrants.get(key) == new.as_ref() {
            return;
        }
        let old = self.entrants.remove(key);
        for (entrant, adds) in [(old, false), (new, true)] {
            let Some(one) = entrant else { continue };
            let all = &mut self.accounts[one.project].entrants;
            let user = (one.priority, one.user);
            let first = |all: &BTreeMap<_, BTreeSet<_>>| all.get(&user)?.first().copied();
            let before = first(all);
            mark_in(all, user, (one.submitted, key), adds);
            if first(all) != before {
                self.changed.push(Query::Entrants(one.project));
            }
        }
        self.entrants.extend(new.map(|new| (key, new)));
    }
}
