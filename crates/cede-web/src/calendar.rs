//! Periods of usage as people write them. Days and months are those of the monthly budgets.

use cede_engine::{Settings, Span, Time};
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use crate::problem::Problem;
use crate::wire::HoursQuery;

/// With the year first, or the month in letters, the order is never in doubt. Each is tried on text
/// whose words are set apart by single spaces.
const DAYS: [&str; 5] = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"];
const MONTHS: [&str; 4] = ["%Y %m", "%m %Y", "%b %Y", "%B %Y"];

pub struct Calendar {
    pub settings: Settings,
    pub now: Time,
}

fn words(text: &str) -> String {
    let words = text.split([' ', '\u{a0}', '-', '_', '/', '.', ',']);
    Vec::from_iter(words.filter(|word| !word.is_empty()))
        .join(" ")
        .to_lowercase()
}

fn date(words: &str, formats: &[&str]) -> Option<Date> {
    let mut dates = formats
        .iter()
        .filter_map(|format| Date::strptime(format, words).ok());
    // Two digits are no year: 01/02/27 could be any of three days.
    dates.find(|date| date.year() >= 1970)
}

fn unreadable(field: &str, text: &str, fix: &str) -> Problem {
    let text: String = text.chars().take(40).collect();
    Problem::malformed(format!("{field}: cannot read {text:?}; {fix}"))
}

impl Calendar {
    /// It ends no later than now, since what is in use says nothing of the future.
    pub fn period(&self, query: &HoursQuery) -> Result<(Time, Time), Problem> {
        let instant = |field, text: &Option<String>| {
            let read = text.as_deref().map(|text| self.instant(field, text));
            read.transpose()
        };
        let (since, until) = match (&query.month, &query.since, &query.until) {
            (Some(month), None, None) => {
                let fix = "write it like 2027-01, Jan 2027, this or last";
                let start = self.month(&words(month));
                let start = start.ok_or_else(|| unreadable("month", month, fix))?;
                (start, Some(self.settings.month_of(start).1))
            }
            (Some(_), ..) => {
                return Err(Problem::malformed("give either month, or since and until"));
            }
            (None, since, until) => {
                let (since, until) = (instant("since", since)?, instant("until", until)?);
                let last = until.map_or(self.now, |until| self.now.min(until - Span(1)));
                (since.unwrap_or(self.settings.month_of(last).0), until)
            }
        };
        match until {
            Some(until) if since >= until => Err(Problem::malformed(format!(
                "since ({since}) is not before until ({until}); a period leaves out its end, so for one day give the next as until"
            ))),
            _ if since > self.now => Err(Problem::malformed(format!(
                "the period begins at {since}, which is still to come; give an earlier one"
            ))),
            _ => Ok((since, until.unwrap_or(self.now).min(self.now))),
        }
    }

    fn instant(&self, field: &str, text: &str) -> Result<Time, Problem> {
        let (text, words) = (text.trim(), words(text));
        let offset = self.settings.month_offset;
        let today = TimeZone::UTC.to_datetime((self.now + offset).timestamp());
        let day = match words.as_str() {
            "now" => return Ok(self.now),
            "today" => Some(today.date()),
            "yesterday" => today.date().yesterday().ok(),
            words => date(words, &DAYS),
        };
        let with_zone = text.parse::<jiff::Timestamp>().ok().map(Time::from);
        let local = || self.at(day.map(Into::into).or_else(|| text.parse().ok())?);
        let ago = || {
            let ago: cede_api::Duration = text.strip_suffix(" ago").unwrap_or(text).parse().ok()?;
            Some((self.now - ago.0).max(Time(0)))
        };
        let read = with_zone.or_else(local).or_else(|| self.month(&words));
        read.or_else(ago).ok_or_else(|| {
            let fix = if date(&words, &["%d %m %Y", "%m %d %Y"]).is_some() {
                "the day and the month can be taken for each other, so write the year first, like 2027-01-10"
            } else {
                "write it like 2027-01-10, 2027-01, 10 Jan 2027, 2027-01-10T20:00:00Z, yesterday or 7d"
            };
            unreadable(field, text, fix)
        })
    }

