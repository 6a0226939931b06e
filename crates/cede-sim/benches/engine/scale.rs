//! An hour of a full cluster with a long queue, and the same at a tenth of the size.
//!
//! The benchmark plays the driver. It plans after each event and whenever a plan asks for it,
//! carries out the actions, and asks for new reasons after each plan. Only the engine's own time is
//! counted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use cede_engine::{
    AccountKind, Action, BadCard, Checkpoint, Engine, Event, Plan, Presence, Span, Step, Taint,
    TaintEffect, Time, WorkloadId,
};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::cluster::{Dealer, LAYOUTS, WAITERS_PER_NODE, exponential, number_of};
use crate::figures::{self, Figures, Reader, Trigger};
use crate::organisation::Organisation;
use crate::{NOW, goes_on_at, node_name, running, running_pod, timed};

/// How often each happens in an hour on 1,000 nodes. Ends and checkpoints follow from the runs.
/// Faults are about ten times as frequent as in a real cluster, so that the small size has some.
const RATES: [(Chance, i64); 6] = [
    (Chance::Arrival, 1_250),
    (Chance::Question, 60),
    (Chance::LabelEdit, 20),
    (Chance::Outage(Outage::Cordon), 5),
    (Chance::Outage(Outage::FailedCard), 3),
    (Chance::Outage(Outage::NodeGone), 3),
];
const SCRAPE_INTERVAL: Span = Span::secs(15);
/// How soon the runtime comes back for reasons that the engine still owes.
const REASONS_INTERVAL: Span = Span::secs(1);
/// The small size is quick enough to be noisy, so it is played this often and the median counts.
const SMALL_REPEATS: usize = 3;
/// An engine that asks for this many plans in a row, with no pause, is in a loop.
const MOST_PLANS_IN_A_ROW: u32 = 1_000_000;

#[derive(clap::Args)]
pub struct Options {
    /// For scale: how many virtual minutes to play
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u16).range(1..))]
    minutes: u16,
    /// For scale: the nodes of the large cluster, with 8 GPUs each
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..))]
    nodes: u32,
    /// For scale: play only the cluster of a tenth of that size, once
    #[arg(long)]
    small: bool,
    /// For scale: the seed of the workloads and events
    #[arg(long, default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    organisation: Organisation,
}

pub fn run(options: &Options) {
    let play = |nodes| Driver::play(nodes, options);
    let nodes = options.nodes as usize;
    if options.small {
        return play(nodes / 10).print();
    }
    let mut small = Vec::from_iter((0..SMALL_REPEATS).map(|_| play(nodes / 10)));
    small.sort_by_key(Figures::total);
    small[SMALL_REPEATS / 2].print();
    let large = play(nodes);
    large.print();
    figures::compare(&small, &large);
}

/// What comes at random, whatever the engine decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Chance {
    Arrival,
    /// Somebody asks why a workload waits.
    Question,
    LabelEdit,
    Outage(Outage),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outage {
    Cordon,
    FailedCard,
    NodeGone,
}

/// What happens to a run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    PodsRun,
    Saves,
    SavesOnRequest,
    PodsGone,
    Ends,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Chance(Chance),
    Recovery(Outage, usize),
    Run {
        job: usize,
        generation: u32,
        stage: Stage,
    },
    Scrape,
}

struct Driver {
    engine: Engine,
    nodes: usize,
    /// Its random numbers go only to what comes by chance, so every engine meets the same.
    dealer: Dealer,
    /// For how long pods take.
    delays: ChaCha8Rng,
    now: Time,
    agenda: BinaryHeap<Reverse<(Time, Happening)>>,
    /// When to plan if nothing happens first, and why.
    next_plan: Option<(Time, Trigger)>,
    plans_in_a_row: u32,
    outages: BTreeMap<usize, Outage>,
    /// The value of the label that edits change, by node.
    label_edits: BTreeMap<usize, u32>,
    figures: Figures,
}

impl Driver {
    fn play(nodes: usize, options: &Options) -> Figures {
        let (length, seed) = (Span::minutes(options.minutes.into()), options.seed);
        let mut driver = Self {
            engine: Engine::default(),
            nodes,
            dealer: Dealer::new(nodes, options.organisation, ChaCha8Rng::seed_from_u64(seed)),
            delays: ChaCha8Rng::seed_from_u64(!seed),
            now: NOW,
            agenda: BinaryHeap::new(),
            next_plan: None,
            plans_in_a_row: 0,
            outages: BTreeMap::new(),
            label_edits: BTreeMap::new(),
            figures: Figures::new(nodes, length),
        };
        driver.load();
        driver.settle();
        driver.figures.end_first_plans();
        driver.play_until(NOW + length);
        driver.figures.finish()
    }

