//! Signing in through the provider, by the authorization code flow with PKCE.
//!
//! A sign-in that is under way is kept in a cookie. That ties it to one browser, costs the server
//! nothing for a stranger, and outlasts a restart.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use cede_runtime::Denied;
use cookie::{Cookie, CookieBuilder, SameSite, time};
use serde::{Deserialize, Serialize};

use super::provider::{Challenge, Provider};
use super::views::{self, Prompt};
use super::{WayBack, cookies};
use crate::{App, Problem};

pub const DEPARTURE: &str = "/login/provider";
pub const CALLBACK: &str = "/login/callback";
const TIME_TO_SIGN_IN: time::Duration = time::Duration::minutes(15);

#[derive(Serialize, Deserialize)]
struct Attempt {
    challenge: Challenge,
    next: WayBack,
}

/// Each attempt has its own, so that two tabs can sign in at once.
fn cookie_name(state: &str) -> String {
    format!("cede_attempt_{state}")
}

/// It is `Lax`, since it has to come back with the provider's redirect.
fn attempt_cookie(state: &str, value: String) -> CookieBuilder<'static> {
    let cookie = Cookie::build((cookie_name(state), value)).path(CALLBACK);
    cookie.http_only(true).same_site(SameSite::Lax)
}

/// With whether the console is served over TLS.
fn provider_of(app: &App) -> Result<(&Provider, bool), Problem> {
    let provider = app.provider.as_ref();
    let found = provider.and_then(|one| Some((one, one.console_url()?.url.scheme() == "https")));
    found.ok_or_else(|| Problem::not_found("this console has no company sign-in; use a token"))
}

#[derive(Default, Deserialize)]
pub struct Departure {
    #[serde(default)]
    next: WayBack,
}

pub async fn depart(
    State(app): State<App>,
    headers: HeaderMap,
    asked: Result<Query<Departure>, QueryRejection>,
) -> Response {
    let next = asked.unwrap_or_default().0.next;
    let invited = invite(&app, &headers, next.clone()).await;
    invited.unwrap_or_else(|problem| Prompt::new(&app, next).refusal(&problem))
}

async fn invite(app: &App, headers: &HeaderMap, next: WayBack) -> Result<Response, Problem> {
    let (provider, is_encrypted) = provider_of(app)?;
    let (url, challenge) = provider.invitation().await?;
    // The session's strict cookie does not come back with the provider's redirect.
    cookies::end_replaced(app, headers).await;
    let attempt = Attempt { challenge, next };
    let value = BASE64.encode(serde_json::json!(attempt).to_string());
    let cookie = attempt_cookie(&attempt.challenge.state, value);
    let cookie = cookie.max_age(TIME_TO_SIGN_IN).secure(is_encrypted);
    Ok((cookies::set([cookie]), Redirect::to(&url)).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    state: String,
    code: Option<String>,
    error: String,
}

pub async fn come_back(
    State(app): State<App>,
    headers: HeaderMap,
    answer: Result<Query<Answer>, QueryRejection>,
) -> Response {
    let answer = answer.unwrap_or_default().0;
    let attempt = cookies::value_of(&headers, &cookie_name(&answer.state))
        .and_then(|value| serde_json::from_slice::<Attempt>(&BASE64.decode(value).ok()?).ok())
        .filter(|attempt| attempt.challenge.state == answer.state);
    let Some(Attempt { challenge, next }) = attempt else {
        let why = "this sign-in was not begun in this browser, or has taken too long; begin again";
        return Prompt::new(&app, WayBack::default()).refusal(&Denied::Unknown(why.into()).into());
    };
    let spent = cookies::set([attempt_cookie(&answer.state, String::new()).removal()]);
    match finish(&app, answer, challenge).await {
        Ok(session) => (spent, session, views::onward(&next)).into_response(),
        Err(problem) => (spent, Prompt::new(&app, next).refusal(&problem)).into_response(),
    }
}

async fn finish(
    app: &App,
    answer: Answer,
    challenge: Challenge,
) -> Result<cookies::SetCookies, Problem> {
    let (provider, is_encrypted) = provider_of(app)?;
    let code = answer.code.ok_or_else(|| {
        let error = String::from_iter(answer.error.chars().take(60));
        Denied::Unknown(format!(
            "the provider has not signed you in ({error}); try again, or ask an administrator"
        ))
    })?;
    let (user, grant) = provider.redeem(code, challenge).await?;
    let secret = app.sessions.begin_by_provider(&user.name, grant).await?;
    Ok(cookies::signed_in(&secret, is_encrypted))
}
