//! The engine's victims cost exactly what an integer program, or trying every set, finds.

use std::ops::RangeInclusive;

use good_lp::{
    Expression, ProblemVariables, Solution, SolverModel, Variable, constraint, microlp, variable,
};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{on_all_cores, played, seeds};
use crate::rig::Mode;
use crate::script::decisions;

/// GPUs, CPUs and GiB of memory.
type Amounts = [u32; 3];
const NODE: Amounts = [8, 32, 128];

/// Projects and classes, in the order in which they open for the arrival, which is `high` and inside the quota of project
/// `own`.
const LEVELS: [(&str, &str); 4] = [
    ("borrower", "low"),
    ("borrower", "high"),
    ("own", "low"),
    ("own", "medium"),
];

struct Running {
    /// An index into [`LEVELS`], or beyond it for work inside another project's quota.
    level: usize,
    pod: Amounts,
    nodes: Vec<usize>,
    unsaved_seconds: u32,
}

impl Running {
    fn cost(&self) -> u32 {
        self.pod[0] * self.nodes.len() as u32 * (self.unsaved_seconds + 60)
    }

    fn on(&self, node: usize, resource: usize) -> u32 {
        self.pod[resource] * self.nodes.iter().filter(|its| **its == node).count() as u32
    }
}

struct Case {
    nodes: usize,
    running: Vec<Running>,
    pod: Amounts,
    pods: u32,
    in_one_rack: bool,
    /// How many different Jobs wait beside the arrival and never fit.
    crowd: u32,
}

fn pod(rng: &mut ChaCha8Rng, gpus: &[u32]) -> Amounts {
    [gpus, &[1, 2, 4, 12], &[4, 8, 16, 48]].map(|choices| *choices.choose(rng).unwrap())
}

fn levels(rng: &mut ChaCha8Rng) -> [usize; 3] {
    let mut any = || rng.random_range(0..=LEVELS.len());
    [0, any(), any()]
}

impl Case {
    fn small(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let nodes = rng.random_range(2..=6);
        let levels = levels(rng);
        let (pod_wanted, pods) = (pod(rng, &[2, 4, 8]), rng.random_range(1..=3));
        let mut case = Self {
            nodes,
            running: Vec::new(),
            pod: pod_wanted,
            pods,
            in_one_rack: rng.random_ratio(1, 3),
            crowd: 0,
        };
        for _ in 0..nodes * 12 {
            let pods = *[1, 1, 1, 2, 3].choose(rng).unwrap();
            case.run_if_it_fits(Running {
                level: *levels.choose(rng).unwrap(),
                pod: pod(rng, &[1, 1, 2, 2, 4, 8]),
                nodes: (0..pods).map(|_| rng.random_range(0..nodes)).collect(),
                unsaved_seconds: rng.random_range(0..20_000),
            });
        }
        case
    }

