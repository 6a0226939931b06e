//! The rows of totals that spreadsheets add to a table.

use super::table::Row;

const LABELS: [&str; 7] = [
    "total",
    "totals",
    "sum",
    "grand total",
    "subtotal",
    "sub-total",
    "total result",
];

/// Whether a cell says "total", in any case and with or without a colon.
pub fn is_label(cell: &str) -> bool {
    let cell = cell.trim_end_matches(':').trim_end();
    LABELS.iter().any(|label| label.eq_ignore_ascii_case(cell))
}

/// Whether a row among jobs is one. A job has a name, a project and a time of submission, so a job or
/// a project that is called `total` is not taken for it.
pub fn is_among_jobs(row: &Row<'_>) -> bool {
    let [name, project, submitted] = ["name", "project", "submit_time"].map(|one| row.text(one));
    let is_blank = |cell: &str| matches!(cell, "" | "-");
    if is_blank(project) {
        is_blank(name) && is_blank(submitted) || row.cells().any(is_label)
    } else {
        is_label(project) && (is_blank(name) || is_blank(submitted))
    }
}

/// Tells the user of one that is left out.
pub fn note(file: &str, line: u64) -> String {
    format!("{file}, line {line} is left out as a row of totals")
}
