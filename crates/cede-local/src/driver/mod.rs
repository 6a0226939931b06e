//! Tells the engine of submissions and exits, and makes the processes match each standing once it
//! is stored.

mod assignment;
mod endings;
mod freezing;
mod giving_way;
mod launching;
mod losses;
mod rivals;
mod sensing;
mod telling;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cede_engine::{Engine, Event, Fact, Remark, Settings, Time, WithdrawalCause, WorkloadId};
use cede_runtime::{Decided, Driver, DriverError, Exit, KindV2};
use cede_telemetry::{Monitor, Scraper};
use tokio::time::Instant;

use crate::database::{JobRow, json};
use crate::freezing::Freeze;
use crate::job::Ending;
use crate::machine::{News, now};
use crate::runs::RunDirectory;
use crate::supervisor::POLL_INTERVAL;
use crate::{Cards, HeldUp, Machine};

const RETRY_STORING: Duration = Duration::from_secs(1);

struct LiveJob {
    row: JobRow,
    processes: Processes,
    /// The run in the job's standing has been started, and must not be started again.
    launched: bool,
    /// Its processes have been asked to save, so an exit until then does not end the job.
    doubted_until: Option<Time>,
    /// Why a freeze of the job has failed. Another could ruin it, so none is tried.
    freeze_failure: Option<String>,
    /// Its last run to have begun went on from a freeze. This outlasts that run's processes, since
    /// the engine works out what a stop has lost once they are gone.
    is_thawed: bool,
    /// While it waits. `None` from any news that may change it until the next plan.
    rank: Option<rivals::Rank>,
    told: telling::Told,
}

/// What there is of a job on this machine.
enum Processes {
    None,
    /// It has a supervisor, or processes that are being killed.
    Running,
    /// Its supervisor has this order, and the job still holds its cards.
    Freezing(Freeze),
    /// They outlast the job's run, and its next run thaws them.
    Frozen(Freeze),
}

pub struct LocalDriver {
    machine: Machine,
    cards: Arc<Cards>,
    /// Where jobs reach the API.
    url: String,
    jobs: BTreeMap<WorkloadId, LiveJob>,
    begun: bool,
    /// Events that the next plan has yet to hear of.
    events: Vec<Event>,
    /// The same for facts. The engine hears these first, so one about a job's run must not go with
    /// the event that restores that run.
    facts: Vec<Fact>,
    /// For the history, which has yet to take them.
    remarks: Vec<Remark>,
    /// As of the last plan.
    settings: Settings,
    /// Jobs that have exited while they were asked to save, and that the next plan should stop.
    exited_when_asked: Vec<WorkloadId>,
    /// The host memory that the engine knows frozen jobs to keep.
    told_kept_bytes: u64,
    /// The waiters that lack only that memory, as of the last plan.
    held_up: BTreeMap<WorkloadId, HeldUp>,
    /// When the next of them reaches its max wait.
    next_giving_way: Option<Time>,
    unstored: Unstored,
    sensing: sensing::Sensing,
}

/// What has yet to reach the disk. Nothing is done for a job until its row has.
#[derive(Default)]
struct Unstored {
    jobs: BTreeSet<WorkloadId>,
    /// Those of `jobs` whose [`JobRow::job`] has changed as well.
    descriptions: BTreeSet<WorkloadId>,
    ended: Vec<JobRow>,
    states: BTreeMap<(KindV2, String), String>,
    retry_at: Option<Instant>,
}

impl LocalDriver {
    /// `scraper` follows exporters' URLs, if any were given. Real cards are read every `interval`.
    pub fn new(
        machine: Machine,
        cards: Cards,
        url: String,
        monitor: Monitor,
        scraper: Scraper,
        interval: Duration,
    ) -> Self {
        let cards = Arc::new(cards);
        let sensing = sensing::Sensing::new(&machine, cards.clone(), monitor, scraper, interval);
        Self {
            machine,
            cards,
            url,
            jobs: BTreeMap::new(),
            begun: false,
            events: Vec::new(),
            facts: Vec::new(),
            remarks: Vec::new(),
            settings: Settings::default(),
            exited_when_asked: Vec::new(),
            told_kept_bytes: 0,
            held_up: BTreeMap::new(),
            next_giving_way: None,
            unstored: Unstored::default(),
            sensing,
        }
    }

    fn run_of(&self, row: &JobRow) -> RunDirectory {
        RunDirectory::of(&self.machine.directory, row.number)
    }

