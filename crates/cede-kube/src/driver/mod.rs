//! The leader's driver: tells the engine what the watches see, and makes the cluster match each
//! standing.
//!
//! Nothing here is a replayed command. Each workload's next step follows from its standing and from
//! what is seen of it, so any replica can carry on from any point.

mod agenda;
mod autoscaler;
mod backlog;
mod bindings;
mod chores;
mod doubts;
mod errands;
mod kaiwo;
mod lost_nodes;
mod mirror;
mod notes;
mod order;
mod pace;
mod pins;
mod projects;
mod ready_pins;
pub(crate) mod saved;
mod sigterm;
mod steps;
mod stops;
mod tickets;
mod trials;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cede_engine::{Action, Engine, Event, Fact, SaveRequest, StopCause, Time, WorkloadId};
use cede_runtime::{Decided, Driver, DriverError, Exit};
use futures::FutureExt;
use tokio::time::Instant;

use self::agenda::{Agenda, Subject};
use self::autoscaler::Autoscaler;
pub(crate) use self::autoscaler::keeping;
use self::backlog::Backlog;
use self::chores::Chores;
pub(crate) use self::errands::create_again;
use self::notes::Notes;
use self::pace::Pace;
use self::projects::Statuses;
use self::ready_pins::ReadyPins;
use self::tickets::Ticket;
use self::trials::Trials;
use crate::translate::Cluster;
use crate::{Connection, Term, Watches};

/// Statuses and places in line are brought up to date this long after a change, so that a burst
/// costs one write.
const SUMMARY_DELAY: Duration = Duration::from_secs(1);
/// How often deadlines are looked at, and how often every Ticket is.
const TICK: Duration = Duration::from_secs(1);
const HOUSEKEEPING: Duration = Duration::from_secs(15);
/// The first plan waits this long for the dry runs of the gangs that there are, so that it sees
/// them all in order.
const FIRST_TRIALS: Duration = Duration::from_secs(10);

type Tickets = BTreeMap<WorkloadId, Box<Ticket>>;

/// The driver's picture of the cluster, for the rest of the process to read. Cheap to clone.
#[derive(Clone, Default)]
pub struct Index(Arc<Mutex<Cluster>>, Arc<Mutex<ReadyPins>>);

