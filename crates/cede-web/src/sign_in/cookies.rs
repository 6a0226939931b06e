//! The cookies that sign a browser in, and the guard against other sites that comes with them.

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, Response};
use cede_runtime::Denied;
use cookie::{Cookie, CookieBuilder, SameSite};

use super::seal::Secret;
use super::views::Prompt;
use super::{LOGIN, Proofs, WayBack};
use crate::{App, Problem};

/// It holds a session's random secret.
pub const SESSION: &str = "cede_session";
/// It holds a bearer token. cede reads it, and never sets it.
const TOKEN: &str = "cede_token";
/// The console's script sends it with each write. A page of another origin cannot, since cede
/// allows no CORS.
const FROM_CONSOLE: &str = "x-cede-console";

pub type SetCookies = AppendHeaders<Vec<(HeaderName, String)>>;

pub fn value_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    // Another site's cookie on the same line need not be text.
    let lines = headers.get_all(header::COOKIE).iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let mut cookies = pairs.filter_map(|pair| Cookie::parse(str::from_utf8(pair).ok()?).ok());
    cookies.find(|one| one.name() == name)?.value_raw()
}

/// The value of the cookie that a request would be signed in by.
pub(crate) fn credential_in(headers: &HeaderMap) -> Option<&str> {
    value_of(headers, SESSION).or_else(|| value_of(headers, TOKEN))
}

pub fn set<'a>(cookies: impl IntoIterator<Item = CookieBuilder<'a>>) -> SetCookies {
    let line = |cookie: CookieBuilder| (header::SET_COOKIE, cookie.to_string());
    AppendHeaders(cookies.into_iter().map(line).collect())
}

fn removal(name: &str) -> CookieBuilder<'_> {
    Cookie::build(name).path("/").removal()
}

pub fn signed_in(secret: &Secret, is_encrypted: bool) -> SetCookies {
    let session = Cookie::build((SESSION, secret.to_cookie()))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(is_encrypted);
    set([session, removal(TOKEN)])
}

/// Ends the session that a browser is about to forget for a new one. If it cannot be ended now, it
/// still expires.
pub async fn end_replaced(app: &App, headers: &HeaderMap) {
    if let Some(replaced) = value_of(headers, SESSION) {
        let _ = app.sessions.end_by_cookie(replaced).await;
    }
}

pub fn signed_out() -> SetCookies {
    set([SESSION, TOKEN].map(removal))
}

pub fn foreign() -> Problem {
    Denied::Forbidden(
        "this request comes from another site; open the console and do it there".into(),
    )
    .into()
}

/// Turns a cookie into an `Authorization` header.
pub(crate) async fn read_cookie(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (mut parts, body) = request.into_parts();
    if credential_in(&parts.headers).is_some()
        && !parts.headers.contains_key(header::AUTHORIZATION)
        && !parts.uri.path().starts_with(LOGIN)
    {
        if !parts.method.is_safe() && !parts.headers.contains_key(FROM_CONSOLE) {
            return Err(foreign());
        }
        let session = match value_of(&parts.headers, SESSION) {
            Some(cookie) => Some(app.sessions.resume(cookie, app.provider.as_ref()).await),
            None => None,
        };
        let token = match &session {
            Some(session) => session.as_ref().ok().map(|session| session.token()),
            None => value_of(&parts.headers, TOKEN),
        };
        let bearer = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        if let Some(mut bearer) = bearer {
            bearer.set_sensitive(true);
            parts.headers.insert(header::AUTHORIZATION, bearer);
        }
        let proofs = Proofs::of(&parts).with_session(session);
        parts.extensions.insert(proofs);
    }
    let asked = parts.uri.path_and_query().map(ToString::to_string);
    let prompt = Prompt::new(&app, asked.map(WayBack::from).unwrap_or_default());
    let request = Request::from_parts(parts, body);
    Ok(prompt.during(next.run(request)).await)
}
