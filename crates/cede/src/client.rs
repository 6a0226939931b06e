//! How client commands reach a server: through its socket on one machine, and through the API server on a cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cede_engine::{WorkloadId, listed};
use cede_kube::{Connection, KubeStore};
use cede_local::LOCAL_API;
use cede_runtime::{Kind, Object, Store, StoreError};
use cede_web::wire::{Failure, Page, WorkloadRow};
use cede_web::{API, SocketPath};
use futures::future::BoxFuture;
use miette::{IntoDiagnostic, Report, Result, bail, miette};
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const SYSTEM_DATA_DIR: &str = "/var/lib/cede";
const DEADLINE: Duration = Duration::from_secs(60);

pub fn default_data_dir() -> PathBuf {
    let under = |variable: &str, rest: &str| {
        std::env::var_os(variable).filter(|path| !path.is_empty()).map(|path| Path::new(&path).join(rest))
    };
    let own = under("XDG_DATA_HOME", "cede").or_else(|| under("HOME", ".local/share/cede"));
    own.filter(|_| !rustix::process::geteuid().is_root()).unwrap_or_else(|| SYSTEM_DATA_DIR.into())
}

/// An error with its fix.
pub fn of_cluster(error: cede_kube::Error) -> Report {
    let causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source()).take(1);
    miette!(help = error.fix(), "{error}{}", causes.map(|cause| format!(": {cause}")).collect::<String>())
}

pub async fn connect() -> Result<Connection> {
    Connection::open().await.map_err(of_cluster)
}

/// `path` with a query of those fields that are set.
pub fn with_query(path: &str, query: &impl Serialize) -> String {
    let query = json!(query);
    let set = query.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let pairs: Vec<_> = set
        .map(|(name, value)| {
            format!("{name}={}", escaped(&value.as_str().map_or_else(|| value.to_string(), Into::into)))
        })
        .collect();
    if pairs.is_empty() { path.into() } else { format!("{path}?{}", pairs.join("&")) }
}

pub use cede_web::escaped;

pub fn workload_path(id: &WorkloadId) -> String {
    format!("/workloads/{}", id.as_str().splitn(3, '/').map(escaped).collect::<Vec<_>>().join("/"))
}

pub struct Socket {
    http: reqwest::Client,
    directory: PathBuf,
    _path: SocketPath,
}

pub enum Client {
    Machine(Socket),
    Cluster(Box<Connection>, KubeStore),
}

fn refusal(status: u16, body: &[u8]) -> StoreError {
    let message = serde_json::from_slice::<Failure>(body)
        .map_or_else(|_| String::from_utf8_lossy(body).into_owned(), |failure| failure.message);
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

impl Socket {
    /// That of `data_dir`, or else of the first usual directory that a one-machine server has used.
    fn find(data_dir: Option<PathBuf>) -> Result<Option<Self>> {
        let has_kubeconfig = std::env::var_os("KUBECONFIG").is_some();
        let directory = match data_dir {
            Some(given) => Some(given).filter(|given| !has_kubeconfig || given.join("machine.db").exists()),
            None => [default_data_dir(), SYSTEM_DATA_DIR.into()]
                .into_iter()
                .find(|usual| !has_kubeconfig && usual.join("cede.sock").exists()),
        };
        let Some(directory) = directory else { return Ok(None) };
        let path = SocketPath::new(&directory);
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .unix_socket(path.path())
            .timeout(DEADLINE)
            .build()
            .into_diagnostic()?;
        Ok(Some(Self { http, directory, _path: path }))
    }

    /// For the commands that only a one-machine server takes.
    pub fn require(data_dir: Option<PathBuf>) -> Result<Self> {
        let help = "Start one with `cede serve`, or set CEDE_DATA_DIR to its data directory. On Kubernetes, use kubectl for this.";
        Self::find(data_dir)?.ok_or_else(|| miette!(help = help, "there is no one-machine server to talk to"))
    }

    pub async fn bytes(&self, method: Method, path: &str, body: Option<Value>) -> Result<Vec<u8>, StoreError> {
        let mut request = self.http.request(method, format!("http://cede{path}"));
        if let Some(body) = &body {
            request = request.json(body);
        }
        let answer = async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        };
        let (status, body) = answer.await.map_err(|_| {
            StoreError::Unavailable(format!(
                "no cede server answers in {}; start one with `cede serve`, or set CEDE_DATA_DIR",
                self.directory.display()
            ))
        })?;
        if status.is_success() { Ok(body.into()) } else { Err(refusal(status.as_u16(), &body)) }
    }

    pub async fn local<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, StoreError> {
        parse(&self.bytes(method, &format!("{LOCAL_API}{path}"), body).await?)
    }

    async fn api<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> Result<T, StoreError> {
        parse(&self.bytes(method, &format!("{API}{path}"), body).await?)
    }

    async fn write(
        &self,
        method: Method,
        path: String,
        name: &str,
        version: Option<&str>,
        spec: &Value,
    ) -> Result<Object, StoreError> {
        let body = json!({"metadata": {"name": name, "resourceVersion": version}, "spec": spec});
        self.api(method, &path, Some(body)).await.map(|stored| object(&stored))
    }

    /// The job that a short name means, ended ones too.
    pub async fn job(&self, short: &str) -> Result<WorkloadId> {
        match short.split('/').collect::<Vec<_>>()[..] {
            [project, "job", name] | [project, name] if project != "job" || short.matches('/').count() == 2 => {
                Ok(WorkloadId::new(project, "job", name))
            }
            [.., name] => only(
                short,
                self.local(Method::GET, &format!("/named/{}", escaped(name)), None).await.into_diagnostic()?,
            ),
            [] => only(short, Vec::new()),
        }
    }
}

