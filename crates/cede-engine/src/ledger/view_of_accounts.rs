//! The part of a [`View`] that reads accounts and their books.

use std::collections::BTreeSet;

use super::*;
use crate::model::AccountKind;

impl<'a> View<'a> {
    /// A change of its terms is a change of its usage, and of each workload beneath it.
    pub fn account(&self, key: AccountKey) -> &'a Account {
        &self.world.accounts[key]
    }

    /// An account, and then each tenant above it.
    pub fn path(&self, key: AccountKey) -> &'a [AccountKey] {
        &self.account(key).path
    }

    /// The account, for reading its meter.
    pub fn metered_account(&self, key: AccountKey) -> &'a Account {
        self.read(Query::Meter(key), self.account(key))
    }

    /// `None` for an account that has yet to be posted. It is read as [`Self::account`] is.
    pub fn allowance(&self, key: AccountKey) -> Option<&'a Allowance> {
        self.ledger.accounts.get(key).map(|books| &books.allowance)
    }

    /// By name.
    pub fn accounts(&self, kind: AccountKind) -> impl Iterator<Item = AccountKey> + use<'a> {
        self.read(Query::Fixtures, self.world.accounts.of_kind(kind))
    }

    /// Those that are in no tenant: the projects by name, and then the tenants.
    pub fn top_accounts(&self) -> impl Iterator<Item = AccountKey> + use<'a, '_> {
        let all = self.read(Query::Fixtures, self.world.accounts.keys());
        all.filter(|key| self.account(*key).parent().is_none())
    }

    pub fn find_account(&self, kind: AccountKind, name: &str) -> Option<AccountKey> {
        self.read(Query::Fixtures, self.world.accounts.find(kind, name))
    }

    /// An account, and all that are beneath it.
    pub fn downwards(&self, key: AccountKey) -> Path {
        self.world.accounts.downwards(key)
    }

    /// Whether the project of this name is the account, or is beneath it.
    pub fn is_beneath(&self, project: &str, account: AccountKey) -> bool {
        let project = self.world.accounts.find(AccountKind::Project, project);
        project.is_some_and(|project| self.path(project).contains(&account))
    }

    /// Of all the work beneath an account.
    pub fn usage(&self, key: AccountKey) -> &Usage {
        self.usage_in(Book::of(key))
    }

    pub fn usage_in(&self, book: Book) -> &Usage {
        self.read(Query::Usage(book.account), self.usage_behind_holder(book))
    }

    /// For asking only whether so many more GPUs fit in a book's quota at a layer. Most moves in its
    /// usage do not change that, unless it rations more than GPUs.
    pub fn usage_to_fit(&self, book: Book, layer: Layer, mut gpus: Amount) -> &Usage {
        let usage = self.usage_behind_holder(book);
        let is_its = |one: &Reserved| one.spec.project == self.account(book.account).name;
        let mut is_plain =
            usage.has_quota_only_of_gpus() && !self.world.reservations.iter().any(is_its);
        if self.without.is_some() {
            // The memo hears of the usage with the hold in it.
            let with_hold = self.ledger.accounts[book.account].usage(book.heading);
            gpus -= (with_hold.filled(layer) - usage.filled(layer)).gpus();
            is_plain &= self.world.reservations.is_empty();
        }
        match Query::fits(book, usage.number_of(layer), cards_for(gpus)) {
            Some(query) if is_plain => {
                self.reads.note(Query::Ranks(book.account));
                self.read(query, usage)
            }
            _ => self.usage_in(book),
        }
    }

    /// What is left of a book's quotas beside a layer, as far as `most`.
    pub fn spare_up_to(&self, book: Book, layer: Layer, most: Share) -> Share {
        let spare = self.usage_behind_holder(book).spare(layer).least(most);
        // It stays the same while so much fits, and no more.
        for gpus in [spare.gpus(), spare.gpus() + 1] {
            if gpus > 0 && gpus <= most.gpus() || most.gpus() <= 0 {
                self.usage_to_fit(book, layer, gpus);
            }
        }
        spare
    }

    /// Whether a book has had work below a rank.
    pub fn has_rank_below(&self, book: Book, rank: i64) -> bool {
        let usage = self.usage_behind_holder(book);
        self.read(Query::Ranks(book.account), usage.has_rank_below(rank))
    }

    /// `None` for a book without limits, whose usage is then not read.
    pub fn limited_usage(&self, book: Book) -> Option<&Usage> {
        let usage = self.usage_behind_holder(book);
        usage.has_limits().then(|| self.usage_in(book))
    }

    /// For judging what one holder borrows, which is part of reading its node.
    pub fn usage_behind_holder(&self, book: Book) -> &Usage {
        let mut changed = self.without.iter().flat_map(|without| &without.usages);
        match changed.find(|(one, _)| *one == book) {
            Some((_, usage)) => usage,
            None => self.ledger.accounts[book.account].usage(book.heading),
        }
    }

    /// Those that an account has had preemptible work of, from the highest down.
    pub fn priorities(&self, key: AccountKey) -> impl Iterator<Item = i32> {
        let usage = self.usage_behind_holder(Book::of(key));
        self.read(Query::Ranks(key), usage.priorities())
    }

    /// The workloads beneath an account that run or hold room.
    pub fn placed(&self, key: AccountKey) -> impl Iterator<Item = &'a Posting> + use<'a, '_> {
        let placed = self.read(Query::Usage(key), &self.ledger.accounts[key].placed);
        placed.iter().filter_map(|work| self.posting(*work))
    }

    /// Those of a project's that were last found to borrow anything.
    pub fn borrowers(&self, key: AccountKey) -> impl Iterator<Item = &'a Posting> + use<'a, '_> {
        let peers = self.read(Query::Usage(key), &self.ledger.accounts[key].peers);
        let borrowing = peers.values().filter(|(known, _)| known.partly != 0);
        let works = borrowing.flat_map(|(_, works)| works);
        works.filter_map(|work| self.posting(*work))
    }

    /// The groups of the preemptible holders beneath an account, from the lowest priority up.
    pub fn peers(&self, key: AccountKey) -> impl Iterator<Item = &'a Peers> + use<'a> {
        self.read(Query::Usage(key), self.ledger.accounts[key].peers.keys())
    }

    /// The users of a project who take turns at one priority, each with when their first waiter was
    /// submitted.
    pub fn entrants(
        &self,
        key: AccountKey,
        priority: i32,
    ) -> impl Iterator<Item = (Name, Submitted)> + use<'a> {
        let all = self.read(Query::Entrants(key), &self.ledger.accounts[key].entrants);
        let first = |((_, user), waiters): (&(i32, Name), &BTreeSet<(Submitted, WorkKey)>)| {
            Some((*user, waiters.first()?.0))
        };
        let at_priority = all.range((priority, Name(0))..=(priority, Name(u32::MAX)));
        at_priority.filter_map(first)
    }

    /// The nodes of a project's preemptible work of one priority, with repeats. A node that joins
    /// them has changed, so this needs no record.
    pub fn nodes_at_priority(&self, key: AccountKey, priority: i32) -> Vec<NodeKey> {
        let peers = self.ledger.accounts[key].peers.iter();
        let peers = peers.filter(|(peers, _)| peers.priority == priority);
        self.nodes_under(peers.flat_map(|(_, (_, works))| works))
    }

    /// The same for the room that is being freed for a project's waiters.
    pub fn nodes_held_for(&self, key: AccountKey) -> Vec<NodeKey> {
        self.nodes_under(self.ledger.accounts[key].freeing.iter())
    }

    fn nodes_under(&self, works: impl Iterator<Item = &'a WorkKey>) -> Vec<NodeKey> {
        let seats = works.flat_map(|work| &self.ledger.postings[*work].seats);
        seats.map(|seat| seat.node).collect()
    }
}
