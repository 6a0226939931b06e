//! Tables for people and JSON for scripts.

use std::io::{self, Write};

use cede_api::text;
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use miette::{IntoDiagnostic, Result, WrapErr};
use serde::Serialize;

/// Between two columns.
const GAP: u16 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

/// Users' text on one line, in which it can neither steer a terminal nor flood it.
pub fn plain(text: &str) -> String {
    text::plain(text)
}

/// Columns in the manner of kubectl, wrapped to the terminal's width.
pub fn table<R: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> String {
    let mut table = unwrapped(header, rows);
    table
        .set_content_arrangement(ContentArrangement::Dynamic)
        .trim_fmt()
}

fn unwrapped<R: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| plain(&cell)).collect::<Vec<_>>());
    }
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, GAP)));
    table
}

/// Writes lines to standard output, with any hidden characters spelt out.
pub fn print(text: &str) -> Result<()> {
    write_line(&text::plain_lines(text))
}

/// A reader that has gone, such as `head`, is no error.
fn write_line(text: &str) -> Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written
            .into_diagnostic()
            .wrap_err("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(value).into_diagnostic()?;
    write_line(&text::plain_json(&json))
}

/// The server's log on standard error. It is given one whole entry at a time, and keeps that to one
/// harmless line.
pub struct Log {
    is_json: bool,
}

impl Log {
    pub fn writer(is_json: bool) -> impl Fn() -> Self {
        move || Self { is_json }
    }
}

impl Write for Log {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        let harmless = if self.is_json {
            text::plain_json
        } else {
            plain
        };
        let line = harmless(String::from_utf8_lossy(entry).trim_end_matches('\n')) + "\n";
        io::stderr().write_all(line.as_bytes())?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

#[derive(clap::Args)]
pub struct Output {
    /// Tables for people, or JSON for scripts.
    #[arg(short, long, value_enum, default_value_t)]
    pub output: Format,
}

impl Output {
    /// Prints `value` as JSON, or else the text that `in_words` makes of it.
    pub fn show<T: Serialize>(&self, value: &T, in_words: impl FnOnce(&T) -> String) -> Result<()> {
        match self.output {
            Format::Json => print_json(value),
            Format::Table => print(in_words(value).trim_end()),
        }
    }
}

/// A table, or `empty` if it would have no rows.
pub fn table_or<R: IntoIterator<Item = String>>(
    empty: &str,
    header: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> String {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        empty.into()
    } else {
        table(header, rows)
    }
}

/// [`table_or`], with only those of the columns that are marked as shown.
pub fn table_of<const N: usize>(
    empty: &str,
    columns: &[(&str, bool); N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let header = columns.iter().filter(|(_, is_shown)| *is_shown);
    let header = Vec::from_iter(header.map(|(head, _)| *head));
    let shown = |row: [String; N]| {
        let cells = row.into_iter().zip(columns);
        cells.filter_map(|(cell, (_, is_shown))| is_shown.then_some(cell))
    };
    table_or(empty, &header, rows.into_iter().map(shown))
}

/// [`table_of`] for more columns than a terminal may hold. No cell is wrapped. Instead the `spare`
/// columns are left out, in their order, until the rest fit.
pub fn table_that_fits<const N: usize>(
    empty: &str,
    columns: &[(&str, bool); N],
    spare: &[&str],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = unwrapped(&columns.map(|(head, _)| head), rows);
    if table.is_empty() {
        return empty.into();
    }
    let (widths, mut shown) = (
        table.column_max_content_widths(),
        columns.map(|(_, is_shown)| is_shown),
    );
    let fits = |shown: &[bool]| {
        let used = widths.iter().zip(shown).filter(|(_, is_shown)| **is_shown);
        let used: u32 = used
            .map(|(width, _)| u32::from(*width) + u32::from(GAP))
            .sum();
        table
            .width()
            .is_none_or(|room| used <= u32::from(room) + u32::from(GAP))
    };
    let mut is_narrowed = false;
    for at in spare
        .iter()
        .filter_map(|head| columns.iter().position(|(one, _)| one == head))
    {
        if shown[at] && !fits(&shown) {
            (shown[at], is_narrowed) = (false, true);
        }
    }
    for (column, _) in table
        .column_iter_mut()
        .zip(shown)
        .filter(|(_, is_shown)| !is_shown)
    {
        column.set_constraint(ColumnConstraint::Hidden);
    }
    let hint = if is_narrowed {
        "\n\n--wide shows more columns."
    } else {
        ""
    };
    table.trim_fmt() + hint
}

/// Labels and values, one pair to a line.
pub fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let pairs: Vec<_> = pairs.into_iter().collect();
    let width = pairs
        .iter()
        .map(|(label, _)| label.len())
        .max()
        .unwrap_or(0)
        + 2;
    pairs
        .iter()
        .map(|(label, value)| format!("{:width$}{}\n", format!("{label}:"), plain(value)))
        .collect()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn gpu_time(gpu_seconds: u64) -> String {
    cede_engine::Cost::from_gpu_seconds(gpu_seconds).to_string()
}

pub fn seconds(seconds: f64) -> String {
    cede_engine::Span((seconds * 1000.0) as i64).to_string()
}
