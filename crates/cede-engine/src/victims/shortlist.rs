//! In a large, busy cluster, the few nodes on which a waiter's victims are sought.
//!
//! One survey of every node ranks them for all waiters of one shape and standing. A waiter then gets the first of
//! those, the first of those with its own project's lower work, and those that have just changed. Its search says that it was
//! bounded.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::levels::{Level, Tier};
use super::problem::{Problem, Site};
use super::{Search, Terms};
use crate::engine::Engine;
use crate::model::{Span, Time};
use crate::placement::room::Want;
use crate::state::amounts::{Amount, Res, Share};
use crate::state::changes::Change;

/// Up to this many nodes, every search covers them all.
const ALWAYS_SURVEYED: usize = 256;
/// How many ranked nodes a search gets beyond two for each pod.
const SPARE: usize = 4;
const RECENT_CHANGES: usize = 6;
const RANKING_LASTS: Span = Span::minutes(1);

/// The form, the priority below which it may stop work, and whether it takes idle work.
type Standing = (u64, i64, bool);
type Ranked = (Level, u64, usize);

#[derive(Clone, Debug, Default)]
pub struct Rankings {
    cluster: BTreeMap<Standing, Ranking>,
    /// By project, the waiter's priority, the priority below which it may stop work, and its GPUs' resource.
    own: BTreeMap<(usize, i32, i64, Option<Res>), Own>,
}

/// The nodes of a project's lower work, the cheapest first, each with the most GPUs that could be freed there.
#[derive(Clone, Debug, Default)]
struct Own {
    /// The time, and the project's use, for which it holds.
    basis: (Time, Share),
    nodes: Vec<(usize, Amount)>,
}

#[derive(Clone, Debug)]
struct Ranking {
    made: Time,
    mark: u64,
    /// Each as it was when last looked at.
    nodes: BTreeSet<Ranked>,
}

struct Shortlist {
    nodes: Vec<usize>,
    /// The others that may be of use. `None` if that may be any.
    rest: Option<Vec<usize>>,
    /// The changes after this mark may have been missed.
    mark: u64,
}

impl Engine {
    /// Lines that take turns are looked at again until they have seen every change, which a shortlist relies on.
    pub(crate) fn shortlists(&self, want: &Want) -> bool {
        let plain = want.form.sets.len() == 1 && want.form.topology.is_none() && want.form.models.len() < 2;
        let alike = !want.form.has_pod_rules && !want.claim.reserved && want.claim.largest_card.is_none();
        let free =
            want.claim.bound.is_none() && want.work.standing.avoids.is_none() && want.work.standing.hold.is_none();
        self.nodes.in_order.len() > ALWAYS_SURVEYED && self.lines_take_turns() && plain && alike && free
    }
}

impl Rankings {
    /// Also returns the mark after which changes may have been missed. Where the shortlist has no room, it goes on.
    pub fn search(&mut self, engine: &Engine, want: &Want, terms: Terms) -> (Search, Option<u64>) {
        let Shortlist { mut nodes, rest, mark } = self.shortlist(engine, want, terms);
        let search = |nodes: &mut Vec<usize>| {
            engine.nodes.put_in_order(nodes);
            let mut search = engine.search(want, terms, nodes);
            search.choice.iter_mut().for_each(|choice| choice.exact = false);
            (search, Some(mark))
        };
        match (search(&mut nodes), rest) {
            (found, _) if found.0.choice.as_ref().is_some_and(|choice| choice.level.tier < Tier::Protected) => found,
            (none, Some(rest)) if rest.is_empty() => none,
            (_, Some(rest)) => search(&mut [nodes, rest].concat()),
            (_, None) => (engine.search(want, terms, &engine.nodes.in_order), None),
        }
    }

