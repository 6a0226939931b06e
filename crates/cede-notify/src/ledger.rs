//! What was delivered and what was not, since this server began.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cede_engine::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Event;
use crate::digests::Message;

/// For each destination, so that one that is dead does not push out the failures of the rest.
const MOST_REMEMBERED: usize = 200;
const MOST_SHOWN: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
#[schemars(rename = "NotificationDestination")]
#[non_exhaustive]
pub enum Destination {
    Webhook { name: String },
    Mail,
}

impl Destination {
    pub(crate) fn webhook(name: &str) -> Self {
        Self::Webhook { name: name.into() }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Webhook { name } => write!(f, "webhook {name}"),
            Self::Mail => f.write_str("mail"),
        }
    }
}

/// Messages to one destination.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DeliveryCounts")]
#[non_exhaustive]
pub struct Counts {
    pub delivered: u64,
    /// Given up, or dropped because too many were waiting.
    pub failed: u64,
    /// Being sent, or waiting for their turn or a retry.
    pub waiting: u64,
    pub last_delivered: Option<Time>,
}

/// A message whose last attempt failed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "UndeliveredMessage")]
#[non_exhaustive]
pub struct Undelivered {
    pub id: String,
    pub at: Time,
    pub destination: Destination,
    /// Whom a mail was for.
    pub user: Option<String>,
    pub event: Event,
    pub attempts: u32,
    pub will_retry: bool,
    /// In cede's words, and never in the receiver's.
    pub reason: String,
}

#[derive(Default)]
struct Page {
    counts: Counts,
    /// The oldest first, each with the users who were to get it.
    undelivered: VecDeque<(Undelivered, BTreeSet<String>)>,
}

#[derive(Default)]
struct Pages {
    by_destination: BTreeMap<Destination, Page>,
    dropped: u64,
}

#[derive(Default)]
pub struct Ledger(Mutex<Pages>);

impl Ledger {
    fn lock(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write<T>(&self, destination: Destination, write: impl FnOnce(&mut Page) -> T) -> T {
        write(self.lock().by_destination.entry(destination).or_default())
    }

    /// A place among a destination's waiting messages, unless `most` are taken.
    pub fn take_place(&self, destination: Destination, most: u64) -> Option<Place<'_>> {
        let has_room = self.write(destination.clone(), |Page { counts, .. }| {
            let has_room = counts.waiting < most;
            counts.waiting += u64::from(has_room);
            has_room
        });
        has_room.then(|| Place(self, destination))
    }

    pub fn delivered(&self, message: &Message, at: Time) {
        self.write(message.to.destination(), |page| {
            page.undelivered.retain(|(one, _)| one.id != message.id);
            page.counts.delivered += 1;
            page.counts.last_delivered = Some(at);
        });
    }

    pub fn failed(&self, message: &Message, at: Time, attempts: u32, will_retry: bool, why: &str) {
        let destination = message.to.destination();
        if !will_retry {
            let event = message.digest.event;
            tracing::warn!(%destination, ?event, attempts, "a notification is not delivered: {why}");
        }
        let entry = Undelivered {
            id: message.id.clone(),
            at,
            destination: destination.clone(),
            user: message.to.user().map(String::from),
            event: message.digest.event,
            attempts,
            will_retry,
            reason: why.into(),
        };
        self.write(destination, |page| {
            page.counts.failed += u64::from(!will_retry);
            page.undelivered.retain(|(one, _)| one.id != message.id);
            (page.undelivered).push_back((entry, message.digest.users.clone()));
            if page.undelivered.len() > MOST_REMEMBERED {
                page.undelivered.pop_front();
            }
        });
    }

    /// Messages that were waiting for a retry get none once this server has stopped sending.
    pub fn give_up_retries(&self) {
        for page in self.lock().by_destination.values_mut() {
            for (entry, _) in &mut page.undelivered {
                page.counts.failed += u64::from(std::mem::take(&mut entry.will_retry));
            }
        }
    }

    pub fn add_dropped(&self, events: u64) {
        if events > 0 {
            tracing::warn!(
                events,
                "notifications are dropped, since their queue is full"
            );
            self.lock().dropped += events;
        }
    }

    pub fn forget(&self, destination: &Destination) {
        self.lock().by_destination.remove(destination);
    }

    pub fn dropped(&self) -> u64 {
        self.lock().dropped
    }

    pub fn counts(&self, destination: &Destination) -> Counts {
        let pages = self.lock();
        let page = pages.by_destination.get(destination);
        page.map(|page| page.counts.clone()).unwrap_or_default()
    }

    /// The latest of all, or of those that were meant for one user.
    pub fn undelivered(&self, user: Option<&str>) -> Vec<Undelivered> {
        let pages = self.lock();
        let all = (pages.by_destination.values()).flat_map(|page| &page.undelivered);
        let seen = all.filter(|(_, users)| user.is_none_or(|user| users.contains(user)));
        let mut seen = Vec::from_iter(seen.map(|(entry, _)| entry));
        seen.sort_by_key(|entry| std::cmp::Reverse(entry.at));
        seen.into_iter().take(MOST_SHOWN).cloned().collect()
    }
}

/// Counts as a waiting message until it is dropped.
pub struct Place<'a>(&'a Ledger, Destination);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(Page { counts, .. }) = self.0.lock().by_destination.get_mut(&self.1) {
            counts.waiting = counts.waiting.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_destination_takes_no_more_and_leaves_room_for_others() {
        let ledger = Ledger::default();
        let take = |name| ledger.take_place(Destination::webhook(name), 1);
        let first = take("dead");
        assert!(first.is_some() && take("dead").is_none() && take("other").is_some());
        drop(first);
        assert!(take("dead").is_some());
    }
}
