//! The addresses under `/clusters/NAME`: that cluster's pages, and its API for their forms.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use tower::ServiceExt;

use super::Console;
use crate::caller::Reader;
use crate::clusters::Cluster;
use crate::input::LARGEST_BODY;
use crate::sign_in::Proofs;
use crate::{API, Problem};

/// The name of the cluster that a page is asked of.
#[derive(Clone)]
pub struct Chosen(String);

impl Chosen {
    pub fn among(&self, clusters: &[Cluster]) -> Result<Cluster, Problem> {
        let found = clusters.iter().find(|one| one.name == self.0);
        found.cloned().ok_or_else(|| {
            Problem::not_found(format!("this console has no cluster named {}", self.0))
        })
    }
}

/// `pages` are served again for each cluster.
pub fn routes(console: Console, pages: Router) -> Router {
    let relay = axum::routing::any(relay);
    Router::new()
        .route("/clusters/{*rest}", relay)
        .with_state((console, pages))
}

async fn relay(
    State((console, pages)): State<(Console, Router)>,
    request: Request,
) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    let rest = parts.uri.path().trim_start_matches("/clusters/");
    let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
    let query = parts.uri.query().unwrap_or_default();
    let (chosen, target) = (Chosen(name.into()), format!("/{path}?{query}"));
    let proofs = Proofs::of(&parts);
    if target.starts_with(API) {
        // Strangers learn nothing, not even which clusters there are.
        Reader::must_be_known(&mut parts, &console.app).await?;
        let cluster = chosen.among(&console.clusters_for(&proofs))?;
        let body = to_bytes(body, LARGEST_BODY).await;
        let body = body.map_err(|_| Problem::malformed("the body is cut short, or too large"))?;
        return cluster.send(parts.method, &target, body).await;
    }
    // A new request, since this one carries the parts of the path that its route has matched.
    let onward = Request::builder().method(parts.method).uri(target);
    let mut onward = (onward.extension(chosen).body(Body::empty())).map_err(Problem::malformed)?;
    *onward.headers_mut() = parts.headers;
    proofs.show_at_home(&mut onward);
    Ok(pages.oneshot(onward).await.into_response())
}
