//! Signing in with a browser, by a token or through an OpenID Connect provider.
//!
//! Either way begins a session, which keeps a bearer token: the one that was given, or the provider's
//! ID token. Each request with the session's cookie gets that token, which is then checked like any
//! other, so a session grants nothing by itself.

mod by_provider;
mod by_token;
mod claims;
mod cookies;
mod proofs;
mod provider;
mod seal;
mod sessions;
mod table;
mod transport;
mod views;
mod way_back;

use axum::Router;
use axum::routing::{get, post};
use cede_engine::Time;

pub(crate) use self::by_token::pasted_token;
pub use self::claims::Naming;
pub(crate) use self::cookies::{credential_in, read_cookie};
pub(crate) use self::proofs::Proofs;
pub(crate) use self::provider::Provider;
pub use self::provider::ProviderSettings;
pub(crate) use self::sessions::Sessions;
pub(crate) use self::views::{page, remedy, signed_in_as};
pub(crate) use self::way_back::WayBack;
use crate::App;

const LOGIN: &str = "/login";

pub fn routes() -> Router<App> {
    Router::new()
        .route(LOGIN, get(by_token::by_link).post(by_token::by_form))
        .route(by_provider::DEPARTURE, get(by_provider::depart))
        .route(by_provider::CALLBACK, get(by_provider::come_back))
        .route("/logout", post(by_token::sign_out))
}

/// By the system's clock, which is the one that tokens expire by.
fn now() -> Time {
    jiff::Timestamp::now().into()
}
