//! The forms that create a tenant and edit its settings.

use cede_api::TenantSpec;
use cede_runtime::{KindV2, Verb};
use maud::{Markup, html};
use serde_json::Value;

use super::forms::{Fields, Typed, cancel, form};
use super::layout::Shown;
use super::settings::{self, Tab};
use super::visit::Visit;
use crate::clusters::Cluster;
use crate::input::Segments;

const TABS: [Tab; 4] = [
    ("details", "Details", details),
    ("quota", "Quota", quota),
    ("sharing", "Sharing", settings::sharing),
    ("viewers", "Viewers", viewers),
];

pub async fn create(visit: Visit) -> Shown {
    settings::must(&visit.cluster, Verb::Create, KindV2::Tenant, "").await?;
    let fields = Fields(&Value::Null);
    visit.show("/tenants", "Create tenant", html! {}, html! { section.narrow {
        (form(&visit.cluster, "POST", "/tenants", "/tenants/{name}/settings/quota", html! {
            (fields.input("metadata.name", "Name", Typed::Text, "Lower-case letters, digits and hyphens."))
            (details(&visit.cluster, &fields))
            div.actions { button.primary data-done="The tenant is created." { "Create and configure quota" } (cancel(&visit.link("/tenants"))) }
        }))
    } })
}

pub async fn edit(visit: Visit, Segments((name, tab)): Segments<(String, String)>) -> Shown {
    settings::page::<TenantSpec>(&visit, &name, &TABS, &tab).await
}

fn details(_: &Cluster, fields: &Fields) -> Markup {
    html! {
        (fields.input("spec.description", "Description", Typed::Text, ""))
        (fields.input("spec.parent", "Parent", Typed::Text, "The tenant that it is in, if any. There may be five levels."))
        (fields.input("spec.projects", "Projects in it", Typed::List, "Separated by commas. A project is in one tenant at most."))
    }
}

fn quota(_: &Cluster, fields: &Fields) -> Markup {
    html! {
        p.lead { "The quota is guaranteed to those beneath it together, and is at least the sum of theirs. A blank limit has no ceiling." }
        (settings::quota_and_limits(fields))
    }
}

fn viewers(_: &Cluster, fields: &Fields) -> Markup {
    html! {
        p.lead { "Viewers may read every project beneath it." }
        (fields.members("spec.viewers", "Viewers"))
    }
}
