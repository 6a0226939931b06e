//! Sees a run out: ordered to leave, asked to save, saved or timed out, stopping, gone.

use super::draft::{self, Draft, Finding};
use crate::ledger::{Posting, View};
use crate::model::*;
use crate::rules::checkpoints::{self, Departure};
use crate::rules::{cost, holds, moves, protections, victims};
use crate::world::{Work, exact};

/// Has a run leave because a rule says so, with no workload waiting for its room. `exact` says
/// that no search which chose it was cut short.
pub fn order(
    view: &View,
    work: &Work,
    posting: &Posting,
    by: WorkloadId,
    cause: Cause,
    exact: bool,
) -> Draft {
    let breaches = match cause {
        Cause::Reservation => protections::shields(view, work).into_vec(),
        _ => Vec::new(),
    };
    let cost = victims::price(posting, cause, view.now);
    let chosen = victims::Chosen {
        posting,
        cause,
        cost,
        breaches,
        moves_to: None,
    };
    let decision = Decision {
        project: by.parts().map_or("", |(project, ..)| project).into(),
        preemptor: by.clone(),
        class: String::new(),
        gpus: 0,
        nodes: view.node_names(&posting.seats),
        waited: Span::ZERO,
        victims: vec![draft::victim(view, work, chosen)],
        grounds: Grounds::Rule,
        alternatives: Vec::new(),
        respected: Vec::new(),
        exact,
    };
    let preemption = draft::preemption_id(view, work, -i64::from(work.standing.starts));
    let why = StopCause::Preempted {
        preemption,
        by,
        cause,
    };
    let mut draft = Draft::edit_run(view, RulingKind::Order, work, |run| {
        run.leave = Some(why.clone())
    });
    draft.record_for(&why, Step::Decided(Box::new(decision)));
    draft
}

/// Takes back a request to save that has lost its cause, or stops a run that was ordered out.
pub fn see_out(view: &View, work: &Work, posting: &Posting) -> Option<Draft> {
    let Some(departure) = checkpoints::departure(view, work) else {
        work.run()?.save.as_ref()?;
        let mut draft = Draft::edit_run(view, RulingKind::Spare, work, |run| run.save = None);
        let workload = work.id().clone();
        draft.actions.push(Action::Spare { workload });
        return Some(draft);
    };
    if posting.preemptor.is_some() || !checkpoints::is_ready_to_stop(view, work, &departure) {
        return None;
    }
    let mut draft = Draft::new(view, RulingKind::Stop);
    draft.stop_after_save(view, work, departure);
    Some(draft)
}

/// Those victims of a waiter's preemption that have had their chance to save.
pub fn stop_victims(view: &View, preemptor: &Work) -> Option<Draft> {
    let mut draft = Draft::new(view, RulingKind::Stop);
    for victim in holds::remaining_victims(view, preemptor) {
        if victim.stop().is_none()
            && let Some(departure) = checkpoints::departure(view, victim)
            && checkpoints::is_ready_to_stop(view, victim, &departure)
        {
            draft.stop_after_save(view, victim, departure);
        }
    }
    (!draft.standings.is_empty()).then_some(draft)
}

/// Runs that save at once share storage bandwidth, so only so many are asked at a time.
pub fn ask_in_turn(view: &View) -> Option<Draft> {
    let (saving, next) = view.saves();
    if saving >= view.settings.concurrent_saves.max(1) as usize {
        return None;
    }
    let mut next = next.map(|work| view.work(work));
    let work = next.find(|work| !moves::is_held_up(view, work))?;
    let (why, deadline) = (
        checkpoints::departure(view, work)?.why,
        checkpoints::save_deadline(view, work),
    );
    let request = SaveRequest {
        asked: view.now,
        deadline,
    };
    let mut draft = Draft::edit_run(view, RulingKind::AskToSave, work, |run| {
        run.save = Some(request)
    });
    let (victim, workload) = (work.id().clone(), work.id().clone());
    draft.record_for(&why, Step::CheckpointRequested { victim, deadline });
    draft.actions.push(Action::AskToSave { workload, deadline });
    Some(draft)
}

/// A stopped run's pods are gone, so its room is free and it waits again.
pub fn vacate(view: &View, work: &Work, posting: &Posting, stop: &Stop) -> Draft {
    let (lost, until) = if checkpoints::has_kept_its_work(view, work) {
        (view.now - stop.since, view.now)
    } else {
        (posting.clock.lost_by(stop), stop.since)
    };
    let ran = posting
        .clock
        .started
        .map_or(Span::ZERO, |started| until - started);
    let mut draft = Draft::edit(view, RulingKind::Vacate, work, |standing| {
        let before = standing
            .last_stop
            .as_ref()
            .map_or(Span::ZERO, |last| last.progress);
        let (why, progress) = (stop.why.clone(), (before + ran - lost).max(Span::ZERO));
        standing.last_stop = Some(LastStop {
            why,
            at: view.now,
            progress,
        });
        (standing.run, standing.waiting_since, standing.blocked_since) =
            (None, Some(view.now), None);
    });
    draft.record_released(work, stop, posting.weight.during(lost));
    for fate in &work.fates {
        draft.remark(work, &stop.why, fate.clone());
    }
    if checkpoints::failed_to_save_on_sigterm(view, work, stop) {
        draft.remark(work, &stop.why, Fate::NotSavedOnSigterm);
        draft.standing(work).saved.distrusted = true;
    } else if work.fates.contains(&Fate::SavedOnSigterm) && work.standing.saved.last.is_none() {
        // A program that reports nothing has no other way to be believed again.
        draft.standing(work).saved.distrusted = false;
    }
    draft.findings.push(Finding::FatesHeard(work.key));
    draft
}

