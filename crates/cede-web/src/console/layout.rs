//! What surrounds every page: who is looking, the navigation, and the pages for failures and
//! sign-in.

use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use cede_runtime::Right;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::de::DeserializeOwned;

use crate::caller::Reader;
use crate::input::{Params, escaped};
use crate::{App, Problem};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

const SECTIONS: [(&str, &str); 10] = [
    ("/", "Dashboard"),
    ("/tenants", "Tenants"),
    ("/projects", "Projects"),
    ("/queue", "Queue"),
    ("/preemptions", "Preemptions"),
    ("/usage", "Usage"),
    ("/nodes", "Nodes"),
    ("/reservations", "Reservations"),
    ("/classes", "Priority classes"),
    ("/audit", "Audit log"),
];

pub type Shown = Result<Response, Failed>;

/// A signed-in user who asks for a page.
pub struct Visit {
    pub reader: Reader,
    pub administrator: bool,
    uri: Uri,
}

impl FromRequestParts<App> for Visit {
    type Rejection = Failed;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Failed> {
        let offered = parts.headers.contains_key(header::AUTHORIZATION);
        let reader = Reader::from_request_parts(parts, app)
            .await
            .map_err(|problem| Failed {
                problem,
                tried: offered,
            })?;
        let uri = parts
            .extensions
            .get::<OriginalUri>()
            .map_or(&parts.uri, |original| &original.0)
            .clone();
        Ok(Self {
            administrator: reader.may(&Right::Administer).await?,
            reader,
            uri,
        })
    }
}

impl Visit {
    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    /// The parameters that have a value. A filter form also sends those left blank.
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty() && !pair.ends_with('='))
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let uri = format!("/?{}", Vec::from_iter(self.filled()).join("&"))
            .parse()
            .map_err(Problem::malformed)?;
        Params::of(&uri).map(|params| params.0)
    }

    /// The query string that keeps this page's filters.
    pub fn filters(&self) -> String {
        Vec::from_iter(self.filled().filter(|pair| !pair.starts_with("after="))).join("&")
    }

    pub fn pager(&self, next: Option<&str>) -> Markup {
        let first = format!("{}?{}", self.uri.path(), self.filters());
        html! { p.pager {
            @if self.filled().any(|pair| pair.starts_with("after=")) { a href=(first) { "First page" } }
            @if let Some(next) = next { a href={(first) "&after=" (escaped(next))} rel="next" { "Next page" } }
        } }
    }

    /// `section` is the path of the entry to mark in the navigation.
    pub fn show(&self, section: &str, title: &str, actions: Markup, body: Markup) -> Shown {
        let sections = SECTIONS
            .iter()
            .filter(|(path, _)| self.administrator || *path != "/audit");
        Ok(document(
            title,
            html! {
                a.skip href="#main" { "Skip to the content" }
                nav aria-label="Sections" {
                    a.brand href="/" { "cede" }
                    @for (path, name) in sections { a href=(path) aria-current=[(*path == section).then_some("page")] { (name) } }
                    form.who data-api="POST /logout" data-next="/" {
                        b { (self.reader.user.name) }
                        small { @if self.administrator { "Platform administrator" } @else { "Team member" } }
                        button.quiet { "Sign out" }
                    }
                }
                main #main {
                    header { h1 { (title) } div.actions { (actions) } }
                    (crate::observing::banner())
                    p #offline .notice role="status" hidden { "cede does not answer. These figures may be old." }
                    (body)
                }
                script src="/console.js" {}
            },
        ))
    }
}

fn document(title: &str, body: Markup) -> Response {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · cede" }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("console.css"))) }
            }
            body { (body) }
        }
    };
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    // Escaping for HTML leaves in what would reorder or hide the text of a page.
    (headers, cede_api::text::plain_lines(&page.into_string())).into_response()
}

pub async fn script(_: Reader) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "text/javascript; charset=utf-8")],
        include_str!("console.js"),
    )
}

/// A problem, as a page. For an unknown user that is the form to sign in with.
pub struct Failed {
    problem: Problem,
    /// Whether the user has offered a token.
    tried: bool,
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
        let unknown = status == StatusCode::UNAUTHORIZED;
        let title = if unknown {
            "Sign in"
        } else {
            status.canonical_reason().unwrap_or("Failed")
        };
        let body = html! { main.alone { section {
            span.brand { "cede" }
            h1 { (title) }
            @if self.tried { p.error role="alert" { (message) } }
            @if unknown {
                form method="post" action="/login" {
                    div.field {
                        label for="token" { "Token" }
                        input #token name="token" type="password" autocomplete="off" required autofocus;
                        small { "On Kubernetes, your bearer token for the cluster. On one machine, run " code { "cede token" } "." }
                    }
                    button.primary { "Sign in" }
                }
            } @else { a href="/" { "Back to the dashboard" } }
        } } };
        (status, document(title, body)).into_response()
    }
}
