//! The rights that an observation needs, and what it says when it lacks some.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cede_api::GROUP;
use serde_json::{Value, json};

use super::Policy;
use crate::api::{Api, Failure};
use crate::kinds::Kind;
use crate::watch::Watcher;
use crate::{Connection, Error};

const FIRST_ANSWER: Duration = Duration::from_secs(15);
const GRANT: &str =
    "`cede serve --kubernetes --observe --print-role` prints a ClusterRole with all that it reads";

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ObserveError {
    #[error(
        "there are no Projects to observe with: cede is not installed in this cluster, and no file was given"
    )]
    NoProjects,
    #[error(
        "the kubeconfig's user may not list and watch {0} in the whole cluster, and nothing can be observed without"
    )]
    Blind(String),
    #[error("the kubeconfig's user may not list the cluster's Projects")]
    ProjectsForbidden,
    #[error(transparent)]
    Cluster(#[from] Error),
}

impl ObserveError {
    /// What the administrator can do about it.
    pub fn fix(&self) -> String {
        match self {
            Self::NoProjects => {
                "Give them in a file with --projects FILE, or run `cede install`.".into()
            }
            Self::Blind(kinds) => format!("Grant it get, list and watch on {kinds}. {GRANT}."),
            Self::ProjectsForbidden => {
                format!("Give them in a file with --projects FILE, or grant it more. {GRANT}.")
            }
            Self::Cluster(error) => error.fix(),
        }
    }
}

/// [`Connection::open`] with nothing but a GET, so it does not learn who the cluster takes cede to
/// be.
pub async fn connect() -> Result<Connection, Error> {
    let config = crate::connect::configuration().await?;
    let url = config
        .cluster_url
        .to_string()
        .trim_end_matches('/')
        .to_owned();
    let api = Api::new(
        kube::Client::try_from(config).map_err(|error| Error::NoKubeconfig(error.into()))?,
    );
    match tokio::time::timeout(FIRST_ANSWER, api.get("/version")).await {
        Ok(Err(Failure::Unanswered(why))) => Err(Error::NoCluster { url, why }),
        Ok(Err(failure)) if failure.code() == 401 => Err(Error::request("sign cede in", failure)),
        // Any other answer shows that the cluster is there. The watches find out what may be read.
        Ok(_) => Ok(Connection {
            api,
            url,
            user: String::new(),
        }),
        Err(_) => Err(Error::NoCluster {
            url,
            why: format!("no answer in {FIRST_ANSWER:?}"),
        }),
    }
}

/// A ClusterRole that may read every kind which an observation with this policy follows.
pub fn cluster_role(policy: &Policy) -> Value {
    let kinds = watcher(policy).kinds(&policy.cluster);
    let mut by_group: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for kind in &kinds {
        by_group
            .entry(kind.group())
            .or_default()
            .insert(&kind.plural);
    }
    let rule = |(group, resources)| json!({"apiGroups": [group], "resources": resources, "verbs": ["get", "list", "watch"]});
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "cede-observer"},
        "rules": by_group.into_iter().map(rule).collect::<Vec<_>>(),
    })
}

pub(super) const fn watcher(policy: &Policy) -> Watcher {
    Watcher::Observer {
        reads_projects: !policy.is_from_files(),
    }
}

/// Checks that the cluster has Projects to offer.
pub(super) async fn check_projects(connection: &Connection) -> Result<(), ObserveError> {
    let projects = Kind::own("Project");
    match connection
        .api
        .get(&format!("{}?limit=1", projects.path("", "")))
        .await
    {
        Ok(_) => Ok(()),
        Err(failure) if failure.code() == 404 => Err(ObserveError::NoProjects),
        Err(failure)
            if failure.code() == 403
                && !crate::watch::is_served(&connection.api, &projects).await =>
        {
            Err(ObserveError::NoProjects)
        }
        Err(failure) if failure.code() == 403 => Err(ObserveError::ProjectsForbidden),
        Err(failure) => Err(Error::request(format!("list projects.{GROUP}"), failure).into()),
    }
}

/// Fails if Nodes or Pods are among the `forbidden` kinds.
pub(super) fn check_essentials(forbidden: &BTreeSet<Kind>) -> Result<(), ObserveError> {
    let essential = [Kind::of("v1", "Node"), Kind::pod()];
    let lacking: Vec<&str> = essential
        .iter()
        .filter(|kind| forbidden.contains(kind))
        .map(|kind| &*kind.plural)
        .collect();
    if lacking.is_empty() {
        Ok(())
    } else {
        Err(ObserveError::Blind(lacking.join(" and ")))
    }
}

/// The sentence about the kinds that may not be read, if there are any.
pub(super) fn unreadable(forbidden: &BTreeSet<Kind>) -> Option<String> {
    if forbidden.is_empty() {
        return None;
    }
    let names = crate::watch::resource_names(forbidden);
    Some(format!(
        "It may not list and watch {names}, so it decides without them. {GRANT}."
    ))
}
