//! One job of a trace.

use cede_engine::{BUILT_IN_CLASSES, Span, Time};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub name: String,
    /// Index into [`crate::Trace::projects`].
    pub project: usize,
    pub submitted: Time,
    /// How long it runs if left alone, its own checkpoints and idle periods included.
    pub duration: Span,
    pub gpus: u32,
    pub class: Class,
    pub preemptible: Option<bool>,
    /// The work between its own checkpoints. Above zero.
    pub checkpoint_interval: Option<Span>,
    /// How long it takes to save when asked.
    pub checkpoint_time: Option<Span>,
    pub restore_time: Option<Span>,
    pub expected_runtime: Option<Span>,
    /// In order.
    pub idle: Vec<IdlePeriod>,
    /// Its line in [`crate::Trace::file`].
    pub line: u64,
}

/// A time in which a job holds its GPUs and does nothing with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdlePeriod {
    /// The work that it has done by then.
    pub after_work: Span,
    pub length: Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    High,
    #[default]
    Medium,
    Low,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::High, Self::Medium, Self::Low];

    pub const fn name(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Medium => "medium",
            Self::Low => "low",
        }
    }

    /// The nearest built-in class at or below a value, else `low`.
    pub(super) fn at_or_below(value: i32) -> Self {
        let built_in = BUILT_IN_CLASSES
            .iter()
            .rev()
            .find(|(_, least)| *least <= value);
        built_in
            .and_then(|(name, _)| Self::named(name))
            .unwrap_or(Self::Low)
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|class| class.name().eq_ignore_ascii_case(name))
    }
}

/// The best that a job can do to keep its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Saving {
    CannotSave,
    SavesByItself,
    CanBeAsked,
}

impl Saving {
    pub const fn in_words(self) -> &'static str {
        match self {
            Self::CannotSave => "cannot save",
            Self::SavesByItself => "saves by itself",
            Self::CanBeAsked => "can be asked",
        }
    }
}

impl Job {
    /// Its duration less its idle periods.
    pub fn work(&self) -> Span {
        self.idle
            .iter()
            .fold(self.duration, |work, period| work - period.length)
    }

    pub fn saving(&self) -> Saving {
        match (self.checkpoint_time, self.checkpoint_interval) {
            (Some(_), _) => Saving::CanBeAsked,
            (None, Some(_)) => Saving::SavesByItself,
            (None, None) => Saving::CannotSave,
        }
    }

    /// What a restart really takes: a minute, where the trace does not say.
    pub fn real_restore_time(&self) -> Span {
        self.restore_time.unwrap_or(Span::minutes(1))
    }
}
