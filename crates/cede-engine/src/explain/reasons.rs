//! A waiter's reasons, in order of precedence.

use super::diagnosis::Diagnosis;
use super::{facts, queue, workloads};
use crate::cycle::State;
use crate::cycle::answer::{self, Answer, Depth, Why};
use crate::ledger::View;
use crate::model::*;
use crate::rules::room::Waiter;
use crate::rules::{headroom, order, patience, quota};
use crate::world::{Work, narrow};

/// No more than `most`. Empty for a run.
pub fn of(state: &State, view: &View, work: &Work, most: usize) -> Vec<Reason> {
    if work.run().is_some() {
        return Vec::new();
    } else if let Some(reason) = order::ineligible(view, work) {
        return vec![reason];
    } else if let Some(Hold { deadline, .. }) = work.hold(HoldKind::Freeing) {
        let (victims, deadline) = (victims(&work.standing), *deadline);
        return vec![Reason::VictimsStopping { victims, deadline }];
    }
    let (waiter, why) = (Waiter::new(view, work), why_it_waits(state, view, work));
    let bound = waiter.claim.bound.clone();
    let exhausted = bound.map(|bound| exhausted(work, bound));
    let mut reasons = Vec::new();
    if let Why::Patient(victims, waits_for) = why {
        let deadline = deadline(view, work, &waits_for);
        reasons.push(Reason::WaitingForCheaperStart {
            victims,
            waits_for,
            deadline,
        });
        reasons.extend(exhausted);
    } else {
        let diagnosis = Diagnosis::new(&waiter, &why);
        reasons.extend(diagnosis.never_fits());
        // Room is beside the point for work that can never fit.
        let wanted = if reasons.is_empty() { most } else { 0 };
        reasons.extend(exhausted);
        let more = wanted.saturating_sub(reasons.len());
        reasons.extend(diagnosis.about_room().take(more));
    }
    if reasons.is_empty() {
        reasons.push(last_resort(&waiter));
    }
    reasons.truncate(most);
    reasons
}

fn victims(standing: &Standing) -> Vec<WorkloadId> {
    let targets = standing.preemption.iter().flat_map(|one| &one.victims);
    targets.map(|target| target.workload.clone()).collect()
}

/// Its answer as things stand, with the victims that it is waiting to afford.
fn why_it_waits(state: &State, view: &View, work: &Work) -> Why {
    match answer::answer(view, work, &mut state.indexes(), Depth::Whole) {
        Answer::Wait(why, _) => why,
        // No plan has got to it yet.
        Answer::Go(draft) => match draft.standings.first().map(|(_, own)| victims(own)) {
            Some(victims) if !victims.is_empty() => Why::Patient(victims, Awaited::CheaperRoom),
            _ => Why::NoRoom,
        },
    }
}

fn exhausted(work: &Work, bound: Bound) -> Reason {
    let project = work.spec.project.clone();
    Reason::QuotaExhausted { project, bound }
}

/// There is room, so it is kept back by work of its own project that is stuck, or no plan has seen
/// it yet.
fn last_resort(waiter: &Waiter) -> Reason {
    let (usage, share) = (waiter.view.usage(waiter.work.account), waiter.claim.share);
    let total = usage.staying() + usage.going + share;
    let passed = |dimension| {
        let limit = usage.limit(dimension)?;
        (total[dimension] > limit).then(|| Bound::Limit {
            dimension,
            wanted: narrow(share[dimension]),
            limit: narrow(limit),
        })
    };
    match share.dimensions().find_map(passed) {
        Some(bound) => exhausted(waiter.work, bound),
        None => Reason::VictimsStopping {
            victims: Vec::new(),
            deadline: waiter.view.now,
        },
    }
}

/// The members of a line share what they wait for, but each has its own deadline.
pub fn deadline(view: &View, work: &Work, awaited: &Awaited) -> Time {
    match awaited {
        Awaited::Headroom { .. } => headroom::needed_until(view, work).unwrap_or(view.now),
        _ => patience::wait(view, work, quota::is_inside_quota(view, work)).deadline,
    }
}

/// For the id of a service, that of its first waiting replica, or else of its first.
pub fn explanation(state: &State, view: &View, id: &WorkloadId) -> Option<Explanation> {
    let keys = state.world.members(id);
    let mut members = keys.iter().map(|key| view.work(*key));
    let waiter = members.clone().find(|work| work.run().is_none());
    let work = waiter.or(members.next())?;
    let reasons = of(state, view, work, usize::MAX);
    Some(Explanation {
        view: workloads::view_of(view, work),
        facts: facts::of(view, work, reasons.first()),
        place_in_line: queue::position(state, view, work),
        expected: reasons.first().and_then(Reason::time),
        reasons,
    })
}
