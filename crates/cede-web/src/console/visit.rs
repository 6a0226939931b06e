//! Who asks for a page, of which clusters, and with which filters.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Uri, header};
use cede_engine::Time;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

use super::Console;
use super::failure::Failed;
use super::relay::Chosen;
use crate::Problem;
use crate::caller::Reader;
use crate::clusters::{Cluster, DEADLINE_TO_ANSWER};
use crate::input::Params;
use crate::sign_in::Proofs;
use crate::wire::RightsQuery;

/// A signed-in user who asks for a page.
pub struct Visit {
    pub user: String,
    /// The one that the address names, or else the one that serves the console.
    pub cluster: Cluster,
    /// All that the console shows, beginning with the one that serves it.
    pub clusters: Vec<Cluster>,
    /// Whether the address names a cluster.
    pub has_chosen: bool,
    /// Whether the user administers [`Self::cluster`]. `None` while that does not say.
    pub administers: Option<bool>,
    /// Without the part that names a cluster.
    pub uri: Uri,
    pub now: Time,
}

impl FromRequestParts<Console> for Visit {
    type Rejection = Failed;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Failed> {
        let offered = parts.headers.contains_key(header::AUTHORIZATION);
        let reader = Reader::from_request_parts(parts, &console.app).await;
        let reader = reader.map_err(|problem| Failed::of_stranger(problem, offered))?;
        let clusters = console.clusters_for(&Proofs::of(parts));
        let chosen = parts.extensions.get::<Chosen>();
        let cluster = match chosen {
            Some(chosen) => chosen.among(&clusters)?,
            None => clusters[0].clone(),
        };
        let administers = cluster.allows(RightsQuery::administer());
        let administers = match clusters.len() {
            1 => Some(administers.await?),
            _ => timeout(DEADLINE_TO_ANSWER, administers)
                .await
                .ok()
                .and_then(Result::ok),
        };
        Ok(Self {
            user: reader.user.name,
            cluster,
            clusters,
            has_chosen: chosen.is_some(),
            administers,
            uri: parts.uri.clone(),
            now: console.app.runtime.now(),
        })
    }
}

impl Visit {
    pub fn is_administrator(&self) -> bool {
        self.administers == Some(true)
    }

    /// The address of a page, for the same choice of clusters as this one.
    pub fn link(&self, path: &str) -> String {
        if self.has_chosen {
            self.cluster.link(path)
        } else {
            path.into()
        }
    }

    /// The parameters that have a value. A filter form also sends those left blank.
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty() && !pair.ends_with('='))
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let uri = format!("/?{}", Vec::from_iter(self.filled()).join("&"))
            .parse()
            .map_err(Problem::malformed)?;
        Params::of(&uri).map(|params| params.0)
    }

    /// The filters as they were typed, by name, whether or not they can be read.
    pub fn typed(&self) -> Value {
        let pairs: Vec<(String, String)> = self.query().unwrap_or_default();
        Value::from_iter(pairs)
    }

    /// The query string that keeps this page's filters.
    pub fn filters(&self) -> String {
        Vec::from_iter(self.filled().filter(|pair| !pair.starts_with("after="))).join("&")
    }

    pub fn is_on_first_page(&self) -> bool {
        !self.filled().any(|pair| pair.starts_with("after="))
    }
}
