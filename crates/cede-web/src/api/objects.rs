//! Reading projects, tenants, reservations and settings.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use cede_api::{API_VERSION, AnyReservationSpec, ProjectSpecV2, SettingsSpecV2, TenantSpec};
use cede_engine::{
    AccountKind, AccountView, Audience, Engine, OTHER, ReservationView, Time, WorkloadId,
};
use cede_runtime::{CheckedV2, KindV2, Object, Scope};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::edits::ENGINE_LAG;
use crate::App;
use crate::caller::Reader;
use crate::input::{Example, Params, Segments};
use crate::problem::Problem;
use crate::sight::Sight;
use crate::wire::{Metadata, Page, PageQuery, Resource};

/// The spec of a kind that administrators write.
pub trait Written: JsonSchema + Send + Sync + 'static {
    const KIND: KindV2;
    const EXAMPLE: &str;
    type Status: Serialize + DeserializeOwned + JsonSchema + Send + Sync;

    /// The status of each object of which the audience sees at least the totals, by name.
    fn statuses_to(_: Audience, _: &Engine, _: Time) -> BTreeMap<String, Self::Status> {
        BTreeMap::new()
    }

    /// What is left of a status for those who do not see the object's spec, if anything.
    fn totals(_: Self::Status) -> Option<Self::Status> {
        None
    }

    /// Takes out of a spec the names that the audience may not know.
    fn hide_in_spec(_: Audience, _: &mut Value) {}
}

pub type Whole<S> = Resource<S, <S as Written>::Status>;

impl<S: Written, T> Example for Resource<S, T> {
    const EXAMPLE: &str = S::EXAMPLE;
}

impl Written for ProjectSpecV2 {
    const KIND: KindV2 = KindV2::Project;
    const EXAMPLE: &str = r#"{"metadata": {"name": "vision"}, "spec": {"quota": {"gpus": 8}}}"#;
    type Status = AccountView;

    fn statuses_to(
        audience: Audience,
        engine: &Engine,
        now: Time,
    ) -> BTreeMap<String, AccountView> {
        let views = audience.projects(engine.accounts(AccountKind::Project, now));
        views
            .into_iter()
            .map(|view| (view.name.clone(), view))
            .collect()
    }

    fn totals(status: AccountView) -> Option<AccountView> {
        Some(status)
    }
}

impl Written for TenantSpec {
    const KIND: KindV2 = KindV2::Tenant;
    const EXAMPLE: &str = r#"{"metadata": {"name": "research"}, "spec": {"projects": ["vision", "speech"], "quota": {"gpus": 32}}}"#;
    type Status = AccountView;

    fn statuses_to(_: Audience, engine: &Engine, now: Time) -> BTreeMap<String, AccountView> {
        let views = engine.accounts(AccountKind::Tenant, now).into_iter();
        views.map(|view| (view.name.clone(), view)).collect()
    }

    fn totals(mut status: AccountView) -> Option<AccountView> {
        status.rounded.warnings.clear();
        Some(status)
    }
}

impl Written for AnyReservationSpec {
    const KIND: KindV2 = KindV2::Reservation;
    const EXAMPLE: &str = r#"{"metadata": {"name": "launch"}, "spec": {"project": "vision", "gpus": 8, "start": "2027-01-10T20:00:00Z"}}"#;
    type Status = ReservationView;

    fn statuses_to(
        audience: Audience,
        engine: &Engine,
        now: Time,
    ) -> BTreeMap<String, ReservationView> {
        engine
            .reservations_to(audience, now)
            .into_iter()
            .map(|view| (view.name.clone(), view))
            .collect()
    }

    /// Maintenance bears on every project.
    fn totals(status: ReservationView) -> Option<ReservationView> {
        status.is_maintenance().then_some(status)
    }

    /// The risk of letting another project's workload in is likely to speak of it.
    fn hide_in_spec(audience: Audience, spec: &mut Value) {
        let overrides = spec.get_mut("overrides").and_then(Value::as_array_mut);
        for one in overrides.into_iter().flatten() {
            if !audience.sees_workload(&one["workload"].as_str().unwrap_or_default().into()) {
                (one["workload"], one["risk"]) = (json!(WorkloadId::hidden()), json!(OTHER));
            }
        }
    }
}

impl Written for SettingsSpecV2 {
    const KIND: KindV2 = KindV2::Settings;
    const EXAMPLE: &str = r#"{"metadata": {"name": "cede"}, "spec": {"holdAfter": "30m"}}"#;
    type Status = ();
}

fn resource<S: Written>(
    name: String,
    object: Option<Object>,
    status: Option<S::Status>,
) -> Whole<S> {
    let (resource_version, spec) = object
        .map(|object| (object.version, object.spec.into()))
        .unzip();
    let metadata = Metadata {
        name,
        resource_version,
    };
    Resource {
        api_version: Some(API_VERSION.into()),
        kind: Some(S::KIND.name().into()),
        metadata,
        spec,
        status,
    }
}

