//! JobSet, which makes several Jobs from each of its replicated jobs.

use cede_api::FieldError;
use serde_json::Value;

use super::Draft;
use crate::translate::meta::{field, items, text};
use crate::translate::owners::{Owner, Set};

/// With this annotation, JobSet admits a Job's other pods only once its first has a node.
const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

pub(super) fn refine(
    set: &mut Draft,
    jobset: &Value,
    entry: &Value,
    position: usize,
) -> Result<(), FieldError> {
    let jobs: u32 = field(entry, "replicas")?.unwrap_or(1);
    let parallelism: u32 = field(entry, "template.spec.parallelism")?.unwrap_or(1);
    let each = parallelism.min(field(entry, "template.spec.completions")?.unwrap_or(u32::MAX));
    let status = items(&jobset["status"]["replicatedJobsStatus"])
        .iter()
        .find(|status| status["name"] == entry["name"]);
    let completed = status
        .and_then(|status| status["succeeded"].as_u64()?.try_into().ok())
        .unwrap_or(0);
    set.count = jobs.saturating_sub(completed).saturating_mul(each);
    set.jobs = Some((jobs, each));

    let in_order = jobset["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    let comes_later = (in_order && position > 0) || !items(&entry["dependsOn"]).is_empty();
    let is_exclusive = [jobset, &entry["template"]]
        .iter()
        .any(|part| !part["metadata"]["annotations"][EXCLUSIVE].is_null());
    set.at_once = !comes_later && !is_exclusive;

    set.label(
        "jobset.sigs.k8s.io/jobset-name",
        text(&jobset["metadata"]["name"]),
    );
    set.label(
        "jobset.sigs.k8s.io/jobset-uid",
        text(&jobset["metadata"]["uid"]),
    );
    set.label(
        "jobset.sigs.k8s.io/replicatedjob-replicas",
        &jobs.to_string(),
    );
    set.label(
        "jobset.sigs.k8s.io/group-name",
        entry["groupName"].as_str().unwrap_or("default"),
    );
    // The labels of one Job stand for the set only where it has no other.
    if jobs == 1 {
        let job = format!("{}-{}-0", text(&jobset["metadata"]["name"]), set.name());
        set.label("jobset.sigs.k8s.io/job-index", "0");
        set.label("batch.kubernetes.io/job-name", &job);
        set.label("job-name", &job);
    }
    Ok(())
}

/// What a set's Jobs will still run at once. One that has failed may be started again, so it counts
/// in full.
pub(super) fn pods_left(set: &Set, children: &[&Owner]) -> u32 {
    let Some((jobs, each)) = set.jobs else {
        return set.count;
    };
    let (mut seen, mut left) = (0, 0u32);
    for child in children {
        let Some(job) = child.gang() else { continue };
        let Some(pods) = job
            .sets
            .first()
            .filter(|pods| set.marks(&child.meta.labels) || set.marks(&pods.template.meta.labels))
        else {
            continue;
        };
        seen += 1;
        left = left.saturating_add(match (job.finished, job.failed) {
            (true, false) => 0,
            (true, true) => each,
            (false, _) => pods.count,
        });
    }
    left.saturating_add(jobs.saturating_sub(seen).saturating_mul(each))
        .min(set.count)
}
