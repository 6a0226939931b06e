//! Lets a line that found no room sleep without having read every node.
//!
//! Lines of one outline and the same rights share a *floor*: an index of the least that each node
//! could cost them. A line leaves a [`Lookout`] there, and is woken when a node changes and its
//! bound is then low enough. Lines are woken one at a time in the order of the queue, so once the
//! first has taken the node, the rest sleep on.

use std::collections::{BTreeMap, BTreeSet};

use slotmap::SecondaryMap;

use super::LineKey;
use crate::ledger::{NodeState, Reads, View};

use crate::rules::order::Place;
use crate::rules::victims::Rights;
use crate::search::{Bound, Index, Indexes, Ranking, Seeker};
use crate::world::{AccountKey, NodeKey, mark_in};

/// A floor that no line watches is dropped once it has missed this many changes.
const MOST_MISSED: usize = 20_000;

/// An outline's id, and the rights over strangers.
type FloorKey = (u64, Rights);

fn key_of(seeker: &Seeker) -> FloorKey {
    (seeker.outline.id, seeker.rights.over_strangers())
}

/// What could give a waiting line another answer.
#[derive(Clone, Debug)]
pub struct Lookout {
    pub seeker: Seeker,
    /// A node that changes, and then has this bound or a lower one.
    pub up_to: Bound,
    /// Among strangers, such a node is of use only while the floor has room for this many pods.
    pub slots: u64,
    /// And only while room for this many pods together is within `up_to`.
    pub pods: u64,
}

