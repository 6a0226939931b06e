//! A run is withdrawn, and a stop taken back, when a driver's word or its nodes call for that, and
//! only then.

use cede_engine::{PodState, Run, Standing};

use crate::health;
use crate::state::State;
use crate::told::Told;
use crate::tracked::{Tracked, stop_of};
use crate::violation::{Findings, Rule};

fn was_told(state: &State, work: &Tracked, what: impl FnOnce(&Told) -> bool) -> bool {
    state.cluster.told.get(work.id()).is_some_and(what)
}

/// Why the run may not stay where it is.
fn cannot_go_on(state: &State, work: &Tracked) -> Option<String> {
    if was_told(state, work, |told| told.must_withdraw) {
        return Some("stays although its driver says that it cannot go on".into());
    }
    work.standing.slots().iter().find_map(|slot| {
        let name = &slot.node;
        if !state.cluster.nodes.contains_key(name) {
            Some(format!("stays on {name}, which is gone"))
        } else if health::is_lost(state.cluster, name, state.now) {
            Some(format!("stays on {name}, which is lost"))
        } else if health::holds_a_failed_card(state.cluster, work, name) {
            Some(format!("stays on a failed card of {name}"))
        } else {
            None
        }
    })
}

fn fails_to_start(state: &State, work: &Tracked) -> bool {
    let is_late = |since| state.now >= since + state.cluster.settings.bind_deadline;
    let pods = &work.presence.pods;
    let is_unstarted = |run: &Run| run.started.is_none() && is_late(run.admitted);
    if pods.is_empty() {
        return work.spec.fault.is_some() || work.run().is_some_and(is_unstarted);
    }
    pods.iter()
        .any(|pod| pod.state == PodState::Pinned && is_late(pod.since))
}

/// A stop that waits for no save.
pub fn stop(state: &State, work: &Tracked, found: &mut Findings) {
    let mut nodes = work.occupied.iter().map(|slot| &slot.node);
    if cannot_go_on(state, work).is_none()
        && !nodes.any(|node| health::holds_a_failed_card(state.cluster, work, node))
        && !fails_to_start(state, work)
        && !was_told(state, work, |told| told.may_withdraw)
    {
        found.add(Rule::Health, work.id(), "is withdrawn, and could go on");
    }
}

/// An order to save and leave.
pub fn order(state: &State, work: &Tracked, found: &mut Findings) {
    if !was_told(state, work, |told| told.is_drained) {
        let fault = "is to leave its node, which nobody drains";
        found.add(Rule::Health, work.id(), fault);
    }
}

/// A run that was stopping goes on only if its stop was refused.
pub fn stop_stands(state: &State, work: &Tracked, new: &Standing, found: &mut Findings) {
    if let Some(stop) = stop_of(&work.standing)
        && new.run.as_ref().is_some_and(|run| run.stop.is_none())
        && !was_told(state, work, |told| told.refused.as_ref() == Some(stop))
    {
        let fault = "has its stop taken back, which no budget has refused past its deadline";
        found.add(Rule::Protection, work.id(), fault);
    }
}

pub fn none_is_missed(state: &State, work: &Tracked, found: &mut Findings) {
    if let Some(stop) = stop_of(&work.standing)
        && was_told(state, work, |told| told.refused.as_ref() == Some(stop))
    {
        let fault = "is still to stop, which a budget has refused past its deadline";
        found.add(Rule::Protection, work.id(), fault);
    }
    if !work.standing.slots().is_empty()
        && let Some(fault) = cannot_go_on(state, work)
    {
        found.add(Rule::Health, work.id(), fault);
    }
}
