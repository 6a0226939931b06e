//! The steps in the record of a preemption.

use serde_json::Value;

use crate::harness::{elements, text, wait_until};

/// Those of a preemption whose one victim saves when it is asked to, and resumes from there.
const WHOLE: [&str; 8] = [
    "Decided",
    "CheckpointRequested",
    "Saved",
    "Stopping",
    "Released",
    "Ended",
    "VictimResumed",
    "VictimRestored",
];

pub fn steps(record: &Value) -> Vec<&str> {
    let moments = elements(&record["timeline"]).iter();
    moments.map(|moment| text(&moment["step"])).collect()
}

fn is_whole(record: &Value) -> bool {
    // A program can report that it has restored before its kubelet reports that it runs.
    let mut swapped = WHOLE;
    swapped[WHOLE.len() - 2..].reverse();
    [WHOLE, swapped].iter().any(|whole| steps(record) == whole)
}

/// Waits until `cede preemptions` lists this many, each with every such step once, and returns them.
#[track_caller]
pub fn await_whole_preemptions(count: usize, mut list: impl FnMut() -> Value) -> Value {
    wait_until("each preemption is whole on the record", || {
        let records = list();
        let all = elements(&records);
        if all.len() == count && all.iter().all(is_whole) {
            Ok(records)
        } else {
            Err(records)
        }
    })
}
