//! What a rule has read, which says when its answer must be worked out again.

use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};

use smallvec::SmallVec;

use super::{Book, Heading};
use crate::model::Time;
use crate::world::{AccountKey, Amount, NodeKey, WorkKey};

/// A part of the world or the ledger that can be read, and can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Query {
    /// A workload, with its project's terms and its posting.
    Work(WorkKey),
    Readings(WorkKey),
    /// Whether a holder still borrows at so many accounts, from its project up.
    Borrows(WorkKey, u8),
    /// A node and all that is on it, with what each holder borrows.
    Node(NodeKey),
    AnyNode,
    /// A node and what is on it, but not what its holders cost or borrow.
    Room(NodeKey),
    /// A node's health, and whether it exists.
    Condition(NodeKey),
    /// All that stays however long one waits: the nodes themselves, projects, services, outside
    /// pods, and work that is stuck or cannot be stopped.
    Fixtures,
    /// Any of the books of an account.
    Usage(AccountKey),
    /// See [`Self::fits`].
    Fits {
        account: AccountKey,
        heading: u8,
        layer: u16,
        cards: i16,
    },
    /// Which ranks an account has had work of. A move too large for [`Self::Fits`] counts as well.
    Ranks(AccountKey),
    /// The first waiter of each user and priority, in a project whose users take turns.
    Entrants(AccountKey),
    Meter(AccountKey),
    /// A service or a disruption budget. Two that share a hash only wake each other's readers.
    Group(u64),
    Bookings,
    CardSizes,
    Headroom,
    /// Who holds nodes against starvation.
    Starving,
    /// Who has waited long enough for such a hold.
    Starved,
    Saves,
    Endings,
    Growing,
}

impl Query {
    /// Whether more GPUs, which round up to so many cards, fit in a book's quota at the layer of
    /// this number. Below 0 it asks whether that layer is so far above the quota. `None`
    /// for numbers so large that the whole usage must be read.
    pub fn fits(book: Book, layer: usize, cards: Amount) -> Option<Self> {
        // Two books that share a number only wake each other's readers.
        let heading = match book.heading {
            Heading::All => 0,
            Heading::QuotaModel(name) => 2 + (name.0 % 254) as u8,
            _ => 1,
        };
        Some(Self::Fits {
            account: book.account,
            heading,
            layer: layer.try_into().ok()?,
            cards: cards.try_into().ok()?,
        })
    }

    /// What changes whenever this does.
    pub const fn wider(self) -> Option<Self> {
        match self {
            Self::Room(node) => Some(Self::Node(node)),
            Self::Node(_) => Some(Self::AnyNode),
            _ => None,
        }
    }

    /// The account whose usage this query is about.
    pub const fn account(&self) -> Option<AccountKey> {
        match self {
            Self::Usage(account) | Self::Ranks(account) | Self::Fits { account, .. } => {
                Some(*account)
            }
            _ => None,
        }
    }

    pub const fn is_of_nodes(&self) -> bool {
        matches!(self, Self::Node(_) | Self::AnyNode)
    }

    pub fn group(name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self::Group(hasher.finish())
    }
}

#[derive(Debug, Default)]
pub struct Reads {
    queries: RefCell<SmallVec<[Query; 16]>>,
    /// Those that cannot be narrowed or forgotten.
    kept: RefCell<Vec<Query>>,
    /// The first time at which the answer may change though nothing else does.
    until: Cell<Option<Time>>,
    /// Looks at nodes, and steps of searches.
    steps: Cell<u64>,
    /// Queries are not noted. The expiry and the steps still are.
    is_unrecorded: bool,
}

impl Reads {
    /// For an answer that is not kept, or that something else keeps up to date.
    pub fn unrecorded() -> Self {
        Self {
            is_unrecorded: true,
            ..Self::default()
        }
    }

    pub const fn are_recorded(&self) -> bool {
        !self.is_unrecorded
    }

    pub fn note(&self, query: Query) {
        if !self.is_unrecorded {
            self.queries.borrow_mut().push(query);
        }
    }

    pub fn expire_at(&self, at: Time) {
        let earliest = self.until.get().map_or(at, |known| known.min(at));
        self.until.set(Some(earliest));
    }

    pub fn until(&self) -> Option<Time> {
        self.until.get()
    }

    pub fn spend(&self, steps: u64) {
        self.steps.set(self.steps.get() + steps);
    }

    pub fn steps(&self) -> u64 {
        self.steps.get()
    }

    /// A point to [`Self::forget`] from.
    pub fn mark(&self) -> usize {
        self.queries.borrow().len()
    }

    /// Narrows some of the reads made since `mark`, or with `None` takes them back. The caller must
    /// still read or watch something that changes whenever its answer could.
    pub fn narrow(&self, mark: usize, to: impl Fn(Query) -> Option<Query>) {
        let mut queries = self.queries.borrow_mut();
        let mut kept = mark;
        for at in mark..queries.len() {
            if let Some(query) = to(queries[at]) {
                (queries[kept], kept) = (query, kept + 1);
            }
        }
        queries.truncate(kept);
    }

    pub fn forget(&self, mark: usize, which: impl Fn(&Query) -> bool) {
        self.narrow(mark, |query| (!which(&query)).then_some(query));
    }

    /// Keeps what `work_out` reads, whatever a caller later forgets. This is for a value that is
    /// cached at its first use, which may lie in any stretch of reads.
    pub fn keeping<T>(&self, work_out: impl FnOnce() -> T) -> T {
        let mark = self.mark();
        let value = work_out();
        let mut queries = self.queries.borrow_mut();
        self.kept.borrow_mut().extend(queries.drain(mark..));
        value
    }

    /// For an answer that does not depend on what holders cost or borrow.
    pub fn narrow_to_room(&self, mark: usize) {
        self.narrow(mark, |query| match query {
            Query::Node(node) => Some(Query::Room(node)),
            other => Some(other),
        });
    }

    /// Each once.
    pub fn take_queries(&self) -> SmallVec<[Query; 16]> {
        let mut queries = self.queries.take();
        queries.extend(self.kept.take());
        queries.sort_unstable();
        queries.dedup();
        queries
    }
}
