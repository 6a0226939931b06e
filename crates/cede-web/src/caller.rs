//! Sign-in and rights. Every handler of the API takes one of these before anything else.

use std::collections::BTreeSet;

use axum::extract::{FromRef, FromRequestParts};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use cede_engine::{Engine, WorkloadId};
use cede_runtime::{Denied, KindV2, Purpose, Right, Scope, User, Verb};

use crate::App;
use crate::clusters::DEADLINE_TO_ANSWER;
use crate::input::Named;
use crate::problem::Problem;
use crate::sign_in::Proofs;
use crate::wire::Page;

/// The words of that refusal, by which the console tells it from others. Its name for scripts is
/// `Forbidden` like theirs.
pub const IN_NO_PROJECT: &str = "belongs to no project";

pub fn bearer_token(headers: &HeaderMap) -> Result<&str, Denied> {
    let header = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    match header.and_then(|header| header.split_once(' ')) {
        Some((scheme, token))
            if scheme.eq_ignore_ascii_case("bearer") && !token.trim().is_empty() =>
        {
            Ok(token.trim())
        }
        _ => Err(Denied::Unknown(
            "sign in by sending the header `Authorization: Bearer TOKEN`".into(),
        )),
    }
}

impl App {
    /// The user of a bearer token. The provider's ID tokens are checked here, and all others by the
    /// mode.
    pub async fn user_of(&self, token: &str) -> Result<User, Denied> {
        let provider = self.provider.as_ref();
        let Some(provider) = provider.filter(|provider| provider.is_judge_of(token)) else {
            return self.identity.user(token).await;
        };
        match provider.user(token).await {
            // A cluster that trusts the same provider may have its keys still.
            Err(outage @ Denied::Unavailable(_)) => self.identity.user(token).await.or(Err(outage)),
            checked => checked,
        }
    }
}

/// Someone who may be shown the console's frame and script, and be passed on to a cluster that then
/// checks them itself. While this server's cluster cannot check a token, a live session is enough for
/// that.
pub struct Visitor {
    pub name: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Visitor
where
    App: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let proofs = Proofs::of(parts);
        let reader = Reader::from_request_parts(parts, state);
        let name = match proofs.session() {
            None => reader.await?.user.name,
            Some(session) => match tokio::time::timeout(DEADLINE_TO_ANSWER, reader).await {
                Ok(Ok(reader)) => reader.user.name,
                Ok(Err(problem)) if !problem.status().is_server_error() => return Err(problem),
                _ => session.user().into(),
            },
        };
        Ok(Self { name })
    }
}

/// A signed-in user.
#[derive(Clone)]
pub struct Reader {
    pub app: App,
    pub user: User,
}

impl<S: Send + Sync> FromRequestParts<S> for Reader
where
    App: FromRef<S>,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let app = App::from_ref(state);
        if let Some(lapse) = parts.extensions.get().and_then(Proofs::lapse) {
            return Err(lapse.clone());
        }
        let user = match parts.extensions.get::<User>() {
            Some(user) => user.clone(),
            None => app.user_of(bearer_token(&parts.headers)?).await?,
        };
        Ok(Self { app, user })
    }
}