    fn load(&mut self) {
        let mut loading = Duration::ZERO;
        for fact in self.dealer.facts() {
            loading += timed(|| self.engine.observe(NOW, fact)).1;
        }
        loading += self.apply(self.dealer.empty_cluster());
        for node in 0..self.nodes {
            for gpus in LAYOUTS[node % LAYOUTS.len()] {
                let age = Span::secs(self.dealer.random.random_range(600..50_000));
                let mut spec = self.dealer.deal(1, gpus, NOW - age);
                let job = number_of(&spec.id);
                if let Some(interval) = self.dealer.jobs[job].saves_every {
                    let unsaved = Span(age.0 % interval.0);
                    spec.declared.last_checkpoint = Some(NOW - unsaved);
                    self.schedule(interval - unsaved, job, Stage::Saves);
                }
                self.schedule(self.dealer.jobs[job].runtime, job, Stage::Ends);
                loading += self.apply(running(spec, &[node], NOW - age));
            }
        }
        for _ in 0..WAITERS_PER_NODE * self.nodes {
            let waited = Span::secs(self.dealer.random.random_range(0..600));
            let waiter = self.dealer.waiter(NOW - waited);
            loading += self.apply([Event::Workload(waiter)]);
        }
        self.figures.loading = loading;
    }

    /// Plans until there is nothing left to do. Here pods start, save and stop in no time.
    fn settle(&mut self) {
        loop {
            let (plan, took) = self.plan();
            self.figures.first_plans += took;
            self.figures.first_plan_count += 1;
            for action in &plan.actions {
                if let Some((job, stage)) = self.begin(action) {
                    let took = self.reach(job, stage).map(|(_, took)| took);
                    self.figures.first_plans += took.unwrap_or_default();
                }
            }
            match goes_on_at(&plan, self.now) {
                Some(next) => self.now = next,
                None if plan.actions.is_empty() => return self.ask_for_reasons(&plan),
                None => {}
            }
        }
    }

    fn play_until(&mut self, end: Time) {
        for (chance, _) in RATES {
            self.expect(chance);
        }
        self.after(SCRAPE_INTERVAL, Happening::Scrape);
        while let Some(&Reverse((at, happening))) = self.agenda.peek() {
            let asked = self.next_plan.filter(|(next, _)| *next < at);
            self.now = self.now.max(asked.map_or(at, |(next, _)| next));
            if self.now > end {
                return;
            }
            if let Some((_, trigger)) = asked {
                self.decide(trigger, Duration::ZERO);
                continue;
            }
            self.agenda.pop();
            if let Some((trigger, applying)) = self.happen(happening) {
                self.decide(trigger, applying);
            }
        }
    }

    /// One pass of the runtime's loop, after events that took `applying` to apply.
    fn decide(&mut self, trigger: Trigger, applying: Duration) {
        let (plan, planning) = self.plan();
        self.figures.decided(trigger, applying + planning);
        self.ask_for_reasons(&plan);
        for action in &plan.actions {
            if let Some((job, stage)) = self.begin(action) {
                let delay = Span(self.delays.random_range(2_000..30_000));
                self.schedule(delay, job, stage);
            }
        }
    }

    fn plan(&mut self) -> (Plan, Duration) {
        let (plan, took) = timed(|| self.engine.plan(self.now));
        self.figures.longest_plan = self.figures.longest_plan.max(took);
        for entry in &plan.timeline {
            if let Step::Decided(decision) = &entry.step {
                self.figures.counts.preemptions += 1;
                self.figures.counts.victims += decision.victims.len();
            }
        }
        match goes_on_at(&plan, self.now) {
            Some(_) => self.plans_in_a_row += 1,
            None => self.plans_in_a_row = 0,
        }
        assert!(
            self.plans_in_a_row < MOST_PLANS_IN_A_ROW,
            "the engine does not settle"
        );
        (plan, took)
    }

    /// Also notes when to plan next, which depends on whether reasons are still owed.
    fn ask_for_reasons(&mut self, plan: &Plan) {
        let ((reasons, owed), took) = timed(|| {
            let reasons = self.engine.new_reasons(self.now);
            (reasons, self.engine.owes_reasons())
        });
        self.figures.read(Reader::NewReasons, took);
        self.figures.counts.reasons += reasons.len();
        self.next_plan = match goes_on_at(plan, self.now) {
            Some(next) => Some((next, Trigger::PlanGoesOn)),
            None => plan.next.map(|next| (next, Trigger::Deadline)),
        };
        let soon = self.now + REASONS_INTERVAL;
        if owed && self.next_plan.is_none_or(|(next, _)| soon < next) {
            self.next_plan = Some((soon, Trigger::ReasonsOwed));
        }
    }

