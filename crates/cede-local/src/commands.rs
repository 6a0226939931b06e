//! The routes that only the Unix socket serves: those that start and end processes, and issue
//! tokens.

use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Extension, Json, Router};
use cede_api::{ProjectSpecV2, from_value};
use cede_engine::{Span, Time, WorkloadId, listed};
use cede_runtime::{Denied, Handle, Identity, KindV2, StoreError, StoreV2, User};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::database::{JobRow, json};
use crate::identity::{Access, administers, hash, new_token};
use crate::job::{Job, JobStatus, Submission};
use crate::machine::{News, now, unstored};
use crate::{Caller, FreezeNote, FrozenJob, LOCAL_API, Machine};

const LARGEST_SUBMISSION: usize = 4 << 20;
const LARGEST_LOG_CHUNK: u64 = 1 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenRequest {
    /// `None` is the caller, with the caller's own groups and rights.
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub administrator: bool,
    pub lasts: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: String,
    pub user: String,
    pub expires: Time,
}

pub(crate) struct Refused(StoreError);

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        Self(error)
    }
}

fn denied(denied: Denied) -> StoreError {
    StoreError::Unavailable(denied.to_string())
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let (status, error) = match self.0 {
            StoreError::NotFound(_) => (StatusCode::NOT_FOUND, "NotFound"),
            StoreError::Conflict(_) => (StatusCode::CONFLICT, "Conflict"),
            StoreError::Invalid(_) => (StatusCode::UNPROCESSABLE_ENTITY, "Invalid"),
            StoreError::Forbidden(_) => (StatusCode::FORBIDDEN, "Forbidden"),
            StoreError::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "Unavailable"),
        };
        (
            status,
            Json(json!({"error": error, "message": self.0.to_string()})),
        )
            .into_response()
    }
}

/// Each request must carry its [`Caller`] and its [`User`] as extensions.
pub fn routes(machine: Machine, runtime: Handle) -> Router {
    let routes = Router::new()
        .route("/jobs", post(submit))
        .route("/jobs/{project}/{name}", get(status).delete(cancel))
        .route("/jobs/{project}/{name}/log", get(log))
        .route("/frozen", get(frozen))
        .route("/freeze-notes", get(freeze_notes))
        .route("/named/{name}", get(named))
        .route("/classes/{name}", put(set_class).delete(set_class))
        .merge(crate::cards::desk::routes())
        .route("/tokens", post(issue_token))
        .route("/tokens/{user}", delete(revoke_tokens));
    Router::new()
        .nest(LOCAL_API, routes)
        .layer(Extension(runtime))
        .layer(DefaultBodyLimit::max(LARGEST_SUBMISSION))
        .with_state(machine)
}

