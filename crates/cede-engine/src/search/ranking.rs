//! The nodes in the order of their bounds for one waiter, worked out only as far as a search goes.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, btree_set};
use std::iter::{Peekable, repeat_n};
use std::sync::Arc;

use super::bounds::{Bound, Quote, Reliance, Seeker};
use crate::ledger::{NodeState, View};
use crate::rules::candidates::{Rank, Score};
use crate::rules::victims::Level;
use crate::world::NodeKey;

/// A cost in an [`Index`] is worth raising once it has risen by this part of itself.
const STALE_BY: u64 = 8;
/// [`Ranking::least`] looks closely at this many nodes for each pod after the first.
const SAMPLED_FOR_EACH_POD: usize = 4;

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
    pub fn set(&mut self, node: &NodeState, quote: Option<Quote>) {
        let new = quote.map(|one| (one.bound, one.slots));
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
    seeker: &'i Seeker,
    index: &'i Index,
    unseen: Peekable<btree_set::Iter<'i, Ranked>>,
    /// The index does not know the waiter's own project's work, which opens from this level on.
    /// `None` once its nodes have been looked at.
    own_from: Option<Level>,
    /// The most pods that those nodes could take.
    pub own_slots: u64,
    /// With [`Quote::further`].
    seen: BTreeMap<NodeKey, Score>,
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
            seen: BTreeMap::new(),
            ordered: Vec::new(),
            pending: BTreeSet::new(),
            risen: Vec::new(),
        }
    }

    fn look_at(&mut self, key: NodeKey) -> Option<Quote> {
        if self.seen.contains_key(&key) {
            return None;
        }
        let node = self.view.node(key);
        let quote = self.seeker.quote(self.view, node);
        self.seen
            .insert(key, quote.map_or(Score::WORST, |one| one.further));
        self.pending
            .insert(Ranked::new(node, (quote?.bound, quote?.slots)));
        quote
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
                    |now: Quote| now.bound.score.cost.saturating_sub(cost) > cost / STALE_BY;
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

    /// No set of victims for so many pods opens below this level. `None` if all the nodes together
    /// could not take that many.
    pub fn lowest_level(&mut self, pods: u64) -> Option<Level> {
        let mut slots = 0;
        for place in 0.. {
            let ranked = self.at(place)?;
            slots += u64::from(ranked.slots);
            if slots >= pods {
                return Some(ranked.bound.level);
            }
        }
        None
    }

    /// The least that so many pods score at a level. A node that opens below the level may have
    /// cheaper victims at it, so it counts as free.
    pub fn least(&mut self, pods: u64, level: Level) -> Score {
        let pods = pods as usize;
        let mut offers: Vec<(Score, Option<Rank>)> = Vec::new();
        let mut most_nodes: BTreeMap<Rank, usize> = BTreeMap::new();
        let sampled = SAMPLED_FOR_EACH_POD * pods.saturating_sub(1);
        for place in 0..=sampled {
            let Some(&Ranked {
                bound, node, slots, ..
            }) = self.at(place)
            else {
                break;
            };
            let (first, mut further) = match bound.level.cmp(&level) {
                Ordering::Less => Default::default(),
                Ordering::Equal => (bound.score, self.seen[&node]),
                Ordering::Greater => break,
            };
            if place == sampled {
                // It stands for all the nodes from here on.
                offers.extend(repeat_n((first, None), pods));
                break;
            }
            let reliance = self.seeker.reliance(self.view, self.view.node(node));
            let reliance =
                reliance.filter(|one| bound.level == level && one.without != Some(bound));
            if let Some(Reliance {
                rank,
                most_nodes: most,
                without,
            }) = reliance
            {
                let known = most_nodes.entry(rank).or_default();
                *known = most.max(*known);
                if let Some(without) = without.filter(|one| one.level == level) {
                    offers.push((without.score, None));
                    further = further.min(without.score);
                }
            }
            offers.push((first, reliance.map(|one| one.rank)));
            offers.extend(repeat_n((further, None), slots as usize - 1));
        }
        offers.sort_unstable();
        offers.retain(
            |(_, rank)| match rank.and_then(|rank| most_nodes.get_mut(&rank)) {
                Some(left) => std::mem::replace(left, left.saturating_sub(1)) > 0,
                None => true,
            },
        );
        offers.into_iter().take(pods).map(|(score, _)| score).sum()
    }

    /// Up to `count` of the nodes that open at a level and should stay so: the dearer ones, which
    /// are the last to be taken, of projects that borrow plenty. Each value of `salt` picks
    /// others.
    pub fn lasting(&self, level: Level, count: usize, salt: u8) -> Vec<&'a NodeState> {
        let score = Score::default();
        let first = Ranked::before(Bound { level, score });
        let after = |cost| Ranked::before(Bound::up_to(level, cost));
        let (end, ranked) = (after(u64::MAX), &self.index.ranked);
        let dearest = ranked.range(&first..&end).next_back();
        let dearest = dearest.map_or(0, |one| one.bound.score.cost);
        let from = after(dearest - dearest / 512 * u64::from(salt));
        let dear = ranked
            .range(&from..&end)
            .chain(ranked.range(&first..&from).rev());
        let mut nodes = Vec::from_iter(
            dear.take(SAMPLED_FOR_EACH_POD * count)
                .map(|one| self.view.node(one.node)),
        );
        nodes.sort_by_cached_key(|node| self.seeker.reliance(self.view, node).is_some());
        nodes.truncate(count);
        nodes
    }
}
