//! CSV in which users' text stays text.

use cede_api::text::plain_lines;
use cede_history::AuditEntry;

/// A spreadsheet would run a cell that starts like a formula, so such a cell gets a leading `'`.
fn inert(cell: String) -> String {
    let is_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    let is_number = cell
        .strip_prefix('-')
        .is_some_and(|rest| rest.parse::<u64>().is_ok());
    if is_formula && !is_number {
        format!("'{cell}")
    } else {
        cell
    }
}

pub fn csv<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    of_rows(std::iter::once(header.map(str::to_owned)).chain(rows))
}

/// The first row is the header, and all are as long as that.
pub(crate) fn of_rows<R: IntoIterator<Item = String>>(rows: impl Iterator<Item = R>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        // Rows of one length, written to memory, cannot fail.
        let _ = writer.write_record(row.into_iter().map(|cell| inert(plain_lines(&cell))));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// A value's cell, empty if there is none.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn audit_csv(entries: &[AuditEntry]) -> String {
    let row = |entry: &AuditEntry| {
        [
            entry.at.timestamp().to_string(),
            entry.user.clone(),
            entry.action.to_string(),
            entry.kind.clone(),
            entry.name.clone(),
            cell(entry.project.as_ref()),
            cell(entry.workload.as_ref()),
            cell(entry.risk.as_ref()),
            entry.detail(),
        ]
    };
    csv(
        [
            "at", "user", "action", "kind", "name", "project", "workload", "risk", "detail",
        ],
        entries.iter().map(row),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        let cells = ["=1+1", " @SUM(A1)", "-2+3", "+1", "\tx", "-100", "a,\"b\""];
        let written = csv(["cell"], cells.map(|cell| [cell.to_owned()]));
        assert_eq!(
            written,
            "cell\n'=1+1\n' @SUM(A1)\n'-2+3\n'+1\n'\tx\n-100\n\"a,\"\"b\"\"\"\n"
        );
    }
}
