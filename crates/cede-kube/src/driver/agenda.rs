//! The one bounded queue of writes. Each subject has at most one errand in flight, and what it is
//! to be is chosen only when its turn comes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use cede_engine::WorkloadId;
use cede_runtime::KindV2;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::chores::Topic;
use super::errands::{Errand, Outcome};
use crate::api::Api;

/// How many errands that move workloads are in flight at once.
const MOST_URGENT: usize = 16;
/// How many errands that only inform people are in flight at once.
const MOST_LATER: usize = 4;
const MOST_LATER_WHILE_MOVING: usize = 1;
/// Workloads are taken to be moving for this long after an urgent errand.
const GIVE_WAY_FOR: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Workload(WorkloadId),
    Object(KindV2, String),
    /// The Events to post, by one of two writers that work at once.
    Notes(bool),
    Chore(Topic, String),
}

#[derive(Default)]
struct Lane {
    order: VecDeque<Subject>,
    members: BTreeSet<Subject>,
    in_flight: usize,
}

impl Lane {
    fn push(&mut self, subject: Subject) {
        if self.members.insert(subject.clone()) {
            self.order.push_back(subject);
        }
    }

    fn pop(&mut self, most_in_flight: usize) -> Option<Subject> {
        if self.in_flight >= most_in_flight {
            return None;
        }
        let subject = self.order.pop_front()?;
        self.members.remove(&subject);
        Some(subject)
    }
}

pub struct Agenda {
    api: Api,
    urgent: Lane,
    later: Lane,
    /// When the last urgent errand began.
    moved: Instant,
    /// The subjects that have an errand in flight, or rest after a failure.
    busy: BTreeSet<Subject>,
    failures: BTreeMap<Subject, u32>,
    tasks: JoinSet<(Subject, bool, Outcome)>,
    resting: BTreeSet<(Instant, Subject)>,
}

impl Agenda {
    pub fn new(api: Api) -> Self {
        let (urgent, later, busy, failures, tasks, resting) = Default::default();
        Self {
            api,
            urgent,
            later,
            moved: Instant::now(),
            busy,
            failures,
            tasks,
            resting,
        }
    }

    /// Looks at the subject soon. For an errand that only informs, use [`Self::put_off`].
    pub fn push(&mut self, subject: Subject) {
        self.urgent.push(subject);
    }

    pub fn put_off(&mut self, subject: Subject) {
        self.later.push(subject);
    }

    /// The next subject to look at, and whether it is from the urgent lane.
    pub fn next_subject(&mut self) -> Option<(Subject, bool)> {
        loop {
            let most = if self.moved.elapsed() < GIVE_WAY_FOR {
                MOST_LATER_WHILE_MOVING
            } else {
                MOST_LATER
            };
            let later = |lane: &mut Lane| lane.pop(most).map(|subject| (subject, false));
            let next = self
                .urgent
                .pop(MOST_URGENT)
                .map(|subject| (subject, true))
                .or_else(|| later(&mut self.later))?;
            // A busy subject is queued again when its errand or its rest ends.
            if !self.busy.contains(&next.0) {
                return Some(next);
            }
        }
    }

    pub fn start(&mut self, subject: Subject, errand: Errand, urgent: bool) {
        if urgent {
            &mut self.urgent
        } else {
            &mut self.later
        }
        .in_flight += 1;
        if urgent {
            self.moved = Instant::now();
        }
        self.busy.insert(subject.clone());
        let api = self.api.clone();
        self.tasks
            .spawn(async move { (subject, urgent, errand.run(api).await) });
    }

    /// Waits for an errand or a rest to end. Dropping the future loses nothing.
    pub async fn next_done(&mut self) -> Option<(Subject, Outcome)> {
        let rested = self.resting.first().map(|(until, _)| *until);
        tokio::select! {
            Some(Ok((subject, urgent, outcome))) = self.tasks.join_next() => {
                if urgent { &mut self.urgent } else { &mut self.later }.in_flight -= 1;
                if let Outcome::Failed { attempt, failure } = &outcome {
                    let failures = self.failures.entry(subject.clone()).or_default();
                    *failures += 1;
                    if failures.is_power_of_two() && *failures >= 4 {
                        tracing::warn!(?subject, %failure, "cannot {attempt}; trying again");
                    }
                    let rest = FIRST_RETRY.saturating_mul(1 << (*failures - 1).min(10)).min(SLOWEST_RETRY);
                    self.resting.insert((Instant::now() + rest, subject.clone()));
                } else {
                    self.failures.remove(&subject);
                    self.release(subject.clone());
                }
                Some((subject, outcome))
            }
            () = tokio::time::sleep_until(rested.unwrap_or_else(Instant::now)), if rested.is_some() => {
                let (_, subject) = self.resting.pop_first()?;
                self.release(subject);
                None
            }
            else => std::future::pending().await,
        }
    }

    /// Forgets the failures of a subject whose errand is no longer wanted.
    pub fn forget(&mut self, subject: &Subject) {
        self.failures.remove(subject);
    }

    fn release(&mut self, subject: Subject) {
        self.busy.remove(&subject);
        match subject {
            Subject::Notes(_) => self.put_off(subject),
            _ => self.push(subject),
        }
    }
}
