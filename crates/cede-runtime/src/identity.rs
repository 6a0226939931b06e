//! Who is calling. Each mode answers in its own way.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::Member;
use cede_engine::WorkloadId;
use cede_history::Scope;
use futures::future::BoxFuture;

use crate::{Kind, KindV2};

/// A person, or a program that acts as one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct User {
    pub name: String,
    pub uid: Option<String>,
    pub groups: Vec<String>,
    /// Whatever else the mode's authoriser wants back.
    pub extra: BTreeMap<String, Vec<String>>,
}

/// The key in [`User::extra`] of an address that the user's provider has verified.
const EMAIL: &str = "cede.dev/email";

impl User {
    pub fn email(&self) -> Option<&str> {
        self.extra.get(EMAIL)?.first().map(String::as_str)
    }

    pub fn with_email(mut self, email: Option<&str>) -> Self {
        self.extra
            .extend(email.map(|email| (EMAIL.into(), vec![email.into()])));
        self
    }

    /// By name, or by one of its groups.
    pub fn is_among(&self, members: &[Member]) -> bool {
        let is_in = |group: &String| self.groups.contains(group);
        let names_it = |member: &Member| {
            member.user.as_ref() == Some(&self.name) || member.group.as_ref().is_some_and(is_in)
        };
        members.iter().any(names_it)
    }
}

/// What a workload's token is presented for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A poll changes nothing, so a recent check of the token will do.
    Poll,
    /// The token must hold right now.
    Report,
}

/// Something that a user may be allowed, beyond reading projects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Right {
    /// Reading what belongs to no one project, such as the audit log.
    Administer,
    ReadMetrics,
    /// [`Identity::may_change`], which can also ask about a Tenant.
    Change {
        verb: Verb,
        kind: Kind,
        name: String,
    },
    /// Suspending and resuming the workload.
    Suspend(WorkloadId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verb {
    Create,
    Update,
    Delete,
}

impl Verb {
    /// The verb as Kubernetes' RBAC spells it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// Each says what is wrong and how to put it right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    /// The token proves nothing.
    #[error("{0}")]
    Unknown(String),
    /// The token is good, but not for this.
    #[error("{0}")]
    Forbidden(String),
    /// The token cannot be checked just now.
    #[error("{0}")]
    Unavailable(String),
}

/// Asked for every request, so that a change of rights takes effect without a new sign-in.
pub trait Identity: Send + Sync + 'static {
    /// The one workload that `token` may speak for. For a service, that is one replica.
    fn workload<'a>(
        &'a self,
        token: &'a str,
        purpose: Purpose,
    ) -> BoxFuture<'a, Result<WorkloadId, Denied>>;

    fn user<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<User, Denied>>;

    /// Which of `projects` the user may read. The answer may hold others too.
    fn readable<'a>(
        &'a self,
        user: &'a User,
        projects: BTreeSet<String>,
    ) -> BoxFuture<'a, Result<Scope, Denied>>;

    fn allows<'a>(
        &'a self,
        user: &'a User,
        right: &'a Right,
    ) -> BoxFuture<'a, Result<bool, Denied>>;

    /// The name is empty for [`Verb::Create`]. An override is an update of its reservation. Unless
    /// a mode says otherwise, a kind that no [`Right`] can name is for administrators.
    fn may_change<'a>(
        &'a self,
        user: &'a User,
        verb: Verb,
        kind: KindV2,
        name: &'a str,
    ) -> BoxFuture<'a, Result<bool, Denied>> {
        let right = Kind::named(kind.name()).map_or(Right::Administer, |kind| Right::Change {
            verb,
            kind,
            name: name.into(),
        });
        Box::pin(async move { self.allows(user, &right).await })
    }
}
