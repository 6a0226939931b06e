//! Nobody waits who need not, and nobody is passed unfairly.

use std::cell::LazyCell;

use cede_engine::{HoldKind, Slot, VictimRule, listed};

use crate::cost;
use crate::place::{Footing, Place};
use crate::placement::{Room, When, roomy_nodes, smallest_pod};
use crate::state::State;
use crate::tiers::plain_candidates;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};
use crate::waiter::Waiter;

fn nodes_of(slots: &[Slot]) -> String {
    listed(&slots.iter().map(|slot| &slot.node).collect::<Vec<_>>())
}

/// Where a waiter could plainly start now.
fn room_for<'a>(state: &State<'a>, waiter: Waiter<'a>) -> Option<Vec<Slot>> {
    let waiter = Some(waiter.wary()).filter(|one| one.needs_only_room(state))?;
    Room::new(state, &waiter, When::Now).plain_fit()
}

/// Work that takes several kinds of card starts on those with the best footing that have room.
pub fn has_no_better_room(state: &State, work: &Tracked, footing: Footing, found: &mut Findings) {
    if !state.cluster.cards_matter_to(work) {
        return;
    }
    let mut better = Waiter::all(state, work);
    better.retain(|one| one.footing() < footing);
    let mut better = better.iter().map(Waiter::on_cards_inside_quota);
    if let Some(slots) = better.find_map(|one| room_for(state, one)) {
        let fault = format!("borrows more than it would on {}", nodes_of(&slots));
        found.add(Rule::Order, work.id(), fault);
    }
}

pub fn nobody_has_room(state: &State, found: &mut Findings) {
    for work in state.cluster.waiters() {
        if roomy_nodes(state, work).next().is_none() {
            continue;
        }
        let mut all = Waiter::all(state, work).into_iter();
        if let Some(slots) = all.find_map(|waiter| room_for(state, waiter)) {
            let fault = format!("waits, and has room on {}", nodes_of(&slots));
            found.add(Rule::LeftWaiting, work.id(), fault);
        }
    }
}

/// No waiter ahead of `place` could start on the nodes that `taker` is given. Growth has no place,
/// and comes after every waiter.
pub fn nobody_is_passed(
    state: &State,
    taker: &Tracked,
    place: Option<Place>,
    slots: &[Slot],
    found: &mut Findings,
) {
    let vacant = |slot: &Slot| state.cluster.vacant_gpus.get(&slot.node).copied();
    let most_vacant = slots.iter().filter_map(vacant).max().unwrap_or(0);
    for work in state.cluster.waiters() {
        if smallest_pod(work) > most_vacant || work.id() == taker.id() {
            continue;
        }
        let all = Waiter::all(state, work);
        if place.is_some_and(|own| !all[0].place(state).is_ahead_of(&own, state)) {
            continue;
        }
        // Rules between pods treat two workloads alike whose pods are the same.
        let asks_the_same = place.is_some()
            && work.spec.pod_sets == taker.spec.pod_sets
            && work.spec.declared.min_members == taker.spec.declared.min_members
            && work.spec.declared.topology == taker.spec.declared.topology
            && taker.hold(HoldKind::Freeing).is_none()
            && work.hold(HoldKind::Freeing).is_none();
        let has_room = |waiter: Waiter| {
            let room = Room::new(state, &waiter, When::Now);
            waiter.needs_only_room(state)
                && (asks_the_same && room.holds(slots) || room.plain_fit().is_some())
        };
        if all.into_iter().map(Waiter::wary).any(has_room) {
            let fault = format!(
                "has room, and is passed by {} on {}",
                taker.id(),
                nodes_of(slots)
            );
            found.add(Rule::Order, work.id(), fault);
        }
    }
}

/// Cost delays a stop and never prevents it.
pub fn max_waits(state: &State, found: &mut Findings) {
    for (work, victims) in overdue_with_victims(state, None) {
        let fault = format!(
            "has waited {}, and could stop {victims}",
            state.waited(work)
        );
        found.add(Rule::MaxWait, work.id(), fault);
    }
}

/// No waiter ahead of `taker` is past its max wait with victims to take.
pub fn nobody_overdue_is_passed(state: &State, taker: &Place, found: &mut Findings) {
    for (work, victims) in overdue_with_victims(state, Some(*taker)) {
        let fault = format!("could stop {victims}, and is passed by {}", taker.work.id());
        found.add(Rule::Order, work.id(), fault);
    }
}

/// The waiters that are past their max wait and plainly could take victims, each with their names.
fn overdue_with_victims<'a>(
    state: &'a State<'a>,
    ahead_of: Option<Place<'a>>,
) -> Vec<(&'a Tracked, String)> {
    let mut overdue = Vec::new();
    if state.cluster.settings.victims != VictimRule::LeastCost {
        return overdue;
    }
    let candidates = LazyCell::new(|| plain_candidates(state));
    for work in state.cluster.waiters() {
        let soonest = cost::patience(state.cluster, work, true).max_wait;
        if state.waited(work) < soonest || work.hold(HoldKind::Freeing).is_some() {
            continue;
        }
        let all = Waiter::all(state, work);
        if ahead_of.is_some_and(|its| !all[0].place(state).is_ahead_of(&its, state)) {
            continue;
        }
        let victims_of = |waiter: &Waiter<'a>| {
            if !waiter.is_overdue(state) || waiter.disarmed(state).is_some() {
                return None;
            }
            // Most that wait so long are borrowers of the lowest priority, so this saves most of the
            // time.
            let may_stop_any = waiter.is_entitled(state.cluster)
                || state.cluster.runs_below(state.cluster.priority(work));
            let candidates = if may_stop_any { &candidates[..] } else { &[] };
            let victims = waiter.plain_victims(state, candidates, None);
            victims.filter(|_| waiter.needs_only_room(state))
        };
        if let Some(victims) = all.iter().find_map(victims_of) {
            let victims: Vec<_> = victims.into_iter().map(Tracked::id).collect();
            overdue.push((work, listed(&victims)));
        }
    }
    overdue
}
