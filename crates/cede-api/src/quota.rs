//! The quota, the limits and the weight of a Project or a Tenant.

use std::collections::BTreeMap;

use cede_engine::{Cost, Dimension, GpuRations, Gpus, Rations, Sharing, model_matches};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FieldError, Quantity};

/// More names than this under one `models` are refused.
const MOST_MODELS: usize = 64;
const MOST_WEIGHT: u64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct QuotaSpec {
    /// GPUs of any maker, such as 8 or 0.5. With models, it is their sum if it is left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::decimal")]
    pub gpus: Option<Quantity>,
    /// GPUs by model, such as {MI300X: 8, MI250: 16}. A model that is left out is only borrowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::decimals_by_name")]
    pub models: Option<BTreeMap<String, Quantity>>,
    /// Bytes on the GPUs held, such as 1536Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<Quantity>,
    /// Cores, such as 64 or 500m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// Bytes, such as 512Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct LimitSpec {
    /// GPUs of any maker, such as 16 or 0.5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::decimal")]
    pub gpus: Option<Quantity>,
    /// GPUs by model, such as {MI300X: 12}. Work that takes any model then goes to another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::decimals_by_name")]
    pub models: Option<BTreeMap<String, Quantity>>,
    /// Bytes on the GPUs held, such as 3Ti.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<Quantity>,
    /// Cores, such as 128.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    /// Bytes, such as 1Ti.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// How many workloads run at once. A service counts once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^[0-9]{1,18}$"))]
    pub workloads: Option<Quantity>,
    /// GPU-hours in one calendar month, such as 5000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub monthly_gpu_hours: Option<Quantity>,
    /// The most that each submitter may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub per_user: Option<PerUserSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct PerUserSpec {
    /// GPUs of any maker, such as 8 or 0.5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::decimal")]
    pub gpus: Option<Quantity>,
    /// How many workloads run at once. A service counts once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("pattern" = "^[0-9]{1,18}$"))]
    pub workloads: Option<Quantity>,
}

/// All of those in the engine's terms.
pub(crate) struct Terms {
    /// With GPUs rounded up.
    pub quota: Rations,
    pub limit: Rations,
    pub monthly_budget: Option<Cost>,
    pub sharing: Sharing,
}

impl Terms {
    pub fn read(
        quota: Option<&QuotaSpec>,
        limit: Option<&LimitSpec>,
        weight: Option<&Quantity>,
    ) -> Result<Self, FieldError> {
        let (quota, limit) = (
            quota.cloned().unwrap_or_default(),
            limit.cloned().unwrap_or_default(),
        );
        let mut sharing = Sharing::default();
        sharing.quota = gpu_rations(quota.gpus.as_ref(), quota.models.as_ref(), "spec.quota")?;
        sharing.limit = gpu_rations(limit.gpus.as_ref(), limit.models.as_ref(), "spec.limit")?;
        let per_user = limit.per_user.unwrap_or_default();
        let workloads = per_user.workloads.as_ref().map(Quantity::whole).transpose();
        sharing.per_user.gpus = per_user.gpus.as_ref().map(gpus);
        sharing.per_user.workloads =
            workloads.map_err(|error| FieldError::new("spec.limit.perUser.workloads", error))?;
        sharing.weight = weight.map_or(Ok(sharing.weight), thousandths_of_weight)?;
        let terms = Self {
            quota: rations(
                [
                    &quota.gpus,
                    &quota.cpu,
                    &quota.memory,
                    &quota.gpu_memory,
                    &None,
                ],
                "spec.quota",
            )?,
            limit: rations(
                [
                    &limit.gpus,
                    &limit.cpu,
                    &limit.memory,
                    &limit.gpu_memory,
                    &limit.workloads,
                ],
                "spec.limit",
            )?,
            monthly_budget: limit.monthly_gpu_hours.as_ref().map(gpu_time).transpose()?,
            sharing,
        };
        terms.check_quota_within_limit()?;
        Ok(terms)
    }

