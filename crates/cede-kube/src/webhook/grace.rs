//! Caps a pod's termination grace. A kubelet goes by the first deletion that it sees and ignores a
//! shorter one after it, and a webhook cannot change a deletion. So cede deletes the pod itself,
//! just before the request that it judges.

use cede_api::{TicketStatus, from_value, keys};
use cede_engine::{Span, WorkloadId, gpus_in};
use serde_json::{Value, json};

use super::Judge;
use super::review::{Request, Verdict};
use crate::api::longest_grace;
use crate::json::{annotation, text};
use crate::kinds::Kind;
use crate::translate::{Cluster, is_system_class, ticket_name};

/// Chooses, in CEL, the first deletions with more than Kubernetes' usual 30 seconds. Others cost no
/// call.
pub(super) const CONDITION: &str = "!has(oldObject.metadata.deletionTimestamp) && \
    (has(request.options.gracePeriodSeconds) ? request.options.gracePeriodSeconds \
    : oldObject.spec.?terminationGracePeriodSeconds.orValue(0)) > 30";

impl Judge {
    /// Never refuses a deletion.
    pub(super) async fn deletion(&self, request: &Request) -> Verdict {
        let (pod, cap) = (&request.old_object, longest_grace(&self.rules().settings));
        let asked = request.options["gracePeriodSeconds"].as_i64();
        let grace = Span::secs(
            asked
                .or(pod["spec"]["terminationGracePeriodSeconds"].as_i64())
                .unwrap_or(0),
        );
        if grace > cap && !request.dry_run && self.keeps_others_waiting(pod).await {
            let mut options = request.options.clone();
            options["gracePeriodSeconds"] = json!(cap.0 / 1000);
            options["preconditions"]["uid"] = pod["metadata"]["uid"].clone();
            let path = Kind::pod().path(&request.namespace, text(&pod["metadata"]["name"]));
            if let Err(failure) = self.api.delete_with(&path, &options).await {
                tracing::warn!(pod = path, %failure, "cannot cap its termination grace");
            }
        }
        Ok(request.object.clone())
    }

    /// Whether it holds GPUs, or is part of a workload that cede is stopping. Any other may take as
    /// long as it likes.
    async fn keeps_others_waiting(&self, pod: &Value) -> bool {
        if is_system_class(text(&pod["spec"]["priorityClassName"])) {
            return false;
        }
        if Cluster::requests_of(pod).is_ok_and(|requests| gpus_in(&requests) > 0) {
            return true;
        }
        let name = ticket_name(&WorkloadId::from(text(annotation(pod, keys::WORKLOAD))));
        let ticket = self
            .api
            .get(&Kind::own("Ticket").path(text(&pod["metadata"]["namespace"]), &name))
            .await;
        let status = &ticket.unwrap_or_default()["status"];
        // Only the scheduler knows whether a claim is for GPUs.
        if !pod["spec"]["resourceClaims"][0].is_null() && status["gpus"].as_u64() > Some(0) {
            return true;
        }
        let standing = from_value::<TicketStatus>(status, "status");
        standing
            .and_then(|status| status.stored())
            .is_ok_and(|standing| standing.run.is_some_and(|run| run.stop.is_some()))
    }
}
