//! Keeps answers until something that they read changes. It does not know what they mean.
//!
//! Waking a task early is safe, since it only gives the same answer again. Waking one late is a
//! bug, which shows as a difference from an engine that runs with the memo off.

mod crowds;
mod floors;
mod lookouts;

use std::collections::BTreeSet;
use std::hash::Hash;

use smallvec::SmallVec;

use crate::ledger::{Query, Reads};
use crate::model::Time;
pub use crowds::{Crowd, CrowdKey, Crowds};
pub use floors::Floors;
pub use lookouts::{Lookout, Lookouts};

#[expect(clippy::disallowed_types, reason = "it is only ever looked up by key")]
type Table<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// Which tasks have read what, and when each is due by the clock.
#[derive(Clone, Debug)]
pub struct Memo<T> {
    sleepers: Table<T, Sleep>,
    /// With the number of the sleep in which each read it. Those of earlier sleeps no longer
    /// count.
    readers: Table<Query, SmallVec<[(T, u32); 1]>>,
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
            sleepers: Table::default(),
            readers: Table::default(),
            alarms: BTreeSet::new(),
            sleeps: 0,
        }
    }
}

impl<T: Clone + Ord + Hash> Memo<T> {
    /// The task has nothing to do until one of its reads changes.
    pub fn sleep(&mut self, task: T, reads: &Reads) {
        let (until, queries) = (reads.until(), reads.take_queries());
        if until.is_none() && queries.is_empty() {
            return self.forget(&task);
        }
        self.sleeps = self.sleeps.wrapping_add(1);
        let number = self.sleeps;
        let last = self.sleepers.insert(task.clone(), Sleep { number, until });
        let alarm = last.and_then(|sleep| sleep.until);
        if alarm != until {
            alarm.map(|at| self.alarms.remove(&(at, task.clone())));
            self.alarms.extend(until.map(|at| (at, task.clone())));
        }
        for query in queries {
            let readers = self.readers.entry(query).or_default();
            if readers.len() == readers.capacity() {
                readers.retain(|(task, number)| is_current(&self.sleepers, task, *number));
                readers.reserve(readers.len());
            }
            readers.push((task.clone(), number));
        }
    }

    pub fn forget(&mut self, task: &T) {
        if let Some(Sleep {
            until: Some(at), ..
        }) = self.sleepers.remove(task)
        {
            self.alarms.remove(&(at, task.clone()));
        }
    }

    /// Adds to `woken` the tasks that have read something which has now changed. Their alarms stay
    /// until they sleep again, which is most often until the same time.
    pub fn wake(&mut self, query: Query, woken: &mut Vec<T>) {
        let Some(readers) = self.readers.remove(&query) else {
            return;
        };
        for (task, number) in readers {
            if is_current(&self.sleepers, &task, number) {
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

fn is_current<T: Eq + Hash>(sleepers: &Table<T, Sleep>, task: &T, number: u32) -> bool {
    sleepers
        .get(task)
        .is_some_and(|sleep| sleep.number == number)
}
