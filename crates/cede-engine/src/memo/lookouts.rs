//! Lets a line that must wait sleep without having read every node.
//!
//! The line leaves a [`Lookout`], and is woken when a node changes and room there is then cheap
//! enough. Lines are woken one at a time in the order of the queue, so once the first has taken
//! the node, the rest sleep on.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};

use slotmap::SecondaryMap;
use smallvec::SmallVec;

use super::LineKey;
use super::floors::{Changes, FloorKey, Floors, key_of};
use crate::ledger::View;
use crate::rules::order::Place;
use crate::rules::victims::{Level, Tier};
use crate::search::{Index, NodeBound, Ranking, Seeker};
use crate::world::{AccountKey, NodeKey};

/// Passing over this many lines takes about as long as a look at a node.
const LINES_PER_STEP: u64 = 32;

/// What could give a waiting line another answer: room for `pods`, with victims up to `level`
/// that cost no more than `cost`, on nodes of which at least one has changed.
#[derive(Clone, Debug)]
pub struct Lookout {
    pub seeker: Seeker,
    pub level: Level,
    pub cost: u64,
    pub pods: usize,
    /// The least that each of some pods costs where the line's own project has work that it may
    /// stop. No floor knows of that work.
    pub own_costs: Box<[u64]>,
}

/// Lines with the same key are woken by the same test, but for the costs that they wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    floor: FloorKey,
    level: Level,
    pods: usize,
    has_own_costs: bool,
}

impl Lookout {
    fn group(&self) -> GroupKey {
        GroupKey {
            floor: key_of(&self.seeker),
            level: self.level,
            pods: self.pods,
            has_own_costs: !self.own_costs.is_empty(),
        }
    }
}

/// The least that room for one pod costs on a node with this bound, with victims up to a level. A
/// protection in the way is news whatever the cost, since it goes on the record.
fn cost_on(
    view: &View,
    seeker: &Seeker,
    (node, bound): (NodeKey, NodeBound),
    level: Level,
) -> Option<u64> {
    if bound.level > level {
        None
    } else if bound.level > Level::LAST_UNPROTECTED {
        Some(0)
    } else if bound.level == level {
        Some(bound.score.cost)
    } else {
        Some(
            seeker
                .quote_at(view, view.node(node), level)?
                .bound
                .score
                .cost,
        )
    }
}

/// The least that so many pods cost together, where each costs one of `costs` at the least and one
/// is on a node that costs `changed`.
fn cost_of_all(pods: usize, costs: [&[u64]; 2], changed: u64) -> Option<u64> {
    let mut costs = SmallVec::<[u64; 16]>::from_iter(costs.into_iter().flatten().copied());
    costs.sort_unstable();
    let (dearest, others) = costs.get(..pods)?.split_last()?;
    Some(
        others
            .iter()
            .copied()
            .fold(changed.max(*dearest), u64::saturating_add),
    )
}

/// The lines whose lookouts have one [`GroupKey`].
#[derive(Clone, Debug)]
struct Group {
    /// Among strangers.
    seeker: Seeker,
    lines: BTreeMap<Place, Sleeper>,
    /// No line waits for a higher cost.
    dearest: u64,
    /// The last change that every line has passed up.
    passed: u64,
}

#[derive(Clone, Debug)]
struct Sleeper {
    line: LineKey,
    /// The last change before it went to sleep.
    since: u64,
    most_cost: u64,
}

/// A change of a node, by its number, and the least that room for one pod now costs there.
struct News {
    change: u64,
    cost: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Lookouts {
    by_line: SecondaryMap<LineKey, (Place, Lookout)>,
    groups: BTreeMap<GroupKey, Group>,
    /// The lines that may stop their own project's work, with their levels and priorities.
    by_project: BTreeMap<AccountKey, Vec<(Level, i32, LineKey)>>,
    /// Each group that may have news, with its first line that has yet to pass that up.
    offers: BinaryHeap<Reverse<(Place, GroupKey)>>,
}

impl Lookouts {
    pub fn watch(&mut self, floors: &Floors, line: LineKey, place: Place, lookout: Lookout) {
        let (seeker, since) = (&lookout.seeker, floors.changes.count);
        let group = self.groups.entry(lookout.group());
        let group = group.or_insert_with(|| Group {
            seeker: seeker.among_strangers(),
            lines: BTreeMap::new(),
            dearest: 0,
            passed: since,
        });
        group.dearest = group.dearest.max(lookout.cost);
        let most_cost = lookout.cost;
        group.lines.insert(
            place.clone(),
            Sleeper {
                line,
                since,
                most_cost,
            },
        );
        if let Some((project, below)) = seeker.rights.project.zip(seeker.rights.below) {
            let lines = self.by_project.entry(project).or_default();
            lines.push((lookout.level, below, line));
        }
        self.by_line.insert(line, (place, lookout));
    }

