//! The clusters that one console shows. Each has its own cede, which decides what a user may see and
//! do there.

mod client;

use std::str::FromStr;
use std::time::Duration;

use reqwest::{Certificate, Url};

pub(crate) use self::client::{Cluster, DEADLINE_TO_ANSWER};

/// The name of the cluster that serves the console, unless it is given one.
const HOME: &str = "local";
const SLOWEST_CONNECTION: Duration = Duration::from_secs(2);
/// Long enough for a large report.
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);

/// `NAME=URL` for another cluster's cede, or `NAME` alone for the one that serves the console.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterAddress {
    name: String,
    url: Option<Url>,
}

impl FromStr for ClusterAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, url) = text.split_once('=').unzip();
        let name = name.unwrap_or(text);
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if name.is_empty() || !name.chars().all(is_plain) {
            return Err("begin with a name of lower-case letters, digits and hyphens, like east=https://cede.east.example".into());
        }
        let url = url.map(address).transpose()?;
        let name = name.into();
        Ok(Self { name, url })
    }
}

/// Users' tokens go to it, so only loopback may do without TLS.
fn address(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|fault| format!("the URL cannot be read: {fault}"))?;
    if url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url) {
        return Ok(url);
    }
    Err("users' tokens are sent to this URL, so it must begin with https://".into())
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

/// Another cluster's cede.
#[derive(Clone)]
pub(crate) struct Remote {
    pub name: String,
    url: Url,
    http: reqwest::Client,
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Clusters {
    pub(crate) home: String,
    pub(crate) remotes: Vec<Remote>,
}

impl Default for Clusters {
    fn default() -> Self {
        Self {
            home: HOME.into(),
            remotes: Vec::new(),
        }
    }
}

impl Clusters {
    /// `authorities` are trusted to sign their certificates, beside the system's.
    pub fn new(
        addresses: &[ClusterAddress],
        authorities: Vec<Certificate>,
    ) -> Result<Self, String> {
        let mut own = addresses.iter().filter(|one| one.url.is_none());
        let home = own.next().map_or(HOME, |one| &one.name).to_owned();
        if let Some(ClusterAddress { name, .. }) = own.next() {
            return Err(format!(
                "both {home} and {name} have no URL; only this server's own cluster goes without"
            ));
        }
        let mut remotes: Vec<Remote> = Vec::new();
        for ClusterAddress { name, url } in addresses.iter().cloned() {
            let Some(url) = url else { continue };
            if name == home || remotes.iter().any(|other| other.name == name) {
                return Err(format!("two clusters are named {name}; rename one"));
            }
            let http = reqwest::Client::builder()
                .tls_certs_merge(authorities.clone())
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(SLOWEST_CONNECTION)
                .timeout(SLOWEST_ANSWER)
                .build()
                .map_err(|fault| format!("cannot set up TLS for {name}: {fault}"))?;
            remotes.push(Remote { name, url, http });
        }
        Ok(Self { home, remotes })
    }
}
