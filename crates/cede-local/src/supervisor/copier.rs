//! The short-lived child of a supervisor that copies a run's memory out of NVIDIA's cards, or back.

use std::time::Duration;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::cuda::{Cuda, GpuPair, State};
use super::freezer::pause;
use super::processes::Process;
use crate::memory;

/// How long a process gets to finish the work that it has sent to its cards.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// Cards are named by their UUIDs.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Copies the memory out, and pauses the processes.
    Out {
        cards: Vec<String>,
        spare_bytes: u64,
    },
    /// Brings every process back from whatever state it is in. Those in `copied` must be among
    /// them.
    Back {
        from: Vec<String>,
        to: Vec<String>,
        copied: Vec<i32>,
    },
}

/// The ids of the processes that were acted on, or why the task failed.
pub type Answer = Result<Vec<i32>, String>;

/// Does a task for the supervisor that is this process's parent, and returns the line to print for
/// it.
pub fn copy_gpu_memory(task: &str) -> String {
    let supervisor = Process::this().parent().unwrap_or(Process::this());
    let answer = match serde_json::from_str(task) {
        Ok(Task::Out { cards, spare_bytes }) => copy_out(supervisor, &cards, spare_bytes),
        Ok(Task::Back { from, to, copied }) => copy_back(supervisor, &from, &to, &copied),
        Err(error) => Err(format!("only cede's supervisor runs this command: {error}")),
    };
    serde_json::json!(answer).to_string()
}

fn unreadable(error: NvmlError) -> String {
    format!("NVML cannot read the cards: {error}")
}

/// The run's processes that use CUDA.
fn users_of_cuda(cuda: &Cuda, supervisor: Process) -> Result<Vec<(i32, State)>, String> {
    let mut users = Vec::new();
    for one in supervisor.descendants() {
        if one != Process::this() {
            users.extend(cuda.state(one.0)?.map(|state| (one.0, state)));
        }
    }
    Ok(users)
}

fn copy_out(supervisor: Process, cards: &[String], spare_bytes: u64) -> Answer {
    let (cuda, nvml) = (Cuda::load()?, Nvml::init().map_err(unreadable)?);
    let mut used = 0_u64;
    for card in cards {
        let device = nvml.device_by_uuid(card.as_str()).map_err(unreadable)?;
        used = used.saturating_add(device.memory_info().map_err(unreadable)?.used);
    }
    if let Some(why) = memory::shortage(used, spare_bytes) {
        return Err(why);
    }
    let users = users_of_cuda(&cuda, supervisor)?;
    let users = Vec::from_iter(users.into_iter().map(|(pid, _)| pid));
    // A process that is not locked yet could be waiting for one whose memory is already gone.
    (users.iter()).try_for_each(|pid| cuda.lock(*pid, LOCK_TIMEOUT))?;
    users.iter().try_for_each(|pid| cuda.checkpoint(*pid))?;
    // The supervisor limits the time of this whole process.
    pause(supervisor, Duration::MAX)?;
    check_none_is_left(&nvml, cards, supervisor, &users)?;
    Ok(users)
}

/// A process that the driver would not show, or that has only just begun to use CUDA, still has
/// memory on the cards, and the next job would run out.
fn check_none_is_left(
    nvml: &Nvml,
    cards: &[String],
    supervisor: Process,
    copied: &[i32],
) -> Result<(), String> {
    let of_run = supervisor.descendants();
    for card in cards {
        let device = nvml.device_by_uuid(card.as_str()).map_err(unreadable)?;
        for listed in device.running_compute_processes().map_err(unreadable)? {
            let pid = listed.pid.cast_signed();
            // In a container NVML gives the host's ids, which match none of the run's.
            let may_be_ours = of_run.contains(&Process(pid)) || copied.is_empty();
            if may_be_ours && !copied.contains(&pid) {
                return Err(format!(
                    "the driver cannot save process {pid}, which is on its cards"
                ));
            }
        }
    }
    Ok(())
}

fn copy_back(supervisor: Process, from: &[String], to: &[String], copied: &[i32]) -> Answer {
    let (cuda, pairs) = (Cuda::load()?, remapping(from, to)?);
    let users = users_of_cuda(&cuda, supervisor)?;
    let is_lost = |pid: &&i32| !users.iter().any(|(user, _)| user == *pid);
    if let Some(pid) = copied.iter().find(is_lost) {
        return Err(format!("the driver no longer knows process {pid}"));
    }
    // No process goes on until all have their memory.
    for (pid, state) in &users {
        match state {
            State::Running | State::Locked => {}
            State::Checkpointed => cuda.restore(*pid, &pairs)?,
            State::Unusable => return Err(format!("the driver has ruined process {pid}")),
        }
    }
    for (pid, _) in users.iter().filter(|(_, state)| *state != State::Running) {
        cuda.unlock(*pid)?;
    }
    Ok(users.into_iter().map(|(pid, _)| pid).collect())
}

/// Swaps each card that the job leaves with one that it gains. The driver wants a pair for every
/// card of the machine, or none at all.
fn remapping(from: &[String], to: &[String]) -> Result<Vec<GpuPair>, String> {
    let left = from.iter().filter(|card| !to.contains(card));
    let gained = to.iter().filter(|card| !from.contains(card));
    let swaps = Vec::from_iter(
        left.zip(gained)
            .flat_map(|(old, new)| [(old, new), (new, old)]),
    );
    if swaps.is_empty() {
        return Ok(Vec::new());
    }
    let nvml = Nvml::init().map_err(unreadable)?;
    let pair = |index| {
        let card = nvml.device_by_index(index).and_then(|one| one.uuid());
        let card = card.map_err(unreadable)?;
        let swap = swaps.iter().find(|(old, _)| **old == card);
        GpuPair::new(&card, swap.map_or(&card, |(_, new)| new))
    };
    (0..nvml.device_count().map_err(unreadable)?)
        .map(pair)
        .collect()
}
