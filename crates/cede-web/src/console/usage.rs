//! GPU-hours and their cost.

use axum::Json;
use cede_history::{Grouping, HoursReport};
use maud::{Markup, html};
use serde_json::json;

use super::forms::{Fields, Typed, filters};
use super::layout::{Shown, Visit};
use super::widgets::table;
use crate::API;
use crate::api::hours;
use crate::hours::Table;
use crate::input::{Params, escaped};
use crate::wire::HoursQuery;

/// It does not refresh itself, since people copy figures from it.
pub async fn page(visit: Visit) -> Shown {
    let query: HoursQuery = visit.query()?;
    let chosen = json!(query);
    let report = hours::report(visit.reader(), Params(query.clone())).await;
    let report = match report {
        // A date that cannot be read is mended in the form that it was typed into.
        Err(problem) if problem.status() != 400 => return Err(problem.into()),
        report => report.map(|Json(report)| report),
    };
    let export = html! { @if let Ok(report) = &report {
        @let name = format!("usage-by-{}.csv", report.by.name());
        a.button href={(API) "/usage/hours.csv?" (visit.filters())} download=(name) { "Export CSV" }
    } };
    let by = query.by.as_deref().unwrap_or(Grouping::default().name());
    let months = [("this", "This month"), ("last", "Last month")];
    let kept = [
        ("by", &query.by),
        ("project", &query.project),
        ("tenant", &query.tenant),
    ];
    let kept = kept
        .iter()
        .filter_map(|(name, value)| Some(format!("&{name}={}", escaped(value.as_ref()?))));
    let kept = String::from_iter(kept);
    let month = match (&query.month, &query.since, &query.until) {
        (None, None, None) => Some("this"),
        (month, ..) => month.as_deref(),
    };
    let groupings = Vec::from_iter(Grouping::ALL.iter().map(|by| (by.name(), by.name())));
    let (fields, by) = (Fields(&chosen), json!({"by": by.to_lowercase()}));
    visit.show("/usage", "Usage", export, html! { section {
        div.tabs { @for (one, label) in months {
            a href={"/usage?month=" (one) (kept)} aria-current=[(month == Some(one)).then_some("page")] { (label) }
        } }
        (filters(html! {
            (Fields(&by).select("by", "By", &groupings, ""))
            (fields.input("month", "Month (such as 2027-01)", Typed::Text, ""))
            (fields.input("since", "Or since (a date, or such as 7d)", Typed::Text, ""))
            (fields.input("until", "Until (not included)", Typed::Text, ""))
            (fields.input("tenant", "Tenant", Typed::Text, ""))
            (fields.input("project", "Project", Typed::Text, ""))
        }))
        @match &report {
            Ok(report) => (figures(report, visit.administrator)),
            Err(problem) => p.error role="alert" { (problem.message()) },
        }
    } })
}

fn figures(report: &HoursReport, sees_all: bool) -> Markup {
    let shown = Table::of(report);
    let rows = shown.rows.iter().filter(|_| !report.rows.is_empty());
    let rows = rows.map(|cells| html! { @for cell in cells { td { (cell) } } });
    html! {
        p.lead { "GPU-hours from " (report.since.to_string()) " to " (report.until.to_string()) @if !sees_all { ", of your projects" } "." }
        div.figures { (table(&shown.heads, rows, "No GPU was held or reserved in this period.")) }
        @for note in &shown.notes { p.notice { (note) } }
    }
}
