//! Carries out the server's orders to freeze a run's processes and to thaw them.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::copier::{Answer, Task};
use super::processes::Process;
use super::{COPY, POLL_INTERVAL, duration, own_command};
use crate::cgroups::Cgroup;
use crate::freezing::{Freeze, Order};
use crate::runs::{Launch, RunDirectory};

/// A thaw gets this many times as long as its freeze did. Nobody else waits for it, and giving it
/// up loses the job's work.
const THAW_PATIENCE: u32 = 4;

pub struct Freezer {
    run: RunDirectory,
    library_path: Option<String>,
    cgroup: Option<Cgroup>,
    last_order: Option<Order>,
    frozen: Option<Frozen>,
    /// Over the freezes that are over, with their copies.
    time_frozen: Duration,
}

struct Frozen {
    by: Freeze,
    /// The ids of the processes whose GPU memory was copied out.
    copied: Vec<i32>,
    since: Instant,
}

/// An order could not be carried out, so the run must be stopped. Its directory says why.
pub struct Failed;

impl Freezer {
    pub fn new(run: RunDirectory, launch: &Launch) -> Self {
        Self {
            run,
            library_path: launch.library_path.clone(),
            cgroup: launch.cgroup.clone(),
            last_order: None,
            frozen: None,
            time_frozen: Duration::ZERO,
        }
    }

    pub const fn is_frozen(&self) -> bool {
        self.frozen.is_some()
    }

    pub fn time_frozen(&self) -> Duration {
        let present = self.frozen.as_ref().map(|frozen| frozen.since.elapsed());
        self.time_frozen + present.unwrap_or_default()
    }

    /// Carries out the server's order if it is new, which may take a while.
    pub fn follow_order(&mut self) -> Result<(), Failed> {
        let order = self.run.order();
        let Some(order) = order.filter(|order| self.last_order.as_ref() != Some(order)) else {
            return Ok(());
        };
        let outcome = match &order {
            Order::Freeze(order) => self.freeze(order),
            Order::Thaw { cards } => self
                .thaw(cards)
                .map_err(|why| format!("it could not be thawed: {why}")),
        };
        self.last_order = Some(order);
        outcome.map_err(|why| {
            self.run.record_failure(&why);
            Failed
        })
    }

    /// Lets the processes run again so that they can be stopped. Their GPU memory stays where it is,
    /// since their cards may be another job's by now.
    pub fn give_up(&mut self) {
        if self.frozen.take().is_some() {
            resume();
        }
    }

    fn freeze(&mut self, order: &Freeze) -> Result<(), String> {
        // It is still frozen if the order to thaw was replaced before it was seen.
        let mut frozen = match self.frozen.take() {
            Some(frozen) => frozen,
            None => self
                .copy_and_pause(order)
                .inspect_err(|_| self.undo(order))?,
        };
        frozen.by.run = order.run;
        self.run
            .record_frozen(&self.frozen.insert(frozen).by)
            .map_err(|error| format!("its run's directory cannot be written: {error}"))
    }

    fn copy_and_pause(&self, order: &Freeze) -> Result<Frozen, String> {
        let (mut by, allowance) = (order.clone(), duration(order.allowance));
        let since = Instant::now();
        let copied = if order.is_cuda {
            self.cgroup
                .iter()
                .try_for_each(Cgroup::lift_memory_limit)
                .map_err(unlimited)?;
            let (cards, spare_bytes) = (order.cards.clone(), order.spare_bytes);
            self.copy(&Task::Out { cards, spare_bytes }, allowance)?
        } else {
            pause(Process::this(), allowance).map(|()| Vec::new())?
        };
        // A job that has yet to use CUDA will look for the cards that its environment names.
        if copied.is_empty() {
            (by.is_cuda, by.bytes) = (false, 0);
        }
        Ok(Frozen { by, copied, since })
    }

    /// Takes back a freeze that has failed part of the way, so that the job can still save on
    /// SIGTERM.
    fn undo(&self, order: &Freeze) {
        resume();
        if order.is_cuda {
            let (from, to, copied) = Default::default();
            // If this fails too, the stop that follows ends in a kill.
            let _ = self.copy(&Task::Back { from, to, copied }, duration(order.allowance));
        }
    }

    fn thaw(&mut self, cards: &[String]) -> Result<(), String> {
        let Some(Frozen { by, copied, since }) = self.frozen.take() else {
            return Ok(());
        };
        // The driver restores a process through one of that process's own threads.
        resume();
        if by.is_cuda {
            let (from, to) = (by.cards, cards.to_vec());
            let allowance = duration(by.allowance).saturating_mul(THAW_PATIENCE);
            self.copy(&Task::Back { from, to, copied }, allowance)?;
        }
        self.time_frozen += since.elapsed();
        self.cgroup
            .iter()
            .try_for_each(Cgroup::limit_memory)
            .map_err(unlimited)
    }

    /// The driver's calls may hang or crash, so they are made in a process that can be killed.
    fn copy(&self, task: &Task, allowance: Duration) -> Answer {
        let unable = |error| format!("the process that copies GPU memory failed: {error}");
        let library_path = self.library_path.iter();
        let mut copier = own_command(COPY)
            .arg(serde_json::json!(task).to_string())
            .envs(library_path.map(|path| ("LD_LIBRARY_PATH", path)))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(unable)?;
        let began = Instant::now();
        while copier.try_wait().map_err(unable)?.is_none() {
            if began.elapsed() > allowance {
                // It may be stuck in the kernel, so it is left for the supervisor's loop to collect.
                let _ = copier.kill();
                let seconds = allowance.as_secs();
                return Err(format!("copying its GPU memory took over {seconds}s"));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        let output = copier.wait_with_output().map_err(unable)?;
        // The driver may have printed something first.
        let printed = String::from_utf8_lossy(&output.stdout);
        serde_json::from_str(printed.lines().last().unwrap_or_default()).unwrap_or_else(|_| {
            Err(format!(
                "the process that copies GPU memory ended with {}",
                output.status
            ))
        })
    }
}

fn unlimited(error: std::io::Error) -> String {
    format!("its limit of memory cannot be changed: {error}")
}

/// Pauses all that is below the supervisor, but for the caller.
pub fn pause(supervisor: Process, allowance: Duration) -> Result<(), String> {
    let (began, mut paused) = (Instant::now(), Vec::new());
    // A process may fork before its signal arrives, so this goes on until a look finds no change.
    loop {
        let mut all = supervisor.descendants();
        all.retain(|one| *one != Process::this());
        if all == paused && !all.iter().any(|one| one.is_awake()) {
            return Ok(());
        } else if began.elapsed() > allowance {
            return Err("its processes would not stay paused".into());
        }
        all.iter().for_each(|one| one.signal(Signal::STOP));
        paused = all;
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Children go first, so that no parent sees one of them paused.
fn resume() {
    let all = Process::this().descendants();
    all.iter().rev().for_each(|one| one.signal(Signal::CONT));
}
