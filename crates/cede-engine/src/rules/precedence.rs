//! What a ResourceQuota has left goes first to admitted work, and then by priority and age.
//!
//! Unlike a place in line, this does not depend on a project's usage: a waiter that gets nothing
//! has a fault, and so no claim.

use std::cmp::Reverse;

use crate::model::*;

impl Precedence {
    /// From what a plan has left. `reason` is the workload's main one, if it waits.
    pub fn of(standing: &Standing, reason: Option<&Reason>, priority: Option<i32>) -> Self {
        let hold = standing.hold.as_ref();
        let freeing = hold.filter(|hold| hold.kind == HoldKind::Freeing);
        let admitted = standing.run.as_ref().map(|run| run.admitted);
        let lacks_more_than_room = matches!(
            reason,
            Some(
                Reason::Parked { .. }
                    | Reason::NoProject { .. }
                    | Reason::PriorityNotAllowed { .. }
                    | Reason::NeverFits { .. }
                    | Reason::QuotaExhausted { .. }
                    | Reason::StartFailed { .. }
            )
        );
        let (stage, takes_a_share) = match (admitted.or(freeing.map(|one| one.deadline)), priority)
        {
            (Some(since), _) => (Stage::Admitted(since), true),
            (None, Some(priority)) => (Stage::Waiting(Reverse(priority)), !lacks_more_than_room),
            (None, None) => (Stage::Unknown, false),
        };
        Self {
            stage,
            takes_a_share,
            ..Self::default()
        }
    }

    /// Completes it with the workload as a driver now sees it, which the engine cannot hear until
    /// its share is known. `is_blocked` says that it has a fault whatever its share.
    pub fn as_seen(mut self, workload: &Workload, presence: &Presence, is_blocked: bool) -> Self {
        self.submitted = (workload.submitted, workload.sequence);
        if presence.pods.is_empty() {
            self.takes_a_share &= !is_blocked && !workload.suspended_by_owner;
        } else {
            (self.stage, self.takes_a_share) = (Stage::Admitted(Time::default()), true);
        }
        self
    }
}
