//! All that is stored: destinations, users' choices, and what has been announced. These types are a
//! stored format: add fields with defaults, and rename none.

pub mod choices;
pub mod mail;
pub mod webhooks;

use std::collections::BTreeMap;
use std::sync::Arc;

use cede_api::{FieldError, from_value};
use cede_runtime::{StoreError, Vault};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, watch};

use self::choices::Subscriber;
use self::mail::Mail;
use self::webhooks::Webhook;
use crate::lookout::Announced;

const FORMAT: u32 = 1;
/// How often a change is tried against what another replica has written.
const ATTEMPTS: usize = 5;
/// With what is announced, these stay below the 1 MiB of a Secret.
const MOST_BYTES_OF_DESTINATIONS: usize = 256 << 10;
const MOST_BYTES_OF_CHOICES: usize = 512 << 10;

/// A password or a webhook's URL. It has neither `Debug` nor `Display`, and no view holds one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Takes `field` out of a patch. One that is null or empty counts as not given.
    fn take(patch: &mut Value, field: &str) -> Result<Option<Self>, FieldError> {
        let wrong = |fix| Err(FieldError::new(format!("spec.{field}"), fix));
        let given = patch.as_object_mut().and_then(|all| all.remove(field));
        match given.unwrap_or_default() {
            Value::Null => Ok(None),
            Value::String(text) if text.len() > 4096 => wrong("shorten it to at most 4096 bytes"),
            Value::String(text) if text.contains(char::is_control) => {
                wrong("remove its line breaks and control characters")
            }
            Value::String(text) => Ok((!text.is_empty()).then_some(Self(text))),
            _ => wrong("write text, in quotes"),
        }
    }
}

/// `spec` with a JSON merge patch applied.
fn patched<S: Serialize + DeserializeOwned>(spec: &S, patch: &Value) -> Result<S, FieldError> {
    let mut value = serde_json::json!(spec);
    match patch {
        Value::Null => {}
        Value::Object(_) => json_patch::merge(&mut value, patch),
        _ => {
            return Err(FieldError::new(
                "spec",
                "write a mapping of names to values",
            ));
        }
    }
    from_value(&value, "spec")
}

fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    format: u32,
    pub webhooks: BTreeMap<String, Webhook>,
    pub mail: Option<Mail>,
    pub users: BTreeMap<String, Subscriber>,
    pub announced: Announced,
}

impl Settings {
    pub fn has_destinations(&self) -> bool {
        self.mail.is_some() || !self.webhooks.is_empty()
    }

    /// The error gives only a place, since serde's words may quote a password.
    fn parse(text: &str) -> Result<Self, StoreError> {
        let unreadable =
            |why: String| StoreError::Unavailable(format!("the stored notifications.json {why}"));
        match serde_json::from_str::<Self>(text) {
            Ok(settings) if settings.format <= FORMAT => Ok(settings),
            Ok(_) => Err(unreadable("is of a later release; upgrade cede".into())),
            Err(fault) => Err(unreadable(format!(
                "cannot be read at line {}, column {}; restore or delete it",
                fault.line(),
                fault.column()
            ))),
        }
    }

    fn check_size(&self) -> Result<(), StoreError> {
        let why = if size(&(&self.webhooks, &self.mail)) > MOST_BYTES_OF_DESTINATIONS {
            "the destinations would take over 256 KiB; remove a webhook, or shorten the table of addresses"
        } else if size(&self.users) > MOST_BYTES_OF_CHOICES {
            "users' choices would take over 512 KiB; ask an administrator to remove those of users who have left"
        } else {
            return Ok(());
        };
        Err(StoreError::Invalid(why.into()))
    }
}

/// Reads and changes what the vault holds, and remembers the latest.
pub struct Keeper {
    vault: Arc<dyn Vault>,
    /// Held over each use of the vault, so that a slow read cannot replace a later write's result.
    turn: Mutex<()>,
    latest: watch::Sender<Arc<Settings>>,
}

impl Keeper {
    pub fn new(vault: Arc<dyn Vault>) -> Self {
        Self {
            vault,
            turn: Mutex::default(),
            latest: watch::Sender::default(),
        }
    }

    pub fn latest(&self) -> Arc<Settings> {
        Arc::clone(&self.latest.borrow())
    }

    pub async fn until_there_are_destinations(&self) {
        let mut latest = self.latest.subscribe();
        // The sender is held here, so the wait cannot fail.
        let _ = latest.wait_for(|one| one.has_destinations()).await;
    }

    pub async fn load(&self) -> Result<Arc<Settings>, StoreError> {
        self.change(|_| Ok::<_, StoreError>(())).await?;
        Ok(self.latest())
    }

    /// `change` may be called several times. Nothing is written if it changes nothing.
    pub async fn change<T, E: From<StoreError>>(
        &self,
        change: impl Fn(&mut Settings) -> Result<T, E>,
    ) -> Result<T, E> {
        let _turn = self.turn.lock().await;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let (before, version) = match self.vault.read().await? {
                Some(stored) => (Settings::parse(&stored.text)?, Some(stored.version)),
                None => (Settings::default(), None),
            };
            let mut after = before.clone();
            let result = change(&mut after)?;
            if after != before {
                after.format = FORMAT;
                after.check_size()?;
                let text = serde_json::json!(after).to_string();
                match self.vault.write(text, version).await {
                    Err(StoreError::Conflict(_)) if attempts < ATTEMPTS => continue,
                    written => written?,
                }
            }
            self.latest.send_replace(Arc::new(after));
            return Ok(result);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_read_is_refused_without_being_quoted() {
        let fault = |text| Settings::parse(text).err().unwrap().to_string();
        let misplaced = fault(r#"{"mail": "swordfish"}"#);
        assert!(misplaced.contains("line 1") && !misplaced.contains("swordfish"));
        assert!(fault(r#"{"format": 2}"#).contains("upgrade cede"));
    }
}
