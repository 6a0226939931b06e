//! The checkpoint exchange.

use cede_engine::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PollQuery {
    /// Seconds to wait for a change.
    pub wait: Option<u64>,
    /// The id of the request that the caller knows of, if it knows of one.
    pub seen: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Poll {
    pub request: Option<CheckpointRequest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckpointRequest {
    pub id: i64,
    pub asked: Time,
    pub deadline: Time,
    /// Until the deadline, for a caller whose clock may differ.
    pub seconds_left: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckpointReport {
    pub step: u64,
    #[serde(default)]
    pub contents: Vec<String>,
    pub finished: bool,
    /// When it was saved, if not just now.
    pub time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreReport {
    pub step: u64,
}
