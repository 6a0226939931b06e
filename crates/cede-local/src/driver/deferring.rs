//! Which jobs their own terms keep out of the line: dependencies, arrays' caps, and the pause before
//! a job is started again. The engine orders and places only the others.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Deferral, Time, WorkloadId};

use super::{LiveJob, LocalDriver};
use crate::Outcome;
use crate::database::Progress;
use crate::job::Dependency;
use crate::machine::now;

/// What the database last said of each dependency that a job still waits for. Only stored endings
/// count, so no job starts on the strength of one that a crash could undo.
#[derive(Default)]
pub struct Dependencies(BTreeMap<Dependency, Progress>);

impl Dependencies {
    /// Call it when a job of the family has been submitted, and when its end has been stored.
    pub fn forget(&mut self, family: Option<i64>) {
        self.0.retain(|one, _| Some(one.family) != family);
    }

    fn awaited_by(&self, job: &LiveJob) -> Vec<WorkloadId> {
        let is_open = |one: &&Dependency| !self.0.get(one).is_some_and(|known| known.has_ended);
        job.unmet()
            .iter()
            .filter(is_open)
            .map(|one| one.id.clone())
            .collect()
    }

    fn failed_for(&self, job: &LiveJob) -> Option<WorkloadId> {
        let mut needed = job.unmet().iter().filter(|one| one.must_succeed);
        needed.find_map(|one| self.0.get(one)?.failed.clone())
    }
}

impl LiveJob {
    fn unmet(&self) -> &[Dependency] {
        if self.row.course.has_met_dependencies {
            &[]
        } else {
            &self.row.job.after
        }
    }

    /// Whether it counts against its array's cap whatever the others do.
    fn has_room(&self) -> bool {
        let standing = &self.row.standing;
        standing.run.is_some() || standing.hold.is_some() || self.holds_cards()
    }

    fn stays_out(&self) -> bool {
        self.row.suspended || self.row.standing.parked || self.row.cancelled
    }

    pub(super) fn paused_until(&self) -> Option<Time> {
        self.row.course.pause.map(|pause| pause.until)
    }
}

impl LocalDriver {
    /// Lets the jobs go on whose dependencies have ended, and ends those whose dependency has failed.
    pub(super) async fn settle_dependencies(&mut self) {
        let awaited = BTreeSet::from_iter(self.jobs.values().flat_map(LiveJob::unmet));
        self.dependencies.0.retain(|one, _| awaited.contains(one));
        for dependency in awaited {
            if !self.dependencies.0.contains_key(dependency) {
                match self.machine.database.progress(dependency).await {
                    Ok(progress) => _ = self.dependencies.0.insert(dependency.clone(), progress),
                    Err(error) => tracing::warn!(%error, "cannot read how {} ended", dependency.id),
                }
            }
        }
        let mut doomed = Vec::new();
        for (id, job) in self
            .jobs
            .iter_mut()
            .filter(|(_, job)| !job.unmet().is_empty())
        {
            if let Some(failed) = self.dependencies.failed_for(job) {
                doomed.push((id.clone(), failed));
            } else if self.dependencies.awaited_by(job).is_empty() {
                job.row.course.has_met_dependencies = true;
                self.unstored.jobs.insert(id.clone());
            }
        }
        for (id, job) in doomed {
            self.end(&id, now(), Outcome::DependencyFailed { job });
        }
    }

    /// By the jobs' numbers.
    pub(super) fn deferrals(&self, now: Time) -> BTreeMap<i64, Deferral> {
        let mut deferrals = BTreeMap::new();
        let mut capped = BTreeMap::<_, Vec<&LiveJob>>::new();
        for job in self.jobs.values() {
            if let Some(deferral) = self.own_deferral(job, now) {
                deferrals.insert(job.row.number, deferral);
            } else if let Some(element) = &job.row.job.element
                && let Some(cap) = element.cap
                && (job.has_room() || !job.stays_out())
            {
                capped
                    .entry((job.row.family, cap.get()))
                    .or_default()
                    .push(job);
            }
        }
        for ((_, most), mut jobs) in capped {
            jobs.sort_unstable_by_key(|job| (!job.has_room(), job.row.number));
            for job in jobs
                .iter()
                .skip(most as usize)
                .filter(|job| !job.has_room())
            {
                let array = job.row.job.element.iter().map(|one| one.array.clone());
                deferrals.extend(
                    array.map(|array| (job.row.number, Deferral::ArrayCap { array, most })),
                );
            }
        }
        deferrals
    }

    /// A job that stays out has none, so that its reason says what its owner must do.
    fn own_deferral(&self, job: &LiveJob, now: Time) -> Option<Deferral> {
        if job.stays_out() {
            None
        } else if !job.unmet().is_empty() {
            let jobs = self.dependencies.awaited_by(job);
            Some(Deferral::Dependencies { jobs })
        } else {
            let pause = job.row.course.pause.filter(|pause| pause.until > now)?;
            let (exit_code, until) = (pause.exit_code, pause.until);
            Some(Deferral::Pause { exit_code, until })
        }
    }
}
