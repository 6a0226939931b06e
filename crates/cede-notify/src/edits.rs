//! Changes to destinations and choices. Each takes a JSON merge patch of the spec.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use cede_api::FieldError;
use cede_engine::Engine;
use cede_runtime::{StoreError, User};
use serde::Serialize;
use serde_json::{Value, json};

use crate::ledger::Destination;
use crate::settings::mail::Mail;
use crate::settings::webhooks::{MOST_WEBHOOKS, Webhook, check_name};
use crate::settings::{Secret, Settings};
use crate::{MailView, Notifier, OwnView, WebhookView};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A test did not arrive, for this reason.
    #[error("the test was not delivered: {0}")]
    Undelivered(String),
}

pub fn no_webhook(name: &str) -> StoreError {
    StoreError::NotFound(format!("there is no webhook named {name}"))
}

pub fn no_mail() -> StoreError {
    StoreError::NotFound("no mail server is set".into())
}

/// The version of a destination that does not exist yet.
pub const NO_VERSION: &str = "0";

/// It leaves out the secret, which a change never sends unless it replaces it.
pub fn version_of(spec: Option<&impl Serialize>) -> String {
    let hash = |spec| BuildHasherDefault::<DefaultHasher>::new().hash_one(json!(spec).to_string());
    spec.map_or_else(|| NO_VERSION.into(), |spec| format!("{:x}", hash(spec)))
}

fn must_be_at(version: Option<&str>, spec: Option<&impl Serialize>) -> Result<(), Refusal> {
    if version.is_some_and(|version| version != version_of(spec)) {
        let why =
            "the destination has changed since it was read; read it again and redo the change";
        return Err(StoreError::Conflict(why.into()).into());
    }
    Ok(())
}

/// A destination as the audit log compares it.
struct Audited {
    spec: Value,
    /// With the name of its field.
    secret: Option<(&'static str, Secret)>,
}

impl Audited {
    fn new(spec: &impl Serialize, field: &'static str, secret: Option<&Secret>) -> Self {
        Self {
            spec: json!(spec),
            secret: secret.map(|secret| (field, secret.clone())),
        }
    }

    fn of(destination: &Destination, settings: &Settings) -> Option<Self> {
        Some(match destination {
            Destination::Webhook { name } => {
                let Webhook { spec, url } = settings.webhooks.get(name)?;
                Self::new(spec, "url", Some(url))
            }
            Destination::Mail => {
                let Mail { spec, password } = settings.mail.as_ref()?;
                Self::new(spec, "password", password.as_ref())
            }
        })
    }

    /// The spec, with a mark in place of the secret.
    fn shown(&self, before: Option<&Self>) -> Value {
        let mut spec = self.spec.clone();
        if let Some((field, _)) = &self.secret {
            let is_new =
                before.is_some_and(|one| one.secret.is_some() && one.secret != self.secret);
            spec[*field] = json!(if is_new { "(replaced)" } else { "(hidden)" });
        }
        spec
    }
}

impl Notifier {
    /// Stores a change to one destination, and adds it to the audit log.
    async fn change_destination<T>(
        &self,
        by: &User,
        destination: Destination,
        change: impl Fn(&mut Settings) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let audited = |settings: &mut Settings| {
            let before = Audited::of(&destination, settings);
            let result = change(settings)?;
            Ok::<_, Refusal>((before, result, Audited::of(&destination, settings)))
        };
        let (before, result, after) = self.keeper.change(audited).await?;
        let after = after.map(|after| after.shown(before.as_ref()));
        let before = before.map(|before| before.shown(None));
        if after.is_none() {
            self.ledger.forget(&destination);
        }
        if before != after {
            let (kind, name) = match &destination {
                Destination::Webhook { name } => ("Webhook", name.as_str()),
                Destination::Mail => ("MailServer", "mail"),
            };
            self.runtime
                .record_other(&by.name, kind, name, before, after);
            self.runtime.flush_history().await;
        }
        Ok(result)
    }

    pub(crate) async fn projects(&self) -> Result<BTreeSet<String>, StoreError> {
        let names = |engine: &Engine, _| engine.project_names().map(String::from).collect();
        Ok(self.runtime.read(names).await?)
    }

