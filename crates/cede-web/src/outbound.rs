//! Requests that carry users' credentials to another server.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use reqwest::{Certificate, Client, Url};

const SLOWEST_CONNECTION: Duration = Duration::from_secs(2);

/// A URL to which credentials may be sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SecureUrl {
    /// As it was written, since an issuer is compared letter by letter.
    pub(crate) text: String,
    pub(crate) url: Url,
}

impl FromStr for SecureUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|fault| {
            format!("the URL cannot be read ({fault}); write it like https://HOST")
        })?;
        if !is_secure(&url) {
            return Err(
                "users' credentials are sent to this URL, so it must begin with https://".into(),
            );
        }
        let has_login = !url.username().is_empty() || url.password().is_some();
        if has_login || url.query().is_some() || url.fragment().is_some() {
            return Err("leave out the URL's login, query and fragment".into());
        }
        let text = text.into();
        Ok(Self { text, url })
    }
}

impl SecureUrl {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn has_path(&self) -> bool {
        self.url.path() != "/"
    }

    /// `target` begins with a slash.
    pub(crate) fn with(&self, target: &str) -> String {
        format!("{}{target}", self.url.as_str().trim_end_matches('/'))
    }

    /// A client that follows no redirect, and trusts `authorities` beside the system's.
    pub(crate) fn client(
        &self,
        authorities: &[Certificate],
        deadline: Duration,
    ) -> reqwest::Result<Client> {
        let builder = || {
            let builder = Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(SLOWEST_CONNECTION)
                .timeout(deadline);
            // A proxy would carry what is meant for loopback off the machine, perhaps in the clear.
            if is_loopback(&self.url) {
                builder.no_proxy()
            } else {
                builder
            }
        };
        // The system may have no authorities at all.
        (builder().tls_certs_merge(authorities.to_vec()).build())
            .or_else(|_| builder().tls_certs_only(authorities.to_vec()).build())
    }
}

/// Only loopback may do without TLS.
pub(crate) fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

/// A fault with all of its causes, for the log.
pub(crate) fn causes(fault: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(fault), |fault| (*fault).source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}
