//! Ends a command in words before its memory runs out.
//!
//! What the engine will take for a dump or a trace cannot be told beforehand, and it cannot be
//! interrupted. This is only for commands that change nothing, since it ends the process.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use cede_api::memory::{self, Watch};

const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

/// Does `work`, unless that leaves too little memory. Then it fails with `error` and `help`.
pub fn guarded<T>(error: &str, help: &str, work: impl FnOnce() -> T) -> T {
    // A list that doubles takes much at once. Threads set aside addresses that they may never use, so
    // the work must also have taken a good part itself.
    let (least, mut taken) = (memory::available() / 5, Watch::percent(25));
    let (working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(BETWEEN_LOOKS) == Err(RecvTimeoutError::Timeout) {
                if taken.is_spent() && memory::available() < least {
                    eprintln!("error: {error}\nhelp: {help}");
                    process::exit(1);
                }
            }
        });
        let _working = working;
        work()
    })
}
