//! Finds out from `/proc` whose a process on a card is.

use std::path::Path;

use crate::runs::RunDirectory;
use crate::shell::words_after;
use crate::supervisor::Process;
use crate::{Caller, user_of};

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

fn uid(process: Process) -> Option<u32> {
    words_after(&process.text("status")?, "Uid:")?
        .next()?
        .parse()
        .ok()
}

/// The job that has this run directory, unless it is another server's.
fn job_in(data: &Path, directory: &Path) -> Option<i64> {
    let number = directory.file_name()?.to_str()?.parse().ok()?;
    (RunDirectory::of(data, number).0 == directory).then_some(number)
}

fn job_by_supervisor(data: &Path, process: Process) -> Option<i64> {
    let ancestors = std::iter::successors(Some(process), |one| one.parent());
    let mut runs = ancestors
        .take(MOST_ANCESTORS)
        .filter_map(Process::supervised_run);
    runs.find_map(|run| job_in(data, &run))
}

/// This finds a process whose supervisor was killed, or that a daemon started for the job.
fn job_by_mark(data: &Path, process: Process) -> Option<i64> {
    job_in(data, process.marked_runs().first()?)
}

/// `None` for a process that is ending or has ended, or that this server cannot see.
pub(super) fn owner(data: &Path, pid: u32) -> Option<Owner> {
    let process = Process(pid.try_into().ok()?);
    let job = job_by_supervisor(data, process).or_else(|| job_by_mark(data, process));
    let caller = Caller {
        uid: uid(process)?,
        ..Caller::default()
    };
    // This comes last, since a process that ended meanwhile would seem to be of no job.
    let program = process.stat().filter(|stat| !stat.is_exiting)?.program;
    let user = user_of(&caller).name;
    Some(Owner { user, program, job })
}
