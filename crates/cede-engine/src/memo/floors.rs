//! Lets a line that found no room sleep without having read every node.
//!
//! Lines of one outline and the same rights share a *floor*: an index of the least that each node
//! could cost them. A line leaves a [`Lookout`] there, and is woken when a node changes and room
//! is then cheap enough. Lines are woken one at a time in the order of the queue, so once the
//! first has taken the node, the rest sleep on.

use std::collections::{BTreeMap, BTreeSet};

use slotmap::SecondaryMap;

use super::LineKey;
use crate::ledger::{Reads, Rival, View};
use crate::rules::order::Place;
use crate::rules::victims::{Level, Rights, Tier};
use crate::search::{Bound, Index, Indexes, Ranking, Seeker};
use crate::world::{AccountKey, NodeKey};

/// A floor that no line watches is dropped once it has missed this many changes.
const MOST_MISSED: usize = 20_000;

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

#[derive(Clone, Debug)]
struct Watcher {
    line: LineKey,
    /// The floor's round when the line went to sleep.
    since: u64,
    lookout: Lookout,
}

#[derive(Clone, Debug)]
struct Floor {
    seeker: Seeker,
    index: Index,
    /// Nodes that have changed since the index was last brought up to date.
    missed: Vec<NodeKey>,
    /// How often it has been.
    round: u64,
    /// Nodes that have changed, with the round that heard of it, until every watcher has passed
    /// them up.
    news: BTreeMap<NodeKey, u64>,
    watchers: BTreeMap<Place, Watcher>,
    /// The first watcher that the news may be of use to.
    next: Option<Place>,
}

impl Floor {
    fn new(view: &View, seeker: &Seeker) -> Self {
        let reads = Reads::unrecorded();
        let nodes = view.reading_into(&reads).nodes();
        Self {
            seeker: seeker.among_strangers(),
            index: Index::default(),
            missed: nodes.map(|node| node.key).collect(),
            round: 0,
            news: BTreeMap::new(),
            watchers: BTreeMap::new(),
            next: None,
        }
    }

    fn catch_up(&mut self, view: &View) {
        if self.missed.is_empty() {
            return;
        }
        self.round += 1;
        self.missed.sort_unstable();
        self.missed.dedup();
        view.reads.spend(self.missed.len() as u64);
        let reads = Reads::unrecorded();
        let view = &view.reading_into(&reads);
        for key in self.missed.drain(..) {
            let node = view.node(key);
            let quote = self.seeker.quote(view, node);
            self.index.set(node, quote.map(|one| one.bound));
            if quote.is_some() && !self.watchers.is_empty() {
                self.news.insert(key, self.round);
            }
        }
    }

    /// The first watcher from `from` on to which any of the news is of use.
    fn first_interested(&mut self, view: &View, from: &Place) -> Option<(Place, LineKey)> {
        self.catch_up(view);
        let with_bound = |(node, round): (&NodeKey, &u64)| Some((*round, self.index.bound(*node)?));
        let mut news = Vec::from_iter(self.news.iter().filter_map(with_bound));
        // The latest first, each with the least bound among all that are as late.
        news.sort_unstable_by(|one, other| other.cmp(one));
        for at in 1..news.len() {
            news[at].1 = news[at].1.min(news[at - 1].1);
        }
        let mut ranking = Ranking::new(view, &self.seeker, &self.index);
        let mut costs = BTreeMap::new();
        let is_interested = |(_, Watcher { since, lookout, .. }): &(&Place, &Watcher)| {
            let unseen = &news[..news.partition_point(|(round, _)| round > since)];
            let Some(&(_, changed)) = unseen.last().filter(|one| one.1 <= lookout.up_to) else {
                return false;
            };
            let (pods, level) = (lookout.pods, lookout.up_to.level);
            pods == 1 || {
                let costs = costs.entry((pods, level));
                lookout.is_met(costs.or_insert_with(|| ranking.costs(pods, level)), changed)
            }
        };
        let found = news
            .first()
            .and_then(|_| self.watchers.range(from..).find(is_interested));
        if found.is_none() {
            self.news.clear();
        }
        found.map(|(place, watcher)| (place.clone(), watcher.line))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Floors {
    floors: BTreeMap<FloorKey, Floor>,
    watched: SecondaryMap<LineKey, (FloorKey, Place, Option<AccountKey>)>,
    /// The lines that may stop their own project's work, by the level that they wait for.
    by_project: BTreeMap<(AccountKey, Level, Option<LineKey>), (Seeker, Bound)>,
    /// Each floor that may have news, by its `next`.
    offers: BTreeSet<(Place, FloorKey)>,
}

impl Floors {
    pub fn watch(&mut self, view: &View, line: LineKey, place: Place, what: (Seeker, Lookout)) {
        let (seeker, lookout) = what;
        let (key, up_to) = (key_of(&seeker), lookout.up_to);
        let floor = self.caught_up(view, &seeker);
        let watcher = Watcher {
            line,
            since: floor.round,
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
    pub fn nodes_changed(&mut self, nodes: &BTreeSet<NodeKey>) {
        self.floors.retain(|key, floor| {
            floor.missed.extend(nodes);
            let Some(first) = floor.watchers.keys().next() else {
                return floor.missed.len() < MOST_MISSED;
            };
            if floor.next.as_ref() != Some(first) {
                if let Some(old) = floor.next.replace(first.clone()) {
                    self.offers.remove(&(old, *key));
                }
                self.offers.insert((first.clone(), *key));
            }
            true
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
        let is_ahead = |(place, _): &(Place, _)| before.is_none_or(|before| place < before);
        while self.offers.first().is_some_and(is_ahead) {
            let (from, key) = self.offers.pop_first()?;
            let Some(floor) = self.floors.get_mut(&key) else {
                continue;
            };
            let found = floor.first_interested(view, &from);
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
        let floor = self.floors.entry(key_of(seeker));
        let floor = floor.or_insert_with(|| Floor::new(view, seeker));
        floor.catch_up(view);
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
        let reads = Reads::unrecorded();
        let view = &view.reading_into(&reads);
        for node in nodes.iter().map(|key| view.node(*key)) {
            let floor = self.caught_up(view, seeker);
            let quote = floor.seeker.quote(view, node);
            floor.index.set(node, quote.map(|one| one.bound));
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
