//! Lets a line that found no room sleep without having read every node.
//!
//! Lines of one outline and the same rights share a *floor*: an index of the least that each node
//! could cost them. A line leaves a [`Lookout`] there, and is woken when a node changes and room
//! is then cheap enough. Lines are woken one at a time in the order of the queue, so once the
//! first has taken the node, the rest sleep on.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};

use slotmap::SecondaryMap;

use super::LineKey;
use crate::ledger::{Reads, Rival, View};
use crate::rules::order::Place;
use crate::rules::victims::{Level, Rights, Tier};
use crate::search::{Bound, Index, Indexes, Ranking, Seeker};
use crate::world::{AccountKey, NodeKey};

/// A floor that no line watches is dropped once it has missed this many changes.
const MOST_MISSED: u64 = 20_000;

/// An outline's id, and the rights over strangers.
type FloorKey = (u64, Rights);

fn key_of(seeker: &Seeker) -> FloorKey {
    (seeker.outline.id, seeker.rights.over_strangers())
}

/// What could give a waiting line another answer: room for `pods` within `up_to`, on nodes of
/// which at least one has changed.
#[derive(Clone, Debug)]
pub struct Lookout {
    pub up_to: Bound,
    pub pods: usize,
    /// The least that each of some pods costs where the line's own project has work that it may
    /// stop. No floor knows of that work.
    pub own_costs: Box<[u64]>,
}

impl Lookout {
    /// `costs` are the least for each pod among strangers, and `changed` is the lowest bound of
    /// the nodes that have changed.
    fn is_met(&self, costs: &[u64], changed: Bound) -> bool {
        let mut costs = [costs, &self.own_costs].concat();
        if costs.len() < self.pods {
            return false;
        }
        costs.sort_unstable();
        costs.truncate(self.pods);
        if changed.level == self.up_to.level {
            costs[self.pods - 1] = costs[self.pods - 1].max(changed.score.cost);
        }
        costs.into_iter().fold(0, u64::saturating_add) <= self.up_to.score.cost
    }
}

/// The nodes in the order of their last changes, which are numbered from 1.
#[derive(Clone, Debug, Default)]
struct Changes {
    count: u64,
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

    fn after(&self, number: u64) -> impl DoubleEndedIterator<Item = (u64, NodeKey)> {
        let later = self.by_number.range(number + 1..);
        later.map(|(number, node)| (*number, *node))
    }
}

#[derive(Clone, Debug)]
struct Watcher {
    line: LineKey,
    /// The last change before the line went to sleep.
    since: u64,
    lookout: Lookout,
}

#[derive(Clone, Debug)]
struct Floor {
    seeker: Seeker,
    index: Index,
    /// The last change that the index has, and the last that every watcher has passed up.
    indexed: u64,
    passed: u64,
    watchers: BTreeMap<Place, Watcher>,
    /// No watcher waits for a higher bound.
    highest: Option<Bound>,
}

impl Floor {
    fn new(view: &View, seeker: &Seeker, changes: &Changes) -> Self {
        let mut floor = Self {
            seeker: seeker.among_strangers(),
            index: Index::default(),
            indexed: changes.count,
            passed: changes.count,
            watchers: BTreeMap::new(),
            highest: None,
        };
        let reads = Reads::unrecorded();
        floor.quote(view, view.reading_into(&reads).nodes().map(|node| node.key));
        floor
    }

    /// Puts the bounds of these nodes in the index. The lookouts stand in for these reads.
    fn quote(&mut self, view: &View, nodes: impl Iterator<Item = NodeKey>) {
        let reads = Reads::unrecorded();
        let unrecorded = &view.reading_into(&reads);
        for node in nodes.map(|key| unrecorded.node(key)) {
            let quote = self.seeker.quote(unrecorded, node);
            self.index.set(node, quote.map(|one| one.bound));
        }
        view.reads.spend(reads.steps());
    }

    fn catch_up(&mut self, view: &View, changes: &Changes) {
        if self.indexed < changes.count {
            self.quote(view, changes.after(self.indexed).map(|(_, node)| node));
            self.indexed = changes.count;
        }
    }

    /// The first watcher from `from` on to which a change since it went to sleep is of use.
    fn first_interested(
        &mut self,
        view: &View,
        changes: &Changes,
        from: &Place,
    ) -> Option<(Place, LineKey)> {
        self.catch_up(view, changes);
        // The latest first, and only those with a lower bound than any later one.
        let mut news: Vec<(u64, Bound)> = Vec::new();
        for (number, node) in changes.after(self.passed).rev() {
            if let Some(bound) = self.index.bound(node)
                && Some(bound) <= self.highest
                && news.last().is_none_or(|(_, least)| bound < *least)
            {
                news.push((number, bound));
            }
        }
        if !news.is_empty() {
            let mut ranking = Ranking::new(view, &self.seeker, &self.index);
            let mut costs = BTreeMap::new();
            for (
                place,
                Watcher {
                    line,
                    since,
                    lookout,
                },
            ) in self.watchers.range(from..)
            {
                let unseen = news.iter().rfind(|(number, _)| number > since);
                let Some(&(_, changed)) = unseen.filter(|one| one.1 <= lookout.up_to) else {
                    continue;
                };
                let (pods, level) = (lookout.pods, lookout.up_to.level);
                let least = || ranking.costs(pods, level);
                if pods == 1
                    || lookout.is_met(costs.entry((pods, level)).or_insert_with(least), changed)
                {
                    return Some((place.clone(), *line));
                }
            }
            self.highest = self.watchers.values().map(|one| one.lookout.up_to).max();
        }
        self.passed = changes.count;
        None
    }
}

