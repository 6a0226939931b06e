//! A seeded run of random submissions and deletions under faults, with two replicas and PostgreSQL.
//!
//! `CEDE_FAULT_ROUNDS` makes it longer, and `CEDE_FAULT_SEED` another. Each six rounds hold every
//! fault once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::World;
use super::bursts::submit_until_a_shortcut;
use crate::harness::{
    Cluster, Job, Node, Pods, Postgres, Project, Server, Stop, elements, text, wait_until,
    wait_until_eq,
};

const LIMIT: u64 = 8;
const STEPS_PER_ROUND: usize = 5;
/// The project in which bursts are submitted, and the node that only they use.
const SWEEPS: &str = "sweeps";
const LIMIT_OF_SWEEPS: u64 = 32;
/// A burst has so many Jobs past that limit, and its node has GPUs for half of those.
const SURPLUS: u64 = 4;

fn job_of_a_sweep(name: &str) -> Job {
    Job::new(name).gpus(1).pod_spec(json!({
        "nodeSelector": {"kubernetes.io/hostname": SWEEPS},
        "tolerations": [{"key": SWEEPS, "operator": "Exists"}],
    }))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    LeaderKilled,
    LeaderPaused,
    ApiServerRestarts,
    DatabaseAway,
    NodeVanishes,
    VictimsHang,
}

struct Run {
    world: World,
    second: Server,
    postgres: Postgres,
    random: ChaCha8Rng,
    submitted: usize,
    /// Submitted and not deleted.
    kept: BTreeSet<String>,
    slowest_takeover: Duration,
}

impl Run {
    /// Submissions, deletions and endings. Before each, cede has answered the last submission.
    fn churn(&mut self) {
        for _ in 0..STEPS_PER_ROUND {
            self.submitted += 1;
            let (project, name) = (
                *["a", "b"].choose(&mut self.random).unwrap(),
                format!("j{}", self.submitted),
            );
            let job = Job::new(&format!("{project}/{name}"))
                .gpus(self.random.random_range(1..=3))
                .pods(self.random.random_range(1..=2));
            let job = Value::from(
                job.priority(["low", "medium", "high"].choose(&mut self.random).unwrap())
                    .spec(json!({"backoffLimit": 0})),
            );
            let path = format!("/apis/batch/v1/namespaces/{project}/jobs");
            wait_until("the Job is accepted", || self.world.api().post(&path, &job));
            wait_until("it has a Ticket", || {
                self.world.ticket(&format!("{project}/job/{name}"))["phase"].is_string()
            });
            self.kept.insert(format!("{project}/{name}"));
            let other = self.kept.iter().choose(&mut self.random).unwrap().clone();
            match self.random.random_range(0..6) {
                0 => drop((self.world.delete("job", &other), self.kept.remove(&other))),
                1 | 2 => drop(self.world.kubelets.exit_running(&Pods::of_job(&other), 0)),
                _ => {}
            }
            self.check_limits();
        }
    }

    fn check_limits(&self) {
        for (project, limit) in [("a", LIMIT), ("b", LIMIT), (SWEEPS, LIMIT_OF_SWEEPS)] {
            let pods = self.world.list("pods", project);
            let live = pods.iter().filter(|pod| {
                pod["status"]["phase"] == "Running"
                    && !self
                        .world
                        .get("node", text(&pod["spec"]["nodeName"]))
                        .is_null()
            });
            let used: u64 = live
                .map(|pod| {
                    text(&pod["spec"]["containers"][0]["resources"]["limits"]["amd.com/gpu"])
                        .parse::<u64>()
                        .unwrap()
                })
                .sum();
            assert!(used <= limit, "{project} uses {used} GPUs");
        }
    }

    fn leader(&self) -> String {
        text(&self.world.get("lease", "cede-system/cede")["metadata"]["annotations"]["cede.dev/leader-url"]).into()
    }

