//! The tree of tenants.

use cede_engine::{AccountKind, AccountView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A tenant, or a project in one. All that is beneath a tenant comes straight after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TreeRow {
    pub kind: AccountKind,
    /// How many of the tenants in the list are above it.
    pub depth: usize,
    /// The caller is only in a project beneath this tenant, and is not shown its warnings.
    pub totals_only: bool,
    #[serde(flatten)]
    pub account: AccountView,
}
