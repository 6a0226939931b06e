//! Reads processes from `/proc`, and signals them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::{self, Pid, Signal};
use serde::{Deserialize, Serialize};

use super::{COMMAND, POLL_INTERVAL};
use crate::runs::MARK;

/// The kernel's `PF_EXITING`.
const EXITING: u64 = 4;
const SHELLS: [&str; 11] = [
    "sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process(pub i32);

pub struct Stat {
    /// The kernel keeps 15 bytes of it.
    pub program: String,
    pub is_exiting: bool,
    state: char,
    parent: Process,
    birth_tick: u64,
}

/// A process's id with the clock tick at which it began, which tells it from a later one of that id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Birth {
    pid: i32,
    tick: u64,
}

impl Birth {
    /// As after Ctrl-Z.
    pub fn is_paused(&self) -> bool {
        Process(self.pid).state() == Some('T')
    }

    /// Whether it is this very process, and has not exited.
    pub fn is_alive(&self) -> bool {
        let process = Process(self.pid);
        process.birth() == Some(*self) && !process.has_exited()
    }
}

impl Process {
    pub fn this() -> Self {
        Self(process::getpid().as_raw_pid())
    }

    fn all() -> impl Iterator<Item = Self> {
        fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self))
    }

    fn path(self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0)
    }

    fn read(self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.path(name)).ok()
    }

    /// One of its files, which may hold its name in any encoding.
    pub fn text(self, name: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read(name)?).into_owned())
    }

    pub fn stat(self) -> Option<Stat> {
        let stat = self.text("stat")?;
        // The name, in brackets, may hold anything.
        let (program, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let field = |at: usize| rest.split_whitespace().nth(at);
        Some(Stat {
            program: program.into(),
            state: field(0)?.chars().next()?,
            parent: Self(field(1)?.parse().ok()?),
            is_exiting: field(6)?.parse::<u64>().ok()? & EXITING != 0,
            birth_tick: field(19)?.parse().ok()?,
        })
    }

    fn state(self) -> Option<char> {
        Some(self.stat()?.state)
    }

    pub fn birth(self) -> Option<Birth> {
        let tick = self.stat()?.birth_tick;
        Some(Birth { pid: self.0, tick })
    }

    pub fn parent(self) -> Option<Self> {
        Some(self.stat()?.parent)
    }

    /// The directory of the run that it supervises, if it is a supervisor of this server's user.
    pub fn supervised_run(self) -> Option<PathBuf> {
        let line = self.read("cmdline")?;
        let [b"cede", command, directory, b""] = Vec::from_iter(line.split(|byte| *byte == 0))[..]
        else {
            return None;
        };
        let is_ours = || {
            fs::metadata(self.path(""))
                .is_ok_and(|entry| entry.uid() == process::geteuid().as_raw())
        };
        (command == COMMAND.as_bytes() && is_ours()).then(|| OsStr::from_bytes(directory).into())
    }

    /// The directories of the runs whose [`MARK`] it was started with.
    pub fn marked_runs(self) -> Vec<PathBuf> {
        let environment = self.read("environ").unwrap_or_default();
        let entries = environment.split(|byte| *byte == 0);
        let marks =
            entries.filter_map(|entry| entry.strip_prefix(MARK.as_bytes())?.strip_prefix(b"="));
        marks.map(|mark| OsStr::from_bytes(mark).into()).collect()
    }

    /// Whether it has exited, even if nobody has collected its status yet.
    pub fn has_exited(self) -> bool {
        // A process whose first thread has ended looks like a zombie while its others go on.
        let threads = || fs::read_dir(self.path("task")).map_or(0, Iterator::count);
        self.state()
            .is_none_or(|state| state == 'Z' && threads() <= 1)
    }

    /// Whether it may run its own code before it next takes a signal.
    pub fn is_awake(self) -> bool {
        matches!(self.state(), Some('R' | 'S'))
    }

    pub fn children(self) -> Vec<Self> {
        Self::all()
            .filter(|one| one.parent() == Some(self))
            .collect()
    }

    /// Parents come before their children.
    pub fn descendants(self) -> Vec<Self> {
        let mut children: BTreeMap<Self, Vec<Self>> = BTreeMap::new();
        for one in Self::all() {
            if let Some(parent) = one.parent() {
                children.entry(parent).or_default().push(one);
            }
        }
        let (mut all, mut next) = (children.remove(&self).unwrap_or_default(), 0);
        while let Some(one) = all.get(next) {
            all.extend(children.remove(one).unwrap_or_default());
            next += 1;
        }
        all
    }

    pub fn signal(self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.0) {
            // The process may have just gone, which is no failure.
            let _ = process::kill_process(pid, signal);
        }
    }

    fn has_in_mask(self, mask: &str, signal: Signal) -> bool {
        let status = fs::read(self.path("status")).unwrap_or_default();
        let bits = String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| u128::from_str_radix(line.strip_prefix(mask)?.trim(), 16).ok());
        bits.is_some_and(|bits| bits >> (signal.as_raw() - 1) & 1 == 1)
    }

    pub fn catches(self, signal: Signal) -> bool {
        self.has_in_mask("SigCgt:", signal)
    }

    pub fn ignores(self, signal: Signal) -> bool {
        self.has_in_mask("SigIgn:", signal)
    }

    /// This goes by the program and not by the process's name, which for a script is the script's.
    pub fn is_shell(self) -> bool {
        let program = fs::read_link(self.path("exe")).unwrap_or_default();
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        // The program may be called `ksh93`, or `bash (deleted)` after an upgrade.
        let name = name.trim_end_matches(" (deleted)");
        SHELLS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || "-.".contains(c)))
    }

    /// Whether its standard input is `/dev/null`, opened only for reading.
    pub fn has_read_only_null_input(self) -> bool {
        let input = self.path("fd/0");
        // The link's mode is that in which the file was opened.
        let is_read_only = |link: fs::Metadata| link.permissions().mode() & 0o200 == 0;
        fs::read_link(&input).is_ok_and(|file| file == Path::new("/dev/null"))
            && fs::symlink_metadata(&input).is_ok_and(is_read_only)
    }
}

/// Kills all that is below the supervisor of the run with this directory.
pub fn kill_supervised(directory: &Path) {
    let is_supervisor = |one: &Process| one.supervised_run().is_some_and(|run| run == directory);
    let doomed = Process::all()
        .filter(is_supervisor)
        .flat_map(Process::descendants);
    doomed.for_each(|one| one.signal(Signal::KILL));
}

/// Kills every process that has the mark of the run with this directory, and returns once none is left.
pub fn kill_marked(directory: &Path) {
    let is_marked = |one: &Process| one.marked_runs().iter().any(|run| run == directory);
    loop {
        let marked: Vec<_> = Process::all().filter(is_marked).collect();
        if marked.is_empty() {
            return;
        }
        marked.iter().for_each(|one| one.signal(Signal::KILL));
        std::thread::sleep(POLL_INTERVAL);
    }
}
