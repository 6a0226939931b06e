//! Ends a run's processes: the program first, then the rest, and by force after the grace.
//!
//! A program that saves on SIGTERM needs its children, such as data loaders, until it has saved. So
//! the signal goes first to the *leaders* alone. The main process is one, and where a leader is a
//! shell, so is the program that the shell runs.
//!
//! The supervisor learns the status only of the main process and of orphans. Where a shell collects
//! its program's status, the shell's own has to stand for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rustix::process::{Signal, WaitStatus};

use super::processes::Process;

pub struct Stopping {
    /// `None` if the grace is too long to end.
    kill_at: Option<Instant>,
    /// The leaders that have not exited, each with the children that lead once it has.
    leaders: BTreeMap<Process, Vec<Process>>,
    /// All that have been leaders.
    signalled: BTreeSet<Process>,
    /// The programs below shells that had a handler for SIGTERM, and so may save.
    savers: BTreeSet<Process>,
    /// The shells that ran no such program. A trap can exit 0 all the same.
    shells_without_saver: BTreeSet<Process>,
    has_signalled_the_rest: bool,
    has_clean_exit: bool,
    has_failure: bool,
}

impl Stopping {
    /// `main` is `None` if it has exited already.
    pub fn begin(main: Option<Process>, grace: Duration) -> Self {
        let mut stopping = Self {
            kill_at: Instant::now().checked_add(grace),
            leaders: BTreeMap::new(),
            signalled: BTreeSet::new(),
            savers: BTreeSet::new(),
            shells_without_saver: BTreeSet::new(),
            has_signalled_the_rest: false,
            has_clean_exit: false,
            has_failure: false,
        };
        main.into_iter().for_each(|main| stopping.lead(main));
        stopping
    }

    fn lead(&mut self, leader: Process) {
        if leader.has_exited() || !self.signalled.insert(leader) {
            return;
        }
        // These are read before the signal, so that the commands of a shell's trap are left alone.
        let is_shell = leader.is_shell();
        let children = if is_shell {
            leader.children()
        } else {
            Vec::new()
        };
        let savers = savers_among(&children);
        if savers.is_empty() && !children.is_empty() {
            self.shells_without_saver.insert(leader);
        }
        self.savers.extend(savers);
        let is_kept_from = |child: &&Process| keeps_signal_from(leader, **child);
        let waited_for = programs_among(children.iter().filter(is_kept_from));
        self.leaders.insert(leader, programs_among(children.iter()));
        leader.signal(Signal::TERM);
        waited_for.into_iter().for_each(|one| self.lead(one));
    }

    /// Does what has become due. Call it until no process is left.
    pub fn go_on(&mut self) {
        let exited = Vec::from_iter(self.leaders.extract_if(.., |one, _| one.has_exited()));
        for heir in exited.into_iter().flat_map(|(_, heirs)| heirs) {
            // An orphan passes to the supervisor. Any other has gone, and its id may be reused.
            if heir.parent() == Some(Process::this()) {
                self.lead(heir);
            }
        }
        if self.leaders.is_empty() && !self.has_signalled_the_rest {
            self.has_signalled_the_rest = true;
            let rest = Process::this().descendants();
            rest.iter().for_each(|one| one.signal(Signal::TERM));
        }
        if self.kill_at.is_some_and(|at| at <= Instant::now()) {
            for one in Process::this().descendants() {
                self.has_failure |= !one.has_exited();
                one.signal(Signal::KILL);
            }
        }
    }

    pub fn note_exit(&mut self, process: Process, status: WaitStatus) {
        let is_saver = self.savers.contains(&process);
        if !is_saver && !self.signalled.contains(&process) {
            return;
        }
        if status.exit_status() == Some(0) {
            self.has_clean_exit |= !self.shells_without_saver.contains(&process);
        } else {
            // A shell or a helper beside the program dies of the signal, which says nothing either
            // way.
            self.has_failure |=
                is_saver || status.terminating_signal() != Some(Signal::TERM.as_raw());
        }
    }

    /// Whether the program took its SIGTERM and exited 0, and nothing had to be killed.
    pub const fn was_graceful(&self) -> bool {
        self.has_clean_exit && !self.has_failure
    }
}

/// Those of a shell's children that it is there to run. If some may act on SIGTERM, the others are
/// taken to serve them, as `tee` does in a pipeline.
fn programs_among<'a>(children: impl Iterator<Item = &'a Process>) -> Vec<Process> {
    let may_act = |child: &Process| child.is_shell() || child.catches(Signal::TERM);
    let (acting, others): (Vec<_>, Vec<_>) = children.copied().partition(may_act);
    if acting.is_empty() { others } else { acting }
}

/// The programs that handle SIGTERM among a shell's children, and among those of the shells that it
/// runs.
fn savers_among(children: &[Process]) -> Vec<Process> {
    let mut savers = Vec::new();
    for child in children {
        if child.is_shell() {
            savers.extend(savers_among(&child.children()));
        } else if child.catches(Signal::TERM) {
            savers.push(*child);
        }
    }
    savers
}

/// Whether a shell would neither die of SIGTERM nor pass it on while this child runs. A trap waits
/// for the command in the foreground, but runs at once beside one in the background, and signalling
/// that too could cut its save short.
fn keeps_signal_from(shell: Process, child: Process) -> bool {
    shell.ignores(Signal::TERM) || shell.catches(Signal::TERM) && !is_in_background(shell, child)
}

/// A script's `&` gives the command `/dev/null` to read, and has it ignore SIGQUIT until it sets a
/// handler. The supervisor opens the run's own input for writing too, so that the two differ.
fn is_in_background(shell: Process, child: Process) -> bool {
    child.has_read_only_null_input()
        && !shell.has_read_only_null_input()
        && (child.ignores(Signal::QUIT) || child.catches(Signal::QUIT))
}
