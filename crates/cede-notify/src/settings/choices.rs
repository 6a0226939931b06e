//! What a user has chosen, and what cede remembers of them so as to check their rights.

use std::collections::BTreeMap;

use cede_api::FieldError;
use cede_engine::{Span, Time};
use cede_runtime::User;
use lettre::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::mail::{WRITE_AN_ADDRESS, address};
use super::{Settings, patched, size};
use crate::Events;

/// cede hears of a user's groups only from the user, so what it remembers of them lapses.
pub const GROUPS_LAST: Span = Span::hours(90 * 24);
/// How old the memory of a user gets before a visit renews it in the vault.
const RENEWED_AFTER: Span = Span::hours(24);
const MOST_BYTES_OF_USER: usize = 16 << 10;
/// What Kubernetes says of one token, and not of its user.
const ABOUT_A_TOKEN: &str = "authentication.kubernetes.io/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "NotificationChoices")]
#[non_exhaustive]
pub struct Choices {
    pub events: Events,
    /// Whether they are sent by mail.
    pub mail: bool,
    /// It counts only while administrators let users enter one.
    pub address: Option<String>,
    /// By name, the webhooks through which they are sent too.
    pub webhooks: BTreeMap<String, bool>,
}

/// A project's news goes only to those who ask for it.
impl Default for Choices {
    fn default() -> Self {
        Self {
            events: Events {
                budget: false,
                reservation: false,
                ..Events::default()
            },
            mail: true,
            address: None,
            webhooks: BTreeMap::new(),
        }
    }
}

impl Choices {
    /// `is_offered` is asked about the webhooks that the patch adds.
    pub(crate) fn patched(
        &self,
        patch: &Value,
        settings: &Settings,
        is_offered: impl Fn(&str) -> bool,
    ) -> Result<Self, FieldError> {
        let mut after = patched(self, patch)?;
        after.webhooks.retain(|_, is_on| *is_on);
        after.address.take_if(|text| text.is_empty());
        let is_new = |name: &&String| !self.webhooks.contains_key(*name);
        if let Some(name) = (after.webhooks.keys().filter(is_new)).find(|name| !is_offered(name)) {
            let path = format!("spec.webhooks.{}", String::from_iter(name.chars().take(63)));
            let fix = "no such webhook covers a project of yours; choose one that is offered";
            return Err(FieldError::new(path, fix));
        }
        let may_enter = (settings.mail.iter()).any(|mail| mail.spec.addresses.users_may_enter);
        let entered = after.address.as_ref();
        let fix = match entered.filter(|_| after.address != self.address) {
            Some(_) if !may_enter => "administrators set the addresses here; leave it out",
            Some(text) if address(text).is_none() => WRITE_AN_ADDRESS,
            _ => return Ok(after),
        };
        Err(FieldError::new("spec.address", fix))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscriber {
    pub choices: Choices,
    user: User,
    pub seen: Time,
}

impl Subscriber {
    /// Remembers who the user is now.
    pub fn meet(&mut self, user: &User, now: Time) {
        let mut user = user.clone();
        user.extra.retain(|key, _| !key.starts_with(ABOUT_A_TOKEN));
        if size(&user) > MOST_BYTES_OF_USER {
            user = by_name(&user.name);
        }
        if user != self.user || now - self.seen > RENEWED_AFTER {
            (self.user, self.seen) = (user, now);
        }
    }

    pub fn has_lapsed(&self, now: Time) -> bool {
        now - self.seen > GROUPS_LAST
    }

    /// Whose rights to check.
    pub fn user(&self, now: Time) -> User {
        if self.has_lapsed(now) {
            by_name(&self.user.name)
        } else {
            self.user.clone()
        }
    }
}

impl Settings {
    /// Where this user's mail goes.
    pub fn address_of(&self, name: &str) -> Option<Address> {
        let addresses = &self.mail.as_ref()?.spec.addresses;
        match self.users.get(name) {
            Some(met) => addresses.of(&met.user, met.choices.address.as_deref()),
            None => addresses.of(&by_name(name), None),
        }
    }
}

pub fn by_name(name: &str) -> User {
    User {
        name: name.into(),
        ..User::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_lapse_unless_the_user_comes_back() {
        let member = User {
            groups: vec!["team".into()],
            ..by_name("member")
        };
        let (mut subscriber, late) = (Subscriber::default(), Time(1) + GROUPS_LAST);
        subscriber.meet(&member, Time(0));
        assert_eq!(subscriber.user(Time(0) + GROUPS_LAST), member);
        assert_eq!(subscriber.user(late), by_name("member"));
        subscriber.meet(&member, late);
        assert_eq!(subscriber.user(late), member);
    }
}
