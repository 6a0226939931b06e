//! What the console shows of signing in and out.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use crate::Problem;
use crate::clusters::Cluster;
use crate::console::{Visit, document};

/// `complaint` is what was wrong with the last try.
pub(crate) fn page(complaint: Option<&str>) -> Response {
    let body = html! { main.alone { section {
        span.brand { "cede" }
        h1 { "Sign in" }
        @if let Some(complaint) = complaint { p.error role="alert" { (complaint) } }
        form method="post" action="/login" {
            div.field {
                label for="token" { "Token" }
                input #token name="token" type="password" autocomplete="off" required autofocus;
                small { "On Kubernetes, your bearer token for the cluster. On one machine, run " code { "cede token" } "." }
            }
            button.primary { "Sign in" }
        }
    } } };
    (StatusCode::UNAUTHORIZED, document("Sign in", body)).into_response()
}

/// The end of the navigation.
pub(crate) fn signed_in_as(visit: &Visit) -> Markup {
    html! { form.who data-api="POST /logout" data-next="/" {
        b { (visit.user) }
        @if let Some(administers) = visit.administers { small { @if administers { "Platform administrator" } @else { "Team member" } } }
        button.quiet { "Sign out" }
    } }
}

/// Follows the words of a cluster's problem, if signing in to it would mend that.
pub(crate) fn remedy(_: &Cluster, _: &Problem) -> Markup {
    html! {}
}
