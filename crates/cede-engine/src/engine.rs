//! The engine's interface.

use crate::model::*;

/// Takes events, and plans from them with the time passed in.
#[derive(Clone, Debug, Default)]
pub struct Engine {
    settings: Settings,
}

#[allow(unused_variables)]
impl Engine {
    pub fn apply(&mut self, now: Time, event: Event) {}

    /// Decides all that can be decided now. Planning again with no event between changes nothing.
    pub fn plan(&mut self, now: Time) -> Plan {
        Plan::default()
    }

    /// Waiting workloads whose main reason has changed since this was last called. Call it after a plan.
    pub fn new_reasons(&mut self, now: Time) -> Vec<(WorkloadId, Reason)> {
        Vec::new()
    }

    /// A workload's word that it has saved. A refusal changes nothing. Plan afterwards.
    pub fn report_checkpoint(&mut self, now: Time, id: &WorkloadId, checkpoint: Checkpoint) -> Result<(), Refusal> {
        Ok(())
    }

    /// A workload's word of the step that it restored, 0 if it started afresh. Plan afterwards.
    pub fn report_restore(&mut self, now: Time, id: &WorkloadId, step: u64) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether a new or edited reservation would be accepted.
    pub fn check_reservation(&self, now: Time, reservation: &Reservation) -> Result<(), Conflict> {
        Ok(())
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn project(&self, name: &str) -> Option<&Project> {
        None
    }

    pub fn workload(&self, id: &WorkloadId) -> Option<&Workload> {
        None
    }

    pub fn standing(&self, id: &WorkloadId) -> Option<&Standing> {
        None
    }

    /// The workload with this id, or the replicas of the service with it.
    pub fn members(&self, id: &WorkloadId) -> Vec<WorkloadId> {
        Vec::new()
    }

    pub fn view(&self, id: &WorkloadId, now: Time) -> Option<WorkloadView> {
        None
    }

    /// Every workload, by id.
    pub fn views(&self, now: Time) -> Vec<WorkloadView> {
        Vec::new()
    }

    /// The first `count` of the workloads that wait and could start, in the order in which they are served.
    pub fn line(&self, count: usize) -> Vec<WorkloadId> {
        Vec::new()
    }

    /// Its main reason, while it waits.
    pub fn reason(&self, id: &WorkloadId, now: Time) -> Option<Reason> {
        None
    }

    /// For the id of a service, that of its first waiting replica, or else of its first.
    pub fn explain(&self, id: &WorkloadId, now: Time) -> Option<Explanation> {
        None
    }

    pub fn projects(&self, now: Time) -> Vec<ProjectView> {
        Vec::new()
    }

    /// From the highest down.
    pub fn classes(&self) -> Vec<ClassView> {
        Vec::new()
    }

    pub fn reservations(&self, now: Time) -> Vec<ReservationView> {
        Vec::new()
    }

    pub fn capacity(&self, now: Time, gpus_per_pod: u64) -> Capacity {
        Capacity::default()
    }

    /// The spells that go on. Those that have ended were in [`Plan::notices`].
    pub fn idle_spells(&self, now: Time) -> Vec<IdleSpell> {
        Vec::new()
    }

    /// What an administrator should know about the cluster as a whole.
    pub fn warnings(&self, now: Time) -> Vec<String> {
        Vec::new()
    }
}
