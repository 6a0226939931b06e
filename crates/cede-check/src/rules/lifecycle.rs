//! Stops have causes, room is kept until pods are gone, and deadlines are kept.

use cede_engine::{Checkpoint, Entry, Plan, Span, Standing, Step, StopCause, Time, WorkloadId};

use super::{moves, withdrawals};
use crate::cluster::Cluster;
use crate::cost;
use crate::state::State;
use crate::tracked::{Tracked, stop_of};
use crate::violation::{Findings, Rule};

/// What holds of any change of a standing, be it by one ruling or by a whole plan.
pub fn change_is_lawful(
    state: &State,
    work: &Tracked,
    old: &Standing,
    new: &Standing,
    timeline: &[Entry],
    found: &mut Findings,
) {
    let id = work.id();
    let run_ends = old.run.is_some() && (new.run.is_none() || new.starts != old.starts);
    if run_ends && (work.presence.active || !work.presence.pods.is_empty()) {
        found.add(
            Rule::Release,
            id,
            "loses its room while it may still have pods",
        );
    }
    let service = work.spec.replica_of.as_ref();
    let may_return = work.resumed
        || work.wait_restarted == Some(state.now)
        || work.spec.suspended_by_owner
        || service.is_some_and(|service| service.scalable);
    if old.parked && !new.parked && !may_return {
        found.add(Rule::Idle, id, "is no longer parked, and nobody resumed it");
    }
    if new.preemptions != old.preemptions
        && new.preemption.is_some()
        && new.run.is_none()
        && new.hold.is_none()
    {
        found.add(Rule::Consistent, id, "preempts, and holds no room");
    }
    if let Some(preemption) = &old.preemption {
        let goes_on = new
            .preemption
            .as_ref()
            .is_some_and(|new| new.id == preemption.id);
        let ends = |entry: &Entry| {
            entry.preemption == preemption.id && matches!(entry.step, Step::Ended { .. })
        };
        if !goes_on && !timeline.iter().any(ends) {
            let fault = format!("leaves preemption {} without an outcome", preemption.id);
            found.add(Rule::OneInFlight, id, fault);
        }
    }
}

pub fn ask_to_save(state: &State, work: &Tracked, found: &mut Findings) {
    let is_saving = |work: &&Tracked| {
        let run = work.run();
        run.is_some_and(|run| run.save.is_some() && run.stop.is_none())
    };
    let saving = state.cluster.in_flux().filter(is_saving).count();
    let why = if cost::save_time(state.cluster, work).is_none() {
        "it declares no checkpoint-time, or is to be frozen".into()
    } else if state.stays(work) {
        "nothing is to stop it".into()
    } else if saving >= state.cluster.settings.concurrent_saves.max(1) as usize {
        format!("{saving} are saving")
    } else {
        return;
    };
    found.add(
        Rule::Saves,
        work.id(),
        format!("is asked to save although {why}"),
    );
}

pub fn stop(state: &State, work: &Tracked, new: &Standing, found: &mut Findings) {
    let (Some(run), Some(stop)) = (work.run(), stop_of(new)) else {
        return;
    };
    let is_called_for = match &stop.why {
        StopCause::Owner => work.spec.suspended_by_owner,
        why if run.leave.as_ref() == Some(why) => true,
        why if why.is_move() => moves::is_called_for(state, work, why),
        StopCause::Withdrawn { .. } => return withdrawals::stop(state, work, found),
        StopCause::Preempted { by, cause, .. } => {
            let chosen = state
                .cluster
                .chosen_by(work)
                .filter(|_| work.destination().is_none());
            chosen.is_some_and(|(preemptor, target)| preemptor.id() == by && target.cause == *cause)
        }
    };
    if stop.why.is_move() && moves::would_lose_too_much(state, work) {
        let fault = "is moved unsaved, and loses more than moveMaxLoss";
        found.add(Rule::Saves, work.id(), fault);
    }
    if !is_called_for {
        let fault = format!("is stopped with no order or preemption: {:?}", stop.why);
        found.add(Rule::Victim, work.id(), fault);
    }
    if let Some(request) = &run.save
        && state.now < request.deadline
        && cost::last_checkpoint(state, work) < Some(request.asked)
    {
        let fault = format!(
            "is stopped unsaved before its deadline of {}",
            request.deadline
        );
        found.add(Rule::Saves, work.id(), fault);
    }
}

pub fn deadlines(state: &State, plan: &Plan, found: &mut Findings) {
    let now = state.now;
    if let Some(next) = plan.next
        && next <= now
    {
        let fault = format!("asks to run next at {next}, which is not after {now}");
        found.add_for_plan(Rule::Next, fault);
    }
    for entry in plan.timeline.iter().filter(|entry| entry.at > now) {
        let fault = format!("records {:?} in the future", entry.step);
        found.add_for_plan(Rule::Consistent, fault);
    }
    for work in state.cluster.in_flux() {
        let deadline = match (work.run(), &work.standing.hold) {
            (Some(run), _) if run.stop.is_none() => run.save.as_ref().map(|save| save.deadline),
            (_, hold) => hold.as_ref().map(|hold| hold.deadline),
        };
        if let Some(deadline) = deadline
            && plan.next.unwrap_or(Time(i64::MAX)) > deadline
        {
            let fault = format!("has a deadline at {deadline} that no plan is due for");
            found.add(Rule::Next, work.id(), fault);
        }
    }
}

/// A plan that leaves searches to the next asks for that one at once.
pub fn backlog_goes_on(now: Time, plan: &Plan, found: &mut Findings) {
    if plan.next.is_none_or(|next| next > now + Span(1)) {
        let fault = "leaves searches to the next, and does not ask for that at once";
        found.add_for_plan(Rule::Next, fault.into());
    }
}

pub fn accepted_checkpoint(
    cluster: &Cluster,
    now: Time,
    id: &WorkloadId,
    report: &Checkpoint,
    found: &mut Findings,
) {
    let work = cluster.work.get(id);
    let required = work
        .and_then(|work| cluster.projects.get(&work.spec.project))
        .map(|p| &p.required_contents);
    let fault = if work.is_none_or(|work| work.run().is_none() && work.presence.pods.is_empty()) {
        "while it does not run"
    } else if report.at > now {
        "from the future"
    } else if !report.finished {
        "that did not finish"
    } else if required
        .into_iter()
        .flatten()
        .any(|part| !report.contents.contains(part))
    {
        "without the required contents"
    } else {
        return;
    };
    found.add(
        Rule::Checkpoint,
        id,
        format!("had a checkpoint accepted {fault}"),
    );
}
