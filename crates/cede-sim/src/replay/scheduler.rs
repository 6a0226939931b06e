//! The engine, whose plans the checker tests on request.

use cede_check::Checker;
use cede_engine::{
    Checkpoint, Effort, Engine, Event, Fact, Plan, Refusal, Remark, Reservation, Time, Workload,
    WorkloadId,
};

use super::ReplayError;

pub struct Scheduler {
    engine: Engine,
    checker: Option<Checker>,
}

impl Scheduler {
    pub fn new(check: bool, moves: bool) -> Self {
        let (mut engine, mut effort) = (Engine::default(), Effort::default());
        effort.moves_every = effort.moves_every.filter(|_| moves);
        engine.set_effort(effort);
        Self {
            engine,
            checker: check.then(Checker::default),
        }
    }

    pub fn workload(&self, id: &WorkloadId) -> Option<&Workload> {
        self.engine.workload(id)
    }

    /// Those of the last plan. No job of a trace has any fate but a move.
    pub fn moves(&self) -> &[Remark] {
        self.engine.remarks()
    }

    pub fn apply(&mut self, now: Time, event: Event) {
        if let Some(checker) = &mut self.checker {
            checker.apply(now, &event);
        }
        self.engine.apply(now, event);
    }

    pub fn observe(&mut self, now: Time, fact: Fact) {
        if let Some(checker) = &mut self.checker {
            checker.observe(now, &fact);
        }
        self.engine.observe(now, fact);
    }

    pub fn reserve(&mut self, now: Time, reservation: Reservation) -> Result<(), ReplayError> {
        let refused = |conflict| ReplayError::Reservation {
            name: reservation.name.clone(),
            conflict,
        };
        self.engine
            .check_reservation(now, &reservation)
            .map_err(refused)?;
        self.apply(now, Event::Reservation(reservation));
        // Only a plan books it, and the next is held against those that are booked.
        self.plan(now).map(drop)
    }

    pub fn report_checkpoint(
        &mut self,
        now: Time,
        id: &WorkloadId,
        checkpoint: Checkpoint,
    ) -> Result<(), ReplayError> {
        let answer = self.engine.report_checkpoint(now, id, checkpoint.clone());
        if let Some(checker) = &mut self.checker
            && answer.is_ok()
        {
            checker.checkpoint(now, id, &checkpoint);
        }
        match answer {
            // A job that is slow to save misses its deadline, through no fault of the engine's.
            Ok(()) | Err(Refusal::Late) => Ok(()),
            Err(refusal) => Err(refused(now, id, &refusal)),
        }
    }

    pub fn report_restore(
        &mut self,
        now: Time,
        id: &WorkloadId,
        step: u64,
    ) -> Result<(), ReplayError> {
        if let Some(checker) = &mut self.checker {
            checker.restore(now, id, step);
        }
        self.engine
            .report_restore(now, id, step)
            .map_err(|refusal| refused(now, id, &refusal))
    }

    pub fn plan(&mut self, now: Time) -> Result<Plan, ReplayError> {
        let Some(checker) = &mut self.checker else {
            return Ok(self.engine.plan(now));
        };
        let ordered = self.engine.plan_in_order(now);
        let finished = !self.engine.owes_searches();
        if let Err(violations) = checker.check_in_order(now, &ordered, &self.engine, finished) {
            let found: Vec<_> = violations.iter().map(ToString::to_string).collect();
            return Err(ReplayError::Scheduler {
                at: now,
                fault: format!("the checker found: {}", found.join("; ")),
            });
        }
        Ok(ordered.plan)
    }
}

fn refused(at: Time, id: &WorkloadId, refusal: &Refusal) -> ReplayError {
    ReplayError::Scheduler {
        at,
        fault: format!("a true report of {id} was refused: {refusal}"),
    }
}
