//! Runs that were stopped because they could not go on where they were.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::workload::HIDDEN_IN_WORDS;
use super::{Cost, Gpus, PreemptionId, Time, WorkloadId};

/// Why a run is withdrawn. Events and stored standings carry it as words, and this type alone
/// writes and reads those. The words are therefore a stored format: never change them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WithdrawalCause {
    Drain {
        node: String,
    },
    /// The node has stopped answering.
    LostNode {
        node: String,
    },
    /// The node was removed from the cluster.
    RemovedNode {
        node: String,
    },
    FailedCard {
        node: String,
        card: String,
        fault: String,
    },
    /// It starts again at once on another node, so that a waiter can have its room.
    Move {
        to: String,
        by: WorkloadId,
        preemption: PreemptionId,
    },
    /// Its owner ended it, so it is stopped and not placed again.
    Cancelled,
    /// Its program exited of its own accord, and its owner has asked for it to be started again.
    Exited {
        code: i32,
    },
    Other(String),
}

const CANCELLED: &str = "it was cancelled";
const EXITED: &str = "it exited with code ";

impl WithdrawalCause {
    /// Reads what [`fmt::Display`] wrote. Words that a driver adds after those about a node are
    /// passed over.
    pub fn from_words(why: &str) -> Self {
        if why == CANCELLED {
            return Self::Cancelled;
        } else if let Some(Ok(code)) = why.strip_prefix(EXITED).map(str::parse) {
            return Self::Exited { code };
        }
        Self::about_move(why)
            .or_else(|| Self::about_node(why))
            .or_else(|| Self::about_card(why))
            .unwrap_or_else(|| Self::Other(why.into()))
    }

    pub(crate) fn about_move(why: &str) -> Option<Self> {
        let (to, rest) = why
            .strip_prefix("moved to ")?
            .split_once(" to make room for ")?;
        let (by, preemption) = rest.strip_suffix(')')?.rsplit_once(" (preemption ")?;
        Some(Self::Move {
            to: to.into(),
            by: if by == HIDDEN_IN_WORDS {
                WorkloadId::hidden()
            } else {
                by.into()
            },
            preemption: PreemptionId(preemption.into()),
        })
    }

    fn about_node(why: &str) -> Option<Self> {
        let (node, state) = why.strip_prefix("node ")?.split_once(" is ")?;
        let node = node.to_owned();
        if state.starts_with("being drained") {
            Some(Self::Drain { node })
        } else if state.starts_with("lost") {
            Some(Self::LostNode { node })
        } else if state.starts_with("gone") {
            Some(Self::RemovedNode { node })
        } else {
            None
        }
    }

    fn about_card(why: &str) -> Option<Self> {
        let (card, rest) = why.strip_prefix("card ")?.split_once(" of ")?;
        let (node, fault) = rest.split_once(" failed: ")?;
        Some(Self::FailedCard {
            node: node.into(),
            card: card.into(),
            fault: fault.into(),
        })
    }

    /// The name for scripts, under which reports and metrics count it.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Drain { .. } => "Drain",
            Self::LostNode { .. } | Self::RemovedNode { .. } => "LostNode",
            Self::FailedCard { .. } => "FailedCard",
            Self::Move { .. } => "Move",
            Self::Cancelled => "Cancelled",
            Self::Exited { .. } => "Exited",
            Self::Other(_) => "Other",
        }
    }

    pub fn node(&self) -> Option<&str> {
        match self {
            Self::Drain { node }
            | Self::LostNode { node }
            | Self::RemovedNode { node }
            | Self::FailedCard { node, .. } => Some(node),
            Self::Move { .. } | Self::Cancelled | Self::Exited { .. } | Self::Other(_) => None,
        }
    }
}

impl fmt::Display for WithdrawalCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drain { node } => write!(f, "node {node} is being drained"),
            Self::LostNode { node } => write!(f, "node {node} is lost"),
            Self::RemovedNode { node } => write!(f, "node {node} is gone"),
            Self::FailedCard { node, card, fault } => {
                write!(f, "card {card} of {node} failed: {fault}")
            }
            Self::Move { to, by, preemption } => write!(
                f,
                "moved to {to} to make room for {by} (preemption {preemption})"
            ),
            Self::Cancelled => f.write_str(CANCELLED),
            Self::Exited { code } => write!(f, "{EXITED}{code}"),
            Self::Other(why) => f.write_str(why),
        }
    }
}

impl Serialize for WithdrawalCause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for WithdrawalCause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|why| Self::from_words(&why))
    }
}

/// A run that had started, and was stopped to be placed again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WithdrawnRun {
    pub workload: WorkloadId,
    pub project: String,
    /// When the run was admitted, which tells it from the workload's other runs.
    pub admitted: Time,
    pub stopped: Time,
    pub cause: WithdrawalCause,
    /// The one that the cause names, or else the run's only node.
    pub node: Option<String>,
    /// Rounded up.
    pub gpus: u64,
    pub exact_gpus: Gpus,
    /// Its unsaved work, the time it spent saving on request, and the time it is expected to take
    /// to restore.
    pub lost: Cost,
}
