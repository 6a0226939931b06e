//! The bounds of all the nodes for one kind of seeker, in order.
//!
//! What a waiter may stop on a node depends on the tenants that it is in, and which nodes it may use
//! depends on its claim. So the bounds are kept on *shelves*, and a waiter reads only its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotmap::SparseSecondaryMap;
use smallvec::SmallVec;

use super::bounds::{NodeBound, Seeker};
use crate::ledger::{NodeState, View};
use crate::world::{AccountKey, NodeKey, OutfitKey};

/// A cost in an [`Index`] is worth raising once it has risen by this part of itself.
const STALE_BY: u64 = 8;

/// Nodes with equal bounds go by name, so that no choice depends on the order of events.
pub type Ranked = (NodeBound, Arc<str>, NodeKey);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shelf {
    /// With `None`, the bounds for a waiter that shares no tenant with any holder. Otherwise those
    /// for a waiter in this tenant, on the nodes with work that only such a waiter may stop.
    pub tenant: Option<AccountKey>,
    pub outfit: Option<OutfitKey>,
}

type Shelved = SmallVec<[(Shelf, NodeBound); 1]>;

/// Whether a bound that was `old` is still near enough to stand for `new`.
pub fn stands_for(old: NodeBound, new: NodeBound) -> bool {
    let most = old.score.cost.saturating_add(old.score.cost / STALE_BY);
    old <= new && new <= NodeBound::up_to(old.level, most)
}

/// The bound of every node that is of any use to a seeker among strangers. A cost in it may have
/// risen since.
#[derive(Clone, Debug, Default)]
pub struct Index {
    shelves: BTreeMap<Shelf, BTreeSet<Ranked>>,
    by_node: SparseSecondaryMap<NodeKey, Shelved, foldhash::fast::FixedState>,
}

impl Index {
    /// Works out a node's bounds anew.
    pub fn quote(&mut self, view: &View, seeker: &Seeker, node: &NodeState) {
        let shelved = |tenant| {
            let (quote, outfit) = (seeker.as_in(tenant).quote(view, node)?, node.outfit);
            Some((Shelf { tenant, outfit }, quote.bound))
        };
        let tenants = seeker
            .tenants_with_more_open(view, node)
            .into_iter()
            .map(Some);
        let new = Shelved::from_iter([None].into_iter().chain(tenants).filter_map(shelved));
        let old = self.bounds(node.key);
        let stands =
            |(old, new): (&(Shelf, _), &(Shelf, _))| old.0 == new.0 && stands_for(old.1, new.1);
        if old.len() == new.len() && old.iter().zip(&new).all(stands) {
            return;
        }
        for (shelf, bound) in self.by_node.remove(node.key).unwrap_or_default() {
            let ranked = (bound, node.name.clone(), node.key);
            crate::world::mark_in(&mut self.shelves, shelf, ranked, false);
        }
        for (shelf, bound) in &new {
            let ranked = (*bound, node.name.clone(), node.key);
            self.shelves.entry(*shelf).or_default().insert(ranked);
        }
        if !new.is_empty() {
            self.by_node.insert(node.key, new);
        }
    }

    pub fn bounds(&self, node: NodeKey) -> &[(Shelf, NodeBound)] {
        self.by_node.get(node).map_or(&[], |shelved| shelved)
    }

    /// Those that a seeker reads. The least of a node's bounds on them holds for it.
    pub fn shelves_of(&self, view: &View, seeker: &Seeker) -> SmallVec<[&BTreeSet<Ranked>; 4]> {
        let of_tenant = |tenant| {
            let [first, last] = [None, Some(OutfitKey::MAX)].map(|outfit| Shelf { tenant, outfit });
            self.shelves.range(first..=last)
        };
        let tenants = seeker.tenants(view).iter().copied().map(Some);
        let shelves = [None].into_iter().chain(tenants).flat_map(of_tenant);
        let usable = shelves.filter(|(shelf, _)| seeker.outfits.has(shelf.outfit));
        usable.map(|(_, ranked)| ranked).collect()
    }
}

/// Where searches get their indexes from.
pub trait Indexes {
    fn index(&mut self, view: &View, seeker: &Seeker) -> &Index;

    /// A search has found that the costs on these nodes are well above what the index says.
    fn raise(&mut self, _view: &View, _seeker: &Seeker, _nodes: &[NodeKey]) {}
}

impl Seeker {
    /// Whether a shelf is among its [`Index::shelves_of`].
    pub fn reads(&self, view: &View, shelf: Shelf) -> bool {
        self.outfits.has(shelf.outfit)
            && shelf
                .tenant
                .is_none_or(|one| self.tenants(view).contains(&one))
    }
}
