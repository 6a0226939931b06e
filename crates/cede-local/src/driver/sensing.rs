//! Reads the cards, or exporters that read them, and says whose work each is doing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cede_engine::{Event, Span, WorkloadId};
use cede_telemetry::{Card, Holder, Monitor, Readings, Scraper, Tenancy};
use tokio::sync::mpsc;

use super::LiveJob;
use crate::Cards;
use crate::cards::Gpu;
use crate::machine::now;

pub struct Sensing {
    cards: Arc<Cards>,
    monitor: Monitor,
    scraper: Scraper,
    own: mpsc::Receiver<Readings>,
    /// The indexes of each node's unhealthy cards.
    bad: BTreeMap<String, BTreeSet<String>>,
    /// The bytes in use on each card, by its name, as last read.
    used: BTreeMap<String, u64>,
}

struct Holders<'a>(&'a Cards, &'a BTreeMap<WorkloadId, LiveJob>);

impl Tenancy for Holders<'_> {
    fn node(&self, card: &Card) -> Option<String> {
        self.0.find(&card.id).map(|gpu| self.0.node_of(gpu))
    }

    fn holders(&self, _: &str, card: &Card) -> Vec<Holder> {
        let holding = self.1.iter().filter(|(_, job)| {
            self.0
                .find(&card.id)
                .is_some_and(|gpu| job.row.cards.contains(&gpu.name))
        });
        holding
            .filter_map(|(id, job)| {
                Some(Holder {
                    workload: id.clone(),
                    since: job.row.standing.run.as_ref()?.started?,
                })
            })
            .collect()
    }
}

impl Sensing {
    pub fn new(cards: Arc<Cards>, monitor: Monitor, scraper: Scraper, interval: Duration) -> Self {
        let (sender, own) = mpsc::channel(1);
        // A card that hangs can block its reader, so the reader has a thread of its own.
        if cards.are_real() {
            let cards = cards.clone();
            let fresh_for =
                Span(i64::try_from(interval.as_millis()).unwrap_or(i64::MAX)) * 2 + Span::secs(5);
            std::thread::spawn(move || {
                while sender
                    .blocking_send(Readings {
                        source: "this machine".into(),
                        at: now(),
                        fresh_for,
                        cards: Ok(cards.read()),
                    })
                    .is_ok()
                {
                    std::thread::sleep(interval);
                }
            });
        }
        Self {
            cards,
            monitor,
            scraper,
            own,
            bad: BTreeMap::new(),
            used: BTreeMap::new(),
        }
    }

    /// Waits for readings. Dropping the future loses none.
    pub async fn next(&mut self) -> Vec<Readings> {
        tokio::select! {
            Some(readings) = self.own.recv() => vec![readings],
            readings = self.scraper.next() => readings,
        }
    }

    pub(super) fn absorb(
        &mut self,
        readings: Vec<Readings>,
        jobs: &BTreeMap<WorkloadId, LiveJob>,
    ) -> Vec<Event> {
        for card in readings.iter().flat_map(|one| one.cards.iter().flatten()) {
            if let Some((gpu, used)) = self.cards.find(&card.id).zip(card.memory_used) {
                self.used.insert(gpu.name.clone(), used);
            }
        }
        let holders = Holders(&self.cards, jobs);
        let mut events: Vec<_> = readings
            .into_iter()
            .flat_map(|readings| self.monitor.absorb(now(), readings, &holders))
            .collect();
        let before = self.bad.clone();
        for event in &events {
            if let Event::Health { node, bad } = event {
                self.bad.insert(
                    node.clone(),
                    bad.iter().map(|card| card.id.clone()).collect(),
                );
            }
        }
        if self.bad != before {
            events.extend(self.cards.nodes(&self.bad).into_iter().map(Event::Node));
        }
        events
    }

    pub fn is_healthy(&self, gpu: &Gpu) -> bool {
        let bad = self.bad.get(&self.cards.node_of(gpu));
        !bad.is_some_and(|bad| bad.contains(&gpu.index.to_string()))
    }

    /// The bytes that freezing would copy out of these cards. One that has not been read counts as
    /// full, and a virtual one as empty.
    pub fn bytes_on(&self, names: &[String]) -> u64 {
        let gpus = names.iter().filter_map(|name| self.cards.named(name));
        gpus.filter(|gpu| gpu.vendor.is_some())
            .filter_map(|gpu| self.used.get(&gpu.name).copied().or(gpu.bytes))
            .fold(0, u64::saturating_add)
    }
}
