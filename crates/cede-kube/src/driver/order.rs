//! The order in which the Tickets of one preemption are stored, so that a restart between any two
//! writes finds a state that is safe to carry on from.
//!
//! A run that is to move is stored first, then its preemptor, and then the other victims. A stored
//! victim without a stored destination would be stopped for a waiter that may have no right to.

use cede_engine::{Standing, StopCause, WithdrawalCause, WorkloadId};
use serde_json::Value;

use super::KubeDriver;
use super::tickets::Ticket;
use crate::translate::{Cluster, items};

/// The node that is held for a run which is being moved.
pub(super) fn destination(standing: &Standing) -> Option<&String> {
    let hold = standing.run.as_ref().and(standing.hold.as_ref())?;
    hold.slots.first().map(|slot| &slot.node)
}

impl Ticket {
    fn stored_standing(&self) -> &Value {
        let stored = self.stored.as_ref();
        stored.map_or(&Value::Null, |stored| &stored.content.1.standing)
    }

    /// The workload for which its run is being stopped or moved.
    fn preemptor(&self) -> Option<WorkloadId> {
        match &self.stop()?.why {
            StopCause::Preempted { by, .. } => Some(by.clone()),
            StopCause::Withdrawn { why } => match WithdrawalCause::from_words(why) {
                WithdrawalCause::Move { by, .. } => Some(by),
                _ => None,
            },
            StopCause::Owner => None,
        }
    }

    fn victims(&self) -> impl Iterator<Item = &WorkloadId> {
        let preemption = self.standing.preemption.iter();
        preemption.flat_map(|one| one.victims.iter().map(|victim| &victim.workload))
    }
}

impl KubeDriver {
    /// Whether a workload's next step must wait until another's Ticket is stored.
    pub(super) fn awaits_others(
        &self,
        id: &WorkloadId,
        ticket: &Ticket,
        cluster: &Cluster,
    ) -> bool {
        if destination(&ticket.standing).is_some() {
            return ticket.is_durable() && self.awaits_preemptor(ticket);
        }
        self.awaits_preemptor(ticket)
            || self.awaits_movers(ticket)
            || self.awaits_release(id, ticket, cluster)
    }

    /// A victim is not touched until the hold of its preemptor would outlast a restart.
    fn awaits_preemptor(&self, victim: &Ticket) -> bool {
        let Some(by) = victim.preemptor() else {
            return false;
        };
        let is_guest = || {
            by.parts()
                .is_some_and(|(namespace, ..)| !self.statuses.is_project(namespace))
        };
        self.tickets.get(&by).is_some_and(|preemptor| {
            preemptor.live
                && preemptor.standing.preemption.is_some()
                && preemptor.stored_standing()["preemption"].is_null()
        }) && !is_guest()
    }

    fn awaits_movers(&self, preemptor: &Ticket) -> bool {
        let mut victims = preemptor.victims().filter_map(|id| self.tickets.get(id));
        victims.any(|victim| {
            let stored = &victim.stored_standing()["hold"]["slots"][0]["node"];
            victim.live && destination(&victim.standing).is_some_and(|node| stored != node)
        })
    }

    /// A run whose move is called off keeps its stored destination while it is a stored victim.
    fn awaits_release(&self, id: &WorkloadId, mover: &Ticket, cluster: &Cluster) -> bool {
        let stored = mover.stored_standing();
        let was_moving = !stored["run"].is_null() && !stored["hold"].is_null();
        let is_to_stay = mover.standing.run.is_some() && mover.stop().is_none();
        let has_yet_to_release = |(holder, preemptor): (&WorkloadId, &Ticket)| {
            let names_it = |one: &Value| {
                [id, &self.stored_id(holder, id, cluster)]
                    .iter()
                    .any(|id| one["workload"] == id.as_str())
            };
            let stored = items(&preemptor.stored_standing()["preemption"]["victims"]);
            preemptor.live
                && stored.iter().any(names_it)
                && !preemptor.victims().any(|victim| victim == id)
        };
        was_moving
            && is_to_stay
            && stored["run"]["stop"].is_null()
            && self
                .tickets
                .iter()
                .any(|(holder, one)| has_yet_to_release((holder, one)))
    }
}
