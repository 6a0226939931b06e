//! The leaders of a LeaderWorkerSet. The translation counts each leader's workers from the set
//! itself.

use cede_api::FieldError;
use serde_json::{Value, json};

use super::{Controllers, Outcome, child_of, field, template_at};
use crate::offline::dump::add_if_missing;

const NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const SIZE: &str = "leaderworkerset.sigs.k8s.io/size";

pub(super) fn leader_worker_set(_: &mut Controllers, set: &Value) -> Result<Outcome, FieldError> {
    let group = &set["spec"]["leaderWorkerTemplate"];
    let leader = if group["leaderTemplate"].is_null() {
        "workerTemplate"
    } else {
        "leaderTemplate"
    };
    let mut template = template_at(set, &format!("spec.leaderWorkerTemplate.{leader}"))?;
    let size: u32 = field(set, "spec.leaderWorkerTemplate.size")?.unwrap_or(1);
    add_if_missing(
        &mut template,
        "labels",
        NAME,
        set["metadata"]["name"].clone(),
    );
    add_if_missing(&mut template, "labels", WORKER_INDEX, "0".into());
    add_if_missing(&mut template, "annotations", SIZE, size.to_string().into());
    let replicas: u32 = field(set, "spec.replicas")?.unwrap_or(1);
    let spec = json!({"replicas": replicas, "template": template, "volumeClaimTemplates": group["volumeClaimTemplates"]});
    Ok(Outcome::Makes(vec![child_of(
        set,
        "apps/v1",
        "StatefulSet",
        spec,
    )]))
}

/// The operator's webhook numbers a leader's group by the leader's ordinal. Any other pod is left
/// as it is.
pub(super) fn label_group(pod: &mut Value, ordinal: usize) {
    if pod["metadata"]["labels"][WORKER_INDEX] == "0" {
        add_if_missing(pod, "labels", GROUP_INDEX, ordinal.to_string().into());
    }
}
