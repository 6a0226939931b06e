//! An evicted pod would fail its Job or be lost, so cede moves the workload itself, and the drain
//! tries again.

use cede_api::{keys, parse_time};
use cede_engine::{Span, Time};
use serde_json::{Value, json};

use super::review::{Refusal, Request, Verdict};
use super::{Judge, stamps};
use crate::json::{annotation, controller, text};
use crate::kinds::Kind;

/// A drain asks every five seconds, so by then it has asked about the pod that took the name of the
/// one that it meant.
const DRAIN_HAS_ASKED_AFTER: Span = Span::minutes(1);

impl Judge {
    pub(super) async fn eviction(&self, request: &Request) -> Verdict {
        let path = Kind::pod().path(&request.namespace, &request.name);
        let pod = self.api.get(&path).await.unwrap_or_default();
        let has_ended = ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]));
        let is_going =
            pod.is_null() || has_ended || !pod["metadata"]["deletionTimestamp"].is_null();
        let meant = &request.object["deleteOptions"]["preconditions"]["uid"];
        let is_another = !meant.is_null() && *meant != pod["metadata"]["uid"];
        if is_going
            || is_another
            || self.is_replaced_by_its_controller(&pod)
            || stamps::names_system_class(&pod)
        {
            return Ok(request.object.clone());
        }
        if meant.is_null() && self.has_left_a_drained_node(&pod).await {
            // `kubectl drain` asks by name alone, and takes this answer as the end of the pod that
            // it meant.
            let message =
                "the pod of this name that ran on a node has gone; to end the one that there is now, delete it".into();
            return Err(Refusal { code: 404, message });
        }
        if text(&pod["spec"]["nodeName"]).is_empty() {
            return Ok(request.object.clone());
        }
        if annotation(&pod, keys::DRAINED).is_null() {
            self.heed_budgets(&path, &request.name).await?;
            if !request.dry_run {
                // If this fails, the drain asks again, and so does this.
                let _ = self
                    .api
                    .merge(
                        &path,
                        &json!({"metadata": {"annotations": {keys::DRAINED: "true"}}}),
                    )
                    .await;
            }
        }
        Err(Refusal {
            code: 429,
            message: "cede is asking its workload to save, and will move it whole if its PodDisruptionBudgets let all of its pods go; try again shortly".into(),
        })
    }

    /// Whether it is no pod of a gang, nor a bare Pod.
    fn is_replaced_by_its_controller(&self, pod: &Value) -> bool {
        let rules = self.rules();
        controller(pod).is_some_and(|owner| {
            let mut kinds = rules.kinds.iter();
            owner["kind"] != "Job"
                && !kinds.any(|kind| {
                    owner["kind"] == *kind.kind
                        || kind.through.iter().any(|link| owner["kind"] == *link.kind)
                })
        })
    }

    /// Whether the pod is on no node, or has just been made in place of one of its name on a node
    /// that is drained.
    async fn has_left_a_drained_node(&self, pod: &Value) -> bool {
        let node = text(&pod["spec"]["nodeName"]);
        if node.is_empty() {
            return true;
        }
        let pinned = parse_time(text(annotation(pod, keys::PINNED_AT)));
        let is_new =
            pinned.is_ok_and(|at| Time::from(jiff::Timestamp::now()) < at + DRAIN_HAS_ASKED_AFTER);
        if !is_new || annotation(pod, keys::MOVED_FROM).is_null() {
            return false;
        }
        self.api
            .get(&Kind::of("v1", "Node").path("", node))
            .await
            .is_ok_and(|node| node["spec"]["unschedulable"] != true)
    }

    /// Suspending a Job ignores PodDisruptionBudgets, so the API server is first asked whether they
    /// let the pod go.
    async fn heed_budgets(&self, path: &str, name: &str) -> Result<(), Refusal> {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "annotations": {keys::WORKLOAD: ""}},
            "deleteOptions": {"dryRun": ["All"]},
        });
        match self
            .api
            .dry_run(true)
            .create(&format!("{path}/eviction"), &eviction)
            .await
        {
            Err(failure) if failure.code() == 429 => Err(Refusal {
                code: 429,
                message: failure.to_string(),
            }),
            _ => Ok(()),
        }
    }
}
