//! Actions agree with standings, stops have causes, and deadlines are kept.

use cede_engine::{Action, Checkpoint, Outcome, Standing, Step, StopCause, Time, WorkloadId};

use crate::Standings;
use crate::cluster::Cluster;
use crate::pass::Pass;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};

pub fn check(pass: &Pass, found: &mut Findings) {
    for action in &pass.plan.actions {
        match pass.cluster.work.get(action.workload()) {
            Some(work) if follows_from(action, &work.standing) => {
                stop_has_cause(pass, work, action, found)
            }
            _ => found.add(
                Rule::Consistent,
                action.workload(),
                format!("has no standing that calls for {action:?}"),
            ),
        }
    }
    for (id, was) in pass.before {
        change_is_acted_on(pass, &pass.cluster.work[id], was, found);
    }
    for (victim, preemptors) in &pass.targets {
        let stopping = pass.cluster.work[*victim]
            .run()
            .is_some_and(|run| run.stop.is_some());
        if preemptors.len() > 1 && !stopping {
            found.add(
                Rule::OneInFlight,
                victim,
                "is the victim of two preemptions",
            );
        }
    }
    saves_are_bounded(pass, found);
    deadlines(pass, found);
}

fn follows_from(action: &Action, standing: &Standing) -> bool {
    let run = standing.run.as_ref();
    match action {
        Action::Start { slots, .. } | Action::Grow { slots, .. } => {
            let has = |slot: &cede_engine::Slot| {
                let same = standing
                    .slots()
                    .iter()
                    .filter(|own| own.set == slot.set && own.node == slot.node);
                same.map(|own| u64::from(own.pods)).sum::<u64>() >= u64::from(slot.pods)
            };
            standing.hold.is_none() && !slots.is_empty() && slots.iter().all(has)
        }
        Action::AskToSave { deadline, .. } => run
            .and_then(|run| run.save.as_ref())
            .is_some_and(|s| s.deadline == *deadline),
        Action::Spare { .. } => run.is_some(),
        // One that had no pods yet is released in the plan that stops it.
        Action::Stop { why, .. } => {
            run.and_then(|run| run.stop.as_ref())
                .is_some_and(|stop| stop.why == *why)
                || standing
                    .last_stop
                    .as_ref()
                    .is_some_and(|stop| stop.why == *why)
        }
    }
}

fn stop_has_cause(pass: &Pass, work: &Tracked, action: &Action, found: &mut Findings) {
    let Action::Stop {
        why: StopCause::Preempted { by, preemption, .. },
        ..
    } = action
    else {
        return;
    };
    let chosen_now = pass.decisions.iter().any(|(id, decision)| {
        *id == preemption
            && decision
                .victims
                .iter()
                .any(|victim| victim.workload == *work.id())
    });
    let preemptors = pass.targets.get(work.id());
    let ordered = pass
        .was(work)
        .run
        .as_ref()
        .is_some_and(|run| run.leave.is_some());
    if work.run().is_some()
        && !chosen_now
        && !ordered
        && pass.outcome(preemption) != Some(Outcome::Outranked)
        && !preemptors.is_some_and(|all| all.iter().any(|one| one.id() == by))
    {
        found.add(
            Rule::Victim,
            work.id(),
            format!("is stopped for {by}, which has no preemption of it in flight"),
        );
    }
    if let Some(request) = pass
        .was(work)
        .run
        .as_ref()
        .and_then(|run| run.save.as_ref())
    {
        let answered = work
            .reported
            .max(work.spec.declared.last_checkpoint)
            .is_some_and(|at| at >= request.asked);
        if !answered && pass.now < request.deadline {
            found.add(
                Rule::Saves,
                work.id(),
                format!(
                    "is stopped unsaved before its deadline of {}",
                    request.deadline
                ),
            );
        }
    }
}

