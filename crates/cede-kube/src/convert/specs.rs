//! The specs of Kueue's kinds, in all their versions.
//!
//! A field of a spec that is not known here may be a newer Kueue's, and is noted. One among the
//! amounts is refused, since a misspelt limit would otherwise be lifted.

use std::collections::BTreeMap;

use cede_api::{LabelSelector, Quantity, Scalar};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

/// The fields that have no counterpart, by name.
pub(super) type Others = BTreeMap<String, Value>;

pub(super) fn check_name(name: &str) -> Result<(), &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = |c| is_plain(c) || "-.".contains(c);
    if name.starts_with(is_plain) && name.ends_with(is_plain) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(
        "this is no name of an object; use lower-case letters and digits, with inner hyphens or dots",
    )
}

/// The name of another object, or nothing.
fn reference<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if !name.is_empty() {
        check_name(&name).map_err(de::Error::custom)?;
    }
    Ok(name)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClusterQueue {
    #[serde(default)]
    pub resource_groups: Vec<ResourceGroup>,
    /// `cohort` in v1beta1.
    #[serde(default, alias = "cohort", deserialize_with = "reference")]
    pub cohort_name: String,
    pub namespace_selector: Option<LabelSelector>,
    #[serde(default)]
    pub preemption: Preemption,
    #[serde(default)]
    pub stop_policy: StopPolicy,
    #[serde(default)]
    pub fair_sharing: FairSharing,
    #[serde(flatten)]
    pub others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cohort {
    #[serde(default)]
    pub resource_groups: Vec<ResourceGroup>,
    /// `parent` in v1alpha1.
    #[serde(default, alias = "parent", deserialize_with = "reference")]
    pub parent_name: String,
    #[serde(default)]
    pub fair_sharing: FairSharing,
    #[serde(flatten)]
    pub others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LocalQueue {
    #[serde(deserialize_with = "reference")]
    pub cluster_queue: String,
    #[serde(default)]
    pub stop_policy: StopPolicy,
    #[serde(default)]
    pub fair_sharing: FairSharing,
    #[serde(flatten)]
    pub others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ResourceFlavor {
    #[serde(default)]
    pub node_labels: BTreeMap<String, Scalar>,
    #[serde(flatten)]
    pub others: Others,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ResourceGroup {
    pub covered_resources: Vec<String>,
    pub flavors: Vec<FlavorQuotas>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FlavorQuotas {
    #[serde(deserialize_with = "reference")]
    pub name: String,
    pub resources: Vec<ResourceQuota>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ResourceQuota {
    pub name: String,
    pub nominal_quota: Quantity,
    pub borrowing_limit: Option<Quantity>,
    pub lending_limit: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FairSharing {
    pub weight: Option<Quantity>,
}

impl FairSharing {
    /// Unless it is the default, which the API server writes into every object.
    pub fn stated(&self) -> Option<&Quantity> {
        self.weight.as_ref().filter(|one| one.millis() != Ok(1000))
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub(super) enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Preemption {
    pub reclaim_within_cohort: Victims,
    pub borrow_within_cohort: BorrowWithinCohort,
    pub within_cluster_queue: Victims,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct BorrowWithinCohort {
    pub policy: Victims,
    pub max_priority_threshold: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) enum Victims {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
    Any,
}
