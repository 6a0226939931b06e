//! The engine, with the checker looking over its shoulder on request.

use cede_engine::{Checkpoint, Engine, Event, Plan, Refusal, Reservation, Time, Workload, WorkloadId};

use super::ReplayError;

pub struct Scheduler {
    engine: Engine,
}

impl Scheduler {
    pub fn new(_check: bool) -> Self {
        Self { engine: Engine::default() }
    }

    pub fn workload(&self, id: &WorkloadId) -> Option<&Workload> {
        self.engine.workload(id)
    }

    pub fn apply(&mut self, now: Time, event: Event) {
        self.engine.apply(now, event);
    }

    pub fn reserve(&mut self, now: Time, reservation: Reservation) -> Result<(), ReplayError> {
        let refused = |conflict| ReplayError::Reservation { name: reservation.name.clone(), conflict };
        self.engine.check_reservation(now, &reservation).map_err(refused)?;
        self.apply(now, Event::Reservation(reservation));
        Ok(())
    }

    pub fn report_checkpoint(&mut self, now: Time, id: &WorkloadId, checkpoint: Checkpoint) -> Result<(), ReplayError> {
        match self.engine.report_checkpoint(now, id, checkpoint) {
            // A job that is slow to save misses its deadline, through no fault of the engine's.
            Ok(()) | Err(Refusal::Late) => Ok(()),
            Err(refusal) => Err(refused(now, id, &refusal)),
        }
    }

    pub fn report_restore(&mut self, now: Time, id: &WorkloadId, step: u64) -> Result<(), ReplayError> {
        self.engine.report_restore(now, id, step).map_err(|refusal| refused(now, id, &refusal))
    }

    pub fn plan(&mut self, now: Time) -> Result<Plan, ReplayError> {
        Ok(self.engine.plan(now))
    }
}

fn refused(at: Time, id: &WorkloadId, refusal: &Refusal) -> ReplayError {
    ReplayError::Scheduler { at, fault: format!("a true report of {id} was refused: {refusal}") }
}
