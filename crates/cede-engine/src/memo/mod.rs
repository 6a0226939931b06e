//! Keeps answers until something that they read changes. It does not know what they mean.
//!
//! Waking a task early is safe, since it only gives the same answer again. Waking one late is a
//! bug, which shows as a difference from an engine that runs with the memo off.

mod floors;
mod lines;

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{Query, Reads};
use crate::model::Time;
pub use floors::{Floors, Lookout};
pub use lines::{LineKey, Lines};

/// Which tasks have read what, and when each is due by the clock.
#[derive(Clone, Debug)]
pub struct Memo<T> {
    sleepers: BTreeMap<T, Sleep>,
    /// With the number of the sleep in which each read it. Those of earlier sleeps no longer count.
    readers: BTreeMap<Query, Vec<(T, u32)>>,
    alarms: BTreeSet<(Time, T)>,
    sleeps: u32,
}

#[derive(Clone, Copy, Debug)]
struct Sleep {
    number: u32,
    until: Option<Time>,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self {
            sleepers: BTreeMap::new(),
            readers: BTreeMap::new(),
            alarms: BTreeSet::new(),
            sleeps: 0,
        }
    }
}

impl<T: Clone + Ord> Memo<T> {
    /// The task has nothing to do until one of its reads changes.
    pub fn sleep(&mut self, task: T, reads: Reads) {
        self.forget(&task);
        let (until, queries) = (reads.until(), reads.into_queries());
        if until.is_none() && queries.is_empty() {
            return;
        }
        self.sleeps = self.sleeps.wrapping_add(1);
        let number = self.sleeps;
        self.sleepers.insert(task.clone(), Sleep { number, until });
        self.alarms.extend(until.map(|at| (at, task.clone())));
        for query in queries {
            let readers = self.readers.entry(query).or_default();
            if readers.len() == readers.capacity() {
                readers.retain(|(task, number)| is_current(&self.sleepers, task, *number));
                readers.reserve_exact(readers.len().max(1));
            }
            readers.push((task.clone(), number));
        }
    }

    /// Has the task woken by the clock no later than this, as well as by any earlier alarm.
    pub fn wake_at(&mut self, task: T, at: Time) {
        let earlier = self.sleepers.get(&task).and_then(|sleep| sleep.until);
        let reads = Reads::unrecorded();
        reads.expire_at(earlier.map_or(at, |earlier| earlier.min(at)));
        self.sleep(task, reads);
    }

    pub fn forget(&mut self, task: &T) {
        if let Some(Sleep {
            until: Some(at), ..
        }) = self.sleepers.remove(task)
        {
            self.alarms.remove(&(at, task.clone()));
        }
    }

    /// Adds to `woken` the tasks that have read something which has now changed.
    pub fn wake(&mut self, query: Query, woken: &mut Vec<T>) {
        for (task, number) in self.readers.remove(&query).unwrap_or_default() {
            if is_current(&self.sleepers, &task, number) {
                self.forget(&task);
                woken.push(task);
            }
        }
    }

    /// A task whose time has come.
    pub fn wake_by(&mut self, now: Time) -> Option<T> {
        let (_, task) = self.alarms.first().filter(|(at, _)| *at <= now)?.clone();
        self.forget(&task);
        Some(task)
    }

    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms.first().map(|(at, _)| *at)
    }
}

fn is_current<T: Ord>(sleepers: &BTreeMap<T, Sleep>, task: &T, number: u32) -> bool {
    sleepers
        .get(task)
        .is_some_and(|sleep| sleep.number == number)
}
