//! Drives the engine on a virtual clock, and tells it what the jobs and the nodes do.

use std::collections::{BTreeSet, HashMap};

use cede_engine::{
    Checkpoint, Event, PreemptionId, Reservation, Slot, Span, Time, VictimRule, WorkloadId,
};

use super::progress::{Doing, Progress};
use super::scheduler::Scheduler;
use super::{Blame, Loss, Options, Replay, ReplayError, Stay, translate};
use crate::{Part, PolicyV2, Pool, Trace};

/// A job that has been submitted.
#[derive(Default)]
pub struct Submitted {
    pub id: WorkloadId,
    pub progress: Progress,
    /// Where it runs, and since when.
    pub slots: Vec<Slot>,
    pub started: Time,
    /// Why it is being asked to save, and why it was last stopped.
    pub asked_for: Blame,
    pub stopped_for: Blame,
}

/// An entry of the agenda. Those of one instant happen in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Happening {
    /// The job comes to the end of what it is doing.
    Due(usize),
    /// The owner of the parked job is back.
    Resume(usize),
    NodeReturns(u32),
    NodeFails(u32),
}

pub struct Simulation<'a> {
    pub trace: &'a Trace,
    pool: &'a Pool,
    pub scheduler: Scheduler,
    pub now: Time,
    /// The jobs submitted so far, in the trace's order.
    pub jobs: Vec<Submitted>,
    /// The submitted jobs that have not finished.
    pub by_id: HashMap<WorkloadId, usize>,
    pub running: usize,
    pub agenda: BTreeSet<(Time, Happening)>,
    /// When each working job next saves by itself. While no decision can depend on such a save, it
    /// is reported late.
    own_saves: BTreeSet<(Time, usize)>,
    engine_uses_checkpoints: bool,
    /// Jobs that have lost a node at this instant.
    pub on_lost_nodes: BTreeSet<usize>,
    /// When a job last arrived or finished.
    last_progress: Time,
    pub preemptions: HashMap<PreemptionId, usize>,
    pub replay: Replay,
}

pub fn replay(
    trace: &Trace,
    pool: &Pool,
    policy: PolicyV2,
    options: &Options,
    on_finish: &mut dyn FnMut(),
) -> Result<Replay, ReplayError> {
    let mut simulation = Simulation::new(trace, pool, policy, options)?;
    let stall = longest_stall(trace);
    let mut wake = None;
    while let Some(now) = simulation.next_instant(wake, stall) {
        simulation.now = now;
        simulation.report_own_saves()?;
        simulation.go_through_agenda(on_finish)?;
        simulation.submit_arrivals();
        wake = simulation.plan_until_quiet()?;
    }
    Ok(simulation.end())
}

/// With no more arrivals, jobs that go this long without any of them finishing never will. A
/// monthly budget may hold them for a month.
fn longest_stall(trace: &Trace) -> Span {
    let longest = trace
        .jobs
        .iter()
        .map(|job| job.duration + job.real_restore_time())
        .max()
        .unwrap_or_default();
    let obstacles = trace
        .outages
        .iter()
        .map(|outage| outage.until)
        .chain(trace.reservations.iter().map(|r| r.end));
    let last_obstacle = obstacles
        .flatten()
        .max()
        .map_or(Span::ZERO, |end| end - trace.start());
    longest * 10 + last_obstacle.max(Span::ZERO) + Span::hours(32 * 24)
}

impl<'a> Simulation<'a> {
    fn new(
        trace: &'a Trace,
        pool: &'a Pool,
        policy: PolicyV2,
        options: &Options,
    ) -> Result<Self, ReplayError> {
        let now = trace.start();
        let mut scheduler = Scheduler::new(options.check, policy == PolicyV2::Cede);
        for fact in translate::facts(trace, pool) {
            scheduler.observe(now, fact);
        }
        for event in translate::cluster(trace, pool, policy, &options.settings) {
            scheduler.apply(now, event);
        }
        for reservation in &trace.reservations {
            scheduler.reserve(
                now,
                Reservation {
                    created: now,
                    ..reservation.clone()
                },
            )?;
        }
        let mut agenda = BTreeSet::new();
        for outage in trace
            .outages
            .iter()
            .filter(|outage| outage.server < pool.nodes())
        {
            agenda.insert((outage.from, Happening::NodeFails(outage.server)));
            agenda.extend(
                outage
                    .until
                    .map(|until| (until, Happening::NodeReturns(outage.server))),
            );
        }
        Ok(Self {
            trace,
            pool,
            scheduler,
            now,
            jobs: Vec::with_capacity(trace.jobs.len()),
            by_id: HashMap::new(),
            running: 0,
            agenda,
            own_saves: BTreeSet::new(),
            engine_uses_checkpoints: options.settings.victims == VictimRule::LeastCost,
            on_lost_nodes: BTreeSet::new(),
            last_progress: now,
            preemptions: HashMap::new(),
            replay: Replay::of(trace),
        })
    }

