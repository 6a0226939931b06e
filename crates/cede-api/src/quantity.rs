//! Kubernetes quantities, without floating point.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use cede_engine::CPU;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const LONGEST: usize = 128;
const PATTERN: &str = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$";

/// An amount such as `8`, `500m` or `0.5Gi`. It is never negative, and its whole units fit 64 bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quantity {
    text: String,
    units: u64,
    millis: u128,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadQuantity {
    #[error("{0:?} is not a quantity; write it like 8, 500m, 1.5 or 64Gi")]
    Malformed(String),
    #[error("{0:?} is negative; write 0 or more")]
    Negative(String),
    #[error("{0:?} is too large to count in 64 bits; write a smaller amount")]
    TooLarge(String),
    #[error("{0:?} is not a whole number; write it like 1 or 8")]
    Fractional(String),
}

impl Quantity {
    /// Whole units, rounded up as Kubernetes does.
    pub const fn units(&self) -> u64 {
        self.units
    }

    /// Thousandths, rounded up as Kubernetes does.
    pub fn millis(&self) -> Result<u64, BadQuantity> {
        u64::try_from(self.millis).map_err(|_| BadQuantity::TooLarge(self.text.clone()))
    }

    /// The amount as a count of things that cannot be divided, such as GPUs.
    pub fn whole(&self) -> Result<u64, BadQuantity> {
        if self.millis.is_multiple_of(1000) {
            Ok(self.units)
        } else {
            Err(BadQuantity::Fractional(self.text.clone()))
        }
    }

    /// The amount in the engine's unit for `resource`.
    pub fn amount_of(&self, resource: &str) -> Result<u64, BadQuantity> {
        match resource {
            CPU => self.millis(),
            // Kubernetes refuses a part of an extended resource.
            _ if resource.contains('/') && !resource.contains("kubernetes.io/") => self.whole(),
            _ => Ok(self.units),
        }
    }
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i64)> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
        .into_iter()
        .zip((10..).step_by(10))
        .map(|(s, n)| (s, (n, 0)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
        .into_iter()
        .zip((-9..).step_by(3));
    let named = binary
        .chain(decimal.map(|(s, n)| (s, (0, n))))
        .find(|(name, _)| *name == suffix);
    named.map(|(_, powers)| powers).or_else(|| {
        Some((
            0,
            suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(),
        ))
    })
}

/// `digits × 2^twos × 10^tens` rounded up, or `None` past 128 bits. Long multiplication keeps every
/// digit.
fn scaled_up(digits: impl DoubleEndedIterator<Item = u8>, twos: u32, tens: i64) -> Option<u128> {
    let mut product = Vec::new();
    let mut carry = 0u128;
    let mut digits = digits.rev().map(|digit| u128::from(digit - b'0') << twos);
    loop {
        let term = match digits.next() {
            Some(term) => term,
            None if carry > 0 => 0,
            None => break,
        };
        product.push((carry + term) % 10);
        carry = (carry + term) / 10;
    }
    let (fraction, whole) =
        product.split_at(usize::try_from(-tens).unwrap_or(0).min(product.len()));
    let whole = whole
        .iter()
        .rev()
        .try_fold(0u128, |sum, digit| sum.checked_mul(10)?.checked_add(*digit))?;
    match whole.checked_add(fraction.iter().any(|digit| *digit > 0).into())? {
        0 => Some(0),
        rounded => rounded.checked_mul(10u128.checked_pow(u32::try_from(tens).unwrap_or(0))?),
    }
}

impl FromStr for Quantity {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let text = text.trim();
        let shown = || text.chars().take(40).collect::<String>();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let well_formed =
            text.len() <= LONGEST && whole.len() + fraction.len() > 0 && !fraction.contains('.');
        if !well_formed {
            return Err(BadQuantity::Malformed(shown()));
        }
        let (twos, tens) = scale(suffix).ok_or_else(|| BadQuantity::Malformed(shown()))?;
        let millis = scaled_up(
            whole.bytes().chain(fraction.bytes()),
            twos,
            tens + 3 - fraction.len() as i64,
        );
        if text.starts_with('-') && millis != Some(0) {
            return Err(BadQuantity::Negative(shown()));
        }
        millis
            .and_then(|millis| {
                Some(Self {
                    text: text.into(),
                    units: millis.div_ceil(1000).try_into().ok()?,
                    millis,
                })
            })
            .ok_or_else(|| BadQuantity::TooLarge(shown()))
    }
}

impl From<u64> for Quantity {
    fn from(units: u64) -> Self {
        Self {
            text: units.to_string(),
            units,
            millis: u128::from(units) * 1000,
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.text.parse::<i64>() {
            Ok(number) => serializer.serialize_i64(number),
            Err(_) => serializer.serialize_str(&self.text),
        }
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::field::scalar_text(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": PATTERN, "minimum": 0, "maxLength": LONGEST})
    }
}
