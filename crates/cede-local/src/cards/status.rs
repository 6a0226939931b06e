//! What the socket says of the cards. Add fields with defaults, and rename none.

use cede_engine::{Time, WorkloadId};
use serde::{Deserialize, Serialize};

/// One device: a card, or a slice or a partition of one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CardStatus {
    /// What commands call it, such as `3`, `2/5` for a slice, or `amd-0` beside another maker's.
    pub card: String,
    /// What runs store of it: NVIDIA's UUID, or else its index.
    pub name: String,
    pub model: String,
    pub state: CardState,
    pub holder: Option<CardHolder>,
    /// Percent.
    pub activity: Option<u8>,
    pub memory_used: Option<u64>,
    pub memory_total: Option<u64>,
    pub outside: Vec<OutsideUse>,
    pub out_of_service: Option<OutOfService>,
    pub fault: Option<String>,
}

/// Each device is in one state, so the states add up to the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CardState {
    /// A job holds it.
    Held,
    /// It is out of service, and the job that held it then still does.
    Draining,
    /// No job holds it, and something else uses it.
    Outside,
    Disabled,
    Unhealthy,
    #[default]
    Free,
}

/// A job. Both fields are `None` for a caller who may not read its project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CardHolder {
    pub workload: Option<WorkloadId>,
    pub submitter: Option<String>,
}

/// A process on a card that it was not given. With no `pid`, memory that no known process explains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OutsideUse {
    pub user: Option<String>,
    pub pid: Option<u32>,
    /// The program's name alone, since arguments may hold secrets.
    pub program: Option<String>,
    pub memory_bytes: Option<u64>,
    /// The job that the process belongs to, if it is one of cede's.
    pub job: Option<CardHolder>,
}

/// This is stored too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OutOfService {
    pub by: String,
    pub since: Time,
    pub reason: Option<String>,
    /// The job on the card is stopped, and does not run on.
    pub stop: bool,
}
