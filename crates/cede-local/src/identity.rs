//! Tokens, of which only a hash is kept for a person, and rights from projects' members and
//! tenants' viewers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cede_api::{Member, ProjectSpecV2, from_value};
use cede_engine::{Audience, Span, Time, WorkloadId};
use cede_runtime::{
    Denied, Identity, KindV2, Object, Purpose, Right, Scope, StoreError, StoreV2, User,
    viewers_by_project,
};
use futures::future::BoxFuture;
use serde_json::Value;
use sqlx::Row;

use crate::database::{json, parsed};
use crate::machine::{now, unreadable, unstored};
use crate::users::ADMINISTRATOR;
use crate::{DEFAULT_PROJECT, Machine};

/// What a user does with a job.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    /// What the queue shows of it.
    List,
    /// Its command and its log, which viewers may see too.
    Read,
    /// Cancelling, suspending and resuming it.
    Manage,
}

/// What one user may do with jobs.
pub(crate) struct Rights {
    pub user: User,
    readable: Scope,
    memberships: Scope,
}

impl Rights {
    pub fn is_member(&self, project: &str) -> bool {
        self.memberships.includes(project)
    }

    /// In the default project, which is everyone's, a user reads and manages only their own jobs.
    pub fn allow(&self, access: Access, project: &str, submitter: &str) -> bool {
        let is_open = project != DEFAULT_PROJECT || submitter == self.user.name;
        administers(&self.user)
            || match access {
                Access::List => self.readable.includes(project),
                Access::Read => is_open && self.readable.includes(project),
                Access::Manage => is_open && self.is_member(project),
            }
    }

    /// Whose names the user may be told.
    pub fn audience(&self) -> Audience<'_> {
        self.readable.audience()
    }

    pub fn refusal(&self, job: &str) -> StoreError {
        StoreError::Forbidden(format!(
            "{job} is not among {}'s jobs: it is another user's, or in another's project; ask its owner or an administrator",
            self.user.name
        ))
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn new_token() -> Result<String, StoreError> {
    let random = ring::rand::generate::<[u8; 24]>(&ring::rand::SystemRandom::new());
    random
        .map(|bytes| hex(&bytes.expose()))
        .map_err(|_| StoreError::Unavailable("the system gives no random numbers".into()))
}

pub(crate) fn hash(token: &str) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, token.as_bytes()).as_ref())
}

pub(crate) fn administers(user: &User) -> bool {
    user.extra.contains_key(ADMINISTRATOR)
}

/// Makes an administrator of a user who is in `group`.
pub fn promoted_by(group: &str, mut user: User) -> User {
    if user.groups.iter().any(|own| own == group) {
        user.extra.insert(ADMINISTRATOR.into(), Vec::new());
    }
    user
}

fn members(project_spec: &Value) -> Vec<Member> {
    from_value::<ProjectSpecV2>(project_spec, "spec")
        .ok()
        .and_then(|spec| spec.members)
        .unwrap_or_default()
}

async fn list(store: &dyn StoreV2, kind: KindV2) -> Result<Vec<Object>, Denied> {
    let listed = store.list(kind).await;
    listed.map_err(|fault| Denied::Unavailable(fault.to_string()))
}

/// The projects beneath the tenants that have the user among their viewers.
async fn viewed_by(user: &User, store: &dyn StoreV2) -> Result<Vec<String>, Denied> {
    let tenants = list(store, KindV2::Tenant).await?;
    let mut viewers = viewers_by_project(tenants.iter().map(|one| (&one.name, &one.spec)));
    viewers.retain(|_, viewers| user.is_among(viewers));
    Ok(viewers.into_keys().collect())
}

fn unavailable(error: sqlx::Error) -> Denied {
    Denied::Unavailable(unreadable(error).to_string())
}

impl Machine {
    /// Returns the token, and when it expires.
    pub async fn issue_token(
        &self,
        user: &str,
        groups: &[String],
        administrator: bool,
        lasts: Span,
    ) -> Result<(String, Time), StoreError> {
        let (token, expires) = (new_token()?, now() + lasts);
        let query = sqlx::query(
            "INSERT INTO tokens (hash, user, groups, administrator, expires) VALUES ($1, $2, $3, $4, $5)",
        );
        query
            .bind(hash(&token))
            .bind(user)
            .bind(json(&groups))
            .bind(administrator)
            .bind(expires.0)
            .execute(&self.database.0)
            .await
            .map_err(unstored)?;
        Ok((token, expires))
    }

    /// Returns how many tokens the user had.
    pub(crate) async fn revoke_tokens(&self, user: &str) -> Result<u64, StoreError> {
        Ok(sqlx::query("DELETE FROM tokens WHERE user = $1")
            .bind(user)
            .execute(&self.database.0)
            .await
            .map_err(unstored)?
            .rows_affected())
    }

    /// The projects in which the user may submit and manage jobs.
    async fn memberships(&self, user: &User) -> Result<Scope, Denied> {
        if administers(user) {
            return Ok(Scope::All);
        }
        let is_member = |project: &Object| {
            let members = members(&project.spec);
            project.name == DEFAULT_PROJECT && members.is_empty() || user.is_among(&members)
        };
        let projects = list(self, KindV2::Project).await?.into_iter();
        Ok(Scope::Projects(
            projects.filter(is_member).map(|one| one.name).collect(),
        ))
    }

