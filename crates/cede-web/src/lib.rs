//! cede's HTTP interface.

mod api;
mod calendar;
mod caller;
mod clusters;
mod console;
mod forward;
pub mod hours;
mod input;
pub mod inquiry;
mod observing;
mod openapi;
mod outbound;
mod paging;
mod problem;
mod rate;
mod server;
mod sight;
mod sign_in;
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
use cede_engine::Span;
use cede_history::History;
use cede_notify::Notifier;
use cede_runtime::{Handle, Identity, NotScheduling, Right, StoreV2};
use cede_telemetry::Monitor;
use tokio::sync::Mutex;

use crate::caller::Reader;
pub use crate::clusters::{ClusterAddress, Clusters};
use crate::console::Console;
pub use crate::forward::forwarding;
pub use crate::input::escaped;
pub use crate::observing::Disclaimer;
pub use crate::outbound::SecureUrl;
use crate::paging::Pager;
pub use crate::problem::Problem;
pub use crate::server::{BindError, Certificate, Server};
pub use crate::sign_in::{Naming, ProviderSettings};
use crate::sign_in::{Provider, Sessions};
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
    /// `None` on a server that takes only its mode's own tokens.
    provider: Option<Provider>,
    sessions: Sessions,
    /// `None` on a server that sends no notifications.
    notifier: Option<Notifier>,
    /// Held from a write's check until the engine shows it, so that two cannot each pass without
    /// the other.
    writing: Arc<Mutex<()>>,
}

/// The health checks, `/metrics`, the API and the console.
///
/// Callers present a bearer token. A transport that knows by other means who is calling puts a
/// [`cede_runtime::User`] in the request's extensions instead.
#[non_exhaustive]
pub struct Site {
    app: App,
    clusters: Clusters,
}

impl Site {
    pub fn new(
        runtime: Handle,
        identity: Arc<dyn Identity>,
        store: Arc<dyn StoreV2>,
        monitor: Monitor,
    ) -> Self {
        let app = App {
            sessions: Sessions::new(runtime.history().clone()),
            provider: None,
            runtime,
            identity,
            store,
            monitor,
            pager: Pager::default(),
            notifier: None,
            writing: Arc::default(),
        };
        let clusters = Clusters::default();
        Self { app, clusters }
    }

    pub fn with_clusters(self, clusters: Clusters) -> Self {
        Self { clusters, ..self }
    }

    /// Accepts an OpenID Connect provider's ID tokens. The provider need not be up.
    pub fn with_provider(mut self, settings: ProviderSettings) -> Result<Self, String> {
        self.app.provider = Some(Provider::new(settings)?);
        Ok(self)
    }

    pub fn with_session_lifetime(mut self, lifetime: Span) -> Self {
        self.app.sessions.lifetime = lifetime;
        self
    }

    /// Keeps sessions in this database, and not in the runtime's.
    pub fn with_sessions_in(mut self, history: History) -> Self {
        let lifetime = self.app.sessions.lifetime;
        self.app.sessions = Sessions::new(history);
        self.with_session_lifetime(lifetime)
    }

    pub fn with_notifier(mut self, notifier: Notifier) -> Self {
        self.app.notifier = Some(notifier);
        self
    }

    pub fn into_router(self) -> Router {
        let Self { app, clusters } = self;
        let api = Router::new()
            .nest(API, api::routes().into_router())
            .with_state(app.clone());
        let console = Console {
            app: app.clone(),
            api: api.clone(),
            clusters,
        };
        let health = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .with_state(app.clone());
        sign_in::routes()
            .route("/metrics", get(metrics))
            .with_state(app.clone())
            .merge(api)
            .merge(console.into_router())
            .layer(middleware::from_fn_with_state(app, sign_in::read_cookie))
            .layer(middleware::from_fn_with_state(Arc::default(), rate::limit))
            .merge(health)
            .fallback(console::missing)
            .method_not_allowed_fallback(problem::wrong_method)
            .layer(middleware::map_response(keep_private))
    }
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