impl Machine {
    /// Returns once the job is on the disk.
    pub async fn submit(
        &self,
        submission: Submission,
        caller: Caller,
        user: &User,
    ) -> Result<JobStatus, StoreError> {
        let (server, project, submitted) = (rustix::process::geteuid(), &submission.project, now());
        if !server.is_root() && caller.uid != server.as_raw() {
            return Err(StoreError::Forbidden("this server is not root, so it runs only its own user's commands; start one of your own, or run it as root".into()));
        }
        let declared = submission.check(submitted).map_err(StoreError::Invalid)?;
        let Some(object) = self.get(KindV2::Project, project).await? else {
            let known: Vec<_> = self
                .list(KindV2::Project)
                .await?
                .into_iter()
                .map(|object| object.name)
                .collect();
            return Err(StoreError::NotFound(format!(
                "there is no project {project}; use {}, or create it with `cede apply`",
                listed(&known)
            )));
        };
        if !self
            .memberships(user)
            .await
            .map_err(denied)?
            .includes(project)
        {
            return Err(StoreError::Forbidden(format!(
                "{} is not a member of project {project}; ask an administrator",
                user.name
            )));
        }
        let rules = from_value::<ProjectSpecV2>(&object.spec, "spec")
            .and_then(|spec| spec.to_project(project));
        let missing: Vec<_> = rules
            .iter()
            .flat_map(|rules| rules.submission.missing(&declared))
            .map(|one| {
                format!(
                    "--{}",
                    one.key()
                        .rsplit('/')
                        .next()
                        .unwrap_or_default()
                        .replace("-class", "")
                )
            })
            .collect();
        if !missing.is_empty() {
            return Err(StoreError::Invalid(format!(
                "project {project} requires every job to give {}",
                listed(&missing)
            )));
        }
        let (id, job) = (
            submission.id(),
            Job {
                submission,
                caller,
                submitter: user.name.clone(),
                token: new_token()?,
                lost_freeze: None,
            },
        );
        let query = sqlx::query(
            "INSERT INTO jobs (id, submitted, job, token_hash) VALUES ($1, $2, $3, $4)",
        );
        let number = match query
            .bind(id.as_str())
            .bind(submitted.0)
            .bind(json(&job))
            .bind(hash(&job.token))
            .execute(&self.database.0)
            .await
        {
            Ok(done) => done.last_insert_rowid(),
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                return Err(StoreError::Conflict(format!(
                    "{id} is waiting or running already; give another --name, or cancel it"
                )));
            }
            Err(error) => return Err(unstored(error)),
        };
        let row = JobRow {
            number,
            submitted,
            job,
            standing: Default::default(),
            cards: Vec::new(),
            suspended: false,
            cancelled: false,
            ending: None,
        };
        let status = row.status();
        self.tell(News::Submitted(row.into()));
        Ok(status)
    }

    pub async fn cancel(&self, id: &WorkloadId) -> Result<(), StoreError> {
        let query = sqlx::query("UPDATE jobs SET cancelled = 1 WHERE id = $1 AND ending IS NULL")
            .bind(id.as_str());
        query.execute(&self.database.0).await.map_err(unstored)?;
        self.tell(News::Cancelled(id.clone()));
        Ok(())
    }

    /// Returns the job's status as soon as it has ended, or else after `wait`.
    pub async fn status(&self, id: &WorkloadId, wait: Duration) -> Result<JobStatus, StoreError> {
        let (mut endings, deadline) =
            (self.endings.subscribe(), tokio::time::Instant::now() + wait);
        loop {
            let row = self.database.job(id).await.map_err(unstored)?;
            let status = row
                .ok_or_else(|| {
                    StoreError::NotFound(format!(
                        "there has been no job {id}; `cede queue` lists them"
                    ))
                })?
                .status();
            if status.ending.is_some()
                || tokio::time::timeout_at(deadline, endings.changed())
                    .await
                    .is_err()
            {
                return Ok(status);
            }
        }
    }

    async fn own_job(
        &self,
        user: &User,
        (project, name): (String, String),
        access: Access,
    ) -> Result<WorkloadId, StoreError> {
        let id = WorkloadId::new(&project, "job", &name);
        if !self.may(user, access, &id).await.map_err(denied)? {
            return Err(StoreError::Forbidden(format!(
                "{id} is not among {}'s jobs or projects; ask an administrator",
                user.name
            )));
        }
        Ok(id)
    }
}

type Named = Path<(String, String)>;
pub(crate) type Answer<T> = Result<Json<T>, Refused>;

/// Runs `write` to its end even if the caller hangs up, so that nothing is stored without the
/// driver
/// hearing of it.
pub(crate) async fn uninterrupted<T: Send + 'static>(
    write: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Answer<T> {
    Ok(Json(tokio::spawn(write).await.map_err(|error| {
        StoreError::Unavailable(error.to_string())
    })??))
}

async fn submit(
    State(machine): State<Machine>,
    Extension(caller): Extension<Caller>,
    Extension(user): Extension<User>,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    uninterrupted(async move { machine.submit(submission, caller, &user).await }).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    /// How long to wait for the job to end, in milliseconds.
    wait: u64,
    offset: u64,
}

async fn status(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(name): Named,
    Query(options): Query<Options>,
) -> Answer<JobStatus> {
    let id = machine.own_job(&user, name, Access::Read).await?;
    Ok(Json(
        machine
            .status(&id, Duration::from_millis(options.wait).min(LONGEST_WAIT))
            .await?,
    ))
}

async fn cancel(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(name): Named,
) -> Answer<JobStatus> {
    let id = machine.own_job(&user, name, Access::Manage).await?;
    uninterrupted(async move {
        let before = machine.status(&id, Duration::ZERO).await?;
        machine.cancel(&id).await.map(|()| before)
    })
    .await
}

