//! The audit log.

use cede_history::AuditEntry;
use maud::html;

use super::forms::{Fields, Typed, any_of};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{badge, live, table, time};
use crate::wire::{AuditQuery, Page};

pub async fn page(visit: Visit) -> Shown {
    let row = |entry: &AuditEntry| {
        html! {
            td { (time(entry.at)) } td { (entry.user) } td { (badge(entry.action)) }
            td { (entry.name) small { (entry.kind) } }
            td.wide {
                @if let Some(workload) = &entry.workload { div { (workload.as_str()) } }
                @if let Some(risk) = &entry.risk { div { "Risk accepted: " (risk) } }
                @for change in &entry.changes { div { code { (change.to_string()) } } }
            }
        }
    };
    let found = async {
        let query: AuditQuery = visit.query()?;
        let page: Page<AuditEntry> = visit.cluster.query("/audit", &query).await?;
        Ok(live(html! {
            (table(&["When", "Who", "Action", "Object", "Changes"], page.items.iter().map(row), "No entry matches."))
            (visit.pager(&visit.cluster, page.next.as_deref()))
        }))
    };
    let typed = visit.typed();
    let fields = Fields(&typed);
    let export = html! { a.button href={(visit.cluster.route("/audit.csv?")) (visit.filters())} download="audit.csv" { "Export CSV" } };
    let fields = html! {
            (fields.input("user", "User", Typed::Text, ""))
            (fields.input("project", "Project", Typed::Text, ""))
            (fields.select("action", "Action", &any_of(&["Create", "Update", "Delete", "Override", "Suspend", "Resume"]), ""))
            (fields.select("kind", "Kind", &any_of(&["Project", "Tenant", "Reservation", "Settings", "PriorityClass", "Workload"]), ""))
            (fields.input("since", "Since (a date, or such as 7d)", Typed::Text, ""))
    };
    visit.show_filtered("/audit", "Audit log", export, fields, found.await)
}
