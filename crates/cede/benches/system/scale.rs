//! A full cluster with a long line, on the real control plane, at two sizes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::cluster::{submit, time_to_run, with_cede};
use crate::harness::{Cluster, Job, Node};
use crate::{cpu_time, median, peak_mebibytes};

const WAITERS_FOR_EACH_NODE: usize = 10;
const RESTARTS: usize = 3;
const URGENT_JOBS: usize = 15;
/// Longer than any of the driver's timers but that for repeating dry runs.
const WATCHED_FOR: Duration = Duration::from_secs(20);
/// Writes have died down once there was none for this long.
const LULL: Duration = Duration::from_secs(3);

/// What is written in `span`, by resource. The Leases of cede and of the API server are left out.
fn writes_during(cluster: &Cluster, span: Duration) -> BTreeMap<String, f64> {
    let before = cluster.writes();
    std::thread::sleep(span);
    let mut writes = cluster.writes();
    writes.retain(|resource, count| {
        *count -= before.get(resource).unwrap_or(&0.0);
        *count > 0.0 && resource != "leases"
    });
    writes
}

fn await_a_lull(cluster: &Cluster) {
    while !writes_during(cluster, LULL).is_empty() {}
}

/// Seconds until ready, seconds of CPU until then, and MiB.
fn at_size(nodes: usize) -> [f64; 3] {
    let cluster = Cluster::dedicated();
    (0..nodes).for_each(|number| cluster.add_node(Node::new(&format!("n{number}")).gpus(8)));
    let mut server = with_cede(&cluster, 8 * nodes);
    let job = |stem: &str, number: usize, class| {
        Job::new(&format!("a/{stem}{number}"))
            .gpus(8)
            .priority(class)
    };
    time_to_run(
        &cluster,
        Vec::from_iter((0..nodes).map(|number| job("runs", number, "low"))),
    );
    let waiters = 0..WAITERS_FOR_EACH_NODE * nodes;
    let waiters = Vec::from_iter(
        waiters.map(|number| Value::from(job("waits", number, "low").gpus(1 + number as u32 % 8))),
    );
    submit(cluster.api(), &waiters);
    await_a_lull(&cluster);
    let filling = peak_mebibytes(server.daemon.pid());

    let restarts = [(); RESTARTS].map(|()| {
        let began = Instant::now();
        server.restart();
        (began.elapsed(), cpu_time(server.daemon.pid()))
    });
    let (ready, cpu) = (
        median(restarts.map(|one| one.0)),
        median(restarts.map(|one| one.1)),
    );
    let (pid, settling) = (server.daemon.pid(), Instant::now());
    await_a_lull(&cluster);
    let (settled, cpu_before) = (settling.elapsed() - LULL, cpu_time(pid));
    let quiet = writes_during(&cluster, WATCHED_FOR);
    let quiet_cpu = cpu_time(pid) - cpu_before;

    let all_writes = || cluster.writes().values().sum::<f64>();
    let writes_before = all_writes();
    let starts =
        (0..URGENT_JOBS).map(|number| time_to_run(&cluster, vec![job("urgent", number, "high")]));
    let starts = Vec::from_iter(starts);
    await_a_lull(&cluster);
    let writes = (all_writes() - writes_before) / URGENT_JOBS as f64;
    let memory = peak_mebibytes(pid);
    println!(
        "scale: {nodes} nodes, {} waiting: ready after {ready:.2?} and {cpu:.2?} of CPU, quiet {settled:.0?} later; \
         {memory} MiB, and {filling} MiB while they came; in a quiet {WATCHED_FOR:?}, {quiet_cpu:.2?} of CPU and the writes {quiet:?}; \
         a high Job runs after {:.2?} (median), {:.2?} at worst, and each brings {writes:.0} writes",
        waiters.len(),
        median(starts.clone()),
        starts.iter().max().unwrap()
    );
    [ready.as_secs_f64(), cpu.as_secs_f64(), memory as f64]
}

pub fn waiting_jobs() {
    let [small, large] = [100, 1000].map(at_size);
    let [ready, cpu, memory] = [0, 1, 2].map(|figure| large[figure] / small[figure]);
    println!(
        "scale: ten times the size takes {ready:.1} times as long, {cpu:.1} times the CPU and {memory:.1} times the memory"
    );
}
