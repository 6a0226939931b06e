//! Which waiters' main reasons have changed since they were last told.
//!
//! A reason is worked out once for each crowd, and can take a look at every node. So reasons get an
//! allowance of steps that refills with time, and in a long queue the crowds take turns.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slotmap::SecondaryMap;

use super::reasons;
use crate::cycle::State;
use crate::ledger::View;
use crate::memo::CrowdKey;
use crate::model::{Reason, ReasonV2, Time, WorkloadId};
use crate::world::{WorkKey, World};

/// How many steps reasons may take in each millisecond, and the most that can be saved up.
const STEPS_PER_MILLI: i64 = 25;
const MOST_STEPS: i64 = 50_000;
/// What a reason takes beside its looks at nodes.
const STEPS_PER_LINE: i64 = 20;

#[derive(Clone, Debug, Default)]
pub struct Told {
    pub by_work: SecondaryMap<WorkKey, Arc<ReasonV2>>,
    /// `None` for a crowd that is in `untold`.
    by_crowd: SecondaryMap<CrowdKey, Option<Arc<ReasonV2>>>,
    /// Crowds that have had no reason yet go before the rest of the round.
    untold: VecDeque<CrowdKey>,
    round: Vec<CrowdKey>,
    /// [`State::epoch`] when the round began, and [`State::plans`] at the last call.
    epoch: u64,
    plans: u64,
    /// By how many steps the allowance was below [`MOST_STEPS`] at `spent_at`.
    spent: i64,
    spent_at: Time,
}

impl Told {
    pub fn owes_reasons(&self, state: &State) -> bool {
        !(self.untold.is_empty() && self.round.is_empty())
            || self.epoch != state.epoch && !state.crowds.all.is_empty()
    }

    pub fn counts<'a>(&self, world: &'a World) -> BTreeMap<(&'a str, &'static str), usize> {
        let mut counts = BTreeMap::new();
        for (key, reason) in &self.by_work {
            if let Some(work) = world.works.get(key) {
                *counts.entry((work.account, reason.name())).or_default() += 1;
            }
        }
        let named =
            |((account, reason), count)| ((world.accounts[account].name.as_str(), reason), count);
        counts.into_iter().map(named).collect()
    }

    /// `touched` are the workloads that have changed since the last call.
    pub fn update(
        &mut self,
        state: &State,
        view: &View,
        mut touched: Vec<WorkKey>,
    ) -> Vec<(WorkloadId, Reason)> {
        for crowd in touched.iter().filter_map(|work| state.crowds.of(*work)) {
            if !self.by_crowd.contains_key(crowd) {
                self.by_crowd.insert(crowd, None);
                self.untold.push_back(crowd);
            }
        }
        let elapsed = view.now - self.spent_at;
        let refill = elapsed.0.max(0).saturating_mul(STEPS_PER_MILLI);
        let mut spent = self.spent.saturating_sub(refill).max(0);
        // A caller that asks again with no plan between is waiting for the rest.
        if std::mem::replace(&mut self.plans, state.plans) == state.plans {
            spent = 0;
        }
        while spent < MOST_STEPS
            && let Some(key) = self.next_crowd(state)
        {
            let Some(crowd) = state.crowds.all.get(key) else {
                continue;
            };
            let before = view.reads.steps();
            let head = view.work(crowd.head());
            let reason = reasons::of(state, view, head, 1).pop().map(Arc::new);
            spent += STEPS_PER_LINE + (view.reads.steps() - before) as i64;
            if self.by_crowd.get(key) != Some(&reason) {
                self.by_crowd.insert(key, reason);
                touched.extend(crowd.members());
            }
        }
        (self.spent, self.spent_at) = (spent, view.now);
        let tell = |work| self.tell(state, view, work);
        let mut news = Vec::from_iter(touched.into_iter().filter_map(tell));
        news.sort_by(|one, other| one.0.cmp(&other.0));
        news
    }

    fn next_crowd(&mut self, state: &State) -> Option<CrowdKey> {
        if self.round.is_empty() && std::mem::replace(&mut self.epoch, state.epoch) != state.epoch {
            let is_told = |crowd: &CrowdKey| self.by_crowd.get(*crowd).is_some_and(Option::is_some);
            self.round = state.crowds.all.keys().filter(is_told).collect();
        }
        self.untold.pop_front().or_else(|| self.round.pop())
    }

    fn tell(&mut self, state: &State, view: &View, key: WorkKey) -> Option<(WorkloadId, Reason)> {
        let work = view.work(key);
        if work.run().is_some() || work.spec.guest {
            self.by_work.remove(key);
            return None;
        }
        let mut reason = match state.crowds.of(key) {
            Some(crowd) => self.by_crowd.get(crowd)?.clone()?,
            None => Arc::new(reasons::of(state, view, work, 1).pop()?),
        };
        if matches!(reason.reason, Reason::WaitingForCheaperStart { .. })
            && let Reason::WaitingForCheaperStart {
                deadline,
                waits_for,
                ..
            } = &mut Arc::make_mut(&mut reason).reason
        {
            *deadline = reasons::deadline(view, work, waits_for);
        }
        let is_new = self.by_work.insert(key, reason.clone()).as_ref() != Some(&reason);
        is_new.then(|| (work.id().clone(), reason.reason.clone()))
    }
}
