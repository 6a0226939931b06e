//! Checks how cede gets on with other controllers of the cluster: autoscalers, Kaiwo and Kueue.

use serde_json::Value;

use super::{Finding, finding};
use crate::api::{Api, Failure};
use crate::json::text;
use crate::kinds::Kind;
use crate::store::settings;

/// Whether the cluster serves a kind, as far as the caller may see.
async fn serves(api: &Api, kind: &Kind) -> Result<bool, Failure> {
    match api.find(&format!("{}?limit=1", kind.path("", ""))).await {
        Err(failure) if failure.code() == 403 => Ok(false),
        found => Ok(found?.is_some()),
    }
}

/// The Deployments in any namespace.
async fn deployments(api: &Api) -> Result<Vec<Value>, Failure> {
    api.list(&Kind::of("apps/v1", "Deployment").path("", ""))
        .await
}

/// Whether a Deployment runs a program of this name, going by its own name or its images'.
fn runs(deployment: &Value, program: &str) -> bool {
    let containers = deployment["spec"]["template"]["spec"]["containers"]
        .as_array()
        .into_iter()
        .flatten();
    let mut names = containers
        .map(|container| &container["image"])
        .chain([&deployment["metadata"]["name"]]);
    deployment["spec"]["replicas"] != 0 && names.any(|name| text(name).contains(program))
}

/// Which autoscaler there is. A managed one has no Deployment, but leaves its status or its kinds.
async fn autoscaler(api: &Api, deployments: &[Value]) -> Result<Option<&'static str>, Failure> {
    let is_deployed = |program| {
        deployments
            .iter()
            .any(|deployment| runs(deployment, program))
    };
    let status = api
        .find(&Kind::of("v1", "ConfigMap").path("kube-system", "cluster-autoscaler-status"))
        .await;
    if is_deployed("karpenter") || serves(api, &Kind::of("karpenter.sh/v1", "NodePool")).await? {
        Ok(Some("Karpenter"))
    } else if is_deployed("cluster-autoscaler")
        || matches!(status, Ok(Some(_)))
        || serves(api, &Kind::provisioning_request()).await?
    {
        Ok(Some("Cluster Autoscaler"))
    } else {
        Ok(None)
    }
}

pub(super) async fn examine(api: &Api) -> Result<Vec<Finding>, Failure> {
    let (deployments, mut findings) = (deployments(api).await?, Vec::new());
    let asked = settings(api).await?.autoscaler.unwrap_or_default();
    let (is_on, by_requests) = (
        asked.enabled == Some(true),
        asked.provisioning_requests == Some(true),
    );
    let takes_requests = serves(api, &Kind::provisioning_request()).await?;
    let turn_on = "Set spec.autoscaler.enabled to true in the Settings, or to false if cede's work should add no nodes.";
    let outcome = match autoscaler(api, &deployments).await? {
        _ if is_on && by_requests && !takes_requests => Some(Err((
            "the Settings ask for ProvisioningRequests, and the cluster has no such kind".into(),
            "Install Cluster Autoscaler's definition of it, or remove spec.autoscaler.provisioningRequests.".into(),
        ))),
        Some(name) if is_on => Some(Ok(format!("waiting work asks {name} for nodes"))),
        None if is_on => Some(Ok("waiting work asks for nodes, though no autoscaler was seen".into())),
        Some(name) if asked.enabled == Some(false) => {
            Some(Ok(format!("{name} is there, and the Settings ask it for nothing")))
        }
        Some(name) => Some(Err((
            format!("{name} cannot see cede's waiting work, and may remove nodes that are held or reserved"),
            turn_on.into(),
        ))),
        None => None,
    };
    findings.extend(outcome.map(|outcome| finding("autoscaler", outcome)));

    if serves(api, &Kind::of(crate::kinds::KAIWO, "KaiwoJob")).await? {
        let has_kinds = serves(api, &Kind::of_kueue("Workload")).await?
            && serves(api, &Kind::of_kueue("LocalQueue")).await?;
        let outcome = if !has_kinds {
            Err((
                "Kaiwo needs Kueue's Workload and LocalQueue, version v1beta1".into(),
                "Install Kueue's definitions, without its controller.".into(),
            ))
        } else if deployments
            .iter()
            .any(|deployment| runs(deployment, "kueue-controller-manager"))
        {
            Err((
                "Kueue's controller runs, and would make a second Workload for each of Kaiwo's jobs".into(),
                "Remove Kueue's controller and keep its definitions.".into(),
            ))
        } else {
            Ok("Kueue's definitions are there, and its controller is not".into())
        };
        findings.push(finding("kaiwo", outcome));
    }
    Ok(findings)
}
