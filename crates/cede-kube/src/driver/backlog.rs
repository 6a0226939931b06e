//! The waiters whose reasons have changed, and whose Tickets and Events have yet to say so.
//!
//! One hold can change the reason of a whole line, and its end changes them all back. Telling every
//! waiter at once would hold up the start that the hold is for, and cost two writes for each. So
//! they take turns, and each is told its reason as it is by then.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use cede_engine::WorkloadId;
use tokio::time::Instant;

const TURNS_EACH_SECOND: usize = 100;

pub struct Backlog {
    /// It may also hold waiters that were told out of turn, which are passed over.
    order: VecDeque<WorkloadId>,
    owed: HashSet<WorkloadId>,
    /// How many turns are left in the second from `since`.
    turns: usize,
    since: Instant,
}

impl Backlog {
    pub fn new() -> Self {
        Self {
            order: VecDeque::new(),
            owed: HashSet::new(),
            turns: TURNS_EACH_SECOND,
            since: Instant::now(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.owed.is_empty()
    }

    pub fn add(&mut self, id: &WorkloadId) {
        if self.owed.insert(id.clone()) {
            self.order.push_back(id.clone());
        }
    }

    /// Takes a waiter out of turn, and says whether it was here.
    pub fn remove(&mut self, id: &WorkloadId) -> bool {
        self.owed.remove(id)
    }

    /// The next waiter, unless this second's turns are used up.
    pub fn next_turn(&mut self, now: Instant) -> Option<WorkloadId> {
        if now - self.since >= Duration::from_secs(1) {
            (self.turns, self.since) = (TURNS_EACH_SECOND, now);
        }
        while self.turns > 0 {
            let id = self.order.pop_front()?;
            if self.owed.remove(&id) {
                self.turns -= 1;
                return Some(id);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_waiter_gets_one_turn_and_a_second_has_a_hundred() {
        let ids = Vec::from_iter((0..151).map(|at| WorkloadId::new("a", "job", &at.to_string())));
        let mut backlog = Backlog::new();
        ids.iter().chain(&ids).for_each(|id| backlog.add(id));
        assert!(backlog.remove(&ids[0]));
        let start = backlog.since;
        let mut turns = |millis| {
            let now = start + Duration::from_millis(millis);
            Vec::from_iter(std::iter::from_fn(|| backlog.next_turn(now)))
        };
        assert_eq!(turns(0), ids[1..101]);
        assert_eq!(turns(999), []);
        assert_eq!(turns(1000), ids[101..]);
        assert!(backlog.is_empty());
    }
}
