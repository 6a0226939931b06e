//! Writes accounts as Tenants and Projects, and checks them as cede will when they are applied.

use std::collections::BTreeMap;

use cede_api::manifest::ManifestError;
use cede_api::{API_VERSION, LimitSpec, Quantity, QuotaSpec, text};
use cede_engine::Time;
use cede_runtime::{CheckedV2, KindV2};
use serde::Serialize;
use serde_json::{Value, json};

use super::accounts::{Account, Accounts, Source};
use super::amounts::{self, thousandths};
use super::flavors::Flavors;
use super::notes::Notes;

/// cede's weights, in thousandths.
const WEIGHTS: (u64, u64) = (1, 1_000_000_000);
const WEIGHT: &str = "spec.fairSharing.weight";

pub(super) fn of(
    accounts: &Accounts,
    flavors: &Flavors,
    notes: &mut Notes,
) -> Result<Vec<Value>, ManifestError> {
    let mut projects_of: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, project) in &accounts.projects {
        let siblings = projects_of.entry(project.parent.as_ref()).or_default();
        siblings.push(name);
    }
    let mut tenants = Vec::from_iter(&accounts.tenants);
    tenants.sort_by_key(|(_, tenant)| accounts.above(tenant).count());
    let mut objects = Vec::new();
    for (name, tenant) in tenants {
        let mut spec = spec(tenant, flavors, notes);
        set(&mut spec, "parent", tenant.parent.as_ref());
        set(&mut spec, "projects", projects_of.get(&Some(name)));
        objects.push(checked(KindV2::Tenant, name, spec, tenant)?);
    }
    for (name, project) in &accounts.projects {
        let spec = spec(project, flavors, notes);
        objects.push(checked(KindV2::Project, name, spec, project)?);
    }
    Ok(objects)
}

/// The fields that Tenants and Projects have in common.
fn spec(account: &Account, flavors: &Flavors, notes: &mut Notes) -> Value {
    // A ClusterQueue may borrow only the flavors that it lists.
    let barred =
        (flavors.models.iter().map(String::as_str)).filter(|_| account.source == Source::Queue);
    let (mut quota, mut limit) = match account.source {
        Source::Namespace => Default::default(),
        _ => amounts::terms(&account.amounts, barred, notes),
    };
    // Left out, it is the sum of those beneath it, and stays so when they change.
    if account.source == (Source::Cohort { has_pool: false }) {
        quota = QuotaSpec::default();
    }
    if account.is_held {
        limit.workloads = Some(0.into());
    }
    let mut spec = json!({"description": account.description});
    set(
        &mut spec,
        "quota",
        Some(quota).filter(|one| *one != QuotaSpec::default()),
    );
    set(
        &mut spec,
        "limit",
        Some(limit).filter(|one| *one != LimitSpec::default()),
    );
    set(&mut spec, "weight", weight(account, notes));
    spec
}

fn set(spec: &mut Value, field: &str, value: Option<impl Serialize>) {
    if let Some(value) = value {
        spec[field] = json!(value);
    }
}

fn weight(account: &Account, notes: &mut Notes) -> Option<Quantity> {
    let (document, stated) = account.weight?;
    let exact = stated.millis().unwrap_or(u64::MAX);
    let nearest = exact.clamp(WEIGHTS.0, WEIGHTS.1);
    let weight = thousandths(nearest);
    if nearest != exact {
        let message = format!("It becomes {weight}, the nearest weight that cede has.");
        notes.add(document, WEIGHT, message);
    }
    let message = "It counts once fairShare.enabled is set in the Settings, and then orders waiting work but stops none.";
    notes.add(document, WEIGHT, message);
    Some(weight)
}

fn checked(
    kind: KindV2,
    name: &str,
    spec: Value,
    account: &Account,
) -> Result<Value, ManifestError> {
    let (kind_name, created) = (kind.name(), Time::default());
    text::check_spec(None, &spec)
        .and_then(|()| CheckedV2::new(kind, name, &spec, created))
        .map_err(|fault| {
            (account.document).error(format!(
                "it would become the {kind_name} {name}, with a fault in {fault}"
            ))
        })?;
    Ok(json!({
        "apiVersion": API_VERSION,
        "kind": kind_name,
        "metadata": {"name": name},
        "spec": spec,
    }))
}
