//! The kinds of object that cede reads and writes, and their paths.

use std::collections::BTreeSet;

use cede_api::{API_VERSION, WorkloadKind};
use kube::api::{ApiResource, GroupVersionKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub api_version: String,
    pub name: String,
    pub plural: String,
}

pub(crate) const KAIWO: &str = "kaiwo.silogen.ai/v1alpha1";

/// The kinds by which an administrator has pods refused or changed.
const ADMISSION_RULES: [&str; 4] = [
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
];

impl Kind {
    /// For a kind whose plural follows English spelling.
    pub fn of(api_version: &str, name: &str) -> Self {
        let lower = name.to_lowercase();
        let plural = match lower.strip_suffix('y') {
            _ if lower == "settings" => lower,
            Some(stem) => format!("{stem}ies"),
            None if lower.ends_with('s') => format!("{lower}es"),
            None => format!("{lower}s"),
        };
        Self {
            api_version: api_version.into(),
            name: name.into(),
            plural,
        }
    }

    pub fn own(name: &str) -> Self {
        Self::of(API_VERSION, name)
    }

    pub fn pod() -> Self {
        Self::of("v1", "Pod")
    }

    pub fn described(kind: &WorkloadKind) -> Self {
        Self {
            api_version: kind.api_version.clone(),
            name: kind.kind.clone(),
            plural: kind.plural.clone(),
        }
    }

    pub fn notebook() -> Self {
        Self::of("kubeflow.org/v1", "Notebook")
    }

    pub fn provisioning_request() -> Self {
        Self::of("autoscaling.x-k8s.io/v1", "ProvisioningRequest")
    }

    /// In the version that Kaiwo reads.
    pub fn of_kueue(name: &str) -> Self {
        Self::of("kueue.x-k8s.io/v1beta1", name)
    }

    /// The kinds that own pods, directly or not, and need no description.
    pub fn owners() -> Vec<Self> {
        let apps =
            ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].map(|name| ("apps/v1", name));
        let rest = [
            ("batch/v1", "Job"),
            ("batch/v1", "CronJob"),
            (KAIWO, "KaiwoJob"),
            (KAIWO, "KaiwoService"),
            ("trainer.kubeflow.org/v1alpha1", "TrainJob"),
            ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"),
        ];
        let named = rest
            .into_iter()
            .chain(apps)
            .map(|(api_version, name)| Self::of(api_version, name));
        named.chain([Self::notebook()]).collect()
    }

    /// The kinds that stand between a KaiwoService and its RayCluster.
    pub fn wrappers() -> [Self; 2] {
        [
            Self::of("ray.io/v1", "RayService"),
            Self::of("workload.codeflare.dev/v1beta2", "AppWrapper"),
        ]
    }

    /// Argo's kinds are not watched. They are read only for the submitter that they hand down.
    pub fn of_argo() -> [Self; 2] {
        ["Workflow", "CronWorkflow"].map(|name| Self::of("argoproj.io/v1alpha1", name))
    }

    /// The kinds above pods on which cede writes nothing but their submitter.
    pub fn only_stamped(described: &[WorkloadKind]) -> BTreeSet<Self> {
        let workloads = Self::workloads(described);
        let all = Self::links(described)
            .chain(Self::wrappers())
            .chain(Self::of_argo());
        all.filter(|kind| !workloads.contains(kind)).collect()
    }

    /// The kinds that stand between a described one and its pods.
    fn links(described: &[WorkloadKind]) -> impl Iterator<Item = Self> {
        let links = described.iter().flat_map(|kind| &kind.through);
        links.map(|link| Self {
            plural: link.plural.clone(),
            ..Self::of(&link.api_version, &link.kind)
        })
    }

    /// Every kind that a workload's id can name.
    pub fn workloads(described: &[WorkloadKind]) -> Vec<Self> {
        Self::owners()
            .into_iter()
            .chain(described.iter().map(Self::described))
            .chain([Self::pod()])
            .collect()
    }

    /// Every kind that bears on a decision.
    pub fn watched(described: &[WorkloadKind]) -> BTreeSet<Self> {
        let core = [
            "Node",
            "Namespace",
            "PersistentVolume",
            "PersistentVolumeClaim",
            "LimitRange",
            "ResourceQuota",
            "PodTemplate",
        ]
        .map(|name| ("v1", name));
        let admission = ADMISSION_RULES.map(|name| ("admissionregistration.k8s.io/v1", name));
        let others = [
            ("node.k8s.io/v1", "RuntimeClass"),
            ("policy/v1", "PodDisruptionBudget"),
            ("resource.k8s.io/v1", "DeviceClass"),
            ("resource.k8s.io/v1", "ResourceClaim"),
            ("resource.k8s.io/v1", "ResourceClaimTemplate"),
            ("resource.k8s.io/v1", "ResourceSlice"),
            ("scheduling.k8s.io/v1", "PriorityClass"),
            ("storage.k8s.io/v1", "StorageClass"),
        ];
        let built_in = core
            .into_iter()
            .chain(admission)
            .chain(others)
            .map(|(api_version, name)| Self::of(api_version, name));
        let own = ["Settings", "Project", "Tenant", "Reservation", "Ticket"].map(Self::own);
        built_in
            .chain(own)
            .chain(Self::workloads(described))
            .chain(Self::links(described))
            .chain(Self::wrappers())
            .chain([Self::provisioning_request()])
            .collect()
    }

    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// Whether a cluster may be without it.
    pub fn is_optional(&self) -> bool {
        self.group().contains('.')
            && self.group() != cede_api::GROUP
            && !self.group().ends_with(".k8s.io")
    }

    /// An empty namespace is the whole cluster, and an empty name the collection.
    pub fn path(&self, namespace: &str, name: &str) -> String {
        let root = if self.group().is_empty() {
            "api"
        } else {
            "apis"
        };
        let namespace = if namespace.is_empty() {
            String::new()
        } else {
            format!("/namespaces/{}", escaped(namespace))
        };
        let slash = if name.is_empty() { "" } else { "/" };
        format!(
            "/{root}/{}{namespace}/{}{slash}{}",
            self.api_version,
            self.plural,
            escaped(name)
        )
    }

    pub fn resource(&self) -> ApiResource {
        ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(self.group(), self.version(), &self.name),
            &self.plural,
        )
    }
}

/// A name from a user stays one step of the path.
fn escaped(name: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    let only_dots = name.bytes().all(|byte| byte == b'.');
    utf8_percent_encode(name, if only_dots { NON_ALPHANUMERIC } else { ESCAPED })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_step_of_the_path() {
        assert_eq!(
            Kind::pod().path("..", "web-0.a/b?é"),
            "/api/v1/namespaces/%2E%2E/pods/web-0.a%2Fb%3F%C3%A9"
        );
    }
}
