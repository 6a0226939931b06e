//! The `Settings` kind.

use std::collections::BTreeMap;

use cede_engine::{Fact, Patience, Settings, Span};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AutoscalerSpec, Duration, FieldError, LostNodesSpec, Quantity, WorkloadKind};

/// The numbers that an administrator may tune. Whatever is left out keeps its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
#[schemars(rename = "SettingsSpec")]
pub struct SettingsSpecV2 {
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
    /// The most that a workload may lose by being moved to other nodes for a waiter that may not
    /// stop it. By default, 15m. 0 turns such moves off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::duration::or_zero")]
    pub move_max_loss: Option<Duration>,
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
    /// The most that interruptions raise the least run to. The rest counts as cost when victims
    /// are chosen. 0s turns both off.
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
    /// What becomes of the work on a node that has stopped answering.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_nodes: Option<LostNodesSpec>,
    /// Whether and how cede asks an autoscaler for nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub autoscaler: Option<AutoscalerSpec>,
    /// Whether borrowers go by how little their accounts have borrowed lately.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fair_share: Option<FairShareSpec>,
    /// What one GPU-hour costs, by model, such as {MI300X: 2.5}. Usage then has a cost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::decimals_by_name")]
    pub prices: Option<BTreeMap<String, Quantity>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct FairShareSpec {
    /// By default, false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// After this long, borrowing counts for half. By default, 7d.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub half_life: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PatienceSpec {
    /// The patience of class low.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub low: Option<ClassPatienceSpec>,
    /// The patience of class medium.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub medium: Option<ClassPatienceSpec>,
    /// The patience of class high.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high: Option<ClassPatienceSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClassPatienceSpec {
    /// A waiter may destroy urgency × its GPUs × (time waited + headStart) of unsaved work.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = u32::MAX))]
    pub urgency: Option<u32>,
    /// Counted as already waited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_start: Option<Duration>,
    /// After this long it stops its victims whatever they cost. 0s means always at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<Duration>,
}

impl SettingsSpecV2 {
    /// Validates the settings, and lays them over the engine's defaults.
    pub fn to_settings(&self) -> Result<Settings, FieldError> {
        let half_life = self.fair_share.as_ref().and_then(|one| one.half_life);
        let zeros = [
            (
                "spec.fairShare.halfLife",
                half_life == Some(Duration(Span::ZERO)),
            ),
            ("spec.concurrentSaves", self.concurrent_saves == Some(0)),
            ("spec.searchSteps", self.search_steps == Some(0)),
            (
                "spec.bindDeadline",
                self.bind_deadline == Some(Duration(Span::ZERO)),
            ),
        ];
        if let Some((path, _)) = zeros.into_iter().find(|(_, zero)| *zero) {
            return Err(FieldError::new(
                path,
                "it cannot be 0; write more, or leave it out for the default",
            ));
        }
        if self.headroom_percent.is_some_and(|percent| percent > 100) {
            return Err(FieldError::new(
                "spec.headroomPercent",
                "write a percentage from 0 to 100, like 16",
            ));
        }
        if let Some(autoscaler) = &self.autoscaler {
            autoscaler
                .check()
                .map_err(|error| error.under("spec.autoscaler"))?;
        }
        if let Some(prices) = &self.prices {
            crate::quota::check_models(prices, "spec.prices")?;
        }
        let mut settings = Settings::default();
        settings.headroom_percent = self.headroom_percent.unwrap_or(settings.headroom_percent);
        if let Some(hours) = self.spare_above_gpu_hours {
            settings.spare_above =
                (hours > 0).then(|| cede_engine::Cost::of(1000, Span::hours(hours.into())));
        }
        let classes = self.patience.clone().unwrap_or_default();
        set_patience(&mut settings.low, classes.low);
        set_patience(&mut settings.medium, classes.medium);
        set_patience(&mut settings.high, classes.high);
        settings.hold_after = self.hold_after.map(|after| after.0).or(settings.hold_after);
        settings.concurrent_saves = self.concurrent_saves.unwrap_or(settings.concurrent_saves);
        settings.search_steps = self.search_steps.unwrap_or(settings.search_steps);
        set(&mut settings.headroom_max_wait, self.headroom_max_wait);
        set(&mut settings.young, self.young_victim_age);
        set(&mut settings.reclaim_max_wait, self.reclaim_max_wait);
        set(&mut settings.restore_time, self.restore_time);
        set(&mut settings.declared_time_cap, self.declared_time_cap);
        set(&mut settings.min_runtime_step, self.min_runtime_step);
        set(&mut settings.min_runtime_cap, self.min_runtime_cap);
        set(&mut settings.save_margin, self.save_margin);
        set(&mut settings.stop_margin, self.stop_margin);
        set(&mut settings.bind_deadline, self.bind_deadline);
        set(&mut settings.set_aside, self.set_aside);
        settings.month_offset = self
            .month_offset
            .as_deref()
            .map_or(Ok(settings.month_offset), utc_offset)?;
        for (index, kind) in self.workload_kinds.iter().flatten().enumerate() {
            kind.check()
                .map_err(|error| error.under(&format!("spec.workloadKinds[{index}]")))?;
        }
        Ok(settings)
    }

    /// What [`Self::to_settings`] has no place for. The engine should hear these before that.
    pub fn facts(&self) -> Vec<Fact> {
        let fair_share = self
            .fair_share
            .as_ref()
            .filter(|one| one.enabled == Some(true));
        let half_life =
            |one: &FairShareSpec| one.half_life.map_or(Fact::DEFAULT_HALF_LIFE, |span| span.0);
        let most = self.move_max_loss.map(|most| most.0);
        vec![
            Fact::MoveMaxLoss(most.unwrap_or(Fact::DEFAULT_MOVE_MAX_LOSS)),
            Fact::FairShare(fair_share.map(half_life)),
        ]
    }

    /// Its own descriptions of kinds, and the built-in ones that they do not replace.
    pub fn kinds(&self) -> Vec<WorkloadKind> {
        let mut kinds: Vec<WorkloadKind> = Vec::new();
        for kind in self
            .workload_kinds
            .iter()
            .flatten()
            .cloned()
            .chain(WorkloadKind::built_in())
        {
            if !kinds
                .iter()
                .any(|earlier| earlier.is(kind.group(), &kind.kind))
            {
                kinds.push(kind);
            }
        }
        kinds
    }
}

fn utc_offset(text: &str) -> Result<Span, FieldError> {
    let read = || {
        let (sign, rest) = text
            .strip_prefix('+')
            .map(|rest| (1, rest))
            .or(text.strip_prefix('-').map(|rest| (-1, rest)))?;
        let (hours, minutes) = rest.split_once(':')?;
        let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
        if hours > 14 || minutes >= 60 {
            return None;
        }
        Some(Span::minutes(
            sign * (i64::from(hours) * 60 + i64::from(minutes)),
        ))
    };
    read().ok_or_else(|| {
        FieldError::new(
            "spec.monthOffset",
            r#"write an offset from UTC, like "+02:00" or "-08:00""#,
        )
    })
}

fn set(span: &mut Span, given: Option<Duration>) {
    *span = given.map_or(*span, |given| given.0);
}

fn set_patience(patience: &mut Patience, given: Option<ClassPatienceSpec>) {
    let given = given.unwrap_or_default();
    patience.urgency = given.urgency.unwrap_or(patience.urgency);
    set(&mut patience.head_start, given.head_start);
    set(&mut patience.max_wait, given.max_wait);
}
