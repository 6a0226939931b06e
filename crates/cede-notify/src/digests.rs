//! Gathers news into few messages, so that an array or a service floods nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use cede_engine::{Span, Time};

use crate::Event;
use crate::news::Item;
use crate::routing::{Grounds, Recipient};

/// How long news waits for more of its kind.
const GATHERING: Span = Span::secs(1);
/// How many messages of one event a recipient can get before they are spaced out.
const BURST: i64 = 10;
const MOST_ITEMS: usize = 100;
const MOST_LINES: usize = 10;

/// After a burst, the time between a recipient's messages of one event.
const fn spacing(event: Event) -> Span {
    match event {
        Event::Resumed | Event::Ended => Span::minutes(10),
        _ => Span::minutes(1),
    }
}

/// News of one event for one recipient.
#[derive(Debug)]
pub struct Digest {
    pub event: Event,
    /// The first of them.
    pub items: Vec<Item>,
    pub count: usize,
    by_kind: BTreeMap<String, usize>,
    /// Those who chose to get any of it.
    pub users: BTreeSet<String>,
    /// What a webhook must still cover when this is sent.
    pub projects: BTreeSet<String>,
}

impl Digest {
    pub fn of(event: Event, item: &Item, grounds: Grounds) -> Self {
        let mut digest = Self {
            event,
            items: Vec::new(),
            count: 0,
            by_kind: BTreeMap::new(),
            users: BTreeSet::new(),
            projects: BTreeSet::new(),
        };
        digest.add(item, grounds);
        digest
    }

    fn add(&mut self, item: &Item, grounds: Grounds) {
        self.count += 1;
        if self.items.len() < MOST_ITEMS {
            self.items.push(item.clone());
        }
        if let Some(kind) = &item.kind {
            *self.by_kind.entry(kind.clone()).or_default() += 1;
        }
        self.users.extend(grounds.users);
        self.projects.extend(grounds.projects);
    }

    pub fn title(&self) -> String {
        if let [only] = &self.items[..] {
            return only.title.clone();
        }
        let what = match self.event {
            Event::Idle => "workloads are idle",
            Event::Preempted => "workloads were stopped",
            Event::Resumed => "workloads resumed",
            Event::Ended => "workloads ended",
            Event::Budget => "budgets are spent, or nearly",
            Event::Reservation => "reservations begin soon",
            Event::Test => "tests",
        };
        let kinds = self.by_kind.iter();
        match Vec::from_iter(kinds.map(|(kind, count)| format!("{kind}: {count}"))).join(", ") {
            kinds if kinds.is_empty() => format!("{} {what}", self.count),
            kinds => format!("{} {what} ({kinds})", self.count),
        }
    }

    /// The text for people, with `line` for each of the first items.
    pub fn text(&self, line: impl Fn(&Item) -> String) -> String {
        let title = (self.count > 1).then(|| format!("{}:", self.title()));
        let lines = self.items.iter().take(MOST_LINES).map(line);
        let rest =
            (self.count > MOST_LINES).then(|| format!("And {} more.", self.count - MOST_LINES));
        Vec::from_iter(title.into_iter().chain(lines).chain(rest)).join("\n")
    }
}

#[derive(Debug)]
pub struct Message {
    /// The same in every attempt, so that a receiver can tell a repeat.
    pub id: String,
    pub to: Recipient,
    pub digest: Digest,
}

impl Message {
    pub fn new(to: Recipient, digest: Digest) -> Self {
        let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
        let id = format!("{high:016x}{low:016x}");
        Self { id, to, digest }
    }
}

#[derive(Default)]
struct Lane {
    /// With its place in the order of all digests, and when it began.
    open: Option<(u64, Time, Digest)>,
    /// Each message moves this on by the spacing. Once it has passed, a whole burst is allowed.
    rested: Time,
}

#[derive(Default)]
pub struct Digests {
    lanes: BTreeMap<(Recipient, Event), Lane>,
    opened: u64,
}

impl Digests {
    pub fn add(&mut self, to: Recipient, event: Event, item: &Item, grounds: Grounds, now: Time) {
        match &mut self.lanes.entry((to, event)).or_default().open {
            Some((.., digest)) => digest.add(item, grounds),
            none => {
                self.opened += 1;
                *none = Some((self.opened, now, Digest::of(event, item, grounds)));
            }
        }
    }

    pub fn take_due(&mut self, now: Time) -> Vec<Message> {
        self.take(now, |event, since, rested| {
            now - since >= GATHERING && rested - now <= Span(spacing(event).0 * (BURST - 1))
        })
    }

    pub fn take_all(&mut self, now: Time) -> Vec<Message> {
        self.take(now, |_, _, _| true)
    }

    /// In the order in which they were opened.
    fn take(&mut self, now: Time, is_due: impl Fn(Event, Time, Time) -> bool) -> Vec<Message> {
        let mut due = BTreeMap::new();
        self.lanes.retain(|(to, event), Lane { open, rested }| {
            let taken = open.take_if(|(_, since, _)| is_due(*event, *since, *rested));
            if let Some((place, _, digest)) = taken {
                *rested = now.max(*rested) + spacing(*event);
                due.insert(place, Message::new(to.clone(), digest));
            }
            open.is_some() || *rested > now
        });
        due.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_endings_makes_few_messages_loses_none_and_holds_up_no_warning() {
        let (mut digests, mut sent) = (Digests::default(), Vec::new());
        let item = Item::new("x", "x.", serde_json::json!({}));
        let to = || Recipient::Mail { user: "m".into() };
        for second in 0..3600 {
            let now = Time::from_secs(second);
            digests.add(to(), Event::Ended, &item, Grounds::default(), now);
            if second == 1000 {
                digests.add(to(), Event::Idle, &item, Grounds::default(), now);
            }
            sent.extend(
                digests
                    .take_due(now)
                    .into_iter()
                    .map(|one| (second, one.digest)),
            );
        }
        let warned = sent.iter().find(|(_, one)| one.event == Event::Idle);
        assert_eq!(warned.unwrap().0, 1001);
        let mut sent = Vec::from_iter(sent.into_iter().map(|(_, digest)| digest));
        sent.extend((digests.take_all(Time::from_secs(3600)).into_iter()).map(|one| one.digest));
        assert_eq!(sent.len(), 17);
        assert_eq!(sent.iter().map(|one| one.count).sum::<usize>(), 3601);
        assert!(sent.iter().all(|one| one.items.len() <= MOST_ITEMS));
    }
}