/// Ends a workload's part in every preemption, before it is forgotten.
pub fn close_records(view: &View, work: &Work) -> Draft {
    let mut draft = Draft::new(view, RulingKind::Observe);
    if let Some(stop) = work.stop() {
        draft.record_released(work, stop, Cost::ZERO);
    } else if let Some(departure) = checkpoints::departure(view, work) {
        draft.record_spared(work, &departure.why, Outcome::Cleared);
    }
    // A guest is reported gone once it binds.
    let ran =
        work.run().is_some() || work.spec.guest && holds::remaining_victims(view, work).is_empty();
    draft.end_preemption(
        view,
        work,
        if ran {
            Outcome::PreemptorRunning
        } else {
            Outcome::PreemptorGone
        },
    );
    draft.end_watch(view, work);
    draft
}

impl Draft {
    fn stop_after_save(&mut self, view: &View, work: &Work, Departure { why, .. }: Departure) {
        if let Some(request) = work.run().and_then(|run| run.save.as_ref()) {
            let victim = work.id().clone();
            let step = if checkpoints::has_saved_since(view, work, request.asked) {
                Step::Saved { victim }
            } else {
                Step::SaveTimedOut { victim }
            };
            self.record_for(&why, step);
        }
        self.stop(view, work, why);
    }

    pub fn stop(&mut self, view: &View, work: &Work, why: StopCause) {
        // A run can be both a waiter's victim and ordered out. Only one of those stops it.
        let chosen = checkpoints::departure(view, work).map(|one| one.why);
        let ordered = work
            .run()
            .and_then(|run| run.leave.clone())
            .filter(|one| Some(one) != chosen.as_ref());
        for other in chosen.iter().chain(&ordered).filter(|other| **other != why) {
            self.record_spared(work, other, Outcome::Cleared);
        }
        self.end_preemption(view, work, Outcome::PreemptorGone);
        self.end_watch(view, work);
        let asked = work
            .run()
            .and_then(|run| run.save.as_ref())
            .map(|request| request.asked);
        let stop = Stop {
            why: why.clone(),
            since: view.now,
            deadline: view.now + cost::stop_allowance(view, work).max(Span(1)),
            asked,
            save_timed_out: asked
                .is_some_and(|asked| !checkpoints::has_saved_since(view, work, asked)),
        };
        self.withdrawn.extend(withdrawn_run(view, work, &stop));
        let standing = self.standing(work);
        if why.preemption().is_some() {
            standing.interruptions = standing.interruptions.saturating_add(1);
            standing.parked |= why.cause() == Some(Cause::Idle);
        }
        if let Some(run) = &mut standing.run {
            (run.stop, run.save) = (Some(stop), None);
        }
        let (victim, workload) = (work.id().clone(), work.id().clone());
        self.record_for(&why, Step::Stopping { victim });
        self.actions.push(Action::Stop { workload, why });
    }

    pub fn record_spared(&mut self, work: &Work, why: &StopCause, outcome: Outcome) {
        let victim = work.id().clone();
        self.record_last_step(work, why, Step::Spared { victim }, outcome);
    }

    fn record_released(&mut self, work: &Work, stop: &Stop, lost: Cost) {
        let victim = work.id().clone();
        self.record_last_step(
            work,
            &stop.why,
            Step::Released { victim, lost },
            Outcome::Cleared,
        );
    }

    /// A preemption that a rule ordered has no preemptor, so it ends with its one victim's part.
    fn record_last_step(&mut self, work: &Work, why: &StopCause, step: Step, outcome: Outcome) {
        self.record_for(why, step);
        if work
            .run()
            .is_some_and(|run| run.leave.as_ref() == Some(why))
        {
            self.record_for(why, Step::Ended { outcome });
        }
    }
}

/// What goes on the record if this stop is a withdrawal. It is not left until the pods are gone,
/// which on a node that stays lost is never.
fn withdrawn_run(view: &View, work: &Work, stop: &Stop) -> Option<WithdrawnRun> {
    let StopCause::Withdrawn { why } = &stop.why else {
        return None;
    };
    let (run, posting, cause) = (
        work.run()?,
        view.posting(work.key)?,
        WithdrawalCause::from_words(why),
    );
    let is_its_own_doing = matches!(
        cause,
        WithdrawalCause::Cancelled | WithdrawalCause::Exited { .. }
    );
    // A move is on the record of its preemption.
    if run.started.is_none() || is_its_own_doing || stop.why.is_move() {
        return None;
    }
    let only_node = <[String; 1]>::try_from(view.node_names(&posting.seats)).ok();
    Some(WithdrawnRun {
        workload: work.id().clone(),
        project: work.spec.project.clone(),
        admitted: run.admitted,
        stopped: stop.since,
        node: cause
            .node()
            .map(String::from)
            .or(only_node.map(|[only]| only)),
        cause,
        gpus: exact(posting.share.gpus()).rounded_up(),
        exact_gpus: exact(posting.share.gpus()),
        lost: posting
            .weight
            .during(posting.clock.lost_by(stop) + posting.clock.restore),
    })
}
