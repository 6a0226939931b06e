//! Moves each workload on from what is seen of it: adopted, running, withdrawn, ordered out.

use super::draft::{Draft, Finding};
use super::stops;
use crate::ledger::{Posting, Seat, Stay, View};
use crate::model::*;
use crate::rules::{budget, health, idle, maintenance, policy, reservations};
use crate::world::{Withdrawal, Work};

/// Pods that cede did not start make a run as they stand.
pub fn adopt(view: &View, work: &Work) -> Option<Draft> {
    let pods = &work.presence.pods;
    let since = pods.iter().map(|pod| pod.since).min()?.min(view.now);
    if work.run().is_some() {
        return None;
    }
    let are_leaving = pods.iter().all(|pod| pod.state == PodState::Leaving);
    let counted = pods
        .iter()
        .filter(|pod| are_leaving || pod.state != PodState::Leaving);
    let seat = |pod: &Pod| {
        view.find_node(&pod.node).map(|node| Seat {
            set: pod.set,
            node: node.key,
            pods: 1,
        })
    };
    let mut draft = Draft::new(view, RulingKind::Adopt);
    draft.end_preemption(view, work, Outcome::PlacedElsewhere);
    draft.begin_run(
        work,
        view.slots(&Vec::from_iter(counted.filter_map(seat))),
        since,
    );
    if are_leaving {
        let why = "its pods were terminating".into();
        draft.stop(view, work, StopCause::Withdrawn { why });
    }
    Some(draft)
}

/// The first ruling that a workload calls for by itself.
pub fn tend<'a>(view: &View<'a>, work: &'a Work) -> Option<Draft> {
    if work
        .standing
        .avoids
        .as_ref()
        .is_some_and(|avoided| view.reached(avoided.until))
    {
        return Some(Draft::edit(view, RulingKind::Note, work, |standing| {
            standing.avoids = None
        }));
    }
    let Some((run, posting)) = work.run().zip(view.posting(work.key)) else {
        return tend_waiter(view, work);
    };
    if let Some(stop) = &run.stop {
        let has_left = work.presence.pods.is_empty() && !work.presence.active;
        return has_left.then(|| stops::vacate(view, work, posting, stop));
    }
    note_running(view, work, posting)
        .or_else(|| trim_slots(view, work))
        .or_else(|| withdraw(view, work, posting))
        .or_else(|| call_off_leave(view, work, posting))
        .or_else(|| order_out(view, work, posting))
        .or_else(|| stops::see_out(view, work, posting))
}

fn tend_waiter(view: &View, work: &Work) -> Option<Draft> {
    let (standing, now) = (&work.standing, Some(view.now));
    // The wait of a workload that only its owner can resume stays at nothing.
    let is_at_nothing =
        standing.blocked_since.is_some() && standing.blocked_since == standing.waiting_since;
    if work.withdrawal.is_some() {
        Some(Draft::finding(
            view,
            RulingKind::Note,
            Finding::WithdrawalHeard(work.key),
        ))
    } else if (work.spec.suspended_by_owner || standing.parked) && !is_at_nothing {
        Some(Draft::edit(view, RulingKind::Note, work, |one| {
            (one.waiting_since, one.blocked_since) = (now, now)
        }))
    } else if standing.hold.is_none() && standing.preemption.is_some() {
        let mut draft = Draft::new(view, RulingKind::Release);
        draft.end_preemption(view, work, Outcome::RoomLost);
        Some(draft)
    } else {
        None
    }
}

fn note_running(view: &View, work: &Work, posting: &Posting) -> Option<Draft> {
    let run = work.run().filter(|run| run.started.is_none())?;
    let since = work.pods(PodState::Running).map(|pod| pod.since).min()?;
    let started = Some(since.max(run.admitted).min(view.now));
    let mut draft = Draft::edit_run(view, RulingKind::Note, work, |run| run.started = started);
    draft.end_preemption(view, work, Outcome::PreemptorRunning);
    if let Some(preemption) = &work.last_preemption() {
        let (victim, restore_cost) = (
            work.id().clone(),
            posting.weight.during(posting.clock.restore),
        );
        draft.record(
            preemption,
            Step::VictimResumed {
                victim,
                restore_cost,
            },
        );
    }
    Some(draft)
}

