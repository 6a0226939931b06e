//! The first form of a Project's status.

use cede_engine::{Meter, ProjectView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Usage;
use crate::schema::any_object;
use crate::status::whole_gpu_hours;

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

/// Leaves out the meter, so that a merge patch of it keeps the one that is stored.
impl From<ProjectView> for ProjectStatus {
    fn from(view: ProjectView) -> Self {
        Self {
            used: Usage::of(&view.used),
            borrowed: Usage::of(&view.borrowed),
            running: view.running,
            waiting: view.waiting,
            monthly_gpu_hours: whole_gpu_hours(view.month_used),
            warnings: view.warnings,
            meter: None,
        }
    }
}
