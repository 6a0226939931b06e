//! When the way that a run ends says nothing about its workload. Every driver keeps to this.
//!
//! A program that is asked to save, or is sent SIGTERM, often exits 0 half trained, or with an
//! error that it would not otherwise have met. Such an ending is doubted: the workload has neither
//! finished nor failed, and runs again. One that had really finished then finishes once more, from
//! its last checkpoint, and is believed unless cede has asked something of that run too.

use cede_engine::{Run, Settings, Span, Time};

/// Until when a run's ending is doubted because of what cede is asking of it now. `None` if that
/// is nothing.
///
/// A driver keeps the latest time that this has given for the run. A request can be called off
/// after the program has heard it, and the program then saves and exits all the same.
pub fn doubted_until(run: &Run, settings: &Settings) -> Option<Time> {
    let asked = run.save.as_ref();
    let asked = asked.map(|request| request.deadline + settings.stop_margin);
    asked.max(run.stop.as_ref().map(|stop| stop.deadline))
}

/// The least termination grace for a workload whose save on SIGTERM is declared to take this long.
/// It is as much as a save on request gets, up to the cap on every grace.
pub fn grace_to_save(takes: Span, settings: &Settings) -> Span {
    let cap = settings.declared_time_cap;
    (takes.min(cap) * 2 + settings.save_margin).min(cap)
}
