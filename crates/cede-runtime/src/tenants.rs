//! What follows from the stored Tenants taken together: whether they form a tree, and who may read
//! each project.

use std::collections::BTreeMap;

use cede_api::{FieldError, Member, TenantSpec, from_value};
use cede_engine::{MOST_TENANT_LEVELS, Tenant, Time, TreeFault};
use serde::Deserialize;
use serde_json::Value;

/// Whether an edit bears on the tree. One that does not is taken even where the tree is bad, as it
/// can be if Tenants were applied while cede was down.
pub(crate) fn is_relinked(before: Option<&Value>, after: &Value) -> bool {
    let differs = |before: &Value| ["parent", "projects"].iter().any(|f| before[f] != after[f]);
    before.is_none_or(differs)
}

/// Holds a valid spec against the other `tenants`, given each one's name and spec.
pub fn check_tree<'a>(
    name: &str,
    spec: &Value,
    tenants: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> Result<(), FieldError> {
    let others = tenants.into_iter();
    let others = Vec::from_iter(others.filter_map(|(name, spec)| read(name, spec)));
    let checked = read(name, spec).map_or(Ok(()), |tenant| tenant.check_among(&others));
    checked.map_err(|fault| match fault {
        TreeFault::InTwoTenants { .. } => FieldError::new("spec.projects", fault),
        _ => FieldError::new("spec.parent", fault),
    })
}

fn read(name: &str, spec: &Value) -> Option<Tenant> {
    let spec: TenantSpec = from_value(spec, "spec").ok()?;
    spec.to_tenant(name, Time::default()).ok()
}

/// The part of a Tenant that grants rights. It is read by itself, so that a fault in another field
/// neither locks a viewer out nor keeps one in who has been removed.
#[derive(Deserialize)]
struct Grant {
    parent: Option<String>,
    projects: Option<Vec<String>>,
    viewers: Option<Vec<Member>>,
}

/// For each project that has any, the viewers of the tenants above it, given each tenant's name
/// and spec.
pub fn viewers_by_project<'a>(
    tenants: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> BTreeMap<String, Vec<Member>> {
    let read = |(name, spec)| Some((name, Grant::deserialize(spec).ok()?));
    let grants: BTreeMap<&String, Grant> = tenants.into_iter().filter_map(read).collect();
    let mut by_project: BTreeMap<String, Vec<Member>> = BTreeMap::new();
    for grant in grants.values() {
        let upwards = std::iter::successors(Some(grant), |one| grants.get(one.parent.as_ref()?));
        let above = upwards.take(MOST_TENANT_LEVELS);
        for viewer in above.flat_map(|one| one.viewers.iter().flatten()) {
            for project in grant.projects.iter().flatten() {
                let viewers = by_project.entry(project.clone()).or_default();
                if !viewers.contains(viewer) {
                    viewers.push(viewer.clone());
                }
            }
        }
    }
    by_project
}
