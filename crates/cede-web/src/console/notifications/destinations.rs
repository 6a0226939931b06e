//! What administrators see and set: webhooks, the mail server, and whose choices are stored.

use cede_notify::{Counts, Destinations, Format, MailSpec, NO_VERSION, WebhookSpec};
use cede_runtime::Denied;
use maud::{Markup, html};
use serde_json::json;

use super::{EVENTS, PATH, event_switches};
use crate::Problem;
use crate::api::notifications::OBSERVING;
use crate::clusters::Cluster;
use crate::console::forms::{Fields, Typed, action, drawn_from, field, form};
use crate::console::layout::Shown;
use crate::console::visit::Visit;
use crate::console::widgets::{panel, table, time};
use crate::input::{Segments, escaped};
use crate::wire::Notifications;

const MAIL: &str = "/notifications/mail";

fn webhook_path(name: &str) -> String {
    format!("/notifications/webhooks/{}", escaped(name))
}

pub fn actions(cluster: &Cluster, all: &Destinations) -> Markup {
    html! {
        @if all.mail.is_none() { a.button href=(cluster.link(MAIL)) { "Set the mail server" } }
        a.button.primary href=(cluster.link("/notifications/new-webhook")) { "Add a webhook" }
    }
}

pub fn list(cluster: &Cluster, all: &Destinations) -> Markup {
    let counts = |counts: &Counts| {
        html! {
            td { (counts.delivered) @if let Some(at) = counts.last_delivered { small { "Last " (time(at)) } } }
            td { (counts.waiting) }
            td { (counts.failed) }
        }
    };
    let mail = all.mail.iter().map(|mail| {
        html! {
            td { a href=(cluster.link(MAIL)) { "Mail server" } small { (mail.spec.host) } }
            td { "Each user" small { "What they choose" } }
            (counts(&mail.status))
            td { (form(cluster, "POST", &format!("{MAIL}/test"), "", html! {
                input type="hidden" name="to" value="";
                button { "Send me a test" }
            })) }
        }
    });
    let webhooks = all.webhooks.iter().map(|one| {
        let (path, spec, events) = (webhook_path(&one.name), &one.spec, json!(one.spec.events));
        let chosen = EVENTS.iter().filter(|(_, field, ..)| events[*field] == true);
        let chosen = Vec::from_iter(chosen.map(|(_, field, ..)| *field)).join(", ");
        html! {
            td { a href=(cluster.link(&path)) { (one.name) } small { @if spec.format == Format::Slack { "Slack" } @else { "JSON" } } }
            td {
                @if spec.all_projects { "All projects" } @else { (Vec::from_iter(spec.projects.iter().cloned()).join(", ")) }
                small { @if chosen.is_empty() { "Only what users choose" } @else { (chosen) } }
            }
            (counts(&one.status))
            td { (action(cluster, "POST", &format!("{path}/test"), "", "Send a test", "")) }
        }
    });
    let heads = [
        "Destination",
        "For",
        "Delivered",
        "Waiting",
        "Failed",
        "Test",
    ];
    let empty =
        "There is no destination, so nothing is sent. Add a webhook, or set the mail server.";
    panel("Destinations", table(&heads, mail.chain(webhooks), empty))
}

pub fn users(cluster: &Cluster, all: &Destinations) -> Markup {
    let rows = all.users.iter().map(|(name, seen)| {
        let route = format!("/notifications/users/{}", escaped(name));
        let question = format!("Remove the choices and groups that are stored for {name}?");
        html! { td { (name) } td { (time(*seen)) } td { (action(cluster, "DELETE", &route, "", "Remove", &question)) } }
    });
    html! { @if !all.users.is_empty() { section.narrow { details {
        summary { "Users whose choices are stored (" (all.users.len()) ")" }
        (table(&["User", "Groups noted", "Choices"], rows, ""))
    } } } }
}

/// A form is not shown to someone whom the API would refuse.
async fn read(cluster: &Cluster) -> Result<Destinations, Problem> {
    let Notifications { mine, destinations } = cluster.get(PATH).await?;
    let why = match mine {
        Some(_) => {
            "only administrators set where notifications go; choose your own on the Notifications page"
        }
        None => OBSERVING,
    };
    destinations.ok_or_else(|| Denied::Forbidden(why.into()).into())
}

/// `deletion` is the route and the question of a button that deletes the destination.
fn show(visit: &Visit, title: &str, deletion: Option<(&str, &str)>, body: Markup) -> Shown {
    let cluster = &visit.cluster;
    let actions = html! {
        a.button href=(cluster.link(PATH)) { "Back to notifications" }
        @if let Some((route, question)) = deletion { (action(cluster, "DELETE", route, PATH, "Delete", question)) }
    };
    visit.show(PATH, title, actions, body)
}

/// It is always drawn empty.
fn write_only(path: &str, label: &str, hint: &str) -> Markup {
    field(
        label,
        hint,
        html! { input name=(path) type="password" autocomplete="new-password"; },
    )
}

