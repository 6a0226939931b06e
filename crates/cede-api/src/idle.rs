//! A project's settings for idle preemption.

use cede_engine::{IdlePolicy, IdleRule, Labels, Span, Vendor};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, FieldError, Quantity, keys};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IdlePreemptionSpec {
    /// Whether idle workloads are stopped. While it is false, the other settings do nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// Always stops a workload when its timer runs out. OnPressure, the default, does so only for
    /// work that lacks GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("enum" = ["Always", "OnPressure"]))]
    pub policy: Option<IdlePolicy>,
    /// A GPU below this percentage of activity is idle. Required when enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub threshold: Option<i64>,
    /// How long all of a workload's GPUs must stay idle, such as 30m. Required when enabled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timer: Option<Duration>,
    /// The makers whose GPUs are watched. By default, amd.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Vec<String>>", extend("items" = {"type": "string", "enum": ["amd", "nvidia"]}))]
    pub vendors: Option<Vec<Vendor>>,
    /// The timer starts no earlier than this long after a workload's pods, for slow loading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_grace: Option<Duration>,
    /// How many replicas of each idle Deployment keep running. By default, 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = u32::MAX))]
    pub keep_replicas: Option<u32>,
    /// Stop nobody, and list what would have been stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report_only: Option<bool>,
}

impl IdlePreemptionSpec {
    /// `None` while it is disabled.
    pub(crate) fn to_rule(&self) -> Result<Option<IdleRule>, FieldError> {
        let error = |field: &str, problem: &str| {
            FieldError::new(format!("spec.idlePreemption.{field}"), problem)
        };
        let threshold = self.threshold.map(|written| {
            percentage(written).ok_or_else(|| {
                error(
                    "threshold",
                    &format!("{written} is not from 0 to 100; write 10"),
                )
            })
        });
        let threshold = threshold.transpose()?;
        if self.enabled != Some(true) {
            return Ok(None);
        }
        let threshold = threshold.ok_or_else(|| {
            error(
                "threshold",
                "it is required when enabled; write a percentage, like 10",
            )
        })?;
        let timer = self
            .timer
            .ok_or_else(|| error("timer", "it is required when enabled; write it like 30m"))?
            .0;
        if timer == Span::ZERO {
            return Err(error("timer", "it cannot be 0; write it like 30m"));
        }
        if self.vendors.as_ref().is_some_and(Vec::is_empty) {
            return Err(error(
                "vendors",
                "with none, no GPU is watched; list amd, nvidia or both",
            ));
        }
        Ok(Some(IdleRule {
            policy: self.policy.unwrap_or(IdlePolicy::OnPressure),
            threshold,
            timer,
            vendors: self.vendors.clone().unwrap_or_else(|| vec![Vendor::Amd]),
            startup_grace: self.startup_grace.unwrap_or_default().0,
            keep_replicas: self.keep_replicas.unwrap_or(1),
            report_only: self.report_only.unwrap_or(false),
        }))
    }

    /// These settings, with what they leave out taken from Kaiwo's annotations on the project's
    /// namespace.
    pub(crate) fn or_kaiwo(&self, annotations: &Labels) -> Result<Self, FieldError> {
        let mut merged = self.clone();
        let boolean = |text: &str| text.to_ascii_lowercase().parse().ok();
        fill(
            &mut merged.enabled,
            annotations,
            "enabled",
            "true or false",
            boolean,
        )?;
        if merged.enabled != Some(true) {
            return Ok(merged);
        }
        // Kaiwo takes fractions. Rounding down stops nothing that Kaiwo would have left running.
        let whole =
            |text: &str| i64::try_from(text.parse::<Quantity>().ok()?.millis().ok()? / 1000).ok();
        let threshold = |text: &str| whole(text).filter(|whole| percentage(*whole).is_some());
        fill(
            &mut merged.threshold,
            annotations,
            "threshold",
            "a percentage from 0 to 100",
            threshold,
        )?;
        fill(
            &mut merged.timer,
            annotations,
            "grace-period",
            "a duration, like 10m",
            |text| text.parse().ok(),
        )?;
        let policy = |text: &str| serde_json::from_value(text.into()).ok();
        fill(
            &mut merged.policy,
            annotations,
            "policy",
            "OnPressure or Always",
            policy,
        )?;
        Ok(merged)
    }
}

fn percentage(written: i64) -> Option<u8> {
    u8::try_from(written).ok().filter(|percent| *percent <= 100)
}

fn fill<T>(
    setting: &mut Option<T>,
    annotations: &Labels,
    name: &str,
    wanted: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<(), FieldError> {
    let key = format!("{}{name}", keys::KAIWO_IDLE);
    if let (None, Some(text)) = (&setting, annotations.get(&key)) {
        let error = || {
            FieldError::new(
                format!("the namespace's annotation {key}"),
                format!("write {wanted}"),
            )
        };
        *setting = Some(parse(text.trim()).ok_or_else(error)?);
    }
    Ok(())
}
