//! Projects, tenants, reservations and settings as the cluster's objects, and owners' suspensions
//! as annotations.

use cede_api::{API_VERSION, SettingsSpecV2, WorkloadKind, from_value, keys};
use cede_engine::WorkloadId;
use cede_runtime::{KindV2 as Written, Object, StoreError, StoreV2};
use futures::future::BoxFuture;
use serde_json::{Value, json};

use crate::Connection;
use crate::api::{Api, Failure};
use crate::json::object_or_empty;
use crate::json::{annotation, controller, text};
use crate::kinds::Kind;
use crate::translate::NOTEBOOK_STOPPED;

/// The server's API records and signs its own changes, so the webhook leaves those of this field
/// manager alone.
pub(crate) const API_MANAGER: &str = "cede-api";

pub(crate) const DELETED_BY_API: &str = "cede.dev/deleted-by-api";

pub struct KubeStore(pub(crate) Api);

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        let message = failure.to_string();
        let message = message
            .split_once("denied the request: ")
            .map_or(&*message, |(_, why)| why)
            .to_owned();
        match failure.code() {
            404 => Self::NotFound(message),
            409 => Self::Conflict(message),
            401 | 403 => Self::Forbidden(message),
            400 | 422 => Self::Invalid(message),
            _ => Self::Unavailable(format!("the cluster did not take the request: {message}")),
        }
    }
}

/// cede's own writes of the status change the `resourceVersion`, and are no conflict for an editor
/// of the spec.
fn version(object: &Value) -> String {
    format!(
        "{}-{}",
        text(&object["metadata"]["uid"])
            .get(..8)
            .unwrap_or_default(),
        object["metadata"]["generation"]
    )
}

fn object(stored: &Value) -> Object {
    let spec = object_or_empty(&stored["spec"]);
    Object {
        name: text(&stored["metadata"]["name"]).into(),
        version: version(stored),
        spec,
    }
}

pub(crate) async fn settings(api: &Api) -> Result<SettingsSpecV2, Failure> {
    let all = api.list(&Kind::own("Settings").path("", "")).await?;
    Ok(all
        .first()
        .and_then(|settings| from_value(&settings["spec"], "spec").ok())
        .unwrap_or_default())
}

pub(crate) async fn described_kinds(api: &Api) -> Result<Vec<WorkloadKind>, Failure> {
    // A member may not read the Settings, and then knows only the built-in descriptions.
    let settings = settings(api).await.or_else(|failure| {
        if failure.code() == 403 {
            Ok(SettingsSpecV2::default())
        } else {
            Err(failure)
        }
    });
    Ok(settings?.kinds())
}

/// The kinds whose object of the workload's name controls it, in the order to try them.
pub(crate) fn controlling_kinds(id: &WorkloadId, described: &[WorkloadKind]) -> Vec<Kind> {
    let names: &[&str] = match id.parts().map_or("", |(_, kind, _)| kind) {
        "kaiwojob" => &["rayjob", "job"],
        "kaiwoservice" => &["deployment"],
        kind => &[kind],
    };
    let kinds = Kind::workloads(described);
    names
        .iter()
        .filter_map(|name| {
            kinds
                .iter()
                .find(|kind| kind.name.to_lowercase() == *name)
                .cloned()
        })
        .collect()
}

fn no_workload(id: &WorkloadId) -> StoreError {
    StoreError::NotFound(format!(
        "there is no workload {id}; `cede queue` lists them"
    ))
}

impl KubeStore {
    /// For the server, whose callers' rights have been checked.
    pub fn for_server(connection: &Connection) -> Self {
        Self(connection.api.as_manager(API_MANAGER))
    }

    /// With the rights of the kubeconfig's user.
    pub fn for_user(connection: &Connection) -> Self {
        Self(connection.api.as_manager("cede-cli"))
    }

    /// Asks the cluster whether it would take each change, and makes none.
    pub fn dry_run(&self) -> Self {
        Self(self.0.dry_run(true))
    }

    async fn current(
        &self,
        kind: Written,
        name: &str,
        wanted: Option<&str>,
    ) -> Result<(String, Value), StoreError> {
        let path = Kind::own(kind.name()).path("", name);
        let stored = self.0.get(&path).await?;
        if wanted.is_some_and(|wanted| wanted != version(&stored)) {
            return Err(StoreError::Conflict(format!(
                "{kind} {name} has changed since it was read; read it again"
            )));
        }
        Ok((path, stored))
    }

