//! What has happened to a job since its submission. These types are stored, and sent over the
//! socket: add fields with defaults, and rename none.

use std::fmt;

use cede_engine::{Span, Time, WorkloadId};
use serde::{Deserialize, Serialize};

use crate::{LostFreeze, Restart, Terms};

/// How many of a job's starts are remembered, from the last.
const STARTS_KEPT: usize = 100;
/// The pause before a job is started again doubles with each exit, between these two.
const FIRST_PAUSE: Span = Span::secs(1);
const LONGEST_PAUSE: Span = Span::minutes(5);
/// After a run this long, the pause is the first again.
const STEADY_RUN: Span = Span::minutes(10);

/// Only the driver changes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    /// [`cede_engine::Standing::starts`] of the last run that is entered here.
    pub run: u32,
    pub starts: Vec<Start>,
    /// Those of its last run.
    pub cards: Vec<String>,
    /// Over the runs that are over.
    pub ran: Span,
    pub running_since: Option<Time>,
    /// How often it has exited of its own accord and been started again.
    pub restarts: u32,
    pub pause: Option<Pause>,
    pub has_met_dependencies: bool,
    /// Its last freeze, if that was lost.
    pub lost_freeze: Option<LostFreeze>,
    pub outcome: Option<Outcome>,
}

/// One start of a job's command. A thaw is none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Start {
    /// From 1.
    pub number: u32,
    pub at: Time,
    pub cards: Vec<String>,
    /// Where its output begins in the job's log.
    pub log_offset: u64,
}

/// The wait after a job's last exit.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub exit_code: i32,
    pub length: Span,
    pub until: Time,
}

/// How a job came to its end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
#[non_exhaustive]
pub enum Outcome {
    Succeeded,
    Failed {
        exit_code: i32,
    },
    Cancelled,
    TimedOut,
    OutOfMemory,
    /// It never ran, since this job that it was to run after did not succeed.
    DependencyFailed {
        job: WorkloadId,
    },
    /// It was in the foreground, and cede had to stop it.
    Stopped {
        why: String,
    },
}

impl Course {
    pub fn begin_run(&mut self, run: u32, at: Time, cards: &[String]) {
        self.end_run(at);
        (self.run, self.running_since, self.cards) = (run, Some(at), cards.to_vec());
    }

    /// The run that has just begun starts the command, and is no thaw.
    pub fn note_start(&mut self, at: Time, log_offset: u64) {
        // A release that kept no course may have begun the runs before this one.
        let earlier = self.run.saturating_sub(1);
        let number = self.starts.last().map_or(earlier, |last| last.number);
        self.starts.push(Start {
            number: number.saturating_add(1),
            at,
            cards: self.cards.clone(),
            log_offset,
        });
        if self.starts.len() > STARTS_KEPT {
            self.starts.remove(0);
        }
    }

    pub fn end_run(&mut self, at: Time) {
        self.ran = self.ran_until(at);
        self.running_since = None;
    }

    pub fn ran_until(&self, at: Time) -> Span {
        let present = self.running_since.map(|since| (at - since).max(Span::ZERO));
        self.ran + present.unwrap_or_default()
    }

    /// Has the job pause and start again, if its terms ask for that after this exit.
    pub fn try_again(&mut self, terms: &Terms, exit_code: i32, at: Time) -> bool {
        let is_wanted = match terms.restart {
            Some(Restart::Always) => true,
            Some(Restart::OnFailure) => exit_code != 0,
            None => exit_code != 0 && self.restarts < terms.retries,
        };
        if is_wanted {
            let was_steady = (self.starts.last()).is_some_and(|last| at - last.at >= STEADY_RUN);
            let last = self.pause.filter(|_| !was_steady);
            let length = last.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(last.length * 2));
            self.restarts = self.restarts.saturating_add(1);
            self.pause = Some(Pause {
                exit_code,
                length,
                until: at + length,
            });
        }
        is_wanted
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cede: run {} began at {}", self.number, self.at)?;
        match &self.cards[..] {
            [] => Ok(()),
            [card] => write!(f, " on card {card}"),
            cards => write!(f, " on cards {}", cards.join(",")),
        }
    }
}

impl Outcome {
    /// As a shell reports a death by SIGXCPU, and by SIGKILL.
    const TIMED_OUT: i32 = 152;
    const OUT_OF_MEMORY: i32 = 137;
    /// As `env` exits when it cannot run its command.
    const DEPENDENCY_FAILED: i32 = 125;
    /// `EX_TEMPFAIL`: try again later.
    pub(crate) const STOPPED: i32 = 75;

    pub(crate) const fn of_exit_code(exit_code: Option<i32>) -> Self {
        match exit_code {
            None => Self::Cancelled,
            Some(0) => Self::Succeeded,
            Some(exit_code) => Self::Failed { exit_code },
        }
    }

    /// `None` for a cancelled job.
    pub const fn exit_code(&self) -> Option<i32> {
        match self {
            Self::Succeeded => Some(0),
            Self::Failed { exit_code } => Some(*exit_code),
            Self::Cancelled => None,
            Self::TimedOut => Some(Self::TIMED_OUT),
            Self::OutOfMemory => Some(Self::OUT_OF_MEMORY),
            Self::DependencyFailed { .. } => Some(Self::DEPENDENCY_FAILED),
            Self::Stopped { .. } => Some(Self::STOPPED),
        }
    }

    /// For a table.
    pub const fn in_short(&self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed { .. } => "failed",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed out",
            Self::OutOfMemory => "out of memory",
            Self::DependencyFailed { .. } => "dependency failed",
            Self::Stopped { .. } => "stopped",
        }
    }
}

/// The words that follow a job's id in a sentence.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Succeeded => f.write_str("succeeded"),
            Self::Failed { exit_code } => write!(f, "failed with exit code {exit_code}"),
            Self::Cancelled => f.write_str("was cancelled"),
            Self::TimedOut => f.write_str("was stopped at its time limit"),
            Self::OutOfMemory => f.write_str("was killed for using more than its --memory"),
            Self::DependencyFailed { job } => {
                write!(f, "never ran, because its dependency {job} did not succeed")
            }
            Self::Stopped { why } => write!(f, "was stopped for good: {why}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Time,
    /// 128 plus the signal for a job that a signal ended. `None` for a cancelled job.
    pub exit_code: Option<i32>,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Outcome::of_exit_code(self.exit_code).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_pauses_twice_as_long_each_time_until_a_run_is_steady() {
        let terms = Terms {
            restart: Some(Restart::Always),
            ..Terms::default()
        };
        let (mut course, mut now) = (Course::default(), Time(0));
        let mut pause_after = |run: Span| {
            course.note_start(now, 0);
            assert!(course.try_again(&terms, 0, now + run));
            let pause = course.pause.unwrap();
            now = pause.until;
            pause.length.0 / 1000
        };
        let pauses = Vec::from_iter((0..11).map(|_| pause_after(Span::secs(1))));
        assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
        assert_eq!(pause_after(STEADY_RUN), 1);
    }
}
