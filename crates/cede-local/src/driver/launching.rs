//! Makes a job's processes match its stored standing, and finds them again after a restart.

use std::collections::BTreeMap;
use std::io;
use std::process::Child;

use cede_engine::{Event, Time, WorkloadId};

use super::{LiveJob, LocalDriver, Processes};
use crate::database::JobRow;
use crate::freezing::Order;
use crate::job::Job;
use crate::machine::News;
use crate::runs::{Launch, RunDirectory};
use crate::shell::Shell;

impl LocalDriver {
    /// Takes over what an earlier server left of a job.
    pub(super) fn pick_up(&mut self, id: &WorkloadId) -> Option<()> {
        let job = self.jobs.get_mut(id)?;
        let directory = RunDirectory::of(&self.machine.directory, job.row.number);
        let run = job.row.standing.run.as_ref();
        let is_stopping = run.is_some_and(|run| run.stop.is_some());
        job.processes = match directory.order() {
            Some(Order::Freeze(order)) if is_stopping => Processes::Freezing(order),
            Some(Order::Freeze(order)) if let Some(done) = directory.frozen_by(&order) => {
                Processes::Frozen(done)
            }
            _ => run.map(|_| Processes::Running)?,
        };
        job.launched = job.frozen().is_none();
        // A release that kept no course may have begun the run.
        if let Some(run) = run.filter(|_| job.row.course.run != job.row.standing.starts) {
            let cards = self.cards.labels(&job.row.cards);
            (job.row.course).begin_run(job.row.standing.starts, run.admitted, &cards);
        }
        job.is_thawed = directory.was_frozen_before(job.row.standing.starts);
        job.doubted_until = directory.doubted_until();
        let is_asked = is_stopping || run.is_some_and(|run| run.save.is_some());
        self.unstored.jobs.insert(id.clone());
        self.note_request(id);
        // The exit of a run that was asked for something comes with facts, and so must wait until
        // the engine has the run.
        if !is_asked && !directory.is_supervised() && directory.exit().is_some() {
            self.take_exit(id);
        } else {
            self.tell_presence(id);
            self.watch(id.clone(), directory, None);
        }
        Some(())
    }

    fn watch(&self, id: WorkloadId, run: RunDirectory, child: Option<Child>) {
        let machine = self.machine.news.clone();
        let waiting = std::thread::Builder::new()
            .stack_size(128 << 10)
            .spawn(move || {
                // Waiting only keeps the supervisor from staying a zombie.
                if let Some(mut child) = child {
                    let _ = child.wait();
                }
                run.wait();
                let _ = machine.send(News::Unsupervised(id));
            });
        if let Err(error) = waiting {
            tracing::error!(%error, "cannot watch a job; its end is noticed after a restart");
        }
    }

    /// Enters the runs that are about to begin in their jobs' courses, so that each is stored with
    /// its standing.
    pub(super) fn note_starts(&mut self, at: Time) {
        for id in &self.unstored.jobs {
            let Some(job) = self.jobs.get_mut(id) else {
                continue;
            };
            let (is_thaw, row) = (job.frozen().is_some(), &mut job.row);
            if row.standing.slots().is_empty() || row.course.run == row.standing.starts {
                continue;
            }
            row.course
                .begin_run(row.standing.starts, at, &self.cards.labels(&row.cards));
            if !is_thaw {
                let log = std::fs::metadata(self.machine.log_path(row.number));
                row.course.note_start(at, log.map_or(0, |log| log.len()));
            }
        }
    }

    pub(super) fn match_processes(&mut self, id: &WorkloadId) {
        let Some(job) = self.jobs.get(id) else { return };
        let is_wanted = !job.row.standing.slots().is_empty();
        match (&job.processes, is_wanted) {
            (Processes::None, false) => self.run_of(&job.row).remove(),
            (Processes::Running, false) => self.freeze_or_stop(id),
            (Processes::None, true) if !job.launched => self.start(id, Self::launch),
            (Processes::Frozen(_), true) if !job.launched => self.start(id, Self::thaw),
            _ => {}
        }
    }

