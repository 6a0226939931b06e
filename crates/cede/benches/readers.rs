//! What reading and one event cost at size, with no control plane:
//! `cargo xtask bench readers [-- metrics | queue | plan | pod]`.

use std::future::pending;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cede_api::ProjectSpecV2;
use cede_engine::{
    Engine, Event, Node, Pod, PodSet, PodShape, PodState, Presence, Resources, Time, Workload,
    WorkloadId,
};
use cede_history::History;
use cede_kube::translate::Cluster;
use cede_local::{Caller, Machine, user_of};
use cede_runtime::{Decided, Driver, DriverError, Runtime};
use cede_web::{Socket, SocketPath};
use serde_json::{Value, json};
use tempfile::TempDir;

const GPU: &str = "amd.com/gpu";
const PROJECTS: usize = 20;

fn main() {
    let names: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let all: [(&str, fn()); 4] = [
        ("metrics", metrics),
        ("queue", queue),
        ("plan", plan),
        ("pod", pod),
    ];
    for (name, run) in all {
        if names.is_empty() || names.iter().any(|one| one == name) {
            run();
        }
    }
}

fn median_time(runs: usize, mut run: impl FnMut()) -> Duration {
    let mut times = Vec::new();
    for _ in 0..runs {
        let began = Instant::now();
        run();
        times.push(began.elapsed());
    }
    times.sort();
    times[runs / 2]
}

/// Prints the time at two sizes, and their ratio.
fn compare(what: &str, sizes: [usize; 2], target: &str, time_at: impl Fn(usize) -> Duration) {
    let ([small, large], [short, long]) = (sizes, sizes.map(time_at));
    println!(
        "{what}: {short:.1?} at {small}, {long:.1?} at {large}: {:.1} times (target: {target})",
        long.div_duration_f64(short)
    );
}

/// Runs the real binary, and returns what it prints.
fn cede(directory: &TempDir, args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_cede"))
        .args(args)
        .current_dir(directory)
        .env("CEDE_DATA_DIR", directory.path())
        .env_remove("KUBECONFIG")
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Reports a cluster once, and carries nothing out.
struct StillCluster(Option<Vec<Event>>);

impl Driver for StillCluster {
    async fn observe(&mut self) -> Result<Vec<Event>, DriverError> {
        match self.0.take() {
            Some(events) => Ok(events),
            None => pending().await,
        }
    }

    async fn carry_out(&mut self, _: &Engine, _: &Decided) -> Result<(), DriverError> {
        Ok(())
    }
}

/// Nodes of 8 GPUs that one Job each fills, and waiters of the same priority.
fn full_cluster(nodes: usize, waiters: usize, now: Time) -> Vec<Event> {
    let gpus = |count: usize| Resources::from([(GPU.into(), count as u64)]);
    let job = |number: usize, count: usize| {
        let project = format!("p{}", number % PROJECTS);
        let shape = PodShape {
            requests: gpus(count),
            ..PodShape::default()
        };
        Workload {
            id: WorkloadId::new(&project, "job", &format!("w{number}")),
            project,
            submitted: now,
            sequence: number as u64,
            pod_sets: vec![PodSet {
                count: 1,
                shape,
                ..PodSet::default()
            }],
            ..Workload::default()
        }
    };
    let mut events = Vec::new();
    for number in 0..PROJECTS {
        let project = ProjectSpecV2::default().to_project(&format!("p{number}"));
        events.push(Event::Project(project.unwrap()));
    }
    for number in 0..nodes {
        let (node, holder) = (format!("n{number}"), job(number, 8));
        let presence = Presence {
            pods: vec![Pod {
                set: 0,
                node: node.clone(),
                state: PodState::Running,
                since: now,
            }],
            active: true,
        };
        events.extend([
            Event::Node(Node {
                name: node,
                allocatable: gpus(8),
                ..Node::default()
            }),
            Event::Workload(holder.clone()),
            Event::Presence(holder.id, presence),
        ]);
    }
    for number in nodes..nodes + waiters {
        events.push(Event::Workload(job(number, 1 + number % 7)));
    }
    events
}

/// The loop and the API, on the socket of a data directory.
struct Server {
    _tasks: tokio::runtime::Runtime,
    directory: TempDir,
}

impl Server {
    fn start(nodes: usize, waiters: usize) -> Self {
        let tasks = tokio::runtime::Runtime::new().unwrap();
        let directory = TempDir::new().unwrap();
        tasks.block_on(async {
            let machine = Arc::new(Machine::open(directory.path()).await.unwrap());
            let mut runtime = Runtime::new(History::open(directory.path()).await.unwrap());
            let handle = runtime.handle();
            let driver = StillCluster(Some(full_cluster(nodes, waiters, handle.now())));
            tokio::spawn(async move { runtime.run(driver, pending()).await.unwrap() });
            while handle.read(|engine, _| engine.owes_reasons()).await != Ok(false) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            let api = cede_web::router(handle, machine.clone(), machine, Default::default());
            tokio::spawn(Socket::bind(directory.path()).unwrap().serve(
                api,
                |peer| user_of(&Caller::new(peer.uid, peer.gid, peer.pid)),
                pending(),
            ));
        });
        Self {
            _tasks: tasks,
            directory,
        }
    }
}

fn metrics() {
    let (nodes, waiters) = (1000, 3000);
    let server = Server::start(nodes, waiters);
    #[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let socket = SocketPath::new(server.directory.path());
    let http = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .unix_socket(socket.path())
        .build()
        .unwrap();
    let get = |path: &str| {
        let response = http.get(format!("http://cede{path}")).send().unwrap();
        response.error_for_status().unwrap().text().unwrap()
    };
    let counted: f64 = get("/metrics")
        .lines()
        .filter(|line| line.starts_with("cede_waiting_workloads"))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum();
    assert_eq!(counted, waiters as f64);
    let scrape = median_time(15, || drop(get("/metrics")));
    let listing = median_time(15, || {
        for after in (0..waiters).step_by(1000) {
            get(&format!(
                "/api/v1/workloads?waiting=true&limit=1000&after={after}"
            ));
        }
    });
    println!(
        "metrics: with {waiters} waiters on {nodes} nodes, a scrape takes {scrape:.1?} and listing them {listing:.1?} (target: no more)"
    );
}

fn queue() {
    compare("queue: waiters", [2000, 20_000], "10", |waiters| {
        let server = Server::start(10, waiters);
        median_time(3, || {
            let table = cede(&server.directory, &["queue", "--waiting"]);
            assert_eq!(table.lines().count(), 1 + waiters);
        })
    });
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let metadata = json!({"namespace": "a", "name": name});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, &rest);
    object
}

