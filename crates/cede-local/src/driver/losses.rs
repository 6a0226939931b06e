//! Says that a freeze was lost after all: in the logs, in `cede why`, and on the preemption's record.
//!
//! The engine closed its account of the stop when the job was frozen, so it cannot.

use std::io::Write;

use cede_engine::{Cost, Fate, Remark, Span, Standing, WorkloadId};

use super::LocalDriver;
use crate::LostFreeze;
use crate::machine::{now, private};

impl LocalDriver {
    /// The job's frozen processes have gone without going on. Call it while its last stop is still
    /// the one that froze them.
    pub(super) fn note_lost_freeze(&mut self, id: &WorkloadId, why: String, has_saved: bool) {
        let Some(job) = self.jobs.get_mut(id) else {
            return;
        };
        let row = &mut job.row;
        let unsaved = if has_saved {
            Span::ZERO
        } else {
            unsaved(&row.standing)
        };
        let (at, weight) = (now(), u64::from(row.job.submission.gpus) * 1000);
        let lost = LostFreeze {
            at,
            why,
            lost: Cost::of(weight, unsaved),
        };
        tracing::warn!(workload = %id, "its freeze is lost: {lost}");
        // `cede why` says the same, so a log that cannot be written is no failure.
        let _ = private(&self.machine.log_path(row.number)).and_then(|mut log| {
            writeln!(
                log,
                "cede: {lost}. The command will run again from its start."
            )
        });
        let stop = row.standing.last_stop.as_ref();
        if let Some(preemption) = stop.and_then(|stop| stop.why.preemption()) {
            let fate = Fate::NotFrozen {
                why: lost.to_string(),
            };
            self.remarks
                .push(Remark::new(preemption, at, id.clone(), fate));
        }
        row.course.lost_freeze = Some(lost);
        self.unstored.jobs.insert(id.clone());
    }

    /// The job is frozen again, so an earlier freeze no longer explains anything.
    pub(super) fn forget_lost_freeze(&mut self, id: &WorkloadId) {
        let job = self.jobs.get_mut(id);
        if job
            .and_then(|job| job.row.course.lost_freeze.take())
            .is_some()
        {
            self.unstored.jobs.insert(id.clone());
        }
    }
}

/// How long a job had run since its last checkpoint when it last stopped, at the most.
pub fn unsaved(standing: &Standing) -> Span {
    let Some(stop) = &standing.last_stop else {
        return Span::ZERO;
    };
    let saved = standing
        .saved
        .last
        .as_ref()
        .filter(|_| !standing.saved.distrusted);
    let since_saving = saved.map_or(stop.progress, |last| stop.at - last.at);
    since_saving.min(stop.progress).max(Span::ZERO)
}
