//! Another cluster's cede, over HTTP. Nothing that it answers is trusted to be well formed.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use reqwest::{Certificate, Url};
use tokio::time::sleep;

use crate::outbound::{SecureUrl, causes};
use crate::sign_in::Proofs;
use crate::wire::Failure;
use crate::{API, Problem, observing};

/// Long enough for a large report.
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);
/// While an answer takes this long, the cluster is asked whether it is still up.
pub(super) const BETWEEN_CHECKS: Duration = Duration::from_secs(2);
const SLOWEST_CHECK: Duration = Duration::from_secs(5);
const LARGEST_FAILURE: usize = 16 << 10;
const JSON: &str = "application/json";
const CSV: &str = "text/csv; charset=utf-8";

#[derive(Clone)]
pub(crate) struct Remote {
    pub name: String,
    url: SecureUrl,
    http: reqwest::Client,
}

impl Remote {
    pub(super) fn new(
        name: String,
        url: SecureUrl,
        authorities: &[Certificate],
    ) -> Result<Self, String> {
        let http = (url.client(authorities, SLOWEST_ANSWER))
            .map_err(|fault| format!("cannot set up TLS for {name}: {}", causes(&fault)))?;
        Ok(Self { name, url, http })
    }

    pub fn url(&self) -> &str {
        self.url.url.as_str()
    }

    pub(super) async fn must_be_scheduling(&self) -> Result<(), Problem> {
        let asked = self.http.get(self.url.with("/readyz"));
        let answer = asked.timeout(SLOWEST_CHECK).send().await;
        let answer = answer.map_err(|fault| self.unreachable(&fault))?;
        self.must_not_observe(&answer)?;
        match answer.status() {
            status if status.is_success() => Ok(()),
            StatusCode::SERVICE_UNAVAILABLE => Err(not_scheduling(&self.name)),
            status if status.is_server_error() => Err(silent(&self.name)),
            status => Err(unreadable(&self.name, status)),
        }
    }

    /// `target` is a path of the API with its query. A slow answer is awaited only while the cluster
    /// is up.
    pub(super) async fn send(
        &self,
        token: &str,
        method: Method,
        target: &str,
        body: Bytes,
    ) -> Result<Response, Problem> {
        // Parsing resolves `..`, which could lead the user's token out of the API.
        let url = Url::parse(&self.url.with(target)).ok();
        let url = url.filter(|url| url.as_str().starts_with(&self.url.with(&format!("{API}/"))));
        let url = url.ok_or_else(|| Problem::not_found("there is no such route in the API"))?;
        let is_change = !method.is_safe();
        let request = self.http.request(method, url).bearer_auth(token);
        let request = request.header(header::CONTENT_TYPE, JSON).body(body);
        let outage = async {
            loop {
                sleep(BETWEEN_CHECKS).await;
                if let Err(problem) = self.must_be_scheduling().await {
                    return problem;
                }
            }
        };
        let cut_short = tokio::select! {
            answer = request.send() => match answer {
                Ok(answer) => return self.vetted(answer).await,
                Err(fault) if fault.is_connect() => return Err(self.unreachable(&fault)),
                Err(fault) => self.unreachable(&fault),
            },
            problem = outage => problem,
        };
        if !is_change {
            return Err(cut_short);
        }
        Err(Problem::unavailable(format!(
            "{}; when it is back, check whether the change was made",
            cut_short.message()
        )))
    }

    /// Lets through only what the API answers with. Anything else could run as a page of this console.
    async fn vetted(&self, answer: reqwest::Response) -> Result<Response, Problem> {
        self.must_not_observe(&answer)?;
        let (parts, body) = axum::http::Response::from(answer).into_parts();
        let (status, body) = (parts.status, Body::new(body));
        if status == StatusCode::UNAUTHORIZED {
            let body = to_bytes(body, LARGEST_FAILURE).await.unwrap_or_default();
            let failure = serde_json::from_slice::<Failure>(&body);
            let why = failure.map_or_else(|_| status.to_string(), |failure| failure.message);
            return Err(Proofs::not_accepted(&self.name, &why));
        }
        if status == StatusCode::NO_CONTENT {
            return Ok(status.into_response());
        }
        let given = parts.headers.get(header::CONTENT_TYPE);
        let known = ([JSON, CSV].into_iter()).find(|known| given.is_some_and(|it| it == known));
        let known = known.ok_or_else(|| unreadable(&self.name, status))?;
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(known));
        if known == CSV {
            let attachment = HeaderValue::from_static("attachment");
            headers.insert(header::CONTENT_DISPOSITION, attachment);
        }
        Ok((status, headers, body).into_response())
    }

    /// Beside real figures, what an observer would have done would pass for what happened.
    fn must_not_observe(&self, answer: &reqwest::Response) -> Result<(), Problem> {
        if !answer.headers().contains_key(observing::HEADER) {
            return Ok(());
        }
        Err(Problem::unavailable(format!(
            "the cede of {} only observes, so its figures are not real; see them in its own console",
            self.name
        )))
    }

    /// The cause goes to the log, since it may name addresses that are not for every user.
    fn unreachable(&self, fault: &reqwest::Error) -> Problem {
        let (cluster, cause) = (&self.name, causes(fault));
        tracing::warn!(cluster, cause, "cannot reach its cede");
        silent(cluster)
    }
}

pub(super) fn silent(cluster: &str) -> Problem {
    Problem::unavailable(format!("the cede of {cluster} does not answer"))
}

pub(super) fn not_scheduling(cluster: &str) -> Problem {
    Problem::unavailable(format!("the cede of {cluster} is not scheduling just now"))
}

pub(super) fn unreadable(cluster: &str, why: impl std::fmt::Display) -> Problem {
    let message = format!(
        "the answer of {cluster} cannot be read ({why}); check its URL, and that it runs this release of cede"
    );
    Problem::new(StatusCode::BAD_GATEWAY, "BadGateway", message)
}