    pub fn unwatch(&mut self, line: LineKey) {
        let Some((place, lookout)) = self.by_line.remove(line) else {
            return;
        };
        if let Some(group) = self.groups.get_mut(&lookout.group()) {
            group.lines.remove(&place);
        }
        if let Some(lines) =
            (lookout.seeker.rights.project).and_then(|own| self.by_project.get_mut(&own))
        {
            lines.retain(|(.., other)| *other != line);
        }
    }

    /// Nodes have changed, so every line is to be offered them in its turn. A node that is freed
    /// and filled again before then gets one look.
    pub fn offer_anew(&mut self) {
        self.offers.clear();
        self.groups.retain(|key, group| {
            let first = group.lines.keys().next();
            (self.offers).extend(first.map(|first| Reverse((first.clone(), *key))));
            first.is_some()
        });
    }

    /// Adds to `woken` the lines whose own project's work may make room on a node that has changed.
    pub fn offer_to_owners(&self, view: &View, node: NodeKey, woken: &mut Vec<LineKey>) {
        let node = view.node(node);
        for holder in view.holders(node).filter(|holder| holder.rival.stoppable) {
            let opens = if holder.stay.runs() {
                Level::first_of_own(holder.rival.priority)
            } else {
                Level::first_of(Tier::Nobody)
            };
            let lines = self.by_project.get(&holder.rival.project);
            for (level, below, line) in lines.into_iter().flatten() {
                if opens <= *level && holder.rival.priority < *below {
                    let Lookout { seeker, cost, .. } = &self.by_line[*line].1;
                    if let Some(quote) = seeker.quote(view, node)
                        && cost_on(view, seeker, (node.key, quote.bound), *level)
                            .is_some_and(|least| least <= *cost)
                    {
                        woken.push(*line);
                    }
                }
            }
        }
    }

    /// The first line ahead of `before` that a changed node is of use to.
    pub fn next_offer(
        &mut self,
        view: &View,
        floors: &mut Floors,
        before: Option<&Place>,
    ) -> Option<LineKey> {
        loop {
            let mut offer = self.offers.peek_mut()?;
            let Reverse((from, key)) = &mut *offer;
            if before.is_some_and(|before| before <= from) {
                return None;
            }
            let group = self.groups.get_mut(key)?;
            match group.first_interested(view, floors, &self.by_line, *key, from) {
                Some((place, line)) if place == *from => return Some(line),
                // A line of another group may be ahead of this one.
                Some((place, _)) => *from = place,
                None => _ = PeekMut::pop(offer),
            }
        }
    }
}

impl Group {
    /// The first line from `from` on to which a change since it went to sleep is of use.
    fn first_interested(
        &mut self,
        view: &View,
        floors: &mut Floors,
        lookouts: &SecondaryMap<LineKey, (Place, Lookout)>,
        key: GroupKey,
        from: &Place,
    ) -> Option<(Place, LineKey)> {
        let (index, changes) = floors.caught_up(view, &self.seeker);
        let mut news = self.news(view, index, changes, key.level);
        let mut costs = Vec::new();
        if key.pods > 1 && !news.is_empty() {
            costs = Ranking::new(view, &self.seeker, index).costs(key.pods, key.level);
        }
        let is_within = |own: &[u64], news: &News, most: u64| {
            let of_all = || cost_of_all(key.pods, [&costs, own], news.cost);
            news.cost <= most && (key.pods == 1 || of_all().is_some_and(|all| all <= most))
        };
        news.retain(|news| key.has_own_costs || is_within(&[], news, self.dearest));
        if !news.is_empty() {
            for (place, sleeper) in self.lines.range(from..) {
                let cheapest_unseen = news.iter().rfind(|news| news.change > sleeper.since);
                let own = if key.has_own_costs {
                    &*lookouts[sleeper.line].1.own_costs
                } else {
                    &[]
                };
                if cheapest_unseen.is_some_and(|news| is_within(own, news, sleeper.most_cost)) {
                    return Some((place.clone(), sleeper.line));
                }
            }
            view.reads.spend(self.lines.len() as u64 / LINES_PER_STEP);
            let costs = self.lines.values().map(|sleeper| sleeper.most_cost);
            self.dearest = costs.max().unwrap_or(0);
        }
        self.passed = changes.count;
        None
    }

    /// The changes that some line has yet to pass up and could afford, the latest first. One that
    /// is no cheaper than a later one is left out.
    fn news(&self, view: &View, index: &Index, changes: &Changes, level: Level) -> Vec<News> {
        let mut news: Vec<News> = Vec::new();
        for (change, node) in changes.after(self.passed).rev() {
            if let Some(bound) = index.bound(node)
                && let Some(cost) = cost_on(view, &self.seeker, (node, bound), level)
                && cost <= self.dearest
                && news.last().is_none_or(|later| cost < later.cost)
            {
                news.push(News { change, cost });
            }
        }
        news
    }
}
