//! The list of reservations, under their calendar.

use cede_api::AnyReservationSpec;
use cede_engine::{ReservationPhase, ReservationView, Time};
use cede_runtime::{KindV2, Verb};
use maud::{Markup, html};
use serde_json::Value;

use super::forms::action;
use super::layout::Shown;
use super::reservation_forms::{book_maintenance, create, reservation_path};
use super::schedule::{calendar, nodes};
use super::visit::Visit;
use super::widgets::{badge, live, panel, table, time};
use crate::Problem;
use crate::api::objects::Whole;
use crate::clusters::Cluster;
use crate::input::escaped;
use crate::wire::{Page, PageQuery, RightsQuery};

const HEADS: [&str; 6] = [
    "Reservation",
    "Project",
    "GPUs",
    "Window",
    "Phase",
    "Actions",
];
const MOST_ON_DASHBOARD: usize = 8;
const MOST_IN_CALENDAR: usize = 50;

/// What the user may do to every reservation.
#[derive(Clone, Copy)]
struct Rights {
    update: bool,
    delete: bool,
}

pub async fn page(visit: Visit) -> Shown {
    let (cluster, query) = (&visit.cluster, visit.query::<PageQuery>()?);
    let page: Page<Whole<AnyReservationSpec>> = cluster.query("/reservations", &query).await?;
    let may = |verb| cluster.allows(RightsQuery::change(verb, KindV2::Reservation, ""));
    let (may_create, update, delete, views) = tokio::try_join!(
        may(Verb::Create),
        may(Verb::Update),
        may(Verb::Delete),
        standing(cluster),
    )?;
    let rights = (update || delete).then_some(Rights { update, delete });
    let heads = &HEADS[..HEADS.len() - usize::from(rights.is_none())];
    let rows = page.items.iter().map(|one| row(cluster, one, rights));
    let empty = visit.when_empty(if visit.is_administrator() {
        "There are no reservations."
    } else {
        "Your projects have no reservations, and no maintenance is booked. Other projects may have reserved GPUs."
    });
    visit.show("/reservations", "Reservations", html! {}, html! {
        (live(html! {
            @if !views.is_empty() { (panel("Calendar", soonest(&views, MOST_IN_CALENDAR, visit.now))) }
            section { (table(heads, rows, empty)) (visit.pager(cluster, page.next.as_deref())) }
        }))
        @if may_create {
            section.narrow { h2 { "Create reservation" } (create(cluster, visit.now)) }
            section.narrow { h2 { "Book maintenance" } (book_maintenance(cluster, visit.now)) }
        }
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

pub fn on_dashboard(cluster: &Cluster, views: &[ReservationView], now: Time) -> Markup {
    html! { @if !views.is_empty() { (panel("Reservations", html! {
        (soonest(views, MOST_ON_DASHBOARD, now))
        p.pager { a href=(cluster.link("/reservations")) { "All reservations" } }
    })) } }
}

/// A calendar of the `most` that begin or end next, so that standing headroom does not crowd out
/// tonight's.
fn soonest(views: &[ReservationView], most: usize, now: Time) -> Markup {
    let mut shown = views.to_vec();
    shown.sort_by_key(|view| match view.start {
        start if start > now => start,
        _ => view.end.unwrap_or(Time(i64::MAX)),
    });
    shown.truncate(most);
    let left_out = views.len() - shown.len();
    html! {
        (calendar(&shown, now))
        @if left_out > 0 { p.legend { "And " (left_out) " more, in the list of reservations." } }
    }
}

fn row(
    cluster: &Cluster,
    reservation: &Whole<AnyReservationSpec>,
    rights: Option<Rights>,
) -> Markup {
    let name = &reservation.metadata.name;
    let path = reservation_path(name);
    let spec = (reservation.spec.as_ref()).map_or(&Value::Null, |spec| &spec.0);
    let overrides = spec["overrides"].as_array().into_iter().flatten();
    html! {
        td.wide data-key=(name) {
            b { (name) } small { (spec["purpose"].as_str().unwrap_or_default()) }
            @for workload in overrides.filter_map(|one| one["workload"].as_str()) { div.override data-key=(workload) {
                small { "Let in: " (cede_engine::WorkloadId::from(workload).to_string()) }
                @if rights.is_some_and(|may| may.update) {
                    @let question = format!("Withdraw the override for {workload}? If it runs in the reserved room, it may be stopped.");
                    (action(cluster, "DELETE", &format!("{path}/overrides?workload={}", escaped(workload)), "", "Withdraw", &question))
                }
            } }
        }
        @if let Some(view) = &reservation.status {
            @if view.is_maintenance() {
                td { (badge("Maintenance")) }
                td { (view.gpus) small { (nodes(view)) } }
            } @else {
                td { (view.project) }
                td { (view.gpus) small { (view.used) " in use" @if view.shortfall > 0 { ", " (view.shortfall) " short" } } }
            }
            td { (time(view.start)) small.window { @match view.end { Some(end) => { "until " (time(end)) }, None => "with no end" } } }
            td { (badge(format!("{:?}", view.phase))) small { (view.message.as_deref().unwrap_or_default()) } }
        } @else { td colspan="4" { "The scheduler has not taken it up." } }
        @if let Some(may) = rights { td { div.actions {
            @if may.update { a.button href={(cluster.link(&path)) "/override"} { "Override" } }
            @if may.delete { (action(cluster, "DELETE", &path, "", "Delete reservation", &format!("Delete the reservation {name}? Any work may then use its room."))) }
        } } }
    }
}
