//! Creates again the bare Pods that cede has stopped, whose manifests are only in their Tickets.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::{Removal, name_of};
use crate::api::Failure;
use crate::driver::{create_again, saved};
use crate::json::text;
use crate::kinds::Kind;
use crate::pin::{add_gate, lift_gate};

/// How long a removal waits in all for stopped pods to end and give up their names.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(200);

impl Removal<'_> {
    /// Deletes every Ticket but those with a pod that cannot be created. Returns whether none is
    /// left.
    pub(super) async fn restore_bare_pods(&mut self) -> Result<bool, Failure> {
        let (tickets, deadline, mut is_complete) =
            (Kind::own("Ticket"), Instant::now() + PATIENCE, true);
        for ticket in self.api.list(&tickets.path("", "")).await? {
            let (namespace, name, mut is_needed) = (
                text(&ticket["metadata"]["namespace"]),
                name_of(&ticket),
                false,
            );
            for manifest in saved::manifests(ticket["spec"].get("savedPod")) {
                if let Err(failure) = self.restore(namespace, manifest.clone(), deadline).await {
                    is_needed = true;
                    self.say(format!(
                        "{namespace}/pod/{} cannot be created again: {failure}. Its manifest stays in its Ticket; remove \
                         the cause, or give it up with `kubectl delete ticket {name} -n {namespace}`",
                        name_of(manifest)
                    ));
                }
            }
            is_complete &= !is_needed;
            if !is_needed {
                self.api
                    .delete(&tickets.path(namespace, name), Value::Null)
                    .await?;
            }
        }
        Ok(is_complete)
    }

    async fn restore(
        &mut self,
        namespace: &str,
        mut manifest: Value,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let (pods, name) = (Kind::pod(), name_of(&manifest).to_owned());
        if self.is_suspended_by_owner(&manifest).await? {
            add_gate(&mut manifest["spec"]);
        } else {
            lift_gate(&mut manifest["spec"]);
        }
        loop {
            let present = self.api.find(&pods.path(namespace, &name)).await?;
            if present.is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
                return Ok(());
            }
            match create_again(self.api, &pods.path(namespace, ""), manifest.clone()).await {
                Ok(()) => break,
                // The stopped pod is still ending, or the API server has yet to forget cede's
                // webhook.
                Err(failure)
                    if matches!(failure.code(), 409 | 500) && Instant::now() < deadline =>
                {
                    tokio::time::sleep(PAUSE).await;
                }
                Err(failure) => return Err(failure),
            }
        }
        self.say(format!("{namespace}/pod/{name} created again"));
        Ok(())
    }
}
