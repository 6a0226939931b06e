//! Rulings, actions, standings and the list of changes tell one story.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{
    AccountKind, Action, HoldKind, OrderedPlan, Plan, Ruling, RulingKind, Slot, Standing, Step,
    WorkloadId,
};

use crate::state::State;
use crate::tracked::{Tracked, stop_of};
use crate::violation::{Findings, Rule};
use crate::{Before, Standings};

/// The pods that `new` has room for and `old` has not.
pub fn gained(old: &[Slot], new: &[Slot]) -> Vec<Slot> {
    let mut more: BTreeMap<(usize, &String), u32> = BTreeMap::new();
    for slot in new {
        let pods = more.entry((slot.set, &slot.node)).or_default();
        *pods = pods.saturating_add(slot.pods);
    }
    for slot in old {
        let pods = more.entry((slot.set, &slot.node)).or_default();
        *pods = pods.saturating_sub(slot.pods);
    }
    more.retain(|_, pods| *pods > 0);
    let slot = |((set, node), pods): ((usize, &String), u32)| Slot {
        set,
        node: node.clone(),
        pods,
    };
    more.into_iter().map(slot).collect()
}

/// What a new standing does to a workload. Bookkeeping does nothing.
pub fn deeds(work: &Tracked, new: &Standing) -> Vec<RulingKind> {
    let old = &work.standing;
    let mut deeds = Vec::new();
    match (&old.run, &new.run) {
        (None, None) => {}
        (None, Some(_)) if work.presence.pods.is_empty() => deeds.push(RulingKind::Start),
        (None, Some(_)) => deeds.push(RulingKind::Adopt),
        (Some(_), None) => deeds.push(RulingKind::Vacate),
        (Some(old), Some(new)) => {
            if !gained(&old.slots, &new.slots).is_empty() {
                deeds.push(RulingKind::Grow);
            }
            if new.leave.is_some() && new.leave != old.leave {
                deeds.push(RulingKind::Order);
            }
            if new.save.is_some() && new.save != old.save {
                deeds.push(RulingKind::AskToSave);
            }
            if new.stop.is_some() && old.stop.is_none() {
                deeds.push(RulingKind::Stop);
            } else if old.leave.is_some() && new.leave.is_none()
                || old.save.is_some() && new.save.is_none()
            {
                deeds.push(RulingKind::Spare);
            }
        }
    }
    match (&old.hold, &new.hold) {
        (Some(_), None) if new.run.is_none() => deeds.push(RulingKind::Release),
        (_, Some(hold)) if hold.kind == HoldKind::Starving && new.hold != old.hold => {
            deeds.push(RulingKind::Hold);
        }
        (had, Some(hold)) if hold.kind == HoldKind::Freeing && new.run.is_none() => {
            let had = had
                .as_ref()
                .filter(|had| had.kind == hold.kind)
                .map(|had| &had.slots);
            if had != Some(&hold.slots) || new.preemptions != old.preemptions {
                deeds.push(RulingKind::Take);
            }
        }
        _ => {}
    }
    deeds
}

/// A ruling does what its kind says to its first workload, and to others only what goes with that.
pub fn is_of_its_kind(state: &State, ruling: &Ruling, found: &mut Findings) {
    use RulingKind::{Book, Hold, Meter, Note, Observe, Release, Stop, Take};
    let kind = ruling.kind;
    for (index, (id, new)) in ruling.standings.iter().enumerate() {
        let Some(work) = state.cluster.work.get(id) else {
            continue;
        };
        let expected = match kind {
            Observe | Note | Book | Meter => None,
            _ if index == 0 => Some(kind),
            Take if work.run().is_some() => None,
            Take | Hold => Some(Release),
            Stop => Some(Stop),
            _ => None,
        };
        let deeds = deeds(work, new);
        if deeds != expected.as_slice() {
            let fault = format!("undergoes {deeds:?} in a ruling of kind {kind:?}");
            found.add(Rule::Consistent, id, fault);
        }
    }
    if ruling.bookings.is_empty() == (kind == Book) || ruling.meters.is_empty() == (kind == Meter) {
        let fault = format!("has a ruling of kind {kind:?} with the wrong bookings or meters");
        found.add_for_plan(Rule::Consistent, fault);
    }
}

