//! The one bounded queue of writes. Each subject has at most one errand in flight, and what it is
//! to be is chosen only when its turn comes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use cede_engine::WorkloadId;
use cede_runtime::Kind;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::chores::Topic;
use super::errands::{Errand, Outcome};
use crate::api::Api;

/// How many errands that move workloads are in flight at once.
const URGENT_HANDS: usize = 16;
/// The same for those that only inform people: while workloads are being moved, and otherwise.
const LATER_HANDS: (usize, usize) = (1, 4);
/// Workloads are taken to be moving for this long after an urgent errand.
const GIVE_WAY_FOR: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Workload(WorkloadId),
    Object(Kind, String),
    /// The Events to post, by one of two hands.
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

    fn pop(&mut self, hands: usize) -> Option<Subject> {
        let subject = self.order.pop_front_if(|_| self.in_flight < hands)?;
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
    /// In flight, or resting after a failure.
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

    /// Looks at the subject soon. An errand of its that only informs is put off by
    /// [`Self::put_off`].
    pub fn push(&mut self, subject: Subject) {
        self.urgent.push(subject);
    }

    pub fn put_off(&mut self, subject: Subject) {
        self.later.push(subject);
    }

    /// With whether it is from the urgent lane.
    pub fn next_subject(&mut self) -> Option<(Subject, bool)> {
        loop {
            let hands = if self.moved.elapsed() < GIVE_WAY_FOR {
                LATER_HANDS.0
            } else {
                LATER_HANDS.1
            };
            let later = |lane: &mut Lane| lane.pop(hands).map(|subject| (subject, false));
            let next = self
                .urgent
                .pop(URGENT_HANDS)
                .map(|subject| (subject, true))
                .or_else(|| later(&mut self.later))?;
            // One that is busy is looked at again when it no longer is.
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

    /// A subject whose errand is no longer wanted.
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
