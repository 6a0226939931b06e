//! What the caller may do.

use cede_engine::WorkloadId;
use cede_runtime::{KindV2, Verb};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RightsQuery {
    /// administer, suspend, create, update or delete.
    pub to: Option<String>,
    /// For the last three: Project, Tenant, Reservation or Settings.
    pub kind: Option<String>,
    /// The object's name, or the workload's id.
    pub name: Option<String>,
}

impl RightsQuery {
    pub(crate) const ADMINISTER: &str = "administer";
    pub(crate) const SUSPEND: &str = "suspend";

    pub(crate) fn administer() -> Self {
        Self {
            to: Some(Self::ADMINISTER.into()),
            ..Self::default()
        }
    }

    pub(crate) fn suspend(workload: &WorkloadId) -> Self {
        Self {
            to: Some(Self::SUSPEND.into()),
            kind: None,
            name: Some(workload.as_str().into()),
        }
    }

    /// The name is empty for a creation.
    pub(crate) fn change(verb: Verb, kind: KindV2, name: &str) -> Self {
        Self {
            to: Some(verb.name().into()),
            kind: Some(kind.name().into()),
            name: Some(name.into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Allowed {
    pub allowed: bool,
}
