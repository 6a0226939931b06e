//! Durations and times as people write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use cede_engine::{Span, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const UNITS: [(&str, u128); 5] = [
    ("ms", 1),
    ("s", 1000),
    ("m", 60_000),
    ("h", 3_600_000),
    ("d", 86_400_000),
];
const PATTERN: &str = r"^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d))+)$";

/// A length of time written like `90s`, `10m`, `1h30m` or `2d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Duration(pub Span);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write it with a unit, like 90s, 10m, 1h30m or 2d")]
pub struct BadDuration(String);

/// The milliseconds of the number and unit that `text` starts with, and the text after them.
fn leading_term(text: &str) -> Option<(u128, &str)> {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let (size, rest) = UNITS
        .iter()
        .find_map(|(unit, size)| Some((size, rest.strip_prefix(unit)?)))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let part = |digits: &str| {
        digits
            .parse::<u64>()
            .ok()
            .map(|number| u128::from(number) * size)
    };
    Some((part(whole)? + part(fraction)?.div_ceil(divisor), rest))
}

fn millis(mut text: &str) -> Option<i64> {
    let mut total = 0u128;
    loop {
        let (term, rest) = leading_term(text)?;
        total = total.checked_add(term)?;
        text = rest.trim_start();
        if text.is_empty() {
            return total.try_into().ok();
        }
    }
}

impl FromStr for Duration {
    type Err = BadDuration;

    fn from_str(text: &str) -> Result<Self, BadDuration> {
        let millis = if text.trim() == "0" {
            Some(0)
        } else {
            millis(text.trim())
        };
        millis
            .map(|millis| Self(Span(millis)))
            .ok_or_else(|| BadDuration(text.chars().take(40).collect()))
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A span leaves out the milliseconds of anything longer than a second.
        match self.0.0 % 1000 {
            rest if rest > 0 && self.0 > Span::secs(1) => write!(f, "{}{rest}ms", self.0),
            _ => self.0.fmt(f),
        }
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::field::scalar_text(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": PATTERN, "maxLength": 40})
    }
}

/// The schema of a duration that 0 turns off. YAML reads a bare 0 as a number, which the API server
/// would refuse in a string's place.
pub(crate) fn or_zero(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-int-or-string": true, "pattern": PATTERN, "maxLength": 40, "minimum": 0, "maximum": 0})
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a time with a zone; write it like 2027-01-10T20:00:00Z")]
pub struct BadTime(String);

/// Reads an RFC 3339 time, or a date alone as its midnight in UTC. A time of day without a zone is
/// ambiguous.
pub fn parse_time(text: &str) -> Result<Time, BadTime> {
    let text = text.trim();
    text.parse::<jiff::Timestamp>()
        .or_else(|_| format!("{text}T00:00:00Z").parse())
        .map(Time::from)
        .map_err(|_| BadTime(text.chars().take(40).collect()))
}

/// A time written like `2027-01-10T20:00:00Z`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Moment(pub Time);

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_time(&crate::field::scalar_text(deserializer)?)
            .map(Self)
            .map_err(de::Error::custom)
    }
}

impl JsonSchema for Moment {
    fn schema_name() -> Cow<'static, str> {
        "Moment".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "maxLength": 64})
    }
}
