//! The rules of `docs/policy.md`, each a pure function of a [`crate::ledger::View`].
//!
//! Nothing here writes or caches. A rule that depends on the time asks `view.reached(deadline)`.

pub mod allowance;
mod ascent;
pub mod booking;
pub mod budget;
pub mod candidates;
pub mod charges;
pub mod checkpoints;
pub mod claims;
pub mod cost;
pub mod fair_share;
pub mod headroom;
pub mod health;
pub mod holds;
pub mod idle;
pub mod limits;
pub mod maintenance;
pub mod moves;
pub mod order;
pub mod packing;
pub mod patience;
pub mod pod_rules;
pub mod posting;
mod precedence;
pub mod protections;
pub mod quota;
pub mod reservations;
pub mod room;
pub mod turns;
pub mod victims;

use crate::ledger::View;
use crate::model::VictimRule;

/// What the choice of a [`VictimRule`] turns on and off.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Anything at all may be stopped.
    pub preempts: bool,
    /// Waiters weigh what they would destroy, and work that cannot save keeps headroom.
    pub patient: bool,
    /// Protections hold, and victims are asked to save.
    pub protects: bool,
    /// Victims go by priority and latest start, and not by tier and cost.
    pub newest_first: bool,
}

pub fn policy(view: &View) -> Policy {
    let rule = view.settings.victims;
    Policy {
        preempts: rule != VictimRule::Nobody,
        patient: rule == VictimRule::LeastCost,
        protects: rule == VictimRule::LeastCost,
        newest_first: rule == VictimRule::NewestFirst,
    }
}
