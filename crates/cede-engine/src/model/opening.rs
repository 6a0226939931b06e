//! When reservations and booked maintenance, all together, leave a waiter room.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{OTHER, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind")]
#[non_exhaustive]
pub enum Opening {
    Known {
        at: Time,
    },
    /// One of them has no end, or too many follow each other.
    Unknown,
}

impl Opening {
    pub(super) const fn time(self) -> Option<Time> {
        match self {
            Self::Known { at } => Some(at),
            Self::Unknown => None,
        }
    }

    pub(super) fn remedy(self) -> String {
        let or_then = if self.time().is_some() {
            "then, or when other room appears"
        } else {
            "when other room appears"
        };
        format!("It can start {or_then}. An administrator can override the reservations.")
    }

    /// It leaves out the end of the reservation that it names, which would pass for the opening.
    pub(super) fn describe(self, reservation: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match reservation {
            OTHER => f.write_str("It would fit but for another project's reservation")?,
            name => write!(f, "It would fit but for reservation {name}")?,
        }
        f.write_str(" and further reservations or maintenance, ")?;
        match self {
            Self::Known { at } => write!(f, "which leave it no room until {at}."),
            Self::Unknown => f.write_str("and no time is known at which they leave it room."),
        }
    }
}
