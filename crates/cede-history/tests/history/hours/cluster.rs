//! A cluster under a real engine, whose pods start and stop at once.

use std::collections::BTreeMap;

use cede_engine::{
    AccountId, AccountKind, Activity, Booking, CardPart, Dimension, Engine, Event, Fact, Gpus,
    MeterV2, Node, Pod, PodSet, PodShape, PodState, Presence, Project, Settings, Span, Standing,
    Tenant, Time, Workload, WorkloadId,
};
use cede_history::{
    Grouping, History, Hours, HoursQuestion, HoursReport, Memo, Scope, UsageTracker,
};

pub const MI300X: &str = "AMD_Instinct_MI300X_OAM";
pub const MI250: &str = "AMD_Instinct_MI250";
pub const SLICES: &str = "NVIDIA-H100 1g.10gb";
const CARD: &str = "amd.com/gpu";
const SLICE: &str = "nvidia.com/mig-1g.10gb";

/// Hours from 2024-01-31T12:00:00Z. At +02:00, the month ends at 10.
pub const fn hour(hours: i64) -> Time {
    Time::from_secs(1_706_702_400 + hours * 3600)
}

#[derive(Default)]
struct Scheduler {
    engine: Engine,
    tracker: UsageTracker,
}

struct Job {
    workload: Workload,
    standing: Standing,
    presence: Presence,
    /// While no scheduler was there to hear of it.
    finished: Option<Time>,
}

pub struct Cluster {
    pub now: Time,
    /// The scheduler's memos that are not stored yet.
    pub backlog: Vec<Memo>,
    scheduler: Option<Scheduler>,
    /// All that administrators have written, in order.
    facts: Vec<Fact>,
    events: Vec<Event>,
    meters: BTreeMap<AccountId, MeterV2>,
    bookings: BTreeMap<String, Booking>,
    jobs: BTreeMap<WorkloadId, Job>,
}

pub fn project(name: &str, quota: u64) -> Project {
    Project {
        name: name.into(),
        quota: [(Dimension::Gpus, quota)].into(),
        ..Project::default()
    }
}

pub fn tenant(name: &str, parent: Option<&str>, projects: &[&str]) -> Fact {
    let mut tenant = Tenant::default();
    (tenant.name, tenant.parent) = (name.into(), parent.map(String::from));
    tenant.projects = projects.iter().map(|name| (*name).into()).collect();
    Fact::Tenant(tenant.into())
}

fn node(name: &str, model: &str, resource: &str, count: u64) -> Event {
    Event::Node(Node {
        name: name.into(),
        allocatable: [(resource.into(), count)].into(),
        gpu_model: Some(model.into()),
        ..Node::default()
    })
}

impl Cluster {
    /// 8 MI300X, 8 MI250 and an H100 in 7 slices. The tenant `company` has the project `ops` and the
    /// tenant `research`, which has `vision` and `speech`. `loner` is in none. No scheduler runs yet.
    pub fn new() -> Self {
        let part = CardPart::slice("1g.10gb", Gpus::ONE.divided_by(7));
        let facts = vec![
            tenant("company", None, &["ops"]),
            tenant("research", Some("company"), &["vision", "speech"]),
            Fact::CardParts {
                node: "sliced".into(),
                parts: [(SLICE.into(), part)].into(),
            },
        ];
        let mut events = vec![
            Event::Settings(Settings {
                month_offset: Span::hours(2),
                reclaim_max_wait: Span::ZERO,
                restore_time: Span::ZERO,
                ..Settings::default()
            }),
            node("new", MI300X, CARD, 8),
            node("old", MI250, CARD, 8),
            node("sliced", "NVIDIA-H100", SLICE, 7),
        ];
        let projects = [("vision", 2), ("speech", 8), ("ops", 4), ("loner", 1)];
        events.extend(projects.map(|(name, quota)| Event::Project(project(name, quota))));
        Self {
            now: hour(0),
            backlog: Vec::new(),
            scheduler: None,
            facts,
            events,
            meters: BTreeMap::new(),
            bookings: BTreeMap::new(),
            jobs: BTreeMap::new(),
        }
    }

    pub fn started() -> Self {
        let mut cluster = Self::new();
        cluster.start();
        cluster
    }

