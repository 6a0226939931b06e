//! The JSON of `/api/v1`, for the server and its clients. A public format: add, and never rename.

mod cluster;
mod exchange;
mod notifications;
mod objects;
mod queries;
mod rights;
mod sessions;
mod tenant_tree;
mod workloads;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::cluster::*;
pub use self::exchange::*;
pub use self::notifications::*;
pub use self::objects::*;
pub use self::queries::*;
pub use self::rights::*;
pub use self::sessions::*;
pub use self::tenant_tree::*;
pub use self::workloads::*;
pub use crate::v1::CapacityTotals;

/// The body of every answer that is not a success.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// A name for scripts, such as `Conflict` or `MissingContents`.
    pub error: String,
    /// What is wrong, and the fix.
    pub message: String,
    /// The field that is wrong, such as `spec.quota.gpus`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

impl<T> From<cede_history::Found<T>> for Page<T> {
    fn from(found: cede_history::Found<T>) -> Self {
        Self {
            items: found.items,
            next: found.next.map(|cursor| cursor.to_string()),
        }
    }
}
