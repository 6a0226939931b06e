//! Lets go of what cede holds back: suspended gangs, gated pods, and nodes.

use cede_api::WorkloadKind;
use serde_json::{Value, json};

use super::suspended::ungating;
use super::{Removal, name_of};
use crate::api::Failure;
use crate::driver::keeping;
use crate::json::text;
use crate::kinds::Kind;
use crate::pin::is_gated;
use crate::translate::{ASKS_FOR_NODES, NodeFacts};

impl Removal<'_> {
    pub(super) async fn release(
        &mut self,
        namespace: &str,
        described: &[WorkloadKind],
    ) -> Result<(), Failure> {
        for gang in self.suspended_gangs(namespace, described).await? {
            if gang.is_stamped && !gang.is_suspended_by_owner {
                self.api
                    .merge(&gang.kind.path(namespace, &gang.name), &gang.resumption)
                    .await?;
                self.say(format!(
                    "{namespace}/{}/{} resumed",
                    gang.kind.name.to_lowercase(),
                    gang.name
                ));
            }
        }
        let pods = Kind::pod();
        for pod in self.api.list(&pods.path(namespace, "")).await? {
            if is_gated(&pod["spec"]) && !self.is_suspended_by_owner(&pod).await? {
                self.api
                    .merge(&pods.path(namespace, name_of(&pod)), &ungating(&pod))
                    .await?;
                self.say(format!("{namespace}/pod/{} released", name_of(&pod)));
            }
        }
        Ok(())
    }

    /// Stops asking for nodes, and stops keeping any.
    pub(super) async fn release_nodes(&mut self) -> Result<(), Failure> {
        for kind in [
            Kind::provisioning_request(),
            Kind::of("v1", "PodTemplate"),
            Kind::pod(),
        ] {
            let asking = format!(
                "{}?labelSelector={ASKS_FOR_NODES}",
                kind.path(self.own_namespace, "")
            );
            for object in self.api.list(&asking).await? {
                self.api
                    .delete(
                        &kind.path(self.own_namespace, name_of(&object)),
                        Value::Null,
                    )
                    .await?;
            }
        }
        let nodes = Kind::of("v1", "Node");
        for node in self.api.list(&nodes.path("", "")).await? {
            if let Some(annotations) = keeping(&NodeFacts::of(&node), false) {
                let name = text(&node["metadata"]["name"]);
                self.api
                    .merge(
                        &nodes.path("", name),
                        &json!({"metadata": {"annotations": annotations}}),
                    )
                    .await?;
                self.say(format!("node/{name} left to the autoscaler"));
            }
        }
        Ok(())
    }
}
