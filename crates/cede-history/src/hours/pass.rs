//! What one pass of a scheduler says of usage.

use cede_engine::{Cost, Time};
use serde::{Deserialize, Serialize};

use crate::store::text;

/// In characters. PostgreSQL refuses to index a very long name, and that would hold up all records.
const LONGEST_NAME: usize = 400;

/// What the engine calls the model of a card that names none.
pub const UNKNOWN_MODEL: &str = "unknown";

/// A stored format, as are [`Party`] and [`Stream`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Held,
    Borrowed,
    Idle,
    /// Reserved, and not used by the work that it is for.
    Reserved,
    /// All that a project holds, whoever and wherever.
    Project,
}

impl Measure {
    pub const ITEMISED: [Self; 4] = [Self::Held, Self::Borrowed, Self::Idle, Self::Reserved];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Borrowed => "borrowed",
            Self::Idle => "idle",
            Self::Reserved => "reserved",
            Self::Project => "project",
        }
    }
}

/// Whom GPU time is counted for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Party {
    pub project: String,
    /// Those above the project at the time, from the top down.
    pub tenants: Vec<String>,
    /// Empty where it is not known.
    pub user: String,
}

impl Party {
    pub fn new(project: &str, tenants: &[String], user: &str) -> Self {
        Self {
            project: text(project),
            tenants: tenants.to_vec(),
            user: storable(user),
        }
    }

    pub fn stream(&self, measure: Measure, model: &str) -> Stream {
        Stream {
            measure,
            party: self.clone(),
            model: stored_model(model),
        }
    }
}

fn storable(name: &str) -> String {
    text(name).chars().take(LONGEST_NAME).collect()
}

pub fn stored_model(model: &str) -> String {
    if model == UNKNOWN_MODEL {
        String::new()
    } else {
        storable(model)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stream {
    pub measure: Measure,
    pub party: Party,
    /// Empty where it is not known.
    pub model: String,
}

/// A source that has begun, changed or ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub source: String,
    /// What it adds to each stream, in [units](super::levels::UNITS_PER_GPU).
    pub adds: Vec<(Stream, i64)>,
    /// When it began. A source that the history has already changes at the time of the pass.
    pub began: Time,
    pub ended: Option<Time>,
    /// When it ends by itself, as a reservation does.
    pub ends_by: Option<Time>,
}

/// A project's monthly meter.
#[derive(Clone, Debug)]
pub struct Reading {
    /// With no user.
    pub party: Party,
    /// From the start of the month until the pass.
    pub used: Cost,
    /// When its GPUs in use last changed before the pass.
    pub changed: Time,
}

#[derive(Clone, Debug)]
pub struct Census {
    pub month_start: Time,
    pub readings: Vec<Reading>,
}

/// What one pass changed in the GPUs that runs and reservations have. Only a
/// [`UsageTracker`](super::UsageTracker) makes these, and they must be stored in its order.
#[derive(Clone, Debug)]
pub struct UsagePass {
    /// The time of its tracker's first pass, which tells one scheduler's term from another's.
    pub(super) term: Time,
    /// From 1 in each term.
    pub(super) number: i64,
    pub(super) at: Time,
    pub(super) changes: Vec<Change>,
    /// With this, `changes` has every source that there is.
    pub(super) census: Option<Census>,
}