    /// Returns the stage that the action leads to.
    fn begin(&mut self, action: &Action) -> Option<(usize, Stage)> {
        let job = number_of(action.workload());
        let stage = match action {
            Action::Start { .. } => {
                self.figures.counts.starts += 1;
                self.dealer.jobs[job].generation += 1;
                Stage::PodsRun
            }
            Action::Stop { .. } => {
                self.figures.counts.stops += 1;
                self.dealer.jobs[job].generation += 1;
                Stage::PodsGone
            }
            Action::AskToSave { .. } => Stage::SavesOnRequest,
            // A save that has begun runs to its end.
            Action::Spare { .. } => return None,
            Action::Grow { workload, .. } => panic!("{workload} started whole, so it cannot grow"),
        };
        Some((job, stage))
    }

    /// Returns the kind of event that the engine was told of, if any, and how long that took.
    fn happen(&mut self, happening: Happening) -> Option<(Trigger, Duration)> {
        match happening {
            Happening::Chance(chance) => {
                self.expect(chance);
                self.chance(chance)
            }
            Happening::Recovery(outage, node) => {
                self.outages.remove(&node);
                let (trigger, event) = match outage {
                    Outage::Cordon => (Trigger::Uncordon, self.describe(node)),
                    Outage::FailedCard => (Trigger::CardMended, health(node, Vec::new())),
                    Outage::NodeGone => (Trigger::NodeBack, self.describe(node)),
                };
                Some((trigger, self.apply([event])))
            }
            Happening::Run {
                job,
                generation,
                stage,
            } => {
                if generation != self.dealer.jobs[job].generation {
                    return None;
                }
                self.reach(job, stage)
            }
            Happening::Scrape => {
                self.after(SCRAPE_INTERVAL, Happening::Scrape);
                self.scrape();
                None
            }
        }
    }

    /// Reads what the runtime reads for `/metrics`, which locks the engine once for each part.
    fn scrape(&mut self) {
        let (engine, now) = (&self.engine, self.now);
        let waiters = || engine.waiters_by_reason();
        for (reader, took) in [
            (Reader::Capacity, timed(|| engine.capacity_v2(now, 1)).1),
            (Reader::ClosedGpus, timed(|| engine.closed_gpus(now)).1),
            (Reader::Reservations, timed(|| engine.reservations(now)).1),
            (
                Reader::Projects,
                timed(|| engine.accounts(AccountKind::Project, now)).1,
            ),
            (Reader::Waiters, timed(waiters).1),
        ] {
            self.figures.read(reader, took);
        }
    }

    fn chance(&mut self, chance: Chance) -> Option<(Trigger, Duration)> {
        let (trigger, events) = match chance {
            Chance::Arrival => {
                let arrival = self.dealer.arrival(self.now);
                (Trigger::Arrival, vec![Event::Workload(arrival)])
            }
            Chance::Question => {
                let id = &self.dealer.jobs.choose(&mut self.dealer.random)?.id;
                let (_, took) = timed(|| self.engine.explain_v2(id, self.now));
                self.figures.read(Reader::Explain, took);
                return None;
            }
            Chance::LabelEdit => {
                let node = self.node_in_service()?;
                *self.label_edits.entry(node).or_default() += 1;
                (Trigger::LabelEdit, vec![self.describe(node)])
            }
            Chance::Outage(outage) => {
                let node = self.node_in_service()?;
                let length = Span::secs(self.dealer.random.random_range(120..900));
                self.after(length, Happening::Recovery(outage, node));
                self.outages.insert(node, outage);
                self.outage(outage, node)
            }
        };
        Some((trigger, self.apply(events)))
    }

    fn outage(&self, outage: Outage, node: usize) -> (Trigger, Vec<Event>) {
        match outage {
            Outage::Cordon => (Trigger::Cordon, vec![self.describe(node)]),
            Outage::FailedCard => {
                let card = BadCard {
                    id: "0".into(),
                    failed: true,
                    why: "XID 79".into(),
                    holder: self.holders(node).next(),
                };
                (Trigger::CardFailed, vec![health(node, vec![card])])
            }
            Outage::NodeGone => {
                let mut events = vec![Event::NodeGone(node_name(node))];
                events.extend(self.holders(node).map(|workload| Event::Withdraw {
                    workload,
                    node: Some(node_name(node)),
                    why: "its node is gone".into(),
                }));
                (Trigger::NodeGone, events)
            }
        }
    }

