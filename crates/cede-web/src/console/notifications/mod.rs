//! The page on which users choose their notifications, and administrators where those go.

mod destinations;

use axum::Router;
use axum::routing::get;
use cede_notify::{Destination, Event, OwnView, Undelivered};
use maud::{Markup, html};
use serde_json::json;

use super::Console;
use super::forms::{Fields, Typed, form};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{live, panel, sentence, time};
use crate::api::notifications::OBSERVING;
use crate::clusters::Cluster;
use crate::wire::Notifications;

/// Of the page and of its route alike.
const PATH: &str = "/notifications";

/// Each with its field, its label and a hint.
const EVENTS: [(Event, &str, &str, &str); 6] = [
    (
        Event::Idle,
        "idle",
        "About to be stopped as idle",
        "A workload's idle timer has started.",
    ),
    (
        Event::Preempted,
        "preempted",
        "Preempted",
        "Also moved, stopped as idle or over budget, or off a failed or drained node.",
    ),
    (
        Event::Resumed,
        "resumed",
        "Resumed",
        "A stopped workload has room again.",
    ),
    (
        Event::Ended,
        "ended",
        "Ended",
        "A job has ended, with its outcome.",
    ),
    (
        Event::Budget,
        "budget",
        "Budget nearly spent",
        "A project, or a tenant above it, has used 80% of the month's GPU-hours.",
    ),
    (
        Event::Reservation,
        "reservation",
        "Reservation about to begin",
        "An hour before it does.",
    ),
];

pub fn pages() -> Router<Console> {
    Router::new()
        .route(PATH, get(page))
        .route("/notifications/new-webhook", get(destinations::new_webhook))
        .route("/notifications/webhooks/{name}", get(destinations::webhook))
        .route("/notifications/mail", get(destinations::mail))
}

async fn page(visit: Visit) -> Shown {
    let cluster = &visit.cluster;
    let Notifications { mine, destinations } = cluster.get(PATH).await?;
    let (actions, body) = match (mine, destinations) {
        (None, _) => (
            html! {},
            html! { section { p.empty { (sentence(OBSERVING)) } } },
        ),
        (Some(mine), None) => (
            html! {},
            html! { (choices(cluster, &mine)) (live(undelivered(&mine.undelivered, 0))) },
        ),
        (Some(mine), Some(all)) => (
            destinations::actions(cluster, &all),
            html! {
                (live(html! { (destinations::list(cluster, &all)) (undelivered(&all.undelivered, all.dropped)) }))
                (choices(cluster, &mine))
                (destinations::users(cluster, &all))
            },
        ),
    };
    visit.show(PATH, "Notifications", actions, body)
}

fn event_switches(fields: &Fields) -> Markup {
    html! { div.pair { @for (_, field, label, hint) in EVENTS {
        (fields.switch_with_hint(&format!("spec.events.{field}"), label, hint))
    } } }
}

fn choices(cluster: &Cluster, mine: &OwnView) -> Markup {
    let values = json!({"spec": mine.spec});
    let fields = Fields(&values);
    let mail_goes_to = match &mine.address {
        Some(address) => format!("Your address is {address}."),
        None if mine.may_enter_address => "cede knows no address for you. Enter one below.".into(),
        None => "cede knows no address for you. An administrator can add one.".into(),
    };
    html! { section.narrow {
        h2 { "Your notifications" }
        @if !mine.has_projects {
            p.empty { "You belong to no project, so there is nothing to tell you. An administrator can add you to one." }
        } @else {
            @if !mine.has_mail_server && mine.webhooks.is_empty() {
                p.notice { "Nothing can reach you until an administrator sets a mail server, or a webhook for one of your projects." }
            }
            p.lead {
                "You hear of the work that you submitted or own, and of your projects' budgets and reservations. "
                "If you are in a project through a group, open this page at least every 90 days, so that cede knows that you still are."
            }
            (form(cluster, "PATCH", "/notifications/mine", "", html! {
                (event_switches(&fields))
                @if mine.has_mail_server || !mine.webhooks.is_empty() { h2 { "Where they go" } }
                @if mine.has_mail_server { (fields.switch_with_hint("spec.mail", "By mail", &mail_goes_to)) }
                @if mine.may_enter_address { (fields.input("spec.address", "Your own address", Typed::Text, "If blank, the one that administrators have set for you.")) }
                @for name in &mine.webhooks {
                    (fields.switch_with_hint(&format!("spec.webhooks.{name}"), &format!("Through the webhook {name}"), "Everyone who reads it sees them."))
                }
                div.actions { button.primary { "Save changes" } }
            }))
        }
    } }
}

fn label(event: Event) -> &'static str {
    let known = EVENTS.iter().find(|(one, ..)| *one == event);
    known.map_or("Test", |(_, _, label, _)| label)
}

fn undelivered(all: &[Undelivered], dropped: u64) -> Markup {
    let entry = |one: &Undelivered| {
        html! {
            dt {
                (time(one.at)) " · " (label(one.event)) " · "
                @match (&one.destination, &one.user) {
                    (Destination::Webhook { name }, _) => { "webhook " (name) }
                    (_, Some(user)) => { "mail to " (user) }
                    (_, None) => { "mail" }
                }
            }
            dd {
                (sentence(&one.reason)) " "
                @match (one.will_retry, one.attempts) {
                    (true, _) => { "It will be tried again." }
                    (false, 0 | 1) => { "It is not tried again." }
                    (false, attempts) => { "It was given up after " (attempts) " attempts." }
                }
            }
        }
    };
    panel(
        "Not delivered",
        html! {
            @if dropped > 0 { p.notice { "Events that came too fast, and went to nobody: " (dropped) "." } }
            @if all.is_empty() { p.empty { "No failure is on record since this server started." } }
            @else { dl.tall { @for one in all { (entry(one)) } } }
        },
    )
}
