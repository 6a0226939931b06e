//! A blocking client of the API server, for what is done too often to start kubectl each time.

use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, Method};
use serde_json::Value;

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const WATCH_SECONDS: u32 = 50;

#[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// An HTTP client that trusts only the given certificates and ignores any proxy in the environment.
pub fn http_client(trusted: Vec<Certificate>) -> ClientBuilder {
    crypto().install_default().ok();
    Client::builder()
        .no_proxy()
        .tls_certs_only(trusted)
        .timeout(Duration::from_secs(60))
}

#[derive(Debug)]
pub enum ApiError {
    Unreachable(String),
    Refused { status: u16, message: String },
    UnknownKind(String),
}

impl ApiError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: 404, .. })
    }

    pub fn is_temporary(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_)
                | Self::Refused {
                    status: 429 | 500..,
                    ..
                }
        )
    }
}

impl From<reqwest::Error> for ApiError {
    fn from(error: reqwest::Error) -> Self {
        Self::Unreachable(format!("{error:?}"))
    }
}

/// The elements of a JSON array; none if it is absent.
pub fn elements(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string; empty if it is absent.
pub fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

struct Kind {
    singular: String,
    plural: String,
    prefix: String,
}

#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    token: String,
    kinds: Arc<Mutex<Vec<Kind>>>,
}

impl Api {
    pub fn new(url: &str, certificate: &str, token: &str) -> Self {
        let certificate = Certificate::from_pem(certificate.as_bytes()).expect("a certificate");
        let client = http_client(vec![certificate])
            .build()
            .expect("an HTTP client");
        Self {
            client,
            url: url.into(),
            token: token.into(),
            kinds: Arc::default(),
        }
    }

    pub fn is_ready(&self) -> Result<(), ApiError> {
        send(self.request(Method::GET, "/readyz")).map(drop)
    }

    pub fn get(&self, path: &str) -> Result<Value, ApiError> {
        Ok(send(self.request(Method::GET, path))?.json()?)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        Ok(send(self.request(Method::POST, path).json(body))?.json()?)
    }

    pub fn delete(&self, path: &str, options: &Value) -> Result<Value, ApiError> {
        Ok(send(self.request(Method::DELETE, path).json(options))?.json()?)
    }

    /// A JSON merge patch.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        self.patch_as("application/merge-patch+json", path, patch)
    }

    /// A patch that merges lists, such as conditions, by their keys. Built-in kinds only.
    pub fn strategic_patch(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        self.patch_as("application/strategic-merge-patch+json", path, patch)
    }

    /// The changes after `version` to a list, whose path already has a query. It ends within a
    /// minute.
    pub fn watch(
        &self,
        list: &str,
        version: &str,
    ) -> Result<impl Iterator<Item = Value> + use<>, ApiError> {
        let path =
            format!("{list}&watch=true&resourceVersion={version}&timeoutSeconds={WATCH_SECONDS}");
        let lines = BufReader::new(send(self.request(Method::GET, &path))?).lines();
        Ok(lines.map_while(|line| serde_json::from_str(&line.ok()?).ok()))
    }

    /// The path of a kind's objects in a namespace, or in the whole cluster if that is empty.
    pub fn collection(&self, kind: &str, namespace: &str) -> Result<String, ApiError> {
        let wanted = kind.to_lowercase();
        let scope = if namespace.is_empty() {
            String::new()
        } else {
            format!("/namespaces/{namespace}")
        };
        let find = |kinds: &[Kind]| {
            let kind = kinds
                .iter()
                .find(|kind| kind.singular == wanted || kind.plural == wanted)?;
            Some(format!("{}{scope}/{}", kind.prefix, kind.plural))
        };
        let mut kinds = self.kinds.lock().expect("discovery does not panic");
        if find(&kinds).is_none() {
            *kinds = self.discover()?;
        }
        find(&kinds).ok_or_else(|| ApiError::UnknownKind(kind.into()))
    }

    /// The path of the object `namespace/name`, or `name` if its kind has no namespaces.
    pub fn object(&self, kind: &str, name: &str) -> Result<String, ApiError> {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        Ok(format!("{}/{name}", self.collection(kind, namespace)?))
    }

    fn discover(&self) -> Result<Vec<Kind>, ApiError> {
        let mut kinds = Vec::new();
        for root in ["/api", "/apis"] {
            let groups: Value =
                send(self.request(Method::GET, root).header(ACCEPT, DISCOVERY))?.json()?;
            for group in elements(&groups["items"]) {
                let preferred = &group["versions"][0];
                let prefix = [
                    root,
                    text(&group["metadata"]["name"]),
                    text(&preferred["version"]),
                ]
                .join("/");
                kinds.extend(
                    elements(&preferred["resources"])
                        .iter()
                        .map(|resource| Kind {
                            singular: text(&resource["responseKind"]["kind"]).to_lowercase(),
                            plural: text(&resource["resource"]).into(),
                            prefix: prefix.replace("//", "/"),
                        }),
                );
            }
        }
        Ok(kinds)
    }

    fn patch_as(&self, content_type: &str, path: &str, patch: &Value) -> Result<Value, ApiError> {
        let request = self
            .request(Method::PATCH, path)
            .header(CONTENT_TYPE, content_type)
            .body(patch.to_string());
        Ok(send(request)?.json()?)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client
            .request(method, format!("{}{path}", self.url))
            .bearer_auth(&self.token)
    }
}

fn send(request: RequestBuilder) -> Result<Response, ApiError> {
    let response = request.send()?;
    if response.status().is_success() {
        return Ok(response);
    }
    Err(ApiError::Refused {
        status: response.status().as_u16(),
        message: response.text()?,
    })
}
