//! GPU-hours and their cost.

use cede_api::SettingsSpecV2;
use cede_history::{Grouping, Hours, HoursReport};
use maud::{Markup, html};

use super::across::Across;
use super::forms::{Fields, Typed};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{table, tile, time};
use crate::Problem;
use crate::api::objects::Whole;
use crate::clusters::Cluster;
use crate::hours::Table;
use crate::input::escaped;
use crate::wire::HoursQuery;

/// What the page shows of one cluster.
struct Period {
    report: HoursReport,
    /// The Settings' `monthOffset`, if they give one and the reader may see them.
    offset: Option<String>,
}

async fn period(cluster: Cluster, query: &HoursQuery) -> Result<Period, Problem> {
    let report = cluster.query("/usage/hours", query).await;
    // This refusal names no parameter, and either of two can cause it.
    let start = if query.month.is_some() {
        "month"
    } else {
        "since"
    };
    let report = report.map_err(|problem: Problem| match problem.message() {
        message if message.starts_with("the period begins") => problem.at_field(start),
        _ => problem,
    })?;
    let settings = cluster.all::<Whole<SettingsSpecV2>>("/settings").await;
    let offset = |one: Whole<SettingsSpecV2>| Some(one.spec?.0["monthOffset"].as_str()?.to_owned());
    let offset = settings.unwrap_or_default().into_iter().find_map(offset);
    Ok(Period { report, offset })
}

/// It does not refresh itself, since people copy figures from it.
pub async fn page(visit: Visit) -> Shown {
    let found = async {
        let query = &visit.query::<HoursQuery>()?;
        let periods = visit.across(|cluster| period(cluster, query)).await?;
        Ok(html! {
            @if periods.is_of_several() { (totals(&periods)) }
            (periods.draw(|cluster, period| figures(&visit, cluster, period)))
        })
    };
    let (found, mut typed) = (found.await, visit.typed());
    let given = |name: &str| typed[name].as_str();
    let kept = ["by", "project", "tenant"].into_iter();
    let kept = kept.filter_map(|name| Some(format!("&{name}={}", escaped(given(name)?))));
    let kept = String::from_iter(kept);
    let month = match (given("month"), given("since"), given("until")) {
        (None, None, None) => Some("this"),
        (month, ..) => month,
    };
    let months = [("this", "This month"), ("last", "Last month")];
    let months = html! { div.tabs { @for (one, label) in months {
        a href={(visit.link("/usage?month=")) (one) (kept)} aria-current=[(month == Some(one)).then_some("page")] { (label) }
    } } };
    if given("by").is_none() {
        typed["by"] = Grouping::default().name().into();
    }
    let groupings = Vec::from_iter(Grouping::ALL.iter().map(|by| (by.name(), by.name())));
    let fields = Fields(&typed);
    let fields = html! {
        (fields.select("by", "By", &groupings, ""))
        (fields.input("month", "Month (such as 2027-01)", Typed::Text, ""))
        (fields.input("since", "Or since (a date, or such as 7d)", Typed::Text, ""))
        (fields.input("until", "Until (not included)", Typed::Text, ""))
        (fields.input("tenant", "Tenant", Typed::Text, ""))
        (fields.input("project", "Project", Typed::Text, ""))
    };
    visit.show_filtered("/usage", "Usage", months, fields, found)
}

/// Costs are not added up, since each cluster has its own prices and perhaps its own currency.
fn totals(reports: &Across<Period>) -> Markup {
    let sum = |part: fn(&Hours) -> f64| {
        let hours = reports
            .answers()
            .map(|(_, period)| part(&period.report.total));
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

fn figures(visit: &Visit, cluster: &Cluster, Period { report, offset }: &Period) -> Markup {
    let empty = if visit.is_of_one_account() {
        "Nothing that matches these filters held or reserved a GPU in this period."
    } else {
        "Those projects neither held nor reserved a GPU in this period."
    };
    let shown = Table::of(report);
    let rows = shown.rows.iter().filter(|_| !report.rows.is_empty());
    let rows = rows.map(|cells| html! { @for cell in cells { td { (cell) } } });
    let file = format!("usage-by-{}.csv", report.by.name());
    html! {
        p.lead {
            "GPU-hours from " (time(report.since)) " to " (time(report.until)) ", of the projects that you may read. "
            "Like the budgets, months and dates in these filters begin at midnight at the Settings' monthOffset"
            @match offset { Some(offset) => { ", " (offset) "." }, None => ", which is UTC unless it is set." }
        }
        div.figures { (table(&shown.heads, rows, empty)) }
        @for note in &shown.notes { p.notice { (note) } }
        p.pager { a.button href={(cluster.route("/usage/hours.csv?")) (visit.filters())} download=(file) { "Export CSV" } }
    }
}
