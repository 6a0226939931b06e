//! How one job spends its time: restoring, working, saving and idling.

use cede_engine::{Span, Time};

use crate::Job;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Doing {
    /// It holds no GPUs.
    #[default]
    Nothing,
    Restoring,
    Working,
    /// Saving on request. A job's own checkpoints count as work.
    Saving,
    Idling,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub doing: Doing,
    since: Time,
    /// What it had done at `since`.
    work: Span,
    /// The work that its last checkpoint holds.
    pub saved: Span,
    /// It is to save as soon as it has restored.
    pub asked: bool,
    /// How many of its idle periods have begun. Work that is done again does not repeat them.
    idle_begun: usize,
    /// The end of its latest idle period. Its owner is away until then, whether or not the job
    /// runs.
    pub idle_until: Option<Time>,
}

impl Progress {
    fn work_at(&self, now: Time) -> Span {
        if self.doing == Doing::Working {
            self.work + (now - self.since)
        } else {
            self.work
        }
    }

    fn time_of(&self, work: Span) -> Time {
        self.since + (work - self.work)
    }

    /// When what it is doing comes to an end by itself.
    pub fn due(&self, job: &Job) -> Option<Time> {
        match self.doing {
            Doing::Nothing => None,
            Doing::Restoring => Some(self.since + job.real_restore_time()),
            Doing::Saving => Some(self.since + job.checkpoint_time.unwrap_or_default()),
            Doing::Idling => self.idle_until,
            Doing::Working => Some(
                self.time_of(
                    job.idle
                        .get(self.idle_begun)
                        .map_or_else(|| job.work(), |idle| idle.after_work),
                ),
            ),
        }
    }

    /// Turns to something else, and returns how long it spent on the last thing.
    pub fn turn_to(&mut self, doing: Doing, now: Time) -> Span {
        let spent = now - self.since;
        (self.work, self.since, self.doing) = (self.work_at(now), now, doing);
        spent
    }

    /// What it turns to when nothing else is under way: [`Doing::Nothing`] once it has finished.
    pub fn choose_next(&mut self, job: &Job, now: Time) -> Doing {
        let work = self.work_at(now);
        if std::mem::take(&mut self.asked) {
            Doing::Saving
        } else if self.idle_until.is_some_and(|until| until > now) {
            Doing::Idling
        } else if let Some(idle) = job
            .idle
            .get(self.idle_begun)
            .filter(|idle| idle.after_work <= work)
        {
            self.idle_begun += 1;
            self.idle_until = Some(now + idle.length);
            Doing::Idling
        } else if work < job.work() {
            Doing::Working
        } else {
            Doing::Nothing
        }
    }

    /// When it next saves by itself: one interval of work after its last checkpoint of either kind.
    pub fn next_own_save(&self, job: &Job) -> Option<Time> {
        let work = self.saved + job.checkpoint_interval?;
        if self.doing != Doing::Working || work >= job.work() {
            return None;
        }
        Some(self.time_of(work))
    }

    /// Takes every checkpoint of its own that is due by `now`, and returns the time of the last.
    pub fn save_by_itself(&mut self, job: &Job, now: Time) -> Option<Time> {
        let interval = job.checkpoint_interval?.0;
        let unsaved = self.work_at(now) - self.saved;
        self.saved = self.saved + Span(unsaved.0 / interval * interval);
        Some(self.time_of(self.saved))
    }

    pub fn complete_save(&mut self) {
        self.saved = self.work;
    }

    /// Goes back to its last checkpoint after a stop, and returns the work that is lost.
    pub fn fall_back(&mut self) -> Span {
        self.asked = false;
        std::mem::replace(&mut self.work, self.saved) - self.saved
    }
}
