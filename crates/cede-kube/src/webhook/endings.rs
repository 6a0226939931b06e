//! Keeps the ending of a [marked](crate::doubt) pod from being stored, and writes it into the mark.

use cede_api::keys;
use serde_json::{Value, json};

use super::review::{Request, Verdict};
use crate::doubt::Doubt;
use crate::json::{annotate, annotation, text};
use crate::translate::items;

/// Chooses, in CEL, the statuses of marked pods. Others never depend on cede being up.
///
/// A pod that has been deleted by force is left alone. Only a finalizer keeps it then, and it must
/// be seen to have ended, or it would hold its room for as long as that stays.
pub(super) fn condition() -> String {
    format!(
        "oldObject.metadata.?annotations[?'{}'].hasValue() \
         && oldObject.metadata.?deletionGracePeriodSeconds.orValue(1) > 0",
        keys::DOUBTED
    )
}

/// A kubelet sends a status again until it is stored, so the same one may come many times.
pub(super) fn hold_back(request: &Request) -> Verdict {
    let (mut pod, old) = (request.object.clone(), &request.old_object);
    let doubt = Doubt::read(text(annotation(old, keys::DOUBTED)));
    if let Some(doubt) = doubt.and_then(|doubt| after(doubt, old, &pod["status"])) {
        pod["status"] = old["status"].clone();
        annotate(&mut pod, keys::DOUBTED, json!(doubt.to_string()));
    }
    Ok(pod)
}

/// What the mark becomes with this status. `None` if the status tells of no ending.
fn after(doubt: Doubt, old: &Value, status: &Value) -> Option<Doubt> {
    if is_terminal(&old["status"]) {
        return None;
    }
    let is_deleted = !old["metadata"]["deletionTimestamp"].is_null();
    // A Job whose pods restart in place counts each restart against its `backoffLimit`.
    let has_restarted = restarts(status) > restarts(&old["status"]);
    let has_partly_ended = exit_codes(status).count() > exit_codes(&old["status"]).count();
    Some(match doubt {
        _ if !is_terminal(status) && !has_restarted && !has_partly_ended => return None,
        Doubt::Exited(_) | Doubt::Stopped(_) => doubt,
        Doubt::Awaited(_) if is_terminal(status) && is_deleted => Doubt::Stopped(exit_code(status)),
        _ if is_terminal(status) => Doubt::Exited(exit_code(status)),
        // The containers of a deleted pod end one by one, on their way to its own ending.
        Doubt::Awaited(_) if is_deleted && !has_restarted => doubt,
        Doubt::Awaited(until) | Doubt::Partial(until) => Doubt::Partial(until),
    })
}

fn is_terminal(status: &Value) -> bool {
    matches!(text(&status["phase"]), "Succeeded" | "Failed")
}

fn restarts(status: &Value) -> u64 {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .flat_map(|group| items(&status[group]))
        .filter_map(|container| container["restartCount"].as_u64())
        .fold(0, u64::saturating_add)
}

/// Of the containers that have ended, or that wait to be restarted.
fn exit_codes(status: &Value) -> impl Iterator<Item = i64> {
    let code = |container: &Value| {
        let waits = !container["state"]["waiting"].is_null();
        container[if waits { "lastState" } else { "state" }]["terminated"]["exitCode"].as_i64()
    };
    items(&status["containerStatuses"]).iter().filter_map(code)
}

/// 0 only for a pod that has succeeded. One can fail with no container to say why.
fn exit_code(status: &Value) -> u8 {
    if status["phase"] == "Succeeded" {
        return 0;
    }
    let failure = exit_codes(status).find(|code| *code != 0);
    failure.map_or(1, |code| code.try_into().unwrap_or(u8::MAX))
}

#[cfg(test)]
mod tests {
    use cede_engine::Time;

    use super::*;

    const UNTIL: Time = Time(0);

    fn status(phase: &str, restarts: u32, exit_code: Option<i32>) -> Value {
        let state = match exit_code {
            Some(code) => json!({"terminated": {"exitCode": code}}),
            None => json!({"running": {}}),
        };
        json!({"phase": phase, "containerStatuses": [{"restartCount": restarts, "state": state}]})
    }

    /// The mark of a running pod after each of these statuses, and whether it was deleted by then.
    fn mark_after(statuses: &[(bool, Value)]) -> Option<Doubt> {
        let step = |doubt, (is_deleted, new): &(bool, Value)| {
            let deleted = is_deleted.then_some("2027-01-01T00:00:00Z");
            let old = json!({"metadata": {"deletionTimestamp": deleted}, "status": status("Running", 0, None)});
            after(doubt, &old, new)
        };
        statuses.iter().try_fold(Doubt::Awaited(UNTIL), step)
    }

    #[test]
    fn a_status_that_tells_of_no_ending_is_stored() {
        assert_eq!(mark_after(&[(false, status("Running", 0, None))]), None);
    }

    #[test]
    fn only_a_pod_that_ran_until_its_deletion_counts_as_stopped() {
        let (ending, ended) = (
            status("Running", 0, Some(0)),
            status("Succeeded", 0, Some(0)),
        );
        for (first, expected) in [
            ((true, ending.clone()), Doubt::Stopped(0)),
            ((false, ending), Doubt::Exited(0)),
            ((false, ended.clone()), Doubt::Exited(0)),
            ((true, status("Running", 1, None)), Doubt::Exited(0)),
        ] {
            assert_eq!(mark_after(&[first, (true, ended.clone())]), Some(expected));
        }
    }

    #[test]
    fn a_restart_is_held_back() {
        assert_eq!(
            mark_after(&[(false, status("Running", 1, None))]),
            Some(Doubt::Partial(UNTIL))
        );
    }

    #[test]
    fn a_failure_never_reads_as_0() {
        let codes = [Some(143), Some(256), Some(-1), Some(0), None];
        assert_eq!(
            codes.map(|code| exit_code(&status("Failed", 0, code))),
            [143, 255, 255, 1, 1]
        );
    }
}
