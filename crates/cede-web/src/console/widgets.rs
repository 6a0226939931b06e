//! Small parts that several pages show.

use std::fmt::Display;

use cede_engine::{Cost, Span, Time, WorkloadId};
use maud::{Markup, html};

use crate::clusters::Cluster;
use crate::input::escaped;

pub fn panel(title: &str, body: Markup) -> Markup {
    html! { section { h2 { (title) } (body) } }
}

/// The script keeps what is inside up to date. A page has at most one. It follows an element from
/// one drawing to the next by its `id` or `data-key`, and a row also by its first link.
pub fn live(body: Markup) -> Markup {
    html! { div #live { (body) } }
}

/// Each row is a run of cells. With no rows it says `empty`.
pub fn table(heads: &[&str], rows: impl IntoIterator<Item = Markup>, empty: &str) -> Markup {
    let rows: Vec<Markup> = rows.into_iter().collect();
    html! { @if rows.is_empty() { p.empty { (empty) } } @else {
        // The keyboard can scroll only what it can reach.
        div.scroll tabindex="0" role="group" aria-label={"Table: " (heads.join(", "))} { table {
            thead { tr { @for head in heads { @if head.is_empty() { td {} } @else { th scope="col" { (head) } } } } }
            tbody { @for row in rows { tr { (row) } } }
        } }
    } }
}

pub fn tile(label: &str, value: impl Display, note: &str) -> Markup {
    html! { div.tile { span { (label) } b { (value.to_string()) } small { (note) } } }
}

pub fn warnings(warnings: &[String]) -> Markup {
    html! { @for warning in warnings { p.notice { (warning) } } }
}

/// A phase, state or cause, coloured by its name.
pub fn badge(name: impl Display) -> Markup {
    let name = name.to_string();
    html! { span.badge data-name=(name) { (name) } }
}

/// In UTC, like every time that the console shows or takes, and those in the API's messages.
pub fn time(at: Time) -> Markup {
    html! { time datetime=(at.to_string()) { (at.timestamp().strftime("%Y-%m-%d %H:%M:%S UTC").to_string()) } }
}

/// One of the API's messages, which begin in lower case and have no full stop.
pub fn sentence(message: &str) -> String {
    let mut letters = message.trim_end_matches('.').chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "–".into(), |value| value.to_string())
}

pub fn gpu_time(seconds: u64) -> String {
    Cost::from_gpu_seconds(seconds).to_string()
}

pub fn seconds(seconds: f64) -> Span {
    Span::secs(seconds.round() as i64)
}

/// Under `/workloads`, of the console and of the API alike.
pub fn workload_path(id: &WorkloadId) -> String {
    let whole = id.whole();
    let (project, kind, name) = whole.parts().unwrap_or_default();
    format!(
        "/workloads/{}/{}/{}",
        escaped(project),
        escaped(kind),
        escaped(name)
    )
}

pub fn workload(cluster: &Cluster, id: &WorkloadId) -> Markup {
    html! { @if id.parts().is_some() && !id.is_hidden() { a href=(cluster.link(&workload_path(id))) { (id.as_str()) } } @else { (id.to_string()) } }
}

pub fn project_path(name: &str) -> String {
    format!("/projects/{}", escaped(name))
}

pub fn tenant_path(name: &str) -> String {
    format!("/tenants/{}", escaped(name))
}

/// A bar of `used`, in which what lies beyond `own` has another colour.
pub fn meter(used: f64, own: f64, label: &str) -> Markup {
    let whole = used.max(own).max(f64::MIN_POSITIVE);
    let share = |part: f64| format!("width:{:.1}%", 100.0 * part.max(0.0) / whole);
    html! { span.meter role="img" aria-label=(label) {
        i style=(share(used.min(own))) {} i.over style=(share(used - own)) {}
    } }
}

/// The same name always gets the same colour.
pub fn colour(name: &str) -> String {
    let hash = name.bytes().fold(0_u32, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    format!("hsl({} 58% 56%)", hash.wrapping_mul(137) % 360)
}
