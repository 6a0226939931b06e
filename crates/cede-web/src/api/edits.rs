//! Writing projects, tenants, reservations and settings.

use std::marker::PhantomData;
use std::time::Duration;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::Method;
use axum::http::request::Parts;
use axum::response::NoContent;
use cede_api::{API_VERSION, AnyReservationSpec, FieldError};
use cede_engine::{Audience, Engine, WorkloadId};
use cede_runtime::{CheckedV2, KindV2, Object, StoreError, Verb, sign_overrides};
use serde_json::{Value, json};

use super::objects::{Whole, Written, missing, with_status};
use crate::App;
use crate::caller::Reader;
use crate::input::{Body, Example, Params, Segments};
use crate::openapi::{Created, Describe};
use crate::problem::Problem;
use crate::wire::{DeleteQuery, OverrideRequest, WithdrawalQuery};

/// How long an answer waits for the engine to show a write, so that the next read agrees with it.
pub const ENGINE_LAG: Duration = Duration::from_secs(3);
/// How often a change that names no version is tried against newer ones.
const ATTEMPTS: usize = 5;

impl Example for OverrideRequest {
    const EXAMPLE: &str =
        r#"{"workload": "speech/job/hotfix", "risk": "The launch run may start an hour late"}"#;
}

/// Runs a write to its end even if its caller hangs up, so that none is stored without its audit
/// entry.
pub async fn to_the_end<T: Send + 'static>(
    write: impl Future<Output = Result<T, Problem>> + Send + 'static,
) -> Result<T, Problem> {
    tokio::spawn(write)
        .await
        .map_err(|_| Problem::unavailable("the change was cut short; check whether it was made"))?
}

/// A user who may make the change that the method and the path ask for. It is checked before the
/// body is read.
pub struct Editor<S> {
    reader: Reader,
    /// Empty for a creation, until the body names the object.
    name: String,
    kind: PhantomData<S>,
}

impl<S> Describe for Editor<S> {}

impl<S: Written> FromRequestParts<App> for Editor<S> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Problem> {
        let reader = Reader::from_request_parts(parts, app).await?;
        let Segments::<Vec<String>>(mut names) = Segments::from_request_parts(parts, app).await?;
        let (verb, name) = match names.pop() {
            None => (Verb::Create, String::new()),
            Some(name) if parts.method == Method::DELETE => (Verb::Delete, name),
            Some(name) => (Verb::Update, name),
        };
        reader.must_change(verb, S::KIND, &name).await?;
        Ok(Self {
            reader,
            name,
            kind: PhantomData,
        })
    }
}

impl<S: Written> Editor<S> {
    /// The version and the spec of a body that is about this object.
    fn open(&self, body: Whole<S>) -> Result<(Option<String>, Value), FieldError> {
        let named = Some(&body.metadata.name).filter(|name| !name.is_empty());
        let fields = [
            ("apiVersion", body.api_version.as_ref(), API_VERSION),
            ("kind", body.kind.as_ref(), S::KIND.name()),
            ("metadata.name", named, &self.name),
        ];
        match fields
            .into_iter()
            .find(|(_, written, wanted)| written.is_some_and(|written| written != wanted))
        {
            Some((field, _, wanted)) => Err(FieldError::new(
                field,
                format!("write {wanted}, or leave it out"),
            )),
            None => Ok((
                body.metadata.resource_version,
                body.spec.map_or_else(|| json!({}), |spec| spec.0),
            )),
        }
    }

    async fn current(&self, version: Option<&str>) -> Result<Object, Problem> {
        let object = self
            .reader
            .app
            .store
            .get(S::KIND, &self.name)
            .await?
            .ok_or_else(|| missing(S::KIND, &self.name))?;
        if version.is_some_and(|version| version != object.version) {
            return Err(self.conflict());
        }
        Ok(object)
    }

    fn conflict(&self) -> Problem {
        let why = format!(
            "{} {} has changed since it was read; read it again and redo the change",
            S::KIND,
            self.name
        );
        StoreError::Conflict(why).into()
    }

    /// Checks, stores and records `spec`. `None` if `before` is no longer current.
    async fn write(
        &self,
        before: Option<&Object>,
        mut spec: Value,
    ) -> Result<Option<Object>, Problem> {
        let (Reader { app, user }, name) = (&self.reader, &self.name);
        let earlier = before.map(|object| &object.spec);
        sign_overrides(earlier, &mut spec, &user.name);
        let checked = CheckedV2::new(S::KIND, name, &spec, app.runtime.now())?;
        app.runtime
            .admit_v2(&*app.store, S::KIND, name, earlier, &spec)
            .await?;
        let stored = match before {
            None => match app.store.create(S::KIND, name, spec).await {
                Err(taken @ StoreError::Conflict(_)) => {
                    return Err(Problem::from(taken).at_field("metadata.name"));
                }
                stored => stored?,
            },
            Some(before) => match app
                .store
                .replace(
                    S::KIND,
                    Object {
                        spec,
                        ..before.clone()
                    },
                )
                .await
            {
                Err(StoreError::Conflict(_)) => return Ok(None),
                stored => stored?,
            },
        };
        app.runtime
            .record_change_v2(&user.name, S::KIND, name, earlier, Some(&stored.spec));
        let shown = app
            .runtime
            .wait_until(ENGINE_LAG, |engine, now| checked.is_in(engine, now));
        tokio::join!(shown, app.runtime.flush_history());
        Ok(Some(stored))
    }

