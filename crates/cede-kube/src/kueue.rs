//! Kueue's labels and annotations: those that count, and those on the objects that cede makes in
//! Kueue's place.

use cede_api::keys;

pub(crate) const PREFIX: &str = "kueue.x-k8s.io/";

/// Label on a Kueue Workload: the uid of the object that it is for.
pub(crate) const JOB_UID: &str = "kueue.x-k8s.io/job-uid";

/// Selects the Workloads and LocalQueues that cede made.
pub(crate) const OWN_SELECTOR: &str = "app.kubernetes.io/managed-by%3Dcede";

pub(crate) fn own_labels() -> serde_json::Value {
    serde_json::json!({"app.kubernetes.io/managed-by": "cede"})
}

const COUNTED: [&str; 7] = [
    keys::KUEUE_QUEUE,
    keys::PRIORITY_CLASS,
    keys::KUEUE_TOPOLOGY,
    keys::KUEUE_POD_SET_GROUP,
    keys::KUEUE_MIN_PARALLELISM,
    keys::KUEUE_POD_GROUP,
    keys::KUEUE_POD_GROUP_SIZE,
];

/// A warning about those among these labels and annotations that are Kueue's and do not count.
pub(crate) fn warning<'a>(names: impl Iterator<Item = &'a String>) -> Option<String> {
    let mut ignored: Vec<_> = names
        .filter(|name| name.starts_with(PREFIX) && !COUNTED.contains(&name.as_str()))
        .collect();
    ignored.sort();
    ignored.dedup();
    if ignored.is_empty() {
        return None;
    }
    Some(format!(
        "cede schedules this namespace, and ignores Kueue's {}",
        cede_engine::listed(&ignored)
    ))
}
