//! What a user sees in place of a page that cannot be shown: what happened, and what to do next.

use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use maud::html;

use super::layout::document;
use super::widgets::sentence;
use crate::Problem;
use crate::caller::IN_NO_PROJECT;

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

struct Advice {
    title: &'static str,
    next_step: &'static str,
    /// Whether the same address may work in a while.
    is_passing: bool,
}

fn advice(problem: &Problem) -> Advice {
    let (title, next_step, is_passing) = match problem.status() {
        StatusCode::FORBIDDEN if problem.message().contains(IN_NO_PROJECT) => (
            "You are in no project yet",
            "You are signed in. An administrator can add your name, or one of your groups, to a project's members.",
            true,
        ),
        StatusCode::FORBIDDEN => (
            "You may not open this page",
            "An administrator can give you access.",
            false,
        ),
        StatusCode::NOT_FOUND => (
            "There is no such page",
            "The address may be mistyped, or what it showed may have been deleted.",
            false,
        ),
        StatusCode::TOO_MANY_REQUESTS => ("Too many requests", "Wait a few seconds.", true),
        status if status.is_server_error() => (
            "This page is unavailable just now",
            "Running work goes on. If this lasts, tell an administrator.",
            true,
        ),
        _ => (
            "This address cannot be read",
            "Correct it, or start again from the dashboard.",
            false,
        ),
    };
    Advice {
        title,
        next_step,
        is_passing,
    }
}

/// A refusal begins with the user's name, which keeps its letter case.
pub fn in_words(problem: &Problem) -> String {
    if problem.is("Forbidden") {
        return format!("{}.", problem.message());
    }
    sentence(problem.message())
}

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        let (status, message) = (self.problem.status(), self.problem.message());
        if status == StatusCode::UNAUTHORIZED {
            return crate::sign_in::page(self.tried.then_some(message));
        }
        let advice = advice(&self.problem);
        let message = in_words(&self.problem);
        let body = html! {
            main.alone { section {
                span.brand { "cede" }
                h1 { (advice.title) }
                p.error[status.is_server_error()] role="alert" { (message) }
                p { (advice.next_step) " To sign in as someone else, sign out." }
                div.actions {
                    @if advice.is_passing { a.button.primary href="" { "Try again" } }
                    a.button.primary[!advice.is_passing] href="/" { "Go to the dashboard" }
                    // A stranger gets no script, and the form's own action leads them to sign in.
                    form action="/" data-api="POST /logout" data-next="/" { button { "Sign out" } }
                }
            } }
            script src="/console.js" {}
        };
        (status, document(advice.title, body)).into_response()
    }
}

/// The answer for an address that is neither a page nor a route: a page for a browser, and JSON for
/// any other client.
pub async fn missing(uri: Uri, headers: HeaderMap) -> Response {
    let accepted = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok());
    if accepted.is_some_and(|types| types.contains("text/html")) && !uri.path().starts_with("/api/")
    {
        let problem = Problem::not_found(format!("there is nothing at {}", uri.path()));
        return Failed::from(problem).into_response();
    }
    crate::problem::no_route(uri).await.into_response()
}