    async fn edit(
        self,
        version: Option<String>,
        change: impl Fn(&mut Value) + Send + Sync + 'static,
    ) -> Result<Json<Whole<S>>, Problem> {
        to_the_end(async move {
            let _turn = self.reader.app.writing.lock().await;
            for _ in 0..ATTEMPTS {
                let before = self.current(version.as_deref()).await?;
                let mut spec = before.spec.clone();
                change(&mut spec);
                if let Some(stored) = self.write(Some(&before), spec).await? {
                    return Ok(Json(with_status(&self.reader.app, stored).await));
                }
            }
            Err(self.conflict())
        })
        .await
    }
}

pub async fn create<S: Written>(
    editor: Editor<S>,
    Body(body): Body<Whole<S>>,
) -> Result<Created<Whole<S>>, Problem> {
    let editor = Editor {
        name: body.metadata.name.clone(),
        ..editor
    };
    if editor.name.is_empty() {
        return Err(FieldError::new("metadata.name", "give it a name").into());
    }
    let (_, spec) = editor.open(body)?;
    to_the_end(async move {
        let _turn = editor.reader.app.writing.lock().await;
        let stored = editor
            .write(None, spec)
            .await?
            .ok_or_else(|| editor.conflict())?;
        Ok(Created(with_status(&editor.reader.app, stored).await))
    })
    .await
}

pub async fn replace<S: Written>(
    editor: Editor<S>,
    Body(body): Body<Whole<S>>,
) -> Result<Json<Whole<S>>, Problem> {
    let (version, new) = editor.open(body)?;
    let fix = "give the version that was read, or use PATCH";
    let version = version.ok_or_else(|| FieldError::new("metadata.resourceVersion", fix))?;
    editor
        .edit(Some(version), move |spec| spec.clone_from(&new))
        .await
}

pub async fn patch<S: Written>(
    editor: Editor<S>,
    Body(body): Body<Whole<S>>,
) -> Result<Json<Whole<S>>, Problem> {
    let (version, patch) = editor.open(body)?;
    editor
        .edit(version, move |spec| json_patch::merge(spec, &patch))
        .await
}

pub async fn add_override(
    editor: Editor<AnyReservationSpec>,
    Body(request): Body<OverrideRequest>,
) -> Result<Json<Whole<AnyReservationSpec>>, Problem> {
    editor.current(None).await?;
    must_have_project(&editor.reader.app, &request.workload).await?;
    editor.edit(None, move |spec| request.add_to(spec)).await
}

/// An override may come before its workload, but one in no project could never hold.
async fn must_have_project(app: &App, workload: &WorkloadId) -> Result<(), Problem> {
    // The check of the spec refuses an id of another form.
    let Some((project, ..)) = workload.parts().filter(|(project, ..)| !project.is_empty()) else {
        return Ok(());
    };
    let is_known = |engine: &Engine, now| {
        engine.project(project).is_some() || engine.view_v2(workload, now).is_some()
    };
    // A replica that is not scheduling cannot tell.
    if app.runtime.read(is_known).await.unwrap_or(true) {
        return Ok(());
    }
    let stored = app.store.list(KindV2::Project).await?;
    if stored.iter().any(|one| one.name == project) {
        return Ok(());
    }
    let fix =
        format!("there is no project {project}; write project/kind/name, like vision/job/train");
    Err(FieldError::new("workload", fix).into())
}

/// It changes the reservation, so it takes the right to update that and not to delete it.
pub async fn withdraw_override(
    reader: Reader,
    Segments(name): Segments<String>,
    Params(query): Params<WithdrawalQuery>,
) -> Result<Json<Whole<AnyReservationSpec>>, Problem> {
    reader
        .must_change(Verb::Update, KindV2::Reservation, &name)
        .await?;
    let fix = "workload: name the one to withdraw, like ?workload=speech/job/hotfix";
    let workload = query.workload.ok_or_else(|| Problem::malformed(fix))?;
    let editor = Editor::<AnyReservationSpec> {
        reader,
        name,
        kind: PhantomData,
    };
    if !OverrideRequest::withdraw(&workload, &mut editor.current(None).await?.spec) {
        let why = format!("reservation {} has no override for {workload}", editor.name);
        return Err(Problem::not_found(why));
    }
    let withdraw = move |spec: &mut Value| _ = OverrideRequest::withdraw(&workload, spec);
    editor.edit(None, withdraw).await
}

pub async fn delete<S: Written>(
    editor: Editor<S>,
    Params(query): Params<DeleteQuery>,
) -> Result<NoContent, Problem> {
    to_the_end(async move {
        let (Reader { app, user }, name) = (&editor.reader, &editor.name);
        let _turn = app.writing.lock().await;
        let before = editor.current(query.resource_version.as_deref()).await?;
        app.store
            .delete(S::KIND, name, Some(&before.version))
            .await?;
        app.runtime
            .record_change_v2(&user.name, S::KIND, name, Some(&before.spec), None);
        let gone = app.runtime.wait_until(ENGINE_LAG, |engine, now| {
            !S::statuses_to(Audience::Administrators, engine, now).contains_key(name)
        });
        tokio::join!(gone, app.runtime.flush_history());
        Ok(NoContent)
    })
    .await
}
