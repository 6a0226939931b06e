//! In a burst, waking for each piece of news costs more than the piece does, so news is left to
//! gather.

use std::time::Duration;

use tokio::time::Instant;

use crate::watch::{Sighting, WAITING};

/// More sightings than this in a second are a burst.
const BURST: usize = 100;
const REST: Duration = Duration::from_millis(30);

pub struct Pace {
    since: Instant,
    /// How many sightings came in the second from `since`, and in the second before it.
    sightings: [usize; 2],
    next_look: Option<Instant>,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            since: Instant::now(),
            sightings: [0; 2],
            next_look: None,
        }
    }

    pub fn count(&mut self, all: &[Sighting]) {
        // The echoes of Tickets are no news, and a long line's must not slow a start.
        let is_echo =
            |one: &&Sighting| matches!(one, Sighting::Seen(object) if object["kind"] == "Ticket");
        let sightings = all.iter().filter(|one| !is_echo(one)).count();
        let now = Instant::now();
        match (now - self.since).as_secs() {
            0 => self.sightings[0] += sightings,
            1 => (self.since, self.sightings) = (now, [sightings, self.sightings[0]]),
            _ => (self.since, self.sightings) = (now, [sightings, 0]),
        }
        let is_burst = self.sightings.iter().any(|count| *count > BURST);
        // After a full load, more is waiting already.
        self.next_look = (is_burst && all.len() < WAITING).then(|| now + REST);
    }

    /// Dropping the future loses nothing.
    pub async fn rest(&self) {
        if let Some(next_look) = self.next_look.filter(|at| *at > Instant::now()) {
            tokio::time::sleep_until(next_look).await;
        }
    }
}
