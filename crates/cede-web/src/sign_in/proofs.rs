//! What proves a request's user to each cluster.

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, StatusCode, header};
use cede_runtime::User;

use crate::Problem;

#[derive(Clone)]
pub(crate) struct Proofs {
    /// Where the transport knows who is calling.
    user: Option<User>,
    /// It is for the cluster that serves the console, and is never shown to another.
    authorization: Option<HeaderValue>,
}

impl Proofs {
    pub fn of(parts: &Parts) -> Self {
        let carried = parts.extensions.get::<Self>().cloned();
        carried.unwrap_or_else(|| Self {
            user: parts.extensions.get::<User>().cloned(),
            authorization: parts.headers.get(header::AUTHORIZATION).cloned(),
        })
    }

    /// Makes a request to this server's own routes the user's.
    pub fn show_at_home(&self, request: &mut Request<Body>) {
        request.extensions_mut().insert(self.clone());
        if let Some(user) = &self.user {
            request.extensions_mut().insert(user.clone());
        }
        if let Some(authorization) = &self.authorization {
            (request.headers_mut()).insert(header::AUTHORIZATION, authorization.clone());
        }
    }

    /// The bearer token for another cluster's cede.
    pub async fn token_for(&self, cluster: &str) -> Result<String, Problem> {
        Err(Self::not_accepted(cluster, "you have no token for it"))
    }

    /// It is no 401, since the user is still signed in to the console.
    pub fn not_accepted(cluster: &str, why: &str) -> Problem {
        let message = format!("you are not signed in to {cluster}: {why}");
        Problem::new(StatusCode::FORBIDDEN, "NotSignedIn", message)
    }
}
