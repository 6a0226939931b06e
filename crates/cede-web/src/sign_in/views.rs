//! What the console shows of signing in and out.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::by_provider::DEPARTURE;
use super::{LOGIN, Proofs, WayBack};
use crate::clusters::Cluster;
use crate::console::{Visit, document, sentence};
use crate::{App, Problem};

tokio::task_local! {
    /// Set while a request is answered, since any page may turn out to need a sign-in.
    static PROMPT: Prompt;
}

/// What the sign-in page offers.
#[derive(Clone, Default)]
pub(super) struct Prompt {
    /// Where a company sign-in begins. It is on the console's public host, since that is where the
    /// provider sends the browser back to with its cookie.
    departure: Option<String>,
    next: WayBack,
}

impl Prompt {
    pub fn new(app: &App, next: WayBack) -> Self {
        let console = app.provider.as_ref().and_then(|one| one.console_url());
        let departure = console.map(|console| console.with(DEPARTURE));
        Self { departure, next }
    }

    pub async fn during<T>(self, answer: impl Future<Output = T>) -> T {
        PROMPT.scope(self, answer).await
    }

    fn current() -> Self {
        PROMPT.try_with(Self::clone).unwrap_or_default()
    }

    pub fn refusal(&self, problem: &Problem) -> Response {
        self.page(problem.status(), Some(problem.message()))
    }

    pub fn page(&self, status: StatusCode, complaint: Option<&str>) -> Response {
        let is_only_way = self.departure.is_none();
        let body = html! { main.alone { section {
            span.brand { "cede" }
            h1 { "Sign in" }
            @if let Some(complaint) = complaint { p.error role="alert" { (sentence(complaint)) } }
            // A link, since the page's policy lets no form lead to another site.
            @if let Some(departure) = &self.departure {
                p { a.button.primary href={(departure) (self.next.as_query())} { "Use your company account" } }
            }
            form method="post" action=(LOGIN) {
                @if !is_only_way { h2 { "Or use a token" } }
                input type="hidden" name="next" value=(self.next.as_str());
                div.field {
                    label for="token" { "Token" }
                    input #token name="token" type="password" autocomplete="off" required autofocus[is_only_way];
                    small { "On Kubernetes, your bearer token for the cluster. On one machine, run " code { "cede token" } "." }
                }
                button.primary[is_only_way] { "Sign in" }
            }
        } } };
        (status, document("Sign in", body)).into_response()
    }
}

/// `complaint` is what was wrong with the last try.
pub(crate) fn page(complaint: Option<&str>) -> Response {
    Prompt::current().page(StatusCode::UNAUTHORIZED, complaint)
}

/// A redirect would still count as the provider's, and so go without the session's strict cookie. A
/// page that moves on by itself begins a navigation of this site's own.
pub(super) fn onward(next: &WayBack) -> Response {
    let body = html! { main.alone { section {
        span.brand { "cede" }
        h1 { "Signed in" }
        a href=(next.as_str()) { "Continue" }
    } } };
    let refresh = [(header::REFRESH, format!("0; url={}", next.as_str()))];
    // This page's address has the provider's code in it.
    let referrer = [(header::REFERRER_POLICY, "no-referrer")];
    (refresh, referrer, document("Signed in", body)).into_response()
}

/// The end of the navigation.
pub(crate) fn signed_in_as(visit: &Visit) -> Markup {
    let place = (visit.clusters.len() > 1).then_some(&visit.cluster.name);
    html! { form.who data-api="POST /logout" data-next="/" {
        b { (visit.user) }
        @if let Some(administers) = visit.administers { small {
            @if administers { "Platform administrator" } @else { "Team member" }
            @if let Some(place) = place { " on " (place) }
        } }
        a.quiet href="/sessions" { "Sessions" }
        button.quiet { "Sign out" }
    } }
}

/// Follows the words of a cluster's problem, if signing in to it would mend that.
pub(crate) fn remedy(cluster: &Cluster, problem: &Problem) -> Markup {
    html! { @if Proofs::are_lacking_in(problem) {
        " "
        a href=(cluster.sign_in_page(&Prompt::current().next)) { "Give a token for " (cluster.name) }
    } }
}
