//! HTTP requests that are bounded in time and in size.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, RequestBuilder, Url, redirect};

/// An `http` or `https` URL. It is shown without any password.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint(pub(crate) Url);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not an http or https URL; write it like http://127.0.0.1:9400/metrics")]
pub struct BadUrl;

impl FromStr for Endpoint {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        Url::parse(text)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .map(Self)
            .ok_or(BadUrl)
    }
}

impl Endpoint {
    pub fn is_encrypted(&self) -> bool {
        self.0.scheme() == "https"
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut url = self.0.clone();
        // Fails only for a URL that cannot have a password.
        let _ = url.set_password(None);
        url.fmt(f)
    }
}

/// How one source is reached for one look.
pub struct Route {
    pub client: Client,
    pub url: Url,
    pub authorization: Option<HeaderValue>,
}

impl Route {
    /// A request for `path` on the source's own host.
    pub fn get(&self, path: &str) -> RequestBuilder {
        let mut url = self.url.clone();
        url.set_path(path);
        // These replace the header that a password in the URL would give.
        let headers: HeaderMap = self
            .authorization
            .iter()
            .map(|value| (AUTHORIZATION, value.clone()))
            .collect();
        self.client.get(url).headers(headers)
    }
}

/// A builder of clients that use no proxy and follow no redirect, so that credentials reach only
/// the source.
pub fn builder() -> ClientBuilder {
    // Fails only if a provider is installed already.
    #[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .no_proxy()
        .redirect(redirect::Policy::none())
}

pub fn client() -> Result<Client, String> {
    // A machine with no root certificates can still use plain HTTP.
    builder()
        .build()
        .or_else(|_| builder().tls_certs_only([]).build())
        .map_err(describe)
}

/// The whole body of a successful reply. Part of one could leave out the busy card, so it is an
/// error.
pub async fn body(request: RequestBuilder, most_bytes: usize) -> Result<Vec<u8>, String> {
    let mut reply = request.send().await.map_err(describe)?;
    if !reply.status().is_success() {
        return Err(format!("it answered {}", reply.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = reply.chunk().await.map_err(describe)? {
        if body.len() + chunk.len() > most_bytes {
            return Err(format!("its reply is larger than {} MiB", most_bytes >> 20));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub fn describe(error: reqwest::Error) -> String {
    if error.is_timeout() {
        return "it did not answer in time".into();
    }
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