impl Reader {
    pub async fn must_be_known(parts: &mut Parts, app: &App) -> Result<(), Problem> {
        Self::from_request_parts(parts, app).await.map(drop)
    }
    /// One page of the list that `read` gives this user. See [`crate::paging::Pager::page`].
    pub async fn page<T: Send + 'static>(
        &self,
        list: impl Into<String>,
        limit: Option<usize>,
        after: Option<&str>,
        read: impl Future<Output = Result<Vec<T>, Problem>>,
    ) -> Result<Page<T>, Problem> {
        let pager = &self.app.pager;
        pager
            .page(&self.user, list.into(), limit, after, read)
            .await
    }

    /// Which of `projects` this user may read.
    pub async fn scope(
        &self,
        projects: impl IntoIterator<Item = String>,
    ) -> Result<Scope, Problem> {
        Ok(self
            .app
            .identity
            .readable(&self.user, projects.into_iter().collect::<BTreeSet<_>>())
            .await?)
    }

    /// [`Self::scope`] for pages that show other projects as totals. It refuses a user who belongs to
    /// no project.
    pub async fn member_scope(
        &self,
        projects: impl IntoIterator<Item = String>,
    ) -> Result<Scope, Problem> {
        match self.scope(projects).await? {
            Scope::Projects(own) if own.is_empty() => Err(self.refusal(IN_NO_PROJECT)),
            scope => Ok(scope),
        }
    }

    /// [`Self::member_scope`] among the projects that are scheduled now.
    pub async fn cluster_scope(&self) -> Result<Scope, Problem> {
        self.member_scope(self.scheduled_projects().await?).await
    }

    /// Whose names this user may be told, in an answer that may be about any project and is about
    /// these.
    pub async fn naming_scope(
        &self,
        these: impl IntoIterator<Item = String>,
    ) -> Result<Scope, Problem> {
        let mut projects = self.scheduled_projects().await?;
        projects.extend(these);
        self.scope(projects).await
    }

    async fn scheduled_projects(&self) -> Result<Vec<String>, Problem> {
        let names = |engine: &Engine, _| Vec::from_iter(engine.project_names().map(String::from));
        Ok(self.app.runtime.read(names).await?)
    }

    /// Just `project` if one is asked for, and otherwise all of the history that this user may
    /// read.
    pub async fn history_scope(&self, project: Option<&str>) -> Result<Scope, Problem> {
        match project {
            Some(project) => self.must_read(project).await.map(|()| Scope::only(project)),
            None => {
                self.scope(self.app.runtime.history().projects().await?)
                    .await
            }
        }
    }

    /// Refuses alike whether or not the project exists.
    pub async fn must_read(&self, project: &str) -> Result<(), Problem> {
        if self.scope([project.to_owned()]).await?.includes(project) {
            return Ok(());
        }
        Err(self.refusal(&format!("may not read project {project}")))
    }

    pub async fn may(&self, right: &Right) -> Result<bool, Problem> {
        Ok(self.app.identity.allows(&self.user, right).await?)
    }

    pub async fn must(&self, right: &Right) -> Result<(), Problem> {
        if self.may(right).await? {
            return Ok(());
        }
        Err(self.refusal(&match right {
            Right::Administer => "is not a platform administrator".into(),
            Right::ReadMetrics => "may not read /metrics".into(),
            Right::Change { verb, kind, .. } => may_not(*verb, kind.to_v2()),
            Right::Suspend(workload) => format!("may not suspend or resume {workload}"),
        }))
    }

    pub async fn must_change(&self, verb: Verb, kind: KindV2, name: &str) -> Result<(), Problem> {
        if self.may_change(verb, kind, name).await? {
            return Ok(());
        }
        Err(self.refusal(&may_not(verb, kind)))
    }

    pub async fn may_change(&self, verb: Verb, kind: KindV2, name: &str) -> Result<bool, Problem> {
        let identity = &self.app.identity;
        Ok(identity.may_change(&self.user, verb, kind, name).await?)
    }

    fn refusal(&self, why: &str) -> Problem {
        Denied::Forbidden(format!("{} {why}; ask an administrator", self.user.name)).into()
    }
}

fn may_not(verb: Verb, kind: KindV2) -> String {
    format!("may not {} {}", verb.name(), kind.plural())
}

/// The workload that the path names, which has proved that it is the caller. For a service, one
/// replica.
pub struct Speaker(pub WorkloadId);

impl FromRequestParts<App> for Speaker {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let purpose = if parts.method.is_safe() {
            Purpose::Poll
        } else {
            Purpose::Report
        };
        let caller = app
            .identity
            .workload(bearer_token(&parts.headers)?, purpose)
            .await?;
        let Named { id, .. } = Named::from_request_parts(parts, app).await?;
        let whole = caller.whole();
        if id == whole || id == caller {
            return Ok(Self(caller));
        }
        Err(Denied::Forbidden(format!(
            "this token is of {whole}, which may speak only for itself, not for {id}"
        ))
        .into())
    }
}
