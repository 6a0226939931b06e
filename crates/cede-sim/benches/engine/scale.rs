//! A full cluster with a long queue: the plan from cold, then arrivals, at two sizes in turn.
//!
//! For each node of 8 GPUs there are five running workloads and ten waiting ones, and for ten nodes
//! a project. Quotas add up to the cluster, and work is dealt to projects at random, so about half
//! of them borrow.

use std::time::{Duration, Instant};

use cede_engine::{
    Action, CPU, Engine, Event, MEMORY, Presence, Resources, Span, Step, Time, Workload,
};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::{GPUS_PER_NODE, NOW, gpus, node, project, running, start_pods, workload};

const SIZES: [usize; 2] = [1_000, 10_000];
const REPEATS: u64 = 3;
const ARRIVALS: usize = 300;
/// A project with quota to spare. Every other arrival is its own, and has used up its patience.
const OWNER: &str = "owner";
const LAYOUTS: [[u64; 5]; 2] = [[4, 1, 1, 1, 1], [2, 2, 2, 1, 1]];
/// Pods, and GPUs in each.
const SHAPES: [(u32, u64); 10] = [
    (1, 1),
    (1, 1),
    (1, 1),
    (1, 1),
    (1, 2),
    (1, 2),
    (1, 4),
    (1, 8),
    (2, 8),
    (4, 4),
];

struct Dealer {
    random: ChaCha8Rng,
    projects: usize,
    dealt: u64,
}

fn resources(count: u64, cores_each: u64) -> Resources {
    gpus(count)
        .into_iter()
        .chain([
            (CPU.into(), count * cores_each * 1000),
            (MEMORY.into(), (count * cores_each) << 33),
        ])
        .collect()
}

impl Dealer {
    fn deal(&mut self, pods: u32, each: u64) -> Workload {
        self.dealt += 1;
        let project = format!("p{}", self.random.random_range(0..self.projects));
        let class = ["low", "low", "medium", "medium", "high"]
            .choose(&mut self.random)
            .unwrap();
        let requests = resources(each, *[4, 8, 12].choose(&mut self.random).unwrap());
        let mut spec = workload(&project, &format!("w{}", self.dealt), class, pods, requests);
        spec.declared.last_checkpoint = self
            .random
            .random_bool(0.7)
            .then(|| NOW - Span::secs(self.random.random_range(0..7200)));
        Workload {
            sequence: self.dealt,
            ..spec
        }
    }

    fn waiter(&mut self, submitted: Time) -> Workload {
        let (pods, each) = *SHAPES.choose(&mut self.random).unwrap();
        Workload {
            submitted,
            ..self.deal(pods, each)
        }
    }

    fn fill(&mut self, engine: &mut Engine, nodes: usize) {
        for index in 0..nodes {
            for each in LAYOUTS[index % 2] {
                let since = NOW - Span::secs(self.random.random_range(600..200_000));
                running(self.deal(1, each), &[index], since)
                    .into_iter()
                    .for_each(|event| engine.apply(NOW, event));
            }
        }
        for _ in 0..10 * nodes {
            let submitted = NOW - Span::secs(self.random.random_range(0..600));
            engine.apply(NOW, Event::Workload(self.waiter(submitted)));
        }
    }
}

fn empty_cluster(nodes: usize) -> Engine {
    let mut engine = Engine::default();
    (0..nodes).for_each(|index| engine.apply(NOW, node(index, resources(GPUS_PER_NODE, 16))));
    (0..nodes / 10)
        .for_each(|index| engine.apply(NOW, project(&format!("p{index}"), 10 * GPUS_PER_NODE)));
    engine.apply(NOW, project(OWNER, 10 * ARRIVALS as u64));
    engine
}

/// A new engine that is told what a driver would tell it after a restart.
fn restarted(old: &Engine, nodes: usize) -> Engine {
    let mut engine = empty_cluster(nodes);
    for view in old.views(NOW) {
        let (id, standing) = (view.workload.clone(), old.standing(&view.workload).unwrap());
        engine.apply(NOW, Event::Workload(old.workload(&id).unwrap().clone()));
        engine.apply(NOW, Event::Restore(id.clone(), standing.clone()));
        if let Some(run) = &standing.run {
            start_pods(&mut engine, id, &run.slots, run.started.unwrap_or(NOW));
        }
    }
    engine
}

/// Plans once. Returns how long that took, how many preemptions it decided, and whether it ordered
/// anything. Pods then start and stop at once.
fn step(engine: &mut Engine, now: Time) -> (Duration, usize, bool) {
    let began = Instant::now();
    let plan = engine.plan(now);
    let (took, acted) = (began.elapsed(), !plan.actions.is_empty());
    for action in plan.actions {
        match action {
            Action::Start {
                workload, slots, ..
            } => start_pods(engine, workload, &slots, now),
            Action::Stop { workload, .. } => {
                engine.apply(now, Event::Presence(workload, Presence::default()))
            }
            _ => {}
        }
    }
    (
        took,
        plan.timeline
            .iter()
            .filter(|entry| matches!(entry.step, Step::Decided(_)))
            .count(),
        acted,
    )
}

/// Returns the times of the first plan, of the plan after a restart, and of the arrivals' p99.
fn measure(nodes: usize, seed: u64) -> [Duration; 3] {
    let mut dealer = Dealer {
        random: ChaCha8Rng::seed_from_u64(seed),
        projects: nodes / 10,
        dealt: 0,
    };
    let (began, mut engine) = (Instant::now(), empty_cluster(nodes));
    dealer.fill(&mut engine, nodes);
    let loading = began.elapsed();
    let (cold, decided, _) = step(&mut engine, NOW);
    while step(&mut engine, NOW).2 {}

    let (mut times, mut preempting) = (Vec::new(), 0);
    for arrival in 1..=ARRIVALS {
        let now = NOW + Span(arrival as i64);
        let mut waiter = dealer.waiter(now);
        if arrival % 2 == 0 {
            (waiter.project, waiter.submitted) = (OWNER.into(), now - Span::hours(1));
        }
        let began = Instant::now();
        engine.apply(now, Event::Workload(waiter));
        let applying = began.elapsed();
        let (took, decided, _) = step(&mut engine, now);
        times.push(applying + took);
        preempting += usize::from(decided > 0);
        while step(&mut engine, now).2 {}
    }
    times.sort();
    let [median, p99] = [50, 99].map(|percent| times[(ARRIVALS * percent).div_ceil(100) - 1]);
    // Before there is a second engine.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .filter(|_| seed == 0)
    {
        println!("scale: peak memory at {nodes} nodes: {}", peak.trim());
    }
    let (restart, ..) = step(&mut restarted(&engine, nodes), NOW + Span::secs(1));
    println!(
        "{nodes} nodes: loaded in {loading:.2?}; first plan {cold:.2?} with {decided} preemptions; after a restart {restart:.2?}; arrivals ({preempting} preempt): median {median:.2?}, p99 {p99:.2?}"
    );
    [cold, restart, p99]
}

pub fn run() {
    let runs: Vec<_> = (0..REPEATS)
        .map(|seed| SIZES.map(|nodes| measure(nodes, seed)))
        .collect();
    for (figure, name) in ["first plan", "plan after a restart", "arrival at p99"]
        .into_iter()
        .enumerate()
    {
        let [small, large] = [0, 1].map(|size| {
            let mut times = Vec::from_iter(runs.iter().map(|run| run[size][figure]));
            times.sort();
            times[times.len() / 2]
        });
        println!(
            "scale: {name}: {large:.2?}, which is {:.1} times that at a tenth of the size",
            large.div_duration_f64(small)
        );
    }
}
