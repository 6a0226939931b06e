//! The `Ticket` kind: what cede shows and stores for one workload. A stored format: add, and never
//! rename.

use std::ops::Deref;

use cede_engine::{Gpus, Standing};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema::any_object;
use crate::{FieldError, from_value};

/// The state of one workload in cede. Only cede writes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TicketSpec {
    /// The workload, as namespace/kind/name.
    pub workload: String,
    /// Tells the workload from a later one of the same name.
    #[serde(default)]
    pub identity: String,
    /// The manifest of a bare Pod, from before cede deletes it until cede has created it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub saved_pod: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TicketStatus {
    /// Waiting, Starting, Running, Saving, Stopping, Suspended or Finished.
    #[serde(default)]
    pub phase: String,
    /// The main reason why it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The reason in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The person to show and to warn.
    #[serde(default)]
    pub owner: String,
    /// The name of its priority class.
    #[serde(default)]
    pub priority: String,
    /// The GPUs of all its pods, rounded up.
    #[serde(default)]
    pub gpus: u64,
    /// Its place among all that wait, from 1. Only those near the front show one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place_in_line: Option<u32>,
    /// Where its pods run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// The version of the format of `standing`.
    #[serde(default)]
    pub format_version: u32,
    /// What cede needs to carry on after a restart.
    // Left as JSON so that one that cannot be read spoils only itself.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    #[schemars(schema_with = "any_object")]
    pub standing: Value,
}

impl TicketStatus {
    /// The newest format that this release reads, and the one that it writes.
    pub const FORMAT_VERSION: u32 = 1;

    /// A status that stores `standing` and shows its phase.
    pub fn storing(standing: &Standing) -> Self {
        Self {
            phase: standing.phase().to_string(),
            format_version: Self::FORMAT_VERSION,
            standing: serde_json::json!(standing),
            ..Self::default()
        }
    }

    /// The standing that it stores.
    pub fn stored(&self) -> Result<Standing, FieldError> {
        if self.format_version > Self::FORMAT_VERSION {
            let problem = format!(
                "a later release of cede wrote format {}; upgrade cede",
                self.format_version
            );
            return Err(FieldError::new("status.formatVersion", problem));
        }
        from_value(&self.standing, "status.standing")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TicketStatusV2 {
    #[serde(flatten)]
    pub rounded: TicketStatus,
    /// The GPUs of all its pods, with each part of a card counted as its share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact_gpus: Option<Gpus>,
    /// The same with up to three decimals, for kubectl's table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown_gpus: Option<String>,
    /// The authenticated user who submitted it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub submitter: String,
}

impl TicketStatusV2 {
    pub fn new(rounded: TicketStatus, gpus: Gpus, submitter: String) -> Self {
        Self {
            rounded: TicketStatus {
                gpus: gpus.rounded_up(),
                ..rounded
            },
            exact_gpus: Some(gpus),
            shown_gpus: Some(gpus.to_string()),
            submitter,
        }
    }
}

impl Deref for TicketStatusV2 {
    type Target = TicketStatus;

    fn deref(&self) -> &TicketStatus {
        &self.rounded
    }
}
