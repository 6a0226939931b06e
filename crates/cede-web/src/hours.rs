//! A report of GPU-hours as a table and as CSV, for the command line and the console alike.

use cede_history::{Grouping, Hours, HoursReport, HoursRow};

use crate::spreadsheet::{cell, of_rows};

const FIGURES: [&str; 7] = [
    "held_gpu_hours",
    "borrowed_gpu_hours",
    "idle_gpu_hours",
    "lost_gpu_hours",
    "reserved_unused_gpu_hours",
    "cost",
    "unpriced_gpu_hours",
];

fn hours(hours: f64) -> String {
    format!("{hours:.3}")
}

fn money(cost: f64) -> String {
    format!("{cost:.2}")
}

fn in_hours(of: &Hours) -> [String; 5] {
    [
        of.held_gpu_hours,
        of.borrowed_gpu_hours,
        of.idle_gpu_hours,
        of.lost_gpu_hours,
        of.reserved_unused_gpu_hours,
    ]
    .map(hours)
}

/// `None` without prices.
fn cost_in_words(of: &Hours) -> Option<String> {
    let (cost, unpriced) = (of.cost?, of.unpriced_gpu_hours?);
    Some(if unpriced == 0.0 {
        money(cost)
    } else if unpriced == of.held_gpu_hours {
        "no price".into()
    } else {
        format!("at least {}", money(cost))
    })
}

/// For wherever work lost is shown as one figure.
pub const ABOUT_LOSS: &str = "Work lost includes an assumed restore time for each victim that resumed and reported none. Each preemption shows the two apart.";

/// What the cost leaves out, if anything.
pub fn unpriced(report: &HoursReport) -> Option<String> {
    let models = Some(&report.unpriced_models).filter(|models| !models.is_empty())?;
    Some(format!(
        "The cost leaves out {} GPU-hours on models that have no price in the Settings: {}.",
        hours(report.total.unpriced_gpu_hours?),
        models.join(", ")
    ))
}

/// For people.
#[derive(Debug)]
#[non_exhaustive]
pub struct Table {
    pub heads: Vec<&'static str>,
    /// The last is the total.
    pub rows: Vec<Vec<String>>,
    pub notes: Vec<String>,
}

impl Table {
    pub fn of(report: &HoursReport) -> Self {
        let is_above = |row: &HoursRow| row.whole.is_some_and(|whole| whole != row.hours);
        let (is_nested, has_prices) = (
            report.rows.iter().any(is_above),
            report.total.cost.is_some(),
        );
        let first = match report.by {
            Grouping::Tenant => "Tenant",
            Grouping::User => "User",
            Grouping::Model => "Model",
            _ => "Project",
        };
        let mut heads = vec![first, "Held", "Borrowed", "Idle", "Lost", "Reserved unused"];
        heads.extend(has_prices.then_some("Cost"));
        heads.extend(is_nested.then_some("Whole held"));
        heads.extend((is_nested && has_prices).then_some("Whole cost"));

        let cells = |label: &str, own: &Hours, whole: Option<&Hours>| {
            let mut cells = vec![label.to_owned()];
            cells.extend(in_hours(own).into_iter().chain(cost_in_words(own)));
            if let Some(whole) = whole.filter(|_| is_nested) {
                cells.push(hours(whole.held_gpu_hours));
                cells.extend(cost_in_words(whole));
            }
            cells.resize(heads.len(), String::new());
            cells
        };
        let rows = report.rows.iter();
        let rows = rows.map(|row| cells(&row.label, &row.hours, row.whole.as_ref()));
        let rows = rows.chain([cells("Total", &report.total, None)]).collect();
        let nesting = "A tenant's figures are those of the projects directly in it. Its whole adds the tenants beneath it.";
        let notes = is_nested.then(|| nesting.into()).into_iter();
        Self {
            heads,
            rows,
            notes: notes
                .chain(unpriced(report))
                .chain((report.total.lost_gpu_hours > 0.0).then(|| ABOUT_LOSS.into()))
                .collect(),
        }
    }
}

