//! Decides whether a job that has to stop is frozen, and orders its freeze and its thaw.

use cede_engine::{Fact, Fate, HoldKind, Span, StopCause, Vendor, WorkloadId};

use super::launching::NotStarted;
use super::{LiveJob, LocalDriver, Processes};

use crate::freezing::{Freeze, Order};
use crate::machine::now;
use crate::memory;
use crate::runs::RunDirectory;

/// How long the driver is assumed to take to copy GPU memory either way: a time to begin, and a
/// rate. Neither has been measured.
const COPY_SETUP: Span = Span::secs(5);
const COPY_BYTES_A_SECOND: u64 = 1 << 30;
/// Added to twice that time to give the time limit of a freeze.
const FREEZE_MARGIN: Span = Span::secs(10);

impl Freeze {
    pub(super) fn copy_time(&self) -> Span {
        let seconds = (self.bytes / COPY_BYTES_A_SECOND).cast_signed();
        if self.is_cuda {
            COPY_SETUP + Span::secs(seconds)
        } else {
            Span::ZERO
        }
    }
}

impl LiveJob {
    pub(super) const fn frozen(&self) -> Option<&Freeze> {
        match &self.processes {
            Processes::Frozen(freeze) => Some(freeze),
            _ => None,
        }
    }

    /// The host memory that it has beyond what the engine counts for its run.
    pub(super) const fn kept_bytes(&self) -> u64 {
        match &self.processes {
            Processes::Freezing(freeze) => freeze.bytes,
            Processes::Frozen(freeze) => freeze
                .bytes
                .saturating_add(self.row.job.submission.memory_bytes),
            Processes::None | Processes::Running => 0,
        }
    }

    /// The host memory that is counted for it once the stops that are under way have ended.
    pub(super) fn lasting_bytes(&self) -> u64 {
        let (standing, declared) = (&self.row.standing, self.row.job.submission.memory_bytes);
        let is_held = (standing.hold.as_ref()).is_some_and(|hold| hold.kind == HoldKind::Freeing);
        match &self.processes {
            Processes::Freezing(freeze) | Processes::Frozen(freeze) => {
                declared.saturating_add(freeze.bytes)
            }
            _ if is_held || !standing.slots().is_empty() => declared,
            _ => 0,
        }
    }

    /// Whether it is a waiter that has stopped nobody and could not stop the other job. Room that is
    /// held for such a one does not keep that job from being frozen.
    fn only_hopes_for_room_of(&self, other: &Self) -> bool {
        let standing = &self.row.standing;
        matches!(self.processes, Processes::None)
            && standing.run.is_none()
            && standing.preemption.is_none()
            && !self.could_preempt(other)
    }
}

impl LocalDriver {
    /// The order that would freeze a running job whoever preempted it next, if there is one.
    pub(super) fn foresee_freeze(&self, job: &LiveJob) -> Option<Freeze> {
        self.plan_freeze(job, self.rivals_bytes(job)).ok()
    }

    /// The order that would freeze a running job now and leave `awaited` bytes of host memory for
    /// waiters, or why there can be none.
    fn plan_freeze(&self, job: &LiveJob, awaited: u64) -> Result<Freeze, String> {
        let cards = &job.row.cards;
        if let Some(why) = self.cards.why_not_freezable(cards) {
            return Err(why);
        } else if let Some(why) = &job.freeze_failure {
            return Err(format!("an earlier freeze failed: {why}"));
        }
        let (bytes, declared) = (
            self.sensing.bytes_on(cards),
            job.row.job.submission.memory_bytes,
        );
        let (mut uncounted, mut spare) = (memory::total().saturating_sub(awaited), memory::spare());
        for other in self
            .jobs
            .values()
            .filter(|other| other.row.number != job.row.number)
        {
            if !other.only_hopes_for_room_of(job) {
                uncounted = uncounted.saturating_sub(other.lasting_bytes());
            }
            if let Processes::Freezing(freeze) = &other.processes {
                spare = spare.saturating_sub(freeze.bytes);
            }
        }
        // The first of these keeps a job from being frozen for a preemptor that needs its memory.
        let shortage = memory::shortage(declared.saturating_add(bytes), uncounted);
        if let Some(why) = shortage.or_else(|| memory::shortage(bytes, spare)) {
            return Err(why);
        }
        let mut freeze = Freeze {
            run: job.row.standing.starts,
            at: now(),
            cards: cards.clone(),
            is_cuda: self.cards.vendor_of(cards) == Some(Vendor::Nvidia),
            bytes,
            spare_bytes: spare.min(uncounted - declared),
            allowance: Span::ZERO,
        };
        freeze.allowance = freeze.copy_time() * 2 + FREEZE_MARGIN;
        Ok(freeze)
    }

