//! Where the waste came from. The amounts are the simulator's; the engine's records say whom to
//! blame.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Cause, Cost, Grounds, Span};
use serde::Serialize;

use super::{gpu_hours, seconds};
use crate::replay::{Blame, Decided, Loss};
use crate::{Class, Job, Replay, Saving, Trace};

const DEAREST: usize = 10;
/// The label of waste that neither a preemption nor a fault accounts for.
const OTHER: &str = "other";

/// What a job was doing with GPU time that was wasted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Redone,
    Saving,
    Restoring,
}

/// Each list of shares adds up to the wasted GPU-hours, and has the largest first.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Waste {
    pub by_part: Vec<Share>,
    pub by_cause: Vec<Share>,
    pub by_grounds: Vec<Share>,
    pub by_victim_kind: Vec<Share>,
    pub by_preemptor_size: Vec<Share>,
    pub by_preemptor_class: Vec<Share>,
    pub dearest: Vec<DearPreemption>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Share {
    pub label: String,
    pub gpu_hours: f64,
    /// The victims behind it, each counted once for each preemption.
    pub victims: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DearPreemption {
    /// From the first submission.
    pub at_seconds: f64,
    pub preemptor: String,
    pub project: String,
    pub class: String,
    pub gpus: u64,
    pub waited_seconds: f64,
    pub grounds: &'static str,
    pub predicted_gpu_hours: f64,
    pub wasted_gpu_hours: f64,
    /// The dearest first.
    pub victims: Vec<DearVictim>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DearVictim {
    pub name: String,
    pub project: String,
    pub class: Class,
    pub gpus: u32,
    pub kind: Saving,
    pub cause: Cause,
    pub wasted_gpu_hours: f64,
}

impl Waste {
    pub(super) fn of(trace: &Trace, replay: &Replay) -> Self {
        let losses = Losses { trace, replay };
        let of_preemptor = |label: fn(&Job) -> &'static str| {
            losses.shares_by_preemption(|decided, _| {
                decided
                    .preemptor
                    .map_or("no job", |job| label(&trace.jobs[job]))
                    .into()
            })
        };
        Self {
            by_part: losses.shares(|loss| part(loss.part).into()),
            by_cause: losses.shares_by_preemption(|decided, job| match cause(decided, job) {
                Some(_) if decided.moved.contains(&job) => "Move".into(),
                cause => cause.map_or(OTHER.into(), |cause| cause.to_string()),
            }),
            by_grounds: losses.shares_by_preemption(|decided, _| grounds(decided).into()),
            by_victim_kind: losses.shares(|loss| trace.jobs[loss.job].saving().in_words().into()),
            by_preemptor_size: of_preemptor(|job| size(job.gpus)),
            by_preemptor_class: of_preemptor(|job| job.class.name()),
            dearest: losses.dearest(),
        }
    }

    /// Every list of shares, with a title.
    pub fn breakdowns(&self) -> [(&'static str, &[Share]); 6] {
        [
            ("Spent on", &self.by_part),
            ("Cause", &self.by_cause),
            ("Grounds", &self.by_grounds),
            ("Kind of victim", &self.by_victim_kind),
            ("Size of preemptor", &self.by_preemptor_size),
            ("Class of preemptor", &self.by_preemptor_class),
        ]
    }
}

const fn part(part: Part) -> &'static str {
    match part {
        Part::Redone => "work done again",
        Part::Saving => "saving on request",
        Part::Restoring => "restoring",
    }
}

fn cause(decided: &Decided, job: usize) -> Option<Cause> {
    decided
        .victims
        .iter()
        .position(|victim| *victim == job)
        .map(|at| decided.decision.victims[at].cause)
}

fn grounds(decided: &Decided) -> &'static str {
    match decided.decision.grounds {
        Grounds::Affordable { .. } => "affordable",
        Grounds::MaxWait { after: Span::ZERO } => "at once",
        Grounds::MaxWait { .. } | Grounds::Sparing { .. } => "max wait",
        Grounds::Rule => "rule",
    }
}

