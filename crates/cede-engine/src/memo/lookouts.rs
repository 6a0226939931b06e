//! Lets a crowd that must wait sleep without having read every node.
//!
//! The crowd leaves a [`Lookout`], and is woken when a node changes and room there is then cheap
//! enough. Crowds are woken one at a time in the order of the queue, so once the first has taken
//! the node, the rest sleep on.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BinaryHeap};

use slotmap::SecondaryMap;
use smallvec::SmallVec;

use super::CrowdKey;
use super::floors::{Changes, FloorKey, Floors, key_of};
use crate::ledger::View;
use crate::rules::order::Place;
use crate::rules::victims::{Level, Tier};
use crate::search::{Index, NodeBound, Ranking, Seeker, Shelf};
use crate::world::{AccountKey, NodeKey};

/// Passing over this many crowds takes about as long as a look at a node.
const LINES_PER_STEP: u64 = 32;

/// What could give a waiting crowd another answer: room for `pods`, with victims up to `level`
/// that cost no more than `cost`, on nodes of which at least one has changed.
#[derive(Clone, Debug)]
pub struct Lookout {
    pub seeker: Seeker,
    pub level: Level,
    pub cost: u64,
    pub pods: usize,
    /// The least that each of some pods costs where the crowd's own project or its tenants have
    /// work that it may stop, and a stranger may not.
    pub own_costs: Box<[u64]>,
}

