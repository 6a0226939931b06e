//! What proves a request's user to each cluster.

use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, StatusCode, header};
use cede_runtime::User;

use super::sessions::Session;
use crate::Problem;
use crate::clusters::Remote;

const NOT_SIGNED_IN: &str = "NotSignedIn";

#[derive(Clone)]
pub(crate) struct Proofs {
    /// Where the transport knows who is calling.
    user: Option<User>,
    /// It is for the cluster that serves the console, and is never shown to another.
    authorization: Option<HeaderValue>,
    /// What became of the session's cookie, if the request has one.
    session: Option<Result<Arc<Session>, Problem>>,
}

impl Proofs {
    pub fn of(parts: &Parts) -> Self {
        let carried = parts.extensions.get::<Self>().cloned();
        carried.unwrap_or_else(|| Self {
            user: parts.extensions.get::<User>().cloned(),
            authorization: parts.headers.get(header::AUTHORIZATION).cloned(),
            session: None,
        })
    }

    pub(super) fn with_session(self, session: Option<Result<Session, Problem>>) -> Self {
        let session = session.map(|session| session.map(Arc::new));
        Self { session, ..self }
    }

    /// Whether the user has offered anything, good or bad.
    pub fn are_offered(&self) -> bool {
        self.authorization.is_some() || self.session.is_some()
    }

    pub fn session(&self) -> Option<&Session> {
        self.session.as_ref()?.as_deref().ok()
    }

    /// Why the session's cookie proves nothing.
    pub fn lapse(&self) -> Option<&Problem> {
        self.session.as_ref()?.as_ref().err()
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

    /// The bearer token for another cluster's cede: one that the user has given for it, or else their
    /// ID token.
    pub fn token_for(&self, remote: &Remote) -> Result<&str, Problem> {
        let token = self.session().and_then(|session| {
            (session.token_given_for(remote.url())).or_else(|| session.id_token())
        });
        let why = "the token that you signed in with is not sent to other clusters";
        token.ok_or_else(|| Self::not_accepted(&remote.name, why))
    }

    /// It is no 401, since the user is still signed in to the console.
    pub fn not_accepted(cluster: &str, why: &str) -> Problem {
        let message = format!("you are not signed in to {cluster}: {why}");
        Problem::new(StatusCode::FORBIDDEN, NOT_SIGNED_IN, message)
    }

    /// Whether a problem is one of [`Self::not_accepted`].
    pub fn are_lacking_in(problem: &Problem) -> bool {
        problem.is(NOT_SIGNED_IN)
    }
}
