//! The routes that only the Unix socket serves: those that start and end processes, and issue
//! tokens.

mod by_id;
mod jobs;
mod logs;
mod tokens;

use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Extension, Json, Router};
use cede_engine::WorkloadId;
use cede_runtime::{Handle, StoreError, User};
use serde_json::{Value, json};

pub use self::jobs::{Accepted, Changed, Resubmission};
pub use self::tokens::{IssuedToken, TokenRequest};
use crate::identity::{Access, administers};
use crate::submitting::Sender;
use crate::{Caller, FreezeNote, FrozenJob, LOCAL_API, Machine};

const LARGEST_SUBMISSION: usize = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The id of the process at the other end of the socket.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CallerProcess(i32);

impl From<i32> for CallerProcess {
    fn from(pid: i32) -> Self {
        Self(pid)
    }
}

impl FromRequestParts<Machine> for Sender {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &Machine) -> Result<Self, Refused> {
        let unknown = || StoreError::Forbidden("the socket names no caller".into());
        Ok(Self {
            caller: parts
                .extensions
                .get::<Caller>()
                .ok_or_else(unknown)?
                .clone(),
            pid: parts
                .extensions
                .get::<CallerProcess>()
                .map(|process| process.0),
        })
    }
}

pub(crate) struct Refused(StoreError);

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        Self(error)
    }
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

/// Each request must carry its [`Caller`] and its [`User`] as extensions. With a [`CallerProcess`]
/// too, a job takes on that process's limits.
pub fn routes(machine: Machine, runtime: Handle) -> Router {
    let routes = Router::new()
        .route("/submissions", post(jobs::submit))
        .route("/resubmissions", post(jobs::resubmit))
        .route("/selection", post(jobs::list))
        .route("/selection/change", post(jobs::change))
        .route("/selection/wait", post(jobs::wait))
        .route("/ended", get(jobs::ended))
        .route("/logs/{number}", get(logs::chunk))
        .route("/logs/{number}/start", get(logs::start))
        .route(
            "/default-project",
            get(jobs::default_project).put(jobs::set_default_project),
        )
        .route("/jobs", post(by_id::submit))
        .route(
            "/jobs/{project}/{name}",
            get(by_id::status).delete(by_id::cancel),
        )
        .route("/jobs/{project}/{name}/log", get(by_id::log))
        .route("/frozen", get(frozen))
        .route("/freeze-notes", get(freeze_notes))
        .route("/named/{name}", get(by_id::named))
        .route("/classes/{name}", put(set_class).delete(set_class))
        .merge(crate::cards::desk::routes())
        .route("/tokens", post(tokens::issue_token))
        .route("/tokens/{user}", delete(tokens::revoke_tokens));
    Router::new()
        .nest(LOCAL_API, routes)
        .layer(Extension(runtime))
        .layer(DefaultBodyLimit::max(LARGEST_SUBMISSION))
        .with_state(machine)
}

pub(crate) type Answer<T> = Result<Json<T>, Refused>;

/// Runs `write` to its end even if the caller hangs up, so that nothing is stored without the
/// driver hearing of it.
pub(crate) async fn uninterrupted<T: Send + 'static>(
    write: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Answer<T> {
    Ok(Json(tokio::spawn(write).await.map_err(|error| {
        StoreError::Unavailable(error.to_string())
    })??))
}

async fn frozen(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
) -> Answer<Vec<FrozenJob>> {
    let jobs = machine.frozen.borrow().clone();
    only_listed(&machine, &user, jobs, |job| &job.workload).await
}

async fn freeze_notes(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
) -> Answer<Vec<FreezeNote>> {
    let rights = machine.rights(&user).await?;
    let mut notes = machine.freeze_notes.borrow().clone();
    for held_up in notes.iter_mut().filter_map(|note| note.held_up.as_mut()) {
        held_up.hide_from(rights.audience());
    }
    only_listed(&machine, &user, notes, |note| &note.workload).await
}

/// Those that are about the jobs of the projects that the caller may read.
async fn only_listed<T>(
    machine: &Machine,
    user: &User,
    mut all: Vec<T>,
    about: fn(&T) -> &WorkloadId,
) -> Answer<Vec<T>> {
    let rights = machine.rights(user).await?;
    all.retain(|one| {
        let parts = about(one).parts();
        parts.is_some_and(|(project, ..)| rights.allow(Access::List, project, ""))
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
