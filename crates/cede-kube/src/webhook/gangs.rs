//! Keeps the field that suspends a Job, or a kind like it, cede's own, and records what its owner
//! meant by it.

use cede_api::keys;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::json::{annotate, annotation, place};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A JSON pointer to the field.
#[derive(Clone, Copy)]
pub(super) struct Switch<'a>(pub &'a str);

impl Switch<'_> {
    pub fn admit_new(self, job: &mut Value) {
        let by_owner = self.asks_for_suspension(job) || marked_suspended(job);
        mark_suspended(job, by_owner);
        *place(job, self.0) = json!(true);
        // A replacement must not appear while the pod that it replaces still holds its room.
        if job["kind"] == "Job" {
            job["spec"]["podReplacementPolicy"] = json!("Failed");
        }
    }

    /// Lets the controller of a new Job make its pods, which then wait at the gate.
    pub fn resume(self, job: &mut Value) {
        *place(job, self.0) = json!(false);
    }

    /// `manager` is the request's field manager.
    pub fn admit_update(self, job: &mut Value, old: &Value, manager: &str, now: Timestamp) {
        let before = self.is_wanted_suspended(old);
        let asks_anew = self.asks_for_suspension(job) && !self.suspended(old);
        let edited = manager.starts_with("kubectl-") && !manager.contains("apply");
        // Applying a manifest again drops no annotation that it never had, but `kubectl replace`
        // does.
        let by_owner = if marked_suspended(job) != marked_suspended(old) && !asks_anew {
            marked_suspended(job) || self.suspended(job) && manager == "kubectl-replace"
        } else if self.suspended(job) != self.suspended(old) {
            self.asks_for_suspension(job) || self.suspended(job) && (before || edited)
        } else {
            before
                || (self.asks_for_suspension(job) || self.suspended(job) && edited)
                    && self.restates(job, old, manager)
        };
        if edited && self.suspended(old) && !self.suspended(job) {
            annotate(job, keys::RESUMED_AT, json!(format!("{now:.3}")));
        }
        mark_suspended(job, by_owner);
        *place(job, self.0) = json!(self.suspended(old));
        if old["spec"]["podReplacementPolicy"] == "Failed" {
            job["spec"]["podReplacementPolicy"] = json!("Failed");
        }
    }

    /// A stored object that is older than cede has only the field to say so.
    pub fn is_wanted_suspended(self, stored: &Value) -> bool {
        if annotation(stored, keys::SUBMITTED_AT).is_null() {
            self.asks_for_suspension(stored)
        } else {
            marked_suspended(stored)
        }
    }

    fn suspended(self, job: &Value) -> bool {
        job.pointer(self.0) == Some(&Value::Bool(true))
    }

    /// A manifest written for Kueue says `suspend: true` and expects to be started.
    fn asks_for_suspension(self, job: &Value) -> bool {
        self.suspended(job) && job["metadata"]["labels"][keys::KUEUE_QUEUE].is_null()
    }

    /// Whether a request says `suspend: true` of a Job that is suspended already, rather than
    /// leaving it so. The webhook sees only the outcome, so this goes by the traces that each
    /// way of saying it leaves.
    fn restates(self, job: &Value, old: &Value, manager: &str) -> bool {
        let managed = format!("/fieldsV1{}", self.0.replace('/', "/f:"));
        let mut entries = job["metadata"]["managedFields"]
            .as_array()
            .into_iter()
            .flatten();
        let applied_by_server = entries.any(|entry| {
            entry["manager"] == manager
                && entry["operation"] == "Apply"
                && entry.pointer(&managed).is_some()
        });
        let applied = annotation(job, LAST_APPLIED)
            .as_str()
            .and_then(|manifest| serde_json::from_str(manifest).ok());
        let applied_by_client = annotation(job, LAST_APPLIED) != annotation(old, LAST_APPLIED)
            && applied.is_some_and(|manifest| self.suspended(&manifest));
        let patched_to_no_effect = manager == "kubectl-patch"
            && job["spec"] == old["spec"]
            && ["labels", "annotations", "finalizers", "ownerReferences"]
                .iter()
                .all(|part| job["metadata"][part] == old["metadata"][part]);
        applied_by_server || applied_by_client || patched_to_no_effect
    }
}

pub(super) fn marked_suspended(job: &Value) -> bool {
    annotation(job, keys::OWNER_SUSPENDED) == "true"
}

fn mark_suspended(job: &mut Value, by_owner: bool) {
    annotate(
        job,
        keys::OWNER_SUSPENDED,
        if by_owner { json!("true") } else { Value::Null },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: Switch = Switch("/spec/suspend");

    fn submit(job: &mut Value) {
        super::super::stamps::stamp(job, Timestamp::UNIX_EPOCH);
        JOB.admit_new(job);
    }

    /// A Job that cede has admitted and then set to `suspend`.
    fn stored(suspend: bool, by_owner: bool) -> Value {
        let mut job = json!({"metadata": {}, "spec": {"suspend": by_owner}});
        submit(&mut job);
        job["spec"]["suspend"] = json!(suspend);
        job
    }

    /// `spec.suspend` and the owner's intent, after an edit.
    fn after(old: &Value, manager: &str, edit: impl Fn(&mut Value)) -> (bool, bool) {
        let mut job = old.clone();
        edit(&mut job);
        JOB.admit_update(&mut job, old, manager, Timestamp::UNIX_EPOCH);
        (JOB.suspended(&job), marked_suspended(&job))
    }

    fn set(suspend: bool) -> impl Fn(&mut Value) {
        move |job| job["spec"]["suspend"] = json!(suspend)
    }

    #[test]
    fn an_owner_changes_the_intent_and_never_the_field() {
        assert_eq!(
            after(&stored(false, false), "any", set(true)),
            (false, true)
        );
        assert_eq!(after(&stored(true, true), "any", set(false)), (true, false));
        assert_eq!(
            after(&stored(true, false), "any", set(false)),
            (true, false)
        );
        assert_eq!(
            after(&stored(true, false), "kubectl-patch", set(true)),
            (true, true)
        );
    }

    #[test]
    fn other_edits_of_a_waiting_job_suspend_nothing() {
        let label = |job: &mut Value| job["metadata"]["labels"]["team"] = json!("a");
        assert_eq!(
            after(&stored(true, false), "kubectl-patch", label),
            (true, false)
        );
        assert_eq!(after(&stored(true, false), "gitops", |_| ()), (true, false));
        assert_eq!(
            after(&stored(true, true), "kubectl-label", label),
            (true, true)
        );
    }

    #[test]
    fn a_kueue_manifest_is_no_suspension() {
        let mut job =
            json!({"metadata": {"labels": {keys::KUEUE_QUEUE: "q"}}, "spec": {"suspend": true}});
        submit(&mut job);
        assert!(!marked_suspended(&job));
        job["spec"]["suspend"] = json!(false);
        assert_eq!(after(&job, "gitops", set(true)), (false, false));
    }

    #[test]
    fn a_job_suspended_before_cede_came_stays_its_owners() {
        let old = json!({"metadata": {"creationTimestamp": "2026-01-01T00:00:00Z"}, "spec": {"suspend": true}});
        assert_eq!(after(&old, "any", |_| ()), (true, true));
        assert_eq!(after(&old, "any", set(false)), (true, false));
    }
}
