//! Takes messages to their destinations, each of which has its own turns, bound and retries.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cede_api::FieldError;
use cede_runtime::User;
use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use lettre::Address;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::digests::{Digest, Message};
use crate::edits::{no_mail, no_webhook};
use crate::ledger::Destination;
use crate::news::Item;
use crate::routing::{Grounds, Recipient};
use crate::settings::Settings;
use crate::settings::mail::{WRITE_AN_ADDRESS, address};
use crate::{Event, Notifier, Refusal, mail, webhook};

const DEADLINE: Duration = Duration::from_secs(10);
/// Before each retry.
const PAUSES: [Duration; 4] = [
    Duration::from_secs(1),
    Duration::from_secs(10),
    Duration::from_secs(60),
    Duration::from_secs(300),
];

/// How many messages a destination is sent at once, and how many may wait for it.
const fn bounds(destination: &Destination) -> (usize, u64) {
    match destination {
        Destination::Webhook { .. } => (1, 100),
        Destination::Mail => (4, 2000),
    }
}

/// Why an attempt failed, in words that quote neither a setting nor the receiver.
pub struct Fault {
    why: String,
    may_pass: bool,
}

impl Fault {
    pub fn passing(why: impl Into<String>) -> Self {
        let (why, may_pass) = (why.into(), true);
        Self { why, may_pass }
    }

    pub fn lasting(why: impl Into<String>) -> Self {
        let (why, may_pass) = (why.into(), false);
        Self { why, may_pass }
    }

    pub fn unreachable() -> Self {
        Self::passing("cede cannot connect to it; check its host, port and TLS")
    }

    pub fn untrusted() -> Self {
        Self::lasting("its certificate is not trusted; check its authority, name and dates")
    }
}

/// Whether an attempt succeeded. `failed` hears of each that does not: its number, whether another
/// follows, and why.
async fn persist<F: Future<Output = Result<(), Fault>>>(
    pauses: &[Duration],
    attempt: impl Fn() -> F,
    failed: impl Fn(u32, bool, &str),
) -> bool {
    let (mut pauses, mut attempts) = (pauses.iter(), 0);
    while let Err(fault) = attempt().await {
        attempts += 1;
        let pause = pauses.next().filter(|_| fault.may_pass);
        failed(attempts, pause.is_some(), &fault.why);
        match pause {
            Some(pause) => sleep(*pause).await,
            None => return false,
        }
    }
    true
}

/// It goes by the settings as they are now, so that a retry benefits from a correction.
async fn attempt(settings: &Settings, message: &Message, to: Option<Address>) -> Result<(), Fault> {
    let gone = || Fault::lasting("the destination was deleted");
    let sending = async {
        match &message.to {
            Recipient::Webhook { name, sees_all } => {
                let found = settings.webhooks.get(name).ok_or_else(gone)?;
                let covers_it = (message.digest.projects.iter()).all(|one| found.spec.covers(one));
                if !covers_it || *sees_all && !found.spec.all_projects {
                    return Err(Fault::lasting("it is no longer for the same projects"));
                }
                webhook::post(name, found, message).await
            }
            Recipient::Mail { user } => {
                let server = settings.mail.as_ref().ok_or_else(gone)?;
                let to = to.or_else(|| settings.address_of(user));
                let to = to.ok_or_else(|| Fault::lasting("cede knows no address for the user"))?;
                mail::send(server, to, message).await
            }
        }
    };
    let late = || {
        Fault::passing(format!(
            "it did not answer in {} seconds",
            DEADLINE.as_secs()
        ))
    };
    let sent = timeout(DEADLINE, sending).await;
    sent.unwrap_or_else(|_| Err(late()))
}

impl Notifier {
    /// Ends once the channel is closed and every message is delivered or given up.
    pub(crate) async fn deliver_all(&self, messages: UnboundedReceiver<Message>) {
        let mut turns: BTreeMap<Destination, Arc<Semaphore>> = BTreeMap::new();
        let each = |message: Message| {
            let of_destination = turns.entry(message.to.destination());
            let turns = of_destination.or_insert_with_key(|to| Semaphore::new(bounds(to).0).into());
            self.deliver(message, Arc::clone(turns))
        };
        messages.for_each_concurrent(None, each).await;
    }

    /// A message gives up its turn while it waits for a retry.
    async fn deliver(&self, message: Message, turns: Arc<Semaphore>) {
        let destination = message.to.destination();
        let failed = |attempts, will_retry, why: &str| {
            (self.ledger).failed(&message, self.runtime.now(), attempts, will_retry, why);
        };
        let (_, most) = bounds(&destination);
        let Some(_place) = self.ledger.take_place(destination, most) else {
            return failed(
                0,
                false,
                &format!("it was dropped, since {most} messages were waiting"),
            );
        };
        let in_turn = || async {
            let _turn = turns.acquire().await;
            attempt(&self.keeper.latest(), &message, None).await
        };
        if persist(&PAUSES, in_turn, failed).await {
            self.ledger.delivered(&message, self.runtime.now());
        }
    }

    pub async fn test_webhook(&self, by: &User, name: &str) -> Result<(), Refusal> {
        let settings = self.keeper.load().await?;
        let found = settings
            .webhooks
            .get(name)
            .ok_or_else(|| no_webhook(name))?;
        let to = Recipient::webhook(name, &found.spec);
        self.test(&settings, by, to, None).await
    }

    /// With no address, it goes to the caller's own.
    pub async fn test_mail(&self, by: &User, to: Option<&str>) -> Result<(), Refusal> {
        let settings = self.keeper.load().await?;
        settings.mail.as_ref().ok_or_else(no_mail)?;
        let to = to.map(|to| address(to).ok_or_else(|| FieldError::new("to", WRITE_AN_ADDRESS)));
        let user = by.name.clone();
        (self.test(&settings, by, Recipient::Mail { user }, to.transpose()?)).await
    }

    /// One attempt, which does not wait behind other messages.
    async fn test(
        &self,
        settings: &Settings,
        by: &User,
        to: Recipient,
        address: Option<Address>,
    ) -> Result<(), Refusal> {
        let sentence = format!(
            "This is a test of cede's notifications, sent by {}.",
            by.name
        );
        let item = Item::new("A test", &sentence, json!({"time": self.runtime.now()}));
        let message = Message::new(to, Digest::of(Event::Test, &item, Grounds::default()));
        let sent = attempt(settings, &message, address).await;
        match &sent {
            Ok(()) => self.ledger.delivered(&message, self.runtime.now()),
            Err(fault) => (self.ledger).failed(&message, self.runtime.now(), 1, false, &fault.why),
        }
        sent.map_err(|fault| Refusal::Undelivered(fault.why))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[tokio::test]
    async fn retries_end_and_a_lasting_fault_gets_none() {
        let heard = async |fault: fn() -> Fault| {
            let heard = RefCell::new(Vec::new());
            let failed =
                |attempts, will_retry, _: &str| heard.borrow_mut().push((attempts, will_retry));
            assert!(!persist(&[Duration::ZERO; 2], || async { Err(fault()) }, failed).await);
            heard.into_inner()
        };
        assert_eq!(
            heard(Fault::unreachable).await,
            [(1, true), (2, true), (3, false)]
        );
        assert_eq!(heard(Fault::untrusted).await, [(1, false)]);
    }
}
