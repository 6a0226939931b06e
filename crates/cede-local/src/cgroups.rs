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
        let above = parent.parent().unwrap_or(&parent);
        if !is_cgroup(&parent) && !is_cgroup(above) {
            let parent = parent.display();
            return Err(format!(
                "{parent} is not in a cgroup file system of version 2"
            ));
        }
        let is_new = !parent.exists();
        if let Err(why) = prepare(&parent, enforces_memory) {
            if is_new {
                // It is missing if it could not be made.
                let _ = fs::remove_dir(&parent);
            }
            return Err(why);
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

fn is_cgroup(path: &Path) -> bool {
    path.join("cgroup.controllers").exists()
}

fn own() -> Option<PathBuf> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    Some(Path::new(ROOT).join(path))
}

/// Makes `parent` fit for runs' cgroups, and tries all that a run will need of it.
fn prepare(parent: &Path, enforces_memory: bool) -> Result<(), String> {
    let trial = parent.join(format!("cede-trial-{}", std::process::id()));
    let parent = fs::create_dir_all(&trial)
        .and_then(|()| fs::remove_dir(&trial))
        .and_then(|()| parent.canonicalize())
        .map_err(|error| format!("cannot make cgroups in {}: {error}", parent.display()))?;
    check_jobs_can_enter(&parent)?;
    if enforces_memory {
        turn_on_memory(&parent)?;
    }
    Ok(())
}

/// A run begins in the server's cgroup. The kernel moves a process only for one who may write to
/// the nearest cgroup that holds both its old place and its new.
fn check_jobs_can_enter(parent: &Path) -> Result<(), String> {
    let Some(own) = own().filter(|_| parent.starts_with(ROOT)) else {
        return Ok(());
    };
    let common = parent.ancestors().find(|one| own.starts_with(one));
    let processes = common.unwrap_or(parent).join("cgroup.procs");
    let opened = fs::File::options().write(true).open(processes);
    opened.map(drop).map_err(|error| {
        format!(
            "cannot move processes from {} to {}: {error}; start the server in the cgroup that is delegated to you",
            own.display(),
            parent.display()
        )
    })
}

/// Lets the cgroups beneath this one limit their memory.
fn turn_on_memory(cgroup: &Path) -> Result<(), String> {
    let controllers = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap_or_default();
    if !controllers.split_whitespace().any(|one| one == "memory") {
        let above = cgroup.parent().filter(|above| is_cgroup(above));
        let lacks = || format!("{} has no memory controller", cgroup.display());
        turn_on_memory(above.ok_or_else(lacks)?)?;
    }
    fs::write(cgroup.join("cgroup.subtree_control"), "+memory").map_err(|error| {
        let cgroup = cgroup.display();
        if error.kind() == io::ErrorKind::ResourceBusy {
            format!("{cgroup} has processes of its own, so the kernel limits no memory beneath it")
        } else {
            format!("cannot turn on the memory controller in {cgroup}: {error}")
        }
    })
}

/// A cgroup and all beneath it, each before the one that holds it. A job may make some of its own.
fn tree(cgroup: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let beneath = children.flat_map(|child| tree(&child.path()));
    beneath.chain([cgroup.into()]).collect()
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

    /// Whether it has a process, or any cgroup beneath it has.
    fn is_populated(&self) -> bool {
        let events = fs::read_to_string(self.path.join("cgroup.events")).unwrap_or_default();
        events.lines().any(|line| line == "populated 1")
    }

    /// Kills its processes, and returns once none is left.
    pub fn kill(&self) {
        while self.is_populated() {
            // This file, which no fork can outrun, came with Linux 5.14.
            if self.set("cgroup.kill", "1").is_err() {
                self.kill_one_by_one();
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    fn kill_one_by_one(&self) {
        for cgroup in tree(&self.path) {
            let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
            let processes = listed.lines().flat_map(str::parse).map(Process);
            processes.for_each(|one| one.signal(Signal::KILL));
        }
    }

    pub fn remove(&self) {
        for cgroup in tree(&self.path) {
            // It is missing if the run never entered it.
            let _ = fs::remove_dir(cgroup);
        }
    }
}
