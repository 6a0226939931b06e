//! What the scale benchmark's cluster holds.
//!
//! For each node of 8 GPUs there are five running workloads and ten waiting ones, and for ten nodes
//! a project. Quotas add up to the cluster, and workloads are dealt to projects at random, so about
//! half of the projects borrow.

use cede_engine::{
    CPU, Event, Fact, MEMORY, Node, Resources, Settings, Span, Time, Workload, WorkloadId,
};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::organisation::Organisation;
use crate::{GPUS_PER_NODE, gpus, node_name, project, workload};

pub const WAITERS_PER_NODE: usize = 10;
/// The GPUs of each holder of a node. Nodes take the layouts in turn.
pub const LAYOUTS: [[u64; 5]; 2] = [[4, 1, 1, 1, 1], [2, 2, 2, 1, 1]];
/// The waiters' pods, and the GPUs in each.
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
const NODES_PER_PROJECT: usize = 10;
const QUOTA: u64 = NODES_PER_PROJECT as u64 * GPUS_PER_NODE;
const MEAN_RUN: Span = Span::hours(4);
/// Projects with quota and no work at first, whose arrivals therefore reclaim.
const SPARE_PROJECTS_PER_THOUSAND_NODES: usize = 2;
const SHARE_OF_ARRIVALS_IN_SPARE_PROJECTS: f64 = 0.05;
/// A single setting would make the victims of the larger cluster queue ten times as long to save.
const SAVES_PER_THOUSAND_NODES: usize = 8;

/// What the engine is not told about a workload.
pub struct Job {
    pub id: WorkloadId,
    /// How long it runs before it ends, if nothing stops it.
    pub runtime: Span,
    pub saves_every: Option<Span>,
    /// Rises at each start, stop and end, which voids whatever the last run had on the agenda.
    pub generation: u32,
}

/// Makes workloads, and numbers them from 0.
pub struct Dealer {
    pub random: ChaCha8Rng,
    pub jobs: Vec<Job>,
    nodes: usize,
    organisation: Organisation,
}

impl Dealer {
    pub fn new(nodes: usize, organisation: Organisation, random: ChaCha8Rng) -> Self {
        Self {
            random,
            jobs: Vec::new(),
            nodes,
            organisation,
        }
    }

    fn projects(&self) -> usize {
        self.nodes.div_ceil(NODES_PER_PROJECT)
    }

    fn spare_projects(&self) -> usize {
        (self.nodes * SPARE_PROJECTS_PER_THOUSAND_NODES).div_ceil(1000)
    }

    /// The tenants, and the quotas by model.
    pub fn facts(&self) -> Vec<Fact> {
        self.organisation
            .facts(self.projects() + self.spare_projects(), QUOTA)
    }

    /// The settings, nodes and projects.
    pub fn empty_cluster(&self) -> Vec<Event> {
        let settings = Event::Settings(Settings {
            concurrent_saves: (self.nodes * SAVES_PER_THOUSAND_NODES).div_ceil(1000) as u32,
            ..Settings::default()
        });

        let nodes = (0..self.nodes).map(|index| Event::Node(self.healthy_node(index)));
        let projects = (0..self.projects() + self.spare_projects())
            .map(move |index| project(&format!("p{index}"), QUOTA));
        std::iter::once(settings)
            .chain(nodes)
            .chain(projects)
            .collect()
    }

    pub fn healthy_node(&self, index: usize) -> Node {
        Node {
            name: node_name(index),
            labels: [
                ("kubernetes.io/hostname".into(), node_name(index)),
                ("rack".into(), format!("r{}", index / 16)),
            ]
            .into(),
            allocatable: resources(GPUS_PER_NODE, 16),
            gpu_model: self.organisation.model_of_node(index),
            ..Node::default()
        }
    }

    pub fn deal(&mut self, pods: u32, gpus_each: u64, submitted: Time) -> Workload {
        let number = self.jobs.len();
        let project = format!("p{}", self.random.random_range(0..self.projects()));
        let class = ["low", "low", "medium", "medium", "high"][self.random.random_range(0..5)];
        let requests = resources(gpus_each, [4, 8, 12][self.random.random_range(0..3)]);
        let mut spec = workload(&project, &format!("w{number}"), class, pods, requests);
        spec.submitted = submitted;
        spec.sequence = number as u64;
        let mut saves_every = None;
        if self.random.random_bool(0.7) {
            saves_every = Some(Span::minutes(self.random.random_range(30..=120)));
            if self.random.random_bool(0.5) {
                spec.declared.checkpoint_time = Some(Span::secs(30));
            }
        }
        self.jobs.push(Job {
            id: spec.id.clone(),
            runtime: exponential(&mut self.random, MEAN_RUN),
            saves_every,
            generation: 0,
        });
        spec
    }

    pub fn waiter(&mut self, submitted: Time) -> Workload {
        let (pods, gpus_each) = SHAPES[self.random.random_range(0..SHAPES.len())];
        let mut spec = self.deal(pods, gpus_each, submitted);
        spec.declared.gpu_models = self.organisation.models_of_waiter(number_of(&spec.id));
        spec
    }

    pub fn arrival(&mut self, now: Time) -> Workload {
        let mut spec = self.waiter(now);
        if self.random.random_bool(SHARE_OF_ARRIVALS_IN_SPARE_PROJECTS) {
            let spare = self.random.random_range(0..self.spare_projects());
            spec.project = format!("p{}", self.projects() + spare);
        }
        spec
    }
}

/// The index in [`Dealer::jobs`].
pub fn number_of(id: &WorkloadId) -> usize {
    let number = id.as_str().rsplit_once("/w");
    number
        .and_then(|(_, number)| number.parse().ok())
        .expect("the dealer named every workload")
}

/// The time between two events that come at random, `mean` apart on average.
pub fn exponential(random: &mut ChaCha8Rng, mean: Span) -> Span {
    let factor = -(1.0 - random.random::<f64>()).ln();
    Span((mean.0 as f64 * factor) as i64 + 1)
}

/// Each core comes with 8 GiB.
fn resources(count: u64, cores_per_gpu: u64) -> Resources {
    let cores = count * cores_per_gpu;
    let mut resources = gpus(count);
    resources.extend([(CPU.into(), cores * 1000), (MEMORY.into(), cores << 33)]);
    resources
}
