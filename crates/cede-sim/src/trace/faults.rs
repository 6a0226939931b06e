//! A record of when servers failed and came back: a JSON list of events, with times in days.

use std::collections::BTreeMap;
use std::path::Path;

use cede_api::text::plain;
use cede_engine::{Span, Time};
use serde::Deserialize;

use super::{Fault, Trace, TraceError, amounts, quoted, text};

const FIX: &str = r#"write a list of events like {"node_id": "n1", "event_time": 3.5, "event_type": "fault_start"}"#;

/// A time in which one server is out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    /// Server n is node n of a pool that has so many.
    pub server: u32,
    pub from: Time,
    /// `None` if it never comes back.
    pub until: Option<Time>,
}

#[derive(Deserialize)]
#[serde(expecting = "an event")]
struct Recorded {
    node_id: String,
    event_time: f64,
    event_type: Change,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    FaultStart,
    FaultEnd,
}

/// One server's events, each with its place in the file.
type Events = Vec<(Time, Change, usize)>;

impl Trace {
    /// Day 0 is the first submission. `servers` is how many the record covers, those that never
    /// failed included.
    pub fn read_faults(&mut self, path: &Path, servers: Option<u32>) -> Result<(), TraceError> {
        let file = path.display().to_string();
        let by_server = events_by_server(path, &file, self.start())?;
        let failed = by_server.len() as u64;
        let covered = servers.map_or(failed, u64::from);
        if covered < failed {
            let fault = Fault::new(
                format!("it names {failed} servers, not {covered}"),
                "raise --fault-servers",
            );
            return Err(fault.at(&file, None));
        }
        // Servers that failed are numbered in order of their ids, which says nothing of their
        // faults, and spread evenly among the servers that never failed.
        for (rank, (id, events)) in (0..).zip(by_server) {
            let server = (rank * covered / failed) as u32;
            self.outages
                .extend(outages(server, &id, events).map_err(|fault| fault.at(&file, None))?);
        }
        self.outages
            .sort_by_key(|outage| (outage.from, outage.server));
        self.notes.push(format!(
            "the record of faults covers {covered} servers{}, and each node has the faults of one of them",
            if servers.is_some() { "" } else { " unless --fault-servers says more" }
        ));
        Ok(())
    }
}

fn events_by_server(
    path: &Path,
    file: &str,
    start: Time,
) -> Result<BTreeMap<String, Events>, TraceError> {
    let text = text::read(path).map_err(|fault| fault.at(file, None))?;
    let recorded: Vec<Recorded> = serde_json::from_str(&text).map_err(|error| {
        let cause = plain(&String::from_iter(error.to_string().chars().take(200)));
        let cause = cause.split(" at line ").next().unwrap_or_default();
        Fault::new(cause, FIX).at(file, Some(error.line().max(1) as u64))
    })?;
    let mut by_server: BTreeMap<String, Events> = BTreeMap::new();
    for (place, event) in (1..).zip(recorded) {
        let since: Span = amounts::of_seconds(event.event_time * 86_400.0).map_err(|fault| {
            let cause = format!(
                "event {place}: event_time {:e} {}",
                event.event_time, fault.cause
            );
            Fault::new(cause, "write the days since the first submission").at(file, None)
        })?;
        by_server
            .entry(event.node_id.trim().to_owned())
            .or_default()
            .push((start + since, event.event_type, place));
    }
    Ok(by_server)
}

/// A server is out from the start of a fault until all that are open have ended, and never for no
/// time at all.
fn outages(server: u32, id: &str, mut events: Events) -> Result<Vec<Outage>, Fault> {
    events.sort();
    let mut outages: Vec<Outage> = Vec::new();
    let mut open = 0_usize;
    for (at, change, place) in events {
        match (change, open, outages.last_mut()) {
            (Change::FaultStart, 0, _) => outages.push(Outage {
                server,
                from: at,
                until: None,
            }),
            (Change::FaultEnd, 0, _) => {
                let cause = format!(
                    "event {place} ends a fault of {} that has not started",
                    quoted(id)
                );
                return Err(Fault::new(
                    cause,
                    "add its fault_start, at day 0 if it began earlier",
                ));
            }
            (Change::FaultEnd, 1, Some(outage)) => {
                outage.until = Some(at.max(outage.from + Span(1)))
            }
            _ => {}
        }
        open = if change == Change::FaultStart {
            open + 1
        } else {
            open - 1
        };
    }
    Ok(outages)
}