    pub async fn create_webhook(
        &self,
        by: &User,
        name: &str,
        spec: Value,
    ) -> Result<WebhookView, Refusal> {
        check_name(name)?;
        self.write_webhook(by, name, spec, |settings| {
            let fix = if settings.webhooks.contains_key(name) {
                "there is a webhook of this name already; choose another".into()
            } else if settings.webhooks.len() >= MOST_WEBHOOKS {
                format!("there are {MOST_WEBHOOKS} webhooks already; delete one first")
            } else {
                return Ok(());
            };
            Err(FieldError::new("metadata.name", fix).into())
        })
        .await
    }

    pub async fn change_webhook(
        &self,
        by: &User,
        name: &str,
        version: Option<&str>,
        patch: Value,
    ) -> Result<WebhookView, Refusal> {
        self.write_webhook(by, name, patch, |settings| {
            let found = settings
                .webhooks
                .get(name)
                .ok_or_else(|| no_webhook(name))?;
            must_be_at(version, Some(&found.spec))
        })
        .await
    }

    async fn write_webhook(
        &self,
        by: &User,
        name: &str,
        patch: Value,
        check: impl Fn(&Settings) -> Result<(), Refusal>,
    ) -> Result<WebhookView, Refusal> {
        let projects = self.projects().await?;
        self.change_destination(by, Destination::webhook(name), |settings| {
            check(settings)?;
            let before = settings.webhooks.get(name);
            let after = Webhook::patched(before, patch.clone(), |one| projects.contains(one))?;
            let view = self.webhook_view(name, &after);
            settings.webhooks.insert(name.into(), after);
            Ok(view)
        })
        .await
    }

    /// Users' choices of it go too, so that a later namesake does not get their news.
    pub async fn delete_webhook(&self, by: &User, name: &str) -> Result<(), Refusal> {
        self.change_destination(by, Destination::webhook(name), |settings| {
            (settings.webhooks.remove(name)).ok_or_else(|| no_webhook(name))?;
            for subscriber in settings.users.values_mut() {
                subscriber.choices.webhooks.remove(name);
            }
            Ok(())
        })
        .await
    }

    /// Also sets the first one.
    pub async fn change_mail(
        &self,
        by: &User,
        version: Option<&str>,
        patch: Value,
    ) -> Result<MailView, Refusal> {
        self.change_destination(by, Destination::Mail, |settings| {
            must_be_at(version, settings.mail.as_ref().map(|mail| &mail.spec))?;
            let after = Mail::patched(settings.mail.as_ref(), patch.clone())?;
            Ok(self.mail_view(settings.mail.insert(after)))
        })
        .await
    }

    pub async fn delete_mail(&self, by: &User) -> Result<(), Refusal> {
        self.change_destination(by, Destination::Mail, |settings| {
            Ok(settings.mail.take().map(drop).ok_or_else(no_mail)?)
        })
        .await
    }

    pub async fn choose(&self, user: &User, patch: Value) -> Result<OwnView, Refusal> {
        let (scope, now) = (self.scope_of(user).await?, self.runtime.now());
        if scope.is_none() {
            let why = format!("{} belongs to no project; ask an administrator", user.name);
            return Err(StoreError::Forbidden(why).into());
        }
        let choose = |settings: &mut Settings| {
            let offered = crate::overview::offered(settings, scope.as_ref());
            let mut subscriber = settings.users.get(&user.name).cloned().unwrap_or_default();
            let is_offered = |name: &str| offered.iter().any(|one| one == name);
            subscriber.choices = subscriber.choices.patched(&patch, settings, is_offered)?;
            subscriber.meet(user, now);
            settings.users.insert(user.name.clone(), subscriber);
            Ok::<_, Refusal>(())
        };
        self.keeper.change(choose).await?;
        Ok(self.own_view(user, scope.as_ref()))
    }

    /// Removes a user's choices and groups.
    pub async fn forget_user(&self, by: &User, name: &str) -> Result<(), Refusal> {
        let unknown = || StoreError::NotFound(format!("no choices of {name} are stored"));
        let forget = |settings: &mut Settings| settings.users.remove(name).ok_or_else(unknown);
        let before = Some(json!(self.keeper.change(forget).await?.choices));
        (self.runtime).record_other(&by.name, "NotificationChoices", name, before, None);
        self.runtime.flush_history().await;
        Ok(())
    }
}