    fn check_quota_within_limit(&self) -> Result<(), FieldError> {
        let below = |field: &str, limit: String, quota: String| {
            let problem = format!(
                "{limit} is below the quota of {quota}; raise the limit or lower the quota"
            );
            Err(FieldError::new(format!("spec.limit.{field}"), problem))
        };
        let Sharing { quota, limit, .. } = &self.sharing;
        let total = quota
            .gpus
            .unwrap_or_else(|| quota.models.values().copied().sum());
        if let Some(limit) = limit.gpus.filter(|limit| *limit < total) {
            return below("gpus", limit.in_words(), total.in_words());
        }
        for (model, limit) in &limit.models {
            let mut quotas = quota
                .models
                .iter()
                .filter(|(name, _)| is_same_model(name, model));
            if let Some((_, quota)) = quotas.find(|(_, quota)| *quota > limit) {
                return below(
                    &format!("models.{model}"),
                    limit.in_words(),
                    quota.in_words(),
                );
            }
        }
        for (dimension, limit) in &self.limit {
            if let Some(quota) = self.quota.get(dimension).filter(|quota| *quota > limit) {
                return below(
                    dimension.name(),
                    dimension.show(*limit),
                    dimension.show(*quota),
                );
            }
        }
        Ok(())
    }
}

/// Rounded up to a thousandth, so that 0.1428 holds a seventh.
fn gpus(written: &Quantity) -> Gpus {
    Gpus::thousandths(written.millis().unwrap_or(u64::MAX))
}

fn is_same_model(one: &str, other: &str) -> bool {
    model_matches(one, other) && model_matches(other, one)
}

fn gpu_rations(
    total: Option<&Quantity>,
    models: Option<&BTreeMap<String, Quantity>>,
    path: &str,
) -> Result<GpuRations, FieldError> {
    let mut rations = GpuRations::default();
    rations.gpus = total.map(gpus);
    if let Some(models) = models {
        check_models(models, &format!("{path}.models"))?;
        rations.models = models
            .iter()
            .map(|(name, amount)| (name.clone(), gpus(amount)))
            .collect();
    }
    Ok(rations)
}

pub(crate) fn check_models(
    models: &BTreeMap<String, Quantity>,
    path: &str,
) -> Result<(), FieldError> {
    if models.len() > MOST_MODELS {
        let problem = format!(
            "it names {} models; name at most {MOST_MODELS}",
            models.len()
        );
        return Err(FieldError::new(path, problem));
    }
    for (at, name) in models.keys().enumerate() {
        let problem = match models
            .keys()
            .take(at)
            .find(|other| is_same_model(name, other))
        {
            Some(other) => format!("{other} and {name} are the same model; keep one of them"),
            None if !model_matches(name, name) => {
                format!("{name:?} names no model; write a word of its product name, like MI300X")
            }
            None => continue,
        };
        return Err(FieldError::new(path, problem));
    }
    Ok(())
}

fn thousandths_of_weight(weight: &Quantity) -> Result<u64, FieldError> {
    let thousandths = weight.millis().ok();
    let problem =
        format!("a weight is above 0 and at most {MOST_WEIGHT}; write it like 1, 3 or 0.5");
    thousandths
        .filter(|thousandths| (1..=MOST_WEIGHT * 1000).contains(thousandths))
        .ok_or_else(|| FieldError::new("spec.weight", problem))
}

/// `written` is in the order of [`Dimension::ALL`].
fn rations(written: [&Option<Quantity>; 5], path: &str) -> Result<Rations, FieldError> {
    let mut rations = Rations::new();
    for (dimension, quantity) in Dimension::ALL.into_iter().zip(written) {
        let Some(quantity) = quantity else { continue };
        let amount = match dimension {
            Dimension::Workloads => quantity.whole(),
            Dimension::Cpu => quantity.millis(),
            Dimension::Gpus | Dimension::Memory | Dimension::GpuMemory => Ok(quantity.units()),
        };
        rations.insert(
            dimension,
            amount.map_err(|error| FieldError::new(format!("{path}.{dimension}"), error))?,
        );
    }
    Ok(rations)
}

fn gpu_time(hours: &Quantity) -> Result<Cost, FieldError> {
    let millis = hours
        .millis()
        .ok()
        .and_then(|thousandths| thousandths.checked_mul(3600));
    let problem = "it is too large to count; write fewer, or leave it out for no ceiling";
    millis
        .map(Cost)
        .ok_or_else(|| FieldError::new("spec.limit.monthlyGpuHours", problem))
}
