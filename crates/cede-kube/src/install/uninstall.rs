//! Releases every gate and suspension that cede made, and removes cede's objects.

use std::time::Duration;

use cede_api::keys;
use serde_json::{Value, json};

use super::{locate, manifests};
use crate::api::{Api, Failure};
use crate::election::LEASE;
use crate::json::{annotation, forget, place, text};
use crate::kinds::Kind;
use crate::pin::{is_gated, lift_gate};
use crate::store::described_kinds;
use crate::webhook::{AUTHORITY, registration_paths};
use crate::{Connection, Error};

/// With `purge`, also the definitions, and with them every Project and Reservation. Returns a line for each change.
pub async fn uninstall(connection: &Connection, namespace: &str, purge: bool) -> Result<Vec<String>, Error> {
    let api = &connection.api;
    if crate::doctor::is_scheduling(connection, namespace).await? {
        return Err(Error::StillServing);
    }
    let mut done = Vec::new();
    // The API server goes on calling a webhook for a moment after its registration has gone.
    for attempt in 1.. {
        match remove(api, namespace, purge, &mut done).await {
            Err(failure) if matches!(failure.code(), 409 | 500) && attempt < 50 => {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            ended => return ended.map(|()| done).map_err(|failure| Error::request("uninstall cede", failure)),
        }
    }
    Ok(done)
}

async fn remove(api: &Api, own_namespace: &str, purge: bool, done: &mut Vec<String>) -> Result<(), Failure> {
    for path in registration_paths() {
        api.delete(&path, Value::Null).await?;
    }
    let namespaces = Kind::of("v1", "Namespace");
    let described = described_kinds(api).await?;
    let mut gangs: Vec<_> =
        described.iter().map(|kind| (Kind::described(kind), format!("/{}", kind.suspend.replace('.', "/")))).collect();
    gangs.push((Kind::of("batch/v1", "Job"), "/spec/suspend".into()));
    for namespace in api.list(&format!("{}?labelSelector={}", namespaces.path("", ""), keys::PROJECT)).await? {
        let namespace = text(&namespace["metadata"]["name"]);
        release(api, namespace, &gangs, done).await?;
        api.merge(&namespaces.path("", namespace), &json!({"metadata": {"labels": {keys::PROJECT: null}}})).await?;
    }
    api.delete(&Kind::of("coordination.k8s.io/v1", "Lease").path(own_namespace, LEASE), Value::Null).await?;
    api.delete(&Kind::of("v1", "Secret").path(own_namespace, AUTHORITY), Value::Null).await?;
    // Users' manifests may name the classes, and members keep their rights in their namespaces.
    let stays = |manifest: &Value| match text(&manifest["kind"]) {
        "CustomResourceDefinition" => !purge,
        kind => ["PriorityClass", "Namespace"].contains(&kind) || manifest["metadata"]["name"] == super::roles::MEMBER,
    };
    for (path, object) in manifests().iter().filter(|manifest| !stays(manifest)).map(locate) {
        api.delete(&path, Value::Null).await?;
        done.push(format!("{object} deleted"));
    }
    Ok(())
}

async fn release(api: &Api, namespace: &str, gangs: &[(Kind, String)], done: &mut Vec<String>) -> Result<(), Failure> {
    let name = |object: &Value| text(&object["metadata"]["name"]).to_owned();
    for (kind, field) in gangs {
        for object in api.list(&kind.path(namespace, "")).await? {
            let ours = !annotation(&object, keys::SUBMITTED_AT).is_null()
                && annotation(&object, keys::OWNER_SUSPENDED) != "true";
            if ours && object.pointer(field) == Some(&Value::Bool(true)) {
                let mut patch = json!({});
                *place(&mut patch, field) = json!(false);
                api.merge(&kind.path(namespace, &name(&object)), &patch).await?;
                done.push(format!("{namespace}/{}/{} resumed", kind.name.to_lowercase(), name(&object)));
            }
        }
    }
    let (pods, tickets) = (Kind::pod(), Kind::own("Ticket"));
    for ticket in api.list(&tickets.path(namespace, "")).await? {
        let mut saved = ticket["spec"]["savedPod"].clone();
        if !saved.is_null()
            && api
                .find(&pods.path(namespace, &name(&saved)))
                .await?
                .is_none_or(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
        {
            forget(&mut saved["metadata"], &["uid"]);
            api.create(&pods.path(namespace, ""), &saved).await?;
            done.push(format!("{namespace}/pod/{} created again", name(&saved)));
        }
        api.delete(&tickets.path(namespace, &name(&ticket)), Value::Null).await?;
    }
    for mut pod in api.list(&pods.path(namespace, "")).await?.into_iter().filter(|pod| is_gated(&pod["spec"])) {
        lift_gate(&mut pod["spec"]);
        api.merge(
            &pods.path(namespace, &name(&pod)),
            &json!({"spec": {"schedulingGates": pod["spec"]["schedulingGates"]}}),
        )
        .await?;
        done.push(format!("{namespace}/pod/{} released", name(&pod)));
    }
    Ok(())
}
