//! Whether a workload's GPUs are idle, and what follows from that.

use super::{policy, victims};
use crate::ledger::{Idleness, Posting, Seat, Stay, View};
use crate::model::*;
use crate::world::*;

pub fn rule_of_project<'a>(view: &View<'a>, work: &Work) -> Option<&'a IdleRule> {
    view.project(work)?.idle.as_ref()
}

/// The rule under which a run is watched.
pub fn rule<'a>(view: &View<'a>, work: &Work) -> Option<&'a IdleRule> {
    let (rule, class) = (rule_of_project(view, work)?, &work.run()?.class);
    let protection = &view.project(work)?.protection;
    let is_protected = protection.protected_classes.contains(class);
    let requests = work.form.sets.iter().flat_map(|set| &set.requests);
    let gpus = requests.filter(|(res, _)| view.catalogue.is_gpu(*res));
    let mut vendors = gpus.filter_map(|(res, _)| Vendor::of(&view.catalogue[*res].name));
    let run = view.posting(work.key)?;
    let is_watched = run.share.gpus() > 0 && vendors.all(|one| rule.vendors.contains(&one));
    (is_watched && !is_protected && !shares_a_card(view, run)).then_some(rule)
}

/// The activity of a time-sliced card proves nothing about any one of its holders.
fn shares_a_card(view: &View, run: &Posting) -> bool {
    run.seats.iter().any(|seat| {
        let outfit = view.condition_of(seat.node).outfit;
        let devices = run.form.sets[seat.set].devices.iter();
        let mut types = devices.filter_map(|(res, _)| view.cards.type_in(outfit?, *res));
        types.any(|(card, _)| view.cards.types[card].part.is_shared)
    })
}

/// The readings of every node where a run holds GPUs, if all are fresh.
pub fn fresh_readings<'a>(view: &View<'a>, work: &'a Work) -> Option<Vec<&'a Readings>> {
    let (watch, posting) = (view.watch(work)?, view.posting(work.key)?);
    let has_gpus = |seat: &&Seat| posting.form.sets[seat.set].gpu.is_some();
    let is_fresh = |readings: &&Readings| !view.reached(readings.fresh_until + Span(1));
    let fresh = |seat: &Seat| watch.readings.get(&seat.node).filter(is_fresh);
    posting.seats.iter().filter(has_gpus).map(fresh).collect()
}

/// When a run's timer starts or started. `None` while it is busy, or its activity is unknown.
pub fn quiet_since<'a>(view: &View<'a>, work: &'a Work, rule: &IdleRule) -> Option<Time> {
    let covered_since = view.watch(work)?.timer.covered_since.unwrap_or(view.now);
    let pods = work.presence.pods.iter().map(|pod| pod.since);
    let last_start = pods.fold(work.run()?.started?, Time::max);
    let mut since = covered_since.max(last_start + rule.startup_grace);
    for readings in fresh_readings(view, work)? {
        let mut peaks = readings.peaks.iter();
        let last_busy = peaks.rfind(|(busiest, _)| *busiest >= rule.threshold);
        since = since.max(last_busy.map_or(Some(readings.known_since), |(_, next)| *next)?);
    }
    Some(since)
}

