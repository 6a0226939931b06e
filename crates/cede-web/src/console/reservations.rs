//! The calendar of reservations, and the forms that create, cancel and override them.

use cede_api::AnyReservationSpec;
use cede_engine::{ReservationPhase, ReservationView, Span, Time, listed};
use cede_runtime::{KindV2, Verb};
use maud::{Markup, html};
use serde_json::Value;

use super::forms::{Fields, Typed, action, form};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{badge, colour, live, panel, table, time};
use crate::Problem;
use crate::api::objects::Whole;
use crate::clusters::Cluster;
use crate::input::escaped;
use crate::wire::{Page, PageQuery, RightsQuery};

const DAYS: u32 = 14;
const DAY: Span = Span::hours(24);

pub async fn page(visit: Visit) -> Shown {
    let (cluster, query) = (&visit.cluster, visit.query::<PageQuery>()?);
    let page: Page<Whole<AnyReservationSpec>> = cluster.query("/reservations", &query).await?;
    let editable = RightsQuery::change(Verb::Create, KindV2::Reservation, "");
    let editable = cluster.allows(editable).await?;
    let views: Vec<_> = page
        .items
        .iter()
        .filter_map(|reservation| reservation.status.as_ref())
        .collect();
    let heads = [
        "Reservation",
        "Project",
        "GPUs",
        "From",
        "Until",
        "Phase",
        "",
    ];
    visit.show("/reservations", "Reservations", html! {}, html! {
        (live(html! {
            (panel("The next two weeks, in UTC", calendar(&views, visit.now)))
            section { (table(&heads, page.items.iter().map(|one| row(cluster, one, editable)), "There are no reservations.")) (visit.pager(&visit.cluster, page.next.as_deref())) }
        }))
        @if editable { section.narrow { h2 { "Create reservation" } (create(cluster)) } section.narrow { h2 { "Book maintenance" } (book_maintenance(cluster)) } }
    })
}

/// Those that are open or yet to come.
pub async fn standing(cluster: &Cluster) -> Result<Vec<ReservationView>, Problem> {
    let all: Vec<Whole<AnyReservationSpec>> = cluster.all("/reservations").await?;
    let mut views = Vec::from_iter(all.into_iter().filter_map(|one| one.status));
    views.retain(|view| {
        !matches!(
            view.phase,
            ReservationPhase::Refused | ReservationPhase::Ended
        )
    });
    Ok(views)
}

pub fn on_dashboard(_: &Cluster, views: &[ReservationView], now: Time) -> Markup {
    html! { @if !views.is_empty() { (panel("Reservations", calendar(&Vec::from_iter(views), now))) } }
}

fn nodes(view: &ReservationView) -> String {
    listed(&Vec::from_iter(view.room.keys()))
}

fn calendar(views: &[&ReservationView], now: Time) -> Markup {
    let today = Time(now.0 - now.0.rem_euclid(DAY.0));
    let across =
        |at: Time| (100.0 * (at - today).0 as f64 / (DAY * DAYS).0 as f64).clamp(0.0, 100.0);
    html! { div.scroll { div.calendar {
        div.days { @for day in 0..DAYS { span { ((today + DAY * day).timestamp().strftime("%a %-d").to_string()) } } }
        @for view in views.iter().filter(|view| view.phase != ReservationPhase::Refused) {
            @let (left, right) = (across(view.start), view.end.map_or(100.0, across));
            @if left < right { div.lane {
                @let label = if view.is_maintenance() { format!("{}: maintenance of {}", view.name, nodes(view)) } else { format!("{}: {} GPUs for {}", view.name, view.gpus, view.project) };
                span title=(label) style=(format!("margin-left:{left:.2}%;width:{:.2}%;background:{}", right - left, colour(&view.project))) { (label) }
            } }
        }
    } } }
}

fn row(cluster: &Cluster, reservation: &Whole<AnyReservationSpec>, editable: bool) -> Markup {
    let (name, fields) = (&reservation.metadata.name, Fields(&Value::Null));
    let (route, spec) = (
        format!("/reservations/{}", escaped(name)),
        reservation
            .spec
            .as_ref()
            .map_or(&Value::Null, |spec| &spec.0),
    );
    html! {
        td.wide {
            b { (name) } small { (spec["purpose"].as_str().unwrap_or_default()) }
            @for one in spec["overrides"].as_array().into_iter().flatten() { small { "Let in: " (one["workload"].as_str().unwrap_or_default()) } }
        }
        @if let Some(view) = &reservation.status {
            @if view.is_maintenance() {
                td { (badge("Maintenance")) }
                td { (view.gpus) small { (nodes(view)) } }
            } @else {
                td { (view.project) }
                td { (view.gpus) small { (view.used) " in use" @if view.shortfall > 0 { ", " (view.shortfall) " short" } } }
            }
            td { (time(view.start)) }
            td { @match view.end { Some(end) => (time(end)), None => "No end" } }
            td { (badge(format!("{:?}", view.phase))) small { (view.message.as_deref().unwrap_or_default()) } }
        } @else { td colspan="5" { "The scheduler has not taken it up." } }
        td { @if editable { div.actions {
            details {
                summary.button { "Override" }
                (form(cluster, "POST", &format!("{route}/overrides"), "", html! {
                    (fields.input("workload", "Workload to let in", Typed::Text, "Such as speech/job/hotfix."))
                    (fields.input("risk", "Risk that you accept", Typed::Text, "It goes in the audit log."))
                    button.primary { "Let it in" }
                }))
            }
            (action(cluster, "DELETE", &route, "", "Cancel", &format!("Cancel the reservation {name}?")))
        } } }
    }
}

fn create(cluster: &Cluster) -> Markup {
    let fields = Fields(&Value::Null);
    form(
        cluster,
        "POST",
        "/reservations",
        "",
        html! {
            div.pair {
                (fields.input("metadata.name", "Name", Typed::Text, ""))
                (fields.input("spec.project", "Project", Typed::Text, ""))
                (fields.input("spec.gpus", "GPUs", Typed::Number, ""))
                (fields.input("spec.gpusPerNode", "GPUs per node", Typed::Number, "Blank for any shape."))
                (fields.input("spec.start", "Start", Typed::Time, "Your local time. Blank for now."))
                (fields.input("spec.end", "End", Typed::Time, "Blank for no end."))
                (fields.input("spec.gpuModel", "GPU model", Typed::Text, "Blank for any."))
                (fields.input("spec.purpose", "Purpose", Typed::Text, ""))
            }
            button.primary { "Reserve" }
        },
    )
}

fn book_maintenance(cluster: &Cluster) -> Markup {
    let fields = Fields(&Value::Null);
    form(
        cluster,
        "POST",
        "/reservations",
        "",
        html! {
            div.pair {
                (fields.input("metadata.name", "Booking", Typed::Text, "A name for it."))
                (fields.input("spec.nodes", "Nodes", Typed::List, "Separated by commas."))
                (fields.input("spec.start", "From", Typed::Time, "Your local time. Blank for now."))
                (fields.input("spec.end", "Until", Typed::Time, "Blank until it is cancelled."))
                (fields.input("spec.purpose", "Work to be done", Typed::Text, ""))
            }
            button.primary { "Book" }
        },
    )
}
