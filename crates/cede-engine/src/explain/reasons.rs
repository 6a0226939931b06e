//! A waiter's reasons, in order of precedence.

use super::diagnosis::Diagnosis;
use super::{barriers, facts, queue, windows, workloads};
use crate::cycle::State;
use crate::cycle::answer::{self, Answer, Depth, Why};
use crate::ledger::View;
use crate::model::*;
use crate::rules::claims::{self, Barrier, Claim};
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::victims::Rights;
use crate::rules::{headroom, limits, order, patience, reservations};
use crate::search;
use crate::world::Work;

/// No more than `most`. Empty for a run.
pub fn of(state: &State, view: &View, work: &Work, most: usize) -> Vec<ReasonV2> {
    let reasons = in_order(state, view, work, most).into_iter();
    reasons.map(|reason| for_its_driver(view, reason)).collect()
}

fn for_its_driver(view: &View, mut reason: ReasonV2) -> ReasonV2 {
    if view.is_one_machine() {
        let lacks_gpus = matches!(&reason.reason, Reason::ClusterFull { resource: Some(name), .. } if is_gpu(name));
        let outside = view.nodes().flat_map(reservations::staying_outside);
        let cards = if lacks_gpus { outside.count() } else { 0 };
        reason.on_machine = Some(OnMachine {
            cards_in_outside_use: u32::try_from(cards).unwrap_or(u32::MAX),
        });
    }
    reason
}

