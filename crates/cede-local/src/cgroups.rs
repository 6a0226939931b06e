//! A cgroup of version 2 for each run, which no process of the run can leave by accident.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::identity::hash;
use crate::shell::words_after;
use crate::supervisor::{POLL_INTERVAL, Process};

const ROOT: &str = "/sys/fs/cgroup";
/// Beneath the root, for a server that enforces memory. The kernel limits the memory of a cgroup
/// only if its parent has no processes, and the server's own cgroup has the server.
const FOR_LIMITS: &str = "cede";

/// Where a server makes its runs' cgroups.
#[derive(Clone, Debug)]
pub struct Cgroups {
    parent: PathBuf,
    enforces_memory: bool,
}

impl Cgroups {
    /// Beneath `parent`, or else where it suits. The error says why the server cannot have them.
    pub fn new(parent: Option<&Path>, enforces_memory: bool) -> Result<Self, String> {
        let parent = match parent {
            Some(parent) => std::path::absolute(parent).map_err(|error| error.to_string())?,
            None if enforces_memory => Path::new(ROOT).join(FOR_LIMITS),
            None => own().ok_or("the server is in no cgroup of version 2")?,
        };
        let is_cgroup = |path: &Path| path.join("cgroup.controllers").exists();
        let above = parent.parent().unwrap_or(&parent);
        if !is_cgroup(&parent) && !is_cgroup(above) {
            let parent = parent.display();
            return Err(format!(
                "{parent} is not in a cgroup file system of version 2"
            ));
        }
        let failed = |what: &str, error| format!("cannot {what} {}: {error}", parent.display());
        let trial = parent.join(format!("cede-trial-{}", std::process::id()));
        fs::create_dir_all(&trial)
            .and_then(|()| fs::remove_dir(&trial))
            .map_err(|error| failed("make cgroups in", error))?;
        if enforces_memory {
            let enable = |path: &Path| fs::write(path.join("cgroup.subtree_control"), "+memory");
            enable(&parent)
                .or_else(|_| enable(above).and_then(|()| enable(&parent)))
                .map_err(|error| failed("turn on the memory controller in", error))?;
        }
        Ok(Self {
            parent,
            enforces_memory,
        })
    }

    pub fn parent(&self) -> &Path {
        &self.parent
    }

    /// For the run with this directory, of a job that asks for so much memory.
    pub(crate) fn for_run(&self, directory: &Path, memory_bytes: u64) -> Cgroup {
        // Servers with different data directories may share a parent.
        let distinction = &hash(&directory.to_string_lossy())[..8];
        let number = directory.file_name().unwrap_or_default().display();
        Cgroup {
            path: self.parent.join(format!("cede-job-{number}-{distinction}")),
            memory_limit: Some(memory_bytes).filter(|bytes| self.enforces_memory && *bytes > 0),
        }
    }
}

fn own() -> Option<PathBuf> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    Some(Path::new(ROOT).join(path))
}

/// One run's cgroup. Its supervisor stays outside, so that nothing which ends the run ends that too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    path: PathBuf,
    memory_limit: Option<u64>,
}

impl Cgroup {
    fn set(&self, file: &str, value: &str) -> io::Result<()> {
        fs::write(self.path.join(file), value)
    }

    pub const fn has_limit(&self) -> bool {
        self.memory_limit.is_some()
    }

    /// Makes it, and moves this process into it.
    pub fn enter(&self) -> io::Result<()> {
        // One that an earlier run left would still count that run's kills.
        self.remove();
        fs::create_dir_all(&self.path)?;
        if self.has_limit() {
            self.limit_memory()?;
            // A job that has lost one worker would hang on its cards.
            self.set("memory.oom.group", "1")?;
            // A kernel that does not count swap lacks this file.
            let _ = self.set("memory.swap.max", "0");
        }
        self.set("cgroup.procs", "0")
    }

    pub fn limit_memory(&self) -> io::Result<()> {
        (self.memory_limit).map_or(Ok(()), |bytes| self.set("memory.max", &bytes.to_string()))
    }

    /// For a freeze, since the copy of a job's GPU memory is charged to its cgroup.
    pub fn lift_memory_limit(&self) -> io::Result<()> {
        (self.memory_limit).map_or(Ok(()), |_| self.set("memory.max", "max"))
    }

    /// Whether the kernel has killed its processes for passing its own limit.
    pub fn has_run_out_of_memory(&self) -> bool {
        let events = fs::read_to_string(self.path.join("memory.events")).unwrap_or_default();
        let has =
            |event| words_after(&events, event).is_some_and(|mut count| count.next() != Some("0"));
        self.has_limit() && has("oom ") && has("oom_kill ")
    }

    /// Kills its processes, and returns once none is left.
    pub fn kill(&self) {
        loop {
            let listed = fs::read_to_string(self.path.join("cgroup.procs")).unwrap_or_default();
            if listed.is_empty() {
                return;
            }
            // This file, which no fork can outrun, came with Linux 5.14.
            if self.set("cgroup.kill", "1").is_err() {
                let processes = listed.lines().flat_map(str::parse).map(Process);
                processes.for_each(|one| one.signal(Signal::KILL));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn remove(&self) {
        // It is missing if the run never entered it.
        let _ = fs::remove_dir(&self.path);
    }
}
