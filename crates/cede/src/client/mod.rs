//! How client commands reach a server: through its socket on one machine, and through the API
//! server on a cluster.

mod socket;

use std::path::PathBuf;

use cede_engine::{WorkloadId, listed};
use cede_kube::{Connection, KubeStore};
use cede_local::{JobRecord, Selector};
use cede_runtime::{StoreError, StoreV2};
use cede_web::API;
pub use cede_web::escaped;
use cede_web::wire::{Failure, Page, WorkloadRow};
use miette::{IntoDiagnostic, Report, Result, bail, miette};
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::socket::{DISCLAIMER_PATH, OBSERVATION_DIR, Socket, default_data_dir};

/// An error with its fix.
pub fn of_cluster(error: cede_kube::Error) -> Report {
    let causes =
        std::iter::successors(std::error::Error::source(&error), |cause| cause.source()).take(1);
    miette!(
        help = error.fix(),
        "{error}{}",
        causes.map(|cause| format!(": {cause}")).collect::<String>()
    )
}

pub async fn connect() -> Result<Connection> {
    Connection::open().await.map_err(of_cluster)
}

/// `path` with a query of those fields that are set.
pub fn with_query(path: &str, query: &impl Serialize) -> String {
    let query = json!(query);
    let set = query
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null());
    let pairs: Vec<_> = set
        .map(|(name, value)| {
            format!(
                "{name}={}",
                escaped(&value.as_str().map_or_else(|| value.to_string(), Into::into))
            )
        })
        .collect();
    if pairs.is_empty() {
        path.into()
    } else {
        format!("{path}?{}", pairs.join("&"))
    }
}

pub fn workload_path(id: &WorkloadId) -> String {
    format!(
        "/workloads/{}",
        id.as_str()
            .splitn(3, '/')
            .map(escaped)
            .collect::<Vec<_>>()
            .join("/")
    )
}

pub enum Client {
    Machine(Socket),
    /// A server on this machine that only observes a cluster.
    Observer(Socket),
    Cluster(Box<Connection>, KubeStore),
}

fn refusal(status: u16, body: &[u8]) -> StoreError {
    let message = serde_json::from_slice::<Failure>(body).map_or_else(
        |_| String::from_utf8_lossy(body).into_owned(),
        |failure| failure.message,
    );
    match status {
        404 => StoreError::NotFound(message),
        409 => StoreError::Conflict(message),
        401 | 403 => StoreError::Forbidden(message),
        400..500 => StoreError::Invalid(message),
        _ => StoreError::Unavailable(message),
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, StoreError> {
    let body = if body.is_empty() { b"null" } else { body };
    serde_json::from_slice(body).map_err(|error| {
        StoreError::Unavailable(format!(
            "cannot read the server's answer ({error}); use the same release of cede as the server"
        ))
    })
}

fn only(short: &str, mut ids: Vec<WorkloadId>) -> Result<WorkloadId> {
    ids.sort();
    ids.dedup();
    match &ids[..] {
        [id] => Ok(id.clone()),
        [] => bail!(
            help = "`cede queue` lists them.",
            "there is no workload {short}"
        ),
        _ => bail!(
            help = "Give the whole id.",
            "{short} could be {}",
            listed(&ids)
        ),
    }
}

impl Client {
    pub async fn open(data_dir: Option<PathBuf>) -> Result<Self> {
        if let Some(socket) = Socket::find(data_dir)? {
            // On standard error, so that JSON and CSV stay as programs expect them.
            let disclaimer = socket.disclaimer().await;
            for paragraph in &disclaimer {
                eprintln!("{}", crate::output::plain(paragraph));
            }
            let kind = if disclaimer.is_empty() {
                Self::Machine
            } else {
                Self::Observer
            };
            return Ok(kind(socket));
        }
        let connection = Connection::open().await.map_err(|error| match error {
            cede_kube::Error::NoKubeconfig(_) if std::env::var_os("KUBECONFIG").is_none() => {
                miette!(
                    help = "Start one with `cede serve`, or set CEDE_DATA_DIR or KUBECONFIG.",
                    "there is no cede server on this machine, and no kubeconfig"
                )
            }
            error => of_cluster(error),
        })?;
        let store = KubeStore::for_user(&connection);
        Ok(Self::Cluster(connection.into(), store))
    }

    pub fn store(&self) -> &dyn StoreV2 {
        match self {
            Self::Machine(socket) | Self::Observer(socket) => socket,
            Self::Cluster(_, store) => store,
        }
    }

    /// `path` is under `/api/v1`.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Result<T, StoreError>> {
        Ok(match self {
            Self::Machine(socket) | Self::Observer(socket) => {
                socket.api(Method::GET, path, None).await
            }
            Self::Cluster(connection, _) => {
                match connection
                    .inquire(&format!("{API}{path}"))
                    .await
                    .map_err(of_cluster)?
                {
                    (200..300, body) => parse(body.as_bytes()),
                    (status, body) => Err(refusal(status, body.as_bytes())),
                }
            }
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.find(path).await?.into_diagnostic()
    }

    /// The items of every page, up to `most`.
    pub async fn all<T: DeserializeOwned>(
        &self,
        path: &str,
        mut query: Value,
        most: usize,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while items.len() < most {
            query["limit"] = json!((most - items.len()).min(200));
            let page: Page<T> = self.get(&with_query(path, &query)).await?;
            items.extend(page.items);
            let Some(next) = page.next else { break };
            query["after"] = json!(next);
        }
        Ok(items)
    }

    /// The workload that `name`, `project/name`, `kind/name` or a whole id means.
    pub async fn workload(&self, short: &str) -> Result<WorkloadId> {
        if let Some((project, kind, name)) = WorkloadId::from(short).parts() {
            return Ok(WorkloadId::new(project, &kind.to_lowercase(), name));
        } else if let Self::Machine(socket) = self {
            let mut selector = Selector::default();
            selector.names.push(short.into());
            let jobs: Vec<JobRecord> = socket
                .post("/selection", &selector)
                .await
                .into_diagnostic()?;
            return only(
                short,
                jobs.into_iter().map(|job| job.status.workload).collect(),
            );
        }
        let query = json!({"name": short});
        let rows: Vec<WorkloadRow> = self.all("/workloads", query, usize::MAX).await?;
        only(
            short,
            rows.into_iter().map(|row| row.view.workload).collect(),
        )
    }
}
