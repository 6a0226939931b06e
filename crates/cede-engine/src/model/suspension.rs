//! Who suspended a workload.

use serde::{Deserialize, Serialize};

use super::{Span, StopCause, Time};

/// How far the clock that dates a suspension may be ahead of the engine's.
const CLOCK_MARGIN: Span = Span::secs(1);

/// The last time that a user suspended a workload. A stored format: add, and never rename.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suspension {
    /// As they were authenticated.
    pub user: String,
    pub at: Time,
}

impl Suspension {
    pub fn new(user: &str, at: Time) -> Self {
        let user = user.into();
        Self { user, at }
    }

    /// Whether it can be behind a stop at this time. A stopped workload may be resumed, and be
    /// suspended by someone else before it has run again.
    pub(crate) fn precedes(&self, stop: Time) -> bool {
        self.at <= stop + CLOCK_MARGIN
    }
}

impl StopCause {
    /// [`Self::in_short`] of a stop at this time, naming the user if the suspension is behind it.
    pub fn in_short_after(&self, suspension: Option<&Suspension>, at: Time) -> String {
        match suspension {
            Some(one) if *self == Self::Owner && one.precedes(at) => {
                format!("suspended by {}", one.user)
            }
            _ => self.in_short(),
        }
    }
}
