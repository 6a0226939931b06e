//! Looks at every source at an interval, each on its own, so that none waits for another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cede_engine::Span;
use reqwest::Client;
use tokio::sync::{OnceCell, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::MissedTickBehavior;

use crate::{Card, Credentials, Endpoint, Readings, fetch, prometheus, read_scrape};

const MOST_BYTES: usize = 16 << 20;
const MOST_SOURCES: usize = 10_000;
const WAITING_READINGS: usize = 256;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const SHORTEST_WAIT: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// One node's exporter. A URL with no path gets `/metrics`.
    Exporter {
        url: Endpoint,
        /// The exporter's node where that is known, as for an exporter found by its pod.
        node: Option<String>,
    },
    /// The base URL of a Prometheus that scrapes the exporters.
    Prometheus(Endpoint),
}

impl Source {
    /// As in [`Readings::source`].
    pub fn name(&self) -> String {
        let (Self::Exporter { url, .. } | Self::Prometheus(url)) = self;
        url.to_string()
    }
}

/// Scrapes a set of sources. Dropping it ends all scraping.
pub struct Scraper {
    interval: Duration,
    tasks: JoinSet<()>,
    watched: BTreeMap<Source, AbortHandle>,
    /// The credentials that every watched source is sent.
    credentials: Credentials,
    client: Arc<OnceCell<Client>>,
    sender: mpsc::Sender<Readings>,
    readings: mpsc::Receiver<Readings>,
}

impl Scraper {
    pub fn new(interval: Duration) -> Self {
        let (sender, readings) = mpsc::channel(WAITING_READINGS);
        let (tasks, watched, credentials, client) = Default::default();
        Self {
            interval: interval.max(SHORTEST_INTERVAL),
            tasks,
            watched,
            credentials,
            client,
            sender,
            readings,
        }
    }

    /// From now on, looks at these sources and no others. A source that is already watched keeps
    /// its schedule.
    ///
    /// They are sent no credentials, whatever earlier sources were, so it is safe for exporters
    /// that were discovered.
    pub fn watch(&mut self, sources: impl IntoIterator<Item = Source>) {
        self.watch_with(sources, &Credentials::default());
    }

    /// [`Self::watch`] for sources that an administrator named, which are trusted with
    /// `credentials`.
    pub fn watch_with(
        &mut self,
        sources: impl IntoIterator<Item = Source>,
        credentials: &Credentials,
    ) {
        if self.credentials != *credentials {
            self.credentials = credentials.clone();
            self.watched.clear();
            self.tasks.abort_all();
        }
        let sources: BTreeSet<Source> = sources.into_iter().take(MOST_SOURCES).collect();
        self.watched
            .extract_if(.., |source, _| !sources.contains(source))
            .for_each(|(_, task)| task.abort());
        while self.tasks.try_join_next().is_some() {}
        for source in sources {
            self.watched.entry(source).or_insert_with_key(|source| {
                let (client, sender) = (self.client.clone(), self.sender.clone());
                self.tasks.spawn(keep_looking(
                    source.clone(),
                    credentials.clone(),
                    self.interval,
                    client,
                    sender,
                ))
            });
        }
    }

    /// Waits for a look to end, and returns all that have. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Vec<Readings> {
        let mut all = Vec::new();
        self.readings.recv_many(&mut all, WAITING_READINGS).await;
        all
    }
}

async fn keep_looking(
    source: Source,
    credentials: Credentials,
    interval: Duration,
    client: Arc<OnceCell<Client>>,
    sender: mpsc::Sender<Readings>,
) {
    let age = if matches!(source, Source::Prometheus(_)) {
        prometheus::OLDEST_SAMPLE
    } else {
        Duration::ZERO
    };
    let fresh_for =
        Span(i64::try_from((interval * 2 + SHORTEST_WAIT + age).as_millis()).unwrap_or(i64::MAX));
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let at = jiff::Timestamp::now().into();
        let cards = match client.get_or_try_init(async || fetch::client()).await {
            Ok(client) => look(client, &source, &credentials, interval).await,
            Err(error) => Err(error),
        };
        if sender
            .send(Readings {
                source: source.name(),
                at,
                fresh_for,
                cards,
            })
            .await
            .is_err()
        {
            return;
        }
    }
}

async fn look(
    client: &Client,
    source: &Source,
    credentials: &Credentials,
    interval: Duration,
) -> Result<Vec<Card>, String> {
    let wait = interval.clamp(SHORTEST_WAIT, LONGEST_WAIT);
    let cards = match source {
        Source::Prometheus(server) => {
            prometheus::query(&credentials.route(client, server).await?, interval, wait).await?
        }
        Source::Exporter { url, node } => {
            let route = credentials.route(client, url).await?;
            let path = if route.url.path() == "/" {
                "/metrics"
            } else {
                route.url.path()
            };
            let body = fetch::body(
                route.get(path).header("accept", "text/plain").timeout(wait),
                MOST_BYTES,
            )
            .await?;
            let reading =
                tokio::task::spawn_blocking(move || read_scrape(&String::from_utf8_lossy(&body)));
            let mut cards = reading.await.map_err(|error| error.to_string())?;
            if node.is_some() {
                for card in &mut cards {
                    card.node.clone_from(node);
                }
            }
            cards
        }
    };
    if cards.is_empty() {
        Err("it has no samples of AMD's or NVIDIA's exporter".into())
    } else {
        Ok(cards)
    }
}