fn project() -> Value {
    let rest = json!({"metadata": {"namespace": null}, "spec": {}});
    object(cede_api::API_VERSION, "Project", "a", rest)
}

fn one_gpu_pod(app: &str) -> Value {
    let container = json!({"name": "main", "resources": {"limits": {GPU: 1}}});
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}})
}

/// Deployments of one replica and one PodDisruptionBudget each, and nodes with room for all of them.
fn dump(deployments: usize, have_pods: bool) -> Value {
    let mut items = vec![project()];
    for number in 0..deployments / 8 {
        let status = json!({"allocatable": {GPU: 8, "pods": 110}});
        let rest = json!({"metadata": {"namespace": null}, "status": status});
        items.push(object("v1", "Node", &format!("n{number}"), rest));
    }
    for number in 0..deployments {
        let name = format!("d{number}");
        let mut pod = one_gpu_pod(&name);
        let selector = json!({"matchLabels": {"app": name}});
        let rest = json!({"spec": {"selector": selector, "maxUnavailable": 1}});
        items.push(object("policy/v1", "PodDisruptionBudget", &name, rest));
        let rest = json!({"spec": {"selector": selector, "template": pod}});
        items.push(object("apps/v1", "Deployment", &name, rest));
        if have_pods {
            pod["spec"]["nodeName"] = json!(format!("n{}", number / 8));
            items.push(object("v1", "Pod", &name, pod));
        }
    }
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn plan() {
    let cases = [
        ("plan: Deployments that run", true),
        ("plan: Deployments that all start", false),
    ];
    for (what, have_pods) in cases {
        compare(what, [1000, 4000], "4", |deployments| {
            let directory = TempDir::new().unwrap();
            let dump = dump(deployments, have_pods).to_string();
            std::fs::write(directory.path().join("dump.json"), dump).unwrap();
            median_time(3, || {
                let plan = cede(&directory, &["plan", "-f", "dump.json", "-o", "json"]);
                let plan: Value = serde_json::from_str(&plan).unwrap();
                let starts = plan["start"].as_array().unwrap().len();
                assert_eq!(starts, if have_pods { 0 } else { deployments });
            })
        });
    }
}

/// From a watch's news of one pod until the Kubernetes driver knows what has changed.
fn pod() {
    let budget = json!({"spec": {"minAvailable": 1, "selector": {}}});
    let quota = json!({"spec": {"hard": {"pods": 1000}}});
    let guarded = vec![
        project(),
        object("policy/v1", "PodDisruptionBudget", "web", budget),
        object("v1", "ResourceQuota", "web", quota),
    ];
    let cases = [
        ("pod: replicas", vec![project()]),
        ("pod: replicas under a budget and a quota", guarded),
        ("pod: replicas outside every project", Vec::new()),
    ];
    let replica = |number: usize, phase: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true});
        let mut pod = object("v1", "Pod", &format!("web-{number}"), one_gpu_pod("web"));
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["spec"]["nodeName"] = json!(format!("n{number}"));
        pod["status"] = json!({"phase": phase});
        pod
    };
    for (what, surroundings) in cases {
        compare(what, [10, 800], "1", |replicas| {
            let mut cluster = Cluster::default();
            let service = object("apps/v1", "ReplicaSet", "web", json!({}));
            let pods = (0..replicas).map(|number| replica(number, "Running"));
            for object in surroundings.iter().cloned().chain([service]).chain(pods) {
                cluster.apply(&object).unwrap();
            }
            cluster.take_changes();
            let states = [replica(5, "Pending"), replica(5, "Running")];
            let mut states = states.iter().cycle();
            median_time(201, || {
                cluster.apply(states.next().unwrap()).unwrap();
                let changed = cluster.take_changes().units.len();
                assert_eq!(changed, usize::from(!surroundings.is_empty()));
            })
        });
    }
}
