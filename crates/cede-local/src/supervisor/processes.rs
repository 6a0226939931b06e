//! Reads processes from `/proc`, and signals them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::process::{self, Pid, Signal};

use serde::{Deserialize, Serialize};

use super::{COMMAND, POLL_INTERVAL};

const SHELLS: [&str; 11] = [
    "sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process(pub i32);

/// A process's id with the clock tick at which it began, which tells it from a later one of that id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Birth {
    pid: i32,
    tick: u64,
}

impl Birth {
    /// As after Ctrl-Z.
    pub fn is_paused(&self) -> bool {
        matches!(Process(self.pid).state_and_parent(), Some(('T', _)))
    }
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

    /// The fields of its `stat` file, from the third on.
    fn stat(self) -> Option<Vec<String>> {
        // The second is its name, in brackets, which may hold anything.
        let stat = fs::read(self.path("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        Some(
            stat.rsplit_once(')')?
                .1
                .split_whitespace()
                .take(20)
                .map(Into::into)
                .collect(),
        )
    }

    fn state_and_parent(self) -> Option<(char, Self)> {
        let stat = self.stat()?;
        Some((
            stat.first()?.chars().next()?,
            Self(stat.get(1)?.parse().ok()?),
        ))
    }

    pub fn birth(self) -> Option<Birth> {
        let tick = self.stat()?.get(19)?.parse().ok()?;
        Some(Birth { pid: self.0, tick })
    }

    pub fn parent(self) -> Option<Self> {
        Some(self.state_and_parent()?.1)
    }

    /// Whether it has exited, even if nobody has collected its status yet.
    pub fn has_exited(self) -> bool {
        // A process whose first thread has ended looks like a zombie while its others go on.
        let threads = || fs::read_dir(self.path("task")).map_or(0, Iterator::count);
        let state = self.state_and_parent();
        state.is_none_or(|(state, _)| state == 'Z' && threads() <= 1)
    }

    /// Whether it may run its own code before it next takes a signal.
    pub fn is_awake(self) -> bool {
        matches!(self.state_and_parent(), Some(('R' | 'S', _)))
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
    let words = [
        b"cede",
        COMMAND.as_bytes(),
        directory.as_os_str().as_bytes(),
        b"",
    ];
    let (command_line, server) = (words.join(&0), process::geteuid().as_raw());
    let is_supervisor = |one: &Process| {
        fs::read(one.path("cmdline")).is_ok_and(|line| line == command_line)
            && fs::metadata(one.path("")).is_ok_and(|entry| entry.uid() == server)
    };
    let doomed = Process::all()
        .filter(is_supervisor)
        .flat_map(Process::descendants);
    doomed.for_each(|one| one.signal(Signal::KILL));
}

/// Kills every process that has this entry in its environment, and returns once none is left.
pub fn kill_marked(entry: &str) {
    let is_marked = |one: &Process| {
        fs::read(one.path("environ")).is_ok_and(|all| {
            all.split(|byte| *byte == 0)
                .any(|one| one == entry.as_bytes())
        })
    };
    loop {
        let marked: Vec<_> = Process::all().filter(is_marked).collect();
        if marked.is_empty() {
            return;
        }
        marked.iter().for_each(|one| one.signal(Signal::KILL));
        std::thread::sleep(POLL_INTERVAL);
    }
}