    /// Its start.
    fn month(&self, words: &str) -> Option<Time> {
        let this = self.settings.month_of(self.now).0;
        match words.strip_suffix(" month").unwrap_or(words) {
            "this" => Some(this),
            "last" => Some(self.settings.month_of(this - Span(1)).0),
            words => {
                let formats = MONTHS.map(|format| format!("%d {format}"));
                let first = date(
                    &format!("01 {words}"),
                    &formats.each_ref().map(String::as_str),
                );
                self.at(first?.into())
            }
        }
    }

    fn at(&self, local: DateTime) -> Option<Time> {
        Some(Time::from(TimeZone::UTC.to_timestamp(local).ok()?) - self.settings.month_offset)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// At +02:00, where March has just begun.
    fn period(query: Value) -> Result<String, String> {
        let calendar = Calendar {
            settings: Settings {
                month_offset: Span::hours(2),
                ..Settings::default()
            },
            now: cede_api::parse_time("2027-02-28T23:00:00Z").unwrap(),
        };
        match calendar.period(&serde_json::from_value(query).unwrap()) {
            Ok((since, until)) => Ok(format!("{since} {until}")),
            Err(problem) => Err(problem.message().into()),
        }
    }

    #[test]
    fn days_and_months_begin_at_the_budgets_midnight() {
        for (texts, start) in [
            (
                &[
                    "2027-01-10",
                    " 2027/1/10 ",
                    "10 Jan 2027",
                    "January 10, 2027",
                    "10-JAN-2027",
                ][..],
                "2027-01-09T22:00:00Z",
            ),
            (&["2027-01", "1/2027", "jan 2027"], "2026-12-31T22:00:00Z"),
            (
                &[
                    "2027-01-10 14:30",
                    "2027-01-10T12:30:00Z",
                    "2027-01-10 07:30-05:00",
                ],
                "2027-01-10T12:30:00Z",
            ),
            (
                &["today", "this month", "1h", "1h ago"],
                "2027-02-28T22:00:00Z",
            ),
            (&["Yesterday"], "2027-02-27T22:00:00Z"),
            (&["last-month"], "2027-01-31T22:00:00Z"),
        ] {
            for text in texts {
                let expected = format!("{start} 2027-02-28T23:00:00Z");
                assert_eq!(period(json!({"since": text})), Ok(expected), "{text}");
            }
        }
    }

    #[test]
    fn a_period_is_a_month_unless_told_otherwise_and_ends_by_now() {
        let march = "2027-02-28T22:00:00Z 2027-02-28T23:00:00Z";
        let february = "2027-01-31T22:00:00Z 2027-02-28T22:00:00Z";
        for (query, expected) in [
            (json!({}), march),
            (json!({"month": "this"}), march),
            (json!({"until": "2030-01-01"}), march),
            (json!({"month": "last"}), february),
            (json!({"month": "Feb 2027"}), february),
            (json!({"until": "2027-03-01"}), february),
        ] {
            assert_eq!(period(query.clone()).as_deref(), Ok(expected), "{query}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused_with_the_fix() {
        for (query, fix) in [
            (json!({"since": "01/02/2027"}), "write the year first"),
            (json!({"since": "01/02/27"}), "since: cannot read"),
            (json!({"since": "2027"}), "since: cannot read"),
            (json!({"until": "2027-02-30"}), "until: cannot read"),
            (json!({"since": "2027-04"}), "still to come"),
            (
                json!({"since": "today", "until": "today"}),
                "leaves out its end",
            ),
            (json!({"month": "2027-01-10"}), "month: cannot read"),
            (json!({"month": "last", "since": "7d"}), "either month"),
        ] {
            let refusal = period(query.clone()).expect_err(&query.to_string());
            assert!(refusal.contains(fix), "{query}: {refusal}");
        }
    }
}