const fn size(gpus: u32) -> &'static str {
    match gpus {
        ..=1 => "1 GPU",
        2..=4 => "2 to 4 GPUs",
        5..=8 => "5 to 8 GPUs",
        9..=32 => "9 to 32 GPUs",
        33.. => "over 32 GPUs",
    }
}

struct Losses<'a> {
    trace: &'a Trace,
    replay: &'a Replay,
}

impl Losses<'_> {
    fn cost(&self, loss: &Loss) -> Cost {
        self.trace.cost(&self.trace.jobs[loss.job], loss.span)
    }

    fn shares(&self, label: impl Fn(&Loss) -> String) -> Vec<Share> {
        let mut totals: BTreeMap<String, (Cost, BTreeSet<_>)> = BTreeMap::new();
        for loss in &self.replay.losses {
            let (total, victims) = totals.entry(label(loss)).or_default();
            *total = *total + self.cost(loss);
            victims.insert((loss.blame, loss.job));
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_key(|(_, (total, _))| Reverse(*total));
        let shares = totals.into_iter();
        shares
            .map(|(label, (total, victims))| Share {
                label,
                gpu_hours: gpu_hours(total),
                victims: victims.len(),
            })
            .collect()
    }

    /// `label` is given the preemption and its victim.
    fn shares_by_preemption(&self, label: impl Fn(&Decided, usize) -> String) -> Vec<Share> {
        self.shares(|loss| match loss.blame {
            Blame::Preemption(at) => label(&self.replay.preemptions[at], loss.job),
            Blame::Fault => "fault".into(),
            Blame::Other => OTHER.into(),
        })
    }

    fn dearest(&self) -> Vec<DearPreemption> {
        let mut losses: BTreeMap<usize, Vec<&Loss>> = BTreeMap::new();
        for loss in &self.replay.losses {
            if let Blame::Preemption(at) = loss.blame {
                losses.entry(at).or_default().push(loss);
            }
        }
        let mut losses = Vec::from_iter(losses);
        losses.sort_by_cached_key(|(_, losses)| {
            Reverse(losses.iter().map(|loss| self.cost(loss)).sum::<Cost>())
        });
        losses
            .iter()
            .take(DEAREST)
            .map(|(at, losses)| self.details(&self.replay.preemptions[*at], losses))
            .collect()
    }

    fn details(&self, decided: &Decided, losses: &[&Loss]) -> DearPreemption {
        let wasted = |victim: Option<usize>| {
            let theirs = losses
                .iter()
                .filter(|loss| victim.is_none_or(|victim| victim == loss.job));
            gpu_hours(theirs.map(|loss| self.cost(loss)).sum())
        };
        let victims =
            decided
                .victims
                .iter()
                .zip(&decided.decision.victims)
                .map(|(index, victim)| {
                    let job = &self.trace.jobs[*index];
                    DearVictim {
                        name: job.name.clone(),
                        project: victim.project.clone(),
                        class: job.class,
                        gpus: job.gpus,
                        kind: job.saving(),
                        cause: victim.cause,
                        wasted_gpu_hours: wasted(Some(*index)),
                    }
                });
        let mut victims = Vec::from_iter(victims);
        victims.sort_by(|a, b| b.wasted_gpu_hours.total_cmp(&a.wasted_gpu_hours));
        let name = decided
            .preemptor
            .map(|job| self.trace.jobs[job].name.clone());
        DearPreemption {
            at_seconds: seconds(decided.at - self.trace.start()),
            preemptor: name.unwrap_or_else(|| decided.decision.preemptor.to_string()),
            project: decided.decision.project.clone(),
            class: decided.decision.class.clone(),
            gpus: decided.decision.gpus,
            waited_seconds: seconds(decided.decision.waited),
            grounds: grounds(decided),
            predicted_gpu_hours: gpu_hours(decided.decision.predicted()),
            wasted_gpu_hours: wasted(None),
            victims,
        }
    }
}
