//! LeaderWorkerSet. Each leader pod owns the StatefulSet of its workers, so its pods are known by
//! their labels.

use cede_api::FieldError;
use serde_json::Value;

use super::Draft;
use crate::translate::meta::{Key, Meta, field};
use crate::translate::owners::Gang;

const GROUP: &str = "leaderworkerset.x-k8s.io";
const KIND: &str = "LeaderWorkerSet";
const NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";

/// The labels that put a pod in a group.
pub(in crate::translate) const MEMBERSHIP: [&str; 3] = [NAME, GROUP_INDEX, WORKER_INDEX];

pub(in crate::translate) const LEADER: usize = 0;
pub(in crate::translate) const WORKERS: usize = 1;

pub(super) fn is_set(key: &Key) -> bool {
    key.sort() == (GROUP, KIND)
}

/// The leader and the workers of one group. The templates get none of the operator's labels, since
/// its webhook would refuse a dry run that had some and not others.
pub(super) fn read(object: &Value) -> Result<Gang, FieldError> {
    let size: u32 = field(object, "spec.leaderWorkerTemplate.size")?.unwrap_or(1);
    let has_own_leader = !object["spec"]["leaderWorkerTemplate"]["leaderTemplate"].is_null();
    let set = |template: &str, count: u32| {
        Draft::new(
            object,
            &format!("spec.leaderWorkerTemplate.{template}"),
            count,
        )?
        .finish()
    };
    let leader = set(
        if has_own_leader {
            "leaderTemplate"
        } else {
            "workerTemplate"
        },
        1,
    )?;
    // A group may be waiting at any time, so it is taken as a gang that is always suspended.
    Ok(Gang {
        sets: vec![leader, set("workerTemplate", size.saturating_sub(1))?],
        suspended: true,
        ..Gang::default()
    })
}

/// The node label whose value the operator makes a group's workers share with their leader.
pub(in crate::translate) fn exclusive_topology(object: &Value) -> Option<&str> {
    if object["kind"] != KIND {
        return None;
    }
    object["metadata"]["annotations"]["leaderworkerset.sigs.k8s.io/exclusive-topology"].as_str()
}

/// The LeaderWorkerSet that a pod's labels name.
pub(in crate::translate) fn set_of(pod: &Meta) -> Option<Key> {
    place_of(pod)?;
    Some(Key::new(
        GROUP,
        KIND,
        &pod.key().namespace,
        pod.labels.get(NAME)?,
    ))
}

/// A pod's group, and its pod set in that.
pub(in crate::translate) fn place_of(pod: &Meta) -> Option<(u32, usize)> {
    let leads = pod
        .labels
        .get(WORKER_INDEX)
        .is_some_and(|index| index == "0");
    Some((
        pod.labels.get(GROUP_INDEX)?.parse().ok()?,
        if leads { LEADER } else { WORKERS },
    ))
}

/// The labels that a group's workers share with its leader.
pub(in crate::translate) fn shared_labels(leader: &Meta) -> impl Iterator<Item = (String, String)> {
    let keys = [NAME, GROUP_INDEX, "leaderworkerset.sigs.k8s.io/group-key"];
    keys.into_iter()
        .filter_map(|key| Some((key.to_owned(), leader.labels.get(key)?.clone())))
}