async fn log(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(name): Named,
    Query(options): Query<Options>,
) -> Result<Vec<u8>, Refused> {
    let status = machine
        .status(
            &machine.own_job(&user, name, Access::Read).await?,
            Duration::ZERO,
        )
        .await?;
    let mut bytes = Vec::new();
    // A job that has not started has no log yet.
    if let Ok(mut file) = std::fs::File::open(machine.log_path(status.number)) {
        let read = file
            .seek(SeekFrom::Start(options.offset))
            .and_then(|_| file.take(LARGEST_LOG_CHUNK).read_to_end(&mut bytes));
        read.map_err(|error| StoreError::Unavailable(format!("cannot read its log: {error}")))?;
    }
    Ok(bytes)
}

/// The ids of the caller's jobs, ended ones too, that have this name.
async fn named(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(name): Path<String>,
) -> Answer<Vec<WorkloadId>> {
    let query = sqlx::query_scalar::<_, String>(
        "SELECT DISTINCT id FROM jobs WHERE substr(id, instr(id, '/job/') + 5) = $1",
    )
    .bind(name);
    let scope = machine
        .readable(&user, Default::default())
        .await
        .map_err(denied)?;
    let ids = query
        .fetch_all(&machine.database.0)
        .await
        .map_err(unstored)?
        .into_iter()
        .map(|id| WorkloadId::from(id.as_str()));
    Ok(Json(
        ids.filter(|id| {
            id.parts()
                .is_some_and(|(project, ..)| scope.includes(project))
        })
        .collect(),
    ))
}

async fn frozen(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
) -> Answer<Vec<FrozenJob>> {
    let jobs = machine.frozen.borrow().clone();
    only_readable(&machine, &user, jobs, |job| &job.workload).await
}

async fn freeze_notes(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
) -> Answer<Vec<FreezeNote>> {
    let notes = machine.freeze_notes.borrow().clone();
    only_readable(&machine, &user, notes, |note| &note.workload).await
}

/// Those that are about the jobs of the projects that the caller may read.
async fn only_readable<T>(
    machine: &Machine,
    user: &User,
    mut all: Vec<T>,
    about: fn(&T) -> &WorkloadId,
) -> Answer<Vec<T>> {
    let scope = machine
        .readable(user, Default::default())
        .await
        .map_err(denied)?;
    all.retain(|one| {
        let parts = about(one).parts();
        parts.is_some_and(|(project, ..)| scope.includes(project))
    });
    Ok(Json(all))
}

pub(crate) fn must_administer(user: &User, what: &str) -> Result<(), StoreError> {
    if !administers(user) {
        return Err(StoreError::Forbidden(format!(
            "only root or the server's user may {what}"
        )));
    }
    Ok(())
}

async fn set_class(
    State(machine): State<Machine>,
    Extension(runtime): Extension<Handle>,
    Extension(user): Extension<User>,
    Path(name): Path<String>,
    manifest: Option<Json<Value>>,
) -> Answer<&'static str> {
    must_administer(&user, "change priority classes")?;
    uninterrupted(async move {
        machine
            .set_class(&runtime, &user.name, &name, manifest.map(|body| body.0))
            .await
    })
    .await
}

async fn issue_token(
    State(machine): State<Machine>,
    Extension(caller): Extension<User>,
    Json(request): Json<TokenRequest>,
) -> Answer<IssuedToken> {
    let TokenRequest {
        user,
        groups,
        administrator,
        lasts,
    } = request;
    if user.is_some() || administrator || !groups.is_empty() {
        must_administer(
            &caller,
            "issue a token for another user, or with other rights",
        )?;
    }
    let (user, groups, administrator) = match user {
        Some(user) => (user, groups, administrator),
        None => (
            caller.name.clone(),
            caller.groups.clone(),
            administers(&caller),
        ),
    };
    let (token, expires) = machine
        .issue_token(&user, &groups, administrator, lasts)
        .await?;
    Ok(Json(IssuedToken {
        token,
        user,
        expires,
    }))
}

async fn revoke_tokens(
    State(machine): State<Machine>,
    Extension(caller): Extension<User>,
    Path(user): Path<String>,
) -> Answer<u64> {
    if user != caller.name {
        must_administer(&caller, "revoke another user's tokens")?;
    }
    Ok(Json(machine.revoke_tokens(&user).await?))
}
