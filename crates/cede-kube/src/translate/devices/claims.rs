//! DeviceClasses, ResourceClaims and their templates, and how a pod refers to them.

use std::collections::BTreeMap;

use cede_api::FieldError;
use cede_engine::Time;
use serde::Deserialize;
use serde_json::Value;

use super::GROUP;
use super::inventory::{DeviceId, GPU_DRIVERS};
use crate::translate::meta::{Key, Meta, Scalar, at, field, items, text};

/// One of a pod's `resourceClaims`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::translate) struct PodClaim {
    pub name: Scalar,
    resource_claim_name: Option<Scalar>,
    resource_claim_template_name: Option<Scalar>,
}

impl PodClaim {
    /// Whether it names a claim, which other pods may name too. A template gives each pod its own.
    pub fn is_shared(&self) -> bool {
        self.resource_claim_name.is_some()
    }

    /// The claim or the template that it names.
    pub fn source(&self, namespace: &str) -> Key {
        match (
            &self.resource_claim_name,
            &self.resource_claim_template_name,
        ) {
            (Some(name), _) => Claim::key(namespace, &name.0),
            (None, name) => {
                let name = name.as_ref().map_or("", |name| &name.0);
                Key::new(GROUP, "ResourceClaimTemplate", namespace, name)
            }
        }
    }
}

/// The names of the claims that Kubernetes has made for one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::translate) struct MadeClaims {
    /// By the name of the [`PodClaim`].
    pub from_templates: BTreeMap<String, String>,
    pub for_extended_resources: Option<String>,
}

impl MadeClaims {
    pub fn read(pod: &Value) -> Self {
        let name = |status: &Value| status["resourceClaimName"].as_str().map(String::from);
        let statuses = items(&pod["status"]["resourceClaimStatuses"]).iter();
        Self {
            from_templates: statuses
                .filter_map(|status| Some((text(&status["name"]).into(), name(status)?)))
                .collect(),
            for_extended_resources: name(&pod["status"]["extendedResourceClaimStatus"]),
        }
    }
}

/// One of a claim's requests. The first of its asks that can be met is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::translate) struct Request {
    pub(super) asks: Vec<Ask>,
    /// It stands for this extended resource, which serves instead on a node that advertises it.
    pub(super) extended: Option<String>,
}

/// So many devices of one class.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Ask {
    pub device_class_name: String,
    pub selectors: Vec<WrittenSelector>,
    pub allocation_mode: String,
    pub count: Option<u64>,
    /// It only watches devices, and keeps nobody from them.
    pub admin_access: bool,
    /// It asks for a share of each device's capacity.
    pub capacity: Option<Present>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Present {}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(super) struct WrittenSelector {
    pub cel: Cel,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub(super) struct Cel {
    pub expression: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenRequest {
    exactly: Option<Ask>,
    first_available: Vec<Ask>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Class {
    pub selectors: Vec<WrittenSelector>,
    pub extended_resource: Option<String>,
    pub created: Time,
}

impl Class {
    pub fn read(class: &Value) -> Result<Self, FieldError> {
        Ok(Self {
            selectors: field(class, "spec.selectors")?.unwrap_or_default(),
            extended_resource: field(class, "spec.extendedResourceName")?,
            created: Meta::read(class)?.created,
        })
    }
}

/// A ResourceClaim, or a template, which is never allocated.
#[derive(PartialEq, Eq)]
pub(in crate::translate) struct Claim {
    pub requests: Vec<Request>,
    pub(super) allocation: Option<Allocation>,
    /// The pods that it is reserved for, each with its uid.
    pub(super) pods: Vec<(Key, String)>,
    /// Kubernetes deallocates it once those pods have ended.
    pub(super) goes_with_pods: bool,
}

#[derive(PartialEq, Eq)]
pub(super) struct Allocation {
    pub node: String,
    pub gpus: Vec<DeviceId>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocated {
    #[serde(flatten)]
    id: DeviceId,
    admin_access: bool,
}

impl Claim {
    pub fn key(namespace: &str, name: &str) -> Key {
        Key::new(GROUP, "ResourceClaim", namespace, name)
    }

    pub(super) fn read(key: &Key, claim: &Value) -> Result<Self, FieldError> {
        let path = match key.kind.as_str() {
            "ResourceClaim" => "spec.devices.requests",
            _ => "spec.spec.devices.requests",
        };
        let written: Vec<WrittenRequest> = field(claim, path)?.unwrap_or_default();
        let request = |one: WrittenRequest| Request {
            asks: one.exactly.into_iter().chain(one.first_available).collect(),
            extended: None,
        };
        let users = items(&claim["status"]["reservedFor"]);
        let pods = users.iter().filter(|user| user["resource"] == "pods");
        let pods = Vec::from_iter(pods.map(|pod| {
            let key = Key::pod(&key.namespace, text(&pod["name"]));
            (key, text(&pod["uid"]).to_owned())
        }));
        let is_deleted = !claim["metadata"]["deletionTimestamp"].is_null();
        Ok(Self {
            requests: written.into_iter().map(request).collect(),
            allocation: Allocation::read(claim)?,
            goes_with_pods: pods.len() == users.len() && (is_deleted || !pods.is_empty()),
            pods,
        })
    }
}

impl Allocation {
    fn read(claim: &Value) -> Result<Option<Self>, FieldError> {
        let allocation = at(claim, "status.allocation");
        if allocation.is_null() {
            return Ok(None);
        }
        let results: Option<Vec<Allocated>> = field(claim, "status.allocation.devices.results")?;
        let is_gpu = |one: &Allocated| GPU_DRIVERS.contains(&&*one.id.driver) && !one.admin_access;
        let gpus = results.into_iter().flatten().filter(is_gpu);
        let gpus = Vec::from_iter(gpus.map(|one| one.id));
        let term = &allocation["nodeSelector"]["nodeSelectorTerms"][0];
        // Both drivers name each pool after its node.
        let node = (term["matchFields"][0]["values"][0].as_str())
            .or(gpus.first().map(|id| id.pool.as_str()));
        let node = node.unwrap_or_default().into();
        Ok(Some(Self { node, gpus }))
    }
}
