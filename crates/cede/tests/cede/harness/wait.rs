//! Waiting for conditions.

use std::cell::Cell;
use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it is sized for an overloaded machine.
/// `CEDE_TEST_PATIENCE` overrides it.
const PATIENCE_SECONDS: u64 = 120;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
const EMULATION_SLOWDOWN: u32 = 5;

thread_local! {
    static EMULATED_MACHINES: Cell<u32> = const { Cell::new(0) };
}

/// While one exists, every wait of its test is several times as patient.
pub struct ExtraPatience(());

impl ExtraPatience {
    pub fn for_emulation() -> Self {
        EMULATED_MACHINES.set(EMULATED_MACHINES.get() + 1);
        Self(())
    }
}

impl Drop for ExtraPatience {
    fn drop(&mut self) {
        EMULATED_MACHINES.set(EMULATED_MACHINES.get() - 1);
    }
}

fn patience() -> Duration {
    let chosen = std::env::var("CEDE_TEST_PATIENCE")
        .ok()
        .and_then(|seconds| seconds.parse().ok());
    let patience = Duration::from_secs(chosen.unwrap_or(PATIENCE_SECONDS));
    if EMULATED_MACHINES.get() > 0 {
        patience * EMULATION_SLOWDOWN
    } else {
        patience
    }
}

/// The answer of one look at a condition: `bool`, `Option`, or `Result` whose error says what was
/// seen instead.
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
    let (start, deadline) = (Instant::now(), patience());
    let mut pause = FIRST_PAUSE;
    loop {
        match look().found() {
            Ok(found) => return found,
            Err(seen) => assert!(
                start.elapsed() < deadline,
                "waited {deadline:?} until {what}; last saw {seen}"
            ),
        }
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Looks until what is seen equals `expected`.
#[track_caller]
pub fn wait_until_eq<T: PartialEq<E> + Debug, E: Debug>(
    what: &str,
    expected: E,
    mut look: impl FnMut() -> T,
) {
    wait_until(&format!("{what} is {expected:?}"), || {
        let seen = look();
        if seen == expected { Ok(()) } else { Err(seen) }
    });
}