/// Crowds with the same key are woken by the same test, but for the costs that they wait for.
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

    /// Whether one of these nodes is of use to the crowd with the very rights that it has. A floor
    /// gives a crowd in a tenant the most that any might have there, which is often more.
    fn finds_use_for(
        &self,
        view: &View,
        index: &Index,
        nodes: impl Iterator<Item = NodeKey>,
    ) -> bool {
        let Self { seeker, level, .. } = self;
        let may_be_cheap = |(shelf, bound): &(Shelf, NodeBound)| {
            *bound <= NodeBound::up_to(*level, self.cost) && seeker.reads(view, *shelf)
                || bound.level > Level::LAST_UNPROTECTED
        };
        let cost = |node| {
            let quote = seeker.quote(view, view.node(node))?;
            cost_on(view, seeker, (node, quote.bound), *level)
        };
        let nodes = nodes.filter(|node| index.bounds(*node).iter().any(may_be_cheap));
        let Some(least) = nodes
            .filter_map(cost)
            .min()
            .filter(|least| *least <= self.cost)
        else {
            return false;
        };
        let costs = || Ranking::new(view, seeker, index).costs(self.pods, *level);
        self.pods == 1
            || cost_of_all(self.pods, [&costs(), &[]], least).is_some_and(|all| all <= self.cost)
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

/// The crowds whose lookouts have one [`GroupKey`].
#[derive(Clone, Debug)]
struct Group {
    /// Among strangers.
    seeker: Seeker,
    /// With which of its lookouts each crowd has here.
    crowds: BTreeMap<(Place, usize), Sleeper>,
    /// No crowd waits for a higher cost.
    dearest: u64,
    /// The last change that every crowd has passed up.
    passed: u64,
}

#[derive(Clone, Debug)]
struct Sleeper {
    crowd: CrowdKey,
    /// The last change before it went to sleep.
    since: u64,
    most_cost: u64,
    /// It is in no tenant and may use any cards, so it reads the shelves that strangers do.
    is_plain: bool,
}

/// A change of a node, by its number, and the least that room for one pod now costs there.
struct News {
    change: u64,
    shelf: Shelf,
    cost: u64,
}

/// Where each crowd stands in the order, and a lookout for each of its claims.
type Watching = SecondaryMap<CrowdKey, (Place, Box<[Lookout]>)>;

#[derive(Clone, Debug, Default)]
pub struct Lookouts {
    by_crowd: Watching,
    groups: BTreeMap<GroupKey, Group>,
    /// The crowds that may stop their own project's work, with the level, the priority and the
    /// index of each such lookout.
    by_project: BTreeMap<AccountKey, Vec<(Level, i32, CrowdKey, usize)>>,
    /// Each group that may have news, with its first crowd that has yet to pass that up.
    offers: BinaryHeap<Reverse<(Place, GroupKey)>>,
}

impl Lookouts {
    pub fn watch(
        &mut self,
        view: &View,
        floors: &Floors,
        crowd: CrowdKey,
        place: Place,
        lookouts: Box<[Lookout]>,
    ) {
        for (at, lookout) in lookouts.iter().enumerate() {
            let (seeker, since) = (&lookout.seeker, floors.changes.count);
            let group = self.groups.entry(lookout.group());
            let group = group.or_insert_with(|| Group {
                seeker: seeker.among_strangers(),
                crowds: BTreeMap::new(),
                dearest: 0,
                passed: since,
            });
            group.dearest = group.dearest.max(lookout.cost);
            let sleeper = Sleeper {
                crowd,
                since,
                most_cost: lookout.cost,
                is_plain: seeker.outfits.is_any() && seeker.tenants(view).is_empty(),
            };
            group.crowds.insert((place.clone(), at), sleeper);
            if let Some((project, below)) = seeker.rights.account.zip(seeker.rights.below) {
                let crowds = self.by_project.entry(project).or_default();
                crowds.push((lookout.level, below, crowd, at));
            }
        }
        self.by_crowd.insert(crowd, (place, lookouts));
    }

    pub fn unwatch(&mut self, crowd: CrowdKey) {
        let Some((place, lookouts)) = self.by_crowd.remove(crowd) else {
            return;
        };
        for (at, lookout) in lookouts.iter().enumerate() {
            if let Some(group) = self.groups.get_mut(&lookout.group()) {
                group.crowds.remove(&(place.clone(), at));
            }
            let project = lookout.seeker.rights.account;
            if let Some(crowds) = project.and_then(|own| self.by_project.get_mut(&own)) {
                crowds.retain(|(_, _, other, _)| *other != crowd);
            }
        }
    }

    /// Lets a crowd sleep on at another place in the order.
    pub fn move_crowd(&mut self, crowd: CrowdKey, to: &Place) {
        let Some((place, lookouts)) = self
            .by_crowd
            .get_mut(crowd)
            .filter(|(place, _)| place != to)
        else {
            return;
        };
        let from = std::mem::replace(place, to.clone());
        for (at, lookout) in lookouts.iter().enumerate() {
            if let Some(group) = self.groups.get_mut(&lookout.group())
                && let Some(sleeper) = group.crowds.remove(&(from.clone(), at))
            {
                group.crowds.insert((to.clone(), at), sleeper);
                // The offer of its group may have passed its new place already.
                if *to < from {
                    self.offers.push(Reverse((to.clone(), lookout.group())));
                }
            }
        }
    }

    /// Nodes have changed, so every crowd is to be offered them in its turn. A node that is freed
    /// and filled again before then gets one look.
    pub fn offer_anew(&mut self) {
        self.offers.clear();
        self.groups.retain(|key, group| {
            let first = group.crowds.keys().next();
            (self.offers).extend(first.map(|(first, _)| Reverse((first.clone(), *key))));
            first.is_some()
        });
    }

    /// Adds to `woken` the crowds whose own project's work may make room on a node that has changed.
    pub fn offer_to_owners(&self, view: &View, node: NodeKey, woken: &mut Vec<CrowdKey>) {
        let node = view.node(node);
        for holder in view.holders(node).filter(|holder| holder.rival.stoppable) {
            let opens = if holder.stay.runs() {
                Level::first_of_own(holder.rival.priority)
            } else {
                Level::first_of(Tier::Nobody)
            };
            let crowds = self.by_project.get(&holder.rival.project);
            for (level, below, crowd, at) in crowds.into_iter().flatten() {
                if opens <= *level && holder.rival.priority < *below {
                    let Lookout { seeker, cost, .. } = &self.by_crowd[*crowd].1[*at];
                    if let Some(quote) = seeker.quote(view, node)
                        && cost_on(view, seeker, (node.key, quote.bound), *level)
                            .is_some_and(|least| least <= *cost)
                    {
                        woken.push(*crowd);
                    }
                }
            }
        }
    }

    /// The first crowd ahead of `before` that a changed node is of use to.
    pub fn next_offer(
        &mut self,
        view: &View,
        floors: &mut Floors,
        before: Option<&Place>,
    ) -> Option<CrowdKey> {
        loop {
            let mut offer = self.offers.peek_mut()?;
            let Reverse((from, key)) = &mut *offer;
            if before.is_some_and(|before| before <= from) {
                return None;
            }
            let group = self.groups.get_mut(key)?;
            match group.first_interested(view, floors, &self.by_crowd, *key, from) {
                Some((place, crowd)) if place == *from => return Some(crowd),
                // A crowd of another group may be ahead of this one.
                Some((place, _)) => *from = place,
                None => _ = PeekMut::pop(offer),
            }
        }
    }
}

impl Group {
    /// The first crowd from `from` on to which a change since it went to sleep is of use.
    fn first_interested(
        &mut self,
        view: &View,
        floors: &mut Floors,
        lookouts: &Watching,
        key: GroupKey,
        from: &Place,
    ) -> Option<(Place, CrowdKey)> {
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
        // The costs of a gang's other pods are known only as strangers see them.
        let is_enough = |own: &[u64], news: &News, most: u64| match news.shelf.tenant {
            Some(_) => news.cost <= most,
            None => is_within(own, news, most),
        };
        news.retain(|news| key.has_own_costs || is_enough(&[], news, self.dearest));
        if let Some(cheapest) = news.iter().map(|news| news.cost).min() {
            for ((place, at), sleeper) in self.crowds.range_mut((from.clone(), 0)..) {
                let lookout = || &lookouts[sleeper.crowd].1[*at];
                let is_of_use = |news: &News| {
                    let is_on_its_shelf = match news.shelf {
                        Shelf { tenant, .. } if sleeper.is_plain => tenant.is_none(),
                        shelf => lookout().seeker.reads(view, shelf),
                    };
                    let own = || {
                        if key.has_own_costs {
                            &*lookout().own_costs
                        } else {
                            &[]
                        }
                    };
                    is_on_its_shelf && is_enough(own(), news, sleeper.most_cost)
                };
                let unseen = news.iter().take_while(|news| news.change > sleeper.since);
                let mut affordable = unseen.filter(|news| news.cost <= sleeper.most_cost);
                if cheapest > sleeper.most_cost || !affordable.any(is_of_use) {
                    continue;
                }
                let changed = changes.after(sleeper.since.max(self.passed));
                if sleeper.is_plain
                    || lookout().finds_use_for(view, index, changed.map(|(_, node)| node))
                {
                    return Some((place.clone(), sleeper.crowd));
                }
                sleeper.since = changes.count;
            }
            view.reads.spend(self.crowds.len() as u64 / LINES_PER_STEP);
            let costs = self.crowds.values().map(|sleeper| sleeper.most_cost);
            self.dearest = costs.max().unwrap_or(0);
        }
        self.passed = changes.count;
        None
    }

    /// The changes that some crowd has yet to pass up and could afford, the latest first. One that
    /// is no cheaper than a later one on its shelf is left out.
    fn news(&self, view: &View, index: &Index, changes: &Changes, level: Level) -> Vec<News> {
        let mut news: Vec<News> = Vec::new();
        for (change, node) in changes.after(self.passed).rev() {
            for (shelf, bound) in index.bounds(node).iter().copied() {
                let later = news.iter().rfind(|later| later.shelf == shelf);
                if let Some(cost) =
                    cost_on(view, &self.seeker.as_in(shelf.tenant), (node, bound), level)
                    && cost <= self.dearest
                    && later.is_none_or(|later| cost < later.cost)
                {
                    news.push(News {
                        change,
                        shelf,
                        cost,
                    });
                }
            }
        }
        news
    }
}