/// A spreadsheet that is set to split at semicolons or tabs begins a cell after each.
fn inert_throughout(name: &str) -> String {
    let mut pieces = name.split_inclusive([';', '\t', '\r', '\n']);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |name, piece| {
        let start = piece.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@']);
        name + if is_formula { "'" } else { "" } + piece
    })
}

/// It has no row for the total, so that a column's sum is that.
pub fn csv(report: &HoursReport) -> String {
    let figures = |of: &Hours| {
        let priced = [of.cost.map(money), of.unpriced_gpu_hours.map(hours)];
        in_hours(of).into_iter().chain(priced.map(cell))
    };
    let first = [report.by.name(), "since", "until"].into_iter();
    let mut header = Vec::from_iter(first.chain(FIGURES).map(String::from));
    if report.by == Grouping::Tenant {
        header.extend(FIGURES.map(|name| format!("whole_{name}")));
    }
    let rows = report.rows.iter().map(|row| {
        let (since, until) = (report.since.to_string(), report.until.to_string());
        let mut cells = vec![inert_throughout(&row.label), since, until];
        cells.extend([&row.hours].into_iter().chain(&row.whole).flat_map(figures));
        cells
    });
    let text = of_rows(std::iter::once(header).chain(rows));
    // Without the mark Excel reads a local encoding. With it, a careless script misreads the header.
    if text.is_ascii() {
        text
    } else {
        format!("\u{feff}{text}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn figures(held: f64, cost: f64, unpriced: f64) -> Value {
        json!({
            "held_gpu_hours": held, "borrowed_gpu_hours": 0.5, "idle_gpu_hours": 0, "lost_gpu_hours": 0,
            "reserved_unused_gpu_hours": 0, "cost": cost, "unpriced_gpu_hours": unpriced, "held_gpu_milliseconds": 0,
        })
    }

    fn report(by: &str, rows: &[(&str, Value, Value)]) -> HoursReport {
        let rows = rows.iter().cloned().map(|(label, mut row, whole)| {
            (row["label"], row["whole"]) = (label.into(), whole);
            row
        });
        let report = json!({
            "since": "2027-01-01T00:00:00Z", "until": "2027-02-01T00:00:00Z", "by": by,
            "rows": Vec::from_iter(rows), "total": figures(3.0, 5.0, 1.0), "unpriced_models": ["MI250"],
        });
        serde_json::from_value(report).unwrap()
    }

    #[test]
    fn no_name_is_a_formula_or_is_garbled_in_a_spreadsheet() {
        let first_cell = |name: &str| {
            let text = csv(&report(
                "user",
                &[(name, figures(1.0, 2.5, 0.0), Value::Null)],
            ));
            let (header, row) = text.split_once('\n').unwrap();
            let (cell, rest) = row.split_once(",2027-01-01T00:00:00Z,").unwrap();
            assert_eq!(
                rest,
                "2027-02-01T00:00:00Z,1.000,0.500,0.000,0.000,0.000,2.50,0.000\n"
            );
            (header.starts_with("\u{feff}user,"), cell.to_owned())
        };
        assert_eq!(
            first_cell("ada@example.com"),
            (false, "ada@example.com".into())
        );
        assert_eq!(
            first_cell("=1+1;=2\t\"@x"),
            (false, "\"'=1+1;'=2\t'\"\"@x\"".into())
        );
        assert_eq!(first_cell("Zoë"), (true, "Zoë".into()));
    }

    #[test]
    fn a_table_shows_each_departments_whole_and_says_what_has_no_price() {
        let (own, beneath) = (figures(2.0, 5.0, 0.0), figures(1.0, 0.0, 1.0));
        let rows = [
            ("lab", own, figures(3.0, 5.0, 1.0)),
            ("lab/speech", beneath.clone(), beneath),
        ];
        let table = Table::of(&report("tenant", &rows));
        assert_eq!(table.heads[6..], ["Cost", "Whole held", "Whole cost"]);
        assert_eq!(
            Vec::from_iter(table.rows.iter().map(|row| row[6..].join("|"))),
            [
                "5.00|3.000|at least 5.00",
                "no price|1.000|no price",
                "at least 5.00||"
            ]
        );
        assert_eq!(
            table.notes[1],
            "The cost leaves out 1.000 GPU-hours on models that have no price in the Settings: MI250."
        );
    }
}
