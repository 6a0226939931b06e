//! Waits, completion and waste: over all jobs, by class and by project.

use std::collections::BTreeMap;

use cede_engine::{Span, Time};
use serde::Serialize;

use super::{Waste, cost, gpu_hours, seconds};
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
        let by_project = grouped_by(&all, |job| job.project);
        Self {
            all: Group::of(&all),
            by_priority: grouped_by(&all, |job| job.class).collect(),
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

fn grouped_by<K: Ord>(all: &[Member<'_>], key: fn(&Job) -> K) -> impl Iterator<Item = (K, Group)> {
    let mut groups: BTreeMap<K, Vec<Member<'_>>> = BTreeMap::new();
    for member in all {
        groups.entry(key(member.0)).or_default().push(*member);
    }
    groups
        .into_iter()
        .map(|(key, members)| (key, Group::of(&members)))
}

impl Group {
    fn of(members: &[Member<'_>]) -> Self {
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
                    .map(|(job, fate)| cost(job.gpus, span(fate)))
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