#[derive(Clone, Debug, Default)]
pub struct Floors {
    floors: BTreeMap<FloorKey, Floor>,
    watched: SecondaryMap<LineKey, (FloorKey, Place, Option<AccountKey>)>,
    /// The lines that may stop their own project's work, by the level that they wait for.
    by_project: BTreeMap<(AccountKey, Level, Option<LineKey>), (Seeker, Bound)>,
    changes: Changes,
    /// Each floor that may have news, with its first watcher that has yet to pass that up.
    offers: BinaryHeap<Reverse<(Place, FloorKey)>>,
}

impl Floors {
    pub fn watch(&mut self, view: &View, line: LineKey, place: Place, what: (Seeker, Lookout)) {
        let (seeker, lookout) = what;
        let (key, up_to) = (key_of(&seeker), lookout.up_to);
        let floor = self.caught_up(view, &seeker);
        let since = floor.indexed;
        if floor.watchers.is_empty() {
            floor.passed = since;
        }
        floor.highest = floor.highest.max(Some(up_to));
        let watcher = Watcher {
            line,
            since,
            lookout,
        };
        floor.watchers.insert(place.clone(), watcher);
        let project = seeker.rights.below.and(seeker.rights.project);
        if let Some(project) = project {
            let key = (project, up_to.level, Some(line));
            self.by_project.insert(key, (seeker, up_to));
        }
        self.watched.insert(line, (key, place, project));
    }

    pub fn unwatch(&mut self, line: LineKey) {
        let Some((key, place, project)) = self.watched.remove(line) else {
            return;
        };
        let floor = self.floors.get_mut(&key);
        let watcher = floor.and_then(|floor| floor.watchers.remove(&place));
        if let Some((project, Watcher { lookout, .. })) = project.zip(watcher) {
            self.by_project
                .remove(&(project, lookout.up_to.level, Some(line)));
        }
    }

    /// Tells every floor that these nodes have changed. A floor looks at them only when its first
    /// watcher's turn comes, so a node that is freed and filled in one plan gets one look.
    pub fn nodes_changed(&mut self, nodes: impl Iterator<Item = NodeKey>) {
        nodes.for_each(|node| self.changes.add(node));
        self.offers.clear();
        self.floors.retain(|key, floor| {
            let first = floor.watchers.keys().next();
            let offer = first.map(|first| Reverse((first.clone(), *key)));
            self.offers.extend(offer);
            first.is_some() || self.changes.count - floor.indexed < MOST_MISSED
        });
    }

    /// Adds to `woken` the lines whose own project's work may make room on a node that has changed.
    pub fn offer_to_owners(&self, view: &View, node: NodeKey, woken: &mut Vec<LineKey>) {
        let node = view.node(node);
        for holder in view.holders(node).filter(|holder| holder.rival.stoppable) {
            let Rival {
                project, priority, ..
            } = holder.rival;
            let opens = match holder.stay.runs() {
                true => Level::first_of_own(priority),
                false => Level::first_of(Tier::Nobody),
            };
            let lines = self.by_project.range((project, opens, None)..);
            for ((.., line), (seeker, up_to)) in lines.take_while(|(key, _)| key.0 == project) {
                let is_cheap = || {
                    seeker
                        .quote(view, node)
                        .is_some_and(|one| one.bound <= *up_to)
                };
                if seeker.rights.below > Some(priority) && is_cheap() {
                    woken.extend(*line);
                }
            }
        }
    }

    /// The first line ahead of `before` that a changed node is of use to.
    pub fn next_offer(&mut self, view: &View, before: Option<&Place>) -> Option<LineKey> {
        loop {
            let mut offer = self.offers.peek_mut()?;
            let Reverse((from, key)) = &mut *offer;
            if before.is_some_and(|before| before <= from) {
                return None;
            }
            let floor = self.floors.get_mut(key);
            match floor.and_then(|floor| floor.first_interested(view, &self.changes, from)) {
                Some((place, line)) if place == *from => return Some(line),
                // Another floor's watcher may be ahead of this one.
                Some((place, _)) => *from = place,
                None => _ = PeekMut::pop(offer),
            }
        }
    }

    fn caught_up(&mut self, view: &View, seeker: &Seeker) -> &mut Floor {
        let floor = self.floors.entry(key_of(seeker));
        let floor = floor.or_insert_with(|| Floor::new(view, seeker, &self.changes));
        floor.catch_up(view, &self.changes);
        floor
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
        &self.caught_up(view, seeker).index
    }

    fn raise(&mut self, view: &View, seeker: &Seeker, nodes: &[NodeKey]) {
        if !nodes.is_empty() {
            self.caught_up(view, seeker)
                .quote(view, nodes.iter().copied());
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
