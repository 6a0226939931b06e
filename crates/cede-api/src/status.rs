//! What cede reports, and stores, on Projects, Tenants, Reservations and Settings. Stored formats:
//! add, and never rename.

use cede_engine::{
    AccountView, Booking, Cost, Dimension, GpuRations, Gpus, MeterV2, Rations, ReservationView,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema::any_object;
use crate::text::plain;

/// What cede last saw of the project, or of the tenant with all that is beneath it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct AccountStatus {
    /// The tenants above it, the nearest first.
    pub tenants: Vec<String>,
    /// The quota of GPUs that is in force. A tenant's is at least the sum of those beneath it.
    pub quota_gpus: Gpus,
    /// What its running and stopping work requests.
    pub used: UsageV2,
    /// Room that is kept for it and not yet in use: for waiters whose victims are leaving, and by open
    /// reservations. It counts against the quota and the limits.
    pub held: UsageV2,
    /// The part of what it uses that is above its quota.
    pub borrowed: UsageV2,
    /// Its GPUs of each model that its quota or its limit names.
    pub models: Vec<ModelStatus>,
    /// How many of its workloads run.
    pub running: usize,
    /// How many of its workloads wait.
    pub waiting: usize,
    /// The whole GPU-hours that it had used this month when this status was written.
    pub monthly_gpu_hours: u64,
    /// What an administrator should know.
    pub warnings: Vec<String>,
    /// What cede needs to go on counting its usage and its borrowing after a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub meter: Option<MeterV2>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ModelStatus {
    pub name: String,
    /// GPUs of this model that its running and stopping work requests.
    pub used: Gpus,
    /// The part of those that is above its quota of the model.
    pub borrowed: Gpus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct UsageV2 {
    #[serde(flatten)]
    pub rounded: Usage,
    /// GPUs, with a part of a card as its share of that.
    pub exact_gpus: Gpus,
    /// The same with up to three decimals, for kubectl's table.
    pub shown_gpus: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Usage {
    /// GPUs of any maker, rounded up.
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
impl From<AccountView> for AccountStatus {
    fn from(view: AccountView) -> Self {
        let usage = |rations, exact: &GpuRations| UsageV2 {
            rounded: Usage::of(rations),
            exact_gpus: exact.gpus.unwrap_or_default(),
            shown_gpus: exact.gpus.unwrap_or_default().to_string(),
        };
        let borrowed = &view.exact_borrowed.models;
        let model = |(name, used): (&String, &Gpus)| ModelStatus {
            name: name.clone(),
            used: *used,
            borrowed: borrowed.get(name).copied().unwrap_or_default(),
        };
        Self {
            quota_gpus: view.exact_quota.gpus.unwrap_or_default(),
            used: usage(&view.used, &view.exact_used),
            held: usage(&view.held, &view.exact_held),
            borrowed: usage(&view.borrowed, &view.exact_borrowed),
            models: view.exact_used.models.iter().map(model).collect(),
            running: view.running,
            waiting: view.waiting,
            monthly_gpu_hours: whole_gpu_hours(view.month_used),
            tenants: view.tenants,
            warnings: view.rounded.warnings.iter().map(|one| plain(one)).collect(),
            meter: None,
        }
    }
}

pub(crate) const fn whole_gpu_hours(time: Cost) -> u64 {
    time.0 / 3_600_000
}

/// Leaves out the booking, so that a merge patch of it keeps the one that is stored.
impl From<ReservationView> for ReservationStatus {
    fn from(view: ReservationView) -> Self {
        Self {
            phase: format!("{:?}", view.phase),
            nodes: view.room.into_keys().collect(),
            used: view.used,
            shortfall: view.shortfall,
            message: plain(&view.message.unwrap_or_default()),
            booking: None,
        }
    }
}

impl Usage {
    pub(crate) fn of(rations: &Rations) -> Self {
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
