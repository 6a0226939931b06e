//! A column of instants: seconds, or dates. What one cell leaves open, the others may settle.

use cede_engine::Time;
use jiff::Timestamp;
use jiff::civil::{self, Date};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use super::amounts::{Marks, number};
use super::table::{Row, Table};
use super::{Fault, TraceError};

/// As seconds since 1970 this is in the year 5138, and as milliseconds in 1973.
const MAX_SECONDS: f64 = 1e11;
/// A spreadsheet counts the years 1982 to 2091 as these days.
const SPREADSHEET_DAYS: std::ops::Range<Time> = Time::from_secs(30_000)..Time::from_secs(70_000);
const WRITE_ISO: &str = "write seconds, or dates like 2027-01-31 14:30:00";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Seconds,
    Zoned,
    /// Taken as UTC.
    Zoneless,
}

impl Form {
    pub const fn in_words(self) -> &'static str {
        match self {
            Self::Seconds => "a number of seconds",
            Self::Zoned => "a date with a time zone",
            Self::Zoneless => "a date without a time zone",
        }
    }
}

/// The instant in a column that puts days first, and in one that puts months first.
type Readings = [Option<Time>; 2];

/// Reads the instants of a file that has been looked through for its order of day and month.
pub struct Times {
    form: Option<Form>,
    /// Which of a cell's [`Readings`] no other cell rules out.
    possible: [bool; 2],
}

impl Times {
    /// Cells that are not times are left for [`Self::read`] to refuse, since their rows may be
    /// skipped.
    pub fn survey(table: &Table, columns: &[&str]) -> Result<Self, TraceError> {
        let mut possible = [true; 2];
        let (mut first, mut all_like_days, mut fraction_on) = (None, true, None);
        let mut look_at = |row: &Row<'_>, column: &str| {
            let Ok((form, readings)) = row.required(column, parse) else {
                return Ok(());
            };
            let (first_form, line) = *first.get_or_insert((form, row.line));
            if form != first_form {
                let cause = format!(
                    "{column} is {}, but on line {line} it is {}",
                    form.in_words(),
                    first_form.in_words()
                );
                return Err(Fault::new(cause, "write every time in the same way"));
            }
            all_like_days &= form == Form::Seconds
                && readings[0].is_some_and(|time| SPREADSHEET_DAYS.contains(&time));
            if readings[0].is_some_and(|time| time.0 % 1000 != 0) {
                fraction_on.get_or_insert(row.line);
            }
            possible = [0, 1].map(|order| possible[order] && readings[order].is_some());
            match possible {
                [false, false] => Err(Fault::new(
                    format!("{column} has day and month the other way round"),
                    WRITE_ISO,
                )),
                _ => Ok(()),
            }
        };
        table.each_row(|row| columns.iter().try_for_each(|column| look_at(row, column)))?;
        if all_like_days && fraction_on.is_some() {
            let fault = Fault::new(
                "the times could be seconds, or a spreadsheet's count of days",
                "write whole seconds, or format the column as dates like 2027-01-31 14:30:00",
            );
            return Err(fault.at(table.file(), fraction_on));
        }
        Ok(Self {
            form: first.map(|(form, _)| form),
            possible,
        })
    }

    /// `None` if there are no times.
    pub fn form(&self) -> Option<Form> {
        self.form
    }

    pub fn read(&self, row: &Row<'_>, column: &str) -> Result<Time, Fault> {
        row.required(column, |text, marks| {
            let (_, readings) = parse(text, marks)?;
            let reading = |order: usize| {
                if self.possible[order] {
                    readings[order]
                } else {
                    None
                }
            };
            match [reading(0), reading(1)] {
                [Some(one), Some(other)] if one != other => Err(Fault::new(
                    "could have the day or the month first",
                    WRITE_ISO,
                )),
                [one, other] => one.or(other).ok_or_else(not_a_time),
            }
        })
    }
}

fn not_a_time() -> Fault {
    Fault::new("is not a time", WRITE_ISO)
}

fn parse(text: &str, marks: Marks) -> Result<(Form, Readings), Fault> {
    let certain = |form, time| Ok((form, [Some(time); 2]));
    if let Some(seconds) = number(text, marks)? {
        if seconds > MAX_SECONDS {
            return Err(Fault::new(
                "is too large",
                "write seconds, not milliseconds",
            ));
        }
        return certain(Form::Seconds, Time((seconds * 1000.0).round() as i64));
    }
    // Some systems put a narrow space before PM.
    let text = text.replace(char::is_whitespace, " ");
    let text = with_month_as_number(&text).unwrap_or(text);
    let text = text
        .replace(" UTC", "Z")
        .replace(" +", "+")
        .replace(" -", "-");
    if let Ok(instant) = text.parse::<Timestamp>() {
        return certain(Form::Zoned, instant.into());
    }
    let (form, text) = text
        .strip_suffix('Z')
        .map_or((Form::Zoneless, &*text), |in_utc| (Form::Zoned, in_utc));
    match zoneless(text) {
        None if has_short_year(text) => Err(Fault::new("has no year of four digits", WRITE_ISO)),
        None | Some([None, None]) => Err(not_a_time()),
        Some(readings) => Ok((form, readings)),
    }
}

/// Such as `31.01.27` or `31-Jan-27`.
fn has_short_year(text: &str) -> bool {
    let date = Vec::from_iter(
        text.split(' ')
            .take(1)
            .flat_map(|date| date.split(['-', '/', '.'])),
    );
    let is_short = |part: &str| part.len() <= 2 && part.parse::<u8>().is_ok();
    matches!(date[..], [first, _, last] if is_short(first) && is_short(last))
}

/// Rewrites `31-Jan-2027 14:30` or `January 31, 2027, 2:30 PM` to begin with `2027-01-31`.
fn with_month_as_number(text: &str) -> Option<String> {
    const FORMATS: [&str; 6] = [
        "%d %B %Y", "%d %b %Y", "%d-%b-%Y", "%B %d %Y", "%b %d %Y", "%d/%b/%Y",
    ];
    if !text.get(..6)?.contains(|c: char| c.is_ascii_alphabetic()) {
        return None;
    }
    let text = text.replace(',', "");
    let (date, length) = FORMATS.iter().find_map(|format| {
        let (parsed, length) = BrokenDownTime::parse_prefix(format, &text).ok()?;
        // Two digits could be of any century.
        Some((
            parsed.to_date().ok().filter(|date| date.year() >= 1000)?,
            length,
        ))
    })?;
    Some(format!("{date}{}", text.get(length..)?))
}

fn zoneless(text: &str) -> Option<Readings> {
    let (date, time) = text.split_once([' ', 'T']).unwrap_or((text, "0:00"));
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    let time = formats
        .iter()
        .find_map(|format| civil::Time::strptime(format, time.trim()).ok())?;
    let at = |year: &str, month: &str, day: &str| {
        let date = Date::new(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()?;
        Offset::UTC
            .to_timestamp(date.to_datetime(time))
            .ok()
            .map(Time::from)
    };
    match date
        .trim_end_matches(',')
        .split(['-', '/', '.'])
        .collect::<Vec<_>>()[..]
    {
        [year, month, day] if year.len() == 4 => Some([at(year, month, day); 2]),
        // Nobody who writes dates with points puts the month first.
        [day, month, year] if year.len() == 4 && date.contains('.') => {
            Some([at(year, month, day); 2])
        }
        [first, second, year] if year.len() == 4 => {
            Some([at(year, second, first), at(year, first, second)])
        }
        _ => None,
    }
}
