//! The real binary: `cargo xtask bench system [-- machine | array | pages | preemption | burst | scale]`.

mod cluster;
#[path = "../../tests/cede/harness/mod.rs"]
mod harness;
mod machine;
mod scale;

use std::time::Duration;

fn main() {
    let names: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let all: [(&str, fn()); 6] = [
        ("machine", machine::starts),
        ("array", machine::array),
        ("pages", machine::pages),
        ("preemption", cluster::preemption),
        ("burst", cluster::burst),
        ("scale", scale::waiting_jobs),
    ];
    all.into_iter()
        .filter(|(name, _)| names.is_empty() || names.iter().any(|one| one == name))
        .for_each(|(_, run)| run());
}

fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times = Vec::from_iter(times);
    times.sort();
    times[times.len() / 2]
}

/// The most that a process has had resident.
fn peak_mebibytes(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

/// User and system time, which Linux counts in hundredths of a second.
fn cpu_time(pid: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap());
    Duration::from_millis(10 * ticks.sum::<u64>())
}
