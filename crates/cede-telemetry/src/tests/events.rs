use cede_engine::{BadCard, Event, Span, Time};

use super::amd;
use crate::{Card, Holder, Monitor, Readings, Tenancy, read_scrape};

const TRAIN: &str = "lab/job/train";

/// Pod `lab/train`, which started at this second.
struct Train(i64);

impl Tenancy for Train {
    fn node(&self, card: &Card) -> Option<String> {
        card.host.clone()
    }

    fn holders(&self, _: &str, card: &Card) -> Vec<Holder> {
        let held = card.pods.iter().filter(|pod| pod.name == "train");
        held.map(|_| Holder {
            workload: TRAIN.into(),
            since: Time::from_secs(self.0),
        })
        .collect()
    }
}

/// `None` is an exporter that is down.
fn look(monitor: &Monitor, second: i64, reply: Option<&str>, train: Train) -> Vec<Event> {
    let (at, cards) = (
        Time::from_secs(second),
        reply
            .map(read_scrape)
            .ok_or_else(|| "it is down".to_owned()),
    );
    monitor.absorb(
        at,
        Readings {
            source: "exporter".into(),
            at,
            fresh_for: Span::secs(30),
            cards,
        },
        &train,
    )
}

/// How many cards were believed, and the busiest.
fn activity(events: &[Event]) -> Option<(u32, u8)> {
    events.iter().find_map(|event| match event {
        Event::Activity(activity) => Some((activity.cards, activity.busiest)),
        _ => None,
    })
}

fn cards(percents: &[f64]) -> String {
    percents
        .iter()
        .zip(0..)
        .map(|(percent, index)| amd("gpu_gfx_activity", index, *percent))
        .collect()
}

#[test]
fn a_workload_is_as_busy_as_the_busiest_of_its_cards() {
    let reply = cards(&[0.0, 0.0, 0.0, 35.0, 0.0, 0.0, 0.0, 0.0]);
    assert_eq!(
        activity(&look(&Monitor::default(), 10, Some(&reply), Train(0))),
        Some((8, 35))
    );
}

#[test]
fn one_contradictory_card_makes_the_workload_unknown() {
    let reply = cards(&[0.0, 0.0]) + &amd("gpu_power_usage", 1, 720.0);
    assert_eq!(
        activity(&look(&Monitor::default(), 10, Some(&reply), Train(0))),
        Some((0, 0))
    );
}

#[test]
fn a_workload_is_unknown_as_soon_as_its_exporter_is_down_or_stops_naming_it() {
    let idle = cards(&[0.0]);
    for next in [None, Some(idle.replace("train", "exporter"))] {
        let monitor = Monitor::default();
        assert_eq!(
            activity(&look(&monitor, 10, Some(&idle), Train(0))),
            Some((1, 0))
        );
        assert_eq!(
            activity(&look(&monitor, 11, next.as_deref(), Train(0))),
            Some((0, 0))
        );
        assert_eq!(
            activity(&look(&monitor, 12, next.as_deref(), Train(0))),
            None
        );
        assert_eq!(monitor.sources()[0].problem.is_some(), next.is_none());
    }
}

#[test]
fn a_pod_with_no_sample_of_activity_yet_is_unknown() {
    let reply = amd("gpu_power_usage", 0, 90.0);
    assert_eq!(
        activity(&look(&Monitor::default(), 10, Some(&reply), Train(0))),
        Some((0, 0))
    );
}

#[test]
fn a_new_pod_of_the_same_name_starts_from_unknown() {
    let (monitor, idle) = (Monitor::default(), cards(&[0.0]));
    assert_eq!(
        activity(&look(&monitor, 10, Some(&idle), Train(0))),
        Some((1, 0))
    );
    assert_eq!(
        activity(&look(&monitor, 20, Some(&idle), Train(15))),
        Some((0, 0))
    );
    assert_eq!(
        activity(&look(&monitor, 30, Some(&idle), Train(15))),
        Some((1, 0))
    );
}

#[test]
fn a_sample_that_is_stale_or_older_than_the_pod_is_unknown() {
    let dated = |second: i64| format!("{} {second}000", cards(&[0.0]).trim());
    let at_100 =
        |reply: String, train| activity(&look(&Monitor::default(), 100, Some(&reply), train));
    assert_eq!(at_100(dated(90), Train(0)), Some((1, 0)));
    assert_eq!(at_100(dated(60), Train(0)), Some((0, 0)));
    assert_eq!(at_100(dated(90), Train(95)), Some((0, 0)));
}

#[test]
fn a_bad_card_stays_bad_until_it_is_read_as_healthy() {
    let monitor = Monitor::default();
    let health = |holder: Option<&str>| {
        let why = "AMD's exporter calls it unhealthy".into();
        let card = BadCard {
            id: "1".into(),
            failed: true,
            why,
            holder: holder.map(Into::into),
        };
        Event::Health {
            node: "n1".into(),
            bad: vec![card],
        }
    };
    assert_eq!(
        look(&monitor, 1, Some(&amd("gpu_health", 1, 0.0)), Train(0))[0],
        health(Some(TRAIN))
    );
    assert_eq!(look(&monitor, 2, None, Train(0))[0], health(None));
    assert_eq!(
        look(&monitor, 3, Some(&amd("gpu_health", 0, 1.0)), Train(0))[0],
        health(None)
    );
    assert!(monitor.cards(Time::from_secs(3))[1].failed);
    let well = look(&monitor, 4, Some(&amd("gpu_health", 1, 1.0)), Train(0));
    assert_eq!(
        well[0],
        Event::Health {
            node: "n1".into(),
            bad: Vec::new()
        }
    );
}
