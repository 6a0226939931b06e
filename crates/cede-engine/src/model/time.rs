//! Instants, spans and costs, in whole milliseconds. Arithmetic saturates.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Mul, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Milliseconds since the Unix epoch. Stored and shown as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", description = "RFC 3339", extend("format" = "date-time"))]
pub struct Time(pub i64);

impl Time {
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(timestamp) => timestamp,
            Err(_) if self.0 < 0 => jiff::Timestamp::MIN,
            Err(_) => jiff::Timestamp::MAX,
        }
    }
}

impl From<jiff::Timestamp> for Time {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.timestamp())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(Self::from)
    }
}

/// A length of time in milliseconds. Shown like `1h30m`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Span(pub i64);

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn minutes(minutes: i64) -> Self {
        Self(minutes.saturating_mul(60_000))
    }

    pub const fn hours(hours: i64) -> Self {
        Self(hours.saturating_mul(3_600_000))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.unsigned_abs();
        if self.0 < 0 {
            f.write_str("-")?;
        }
        if (1..1000).contains(&left) {
            return write!(f, "{left}ms");
        }
        if left == 0 {
            return f.write_str("0s");
        }
        let sizes = [86_400_000, 3_600_000, 60_000, 1000];
        for (unit, size) in ["d", "h", "m", "s"].into_iter().zip(sizes) {
            if left >= size {
                write!(f, "{}{unit}", left / size)?;
                left %= size;
            }
        }
        Ok(())
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u32> for Span {
    type Output = Self;
    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(i64::from(times)))
    }
}

/// Training thrown away, in GPU-milliseconds.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub struct Cost(pub u64);

impl Cost {
    pub const ZERO: Self = Self(0);

    /// What `milli_gpus` thousandths of a GPU do in `span`.
    pub fn of(milli_gpus: u64, span: Span) -> Self {
        let millis = span.0.max(0).unsigned_abs();
        if let Some(product) = milli_gpus.checked_mul(millis) {
            return Self(product / 1000);
        }
        let wide = u128::from(milli_gpus) * u128::from(millis) / 1000;
        Self(u64::try_from(wide).unwrap_or(u64::MAX))
    }

    pub const fn from_gpu_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// Rounded to the nearest second.
    pub const fn gpu_seconds(self) -> u64 {
        self.0.saturating_add(500) / 1000
    }
}

impl Add for Cost {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.gpu_seconds() {
            1 => f.write_str("1 GPU-second"),
            seconds @ ..120 => write!(f, "{seconds} GPU-seconds"),
            seconds @ ..3600 => write!(f, "{} GPU-minutes", (seconds + 30) / 60),
            seconds => {
                let tenths = (seconds + 180) / 360;
                write!(f, "{}.{} GPU-hours", tenths / 10, tenths % 10)
            }
        }
    }
}
