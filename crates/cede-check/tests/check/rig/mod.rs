//! A stand-in driver on a virtual clock. It stores what a real one stores, and shows every plan to
//! the checker.

mod job;
mod tampering;
mod twin;

use std::collections::BTreeMap;

use cede_check::{Checker, Standings, Violation};
use cede_engine::{
    AccountId, Booking, Checkpoint, Cost, Effort, Engine, Event, Fact, MeterV2, Notice,
    OrderedPlan, Plan, Refusal, Remark, Span, Standing, Time, WithdrawnRun, Workload, WorkloadId,
};

use job::Report;
pub use job::{Conduct, Job};
pub use tampering::Tampering;
use twin::Twin;

/// More plans than this at one instant are a loop.
const MOST_PLANS_AT_ONCE: usize = 200;

/// More plans than this in a row that leave searches to the next are a loop too.
const MOST_PLANS_BEHIND: usize = 2000;
/// With more workloads than this, the rig does not ask for each waiter's reason afresh.
const MOST_WORKLOADS_ASKED: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Plain,
    /// A new engine takes over from the stored state after every plan.
    Restarting,
    /// The checker hears every `lie` and nothing is tampered with, so there must be nothing to
    /// `catch`.
    Honest,
    /// The checker gets each plan without its rulings.
    WithoutRulings,
    /// A [`Twin`] plans beside the engine.
    Twinned { extra_plans: bool },
    /// Nothing is ever moved.
    WithoutMoves,
    /// Each plan has only this many steps.
    Hurried { steps: u64 },
}

pub enum Happening {
    Plan(Plan, Vec<Remark>),
    Finished(WorkloadId),
    Violation(Violation),
    /// A promise of the engine's interface that it broke.
    Fault(String),
}

#[derive(Default)]
pub struct Rig {
    pub now: Time,
    pub mode: Mode,
    pub engine: Engine,
    twin: Option<Twin>,
    checker: Checker,
    pub jobs: BTreeMap<WorkloadId, Job>,
    /// The last event about each subject but workloads: what a driver would see again after a
    /// restart.
    stated: BTreeMap<String, Event>,
    /// The same for facts.
    observed: BTreeMap<String, Fact>,
    standings: BTreeMap<WorkloadId, Standing>,
    meters: BTreeMap<AccountId, MeterV2>,
    bookings: BTreeMap<String, Booking>,
    next_plan: Option<Time>,
    /// How many plans in a row have left searches to the next.
    plans_behind: usize,
    /// Time stands still once the engine has looped.
    has_looped: bool,
    pub log: Vec<(Time, Happening)>,
    /// What each project's runs have held, while the engine was up.
    pub gpu_time: BTreeMap<String, Cost>,
    /// What the history would hold.
    pub withdrawn: Vec<WithdrawnRun>,
    /// While this is set, the checker is told nothing.
    pub lying: bool,
    pub tampering: Option<Tampering>,
}

impl Rig {
    pub fn new(mode: Mode, now: Time) -> Self {
        let mut rig = Self {
            mode,
            now,
            ..Self::default()
        };
        rig.start_afresh();
        rig
    }

    fn start_afresh(&mut self) {
        let engine = |memo| {
            let (mut engine, mut effort) = (Engine::default(), Effort::default());
            effort.memo = memo;
            effort.moves_every = effort
                .moves_every
                .filter(|_| self.mode != Mode::WithoutMoves);
            effort.steps_per_plan = match self.mode {
                Mode::Hurried { steps } => steps,
                _ => u64::MAX,
            };
            engine.set_effort(effort);
            engine
        };
        (self.engine, self.checker) = (engine(true), Checker::default());
        if let Mode::Twinned { extra_plans } = self.mode {
            self.twin = Some(Twin::new(engine(false), extra_plans));
        }
    }

    fn fault(&mut self, fault: String) {
        self.log.push((self.now, Happening::Fault(fault)));
    }

    pub fn send(&mut self, event: Event) {
        if !self.lying {
            self.checker.apply(self.now, &event);
        }
        if let Some(twin) = &mut self.twin {
            twin.engine.apply(self.now, event.clone());
        }
        self.engine.apply(self.now, event);
    }

    /// Sends an event that stays true until another about the same subject.
    pub fn state(&mut self, subject: String, event: Event) {
        self.stated.insert(subject, event.clone());
        self.send(event);
    }

    pub fn retract(&mut self, subject: &str, event: Event) {
        self.stated.remove(subject);
        self.observed.remove(subject);
        if let Event::ReservationGone(name) = &event {
            self.bookings.remove(name);
        }
        self.send(event);
    }

    pub fn stated(&self, subject: &str) -> Option<&Event> {
        self.stated.get(subject)
    }

    pub fn observed(&self, subject: &str) -> Option<&Fact> {
        self.observed.get(subject)
    }