    async fn scope(&self, user: &User) -> Result<Scope, Denied> {
        let mut scope = self.memberships(user).await?;
        if let Scope::Projects(projects) = &mut scope {
            projects.extend(viewed_by(user, self).await?);
        }
        Ok(scope)
    }

    pub(crate) async fn rights(&self, user: &User) -> Result<Rights, StoreError> {
        let scopes = async { Ok((self.scope(user).await?, self.memberships(user).await?)) };
        let unavailable = |denied: Denied| StoreError::Unavailable(denied.to_string());
        let (readable, memberships) = scopes.await.map_err(unavailable)?;
        Ok(Rights {
            user: user.clone(),
            readable,
            memberships,
        })
    }

    /// Whether the user has this access to the last job to have had an id.
    pub(crate) async fn may(
        &self,
        user: &User,
        access: Access,
        id: &WorkloadId,
    ) -> Result<bool, StoreError> {
        let row = self.database.job(id).await.map_err(unreadable)?;
        let submitter = row.as_ref().map_or(&user.name, |row| &row.job.submitter);
        let project = id.parts().unwrap_or_default().0;
        Ok(self.rights(user).await?.allow(access, project, submitter))
    }
}

impl Identity for Machine {
    fn workload<'a>(
        &'a self,
        token: &'a str,
        _: Purpose,
    ) -> BoxFuture<'a, Result<WorkloadId, Denied>> {
        Box::pin(async move {
            let query = sqlx::query_scalar::<_, String>(
                "SELECT id FROM jobs WHERE token_hash = $1 AND ending IS NULL",
            )
            .bind(hash(token));
            let id = query
                .fetch_optional(&self.database.0)
                .await
                .map_err(unavailable)?;
            id.map(|id| id.as_str().into()).ok_or_else(|| {
                Denied::Unknown(
                    "this is no running job's token; send the one in $CEDE_TOKEN_FILE".into(),
                )
            })
        })
    }

    fn user<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<User, Denied>> {
        Box::pin(async move {
            let query = sqlx::query("SELECT * FROM tokens WHERE hash = $1 AND expires > $2")
                .bind(hash(token))
                .bind(now().0);
            let row = query
                .fetch_optional(&self.database.0)
                .await
                .map_err(unavailable)?;
            let row = row.ok_or_else(|| {
                Denied::Unknown(
                    "this token is unknown or has expired; get one with `cede token`".into(),
                )
            })?;
            let read = || {
                let mut extra = BTreeMap::new();
                if row.try_get::<bool, _>("administrator")? {
                    extra.insert(ADMINISTRATOR.into(), Vec::new());
                }
                Ok(User {
                    name: row.try_get("user")?,
                    uid: None,
                    groups: parsed(&row, "groups")?,
                    extra,
                })
            };
            read().map_err(unavailable)
        })
    }

    fn readable<'a>(
        &'a self,
        user: &'a User,
        _: BTreeSet<String>,
    ) -> BoxFuture<'a, Result<Scope, Denied>> {
        Box::pin(self.scope(user))
    }

    fn allows<'a>(
        &'a self,
        user: &'a User,
        right: &'a Right,
    ) -> BoxFuture<'a, Result<bool, Denied>> {
        Box::pin(async move {
            match right {
                Right::Suspend(id) => {
                    let may = self.may(user, Access::Manage, id).await;
                    may.map_err(|fault| Denied::Unavailable(fault.to_string()))
                }
                Right::Administer | Right::ReadMetrics | Right::Change { .. } => {
                    Ok(administers(user))
                }
            }
        })
    }
}

/// A data directory's tokens, for a server whose Projects are kept elsewhere and that runs no jobs.
pub struct TokensOnly {
    machine: Machine,
    projects: Arc<dyn StoreV2>,
}

impl TokensOnly {
    pub fn new(machine: Machine, projects: Arc<dyn StoreV2>) -> Self {
        Self { machine, projects }
    }
}

impl Identity for TokensOnly {
    fn workload<'a>(&'a self, _: &'a str, _: Purpose) -> BoxFuture<'a, Result<WorkloadId, Denied>> {
        Box::pin(async {
            Err(Denied::Unknown(
                "this server runs no workloads, so it takes no reports".into(),
            ))
        })
    }

    fn user<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<User, Denied>> {
        self.machine.user(token)
    }

    fn readable<'a>(
        &'a self,
        user: &'a User,
        _: BTreeSet<String>,
    ) -> BoxFuture<'a, Result<Scope, Denied>> {
        Box::pin(async move {
            if administers(user) {
                return Ok(Scope::All);
            }
            let mut projects = list(&*self.projects, KindV2::Project).await?;
            projects.retain(|project| user.is_among(&members(&project.spec)));
            let viewed = viewed_by(user, &*self.projects).await?;
            let own = projects.into_iter().map(|project| project.name);
            Ok(Scope::Projects(own.chain(viewed).collect()))
        })
    }

    fn allows<'a>(&'a self, user: &'a User, _: &'a Right) -> BoxFuture<'a, Result<bool, Denied>> {
        Box::pin(async move { Ok(administers(user)) })
    }
}
