//! The clusters that one console shows. Each has its own cede, which decides what a user may see and
//! do there.

mod client;
mod remote;

use std::str::FromStr;

use reqwest::Certificate;

pub(crate) use self::client::{Cluster, DEADLINE_TO_ANSWER, SIGN_IN_PAGE};
pub(crate) use self::remote::Remote;
use crate::Problem;
use crate::outbound::SecureUrl;

/// The name of the cluster that serves the console, unless it is given one.
const HOME: &str = "local";

/// `NAME=URL` for another cluster's cede, or `NAME` alone for the one that serves the console.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterAddress {
    name: String,
    url: Option<SecureUrl>,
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
        let url = url.map(str::parse).transpose()?;
        let name = name.into();
        Ok(Self { name, url })
    }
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
            remotes.push(Remote::new(name, url, &authorities)?);
        }
        Ok(Self { home, remotes })
    }

    pub(crate) fn remote(&self, name: &str) -> Result<&Remote, Problem> {
        let found = self.remotes.iter().find(|remote| remote.name == name);
        found.ok_or_else(|| {
            Problem::not_found(format!("this console has no other cluster named {name}"))
        })
    }
}
