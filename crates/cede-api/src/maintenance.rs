//! A `Reservation` that books nodes for maintenance, and the choice between that and one of GPUs.

use std::borrow::Cow;

use cede_engine::{Reservation, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::reservation::{check_name, is_object_name, let_in, window};
use crate::{FieldError, Moment, OverrideSpec, ReservationSpec, from_value};

/// The fields that only a reservation of GPUs has.
const ABOUT_GPUS: [&str; 5] = ["project", "gpus", "gpusPerNode", "gpuModel", "selector"];

/// Whole nodes booked for a window of time, in which none of cede's work runs on them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct MaintenanceSpec {
    /// The nodes that it books for maintenance, in place of a project and GPUs.
    #[schemars(length(min = 1))]
    pub nodes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Moment>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<OverrideSpec>,
}

impl MaintenanceSpec {
    /// Validates the maintenance called `name`, and gives it in the engine's terms.
    pub fn to_reservation(&self, name: &str, created: Time) -> Result<Reservation, FieldError> {
        check_name(name)?;
        if self.nodes.is_empty() {
            return Err(FieldError::new(
                "spec.nodes",
                "it is empty; name the nodes to book, like [n1, n2]",
            ));
        }
        if let Some(index) = self
            .nodes
            .iter()
            .position(|node| !is_object_name(&node.to_lowercase()))
        {
            let problem = "that is no node's name; write one as `cede capacity` lists it";
            return Err(FieldError::new(format!("spec.nodes[{index}]"), problem));
        }
        let (start, end) = window(self.start, self.end, created)?;
        let maintenance = Reservation::maintenance(name, created, self.nodes.clone(), start, end);
        Ok(Reservation {
            overrides: let_in(&self.overrides)?,
            ..maintenance
        })
    }
}

/// The spec of a `Reservation` object.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AnyReservationSpec {
    Gpus(ReservationSpec),
    Maintenance(MaintenanceSpec),
}

impl AnyReservationSpec {
    /// Reads an object's `spec`. One that has `nodes` is maintenance.
    pub fn read(spec: &Value) -> Result<Self, FieldError> {
        if spec["nodes"].is_null() {
            return from_value(spec, "spec").map(Self::Gpus);
        }
        if let Some(field) = ABOUT_GPUS
            .into_iter()
            .find(|field| spec.get(field).is_some())
        {
            let problem =
                "maintenance takes whole nodes for no project; remove either this or spec.nodes";
            return Err(FieldError::new(format!("spec.{field}"), problem));
        }
        from_value(spec, "spec").map(Self::Maintenance)
    }

    /// Validates the reservation called `name`, and gives it in the engine's terms.
    pub fn to_reservation(&self, name: &str, created: Time) -> Result<Reservation, FieldError> {
        match self {
            Self::Gpus(spec) => spec.to_reservation(name, created),
            Self::Maintenance(spec) => spec.to_reservation(name, created),
        }
    }
}

/// One object with the fields of both, since a CustomResourceDefinition takes no choice of objects.
/// It requires none of them: [`AnyReservationSpec::read`] says which is missing, and in plainer
/// words than the API server would.
impl JsonSchema for AnyReservationSpec {
    fn schema_name() -> Cow<'static, str> {
        ReservationSpec::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let nodes =
            MaintenanceSpec::json_schema(generator).to_value()["properties"]["nodes"].take();
        let mut schema = ReservationSpec::json_schema(generator);
        if let Some(properties) = schema.get_mut("properties") {
            properties["nodes"] = nodes;
        }
        schema.remove("required");
        let description = "GPUs promised to one project for a window of time, in which nobody else uses them. With \
                           `nodes` in place of `project` and `gpus`, whole nodes booked for maintenance.";
        schema.insert("description".into(), json!(description));
        schema
    }
}
