//! What a rule has read, which says when its answer must be worked out again.

use std::cell::{Cell, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::model::Time;
use crate::world::{AccountKey, NodeKey, WorkKey};

/// A part of the world or the ledger that can be read, and can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Query {
    /// A workload, with its project's terms and its posting.
    Work(WorkKey),
    Readings(WorkKey),
    /// A node and all that is on it, with what each holder borrows.
    Node(NodeKey),
    AnyNode,
    /// All that stays however long one waits: the nodes themselves, projects, services, outside
    /// pods, and work that is stuck or cannot be stopped.
    Fixtures,
    Usage(AccountKey),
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
    pub fn group(name: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self::Group(hasher.finish())
    }
}

#[derive(Debug, Default)]
pub struct Reads {
    queries: RefCell<Vec<Query>>,
    /// The first time at which the answer may change though nothing else does.
    until: Cell<Option<Time>>,
    /// Looks at nodes, and steps of searches.
    steps: Cell<u64>,
    only_time: bool,
}

impl Reads {
    /// For an answer that is not kept, or that something else keeps up to date.
    pub fn unrecorded() -> Self {
        Self {
            only_time: true,
            ..Self::default()
        }
    }

    pub fn note(&self, query: Query) {
        if !self.only_time {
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

    /// Takes back some of the reads made since `mark`. The caller must read or watch something
    /// that changes whenever those could change its answer.
    pub fn forget(&self, mark: usize, which: impl Fn(&Query) -> bool) {
        let mut queries = self.queries.borrow_mut();
        queries.extract_if(mark.., |query| which(query)).count();
    }

    /// Each once.
    pub fn into_queries(self) -> Vec<Query> {
        let mut queries = self.queries.into_inner();
        queries.sort_unstable();
        queries.dedup();
        queries
    }
}
