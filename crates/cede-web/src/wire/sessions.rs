//! The console's sessions.

use cede_engine::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SessionRow {
    /// It names the session, and signs nobody in.
    pub id: String,
    pub user: String,
    /// How the user signed in: `Provider` or `Token`.
    pub method: String,
    pub began: Time,
    pub expires: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SessionsQuery {
    /// Only this user's. An administrator otherwise gets everyone's, and others their own.
    pub user: Option<String>,
    /// How many to return.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct EndSessionsQuery {
    /// Whose sessions to end. It is required.
    pub user: Option<String>,
}
