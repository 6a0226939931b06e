//! The objects by which cede asks an autoscaler for nodes. They are no workloads, and take up no
//! room.

use std::collections::BTreeSet;

use cede_api::keys;
use cede_engine::Time;
use serde_json::Value;

use super::meta::{Key, holds, text};

/// Label on each of them.
pub(crate) const ASKS_FOR_NODES: &str = "cede.dev/asks-for-nodes";
/// The value of [`ASKS_FOR_NODES`] on a fence.
pub(crate) const FENCE: &str = "fence";

/// Companions and nodes to look at again.
#[derive(Debug, Default)]
pub(crate) struct Marks {
    pub companions: BTreeSet<Key>,
    pub nodes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Companion {
    pub uid: String,
    pub created: Time,
    /// Where a placeholder pod is bound.
    pub node: Option<String>,
    pub leaving: bool,
    /// It asks for no room, and only keeps placeholders off its node.
    pub is_fence: bool,
    /// It asks for nothing any more: a pod that has ended, or a request that has failed or run
    /// out.
    pub spent: bool,
}

impl Companion {
    pub(super) fn read(object: &Value) -> Option<Self> {
        let meta = &object["metadata"];
        meta["labels"].get(ASKS_FOR_NODES)?;
        let is_one = match text(&object["kind"]) {
            // A pod in a project always has another class, so none can hide behind the label.
            "Pod" => object["spec"]["priorityClassName"] == keys::PLACEHOLDER_CLASS,
            kind => kind == "PodTemplate" || kind == "ProvisioningRequest",
        };
        let has_ended = ["Succeeded", "Failed"].contains(&text(&object["status"]["phase"]));
        is_one.then(|| Self {
            uid: text(&meta["uid"]).into(),
            created: cede_api::parse_time(text(&meta["creationTimestamp"])).unwrap_or_default(),
            node: object["spec"]["nodeName"].as_str().map(Into::into),
            is_fence: meta["labels"][ASKS_FOR_NODES] == FENCE,
            leaving: !meta["deletionTimestamp"].is_null(),
            spent: has_ended
                || ["Failed", "BookingExpired", "CapacityRevoked"]
                    .iter()
                    .any(|end| holds(object, end)),
        })
    }
}
