//! The `Tenant` kind.

use cede_engine::{Tenant, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::project::{check_members, check_project_name, is_label};
use crate::quota::Terms;
use crate::{FieldError, LimitSpec, Member, OnBudgetSpent, Quantity, QuotaSpec};

/// A department, or any other account above projects. It has no namespace and runs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct TenantSpec {
    /// What the tenant is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The tenant that it is in. There may be five levels of tenants.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The projects that are in it. A project is in one tenant at most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub projects: Option<Vec<String>>,
    /// The users and groups who may read every project beneath it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub viewers: Option<Vec<Member>>,
    /// What is guaranteed to those beneath it, together. It is at least the sum of their quotas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota: Option<QuotaSpec>,
    /// The most that those beneath it may use together. Anything missing has no ceiling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<LimitSpec>,
    /// What a spent limit.monthlyGpuHours does. BlockNew, the default, blocks new starts; Suspend
    /// also stops running work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_budget_spent: Option<OnBudgetSpent>,
    /// Its share of the spare GPUs beside the other accounts in its parent, while fair share is on.
    /// By default, 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::schema::decimal")]
    pub weight: Option<Quantity>,
}

impl TenantSpec {
    /// Validates the tenant called `name` by itself, and gives it in the engine's terms.
    /// [`Tenant::check_among`] then holds it against the others.
    pub fn to_tenant(&self, name: &str, created: Time) -> Result<Tenant, FieldError> {
        check_tenant_name(name, "metadata.name")?;
        if let Some(parent) = &self.parent {
            check_tenant_name(parent, "spec.parent")?;
        }
        let projects = self.projects.clone().unwrap_or_default();
        for (index, project) in projects.iter().enumerate() {
            check_project_name(project, &format!("spec.projects[{index}]"))?;
        }
        check_members(self.viewers.as_deref(), "spec.viewers")?;
        let terms = Terms::read(
            self.quota.as_ref(),
            self.limit.as_ref(),
            self.weight.as_ref(),
        )?;
        let mut tenant = Tenant::default();
        (tenant.name, tenant.created) = (name.into(), created);
        (tenant.parent, tenant.projects) = (self.parent.clone(), projects);
        (tenant.quota, tenant.limit, tenant.sharing) = (terms.quota, terms.limit, terms.sharing);
        tenant.monthly_budget = terms.monthly_budget;
        tenant.suspend_when_spent = self.on_budget_spent == Some(OnBudgetSpent::Suspend);
        Ok(tenant)
    }
}

fn check_tenant_name(name: &str, path: &str) -> Result<(), FieldError> {
    if is_label(name) {
        return Ok(());
    }
    let problem = "for a tenant's name use up to 63 lower-case letters, digits and inner hyphens";
    Err(FieldError::new(path, problem))
}