    fn next_instant(&self, wake: Option<Time>, stall: Span) -> Option<Time> {
        let arrival = self
            .trace
            .jobs
            .get(self.jobs.len())
            .map(|job| job.submitted);
        let someone_waits = self.by_id.len() > self.running;
        let own_save = if self.engine_uses_checkpoints && someone_waits {
            self.own_saves.first().map(|(at, _)| *at)
        } else {
            None
        };
        let next = [
            arrival,
            self.agenda.first().map(|(at, _)| *at),
            own_save,
            wake,
        ]
        .into_iter()
        .flatten()
        .min()?;
        let is_over = self.by_id.is_empty() || next - self.last_progress > stall;
        if arrival.is_none() && is_over {
            return None;
        }
        Some(next)
    }

    fn report_own_saves(&mut self) -> Result<(), ReplayError> {
        while let Some(&(due, index)) = self.own_saves.first()
            && due <= self.now
        {
            self.own_saves.pop_first();
            let (job, progress) = (&self.trace.jobs[index], &mut self.jobs[index].progress);
            let Some(at) = progress.save_by_itself(job, self.now) else {
                continue;
            };
            self.own_saves
                .extend(progress.next_own_save(job).map(|next| (next, index)));
            self.report_checkpoint(index, at)?;
        }
        Ok(())
    }

    fn report_checkpoint(&mut self, index: usize, at: Time) -> Result<(), ReplayError> {
        let Submitted { id, progress, .. } = &self.jobs[index];
        let contents = self.trace.projects[self.trace.jobs[index].project]
            .required_contents
            .clone();
        let checkpoint = Checkpoint {
            at,
            step: step(progress),
            contents,
            finished: true,
        };
        self.scheduler.report_checkpoint(self.now, id, checkpoint)
    }

    fn go_through_agenda(&mut self, on_finish: &mut dyn FnMut()) -> Result<(), ReplayError> {
        while let Some(&(at, happening)) = self.agenda.first()
            && at <= self.now
        {
            self.agenda.pop_first();
            match happening {
                Happening::Due(index) => self.come_due(index, on_finish)?,
                Happening::Resume(index) => self
                    .scheduler
                    .apply(at, Event::Resume(self.jobs[index].id.clone())),
                Happening::NodeFails(node) => self.fail(translate::node(self.pool, node).name),
                Happening::NodeReturns(node) => self
                    .scheduler
                    .apply(at, Event::Node(translate::node(self.pool, node))),
            }
        }
        Ok(())
    }

    fn come_due(&mut self, index: usize, on_finish: &mut dyn FnMut()) -> Result<(), ReplayError> {
        let Submitted { id, progress, .. } = &mut self.jobs[index];
        match progress.doing {
            Doing::Restoring => self
                .scheduler
                .report_restore(self.now, id, step(progress))?,
            Doing::Saving => {
                progress.complete_save();
                self.report_checkpoint(index, self.now)?;
            }
            _ => {}
        }
        let next = self.jobs[index]
            .progress
            .choose_next(&self.trace.jobs[index], self.now);
        self.turn_to(index, next);
        if next == Doing::Nothing {
            self.finish(index);
            on_finish();
        }
        Ok(())
    }

