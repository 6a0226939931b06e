//! The engine, with the checker looking over its shoulder on request.

use cede_check::Checker;
use cede_engine::{
    Checkpoint, Engine, Event, Plan, Refusal, Reservation, Time, Workload, WorkloadId,
};

use super::ReplayError;

pub struct Scheduler {
    engine: Engine,
    checker: Option<Checker>,
}

impl Scheduler {
    pub fn new(check: bool) -> Self {
        Self {
            engine: Engine::default(),
            checker: check.then(Checker::default),
        }
    }

    pub fn workload(&self, id: &WorkloadId) -> Option<&Workload> {
        self.engine.workload(id)
    }

    pub fn apply(&mut self, now: Time, event: Event) {
        self.checker
            .iter_mut()
            .for_each(|checker| checker.apply(now, &event));
        self.engine.apply(now, event);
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
        Ok(())
    }

    pub fn report_checkpoint(
        &mut self,
        now: Time,
        id: &WorkloadId,
        checkpoint: Checkpoint,
    ) -> Result<(), ReplayError> {
        let copy = self.checker.is_some().then(|| checkpoint.clone());
        let answer = self.engine.report_checkpoint(now, id, checkpoint);
        if let (Some(checker), Some(checkpoint), Ok(())) = (&mut self.checker, copy, &answer) {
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
        self.checker
            .iter_mut()
            .for_each(|checker| checker.restore(now, id, step));
        self.engine
            .report_restore(now, id, step)
            .map_err(|refusal| refused(now, id, &refusal))
    }

    pub fn plan(&mut self, now: Time) -> Result<Plan, ReplayError> {
        let plan = self.engine.plan(now);
        match self
            .checker
            .as_mut()
            .map(|checker| checker.check(now, &plan, &self.engine))
        {
            Some(Err(violations)) => {
                let found: Vec<_> = violations.iter().map(ToString::to_string).collect();
                Err(ReplayError::Scheduler {
                    at: now,
                    fault: format!("the checker found: {}", found.join("; ")),
                })
            }
            _ => Ok(plan),
        }
    }
}

fn refused(at: Time, id: &WorkloadId, refusal: &Refusal) -> ReplayError {
    ReplayError::Scheduler {
        at,
        fault: format!("a true report of {id} was refused: {refusal}"),
    }
}