    async fn mark(&self, id: &WorkloadId, annotations: Value) -> Result<(), StoreError> {
        let (namespace, _, name) = id.parts().unwrap_or_default();
        if id.parts().is_some_and(|(_, kind, _)| kind == "podgroup") {
            return self.mark_group(id, &annotations).await;
        }
        for kind in controlling_kinds(id, &described_kinds(&self.0).await?) {
            let path = kind.path(namespace, name);
            let Some(stored) = self.0.find(&path).await? else {
                continue;
            };
            let mut patch = json!({"metadata": {"annotations": annotations}});
            // A Job from before cede was installed has only its own `suspend` to say what its owner wants.
            if kind.name == "Job"
                && annotation(&stored, keys::SUBMITTED_AT).is_null()
                && annotations[keys::OWNER_SUSPENDED].is_null()
            {
                patch["spec"] = json!({"suspend": false});
            }
            // A parked Notebook has no pod until its own mark is removed.
            if let Some(notebook) = controller(&stored).filter(|owner| owner["kind"] == "Notebook")
                && annotations[keys::OWNER_SUSPENDED].is_null()
            {
                let started = json!({"metadata": {"annotations": {NOTEBOOK_STOPPED: null}}});
                self.0
                    .merge(
                        &Kind::notebook().path(namespace, text(&notebook["name"])),
                        &started,
                    )
                    .await?;
            }
            return Ok(self.0.merge(&path, &patch).await.map(drop)?);
        }
        Err(no_workload(id))
    }

    /// A pod group has no object of its own, so each of its pods is marked.
    async fn mark_group(&self, id: &WorkloadId, annotations: &Value) -> Result<(), StoreError> {
        let (namespace, _, name) = id.parts().unwrap_or_default();
        let mut pods = self
            .0
            .list(&format!(
                "{}?labelSelector={}",
                Kind::pod().path(namespace, ""),
                keys::KUEUE_POD_GROUP
            ))
            .await?;
        pods.retain(|pod| pod["metadata"]["labels"][keys::KUEUE_POD_GROUP] == name);
        for pod in &pods {
            let path = Kind::pod().path(namespace, text(&pod["metadata"]["name"]));
            self.0
                .merge(&path, &json!({"metadata": {"annotations": annotations}}))
                .await?;
        }
        if pods.is_empty() {
            Err(no_workload(id))
        } else {
            Ok(())
        }
    }
}

impl StoreV2 for KubeStore {
    fn list(&self, kind: Written) -> BoxFuture<'_, Result<Vec<Object>, StoreError>> {
        Box::pin(async move {
            Ok(self
                .0
                .list(&Kind::own(kind.name()).path("", ""))
                .await?
                .iter()
                .map(object)
                .collect())
        })
    }

    fn get<'a>(
        &'a self,
        kind: Written,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Object>, StoreError>> {
        Box::pin(async move {
            Ok(self
                .0
                .find(&Kind::own(kind.name()).path("", name))
                .await?
                .as_ref()
                .map(object))
        })
    }

    fn create<'a>(
        &'a self,
        kind: Written,
        name: &'a str,
        spec: Value,
    ) -> BoxFuture<'a, Result<Object, StoreError>> {
        let manifest = json!({"apiVersion": API_VERSION, "kind": kind.name(), "metadata": {"name": name}, "spec": spec});
        Box::pin(async move {
            let path = Kind::own(kind.name()).path("", "");
            match self.0.create(&path, &manifest).await {
                Err(failure) if failure.code() == 404 => Err(StoreError::NotFound(format!(
                    "the cluster has no definition of a {kind}; run `cede install`"
                ))),
                created => Ok(object(&created?)),
            }
        })
    }

    fn replace(&self, kind: Written, new: Object) -> BoxFuture<'_, Result<Object, StoreError>> {
        Box::pin(async move {
            let mut attempts = 0..5;
            loop {
                let (path, mut stored) = self.current(kind, &new.name, Some(&new.version)).await?;
                stored["spec"] = new.spec.clone();
                match self.0.replace(&path, &stored).await {
                    Err(failure) if failure.code() == 409 && attempts.next().is_some() => {}
                    replaced => return Ok(object(&replaced?)),
                }
            }
        })
    }

    fn delete<'a>(
        &'a self,
        kind: Written,
        name: &'a str,
        wanted: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let (path, mut stored) = self.current(kind, name, wanted).await?;
            if self.0.manager == API_MANAGER {
                stored["metadata"]["annotations"][DELETED_BY_API] = json!("true");
                self.0.replace(&path, &stored).await?;
            }
            Ok(self
                .0
                .delete(&path, json!({"uid": stored["metadata"]["uid"]}))
                .await?)
        })
    }

    fn suspend<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        let marks = json!({keys::OWNER_SUSPENDED: "true", keys::SUSPENDED_BY: null});
        Box::pin(self.mark(workload, marks))
    }

    /// The webhook takes the name only from the server. For anyone else it writes their own.
    fn suspend_for<'a>(
        &'a self,
        workload: &'a WorkloadId,
        user: &'a str,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        let marks = json!({keys::OWNER_SUSPENDED: "true", keys::SUSPENDED_BY: user});
        Box::pin(self.mark(workload, marks))
    }

    fn resume<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        let now = format!("{:.3}", jiff::Timestamp::now());
        Box::pin(self.mark(
            workload,
            json!({keys::OWNER_SUSPENDED: null, keys::RESUMED_AT: now}),
        ))
    }
}
