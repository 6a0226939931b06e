//! A replica that does not lead passes requests on to the one that does, since only that has an
//! engine.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use cede_runtime::{NotScheduling, User};
use tokio::sync::watch;

use crate::Problem;

/// Marks a request from another replica, which is never passed on again.
const PEER: &str = "x-cede-peer";
/// The user that such a replica has signed in by other means than a token.
const USER: &str = "x-cede-user";
const LARGEST_BODY: usize = 4 << 20;
/// Longer than the longest poll for a checkpoint request.
const DEADLINE: Duration = Duration::from_secs(75);

struct Peers {
    leader: watch::Receiver<Option<String>>,
    secret: String,
    http: reqwest::Client,
}

/// `leader` has the URL of the leader while that is another replica. All replicas know `secret`.
pub fn forwarding(
    router: Router,
    leader: watch::Receiver<Option<String>>,
    secret: String,
) -> reqwest::Result<Router> {
    let builder = || {
        reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(2))
            .timeout(DEADLINE)
    };
    // A machine with no root certificates can still use plain HTTP.
    let http = builder()
        .build()
        .or_else(|_| builder().tls_certs_only([]).build())?;
    Ok(router.layer(middleware::from_fn_with_state(
        Arc::new(Peers {
            leader,
            secret,
            http,
        }),
        route,
    )))
}

async fn route(
    State(peers): State<Arc<Peers>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let is_secret = |given: &HeaderValue| {
        given.len() == peers.secret.len()
            && given
                .as_bytes()
                .iter()
                .zip(peers.secret.bytes())
                .fold(0, |differ, (a, b)| differ | (a ^ b))
                == 0
    };
    let from_peer = request
        .headers_mut()
        .remove(PEER)
        .as_ref()
        .is_some_and(is_secret);
    let user = request.headers_mut().remove(USER);
    if from_peer
        && let Some(user) =
            user.and_then(|user| serde_json::from_slice::<User>(user.as_bytes()).ok())
    {
        request.extensions_mut().insert(user);
    }
    if from_peer || request.uri().path() == "/healthz" {
        return Ok(next.run(request).await);
    }
    let leader = peers.leader.borrow().clone();
    let Some(leader) = leader else {
        return Ok(next.run(request).await);
    };

    let (parts, body) = request.into_parts();
    let body = to_bytes(body, LARGEST_BODY)
        .await
        .map_err(|_| Problem::malformed("the body is cut short, or too large"))?;
    let path = parts.uri.path_and_query().map_or("/", |path| path.as_str());
    let mut onward = peers
        .http
        .request(parts.method, format!("{leader}{path}"))
        .headers(parts.headers)
        .header(PEER, &peers.secret)
        .body(body);
    if let Some(user) = parts.extensions.get::<User>() {
        onward = onward.header(USER, serde_json::json!(user).to_string().into_bytes());
    }
    let answer = onward.send().await.map_err(|_| NotScheduling)?;
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    headers.remove(header::TRANSFER_ENCODING);
    let mut response = Response::new(Body::from(answer.bytes().await.map_err(|_| NotScheduling)?));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}