impl Index {
    /// The driver waits for `query`, so keep it short.
    pub fn read<T>(&self, query: impl FnOnce(&Cluster) -> T) -> T {
        query(&self.lock())
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Cluster> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn ready_pins(&self) -> MutexGuard<'_, ReadyPins> {
        self.1.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct KubeDriver {
    watches: Watches,
    index: Index,
    agenda: Agenda,
    tickets: Tickets,
    trials: Trials,
    chores: Chores,
    autoscaler: Autoscaler,
    /// The workloads whose stops a PodDisruptionBudget has held back since the last tick.
    held_by_budgets: BTreeSet<WorkloadId>,
    /// The workloads whose next step waits until another's Ticket is stored.
    awaiting_others: BTreeSet<WorkloadId>,
    /// The workloads with a pod whose ending is doubted.
    doubted: BTreeSet<WorkloadId>,
    /// A workload may now hear its request to save, which takes a pass of the loop.
    has_new_requests: bool,
    /// From when each failing node's pods are deleted by force. `None` while the engine has yet to
    /// hear news that may change it.
    given_up: Option<BTreeMap<String, Time>>,
    /// How the workloads that have ended since the last plan did.
    exits: BTreeMap<WorkloadId, Exit>,
    /// For the engine to hear before the events that were observed with them.
    facts: Vec<Fact>,
    /// When every watch was first in step.
    synced: Option<Instant>,
    statuses: Statuses,
    notes: Notes,
    backlog: Backlog,
    /// The engine has been told the whole state.
    begun: bool,
    /// A plan or an errand may have changed how pods are grouped, or called for another errand.
    regroup: bool,
    /// Workloads that the engine has heard news of, whose Tickets the next plan brings up to date.
    told: BTreeSet<WorkloadId>,
    /// The waiters whose Tickets show their place in line.
    placed: Vec<WorkloadId>,
    summary_due: Option<Instant>,
    tick_due: Instant,
    housekeeping_due: Instant,
    pace: Pace,
}

impl KubeDriver {
    pub fn new(connection: &Connection, index: Index, term: Term) -> Self {
        *index.lock() = Cluster::default();
        *index.ready_pins() = ReadyPins::during(term.clone());
        let api = connection.api.during(term);
        Self {
            watches: Watches::new(connection),
            index,
            trials: Trials::new(&api),
            agenda: Agenda::new(api),
            chores: Chores::default(),
            autoscaler: Autoscaler::new(crate::NAMESPACE),
            held_by_budgets: BTreeSet::new(),
            awaiting_others: BTreeSet::new(),
            doubted: BTreeSet::new(),
            has_new_requests: false,
            given_up: None,
            exits: BTreeMap::new(),
            facts: Vec::new(),
            synced: None,
            tick_due: Instant::now() + TICK,
            tickets: BTreeMap::new(),
            statuses: Statuses::default(),
            notes: Notes::default(),
            backlog: Backlog::new(),
            begun: false,
            regroup: false,
            told: BTreeSet::new(),
            placed: Vec::new(),
            summary_due: None,
            housekeeping_due: Instant::now() + HOUSEKEEPING,
            pace: Pace::new(),
        }
    }

    /// Keeps the objects by which it asks for nodes in this namespace, in place of
    /// [`crate::NAMESPACE`].
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self {
            autoscaler: Autoscaler::new(namespace),
            ..self
        }
    }

    /// What the engine should hear now. `None` until the whole state is known.
    fn news(&mut self) -> Option<Vec<Event>> {
        let index = self.index.clone();
        let cluster = &mut *index.lock();
        let has_ticked = Instant::now() >= self.tick_due;
        if has_ticked {
            self.tick_due = Instant::now() + TICK;
        }
        if !self.watches.are_synced() {
            return None;
        }
        if !self.begun {
            if self.synced.is_none() {
                cluster.stale_trials = Default::default();
                self.trials.notice(cluster);
            }
            self.trials.start(cluster);
            if self.synced.get_or_insert_with(Instant::now).elapsed() < FIRST_TRIALS
                && !self.trials.is_idle()
            {
                return None;
            }
        }
        if !self.begun {
            self.read_pseudonyms(cluster);
        }
        let mut events = self.mirror(cluster);
        self.review_doubts(cluster, has_ticked, &mut events);
        self.remove_ended_pods(cluster);
        if has_ticked {
            self.keep_time(cluster);
        }
        self.trials.start(cluster);
        if std::mem::take(&mut cluster.companions_changed) {
            self.summary_due
                .get_or_insert(Instant::now() + SUMMARY_DELAY);
        }
        self.provide_queues(cluster);
        Some(events)
    }

    /// Does the work that falls due with time.
    fn keep_time(&mut self, cluster: &mut Cluster) {
        let now = jiff::Timestamp::now().into();
        self.trials.notice(cluster);
        self.trials.keep_time(cluster);
        self.delete_lost_pods(cluster, now);
        if Instant::now() >= self.housekeeping_due {
            self.housekeeping_due = Instant::now() + HOUSEKEEPING;
            for (id, ticket) in &self.tickets {
                if ticket.drop_at.is_some()
                    || ticket.expected.suspended.is_some()
                    || ticket.expected.created.is_some()
                {
                    self.agenda.push(Subject::Workload(id.clone()));
                }
            }
            // Warnings about readings come with time, and with no event.
            self.summary_due.get_or_insert(Instant::now());
        }
        self.review_held_stops(cluster);
    }

    /// The waiters that are told of a new reason now: those whose Tickets show none or are
    /// `touched` anyway, and those whose turn has come.
    fn waiters_to_tell(&mut self, decided: &Decided, touched: &[WorkloadId]) -> Vec<WorkloadId> {
        let mut waiters = Vec::new();
        for (id, _) in &decided.reasons {
            match self.tickets.get(id) {
                Some(ticket) if ticket.status.reason.is_some() => self.backlog.add(id),
                _ => waiters.push(id.clone()),
            }
        }
        waiters.extend(touched.iter().filter(|id| self.backlog.remove(id)).cloned());
        let now = Instant::now();
        waiters.extend(std::iter::from_fn(|| self.backlog.next_turn(now)));
        if !self.backlog.is_empty() {
            self.summary_due.get_or_insert(now + SUMMARY_DELAY);
        }
        waiters
    }

    fn follow_actions(&mut self, engine: &Engine, decided: &Decided, is_summary_due: bool) {
        let index = self.index.clone();
        let mut cluster = index.lock();
        let mut takes_room = false;
        for action in &decided.plan.actions {
            takes_room |= matches!(action, Action::Start { .. } | Action::Grow { .. });
            if let Action::Start {
                workload,
                resumed: false,
                ..
            } = action
            {
                let room = |most| engine.room_for_copies(workload, most, decided.at);
                cluster.note_first_start(workload, decided.at, room);
            }
            // A withdrawn run's pods may have been refused, and another dry run gives the API server's words for
            // that.
            if let Action::Stop {
                workload,
                why: why @ StopCause::Withdrawn { .. },
            } = action
                && !why.is_move()
                && let Some(unit) = cluster.unit(workload)
            {
                self.trials.repeat_soon(&unit.root.key);
            }
        }
        if is_summary_due || (takes_room && !cluster.companions.is_empty()) {
            self.steer_autoscaler(engine, &mut cluster, decided.at);
        }
    }

    /// Starts the errands that are called for, up to the limits on those in flight.
    fn dispatch(&mut self) {
        let index = self.index.clone();
        let mut cluster = index.lock();
        for id in std::mem::take(&mut self.awaiting_others) {
            self.agenda.push(Subject::Workload(id));
        }
        while let Some((subject, urgent)) = self.agenda.next_subject() {
            let errand = match &subject {
                Subject::Workload(id) => self.next_step(&mut cluster, id, urgent),
                Subject::Object(kind, name) => self.statuses.next_step(&cluster, *kind, name),
                Subject::Notes(_) => self.notes.next_step(),
                Subject::Chore(topic, name) => self.chores.next_step(*topic, name).or_else(|| {
                    self.agenda.forget(&subject);
                    None
                }),
            };
            if let Some(errand) = errand {
                self.agenda.start(subject, errand, urgent);
            }
        }
    }
}

impl Driver for KubeDriver {
    async fn observe(&mut self) -> Result<Vec<Event>, DriverError> {
        let untaken = crate::v1::nearest_events(self.take_facts());
        if !untaken.is_empty() {
            return Ok(untaken);
        }
        loop {
            let summary_due = self.summary_due.unwrap_or(self.tick_due);
            self.pace.rest().await;
            while let Some(done) = self.agenda.next_done().now_or_never() {
                if let Some((subject, outcome)) = done {
                    self.settle(subject, outcome);
                }
                self.regroup = true;
            }
            while let Some(answered) = self.trials.next().now_or_never() {
                self.trials.settle(&mut self.index.lock(), answered);
                self.regroup = true;
            }
            let regroup = std::mem::take(&mut self.regroup);
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(self.tick_due) => {}
                () = tokio::time::sleep_until(summary_due), if self.summary_due.is_some() && !regroup => return Ok(Vec::new()),
                sightings = self.watches.next() => {
                    self.pace.count(&sightings);
                    let tickets = self.watches.absorb(&mut self.index.lock(), sightings);
                    for (ticket, exists) in tickets {
                        self.see_ticket(&ticket, exists);
                    }
                }
                done = self.agenda.next_done() => {
                    if let Some((subject, outcome)) = done {
                        self.settle(subject, outcome);
                    }
                }
                answered = self.trials.next() => self.trials.settle(&mut self.index.lock(), answered),
                () = std::future::ready(()), if regroup => {}
            }
            let first = !self.begun;
            let Some(events) = self.news() else { continue };
            // What the engine has not heard yet may change a standing, so steps for it wait for the
            // plan.
            if first || !events.is_empty() || !self.facts.is_empty() {
                return Ok(events);
            }
            self.dispatch();
            if self.has_new_requests {
                return Ok(events);
            }
        }
    }