    /// Accounts for the time that a job has just spent, and puts the end of `next` on the agenda.
    pub fn turn_to(&mut self, index: usize, next: Doing) {
        let (job, submitted) = (&self.trace.jobs[index], &mut self.jobs[index]);
        let progress = &mut submitted.progress;
        if let Some(at) = progress.due(job) {
            self.agenda.remove(&(at, Happening::Due(index)));
        }
        if let Some(at) = progress.next_own_save(job) {
            self.own_saves.remove(&(at, index));
        }
        let last = progress.doing;
        let spent = progress.turn_to(next, self.now);
        self.agenda
            .extend(progress.due(job).map(|at| (at, Happening::Due(index))));
        self.own_saves
            .extend(progress.next_own_save(job).map(|at| (at, index)));
        match last {
            Doing::Nothing | Doing::Working => {}
            Doing::Restoring => {
                self.charge(index, Part::Restoring, spent, self.jobs[index].stopped_for)
            }
            Doing::Saving => {
                let blame = std::mem::take(&mut submitted.asked_for);
                self.charge(index, Part::Saving, spent, blame);
            }
            Doing::Idling => self.replay.fates[index].idle = self.replay.fates[index].idle + spent,
        }
        if !job.idle.is_empty() {
            self.report_activity(index);
        }
    }

    /// Saving keeps the processors busy and not the GPUs, so it does not end a spell of idleness.
    fn report_activity(&mut self, index: usize) {
        let Submitted {
            id,
            progress,
            slots,
            ..
        } = &self.jobs[index];
        let (busiest, fresh_until) = match (progress.doing, progress.due(&self.trace.jobs[index])) {
            (Doing::Idling, Some(until)) => (0, until + Span::secs(1)),
            (Doing::Working, Some(until)) => (100, until + Span::secs(1)),
            _ => return,
        };
        let Some(workload) = self.scheduler.workload(id) else {
            return;
        };
        for sample in translate::activity(workload, slots, busiest, fresh_until) {
            self.scheduler.apply(self.now, sample);
        }
    }

    fn fail(&mut self, node: String) {
        let runs_there =
            |index: &usize| self.jobs[*index].slots.iter().any(|slot| slot.node == node);
        self.on_lost_nodes
            .extend(self.by_id.values().copied().filter(runs_there));
        self.scheduler.apply(self.now, Event::NodeGone(node));
    }

    fn submit_arrivals(&mut self) {
        while let Some(job) = self
            .trace
            .jobs
            .get(self.jobs.len())
            .filter(|job| job.submitted <= self.now)
        {
            let (index, id) = (self.jobs.len(), translate::id(job));
            let workload = translate::workload(self.trace, index, id.clone(), self.pool);
            self.scheduler.apply(self.now, Event::Workload(workload));
            self.by_id.insert(id.clone(), index);
            self.jobs.push(Submitted {
                id,
                ..Submitted::default()
            });
            self.last_progress = self.now;
        }
    }

    fn finish(&mut self, index: usize) {
        self.leave_nodes(index);
        let fate = &mut self.replay.fates[index];
        (fate.finished, fate.done) = (Some(self.now), self.trace.jobs[index].work());
        self.last_progress = self.now;
        let id = self.jobs[index].id.clone();
        self.by_id.remove(&id);
        self.scheduler
            .apply(self.now, Event::Finished(id, self.now));
    }

    /// Ends a run before its job has finished.
    pub fn cut_short(&mut self, index: usize, blame: Blame) {
        self.turn_to(index, Doing::Nothing);
        self.leave_nodes(index);
        let lost = self.jobs[index].progress.fall_back();
        self.charge(index, Part::Redone, lost, blame);
        self.replay.fates[index].done = self.jobs[index].progress.saved;
    }

    fn leave_nodes(&mut self, index: usize) {
        self.jobs[index].slots = Vec::new();
        self.running -= 1;
        self.replay.record_stay(Stay {
            job: index,
            from: self.jobs[index].started,
            until: self.now,
        });
    }

    /// Ends the runs of jobs that were still running when the replay gave up on them.
    fn end(mut self) -> Replay {
        for index in 0..self.jobs.len() {
            if self.jobs[index].progress.doing != Doing::Nothing {
                self.cut_short(index, Blame::Other);
            }
        }
        self.replay
    }

    fn charge(&mut self, job: usize, part: Part, span: Span, blame: Blame) {
        if span > Span::ZERO {
            self.replay.losses.push(Loss {
                at: self.now,
                job,
                part,
                span,
                blame,
            });
        }
    }
}

/// A job's steps are milliseconds of work.
fn step(progress: &Progress) -> u64 {
    progress.saved.0.unsigned_abs()
}
