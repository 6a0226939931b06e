//! The real control plane with stand-in kubelets, with cede and with kube-scheduler alone.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{Api, Cluster, Job, Node, Project, Server, text, wait_until};
use crate::{cpu_time, median, peak_mebibytes};

const NODES: usize = 125;
const JOBS: usize = 1000;
const SUBMITTERS: usize = 4;
const REPEATS: usize = 3;
const PODS: &str = "/api/v1/namespaces/a/pods";

/// Serves the project `a`, which has this quota.
pub fn with_cede(cluster: &Cluster, gpus: usize) -> Server {
    cluster.install_cede();
    let server = cluster.serve(&[]);
    cluster.create(Project::new("a").quota("gpus", gpus));
    cluster.wait_for("serviceaccount", "a/default");
    let probe = Value::from(Job::new("a/probe"));
    wait_until("the namespace is gated", || {
        cluster
            .api()
            .post("/apis/batch/v1/namespaces/a/jobs?dryRun=All", &probe)
            .is_ok_and(|job| job["spec"]["suspend"] == true)
    });
    server
}

pub fn submit(api: &Api, jobs: &[Value]) {
    thread::scope(|scope| {
        for share in jobs.chunks(jobs.len().div_ceil(SUBMITTERS)) {
            scope.spawn(move || {
                for job in share {
                    api.post("/apis/batch/v1/namespaces/a/jobs", job).unwrap();
                }
            });
        }
    });
}

/// From the first submission until a pod of each Job runs.
pub fn time_to_run(cluster: &Cluster, jobs: Vec<Job>) -> Duration {
    let jobs = Vec::from_iter(jobs.into_iter().map(Value::from));
    let mut awaited = BTreeSet::from_iter(jobs.iter().map(|job| text(&job["metadata"]["name"])));
    let api = cluster.api();
    let mut version =
        text(&api.get(&format!("{PODS}?limit=1")).unwrap()["metadata"]["resourceVersion"])
            .to_owned();
    let began = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| submit(api, &jobs));
        loop {
            for change in api.watch(&format!("{PODS}?"), &version).unwrap() {
                let pod = &change["object"];
                version = pod["metadata"]["resourceVersion"]
                    .as_str()
                    .expect("the watch goes on")
                    .into();
                if pod["status"]["phase"] == "Running"
                    && awaited.remove(text(&pod["metadata"]["labels"]["job-name"]))
                    && awaited.is_empty()
                {
                    return began.elapsed();
                }
            }
        }
    })
}

pub fn preemption() {
    let cluster = Cluster::dedicated();
    cluster.add_node(Node::new("n1").gpus(16));
    let _server = with_cede(&cluster, JOBS);
    time_to_run(
        &cluster,
        Vec::from_iter(
            (0..16).map(|number| Job::new(&format!("a/low-{number}")).gpus(1).priority("low")),
        ),
    );
    let times = Vec::from_iter((0..15).map(|number| {
        time_to_run(
            &cluster,
            vec![
                Job::new(&format!("a/high-{number}"))
                    .gpus(1)
                    .priority("high"),
            ],
        )
    }));
    println!(
        "preemption: a high Job runs after {:.2?} (median), {:.2?} at worst",
        median(times.clone()),
        times.iter().max().unwrap()
    );
}

/// The time taken, and the CPU time of cede or else of kube-scheduler.
fn one_burst(uses_cede: bool) -> [Duration; 2] {
    let mut cluster = Cluster::dedicated();
    (0..NODES).for_each(|number| cluster.add_node(Node::new(&format!("n{number}")).gpus(8)));
    let server = uses_cede.then(|| with_cede(&cluster, JOBS));
    if !uses_cede {
        cluster.add_namespace("a");
    }
    let pid = server
        .as_ref()
        .map_or(cluster.control_plane().scheduler.pid(), |server| {
            server.daemon.pid()
        });
    let api_server = cluster.control_plane().api_server.pid();
    let (writes_before, cpu_before) = (cluster.writes(), [pid, api_server].map(cpu_time));
    let took = time_to_run(
        &cluster,
        Vec::from_iter((0..JOBS).map(|number| Job::new(&format!("a/j{number}")).gpus(1))),
    );
    if uses_cede {
        wait_until("every Ticket says Running", || {
            cluster
                .list("tickets", "a")
                .iter()
                .filter(|ticket| ticket["status"]["phase"] == "Running")
                .count()
                == JOBS
        });
    }
    let (cpu, api_server_cpu) = (
        cpu_time(pid) - cpu_before[0],
        cpu_time(api_server) - cpu_before[1],
    );
    let each = cluster.writes().into_iter().map(|(resource, count)| {
        (
            (count - writes_before.get(&resource).unwrap_or(&0.0)) / JOBS as f64,
            resource,
        )
    });
    let each = Vec::from_iter(each);
    let writes: f64 = each.iter().map(|(each, _)| each).sum();
    let each = Vec::from_iter(
        each.iter()
            .filter(|(each, _)| *each >= 0.05)
            .map(|(each, resource)| format!("{resource} {each:.1}")),
    );
    let name = if uses_cede { "cede" } else { "kube-scheduler" };
    println!(
        "burst: {name}: {took:.1?}, {cpu:.1?} of CPU, {} MiB; API server {api_server_cpu:.1?}; {writes:.2} writes per Job: {}",
        peak_mebibytes(pid),
        each.join(", ")
    );
    [took, cpu]
}

pub fn burst() {
    let runs = [(); REPEATS].map(|()| [false, true].map(one_burst));
    let ratio = |figure: usize| {
        median(runs.map(|run| run[1][figure]))
            .div_duration_f64(median(runs.map(|run| run[0][figure])))
    };
    println!(
        "burst: cede takes {:.2} times the time and {:.2} times the CPU of kube-scheduler alone",
        ratio(0),
        ratio(1)
    );
}