/// Empty while the loop is not scheduling. The specs are worth showing even then.
async fn statuses<S: Written>(app: &App, scope: &Scope) -> BTreeMap<String, S::Status> {
    let read = |engine: &Engine, now| S::statuses_to(scope.audience(), engine, now);
    app.runtime.read(read).await.unwrap_or_default()
}

/// For one who has just written it.
pub async fn with_status<S: Written>(app: &App, object: Object) -> Whole<S> {
    with_status_in::<S>(app, object, &Scope::All).await
}

async fn with_status_in<S: Written>(app: &App, object: Object, scope: &Scope) -> Whole<S> {
    let status = statuses::<S>(app, scope).await.remove(&object.name);
    resource(object.name.clone(), Some(object), status)
}

pub fn missing(kind: KindV2, name: &str) -> Problem {
    Problem::not_found(format!("there is no {kind} named {name}"))
}

/// Among every project that exists or that one of `objects` names.
async fn scope(reader: &Reader, kind: KindV2, objects: &[Object]) -> Result<Scope, Problem> {
    let mut projects: BTreeSet<String> = statuses::<ProjectSpecV2>(&reader.app, &Scope::All)
        .await
        .into_keys()
        .collect();
    projects.extend(
        objects
            .iter()
            .filter_map(|object| kind.project_of(&object.name, &object.spec))
            .map(str::to_owned),
    );
    reader.member_scope(projects).await
}

/// Those of `objects` whose specs the reader may see, and the projects that the reader may read.
async fn shown<S: Written>(
    reader: &Reader,
    mut objects: Vec<Object>,
) -> Result<(Vec<Object>, Scope), Problem> {
    let kind = S::KIND;
    let scope = scope(reader, kind, &objects).await?;
    match (kind, &scope) {
        (KindV2::Settings, _) | (_, Scope::All) => {}
        (KindV2::Tenant, _) => {
            let sight = Sight::of(reader).await?;
            objects.retain(|tenant| sight.views(&tenant.name));
        }
        _ => objects.retain(|one| {
            scope.includes(kind.project_of(&one.name, &one.spec).unwrap_or_default())
        }),
    }
    for object in &mut objects {
        S::hide_in_spec(scope.audience(), &mut object.spec);
    }
    Ok((objects, scope))
}

pub async fn list<S: Written>(
    reader: Reader,
    Params(query): Params<PageQuery>,
) -> Result<Json<Page<Whole<S>>>, Problem> {
    let (list, after) = (S::KIND.plural(), query.after.as_deref());
    let page = reader.page(list, query.limit, after, all::<S>(&reader));
    Ok(Json(page.await?))
}

/// Every object of the kind, by name and as the reader may see it.
async fn all<S: Written>(reader: &Reader) -> Result<Vec<Whole<S>>, Problem> {
    let (objects, scope) = shown::<S>(reader, reader.app.store.list(S::KIND).await?).await?;
    let mut statuses = statuses::<S>(&reader.app, &scope).await;
    let mut items = Vec::new();
    for object in objects {
        let status = statuses.remove(&object.name);
        items.push(resource(object.name.clone(), Some(object), status));
    }
    if S::KIND == KindV2::Tenant {
        let sight = Sight::of(reader).await?;
        statuses.retain(|name, _| sight.sees(name));
    }
    let others = statuses
        .into_iter()
        .filter_map(|(name, status)| Some((name, S::totals(status)?)));
    items.extend(others.map(|(name, totals)| resource(name, None, Some(totals))));
    items.sort_by_cached_key(|one| (one.metadata.name == OTHER, one.metadata.name.clone()));
    Ok(items)
}

pub async fn get<S: Written>(
    reader: Reader,
    Segments(name): Segments<String>,
) -> Result<Json<Whole<S>>, Problem> {
    if S::KIND == KindV2::Project {
        reader.must_read(&name).await?;
    }
    let object = reader
        .app
        .store
        .get(S::KIND, &name)
        .await?
        .ok_or_else(|| missing(S::KIND, &name))?;
    // The spec is checked as it is stored, before anything in it is hidden.
    let checked = CheckedV2::new(S::KIND, &name, &object.spec, reader.app.runtime.now());
    let (object, scope) = match S::KIND {
        KindV2::Project => (object, Scope::only(&name)),
        kind => {
            let (mut objects, scope) = shown::<S>(&reader, vec![object]).await?;
            (objects.pop().ok_or_else(|| missing(kind, &name))?, scope)
        }
    };
    // A spec that was just written past this server, as by kubectl, gets the status that is its own.
    let runtime = &reader.app.runtime;
    if let Ok(checked) = checked {
        let has_heard = |engine: &Engine, _| checked.terms_are_in(engine);
        runtime.wait_until(ENGINE_LAG, has_heard).await;
    }
    Ok(Json(with_status_in(&reader.app, object, &scope).await))
}