    /// Each node is filled in turn, and some of its work has a second pod on the next node.
    fn large(seed: u64, nodes: RangeInclusive<usize>, pods: RangeInclusive<u32>) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (nodes, levels) = (rng.random_range(nodes), levels(rng));
        let mut case = Self {
            nodes,
            running: Vec::new(),
            pod: pod(rng, &[4, 8]),
            pods: rng.random_range(pods),
            in_one_rack: rng.random_ratio(1, 3),
            crowd: 0,
        };
        for node in (0..nodes).flat_map(|node| [node; 10]) {
            let pods = *[1, 1, 1, 1, 2].choose(rng).unwrap();
            case.run_if_it_fits(Running {
                level: *levels.choose(rng).unwrap(),
                pod: pod(rng, &[2, 2, 4, 4, 8]),
                nodes: (0..pods).map(|further| (node + further) % nodes).collect(),
                unsaved_seconds: rng.random_range(0..20_000),
            });
        }
        case
    }

    fn run_if_it_fits(&mut self, job: Running) {
        let fits = |node: &usize| {
            let mut resources = 0..NODE.len();
            resources.all(|one| self.used(*node, one) + job.on(*node, one) <= NODE[one])
        };
        if job.nodes.iter().all(fits) {
            self.running.push(job);
        }
    }

    fn used(&self, node: usize, resource: usize) -> u32 {
        self.running.iter().map(|job| job.on(node, resource)).sum()
    }

    fn lines(&self) -> Vec<String> {
        let requests =
            |[gpus, cpu, memory]: Amounts| format!("gpus={gpus} cpu={cpu} memory={memory}");
        let mut lines = [
            "settings high.max-wait=0s spare-nobody",
            "project own gpus=9999",
            "project keeper gpus=9999",
        ]
        .map(String::from)
        .to_vec();
        lines.push("project borrower quota.cpu=0 quota.memory=0".into());
        lines.extend(
            (0..self.nodes)
                .map(|node| format!("node n{node} {} labels=rack:r{}", requests(NODE), node % 2)),
        );
        for (index, job) in self.running.iter().enumerate() {
            let (project, class) = LEVELS.get(job.level).unwrap_or(&("keeper", "low"));
            let nodes: Vec<_> = job.nodes.iter().map(|node| format!("n{node}")).collect();
            let (requests, nodes, age) = (requests(job.pod), nodes.join(","), job.unsaved_seconds);
            lines.push(format!(
                "job {project}/x{index} {class} {requests} on={nodes} age={age}s"
            ));
        }
        lines.extend((0..self.crowd).map(|index| format!("job own/q{index} gpus=9 cpu={index}")));
        let topology = if self.in_one_rack {
            " topology=rack"
        } else {
            ""
        };
        lines.extend([
            format!(
                "job own/arrival high {} pods={}{topology}",
                requests(self.pod),
                self.pods
            ),
            "plan".into(),
        ]);
        lines
    }

    /// The least cost at the first level at which there is any way to make room.
    fn optimum(&self) -> Option<u64> {
        let racks = if self.in_one_rack {
            vec![Some(0), Some(1)]
        } else {
            vec![None]
        };
        (0..LEVELS.len()).find_map(|level| {
            racks
                .iter()
                .filter_map(|rack| self.solve(level, *rack))
                .min()
        })
    }

    /// [`Self::optimum`] for one pod.
    fn brute_force(&self) -> Option<u64> {
        let at_level = |level| {
            (0..self.nodes)
                .filter_map(|node| self.least_on(level, node))
                .min()
        };
        (0..LEVELS.len()).find_map(at_level)
    }

    /// The least that room for one pod on a node costs, of every set of victims there.
    fn least_on(&self, level: usize, node: usize) -> Option<u64> {
        let opened = self.running.iter().filter(|job| job.level <= level);
        let there: Vec<_> = opened.filter(|job| job.nodes.contains(&node)).collect();
        let free: Amounts = std::array::from_fn(|one| NODE[one] - self.used(node, one));
        let mut costs = Vec::new();
        for set in 0..1 << there.len() {
            let chosen = (0..there.len()).filter(|index| set >> index & 1 == 1);
            let victims: Vec<_> = chosen.map(|index| there[index]).collect();
            let has_room = |resource: usize| {
                let freed: u32 = victims.iter().map(|job| job.on(node, resource)).sum();
                free[resource] + freed >= self.pod[resource]
            };
            if (0..NODE.len()).all(has_room) {
                costs.push(victims.iter().map(|job| u64::from(job.cost())).sum());
            }
        }
        costs.into_iter().min()
    }

    fn solve(&self, level: usize, rack: Option<usize>) -> Option<u64> {
        let nodes = (0..self.nodes).filter(|node| rack.is_none_or(|rack| node % 2 == rack));
        let mut nodes: Vec<_> = nodes
            .filter_map(|node| Some((self.least_on(level, node)?, node)))
            .collect();
        nodes.sort_unstable();
        // One pod on each of the cheapest nodes is an answer, so no dearer victim or node is part
        // of the best. With them all, the solver can take minutes.
        let cheapest = nodes.get(..self.pods as usize);
        let most = cheapest.map_or(u64::MAX, |all| all.iter().map(|(cost, _)| cost).sum());
        nodes.retain(|(cost, _)| *cost <= most);
        if nodes.is_empty() {
            return None;
        }
        let mut variables = ProblemVariables::new();
        let opened = self
            .running
            .iter()
            .filter(|job| job.level <= level && u64::from(job.cost()) <= most);
        let stops: Vec<(&Running, Variable)> = opened
            .map(|job| (job, variables.add(variable().binary())))
            .collect();
        let placed: Vec<_> = nodes
            .into_iter()
            .map(|(_, node)| {
                (
                    node,
                    variables.add(variable().integer().min(0).max(self.pods)),
                )
            })
            .collect();
        let cost: Expression = stops
            .iter()
            .map(|(job, stop)| f64::from(job.cost()) * *stop)
            .sum();
        let mut model = variables.minimise(&cost).using(microlp);
        model.add_constraint(
            placed
                .iter()
                .map(|(_, pods)| *pods)
                .sum::<Expression>()
                .eq(self.pods),
        );
        for (node, pods) in placed {
            for (resource, size) in NODE.into_iter().enumerate() {
                let freed: Expression = stops
                    .iter()
                    .map(|(job, stop)| f64::from(job.on(node, resource)) * *stop)
                    .sum();
                model.add_constraint(constraint!(
                    f64::from(self.pod[resource]) * pods
                        <= freed + f64::from(size - self.used(node, resource))
                ));
            }
        }
        model
            .solve()
            .ok()
            .map(|solution| solution.eval(&cost).round() as u64)
    }
}

