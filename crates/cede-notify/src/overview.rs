//! What users and administrators are shown. No type here can hold a password or a URL.

use std::collections::BTreeMap;

use cede_engine::Time;
use cede_runtime::{Scope, StoreError, User};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::edits::version_of;
use crate::ledger::{Counts, Destination, Undelivered};
use crate::settings::Settings;
use crate::settings::mail::Mail;
use crate::settings::webhooks::Webhook;
use crate::{Choices, MailSpec, Notifier, WebhookSpec};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WebhookView {
    pub name: String,
    /// Send it as `metadata.resourceVersion`, and get a conflict if the spec has changed meanwhile.
    pub version: String,
    pub spec: WebhookSpec,
    pub status: Counts,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MailView {
    /// As for a webhook.
    pub version: String,
    pub spec: MailSpec,
    pub status: Counts,
}

/// Counts and failures are those since this server began.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "NotificationDestinations")]
#[non_exhaustive]
pub struct Destinations {
    pub webhooks: Vec<WebhookView>,
    pub mail: Option<MailView>,
    /// The users whose choices are stored, each with when their groups were last noted.
    pub users: BTreeMap<String, Time>,
    /// The latest first.
    pub undelivered: Vec<Undelivered>,
    /// Events that came faster than they could be taken, and went to nobody.
    pub dropped: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "OwnNotifications")]
#[non_exhaustive]
pub struct OwnView {
    pub spec: Choices,
    /// Whether the user may read any project. If not, there is nothing to choose.
    pub has_projects: bool,
    pub has_mail_server: bool,
    /// Where the user's mail goes.
    pub address: Option<String>,
    pub may_enter_address: bool,
    /// Those that cover a project that the user may read.
    pub webhooks: Vec<String>,
    /// Of the messages that were meant for the user, the latest first.
    pub undelivered: Vec<Undelivered>,
}

/// The names of the webhooks that someone who reads these projects may choose.
pub fn offered(settings: &Settings, scope: Option<&Scope>) -> Vec<String> {
    let is_offered = |(_, Webhook { spec, .. }): &(&String, &Webhook)| {
        let covers_one = |scope: &Scope| spec.projects.iter().any(|one| scope.includes(one));
        scope.is_some_and(|scope| spec.all_projects || covers_one(scope))
    };
    let offered = settings.webhooks.iter().filter(is_offered);
    offered.map(|(name, _)| name.clone()).collect()
}

impl Notifier {
    pub async fn destinations(&self) -> Result<Destinations, StoreError> {
        let settings = self.keeper.load().await?;
        let (webhooks, users) = (settings.webhooks.iter(), settings.users.iter());
        Ok(Destinations {
            webhooks: Vec::from_iter(webhooks.map(|(name, one)| self.webhook_view(name, one))),
            mail: settings.mail.as_ref().map(|mail| self.mail_view(mail)),
            users: users.map(|(name, one)| (name.clone(), one.seen)).collect(),
            undelivered: self.ledger.undelivered(None),
            dropped: self.ledger.dropped(),
        })
    }

    /// It also notes the user's groups, by which their rights are checked while they are away.
    pub async fn own(&self, user: &User) -> Result<OwnView, StoreError> {
        let (scope, now) = (self.scope_of(user).await?, self.runtime.now());
        let meet = |settings: &mut Settings| {
            let gets_mail = settings.mail.is_some() && scope.is_some();
            if gets_mail || settings.users.contains_key(&user.name) {
                let subscriber = settings.users.entry(user.name.clone()).or_default();
                subscriber.meet(user, now);
            }
            Ok::<_, StoreError>(())
        };
        // A vault that is full can still be read.
        if self.keeper.change(meet).await.is_err() {
            self.keeper.load().await?;
        }
        Ok(self.own_view(user, scope.as_ref()))
    }

    /// `None` for someone who may read no project.
    pub(crate) async fn scope_of(&self, user: &User) -> Result<Option<Scope>, StoreError> {
        let scope = self.identity.readable(user, self.projects().await?).await;
        let scope = scope.map_err(|denied| StoreError::Unavailable(denied.to_string()))?;
        Ok(Some(scope).filter(|scope| !matches!(scope, Scope::Projects(own) if own.is_empty())))
    }

    pub(crate) fn own_view(&self, user: &User, scope: Option<&Scope>) -> OwnView {
        let settings = self.keeper.latest();
        let stored = settings.users.get(&user.name);
        let spec = stored.map(|one| one.choices.clone()).unwrap_or_default();
        let addresses = settings.mail.as_ref().map(|mail| &mail.spec.addresses);
        let address = addresses.and_then(|all| all.of(user, spec.address.as_deref()));
        OwnView {
            spec,
            has_projects: scope.is_some(),
            has_mail_server: addresses.is_some(),
            address: address.map(|address| address.to_string()),
            may_enter_address: addresses.is_some_and(|all| all.users_may_enter),
            webhooks: offered(&settings, scope),
            undelivered: self.ledger.undelivered(Some(&user.name)),
        }
    }

    pub(crate) fn webhook_view(&self, name: &str, webhook: &Webhook) -> WebhookView {
        WebhookView {
            name: name.into(),
            version: version_of(Some(&webhook.spec)),
            spec: webhook.spec.clone(),
            status: self.ledger.counts(&Destination::webhook(name)),
        }
    }

    pub(crate) fn mail_view(&self, mail: &Mail) -> MailView {
        MailView {
            version: version_of(Some(&mail.spec)),
            spec: mail.spec.clone(),
            status: self.ledger.counts(&Destination::Mail),
        }
    }
}
