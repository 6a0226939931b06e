//! A webhook, as an administrator sets it.

use std::collections::BTreeSet;

use cede_api::FieldError;
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Secret, patched};
use crate::Events;

pub const MOST_WEBHOOKS: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "WebhookFormat")]
#[non_exhaustive]
pub enum Format {
    #[default]
    Slack,
    Json,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct WebhookSpec {
    pub format: Format,
    /// It covers every project, and its messages hide no project's names.
    pub all_projects: bool,
    /// The projects that it covers otherwise.
    pub projects: BTreeSet<String>,
    /// What it is sent about all the work of those projects. Users can add their own news.
    pub events: Events,
}

impl WebhookSpec {
    pub(crate) fn covers(&self, project: &str) -> bool {
        self.all_projects || self.projects.contains(project)
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Webhook {
    pub spec: WebhookSpec,
    pub url: Secret,
}

impl Webhook {
    /// `is_project` is asked about the projects that the patch adds.
    pub fn patched(
        before: Option<&Self>,
        mut patch: Value,
        is_project: impl Fn(&str) -> bool,
    ) -> Result<Self, FieldError> {
        let url = Secret::take(&mut patch, "url")?.or_else(|| Some(before?.url.clone()));
        let is_http = |url: &Secret| {
            Url::parse(url.expose()).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
        };
        let fix = "write the receiver's whole URL, beginning with https:// or http://";
        let url = (url.filter(is_http)).ok_or_else(|| FieldError::new("spec.url", fix))?;
        let earlier = before.map(|one| one.spec.clone()).unwrap_or_default();
        let spec = patched(&earlier, &patch)?;
        let mut added = spec.projects.difference(&earlier.projects);
        let fault = if let Some(unknown) = added.find(|name| !is_project(name)) {
            let shown = String::from_iter(unknown.chars().take(64));
            format!("there is no project {shown:?}; check its name, or create it first")
        } else if spec.all_projects && !spec.projects.is_empty() {
            "it is for all projects, so leave this empty".into()
        } else if !spec.all_projects && spec.projects.is_empty() {
            "name at least one project, or make it a webhook for all projects".into()
        } else {
            return Ok(Self { spec, url });
        };
        Err(FieldError::new("spec.projects", fault))
    }
}

/// A name is a step of a path and of a form's field, so it has no dots.
pub fn check_name(name: &str) -> Result<(), FieldError> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if (1..=63).contains(&name.len()) && name.chars().all(is_plain) {
        return Ok(());
    }
    let fix = "write 1 to 63 lower-case letters, digits and hyphens, like team-chat";
    Err(FieldError::new("metadata.name", fix))
}
