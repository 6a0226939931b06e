//! The only reading of the time of day.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use cede_engine::{Span, Time};

/// The system's time, except that it never goes backwards.
#[derive(Debug)]
pub struct Clock(Mutex<Anchor>);

/// The last reading at which this clock and the system's agreed.
#[derive(Debug)]
struct Anchor {
    time: Time,
    instant: Instant,
}

impl Anchor {
    /// After the system's clock is set back, time passes at half speed until the two meet, so that
    /// deadlines still arrive.
    fn read(&mut self, system: Time, instant: Instant) -> Time {
        let elapsed = i64::try_from((instant - self.instant).as_millis()).unwrap_or(i64::MAX);
        let least = self.time + Span(elapsed / 2);
        if system < least {
            return least;
        }
        *self = Self {
            time: system,
            instant,
        };
        system
    }
}

impl Clock {
    /// Timers ignore a change of the system's clock, so a long sleep looks again this often.
    const LONGEST_NAP: Duration = Duration::from_secs(10);

    pub fn new() -> Self {
        Self(Mutex::new(Anchor {
            time: jiff::Timestamp::now().into(),
            instant: Instant::now(),
        }))
    }

    pub fn now(&self) -> Time {
        let mut anchor = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        anchor.read(jiff::Timestamp::now().into(), Instant::now())
    }

    /// Sleeps for ever if `time` is `None`.
    pub async fn sleep_until(&self, time: Option<Time>) {
        let Some(time) = time else {
            return std::future::pending().await;
        };
        while let Ok(left @ 1..) = u64::try_from((time - self.now()).0) {
            tokio::time::sleep(Duration::from_millis(left).min(Self::LONGEST_NAP)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_clock_that_is_set_back_slows_time_until_it_catches_up() {
        let start = Instant::now();
        let mut anchor = Anchor {
            time: Time::from_secs(100),
            instant: start,
        };
        let mut read = |system, elapsed| {
            anchor.read(
                Time::from_secs(system),
                start + Duration::from_secs(elapsed),
            )
        };
        assert_eq!(read(110, 10), Time::from_secs(110));
        assert_eq!(read(90, 20), Time::from_secs(115));
        assert_eq!(read(110, 40), Time::from_secs(125));
        assert_eq!(read(150, 80), Time::from_secs(150));
    }
}
