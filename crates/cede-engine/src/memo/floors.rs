//! Keeps a *floor* for each outline and set of rights: an index of the least that each node could
//! cost such a waiter. A floor looks at changed nodes only when it is next asked for.

use std::collections::BTreeMap;

use slotmap::SecondaryMap;

use crate::ledger::{Reads, View};
use crate::rules::victims::Rights;
use crate::search::{Index, Indexes, Seeker};
use crate::world::NodeKey;

/// A floor that nobody has asked for in this many changes may be dropped.
const MOST_MISSED: u64 = 20_000;

/// An outline's id, the rights over strangers, and whether only room that is free now will do.
pub type FloorKey = (u64, Rights, bool);

pub fn key_of(seeker: &Seeker) -> FloorKey {
    (
        seeker.outline.id,
        seeker.rights.over_strangers(),
        seeker.needs_room_now,
    )
}

/// The nodes in the order of their last changes, which are numbered from 1.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub count: u64,
    by_number: BTreeMap<u64, NodeKey>,
    by_node: SecondaryMap<NodeKey, u64>,
}

impl Changes {
    fn add(&mut self, node: NodeKey) {
        self.count += 1;
        if let Some(last) = self.by_node.insert(node, self.count) {
            self.by_number.remove(&last);
        }
        self.by_number.insert(self.count, node);
    }

    pub fn after(&self, number: u64) -> impl DoubleEndedIterator<Item = (u64, NodeKey)> {
        let later = self.by_number.range(number + 1..);
        later.map(|(number, node)| (*number, *node))
    }
}

#[derive(Clone, Debug)]
struct Floor {
    seeker: Seeker,
    index: Index,
    /// The last change that the index has.
    indexed: u64,
}

impl Floor {
    /// Puts the bounds of these nodes in the index. Lookouts stand in for these reads.
    fn quote(&mut self, view: &View, nodes: impl Iterator<Item = NodeKey>) {
        let reads = Reads::unrecorded();
        let unrecorded = &view.reading_into(&reads);
        for node in nodes.map(|key| unrecorded.node(key)) {
            self.index.quote(unrecorded, &self.seeker, node);
        }
        view.reads.spend(reads.steps());
    }
}

#[derive(Clone, Debug, Default)]
pub struct Floors {
    floors: BTreeMap<FloorKey, Floor>,
    pub changes: Changes,
}

impl Floors {
    pub fn note_change(&mut self, node: NodeKey) {
        self.changes.add(node);
        let count = self.changes.count;
        if count.is_multiple_of(MOST_MISSED) {
            let is_in_use = |floor: &Floor| count - floor.indexed < MOST_MISSED;
            self.floors.retain(|_, floor| is_in_use(floor));
        }
    }

    /// A seeker's index as things stand, and the changes that led to that.
    pub fn caught_up(&mut self, view: &View, seeker: &Seeker) -> (&Index, &Changes) {
        let (key, count) = (key_of(seeker), self.changes.count);

        let floor = self.floors.entry(key).or_insert_with(|| {
            let mut floor = Floor {
                seeker: seeker.among_strangers(),
                index: Index::default(),
                indexed: count,
            };
            let reads = Reads::unrecorded();
            floor.quote(view, view.reading_into(&reads).nodes().map(|node| node.key));
            floor
        });
        if floor.indexed < count {
            floor.quote(
                view,
                self.changes.after(floor.indexed).map(|(_, node)| node),
            );
            floor.indexed = count;
        }
        (&floor.index, &self.changes)
    }

    /// For readers, who may not change the memo. They get a copy of any floor that is behind.
    pub fn lend(&self, is_current: bool) -> impl Indexes {
        Lent {
            floors: is_current.then_some(self),
            copies: Self::default(),
        }
    }
}

impl Indexes for Floors {
    fn index(&mut self, view: &View, seeker: &Seeker) -> &Index {
        self.caught_up(view, seeker).0
    }

    fn raise(&mut self, view: &View, seeker: &Seeker, nodes: &[NodeKey]) {
        if let Some(floor) = self.floors.get_mut(&key_of(seeker)) {
            floor.quote(view, nodes.iter().copied());
        }
    }
}

struct Lent<'a> {
    floors: Option<&'a Floors>,
    copies: Floors,
}

impl Indexes for Lent<'_> {
    fn index(&mut self, view: &View, seeker: &Seeker) -> &Index {
        if let Some(all) = self.floors
            && let Some(floor) = all.floors.get(&key_of(seeker))
            && floor.indexed == all.changes.count
        {
            return &floor.index;
        }
        self.copies.index(view, seeker)
    }
}
