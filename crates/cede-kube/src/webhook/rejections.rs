//! A pod that its kubelet rejects would fail its Job or be lost. So the failure is not stored: the
//! pod is marked, and cede withdraws its workload as for any other pod that cannot run where it was
//! sent.

use cede_api::keys;
use serde_json::json;

use super::review::{Request, Verdict};
use crate::json::{annotate, text};
use crate::translate::rejections::{DEVICE_ERROR, REJECTION_PREFIX, SHORTAGE_PREFIX, in_status};

/// Chooses, in CEL, the updates of a status that [`hold_back`] changes. Others never depend on cede
/// being up.
pub(super) fn condition() -> String {
    let (reason, message) = (
        "object.status.?reason.orValue('')",
        "object.status.?message.orValue('')",
    );
    format!(
        "object.?status.?phase.orValue('') == 'Failed' && oldObject.?status.?phase.orValue('') != 'Failed' \
         && !has(oldObject.metadata.deletionTimestamp) && oldObject.metadata.?annotations[?'{}'].hasValue() \
         && ({reason} == '{DEVICE_ERROR}' || {reason}.startsWith('{SHORTAGE_PREFIX}') || {message}.startsWith('{REJECTION_PREFIX}'))",
        keys::PINNED_AT
    )
}

pub(super) fn hold_back(request: &Request) -> Verdict {
    let (mut pod, status) = (request.object.clone(), &request.object["status"]);
    if let Some(why) = in_status(
        text(&status["phase"]),
        text(&status["reason"]),
        text(&status["message"]),
    ) {
        pod["status"] = request.old_object["status"].clone();
        annotate(&mut pod, keys::REJECTED, json!(why));
    }
    Ok(pod)
}
