//! Traces from text, by way of real files.

use std::fs;
use std::path::Path;

use cede_sim::{Options, Outcome, Policy, Pool, Projects, Summary, Trace, TraceError, replay};

pub const HEADER: &str = "name,project,submit_time,duration,gpus,priority,checkpoint_interval,checkpoint_time,restore_time";

pub fn with_file<T>(contents: impl AsRef<[u8]>, read: impl FnOnce(&Path) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input");
    fs::write(&path, contents).unwrap();
    read(&path)
}

/// `quotas` are rows such as `a,8`.
pub fn projects(quotas: &str) -> Projects {
    with_file(format!("name,gpus\n{quotas}"), Projects::read).unwrap()
}

/// With the projects `a` and `b`.
pub fn read(jobs: impl AsRef<[u8]>) -> Result<Trace, TraceError> {
    with_file(jobs, |path| Trace::read(path, projects("a,8\nb,8")))
}

/// `rows` go under [`HEADER`].
pub fn trace(quotas: &str, rows: &str) -> Trace {
    with_file(format!("{HEADER}\n{rows}"), |path| {
        Trace::read(path, projects(quotas))
    })
    .unwrap()
}

/// On nodes of 8 GPUs, with every plan checked.
pub fn outcome(trace: &Trace, nodes: u32, policy: Policy) -> Outcome {
    let options = Options {
        check: true,
        ..Options::default()
    };
    let replay = replay(
        trace,
        &Pool::new(trace, nodes, 8),
        policy,
        &options,
        &mut || {},
    )
    .unwrap();
    Outcome {
        policy,
        summary: Summary::of(trace, &replay),
        replay,
    }
}
