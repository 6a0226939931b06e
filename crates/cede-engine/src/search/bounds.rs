//! The least that room for one pod could take on one node.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::ledger::{Holder, NodeState, View};
use crate::rules::patience;
use crate::rules::room::{self, Horizon, Outlook};
use crate::rules::victims::{self, Level, Rights, Tier};
use crate::world::{Amount, Form, Share, times_in};

/// A node that is short of more GPUs than this gets a cruder bound.
const MOST_GPUS_COUNTED: Amount = 64;

/// No pod can be placed on the node below `level`. At that level none costs less than `cost`, even
/// with young victims counted as nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound {
    pub level: Level,
    pub cost: u64,
}

impl Bound {
    /// No bound of this tier is above it.
    pub const fn last_of(tier: Tier) -> Self {
        Self {
            level: Level::last_of(tier, i32::MAX),
            cost: u64::MAX,
        }
    }
}

/// All that a bound knows of a waiter.
#[derive(Clone, Debug)]
pub struct Seeker {
    pub outline: Arc<Form>,
    pub rights: Rights,
    /// What the waiter adds to its own project's usage.
    pub share: Share,
    /// None of its own project's work opens below this level.
    pub own_from: Option<Level>,
}

/// A holder that the seeker may stop.
struct Stake<'a> {
    level: Level,
    cost: u64,
    holder: &'a Holder,
}

impl Seeker {
    pub fn new(form: &Arc<Form>, rights: Rights, share: Share, own_from: Option<Level>) -> Self {
        let outline = form.outline.as_ref().unwrap_or(form).clone();
        // A node with such work must come up for the waiter to say whom it would have stopped.
        let rights = Rights {
            on_paper: true,
            ..rights
        };
        Self {
            outline,
            rights,
            share,
            own_from,
        }
    }

    /// Its bounds hold for its like in every project, on the nodes where that project has no work
    /// of lower priority.
    pub fn among_strangers(&self) -> Self {
        Self::new(
            &self.outline,
            self.rights.over_strangers(),
            Share::default(),
            None,
        )
    }

    /// With the most pods that the node could take at any level. `None` if that is none.
    ///
    /// Until the node changes, the bound can only rise.
    pub fn bound(&self, view: &View, node: &NodeState) -> Option<(Bound, u32)> {
        let set = &self.outline.sets[0];
        let mut stakes: SmallVec<[Stake; 8]> = SmallVec::new();
        for holder in view.holders(node) {
            // The cost of a workload with several sets here is put on the first.
            if let Some(stake) = self.stake(view, holder) {
                let is_repeat = stakes
                    .last()
                    .is_some_and(|last| last.holder.work == holder.work);
                stakes.push(Stake {
                    cost: if is_repeat { 0 } else { stake.cost },
                    ..stake
                });
            }
        }
        let hosts = |gone: &[Stake]| {
            set.requests.iter().fold(set.fewest, |pods, (res, each)| {
                let freed: Amount = gone.iter().map(|stake| stake.holder.amount(*res)).sum();
                times_in(view.cell(node, *res).free_later() + freed, *each, pods)
            })
        };
        let most = hosts(&stakes);
        if most == 0 || !room::suits(view, &self.outline, set, node, &Outlook::at(Horizon::Later)) {
            return None;
        }
        stakes.sort_unstable_by_key(|stake| stake.level);
        let needed = (0..stakes.len())
            .find(|count| hosts(&stakes[..*count]) > 0)
            .unwrap_or(stakes.len());
        let Some(last) = stakes[..needed].last() else {
            let level = Level::first_of(Tier::Nobody);
            return Some((Bound { level, cost: 0 }, most));
        };
        let (level, open) = (
            last.level,
            &stakes[..stakes.partition_point(|one| one.level <= last.level)],
        );
        let cost = self.least_for_a_pod(view, node, open, hosts(open));
        Some((Bound { level, cost }, most))
    }

    /// Whether the waiter may stop anything on the node, as far as a bound can tell.
    pub fn may_stop_any(&self, view: &View, node: &NodeState) -> bool {
        view.holders(node)
            .any(|holder| self.stake(view, holder).is_some())
    }

    fn stake<'a>(&self, view: &View, holder: &'a Holder) -> Option<Stake<'a>> {
        let borrows = |wholly| {
            let is_own = self.rights.project == Some(holder.rival.project);
            let borrowing = if is_own {
                victims::borrowing(view, holder, self.share)
            } else {
                holder.borrowing
            };
            (if wholly {
                borrowing.wholly
            } else {
                borrowing.partly
            }) != 0
        };
        let opening = victims::may_stop(view, &self.rights, holder.rival, borrows)?;
        let mut cost = 0;
        if !patience::is_young(view, holder) {
            // A victim on several nodes may make room for a pod on each.
            let parts = holder.seats.len().min(self.outline.sets[0].fewest as usize);
            cost = victims::price(holder, opening.cause, view.now).0 / parts as u64;
        }
        let level = victims::level_with_shields(view, &self.rights, holder, opening, true);
        Some(Stake {
            level,
            cost,
            holder,
        })
    }

    /// The least cost for each pod of placing up to `pods` here, by GPUs alone. Some victim of the
    /// last level among `open` is needed.
    fn least_for_a_pod(&self, view: &View, node: &NodeState, open: &[Stake], pods: u32) -> u64 {
        let of_last_level = open
            .iter()
            .filter(|one| one.level == open[open.len() - 1].level);
        let one_victim = of_last_level.map(|stake| stake.cost).min().unwrap_or(0);
        let gpu = self.outline.sets[0].gpu;
        let short = |pods: u32| {
            gpu.map_or(0, |(res, each)| {
                each * Amount::from(pods) - view.cell(node, res).free_later()
            })
        };
        let Some((res, _)) = gpu.filter(|_| (1..=MOST_GPUS_COUNTED).contains(&short(pods))) else {
            return one_victim / u64::from(pods);
        };
        // The least cost of freeing at least so many GPUs.
        let mut least: SmallVec<[u64; 9]> = smallvec![u64::MAX; short(pods) as usize + 1];
        least[0] = 0;
        for stake in open {
            let gives = stake.holder.amount(res).min(MOST_GPUS_COUNTED) as usize;
            for gpus in (1..least.len()).rev() {
                least[gpus] =
                    least[gpus].min(least[gpus.saturating_sub(gives)].saturating_add(stake.cost));
            }
        }
        let each =
            |count: u32| least[short(count).max(0) as usize].max(one_victim) / u64::from(count);
        // With nothing short, more pods only share one victim further.
        let fewest = pods.saturating_sub(MOST_GPUS_COUNTED as u32).max(1);
        (fewest..=pods).map(each).min().unwrap_or(0)
    }
}