    fn shortlist(&mut self, engine: &Engine, want: &Want, terms: Terms) -> Shortlist {
        let (now, priority, mark) = (want.now, want.work.priority(), engine.changes.mark());
        let below = match (terms.armed, terms.reclaims) {
            (false, _) => i64::MIN,
            (true, false) => priority.into(),
            (true, true) => i64::MAX,
        };
        let standing = (want.form.id, below, terms.takes_idle);
        let is_fresh =
            |ranking: &Ranking| ranking.mark >= engine.changes.voided() && now - ranking.made < RANKING_LASTS;
        if !self.cluster.get(&standing).is_some_and(is_fresh) {
            self.cluster.retain(|_, ranking| is_fresh(ranking));
        }
        let rank = |nodes: &[usize]| {
            let problem = Problem::new(engine, want, terms, nodes);
            problem.sites.iter().map(|site| problem.ranked(site)).collect::<BTreeSet<_>>()
        };
        let ranking = self.cluster.entry(standing).or_insert_with(|| Ranking {
            made: now,
            mark,
            nodes: rank(&engine.nodes.in_order),
        });

        let wanted = SPARE + 2 * want.form.pods() as usize;
        let mut checked = BTreeSet::new();
        loop {
            let first = ranking.nodes.iter().take(wanted).filter(|ranked| !checked.contains(*ranked));
            let unchecked: Vec<Ranked> = first.copied().collect();
            if unchecked.is_empty() {
                break;
            }
            unchecked.iter().for_each(|ranked| _ = ranking.nodes.remove(ranked));
            let current = rank(&Vec::from_iter(unchecked.iter().map(|(.., node)| *node)));
            ranking.nodes.extend(&current);
            checked.extend(current);
        }
        let mut nodes = Vec::from_iter(ranking.nodes.iter().take(wanted).map(|(.., node)| *node));
        let (mut rest, mark) = ((ranking.nodes.len() <= wanted).then(Vec::new), ranking.mark);
        if terms.armed {
            let each = want.form.sets[0].gpu.map_or(0, |(_, each)| each);
            let mut own =
                self.own_nodes(engine, want, below).iter().filter(|(_, gpus)| *gpus >= each).map(|(node, _)| *node);
            nodes.extend(own.by_ref().take(wanted));
            rest.iter_mut().for_each(|rest| rest.extend(own.by_ref()));
        }
        nodes.extend(engine.changes.latest(RECENT_CHANGES).iter().filter_map(|change| match change {
            Change::Node(node) => Some(*node),
            _ => None,
        }));
        Shortlist { nodes, rest, mark }
    }

    fn own_nodes(&mut self, engine: &Engine, want: &Want, below: i64) -> &[(usize, Amount)] {
        let (account, priority) = (&engine.accounts[want.work.account], want.work.priority());
        let (res, basis) = (want.form.sets[0].gpu.map(|(res, _)| res), (want.now, account.staying()));
        let own = self.own.entry((want.work.account, priority, below, res)).or_default();
        if own.basis != basis {
            let entries = account.placed.iter().map(|work| &engine.entries[*work]);
            let mut lower = Vec::from_iter(entries.filter(|entry| entry.stoppable && entry.priority < priority));
            lower.sort_by_cached_key(|entry| (entry.priority, entry.cost(want.now).0 / entry.weight.max(1)));
            let mut seen = BTreeSet::new();
            let nodes =
                lower.iter().flat_map(|entry| &entry.seats).map(|seat| seat.node).filter(|node| seen.insert(*node));
            let gpus = |node| res.map_or(0, |res| engine.clearable(node, res, |other| other < below));
            *own = Own { basis, nodes: nodes.map(|node| (node, gpus(node))).collect() };
        }
        &own.nodes
    }
}

impl Problem<'_> {
    /// Roughly what room for one pod takes here: victims go by level and then by cost until it fits.
    fn ranked(&self, site: &Site) -> Ranked {
        let mut stakes: SmallVec<[_; 8]> = self.stakes(site).iter().collect();
        stakes.sort_by_key(|stake| self.candidates[stake.candidate].opens);
        let (mut free, mut level, mut cost) = (self.freed(site, |_| false), Level::of(Tier::Nobody), 0_u64);
        for stake in stakes {
            if self.hosts(site, 0, &free) > 0 {
                break;
            }
            free.iter_mut().zip(self.gives(stake)).for_each(|(free, more)| *free += more);
            let candidate = &self.candidates[stake.candidate];
            (level, cost) = (candidate.opens, cost.saturating_add(candidate.score.cost));
        }
        (level, cost, site.node)
    }
}
