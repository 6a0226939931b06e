//! The audit log.

use axum::Json;
use cede_history::AuditEntry;
use maud::html;
use serde_json::json;

use super::forms::{Fields, Typed, any_of, filters};
use super::layout::{Shown, Visit};
use super::widgets::{badge, live, table, time};
use crate::API;
use crate::api::audit;
use crate::input::Params;
use crate::wire::AuditQuery;

pub async fn page(visit: Visit) -> Shown {
    let query: AuditQuery = visit.query()?;
    let chosen = json!(query);
    let Json(page) = audit::list(visit.reader(), Params(query)).await?;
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
    let fields = Fields(&chosen);
    let export = html! { a.button href={(API) "/audit.csv?" (visit.filters())} download="audit.csv" { "Export CSV" } };
    visit.show("/audit", "Audit log", export, html! { section {
        (filters(html! {
            (fields.input("user", "User", Typed::Text, ""))
            (fields.input("project", "Project", Typed::Text, ""))
            (fields.select("action", "Action", &any_of(&["Create", "Update", "Delete", "Override", "Suspend", "Resume"]), ""))
            (fields.select("kind", "Kind", &any_of(&["Project", "Tenant", "Reservation", "Settings", "PriorityClass", "Workload"]), ""))
            (fields.input("since", "Since (a date, or such as 7d)", Typed::Text, ""))
        }))
        (live(html! {
            (table(&["When", "Who", "Action", "Object", "Changes"], page.items.iter().map(row), "No entry matches."))
            (visit.pager(page.next.as_deref()))
        }))
    } })
}
