//! The engine alone: `cargo xtask bench engine [--data DIR] [-- victims | scale | gang]`.

mod cluster;
mod figures;
mod gang;
mod organisation;
mod scale;
mod victims;

use std::time::{Duration, Instant};

use cede_engine::{
    ANY_GPU, Declarations, Dimension, Event, Node, Plan, Pod, PodSet, PodShape, PodState, Presence,
    Project, Resources, Span, Time, Workload, WorkloadId,
};
use clap::{Parser, ValueEnum};

const GPUS_PER_NODE: u64 = 8;
const NOW: Time = Time::from_secs(1_800_000_000);

#[derive(Parser)]
struct Arguments {
    /// All of them, unless some are named
    cases: Vec<Case>,
    #[command(flatten)]
    scale: scale::Options,
    /// Cargo passes this to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// The chosen victims against the known optimum
    Victims,
    /// An hour of a full cluster, at two sizes
    Scale,
    /// Victims for a gang of 500 pods, with and without anti-affinity
    Gang,
}

fn main() {
    let Arguments { cases, scale, .. } = Arguments::parse();
    let wanted = |case| cases.is_empty() || cases.contains(&case);
    // First, since it reads the peak memory of the process.
    if wanted(Case::Scale) {
        scale::run(&scale);
    }
    if wanted(Case::Victims) {
        victims::run();
    }
    if wanted(Case::Gang) {
        gang::run();
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    let result = std::hint::black_box(work());
    (result, began.elapsed())
}

/// When to plan again, if the plan made at `now` asks to go on at once.
fn goes_on_at(plan: &Plan, now: Time) -> Option<Time> {
    let next = plan.next.filter(|next| *next <= now + Span(1))?;
    Some(next.max(now))
}

fn gpus(count: u64) -> Resources {
    Resources::from([(ANY_GPU.to_owned(), count)])
}

fn node_name(index: usize) -> String {
    format!("node-{index:05}")
}

fn node(index: usize, allocatable: Resources) -> Event {
    Event::Node(Node {
        name: node_name(index),
        allocatable,
        ..Node::default()
    })
}

fn project(name: &str, quota: u64) -> Event {
    Event::Project(Project {
        name: name.into(),
        quota: [(Dimension::Gpus, quota)].into(),
        ..Project::default()
    })
}

fn workload(project: &str, name: &str, class: &str, pods: u32, requests: Resources) -> Workload {
    Workload {
        id: WorkloadId::new(project, "job", name),
        project: project.into(),
        submitted: NOW,
        pod_sets: vec![PodSet {
            count: pods,
            shape: PodShape {
                requests,
                ..PodShape::default()
            },
            ..PodSet::default()
        }],
        declared: Declarations {
            class: Some(class.into()),
            ..Declarations::default()
        },
        ..Workload::default()
    }
}

fn running_pod(node: String, since: Time) -> Pod {
    Pod {
        set: 0,
        node,
        state: PodState::Running,
        since,
    }
}

/// The events that tell of a workload with one pod on each of these nodes.
fn running(workload: Workload, nodes: &[usize], since: Time) -> [Event; 2] {
    let pods = nodes
        .iter()
        .map(|node| running_pod(node_name(*node), since))
        .collect();
    let presence = Event::Presence(workload.id.clone(), Presence { pods, active: true });
    [
        Event::Workload(Workload {
            submitted: since,
            ..workload
        }),
        presence,
    ]
}
