//! The parts of the Settings about nodes that come and go. They apply on Kubernetes only.

use cede_engine::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, FieldError};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct LostNodesSpec {
    /// Resume, the default, deletes a lost node's pods by force so that their work resumes
    /// elsewhere. WaitForFencing waits until the Node is deleted or tainted out-of-service, since
    /// a node that is only cut off may still write.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("enum" = ["Resume", "WaitForFencing"]))]
    pub policy: Option<LostNodePolicy>,
    /// Under Resume, how long after the node's taint its pods are deleted by force. By default,
    /// 5m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LostNodePolicy {
    Resume,
    WaitForFencing,
}

impl LostNodesSpec {
    /// How long after a node's taint its work is stopped. Kubernetes evicts the pods after five
    /// minutes, which would fail their Jobs, so cede acts sooner.
    pub fn stop_after(&self) -> Span {
        let latest = Span::minutes(4);
        self.force_after()
            .map_or(latest, |forced| forced.min(latest))
    }

    /// How long after a node's taint its pods are deleted by force, if they ever are.
    pub fn force_after(&self) -> Option<Span> {
        match self.policy {
            Some(LostNodePolicy::WaitForFencing) => None,
            Some(LostNodePolicy::Resume) | None => {
                Some(self.resume_after.map_or(Span::minutes(5), |after| after.0))
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct AutoscalerSpec {
    /// Work that waits only for room asks for nodes, and running gangs, holds and reservations
    /// keep theirs. By default, false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// Ask for each gang's nodes at once with a ProvisioningRequest, in place of placeholder pods.
    /// It needs Cluster Autoscaler with --enable-provisioning-requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning_requests: Option<bool>,
    /// The image of the placeholder pods. By default, Kubernetes' pause image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placeholder_image: Option<String>,
}

impl AutoscalerSpec {
    pub fn image(&self) -> &str {
        self.placeholder_image
            .as_deref()
            .unwrap_or("registry.k8s.io/pause:3.10")
    }

    pub(crate) fn check(&self) -> Result<(), FieldError> {
        if self.image().is_empty() || self.image().contains(char::is_whitespace) {
            return Err(FieldError::new(
                "placeholderImage",
                "write the name of an image, or leave it out",
            ));
        }
        Ok(())
    }
}
