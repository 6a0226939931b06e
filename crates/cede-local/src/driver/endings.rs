//! Decides what the exit of a job's processes means: the end of the job, or only of its run.
//!
//! [`cede_runtime::doubted_until`] has the rule, which is the same on Kubernetes.

use cede_engine::{Audience, Event, Fact, Fate, Time, WithdrawalCause, WorkloadId};
use cede_runtime::{RunLimit, doubted_until};

use super::{LiveJob, LocalDriver, Processes};
use crate::machine::now;
use crate::runs::{Cut, Exit, RunDirectory};
use crate::{Ending, Outcome};

const EXITED_WHEN_ASKED: &str = "it exited after it was asked to save, so it may not have finished";
const DIED_FROZEN: &str = "its frozen processes died";

impl LiveJob {
    /// Those who read what is stored of the job's runs.
    pub(super) fn readers(&self) -> Audience<'_> {
        Audience::Project(&self.row.job.submission.project)
    }

    pub(super) fn is_stopping(&self) -> bool {
        let run = self.row.standing.run.as_ref();
        run.is_some_and(|run| run.stop.is_some())
    }

    /// How the exit ends the job, if it is the job's own and no answer to anything that cede did or
    /// asked.
    fn outcome_of(&self, exit: Exit) -> Option<Outcome> {
        let was_asked = self.doubted_until.is_some_and(|until| exit.at <= until);
        match exit.cut {
            Some(Cut::TimeLimit) => Some(Outcome::TimedOut),
            Some(Cut::Abandoned) => Some(Outcome::Cancelled),
            _ if exit.stopped || was_asked || self.is_stopping() || self.frozen().is_some() => None,
            Some(Cut::OutOfMemory) => Some(Outcome::OutOfMemory),
            None => Some(Outcome::of_exit_code(Some(exit.code))),
        }
    }

    /// The exit code after which the job starts again, if its terms ask for that.
    fn try_again(&mut self, outcome: &Outcome, at: Time) -> Option<i32> {
        // Another try would only reach the time limit again.
        let is_final = self.row.cancelled || *outcome == Outcome::TimedOut;
        let code = outcome.exit_code().filter(|_| !is_final)?;
        (self.row.course.try_again(&self.row.job.terms, code, at)).then_some(code)
    }

    /// Why a run has gone that did not end its job.
    fn why_gone(&self, exit: Option<Exit>) -> String {
        match (self.row.why_stopping(self.readers()), exit) {
            (Some(why), _) => format!("it was {why}"),
            (None, Some(exit)) if !exit.stopped => EXITED_WHEN_ASKED.into(),
            (None, _) => "its processes were lost, as in a reboot".into(),
        }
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
        let at = exit.map_or_else(now, |exit| exit.at);
        job.row.course.end_run(at);
        self.unstored.jobs.insert(id.clone());
        if let Some(outcome) = exit.and_then(|exit| job.outcome_of(exit)) {
            let Some(code) = job.try_again(&outcome, at) else {
                return self.end(id, at, outcome);
            };
            job.processes = Processes::None;
            self.withdraw(id, WithdrawalCause::Exited { code }.to_string());
            return self.tell_presence(id);
        } else if job.row.cancelled {
            return self.end(id, at, Outcome::Cancelled);
        } else if job.row.job.terms.is_foreground {
            let why = job.why_gone(exit);
            return self.end(id, at, Outcome::Stopped { why });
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
            let why = job.why_gone(exit);
            // A run that is not stopping has a failure only if its thaw did not come off.
            if let Some(why) = failure.clone().filter(|_| job.is_thawed) {
                self.note_lost_freeze(id, why, has_saved);
            }
            self.withdraw(id, failure.unwrap_or(why));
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

    pub(super) fn end(&mut self, id: &WorkloadId, at: Time, outcome: Outcome) {
        let Some(LiveJob { mut row, .. }) = self.jobs.remove(id) else {
            return;
        };
        tracing::info!(workload = %id, "it {outcome}");
        self.events.push(Event::Finished(id.clone(), at));
        let exit_code = outcome.exit_code();
        let failed_at = |limit| {
            let with = |code| cede_runtime::Exit::FailedWith(code, limit);
            exit_code.map_or(cede_runtime::Exit::Failed, with)
        };
        let exit = match outcome {
            _ if row.standing.starts == 0 => cede_runtime::Exit::NeverRan,
            Outcome::Succeeded => cede_runtime::Exit::Succeeded,
            Outcome::Cancelled | Outcome::Stopped { .. } => cede_runtime::Exit::Deleted,
            Outcome::TimedOut => failed_at(Some(RunLimit::Time)),
            Outcome::OutOfMemory => failed_at(Some(RunLimit::Memory)),
            _ => failed_at(None),
        };
        // A namesake that is submitted and cancelled before the next plan must not hide this one.
        self.exits.entry(id.clone()).or_insert(exit);
        row.course.end_run(at);
        (row.ending, row.course.outcome) = (Some(Ending { at, exit_code }), Some(outcome));
        row.cards.clear();
        self.unstored.ended.push(row);
    }
}
