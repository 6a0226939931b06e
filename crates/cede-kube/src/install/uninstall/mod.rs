//! Releases every gate and suspension that cede made, and removes cede's objects.

mod bare_pods;
mod marks;
mod release;
mod suspended;

use std::collections::BTreeSet;
use std::time::Duration;

use cede_api::keys;
use serde_json::{Value, json};

use super::roles::{MEMBER, VIEWER};
use super::{locate, manifests};
use crate::api::{Api, Failure};
use crate::election::LEASE;
use crate::json::text;
use crate::kinds::Kind;
use crate::store::described_kinds;
use crate::vault::NOTIFICATIONS;
use crate::webhook::{AUTHORITY, registration_paths};
use crate::{Connection, Error};

/// What a removal did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Removed {
    /// One for each change, and for each thing that stays.
    pub lines: Vec<String>,
    /// False if a stopped bare Pod could not be created again. Its Ticket then stays, and nothing
    /// is purged.
    pub is_complete: bool,
}

/// The lines of [`remove`].
pub async fn uninstall(
    connection: &Connection,
    namespace: &str,
    purge: bool,
) -> Result<Vec<String>, Error> {
    Ok(remove(connection, namespace, purge).await?.lines)
}

/// With `purge`, also the definitions, and with them every Project, Tenant and Reservation, and
/// every mark of cede's on other objects.
pub async fn remove(
    connection: &Connection,
    namespace: &str,
    purge: bool,
) -> Result<Removed, Error> {
    if crate::doctor::is_scheduling(connection, namespace).await? {
        return Err(Error::StillServing);
    }
    let mut removal = Removal {
        api: &connection.api,
        own_namespace: namespace,
        purge,
        lines: Vec::new(),
        named_classes: BTreeSet::new(),
    };
    // The API server goes on calling a webhook for a moment after its registration has gone.
    let mut attempts = 0..50;
    loop {
        match removal.run().await {
            Ok(is_complete) => {
                return Ok(Removed {
                    lines: removal.lines,
                    is_complete,
                });
            }
            Err(failure) if matches!(failure.code(), 409 | 500) && attempts.next().is_some() => {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Err(failure) => return Err(Error::request("uninstall cede", failure)),
        }
    }
}

/// Each step can be taken again, so a removal that was cut short is finished by the next.
struct Removal<'a> {
    api: &'a Api,
    own_namespace: &'a str,
    purge: bool,
    lines: Vec<String>,
    /// The priority classes that workloads' templates name.
    named_classes: BTreeSet<String>,
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

impl Removal<'_> {
    fn say(&mut self, line: String) {
        if !self.lines.contains(&line) {
            self.lines.push(line);
        }
    }

    /// Returns whether it is complete.
    async fn run(&mut self) -> Result<bool, Failure> {
        for path in registration_paths() {
            self.api.delete(&path, Value::Null).await?;
        }
        let (namespaces, described) = (
            Kind::of("v1", "Namespace"),
            described_kinds(self.api).await?,
        );
        self.release_nodes().await?;
        let projects = self
            .api
            .list(&format!(
                "{}?labelSelector={}",
                namespaces.path("", ""),
                keys::PROJECT
            ))
            .await?;
        for namespace in projects.iter().map(name_of) {
            self.release(namespace, &described).await?;
            self.api
                .merge(
                    &namespaces.path("", namespace),
                    &json!({"metadata": {"labels": {keys::PROJECT: null}}}),
                )
                .await?;
        }
        self.api
            .delete(
                &Kind::of("coordination.k8s.io/v1", "Lease").path(self.own_namespace, LEASE),
                Value::Null,
            )
            .await?;
        self.api
            .delete(
                &Kind::of("v1", "Secret").path(self.own_namespace, AUTHORITY),
                Value::Null,
            )
            .await?;
        let is_complete = self.restore_bare_pods().await?;
        self.name_what_stays_suspended(&described).await?;
        // A purge would take the Tickets, and with them the only copies of those pods.
        self.purge &= is_complete;
        if self.purge {
            self.remove_marks(&described).await?;
            let notifications = Kind::of("v1", "Secret").path(self.own_namespace, NOTIFICATIONS);
            self.api.delete(&notifications, Value::Null).await?;
        }
        for manifest in manifests() {
            self.remove_installed(&manifest).await?;
        }
        if !self.purge {
            self.say("Projects, Tenants, Reservations, priority classes, members' rights and the notifications' settings stay; `cede uninstall --purge` removes them".into());
        }
        Ok(is_complete)
    }

    /// One of the objects that `cede install` applies.
    async fn remove_installed(&mut self, manifest: &Value) -> Result<(), Failure> {
        let ((path, object), kind) = (locate(manifest), text(&manifest["kind"]));
        // Users' manifests may name the classes, and members and viewers keep their rights.
        let outlasts_removal = ["CustomResourceDefinition", "PriorityClass", "Namespace"]
            .contains(&kind)
            || [MEMBER, VIEWER].contains(&name_of(manifest));
        if outlasts_removal && !self.purge {
            return Ok(());
        }
        // A class that an administrator had made is not cede's.
        let label = super::PART_OF;
        if self
            .api
            .find(&path)
            .await?
            .is_none_or(|stored| stored["metadata"]["labels"][label] != "cede")
        {
            return Ok(());
        }
        let why_it_stays = match kind {
            "PriorityClass" if self.named_classes.contains(name_of(manifest)) => {
                Some("workloads name it, and could make no pods without it")
            }
            "Namespace" if self.holds_others_objects(name_of(manifest)).await? => {
                Some("it holds objects that cede did not make")
            }
            _ => None,
        };
        match why_it_stays {
            Some(why) => {
                self.api
                    .merge(&path, &json!({"metadata": {"labels": {label: null}}}))
                    .await?;
                self.say(format!(
                    "{object} stays, since {why}; `kubectl delete {object}` removes it"
                ));
            }
            None => {
                self.api.delete(&path, Value::Null).await?;
                self.say(format!("{object} deleted"));
            }
        }
        Ok(())
    }

    /// Whether deleting a namespace would take a program or its data with it, such as the history's
    /// database.
    async fn holds_others_objects(&self, namespace: &str) -> Result<bool, Failure> {
        let core = [
            "Pod",
            "PersistentVolumeClaim",
            "Secret",
            "ConfigMap",
            "Service",
        ]
        .map(|name| Kind::of("v1", name));
        for kind in core
            .into_iter()
            .chain(["Deployment", "StatefulSet"].map(|name| Kind::of("apps/v1", name)))
        {
            let is_others = |object: &Value| {
                object["metadata"]["deletionTimestamp"].is_null()
                    && name_of(object) != "kube-root-ca.crt"
            };
            if self
                .api
                .list(&kind.path(namespace, ""))
                .await?
                .iter()
                .any(is_others)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
