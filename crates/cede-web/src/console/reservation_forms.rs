//! The forms that make a reservation, book maintenance, and let a workload in.

use cede_api::AnyReservationSpec;
use cede_engine::Time;
use cede_runtime::{KindV2, Verb};
use maud::{Markup, html};
use serde_json::Value;

use super::forms::{Fields, Typed, among, blamed, cancel, form, waiver};
use super::layout::Shown;
use super::settings;
use super::visit::Visit;
use super::widgets::time;
use crate::api::objects::Whole;
use crate::clusters::Cluster;
use crate::input::{Segments, escaped};

const BLANK: Fields = Fields(&Value::Null);

pub fn reservation_path(name: &str) -> String {
    format!("/reservations/{}", escaped(name))
}

/// Reservations and booked maintenance are objects of one kind. `done` is said once it is stored.
fn window_form(cluster: &Cluster, now: Time, fields: Markup, button: &str, done: &str) -> Markup {
    let body = html! {
        p.lead { "Give times in UTC. This page was opened at " (time(now)) "." }
        div.pair { (fields) }
        button.primary data-done=(done) { (button) }
    };
    form(cluster, "POST", "/reservations", "", body)
}

pub fn create(cluster: &Cluster, now: Time) -> Markup {
    let project = BLANK.input("spec.project", "Project", Typed::Text, "");
    let fields = html! {
        (BLANK.input("metadata.name", "Name", Typed::Text, ""))
        (among(cluster, "/projects", "there is no project named {name}; the Projects page lists them", project))
        (blamed(BLANK.input("spec.gpus", "GPUs", Typed::Number, "")))
        (BLANK.input("spec.gpusPerNode", "GPUs per node", Typed::Number, "Blank for any shape."))
        (BLANK.input("spec.start", "Start", Typed::Time, "In UTC. Blank for now."))
        (BLANK.input("spec.end", "End", Typed::Time, "In UTC. Blank for no end."))
        (BLANK.input("spec.gpuModel", "GPU model", Typed::Text, "Blank for any."))
        (BLANK.input("spec.purpose", "Purpose", Typed::Text, ""))
    };
    window_form(cluster, now, fields, "Reserve", "The GPUs are reserved.")
}

pub fn book_maintenance(cluster: &Cluster, now: Time) -> Markup {
    let fields = html! {
        (BLANK.input("metadata.name", "Booking", Typed::Text, "A name for it."))
        (blamed(BLANK.input("spec.nodes", "Nodes", Typed::List, "Separated by commas.")))
        (BLANK.input("spec.start", "From", Typed::Time, "In UTC. Blank for now."))
        (BLANK.input("spec.end", "Until", Typed::Time, "In UTC. Blank until it is deleted."))
        (BLANK.input("spec.purpose", "Work to be done", Typed::Text, ""))
    };
    window_form(cluster, now, fields, "Book", "The maintenance is booked.")
}

pub async fn add_override(visit: Visit, Segments(name): Segments<String>) -> Shown {
    let (cluster, path) = (&visit.cluster, reservation_path(&name));
    settings::must(cluster, Verb::Update, KindV2::Reservation, &name).await?;
    cluster.get::<Whole<AnyReservationSpec>>(&path).await?;
    let workload = html! {
        (BLANK.input("workload", "Workload to let in", Typed::Text, "Its whole id, such as speech/job/hotfix."))
        (waiver("It is not submitted yet"))
    };
    let unknown = "no workload {name} waits or runs; copy its whole id from the Queue, or say that it is not submitted yet";
    visit.show("/reservations", &format!("Override {name}"), html! {}, html! { section.narrow {
        p.lead { "One workload, or the jobs of one array, may then use the reserved room, until the override is withdrawn." }
        (form(cluster, "POST", &format!("{path}/overrides"), "/reservations", html! {
            (among(cluster, "/workloads?search={name}&fold=true", unknown, workload))
            (BLANK.input("risk", "Risk that you accept", Typed::Text, "It goes in the audit log."))
            div.actions {
                button.primary data-done="The workload is let in." { "Let it in" }
                (cancel(&cluster.link("/reservations")))
            }
        }))
    } })
}
