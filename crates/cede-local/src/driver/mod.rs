//! Tells the engine of submissions and exits, and makes the processes match each standing once it
//! is stored.

mod assignment;
mod changes;
mod deferring;
mod endings;
mod freezing;
mod giving_way;
mod launching;
mod losses;
mod overdue;
mod restoring;
mod rivals;
mod sensing;
mod storing;
mod telling;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cede_engine::{Action, Engine, Event, Fact, Plan, Remark, Settings, Span, Time, WorkloadId};
use cede_runtime::{Decided, Driver, DriverError, Exit, KindV2, Memo};
use cede_telemetry::{Monitor, Scraper};
use tokio::time::Instant;

use crate::database::{JobRow, json};
use crate::freezing::Freeze;
use crate::machine::{News, now};
use crate::runs::RunDirectory;
use crate::shell::Shell;
use crate::supervisor::{Birth, POLL_INTERVAL, duration};
use crate::{Cards, Cgroups, HeldUp, Machine};

/// How often the driver looks whether the `cede run` of a waiting job is still there.
const CLIENT_INTERVAL: Span = Span::secs(1);

struct LiveJob {
    row: JobRow,
    shell: Arc<Shell>,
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
    /// The same for what an earlier server kept.
    kept_memos: Vec<Memo>,
    /// How the jobs ended that the next plan has yet to hear of.
    exits: BTreeMap<WorkloadId, Exit>,
    /// As of the last plan.
    settings: Settings,
    /// Jobs that have exited while they were asked to save, and that the next plan should stop.
    exited_when_asked: Vec<WorkloadId>,
    /// The host memory that the engine knows frozen jobs to keep.
    told_kept_bytes: u64,
    /// The waiters that lack only that memory, as of the last plan.
    held_up: BTreeMap<WorkloadId, HeldUp>,
    /// When the driver next has something to do that no news will tell it of.
    next_look: Option<Time>,
    dependencies: deferring::Dependencies,
    cgroups: Option<Cgroups>,
    unstored: storing::Unstored,
    sensing: sensing::Sensing,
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
            kept_memos: Vec::new(),
            exits: BTreeMap::new(),
            settings: Settings::default(),
            exited_when_asked: Vec::new(),
            told_kept_bytes: 0,
            held_up: BTreeMap::new(),
            next_look: None,
            dependencies: Default::default(),
            cgroups: None,
            unstored: Default::default(),
            sensing,
        }
    }

    /// Has each run that starts from now on tracked in a cgroup.
    #[must_use]
    pub fn with_cgroups(self, cgroups: Option<Cgroups>) -> Self {
        Self { cgroups, ..self }
    }

    fn run_of(&self, row: &JobRow) -> RunDirectory {
        RunDirectory::of(&self.machine.directory, row.number)
    }

    /// The engine hears of them once their deferrals are known, since those depend on each other.
    fn add(&mut self, rows: impl IntoIterator<Item = (JobRow, Arc<Shell>)>) -> Vec<WorkloadId> {
        let mut ids = Vec::new();
        for (row, shell) in rows {
            let id = row.job.submission.id();
            // A job that was stored just before the server's first look is heard of twice.
            if self
                .jobs
                .get(&id)
                .is_some_and(|known| known.row.number == row.number)
            {
                continue;
            }
            self.dependencies.forget(row.family);
            let job = LiveJob {
                told: telling::Told::new(&row.job.submission),
                row,
                shell,
                processes: Processes::None,
                launched: false,
                doubted_until: None,
                freeze_failure: None,
                is_thawed: false,
                rank: None,
            };
            self.jobs.insert(id.clone(), job);
            ids.push(id);
        }
        self.introduce(&ids);
        ids
    }

    fn withdraw(&mut self, id: &WorkloadId, why: String) {
        let (workload, node) = (id.clone(), None);
        self.events.push(Event::Withdraw {
            workload,
            node,
            why,
        });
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
            News::Submitted(rows, shell) => {
                self.add(rows.into_iter().map(|row| (row, shell.clone())));
            }
            News::Changed(jobs, change, suspension) => {
                for (id, number) in jobs {
                    self.change(id, number, &change, suspension.as_ref());
                }
            }
            News::Unsupervised(id) => self.take_exit(&id),
        }
    }

    /// Takes over the standings that a plan has changed, and notes all that must be stored.
    fn follow(&mut self, engine: &Engine, plan: &Plan) {
        for id in &plan.changed {
            let (Some(job), Some(standing)) = (self.jobs.get_mut(id), engine.standing(id)) else {
                continue;
            };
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
        for (account, meter) in engine.changed_meters() {
            let key = (account.kind.into(), account.name.clone());
            self.unstored.states.insert(key, json(meter));
        }
        for (name, booking) in &plan.bookings {
            let key = (KindV2::Reservation, name.clone());
            self.unstored.states.insert(key, json(booking));
        }
    }

    fn log_actions(&self, plan: &Plan) {
        for action in &plan.actions {
            match action {
                Action::Start { workload, .. } => tracing::info!(%workload, "it starts"),
                Action::Stop { workload, why }
                    if !self.jobs.get(workload).is_some_and(|job| job.row.cancelled) =>
                {
                    tracing::info!(%workload, "it is {why}");
                }
                _ => {}
            }
        }
    }

    /// Stores what has changed, and only then makes the processes match it.
    async fn store_and_act(&mut self, at: Time) {
        self.assign_cards();
        self.note_starts(at);
        let Some(stored) = self.store().await else {
            return;
        };
        for row in &stored.ended {
            self.run_of(row).remove();
            self.dependencies.forget(row.family);
        }
        for id in &stored.jobs {
            self.match_processes(id);
        }
    }
}

