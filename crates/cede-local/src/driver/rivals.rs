//! The host memory of the waiters that could preempt a job, which a promise to freeze it must leave.
//!
//! The engine does not ask a job to save if it has heard that the job will be frozen, and one plan
//! may both hear of a waiter and stop its victim. So the promise has to be taken back before the
//! engine has judged the waiter, and this errs towards counting a waiter: that costs a save, where
//! the other error costs all unsaved work.

use cede_engine::{Engine, Time};

use super::{LiveJob, LocalDriver, Processes};
use crate::memory;

/// As much of a waiter's rights as stays the same while other jobs start and end.
#[derive(Clone, Copy)]
pub struct Rank {
    /// `None` while its class does not exist.
    priority: Option<i32>,
    /// It may come to be inside its project's quota, and then takes back work of any priority.
    may_reclaim: bool,
    is_parked: bool,
}

impl LiveJob {
    /// Whether this waiter could have a running job stopped. One that has no rank yet could.
    pub(super) fn could_preempt(&self, other: &Self) -> bool {
        let is_own = self.row.job.submission.project == other.row.job.submission.project;
        let priority = other.row.standing.run.as_ref().map(|run| run.priority);
        let outranks = |rank: Rank| rank.priority > priority || rank.may_reclaim && !is_own;
        !self.row.suspended
            && self
                .rank
                .is_none_or(|rank| !rank.is_parked && outranks(rank))
    }
}

impl LocalDriver {
    /// Learns the ranks that are not known, of the jobs that ask for memory.
    pub(super) fn note_ranks(&mut self, engine: &Engine, now: Time) {
        for (id, job) in &mut self.jobs {
            let (submission, standing) = (&job.row.job.submission, &job.row.standing);
            if standing.run.is_some() {
                job.rank = None;
            } else if job.rank.is_none() && submission.memory_bytes > 0 {
                let quota = engine.project(&submission.project).map(|one| &one.quota);
                job.rank = engine.view_v2(id, now).map(|view| Rank {
                    priority: view.priority,
                    may_reclaim: quota.is_some_and(|quota| quota.values().any(|one| *one > 0)),
                    is_parked: standing.parked,
                });
            }
        }
    }

    /// The most memory that those waiters ask for which could preempt a job, and which this
    /// machine's cards could run together.
    pub(super) fn rivals_bytes(&self, job: &LiveJob) -> u64 {
        let (cards, total) = (self.cards.count(), memory::total());
        let is_rival = |other: &&LiveJob| {
            matches!(other.processes, Processes::None)
                && other.lasting_bytes() == 0
                && (1..=total).contains(&other.row.job.submission.memory_bytes)
                && other.could_preempt(job)
        };
        // By the number of cards that they take between them.
        let mut most = vec![0_u64; cards + 1];
        for rival in self.jobs.values().filter(is_rival) {
            let asked = &rival.row.job.submission;
            let gpus = asked.gpus as usize;
            for taken in (gpus..=cards).rev() {
                most[taken] =
                    most[taken].max(most[taken - gpus].saturating_add(asked.memory_bytes));
            }
        }
        most[cards]
    }
}
