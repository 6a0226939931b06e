//! Follows what users have done to their jobs, which is on the disk by the time the driver hears.

use cede_api::keys;
use cede_engine::{Event, Suspension, WithdrawalCause, WorkloadId};

use super::{LiveJob, LocalDriver, Processes};
use crate::machine::now;
use crate::{Change, Outcome};

impl LocalDriver {
    pub(super) fn change(
        &mut self,
        id: WorkloadId,
        number: i64,
        change: &Change,
        suspension: Option<&Suspension>,
    ) {
        let job = self.jobs.get_mut(&id);
        let Some(job) = job.filter(|job| job.row.number == number) else {
            return;
        };
        job.rank = None;
        match change {
            Change::Cancel => self.cancel(&id),
            Change::Suspend if job.row.suspended => {}
            Change::Suspend => {
                (job.row.suspended, job.row.suspension) = (true, suspension.cloned())
            }
            Change::Resume => {
                job.row.suspended = false;
                self.events.push(Event::Resume(id));
            }
            Change::Priority(class) => {
                let labels = &mut job.row.job.submission.labels;
                labels.insert(keys::PRIORITY_CLASS.into(), class.clone());
                self.tell_of(&id);
            }
        }
    }

    /// The cancellation is on the disk already, so the processes are stopped whether or not the next
    /// plan can be stored.
    pub(super) fn cancel(&mut self, id: &WorkloadId) {
        let Some(job) = self.jobs.get_mut(id) else {
            return;
        };
        job.row.cancelled = true;
        match job.processes {
            Processes::None => return self.end(id, now(), Outcome::Cancelled),
            Processes::Running => self.withdraw(id, WithdrawalCause::Cancelled.to_string()),
            // The engine has stopped its run already.
            Processes::Freezing(_) | Processes::Frozen(_) => {}
        }
        self.ask_to_stop(id);
    }

    /// Cancels the waiting jobs whose `cede run` has gone, before anyone is stopped for them. That
    /// of a running job is watched by its supervisor.
    pub(super) fn cancel_abandoned(&mut self) {
        let is_abandoned = |job: &LiveJob| job.waiting_client().is_some_and(|one| !one.is_alive());
        let abandoned = self.jobs.iter().filter(|(_, job)| is_abandoned(job));
        for id in Vec::from_iter(abandoned.map(|(id, _)| id.clone())) {
            self.cancel(&id);
        }
    }
}
