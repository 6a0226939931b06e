//! Each workload's recent GPU activity, for its chart. It is kept in memory and decides nothing.

use std::collections::{HashMap, VecDeque};

use cede_engine::{Engine, Event, Time, WorkloadId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MOST_SAMPLES: usize = 120;
/// In milliseconds. With [`MOST_SAMPLES`], a trace reaches back about two hours.
const COARSEST_STEP: i64 = 64_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub at: Time,
    /// The highest reading of any of its cards in the step that begins then.
    pub percent: u8,
}

/// Starts with a sample a second, and grows coarser as it fills.
#[derive(Debug)]
struct Trace {
    step: i64,
    samples: VecDeque<Sample>,
}

impl Trace {
    fn add(&mut self, sample: Sample) {
        self.merge(sample);
        while self.samples.len() > MOST_SAMPLES && self.step < COARSEST_STEP {
            self.step *= 2;
            for sample in std::mem::take(&mut self.samples) {
                self.merge(sample);
            }
        }
        if self.samples.len() > MOST_SAMPLES {
            self.samples.pop_front();
        }
    }

    fn merge(&mut self, Sample { at, percent }: Sample) {
        let at = Time(at.0 - at.0.rem_euclid(self.step));
        match self.samples.back_mut().filter(|last| last.at == at) {
            Some(last) => last.percent = last.percent.max(percent),
            None => self.samples.push_back(Sample { at, percent }),
        }
    }
}

/// By whole workload: a service's trace is of its busiest replica.
#[derive(Debug, Default)]
pub struct Traces(HashMap<WorkloadId, Trace>);

impl Traces {
    /// Applies `event` to the engine, and keeps the traces in step with it.
    pub fn apply(&mut self, engine: &mut Engine, now: Time, event: Event) {
        let mut gone = None;
        match &event {
            Event::Activity(activity)
                if activity.cards > 0 && engine.workload(&activity.workload).is_some() =>
            {
                let trace = self.0.entry(activity.workload.whole());
                let trace = trace.or_insert_with(|| Trace {
                    step: 1000,
                    samples: VecDeque::new(),
                });
                trace.add(Sample {
                    at: now,
                    percent: activity.busiest,
                });
            }
            Event::WorkloadGone(workload) | Event::Finished(workload, _) => {
                gone = Some(workload.whole())
            }
            _ => {}
        }
        engine.apply(now, event);
        if let Some(whole) =
            gone.filter(|whole| self.0.contains_key(whole) && engine.members(whole).is_empty())
        {
            self.0.remove(&whole);
        }
    }

    /// Oldest first.
    pub fn of(&self, workload: &WorkloadId) -> Vec<Sample> {
        self.0
            .get(&workload.whole())
            .map_or_else(Vec::new, |trace| trace.samples.iter().copied().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_trace_stays_small_and_keeps_a_single_busy_sample() {
        let mut trace = Trace {
            step: 1000,
            samples: VecDeque::new(),
        };
        for second in 0..20_000 {
            trace.add(Sample {
                at: Time::from_secs(second),
                percent: if second == 15_001 { 90 } else { 2 },
            });
        }
        assert_eq!(trace.samples.len(), MOST_SAMPLES);
        let busy: Vec<&Sample> = trace
            .samples
            .iter()
            .filter(|sample| sample.percent > 2)
            .collect();
        assert_eq!(
            busy,
            [&Sample {
                at: Time::from_secs(14_976),
                percent: 90
            }]
        );
    }
}
