//! What cede reports, and stores, on Projects, Reservations and Settings. Stored formats: add, and
//! never rename.

use cede_engine::{Booking, Cost, Dimension, Meter, ProjectView, Rations, ReservationView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::any_object;

/// What cede last saw of the project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProjectStatus {
    /// What its running, stopping and held work requests.
    pub used: Usage,
    /// The part of what it uses that is above its quota.
    pub borrowed: Usage,
    /// How many of its workloads run.
    pub running: usize,
    /// How many of its workloads wait.
    pub waiting: usize,
    /// The whole GPU-hours that it had used this month when this status was written.
    pub monthly_gpu_hours: u64,
    /// What an administrator should know.
    pub warnings: Vec<String>,
    /// What cede needs to go on counting the month's usage after a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub meter: Option<Meter>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// GPUs of any maker.
    pub gpus: u64,
    /// Memory on those GPUs, as a Kubernetes quantity.
    pub gpu_memory: String,
    /// Cores, as a Kubernetes quantity.
    pub cpu: String,
    /// Bytes, as a Kubernetes quantity.
    pub memory: String,
}

/// What cede last saw of the reservation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReservationStatus {
    /// Refused, Upcoming, Clearing, Active or Ended.
    pub phase: String,
    /// Where its GPUs are.
    pub nodes: Vec<String>,
    /// GPUs in use by the work that it is for.
    pub used: u64,
    /// GPUs promised that no healthy card backs.
    pub shortfall: u64,
    /// Why it is refused, or the cause of the shortfall. Empty when all is well.
    pub message: String,
    /// What cede needs to keep its room after a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub booking: Option<Booking>,
}

/// What cede made of the settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SettingsStatus {
    /// Why they are not in force. Empty when they are.
    pub warnings: Vec<String>,
}

/// Leaves out the meter, so that a merge patch of it keeps the one that is stored.
impl From<ProjectView> for ProjectStatus {
    fn from(view: ProjectView) -> Self {
        const GPU_HOUR: Cost = Cost(3_600_000);
        Self {
            used: Usage::of(&view.used),
            borrowed: Usage::of(&view.borrowed),
            running: view.running,
            waiting: view.waiting,
            monthly_gpu_hours: view.month_used.0 / GPU_HOUR.0,
            warnings: view.warnings,
            meter: None,
        }
    }
}

/// Leaves out the booking, so that a merge patch of it keeps the one that is stored.
impl From<ReservationView> for ReservationStatus {
    fn from(view: ReservationView) -> Self {
        Self {
            phase: format!("{:?}", view.phase),
            nodes: view.room.into_keys().collect(),
            used: view.used,
            shortfall: view.shortfall,
            message: view.message.unwrap_or_default(),
            booking: None,
        }
    }
}

impl Usage {
    fn of(rations: &Rations) -> Self {
        const BYTES: &[&str] = &["", "Ki", "Mi", "Gi", "Ti"];
        let amount = |dimension| rations.get(&dimension).copied().unwrap_or_default();
        Self {
            gpus: amount(Dimension::Gpus),
            gpu_memory: exactly(amount(Dimension::GpuMemory), 1024, BYTES),
            cpu: exactly(amount(Dimension::Cpu), 1000, &["m", ""]),
            memory: exactly(amount(Dimension::Memory), 1024, BYTES),
        }
    }
}

/// In the largest of `units`, each `step` times the one before, that loses nothing.
fn exactly(amount: u64, step: u64, units: &[&str]) -> String {
    match units {
        _ if amount == 0 => "0".into(),
        [_, larger @ ..] if !larger.is_empty() && amount.is_multiple_of(step) => {
            exactly(amount / step, step, larger)
        }
        _ => format!("{amount}{}", units.first().copied().unwrap_or_default()),
    }
}
