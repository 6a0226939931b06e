//! Finds a table's header: its line, its separator, and which column is which.

use super::{Fault, quoted};

/// How far down a header may be, below titles and blank rows.
const SEARCHED_LINES: usize = 100;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The columns that one kind of file has.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    pub required: &'static [&'static str],
    pub optional: &'static [&'static str],
    /// Optional too, but many files have other columns with like titles, which are no mistakes.
    pub further: &'static [&'static str],
    /// Whether people type its headers, so that a near miss is a mistake and not some other
    /// column.
    pub typed: bool,
    /// How to get a right header.
    pub fix: &'static str,
}

impl Layout {
    fn columns(&self) -> impl Iterator<Item = &'static str> {
        let all = [self.required, self.optional, self.further];
        all.into_iter().flatten().copied()
    }

    fn column_titled(&self, title: &str) -> Option<&'static str> {
        let title = key(title);
        let bare = ["seconds", "secs", "sec", "s"]
            .iter()
            .find_map(|unit| title.strip_suffix(unit));
        self.columns().find(|column| {
            let column = key(column);
            column == title || Some(column.as_str()) == bare
        })
    }
}

/// What is left of a title without its letter case, spaces and punctuation.
fn key(title: &str) -> String {
    title
        .chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

pub struct Header {
    pub layout: &'static Layout,
    pub separator: u8,
    pub line: u64,
    pub titles: Vec<String>,
    /// The layout's columns that are present, and where.
    columns: Vec<(&'static str, usize)>,
}

/// Reads rows of any length. Slurm, which separates with bars, quotes nothing.
pub fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .quoting(separator != b'|')
        .from_reader(text.as_bytes())
}

impl Header {
    /// The first line that names the most columns of any layout, and the offset of the line after
    /// it.
    pub fn find(text: &str, layouts: &[&'static Layout]) -> Option<(Self, usize)> {
        let mut best: Option<(Self, usize)> = None;
        let mut end = 0;
        for (line, row) in (1..).zip(text.split_inclusive('\n').take(SEARCHED_LINES)) {
            end += row.len();
            let readings = SEPARATORS
                .iter()
                .flat_map(|separator| layouts.iter().map(move |layout| (separator, layout)));
            for header in
                readings.filter_map(|(separator, layout)| Self::of(row, line, *separator, layout))
            {
                if header.columns.len() > best.as_ref().map_or(0, |(best, _)| best.columns.len()) {
                    best = Some((header, end));
                }
            }
            if best
                .as_ref()
                .is_some_and(|(header, _)| header.missing().is_none())
            {
                break;
            }
        }
        best
    }

    fn of(row: &str, line: u64, separator: u8, layout: &'static Layout) -> Option<Self> {
        const MAX_COLUMNS: usize = 1000;
        let record = reader(row, separator)
            .into_records()
            .next()?
            .ok()
            .filter(|record| record.len() <= MAX_COLUMNS)?;
        let titles: Vec<String> = record.iter().map(|title| title.trim().to_owned()).collect();
        let columns = titles
            .iter()
            .enumerate()
            .filter_map(|(at, title)| Some((layout.column_titled(title)?, at)));
        Some(Self {
            layout,
            separator,
            line,
            columns: columns.collect(),
            titles,
        })
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns
            .iter()
            .find(|(name, _)| *name == column)
            .map(|(_, at)| *at)
    }

    fn missing(&self) -> Option<&'static str> {
        self.layout
            .required
            .iter()
            .copied()
            .find(|column| self.position(column).is_none())
    }

    pub fn check(&self) -> Result<(), Fault> {
        if let Some((column, _)) = self
            .columns
            .iter()
            .find(|(column, at)| self.position(column) != Some(*at))
        {
            return Err(Fault::new(
                format!("there are two {column} columns"),
                "remove or rename one of them",
            ));
        }
        if self.layout.typed
            && let Some((title, column)) = self.misspelling()
        {
            return Err(Fault::new(
                format!(
                    "column {} is not known, and looks like {column}",
                    quoted(title)
                ),
                format!("rename it to {column} or, if it is something else, remove it"),
            ));
        }
        match self.missing() {
            Some(column) => Err(Fault::new(
                format!("there is no {column} column"),
                self.layout.fix,
            )),
            None => Ok(()),
        }
    }

    /// A spare column's title that is close to a column that is absent.
    fn misspelling(&self) -> Option<(&str, &'static str)> {
        let spare = self
            .titles
            .iter()
            .filter(|title| self.layout.column_titled(title).is_none());
        let absent = || {
            self.layout.columns().filter(|column| {
                self.position(column).is_none() && !self.layout.further.contains(column)
            })
        };
        let pairs = spare.flat_map(|title| absent().map(move |column| (title.as_str(), column)));
        pairs
            .filter_map(|pair| Some((near_miss(&key(pair.0), &key(pair.1))?, pair)))
            .min()
            .map(|(_, pair)| pair)
    }
}

/// How far a title is from a column's name, if it is a slip of the keys or the name with a unit or
/// prefix.
fn near_miss(title: &str, column: &str) -> Option<usize> {
    if title.len() >= 64 {
        return None;
    }
    let slips = strsim::osa_distance(title, column);
    let most_slips = if column.len() > 4 { 2 } else { 1 };
    if slips > most_slips && !title.contains(column) {
        return None;
    }
    Some(slips)
}