/// The plan's meters, bookings and timeline are what its rulings add up to.
pub fn rulings_make_the_plan(ordered: &OrderedPlan, found: &mut Findings) {
    fn last<'a, T: 'a>(all: impl IntoIterator<Item = &'a (String, T)>) -> BTreeMap<&'a str, &'a T> {
        let all = all.into_iter();
        all.map(|(name, value)| (name.as_str(), value)).collect()
    }
    let (plan, rulings) = (&ordered.plan, || ordered.rulings.iter());
    let mut fault = |text: &str| found.add_for_plan(Rule::Consistent, text.into());
    if rulings().skip(1).any(|one| one.kind == RulingKind::Observe) {
        fault("observes after it has begun to rule");
    }
    // A plan has only the projects' meters, in whole cards.
    let meters = rulings().flat_map(|ruling| &ruling.meters);
    let of_projects = meters.filter(|(id, _)| id.kind == AccountKind::Project);
    let rounded = of_projects.map(|(id, meter)| (id.name.clone(), (*meter).into()));
    if last(&plan.meters) != last(&Vec::from_iter(rounded)) {
        fault("has other meters than its rulings leave");
    }
    if last(&plan.bookings) != last(rulings().flat_map(|ruling| &ruling.bookings)) {
        fault("has other bookings than its rulings leave");
    }
    // The plan may leave out a preemption that it both decides and ends.
    let entries = || rulings().flat_map(|ruling| &ruling.timeline);
    let with = |is: fn(&Step) -> bool| -> BTreeSet<_> {
        let entries = entries().filter(|entry| is(&entry.step));
        entries.map(|entry| &entry.preemption).collect()
    };
    let mut left_out = &with(|step| matches!(step, Step::Decided(_)))
        & &with(|step| matches!(step, Step::Ended { .. }));
    for entry in &plan.timeline {
        left_out.remove(&entry.preemption);
    }
    let kept = entries().filter(|entry| !left_out.contains(&entry.preemption));
    if !kept.eq(&plan.timeline) {
        fault("has another timeline than its rulings");
    }
}

pub fn changes_are_listed(
    state: &State,
    plan: &Plan,
    before: &Before,
    standings: &impl Standings,
    found: &mut Findings,
) {
    let replayed = |id: &WorkloadId| state.cluster.work.get(id).map(|work| &work.standing);
    let listed: BTreeSet<_> = plan.changed.iter().collect();
    for id in &listed {
        if replayed(id) != standings.standing(id) {
            found.add(
                Rule::Consistent,
                id,
                "has another standing than its rulings leave",
            );
        }
    }
    for (id, was) in before {
        if replayed(id) != Some(was) && !listed.contains(id) {
            found.add(
                Rule::Consistent,
                id,
                "has a ruling, and is not listed as changed",
            );
        }
    }
}

pub fn no_change_is_hidden(state: &State, standings: &impl Standings, found: &mut Findings) {
    let all = state.cluster.work.values().filter(|work| !work.is_arrival);
    let hidden = all.filter(|work| standings.standing(work.id()) != Some(&work.standing));
    if let Some(id) = hidden.map(Tracked::id).min() {
        let fault = "has a new standing that the plan does not account for";
        found.add(Rule::Consistent, id, fault);
    }
}

pub fn actions_match_standings(state: &State, plan: &Plan, before: &Before, found: &mut Findings) {
    let (mut started, mut stopped) = (BTreeSet::new(), BTreeSet::new());
    for action in &plan.actions {
        let id = action.workload();
        match action {
            Action::Start { .. } => _ = started.insert(id),
            Action::Stop { .. } => _ = stopped.insert(id),
            _ => {}
        }
        let work = state.cluster.work.get(id);
        if !work.is_some_and(|work| follows_from(action, &work.standing)) {
            let fault = format!("has no standing that calls for {action:?}");
            found.add(Rule::Consistent, id, fault);
        }
    }
    for (id, was) in before {
        let work = &state.cluster.work[id];
        let is_new = was.run.is_none() || was.starts != work.standing.starts;
        let needs_pods = !work.standing.slots().is_empty() && work.presence.pods.is_empty();
        if is_new && needs_pods && !started.contains(id) {
            found.add(Rule::Consistent, id, "has a run that no action starts");
        }
        if stop_of(&work.standing).is_some() && stop_of(was).is_none() && !stopped.contains(id) {
            found.add(Rule::Consistent, id, "is stopping, and no action stops it");
        }
    }
}

fn follows_from(action: &Action, standing: &Standing) -> bool {
    let run = standing.run.as_ref();
    match action {
        Action::Start { slots, .. } | Action::Grow { slots, .. } => {
            standing.hold.is_none()
                && !slots.is_empty()
                && gained(standing.slots(), slots).is_empty()
        }
        Action::AskToSave { deadline, .. } => run
            .and_then(|run| run.save.as_ref())
            .is_some_and(|save| save.deadline == *deadline),
        Action::Spare { .. } => run.is_some(),
        // A run that had no pods yet is vacated in the plan that stops it.
        Action::Stop { why, .. } => {
            let last = standing.last_stop.as_ref();
            stop_of(standing).is_some_and(|stop| stop.why == *why)
                || last.is_some_and(|stop| stop.why == *why)
        }
    }
}
