//! What the API server makes of a pod before it stores it. A template says only part of that.
//!
//! A live cluster is asked by a dry run ([`trials`]). Where it cannot be, the answer is worked out
//! from its objects ([`estimate`]). A dry run is of one pod, so [`quotas`] checks the whole gang in
//! both cases.

mod estimate;
pub(super) mod quotas;
mod sharing;
pub(super) mod shortcuts;
pub(super) mod trials;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use self::estimate::Evidence;
use self::quotas::Quota;
use super::meta::Key;

/// The objects that bear on admission.
#[derive(Default)]
pub(super) struct Admission {
    pub runtime_classes: BTreeMap<String, Value>,
    /// The `spec.limits` of each.
    pub limit_ranges: BTreeMap<Key, Value>,
    pub quotas: BTreeMap<Key, Quota>,
    /// The webhooks and policies that act on new pods, whose verdicts only a dry run shows.
    pub opaque_rules: BTreeSet<Key>,
    pub toleration_plugin: Evidence,
}

/// Whether a webhook configuration or an admission policy has a rule about new pods.
pub(super) fn acts_on_pods(object: &Value) -> bool {
    use super::meta::items;
    let names = |list: &Value, wanted: &str| {
        items(list)
            .iter()
            .any(|one| one == wanted || one == "*" || one == "*/*")
    };
    let of_webhooks = items(&object["webhooks"])
        .iter()
        .flat_map(|webhook| items(&webhook["rules"]));
    let mut rules = of_webhooks.chain(items(&object["spec"]["matchConstraints"]["resourceRules"]));
    rules.any(|rule| {
        names(&rule["apiGroups"], "")
            && names(&rule["resources"], "pods")
            && names(&rule["operations"], "CREATE")
    })
}
