//! Numbers, counts of GPUs and lengths of time. A fault's cause goes after the column and its
//! value.

use cede_engine::Span;
use jiff::SpanRelativeTo;

use super::Fault;

const MAX_GPUS: u32 = 1_000_000;
const MAX_DAYS: u32 = 3650;

/// What a lone mark before three digits means, as in `1,500` and `1.500`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    comma_groups: bool,
    point_is_decimal: bool,
}

impl Marks {
    /// Commas separate cells only where the decimal mark is a point. Semicolons hint at the
    /// reverse.
    pub fn beside(separator: u8) -> Self {
        Self {
            comma_groups: separator == b',',
            point_is_decimal: separator != b';',
        }
    }
}

fn is_grouped(digits: &str, mark: char) -> bool {
    let mut groups = digits.split(mark);
    let leads = groups
        .next()
        .is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
    leads
        && digits.contains(mark)
        && groups.all(|group| group.len() == 3 && group.bytes().all(|b| b.is_ascii_digit()))
}

/// The number as Rust would write it. Text that is no number comes back as something that does not
/// parse.
fn without_grouping(text: &str, marks: Marks) -> Result<String, Fault> {
    let (whole, fraction) = match text
        .rfind([',', '.'])
        .map(|at| (at, char::from(text.as_bytes()[at])))
    {
        None => (text, "0"),
        Some((at, mark)) if is_grouped(text, mark) => match (text.matches(mark).count(), mark) {
            (1, '.') if marks.point_is_decimal => (&text[..at], &text[at + 1..]),
            (1, _) if !marks.comma_groups => {
                let fix =
                    "write it without a thousands separator, or with other than three decimals";
                return Err(Fault::new(
                    "could be a decimal or a number of thousands",
                    fix,
                ));
            }
            _ => (text, "0"),
        },
        Some((at, _)) => (&text[..at], &text[at + 1..]),
    };
    let mark = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’', '_']
        .into_iter()
        .find(|mark| is_grouped(whole, *mark));
    let whole = mark.map_or_else(|| whole.to_owned(), |mark| whole.replace(mark, ""));
    Ok(format!("{whole}.{fraction}"))
}

/// `None` if it is not written as a number.
pub fn number(text: &str, marks: Marks) -> Result<Option<f64>, Fault> {
    if !text.bytes().any(|byte| byte.is_ascii_digit()) {
        return Ok(None);
    }
    let plain = if text.contains('.') {
        None
    } else {
        text.parse().ok()
    };
    let number: Option<f64> = match plain {
        Some(number) => Some(number),
        None => without_grouping(text, marks)?.parse().ok(),
    };
    match number {
        Some(number) if number < 0.0 => Err(negative()),
        number => Ok(number),
    }
}

fn negative() -> Fault {
    Fault::new("is negative", "write 0 or more")
}

pub fn gpus(text: &str, marks: Marks) -> Result<u32, Fault> {
    match number(text, marks)? {
        Some(count) if count > f64::from(MAX_GPUS) => Err(Fault::new(
            format!("is more than {MAX_GPUS}"),
            "write a count of whole GPUs",
        )),
        Some(count) if count.fract() == 0.0 => Ok(count as u32),
        _ => Err(Fault::new(
            "is not a whole number",
            "write a count of whole GPUs, such as 8",
        )),
    }
}

/// Seconds, `1h30m`, or `[days-]hours:minutes:seconds`.
pub fn span(text: &str, marks: Marks) -> Result<Span, Fault> {
    if let Some(seconds) = number(text, marks)? {
        return of_seconds(seconds);
    }
    if text.matches(':').count() == 1 && clock(text).is_some() {
        return Err(Fault::new(
            "could be hours and minutes or minutes and seconds",
            "write it like 1:30:00 or 1h30m",
        ));
    }
    let with_units = || {
        let span: jiff::Span = text.parse().ok()?;
        Some(
            span.to_duration(SpanRelativeTo::days_are_24_hours())
                .ok()?
                .as_secs_f64(),
        )
    };
    match clock(text).or_else(with_units) {
        Some(seconds) => of_seconds(seconds),
        None => Err(Fault::new(
            "is not a length of time",
            "write seconds, or a length such as 90s, 1h30m or 1:30:00",
        )),
    }
}

/// The seconds in Slurm's `[days-][hours:]minutes:seconds`.
pub fn clock(text: &str) -> Option<f64> {
    let whole = |part: &str| part.parse::<u32>().ok().map(f64::from);
    let (days, rest) = text.split_once('-').unwrap_or(("0", text));
    let (rest, seconds) = rest.rsplit_once(':')?;
    let (hours, minutes) = rest.split_once(':').unwrap_or(("0", rest));
    let seconds: f64 = seconds
        .parse()
        .ok()
        .filter(|seconds| (0.0..60.0).contains(seconds))?;
    let minutes = whole(minutes).filter(|minutes| *minutes < 60.0)?;
    Some(((whole(days)? * 24.0 + whole(hours)?) * 60.0 + minutes) * 60.0 + seconds)
}

pub fn of_seconds(seconds: f64) -> Result<Span, Fault> {
    if seconds < 0.0 {
        return Err(negative());
    }
    if seconds > f64::from(MAX_DAYS) * 86_400.0 {
        return Err(Fault::new(
            format!("is more than {MAX_DAYS} days"),
            "check that it is in seconds",
        ));
    }
    Ok(Span((seconds * 1000.0).round() as i64))
}
