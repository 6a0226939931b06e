//! The least that room for one pod could take on one node.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::ledger::{Holder, NodeState, View};
use crate::model::{Cost, Time};
use crate::rules::candidates::Score;
use crate::rules::patience;
use crate::rules::room::{self, Horizon, Outlook};
use crate::rules::victims::{self, Choice, Chosen, Level, Rights, Tier};
use crate::world::{Amount, Form, Share, times_in};

/// A node that is short of more GPUs than this gets a cruder bound.
const MOST_GPUS_COUNTED: Amount = 64;

/// Bounds count ages up to this far time and not up to now, so that they stay as they are while time
/// passes. For sets with as many victims that gives the same order.
const AGED_TO: Time = Time(1 << 44);

/// No pod can be placed on the node below `level`. At that level none has a lower score, even with
/// young victims counted as costing nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bound {
    pub level: Level,
    pub score: Score,
}

impl Bound {
    /// No bound of this level and cost is above it.
    pub const fn up_to(level: Level, cost: u64) -> Self {
        Self {
            level,
            score: Score {
                cost,
                ..Score::WORST
            },
        }
    }

    /// No bound of this tier is above it.
    pub const fn last_of(tier: Tier) -> Self {
        Self::up_to(Level::last_of(tier, i32::MAX), u64::MAX)
    }
}

/// A choice's score, as bounds count it.
pub fn score_of(view: &View, choice: &Choice) -> Score {
    let started = |one: &Chosen| one.posting.clock.started.unwrap_or(view.now).min(view.now);
    choice
        .chosen
        .iter()
        .map(|one| Score::of_victim(one.cost, AGED_TO - started(one)))
        .sum()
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
    score: Score,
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
            if let Some(mut stake) = self.stake(view, holder) {
                // The score of a workload with several sets here is put on the first.
                if stakes
                    .last()
                    .is_some_and(|one| one.holder.work == holder.work)
                {
                    stake.score = Score::default();
                }
                stakes.push(stake);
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
        let needed = (0..stakes.len()).find(|count| hosts(&stakes[..*count]) > 0);
        let (mut level, mut score) = (Level::first_of(Tier::Nobody), Score::default());
        if let Some(last) = stakes[..needed.unwrap_or(stakes.len())].last() {
            level = last.level;
            stakes.retain(|stake| stake.level <= level);
            score = self.least_for_a_pod(view, node, &stakes, hosts(&stakes));
        }
        Some((Bound { level, score }, most))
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
        let cost = match patience::is_young(view, holder) {
            true => Cost::ZERO,
            false => victims::price(holder, opening.cause, view.now),
        };
        let started = holder.clock.started.unwrap_or(AGED_TO);
        // A victim on several nodes may make room for a pod on each.
        let parts = self.outline.sets[0].fewest.min(holder.seats.len() as u32);
        Some(Stake {
            level: victims::level_with_shields(view, &self.rights, holder, opening, true),
            score: Score::of_victim(cost, AGED_TO - started) / parts,
            holder,
        })
    }

    /// The least score for each pod of placing up to `pods` here, by GPUs alone. Some victim of the
    /// last level among `open` is needed.
    fn least_for_a_pod(&self, view: &View, node: &NodeState, open: &[Stake], pods: u32) -> Score {
        let of_last_level = open.chunk_by(|one, next| one.level == next.level).last();
        let scores = of_last_level.into_iter().flatten().map(|stake| stake.score);
        let one_victim = scores.min().unwrap_or_default();
        let Some((res, each)) = self.outline.sets[0].gpu else {
            return one_victim / pods;
        };
        let free = view.cell(node, res).free_later();
        let short = |pods: u32| (each * Amount::from(pods) - free).max(0);
        if !(1..=MOST_GPUS_COUNTED).contains(&short(pods)) {
            return one_victim / pods;
        }
        // The least score of freeing at least so many GPUs.
        let mut least: SmallVec<[Score; 9]> = smallvec![Score::WORST; short(pods) as usize + 1];
        least[0] = Score::default();
        for stake in open {
            let gives = stake.holder.amount(res).min(MOST_GPUS_COUNTED) as usize;
            for gpus in (1..least.len()).rev() {
                least[gpus] = least[gpus].min(least[gpus.saturating_sub(gives)] + stake.score);
            }
        }
        // With nothing short, more pods only share one victim further.
        let counts = pods.saturating_sub(MOST_GPUS_COUNTED as u32).max(1)..=pods;
        let for_each = counts.map(|count| least[short(count) as usize].max(one_victim) / count);
        for_each.min().unwrap_or_default()
    }
}
