//! Does to the jobs what the engine plans.

use cede_engine::{
    Action, Cause, Entry, Event, PreemptionId, Presence, Slot, Span, Step, StopCause, Time,
    WorkloadId,
};

use super::pooled::{Happening, Simulation};
use super::progress::Doing;
use super::{Blame, Decided, ReplayError, translate};

/// A scheduler that still has actions after this many plans at one instant is in a loop.
const PLANS_PER_INSTANT: u32 = 100_000;

impl Simulation<'_> {
    /// Returns when the engine next wants to plan.
    pub fn plan_until_quiet(&mut self) -> Result<Option<Time>, ReplayError> {
        for _ in 0..PLANS_PER_INSTANT {
            let plan = self.scheduler.plan(self.now)?;
            for entry in plan.timeline {
                self.note(entry)?;
            }
            if plan.next.is_some_and(|next| next < self.now) {
                return Err(self.fault("the engine asked to plan again in the past".into()));
            }
            if plan.actions.is_empty() && plan.next != Some(self.now) {
                return match self.on_lost_nodes.first() {
                    Some(index) => {
                        Err(self.fault(format!("{} was left on a lost node", self.jobs[*index].id)))
                    }
                    None => Ok(plan.next),
                };
            }
            for action in plan.actions {
                self.carry_out(action)?;
            }
        }
        Err(self.fault(format!(
            "the engine had not settled after {PLANS_PER_INSTANT} plans"
        )))
    }

    fn note(&mut self, entry: Entry) -> Result<(), ReplayError> {
        match entry.step {
            Step::Decided(decision) => {
                let preemptor = self.by_id.get(&decision.preemptor).copied();
                let victims = decision
                    .victims
                    .iter()
                    .map(|victim| self.index_of(&victim.workload));
                let victims = victims.collect::<Result<_, _>>()?;
                let moves = self.scheduler.moves().iter();
                let moved = moves.filter(|one| one.preemption == entry.preemption);
                let moved = moved
                    .map(|one| self.index_of(&one.victim))
                    .collect::<Result<_, _>>()?;
                self.preemptions
                    .insert(entry.preemption, self.replay.preemptions.len());
                self.replay.preemptions.push(Decided {
                    at: entry.at,
                    preemptor,
                    victims,
                    moved,
                    decision,
                });
            }
            Step::CheckpointRequested { victim, .. } => {
                let index = self.index_of(&victim)?;
                self.jobs[index].asked_for = self.blame(&entry.preemption);
            }
            _ => {}
        }
        Ok(())
    }

    fn carry_out(&mut self, action: Action) -> Result<(), ReplayError> {
        let index = self.index_of(action.workload())?;
        match (action, self.jobs[index].progress.doing != Doing::Nothing) {
            (Action::Start { slots, .. }, false) => self.start(index, slots),
            (Action::AskToSave { .. }, true) => self.ask_to_save(index),
            (Action::Stop { why, .. }, true) => self.stop(index, &why),
            // A save that has begun runs to its end, and then the job works on.
            (Action::Spare { .. }, _) => self.jobs[index].progress.asked = false,
            (action, running) => {
                let state = if running {
                    "runs whole"
                } else {
                    "is not running"
                };
                return Err(self.fault(format!("a job that {state} was given {action:?}")));
            }
        }
        Ok(())
    }

    fn start(&mut self, index: usize, slots: Vec<Slot>) {
        let job = &mut self.jobs[index];
        self.scheduler.apply(
            self.now,
            Event::Presence(job.id.clone(), translate::running(&slots, self.now)),
        );
        (job.slots, job.started) = (slots, self.now);
        self.running += 1;
        self.turn_to(
            index,
            if self.replay.fates[index].interruptions > 0 {
                Doing::Restoring
            } else {
                Doing::Working
            },
        );
    }

    fn ask_to_save(&mut self, index: usize) {
        if self.trace.jobs[index].checkpoint_time.is_none() {
            return;
        }
        match self.jobs[index].progress.doing {
            Doing::Restoring => self.jobs[index].progress.asked = true,
            Doing::Working | Doing::Idling => self.turn_to(index, Doing::Saving),
            Doing::Saving | Doing::Nothing => {}
        }
    }

    fn stop(&mut self, index: usize, why: &StopCause) {
        let blame = if self.on_lost_nodes.remove(&index) {
            Blame::Fault
        } else if let Some(preemption) = &why.preemption() {
            self.blame(preemption)
        } else {
            Blame::Other
        };
        self.cut_short(index, blame);
        let (job, fate) = (&mut self.jobs[index], &mut self.replay.fates[index]);
        fate.interruptions += 1;
        fate.faults += u32::from(blame == Blame::Fault);
        (job.stopped_for, job.asked_for) = (blame, Blame::Other);
        if matches!(
            why,
            StopCause::Preempted {
                cause: Cause::Idle,
                ..
            }
        ) {
            let soonest = self.now + Span::secs(1);
            let back = job
                .progress
                .idle_until
                .map_or(soonest, |until| until.max(soonest));
            self.agenda.insert((back, Happening::Resume(index)));
        }
        self.scheduler.apply(
            self.now,
            Event::Presence(job.id.clone(), Presence::default()),
        );
    }

    fn blame(&self, preemption: &PreemptionId) -> Blame {
        self.preemptions
            .get(preemption)
            .map_or(Blame::Other, |index| Blame::Preemption(*index))
    }

    fn index_of(&self, id: &WorkloadId) -> Result<usize, ReplayError> {
        self.by_id
            .get(id)
            .copied()
            .ok_or_else(|| self.fault(format!("a plan named {id}, which is not there")))
    }

    fn fault(&self, fault: String) -> ReplayError {
        ReplayError::Scheduler {
            at: self.now,
            fault,
        }
    }
}
