//! Released items that have a successor. They only convert.

use std::sync::Arc;

use axum::Router;
use cede_runtime::{Handle, Identity, Store};
use cede_telemetry::Monitor;

/// See [`crate::router_v2`].
pub fn router(
    runtime: Handle,
    identity: Arc<dyn Identity>,
    store: Arc<dyn Store>,
    monitor: Monitor,
) -> Router {
    crate::router_v2(runtime, identity, store.into_v2(), monitor)
}
