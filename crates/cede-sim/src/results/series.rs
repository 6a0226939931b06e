//! How a replay went over time, in equal steps.

use cede_engine::{Span, Time};

use super::gpu_hours;
use crate::{Job, Replay, Trace};

const STEPS: usize = 240;

/// Each list has one value for each step.
pub struct Series {
    /// The mean in the step.
    pub gpus_held: Vec<f64>,
    /// The mean in the step, of jobs that have been submitted and neither run nor have finished.
    pub gpus_waiting: Vec<f64>,
    /// From the start until the end of the step.
    pub wasted_gpu_hours: Vec<f64>,
}

impl Series {
    /// From the first submission for `length`, which is above zero.
    pub fn of(trace: &Trace, replay: &Replay, length: Span) -> Self {
        let step_of = |at: Time| {
            ((at - trace.start()).0 as f64 / length.0 as f64).clamp(0.0, 1.0) * STEPS as f64
        };
        let spread = |means: &mut [f64], job: &Job, from: Time, until: Time| {
            let (from, until) = (step_of(from), step_of(until));
            for (step, mean) in means
                .iter_mut()
                .enumerate()
                .take(until.ceil() as usize)
                .skip(from as usize)
            {
                *mean += trace.gpus_of(job).as_f64()
                    * (until.min(step as f64 + 1.0) - from.max(step as f64));
            }
        };
        let [mut gpus_held, mut present, mut wasted] = [(); 3].map(|()| vec![0.0; STEPS]);
        for stay in &replay.stays {
            spread(&mut gpus_held, &trace.jobs[stay.job], stay.from, stay.until);
        }
        for (job, fate) in trace.jobs.iter().zip(&replay.fates) {
            spread(
                &mut present,
                job,
                job.submitted,
                fate.finished.unwrap_or(trace.start() + length),
            );
        }
        for loss in &replay.losses {
            wasted[(step_of(loss.at) as usize).min(STEPS - 1)] +=
                gpu_hours(trace.cost(&trace.jobs[loss.job], loss.span));
        }
        for step in 1..STEPS {
            wasted[step] += wasted[step - 1];
        }
        let gpus_waiting = present
            .iter()
            .zip(&gpus_held)
            .map(|(present, held)| (present - held).max(0.0))
            .collect();
        Self {
            gpus_held,
            gpus_waiting,
            wasted_gpu_hours: wasted,
        }
    }
}