    fn order_freeze(&self, job: &LiveJob, run: &RunDirectory) -> Result<Freeze, String> {
        let stop = job
            .row
            .standing
            .run
            .as_ref()
            .and_then(|run| run.stop.as_ref());
        if let Some(StopCause::Withdrawn { why }) =
            stop.map(|stop| job.readers().stop_cause(&stop.why))
        {
            return Err(format!("it could not stay on its cards: {why}"));
        }
        let freeze = self.plan_freeze(job, 0)?;
        // It may be on its way out, and its exit after the thaw would then pass for its end.
        if job.doubted_until >= Some(freeze.at) {
            return Err("it had just been asked to save".into());
        }
        run.give_order(&Order::Freeze(freeze.clone()))
            .map_err(|error| format!("its run's directory cannot be written: {error}"))?;
        Ok(freeze)
    }

    pub(super) fn freeze_or_stop(&mut self, id: &WorkloadId) {
        let Some(job) = self.jobs.get(id) else { return };
        let run = self.run_of(&job.row);
        if job.row.job.submission.is_freezable() && !job.row.cancelled && !run.is_asked_to_stop() {
            match (self.order_freeze(job, &run), self.jobs.get_mut(id)) {
                (Ok(freeze), Some(job)) => return job.processes = Processes::Freezing(freeze),
                (Ok(_), None) => {}
                (Err(why), _) => run.record_failure(&why),
            }
        }
        self.ask_to_stop(id);
    }

    pub(super) fn is_any_freezing(&self) -> bool {
        let mut jobs = self.jobs.values();
        jobs.any(|job| matches!(job.processes, Processes::Freezing(_)))
    }

    /// Frees the cards of the jobs whose supervisors have frozen them.
    pub(super) fn note_frozen(&mut self) {
        let mut frozen = Vec::new();
        for (id, job) in &mut self.jobs {
            if let Processes::Freezing(order) = &job.processes
                && let Some(done) =
                    RunDirectory::of(&self.machine.directory, job.row.number).frozen_by(order)
            {
                job.row.course.end_run(now());
                job.processes = Processes::Frozen(done);
                frozen.push(id.clone());
            }
        }
        for workload in frozen {
            tracing::info!(%workload, "it is frozen");
            self.forget_lost_freeze(&workload);
            self.tell_presence(&workload);
            let fate = Fate::Frozen;
            self.facts.push(Fact::Stopped { workload, fate });
        }
    }

    /// A job that was only paused cannot, since its environment goes on naming the old cards.
    pub(super) fn can_thaw_elsewhere(&self, freeze: &Freeze) -> bool {
        freeze.is_cuda && self.cards.can_remap()
    }

    /// The very cards that a frozen job waits for. There are none if others will do, or if it would
    /// wait for ever.
    pub(super) fn needed_cards<'a>(&self, freeze: &'a Freeze) -> &'a [String] {
        let is_usable = |card: &String| {
            (self.cards.named(card)).is_some_and(|gpu| self.sensing.is_healthy(gpu))
        };
        if self.can_thaw_elsewhere(freeze) || !freeze.cards.iter().all(is_usable) {
            return &[];
        }
        &freeze.cards
    }

    pub(super) fn thaw(&self, job: &LiveJob) -> Result<(), NotStarted> {
        let (run, cards) = (self.run_of(&job.row), job.row.cards.clone());
        let waits = job.frozen().map(|freeze| self.needed_cards(freeze));
        if cards.len() == job.row.job.submission.gpus as usize {
            run.give_order(&Order::Thaw { cards })?;
        } else if waits.is_some_and(|cards| !cards.is_empty()) {
            // The engine has not heard yet who was given them.
            return Err(NotStarted::NotYet(
                "the cards that it was frozen on are in use".into(),
            ));
        } else {
            run.record_failure(
                "it could not be thawed: a card that it was frozen on is unhealthy or gone",
            );
            run.ask_to_stop()?;
        }
        Ok(())
    }
}
