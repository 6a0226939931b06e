//! In a large, busy cluster, the few nodes on which a waiter's victims are sought.
//!
//! A survey of every node yields one ranking for all waiters of one shape and standing, and each
//! change keeps that true. A waiter gets the first of those nodes and the first of those with its
//! own project's lower work, and more of both until no other node could open at a lower level. Its
//! cost is not proven least, and its search says so.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::levels::{Level, Tier, Turn};
use super::problem::{Problem, Site, Stake};
use super::reach::Reach;
use super::survey::Survey;
use super::{Search, Terms};
use crate::engine::Engine;
use crate::model::Time;
use crate::placement::room::Want;
use crate::state::amounts::{Res, Share};

/// Up to this many nodes, every search covers them all.
const ALWAYS_SURVEYED: usize = 256;
/// How many nodes a search begins with for each pod, and by what factor it takes more.
const FOR_EACH_POD: usize = 2;
const WIDENING: usize = 4;

/// The priority below which a waiter may stop work, whether it takes idle work, and its kind of
/// GPU.
type Standing = (i64, bool, Option<Res>);
/// Its form, and whether it yields held room.
type Shape = (u64, bool);
type Ranked = (Level, u64, usize);

#[derive(Clone, Debug, Default)]
pub struct Rankings {
    cluster: BTreeMap<Standing, (Survey, BTreeMap<Shape, Ranking>)>,
    /// By project.
    own: BTreeMap<usize, Own>,
}

/// The nodes of a project's work that may be stopped, with its priority: the lowest first, and then
/// the cheapest.
#[derive(Clone, Debug, Default)]
struct Own {
    /// The time, and the project's use, for which it holds.
    basis: (Time, Share),
    nodes: Vec<(i32, usize)>,
}

#[derive(Clone, Debug, Default)]
struct Ranking {
    /// How many of the survey's findings are in it.
    read: usize,
    /// Each as it was when last looked at. It may have got worse since.
    nodes: BTreeSet<Ranked>,
    /// How many at the front are as they stand, at what time and after how many moves.
    checked: (usize, (Time, u64)),
}

/// One waiter's view of the nodes.
#[derive(Clone, Copy)]
struct Seeker<'a> {
    engine: &'a Engine,
    want: &'a Want<'a>,
    terms: Terms,
    reach: Reach,
}

impl Engine {
    pub(crate) fn shortlists(&self, want: &Want) -> bool {
        let plain =
            want.form.sets.len() == 1 && want.form.topology.is_none() && want.form.models.len() < 2;
        let alike =
            !want.form.has_pod_rules && !want.claim.reserved && want.claim.largest_card.is_none();
        let free = want.claim.bound.is_none() && !want.work.avoids_any_node();
        self.nodes.in_order.len() > ALWAYS_SURVEYED
            && self.lines_take_turns()
            && plain
            && alike
            && free
    }
}

impl Rankings {
    pub fn search(&mut self, engine: &Engine, want: &Want, terms: Terms) -> Search {
        let seeker = Seeker {
            engine,
            want,
            terms,
            reach: Reach::new(engine, want.work, terms),
        };
        let stranger = Seeker {
            reach: seeker.reach.of_any_project(),
            ..seeker
        };
        let res = want.form.sets[0].gpu.map(|(res, _)| res);
        let standing = (seeker.reach.others_below, terms.takes_idle, res);
        if !self
            .cluster
            .get_mut(&standing)
            .is_some_and(|(survey, _)| survey.catch_up(engine, want.now))
        {
            self.cluster
                .retain(|known, (survey, _)| *known != standing && survey.is_current(want.now));
        }
        let fresh = || {
            (
                Survey::new(engine, stranger.reach, res, want.now),
                BTreeMap::new(),
            )
        };
        let (survey, rankings) = self.cluster.entry(standing).or_insert_with(fresh);
        let ranking = rankings.entry((want.form.id, want.yields)).or_default();
        ranking.catch_up(survey, stranger);
        // No work of its own project opens before this.
        let lowest = engine.accounts[want.work.account].lowest_priority();
        let lowest = lowest.filter(|lowest| terms.armed && *lowest < want.work.priority());
        let own_level = lowest.map(|priority| Level {
            tier: Tier::Borrowed,
            priority,
            turn: Turn::Own,
        });

        let pods = want.form.pods() as usize;
        let (mut count, mut widened) = (FOR_EACH_POD * pods, false);
        loop {
            let (first, next) = ranking.first(count, stranger);
            let enough_at = first.get(pods - 1).map(|(level, ..)| *level);
            let with_own =
                own_level.is_some_and(|own| widened || enough_at.is_none_or(|level| own <= level));
            let mut nodes = Vec::from_iter(first.iter().map(|(.., node)| *node));
            if with_own {
                let own = self.own.entry(want.work.account).or_default().nodes(seeker);
                nodes.extend(
                    own.filter(|node| seeker.reach.could_host(engine, want.form, *node))
                        .take(count),
                );
            }
            let more_own = own_level.is_some() && (!with_own || nodes.len() == first.len() + count);
            engine.nodes.put_in_order(&mut nodes);
            let mut search = engine.search(want, terms, &nodes);
            let found = search
                .choice
                .as_ref()
                .map(|choice| choice.level)
                .filter(|level| level.tier < Tier::Protected);
            let unbeaten = |level: Level| {
                next.is_none_or(|next| level <= next)
                    && (with_own || own_level.is_none_or(|own| level < own))
            };
            if found.is_some_and(unbeaten) || next.is_none() && !more_own {
                search
                    .choice
                    .iter_mut()
                    .for_each(|choice| choice.exact = false);
                return search;
            }
            (count, widened) = (count.saturating_mul(WIDENING), true);
        }
    }
}

