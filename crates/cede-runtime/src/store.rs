//! Where a mode keeps what people write: the cluster's objects, or one machine's database.

use std::fmt;

use cede_engine::{AccountKind, WorkloadId};
use futures::future::BoxFuture;
use serde_json::Value;

use crate::NotScheduling;

/// The kinds that administrators write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum KindV2 {
    Settings,
    Project,
    Tenant,
    Reservation,
}

impl KindV2 {
    /// In the order in which to apply them: a kind may refer to those before it.
    pub const ALL: &[Self] = &[
        Self::Settings,
        Self::Project,
        Self::Tenant,
        Self::Reservation,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Settings => "Settings",
            Self::Project => "Project",
            Self::Tenant => "Tenant",
            Self::Reservation => "Reservation",
        }
    }

    /// The kind's name in a URL.
    pub const fn plural(self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::Project => "projects",
            Self::Tenant => "tenants",
            Self::Reservation => "reservations",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// The project that an object of this kind belongs to.
    pub fn project_of<'a>(self, name: &'a str, spec: &'a Value) -> Option<&'a str> {
        match self {
            Self::Settings | Self::Tenant => None,
            Self::Project => Some(name),
            Self::Reservation => spec["project"].as_str(),
        }
    }
}

impl From<AccountKind> for KindV2 {
    fn from(kind: AccountKind) -> Self {
        match kind {
            AccountKind::Tenant => Self::Tenant,
            _ => Self::Project,
        }
    }
}

impl fmt::Display for KindV2 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub name: String,
    /// Opaque. It differs after every change to the spec.
    pub version: String,
    pub spec: Value,
}

/// Each says what is wrong and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    NotFound(String),
    /// The object exists already, or has changed since it was read.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    /// The same request may succeed later.
    #[error("{0}")]
    Unavailable(String),
}

impl From<NotScheduling> for StoreError {
    fn from(fault: NotScheduling) -> Self {
        Self::Unavailable(fault.to_string())
    }
}

/// Storage alone. Rights, validation and the audit log are its caller's business.
pub trait StoreV2: Send + Sync + 'static {
    fn list(&self, kind: KindV2) -> BoxFuture<'_, Result<Vec<Object>, StoreError>>;

    fn get<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Object>, StoreError>>;

    /// A conflict if it exists.
    fn create<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
        spec: Value,
    ) -> BoxFuture<'a, Result<Object, StoreError>>;

    /// Replaces the spec. A conflict unless `object.version` is the stored one.
    fn replace(&self, kind: KindV2, object: Object) -> BoxFuture<'_, Result<Object, StoreError>>;

    /// A conflict if `version` is given and is not the stored one.
    fn delete<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
        version: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), StoreError>>;

    /// Suspends a workload as its owner would, until it is resumed.
    fn suspend<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>>;

    /// [`Self::suspend`] for a user whom the caller has authenticated, so that reasons can name them.
    fn suspend_for<'a>(
        &'a self,
        workload: &'a WorkloadId,
        _user: &'a str,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        self.suspend(workload)
    }

    /// Puts a suspended or parked workload back in line.
    fn resume<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>>;
}
