//! Tells the engine of submissions and exits, and makes the processes match each standing once it
//! is stored.

mod sensing;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use cede_engine::{Engine, Event, Fact, Pod, PodState, Presence, WithdrawalCause, WorkloadId};
use cede_runtime::{Decided, Driver, DriverError, Exit, Kind};
use cede_telemetry::{Monitor, Scraper};
use tokio::time::Instant;

use crate::database::{JobRow, json};
use crate::job::Ending;
use crate::machine::{News, now};
use crate::runs::{Launch, RunDirectory};
use crate::{Cards, Machine};

const RETRY_STORING: Duration = Duration::from_secs(1);

struct LiveJob {
    row: JobRow,
    /// The job's run has a supervisor, or processes that are being killed.
    running: bool,
    /// The run in the job's standing has been started, and must not be started again.
    launched: bool,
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
    facts: Vec<Fact>,
    unstored: Unstored,
    sensing: sensing::Sensing,
}

/// What has yet to reach the disk. Nothing is done for a job until its row has.
#[derive(Default)]
struct Unstored {
    jobs: BTreeSet<WorkloadId>,
    ended: Vec<JobRow>,
    states: BTreeMap<(Kind, String), String>,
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
        let sensing = sensing::Sensing::new(cards.clone(), monitor, scraper, interval);
        Self {
            machine,
            cards,
            url,
            jobs: BTreeMap::new(),
            begun: false,
            events: Vec::new(),
            facts: Vec::new(),
            unstored: Unstored::default(),
            sensing,
        }
    }

    fn run_of(&self, row: &JobRow) -> RunDirectory {
        RunDirectory::of(&self.machine.directory, row.number)
    }

    fn workload(&self, row: &JobRow) -> Event {
        let workload = row
            .job
            .workload(row.number, row.submitted, &self.cards.resource());
        Event::Workload(cede_engine::Workload {
            suspended_by_owner: row.suspended,
            ..workload
        })
    }

    async fn begin(&mut self) -> Result<(), DriverError> {
        self.facts.extend(self.machine.stored_facts().await?);
        let (stored, rows) = (
            self.machine.stored_events().await?,
            self.machine.database.live_jobs().await?,
        );
        self.events.extend(
            self.cards
                .nodes(&BTreeMap::new())
                .into_iter()
                .map(Event::Node)
                .chain(stored),
        );
        self.begun = true;
        for row in rows {
            let (id, run, cancelled) = (row.job.submission.id(), self.run_of(&row), row.cancelled);
            self.events.extend([
                self.workload(&row),
                Event::Restore(id.clone(), row.standing.clone()),
            ]);
            let launched = row.standing.run.is_some();
            self.jobs.insert(
                id.clone(),
                LiveJob {
                    row,
                    running: launched,
                    launched,
                },
            );
            if launched {
                self.unstored.jobs.insert(id.clone());
            }
            if launched && !run.is_supervised() && run.exit().is_some() {
                self.take_exit(&id);
            } else if launched {
                self.events.push(self.presence(&id));
                self.watch(id.clone(), run, None);
            }
            if cancelled {
                self.take(News::Cancelled(id));
            }
        }
        Ok(())
    }

    fn presence(&self, id: &WorkloadId) -> Event {
        let run = self
            .jobs
            .get(id)
            .filter(|job| job.running)
            .and_then(|job| job.row.standing.run.as_ref());
        let slots = run.into_iter().flat_map(|run| {
            run.slots
                .iter()
                .map(|slot| (slot, run.started.unwrap_or_else(now)))
        });
        let pods = slots
            .map(|(slot, since)| Pod {
                set: 0,
                node: slot.node.clone(),
                state: PodState::Running,
                since,
            })
            .collect();
        Event::Presence(
            id.clone(),
            Presence {
                pods,
                active: false,
            },
        )
    }

    fn watch(&self, id: WorkloadId, run: RunDirectory, child: Option<Child>) {
        let machine = self.machine.news.clone();
        let waiting = std::thread::Builder::new()
            .stack_size(128 << 10)
            .spawn(move || {
                // Waiting only keeps the supervisor from staying a zombie.
                if let Some(mut child) = child {
                    let _ = child.wait();
                }
                run.wait();
                let _ = machine.send(News::Unsupervised(id));
            });
        if let Err(error) = waiting {
            tracing::error!(%error, "cannot watch a job; its end is noticed after a restart");
        }
    }

    fn take(&mut self, news: News) {
        match news {
            News::Event(event) => self.events.push(*event),
            News::Fact(fact) => self.facts.push(fact),
            News::Submitted(row) => {
                if self
                    .jobs
                    .get(&row.job.submission.id())
                    .is_none_or(|known| known.row.number != row.number)
                {
                    self.events.push(self.workload(&row));
                    self.jobs.insert(
                        row.job.submission.id(),
                        LiveJob {
                            row: *row,
                            running: false,
                            launched: false,
                        },
                    );
                }
            }
            News::Suspended(id, suspended) => {
                if let Some(job) = self.jobs.get_mut(&id) {
                    job.row.suspended = suspended;
                }
                self.events
                    .extend(self.jobs.get(&id).map(|job| self.workload(&job.row)));
                if !suspended {
                    self.events.push(Event::Resume(id));
                }
            }
            News::Cancelled(id) => match self.jobs.get_mut(&id) {
                Some(job) if job.running => {
                    job.row.cancelled = true;
                    let why = WithdrawalCause::Cancelled.to_string();
                    self.events.push(Event::Withdraw {
                        workload: id,
                        node: None,
                        why,
                    });
                }
                Some(_) => self.end(
                    &id,
                    Ending {
                        at: now(),
                        exit_code: None,
                    },
                ),
                None => {}
            },
            News::Unsupervised(id) => self.take_exit(&id),
        }
    }

    fn take_exit(&mut self, id: &WorkloadId) {
        let Some(job) = self.jobs.get_mut(id) else {
            return;
        };
        job.running = false;
        match RunDirectory::of(&self.machine.directory, job.row.number).exit() {
            Some(exit) if !exit.stopped => self.end(
                id,
                Ending {
                    at: exit.at,
                    exit_code: Some(exit.code),
                },
            ),
            exit if job.row.cancelled => self.end(
                id,
                Ending {
                    at: exit.map_or_else(now, |exit| exit.at),
                    exit_code: None,
                },
            ),
            _ => {
                let why = "its processes were lost, as in a reboot".into();
                self.events.extend([
                    self.presence(id),
                    Event::Withdraw {
                        workload: id.clone(),
                        node: None,
                        why,
                    },
                ]);
            }
        }
    }

    fn end(&mut self, id: &WorkloadId, ending: Ending) {
        let Some(LiveJob { mut row, .. }) = self.jobs.remove(id) else {
            return;
        };
        tracing::info!(workload = %id, "it {ending}");
        self.events.push(Event::Finished(id.clone(), ending.at));
        // An ended job's row keeps neither its token nor its environment, which may hold secrets.
        (row.ending, row.job.token) = (Some(ending), String::new());
        row.job.submission.environment.clear();
        row.cards.clear();
        self.unstored.ended.push(row);
    }

    /// Gives cards to runs that have none, and takes back those of runs that are over.
    fn assign_cards(&mut self) {
        for job in self.jobs.values_mut() {
            if job.row.standing.run.is_none() {
                job.row.cards.clear();
                job.launched = false;
            }
        }
        for id in &self.unstored.jobs {
            let taken: BTreeSet<_> = self
                .jobs
                .values()
                .flat_map(|job| job.row.cards.clone())
                .collect();
            let Some(job) = self.jobs.get_mut(id).filter(|job| job.row.cards.is_empty()) else {
                continue;
            };
            let Some(slot) = job.row.standing.slots().first() else {
                continue;
            };
            let free = self.cards.on(&slot.node).filter(|gpu| {
                !taken.contains(&gpu.name) && !self.sensing.is_bad(&slot.node, gpu.index)
            });
            job.row.cards = free
                .take(job.row.job.submission.gpus as usize)
                .map(|gpu| gpu.name.clone())
                .collect();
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

    fn match_processes(&mut self, id: &WorkloadId) {
        let Some(job) = self.jobs.get(id) else { return };
        let (run, wanted) = (self.run_of(&job.row), !job.row.standing.slots().is_empty());
        if job.running && !wanted {
            if let Err(error) = run.ask_to_stop() {
                tracing::debug!(workload = %id, %error, "its run is over already");
            }
        } else if !job.running && !wanted {
            run.remove();
        } else if !job.launched {
            let started = self.launch(&job.row, &run);
            if let Some(job) = self.jobs.get_mut(id) {
                job.launched = true;
                job.running = started.is_ok();
            }
            match started {
                Ok(child) => {
                    self.events.push(self.presence(id));
                    self.watch(id.clone(), run, Some(child));
                }
                Err(error) => {
                    let node = self
                        .jobs
                        .get(id)
                        .and_then(|job| Some(job.row.standing.slots().first()?.node.clone()));
                    self.events.push(Event::Withdraw {
                        workload: id.clone(),
                        node,
                        why: format!("it could not be started: {error}"),
                    });
                }
            }
        }
    }

    fn launch(&self, row: &JobRow, run: &RunDirectory) -> std::io::Result<Child> {
        let submission = row.job.submission.clone();
        if row.cards.len() < submission.gpus as usize {
            return Err(std::io::Error::other("too few healthy cards are free"));
        }
        let mut environment = submission.environment.clone();
        self.cards.make_visible(&row.cards, &mut environment);
        let exchange = [
            ("CEDE_URL", self.url.clone()),
            ("CEDE_WORKLOAD", submission.id().to_string()),
            ("CEDE_TOKEN_FILE", run.token_path().display().to_string()),
        ];
        environment.extend(exchange.map(|(name, value)| (name.into(), value)));
        let launch = Launch {
            command: submission.command,
            directory: submission.directory,
            environment,
            caller: row.job.caller.clone(),
            grace: submission.grace,
        };
        run.start(launch, &row.job.token, &self.machine.log_path(row.number))
    }
}

impl Driver for LocalDriver {
    async fn observe(&mut self) -> Result<Vec<Event>, DriverError> {
        if !self.begun {
            self.begin().await?;
        }
        let inbox = self.machine.inbox.clone();
        let mut inbox = inbox.lock().await;
        while self.events.is_empty() {
            let retry_at = self.unstored.retry_at;
            tokio::select! {
                Some(news) = inbox.recv() => self.take(news),
                readings = self.sensing.next() => self.events.extend(self.sensing.absorb(readings, &self.jobs)),
                () = tokio::time::sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => break,
            }
        }
        while let Ok(news) = inbox.try_recv() {
            self.take(news);
        }
        Ok(std::mem::take(&mut self.events))
    }

    fn take_facts(&mut self) -> Vec<Fact> {
        std::mem::take(&mut self.facts)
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
        Decided { plan, .. }: &Decided,
    ) -> Result<(), DriverError> {
        for (id, standing) in plan
            .changed
            .iter()
            .filter_map(|id| Some((id, engine.standing(id)?)))
        {
            if let Some(job) = self.jobs.get_mut(id) {
                // One plan may end a run and begin the next.
                if standing.starts != job.row.standing.starts {
                    (job.row.cards, job.launched) = (Vec::new(), false);
                    RunDirectory::of(&self.machine.directory, job.row.number).remove();
                }
                job.row.standing.clone_from(standing);
                self.unstored.jobs.insert(id.clone());
            }
        }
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
        let meters = plan
            .meters
            .iter()
            .map(|(name, meter)| ((Kind::Project, name.clone()), json(meter)));
        self.unstored.states.extend(
            meters.chain(
                plan.bookings
                    .iter()
                    .map(|(name, booking)| ((Kind::Reservation, name.clone()), json(booking))),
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