fn only(short: &str, mut ids: Vec<WorkloadId>) -> Result<WorkloadId> {
    ids.sort();
    ids.dedup();
    match &ids[..] {
        [id] => Ok(id.clone()),
        [] => bail!(help = "`cede queue` lists them.", "there is no workload {short}"),
        _ => bail!(help = "Give the whole id.", "{short} could be {}", listed(&ids)),
    }
}

fn object(stored: &Value) -> Object {
    let text = |field: &str| stored["metadata"][field].as_str().unwrap_or_default().to_owned();
    Object { name: text("name"), version: text("resourceVersion"), spec: stored["spec"].clone() }
}

fn object_path(kind: Kind, name: &str) -> String {
    format!("/{}/{}", kind.plural(), escaped(name))
}

impl Store for Socket {
    fn list(&self, kind: Kind) -> BoxFuture<'_, Result<Vec<Object>, StoreError>> {
        Box::pin(async move {
            Ok(self
                .api::<Page<Value>>(Method::GET, &format!("/{}?limit=1000", kind.plural()), None)
                .await?
                .items
                .iter()
                .map(object)
                .collect())
        })
    }

    fn get<'a>(&'a self, kind: Kind, name: &'a str) -> BoxFuture<'a, Result<Option<Object>, StoreError>> {
        Box::pin(async move {
            match self.api(Method::GET, &object_path(kind, name), None).await {
                Err(StoreError::NotFound(_)) => Ok(None),
                found => Ok(Some(object(&found?))),
            }
        })
    }

    fn create<'a>(&'a self, kind: Kind, name: &'a str, spec: Value) -> BoxFuture<'a, Result<Object, StoreError>> {
        Box::pin(async move { self.write(Method::POST, format!("/{}", kind.plural()), name, None, &spec).await })
    }

    fn replace(&self, kind: Kind, new: Object) -> BoxFuture<'_, Result<Object, StoreError>> {
        Box::pin(async move {
            self.write(Method::PUT, object_path(kind, &new.name), &new.name, Some(&new.version), &new.spec).await
        })
    }

    fn delete<'a>(
        &'a self,
        kind: Kind,
        name: &'a str,
        version: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            self.api(Method::DELETE, &with_query(&object_path(kind, name), &json!({"resourceVersion": version})), None)
                .await
        })
    }

    fn suspend<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move { self.api(Method::POST, &format!("{}/suspend", workload_path(workload)), None).await })
    }

    fn resume<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move { self.api(Method::POST, &format!("{}/resume", workload_path(workload)), None).await })
    }
}

impl Client {
    pub async fn open(data_dir: Option<PathBuf>) -> Result<Self> {
        if let Some(socket) = Socket::find(data_dir)? {
            return Ok(Self::Machine(socket));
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

    pub fn store(&self) -> &dyn Store {
        match self {
            Self::Machine(socket) => socket,
            Self::Cluster(_, store) => store,
        }
    }

    /// `path` is under `/api/v1`.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Result<T, StoreError>> {
        Ok(match self {
            Self::Machine(socket) => socket.api(Method::GET, path, None).await,
            Self::Cluster(connection, _) => {
                match connection.inquire(&format!("{API}{path}")).await.map_err(of_cluster)? {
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
    pub async fn all<T: DeserializeOwned>(&self, path: &str, mut query: Value, most: usize) -> Result<Vec<T>> {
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
        match (self, WorkloadId::from(short).parts()) {
            (_, Some((project, kind, name))) => Ok(WorkloadId::new(project, &kind.to_lowercase(), name)),
            (Self::Machine(socket), None) if short.contains('/') => socket.job(short).await,
            _ => {
                let rows: Vec<WorkloadRow> = self.all("/workloads", json!({"name": short}), usize::MAX).await?;
                match self {
                    Self::Machine(socket) if rows.is_empty() => socket.job(short).await,
                    _ => only(short, rows.into_iter().map(|row| row.view.workload).collect()),
                }
            }
        }
    }
}
