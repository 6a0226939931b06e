//! Exact amounts of GPUs, and the parts into which a card can be divided.

#![allow(
    clippy::disallowed_types,
    reason = "an amount is written as a JSON number, and no decision is made from that"
)]

use std::borrow::Cow;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Cost, Span};

/// An exact amount of GPUs, such as 8 or one seventh. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpus(pub(crate) u64);

impl Gpus {
    pub const ZERO: Self = Self(0);
    /// In units that every number up to 16 divides, and so do 48, 64 and 1,000.
    pub const ONE: Self = Self(72_072_000);

    pub const fn whole(cards: u64) -> Self {
        Self(cards.saturating_mul(Self::ONE.0))
    }

    pub const fn thousandths(thousandths: u64) -> Self {
        Self(thousandths.saturating_mul(Self::ONE.0 / 1000))
    }

    /// One of so many equal parts. It rounds down, so that all of them fit in the whole.
    pub fn divided_by(self, parts: u64) -> Self {
        Self(self.0 / parts.max(1))
    }

    pub const fn rounded_up(self) -> u64 {
        self.0.div_ceil(Self::ONE.0)
    }

    pub const fn is_whole(self) -> bool {
        self.0.is_multiple_of(Self::ONE.0)
    }

    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }

    /// The nearest amount. It gives back exactly what [`Self::as_f64`] was called on.
    pub fn from_f64(gpus: f64) -> Self {
        Self((gpus * Self::ONE.0 as f64).round() as u64)
    }

    /// The GPU time of so many GPUs in `span`.
    pub fn during(self, span: Span) -> Cost {
        let millis = span.0.max(0).unsigned_abs();
        if let Some(product) = self.0.checked_mul(millis) {
            return Cost(product / Self::ONE.0);
        }
        let wide = u128::from(self.0) * u128::from(millis) / u128::from(Self::ONE.0);
        Cost(u64::try_from(wide).unwrap_or(u64::MAX))
    }

    /// In words, such as `1 GPU` or `0.143 GPUs`.
    pub fn in_words(self) -> String {
        format!("{self} GPU{}", if self == Self::ONE { "" } else { "s" })
    }
}

/// With up to three decimals.
impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = format!("{:.3}", self.as_f64());
        f.pad(decimals.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Add for Gpus {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Gpus {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Gpus {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Gpus {
    type Output = Self;
    fn mul(self, times: u64) -> Self {
        Self(self.0.saturating_mul(times))
    }
}

impl Sum for Gpus {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl Serialize for Gpus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_whole() {
            serializer.serialize_u64(self.rounded_up())
        } else {
            serializer.serialize_f64(self.as_f64())
        }
    }
}

impl<'de> Deserialize<'de> for Gpus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer).map(Self::from_f64)
    }
}

impl JsonSchema for Gpus {
    fn schema_name() -> Cow<'static, str> {
        "Gpus".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "number", "minimum": 0})
    }
}

/// What one device of a GPU resource is on a node, where that is less than a whole card.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct CardPart {
    pub share: Gpus,
    /// That of a slice or a partition, such as `1g.10gb`. It is a model too.
    pub profile: Option<String>,
    /// Others compute on the same hardware, so its activity proves nothing about its holder.
    pub is_shared: bool,
}

impl CardPart {
    pub const WHOLE: Self = Self {
        share: Gpus::ONE,
        profile: None,
        is_shared: false,
    };

    /// A MIG slice or an AMD partition.
    pub fn slice(profile: &str, share: Gpus) -> Self {
        Self {
            share,
            profile: Some(profile.into()),
            is_shared: false,
        }
    }

    /// One of so many time-sliced or MPS replicas of this.
    #[must_use]
    pub fn replicated(self, replicas: u64) -> Self {
        Self {
            share: self.share.divided_by(replicas),
            is_shared: self.is_shared || replicas > 1,
            ..self
        }
    }
}
