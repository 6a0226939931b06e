//! The page of a project's or a tenant's settings, and the fields that the two have in common.

use cede_engine::AccountView;
use cede_runtime::{Denied, KindV2, Verb};
use maud::{Markup, html};
use serde_json::json;

use super::forms::{Fields, Typed, drawn_from, form, together};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::warnings;
use crate::Problem;
use crate::api::objects::{Whole, Written};
use crate::clusters::Cluster;
use crate::input::escaped;
use crate::wire::RightsQuery;

/// Its name in the path, its label, and its fields.
pub type Tab = (&'static str, &'static str, fn(&Cluster, &Fields) -> Markup);

/// A form is not shown to someone whom the API would refuse. `name` is empty for a creation.
pub async fn must(cluster: &Cluster, verb: Verb, kind: KindV2, name: &str) -> Result<(), Problem> {
    if cluster
        .allows(RightsQuery::change(verb, kind, name))
        .await?
    {
        return Ok(());
    }
    let why = format!("You may not {} {}", verb.name(), kind.plural());
    Err(Denied::Forbidden(why).into())
}

/// One form holds every tab. Saving sends a patch of only what was edited, so all else in the spec
/// stays as it is.
pub async fn page<S: Written<Status = AccountView>>(
    visit: &Visit,
    name: &str,
    tabs: &[Tab],
    tab: &str,
) -> Shown {
    let (cluster, section) = (&visit.cluster, format!("/{}", S::KIND.plural()));
    let path = format!("{section}/{}", escaped(name));
    let object: Whole<S> = cluster.get(&path).await?;
    if !tabs.iter().any(|(path, ..)| *path == tab) {
        let known = Vec::from_iter(tabs.iter().map(|(path, ..)| *path)).join(", ");
        return Err(Problem::not_found(format!("the tabs are {known}")).into());
    }
    let editable = cluster
        .allows(RightsQuery::change(Verb::Update, S::KIND, name))
        .await?;
    let values = json!({"spec": object.spec});
    let back = html! { a.button href=(cluster.link(&path)) { "Back to the " (S::KIND.name().to_lowercase()) } };
    visit.show(&section, &format!("Settings of {name}"), back, html! { section.narrow {
        @if let Some(status) = &object.status { (warnings(&status.warnings)) }
        div.tabs { @for (one, label, _) in tabs { a href={(cluster.link(&path)) "/settings/" (one)} data-tab=(one) aria-current=[(*one == tab).then_some("page")] { (label) } } }
        @if !editable { p.lead { "Read-only. A platform administrator can change these settings." } }
        (form(cluster, "PATCH", &path, "", html! {
            (drawn_from(object.metadata.resource_version.as_deref()))
            @for (one, label, draw) in tabs {
                fieldset data-panel=(one) aria-label=(label) hidden[*one != tab] disabled[!editable] { (draw(cluster, &Fields(&values))) }
            }
            @if editable { div.actions { button.primary { "Save changes" } small { "Saves the edits on every tab." } } }
        }))
    } })
}

pub fn quota_and_limits(fields: &Fields) -> Markup {
    let pair = |key: &str, label: &str, typed: Typed, hint: &str| {
        html! { div.pair {
            (fields.input(&format!("spec.quota.{key}"), &format!("{label} quota"), typed, hint))
            (fields.input(&format!("spec.limit.{key}"), &format!("{label} limit"), typed, ""))
        } }
    };
    let when_spent = [
        ("BlockNew", "Start nothing new"),
        ("Suspend", "Also stop running work"),
    ];
    html! {
        (pair("gpus", "GPU", Typed::Number, "Such as 8 or 0.5. If blank, the sum of the models."))
        div.pair {
            (fields.amounts("spec.quota.models", "Quota by model", "One to a line, such as MI300X: 8. Other models are then only borrowed."))
            (fields.amounts("spec.limit.models", "Limit by model", "Work that takes any model then goes to another."))
        }
        (pair("gpuMemory", "GPU memory", Typed::Bytes, "Such as 1536Gi"))
        (pair("cpu", "CPU", Typed::Number, "Cores, such as 64"))
        (pair("memory", "Memory", Typed::Bytes, "Such as 512Gi"))
        (together(html! { div.pair {
            (fields.input("spec.limit.monthlyGpuHours", "GPU-hours a month", Typed::Number, ""))
            (fields.select("spec.onBudgetSpent", "When they are spent", &when_spent, ""))
        } }))
        (fields.input("spec.limit.workloads", "Most workloads at once", Typed::Number, ""))
    }
}

pub fn sharing(_: &Cluster, fields: &Fields) -> Markup {
    html! {
        (fields.input("spec.weight", "Weight", Typed::Number, "Its share of the spare GPUs beside its siblings, while fair share is on. By default, 1."))
        div.pair {
            (fields.input("spec.limit.perUser.gpus", "Most GPUs for each user", Typed::Number, "Such as 8 or 0.5"))
            (fields.input("spec.limit.perUser.workloads", "Most workloads for each user", Typed::Number, ""))
        }
    }
}