    pub(super) fn ask_to_stop(&self, id: &WorkloadId) {
        if let Some(job) = self.jobs.get(id)
            && let Err(error) = self.run_of(&job.row).ask_to_stop()
        {
            tracing::debug!(workload = %id, %error, "its run is over already");
        }
    }

    /// Begins the job's run, with new processes or with its frozen ones.
    fn start(&mut self, id: &WorkloadId, begin: fn(&Self, &LiveJob) -> Result<(), NotStarted>) {
        let Some(outcome) = self.jobs.get(id).map(|job| begin(self, job)) else {
            return;
        };
        let Some(job) = self.jobs.get_mut(id) else {
            return;
        };
        job.launched = true;
        if outcome.is_err() {
            job.row.course.running_since = None;
        }
        match outcome {
            Ok(()) => {
                job.is_thawed = job.frozen().is_some();
                job.processes = Processes::Running;
                self.tell_presence(id);
            }
            Err(NotStarted::NotYet(why)) => self.withdraw(id, why),
            Err(NotStarted::Failed(error)) => self.events.push(Event::Withdraw {
                workload: id.clone(),
                node: (job.row.standing.slots().first()).map(|slot| slot.node.clone()),
                why: format!("it could not be started: {error}"),
            }),
        }
    }

    fn launch(&self, LiveJob { row, shell, .. }: &LiveJob) -> Result<(), NotStarted> {
        let (
            Job {
                submission, terms, ..
            },
            run,
        ) = (&row.job, self.run_of(row));
        if row.cards.len() < submission.gpus as usize {
            return Err(io::Error::other("too few healthy cards are free").into());
        }
        let mut shell = Shell::clone(shell);
        self.set_variables(row, &run, &mut shell.environment);
        let grace = self.grace(submission.grace, submission.saves_on_sigterm());
        let cgroups = self.cgroups.as_ref();
        let launch = Launch {
            grace,
            own_grace: grace.min(self.settings.declared_time_cap),
            command: submission.command.clone(),
            directory: submission.directory.clone(),
            shell,
            caller: row.job.caller.clone(),
            library_path: std::env::var("LD_LIBRARY_PATH").ok(),
            time_limit: terms.time_limit,
            log_file: row.job.log_file().zip(row.course.starts.last().cloned()),
            is_foreground: terms.is_foreground,
            cgroup: cgroups.map(|all| all.for_run(&run.0, submission.memory_bytes)),
        };
        let child = run.start(launch, &row.job.token, &self.machine.log_path(row.number))?;
        self.watch(submission.id(), run, Some(child));
        Ok(())
    }

    fn set_variables(
        &self,
        row: &JobRow,
        run: &RunDirectory,
        environment: &mut BTreeMap<String, String>,
    ) {
        self.cards.make_visible(&row.cards, environment);
        let index = row
            .job
            .element
            .as_ref()
            .map(|element| element.index.to_string());
        let own = [
            ("CEDE_URL", Some(self.url.clone())),
            ("CEDE_WORKLOAD", Some(row.job.submission.id().to_string())),
            (
                "CEDE_TOKEN_FILE",
                Some(run.token_path().display().to_string()),
            ),
            ("CEDE_ARRAY_INDEX", index),
        ];
        // A job may have been submitted by another, whose values it must not keep.
        for (name, value) in own {
            match value {
                Some(value) => environment.insert(name.into(), value),
                None => environment.remove(name),
            };
        }
        // Python holds its output back where that is not a terminal.
        environment
            .entry("PYTHONUNBUFFERED".into())
            .or_insert_with(|| "1".into());
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NotStarted {
    /// The job goes back in line at once.
    #[error("{0}")]
    NotYet(String),
    /// The job keeps off its node for a while.
    #[error(transparent)]
    Failed(#[from] io::Error),
}