    fn reach(&mut self, job: usize, stage: Stage) -> Option<(Trigger, Duration)> {
        let id = self.dealer.jobs[job].id.clone();
        let (trigger, event) = match stage {
            Stage::PodsRun => {
                let mut pods = Vec::new();
                for slot in &self.engine.standing(&id)?.run.as_ref()?.slots {
                    pods.extend((0..slot.pods).map(|_| running_pod(slot.node.clone(), self.now)));
                }
                self.schedule(self.dealer.jobs[job].runtime, job, Stage::Ends);
                self.schedule_save(job);
                let presence = Presence { pods, active: true };
                (Trigger::PodsRun, Event::Presence(id, presence))
            }
            Stage::Saves => {
                self.schedule_save(job);
                return Some((Trigger::Checkpoint, self.report_checkpoint(&id)));
            }
            Stage::SavesOnRequest => {
                return Some((Trigger::Checkpoint, self.report_checkpoint(&id)));
            }
            Stage::PodsGone => (Trigger::PodsGone, Event::Presence(id, Presence::default())),
            Stage::Ends => {
                self.dealer.jobs[job].generation += 1;
                (Trigger::End, Event::Finished(id, self.now))
            }
        };
        Some((trigger, self.apply([event])))
    }

    fn report_checkpoint(&mut self, id: &WorkloadId) -> Duration {
        let checkpoint = Checkpoint {
            at: self.now,
            step: (self.now - NOW).0 as u64,
            contents: Vec::new(),
            finished: true,
        };
        let (result, took) = timed(|| self.engine.report_checkpoint(self.now, id, checkpoint));
        if let Err(refusal) = result {
            panic!("the checkpoint of {id} was refused: {refusal}");
        }
        took
    }

    fn apply(&mut self, events: impl IntoIterator<Item = Event>) -> Duration {
        let mut took = Duration::ZERO;
        for event in events {
            took += timed(|| self.engine.apply(self.now, event)).1;
        }
        took
    }

    /// A node at random, unless that one has an outage.
    fn node_in_service(&mut self) -> Option<usize> {
        let node = self.dealer.random.random_range(0..self.nodes);
        if self.outages.contains_key(&node) {
            return None;
        }
        Some(node)
    }

    fn describe(&self, index: usize) -> Event {
        let mut node = self.dealer.healthy_node(index);
        if let Some(edits) = self.label_edits.get(&index) {
            node.labels.insert("firmware".into(), edits.to_string());
        }
        if self.outages.get(&index) == Some(&Outage::Cordon) {
            node.taints.push(Taint {
                key: "node.kubernetes.io/unschedulable".into(),
                value: String::new(),
                effect: TaintEffect::NoSchedule,
            });
        }
        Event::Node(node)
    }

    fn holders(&self, node: usize) -> impl Iterator<Item = WorkloadId> {
        let name = node_name(node);
        let is_there = move |id: &&WorkloadId| {
            let run = self.engine.standing(id).and_then(|one| one.run.as_ref());
            run.is_some_and(|run| run.slots.iter().any(|slot| slot.node == name))
        };
        let ids = self.dealer.jobs.iter().map(|job| &job.id);
        ids.filter(is_there).cloned()
    }

    /// Puts the next of its kind on the agenda.
    fn expect(&mut self, chance: Chance) {
        let (_, rate) = RATES
            .into_iter()
            .find(|(one, _)| *one == chance)
            .expect("each chance has a rate");
        let mean = Span(Span::hours(1).0 * 1000 / (rate * self.nodes as i64));
        let delay = exponential(&mut self.dealer.random, mean);
        self.after(delay, Happening::Chance(chance));
    }

    fn schedule_save(&mut self, job: usize) {
        if let Some(interval) = self.dealer.jobs[job].saves_every {
            self.schedule(interval, job, Stage::Saves);
        }
    }

    fn schedule(&mut self, delay: Span, job: usize, stage: Stage) {
        let generation = self.dealer.jobs[job].generation;
        let happening = Happening::Run {
            job,
            generation,
            stage,
        };
        self.after(delay, happening);
    }

    fn after(&mut self, delay: Span, happening: Happening) {
        self.agenda.push(Reverse((self.now + delay, happening)));
    }
}

fn health(node: usize, bad: Vec<BadCard>) -> Event {
    Event::Health {
        node: node_name(node),
        bad,
    }
}
