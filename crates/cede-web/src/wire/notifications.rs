//! Where notifications go, and which each user wants.

use cede_notify::{Choices, Destinations, MailSpec, OwnView, WebhookSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Notifications {
    /// Null on a server that sends none, as one that only observes.
    pub mine: Option<OwnView>,
    /// Only for administrators.
    pub destinations: Option<Destinations>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChoicesPatch {
    #[schemars(with = "Choices")]
    #[serde(default)]
    pub spec: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WebhookName {
    pub name: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "DestinationVersion")]
pub(crate) struct Version {
    /// A conflict unless this is still the destination's `version`.
    pub resource_version: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewWebhook {
    #[serde(default)]
    pub metadata: WebhookName,
    #[schemars(with = "WebhookWithUrl")]
    #[serde(default)]
    pub spec: Value,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookPatch {
    #[serde(default)]
    pub metadata: Version,
    #[schemars(with = "WebhookWithUrl")]
    #[serde(default)]
    pub spec: Value,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct WebhookWithUrl {
    #[serde(flatten)]
    spec: WebhookSpec,
    /// No route returns it. A change that leaves it out keeps it.
    url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MailPatch {
    #[serde(default)]
    pub metadata: Version,
    #[schemars(with = "MailWithPassword")]
    #[serde(default)]
    pub spec: Value,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct MailWithPassword {
    #[serde(flatten)]
    spec: MailSpec,
    /// No route returns it. A change that leaves it out keeps it, unless the host, the port or the
    /// authority changes.
    password: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MailTest {
    /// By default, the caller's own address.
    pub to: Option<String>,
}
