//! What is due when.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Time;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Work(usize),
    Line(usize),
    Account(usize),
    Node(usize),
    Outside(String),
    Reservations,
    Starvation,
    Review,
}

#[derive(Clone, Debug, Default)]
pub struct Timers {
    by_time: BTreeSet<(Time, Timer)>,
    by_timer: BTreeMap<Timer, Time>,
}

impl Timers {
    /// Replaces its earlier setting.
    pub fn set(&mut self, timer: Timer, at: Option<Time>) {
        let old = match at {
            Some(at) => self.by_timer.insert(timer.clone(), at),
            None => self.by_timer.remove(&timer),
        };
        if old == at {
            return;
        }
        if let Some(old) = old {
            self.by_time.remove(&(old, timer.clone()));
        }
        self.by_time.extend(at.map(|at| (at, timer)));
    }

    /// Keeps its earlier setting, if that is sooner.
    pub fn no_later(&mut self, timer: Timer, at: Time) {
        let at = self.get(&timer).map_or(at, |old| old.min(at));
        self.set(timer, Some(at));
    }

    pub fn get(&self, timer: &Timer) -> Option<Time> {
        self.by_timer.get(timer).copied()
    }

    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next().filter(|at| *at <= now)?;
        let (_, timer) = self.by_time.pop_first()?;
        self.by_timer.remove(&timer);
        Some(timer)
    }
}

/// The first of some times that is still to come.
pub fn soonest(now: Time, times: impl IntoIterator<Item = Option<Time>>) -> Option<Time> {
    times.into_iter().flatten().filter(|at| *at > now).min()
}
