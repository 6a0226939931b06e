//! Valid input with some damage. Whatever comes of it is read, or refused in words that can be shown.
//!
//! The suite tries the same few cases every time. `PROPTEST_CASES` asks for that many new ones.

mod damage;
mod dumps;
mod requests;
mod texts;

use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

/// A case that takes longer counts as a hang.
const LONGEST: Duration = Duration::from_secs(30);

/// Has `check` judge so many `cases` of `input`, and fails with the smallest that it panics on.
#[track_caller]
fn fuzz<T: Debug + Send + 'static>(
    cases: u32,
    input: impl Strategy<Value = T>,
    check: impl Fn(T) + Send + Sync + 'static,
) {
    let mut config = ProptestConfig {
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..ProptestConfig::default()
    };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        (config.cases, config.rng_seed) = (cases, RngSeed::Fixed(1));
    }
    let check = Arc::new(check);
    let outcome = TestRunner::new(config).run(&input, |input| {
        let (check, (done, ended)) = (check.clone(), mpsc::channel());
        thread::spawn(move || {
            check(input);
            done.send(())
        });
        ended.recv_timeout(LONGEST).map_err(|fault| match fault {
            RecvTimeoutError::Timeout => TestCaseError::fail("it hangs"),
            RecvTimeoutError::Disconnected => TestCaseError::fail("it panics"),
        })
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

#[track_caller]
fn assert_fit_to_show(error: impl Display) {
    let message = error.to_string();
    assert!(
        (10..2000).contains(&message.len()) && !message.contains(char::is_control),
        "{message:?}"
    );
}
