//! What would cut each project's loss, worked out from its own stops. These types are the API's
//! JSON: add, and never rename.

use std::cmp::Reverse;
use std::fmt;

use cede_engine::{Cost, Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::preemptions::Loss;
use crate::{Error, History, Scope};

/// What a save is taken to last in a project that made none on request.
const ASSUMED_SAVE: Span = Span::minutes(2);
/// A restore this short counts as fast already.
const FAST_RESTORE: Span = Span::minutes(1);
/// The intervals between checkpoints that are tried, in minutes.
const INTERVALS: [i64; 9] = [5, 10, 15, 30, 60, 120, 240, 480, 1440];
/// Less than this is not worth anybody's time.
const LEAST_GAIN: Cost = Cost::from_gpu_seconds(60);

/// One change to a project's programs, and what it would have spared. Each is worked out alone, with
/// the same stops at the same moments, so a project's gains do not add up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Advice {
    pub project: String,
    pub change: Change,
    /// How much less the project would have lost, after the time that the change itself takes.
    pub gain_gpu_seconds: u64,
    /// How many stops would have lost less.
    pub stops: u64,
    /// What those stops lost in unsaved work or, for a faster restore, in restoring.
    pub lost_gpu_seconds: u64,
    /// What the gain rests on, with its figures.
    pub assumption: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Change {
    SaveOnRequest,
    SaveMoreOften,
    RestoreFaster,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SaveOnRequest => "saving on request",
            Self::SaveMoreOften => "saving more often",
            Self::RestoreFaster => "a faster restore",
        })
    }
}

/// The stops that one change would have made cheaper.
#[derive(Default)]
struct Estimate {
    stops: u64,
    lost: Cost,
    /// What they would have lost with the change, and what the change itself would have taken.
    instead: Cost,
}

impl Estimate {
    /// Counts a stop if it would have lost less, and says whether it would.
    fn add(&mut self, lost: Cost, instead: Cost) -> bool {
        if instead < lost {
            self.stops += 1;
            (self.lost, self.instead) = (self.lost + lost, self.instead + instead);
        }
        instead < lost
    }

    const fn gain(&self) -> Cost {
        Cost(self.lost.0.saturating_sub(self.instead.0))
    }
}

fn on_its_gpus(loss: &Loss, span: Span) -> Cost {
    loss.gpus.during(span)
}

/// How long a project's saves are taken to last, and that in words with its source.
fn save_time(losses: &[Loss]) -> (Span, String) {
    let mut times = Vec::from_iter(losses.iter().filter_map(|loss| loss.save_took));
    times.sort();
    let Some(median) = times.get(times.len() / 2) else {
        let words = format!("a save takes {ASSUMED_SAVE} (a guess, as none was measured)");
        return (ASSUMED_SAVE, words);
    };
    // Whole seconds, so that the figure that is shown is the one that is used.
    let takes = Span::secs(median.0.max(1).saturating_add(999) / 1000);
    let source = format!("the median of {} on request", times.len());
    (takes, format!("a save takes {takes} ({source})"))
}

/// Each stop that lost unsaved work would have lost the time of one save instead.
fn saving_on_request(losses: &[Loss]) -> (Estimate, String) {
    let (takes, mut assumption) = save_time(losses);
    let (mut estimate, mut missed) = (Estimate::default(), 0);
    for loss in losses {
        if let Some(unsaved) = loss.unsaved
            && estimate.add(unsaved, on_its_gpus(loss, takes))
            && loss.missed_deadline
        {
            missed += 1;
        }
    }
    if missed > 0 {
        assumption += &format!(", and meets the deadline that {missed} of these missed");
    }
    (estimate, assumption)
}

/// Each stop that lost more than an interval would have lost half of one, on average. Nobody knows
/// beforehand which runs will be stopped, so all that the project `used` pays for the saves. The
/// interval is the one that gains most.
fn saving_more_often(losses: &[Loss], used: Cost) -> (Estimate, String) {
    let (takes, save_in_words) = save_time(losses);
    // Work that was lost in the period may have been done before it.
    let used = used.max(losses.iter().filter_map(|loss| loss.unsaved).sum());
    let with_interval = |interval: Span| {
        let mut estimate = Estimate::default();
        for loss in losses {
            if let Some(unsaved) = loss.unsaved
                && unsaved > on_its_gpus(loss, interval)
                && loss.interval.is_none_or(|its| its > interval)
            {
                estimate.add(unsaved, on_its_gpus(loss, Span(interval.0 / 2)));
            }
        }
        let saving = u128::from(used.0) * u128::from(takes.0.unsigned_abs())
            / u128::from(interval.0.unsigned_abs());
        let saving = Cost(saving.try_into().unwrap_or(u64::MAX));
        estimate.instead = estimate.instead + saving;
        let assumption = format!(
            "it saves every {interval}, so these stops lose {} each; {save_in_words}, so saving takes {saving} of the {used} that it ran",
            Span(interval.0 / 2)
        );
        (estimate, assumption)
    };
    let tried = INTERVALS.map(Span::minutes).map(with_interval);
    let best = tried.into_iter().max_by_key(|(one, _)| one.gain());
    best.unwrap_or_default()
}

/// Each slow restore would have taken half as long.
fn restoring_faster(losses: &[Loss]) -> (Estimate, String) {
    let (mut estimate, mut unmeasured) = (Estimate::default(), 0);
    for loss in losses {
        let halved = Cost(loss.restore.0 / 2).max(on_its_gpus(loss, FAST_RESTORE));
        if estimate.add(loss.restore, halved) && !loss.restore_measured {
            unmeasured += 1;
        }
    }
    let mut assumption = format!("a restore takes half as long, but at least {FAST_RESTORE}");
    if unmeasured > 0 {
        assumption += &format!("; {unmeasured} of these went unreported, and count as predicted");
    }
    (estimate, assumption)
}

/// The largest gain first.
fn advice_for(project: &str, losses: &[Loss], used: Cost) -> Vec<Advice> {
    let estimates = [
        (Change::SaveOnRequest, saving_on_request(losses)),
        (Change::SaveMoreOften, saving_more_often(losses, used)),
        (Change::RestoreFaster, restoring_faster(losses)),
    ];
    let mut advice = Vec::new();
    for (change, (estimate, assumption)) in estimates {
        if estimate.gain() >= LEAST_GAIN {
            advice.push(Advice {
                project: project.into(),
                change,
                gain_gpu_seconds: estimate.gain().gpu_seconds(),
                stops: estimate.stops,
                lost_gpu_seconds: estimate.lost.gpu_seconds(),
                assumption,
            });
        }
    }
    advice.sort_by_key(|one| Reverse(one.gain_gpu_seconds));
    advice
}

impl History {
    /// By project, from the stops from `since` up to but not including `until`. GPUs that are in use
    /// count only until `now`.
    pub(crate) async fn advice(
        &self,
        since: Time,
        until: Time,
        now: Time,
        scope: &Scope,
    ) -> Result<Vec<Advice>, Error> {
        let mut advice = Vec::new();
        for (project, losses) in self.losses(since, until, scope).await? {
            let used = self.used(&project, since, until.min(now)).await?;
            advice.extend(advice_for(&project, &losses, used));
        }
        Ok(advice)
    }
}