/// A Job that nears its completions gives up the slots that it has no pods for.
fn trim_slots(view: &View, work: &Work) -> Option<Draft> {
    let extra_of = |(set, pods): (usize, &PodSet)| {
        let slots = work.standing.slots().iter().filter(|slot| slot.set == set);
        slots
            .fold(0_u32, |sum, slot| sum.saturating_add(slot.pods))
            .saturating_sub(pods.count)
    };
    let extras = || work.spec.pod_sets.iter().enumerate().map(extra_of);
    if work.spec.fault.is_some() || extras().all(|extra| extra == 0) {
        return None;
    }
    let (mut extras, mut slots) = (Vec::from_iter(extras()), work.standing.slots().to_vec());
    for slot in slots.iter_mut().rev() {
        let Some(extra) = extras.get_mut(slot.set) else {
            continue;
        };
        let is_there = |pod: &&Pod| {
            pod.set == slot.set && pod.node == slot.node && pod.state != PodState::Leaving
        };
        let there = work.presence.pods.iter().filter(is_there).count() as u32;
        let given_up = slot.pods.saturating_sub(there).min(*extra);
        (slot.pods, *extra) = (slot.pods - given_up, *extra - given_up);
    }
    slots.retain(|slot| slot.pods > 0);
    (slots != work.standing.slots())
        .then(|| Draft::edit_run(view, RulingKind::Note, work, |run| run.slots = slots))
}

fn withdraw(view: &View, work: &Work, posting: &Posting) -> Option<Draft> {
    let told = || work.withdrawal.as_deref().cloned();
    let Withdrawal {
        nodes,
        why,
        may_save,
    } = health::withdrawal(view, work, posting).or_else(told)?;
    let kind = if may_save {
        RulingKind::Order
    } else {
        RulingKind::Stop
    };
    let mut draft = Draft::finding(view, kind, Finding::WithdrawalHeard(work.key));
    if may_save && posting.stay != Stay::Staying {
        return Some(draft);
    }
    if let Some(nodes) = nodes {
        draft.standing(work).avoids = Some(health::avoidance(view, work, nodes, why.clone()));
    }
    draft.end_preemption(view, work, Outcome::FailedToBind);
    let why = StopCause::Withdrawn { why };
    match &mut draft.standing(work).run {
        Some(run) if may_save => run.leave = Some(why),
        _ => draft.stop(view, work, why),
    }
    Some(draft)
}

/// Calls off a stop whose cause has gone before the workload has.
fn call_off_leave(view: &View, work: &Work, posting: &Posting) -> Option<Draft> {
    let why = work.run()?.leave.as_ref()?;
    let stands = match why {
        StopCause::Owner => work.spec.suspended_by_owner,
        StopCause::Withdrawn { .. } => true,
        StopCause::Preempted { cause, by, .. } => match cause {
            Cause::Idle => idle::rule_of_project(view, work).is_some_and(|rule| !rule.report_only),
            Cause::Budget => budget::must_suspend(view, work, posting).is_some(),
            Cause::Reservation => {
                reservations::still_needs(view, work, by)
                    || maintenance::against(view, work).any(|id| id == *by)
            }
            Cause::Quota | Cause::Priority => true,
        },
    };
    if stands {
        return None;
    }
    let mut draft = Draft::edit_run(view, RulingKind::Spare, work, |run| run.leave = None);
    draft.record_spared(work, why, Outcome::PreemptorGone);
    Some(draft)
}

/// For its owner, idleness, a spent budget or maintenance. This also keeps its idle timer.
fn order_out<'a>(view: &View<'a>, work: &'a Work, posting: &Posting) -> Option<Draft> {
    if work.spec.suspended_by_owner && work.run()?.leave.is_none() {
        return Some(Draft::edit_run(view, RulingKind::Order, work, |run| {
            run.leave = Some(StopCause::Owner)
        }));
    } else if posting.stay != Stay::Staying {
        return None;
    }
    if let Some(watch) = view.watch(work) {
        let (timer, notices) = idle::timer(view, work, posting, &watch.timer);
        if timer != watch.timer {
            let draft = Draft::finding(view, RulingKind::Note, Finding::Timer(work.key, timer));
            return Some(Draft { notices, ..draft });
        }
    }
    let on_behalf_of = |key| {
        let account = view.account(key);
        WorkloadId::new(&work.spec.project, account.kind.name(), &account.name)
    };
    let (by, cause) = if idle::must_stop(view, work, posting) {
        (on_behalf_of(work.account), Cause::Idle)
    } else if let Some(account) = budget::must_suspend(view, work, posting) {
        (on_behalf_of(account), Cause::Budget)
    } else if posting.stoppable && policy(view).preempts {
        (maintenance::against(view, work).next()?, Cause::Reservation)
    } else {
        return None;
    };
    Some(stops::order(view, work, posting, by, cause, true))
}