    /// A new scheduler reads what the last one stored in the cluster.
    pub fn start(&mut self) {
        self.scheduler = Some(Scheduler::default());
        let meters = self.meters.clone().into_iter();
        let mut facts = self.facts.clone();
        facts.extend(meters.map(|(account, meter)| Fact::RestoreMeter(account, meter)));
        let (mut events, bookings) = (self.events.clone(), self.bookings.clone().into_iter());
        events.extend(bookings.map(|(name, booking)| Event::RestoreBooking(name, booking)));
        for (id, job) in &self.jobs {
            events.push(Event::Workload(job.workload.clone()));
            events.push(Event::Restore(id.clone(), job.standing.clone()));
            events.push(match job.finished {
                Some(at) => Event::Finished(id.clone(), at),
                None => Event::Presence(id.clone(), job.presence.clone()),
            });
        }
        self.jobs.retain(|_, job| job.finished.is_none());
        self.tell(facts, events);
    }

    /// Returns what the scheduler had not stored.
    pub fn stop(&mut self) -> Vec<Memo> {
        self.scheduler = None;
        std::mem::take(&mut self.backlog)
    }

    pub fn tracker(&mut self) -> &mut UsageTracker {
        &mut self.scheduler.as_mut().unwrap().tracker
    }

    /// Plans until the pods match the standings.
    pub fn tell(&mut self, facts: Vec<Fact>, mut events: Vec<Event>) {
        let (Some(Scheduler { engine, tracker }), now) = (&mut self.scheduler, self.now) else {
            return;
        };
        for fact in facts {
            tracker.before_fact(&fact);
            engine.observe(now, fact);
        }
        loop {
            for event in events.drain(..) {
                tracker.before_event(&event, engine, now);
                engine.apply(now, event);
            }
            let plan = engine.plan(now);
            self.backlog.extend(tracker.after_plan(&plan, engine, now));
            self.backlog
                .extend(plan.timeline.into_iter().map(Memo::Step));
            self.meters.extend(engine.changed_meters().iter().cloned());
            self.bookings.extend(plan.bookings);
            for id in plan.changed {
                let job = self.jobs.get_mut(&id).unwrap();
                job.standing = engine.standing(&id).unwrap().clone();
                let pods = job.standing.slots().iter().map(|slot| Pod {
                    set: slot.set,
                    node: slot.node.clone(),
                    state: PodState::Running,
                    since: now,
                });
                let pods = Vec::from_iter(pods);
                if pods.len() != job.presence.pods.len() {
                    let active = !pods.is_empty();
                    job.presence = Presence { pods, active };
                    events.push(Event::Presence(id, job.presence.clone()));
                }
            }
            if events.is_empty() {
                return;
            }
        }
    }

    pub fn at(&mut self, hours: i64) -> &mut Self {
        self.now = hour(hours);
        self
    }

    pub fn set(&mut self, event: Event) {
        self.events.push(event.clone());
        self.tell(Vec::new(), vec![event]);
    }

    pub fn set_facts(&mut self, facts: Vec<Fact>) {
        self.facts.extend(facts.clone());
        self.tell(facts, Vec::new());
    }

    /// One pod, with so many cards or slices.
    pub fn submit(&mut self, id: &str, user: &str, model: &str, devices: u64) {
        let resource = if model == SLICES { SLICE } else { CARD };
        let shape = PodShape {
            requests: [(resource.into(), devices)].into(),
            ..PodShape::default()
        };
        let mut workload = Workload {
            id: id.into(),
            project: id.split('/').next().unwrap().into(),
            submitter: user.into(),
            submitted: self.now,
            pod_sets: vec![PodSet {
                count: 1,
                shape,
                ..PodSet::default()
            }],
            ..Workload::default()
        };
        workload.declared.gpu_models = vec![model.into()];
        let job = Job {
            workload: workload.clone(),
            standing: Standing::default(),
            presence: Presence::default(),
            finished: None,
        };
        self.jobs.insert(id.into(), job);
        self.tell(Vec::new(), vec![Event::Workload(workload)]);
    }

    pub fn finish(&mut self, id: &str) {
        if self.scheduler.is_none() {
            self.jobs.get_mut(&id.into()).unwrap().finished = Some(self.now);
        } else {
            self.jobs.remove(&id.into()).unwrap();
            self.tell(Vec::new(), vec![Event::Finished(id.into(), self.now)]);
        }
    }

