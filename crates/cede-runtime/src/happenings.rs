//! What people may want to hear of, and the queue in which the loop leaves it without waiting.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cede_engine::{AccountId, Cost, Engine, StopCause, Time, WorkloadId};
use cede_history::JobEnding;

use crate::Handle;

/// Enough for several of the largest arrays to end at once.
const MOST_WAITING: usize = 1 << 16;

/// A workload, with the people whom it concerns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    pub id: WorkloadId,
    pub project: String,
    /// The authenticated user.
    pub submitter: String,
    /// Free text that any member can write. By default, the submitter.
    pub owner: String,
}

impl Work {
    pub fn of(engine: &Engine, id: &WorkloadId) -> Option<Self> {
        let workload = engine.workload(id).filter(|workload| !workload.guest)?;
        let project = engine.project(&workload.project);
        let by_default = project.map(|project| &project.submission.defaults.owner);
        let mut owners = [&workload.declared.owner].into_iter().chain(by_default);
        let owner = owners.find(|owner| !owner.is_empty());
        Some(Self {
            id: id.clone(),
            project: workload.project.clone(),
            submitter: workload.submitter.clone(),
            owner: owner.unwrap_or(&workload.submitter).clone(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Happening {
    /// Its idle timer has started. Timers are not stored, so this comes again after a restart.
    Idle(WorkloadId),
    /// It was preempted or moved, or its node or card was taken from it.
    Stopped {
        work: Work,
        why: StopCause,
        /// False where nothing is known to start it again.
        comes_back: bool,
    },
    Resumed {
        work: Work,
        nodes: Vec<String>,
    },
    Ended {
        work: Work,
        ending: JobEnding,
    },
    BudgetLow {
        account: AccountId,
        /// The project itself, or those beneath the tenant.
        projects: Vec<String>,
        used: Cost,
        budget: Cost,
    },
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// `None` while nobody listens.
    waiting: Mutex<Option<Vec<(Time, Happening)>>>,
    dropped: AtomicU64,
}

impl Outbox {
    fn lock(&self) -> MutexGuard<'_, Option<Vec<(Time, Happening)>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_listener(&self) -> bool {
        self.lock().is_some()
    }

    pub fn add(&self, happenings: Vec<(Time, Happening)>) {
        if let Some(waiting) = &mut *self.lock() {
            let room = MOST_WAITING - waiting.len();
            let dropped = happenings.len().saturating_sub(room);
            self.dropped.fetch_add(dropped as u64, Ordering::Relaxed);
            waiting.extend(happenings.into_iter().take(room));
        }
    }
}

/// The loop collects happenings only while one of these exists.
#[non_exhaustive]
pub struct Listener(Arc<Outbox>);

impl Listener {
    /// What has happened since the last call, in order, and how much more found the queue full.
    pub fn take(&self) -> (Vec<(Time, Happening)>, u64) {
        let taken = self.0.lock().replace(Vec::new()).unwrap_or_default();
        (taken, self.0.dropped.swap(0, Ordering::Relaxed))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}

impl Handle {
    /// Keep at most one at a time, since they would share one queue.
    pub fn listen(&self) -> Listener {
        self.outbox.lock().get_or_insert_default();
        Listener(Arc::clone(&self.outbox))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_queue_keeps_nothing_for_nobody_and_counts_what_does_not_fit() {
        let outbox = Arc::<Outbox>::default();
        let many = |count| vec![(Time(0), Happening::Idle("a/job/x".into())); count];
        outbox.add(many(5));
        let listener = Listener(Arc::clone(&outbox));
        assert_eq!(listener.take(), (Vec::new(), 0));
        outbox.add(many(MOST_WAITING - 1));
        outbox.add(many(3));
        assert_eq!(listener.take(), (many(MOST_WAITING), 2));
        drop(listener);
        assert!(!outbox.has_listener());
    }
}
