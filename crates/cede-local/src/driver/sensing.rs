//! Reads the cards, or exporters that read them, and says whose work each is doing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cede_engine::{Event, Span, Time, WorkloadId};
use cede_telemetry::{Card, CardId, Holder, Monitor, Readings, Scraper, Tenancy};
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
    /// The ids of each node's unhealthy cards.
    bad: BTreeMap<String, BTreeSet<String>>,
    /// The bytes in use on each card, by its name, as last read.
    used: BTreeMap<String, u64>,
    /// The parts of cards that an exporter reads, each with when its last reading goes stale.
    exported: BTreeMap<(Option<String>, CardId), Time>,
}

/// The source of the readings that cede takes itself.
const OWN: &str = "this machine";

struct Holders<'a>(&'a Cards, &'a BTreeMap<WorkloadId, LiveJob>);

impl Tenancy for Holders<'_> {
    fn node(&self, card: &Card) -> Option<String> {
        self.0.node_of_reading(card)
    }

    fn holders(&self, node: &str, card: &Card) -> Vec<Holder> {
        let read = self.0.read_as(card);
        let read = Vec::from_iter(read.filter(|gpu| self.0.node_of(gpu) == node));
        let holds = |job: &LiveJob| read.iter().any(|gpu| job.row.cards.contains(&gpu.name));
        let holding = self.1.iter().filter(|(_, job)| holds(job));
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
    pub fn new(
        _machine: &crate::Machine,
        cards: Arc<Cards>,
        monitor: Monitor,
        scraper: Scraper,
        interval: Duration,
    ) -> Self {
        let (sender, own) = mpsc::channel(1);
        // A card that hangs can block its reader, so the reader has a thread of its own.
        if cards.are_real() {
            let cards = cards.clone();
            let fresh_for =
                Span(i64::try_from(interval.as_millis()).unwrap_or(i64::MAX)) * 2 + Span::secs(5);
            std::thread::spawn(move || {
                while sender
                    .blocking_send(Readings {
                        source: OWN.into(),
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
            exported: BTreeMap::new(),
        }
    }

    /// The events that describe the cards when the server starts, with these jobs on them.
    pub async fn begin(&mut self, _jobs: &[crate::database::JobRow]) -> sqlx::Result<Vec<Event>> {
        let nodes = self.cards.nodes(&self.bad).into_iter();
        Ok(nodes.map(Event::Node).collect())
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
        mut readings: Vec<Readings>,
        jobs: &BTreeMap<WorkloadId, LiveJob>,
    ) -> Vec<Event> {
        readings.retain_mut(|one| self.leave_parts_to_exporters(one));
        for card in readings.iter().flat_map(|one| one.cards.iter().flatten()) {
            if let Some((gpu, used)) = self.cards.read_as(card).next().zip(card.memory_used) {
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

    /// Only an exporter knows the activity of a part of a card, and cede's own reading of the part
    /// would make that unknown again. Returns whether anything is left of the readings.
    fn leave_parts_to_exporters(&mut self, readings: &mut Readings) -> bool {
        let Ok(cards) = &mut readings.cards else {
            return true;
        };
        let key = |card: &Card| (self.cards.node_of_reading(card), card.id.clone());
        if readings.source == OWN {
            cards.retain(|card| self.exported.get(&key(card)) < Some(&readings.at));
            return !cards.is_empty();
        }
        let is_part = |card: &&Card| self.cards.read_as(card).any(Gpu::is_part);
        let stale_at = readings.at + readings.fresh_for;
        let parts = cards.iter().filter(is_part);
        self.exported
            .extend(parts.map(|card| (key(card), stale_at)));
        true
    }

    pub fn is_healthy(&self, gpu: &Gpu) -> bool {
        let bad = self.bad.get(&self.cards.node_of(gpu));
        !bad.is_some_and(|bad| bad.contains(&gpu.id().to_string()))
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
