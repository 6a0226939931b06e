//! What a driver has said of a run, for the next plan to act on.

use cede_engine::{CPU, MEMORY, PodSet, Span, Stop, Time, Workload, gpus_in};

use crate::tracked::{Tracked, requested, stop_of};

#[derive(Clone, Debug, Default)]
pub struct Told {
    /// The run cannot go on, or a pod at its gate asks for more GPUs than it has room for.
    pub must_withdraw: bool,
    /// A pod at its gate asks for more CPU or memory. The policy does not say how much is too much.
    pub may_withdraw: bool,
    pub is_drained: bool,
    /// An overdue stop that a disruption budget does not allow.
    pub refused: Option<Stop>,
}

impl Told {
    /// An edit of a run that has a pod at the gate.
    pub fn edit(&mut self, old: &Workload, new: &Workload) {
        let gpus = |set: &PodSet| gpus_in(&set.shape.requests);
        for (old, new) in old.pod_sets.iter().zip(&new.pod_sets) {
            let grows = |name| requested(&new.shape, name) > requested(&old.shape, name);
            self.must_withdraw |= gpus(new) > gpus(old);
            self.may_withdraw |= grows(CPU) || grows(MEMORY);
        }
    }

    /// A refusal counts a second after the deadline, and only of a stop that heeds budgets.
    pub fn refuse(&mut self, work: &Tracked, now: Time) {
        if let Some(stop) = stop_of(&work.standing)
            && stop.why.heeds_disruption_budgets()
            && now >= stop.deadline + Span::secs(1)
        {
            self.refused = Some(stop.clone());
        }
    }
}
