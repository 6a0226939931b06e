//! The forms that create a project and edit its settings.

use cede_api::ProjectSpecV2;
use maud::{Markup, html};
use serde_json::Value;

use super::cluster_choice::ClusterChoice;
use super::forms::{Fields, Typed, among, cancel, form, together};
use super::layout::Shown;
use super::settings::{self, Tab};
use super::visit::Visit;
use crate::clusters::Cluster;
use crate::input::Segments;

const TABS: [Tab; 5] = [
    ("details", "Details", details),
    ("quota", "Quota", quota),
    ("sharing", "Sharing", sharing),
    ("protection", "Protection", protection),
    ("members", "Members", members),
];

pub async fn create(visit: Visit) -> Shown {
    let (route, next) = ("/projects", "/projects/{name}/settings/quota");
    let clusters = ClusterChoice::for_new_project(&visit).await?;
    let fields = Fields(&Value::Null);
    visit.show("/projects", "Create project", html! {}, html! { section.narrow {
        (form(&visit.cluster, "POST", route, next, html! {
            (fields.input("metadata.name", "Name", Typed::Text, "Lower-case letters, digits and hyphens. On Kubernetes it also names the namespace."))
            (description(&fields))
            (clusters.draw(route, next))
            (idle_preemption(&fields))
            div.actions { button.primary data-done="The project is created." { "Create and configure quota" } (cancel(&visit.link("/projects"))) }
        }))
    } })
}

pub async fn edit(visit: Visit, Segments((name, tab)): Segments<(String, String)>) -> Shown {
    settings::page::<ProjectSpecV2>(&visit, &name, &TABS, &tab).await
}

fn description(fields: &Fields) -> Markup {
    fields.input("spec.description", "Description", Typed::Text, "")
}

fn details(_: &Cluster, fields: &Fields) -> Markup {
    html! { (description(fields)) (idle_preemption(fields)) }
}

fn idle_preemption(fields: &Fields) -> Markup {
    let policies = [("OnPressure", "During GPU pressure"), ("Always", "Always")];
    together(html! {
        h2 { "Workload preemption" }
        (fields.switch("spec.idlePreemption.enabled", "Enable idle workload preemption"))
        (fields.select("spec.idlePreemption.policy", "Preemption policy", &policies, "During GPU pressure, an idle workload is stopped only for work that lacks GPUs."))
        div.pair {
            (fields.input("spec.idlePreemption.threshold", "GPU activity threshold", Typed::Number, "In percent. Required when enabled."))
            (fields.input("spec.idlePreemption.timer", "Idle timer", Typed::Minutes, "In minutes. Required when enabled."))
        }
        (fields.input("spec.idlePreemption.vendors", "Watched GPU vendors", Typed::List, "amd, nvidia or both. By default, amd."))
        (fields.switch("spec.idlePreemption.reportOnly", "Only report what would be stopped"))
    })
}

fn quota(_: &Cluster, fields: &Fields) -> Markup {
    html! {
        p.lead { "The quota is guaranteed. Beyond it the project borrows, up to its limit. A blank limit has no ceiling." }
        (settings::quota_and_limits(fields))
        (fields.input("spec.maxPriority", "Highest priority value", Typed::Number, ""))
    }
}

fn sharing(cluster: &Cluster, fields: &Fields) -> Markup {
    html! {
        (settings::sharing(cluster, fields))
        (fields.switch_with_hint("spec.takeTurns", "Users take turns", "Among waiters of equal priority, the one whose submitter holds the fewest GPUs goes first."))
    }
}

fn protection(cluster: &Cluster, fields: &Fields) -> Markup {
    html! {
        (fields.input("spec.protection.minRuntime", "Minimum runtime", Typed::Text, "No stop before this much running, such as 30m."))
        (fields.input("spec.protection.maxInterruptions", "Most interruptions", Typed::Number, "A workload stopped this often is no longer a victim."))
        (fields.input("spec.protection.maxCheckpointAge", "Oldest checkpoint", Typed::Text, "With more unsaved work, such as 1h, it is asked to save first."))
        (among(cluster, "/classes", "there is no class named {name}; the Priority classes page lists them",
            fields.input("spec.protection.protectedClasses", "Protected classes", Typed::List, "Separated by commas.")))
        (fields.switch_on_by_default("spec.protection.moves", "Allow moves", "Its work may be moved to other nodes for a waiter that may not stop it, if it loses little."))
        (fields.input("spec.checkpoints.requiredContents", "A checkpoint must hold", Typed::List, "Such as model, optimizer."))
    }
}

fn members(_: &Cluster, fields: &Fields) -> Markup {
    fields.members("spec.members", "Members")
}