    /// The leader and then the other.
    fn replicas(&mut self) -> [&mut Server; 2] {
        let first_leads = self.leader() == self.world.server.url("");
        if first_leads {
            [&mut self.world.server, &mut self.second]
        } else {
            [&mut self.second, &mut self.world.server]
        }
    }

    /// Strikes the leader in a burst, just after a Job has got a shortcut.
    fn depose(&mut self, strike: fn(&mut Server), mend: fn(&mut Server)) {
        let stem = format!("{SWEEPS}/burst{}", self.submitted);
        let burst = submit_until_a_shortcut(&self.world, &stem, job_of_a_sweep);
        let [leader, other] = self.replicas();
        let (struck, successor) = (Instant::now(), other.url(""));
        strike(leader);
        wait_until("the other replica leads", || self.leader() == successor);
        self.replicas()[0].wait_until_ready();
        self.slowest_takeover = self.slowest_takeover.max(struck.elapsed());
        self.churn();
        mend(self.replicas()[1]);
        self.complete_burst(&stem, burst);
    }

    /// Takes a burst past its project's limit. Every Job of it must then complete in its turn.
    fn complete_burst(&self, stem: &str, mut burst: Vec<String>) {
        for number in burst.len() as u64..LIMIT_OF_SWEEPS + SURPLUS {
            burst.push(format!("{stem}-{number}"));
            let job = Value::from(job_of_a_sweep(&burst[burst.len() - 1]));
            let path = format!("/apis/batch/v1/namespaces/{SWEEPS}/jobs");
            wait_until("the Job is accepted", || self.world.api().post(&path, &job));
        }
        let in_phase = |phase: &str| {
            let tickets = self.world.list("tickets", SWEEPS).into_iter();
            tickets
                .filter(|one| one["status"]["phase"] == phase)
                .count() as u64
        };
        let expected = [LIMIT_OF_SWEEPS, burst.len() as u64 - LIMIT_OF_SWEEPS];
        wait_until_eq("the Jobs that run and that wait", expected, || {
            ["Running", "Waiting"].map(in_phase)
        });
        self.check_limits();
        wait_until("the burst is complete", || {
            self.world.kubelets.exit_running(&Pods::on_node(SWEEPS), 0);
            let jobs = self.world.list("jobs", SWEEPS);
            jobs.iter().all(|job| job["status"]["succeeded"] == 1)
        });
    }

    fn suffer(&mut self, fault: Fault) {
        match fault {
            Fault::LeaderKilled => self.depose(Server::kill, Server::restart),
            Fault::LeaderPaused => self.depose(Server::pause, Server::unpause),
            Fault::ApiServerRestarts => {
                self.world.cluster.control_plane().restart_api_server();
                self.churn();
            }
            Fault::DatabaseAway => {
                self.postgres.stop();
                self.churn();
                self.postgres.restart();
            }
            Fault::NodeVanishes => {
                let mut nodes = self.world.list("nodes", "");
                nodes.retain(|node| node["metadata"]["name"] != SWEEPS);
                let node = nodes.choose(&mut self.random).unwrap()["metadata"]["name"].clone();
                self.world.kubelets.remove_node(text(&node));
                self.churn();
                self.world
                    .add_node(Node::new(&format!("after-{}", self.submitted)).gpus(4));
            }
            Fault::VictimsHang => {
                self.world.kubelets.on_delete(Pods::all(), Stop::Hang);
                self.churn();
                self.world.kubelets.on_delete(Pods::all(), Stop::AT_ONCE);
            }
        }
    }
}

