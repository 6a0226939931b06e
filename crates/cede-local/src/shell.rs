//! The context of the process that submitted a job, which the job's command takes on.
//!
//! The client sends its environment. All else is read from the kernel, so that nobody can claim
//! higher limits or a better niceness than they have.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;

use rustix::fs::Mode;
use rustix::process::{self, Pid, Resource, Rlimit};
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

use crate::supervisor::Process;

/// Each with its name in `/proc/PID/limits`.
const LIMITS: [(&str, Resource); 16] = [
    ("Max cpu time", Resource::Cpu),
    ("Max file size", Resource::Fsize),
    ("Max data size", Resource::Data),
    ("Max stack size", Resource::Stack),
    ("Max core file size", Resource::Core),
    ("Max resident set", Resource::Rss),
    ("Max processes", Resource::Nproc),
    ("Max open files", Resource::Nofile),
    ("Max locked memory", Resource::Memlock),
    ("Max address space", Resource::As),
    ("Max file locks", Resource::Locks),
    ("Max pending signals", Resource::Sigpending),
    ("Max msgqueue size", Resource::Msgqueue),
    ("Max nice priority", Resource::Nice),
    ("Max realtime priority", Resource::Rtprio),
    ("Max realtime timeout", Resource::Rttime),
];

/// A stored format: add fields with defaults, and rename none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shell {
    pub environment: BTreeMap<String, String>,
    /// The variables that are not UTF-8.
    pub raw_environment: Vec<(OsString, OsString)>,
    /// `None` where the server cannot see the client's process. The job then has the server's.
    pub context: Option<Context>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    umask: u32,
    nice: i32,
    oom_score_adj: i32,
    /// Soft and hard, by their names in [`LIMITS`]. `None` is no limit.
    limits: BTreeMap<String, [Option<u64>; 2]>,
    /// The cores that it may run on.
    cores: Vec<usize>,
}

impl Context {
    /// `None` if the process has gone, or is not that user's.
    pub fn of(pid: i32, uid: u32) -> Option<Self> {
        let file = |name| Process(pid).text(name);
        let (limits, process) = (file("limits")?, Some(Pid::from_raw(pid)?));
        let limit = |(name, _): (&str, Resource)| {
            let mut words = words_after(&limits, name)?;
            let [soft, hard] = [words.next()?, words.next()?].map(|word| word.parse().ok());
            Some((name.to_owned(), [soft, hard]))
        };
        let cores = rustix::thread::sched_getaffinity(process).ok()?;
        let mut context = Self {
            umask: 0,
            nice: process::getpriority_process(process).ok()?,
            oom_score_adj: file("oom_score_adj")?.trim().parse().ok()?,
            limits: LIMITS.into_iter().filter_map(limit).collect(),
            cores: Vec::from_iter((0..CpuSet::MAX_CPU).filter(|core| cores.is_set(*core))),
        };
        // The status is read last, since the id may have passed to another user's process.
        let status = file("status")?;
        context.umask = u32::from_str_radix(words_after(&status, "Umask:")?.next()?, 8).ok()?;
        let is_theirs = words_after(&status, "Uid:")?.all(|one| one.parse() == Ok(uid));
        is_theirs.then_some(context)
    }

    /// Gives it to this process, as far as this process may. A server that is not root cannot pass
    /// its own hard limits or its niceness, and its jobs then keep those.
    pub fn take_on(&self) {
        process::umask(Mode::from_raw_mode(self.umask));
        let _ = process::setpriority_process(None, self.nice);
        let _ = fs::write("/proc/self/oom_score_adj", self.oom_score_adj.to_string());
        let mut cores = CpuSet::new();
        self.cores.iter().for_each(|core| cores.set(*core));
        let _ = rustix::thread::sched_setaffinity(None, &cores);
        for (name, resource) in LIMITS {
            let Some(&[soft, hard]) = self.limits.get(name) else {
                continue;
            };
            let set_within = |most: Option<u64>| {
                let [current, maximum] = [soft, hard].map(|one| one.into_iter().chain(most).min());
                process::setrlimit(resource, Rlimit { current, maximum })
            };
            let _ = set_within(None).or_else(|_| set_within(process::getrlimit(resource).maximum));
        }
    }
}

/// The words of the line that begins with this label, in a file of `/proc`.
pub fn words_after<'a>(
    file: &'a str,
    label: &str,
) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    let rest = file.lines().find_map(|line| line.strip_prefix(label))?;
    Some(rest.split_whitespace())
}