    pub fn delete(&mut self, id: &str) {
        self.jobs.remove(&id.into()).unwrap();
        self.tell(Vec::new(), vec![Event::WorkloadGone(id.into())]);
    }

    /// Reports the activity of a job's cards, in percent.
    pub fn sense(&mut self, id: &str, busiest: u8) {
        let sample = Activity {
            workload: id.into(),
            node: self.jobs[&id.into()].presence.pods[0].node.clone(),
            cards: 8,
            busiest,
            fresh_until: self.now + Span::hours(2),
        };
        self.tell(Vec::new(), vec![Event::Activity(sample)]);
    }

    pub async fn flush(&mut self, history: &History) {
        let memos = std::mem::take(&mut self.backlog);
        history.store(&memos).await.unwrap();
    }

    /// Flushes, and checks that this month's usage is the same by every grouping and in the chart,
    /// and that each project's is what its meter reads.
    pub async fn assert_agrees(&mut self, history: &History) {
        self.flush(history).await;
        let engine = &self.scheduler.as_ref().unwrap().engine;
        let period = (engine.settings().month_of(self.now).0, self.now);
        let by_project = report(history, period, Grouping::Project).await;
        let chart = history.usage(period.0, period.1, 7, &Scope::All);
        let chart = chart.await.unwrap().projects;
        for view in engine.accounts(AccountKind::Project, self.now) {
            let row = by_project.rows.iter().find(|row| row.label == view.name);
            let held = row.map_or(0, |row| row.hours.held_gpu_milliseconds);
            let charted = chart.iter().find(|one| one.project == view.name);
            let charted = charted.map_or(0, |one| one.gpu_seconds * 1000);
            let (name, metered) = (&view.name, view.month_used.0);
            // Each change in slices rounds by up to a millisecond.
            assert!(
                held.abs_diff(metered) < 100 && held.abs_diff(charted) < 600,
                "{name} at {}: held {held}, metered {metered}, charted {charted}",
                self.now
            );
        }
    }
}

/// In thousandths of an hour, and of the currency.
pub fn figures(hours: &Hours) -> [i64; 6] {
    [
        hours.held_gpu_hours,
        hours.borrowed_gpu_hours,
        hours.idle_gpu_hours,
        hours.lost_gpu_hours,
        hours.reserved_unused_gpu_hours,
        hours.cost.unwrap_or(0.0),
    ]
    .map(|figure| (figure * 1000.0).round() as i64)
}

/// It also checks that the rows of every grouping add up to one total.
pub async fn report(history: &History, (since, until): (Time, Time), by: Grouping) -> HoursReport {
    let mut question = HoursQuestion::new(since, until, by);
    let prices = [("MI300X", 2.5), ("H100", 3.0), ("1g.10gb", 3.33)];
    question.prices = (prices.into_iter())
        .map(|(name, price)| (name.into(), price))
        .collect();
    let asked = history.hours(&question, &Scope::All).await.unwrap();
    for by in Grouping::ALL {
        question.by = *by;
        let other = history.hours(&question, &Scope::All).await.unwrap();
        let rows = || other.rows.iter().map(|row| figures(&row.hours));
        let sums: [i64; 6] = std::array::from_fn(|at| rows().map(|row| row[at]).sum());
        assert_eq!(
            (other.total, sums),
            (asked.total, figures(&asked.total)),
            "{by:?}"
        );
    }
    asked
}

/// One figure of each row in which it is not 0, like `ada 8, bob 1.5`.
pub async fn column(
    history: &History,
    (since, until): (i64, i64),
    by: Grouping,
    figure: fn(&Hours) -> f64,
) -> String {
    let rows = report(history, (hour(since), hour(until)), by).await.rows;
    let rows = rows.iter().filter(|row| figure(&row.hours) != 0.0);
    Vec::from_iter(rows.map(|row| format!("{} {}", row.label, figure(&row.hours)))).join(", ")
}

pub async fn held(history: &History, period: (i64, i64), by: Grouping) -> String {
    column(history, period, by, |hours| hours.held_gpu_hours).await
}
