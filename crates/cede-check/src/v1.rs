//! The check of a plan that comes without its rulings.

use cede_engine::{AccountId, Action, Meter, Plan, Span, Time};

use crate::rules::{lifecycle, starts};
use crate::state::State;
use crate::tracked::wanted;
use crate::violation::{Findings, Rule, Violation};
use crate::{Before, Checker, Standings};

impl Checker {
    /// Takes a plan as carried out, and applies the rules that need no order: the state that it
    /// leaves, overbooking, eligibility, node rules, and actions against standings.
    ///
    /// A [`Plan`] does not say in which order it was decided, so quotas, limits, held room, the
    /// order of the line, the causes of stops and the choice of victims go untested.
    /// [`Self::check_in_order`] tests those too.
    ///
    /// Nor has it tenants' meters, parts of cards or recent borrowing. Where those are in use, first
    /// give each of [`cede_engine::Engine::changed_meters`] to [`Self::observe`], as a
    /// [`cede_engine::Fact::RestoreMeter`].
    pub fn check(
        &mut self,
        now: Time,
        plan: &Plan,
        standings: &impl Standings,
    ) -> Result<(), Vec<Violation>> {
        let mut before = Before::new();
        let mut meters = Vec::new();
        for (project, meter) in &plan.meters {
            let id = AccountId::project(project);
            if self.cluster.meters.get(&id).copied().map(Meter::from) != Some(*meter) {
                meters.push((id, (*meter).into()));
            }
        }
        self.cluster.store(now, &meters, &plan.bookings);
        for id in &plan.changed {
            if let Some(standing) = standings.standing(id) {
                self.cluster.set_standing(now, id, standing, &mut before);
            }
        }
        let (state, found) = (self.cluster.at(now), &mut self.found);
        for (id, was) in &before {
            let work = &state.cluster.work[id];
            lifecycle::change_is_lawful(&state, work, was, &work.standing, &plan.timeline, found);
        }
        for action in &plan.actions {
            has_room(&state, action, found);
        }
        // A plan that leaves searches to the next asks for that one a millisecond later.
        let finished = plan.next != Some(now + Span(1));
        self.verdict(now, plan, &before, standings, finished)
    }
}

fn has_room(state: &State, action: &Action, found: &mut Findings) {
    let (Action::Start {
        workload, slots, ..
    }
    | Action::Grow { workload, slots }) = action
    else {
        return;
    };
    let Some(work) = state.cluster.work.get(workload) else {
        return;
    };
    starts::may_have(state, work, work.standing.slots(), found);
    starts::may_use_nodes(state, work, slots, found);
    for (slot, shape) in work.shaped(slots) {
        for (resource, _) in wanted(shape) {
            if state.cluster.vacant(&slot.node, resource) < 0 {
                let fault = format!("overbooks {resource} on {}", slot.node);
                found.add(Rule::Overbooked, workload, fault);
            }
        }
    }
}
