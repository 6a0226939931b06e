//! One cluster's API, as one user reaches it through the console.

use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::{HeaderValue, Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use cede_runtime::Handle;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower::ServiceExt;

use super::Remote;
use crate::sign_in::Proofs;
use crate::wire::{Allowed, Failure, Page, PageQuery, RightsQuery};
use crate::{API, Problem};

/// A cluster that takes longer than this to say whether it is up counts as down.
pub(crate) const DEADLINE_TO_ANSWER: Duration = Duration::from_secs(2);
const LARGEST_ANSWER: usize = 64 << 20;
const LARGEST_PAGE: usize = 1000;
/// What the API answers with. Anything else from another cluster could run as a page of this one.
const CONTENT_TYPES: [&str; 2] = ["application/json", "text/csv; charset=utf-8"];

#[derive(Clone)]
pub(crate) struct Cluster {
    pub name: String,
    /// What the console's paths for it begin with. Empty in a console of one cluster.
    prefix: String,
    way: Way,
    proofs: Proofs,
}

#[derive(Clone)]
enum Way {
    Here { api: Router, runtime: Handle },
    There(Remote),
}

impl Cluster {
    /// The cluster that serves the console.
    pub fn home(name: &str, is_alone: bool, api: Router, runtime: Handle, proofs: Proofs) -> Self {
        Self {
            name: name.into(),
            prefix: if is_alone {
                String::new()
            } else {
                prefix(name)
            },
            way: Way::Here { api, runtime },
            proofs,
        }
    }

    pub fn remote(remote: &Remote, proofs: Proofs) -> Self {
        Self {
            name: remote.name.clone(),
            prefix: prefix(&remote.name),
            way: Way::There(remote.clone()),
            proofs,
        }
    }

    /// The console's address of one of this cluster's pages.
    pub fn link(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    /// The console's address of one of this cluster's routes.
    pub fn route(&self, route: &str) -> String {
        self.link(&format!("{API}{route}"))
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, Problem> {
        let target = format!("{API}{route}");
        let (parts, body) = (self.send(Method::GET, &target, Bytes::new()).await?).into_parts();
        let body = to_bytes(body, LARGEST_ANSWER).await;
        let body = body.map_err(|_| self.unreadable("it is too large"))?;
        if parts.status.is_success() {
            return serde_json::from_slice(&body).map_err(|fault| self.unreadable(fault));
        }
        let failure = serde_json::from_slice::<Failure>(&body);
        let failure = failure.map_err(|_| self.unreadable(parts.status))?;
        Err(Problem::relayed(parts.status, failure))
    }

    pub async fn query<T: DeserializeOwned>(
        &self,
        route: &str,
        query: &(impl Serialize + Sync),
    ) -> Result<T, Problem> {
        let query = serde_urlencoded::to_string(query).map_err(Problem::malformed)?;
        self.get(&format!("{route}?{query}")).await
    }

    /// Every page of a list.
    pub async fn all<T: DeserializeOwned>(&self, route: &str) -> Result<Vec<T>, Problem> {
        let (mut items, mut after) = (Vec::new(), None);
        loop {
            let limit = Some(LARGEST_PAGE);
            let page: Page<T> = self.query(route, &PageQuery { limit, after }).await?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn allows(&self, what: RightsQuery) -> Result<bool, Problem> {
        let answer: Allowed = self.query("/rights", &what).await?;
        Ok(answer.allowed)
    }

    /// It answers quickly, so that a cluster that hangs holds up no page of the others for long.
    pub async fn must_be_up(&self) -> Result<(), Problem> {
        let is_scheduling = match &self.way {
            Way::Here { runtime, .. } => runtime.is_scheduling(),
            Way::There(remote) => {
                let asked = remote.http.get(remote.address("/readyz"));
                let answer = asked.timeout(DEADLINE_TO_ANSWER).send().await;
                let answer = answer.map_err(|fault| self.unreachable(&fault))?;
                answer.status().is_success()
            }
        };
        if is_scheduling {
            return Ok(());
        }
        Err(Problem::unavailable(format!(
            "the cede of {} is not scheduling just now",
            self.name
        )))
    }

    /// `target` is a path of the API with its query, and `body` is JSON.
    pub async fn send(
        &self,
        method: Method,
        target: &str,
        body: Bytes,
    ) -> Result<Response, Problem> {
        match &self.way {
            Way::Here { api, .. } => {
                let request = Request::builder().method(method).uri(target);
                let mut request = request.body(Body::from(body)).map_err(Problem::malformed)?;
                self.proofs.show_at_home(&mut request);
                Ok(api.clone().oneshot(request).await.into_response())
            }
            Way::There(remote) => self.send_to(remote, method, target, body).await,
        }
    }

    async fn send_to(
        &self,
        remote: &Remote,
        method: Method,
        target: &str,
        body: Bytes,
    ) -> Result<Response, Problem> {
        let token = self.proofs.token_for(&self.name).await?;
        let request = remote.http.request(method, remote.address(target));
        let answer = request.bearer_auth(token).body(body).send().await;
        let answer = answer.map_err(|fault| self.unreachable(&fault))?;
        let status = answer.status();
        if status == StatusCode::UNAUTHORIZED {
            let failure = answer.json::<Failure>().await;
            let why = failure.map_or_else(|_| status.to_string(), |failure| failure.message);
            return Err(Proofs::not_accepted(&self.name, &why));
        }
        let mut headers = header::HeaderMap::new();
        if let Some(given) = answer.headers().get(header::CONTENT_TYPE) {
            let known = CONTENT_TYPES.into_iter().find(|known| given == known);
            let known = known.ok_or_else(|| self.unreadable(status))?;
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(known));
        }
        let body = Body::new(axum::http::Response::from(answer).into_body());
        Ok((status, headers, body).into_response())
    }

    /// The cause goes to the log, since it may name addresses that are not for every user.
    fn unreachable(&self, fault: &reqwest::Error) -> Problem {
        tracing::warn!(cluster = self.name, ?fault, "cannot reach its cede");
        Problem::unavailable(format!("the cede of {} does not answer", self.name))
    }

    fn unreadable(&self, why: impl std::fmt::Display) -> Problem {
        let message = format!(
            "the answer of {} cannot be read ({why}); check its URL, and that it runs this release of cede",
            self.name
        );
        Problem::new(StatusCode::BAD_GATEWAY, "BadGateway", message)
    }
}

fn prefix(name: &str) -> String {
    format!("/clusters/{name}")
}

impl Remote {
    fn address(&self, target: &str) -> String {
        format!("{}{target}", self.url.as_str().trim_end_matches('/'))
    }
}
