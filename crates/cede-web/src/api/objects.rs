//! Reading projects, tenants, reservations and settings.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use cede_api::{API_VERSION, AnyReservationSpec, ProjectSpecV2, SettingsSpecV2, TenantSpec};
use cede_engine::{AccountKind, AccountView, Engine, ReservationView, Time};
use cede_runtime::{CheckedV2, KindV2, Object, Scope};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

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

    /// Each object's status, by name.
    fn statuses(_: &Engine, _: Time) -> BTreeMap<String, Self::Status> {
        BTreeMap::new()
    }

    /// The part of a status that members of other projects see, if any.
    fn totals(_: Self::Status) -> Option<Self::Status> {
        None
    }
}

pub type Whole<S> = Resource<S, <S as Written>::Status>;

impl<S: Written, T> Example for Resource<S, T> {
    const EXAMPLE: &str = S::EXAMPLE;
}

impl Written for ProjectSpecV2 {
    const KIND: KindV2 = KindV2::Project;
    const EXAMPLE: &str = r#"{"metadata": {"name": "vision"}, "spec": {"quota": {"gpus": 8}}}"#;
    type Status = AccountView;

    fn statuses(engine: &Engine, now: Time) -> BTreeMap<String, AccountView> {
        engine
            .accounts(AccountKind::Project, now)
            .into_iter()
            .map(|view| (view.name.clone(), view))
            .collect()
    }

    /// A member may not see the tenants of other projects.
    fn totals(mut status: AccountView) -> Option<AccountView> {
        status.rounded.warnings.clear();
        status.tenants.clear();
        Some(status)
    }
}

impl Written for TenantSpec {
    const KIND: KindV2 = KindV2::Tenant;
    const EXAMPLE: &str = r#"{"metadata": {"name": "research"}, "spec": {"projects": ["vision", "speech"], "quota": {"gpus": 32}}}"#;
    type Status = AccountView;

    fn statuses(engine: &Engine, now: Time) -> BTreeMap<String, AccountView> {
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

    fn statuses(engine: &Engine, now: Time) -> BTreeMap<String, ReservationView> {
        engine
            .reservations(now)
            .into_iter()
            .map(|view| (view.name.clone(), view))
            .collect()
    }

    /// Maintenance bears on every project. Its message may name other projects' work.
    fn totals(status: ReservationView) -> Option<ReservationView> {
        status.is_maintenance().then_some(ReservationView {
            message: None,
            ..status
        })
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
async fn statuses<S: Written>(app: &App) -> BTreeMap<String, S::Status> {
    app.runtime.read(S::statuses).await.unwrap_or_default()
}

pub async fn with_status<S: Written>(app: &App, object: Object) -> Whole<S> {
    let status = statuses::<S>(app).await.remove(&object.name);
    resource(object.name.clone(), Some(object), status)
}

pub fn missing(kind: KindV2, name: &str) -> Problem {
    Problem::not_found(format!("there is no {kind} named {name}"))
}

/// Among every project that exists or that one of `objects` names.
async fn scope(reader: &Reader, kind: KindV2, objects: &[Object]) -> Result<Scope, Problem> {
    let mut projects: BTreeSet<String> = statuses::<ProjectSpecV2>(&reader.app)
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

/// Those of `objects` whose specs the reader may see.
async fn shown(
    reader: &Reader,
    kind: KindV2,
    mut objects: Vec<Object>,
) -> Result<Vec<Object>, Problem> {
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
    Ok(objects)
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
    let objects = shown(reader, S::KIND, reader.app.store.list(S::KIND).await?).await?;
    let mut statuses = statuses::<S>(&reader.app).await;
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
    items.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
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
    let object = match S::KIND {
        KindV2::Project => object,
        kind => {
            (shown(&reader, kind, vec![object]).await?.pop()).ok_or_else(|| missing(kind, &name))?
        }
    };
    // A spec that was just written past this server, as by kubectl, gets the status that is its own.
    let runtime = &reader.app.runtime;
    if let Ok(checked) = CheckedV2::new(S::KIND, &name, &object.spec, runtime.now()) {
        let has_heard = |engine: &Engine, _| checked.terms_are_in(engine);
        runtime.wait_until(ENGINE_LAG, has_heard).await;
    }
    Ok(Json(with_status(&reader.app, object).await))
}