impl Lookout {
    pub const fn new(seeker: Seeker, up_to: Bound, slots: u64) -> Self {
        Self {
            seeker,
            up_to,
            slots,
            pods: 1,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Watcher {
    line: LineKey,
    /// The count of changes when it went to sleep.
    since: u64,
    up_to: Bound,
    slots: u64,
    pods: u64,
}

#[derive(Clone, Debug)]
struct Floor {
    seeker: Seeker,
    index: Index,
    /// Nodes that have changed while no line was watching.
    missed: Vec<NodeKey>,
    watchers: BTreeMap<Place, Watcher>,
    /// Nodes that have changed, with the count of changes then, until every watcher has passed
    /// them up.
    news: BTreeMap<NodeKey, u64>,
    /// The first watcher that the news may be of use to.
    next: Option<Place>,
}

impl Floor {
    fn update(&mut self, view: &View, node: &NodeState) -> bool {
        let quote = self.seeker.quote(view, node);
        self.index.set(node, quote);
        quote.is_some()
    }

    /// The first watcher from `from` on to which any of the news is of use.
    fn first_interested(&mut self, view: &View, from: &Place) -> Option<(&Place, &Watcher)> {
        let bounds = self
            .news
            .iter()
            .filter_map(|(node, count)| Some((*count, self.index.bound(*node)?)));
        let mut news = Vec::from_iter(bounds);
        // The latest first, each with the least bound among all that are as late.
        news.sort_unstable_by(|one, other| other.cmp(one));
        for at in 1..news.len() {
            news[at].1 = news[at].1.min(news[at - 1].1);
        }
        let mut ranking = Ranking::new(view, &self.seeker, &self.index);
        let mut sums = BTreeMap::new();
        let mut is_enough = |pods: u64, Bound { level, score }: Bound| {
            let least = sums.entry((pods, level));
            least.or_insert_with(|| ranking.least(pods, level)).cost <= score.cost
        };
        let is_interested = |(_, one): &(&Place, &Watcher)| {
            let unseen = &news[..news.partition_point(|(count, _)| *count > one.since)];
            unseen.last().is_some_and(|(_, least)| *least <= one.up_to)
                && self.index.slots >= one.slots
                && (one.pods == 1 || is_enough(one.pods, one.up_to))
        };
        let found = news
            .first()
            .and_then(|_| self.watchers.range(from..).find(is_interested));
        if found.is_none() {
            self.news.clear();
        }
        found
    }
}

#[derive(Clone, Debug, Default)]
pub struct Floors {
    floors: BTreeMap<FloorKey, Floor>,
    lookouts: SecondaryMap<LineKey, (Place, Box<Lookout>)>,
    /// The lines that may stop their own project's work, which no floor knows.
    by_project: BTreeMap<AccountKey, BTreeSet<LineKey>>,
    /// Each floor that has news, by its `next`.
    offers: BTreeSet<(Place, FloorKey)>,
    changes: u64,
}

impl Floors {
    pub fn watch(&mut self, view: &View, line: LineKey, place: Place, lookout: Lookout) {
        let (since, up_to, slots) = (self.changes, lookout.up_to, lookout.slots);
        let counts_own = lookout
            .seeker
            .own_from
            .is_some_and(|own| own <= up_to.level);
        // The floor cannot add up what the project's own work would give.
        let pods = if counts_own { 1 } else { lookout.pods };
        let floor = self.caught_up(view, &lookout.seeker);
        floor.watchers.insert(
            place.clone(),
            Watcher {
                line,
                since,
                up_to,
                slots,
                pods,
            },
        );
        let rights = lookout.seeker.rights;
        if let Some(project) = rights.project
            && counts_own
        {
            mark_in(&mut self.by_project, project, line, true);
        }
        self.lookouts.insert(line, (place, Box::new(lookout)));
    }

    pub fn unwatch(&mut self, line: LineKey) {
        let Some((place, lookout)) = self.lookouts.remove(line) else {
            return;
        };
        if let Some(floor) = self.floors.get_mut(&key_of(&lookout.seeker)) {
            floor.watchers.remove(&place);
        }
        if let Some(project) = lookout.seeker.rights.project {
            mark_in(&mut self.by_project, project, line, false);
        }
    }

    /// Tells every floor that a node has changed. Adds to `woken` the lines whose own project's
    /// work may now make room there.
    pub fn node_changed(&mut self, view: &View, key: NodeKey, woken: &mut Vec<LineKey>) {
        self.changes += 1;
        let node = view.node(key);
        self.floors.retain(|floor_key, floor| {
            if floor.watchers.is_empty() {
                floor.missed.push(key);
                return floor.missed.len() < MOST_MISSED;
            }
            if floor.update(view, node)
                && let Some(first) = floor.watchers.keys().next()
            {
                floor.news.insert(key, self.changes);
                if floor.next.as_ref() != Some(first) {
                    if let Some(old) = floor.next.replace(first.clone()) {
                        self.offers.remove(&(old, *floor_key));
                    }
                    self.offers.insert((first.clone(), *floor_key));
                }
            }
            true
        });
        for holder in view.holders(node).filter(|holder| holder.rival.stoppable) {
            for line in self
                .by_project
                .get(&holder.rival.project)
                .into_iter()
                .flatten()
            {
                let Lookout { seeker, up_to, .. } = &*self.lookouts[*line].1;
                if seeker.rights.below > Some(holder.rival.priority)
                    && seeker
                        .quote(view, node)
                        .is_some_and(|quote| quote.bound <= *up_to)
                {
                    woken.push(*line);
                }
            }
        }
    }

    /// The first line ahead of `before` that a changed node is of use to.
    pub fn next_offer(&mut self, view: &View, before: Option<&Place>) -> Option<LineKey> {
        while self
            .offers
            .first()
            .is_some_and(|(place, _)| before.is_none_or(|before| place < before))
        {
            let (from, key) = self.offers.pop_first()?;
            let Some(floor) = self.floors.get_mut(&key) else {
                continue;
            };
            let found = floor
                .first_interested(view, &from)
                .map(|(place, one)| (place.clone(), one.line));
            floor.next = found.as_ref().map(|(place, _)| place.clone());
            if let Some((place, line)) = found {
                let is_first = place == from;
                self.offers.insert((place, key));
                if is_first {
                    return Some(line);
                }
            }
        }
        None
    }

    fn caught_up(&mut self, view: &View, seeker: &Seeker) -> &mut Floor {
        let floor = self.floors.entry(key_of(seeker)).or_insert_with(|| Floor {
            seeker: seeker.among_strangers(),
            index: Index::default(),
            missed: view
                .reading_into(&Reads::unrecorded())
                .nodes()
                .map(|node| node.key)
                .collect(),
            watchers: BTreeMap::new(),
            news: BTreeMap::new(),
            next: None,
        });
        if floor.missed.is_empty() {
            return floor;
        }
        let mut missed = std::mem::take(&mut floor.missed);
        missed.sort_unstable();
        missed.dedup();
        view.reads.spend(missed.len() as u64);
        let reads = Reads::unrecorded();
        let view = &view.reading_into(&reads);
        missed
            .into_iter()
            .for_each(|key| _ = floor.update(view, view.node(key)));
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
            self.caught_up(view, seeker).missed.extend(nodes);
            self.caught_up(view, seeker);
        }
    }
}

struct Lent<'a> {
    floors: Option<&'a Floors>,
    copies: Floors,
}

impl Indexes for Lent<'_> {
    fn index(&mut self, view: &View, seeker: &Seeker) -> &Index {
        match self.floors.and_then(|all| all.floors.get(&key_of(seeker))) {
            Some(floor) if floor.missed.is_empty() => &floor.index,
            _ => self.copies.index(view, seeker),
        }
    }
}
