//! The exporters' samples, as an existing Prometheus holds them.

use std::collections::BTreeMap;
use std::time::Duration;

use cede_engine::Time;
use serde::Deserialize;

use crate::Card;
use crate::exporters::{Cards, selector};
use crate::fetch::{self, Route};
use crate::sample::Sample;

const MOST_BYTES: usize = 128 << 20;

/// How old a sample may be. Prometheus scrapes once a minute unless told otherwise.
pub const OLDEST_SAMPLE: Duration = Duration::from_secs(90);

/// A sample is dated when its scrape began, and can be queried only once that has ended.
const LONGEST_SCRAPE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Reply {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Series>,
}

type Labels = BTreeMap<String, String>;
/// Seconds since the epoch, and a number in quotes.
type Point = (f64, String);

#[derive(Deserialize)]
struct Series {
    metric: Labels,
    value: Option<Point>,
    #[serde(default)]
    values: Vec<Point>,
}

/// Every card as last scraped, with the highest activity of the last `period`.
///
/// The instant query leaves out series whose exporter is down, but dates all others now and hides a
/// busy sample that fell between two of our looks. The range query has both the dates and those
/// samples.
pub async fn query(server: &Route, period: Duration, wait: Duration) -> Result<Vec<Card>, String> {
    let path = format!("{}/api/v1/query", server.url.path().trim_end_matches('/'));
    let ask = |query: String| {
        fetch::body(
            server.get(&path).query(&[("query", query)]).timeout(wait),
            MOST_BYTES,
        )
    };
    let period = period + LONGEST_SCRAPE;
    let range = format!(
        "{}[{}s]",
        selector(true),
        period.max(OLDEST_SAMPLE).as_secs()
    );
    let latest = ask(selector(false)).await?;
    let recent = ask(range).await?;
    let reading = tokio::task::spawn_blocking(move || read(&latest, &recent, period));
    reading.await.map_err(|error| error.to_string())?
}

fn read(latest: &[u8], recent: &[u8], period: Duration) -> Result<Vec<Card>, String> {
    let series = |body| match serde_json::from_slice::<Reply>(body) {
        Ok(reply) => Ok(reply.data.result),
        Err(_) => Err("its reply is not that of Prometheus's query API".to_owned()),
    };
    let recent: BTreeMap<Labels, Vec<Point>> = series(recent)?
        .into_iter()
        .map(|s| (s.metric, s.values))
        .collect();
    let number = |text: &str| text.parse().unwrap_or(f64::NAN);
    let mut cards = Cards::default();
    for Series { metric, value, .. } in series(latest)? {
        let (Some(name), Some((now, value))) = (metric.get("__name__"), value) else {
            continue;
        };
        let labels = metric
            .iter()
            .map(|(name, value)| (name.as_str(), value.into()))
            .collect();
        let mut sample = Sample {
            name,
            labels,
            value: number(&value),
            at: None,
        };
        cards.add(&sample);
        let points = recent.get(&metric).map_or(&[][..], Vec::as_slice);
        let first = points.partition_point(|(at, _)| *at < now - period.as_secs_f64());
        for (at, value) in &points[first.min(points.len().saturating_sub(1))..] {
            (sample.value, sample.at) = (number(value), Some(Time((at * 1000.0) as i64)));
            cards.add(&sample);
        }
    }
    let mut cards = cards.finish();
    for card in &mut cards {
        // The card's last sample of activity is older than the range.
        if card.measured.is_none() {
            card.activity = None;
        }
    }
    Ok(cards)
}
