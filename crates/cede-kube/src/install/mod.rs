//! Puts cede's definitions, roles and classes into a cluster, and takes cede out again.

mod crds;
pub(crate) mod roles;
mod uninstall;

use std::time::Duration;

use cede_api::keys;
use cede_engine::BUILT_IN_CLASSES;
use serde_json::{Value, json};

use crate::api::Api;
use crate::json::text;
use crate::kinds::Kind;
use crate::{Connection, Error, NAMESPACE};
pub use uninstall::{Removed, remove, uninstall};

/// Label on all that [`install`] applies.
const PART_OF: &str = "app.kubernetes.io/part-of";

/// Above the classes that pods outside projects commonly have, so that kube-scheduler evicts
/// nothing for those.
const NATIVE_PRIORITY: i32 = 1000;

/// Below ordinary pods, and not below the -10 under which Cluster Autoscaler ignores a pod.
const PLACEHOLDER_PRIORITY: i32 = -5;

/// Everything that [`install`] applies, in order.
pub fn manifests() -> Vec<Value> {
    let built_in = BUILT_IN_CLASSES
        .map(|(name, value)| class(name, value, "A priority for workloads in cede's projects."));
    let mut native = class(
        keys::NATIVE_CLASS,
        NATIVE_PRIORITY,
        "Set by cede on pods in projects. Do not name it.",
    );
    native["preemptionPolicy"] = json!("Never");
    let mut placeholder = class(
        keys::PLACEHOLDER_CLASS,
        PLACEHOLDER_PRIORITY,
        "For the pods by which cede asks for nodes. Do not name it.",
    );
    placeholder["preemptionPolicy"] = json!("Never");
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata(NAMESPACE)});
    crds::all()
        .into_iter()
        .chain(roles::all())
        .chain(built_in)
        .chain([native, placeholder, namespace])
        .collect()
}

fn class(name: &str, value: i32, description: &str) -> Value {
    json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
        "metadata": metadata(name), "value": value, "description": description,
    })
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "labels": {PART_OF: "cede"}})
}

/// Its path, and its name as kubectl shows it.
pub(crate) fn locate(manifest: &Value) -> (String, String) {
    let (kind, name) = (text(&manifest["kind"]), text(&manifest["metadata"]["name"]));
    (
        Kind::of(text(&manifest["apiVersion"]), kind).path("", name),
        format!("{}/{name}", kind.to_lowercase()),
    )
}

/// Changes nothing unless the API server has accepted every object in a dry run. Returns a line for
/// each.
pub async fn install(connection: &Connection) -> Result<Vec<String>, Error> {
    let mut installed = Vec::new();
    for dry_run in [true, false] {
        installed.clear();
        for manifest in manifests() {
            installed.push(apply(&connection.api.dry_run(dry_run), &manifest).await?);
        }
    }
    // A new definition takes a moment to be served, and the next command is likely to use it.
    for _ in 0..300 {
        match check_whole(connection).await {
            Err(Error::NotInstalled { .. }) => tokio::time::sleep(Duration::from_millis(100)).await,
            _ => break,
        }
    }
    check_whole(connection).await.map(|()| installed)
}

async fn apply(api: &Api, manifest: &Value) -> Result<String, Error> {
    let (path, object) = locate(manifest);
    let failed = |error| Error::request(format!("install {object}"), error);
    let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
    let outcome = match api.find(&path).await.map_err(failed)? {
        // A class that exists is the administrator's choice.
        Some(_) if manifest["kind"] == "PriorityClass" => "unchanged",
        Some(before)
            if version(&api.apply(&path, manifest).await.map_err(failed)?) == version(&before) =>
        {
            "unchanged"
        }
        Some(_) => "configured",
        None => api
            .apply(&path, manifest)
            .await
            .map(|_| "created")
            .map_err(failed)?,
    };
    Ok(format!("{object} {outcome}"))
}

/// Checks that all is installed without which cede cannot schedule, and returns the value of its
/// native class.
pub async fn check(connection: &Connection) -> Result<i32, Error> {
    for kind in ["Project", "Reservation", "Settings", "Ticket"] {
        check_definition(connection, kind).await?;
    }
    let path = Kind::of("scheduling.k8s.io/v1", "PriorityClass").path("", keys::NATIVE_CLASS);
    let class = find(
        connection,
        path,
        format!("PriorityClass {}", keys::NATIVE_CLASS),
    )
    .await?;
    Ok(class["value"]
        .as_i64()
        .and_then(|value| value.try_into().ok())
        .unwrap_or(NATIVE_PRIORITY))
}

/// [`check`], with what an earlier release did not install.
pub(crate) async fn check_whole(connection: &Connection) -> Result<(), Error> {
    check(connection).await?;
    check_definition(connection, "Tenant").await
}

async fn check_definition(connection: &Connection, kind: &str) -> Result<(), Error> {
    let kind = Kind::own(kind);
    let path = format!("{}?limit=1", kind.path("", ""));
    let name = format!("CustomResourceDefinition {}.cede.dev", kind.plural);
    find(connection, path, name).await.map(drop)
}

async fn find(connection: &Connection, path: String, missing: String) -> Result<Value, Error> {
    let found = connection.api.find(&path).await;
    let found = found.map_err(|error| Error::request(format!("read {missing}"), error))?;
    found.ok_or(Error::NotInstalled { missing })
}
