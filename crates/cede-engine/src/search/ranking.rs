//! The nodes in the order of their bounds for one waiter, worked out only as far as a search goes.

use std::collections::{BTreeMap, BTreeSet, btree_set};
use std::iter::Peekable;
use std::sync::Arc;

use super::bounds::{Bound, Seeker};
use crate::ledger::{NodeState, View};
use crate::rules::candidates::Score;
use crate::rules::victims::Level;
use crate::world::NodeKey;

/// A cost in an [`Index`] is worth raising once it has risen by this part of itself.
const STALE_BY: u64 = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ranked {
    bound: Bound,
    name: Arc<str>,
    node: NodeKey,
    /// The most pods that the node could take.
    slots: u32,
}

impl Ranked {
    fn new(node: &NodeState, (bound, slots): (Bound, u32)) -> Self {
        Self {
            bound,
            name: node.name.clone(),
            node: node.key,
            slots,
        }
    }

    /// Comes before every node with this bound.
    fn before(bound: Bound) -> Self {
        Self::new(&NodeState::default(), (bound, 0))
    }
}

/// The bound of every node that is of any use to a seeker among strangers. A cost in it may have
/// risen since.
#[derive(Clone, Debug, Default)]
pub struct Index {
    ranked: BTreeSet<Ranked>,
    by_node: BTreeMap<NodeKey, (Bound, u32)>,
    /// The most pods that all its nodes could take.
    pub slots: u64,
}

impl Index {
    pub fn set(&mut self, node: &NodeState, new: Option<(Bound, u32)>) {
        let old = match new {
            Some(new) => self.by_node.insert(node.key, new),
            None => self.by_node.remove(&node.key),
        };
        if old == new {
            return;
        }
        if let Some(old) = old {
            self.ranked.remove(&Ranked::new(node, old));
            self.slots -= u64::from(old.1);
        }
        if let Some(new) = new {
            self.ranked.insert(Ranked::new(node, new));
            self.slots += u64::from(new.1);
        }
    }

    pub fn bound(&self, node: NodeKey) -> Option<Bound> {
        self.by_node.get(&node).map(|(bound, _)| *bound)
    }
}

/// Where searches get their indexes from.
pub trait Indexes {
    fn index(&mut self, view: &View, seeker: &Seeker) -> &Index;

    /// A search has found that the costs on these nodes are well above what the index says.
    fn raise(&mut self, _view: &View, _seeker: &Seeker, _nodes: &[NodeKey]) {}
}

/// The order does not depend on how stale the index is.
pub struct Ranking<'a, 'i> {
    view: &'a View<'a>,
    pub seeker: &'i Seeker,
    index: &'i Index,
    unseen: Peekable<btree_set::Iter<'i, Ranked>>,
    /// The index does not know the waiter's own project's work, which opens from this level on.
    /// `None` once its nodes have been looked at.
    own_from: Option<Level>,
    /// The most pods that those nodes could take.
    pub own_slots: u64,
    seen: BTreeSet<NodeKey>,
    /// As they stand now: those that have their place in the order, and those that have not yet.
    ordered: Vec<Ranked>,
    pending: BTreeSet<Ranked>,
    pub risen: Vec<NodeKey>,
}

impl<'a, 'i> Ranking<'a, 'i> {
    pub fn new(view: &'a View, seeker: &'i Seeker, index: &'i Index) -> Self {
        Self {
            view,
            seeker,
            index,
            unseen: index.ranked.iter().peekable(),
            own_from: seeker.own_from,
            own_slots: 0,
            seen: BTreeSet::new(),
            ordered: Vec::new(),
            pending: BTreeSet::new(),
            risen: Vec::new(),
        }
    }

    fn look_at(&mut self, node: NodeKey) -> Option<(Bound, u32)> {
        if !self.seen.insert(node) {
            return None;
        }
        let node = self.view.node(node);
        let bound = self.seeker.bound(self.view, node)?;
        self.pending.insert(Ranked::new(node, bound));
        Some(bound)
    }

