//! Finds out from `/proc` whose a process on a card is.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::runs::{MARK, RunDirectory};
use crate::{Caller, supervisor, user_of};

/// The kernel's `PF_EXITING`.
const EXITING: u64 = 4;
/// Pids that are used again while their parents are read could form a cycle.
const MOST_ANCESTORS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Owner {
    pub user: String,
    /// The kernel keeps 15 bytes of it.
    pub program: String,
    /// The number of the job that started it.
    pub job: Option<i64>,
}

struct Stat {
    program: String,
    parent: u32,
    is_exiting: bool,
}

fn read(pid: u32, file: &str) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/{file}")).ok()
}

fn stat(pid: u32) -> Option<Stat> {
    let stat = read(pid, "stat")?;
    let stat = String::from_utf8_lossy(&stat);
    // The name, in brackets, may hold anything.
    let (program, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let field = |at: usize| rest.split_whitespace().nth(at)?.parse::<u64>().ok();
    Some(Stat {
        program: program.into(),
        parent: field(1)?.try_into().ok()?,
        is_exiting: field(6)? & EXITING != 0,
    })
}

fn uid(pid: u32) -> Option<u32> {
    let status = read(pid, "status")?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    ids.split_whitespace().next()?.parse().ok()
}

/// The job that has this run directory, unless it is another server's.
fn job_in(data: &Path, directory: &[u8]) -> Option<i64> {
    let directory = Path::new(OsStr::from_bytes(directory));
    let number = directory.file_name()?.to_str()?.parse().ok()?;
    (RunDirectory::of(data, number).0 == directory).then_some(number)
}

fn job_by_supervisor(data: &Path, pid: u32) -> Option<i64> {
    let supervised = |pid| {
        let line = read(pid, "cmdline")?;
        let mut words = line.split(|byte| *byte == 0).skip(1);
        (words.next()? == supervisor::COMMAND.as_bytes()).then_some(())?;
        words.find_map(|word| job_in(data, word))
    };
    let ancestors = std::iter::successors(Some(pid), |pid| Some(stat(*pid)?.parent));
    ancestors.take(MOST_ANCESTORS).find_map(supervised)
}

/// This finds a process whose supervisor was killed, or that a daemon started for the job.
fn job_by_mark(data: &Path, pid: u32) -> Option<i64> {
    let environment = read(pid, "environ")?;
    let mut entries = environment.split(|byte| *byte == 0);
    let mark = entries.find_map(|entry| entry.strip_prefix(MARK.as_bytes())?.strip_prefix(b"="));
    job_in(data, mark?)
}

/// `None` for a process that is ending or has ended, or that this server cannot see.
pub(super) fn owner(data: &Path, pid: u32) -> Option<Owner> {
    let job = job_by_supervisor(data, pid).or_else(|| job_by_mark(data, pid));
    let caller = Caller {
        uid: uid(pid)?,
        ..Caller::default()
    };
    // This comes last, since a process that ended meanwhile would seem to be of no job.
    let Stat { program, .. } = stat(pid).filter(|stat| !stat.is_exiting)?;
    let user = user_of(&caller).name;
    Some(Owner { user, program, job })
}
