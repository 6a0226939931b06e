//! Where accounts have borrowed little, so that few of their jobs may go together, the engine still
//! finds the victims that trying every set does.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{on_all_cores, played, seeds};
use crate::rig::Mode;
use crate::script::decisions;

const GPUS_PER_NODE: u32 = 4;
const MOST_JOBS: usize = 14;
/// Nodes take these in turn.
const MODELS: [&str; 2] = ["X", "Y"];
/// Both are in one tenant, which the arrival's project is not.
const PROJECTS: [&str; 2] = ["a", "b"];

struct Job {
    project: usize,
    node: usize,
    gpus: u32,
    unsaved_seconds: u32,
}

/// Of each model, and in all.
#[derive(Clone, Copy)]
struct Quota([u32; 2], u32);

struct Case {
    nodes: usize,
    jobs: Vec<Job>,
    /// Each project's, and then the tenant's.
    quotas: [Quota; 3],
    gpus_each: u32,
    pods: u32,
}

const TENANT: usize = PROJECTS.len();

/// What some jobs use of an account's quota.
fn used<'a>(jobs: impl Iterator<Item = &'a Job>, account: usize) -> Quota {
    let mut by_model = [0; 2];
    for job in jobs.filter(|job| account == TENANT || job.project == account) {
        by_model[job.node % MODELS.len()] += job.gpus;
    }
    Quota(by_model, by_model.iter().sum())
}

impl Case {
    fn new(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let (mut nodes, mut jobs) = (0, Vec::new());
        while jobs.len() + GPUS_PER_NODE as usize <= MOST_JOBS {
            let layouts: [&[u32]; 4] = [&[4], &[2, 2], &[2, 1, 1], &[1, 1, 1, 1]];
            for gpus in *layouts.choose(rng).unwrap() {
                jobs.push(Job {
                    project: rng.random_range(0..PROJECTS.len()),
                    node: nodes,
                    gpus: *gpus,
                    unsaved_seconds: rng.random_range(0..20_000),
                });
            }
            nodes += 1;
        }
        let mut quotas = [0, 1, TENANT].map(|account| {
            let Quota(by_model, _) = used(jobs.iter(), account);
            let by_model = by_model.map(|gpus| (gpus + 1).saturating_sub(rng.random_range(0..8)));
            Quota(
                by_model,
                by_model
                    .iter()
                    .sum::<u32>()
                    .saturating_sub(rng.random_range(0..3)),
            )
        });
        let [a, b, tenant] = &mut quotas;
        tenant.0 = [0, 1].map(|model| tenant.0[model].max(a.0[model] + b.0[model]));
        tenant.1 = tenant.1.max(a.1 + b.1);
        let (gpus_each, pods) = *[(2, 1), (4, 1), (2, 2), (2, 3), (1, 4), (4, 2)]
            .choose(rng)
            .unwrap();
        Self {
            nodes,
            jobs,
            quotas,
            gpus_each,
            pods,
        }
    }

    fn lines(&self) -> Vec<String> {
        let quota = |Quota([x, y], all): Quota| format!("gpus={all} quota.models=X:{x},Y:{y}");
        let mut lines = vec![
            "settings high.max-wait=0s spare-nobody".into(),
            "project own gpus=99".into(),
            format!("project a {}", quota(self.quotas[0])),
            format!("project b {}", quota(self.quotas[1])),
            format!("tenant t projects=a,b {}", quota(self.quotas[TENANT])),
        ];
        for node in 0..self.nodes {
            let model = MODELS[node % MODELS.len()];
            lines.push(format!("node n{node} gpus={GPUS_PER_NODE} model={model}"));
        }
        for (index, job) in self.jobs.iter().enumerate() {
            let (project, age) = (PROJECTS[job.project], job.unsaved_seconds);
            let (gpus, node) = (job.gpus, job.node);
            lines.push(format!(
                "job {project}/x{index} low gpus={gpus} on=n{node} age={age}s"
            ));
        }
        let (gpus, pods) = (self.gpus_each, self.pods);
        lines.extend([
            format!("job own/arrival high gpus={gpus} pods={pods}"),
            "plan".into(),
        ]);
        lines
    }

    /// Whether there is an order in which each borrows, at its project and at the tenant, when it
    /// goes. `orderable` has the answer for every smaller set.
    fn may_all_go(&self, set: usize, orderable: &[bool]) -> bool {
        let may_go_last = |(at, job): (usize, &Job)| {
            let earlier = set & !(1 << at);
            let borrows_at = |account: usize| {
                let (left, quota) = (used(self.jobs_in(!earlier), account), self.quotas[account]);
                let model = job.node % MODELS.len();
                left.1 > quota.1 || left.0[model] > quota.0[model]
            };
            earlier != set && orderable[earlier] && borrows_at(job.project) && borrows_at(TENANT)
        };
        set == 0 || self.jobs.iter().enumerate().any(may_go_last)
    }

    /// A set has a bit for each job.
    fn jobs_in(&self, set: usize) -> impl Iterator<Item = &Job> {
        let chosen = self
            .jobs
            .iter()
            .zip(0..)
            .filter(move |(_, at)| set >> at & 1 == 1);
        chosen.map(|(job, _)| job)
    }

    /// In GPU-seconds.
    fn least_cost(&self) -> Option<u64> {
        let (mut orderable, mut costs) = (Vec::new(), Vec::new());
        for set in 0..1 << self.jobs.len() {
            orderable.push(self.may_all_go(set, &orderable));
            let pods_on = |node| {
                let there = self.jobs_in(set).filter(|job| job.node == node);
                there.map(|job| job.gpus).sum::<u32>() / self.gpus_each
            };
            if orderable[set] && (0..self.nodes).map(pods_on).sum::<u32>() >= self.pods {
                let cost = |job: &Job| u64::from(job.gpus * (job.unsaved_seconds + 60));
                costs.push(self.jobs_in(set).map(cost).sum());
            }
        }
        costs.into_iter().min()
    }
}

#[test]
fn victims_under_a_tenant_and_quotas_by_model_cost_what_brute_force_finds() {
    let seeds = seeds();
    let had_victims = on_all_cores(&seeds, |seed| {
        let case = Case::new(*seed);
        let (script, transcript) = played(Mode::WithoutMoves, &case.lines())
            .unwrap_or_else(|(_, why)| panic!("seed {seed}\n{why}"));
        let first = decisions(&script.timeline).next();
        let cost = first.map(|(_, decision)| decision.predicted().gpu_seconds());
        let least = case.least_cost();
        assert_eq!(cost, least, "seed {seed}\n{transcript}");
        least.is_some()
    });
    let count = had_victims.into_iter().filter(|had| *had).count();
    assert!(count * 3 >= seeds.len(), "only {count} cases have victims");
}