#[test]
fn nothing_is_lost_failed_or_overbooked_under_random_faults() {
    let number =
        |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (seed, rounds) = (number("CEDE_FAULT_SEED", 1), number("CEDE_FAULT_ROUNDS", 6));
    let postgres = Postgres::start();
    let flags = ["--database-url", &postgres.url()];
    let world = World::on(Cluster::dedicated(), &[4, 4, 4], &[], &flags);
    world.set(json!({"minRuntimeCap": "0s"}));
    ["a", "b"].iter().for_each(|name| {
        world.add_project(Project::new(name).quota("gpus", 4).limit("gpus", LIMIT))
    });
    world.add_project(Project::new(SWEEPS).limit("gpus", LIMIT_OF_SWEEPS));
    let node = Node::new(SWEEPS).gpus((LIMIT_OF_SWEEPS + SURPLUS / 2) as u32);
    world.add_node(node.taint(SWEEPS, "only", "NoSchedule"));
    let (second, random) = (world.serve(&flags), ChaCha8Rng::seed_from_u64(seed));
    let mut run = Run {
        world,
        second,
        postgres,
        random,
        submitted: 0,
        kept: BTreeSet::new(),
        slowest_takeover: Duration::ZERO,
    };
    run.churn();
    let (mut suffered, mut deck) = (BTreeMap::<Fault, u32>::new(), Vec::new());
    for _ in 0..rounds {
        if deck.is_empty() {
            deck = vec![
                Fault::LeaderKilled,
                Fault::LeaderPaused,
                Fault::ApiServerRestarts,
                Fault::DatabaseAway,
                Fault::NodeVanishes,
                Fault::VictimsHang,
            ];
            deck.shuffle(&mut run.random);
        }
        let fault = deck.pop().unwrap();
        eprintln!("{fault:?}");
        run.suffer(fault);
        *suffered.entry(fault).or_default() += 1;
    }

    let world = &run.world;
    let mut unfinished = run.kept.clone();
    while !unfinished.is_empty() {
        let before = unfinished.len();
        wait_until("another Job is complete", || {
            run.check_limits();
            world.kubelets.exit_running(&Pods::all(), 0);
            unfinished.iter().for_each(|job| {
                assert!(
                    !world.has_condition("job", job, "Failed"),
                    "{job} has failed"
                )
            });
            unfinished.retain(|job| !world.has_condition("job", job, "Complete"));
            if unfinished.len() < before {
                Ok(())
            } else {
                Err(unfinished.clone())
            }
        });
    }
    ["a", "b"]
        .iter()
        .for_each(|project| world.await_usage(project, 0));
    assert_eq!(world.kubelets.overbookings(), [""; 0]);
    wait_until("usage agrees with the meters, by every grouping", || {
        let projects = world.json(&["projects"]);
        let used = |one: &Value| one["status"]["month_used_gpu_milliseconds"].as_u64();
        let metered: u64 = elements(&projects).iter().filter_map(used).sum();
        let totals = ["tenant", "project", "user", "model"]
            .map(|by| world.json(&["usage", "--by", by])["total"].clone());
        let held = totals[0]["held_gpu_milliseconds"].as_u64().unwrap();
        // A census mends no difference of under a GPU-second.
        let agrees = held > 0 && held.abs_diff(metered) <= 2000;
        if agrees && totals.iter().all(|total| *total == totals[0]) {
            Ok(())
        } else {
            Err(format!("metered {metered}, and held {totals:?}"))
        }
    });
    let records = world.json(&["preemptions", "--limit", "100000"]);
    let at = |time: &Value| text(time).parse::<jiff::Timestamp>().ok();
    for (index, later) in elements(&records).iter().enumerate() {
        let earlier = elements(&records)[index + 1..]
            .iter()
            .filter(|earlier| earlier["preemptor"] == later["preemptor"]);
        earlier.for_each(|earlier| {
            assert!(
                at(&earlier["ended"]) <= at(&later["decided"]),
                "two in flight: {earlier} and {later}"
            )
        });
    }
    assert!(!elements(&records).is_empty());
    println!(
        "seed {seed}: {} submitted, {} deleted, {} complete, {} preemptions; {suffered:?}; slowest new leader {:.1?}",
        run.submitted,
        run.submitted - run.kept.len(),
        run.kept.len(),
        elements(&records).len(),
        run.slowest_takeover,
    );
}
