//! One cluster's API, as one user reaches it through the console.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::{Method, Request};
use axum::response::{IntoResponse, Response};
use cede_runtime::Handle;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::remote::{BETWEEN_CHECKS, Remote, not_scheduling, silent, unreadable};
use crate::sign_in::{Proofs, WayBack};
use crate::wire::{Allowed, Failure, Page, PageQuery, RightsQuery};
use crate::{API, Problem};

/// A cluster that takes longer than this to say whether it is up counts as down.
pub(crate) const DEADLINE_TO_ANSWER: Duration = Duration::from_secs(3);
/// Among a cluster's pages, the one that takes a token for it.
pub(crate) const SIGN_IN_PAGE: &str = "/sign-in";
const LARGEST_ANSWER: usize = 64 << 20;
const LARGEST_PAGE: usize = 1000;
/// Another cluster could name a next page for ever.
const MOST_PAGES: usize = 1000;

#[derive(Clone)]
pub(crate) struct Cluster {
    pub name: String,
    /// What the console's paths for it begin with. Empty in a console of one cluster.
    prefix: String,
    way: Way,
    proofs: Proofs,
    /// See [`Self::administers`]. One request of the console asks only once.
    standing: Arc<OnceCell<Result<bool, Problem>>>,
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
            standing: Arc::default(),
        }
    }

    pub fn remote(remote: &Remote, proofs: Proofs) -> Self {
        Self {
            name: remote.name.clone(),
            prefix: prefix(&remote.name),
            way: Way::There(remote.clone()),
            proofs,
            standing: Arc::default(),
        }
    }

    pub fn is_home(&self) -> bool {
        matches!(self.way, Way::Here { .. })
    }

    pub fn has_given_token(&self) -> bool {
        let (Way::There(remote), Some(session)) = (&self.way, self.proofs.session()) else {
            return false;
        };
        session.token_given_for(remote.url()).is_some()
    }

    pub fn sign_in_page(&self, next: &WayBack) -> String {
        self.link(SIGN_IN_PAGE) + &next.as_query()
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
        let body = body.map_err(|_| unreadable(&self.name, "it is cut short, or too large"))?;
        if parts.status.is_success() {
            return serde_json::from_slice(&body).map_err(|fault| unreadable(&self.name, fault));
        }
        let failure = serde_json::from_slice::<Failure>(&body);
        let failure = failure.map_err(|_| unreadable(&self.name, parts.status))?;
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
        for _ in 0..MOST_PAGES {
            let limit = Some(LARGEST_PAGE);
            let page: Page<T> = self.query(route, &PageQuery { limit, after }).await?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() {
                return Ok(items);
            }
        }
        Err(unreadable(&self.name, "a list has no end"))
    }

    pub async fn allows(&self, what: RightsQuery) -> Result<bool, Problem> {
        let answer: Allowed = self.query("/rights", &what).await?;
        Ok(answer.allowed)
    }

    /// Whether the user administers it, or else why it cannot be used: it is down, or does not know
    /// the user. It answers quickly, so that a cluster that hangs holds up no page of the others for
    /// long.
    pub async fn administers(&self) -> Result<bool, Problem> {
        self.standing.get_or_init(|| self.check()).await.clone()
    }

    pub async fn must_be_up(&self) -> Result<(), Problem> {
        match self.administers().await {
            Err(problem) if problem.status().is_server_error() => Err(problem),
            _ => Ok(()),
        }
    }

    /// Awaits `read` for as long as the cluster is up and knows the user.
    pub async fn while_up<T>(
        &self,
        read: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        self.administers().await?;
        let outage = async {
            loop {
                sleep(BETWEEN_CHECKS).await;
                self.check().await?;
            }
        };
        tokio::select! { answer = read => answer, outage = outage => outage }
    }

    /// The question of rights goes on to the control plane, so it shows an outage there before cede
    /// has stopped scheduling.
    async fn check(&self) -> Result<bool, Problem> {
        let is_scheduling = async {
            match &self.way {
                Way::Here { runtime, .. } if runtime.is_scheduling() => Ok(()),
                Way::Here { .. } => Err(not_scheduling(&self.name)),
                Way::There(remote) => remote.must_be_scheduling().await,
            }
        };
        let administers = async { Ok(self.allows(RightsQuery::administer()).await) };
        let both = futures::future::try_join(is_scheduling, administers);
        let ((), administers) = self.promptly(both).await?;
        administers
    }

    /// The cluster counts as down if `answer` takes longer than [`DEADLINE_TO_ANSWER`].
    pub async fn promptly<T>(
        &self,
        answer: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        let in_time = timeout(DEADLINE_TO_ANSWER, answer).await;
        in_time.map_err(|_| silent(&self.name))?
    }

    /// Whether another cluster takes a token as some user's, whatever their rights.
    pub async fn must_accept(remote: &Remote, token: &str) -> Result<(), Problem> {
        let target = format!("{API}/rights?to={}", RightsQuery::ADMINISTER);
        let answer = (remote.send(token, Method::GET, &target, Bytes::new())).await?;
        if answer.status().is_success() {
            return Ok(());
        }
        Err(Problem::unavailable(format!(
            "{} cannot check a token just now; try again shortly",
            remote.name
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
            Way::There(remote) => {
                let token = self.proofs.token_for(remote)?;
                remote.send(token, method, target, body).await
            }
        }
    }
}

fn prefix(name: &str) -> String {
    format!("/clusters/{name}")
}
