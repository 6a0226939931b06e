//! The rows below a header, each with its line, and their cells by column name.

use std::path::Path;

use cede_api::memory::{self, Watch};
use csv::StringRecord;

use super::amounts::Marks;
use super::header::{Header, Layout, reader};
use super::{Fault, TraceError, quoted, text};

/// What spreadsheets, R, pandas and databases write for no value.
const NOTHING: [&str; 9] = ["", "-", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"];

const MAX_ROWS: usize = 5_000_000;
/// The part of the memory, in percent, that what is made of the rows may take. A list of them doubles
/// as it grows.
const MEMORY_FOR_ROWS: u8 = 30;

pub struct Table {
    file: String,
    header: Header,
    body: String,
    /// The lines of rows that are not visited, in order.
    left_out: Vec<u64>,
}

pub struct Row<'a> {
    table: &'a Table,
    cells: &'a StringRecord,
    pub line: u64,
}

impl Table {
    /// Where no layout is recognised, the advice is the first one's.
    pub fn open(path: &Path, layouts: &[&'static Layout]) -> Result<Self, TraceError> {
        let file = path.display().to_string();
        let mut text = text::read(path).map_err(|fault| fault.at(&file, None))?;
        let Some((header, body)) = Header::find(&text, layouts) else {
            let cause = if text.trim().is_empty() {
                "it is empty"
            } else {
                "it has no header row"
            };
            return Err(Fault::new(cause, layouts[0].fix).at(&file, None));
        };
        header
            .check()
            .map_err(|fault| fault.at(&file, Some(header.line)))?;
        text.drain(..body);
        Ok(Self {
            file,
            header,
            body: text,
            left_out: Vec::new(),
        })
    }

    pub fn file(&self) -> &str {
        &self.file
    }

    pub fn has_layout(&self, layout: &Layout) -> bool {
        self.header.layout == layout
    }

    pub fn has(&self, column: &str) -> bool {
        self.header.position(column).is_some()
    }

    pub fn header_error(&self, cause: &str) -> TraceError {
        Fault::new(cause, self.header.layout.fix).at(&self.file, Some(self.header.line))
    }

    /// Leaves the rows that `is_left_out` picks out of all later visits, and returns their lines.
    pub fn leave_out(&mut self, is_left_out: fn(&Row<'_>) -> bool) -> Result<&[u64], TraceError> {
        let mut lines = Vec::new();
        self.each_row(|row| {
            lines.extend(is_left_out(row).then_some(row.line));
            Ok(())
        })?;
        self.left_out = lines;
        Ok(&self.left_out)
    }

    /// Visits every row but blank ones, comments and repeats of the header.
    pub fn each_row(
        &self,
        mut visit: impl FnMut(&Row<'_>) -> Result<(), Fault>,
    ) -> Result<(), TraceError> {
        let mut reader = reader(&self.body, self.header.separator);
        let mut cells = StringRecord::new();
        let mut memory = Watch::percent(MEMORY_FOR_ROWS);
        for _ in 0..=MAX_ROWS {
            let start = reader.position().clone();
            let more = reader.read_record(&mut cells);
            let raw = self
                .body
                .get(start.byte() as usize..reader.position().byte() as usize)
                .unwrap_or_default();
            let written = raw.trim_start_matches('\n');
            let line = self.header.line + start.line() + (raw.len() - written.len()) as u64;
            let row = Row {
                table: self,
                cells: &cells,
                line,
            };
            let visited = match more {
                Ok(false) => return Ok(()),
                Ok(true) if row.is_filler() || self.left_out.binary_search(&line).is_ok() => Ok(()),
                Ok(true) if memory.is_spent() => {
                    Err(Fault::new("there is no memory for more rows", memory::FIX))
                }
                Ok(true) => row.check_shape(written).and_then(|()| visit(&row)),
                Err(error) => Err(Fault::new(
                    error.to_string(),
                    "save the file as CSV in UTF-8",
                )),
            };
            visited.map_err(|fault| fault.at(&self.file, Some(line)))?;
        }
        Err(Fault::new(
            format!("it has more than {MAX_ROWS} rows"),
            "replay a shorter period",
        )
        .at(&self.file, None))
    }
}

impl Row<'_> {
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(str::trim)
    }

    fn is_filler(&self) -> bool {
        let cells = || self.cells();
        let blank = cells().all(str::is_empty);
        let comment = cells().next().is_some_and(|first| first.starts_with("# "));
        blank
            || comment
            || cells()
                .map(|cell| cell.trim_start_matches('\u{feff}'))
                .eq(&self.table.header.titles)
    }

    fn check_shape(&self, written: &str) -> Result<(), Fault> {
        // An open quote would swallow the rows below it without a sign.
        if written.trim_end().contains('\n') && written.matches('"').count() % 2 == 1 {
            return Err(Fault::new(
                "a quotation mark is never closed",
                "close it, or remove it",
            ));
        }
        let columns = self.table.header.titles.len();
        if self
            .cells
            .iter()
            .skip(columns)
            .any(|cell| !cell.trim().is_empty())
        {
            return Err(Fault::new(
                format!(
                    "the row has {} cells, and the header has {columns}",
                    self.cells.len()
                ),
                format!(
                    "remove any {:?} inside a value, or quote that value",
                    char::from(self.table.header.separator)
                ),
            ));
        }
        Ok(())
    }

    /// Empty if the column or the cell is missing.
    pub fn text(&self, column: &str) -> &str {
        let cell = self
            .table
            .header
            .position(column)
            .and_then(|at| self.cells.get(at))
            .unwrap_or_default()
            .trim();
        // A space after the separator hides the quotes from the CSV reader.
        cell.strip_prefix('"')
            .and_then(|cell| cell.strip_suffix('"'))
            .map_or(cell, str::trim)
    }

    pub fn required<T>(
        &self,
        column: &str,
        parse: impl FnOnce(&str, Marks) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let text = self.text(column);
        if text.is_empty() {
            return Err(Fault::new(
                format!("{column} is empty"),
                "fill it in, or remove the row",
            ));
        }
        parse(text, Marks::beside(self.table.header.separator)).map_err(|fault| Fault {
            cause: format!("{column} {} {}", quoted(text), fault.cause),
            ..fault
        })
    }

    pub fn optional<T>(
        &self,
        column: &str,
        parse: impl FnOnce(&str, Marks) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        let text = self.text(column);
        if NOTHING
            .iter()
            .any(|nothing| nothing.eq_ignore_ascii_case(text))
        {
            return Ok(None);
        }
        self.required(column, parse).map(Some)
    }

    pub fn name(&self, column: &str) -> Result<String, Fault> {
        const MAX_BYTES: usize = 1024;
        self.required(column, |name, _| match name.len() {
            ..=MAX_BYTES => Ok(name.to_owned()),
            _ => Err(Fault::new(
                format!("is longer than {MAX_BYTES} bytes"),
                "shorten it",
            )),
        })
    }
}