    pub fn observe(&mut self, fact: Fact) {
        if !self.lying {
            self.checker.observe(self.now, &fact);
        }
        if let Some(twin) = &mut self.twin {
            twin.engine.observe(self.now, fact.clone());
        }
        self.engine.observe(self.now, fact);
    }

    /// Gives a fact that stays true until another about the same subject.
    pub fn keep_observing(&mut self, subject: String, fact: Fact) {
        self.observed.insert(subject, fact.clone());
        self.observe(fact);
    }

    pub fn submit(&mut self, job: Job) {
        let id = job.spec.id.clone();
        self.send(Event::Workload(job.spec.clone()));
        if job.presence.active {
            self.send(Event::Presence(id.clone(), job.presence.clone()));
        }
        self.jobs.insert(id, job);
    }

    pub fn edit(&mut self, id: &WorkloadId, change: impl FnOnce(&mut Workload, &mut Conduct)) {
        let Some(job) = self.jobs.get_mut(id) else {
            return;
        };
        change(&mut job.spec, &mut job.conduct);
        let spec = job.spec.clone();
        self.send(Event::Workload(spec));
    }

    /// Sends the event that ends a workload, and forgets the workload.
    pub fn end(&mut self, id: &WorkloadId, event: Event) {
        self.jobs.remove(id);
        self.standings.remove(id);
        self.send(event);
    }

    pub fn checkpoint(&mut self, id: &WorkloadId, checkpoint: Checkpoint) -> Result<(), Refusal> {
        self.engine
            .report_checkpoint(self.now, id, checkpoint.clone())?;
        self.checker.checkpoint(self.now, id, &checkpoint);
        if let Some(twin) = &mut self.twin {
            twin.engine.report_checkpoint(self.now, id, checkpoint)?;
        }
        Ok(())
    }

    pub fn restored(&mut self, id: &WorkloadId, step: u64) -> Result<(), Refusal> {
        self.engine.report_restore(self.now, id, step)?;
        self.checker.restore(self.now, id, step);
        if let Some(twin) = &mut self.twin {
            twin.engine.report_restore(self.now, id, step)?;
        }
        Ok(())
    }

    /// Plans and carries out until nothing more happens at this instant.
    pub fn settle(&mut self) {
        self.let_pods_act();
        for _ in 0..MOST_PLANS_AT_ONCE {
            self.plan();
            if !self.let_pods_act() {
                return;
            }
        }
        self.loops("from plan to plan");
    }

    fn loops(&mut self, how: &str) {
        self.fault(format!("loops {how}"));
        self.has_looped = true;
    }

    pub fn wait(&mut self, span: Span) {
        let end = self.now + span;
        self.settle();
        while self.now < end && !self.has_looped {
            let due = self.jobs.values().filter_map(|job| job.next_act(self.now));
            let next = due
                .chain(self.next_plan)
                .filter(|at| *at > self.now)
                .fold(end, Time::min);
            for (id, job) in &self.jobs {
                let gpus = job.gpus(self.standings.get(id));
                let held = self.gpu_time.entry(job.spec.project.clone()).or_default();
                *held = *held + Cost::of(gpus * 1000, next - self.now);
            }
            if let Some(twin) = &mut self.twin
                && let Err(fault) = twin.rests(self.now, next)
            {
                self.fault(fault);
            }
            self.now = next;
            self.settle();
        }
    }

    /// Lets time pass with no engine, and then starts a new one from what was stored.
    pub fn restart_after(&mut self, down: Span) {
        self.now = self.now + down;
        self.start_afresh();
        for fact in self.observed.values().cloned().collect::<Vec<_>>() {
            self.observe(fact);
        }
        for event in self.stated.values().cloned().collect::<Vec<_>>() {
            self.send(event);
        }
        for (account, meter) in stored(&Vec::from_iter(self.meters.clone())) {
            self.observe(Fact::RestoreMeter(account, meter));
        }
        for (name, booking) in stored(&self.bookings) {
            self.send(Event::RestoreBooking(name, booking));
        }
        let mut standings = stored(&self.standings);
        // From the last id to the first, so that nothing can lean on the order of arrival.
        for (id, job) in self.jobs.clone().into_iter().rev() {
            self.send(Event::Workload(job.spec.clone()));
            if let Some(standing) = standings.remove(&id) {
                self.send(Event::Restore(id.clone(), standing));
            }
            match job.finishes().filter(|at| *at < self.now) {
                Some(at) => self.finish(&id, at),
                None => self.send(Event::Presence(id, job.presence)),
            }
        }
    }

    fn finish(&mut self, id: &WorkloadId, at: Time) {
        self.log.push((at, Happening::Finished(id.clone())));
        self.end(id, Event::Finished(id.clone(), at));
    }

