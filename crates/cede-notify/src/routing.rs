//! Who gets a piece of news, and through which destinations.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::Time;
use cede_runtime::{Denied, Identity};

use crate::ledger::Destination;
use crate::news::News;
use crate::settings::Settings;
use crate::settings::choices::by_name;
use crate::{Choices, WebhookSpec};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recipient {
    Webhook { name: String, sees_all: bool },
    Mail { user: String },
}

impl Recipient {
    pub fn webhook(name: &str, spec: &WebhookSpec) -> Self {
        Self::Webhook {
            name: name.into(),
            sees_all: spec.all_projects,
        }
    }

    pub fn destination(&self) -> Destination {
        match self {
            Self::Webhook { name, .. } => Destination::webhook(name),
            Self::Mail { .. } => Destination::Mail,
        }
    }

    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Webhook { .. } => None,
            Self::Mail { user } => Some(user),
        }
    }

    pub const fn sees_all(&self) -> bool {
        matches!(self, Self::Webhook { sees_all: true, .. })
    }
}

/// Why a recipient gets a piece of news.
#[derive(Default)]
pub struct Grounds {
    /// Those who chose it.
    pub users: BTreeSet<String>,
    /// For a webhook, the projects of the news that it covers.
    pub projects: BTreeSet<String>,
}

type Recipients = BTreeMap<Recipient, Grounds>;

#[derive(Default)]
pub struct Routes {
    pub to: Recipients,
    /// Where it would go for users whose rights could not be checked.
    pub unchecked: Recipients,
}

/// For one batch of news, over which it remembers users' rights.
pub struct Router<'a> {
    settings: &'a Settings,
    identity: &'a dyn Identity,
    now: Time,
    readable: BTreeMap<(String, Vec<String>), Result<Vec<String>, Denied>>,
}

impl<'a> Router<'a> {
    pub fn new(settings: &'a Settings, identity: &'a dyn Identity, now: Time) -> Self {
        Self {
            settings,
            identity,
            now,
            readable: BTreeMap::new(),
        }
    }

    pub async fn route(&mut self, news: &News) -> Routes {
        let (settings, mut routes) = (self.settings, Routes::default());
        for (name, webhook) in &settings.webhooks {
            if webhook.spec.events.has(news.event) {
                add_webhook(&mut routes.to, name, &webhook.spec, &news.projects, None);
            }
        }
        let defaults = Choices::default();
        for user in self.concerned(news) {
            let choices = (settings.users.get(&user)).map_or(&defaults, |one| &one.choices);
            let by_mail = choices.mail && settings.mail.is_some();
            if !choices.events.has(news.event) || !by_mail && choices.webhooks.is_empty() {
                continue;
            }
            let readable = if self.is_unmet_submitter(&user, news) {
                Ok(news.projects.clone())
            } else {
                self.readable_by(&user, &news.projects).await
            };
            let (projects, recipients) = match readable {
                Ok(projects) if projects.is_empty() => continue,
                Ok(projects) => (projects, &mut routes.to),
                Err(_) => (news.projects.clone(), &mut routes.unchecked),
            };
            for name in choices.webhooks.keys() {
                if let Some(webhook) = settings.webhooks.get(name) {
                    add_webhook(recipients, name, &webhook.spec, &projects, Some(&user));
                }
            }
            if by_mail {
                let grounds = recipients.entry(Recipient::Mail { user: user.clone() });
                grounds.or_default().users.insert(user);
            }
        }
        routes
    }

    /// Anyone can be named as an owner, so that counts only for a user whom cede has met.
    fn concerned(&self, news: &News) -> BTreeSet<String> {
        let known = &self.settings.users;
        match &news.work {
            Some(work) => {
                let submitter = Some(&work.submitter).filter(|name| !name.is_empty());
                let owner = Some(&work.owner).filter(|name| known.contains_key(*name));
                submitter.into_iter().chain(owner).cloned().collect()
            }
            None if news.projects.is_empty() => BTreeSet::new(),
            None => known.keys().cloned().collect(),
        }
    }

    /// Most users are members through a group, and cede knows the groups only of those whom it has
    /// met. That a user could submit the workload then stands for their right to hear of it.
    /// Kubernetes' own users, such as controllers, have no mailbox.
    fn is_unmet_submitter(&self, user: &str, news: &News) -> bool {
        let met = self.settings.users.get(user);
        let is_submitter = news
            .work
            .as_ref()
            .is_some_and(|work| work.submitter == user);
        is_submitter
            && !user.starts_with("system:")
            && met.is_none_or(|met| met.has_lapsed(self.now))
    }

    async fn readable_by(
        &mut self,
        name: &str,
        projects: &[String],
    ) -> Result<Vec<String>, Denied> {
        let key = (name.to_owned(), projects.to_vec());
        if let Some(known) = self.readable.get(&key) {
            return known.clone();
        }
        let subscriber = self.settings.users.get(name);
        let user = subscriber.map_or_else(|| by_name(name), |one| one.user(self.now));
        let asked = BTreeSet::from_iter(projects.iter().cloned());
        let answer = self.identity.readable(&user, asked).await.map(|scope| {
            let readable = projects.iter().filter(|project| scope.includes(project));
            readable.cloned().collect()
        });
        self.readable.insert(key, answer.clone());
        answer
    }
}

/// Adds it if it covers one of the projects.
fn add_webhook(
    to: &mut Recipients,
    name: &str,
    spec: &WebhookSpec,
    projects: &[String],
    user: Option<&String>,
) {
    let covered = Vec::from_iter(projects.iter().filter(|one| spec.covers(one)).cloned());
    if spec.all_projects || !covered.is_empty() {
        let grounds = to.entry(Recipient::webhook(name, spec)).or_default();
        grounds.projects.extend(covered);
        grounds.users.extend(user.cloned());
    }
}
