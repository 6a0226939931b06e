//! Which kinds of object a plan reads.

use std::collections::BTreeSet;

use cede_api::WorkloadKind;

use super::controllers;
use crate::kinds::Kind;
use crate::translate::Key;

/// Kinds that have no namespace. An object of another kind that names none is in `default`.
pub(super) const CLUSTER_SCOPED: [&str; 20] = [
    "Node",
    "DeviceClass",
    "ResourceSlice",
    "Namespace",
    "PersistentVolume",
    "StorageClass",
    "PriorityClass",
    "RuntimeClass",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "Project",
    "Tenant",
    "Reservation",
    "Settings",
    "ClusterTrainingRuntime",
    "KaiwoConfig",
];

/// The live scheduler asks the API server what these do. A plan can only say that they are there.
const ADMISSION: [&str; 4] = [
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "MutatingAdmissionPolicy",
    "ValidatingAdmissionPolicy",
];

/// Kinds that make no pods and say nothing of where one may run, by group.
const INERT: [(&str, &[&str]); 8] = [
    (
        "",
        &[
            "ConfigMap",
            "Secret",
            "Service",
            "ServiceAccount",
            "Endpoints",
            "Event",
        ],
    ),
    ("apps", &["ControllerRevision"]),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("coordination.k8s.io", &["Lease"]),
    ("discovery.k8s.io", &["EndpointSlice"]),
    ("events.k8s.io", &["Event"]),
    (
        "networking.k8s.io",
        &["Ingress", "IngressClass", "NetworkPolicy"],
    ),
    (
        "rbac.authorization.k8s.io",
        &["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"],
    ),
];

pub(super) struct Scope {
    translated: BTreeSet<Kind>,
    /// Pods and what makes them.
    work: Vec<Kind>,
    /// Read only to tell what an operator would make.
    consulted: Vec<Kind>,
}

impl Scope {
    pub fn new(described: &[WorkloadKind]) -> Self {
        let mut translated = Kind::watched(described);
        translated.extend(ADMISSION.map(|name| Kind::of("admissionregistration.k8s.io/v1", name)));
        let links = described.iter().flat_map(|kind| &kind.through);
        let mut work = Kind::workloads(described);
        work.extend(links.map(|link| Kind::of(&link.api_version, &link.kind)));
        work.extend(Kind::wrappers());
        Self {
            translated,
            work,
            consulted: controllers::consulted_kinds(),
        }
    }

    pub fn translates(&self, key: &Key) -> bool {
        self.translated.iter().any(|kind| is_of(kind, key))
    }

    pub fn reads(&self, key: &Key) -> bool {
        self.translates(key) || self.consulted.iter().any(|kind| is_of(kind, key))
    }

    pub fn is_work(&self, key: &Key) -> bool {
        self.work.iter().any(|kind| is_of(kind, key))
    }

    pub fn resources(&self) -> Vec<String> {
        let name = |kind: &Kind| match kind.group() {
            "" => kind.plural.clone(),
            group => format!("{}.{group}", kind.plural),
        };
        let names: BTreeSet<_> = self
            .translated
            .iter()
            .chain(&self.consulted)
            .map(name)
            .collect();
        names.into_iter().collect()
    }
}

pub(super) fn is_inert(key: &Key) -> bool {
    INERT
        .iter()
        .any(|(group, kinds)| key.group == *group && kinds.contains(&key.kind.as_str()))
}

fn is_of(kind: &Kind, key: &Key) -> bool {
    kind.name == key.kind && kind.group() == key.group
}
