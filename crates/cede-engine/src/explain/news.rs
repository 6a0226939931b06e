//! Which waiters' main reasons have changed since they were last told.
//!
//! A reason is worked out once for each line, and can take a look at every node. So reasons get an
//! allowance of steps that refills with time, and in a long queue the lines take turns.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slotmap::SecondaryMap;

use super::reasons;
use crate::cycle::State;
use crate::ledger::View;
use crate::memo::LineKey;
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
    /// `None` for a line that is in `untold`.
    by_line: SecondaryMap<LineKey, Option<Arc<ReasonV2>>>,
    /// Lines that have had no reason yet go before the rest of the round.
    untold: VecDeque<LineKey>,
    round: Vec<LineKey>,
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
            || self.epoch != state.epoch && !state.lines.all.is_empty()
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
        for line in touched.iter().filter_map(|work| state.lines.of(*work)) {
            if !self.by_line.contains_key(line) {
                self.by_line.insert(line, None);
                self.untold.push_back(line);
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
            && let Some(key) = self.next_line(state)
        {
            let Some(line) = state.lines.all.get(key) else {
                continue;
            };
            let before = view.reads.steps();
            let head = view.work(line.head());
            let reason = reasons::of(state, view, head, 1).pop().map(Arc::new);
            spent += STEPS_PER_LINE + (view.reads.steps() - before) as i64;
            if self.by_line.get(key) != Some(&reason) {
                self.by_line.insert(key, reason);
                touched.extend(line.members());
            }
        }
        (self.spent, self.spent_at) = (spent, view.now);
        let tell = |work| self.tell(state, view, work);
        let mut news = Vec::from_iter(touched.into_iter().filter_map(tell));
        news.sort_by(|one, other| one.0.cmp(&other.0));
        news
    }

    fn next_line(&mut self, state: &State) -> Option<LineKey> {
        if self.round.is_empty() && std::mem::replace(&mut self.epoch, state.epoch) != state.epoch {
            let is_told = |line: &LineKey| self.by_line.get(*line).is_some_and(Option::is_some);
            self.round = state.lines.all.keys().filter(is_told).collect();
        }
        self.untold.pop_front().or_else(|| self.round.pop())
    }

    fn tell(&mut self, state: &State, view: &View, key: WorkKey) -> Option<(WorkloadId, Reason)> {
        let work = view.work(key);
        if work.run().is_some() || work.spec.guest {
            self.by_work.remove(key);
            return None;
        }
        let mut reason = match state.lines.of(key) {
            Some(line) => self.by_line.get(line)?.clone()?,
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