    /// The node at this place in the order.
    fn at(&mut self, place: usize) -> Option<&Ranked> {
        while self.ordered.len() <= place {
            let (unseen, pending) = (self.unseen.peek().copied(), self.pending.first());
            let least = unseen
                .into_iter()
                .chain(pending)
                .map(|one| one.bound.level)
                .min();
            if self
                .own_from
                .is_some_and(|own| least.is_none_or(|least| own <= least))
            {
                self.look_at_own();
            } else if let Some(stale) = unseen
                && pending.is_none_or(|pending| stale < pending)
            {
                self.unseen.next();
                let cost = stale.bound.score.cost;
                let has_risen =
                    |(now, _): (Bound, _)| now.score.cost.saturating_sub(cost) > cost / STALE_BY;
                if self.look_at(stale.node).is_some_and(has_risen) {
                    self.risen.push(stale.node);
                }
            } else {
                self.ordered.push(self.pending.pop_first()?);
            }
        }
        Some(&self.ordered[place])
    }

    fn look_at_own(&mut self) {
        self.own_from = None;
        let rights = self.seeker.rights;
        let Some((project, below)) = rights.project.zip(rights.below) else {
            return;
        };
        let mut nodes = self.view.nodes_below(project, below);
        nodes.sort_unstable();
        nodes.dedup();
        nodes.iter().for_each(|node| _ = self.look_at(*node));
        let known = self.ordered.iter().chain(&self.pending);
        let own = known.filter(|one| nodes.binary_search(&one.node).is_ok());
        self.own_slots = own.map(|one| u64::from(one.slots)).sum();
    }

    /// The first `count` nodes, and the bound of the next.
    pub fn first(&mut self, count: usize) -> (Vec<&'a NodeState>, Option<Bound>) {
        let next = self.at(count).map(|next| next.bound);
        let nodes = self
            .ordered
            .iter()
            .take(count)
            .map(|one| self.view.node(one.node));
        (nodes.collect(), next)
    }

    /// The bound of the node that the last of so many pods could go to. No set of victims opens
    /// below its level. `None` if all the nodes together could not take that many.
    pub fn floor(&mut self, pods: u64) -> Option<Bound> {
        let mut slots = 0;
        for place in 0.. {
            let ranked = self.at(place)?;
            slots += u64::from(ranked.slots);
            if slots >= pods {
                return Some(ranked.bound);
            }
        }
        None
    }

    /// The least that so many pods score at a level, after [`Self::floor`] has found room for them.
    /// A node that opens below the level may have cheaper victims at it, so it counts as free.
    pub fn least(&self, pods: u64, level: Level) -> Score {
        let slots = |one: &Ranked| std::iter::repeat_n(one.bound, one.slots as usize);
        let bounds = self.ordered.iter().flat_map(slots).take(pods as usize);
        bounds
            .filter(|one| one.level >= level)
            .map(|one| one.score)
            .sum()
    }

    /// Up to `count` of the nodes that open at a level, from among the dearer ones, which are the
    /// last to be taken. Each value of `salt` picks others.
    pub fn some_dear(&self, level: Level, count: usize, salt: u8) -> Vec<&'a NodeState> {
        let after = |cost| Ranked::before(Bound::up_to(level, cost));
        let (first, end) = (
            Ranked::before(Bound {
                level,
                score: Score::default(),
            }),
            after(u64::MAX),
        );
        let dearest = self.index.ranked.range(&first..&end).next_back();
        let dearest = dearest.map_or(0, |one| one.bound.score.cost);
        let from = after(dearest - dearest / 512 * u64::from(salt));
        let (above, below) = (
            self.index.ranked.range(&from..&end),
            self.index.ranked.range(&first..&from),
        );
        let nodes = above.chain(below.rev()).take(count);
        nodes.map(|one| self.view.node(one.node)).collect()
    }
}
