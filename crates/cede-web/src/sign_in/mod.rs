//! Signing in with a browser. The cookie holds the bearer token, which is checked on each request
//! like any other.

mod proofs;
mod views;

use axum::extract::rejection::{FormRejection, QueryRejection};
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, NoContent, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use cede_runtime::Denied;
use serde::Deserialize;

pub(crate) use self::proofs::Proofs;
pub(crate) use self::views::{page, remedy, signed_in_as};
use crate::caller::Reader;
use crate::console::Failed;
use crate::{App, Problem};

const COOKIE: &str = "cede_token";
/// The console's script sends it with each write. A page of another origin cannot, since cede
/// allows no CORS.
const FROM_CONSOLE: &str = "x-cede-console";

pub fn routes() -> Router<App> {
    Router::new()
        .route("/login", get(by_link).post(by_form))
        .route("/logout", post(end))
}

#[derive(Deserialize)]
pub struct Credentials {
    token: String,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

fn foreign() -> Problem {
    Denied::Forbidden(
        "this request comes from another site; open the console and do it there".into(),
    )
    .into()
}

/// Turns the cookie into an `Authorization` header.
pub async fn read_cookie(mut request: Request, next: Next) -> Result<Response, Problem> {
    let headers = request.headers();
    let cookies = headers
        .get_all(header::COOKIE)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let token = cookies
        .flat_map(|line| line.split(';'))
        .find_map(|one| one.trim().strip_prefix(COOKIE)?.strip_prefix('='));
    let bearer = token.and_then(|token| HeaderValue::from_str(&format!("Bearer {token}")).ok());
    if let Some(bearer) = bearer
        && !headers.contains_key(header::AUTHORIZATION)
        && request.uri().path() != "/login"
    {
        if !request.method().is_safe() && !headers.contains_key(FROM_CONSOLE) {
            return Err(foreign());
        }
        request.headers_mut().insert(header::AUTHORIZATION, bearer);
    }
    Ok(next.run(request).await)
}

pub async fn by_link(
    State(app): State<App>,
    headers: HeaderMap,
    given: Result<Query<Credentials>, QueryRejection>,
) -> Result<Response, Failed> {
    begin(
        &app,
        &headers,
        &given.map(|given| given.0.token).unwrap_or_default(),
    )
    .await
}

pub async fn by_form(
    State(app): State<App>,
    headers: HeaderMap,
    given: Result<Form<Credentials>, FormRejection>,
) -> Result<Response, Failed> {
    begin(
        &app,
        &headers,
        &given.map(|given| given.0.token).unwrap_or_default(),
    )
    .await
}

async fn begin(app: &App, headers: &HeaderMap, token: &str) -> Result<Response, Failed> {
    if matches!(text(headers, "sec-fetch-site"), "cross-site" | "same-site") {
        return Err(foreign().into());
    }
    let token = token.trim();
    if token.is_empty()
        || !token
            .chars()
            .all(|c| c.is_ascii_graphic() && !";,\"\\".contains(c))
    {
        return Err(Problem::from(Denied::Unknown(
            "that is not a token; paste it whole".into(),
        ))
        .into());
    }
    app.identity.user(token).await.map_err(Problem::from)?;
    let encrypted = text(headers, "origin").starts_with("https:")
        || text(headers, "x-forwarded-proto") == "https";
    let cookie = format!(
        "{COOKIE}={token}; Path=/; HttpOnly; SameSite=Strict{}",
        if encrypted { "; Secure" } else { "" }
    );
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
}

pub async fn end(_: Reader) -> impl IntoResponse {
    (
        [(header::SET_COOKIE, format!("{COOKIE}=; Path=/; Max-Age=0"))],
        NoContent,
    )
}
