//! The audit log.

use cede_history::{AuditAction, AuditEntry};
use maud::html;

use super::forms::{Fields, Typed, any_of};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{badge, live, table, time};
use crate::wire::{AuditQuery, Page};

pub async fn page(visit: Visit) -> Shown {
    let row = |entry: &AuditEntry| {
        html! {
            td data-key=(entry.id) { (time(entry.at)) } td { (entry.user) } td { (badge(entry.action)) }
            td { (entry.name) small { (entry.kind) } }
            td.wide {
                @if let Some(workload) = &entry.workload { div {
                    @if entry.action == AuditAction::Override { "Let in: " } @else { "Override withdrawn: " } (workload.as_str())
                } }
                @if let Some(risk) = &entry.risk { div { "Risk accepted: " (risk) } }
                @for change in &entry.changes { div { code { (change.to_string()) } } }
            }
        }
    };
    let found = async {
        let query: AuditQuery = visit.query()?;
        let page: Page<AuditEntry> = visit.cluster.query("/audit", &query).await?;
        let empty = visit.when_empty(if visit.filters().is_empty() {
            "Nothing is recorded yet."
        } else {
            "No entry matches these filters."
        });
        Ok(live(html! {
            (table(&["When", "Who", "Action", "Object", "Changes"], page.items.iter().map(row), empty))
            (visit.pager(&visit.cluster, page.next.as_deref()))
        }))
    };
    let (found, typed) = (found.await, visit.typed());
    let fields = Fields(&typed);
    let export = html! { @if found.is_ok() { a.button href={(visit.cluster.route("/audit.csv?")) (visit.filters())} download="audit.csv" { "Export CSV" } } };
    let fields = html! {
            (fields.input("user", "User", Typed::Text, ""))
            (fields.input("project", "Project", Typed::Text, ""))
            (fields.select("action", "Action", &any_of(&["Create", "Update", "Delete", "Override", "Suspend", "Resume"]), ""))
            (fields.select("kind", "Kind", &any_of(&["Project", "Tenant", "Reservation", "Settings", "PriorityClass", "Workload", "Session", "Webhook", "MailServer", "NotificationChoices"]), ""))
            (fields.input("name", "Object's name", Typed::Text, ""))
            (fields.input("since", "Since (a date in UTC, or such as 7d)", Typed::Text, ""))
            (fields.input("until", "Until (not included)", Typed::Text, ""))
    };
    visit.show_filtered("/audit", "Audit log", export, fields, found)
}
