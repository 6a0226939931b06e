//! What an account has used and borrowed over time.

#![expect(
    clippy::disallowed_types,
    reason = "serde names floats in the code that it derives"
)]

use serde::{Deserialize, Serialize};

use super::{Cost, Gpus, Meter, Time};

/// An account's GPU time. A stored format, which reads a [`Meter`] and can be read as one.
///
/// It changes only when the account's GPUs in use or borrowed do, or the month does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
#[non_exhaustive]
pub struct MeterV2 {
    pub as_of: Time,
    /// From the start of the month of `as_of` until then.
    pub used: Cost,
    /// In use from then on.
    pub gpus: Gpus,
    /// The warning at 80% has been given this month.
    pub warned: bool,
    /// The part of `gpus` that is above its quota, while fair share is on.
    pub borrowed_gpus: Gpus,
    /// GPU time above its quota until `as_of`, which counts for half after each half-life.
    pub recent_borrowing: Cost,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    #[serde(flatten)]
    rounded: Meter,
    exact_gpus: Option<Gpus>,
    borrowed_gpus: Gpus,
    recent_borrowing: Cost,
}

impl From<Stored> for MeterV2 {
    fn from(stored: Stored) -> Self {
        let rounded = stored.rounded;
        Self {
            as_of: rounded.as_of,
            used: rounded.used,
            gpus: stored.exact_gpus.unwrap_or(Gpus::whole(rounded.gpus)),
            warned: rounded.warned,
            borrowed_gpus: stored.borrowed_gpus,
            recent_borrowing: stored.recent_borrowing,
        }
    }
}

impl From<MeterV2> for Stored {
    fn from(meter: MeterV2) -> Self {
        Self {
            rounded: meter.into(),
            exact_gpus: Some(meter.gpus),
            borrowed_gpus: meter.borrowed_gpus,
            recent_borrowing: meter.recent_borrowing,
        }
    }
}

impl From<Meter> for MeterV2 {
    fn from(rounded: Meter) -> Self {
        Self::from(Stored {
            rounded,
            ..Stored::default()
        })
    }
}

impl From<MeterV2> for Meter {
    fn from(meter: MeterV2) -> Self {
        Self {
            as_of: meter.as_of,
            used: meter.used,
            gpus: meter.gpus.rounded_up(),
            warned: meter.warned,
        }
    }
}
