//! Kills a run whose long grace would keep a waiter from its cards past the cap on grace.
//!
//! The server does this and not the supervisor, which may be of a release that knows no cap.

use cede_engine::{Engine, Span, Time};

use super::{LiveJob, LocalDriver, Processes};

/// How soon a run that is overdue is looked at again, since its processes may have forked.
const KILL_AGAIN_AFTER: Span = Span::secs(1);

impl LocalDriver {
    /// Returns when it should be called next.
    pub(super) fn kill_overdue(&self, engine: &Engine, now: Time) -> Option<Time> {
        let cap = self.settings.declared_time_cap;
        let has_long_grace = |job: &&LiveJob| {
            matches!(job.processes, Processes::Running) && job.row.job.submission.grace > cap
        };
        let is_room_wanted = || {
            let has_hold = |job: &LiveJob| job.row.standing.hold.is_some();
            self.jobs.values().any(has_hold) || !engine.waiting_for_room(1, now).is_empty()
        };
        let next_look = |job: &LiveJob| {
            let stop = job.row.standing.run.as_ref()?.stop.as_ref()?;
            if now < stop.since + cap {
                return Some(stop.since + cap);
            }
            // A job that its owner has stopped keeps its whole grace while nobody wants its room.
            if stop.why.preemption().is_none() && !is_room_wanted() {
                return None;
            }
            self.run_of(&job.row).kill();
            Some(now + KILL_AGAIN_AFTER)
        };
        self.jobs
            .values()
            .filter(has_long_grace)
            .filter_map(next_look)
            .min()
    }
}