    fn plan(&mut self) {
        let rulings = self.checked_plan().rulings;
        if let Some(twin) = &mut self.twin
            && let Err(fault) = twin.agrees(self.now, &rulings)
        {
            self.fault(fault);
        }
        self.every_waiter_has_a_reason();
        if self.engine.owes_searches() {
            self.plans_behind += 1;
            if self.plans_behind > MOST_PLANS_BEHIND {
                self.loops("without catching up on its searches");
            }
            return;
        }
        self.plans_behind = 0;
        if self.mode == Mode::Restarting {
            self.restart_after(Span::ZERO);
        } else if rulings.is_empty() {
            return;
        }
        let again = self.checked_plan().plan;
        if !(again.actions.is_empty()
            && again.changed.is_empty()
            && again.timeline.is_empty()
            && again.bookings.is_empty())
        {
            self.fault(format!("planning again changes {:?}", again.changed));
        }
    }

    fn checked_plan(&mut self) -> OrderedPlan {
        let ordered = self.engine.plan_in_order(self.now);
        let plan = &ordered.plan;
        self.withdrawn
            .extend_from_slice(self.engine.withdrawn_runs());
        for (account, meter) in self.engine.changed_meters() {
            self.meters.insert(account.clone(), *meter);
            if self.mode == Mode::WithoutRulings {
                let fact = Fact::RestoreMeter(account.clone(), *meter);
                self.checker.observe(self.now, &fact);
            }
        }
        self.bookings.extend(plan.bookings.iter().cloned());
        let changed = plan
            .changed
            .iter()
            .filter_map(|id| Some((id.clone(), self.engine.standing(id)?.clone())));
        self.standings.extend(changed);
        self.next_plan = plan.next;
        self.log.push((
            self.now,
            Happening::Plan(plan.clone(), self.engine.remarks().to_vec()),
        ));
        if plan
            .notices
            .iter()
            .any(|notice| matches!(notice, Notice::CutShort { .. }))
        {
            self.loops("within a plan");
        }
        self.jobs.values_mut().for_each(|job| job.planned = true);
        let finished = !self.engine.owes_searches();
        let (now, checker) = (self.now, &mut self.checker);
        let verdict = match &self.tampering {
            None => check(checker, self.mode, now, &ordered, &self.engine, finished),
            Some(tampering) => {
                let standing =
                    |id: &WorkloadId| Some((id.clone(), self.engine.standing(id)?.clone()));
                let mut standings = self.jobs.keys().filter_map(standing).collect();
                let mut damaged = ordered.clone();
                tampering.apply(now, &mut damaged, &mut standings);
                self.next_plan = self.next_plan.into_iter().chain(damaged.plan.next).min();
                let finished = finished && !tampering.feigns_a_backlog();
                check(checker, self.mode, now, &damaged, &standings, finished)
            }
        };
        let violations = verdict.err().into_iter().flatten();
        self.log
            .extend(violations.map(|violation| (now, Happening::Violation(violation))));
        ordered
    }

    fn every_waiter_has_a_reason(&mut self) {
        self.engine.new_reasons(self.now);
        while self.engine.owes_reasons() {
            self.engine.new_reasons(self.now);
        }
        let (engine, is_small) = (&self.engine, self.jobs.len() <= MOST_WORKLOADS_ASKED);
        let mut faults = Vec::new();
        for (id, job) in &self.jobs {
            if job.spec.guest || engine.standing(id).is_none_or(|its| its.run.is_some()) {
                continue;
            }
            if engine.last_reason_v2(id).is_none()
                || is_small && engine.reason_v2(id, self.now).is_none()
            {
                faults.push(format!("reason: {id} waits with none"));
            }
        }
        for (id, _) in self.engine.new_reasons(self.now) {
            faults.push(format!("reason: that of {id} is given twice"));
        }
        faults.into_iter().for_each(|fault| self.fault(fault));
    }

    /// Matches each workload's pods to its stored standing. Returns whether the engine was told
    /// anything.
    fn let_pods_act(&mut self) -> bool {
        let unstored = Standing::default();
        let mut reports = Vec::new();
        for (id, job) in self.jobs.iter_mut().filter(|(_, job)| job.planned) {
            let standing = self.standings.get(id).unwrap_or(&unstored);
            reports.extend(
                job.act(self.now, standing)
                    .into_iter()
                    .map(|report| (id.clone(), report)),
            );
        }
        let told = !reports.is_empty();
        for (id, report) in reports {
            match report {
                Report::Event(event) => self.send(*event),
                Report::Finished => self.finish(&id, self.now),
                // A refusal is the workload's loss, and shows in what the engine does next.
                Report::Saved(checkpoint) => drop(self.checkpoint(&id, checkpoint)),
            }
        }
        told
    }
}

fn check(
    checker: &mut Checker,
    mode: Mode,
    now: Time,
    ordered: &OrderedPlan,
    standings: &impl Standings,
    finished: bool,
) -> Result<(), Vec<Violation>> {
    match mode {
        Mode::WithoutRulings => checker.check(now, &ordered.plan, standings),
        _ => checker.check_in_order(now, ordered, standings, finished),
    }
}

/// The value as it comes back from a driver's store.
fn stored<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}
