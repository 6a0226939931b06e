//! What a user sees in place of a page that cannot be shown.

use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use maud::html;

use super::layout::document;
use crate::Problem;

/// A problem, as a page. For an unknown user that is the page to sign in on.
pub struct Failed {
    problem: Problem,
    /// Whether the user has offered any proof of who they are.
    tried: bool,
}

impl Failed {
    pub const fn of_stranger(problem: Problem, tried: bool) -> Self {
        Self { problem, tried }
    }
}

impl From<Problem> for Failed {
    fn from(problem: Problem) -> Self {
        Self {
            problem,
            tried: true,
        }
    }
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        let (status, message) = (self.problem.status(), self.problem.message());
        if status == StatusCode::UNAUTHORIZED {
            return crate::sign_in::page(self.tried.then_some(message));
        }
        let title = status.canonical_reason().unwrap_or("Failed");
        let body = html! { main.alone { section {
            span.brand { "cede" }
            h1 { (title) }
            p.error role="alert" { (message) }
            a href="/" { "Back to the dashboard" }
        } } };
        (status, document(title, body)).into_response()
    }
}

/// The answer for an address that is neither a page nor a route.
pub async fn missing(uri: Uri) -> Response {
    crate::problem::no_route(uri).await.into_response()
}
