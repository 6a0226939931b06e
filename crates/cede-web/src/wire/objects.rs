//! Projects, reservations and settings, in the shape that they have in a manifest.

use std::borrow::Cow;
use std::marker::PhantomData;

use cede_engine::WorkloadId;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// JSON that is kept as it was written, and has the schema of `T` once it is valid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Verbatim<T>(pub Value, #[serde(skip)] PhantomData<fn() -> T>);

impl<T> From<Value> for Verbatim<T> {
    fn from(value: Value) -> Self {
        Self(value, PhantomData)
    }
}

impl<T: JsonSchema> JsonSchema for Verbatim<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        T::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Metadata {
    pub name: String,
    /// Send it back with a change, and get a conflict if someone else has changed the object
    /// meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
}

/// A change may leave out all but what it needs, and its `status` is ignored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    bound(serialize = "T: Serialize", deserialize = "T: Deserialize<'de>")
)]
#[schemars(rename = "{S}Object", bound = "S: JsonSchema, T: JsonSchema")]
pub struct Resource<S, T> {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    #[serde(default)]
    pub metadata: Metadata,
    /// Null for a project that the caller sees only as totals.
    pub spec: Option<Verbatim<S>>,
    /// Null while the scheduler does not know the object.
    pub status: Option<T>,
}

/// Lets one workload into a reservation's room.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OverrideRequest {
    pub workload: WorkloadId,
    /// The risk that the caller accepts, for the audit log.
    pub risk: String,
}

impl OverrideRequest {
    /// Adds it to a reservation's spec, in place of any other for the same workload.
    pub fn add_to(&self, spec: &mut Value) {
        let Some(fields) = spec.as_object_mut() else {
            return;
        };
        let earlier = fields
            .get("overrides")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let others = earlier
            .filter(|entry| entry["workload"] != self.workload.as_str())
            .cloned();
        let overrides = others.chain([serde_json::json!(self)]).collect();
        fields.insert("overrides".into(), overrides);
    }

    /// Takes a workload's override out of a reservation's spec, and says whether it had one.
    pub fn withdraw(workload: &WorkloadId, spec: &mut Value) -> bool {
        let Some(overrides) = spec.get_mut("overrides").and_then(Value::as_array_mut) else {
            return false;
        };
        let before = overrides.len();
        overrides.retain(|entry| entry["workload"] != workload.as_str());
        overrides.len() < before
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WithdrawalQuery {
    /// The workload whose override ends. Required.
    pub workload: Option<WorkloadId>,
}
