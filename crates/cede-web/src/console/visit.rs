//! Who asks for a page, of which clusters, and with which filters.

use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use cede_engine::Time;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Console;
use super::failure::Failed;
use super::relay::Chosen;
use crate::Problem;
use crate::caller::Visitor;
use crate::clusters::Cluster;
use crate::input::Params;
use crate::sign_in::Proofs;
use crate::wire::RightsQuery;

/// A signed-in user who asks for a page.
pub struct Visit {
    pub user: String,
    /// The id of the session that the page is asked in.
    pub session: Option<String>,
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
        let proofs = Proofs::of(parts);
        let clusters = console.clusters_for(&proofs);
        let chosen = parts.extensions.get::<Chosen>().cloned();
        let cluster = match &chosen {
            Some(chosen) => chosen.among(&clusters),
            None => Ok(clusters[0].clone()),
        };
        // Asked together, so that a control plane that hangs is waited for only once.
        let visitor = Visitor::from_request_parts(parts, &console.app);
        let administers = async {
            Ok(match &cluster {
                Ok(one) if clusters.len() > 1 => Ok(one.administers().await.ok()),
                Ok(only) => only.allows(RightsQuery::administer()).await.map(Some),
                Err(problem) => Err(problem.clone()),
            })
        };
        let (visitor, administers) = futures::future::try_join(visitor, administers)
            .await
            .map_err(|problem| Failed::of_stranger(problem, proofs.are_offered()))?;
        let (cluster, administers) = (cluster?, administers?);
        Ok(Self {
            user: visitor.name,
            session: proofs.session().map(|session| session.id().into()),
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

    /// Whether a filter names a project or a tenant.
    pub fn is_of_one_account(&self) -> bool {
        let typed = self.typed();
        !(typed["project"].is_null() && typed["tenant"].is_null())
    }

    /// The query string that keeps this page's filters.
    pub fn filters(&self) -> String {
        Vec::from_iter(self.filled().filter(|pair| !pair.starts_with("after="))).join("&")
    }

    pub fn is_on_first_page(&self) -> bool {
        !self.filled().any(|pair| pair.starts_with("after="))
    }
}
