//! The engine alone: `cargo xtask bench engine [--data DIR] [-- victims | scale]`.

mod scale;
mod victims;

use cede_engine::{
    ANY_GPU, Declarations, Dimension, Engine, Event, Node, Pod, PodSet, PodShape, PodState,
    Presence, Project, Resources, Slot, Time, Workload, WorkloadId,
};

const GPUS_PER_NODE: u64 = 8;
const NOW: Time = Time::from_secs(1_800_000_000);

fn main() {
    let names: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let wanted = |name: &str| names.is_empty() || names.iter().any(|one| one == name);
    if wanted("victims") {
        victims::run();
    }
    if wanted("scale") {
        scale::run();
    }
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

fn start_pods(engine: &mut Engine, id: WorkloadId, slots: &[Slot], now: Time) {
    let pods = slots
        .iter()
        .flat_map(|slot| (0..slot.pods).map(|_| running_pod(slot.node.clone(), now)));
    engine.apply(
        now,
        Event::Presence(
            id,
            Presence {
                pods: pods.collect(),
                active: true,
            },
        ),
    );
}
