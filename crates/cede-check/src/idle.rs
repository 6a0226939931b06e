//! Whether a workload may be called idle.

use cede_engine::{Activity, Time, Vendor, is_gpu};

use crate::state::State;
use crate::tracked::{Tracked, wanted};

/// The samples of one workload's cards on one node, since the last gap in them.
#[derive(Clone, Debug)]
pub struct Readings {
    known_since: Time,
    fresh_until: Time,
    /// Each sample that no later one has reached, so that any threshold can be asked about.
    peaks: Vec<(u8, Time)>,
}

pub fn record(work: &mut Tracked, now: Time, sample: &Activity) {
    let earlier = work
        .readings
        .remove(&sample.node)
        .filter(|readings| now <= readings.fresh_until);
    if i128::from(sample.cards) < work.devices_on(&sample.node) {
        return;
    }
    let mut readings = earlier.unwrap_or(Readings {
        known_since: now,
        fresh_until: now,
        peaks: Vec::new(),
    });
    readings.fresh_until = sample.fresh_until;
    readings
        .peaks
        .retain(|(busiest, _)| *busiest > sample.busiest);
    readings.peaks.push((sample.busiest, now));
    work.readings.insert(sample.node.clone(), readings);
}

/// Why the workload may not be stopped for idleness.
pub fn exempt(state: &State, work: &Tracked) -> Option<&'static str> {
    let Some(project) = state.cluster.projects.get(&work.spec.project) else {
        return Some("has no project");
    };
    let Some(rule) = project.idle.as_ref().filter(|rule| !rule.report_only) else {
        return Some("is not watched");
    };
    let Some((run, Some(started))) = work.run().map(|run| (run, run.started)) else {
        return Some("has not started");
    };
    if project.protection.protected_classes.contains(&run.class) {
        return Some("is of a protected class");
    }
    let mut quiet_since = None;
    for (slot, shape) in work.shaped(&run.slots) {
        for (resource, _) in wanted(shape).filter(|(resource, _)| is_gpu(resource)) {
            if Vendor::of(resource).is_some_and(|vendor| !rule.vendors.contains(&vendor)) {
                return Some("has cards of a vendor that is not watched");
            }
            let host = state.cluster.nodes.get(&slot.node);
            let card = host.and_then(|host| host.outfit.cards.get(resource));
            if card.is_some_and(|card| card.is_shared) {
                return Some("shares a card, whose activity proves nothing about it");
            }
            let Some(readings) = work
                .readings
                .get(&slot.node)
                .filter(|readings| state.now <= readings.fresh_until)
            else {
                return Some("has cards with no fresh reading");
            };
            let busy = readings
                .peaks
                .iter()
                .rposition(|(busiest, _)| *busiest >= rule.threshold);
            if busy == Some(readings.peaks.len() - 1) {
                return Some("is busy");
            }
            quiet_since = quiet_since.max(Some(
                busy.map_or(readings.known_since, |last| readings.peaks[last].1),
            ));
        }
    }
    match quiet_since {
        None => Some("holds no GPUs"),
        Some(since) if state.now < since.max(started + rule.startup_grace) + rule.timer => {
            Some("has time left")
        }
        Some(_) => None,
    }
}