/// A staying run's idle timer as it should be now, and what people should hear of that.
pub fn timer<'a>(
    view: &View<'a>,
    work: &'a Work,
    posting: &Posting,
    known: &IdleTimer,
) -> (IdleTimer, Vec<Notice>) {
    let (mut timer, mut notices) = (IdleTimer::default(), Vec::new());
    let rule = rule(view, work);
    timer.covered_since = rule.and(known.covered_since.or(Some(view.now)));
    if let Some(rule) = rule
        && let Some(since) = quiet_since(view, work, rule)
        && view.reached(since)
    {
        let (deadline, workload) = (since + rule.timer, work.id().clone());
        if view.reached(deadline) {
            timer.kept = is_kept(view, work, rule);
            timer.spell = known.spell.clone().or(Some(IdleSpell {
                workload: workload.clone(),
                project: work.spec.project.clone(),
                gpus: exact(posting.share.gpus()).rounded_up(),
                since,
                until: view.now,
                would_stop: None,
            }));
        }
        if let Some(spell) = &mut timer.spell
            && rule.report_only
            && rule.policy == IdlePolicy::Always
            && !timer.kept
            && policy(view).preempts
        {
            spell.would_stop.get_or_insert(deadline);
        }
        // A timer that had run out, and has not any more, is a new one.
        timer.warned = known.warned && (timer.spell.is_some() || known.spell.is_none());
        if !timer.warned && !rule.report_only && !will_be_kept(view, work, rule, since) {
            timer.warned = true;
            notices.push(Notice::IdleWarning {
                workload,
                threshold: rule.threshold,
                deadline,
                only_on_pressure: rule.policy == IdlePolicy::OnPressure,
            });
        }
    }
    if timer.spell.is_none() {
        notices.splice(..0, known.spell.iter().map(|spell| ended(view, spell)));
    }
    (timer, notices)
}

pub fn ended(view: &View, spell: &IdleSpell) -> Notice {
    Notice::IdleEnded(IdleSpell {
        until: view.now,
        ..spell.clone()
    })
}

pub fn idleness(view: &View, work: &Work) -> Idleness {
    let timer = work.watch.as_ref().map(|watch| &watch.timer);
    let Some(timer) = timer.filter(|one| one.spell.is_some()) else {
        return Idleness::Busy;
    };
    let may_stop = !timer.kept && policy(view).preempts && victims::is_managed(view, work);
    match rule_of_project(view, work) {
        Some(rule) if may_stop && rule.report_only => Idleness::OnPaper,
        Some(_) if may_stop => Idleness::Stoppable,
        _ => Idleness::Exempt,
    }
}

/// Whether a run is stopped as idle with nobody waiting for its room.
pub fn must_stop(view: &View, work: &Work, posting: &Posting) -> bool {
    posting.listed.idle == Idleness::Stoppable
        && rule_of_project(view, work).is_some_and(|rule| rule.policy == IdlePolicy::Always)
}

/// Whether a run whose timer has run out is among the replicas that its Deployment keeps: first
/// those that are not idle, then the oldest.
fn is_kept<'a>(view: &View<'a>, work: &'a Work, rule: &IdleRule) -> bool {
    is_among_kept(view, work, rule, |is_older, since| {
        is_older || !view.reached(since + rule.timer)
    })
}

/// Whether a run that has been quiet since then is kept throughout, if no replica gets busy.
fn will_be_kept<'a>(view: &View<'a>, work: &'a Work, rule: &IdleRule, own: Time) -> bool {
    is_among_kept(view, work, rule, |is_older, since| match rule.policy {
        // Those whose timers run out sooner are stopped while this one is not yet idle.
        IdlePolicy::Always => since > own || since == own && is_older,
        IdlePolicy::OnPressure => since > own || is_older,
    })
}

/// `comes_first` judges a sibling whose timer runs, by whether it is older and since when it is
/// quiet. All other siblings come first.
fn is_among_kept<'a>(
    view: &View<'a>,
    work: &'a Work,
    rule: &IdleRule,
    comes_first: impl Fn(bool, Time) -> bool,
) -> bool {
    let is_kept_first = |other: &&'a Work| {
        let is_older = other.id().replica_index() < work.id().replica_index();
        let since = || quiet_since(view, other, self::rule(view, other)?);
        view.posting(other.key)
            .is_some_and(|one| one.stay == Stay::Staying)
            && since().is_none_or(|since| comes_first(is_older, since))
    };
    let kept = rule.keep_replicas as usize;
    work.is_scalable() && view.siblings(work).filter(is_kept_first).take(kept).count() < kept
}
