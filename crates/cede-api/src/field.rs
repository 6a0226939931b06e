//! Errors that name a field and its fix.

use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// What is wrong with one field of an object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}{}{problem}", if path.is_empty() { "" } else { ": " })]
pub struct FieldError {
    /// Such as `spec.quota.gpus`.
    pub path: String,
    /// What is wrong, and the fix.
    pub problem: String,
}

impl FieldError {
    pub fn new(path: impl Into<String>, problem: impl fmt::Display) -> Self {
        Self {
            path: path.into(),
            problem: problem.to_string(),
        }
    }

    /// The same error as seen from the object that holds this one at `parent`.
    pub fn under(self, parent: &str) -> Self {
        let dot = if parent.is_empty() || self.path.is_empty() || self.path.starts_with('[') {
            ""
        } else {
            "."
        };
        Self {
            path: format!("{parent}{dot}{}", self.path),
            ..self
        }
    }
}

/// The name among `known` that `written` is most likely meant to be, unless none is like it.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let letters = |name: &str| {
        name.chars()
            .filter(|c| c.is_alphanumeric())
            .take(80)
            .collect::<String>()
            .to_lowercase()
    };
    let written = letters(written);
    let scored = known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&written, &letters(name)), name));
    scored
        .filter(|(score, _)| *score >= 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Reads `value`, which sits at `path` in its object. Null counts as an empty mapping.
pub fn from_value<T: DeserializeOwned>(value: &Value, path: &str) -> Result<T, FieldError> {
    let empty = Value::Object(serde_json::Map::new());
    serde_path_to_error::deserialize(if value.is_null() { &empty } else { value }).map_err(
        |error| {
            let inner = if error.path().iter().len() == 0 {
                String::new()
            } else {
                error.path().to_string()
            };
            FieldError::new(inner, with_fix(&error.inner().to_string())).under(path)
        },
    )
}

/// Turns one of serde's messages into one for the author of a manifest.
fn with_fix(message: &str) -> String {
    if let Some(name) = message.strip_prefix("missing field ") {
        return format!("{} is missing; add it", name.trim_matches('`'));
    }
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.into();
    };
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    if let Some(written) = found.strip_prefix("unknown variant ") {
        let shown: String = written.trim_matches('`').chars().take(40).collect();
        return match nearest(written, known.iter().copied()) {
            Some(name) => format!("there is no such value as {shown:?}; did you mean {name}?"),
            None => format!(
                "there is no such value as {shown:?}; write one of {}",
                known.join(", ")
            ),
        };
    }
    if let Some(written) = found.strip_prefix("unknown field ") {
        return match nearest(written, known.iter().copied()) {
            Some(name) => format!("there is no such field; did you mean {name}?"),
            None => format!(
                "there is no such field; the fields here are {}",
                known.join(", ")
            ),
        };
    }
    let Some(found) = found
        .strip_prefix("invalid type: ")
        .or(found.strip_prefix("invalid value: "))
    else {
        return message.into();
    };
    let found = match found {
        "map" => "a mapping".into(),
        "sequence" => "a list".into(),
        _ => found.chars().take(60).collect::<String>(),
    };
    let wanted = match expected {
        "a string" if found.starts_with("a ") => "text",
        "a string" => "text, in quotes",
        "a boolean" => "true or false, without quotes",
        "a sequence" => "a list, like [a, b]",
        "i32" | "i64" => "a whole number that is in range, without quotes",
        "u16" | "u32" | "u64" | "usize" => {
            "a whole number of 0 or more that is in range, without quotes"
        }
        "Quantity" => "a quantity, like 8, 500m or 64Gi",
        "Time" => "a time, like 2027-01-10T20:00:00Z",
        "IntOrString" => "a whole number or text",
        _ if expected == "a map"
            || expected.starts_with("struct ")
            || expected.starts_with(char::is_uppercase) =>
        {
            "a mapping of names to values"
        }
        _ => expected,
    };
    format!("found {found}; write {wanted}")
}

/// A string, or whatever else stands in its place as it was written, for a parser to accept or
/// refuse.
pub(crate) fn scalar_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    })
}

/// Text that its author may have left unquoted, as in `cede.dev/min-members: 4`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(description = "")]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Null => Ok(Self::default()),
            Value::Array(_) | Value::Object(_) => {
                Err(de::Error::custom("write one value here, in quotes"))
            }
            other => Ok(Self(other.to_string())),
        }
    }
}
