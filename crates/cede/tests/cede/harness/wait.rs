//! Waiting for conditions.

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it is sized for an overloaded machine. `CEDE_TEST_PATIENCE` overrides it.
const PATIENCE_SECONDS: u64 = 120;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The answer of one look at a condition: `bool`, `Option`, or `Result` whose error says what was seen instead.
pub trait Look {
    type Found;
    fn found(self) -> Result<Self::Found, String>;
}

impl Look for bool {
    type Found = ();
    fn found(self) -> Result<(), String> {
        if self { Ok(()) } else { Err("false".into()) }
    }
}

impl<T> Look for Option<T> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.ok_or_else(|| "nothing".into())
    }
}

impl<T, E: Debug> Look for Result<T, E> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.map_err(|seen| format!("{seen:#?}"))
    }
}

/// Looks until the condition holds, and fails the test with the last state seen if it never does.
#[track_caller]
pub fn wait_until<L: Look>(what: &str, mut look: impl FnMut() -> L) -> L::Found {
    let patience = std::env::var("CEDE_TEST_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    let (start, deadline) = (Instant::now(), Duration::from_secs(patience.unwrap_or(PATIENCE_SECONDS)));
    let mut pause = FIRST_PAUSE;
    loop {
        match look().found() {
            Ok(found) => return found,
            Err(seen) => assert!(start.elapsed() < deadline, "waited {deadline:?} until {what}; last saw {seen}"),
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Looks until what is seen equals `expected`.
#[track_caller]
pub fn wait_until_eq<T: PartialEq<E> + Debug, E: Debug>(what: &str, expected: E, mut look: impl FnMut() -> T) {
    wait_until(&format!("{what} is {expected:?}"), || {
        let seen = look();
        if seen == expected { Ok(()) } else { Err(seen) }
    });
}
