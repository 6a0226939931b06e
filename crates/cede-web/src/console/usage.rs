//! GPU-hours and their cost.

use cede_history::{Grouping, Hours, HoursReport};
use maud::{Markup, html};
use serde_json::json;

use super::across::Across;
use super::forms::{Fields, Typed};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{table, tile, time};
use crate::clusters::Cluster;
use crate::hours::Table;
use crate::input::escaped;
use crate::wire::HoursQuery;

/// It does not refresh itself, since people copy figures from it.
pub async fn page(visit: Visit) -> Shown {
    let (query, typed) = (&visit.query::<HoursQuery>()?, visit.typed());
    let read = |cluster: Cluster| async move { cluster.query("/usage/hours", query).await };
    let found = visit.across(read).await.map(|reports| {
        html! {
            @if reports.is_of_several() { (totals(&reports)) }
            (reports.draw(|cluster, report| figures(&visit, cluster, report)))
        }
    });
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
    let (fields, by) = (Fields(&typed), json!({"by": by.to_lowercase()}));
    let months = html! { div.tabs { @for (one, label) in months {
        a href={(visit.link("/usage?month=")) (one) (kept)} aria-current=[(month == Some(one)).then_some("page")] { (label) }
    } } };
    let fields = html! {
        (Fields(&by).select("by", "By", &groupings, ""))
        (fields.input("month", "Month (such as 2027-01)", Typed::Text, ""))
        (fields.input("since", "Or since (a date, or such as 7d)", Typed::Text, ""))
        (fields.input("until", "Until (not included)", Typed::Text, ""))
        (fields.input("tenant", "Tenant", Typed::Text, ""))
        (fields.input("project", "Project", Typed::Text, ""))
    };
    visit.show_filtered("/usage", "Usage", months, fields, found)
}

/// Costs are not added up, since each cluster has its own prices and perhaps its own currency.
fn totals(reports: &Across<HoursReport>) -> Markup {
    let sum = |part: fn(&Hours) -> f64| {
        let hours = reports.answers().map(|(_, report)| part(&report.total));
        format!("{:.3}", hours.fold(0.0, |sum, more| sum + more))
    };
    html! {
        (reports.left_out())
        div.tiles {
            (tile("Held", sum(|all| all.held_gpu_hours), "GPU-hours"))
            (tile("Borrowed", sum(|all| all.borrowed_gpu_hours), "GPU-hours"))
            (tile("Idle", sum(|all| all.idle_gpu_hours), "GPU-hours"))
            (tile("Lost", sum(|all| all.lost_gpu_hours), "GPU-hours"))
            (tile("Reserved unused", sum(|all| all.reserved_unused_gpu_hours), "GPU-hours"))
        }
    }
}

fn figures(visit: &Visit, cluster: &Cluster, report: &HoursReport) -> Markup {
    let shown = Table::of(report);
    let rows = shown.rows.iter().filter(|_| !report.rows.is_empty());
    let rows = rows.map(|cells| html! { @for cell in cells { td { (cell) } } });
    let file = format!("usage-by-{}.csv", report.by.name());
    html! {
        p.lead { "GPU-hours from " (time(report.since)) " to " (time(report.until)) ", of the projects that you may read." }
        div.figures { (table(&shown.heads, rows, "No GPU was held or reserved in this period.")) }
        @for note in &shown.notes { p.notice { (note) } }
        p.pager { a.button href={(cluster.route("/usage/hours.csv?")) (visit.filters())} download=(file) { "Export CSV" } }
    }
}