fn in_order(state: &State, view: &View, work: &Work, most: usize) -> Vec<ReasonV2> {
    if work.run().is_some() {
        return Vec::new();
    } else if let Some(reason) = order::ineligible(view, work) {
        return vec![out_of_line(work, reason)];
    } else if let Some(Hold { deadline, .. }) = work.hold(HoldKind::Freeing) {
        let (victims, deadline) = (victims(&work.standing), *deadline);
        return vec![Reason::VictimsStopping { victims, deadline }.into()];
    }
    let claims = order::with_rights(view, work, claims::all(view, work));
    let why = why_it_waits(state, view, work, &claims);
    let (waiter, barrier) =
        on_all_open_cards(view, work, claims.into_iter().map(|(claim, _)| claim));
    let exhausted = barrier.map(|barrier| barriers::reason(view, barrier));
    let mut reasons = Vec::new();
    if let Why::Patient(victims, waits_for) = why {
        let deadline = deadline(view, work, &waits_for);
        reasons.push(
            Reason::WaitingForCheaperStart {
                victims,
                waits_for,
                deadline,
            }
            .into(),
        );
        reasons.extend(exhausted);
    } else {
        let diagnosis = Diagnosis::new(&waiter, &why);
        reasons.extend(diagnosis.never_fits().map(ReasonV2::from));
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

/// A suspension gains what only the driver knows: the terms or the user behind it.
fn out_of_line(work: &Work, reason: Reason) -> ReasonV2 {
    let mut shown = ReasonV2::from(reason);
    if shown.reason == Reason::SuspendedByOwner {
        shown.deferral.clone_from(&work.ways.deferral);
        let suspension = (work.ways.suspension.as_ref()).filter(|_| work.is_suspended_by_user());
        shown.suspended_by = suspension.map(|one| one.user.as_str().into());
    }
    shown
}

/// Why a waiter could not start however long it waited, even once it is no longer suspended.
pub fn lasting(view: &View, work: &Work) -> Option<ReasonV2> {
    if work.run().is_some() {
        return None;
    } else if let Some(reason) = order::refusal(view, work) {
        return Some(reason.into());
    }
    let claims = claims::all(view, work);
    let passed = claims
        .iter()
        .map(|claim| claims::barrier_when_alone(view, work, claim));
    let passed: Option<Vec<_>> = passed.collect();
    let (waiter, _) = on_all_open_cards(view, work, claims.into_iter());
    let diagnosis = Diagnosis::new(&waiter, &Why::NoRoom);
    let misfit = diagnosis.never_fits().or_else(|| diagnosis.lacks_cards());
    misfit
        .map(|misfit| for_its_driver(view, misfit.into()))
        .or_else(|| Some(barriers::reason(view, *passed?.first()?)))
}

fn victims(standing: &Standing) -> Vec<WorkloadId> {
    let targets = standing.preemption.iter().flat_map(|one| &one.victims);
    targets.map(|target| target.workload.clone()).collect()
}

/// Its answer as things stand, with the victims that it is waiting to afford.
fn why_it_waits(state: &State, view: &View, work: &Work, claims: &[(Claim, Rights)]) -> Why {
    match answer::answer(view, work, claims, &mut state.indexes(), Depth::Whole) {
        Answer::Wait(why, _) => why,
        // No plan has got to it yet.
        Answer::Go(draft) => match draft.standings.first().map(|(_, own)| victims(own)) {
            Some(victims) if !victims.is_empty() => Why::Patient(victims, Awaited::CheaperRoom),
            _ => Why::NoRoom,
        },
    }
}

/// The waiter with its best claim, on the cards of all those that nothing keeps back. With what
/// keeps back the best, or else one under which it would find room now.
fn on_all_open_cards<'a>(
    view: &'a View<'a>,
    work: &'a Work,
    claims: impl Iterator<Item = Claim>,
) -> (Waiter<'a>, Option<Barrier>) {
    let mut all = Vec::from_iter(claims.map(|claim| Waiter::claiming(view, work, claim)));
    let mut best = all.remove(0);
    let mut barrier = best.claim.bound;
    for other in all {
        let Claim { bound, outfits, .. } = &other.claim;
        if bound.is_some() == best.claim.bound.is_some() {
            best.claim.outfits = best.claim.outfits.with(outfits);
        } else if barrier.is_none() && search::place(&other, &Outlook::at(Horizon::Now)).is_some() {
            barrier = *bound;
        }
    }
    (best, barrier)
}

/// There is room, so it is kept back by work under its limits that is stuck, or no plan has seen
/// it yet.
fn last_resort(waiter: &Waiter) -> ReasonV2 {
    let view = waiter.view;
    let passed = limits::first_passed(view, waiter.claim.charge(), |usage| {
        usage.staying() + usage.going
    });
    let (victims, deadline) = (Vec::new(), view.now);
    match passed {
        Some(barrier) => barriers::reason(view, barrier),
        None => Reason::VictimsStopping { victims, deadline }.into(),
    }
}

/// The members of a crowd share what they wait for, but each has its own deadline.
pub fn deadline(view: &View, work: &Work, awaited: &Awaited) -> Time {
    match awaited {
        Awaited::Headroom { .. } => headroom::needed_until(view, work).unwrap_or(view.now),
        _ => patience::wait(view, work, claims::is_entitled(view, work)).deadline,
    }
}

pub fn shown_to(view: &View, reason: &ReasonV2, audience: Audience) -> ReasonV2 {
    let mut shown = reason.clone();
    let sees_reservation = |name: &str| windows::is_seen(view, name, audience);
    audience.hide_in_reason(&mut shown.reason, sees_reservation);
    if let Some(Deferral::Dependencies { jobs }) = shown.deferral.as_deref_mut() {
        *jobs = audience.workloads(&*jobs);
    }
    shown
}

/// For the id of a service, that of its first waiting replica, or else of its first.
pub fn explanation(
    state: &State,
    view: &View,
    id: &WorkloadId,
    audience: Audience,
) -> Option<ExplanationV2> {
    let keys = state.world.members(id);
    let mut members = keys.iter().map(|key| view.work(*key));
    let waiter = members.clone().find(|work| work.run().is_none());
    let work = waiter.or(members.next())?;
    let reasons = of(state, view, work, usize::MAX);
    Some(ExplanationV2 {
        view: workloads::view_of(view, work),
        facts: facts::of(view, work, reasons.first().map(|one| &one.reason), audience),
        place_in_line: queue::position(state, view, work),
        expected: reasons.first().and_then(|reason| reason.time()),
        reasons: Vec::from_iter(reasons.iter().map(|one| shown_to(view, one, audience))),
    })
}
