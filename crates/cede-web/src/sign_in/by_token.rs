//! Signing in with a bearer token, and signing out.

use axum::Form;
use axum::extract::rejection::{FormRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, NoContent, Redirect, Response};
use cede_runtime::Denied;
use serde::Deserialize;

use super::views::Prompt;
use super::{WayBack, cookies};
use crate::caller::Reader;
use crate::console::Failed;
use crate::{App, Problem};

/// A session keeps its tokens, so their size is part of its bound.
const LONGEST_TOKEN: usize = 32 << 10;

#[derive(Default, Deserialize)]
pub struct Given {
    token: Option<String>,
    #[serde(default)]
    next: WayBack,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

pub(crate) fn pasted_token(pasted: &str) -> Result<&str, &'static str> {
    let token = pasted.trim();
    let is_plain = token.chars().all(|c| c.is_ascii_graphic());
    if is_plain && (1..=LONGEST_TOKEN).contains(&token.len()) {
        return Ok(token);
    }
    Err("that is not a token; paste it whole")
}

pub async fn by_link(
    State(app): State<App>,
    headers: HeaderMap,
    given: Result<Query<Given>, QueryRejection>,
) -> Response {
    sign_in(&app, &headers, given.unwrap_or_default().0).await
}

pub async fn by_form(
    State(app): State<App>,
    headers: HeaderMap,
    given: Result<Form<Given>, FormRejection>,
) -> Response {
    sign_in(&app, &headers, given.unwrap_or_default().0).await
}

async fn sign_in(app: &App, headers: &HeaderMap, Given { token, next }: Given) -> Response {
    let prompt = Prompt::new(app, next.clone());
    let Some(token) = token else {
        return prompt.page(StatusCode::UNAUTHORIZED, None);
    };
    if matches!(text(headers, "sec-fetch-site"), "cross-site" | "same-site") {
        return Failed::from(cookies::foreign()).into_response();
    }
    match begin(app, headers, &token).await {
        Ok(cookies) => (cookies, Redirect::to(next.as_str())).into_response(),
        Err(problem) => prompt.refusal(&problem),
    }
}

async fn begin(
    app: &App,
    headers: &HeaderMap,
    token: &str,
) -> Result<cookies::SetCookies, Problem> {
    let token = pasted_token(token).map_err(|why| Denied::Unknown(why.into()))?;
    let user = app.user_of(token).await?;
    let secret = app.sessions.begin_by_token(&user.name, token).await?;
    cookies::end_replaced(app, headers).await;
    let is_encrypted = text(headers, "origin").starts_with("https:")
        || text(headers, "x-forwarded-proto") == "https";
    Ok(cookies::signed_in(&secret, is_encrypted))
}

/// A session's cookie is proof enough, so that it can be ended while nobody can check its token.
pub async fn sign_out(
    State(app): State<App>,
    request: axum::extract::Request,
) -> Result<impl IntoResponse, Problem> {
    let (mut parts, _) = request.into_parts();
    match cookies::value_of(&parts.headers, cookies::SESSION) {
        Some(cookie) => app.sessions.end_by_cookie(cookie).await?,
        None => Reader::must_be_known(&mut parts, &app).await?,
    }
    Ok((cookies::signed_out(), NoContent))
}