    fn may_ask(&self, workload: &WorkloadId, request: &SaveRequest) -> bool {
        let ticket = self.tickets.get(workload);
        ticket.is_some_and(|ticket| ticket.may_hear == Some(request.asked))
    }

    fn may_answer(&self, workload: &WorkloadId) -> bool {
        !self.operator_awaits_suspension(workload)
    }

    fn take_facts(&mut self) -> Vec<Fact> {
        std::mem::take(&mut self.facts)
    }

    fn exit_of(&self, workload: &WorkloadId) -> Option<Exit> {
        self.exits.get(workload).copied()
    }

    async fn carry_out(&mut self, engine: &Engine, decided: &Decided) -> Result<(), DriverError> {
        self.exits.clear();
        let plan = &decided.plan;
        let mut touched = plan.changed.clone();
        touched.extend(std::mem::take(&mut self.told));
        let has_changed = !touched.is_empty()
            || !decided.reasons.is_empty()
            || !engine.changed_meters().is_empty()
            || !plan.bookings.is_empty()
            || self.statuses.stale;
        self.note(engine, decided);
        self.statuses
            .take_plan(engine, plan, &self.index.lock(), &mut self.agenda);
        self.take_overrides(plan);
        if self.given_up.is_none() {
            self.follow_lost_nodes(engine);
        }
        let is_summary_due = self
            .summary_due
            .take_if(|due| *due <= Instant::now())
            .is_some()
            || !std::mem::replace(&mut self.statuses.begun, true);
        if is_summary_due {
            self.statuses
                .refresh(engine, decided.at, &self.index.lock(), &mut self.agenda);
            let line = engine.line(tickets::PLACES_SHOWN, decided.at);
            touched.extend(
                std::mem::replace(&mut self.placed, line.clone())
                    .into_iter()
                    .chain(line),
            );
        } else if has_changed {
            self.summary_due
                .get_or_insert(Instant::now() + SUMMARY_DELAY);
        }
        let with_new_reasons = self.waiters_to_tell(decided, &touched);
        self.note_reasons(engine, &with_new_reasons, decided.at);
        touched.extend(with_new_reasons);
        touched
            .iter()
            .for_each(|id| self.show(engine, id, decided.at));
        self.follow_actions(engine, decided, is_summary_due);
        self.dispatch();
        self.has_new_requests = false;
        self.regroup = true;
        Ok(())
    }
}
