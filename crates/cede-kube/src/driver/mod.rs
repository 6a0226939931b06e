//! The leader's driver: tells the engine what the watches see, and makes the cluster match each standing.
//!
//! Nothing here is a replayed command. Each workload's next step follows from its standing and from what is seen of
//! it, so any replica can carry on from any point.

mod agenda;
mod errands;
mod mirror;
mod notes;
mod pace;
mod projects;
mod steps;
mod tickets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cede_engine::{Engine, Event, WorkloadId};
use cede_runtime::{Decided, Driver, DriverError};
use futures::FutureExt;
use tokio::time::Instant;

use self::agenda::{Agenda, Subject};
use self::notes::Notes;
use self::pace::Pace;
use self::projects::Statuses;
use self::tickets::Ticket;
use crate::translate::Cluster;
use crate::{Connection, Term, Watches};

/// Statuses and places in line are brought up to date this long after a change, so that a burst costs one write.
const SUMMARY_DELAY: Duration = Duration::from_secs(1);
const HOUSEKEEPING: Duration = Duration::from_secs(15);

/// The driver's picture of the cluster, for the rest of the process to read. Cheap to clone.
#[derive(Clone, Default)]
pub struct Index(Arc<Mutex<Cluster>>);

impl Index {
    /// The driver waits for `query`, so keep it short.
    pub fn read<T>(&self, query: impl FnOnce(&Cluster) -> T) -> T {
        query(&self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Cluster> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct KubeDriver {
    watches: Watches,
    index: Index,
    agenda: Agenda,
    tickets: BTreeMap<WorkloadId, Box<Ticket>>,
    statuses: Statuses,
    notes: Notes,
    /// The engine has been told the whole state.
    begun: bool,
    /// A plan or an errand may have changed how pods are grouped, or called for another errand.
    regroup: bool,
    /// Workloads that the engine has heard news of, whose Tickets the next plan brings up to date.
    told: BTreeSet<WorkloadId>,
    /// Those that show their place in line.
    placed: Vec<WorkloadId>,
    summary_due: Option<Instant>,
    housekeeping_due: Instant,
    pace: Pace,
}

impl KubeDriver {
    pub fn new(connection: &Connection, index: Index, term: Term) -> Self {
        *index.lock() = Cluster::default();
        Self {
            watches: Watches::new(connection),
            index,
            agenda: Agenda::new(connection.api.during(term)),
            tickets: BTreeMap::new(),
            statuses: Statuses::default(),
            notes: Notes::default(),
            begun: false,
            regroup: false,
            told: BTreeSet::new(),
            placed: Vec::new(),
            summary_due: None,
            housekeeping_due: Instant::now() + HOUSEKEEPING,
            pace: Pace::new(),
        }
    }

    /// Starts the errands that are called for, as far as there are hands for them.
    fn dispatch(&mut self) {
        let index = self.index.clone();
        let mut cluster = index.lock();
        while let Some((subject, urgent)) = self.agenda.next_subject() {
            let errand = match &subject {
                Subject::Workload(id) => self.next_step(&mut cluster, id, urgent),
                Subject::Object(kind, name) => self.statuses.next_step(&cluster, *kind, name),
                Subject::Notes(_) => self.notes.next_step(),
            };
            errand.into_iter().for_each(|errand| self.agenda.start(subject.clone(), errand, urgent));
        }
    }
}

impl Driver for KubeDriver {
    async fn observe(&mut self) -> Result<Vec<Event>, DriverError> {
        loop {
            let mut events = Vec::new();
            let summary_due = self.summary_due.unwrap_or(self.housekeeping_due);
            self.pace.rest().await;
            while let Some(done) = self.agenda.next_done().now_or_never() {
                done.into_iter().for_each(|(subject, outcome)| self.settle(subject, outcome));
                self.regroup = true;
            }
            let regroup = std::mem::take(&mut self.regroup);
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(self.housekeeping_due), if self.begun => {
                    self.housekeeping_due = Instant::now() + HOUSEKEEPING;
                    events.extend(self.keep_house());
                }
                () = tokio::time::sleep_until(summary_due), if self.summary_due.is_some() && !regroup => return Ok(Vec::new()),
                sightings = self.watches.next() => {
                    self.pace.count(sightings.len());
                    let tickets = self.watches.absorb(&mut self.index.lock(), sightings);
                    tickets.into_iter().for_each(|(ticket, exists)| self.see_ticket(&ticket, exists));
                }
                done = self.agenda.next_done() => done.into_iter().for_each(|(subject, outcome)| self.settle(subject, outcome)),
                () = std::future::ready(()), if regroup => {}
            }
            if !self.watches.are_synced() {
                continue;
            }
            let first = !self.begun;
            events.extend(self.mirror());
            // What the engine has not heard yet may change a standing, so steps for it wait for the plan.
            if first || !events.is_empty() {
                return Ok(events);
            }
            self.dispatch();
        }
    }

    async fn carry_out(&mut self, engine: &Engine, decided: &Decided) -> Result<(), DriverError> {
        let plan = &decided.plan;
        let reasons = decided.reasons.iter().map(|(id, _)| id);
        let mut touched: Vec<_> = plan.changed.iter().chain(reasons).cloned().collect();
        touched.extend(std::mem::take(&mut self.told));
        let stirred =
            !touched.is_empty() || !plan.meters.is_empty() || !plan.bookings.is_empty() || self.statuses.stale;
        self.note(decided);
        self.statuses.take_plan(plan, &self.index.lock(), &mut self.agenda);
        if self.summary_due.take_if(|due| *due <= Instant::now()).is_some()
            || !std::mem::replace(&mut self.statuses.begun, true)
        {
            self.statuses.refresh(engine, decided.at, &self.index.lock(), &mut self.agenda);
            let line = engine.line(tickets::PLACES_SHOWN, decided.at);
            touched.extend(std::mem::replace(&mut self.placed, line.clone()).into_iter().chain(line));
        } else if stirred {
            self.summary_due.get_or_insert(Instant::now() + SUMMARY_DELAY);
        }
        touched.iter().for_each(|id| self.show(engine, id, decided.at));
        self.dispatch();
        self.regroup = true;
        Ok(())
    }
}
