//! Compares the engine's victims with the known optimum of each case in `DIR/victims.jsonl`.

use std::path::Path;
use std::time::{Duration, Instant};

use cede_engine::{Effort, Engine, Event, Span, Step, Workload};
use serde::Deserialize;

use crate::{GPUS_PER_NODE, NOW, gpus, node, project, running, workload};

#[derive(Deserialize)]
struct Case {
    nodes: usize,
    running: Vec<Running>,
    arrival: Arrival,
    least_gpu_seconds: u64,
}

#[derive(Deserialize)]
struct Running {
    name: String,
    nodes: Vec<usize>,
    gpus_per_pod: u64,
    age: i64,
    checkpoint_age: Option<i64>,
    restore_time: i64,
}

#[derive(Deserialize)]
struct Arrival {
    pods: u32,
    gpus_per_pod: u64,
}

pub fn run() {
    let Some(data) = std::env::var_os("CEDE_BENCH_DATA") else {
        return println!("victims: skipped, since there is no --data");
    };
    let file = std::fs::read_to_string(Path::new(&data).join("victims.jsonl"))
        .expect("--data holds victims.jsonl");
    let (mut optimal, mut slowest) = (0, Duration::ZERO);
    for (line, number) in file.lines().zip(1..) {
        let case: Case = serde_json::from_str(line)
            .unwrap_or_else(|fault| panic!("victims.jsonl, line {number}: {fault}"));
        let began = Instant::now();
        let cost = chosen_cost(&case);
        slowest = slowest.max(began.elapsed());
        if cost == Some(case.least_gpu_seconds) {
            optimal += 1;
        } else {
            println!(
                "line {number}: {cost:?} GPU-seconds, where the least is {}",
                case.least_gpu_seconds
            );
        }
    }
    println!(
        "victims: the optimum in {optimal} of {} cases; the slowest took {slowest:.1?}",
        file.lines().count()
    );
    assert_eq!(optimal, file.lines().count());
}

/// Worked out from the case, not from the engine's own prediction.
fn chosen_cost(case: &Case) -> Option<u64> {
    let mut events = Vec::from_iter((0..case.nodes).map(|index| node(index, gpus(GPUS_PER_NODE))));
    events.push(project("team", case.nodes as u64 * GPUS_PER_NODE));
    for job in &case.running {
        let mut spec = workload(
            "team",
            &job.name,
            "low",
            job.nodes.len() as u32,
            gpus(job.gpus_per_pod),
        );
        spec.declared.last_checkpoint = job.checkpoint_age.map(|age| NOW - Span::secs(age));
        spec.declared.restore_time = Some(Span::secs(job.restore_time));
        events.extend(running(spec, &job.nodes, NOW - Span::secs(job.age)));
    }
    let arrival = workload(
        "team",
        "arrival",
        "high",
        case.arrival.pods,
        gpus(case.arrival.gpus_per_pod),
    );
    events.push(Event::Workload(Workload {
        submitted: NOW - Span::hours(1),
        ..arrival
    }));
    // The optimum is of victims alone, which moves can undercut.
    let (mut engine, mut effort) = (Engine::default(), Effort::default());
    effort.moves_every = None;
    engine.set_effort(effort);
    events
        .into_iter()
        .for_each(|event| engine.apply(NOW, event));
    let victims = engine
        .plan(NOW)
        .timeline
        .into_iter()
        .find_map(|entry| match entry.step {
            Step::Decided(decision) => Some(decision.victims),
            _ => None,
        })?;
    let stopped = case.running.iter().filter(|job| {
        victims
            .iter()
            .any(|victim| victim.workload.as_str() == format!("team/job/{}", job.name))
    });
    Some(
        stopped
            .map(|job| {
                job.nodes.len() as u64
                    * job.gpus_per_pod
                    * (job.checkpoint_age.unwrap_or(job.age) + job.restore_time) as u64
            })
            .sum(),
    )
}
