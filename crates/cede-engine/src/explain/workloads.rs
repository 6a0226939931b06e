//! Workloads and classes, as people and scripts see them.

use std::collections::BTreeMap;

use crate::ledger::{Stay, View};
use crate::model::*;
use crate::rules::{claims, cost, idle, patience, quota};
use crate::world::{Work, World, exact};

pub fn view_of<'a>(view: &View<'a>, work: &'a Work) -> WorkloadViewV2 {
    let run = view.run_of(work);
    let checkpoint = cost::last_checkpoint(view, work);
    let (gpus, inside) = match view
        .posting(work.key)
        .filter(|one| one.stay != Stay::Starving)
    {
        Some(placed) => (
            placed.share.gpus(),
            quota::inside_where_placed(view, placed, 0),
        ),
        None => {
            let claim = claims::best(view, work);
            (claim.share.gpus(), claim.inside)
        }
    };
    let nearest = view.path(work.account).get(inside.nearest());
    let rounded = WorkloadView {
        workload: work.id().clone(),
        project: work.spec.project.clone(),
        owner: work.declared.owner.clone(),
        class: work.class_name().into(),
        priority: (run.is_some() || work.class.is_some()).then(|| work.priority()),
        preemptible: work.preemptible(),
        gpus: exact(gpus).rounded_up(),
        phase: work.standing.phase(),
        inside_quota: inside.project(),
        nodes: run.map_or(Vec::new(), |run| view.node_names(&run.seats)),
        submitted: work.spec.submitted,
        started: work.run().and_then(|run| run.started),
        interruptions: work.standing.interruptions,
        last_checkpoint: checkpoint.map(|(at, _)| at),
        checkpoint_verified: checkpoint.is_some_and(|(_, reported)| reported),
        cost: run.map(|run| run.cost(view.now)),
        idle: idle::rule(view, work).map(|rule| idle_view(view, work, rule)),
    };
    WorkloadViewV2 {
        rounded,
        exact_gpus: exact(gpus),
        submitter: work.spec.submitter.clone(),
        inside_quota_of: nearest.map(|key| view.account(*key).id()),
        situation: situation(work),
        needs_resuming: work.needs_resuming(),
        is_lost_when_stopped: work.ways.is_lost_when_stopped,
    }
}

pub fn listing(work: &Work) -> Listing<'_> {
    Listing {
        id: work.id(),
        project: &work.spec.project,
        owner: &work.declared.owner,
        submitter: &work.spec.submitter,
        phase: work.standing.phase(),
        situation: situation(work),
    }
}

fn situation(work: &Work) -> Situation {
    match work.standing.phase() {
        Phase::Starting => Situation::Starting,
        Phase::Running => Situation::Running,
        Phase::Saving => Situation::Saving,
        Phase::Stopping => Situation::Stopping,
        Phase::Waiting | Phase::Suspended => without_room(work),
    }
}

fn without_room(work: &Work) -> Situation {
    // A driver says that a stopped workload freezes only while it is frozen.
    let is_frozen = matches!(work.ways.on_stop, Some(OnStop::Freezes(_)));
    match (work.ways.deferral.as_deref(), work.last_stop()) {
        _ if work.standing.parked => Situation::Parked,
        _ if work.is_suspended_by_user() => Situation::Suspended,
        (Some(Deferral::Pause { .. }), _) => Situation::Retrying,
        (_, Some(_)) if is_frozen => Situation::Frozen,
        (Some(_), _) => Situation::Deferred,
        (None, Some(StopCause::Preempted { cause, .. })) if *cause != Cause::Idle => {
            Situation::Preempted
        }
        (None, _) => Situation::Waiting,
    }
}

fn idle_view<'a>(view: &View<'a>, work: &'a Work, rule: &IdleRule) -> IdleView {
    let readings = idle::fresh_readings(view, work).unwrap_or_default();
    let latest = readings.iter().filter_map(|one| one.peaks.last());
    IdleView {
        threshold: rule.threshold,
        activity: latest.map(|(busiest, _)| *busiest).max(),
        deadline: idle::quiet_since(view, work, rule).map(|since| since + rule.timer),
    }
}

pub fn idle_spells(view: &View) -> Vec<IdleSpell> {
    let idlers = view.idlers().iter().map(|key| view.work(*key));
    let mut spells = Vec::from_iter(idlers.filter_map(Work::idle_spell).cloned());
    spells.iter_mut().for_each(|spell| spell.until = view.now);
    spells.sort_by(|one, other| one.workload.cmp(&other.workload));
    spells
}

/// From the highest down.
pub fn classes(world: &World, view: &View) -> Vec<ClassView> {
    let named = view.classes.objects.keys().map(String::as_str);
    let names = named.chain(BUILT_IN_CLASSES.map(|(name, _)| name));
    let mut counts = BTreeMap::from_iter(names.map(|name| (name, 0)));
    for work in world.works.values().filter(|work| !work.spec.guest) {
        if let Some(count) = counts.get_mut(work.class_name()) {
            *count += 1;
        }
    }
    let class_view = |(name, workloads): (&str, usize)| {
        let class = view.classes.get(name)?;
        let patience = patience::of_priority(view, class.value);
        Some(ClassView {
            name: name.into(),
            value: class.value,
            preempts: class.preempts,
            global_default: view.classes.default_name() == name,
            urgency: patience.urgency,
            head_start: patience.head_start,
            max_wait: patience.max_wait,
            workloads,
        })
    };
    let mut views = Vec::from_iter(counts.into_iter().filter_map(class_view));
    views.sort_by_key(|class| std::cmp::Reverse(class.value));
    views
}