impl LiveJob {
    const fn holds_cards(&self) -> bool {
        matches!(self.processes, Processes::Running | Processes::Freezing(_))
    }

    fn waiting_client(&self) -> Option<&Birth> {
        let client = self.row.job.client.as_ref();
        client.filter(|_| matches!(self.processes, Processes::None))
    }
}

impl Driver for LocalDriver {
    async fn observe(&mut self) -> Result<Vec<Event>, DriverError> {
        if !self.begun {
            self.begin().await?;
            self.cancel_abandoned();
            self.tell_changes();
            return Ok(std::mem::take(&mut self.events));
        }
        let inbox = self.machine.inbox.clone();
        let mut inbox = inbox.lock().await;
        self.tell_changes();
        while self.events.is_empty() && self.facts.is_empty() {
            let retry_at = self.unstored.retry_at;
            let until_due = self.next_look.map(|at| duration(at - now()));
            tokio::select! {
                Some(news) = inbox.recv() => self.take(news),
                readings = self.sensing.next() => self.events.extend(self.sensing.absorb(readings, &self.jobs)),
                () = tokio::time::sleep(POLL_INTERVAL), if self.is_any_freezing() => self.note_frozen(),
                () = tokio::time::sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => break,
                () = tokio::time::sleep(until_due.unwrap_or_default()), if until_due.is_some() => {
                    self.next_look = None;
                    break;
                }
            }
            self.tell_changes();
        }
        while let Ok(news) = inbox.try_recv() {
            self.take(news);
        }
        self.note_frozen();
        self.cancel_abandoned();
        self.tell_changes();
        Ok(std::mem::take(&mut self.events))
    }

    fn take_facts(&mut self) -> Vec<Fact> {
        std::mem::take(&mut self.facts)
    }

    fn take_remarks(&mut self) -> Vec<Remark> {
        std::mem::take(&mut self.remarks)
    }

    fn keep_memos(&mut self, memos: &[Memo], has_the_earlier: bool) {
        let remarks = Vec::from_iter(self.remarks.iter().cloned().map(Memo::Remark));
        self.unstored
            .add_memos(memos.iter().chain(&remarks), has_the_earlier);
    }

    fn take_kept_memos(&mut self) -> Vec<Memo> {
        std::mem::take(&mut self.kept_memos)
    }

    fn exit_of(&self, workload: &WorkloadId) -> Option<Exit> {
        self.exits.get(workload).copied()
    }

    async fn carry_out(
        &mut self,
        engine: &Engine,
        Decided { at, plan, .. }: &Decided,
    ) -> Result<(), DriverError> {
        self.settings.clone_from(engine.settings());
        self.exits.clear();
        self.follow(engine, plan);
        self.log_actions(plan);
        self.withdraw_those_not_stopped();
        self.note_ranks(engine, *at);
        let next_giving_way = self.give_way(engine, *at);
        if !self.unstored.is_empty() {
            self.store_and_act(*at).await;
        }
        self.settle_dependencies().await;
        // A pause ends by the system's clock, which is behind the plan's after it has been set back.
        let present = now();
        let of_jobs = self.jobs.values().flat_map(|job| {
            let paused_until = job.paused_until().filter(|until| *until > present);
            [
                paused_until,
                job.waiting_client().map(|_| *at + CLIENT_INTERVAL),
            ]
        });
        let of_plan = [next_giving_way, self.kill_overdue(engine, *at)];
        self.next_look = of_jobs.chain(of_plan).flatten().min();
        Ok(())
    }
}
