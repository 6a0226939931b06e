//! cede's HTTP interface.

mod api;
mod calendar;
mod caller;
mod console;
mod forward;
pub mod hours;
mod input;
pub mod inquiry;
mod observing;
mod openapi;
mod paging;
mod problem;
mod rate;
mod server;
mod sight;
mod socket;
pub mod spreadsheet;
mod v1;
pub mod wire;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use cede_runtime::{Handle, Identity, NotScheduling, Right, StoreV2};
use cede_telemetry::Monitor;
use tokio::sync::Mutex;

use crate::caller::Reader;
pub use crate::forward::forwarding;
pub use crate::input::escaped;
pub use crate::observing::Disclaimer;
use crate::paging::Pager;
pub use crate::problem::Problem;
pub use crate::server::{BindError, Certificate, Server};
pub use crate::socket::{Peer, Socket, SocketPath};
pub use crate::v1::router;

/// Where the API is.
pub const API: &str = "/api/v1";

#[derive(Clone)]
struct App {
    runtime: Handle,
    identity: Arc<dyn Identity>,
    store: Arc<dyn StoreV2>,
    monitor: Monitor,
    pager: Pager,
    /// Held from a write's check until the engine shows it, so that two cannot each pass without
    /// the other.
    writing: Arc<Mutex<()>>,
}

/// The health checks, `/metrics`, the API and the console.
///
/// Callers present a bearer token. A transport that knows by other means who is calling puts a
/// [`cede_runtime::User`] in the request's extensions instead.
pub fn router_v2(
    runtime: Handle,
    identity: Arc<dyn Identity>,
    store: Arc<dyn StoreV2>,
    monitor: Monitor,
) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .nest(API, api::routes().into_router())
        .merge(console::routes())
        .layer(middleware::from_fn_with_state(Arc::default(), rate::limit))
        .layer(middleware::from_fn(console::session::read_cookie))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .fallback(problem::no_route)
        .method_not_allowed_fallback(problem::wrong_method)
        .layer(middleware::map_response(keep_private))
        .with_state(App {
            runtime,
            identity,
            store,
            monitor,
            pager: Pager::default(),
            writing: Arc::default(),
        })
}

/// The OpenAPI document of the API, which is also served at `/api/v1/openapi.json`.
pub fn openapi() -> serde_json::Value {
    api::routes().document()
}

async fn ready(State(app): State<App>) -> Result<&'static str, Problem> {
    if app.runtime.is_scheduling() {
        Ok("ok\n")
    } else {
        Err(NotScheduling.into())
    }
}

async fn metrics(reader: Reader) -> Result<impl IntoResponse, Problem> {
    reader.must(&Right::ReadMetrics).await?;
    let format = [(
        header::CONTENT_TYPE,
        "application/openmetrics-text; version=1.0.0; charset=utf-8",
    )];
    Ok((format, reader.app.runtime.metrics().await))
}

/// Answers hold users' text and depend on who asks, so no browser may guess their type or keep
/// them.
async fn keep_private(mut response: Response) -> Response {
    let headers: [(HeaderName, _); 2] = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
