//! The `Reservation` kind.

use cede_engine::{Reservation, Time, WorkloadId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::project::check_project_name;
use crate::{FieldError, LabelSelector, Moment, Operator};

/// GPUs promised to one project for a window of time, in which nobody else uses them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ReservationSpec {
    /// The project that it is for.
    pub project: String,
    /// How many GPUs it holds.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub gpus: u32,
    /// How many it takes on each node. By default it takes them wherever they are, on as few nodes
    /// as it can.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = u32::MAX))]
    pub gpus_per_node: Option<u32>,
    /// The model of its GPUs, such as MI300X. By default, any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_model: Option<String>,
    /// What it is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<String>,
    /// When its window opens, such as 2027-01-10T20:00:00Z. By default, when it is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Moment>,
    /// When its window closes. Without an end it stands until it is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Moment>,
    /// Narrows it to those of the project's workloads that have these labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Workloads that an administrator has let into its room.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<OverrideSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OverrideSpec {
    /// The workload, as namespace/kind/name.
    pub workload: String,
    /// The risk that was accepted, in words.
    #[schemars(length(min = 1))]
    pub risk: String,
    /// Who authorised it. cede fills this in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authorised_by: Option<String>,
}

impl ReservationSpec {
    /// Validates the reservation called `name`, and gives it in the engine's terms.
    pub fn to_reservation(&self, name: &str, created: Time) -> Result<Reservation, FieldError> {
        check_name(name)?;
        check_project_name(&self.project, "spec.project")?;
        self.check_size()?;
        self.check_selector()?;
        let (start, end) = window(self.start, self.end, created)?;
        Ok(Reservation {
            name: name.into(),
            project: self.project.clone(),
            created,
            gpus: self.gpus.into(),
            gpus_per_node: self.gpus_per_node.map(Into::into),
            gpu_model: self.gpu_model.clone(),
            selector: self
                .selector
                .as_ref()
                .map(LabelSelector::requirements)
                .unwrap_or_default(),
            start,
            end,
            overrides: let_in(&self.overrides)?,
        })
    }

    fn check_size(&self) -> Result<(), FieldError> {
        if self.gpus == 0 {
            return Err(FieldError::new(
                "spec.gpus",
                "it cannot be 0; write how many GPUs to reserve, like 8",
            ));
        }
        if let Some(each) = self
            .gpus_per_node
            .filter(|each| !self.gpus.is_multiple_of(*each))
        {
            let problem = format!(
                "{} GPUs do not divide into nodes of {each}; change one of the two",
                self.gpus
            );
            return Err(FieldError::new("spec.gpusPerNode", problem));
        }
        if self
            .gpu_model
            .as_ref()
            .is_some_and(|model| !model.contains(char::is_alphanumeric))
        {
            return Err(FieldError::new(
                "spec.gpuModel",
                "write a model like MI300X, or leave it out for any",
            ));
        }
        Ok(())
    }

    fn check_selector(&self) -> Result<(), FieldError> {
        for (index, one) in self
            .selector
            .iter()
            .flat_map(|selector| &selector.match_expressions)
            .enumerate()
        {
            let (fits, wanted) = match one.operator {
                Operator::In | Operator::NotIn => (!one.values.is_empty(), "at least one value"),
                Operator::Exists | Operator::DoesNotExist => (one.values.is_empty(), "no values"),
                Operator::Gt | Operator::Lt => (
                    matches!(&one.values[..], [bound] if bound.0.parse::<i64>().is_ok()),
                    "one whole number",
                ),
            };
            if !fits {
                let path = format!("spec.selector.matchExpressions[{index}].values");
                return Err(FieldError::new(
                    path,
                    format!("the operator {:?} takes {wanted}", one.operator),
                ));
            }
        }
        Ok(())
    }
}

impl OverrideSpec {
    fn workload(&self) -> Result<WorkloadId, FieldError> {
        let parts: Vec<&str> = self.workload.split('/').collect();
        let part = |part: &&str| {
            !part.is_empty() && !part.contains(|c: char| c.is_whitespace() || c.is_uppercase())
        };
        if parts.len() != 3 || !parts.iter().all(part) {
            return Err(FieldError::new(
                "workload",
                "write namespace/kind/name in lower case, like vision/job/train",
            ));
        }
        if self.risk.trim().is_empty() {
            return Err(FieldError::new(
                "risk",
                "an override needs it; state the risk that you accept, in words",
            ));
        }
        Ok(self.workload.as_str().into())
    }
}

/// The start and the end, in that order.
pub(crate) fn window(
    start: Option<Moment>,
    end: Option<Moment>,
    created: Time,
) -> Result<(Time, Option<Time>), FieldError> {
    let (start, end) = (start.map_or(created, |start| start.0), end.map(|end| end.0));
    if let Some(end) = end.filter(|end| *end <= start) {
        let problem =
            format!("{end} is not after the start, {start}; write a later end, or leave it out");
        return Err(FieldError::new("spec.end", problem));
    }
    Ok((start, end))
}

/// The workloads that overrides name.
pub(crate) fn let_in(overrides: &[OverrideSpec]) -> Result<Vec<WorkloadId>, FieldError> {
    let mut workloads = Vec::new();
    for (index, one) in overrides.iter().enumerate() {
        workloads.push(
            one.workload()
                .map_err(|error| error.under(&format!("spec.overrides[{index}]")))?,
        );
    }
    Ok(workloads)
}

pub(crate) fn is_object_name(name: &str) -> bool {
    let allowed = name
        .chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.');
    allowed && (1..=253).contains(&name.len()) && name.trim_matches(['-', '.']) == name
}

pub(crate) fn check_name(name: &str) -> Result<(), FieldError> {
    if is_object_name(name) {
        return Ok(());
    }
    Err(FieldError::new(
        "metadata.name",
        "use up to 253 lower-case letters, digits, inner hyphens and full stops",
    ))
}
