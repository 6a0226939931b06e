//! Tenants, and the terms that tenants and projects have in common.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cost, Gpus, Rations, Time};

/// How many tenants there may be above a project.
pub const MOST_TENANT_LEVELS: usize = 5;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AccountKind {
    #[default]
    Project,
    Tenant,
}

impl AccountKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Project => "project",
            Self::Tenant => "tenant",
        }
    }
}

/// A project or a tenant. One of each may have the same name. Shown like `tenant research`.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub struct AccountId {
    pub kind: AccountKind,
    pub name: String,
}

impl AccountId {
    pub fn new(kind: AccountKind, name: &str) -> Self {
        let name = name.into();
        Self { kind, name }
    }

    pub fn project(name: &str) -> Self {
        Self::new(AccountKind::Project, name)
    }

    pub fn tenant(name: &str) -> Self {
        Self::new(AccountKind::Tenant, name)
    }
}

impl fmt::Display for AccountId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.name)
    }
}

/// GPUs in all, and by model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GpuRations {
    pub gpus: Option<Gpus>,
    /// By names that match as [`super::model_matches`] says.
    pub models: BTreeMap<String, Gpus>,
}

/// What bounds each submitter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UserLimit {
    pub gpus: Option<Gpus>,
    pub workloads: Option<u64>,
}

/// The terms of an account that [`Rations`] have no place for. GPUs that are given here replace
/// those there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sharing {
    /// With models, one that is left out is only borrowed, and missing GPUs are the models' sum.
    pub quota: GpuRations,
    pub limit: GpuRations,
    pub per_user: UserLimit,
    /// For fair share, in thousandths.
    pub weight: u64,
    /// A project's waiters of equal priority go by whose submitter holds the fewest GPUs.
    pub takes_turns: bool,
}

impl Default for Sharing {
    fn default() -> Self {
        Self {
            quota: GpuRations::default(),
            limit: GpuRations::default(),
            per_user: UserLimit::default(),
            weight: 1000,
            takes_turns: false,
        }
    }
}

/// An account above projects and other tenants. It runs nothing itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tenant {
    pub name: String,
    /// Of two that conflict, the earlier stands.
    pub created: Time,
    pub parent: Option<String>,
    pub projects: Vec<String>,
    /// It is raised to the sum of the quotas beneath it.
    pub quota: Rations,
    pub limit: Rations,
    pub monthly_budget: Option<Cost>,
    pub suspend_when_spent: bool,
    pub sharing: Sharing,
}

/// Why tenants do not form a tree.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TreeFault {
    #[error("tenant {0} cannot be its own parent; name another, or none")]
    OwnParent(String),
    #[error(
        "tenant {tenant} cannot be beneath {parent}, since {parent} is beneath {tenant}; change the parent of one of them"
    )]
    Cycle { tenant: String, parent: String },
    #[error(
        "tenant {tenant} beneath {parent} would make more than {MOST_TENANT_LEVELS} levels of tenants; name a parent nearer the top"
    )]
    TooDeep { tenant: String, parent: String },
    #[error(
        "project {project} cannot be in tenant {tenant}, since it is in tenant {other}; take it out of one of them"
    )]
    InTwoTenants {
        project: String,
        tenant: String,
        other: String,
    },
}

/// Which tenant each account is in. A link that would not leave a tree is left out.
#[derive(Debug, Default)]
pub(crate) struct Tree<'a> {
    /// A parent may be a tenant that does not exist yet.
    pub of_tenant: BTreeMap<&'a str, &'a str>,
    pub of_project: BTreeMap<&'a str, &'a str>,
    levels_beneath: BTreeMap<&'a str, usize>,
}

impl<'a> Tree<'a> {
    /// Adds a tenant's links, and returns why any were left out.
    pub fn add(&mut self, tenant: &'a Tenant) -> Vec<TreeFault> {
        let name = tenant.name.as_str();
        let mut faults = Vec::new();
        if let Some(parent) = &tenant.parent {
            faults.extend(self.link(name, parent).err());
        }
        for project in &tenant.projects {
            let other = *self.of_project.entry(project).or_insert(name);
            if other != name {
                faults.push(TreeFault::InTwoTenants {
                    project: project.clone(),
                    tenant: name.into(),
                    other: other.into(),
                });
            }
        }
        faults
    }

    /// A tenant, and then those above it.
    pub fn upwards(&self, tenant: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(tenant), |one| self.of_tenant.get(one).copied())
    }

    fn link(&mut self, name: &'a str, parent_name: &'a str) -> Result<(), TreeFault> {
        let (tenant, parent) = (name.to_owned(), parent_name.to_owned());
        let beneath = self.levels_beneath.get(name).copied().unwrap_or(0);
        let above = Vec::from_iter(self.upwards(parent_name));
        let levels = beneath + 1 + above.len();
        if tenant == parent {
            return Err(TreeFault::OwnParent(tenant));
        } else if above.contains(&name) {
            return Err(TreeFault::Cycle { tenant, parent });
        } else if levels > MOST_TENANT_LEVELS {
            return Err(TreeFault::TooDeep { tenant, parent });
        }
        self.of_tenant.insert(name, parent_name);
        for (tenant, levels) in above.into_iter().zip(beneath + 1..) {
            let known = self.levels_beneath.entry(tenant).or_default();
            *known = levels.max(*known);
        }
        Ok(())
    }
}

impl Tenant {
    /// Whether it may be applied beside the tenants that there are. It replaces one of its name.
    pub fn check_among<'a>(
        &'a self,
        tenants: impl IntoIterator<Item = &'a Self>,
    ) -> Result<(), TreeFault> {
        let mut tree = Tree::default();
        for other in tenants.into_iter().filter(|one| one.name != self.name) {
            tree.add(other);
        }
        tree.add(self).into_iter().next().map_or(Ok(()), Err)
    }
}
