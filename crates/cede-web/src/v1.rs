//! Released items that have a successor. They only convert.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use cede_engine::{Figures, FiguresV2};
use cede_runtime::{Handle, Identity, Store};
use cede_telemetry::Monitor;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire::CapacityTotalsV2;

/// See [`crate::Site`].
pub fn router(
    runtime: Handle,
    identity: Arc<dyn Identity>,
    store: Arc<dyn Store>,
    monitor: Monitor,
) -> Router {
    crate::Site::new(runtime, identity, store.into_v2(), monitor).into_router()
}

/// See [`CapacityTotalsV2`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CapacityTotals {
    pub gpus_per_pod: u64,
    pub total: Figures,
    pub by_model: BTreeMap<String, Figures>,
    pub by_project: BTreeMap<String, Figures>,
}

impl From<CapacityTotalsV2> for CapacityTotals {
    fn from(new: CapacityTotalsV2) -> Self {
        let rounded = |all: BTreeMap<String, FiguresV2>| {
            let all = all.into_iter();
            all.map(|(name, figures)| (name, figures.rounded)).collect()
        };
        Self {
            gpus_per_pod: new.gpus_per_pod,
            total: new.total.rounded,
            by_model: rounded(new.by_model),
            by_project: rounded(new.by_project),
        }
    }
}