    fn add(&mut self, row: JobRow) {
        let job = LiveJob {
            told: telling::Told::new(&row.job.submission),
            row,
            processes: Processes::None,
            launched: false,
            doubted_until: None,
            freeze_failure: None,
            is_thawed: false,
            rank: None,
        };
        let id = job.row.job.submission.id();
        self.jobs.insert(id.clone(), job);
        self.tell_of(&id);
    }

    fn withdraw(&mut self, id: &WorkloadId, why: String) {
        let (workload, node) = (id.clone(), None);
        self.events.push(Event::Withdraw {
            workload,
            node,
            why,
        });
    }

    async fn begin(&mut self) -> Result<(), DriverError> {
        let (facts, stored) = self.machine.stored().await?;
        let rows = self.machine.database.live_jobs().await?;
        self.facts.extend(facts);
        self.facts.extend(self.cards.parts());
        self.events.extend(self.sensing.begin(&rows).await?);
        self.events.extend(stored);
        self.begun = true;
        for mut row in rows {
            if let Some(run) = &mut row.standing.run {
                self.cards.follow(&row.cards, &mut run.slots);
            }
            let (id, cancelled) = (row.job.submission.id(), row.cancelled);
            let restore = Event::Restore(id.clone(), row.standing.clone());
            self.add(row);
            self.events.push(restore);
            self.pick_up(&id);
            if cancelled {
                self.take(News::Cancelled(id));
            }
        }
        Ok(())
    }

    fn take(&mut self, news: News) {
        match news {
            News::Event(event) => {
                self.jobs.values_mut().for_each(|job| job.rank = None);
                self.events.push(*event);
            }
            News::Object(told) => {
                self.jobs.values_mut().for_each(|job| job.rank = None);
                self.facts.extend(told.facts);
                self.events.extend(told.event);
            }
            News::Submitted(row) => {
                if self
                    .jobs
                    .get(&row.job.submission.id())
                    .is_none_or(|known| known.row.number != row.number)
                {
                    self.add(*row);
                }
            }
            News::Suspended(id, suspended) => {
                if let Some(job) = self.jobs.get_mut(&id) {
                    (job.row.suspended, job.rank) = (suspended, None);
                }
                self.tell_of(&id);
                if !suspended {
                    self.events.push(Event::Resume(id));
                }
            }
            News::Cancelled(id) => self.cancel(&id),
            News::Unsupervised(id) => self.take_exit(&id),
        }
    }

    fn cancel(&mut self, id: &WorkloadId) {
        let Some(job) = self.jobs.get_mut(id) else {
            return;
        };
        job.row.cancelled = true;
        match job.processes {
            Processes::None => self.end(
                id,
                Ending {
                    at: now(),
                    exit_code: None,
                },
            ),
            Processes::Running => self.withdraw(id, WithdrawalCause::Cancelled.to_string()),
            // The engine has stopped its run already.
            Processes::Freezing(_) | Processes::Frozen(_) => self.ask_to_stop(id),
        }
    }

    async fn store(&self) -> sqlx::Result<()> {
        let mut transaction = self.machine.database.0.begin().await?;
        for row in &self.unstored.ended {
            let query = sqlx::query(
                "UPDATE jobs SET ending = $1, job = $2, cards = '[]' WHERE number = $3",
            );
            query
                .bind(json(&row.ending))
                .bind(json(&row.job))
                .bind(row.number)
                .execute(&mut *transaction)
                .await?;
        }
        for LiveJob { row, .. } in self.unstored.jobs.iter().filter_map(|id| self.jobs.get(id)) {
            let query = sqlx::query("UPDATE jobs SET standing = $1, cards = $2 WHERE number = $3");
            query
                .bind(json(&row.standing))
                .bind(json(&row.cards))
                .bind(row.number)
                .execute(&mut *transaction)
                .await?;
        }
        let described = self.unstored.descriptions.iter();
        for LiveJob { row, .. } in described.filter_map(|id| self.jobs.get(id)) {
            sqlx::query("UPDATE jobs SET job = $1 WHERE number = $2")
                .bind(json(&row.job))
                .bind(row.number)
                .execute(&mut *transaction)
                .await?;
        }
        for ((kind, name), state) in &self.unstored.states {
            let query = sqlx::query("UPDATE objects SET state = $1 WHERE kind = $2 AND name = $3");
            query
                .bind(state)
                .bind(kind.name())
                .bind(name)
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await
    }
}

impl Driver for LocalDriver {
    async fn observe(&mut self) -> Result<Vec<Event>, DriverError> {
        if !self.begun {
            self.begin().await?;
            self.tell_changes();
            return Ok(std::mem::take(&mut self.events));
        }
        let inbox = self.machine.inbox.clone();
        let mut inbox = inbox.lock().await;
        self.tell_changes();
        while self.events.is_empty() && self.facts.is_empty() {
            let (retry_at, until_due) = (self.unstored.retry_at, self.until_giving_way());
            tokio::select! {
                Some(news) = inbox.recv() => self.take(news),
                readings = self.sensing.next() => self.events.extend(self.sensing.absorb(readings, &self.jobs)),
                () = tokio::time::sleep(POLL_INTERVAL), if self.is_any_freezing() => self.note_frozen(),
                () = tokio::time::sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => break,
                () = tokio::time::sleep(until_due.unwrap_or_default()), if until_due.is_some() => {
                    self.next_giving_way = None;
                    break;
                }
            }
            self.tell_changes();
        }
        while let Ok(news) = inbox.try_recv() {
            self.take(news);
        }
        self.note_frozen();
        self.tell_changes();
        Ok(std::mem::take(&mut self.events))
    }

