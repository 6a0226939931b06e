//! The mark on a pod whose ending is [doubted](cede_runtime::doubted_until).
//!
//! A Job that has become Complete or Failed stays so, and every controller goes by its pods'
//! statuses. So the ending of a marked pod is never stored. The driver marks a workload's pods
//! before it asks anything of them; the webhook keeps the old status and writes the ending into the
//! mark; the driver then stops the workload and removes the pod. The API server shows the webhook
//! the mark and the status in one request, so no controller can come between them.

use std::fmt;

use cede_api::parse_time;
use cede_engine::Time;

/// The value of [`cede_api::keys::DOUBTED`]. None is longer than the first, so a pod that had room
/// for the mark has room for its ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    /// Nothing has ended. The driver takes the mark off after this time, unless the pod is stopped.
    Awaited(Time),
    /// A container has ended or restarted, and the rest may still be saving until this time.
    Partial(Time),
    /// The pod ended with this code, or had begun to, before it was deleted.
    Exited(u8),
    /// The pod ran until it was deleted, and then ended with this code.
    Stopped(u8),
}

impl Doubt {
    pub fn read(text: &str) -> Option<Self> {
        match text.split_once(' ')? {
            ("awaited", until) => parse_time(until).ok().map(Self::Awaited),
            ("partial", until) => parse_time(until).ok().map(Self::Partial),
            ("exited", code) => code.parse().ok().map(Self::Exited),
            ("stopped", code) => code.parse().ok().map(Self::Stopped),
            _ => None,
        }
    }

    /// Whether the kubelet has said that all of the pod's containers have ended for good.
    pub const fn has_ended(self) -> bool {
        matches!(self, Self::Exited(_) | Self::Stopped(_))
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Awaited(until) => write!(f, "awaited {until}"),
            Self::Partial(until) => write!(f, "partial {until}"),
            Self::Exited(code) => write!(f, "exited {code}"),
            Self::Stopped(code) => write!(f, "stopped {code}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_is_read_back_and_fits_where_the_first_did() {
        let until = Time::from_secs(1_800_000_000);
        let first = Doubt::Awaited(until);
        for doubt in [
            first,
            Doubt::Partial(until),
            Doubt::Exited(255),
            Doubt::Stopped(255),
        ] {
            assert_eq!(Doubt::read(&doubt.to_string()), Some(doubt));
            assert!(doubt.to_string().len() <= first.to_string().len());
        }
        for garbled in ["", "exited", "exited -1", "awaited soon"] {
            assert_eq!(Doubt::read(garbled), None);
        }
    }
}
