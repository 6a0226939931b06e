//! What starts or grows may do so, and there.

use std::collections::BTreeSet;

use cede_engine::{HoldKind, Slot, Standing};

use super::{records, waiting};
use crate::placement::{Room, When, barred};
use crate::state::State;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};
use crate::waiter::{Waiter, has_room};
use crate::{budget, pod_rules};

pub fn start(state: &State, work: &Tracked, new: &Standing, found: &mut Findings) {
    let slots = new.slots();
    may_be_given(state, work, slots, found);
    pod_rules::check(state, work, slots, found);
    if work.spec.guest {
        found.add(Rule::Eligible, work.id(), "is not cede's to start");
    }
    if let (Some(run), Some(class)) = (&new.run, state.cluster.class_of(work))
        && (run.priority, run.preemptible) != (class.value, work.preemptible())
    {
        let fault = "starts with another priority or preemptibility than it declares";
        found.add(Rule::Consistent, work.id(), fault);
    }
    let asking = Waiter::asking(state, work, slots);
    is_inside_if_it_must_be(&asking, found);
    let freed = work.hold(HoldKind::Freeing).map(|hold| &hold.slots[..]);
    if freed == Some(slots) {
        // A holder passes nobody, and does not wait for others who hold room beside it.
        let mut lacks = Room::new(state, &asking, When::Now).lacks(slots);
        lacks.retain(|(rule, ..)| *rule == Rule::Overbooked);
        lacks.extend(Room::new(state, &asking, When::Later).lacks(slots));
        report_lacks(work, lacks, found);
        return report_limit(work, asking.past_limit_beside_runs(state), found);
    }
    let limit = asking.past_limit(state, |other| has_room(state.stay(other)));
    report_limit(work, limit, found);
    let ways = Waiter::given(state, work, slots);
    let place = ways[0].place(state);
    let footings = ways.iter().chain([&asking]).map(Waiter::footing);
    waiting::has_no_better_room(state, work, footings.min().unwrap_or_default(), found);
    found.unless_any_passes(ways, |waiter, found| {
        has_headroom(state, &waiter, found);
        let lacks = Room::new(state, &waiter, When::Now).lacks(slots);
        report_lacks(work, lacks, found);
    });
    waiting::nobody_is_passed(state, work, Some(place), slots, found);
}

pub fn grow(state: &State, work: &Tracked, new: &Standing, found: &mut Findings) {
    let slots = records::gained(work.standing.slots(), new.slots());
    may_have(state, work, new.slots(), found);
    may_use_nodes(state, work, &slots, found);
    has_budget(state, work, &slots, found);
    pod_rules::check(state, work, &slots, found);
    if !state.stays(work) {
        found.add(Rule::Eligible, work.id(), "grows on its way out");
    }
    let mut asking = Waiter::asking(state, work, &slots);
    asking.yields = true;
    is_inside_if_it_must_be(&asking, found);
    report_lacks(
        work,
        Room::new(state, &asking, When::Now).lacks(&slots),
        found,
    );
    let limit = asking.past_limit(state, |other| has_room(state.stay(other)));
    report_limit(work, limit, found);
    waiting::nobody_is_passed(state, work, None, &slots, found);
}

/// What holds of any room that a waiter is given, to start in or to hold.
pub fn may_be_given(state: &State, work: &Tracked, slots: &[Slot], found: &mut Findings) {
    may_have(state, work, slots, found);
    may_use_nodes(state, work, slots, found);
    has_budget(state, work, slots, found);
}

pub fn report_lacks(work: &Tracked, lacks: Vec<(Rule, &str, &str)>, found: &mut Findings) {
    for (rule, node, resource) in lacks {
        let whose = match rule {
            Rule::HeldRoom => "is held for another",
            Rule::Reservation => "is reserved for others",
            _ => "is not free",
        };
        let fault = format!("takes {resource} on {node} that {whose}");
        found.add(rule, work.id(), fault);
    }
}

pub fn report_limit(work: &Tracked, passed: Option<String>, found: &mut Findings) {
    if let Some(passed) = passed {
        let fault = format!("takes {passed}");
        found.add(Rule::Limit, work.id(), fault);
    }
}

pub fn is_inside_if_it_must_be(waiter: &Waiter, found: &mut Findings) {
    if waiter.borrows_and_may_not() {
        let fault = "is not preemptible, and borrows";
        found.add(Rule::NonPreemptible, waiter.work.id(), fault);
    }
}

pub fn has_headroom(state: &State, waiter: &Waiter, found: &mut Findings) {
    if waiter.lacks_headroom(state) {
        let fault = "cannot save, and borrows again without headroom";
        found.add(Rule::Eligible, waiter.work.id(), fault);
    }
}

/// The workload is eligible, and the slots are a whole gang in one domain.
pub fn may_have(state: &State, work: &Tracked, slots: &[Slot], found: &mut Findings) {
    if !work.spec.guest
        && let Some(why) = state.cluster.ineligible(work)
    {
        found.add(
            Rule::Eligible,
            work.id(),
            format!("is given room, and {why}"),
        );
    }
    for (index, set) in work.spec.pod_sets.iter().enumerate() {
        let of_set = slots.iter().filter(|slot| slot.set == index);
        let pods: u64 = of_set.map(|slot| u64::from(slot.pods)).sum();
        let (least, most) = (work.fewest(set), set.count);
        if pods < least.into() || pods > most.into() {
            let fault = format!("gets {pods} pods, and runs with {least} to {most}");
            found.add(Rule::GangWhole, work.id(), fault);
        }
    }
    if let Some(key) = &work.spec.declared.topology {
        let nodes = slots
            .iter()
            .filter_map(|slot| state.cluster.nodes.get(&slot.node));
        let domains: BTreeSet<_> = nodes.map(|node| node.labels.get(key)).collect();
        if domains.len() > 1 || domains.contains(&None) {
            let fault = format!("is not placed in one {key} domain");
            found.add(Rule::Topology, work.id(), fault);
        }
    }
}

pub fn may_use_nodes(state: &State, work: &Tracked, slots: &[Slot], found: &mut Findings) {
    for (slot, shape) in work.shaped(slots) {
        let node = state.cluster.nodes.get(&slot.node);
        if let Some(why) = node.map_or(Some("its absence"), |node| barred(state, work, shape, node))
        {
            let fault = format!("is placed on {}, which is ruled out by {why}", slot.node);
            found.add(Rule::NodeRules, work.id(), fault);
        }
        if let Some(maintenance) = state.kept_off(work, &slot.node) {
            let fault = format!("is placed on a node of maintenance {}", maintenance.name);
            found.add(Rule::Reservation, work.id(), fault);
        }
    }
}

/// A spent budget gives GPUs only to a service's replacement pods.
fn has_budget(state: &State, work: &Tracked, slots: &[Slot], found: &mut Findings) {
    let (cluster, project) = (state.cluster, &work.spec.project);
    if work.load_of(slots, cluster).gpus() == 0 || !budget::is_spent(cluster, project, state.now) {
        return;
    }
    let is_staying_sibling =
        |other: &Tracked| other.is_sibling_of(work) && state.stay(other).counts();
    let is_replacement = work.spec.replica_of.is_some()
        && (work.standing.starts > 0 || cluster.in_project(project).any(is_staying_sibling));
    if !is_replacement || budget::suspends(cluster, project, state.now) {
        let fault = "is given room although a budget of its accounts is spent";
        found.add(Rule::Budget, work.id(), fault);
    }
}
