//! Released items from before there were tenants. They only convert.

use std::fmt;
use std::sync::Arc;

use cede_api::FieldError;
use cede_engine::{Engine, Event, Project, Reservation, Settings, Time, WorkloadId};
use futures::future::BoxFuture;
use serde_json::Value;

use crate::{CheckedV2, Handle, KindV2, Object, StoreError, StoreV2};

/// See [`KindV2`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Settings,
    Project,
    Reservation,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Settings, Self::Project, Self::Reservation];

    pub const fn to_v2(self) -> KindV2 {
        match self {
            Self::Settings => KindV2::Settings,
            Self::Project => KindV2::Project,
            Self::Reservation => KindV2::Reservation,
        }
    }

    pub const fn name(self) -> &'static str {
        self.to_v2().name()
    }

    pub const fn plural(self) -> &'static str {
        self.to_v2().plural()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn project_of<'a>(self, name: &'a str, spec: &'a Value) -> Option<&'a str> {
        self.to_v2().project_of(name, spec)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_v2().fmt(f)
    }
}

/// See [`CheckedV2`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checked {
    Settings(Box<Settings>),
    Project(Box<Project>),
    Reservation(Reservation),
}

impl Checked {
    pub fn new(kind: Kind, name: &str, spec: &Value, now: Time) -> Result<Self, FieldError> {
        Ok(match CheckedV2::new(kind.to_v2(), name, spec, now)?.event {
            Some(Event::Settings(settings)) => Self::Settings(settings.into()),
            Some(Event::Project(project)) => Self::Project(project.into()),
            Some(Event::Reservation(reservation)) => Self::Reservation(reservation),
            _ => unreachable!("each of the first kinds has its event"),
        })
    }

    pub fn is_in(&self, engine: &Engine, now: Time) -> bool {
        let event = match self.clone() {
            Self::Settings(settings) => Event::Settings(*settings),
            Self::Project(project) => Event::Project(*project),
            Self::Reservation(reservation) => Event::Reservation(reservation),
        };
        CheckedV2::event(event).is_in(engine, now)
    }
}

impl Handle {
    /// See [`Self::admit_v2`].
    pub async fn admit(
        &self,
        kind: Kind,
        name: &str,
        before: Option<&Value>,
        after: &Value,
    ) -> Result<(), StoreError> {
        self.admit_alone(kind.to_v2(), name, before, after).await
    }

    /// See [`Self::record_change_v2`].
    pub fn record_change(
        &self,
        user: &str,
        kind: Kind,
        name: &str,
        before: Option<&Value>,
        after: Option<&Value>,
    ) {
        self.record_change_v2(user, kind.to_v2(), name, before, after);
    }
}

/// See [`StoreV2`].
pub trait Store: Send + Sync + 'static {
    fn list(&self, kind: Kind) -> BoxFuture<'_, Result<Vec<Object>, StoreError>>;

    fn get<'a>(
        &'a self,
        kind: Kind,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Object>, StoreError>>;

    fn create<'a>(
        &'a self,
        kind: Kind,
        name: &'a str,
        spec: Value,
    ) -> BoxFuture<'a, Result<Object, StoreError>>;

    fn replace(&self, kind: Kind, object: Object) -> BoxFuture<'_, Result<Object, StoreError>>;

    fn delete<'a>(
        &'a self,
        kind: Kind,
        name: &'a str,
        version: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), StoreError>>;

    fn suspend<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>>;

    fn resume<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>>;
}

/// Implements [`Store`] for a released type that is a [`StoreV2`].
#[doc(hidden)]
#[macro_export]
macro_rules! store_v1 {
    ($store:ty) => {
        const _: () = {
            use ::cede_engine::WorkloadId;
            use ::serde_json::Value;
            use $crate::{Kind, Object, StoreError, StoreV2};

            type Answer<'a, T> = ::futures::future::BoxFuture<'a, Result<T, StoreError>>;

            impl $crate::Store for $store {
                fn list(&self, kind: Kind) -> Answer<'_, Vec<Object>> {
                    StoreV2::list(self, kind.to_v2())
                }

                fn get<'a>(&'a self, kind: Kind, name: &'a str) -> Answer<'a, Option<Object>> {
                    StoreV2::get(self, kind.to_v2(), name)
                }

                fn create<'a>(
                    &'a self,
                    kind: Kind,
                    name: &'a str,
                    spec: Value,
                ) -> Answer<'a, Object> {
                    StoreV2::create(self, kind.to_v2(), name, spec)
                }

                fn replace(&self, kind: Kind, object: Object) -> Answer<'_, Object> {
                    StoreV2::replace(self, kind.to_v2(), object)
                }

                fn delete<'a>(
                    &'a self,
                    kind: Kind,
                    name: &'a str,
                    version: Option<&'a str>,
                ) -> Answer<'a, ()> {
                    StoreV2::delete(self, kind.to_v2(), name, version)
                }

                fn suspend<'a>(&'a self, workload: &'a WorkloadId) -> Answer<'a, ()> {
                    StoreV2::suspend(self, workload)
                }

                fn resume<'a>(&'a self, workload: &'a WorkloadId) -> Answer<'a, ()> {
                    StoreV2::resume(self, workload)
                }
            }
        };
    };
}

impl dyn Store {
    /// It has no Tenants, and takes none.
    pub fn into_v2(self: Arc<Self>) -> Arc<dyn StoreV2> {
        Arc::new(WithoutTenants(self))
    }
}

struct WithoutTenants(Arc<dyn Store>);

type Answer<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

fn kept(kind: KindV2) -> Result<Kind, StoreError> {
    let refusal = || StoreError::Invalid(format!("this server keeps no {}", kind.plural()));
    Kind::named(kind.name()).ok_or_else(refusal)
}

impl StoreV2 for WithoutTenants {
    fn list(&self, kind: KindV2) -> Answer<'_, Vec<Object>> {
        match kept(kind) {
            Ok(kind) => self.0.list(kind),
            Err(_) => Box::pin(async { Ok(Vec::new()) }),
        }
    }

    fn get<'a>(&'a self, kind: KindV2, name: &'a str) -> Answer<'a, Option<Object>> {
        match kept(kind) {
            Ok(kind) => self.0.get(kind, name),
            Err(_) => Box::pin(async { Ok(None) }),
        }
    }

    fn create<'a>(&'a self, kind: KindV2, name: &'a str, spec: Value) -> Answer<'a, Object> {
        Box::pin(async move { self.0.create(kept(kind)?, name, spec).await })
    }

    fn replace(&self, kind: KindV2, object: Object) -> Answer<'_, Object> {
        Box::pin(async move { self.0.replace(kept(kind)?, object).await })
    }

    fn delete<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
        version: Option<&'a str>,
    ) -> Answer<'a, ()> {
        Box::pin(async move { self.0.delete(kept(kind)?, name, version).await })
    }

    fn suspend<'a>(&'a self, workload: &'a WorkloadId) -> Answer<'a, ()> {
        self.0.suspend(workload)
    }

    fn resume<'a>(&'a self, workload: &'a WorkloadId) -> Answer<'a, ()> {
        self.0.resume(workload)
    }
}
