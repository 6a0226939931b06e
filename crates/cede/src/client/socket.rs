//! The socket of a server on this machine.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cede_engine::WorkloadId;
use cede_local::LOCAL_API;
use cede_runtime::{KindV2, Object, StoreError, StoreV2};
use cede_web::wire::Page;
use cede_web::{API, SocketPath, escaped};
use futures::future::BoxFuture;
use miette::{IntoDiagnostic, Result, miette};
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{parse, refusal, with_query, workload_path};

const SYSTEM_DATA_DIR: &str = "/var/lib/cede";
/// Where in a data directory `cede serve --observe` keeps all that it has.
pub const OBSERVATION_DIR: &str = "observe";
/// Under [`LOCAL_API`], where a server that only observes says so.
pub const DISCLAIMER_PATH: &str = "/disclaimer";
const DEADLINE: Duration = Duration::from_secs(60);

pub fn default_data_dir() -> PathBuf {
    let under = |variable: &str, rest: &str| {
        std::env::var_os(variable)
            .filter(|path| !path.is_empty())
            .map(|path| Path::new(&path).join(rest))
    };
    let own = under("XDG_DATA_HOME", "cede").or_else(|| under("HOME", ".local/share/cede"));
    match own {
        Some(own) if !rustix::process::geteuid().is_root() => own,
        _ => SYSTEM_DATA_DIR.into(),
    }
}

/// Whether the only server to have used this data directory is one that observes, and has not
/// ended.
fn is_only_observed(data_dir: &Path) -> bool {
    data_dir.join(OBSERVATION_DIR).join("cede.sock").exists() && !data_dir.join("lock").exists()
}

pub struct Socket {
    http: reqwest::Client,
    directory: PathBuf,
    _path: SocketPath,
}

impl Socket {
    /// The socket of `data_dir`, or of the first usual directory that a one-machine server has used.
    pub(super) fn find(data_dir: Option<PathBuf>) -> Result<Option<Self>> {
        let has_kubeconfig = std::env::var_os("KUBECONFIG").is_some();
        let directory = match data_dir {
            Some(given) if is_only_observed(&given) => Some(given.join(OBSERVATION_DIR)),
            Some(given) if has_kubeconfig && !given.join("machine.db").exists() => None,
            Some(given) => Some(given),
            None => [default_data_dir(), SYSTEM_DATA_DIR.into()]
                .into_iter()
                .find(|usual| !has_kubeconfig && usual.join("cede.sock").exists()),
        };
        let Some(directory) = directory else {
            return Ok(None);
        };
        let path = SocketPath::new(&directory);
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .unix_socket(path.path())
            .timeout(DEADLINE)
            .build()
            .into_diagnostic()?;
        Ok(Some(Self {
            http,
            directory,
            _path: path,
        }))
    }

    /// What a server that only observes wants its readers to know. Any other has nothing to say.
    pub(super) async fn disclaimer(&self) -> Vec<String> {
        // A server that does not answer is for the command itself to report.
        self.local(Method::GET, DISCLAIMER_PATH, None)
            .await
            .unwrap_or_default()
    }

    /// For the commands that only a one-machine server takes. `instead` is what to do on Kubernetes.
    pub fn require(data_dir: Option<PathBuf>, instead: &str) -> Result<Self> {
        let help = format!(
            "Start one with `cede serve`, or set CEDE_DATA_DIR to its data directory. On Kubernetes, {instead}."
        );
        Self::find(data_dir)?
            .ok_or_else(|| miette!(help = help, "there is no one-machine server to talk to"))
    }

    pub fn data_dir(&self) -> &Path {
        &self.directory
    }

    pub async fn bytes(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Vec<u8>, StoreError> {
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
        if status.is_success() {
            Ok(body.into())
        } else {
            Err(refusal(status.as_u16(), &body))
        }
    }

    pub async fn local<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, StoreError> {
        parse(
            &self
                .bytes(method, &format!("{LOCAL_API}{path}"), body)
                .await?,
        )
    }

    /// `path` is under [`LOCAL_API`].
    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, StoreError> {
        let route = format!("{LOCAL_API}{}", path.split('?').next().unwrap_or(path));
        match self.local(Method::POST, path, Some(json!(body))).await {
            Err(StoreError::NotFound(message)) if message.contains(&route) => Err(StoreError::NotFound(
                "the server is of an earlier release than this command; restart it, and its jobs run on".into(),
            )),
            answer => answer,
        }
    }

    /// `path` is under [`API`].
    pub async fn ask<T: DeserializeOwned>(&self, path: &str) -> Result<T, StoreError> {
        self.api(Method::GET, path, None).await
    }

    pub(super) async fn api<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T, StoreError> {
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
        self.api(method, &path, Some(body))
            .await
            .map(|stored| object(&stored))
    }
}

fn object(stored: &Value) -> Object {
    let text = |field: &str| {
        stored["metadata"][field]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    Object {
        name: text("name"),
        version: text("resourceVersion"),
        spec: stored["spec"].clone(),
    }
}

fn object_path(kind: KindV2, name: &str) -> String {
    format!("/{}/{}", kind.plural(), escaped(name))
}

impl StoreV2 for Socket {
    fn list(&self, kind: KindV2) -> BoxFuture<'_, Result<Vec<Object>, StoreError>> {
        Box::pin(async move {
            let (mut objects, mut query) = (Vec::new(), json!({"limit": 1000}));
            loop {
                let path = with_query(&format!("/{}", kind.plural()), &query);
                let page: Page<Value> = self.api(Method::GET, &path, None).await?;
                objects.extend(page.items.iter().map(object));
                let Some(next) = page.next else {
                    return Ok(objects);
                };
                query["after"] = json!(next);
            }
        })
    }

    fn get<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Object>, StoreError>> {
        Box::pin(async move {
            match self.api(Method::GET, &object_path(kind, name), None).await {
                Err(StoreError::NotFound(_)) => Ok(None),
                found => Ok(Some(object(&found?))),
            }
        })
    }

    fn create<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
        spec: Value,
    ) -> BoxFuture<'a, Result<Object, StoreError>> {
        Box::pin(async move {
            self.write(
                Method::POST,
                format!("/{}", kind.plural()),
                name,
                None,
                &spec,
            )
            .await
        })
    }

    fn replace(&self, kind: KindV2, new: Object) -> BoxFuture<'_, Result<Object, StoreError>> {
        Box::pin(async move {
            self.write(
                Method::PUT,
                object_path(kind, &new.name),
                &new.name,
                Some(&new.version),
                &new.spec,
            )
            .await
        })
    }

    fn delete<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
        version: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            self.api(
                Method::DELETE,
                &with_query(
                    &object_path(kind, name),
                    &json!({"resourceVersion": version}),
                ),
                None,
            )
            .await
        })
    }

    fn suspend<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            self.api(
                Method::POST,
                &format!("{}/suspend", workload_path(workload)),
                None,
            )
            .await
        })
    }

    fn resume<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            self.api(
                Method::POST,
                &format!("{}/resume", workload_path(workload)),
                None,
            )
            .await
        })
    }
}