/// Holds what the arrival's victims cost against `least`. At least half the cases must need any.
/// Moves are left out, since they can cost less than any set of victims.
fn victims_cost_the_least(
    seeds: &[u64],
    case: impl Fn(u64) -> Case + Sync,
    least: fn(&Case) -> Option<u64>,
) {
    let costs = on_all_cores(seeds, |seed| {
        let case = case(*seed);
        let (script, transcript) = played(Mode::WithoutMoves, &case.lines())
            .unwrap_or_else(|(_, why)| panic!("seed {seed}\n{why}"));
        let first = decisions(&script.timeline)
            .find(|(_, decision)| decision.preemptor.as_str() == "own/job/arrival");
        let cost = first.map_or(0, |(_, decision)| decision.predicted().gpu_seconds());
        let started = transcript.contains("start own/arrival");
        assert_eq!(
            started.then_some(cost),
            least(&case),
            "seed {seed}\n{transcript}"
        );
        assert!(
            !transcript.contains("search bounded"),
            "seed {seed}\n{transcript}"
        );
        cost
    });
    let preempting = costs.iter().filter(|cost| **cost > 0).count();
    assert!(
        preempting * 2 + 1 >= seeds.len(),
        "only {preempting} cases need a victim"
    );
}

/// One seed in so many, for cases that are large.
fn one_seed_in(many: usize) -> Vec<u64> {
    seeds().into_iter().step_by(many).collect()
}

#[test]
fn victims_cost_what_an_integer_program_finds() {
    victims_cost_the_least(&seeds(), Case::small, Case::optimum);
}

#[test]
fn a_gangs_victims_on_dozens_of_nodes_cost_what_an_integer_program_finds() {
    let case = |seed| Case::large(seed, 40..=80, 2..=3);
    victims_cost_the_least(&one_seed_in(5), case, Case::optimum);
}

#[test]
fn one_pods_victims_on_hundreds_of_nodes_cost_what_brute_force_finds() {
    let case = |seed: u64| Case {
        crowd: if seed.is_multiple_of(40) { 410 } else { 0 },
        ..Case::large(seed, 200..=400, 1..=1)
    };
    victims_cost_the_least(&one_seed_in(20), case, Case::brute_force);
}
