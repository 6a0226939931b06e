//! Signing in to another cluster with one of its own tokens, which the session keeps.

use axum::Extension;
use axum::Router;
use axum::extract::State;
use axum::response::NoContent;
use axum::routing::post;
use cede_api::FieldError;
use maud::html;
use serde::Deserialize;

use super::Console;
use super::forms::field;
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::sentence;
use crate::Problem;
use crate::caller::Visitor;
use crate::clusters::{Cluster, Remote};
use crate::input::{Body, Example, Segments};
use crate::sign_in::{Proofs, WayBack, pasted_token};

const TOKENS: &str = "/cluster-tokens";

pub fn routes() -> Router<Console> {
    Router::new().route(&format!("{TOKENS}/{{name}}"), post(keep).delete(forget))
}

#[derive(Deserialize)]
struct Asked {
    #[serde(default)]
    next: WayBack,
}

pub async fn page(visit: Visit) -> Shown {
    let (cluster, Asked { next }) = (&visit.cluster, visit.query()?);
    if cluster.is_home() {
        let why = "you are signed in to this cluster already, since it serves the console";
        return Err(Problem::not_found(why).into());
    }
    let (name, route) = (&cluster.name, format!("{TOKENS}/{}", cluster.name));
    let hint = "On Kubernetes, your bearer token for that cluster. On one machine, run cede token there. It is kept until this session ends.";
    let token = html! { input name="token" type="password" autocomplete="off"; };
    let body = html! { section.narrow {
        @if let Err(problem) = cluster.administers().await { p.notice { (sentence(problem.message())) } }
        form data-api={"POST " (route)} data-next=(next.as_str()) novalidate {
            (field("Token", hint, token))
            div.actions { button.primary { "Use this token" } a.button href="/" { "Cancel" } }
        }
        @if cluster.has_given_token() {
            form data-api={"DELETE " (route)} data-next="/" {
                h2 { "The token that you gave" }
                button { "Forget it" }
            }
        }
    } };
    visit.show("/", &format!("Sign in to {name}"), html! {}, body)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    #[serde(default)]
    token: String,
}

impl Example for Given {
    const EXAMPLE: &str = r#"{"token": "TOKEN"}"#;
}

async fn keep(
    State(console): State<Console>,
    _: Visitor,
    proofs: Option<Extension<Proofs>>,
    Segments(name): Segments<String>,
    Body(given): Body<Given>,
) -> Result<NoContent, Problem> {
    let wrong = |why: &str| Problem::from(FieldError::new("token", why));
    let token = pasted_token(&given.token).map_err(wrong)?;
    let remote = console.clusters.remote(&name)?;
    match Cluster::must_accept(remote, token).await {
        Err(problem) if Proofs::are_lacking_in(&problem) => Err(wrong(problem.message())),
        Err(problem) => Err(problem),
        Ok(()) => set(&console, proofs, remote, Some(token)).await,
    }
}

async fn forget(
    State(console): State<Console>,
    _: Visitor,
    proofs: Option<Extension<Proofs>>,
    Segments(name): Segments<String>,
) -> Result<NoContent, Problem> {
    set(&console, proofs, console.clusters.remote(&name)?, None).await
}

async fn set(
    console: &Console,
    proofs: Option<Extension<Proofs>>,
    remote: &Remote,
    token: Option<&str>,
) -> Result<NoContent, Problem> {
    let session = proofs.as_ref().and_then(|proofs| proofs.session());
    let session = session.ok_or_else(|| {
        Problem::malformed("there is no session to keep a token in; sign in at /login first")
    })?;
    let sessions = &console.app.sessions;
    sessions.set_token_for(session, remote.url(), token).await?;
    Ok(NoContent)
}
