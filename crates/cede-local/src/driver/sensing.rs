//! Reads the cards, or exporters that read them, and says whose work each is doing.

mod availability;
mod occupancy;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cede_engine::{Event, Span, Time, WorkloadId};
use cede_telemetry::{Card, CardId, Holder, Monitor, Readings, Scraper, Tenancy};
use tokio::sync::{mpsc, watch};

use super::LiveJob;
use crate::cards::Gpu;
use crate::cards::service::Disabled;
use crate::database::JobRow;
use crate::machine::now;
use crate::runs::RunDirectory;
use crate::{Cards, Machine};
use occupancy::{Look, Occupancy};

/// The longest time between two looks at who is on the cards.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// How long the first plan waits for the first look. Until that comes, no card is handed out.
const FIRST_LOOK_WITHIN: Duration = Duration::from_secs(10);

pub struct Sensing {
    machine: Machine,
    cards: Arc<Cards>,
    monitor: Monitor,
    scraper: Scraper,
    own: mpsc::Receiver<Readings>,
    look_every: Duration,
    /// From [`Self::begin`] on, if the cards are real.
    looks: Option<mpsc::Receiver<Look>>,
    occupancy: Occupancy,
    disabled: watch::Receiver<Disabled>,
    /// Something has been read or changed since the last survey.
    has_news: bool,
    told: availability::Told,
    /// The ids of each node's unhealthy cards, and what is wrong with each.
    bad: BTreeMap<String, BTreeMap<String, String>>,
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
        machine: &Machine,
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
            machine: machine.clone(),
            look_every: interval.min(LOOK_EVERY),
            looks: None,
            occupancy: Occupancy::default(),
            disabled: machine.card_desk.disabled.subscribe(),
            has_news: true,
            told: availability::Told::default(),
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
    pub async fn begin(&mut self, jobs: &[JobRow]) -> sqlx::Result<Vec<Event>> {
        self.machine.load_disabled_cards().await?;
        // This comes before the first look, so that all the jobs which that can find are known.
        let is_running = |row: &&JobRow| {
            row.standing.run.is_some()
                && RunDirectory::of(&self.machine.directory, row.number).is_supervised()
        };
        let occupants = jobs.iter().filter(is_running);
        let occupants = occupants.map(|row| availability::occupant(row, false));
        self.occupancy.follow(occupants.collect(), Instant::now());
        if self.cards.are_real() {
            let mut looks = self.keep_looking();
            match tokio::time::timeout(FIRST_LOOK_WITHIN, looks.recv()).await {
                Ok(Some(look)) => self.occupancy.take(look),
                _ => tracing::error!(
                    "the GPU driver does not answer; no card is handed out until it does"
                ),
            }
            self.looks = Some(looks);
        }
        let disabled = self.disabled.borrow().clone();
        Ok(self.survey(&disabled))
    }

    fn keep_looking(&self) -> mpsc::Receiver<Look> {
        let (sender, looks) = mpsc::channel(1);
        let (cards, data) = (self.cards.clone(), self.machine.directory.clone());
        let (look_every, look) = (self.look_every, move || Look {
            began: Instant::now(),
            usages: cards.look(&data),
        });
        std::thread::spawn(move || {
            while sender.blocking_send(look()).is_ok() {
                std::thread::sleep(look_every);
            }
        });
        looks
    }

    /// Waits for readings, and returns none on other news of the cards. Dropping the future loses
    /// nothing.
    pub async fn next(&mut self) -> Vec<Readings> {
        let mut readings = Vec::new();
        tokio::select! {
            Some(own) = self.own.recv() => readings.push(own),
            scraped = self.scraper.next() => readings = scraped,
            Some(look) = async { self.looks.as_mut()?.recv().await } => self.occupancy.take(look),
            Ok(()) = self.disabled.changed() => {}
        }
        self.has_news = true;
        readings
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
        let events: Vec<_> = readings
            .into_iter()
            .flat_map(|readings| self.monitor.absorb(now(), readings, &holders))
            .collect();
        for event in &events {
            if let Event::Health { node, bad } = event {
                self.bad.insert(
                    node.clone(),
                    bad.iter()
                        .map(|card| (card.id.clone(), card.why.clone()))
                        .collect(),
                );
            }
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

    fn fault(&self, gpu: &Gpu) -> Option<&str> {
        let bad = self.bad.get(&self.cards.node_of(gpu))?;
        bad.get(&gpu.id().to_string()).map(String::as_str)
    }

    pub fn is_healthy(&self, gpu: &Gpu) -> bool {
        self.fault(gpu).is_none()
    }

    /// Whether it is healthy, in service and free of outside use, as far as the engine has heard.
    pub fn may_hand_out(&self, gpu: &Gpu) -> bool {
        !self.told.barred.contains(&gpu.name)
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