    fn take_facts(&mut self) -> Vec<Fact> {
        std::mem::take(&mut self.facts)
    }

    fn take_remarks(&mut self) -> Vec<Remark> {
        std::mem::take(&mut self.remarks)
    }

    fn exit_of(&self, workload: &WorkloadId) -> Option<Exit> {
        // A job of the same name may have been submitted and cancelled since the last plan. That
        // one never started, and is not the one meant.
        let mut started = self
            .unstored
            .ended
            .iter()
            .filter(|row| row.standing.starts > 0);
        let row = started.rfind(|row| row.job.submission.id() == *workload)?;
        Some(match row.ending.as_ref()?.exit_code {
            Some(0) => Exit::Succeeded,
            Some(_) => Exit::Failed,
            None => Exit::Deleted,
        })
    }

    async fn carry_out(
        &mut self,
        engine: &Engine,
        Decided { at, plan, .. }: &Decided,
    ) -> Result<(), DriverError> {
        self.settings.clone_from(engine.settings());
        for (id, standing) in plan
            .changed
            .iter()
            .filter_map(|id| Some((id, engine.standing(id)?)))
        {
            if let Some(job) = self.jobs.get_mut(id) {
                // One plan may end a run and begin the next.
                if standing.starts != job.row.standing.starts {
                    (job.row.cards, job.launched) = (Vec::new(), false);
                    if matches!(job.processes, Processes::None) {
                        job.doubted_until = None;
                        RunDirectory::of(&self.machine.directory, job.row.number).remove();
                    }
                }
                job.row.standing.clone_from(standing);
                self.unstored.jobs.insert(id.clone());
                self.note_request(id);
            }
        }
        self.withdraw_those_not_stopped();
        self.note_ranks(engine, *at);
        self.give_way(engine, *at);
        for action in &plan.actions {
            match action {
                cede_engine::Action::Start { workload, .. } => {
                    tracing::info!(%workload, "it starts")
                }
                cede_engine::Action::Stop { workload, why }
                    if !self.jobs.get(workload).is_some_and(|job| job.row.cancelled) =>
                {
                    tracing::info!(%workload, "it is {why}");
                }
                _ => {}
            }
        }
        let meters = engine
            .changed_meters()
            .iter()
            .map(|(account, meter)| ((account.kind.into(), account.name.clone()), json(meter)));
        self.unstored.states.extend(
            meters.chain(
                plan.bookings
                    .iter()
                    .map(|(name, booking)| ((KindV2::Reservation, name.clone()), json(booking))),
            ),
        );
        if self.unstored.jobs.is_empty()
            && self.unstored.ended.is_empty()
            && self.unstored.states.is_empty()
        {
            return Ok(());
        }
        self.assign_cards();
        if let Err(error) = self.store().await {
            if self
                .unstored
                .retry_at
                .replace(Instant::now() + RETRY_STORING)
                .is_none()
            {
                tracing::error!(%error, "cannot write the data directory, so nothing starts or stops until it has room");
            }
            return Ok(());
        }
        let Unstored { jobs, ended, .. } = std::mem::take(&mut self.unstored);
        for row in &ended {
            self.run_of(row).remove();
        }
        self.machine
            .endings
            .send_if_modified(|()| !ended.is_empty());
        for id in &jobs {
            self.match_processes(id);
        }
        Ok(())
    }
}
