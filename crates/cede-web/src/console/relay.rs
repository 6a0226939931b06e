//! The addresses under `/clusters/NAME`: that cluster's pages, and its API for their forms.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use tokio::time::timeout;
use tower::ServiceExt;

use super::{Console, cluster_tokens};
use crate::caller::Visitor;
use crate::clusters::Cluster;
use crate::input::{LARGEST_BODY, SLOWEST_BODY};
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
        .with_state((console.clone(), pages))
        .merge(cluster_tokens::routes().with_state(console))
}

async fn relay(
    State((console, pages)): State<(Console, Router)>,
    request: Request,
) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    let asked = (parts.uri.path_and_query()).map_or_else(String::new, ToString::to_string);
    let rest = (parts.uri.path().strip_prefix("/clusters/")).unwrap_or_default();
    let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
    let query = parts.uri.query().unwrap_or_default();
    let (chosen, target) = (Chosen(name.into()), format!("/{path}?{query}"));
    let proofs = Proofs::of(&parts);
    let cluster = chosen.among(&console.clusters_for(&proofs));
    if target.starts_with(&format!("{API}/")) {
        // Strangers learn nothing, not even which clusters there are.
        Visitor::from_request_parts(&mut parts, &console.app).await?;
        let body = timeout(SLOWEST_BODY, to_bytes(body, LARGEST_BODY)).await;
        let body = (body.ok().and_then(Result::ok))
            .ok_or_else(|| Problem::malformed("the body is cut short, or too large"))?;
        let cluster = cluster?;
        // A cede that hangs would make the change whenever it woke, long after the form had failed.
        if !parts.method.is_safe() {
            cluster.must_be_up().await?;
        }
        return cluster.send(parts.method, &target, body).await;
    }
    // A new request, since this one carries the parts of the path that its route has matched.
    let onward = Request::builder().method(parts.method).uri(target);
    let mut onward = (onward.extension(chosen).body(Body::empty())).map_err(Problem::malformed)?;
    *onward.headers_mut() = parts.headers;
    proofs.show_at_home(&mut onward);
    let page = pages.oneshot(onward).await.into_response();
    // A user whom the cluster does not know is asked for one of its tokens.
    if page.status() == StatusCode::FORBIDDEN
        && let Ok(cluster) = cluster
        && let Err(problem) = cluster.administers().await
        && Proofs::are_lacking_in(&problem)
    {
        return Ok(Redirect::to(&cluster.sign_in_page(&asked.into())).into_response());
    }
    Ok(page)
}