fn webhook_fields(spec: &WebhookSpec, url_hint: &str) -> Markup {
    let values = json!({"spec": spec});
    let fields = Fields(&values);
    html! {
        (write_only("spec.url", "URL", url_hint))
        (fields.select("spec.format", "Format", &[("Slack", "Slack"), ("Json", "Plain JSON")], ""))
        (fields.input("spec.projects", "Projects", Typed::List, "Separated by commas. Other projects' names are hidden in its messages."))
        (fields.switch_with_hint("spec.allProjects", "For all projects", "Its messages then hide no names, so only administrators should read them."))
        h2 { "Events" }
        p.lead { "These are sent for all the work of its projects. Users can add their own news on their Notifications page." }
        (event_switches(&fields))
    }
}

pub async fn new_webhook(visit: Visit) -> Shown {
    read(&visit.cluster).await?;
    let body = html! {
        (Fields(&json!({})).input("metadata.name", "Name", Typed::Text, "Such as team-chat. Members of its projects see it."))
        (webhook_fields(&WebhookSpec::default(), "It is never shown again."))
        div.actions { button.primary { "Add the webhook" } }
    };
    let form = form(
        &visit.cluster,
        "POST",
        "/notifications/webhooks",
        PATH,
        body,
    );
    show(
        &visit,
        "Add a webhook",
        None,
        html! { section.narrow { (form) } },
    )
}

pub async fn webhook(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let all = read(&visit.cluster).await?;
    let found = all.webhooks.iter().find(|one| one.name == name);
    let found =
        found.ok_or_else(|| Problem::not_found(format!("there is no webhook named {name}")))?;
    let path = webhook_path(&name);
    let body = html! {
        (drawn_from(Some(&found.version)))
        (webhook_fields(&found.spec, "Leave it blank to keep the stored one."))
        div.actions { button.primary { "Save changes" } }
    };
    let form = form(&visit.cluster, "PATCH", &path, "", body);
    let question =
        format!("Delete the webhook {name}? Users who chose it get nothing more through it.");
    show(
        &visit,
        &format!("Webhook {name}"),
        Some((&path, &question)),
        html! { section.narrow { (form) } },
    )
}

fn mail_fields(spec: &MailSpec) -> Markup {
    let values = json!({"spec": spec});
    let fields = Fields(&values);
    let securities = [
        ("StartTls", "STARTTLS"),
        ("Tls", "TLS from the start"),
        ("None", "None, and no login"),
    ];
    let sources = [
        ("UserName", "The account's address, or the user's name"),
        ("Domain", "The account's address, or the name at a domain"),
        ("Table", "Only the table"),
    ];
    let password_hint = match spec.username {
        Some(_) => {
            "Leave it blank to keep the stored one. A new host, port or authority needs it again."
        }
        None => "It is never shown again.",
    };
    let authority = html! { textarea name="spec.authority" rows="3" { (spec.authority.as_deref().unwrap_or_default()) } };
    html! {
        div.pair {
            (fields.input("spec.host", "Host", Typed::Text, "Such as smtp.example.com"))
            (fields.input("spec.port", "Port", Typed::Number, "By default 587 with STARTTLS, 465 with TLS, and 25 with neither."))
        }
        (fields.select("spec.security", "Security", &securities, ""))
        (field("Certificate authority", "In PEM. If blank, the system's are trusted.", authority))
        div.pair {
            (fields.input("spec.username", "Login", Typed::Text, "If blank, cede does not log in."))
            (write_only("spec.password", "Password", password_hint))
        }
        (fields.input("spec.from", "Sender", Typed::Text, "Such as cede <cede@example.com>"))
        h2 { "Users' addresses" }
        div.pair {
            (fields.select("spec.addresses.source", "Source", &sources, ""))
            (fields.input("spec.addresses.domain", "Domain", Typed::Text, "Such as example.com"))
        }
        (fields.amounts("spec.addresses.table", "Table", "One to a line: a user's name, a colon and an address. These go before the source."))
        (fields.switch_with_hint("spec.addresses.usersMayEnter", "Users may enter their own address", "cede does not verify it."))
    }
}

pub async fn mail(visit: Visit) -> Shown {
    let (cluster, stored) = (&visit.cluster, read(&visit.cluster).await?.mail);
    let spec = stored
        .as_ref()
        .map(|mail| mail.spec.clone())
        .unwrap_or_default();
    let version = stored.as_ref().map_or(NO_VERSION, |mail| &mail.version);
    let body = html! {
        section.narrow { (form(cluster, "PATCH", MAIL, "", html! { (drawn_from(Some(version))) (mail_fields(&spec)) div.actions { button.primary { "Save changes" } } })) }
        @if stored.is_some() { section.narrow {
            h2 { "Test the saved settings" }
            (form(cluster, "POST", &format!("{MAIL}/test"), PATH, html! {
                (Fields(&json!({})).input("to", "Recipient", Typed::Text, "If blank, your own address."))
                div.actions { button { "Send a test" } }
            }))
        } }
    };
    let deletion = (
        MAIL,
        "Delete the mail server and its table of addresses? No more mail is sent.",
    );
    show(&visit, "Mail server", stored.map(|_| deletion), body)
}
