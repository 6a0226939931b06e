//! Paths, queries and bodies, refused with the place and the fix when they do not parse.

use std::error::Error;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use cede_engine::{Span, Time, WorkloadId};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::problem::Problem;

pub const LARGEST_BODY: usize = 256 * 1024;
pub const SLOWEST_BODY: Duration = Duration::from_secs(10);

/// The variable parts of the path.
pub struct Segments<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segments<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(segments)| Self(segments))
            .map_err(|fault| Problem::malformed(fault.body_text()))
    }
}

/// The workload in the path.
pub struct Named {
    pub project: String,
    pub id: WorkloadId,
}

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Segments::<[String; 3]>([project, kind, name]) =
            Segments::from_request_parts(parts, state).await?;
        Ok(Self {
            id: WorkloadId::new(&project, &kind, &name),
            project,
        })
    }
}

/// The query string.
pub struct Params<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Self::of(&parts.uri)
    }
}

impl<T: DeserializeOwned> Params<T> {
    pub fn of(uri: &axum::http::Uri) -> Result<Self, Problem> {
        Query::try_from_uri(uri)
            .map(|Query(query)| Self(query))
            .map_err(|fault| {
                Problem::malformed(format!(
                    "correct the query: {}",
                    fault.source().unwrap_or(&fault)
                ))
            })
    }
}

pub trait Example {
    /// A body that parses.
    const EXAMPLE: &str;
}

/// A JSON object of bounded size.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Example> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let malformed = |fault: &dyn std::fmt::Display| {
            Problem::malformed(format!("{fault}; send JSON like {}", T::EXAMPLE))
        };
        let read = tokio::time::timeout(
            SLOWEST_BODY,
            axum::body::to_bytes(request.into_body(), LARGEST_BODY),
        )
        .await;
        let bytes = read
            .map_err(|_| malformed(&"the body did not arrive in time"))?
            .map_err(|_| {
                let message = format!(
                    "the body is cut short or over {LARGEST_BODY} bytes; send JSON like {}",
                    T::EXAMPLE
                );
                Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", message)
            })?;
        // Serde would also take an array, and fill the fields in order.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(malformed(&"the body is not a JSON object"));
        }
        let mut json = serde_json::Deserializer::from_slice(&bytes);
        let body =
            serde_path_to_error::deserialize(&mut json).map_err(|fault| malformed(&fault))?;
        json.end().map_err(|fault| malformed(&fault))?;
        Ok(Self(body))
    }
}

/// How many items a page holds.
pub fn page_size(asked: Option<usize>, default: usize, most: usize) -> Result<usize, Problem> {
    match asked.unwrap_or(default) {
        size if (1..=most).contains(&size) => Ok(size),
        size => Err(Problem::malformed(format!(
            "limit is {size}; give 1 to {most}, and follow `next` for more"
        ))),
    }
}

/// Where the last page ended.
pub fn cursor<T: std::str::FromStr>(after: Option<&str>) -> Result<Option<T>, Problem> {
    let parsed = after.map(str::parse).transpose();
    parsed.map_err(|_| {
        Problem::malformed("after is not understood; pass the `next` of the page before")
    })
}

/// The bounds of a period, each a time, a date in UTC, or how long ago.
pub fn bounds(
    since: Option<&str>,
    until: Option<&str>,
    now: Time,
) -> Result<(Option<Time>, Option<Time>), Problem> {
    let since = since.map(|text| instant("since", text, now)).transpose()?;
    let until = until.map(|text| instant("until", text, now)).transpose()?;
    match (since, until.unwrap_or(now)) {
        (Some(since), end) if since >= end => Err(Problem::malformed(format!(
            "since ({since}) is not before until ({end}); give an earlier one"
        ))),
        _ => Ok((since, until)),
    }
}

/// Up to now, and a week long, unless told otherwise.
pub fn period(
    since: Option<&str>,
    until: Option<&str>,
    now: Time,
) -> Result<(Time, Time), Problem> {
    let (since, until) = bounds(since, until, now)?;
    // A period leaves out its end, and what happened this very millisecond belongs in it.
    let until = until.unwrap_or(now + Span(1));
    Ok((since.unwrap_or(until - Span::hours(7 * 24)), until))
}

fn instant(field: &str, text: &str, now: Time) -> Result<Time, Problem> {
    let ago = || {
        text.parse::<cede_api::Duration>()
            .ok()
            .map(|ago| (now - ago.0).max(Time(0)))
    };
    cede_api::parse_time(text).ok().or_else(ago).ok_or_else(|| {
        let fix = "write it like 7d, 12h, 2027-01-10 or 2027-01-10T20:00:00Z";
        Problem::malformed(format!("{field}: cannot read {text:?}; {fix}"))
    })
}

/// The variant of an enum that a query's `field` names, in any letter case.
pub fn variant<T: DeserializeOwned>(field: &str, name: Option<&str>) -> Result<Option<T>, Problem> {
    let parse = |name: &str| {
        let mut letters = name.chars();
        let capital = letters.next().into_iter().flat_map(char::to_uppercase);
        let name: String = capital
            .chain(letters.flat_map(char::to_lowercase))
            .collect();
        serde_json::from_value(name.into())
            .map_err(|fault| Problem::malformed(format!("{field}: {fault}")))
    };
    name.map(parse).transpose()
}

/// Text as one step of a path, or as a value in a query.
pub fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    let only_dots = text.bytes().all(|byte| byte == b'.');
    utf8_percent_encode(text, if only_dots { NON_ALPHANUMERIC } else { ESCAPED }).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_text_stays_one_step_of_a_path() {
        assert_eq!(escaped("a-b_c.1/#2 ~é"), "a-b_c.1%2F%232%20%7E%C3%A9");
        assert_eq!(escaped(".."), "%2E%2E");
    }
}
