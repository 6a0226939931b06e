//! Decides what the exit of a job's processes means: the end of the job, or only of its run.
//!
//! [`cede_runtime::doubted_until`] has the rule, which is the same on Kubernetes.

use cede_engine::{Event, Fact, Fate, WorkloadId};
use cede_runtime::doubted_until;

use super::{LiveJob, LocalDriver, Processes};
use crate::job::Ending;
use crate::machine::now;
use crate::runs::{Exit, RunDirectory};

const EXITED_WHEN_ASKED: &str = "it exited after it was asked to save, so it may not have finished";
const DIED_FROZEN: &str = "its frozen processes died";

impl LiveJob {
    pub(super) fn is_stopping(&self) -> bool {
        let run = self.row.standing.run.as_ref();
        run.is_some_and(|run| run.stop.is_some())
    }

    /// Whether the exit is the job's own, and not an answer to anything that cede did or asked.
    fn is_ended_by(&self, exit: &Exit) -> bool {
        let was_asked = self.doubted_until.is_some_and(|until| exit.at <= until);
        !(exit.stopped || was_asked || self.is_stopping() || self.frozen().is_some())
    }

    fn has_saved(&self, exit: Option<Exit>) -> bool {
        self.row.job.submission.saves_on_sigterm().is_some()
            && exit.is_some_and(|exit| exit.graceful)
    }

    /// What the record of its stop should say.
    fn fates(&self, exit: Option<Exit>, failure: Option<String>) -> Vec<Fate> {
        let submission = &self.row.job.submission;
        let not_frozen = submission.is_freezable().then(|| Fate::NotFrozen {
            why: failure.unwrap_or_else(|| "its processes ended first".into()),
        });
        let saved = self.has_saved(exit).then_some(Fate::SavedOnSigterm);
        not_frozen.into_iter().chain(saved).collect()
    }
}

impl LocalDriver {
    /// Remembers the job's open request to save, which its standing forgets if it is called off.
    /// Call it before the job can hear the request.
    pub(super) fn note_request(&mut self, id: &WorkloadId) -> Option<()> {
        let job = self.jobs.get_mut(id).filter(|job| !job.is_stopping())?;
        let until = doubted_until(job.row.standing.run.as_ref()?, &self.settings)?;
        if job.doubted_until < Some(until) {
            job.doubted_until = Some(until);
            let run = RunDirectory::of(&self.machine.directory, job.row.number);
            if let Err(error) = run.record_doubt(until) {
                tracing::warn!(workload = %id, %error, "cannot store that it is asked to save");
            }
        }
        Some(())
    }

    /// The job's supervisor has gone, and all its processes.
    pub(super) fn take_exit(&mut self, id: &WorkloadId) {
        let Some(job) = self.jobs.get_mut(id) else {
            return;
        };
        let run = RunDirectory::of(&self.machine.directory, job.row.number);
        let (exit, failure) = (run.exit(), run.failure());
        let exit_code = exit
            .filter(|exit| job.is_ended_by(exit))
            .map(|exit| exit.code);
        if exit_code.is_some() || job.row.cancelled {
            let at = exit.map_or_else(now, |exit| exit.at);
            return self.end(id, Ending { at, exit_code });
        }
        let has_saved = job.has_saved(exit);
        match std::mem::replace(&mut job.processes, Processes::None) {
            Processes::Frozen(_) => {
                let why = failure.unwrap_or_else(|| DIED_FROZEN.into());
                self.note_lost_freeze(id, why, has_saved);
                return run.remove();
            }
            Processes::Freezing(_) => job.freeze_failure.clone_from(&failure),
            Processes::Running | Processes::None => {}
        }
        let standing = job.row.standing.run.as_ref();
        if job.is_stopping() {
            for fate in job.fates(exit, failure) {
                tracing::info!(workload = %id, "it has stopped: {fate}");
                let workload = id.clone();
                self.facts.push(Fact::Stopped { workload, fate });
            }
        } else if standing.is_some_and(|run| run.save.is_some()) {
            // A withdrawal would put it on the preemption's record as spared.
            self.facts.push(Fact::CannotSave(id.clone()));
            self.exited_when_asked.push(id.clone());
        } else {
            let why = match exit {
                Some(exit) if !exit.stopped => EXITED_WHEN_ASKED,
                _ => "its processes were lost, as in a reboot",
            };
            // A run that is not stopping has a failure only if its thaw did not come off.
            if let Some(why) = failure.clone().filter(|_| job.is_thawed) {
                self.note_lost_freeze(id, why, has_saved);
            }
            self.withdraw(id, failure.unwrap_or_else(|| why.into()));
        }
        self.tell_presence(id);
    }

    /// A plan may call off a request to save in the moment in which it hears that the job has
    /// exited. That leaves a run with no processes.
    pub(super) fn withdraw_those_not_stopped(&mut self) {
        for id in std::mem::take(&mut self.exited_when_asked) {
            let goes_on = |job: &LiveJob| job.launched && !job.row.standing.slots().is_empty();
            if self.jobs.get(&id).is_some_and(goes_on) {
                self.withdraw(&id, EXITED_WHEN_ASKED.into());
            }
        }
    }

    pub(super) fn end(&mut self, id: &WorkloadId, ending: Ending) {
        let Some(LiveJob { mut row, .. }) = self.jobs.remove(id) else {
            return;
        };
        tracing::info!(workload = %id, "it {ending}");
        self.events.push(Event::Finished(id.clone(), ending.at));
        // An ended job's row keeps neither its token nor its environment, which may hold secrets.
        (row.ending, row.job.token) = (Some(ending), String::new());
        row.job.submission.environment.clear();
        row.cards.clear();
        self.unstored.ended.push(row);
    }
}
