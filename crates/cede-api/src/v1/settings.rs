//! The first form of the `Settings` kind.

use cede_engine::Settings;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, FieldError, PatienceSpec, SettingsSpecV2, WorkloadKind};

/// The numbers that an administrator may tune. Whatever is left out keeps its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SettingsSpec {
    /// The name under which this cluster is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// After this long, the first waiter that would fit once current Jobs end holds nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold_after: Option<Duration>,
    /// How long each built-in class waits for a cheaper start. Other classes follow the nearest at
    /// or below them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patience: Option<PatienceSpec>,
    /// The longest that work inside its quota waits for a cheaper start, whatever its class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaim_max_wait: Option<Duration>,
    /// At the max wait, victims that would lose more GPU-hours than this are spared if higher
    /// priorities of their tier would lose at most half as much. 0 turns the rule off.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = u32::MAX))]
    pub spare_above_gpu_hours: Option<u32>,
    /// Work below medium that cannot save and has been stopped borrows again only while this share
    /// of the GPUs is free. 0 turns the rule off.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub headroom_percent: Option<u8>,
    /// The longest that such work waits for headroom.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom_max_wait: Option<Duration>,
    /// Victims younger than this cost nothing in the patience test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub young_victim_age: Option<Duration>,
    /// The restore time of a workload that declares none and has never been measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_time: Option<Duration>,
    /// Restore time, save time and termination grace each count for at most this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_time_cap: Option<Duration>,
    /// Each interruption adds this to the least that the next run lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_runtime_step: Option<Duration>,
    /// The most that interruptions raise the least run to. 0s turns the rule off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_runtime_cap: Option<Duration>,
    /// How many victims save at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = u32::MAX))]
    pub concurrent_saves: Option<u32>,
    /// Added to twice a victim's save time to give the deadline for its checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save_margin: Option<Duration>,
    /// Added to a victim's termination grace to give the deadline for its pods to be gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_margin: Option<Duration>,
    /// A pod that has not bound after this long has its workload placed again elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bind_deadline: Option<Duration>,
    /// The bound on one search for victims, in steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = u32::MAX))]
    pub search_steps: Option<u32>,
    /// How long a node whose kubelet rejected a GPU pod takes no GPU work, and a workload avoids a
    /// node where it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<Duration>,
    /// The offset from UTC of the calendar month of monthlyGpuHours, such as "+02:00".
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^[+-][0-9]{2}:[0-9]{2}$"))]
    pub month_offset: Option<String>,
    /// Lets a pod start with a ResourceClaim that cede cannot evaluate. No quota or limit counts
    /// that claim's devices. Without this, such a pod waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_resource_claims: Option<bool>,
    /// Further kinds of workload. One with the group and kind of a built-in description replaces
    /// it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload_kinds: Option<Vec<WorkloadKind>>,
}

impl From<SettingsSpec> for SettingsSpecV2 {
    fn from(old: SettingsSpec) -> Self {
        Self {
            cluster_name: old.cluster_name,
            hold_after: old.hold_after,
            patience: old.patience,
            reclaim_max_wait: old.reclaim_max_wait,
            spare_above_gpu_hours: old.spare_above_gpu_hours,
            headroom_percent: old.headroom_percent,
            headroom_max_wait: old.headroom_max_wait,
            young_victim_age: old.young_victim_age,
            restore_time: old.restore_time,
            declared_time_cap: old.declared_time_cap,
            min_runtime_step: old.min_runtime_step,
            min_runtime_cap: old.min_runtime_cap,
            concurrent_saves: old.concurrent_saves,
            save_margin: old.save_margin,
            stop_margin: old.stop_margin,
            bind_deadline: old.bind_deadline,
            search_steps: old.search_steps,
            set_aside: old.set_aside,
            month_offset: old.month_offset,
            allow_resource_claims: old.allow_resource_claims,
            workload_kinds: old.workload_kinds,
            ..Self::default()
        }
    }
}

impl SettingsSpec {
    /// See [`SettingsSpecV2::to_settings`].
    pub fn to_settings(&self) -> Result<Settings, FieldError> {
        SettingsSpecV2::from(self.clone()).to_settings()
    }

    /// See [`SettingsSpecV2::kinds`].
    pub fn kinds(&self) -> Vec<WorkloadKind> {
        SettingsSpecV2::from(self.clone()).kinds()
    }
}
