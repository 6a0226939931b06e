//! What starts or grows may do so, and there.

use std::collections::BTreeSet;

use cede_engine::{Dimension, HoldKind, Slot};

use crate::pass::{Grant, Moment, Pass};
use crate::placement::barred;
use crate::tracked::{Tracked, wanted};
use crate::violation::{Findings, Rule};
use crate::{budget, pod_rules, quota};

pub fn check(pass: &Pass, found: &mut Findings) {
    for (index, grant) in pass.grants.iter().enumerate() {
        let moment = Moment {
            grants: index,
            ..Moment::START
        };
        if !grant.grows {
            may_have(pass, grant.work, grant.slots, found);
            run_is_as_declared(pass, grant.work, found);
        }
        may_use_nodes(pass, grant.work, grant.slots, found);
        in_one_domain(pass, grant.work, grant.work.standing.slots(), found);
        not_overbooked(pass, *grant, found);
        within_bounds(pass, *grant, moment, found);
        pod_rules::check(pass, *grant, moment, found);
    }
}

/// It is eligible, and the slots are a whole gang.
pub fn may_have(pass: &Pass, work: &Tracked, slots: &[Slot], found: &mut Findings) {
    if let Some(why) = pass
        .cluster
        .ineligible(work)
        .filter(|_| !work.spec.guest || work.run().is_some())
    {
        found.add(
            Rule::Eligible,
            work.id(),
            format!("is given room, and {why}"),
        );
    }
    let is_replacement = || {
        work.spec.replica_of.as_ref().is_some_and(|service| {
            let mut replicas = pass
                .cluster
                .in_project(&work.spec.project)
                .filter(|other| other.id().whole() == service.id);
            pass.was(work).starts > 0 || replicas.any(|replica| pass.was(replica).run.is_some())
        })
    };
    let takes_gpus = work
        .share_of(slots, &pass.cluster.nodes)
        .get(Dimension::Gpus)
        > 0;
    if takes_gpus
        && budget::is_spent(pass.cluster, &work.spec.project, pass.now)
        && !is_replacement()
    {
        found.add(
            Rule::Budget,
            work.id(),
            "is given room although its project's budget is spent",
        );
    }
    for (index, set) in work.spec.pod_sets.iter().enumerate() {
        let pods = pods_of_set(slots, index);
        if pods < u64::from(work.fewest(set)) {
            found.add(
                Rule::GangWhole,
                work.id(),
                format!("gets {pods} of the {} pods that it needs", work.fewest(set)),
            );
        }
    }
}

fn pods_of_set(slots: &[Slot], set: usize) -> u64 {
    slots
        .iter()
        .filter(|slot| slot.set == set)
        .map(|slot| u64::from(slot.pods))
        .sum()
}

fn run_is_as_declared(pass: &Pass, work: &Tracked, found: &mut Findings) {
    let (Some(run), Some(class)) = (work.run(), pass.cluster.class_of(work)) else {
        return;
    };
    if run.priority != class.value
        || run.preemptible == (work.spec.declared.preemptible == Some(false))
    {
        found.add(
            Rule::Consistent,
            work.id(),
            "starts with another priority or preemptibility than it declares",
        );
    }
}

pub fn may_use_nodes(pass: &Pass, work: &Tracked, slots: &[Slot], found: &mut Findings) {
    for (slot, shape) in work.shaped(slots) {
        let node = pass.cluster.nodes.get(&slot.node);
        if let Some(why) = node.map_or(Some("its absence"), |node| barred(pass, work, shape, node))
        {
            found.add(
                Rule::NodeRules,
                work.id(),
                format!("is placed on {}, which is ruled out by {why}", slot.node),
            );
        }
    }
}

pub fn in_one_domain(pass: &Pass, work: &Tracked, slots: &[Slot], found: &mut Findings) {
    let Some(key) = &work.spec.declared.topology else {
        return;
    };
    let nodes = slots
        .iter()
        .filter_map(|slot| pass.cluster.nodes.get(&slot.node));
    let domains: BTreeSet<_> = nodes.map(|node| node.labels.get(key)).collect();
    if domains.len() > 1 || domains.contains(&None) {
        found.add(
            Rule::Topology,
            work.id(),
            format!("is not placed in one {key} domain"),
        );
    }
}

fn not_overbooked(pass: &Pass, Grant { work, slots, .. }: Grant, found: &mut Findings) {
    for (slot, shape) in work.shaped(slots) {
        for (resource, _) in wanted(shape) {
            let takes = |other: &Tracked| other.amount_on(&other.occupied, &slot.node, resource);
            let left = pass.cluster.left(&slot.node, resource, |_| true, takes);
            if left < 0 {
                found.add(
                    Rule::Overbooked,
                    work.id(),
                    format!("overbooks {resource} on {} by {}", slot.node, -left),
                );
            }
        }
        let (pods, count) = (
            pods_of_set(work.standing.slots(), slot.set),
            work.spec.pod_sets[slot.set].count,
        );
        if pods > u64::from(count) {
            found.add(
                Rule::GangWhole,
                work.id(),
                format!("gets {pods} pods, and runs at most {count}"),
            );
        }
    }
}

fn within_bounds(pass: &Pass, grant: Grant, moment: Moment, found: &mut Findings) {
    let work = grant.work;
    let counts = |other: &Tracked| pass.has_room_at(other, moment);
    let share = if grant.grows {
        work.share
    } else {
        work.share_of(grant.slots, &pass.cluster.nodes)
    };
    // Among holds, which comes under the limit first is settled when they are given.
    let now = quota::past_limit(pass, work, share, |other| {
        counts(other) && other.run().is_some()
    });
    let stays = |other: &Tracked| counts(other) && !pass.is_going_at(other, Moment::END);
    let in_the_end =
        || quota::past_limit(pass, work, share, stays).filter(|_| pass.was(work).hold.is_none());
    if let Some(dimension) = now.or_else(in_the_end) {
        found.add(
            Rule::Limit,
            work.id(),
            format!("takes its project past limit.{dimension}"),
        );
    }
    if !work.preemptible() && !pass.cluster.may_be_on_reservation(pass.now, work) {
        let grows_later = |other: &Tracked| {
            pass.grants[moment.grants..]
                .iter()
                .any(|one| one.work.id() == other.id())
        };
        let staying = |other: &Tracked| {
            counts(other) && !pass.is_going_at(other, Moment::END) && !grows_later(other)
        };
        // What came after its hold is what borrows.
        let had_room = pass
            .was(work)
            .hold
            .as_ref()
            .is_some_and(|hold| hold.kind == HoldKind::Freeing);
        let staying = |other: &Tracked| staying(other) && !(had_room && other.preemptible());
        if !quota::usage(pass, work, share, staying).is_some_and(|usage| usage.inside_quota()) {
            found.add(
                Rule::NonPreemptible,
                work.id(),
                "is not preemptible, and borrows",
            );
        }
    }
}
