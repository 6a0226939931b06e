//! The nodes in the order of their bounds for one waiter, worked out only as far as a search goes.

use std::collections::{BTreeMap, BTreeSet, btree_set};
use std::iter::{Peekable, repeat_n};
use std::sync::Arc;

use smallvec::SmallVec;

use super::bounds::{NodeBound, Quote, Seeker};
use super::index::{Index, Ranked, stands_for};
use crate::ledger::{Book, Layer, NodeState, View};
use crate::rules::candidates::{ModelRank, Score};
use crate::rules::victims::Level;
use crate::world::NodeKey;

/// [`Ranking::scores`] looks closely at this many nodes for each pod after the first.
const SAMPLED_FOR_EACH_POD: usize = 4;
/// [`Ranking::lasting`] chooses among this many nodes.
const LASTING_NODES: usize = 256;

/// The least score of one pod on one node, and the scarce rank that it relies on for that.
type PodPrice = (Score, Option<ModelRank>);

/// The order does not depend on how stale the index is.
pub struct Ranking<'a, 'i> {
    view: &'a View<'a>,
    seeker: &'i Seeker,
    shelves: SmallVec<[&'i BTreeSet<Ranked>; 4]>,
    /// What is left of each shelf.
    unseen: SmallVec<[Peekable<btree_set::Iter<'i, Ranked>>; 1]>,
    /// The index does not know the work of the waiter's own project. These are its priorities whose
    /// nodes have had no look yet, the lowest last, and the nodes that have.
    own_priorities: SmallVec<[i32; 2]>,
    own_nodes: BTreeSet<NodeKey>,
    seen: BTreeMap<NodeKey, Option<Quote>>,
    /// As they stand now: those that have their place in the order, and those that have not yet.
    ordered: Vec<Ranked>,
    pending: BTreeSet<Ranked>,
    risen: Vec<NodeKey>,
}

impl<'a, 'i> Ranking<'a, 'i> {
    pub fn new(view: &'a View, seeker: &'i Seeker, index: &'i Index) -> Self {
        let shelves = index.shelves_of(view, seeker);
        let mut ranking = Self {
            view,
            seeker,
            unseen: shelves
                .iter()
                .map(|shelf| shelf.iter().peekable())
                .collect(),
            shelves,
            own_priorities: SmallVec::new(),
            own_nodes: BTreeSet::new(),
            seen: BTreeMap::new(),
            ordered: Vec::new(),
            pending: BTreeSet::new(),
            risen: Vec::new(),
        };
        if let Some((project, below)) = seeker.rights.account.zip(seeker.rights.below) {
            let priorities = view.priorities(project);
            ranking.own_priorities = priorities.filter(|one| *one < below).collect();
            // Room that is only held opens before all victims.
            ranking.look_at_own(view.nodes_held_for(project));
        }
        ranking
    }

    /// The nodes whose costs have turned out to be well above what the index says.
    pub fn into_risen(self) -> Vec<NodeKey> {
        self.risen
    }

    fn look_at(&mut self, key: NodeKey) -> Option<Quote> {
        *self.seen.entry(key).or_insert_with(|| {
            let node = self.view.node(key);
            let quote = self.seeker.quote(self.view, node)?;
            self.pending.insert((quote.bound, node.name.clone(), key));
            Some(quote)
        })
    }

    fn look_at_own(&mut self, nodes: Vec<NodeKey>) {
        for node in nodes {
            if self.look_at(node).is_some() {
                self.own_nodes.insert(node);
            }
        }
    }

    /// Looks at the project's own work of the next priority, if that may open at this level.
    fn open_own(&mut self, level: Level) -> bool {
        let next = self.own_priorities.last().copied();
        let next = next.filter(|priority| Level::first_of_own(*priority) <= level);
        let Some((project, priority)) = self.seeker.rights.account.zip(next) else {
            return false;
        };
        self.own_priorities.pop();
        // Its level depends on whether the waiter leaves it borrowing, so that is read for the record.
        let charge = self.seeker.charge();
        for book in charge
            .of_models(project)
            .map(|one| one.book)
            .chain([Book::of(project)])
        {
            let layer = Layer::of(priority.into());
            (self.view).usage_to_fit(book, layer, charge.in_book(book).gpus());
        }
        self.look_at_own(self.view.nodes_at_priority(project, priority));
        true
    }

    /// The node at this place in the order, with its bound.
    fn at(&mut self, place: usize) -> Option<(NodeBound, NodeKey)> {
        while self.ordered.len() <= place {
            let firsts = self.unseen.iter_mut().zip(0_usize..);
            let first = firsts
                .filter_map(|(shelf, at)| Some((*shelf.peek()?, at)))
                .min();
            let (unseen, pending) = (first.map(|(ranked, _)| ranked), self.pending.first());
            let is_unseen_next = unseen.is_some() && (pending.is_none() || unseen < pending);
            let next = if is_unseen_next { unseen } else { pending };
            if self.open_own(next.map_or(Level::LAST, |(bound, ..)| bound.level)) {
                continue;
            } else if !is_unseen_next {
                self.ordered.push(self.pending.pop_first()?);
                continue;
            }
            let (stale, _, node) = self.unseen[first?.1].next()?;
            let has_risen = |now: Quote| *stale < now.bound && !stands_for(*stale, now.bound);
            if !self.seen.contains_key(node) && self.look_at(*node).is_some_and(has_risen) {
                self.risen.push(*node);
            }
        }
        let (bound, _, node) = self.ordered[place];
        Some((bound, node))
    }

    /// The first `count` nodes, and the bound of the next.
    pub fn first(&mut self, count: usize) -> (Vec<&'a NodeState>, Option<NodeBound>) {
        self.first_up_to(count, Level::LAST)
    }

    /// [`Self::first`], among those that open at a level or below.
    fn first_up_to(
        &mut self,
        count: usize,
        level: Level,
    ) -> (Vec<&'a NodeState>, Option<NodeBound>) {
        let mut nodes = Vec::new();
        while let Some((bound, node)) = self.at(nodes.len())
            && bound.level <= level
        {
            if nodes.len() == count {
                return (nodes, Some(bound));
            }
            nodes.push(self.view.node(node));
        }
        (nodes, None)
    }

    /// No set of victims for so many pods opens below this level. `None` if all the nodes together
    /// could not take that many.
    pub fn lowest_level(&mut self, pods: usize) -> Option<Level> {
        let mut slots = 0;
        for place in 0.. {
            let (bound, node) = self.at(place)?;
            slots += self.seen[&node]?.slots as usize;
            if slots >= pods {
                return Some(bound.level);
            }
        }
        None
    }

    /// The least that each of so many pods scores at a level, the cheapest first. There are fewer
    /// if the nodes could not take them all.
    pub fn scores(&mut self, pods: usize, level: Level) -> impl Iterator<Item = Score> + use<> {
        let sampled = SAMPLED_FOR_EACH_POD * pods.saturating_sub(1);
        let (nodes, next) = self.first_up_to(sampled, level);
        let mut prices: Vec<PodPrice> = Vec::new();
        if let Some(next) = next {
            // It stands for all further nodes. One that opens below the level may have cheaper
            // victims at it.
            let least = if next.level == level {
                next.score
            } else {
                Score::default()
            };
            prices.extend(repeat_n((least, None), pods));
        }
        let mut uses_left = self.overused_ranks(&nodes, level);
        for node in nodes {
            prices.extend(self.prices_on(node, level, &uses_left));
        }
        prices.sort_unstable();
        prices.retain(|(_, relies_on)| {
            let Some(left) = relies_on.and_then(|rank| uses_left.get_mut(&rank)) else {
                return true;
            };
            let has_any = *left > 0;
            *left = left.saturating_sub(1);
            has_any
        });
        prices.into_iter().take(pods).map(|(score, _)| score)
    }

    /// The scarce ranks that are on more of these nodes than they could be taken from, each with
    /// how many that is.
    fn overused_ranks(&self, nodes: &[&NodeState], level: Level) -> BTreeMap<ModelRank, usize> {
        let mut ranks: BTreeMap<ModelRank, (BTreeSet<NodeKey>, usize)> = BTreeMap::new();
        for node in nodes {
            for (rank, most_nodes) in self.seeker.scarce_ranks(self.view, node, level) {
                let (homes, most) = ranks.entry(rank).or_default();
                homes.insert(node.key);
                *most = most_nodes.max(*most);
            }
        }
        ranks.retain(|_, (homes, most)| homes.len() > *most);
        let most = |(rank, (_, most))| (rank, most);
        ranks.into_iter().map(most).collect()
    }

    /// One for each pod that the node could take. If its first is cheap only through one of the
    /// `overused` ranks, it has another price without that rank.
    fn prices_on(
        &self,
        node: &NodeState,
        level: Level,
        overused: &BTreeMap<ModelRank, usize>,
    ) -> SmallVec<[PodPrice; 8]> {
        let (view, seeker, mut prices) = (self.view, self.seeker, SmallVec::new());
        let Some(mut quote) = seeker.quote_at(view, node, level) else {
            return prices;
        };
        let first = quote.bound.score;
        let without = |(rank, _): (ModelRank, usize)| {
            overused.get(&rank)?;
            let quote = seeker.quote_without(view, node, level, rank);
            let score = quote.map(|one| one.bound.score);
            (score != Some(first)).then_some((rank, score))
        };
        let mut reliance = None;
        if !overused.is_empty() {
            let scarce = seeker.scarce_ranks(view, node, level).into_iter();
            reliance = scarce
                .filter_map(without)
                .max_by_key(|(_, score)| score.unwrap_or(Score::WORST));
        }
        if let Some((_, Some(without))) = reliance {
            prices.push((without, None));
            quote.further = quote.further.min(without);
        }
        prices.push((first, reliance.map(|(rank, _)| rank)));
        prices.extend(quote.further_pods().map(|score| (score, None)));
        prices
    }

    /// The costs in [`Self::scores`].
    pub fn costs(&mut self, pods: usize, level: Level) -> Vec<u64> {
        self.scores(pods, level).map(|score| score.cost).collect()
    }

    /// [`Self::costs`], on at least the nodes where they are not those of a seeker among strangers.
    pub fn own_costs(&mut self, pods: usize, level: Level) -> Box<[u64]> {
        if !self.seeker.tenants(self.view).is_empty() {
            return self.costs(pods, level).into();
        }
        while self.open_own(level) {}
        let nodes = self.own_nodes.iter().map(|key| self.view.node(*key));
        let mut costs = Vec::new();
        for quote in nodes.filter_map(|node| self.seeker.quote_at(self.view, node, level)) {
            costs.push(quote.bound.score.cost);
            costs.extend(quote.further_pods().map(|score| score.cost));
        }
        costs.sort_unstable();
        costs.into_iter().take(pods).collect()
    }

    /// Up to `count` of the nodes that open at a level and should stay so: the dearer ones, which
    /// are the last to be taken, of projects that borrow plenty. Each value of `salt` picks
    /// others.
    pub fn lasting(&self, level: Level, count: usize, salt: usize) -> Vec<&'a NodeState> {
        let end = (
            NodeBound::up_to(level, u64::MAX),
            Arc::default(),
            NodeKey::default(),
        );
        let most = LASTING_NODES + count;
        let mut dear = Vec::from_iter(self.shelves.iter().flat_map(|shelf| {
            let dearest_first = shelf.range(..&end).rev();
            let dear = dearest_first.take_while(|(bound, ..)| bound.level == level);
            dear.take(most.div_ceil(self.shelves.len()).max(count))
                .map(|(.., key)| *key)
        }));
        let first = salt.checked_rem(dear.len()).unwrap_or(0);
        dear.rotate_left(first);
        let sample = dear.iter().take(SAMPLED_FOR_EACH_POD * count);
        let mut nodes: Vec<&NodeState> = Vec::new();
        for key in sample {
            // A node may be on several shelves.
            if nodes.iter().all(|node| node.key != *key) {
                nodes.push(self.view.node(*key));
            }
        }
        nodes.sort_by_cached_key(|node| {
            !self.seeker.scarce_ranks(self.view, node, level).is_empty()
        });
        nodes.truncate(count);
        nodes
    }
}
