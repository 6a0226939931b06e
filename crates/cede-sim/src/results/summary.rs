//! Waits, completion and waste: over all jobs, by class and by project.

use std::collections::BTreeMap;

use cede_engine::{AccountId, Span, Time};
use serde::Serialize;

use super::{Waste, gpu_hours, seconds};
use crate::replay::Fate;
use crate::{Class, Job, Replay, Trace};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub all: Group,
    /// Only classes and projects that have jobs.
    pub by_priority: BTreeMap<Class, Group>,
    pub by_project: BTreeMap<String, Group>,
    /// The names of the jobs that never finished.
    pub unfinished: Vec<String>,
    pub waste: Waste,
}

/// The figures of some jobs. Waits are of those that started, and completion of those that
/// finished.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Group {
    pub jobs: usize,
    pub finished: usize,
    pub useful_gpu_hours: f64,
    /// All that they held beyond their useful work and their idle periods.
    pub wasted_gpu_hours: f64,
    /// Held during their idle periods.
    pub idle_gpu_hours: f64,
    /// How many times the scheduler stopped one of them.
    pub preemptions: u64,
    pub stops_by_faults: u64,
    /// The most stops of any one job, by the scheduler and by faults together.
    pub most_interruptions: u32,
    pub mean_wait_seconds: Option<f64>,
    pub p99_wait_seconds: Option<f64>,
    pub mean_completion_seconds: Option<f64>,
}

type Member<'a> = (&'a Job, &'a Fate);

impl Summary {
    pub fn of(trace: &Trace, replay: &Replay) -> Self {
        let all: Vec<Member<'_>> = trace.jobs.iter().zip(&replay.fates).collect();
        let by_project = grouped_by(trace, &all, |job| [job.project]);
        Self {
            all: Group::of(trace, &all),
            by_priority: grouped_by(trace, &all, |job| [job.class]).collect(),
            by_project: by_project
                .map(|(project, group)| (trace.projects[project].name.clone(), group))
                .collect(),
            unfinished: all
                .iter()
                .filter(|(_, fate)| fate.finished.is_none())
                .map(|(job, _)| job.name.clone())
                .collect(),
            waste: Waste::of(trace, replay),
        }
    }
}

/// What a [`Summary`] has no place for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Breakdowns {
    /// A job counts in every tenant above its project.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_tenant: BTreeMap<String, Group>,
    /// Of the jobs that name a user.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub by_user: BTreeMap<String, Group>,
}

impl Breakdowns {
    pub(crate) fn of(trace: &Trace, replay: &Replay) -> Self {
        let all: Vec<Member<'_>> = trace.jobs.iter().zip(&replay.fates).collect();
        let (engine, projects) = (trace.accounts(), trace.projects.iter());
        let tenants = Vec::from_iter(
            projects.map(|one| engine.tenants_above(&AccountId::project(&one.name))),
        );
        let user =
            |job: &Job| Some(trace.request_of(job).user.clone()).filter(|user| !user.is_empty());
        Self {
            by_tenant: grouped_by(trace, &all, |job| tenants[job.project].clone()).collect(),
            by_user: grouped_by(trace, &all, user).collect(),
        }
    }
}

/// `keys` gives the groups that a job is in.
fn grouped_by<K: Ord, Keys: IntoIterator<Item = K>>(
    trace: &Trace,
    all: &[Member<'_>],
    keys: impl Fn(&Job) -> Keys,
) -> impl Iterator<Item = (K, Group)> {
    let mut groups: BTreeMap<K, Vec<Member<'_>>> = BTreeMap::new();
    for member in all {
        for key in keys(member.0) {
            groups.entry(key).or_default().push(*member);
        }
    }
    groups
        .into_iter()
        .map(|(key, members)| (key, Group::of(trace, &members)))
}

impl Group {
    fn of(trace: &Trace, members: &[Member<'_>]) -> Self {
        let since_submission = |when: fn(&Fate) -> Option<_>| -> Vec<Span> {
            members
                .iter()
                .filter_map(|(job, fate)| when(fate).map(|at: Time| at - job.submitted))
                .collect()
        };
        let hours = |span: fn(&Fate) -> Span| {
            gpu_hours(
                members
                    .iter()
                    .map(|(job, fate)| trace.cost(job, span(fate)))
                    .sum(),
            )
        };
        let mut waits = since_submission(|fate| fate.first_start);
        let completions = since_submission(|fate| fate.finished);
        Self {
            jobs: members.len(),
            finished: completions.len(),
            useful_gpu_hours: hours(|fate| fate.done),
            wasted_gpu_hours: hours(|fate| fate.held - fate.done - fate.idle),
            idle_gpu_hours: hours(|fate| fate.idle),
            preemptions: members
                .iter()
                .map(|(_, fate)| u64::from(fate.interruptions - fate.faults))
                .sum(),
            stops_by_faults: members.iter().map(|(_, fate)| u64::from(fate.faults)).sum(),
            most_interruptions: members
                .iter()
                .map(|(_, fate)| fate.interruptions)
                .max()
                .unwrap_or(0),
            mean_wait_seconds: mean(&waits),
            p99_wait_seconds: p99(&mut waits),
            mean_completion_seconds: mean(&completions),
        }
    }
}

fn mean(spans: &[Span]) -> Option<f64> {
    if spans.is_empty() {
        return None;
    }
    let total = spans.iter().fold(Span::ZERO, |total, span| total + *span);
    Some(seconds(total) / spans.len() as f64)
}

/// By nearest rank: the least value that 99% do not exceed.
fn p99(spans: &mut [Span]) -> Option<f64> {
    let rank = (spans.len() * 99).div_ceil(100).checked_sub(1)?;
    Some(seconds(*spans.select_nth_unstable(rank).1))
}