fn change_is_acted_on(pass: &Pass, work: &Tracked, was: &Standing, found: &mut Findings) {
    let id = work.id();
    let has_pods = !work.presence.pods.is_empty();
    let ended = was.run.is_some() && (work.run().is_none() || pass.starts(work));
    if ended && (has_pods || work.presence.active) {
        found.add(
            Rule::Release,
            id,
            "loses its room while it may still have pods",
        );
    }
    if was.run.is_none()
        && work.run().is_some()
        && !pass.starts(work)
        && !has_pods
        && !work.presence.active
    {
        found.add(
            Rule::Consistent,
            id,
            "has a run that was neither started nor adopted",
        );
    }
    let stopping =
        |standing: &Standing| standing.run.as_ref().is_some_and(|run| run.stop.is_some());
    let told = || {
        pass.plan
            .actions
            .iter()
            .any(|action| matches!(action, Action::Stop { workload, .. } if workload == id))
    };
    if stopping(&work.standing) && !stopping(was) && !told() {
        found.add(Rule::Consistent, id, "is stopping, and no action stops it");
    }
    let returns_by_itself = work
        .spec
        .replica_of
        .as_ref()
        .is_some_and(|service| service.scalable);
    let unparked = was.parked && !work.standing.parked && !work.resumed && !returns_by_itself;
    if unparked && work.wait_restarted != Some(pass.now) && !work.spec.suspended_by_owner {
        found.add(Rule::Idle, id, "is no longer parked, and nobody resumed it");
    }
    if let Some(old) = &was.preemption {
        let goes_on = work
            .standing
            .preemption
            .as_ref()
            .is_some_and(|new| new.id == old.id);
        if !goes_on && pass.outcome(&old.id).is_none() {
            found.add(
                Rule::OneInFlight,
                id,
                format!("leaves preemption {} without an outcome", old.id),
            );
        }
    }
}

fn saves_are_bounded(pass: &Pass, found: &mut Findings) {
    let saving = |work: &&Tracked| {
        work.run()
            .is_some_and(|run| run.save.is_some() && run.stop.is_none())
    };
    for action in pass
        .plan
        .actions
        .iter()
        .filter(|action| matches!(action, Action::AskToSave { .. }))
    {
        let id = action.workload();
        if pass
            .cluster
            .work
            .get(id)
            .is_some_and(|work| work.spec.declared.checkpoint_time.is_none())
        {
            found.add(
                Rule::Saves,
                id,
                "is asked to save, and declares no checkpoint-time",
            );
        }
        let count = pass.cluster.in_flux().filter(saving).count();
        if count > pass.cluster.settings.concurrent_saves.max(1) as usize {
            found.add(
                Rule::Saves,
                id,
                format!("is one of {count} that save at once"),
            );
        }
    }
}

fn deadlines(pass: &Pass, found: &mut Findings) {
    let (now, next) = (pass.now, pass.plan.next);
    if let Some(next) = next.filter(|next| *next <= now) {
        found.add_for_plan(
            Rule::Next,
            format!("asks to run next at {next}, which is not after {now}"),
        );
    }
    for entry in pass
        .plan
        .timeline
        .iter()
        .filter(|entry| entry.at > now && !matches!(entry.step, Step::Saved { .. }))
    {
        found.add_for_plan(
            Rule::Consistent,
            format!("records {:?} in the future", entry.step),
        );
    }
    for work in pass.cluster.in_flux() {
        let save = work
            .run()
            .filter(|run| run.stop.is_none())
            .and_then(|run| run.save.as_ref());
        let hold = work.standing.hold.as_ref();
        let due = save
            .map(|save| save.deadline)
            .into_iter()
            .chain(hold.map(|hold| hold.deadline));
        for deadline in due.filter(|deadline| *deadline < Time(i64::MAX)) {
            if deadline < now || next.is_none_or(|next| next > deadline && deadline > now) {
                found.add(
                    Rule::Next,
                    work.id(),
                    format!("has a deadline at {deadline} that no plan is due for"),
                );
            }
        }
    }
}

pub fn changes_are_listed(pass: &Pass, standings: &impl Standings, found: &mut Findings) {
    let unlisted = pass
        .cluster
        .work
        .values()
        .filter(|work| standings.standing(work.id()) != Some(&work.standing));
    if let Some(id) = unlisted.map(Tracked::id).min() {
        found.add(
            Rule::Consistent,
            id,
            "has a new standing that the plan does not list as changed",
        );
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