impl Seeker<'_> {
    /// Leaves out those that are of no use.
    fn rank(&self, nodes: &[usize]) -> Vec<Ranked> {
        if nodes.is_empty() {
            return Vec::new();
        }
        let problem = Problem::within(self.reach, self.engine, self.want, self.terms, nodes);
        problem
            .sites
            .iter()
            .map(|site| problem.ranked(site))
            .collect()
    }

    fn moment(&self) -> (Time, u64) {
        (self.want.now, self.engine.changes.moves)
    }
}

impl Ranking {
    /// Ranks again each node that may have got better.
    fn catch_up(&mut self, survey: &Survey, seeker: Seeker) {
        let news = &survey.findings[self.read..];
        if news.is_empty() {
            return;
        }
        let wanted = seeker.want.form.sets[0].gpu.map_or(0, |(_, each)| each);
        let mut nodes = Vec::from_iter(
            news.iter()
                .filter(|(_, gpus)| *gpus >= wanted)
                .map(|(node, _)| *node),
        );
        nodes.sort_unstable();
        nodes.dedup();
        self.nodes.extend(seeker.rank(&nodes));
        (self.read, self.checked.0) = (survey.findings.len(), 0);
    }

    /// The best `count` as they stand, and a level below which none of the others opens.
    fn first(&mut self, count: usize, seeker: Seeker) -> (SmallVec<[Ranked; 8]>, Option<Level>) {
        if self.checked.1 != seeker.moment() || self.checked.0 < count.min(self.nodes.len()) {
            let mut checked = BTreeSet::new();
            loop {
                let front = self
                    .nodes
                    .iter()
                    .take(count)
                    .filter(|ranked| !checked.contains(*ranked));
                let unchecked: SmallVec<[Ranked; 8]> = front.copied().collect();
                if unchecked.is_empty() {
                    break;
                }
                unchecked
                    .iter()
                    .for_each(|ranked| _ = self.nodes.remove(ranked));
                let current = seeker.rank(&SmallVec::<[usize; 8]>::from_iter(
                    unchecked.iter().map(|(.., node)| *node),
                ));
                self.nodes.extend(&current);
                checked.extend(current);
            }
            self.checked = (count, seeker.moment());
        }
        let mut all = self.nodes.iter().copied();
        (
            all.by_ref().take(count).collect(),
            all.next().map(|(level, ..)| level),
        )
    }
}

impl Own {
    /// Those with work below the waiter's priority.
    fn nodes(&mut self, Seeker { engine, want, .. }: Seeker) -> impl Iterator<Item = usize> {
        let account = &engine.accounts[want.work.account];
        let basis = (want.now, account.staying());
        if self.basis != basis {
            let mut nodes = Vec::with_capacity(account.placed.len());
            for entry in account
                .placed
                .iter()
                .map(|work| &engine.entries[*work])
                .filter(|entry| entry.stoppable)
            {
                let cost = entry.cost(want.now).0 / entry.weight.max(1);
                nodes.extend(
                    entry
                        .seats
                        .iter()
                        .map(|seat| (seat.node, entry.priority, cost)),
                );
            }
            nodes.sort_unstable();
            nodes.dedup_by_key(|(node, ..)| *node);
            nodes.sort_unstable_by_key(|(node, priority, cost)| (*priority, *cost, *node));
            *self = Self {
                basis,
                nodes: nodes
                    .into_iter()
                    .map(|(node, priority, _)| (priority, node))
                    .collect(),
            };
        }
        let below = want.work.priority();
        self.nodes
            .iter()
            .take_while(move |(priority, _)| *priority < below)
            .map(|(_, node)| *node)
    }
}

impl Problem<'_> {
    /// What room for one pod takes here, at the most: victims go by level and then by cost until it
    /// fits, and each that it can then do without is spared.
    fn ranked(&self, site: &Site) -> Ranked {
        let mut stakes: SmallVec<[&Stake; 8]> = self.stakes(site).iter().collect();
        stakes.sort_by_key(|stake| self.candidates[stake.candidate].opens);
        let mut free = self.freed(site, |_| false);
        let add = |free: &mut [i128], stake: &Stake, sign: i128| {
            free.iter_mut()
                .zip(self.gives(stake))
                .for_each(|(free, more)| *free += sign * more);
        };
        let mut taken = 0;
        while taken < stakes.len() && self.hosts(site, 0, &free) == 0 {
            add(&mut free, stakes[taken], 1);
            taken += 1;
        }
        let level = stakes[..taken]
            .last()
            .map_or(Level::of(Tier::Nobody), |last| {
                self.candidates[last.candidate].opens
            });
        let mut cost = 0_u64;
        for stake in stakes[..taken].iter().rev() {
            add(&mut free, stake, -1);
            if self.hosts(site, 0, &free) == 0 {
                add(&mut free, stake, 1);
                cost = cost.saturating_add(self.candidates[stake.candidate].score.cost);
            }
        }
        (level, cost, site.node)
    }
}
