//! The requests that the driver makes, and what came of them.

use std::sync::Arc;

use cede_api::{TicketSpec, TicketStatus, keys};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::api::{Answer, Api, Failure};
use crate::json::{annotate, annotation, forget, text};
use crate::kinds::Kind;
use crate::pin;

pub enum Errand {
    StoreTicket {
        namespace: String,
        object: Value,
        content: Box<(TicketSpec, Arc<TicketStatus>)>,
    },
    DeleteTicket {
        path: String,
    },
    Suspend {
        path: String,
        patch: Value,
        suspended: bool,
    },
    /// The path, uid and node of each pod, and its patch.
    Pin(Vec<(String, String, String, Value)>),
    /// A pod's eviction. With `regardless`, it is deleted if a PodDisruptionBudget refuses.
    Evict {
        path: String,
        uid: String,
        eviction: Value,
        regardless: bool,
    },
    ReadManifest {
        path: String,
        uid: String,
    },
    CreatePod {
        path: String,
        manifest: Value,
    },
    Status {
        path: String,
        status: Value,
    },
    Namespace {
        name: String,
        exists: bool,
    },
    /// `None` deletes the binding.
    Members {
        path: String,
        binding: Option<Value>,
    },
    Note {
        path: String,
        event: Value,
    },
}

pub enum Outcome {
    Stored {
        uid: String,
        version: String,
        content: Box<(TicketSpec, Arc<TicketStatus>)>,
    },
    TicketDeleted,
    Suspended(bool),
    /// The uid and node of each pod that was pinned.
    Pinned(Vec<(String, String)>),
    Evicted(String),
    Manifest(Value),
    Created,
    Status(Value),
    Namespace,
    Members(Option<Value>),
    Noted,
    Failed {
        what: &'static str,
        failure: Failure,
    },
}

impl Errand {
    pub async fn run(self, api: Api) -> Outcome {
        let (what, outcome) = match self {
            Self::StoreTicket { namespace, object, content } => {
                let stored = store(&api, &namespace, object).await.map(|stored| {
                    let field = |name: &str| text(&stored["metadata"][name]).to_owned();
                    Outcome::Stored { uid: field("uid"), version: field("resourceVersion"), content }
                });
                ("store its Ticket", stored)
            }
            Self::DeleteTicket { path } => {
                ("delete its Ticket", api.delete(&path, Value::Null).await.map(|()| Outcome::TicketDeleted))
            }
            Self::Suspend { path, patch, suspended } => {
                ("suspend or resume it", api.merge(&path, &patch).await.map(|_| Outcome::Suspended(suspended)))
            }
            Self::Pin(pods) => ("send its pods to their nodes", pin_all(&api, pods).await),
            Self::Evict { path, uid, eviction, regardless } => {
                let evicted = match api.create(&format!("{path}/eviction"), &eviction).await {
                    Err(failure) if failure.code() == 404 => Ok(()),
                    // Several budgets over one pod give a 500.
                    Err(failure) if regardless && matches!(failure.code(), 429 | 500) => {
                        api.delete(&path, json!({"uid": uid})).await
                    }
                    evicted => evicted.map(drop),
                };
                ("evict its pod", evicted.map(|()| Outcome::Evicted(uid)))
            }
            Self::ReadManifest { path, uid } => {
                let replaced = || Failure::Unanswered("another pod has taken its name".into());
                let pod = api
                    .get(&path)
                    .await
                    .and_then(|pod| if pod["metadata"]["uid"] == uid { Ok(pod) } else { Err(replaced()) });
                ("read its manifest", pod.map(|pod| Outcome::Manifest(as_submitted(pod))))
            }
            Self::CreatePod { path, mut manifest } => {
                forget(&mut manifest["metadata"], &["uid"]);
                ("create its pod again", api.create(&path, &manifest).await.map(|_| Outcome::Created))
            }
            Self::Status { path, status } => (
                "write its status",
                api.merge(&path, &json!({"status": status})).await.map(|_| Outcome::Status(status)),
            ),
            Self::Namespace { name, exists } => {
                let (kind, namespace) =
                    (Kind::of("v1", "Namespace"), json!({"metadata": {"name": name, "labels": {keys::PROJECT: name}}}));
                let done = if exists {
                    api.merge(&kind.path("", &name), &namespace).await
                } else {
                    api.create(&kind.path("", ""), &namespace).await
                };
                ("make its namespace", done.map(|_| Outcome::Namespace))
            }
            Self::Members { path, binding } => {
                let done = match &binding {
                    Some(binding) => api.apply(&path, binding).await.map(drop),
                    None => api.delete(&path, Value::Null).await,
                };
                ("bind its members", done.map(|()| Outcome::Members(binding)))
            }
            // Nothing depends on an Event, so one that fails is dropped.
            Self::Note { path, event } => {
                ("post an Event", Ok(api.create(&path, &event).await.map_or(Outcome::Noted, |_| Outcome::Noted)))
            }
        };
        outcome.unwrap_or_else(|failure| Outcome::Failed { what, failure })
    }
}

/// Only the leader writes a Ticket, so whatever stands in its way is stale.
async fn store(api: &Api, namespace: &str, mut ticket: Value) -> Answer {
    let kind = Kind::own("Ticket");
    let path = kind.path(namespace, text(&ticket["metadata"]["name"]));
    let write = async |ticket: &Value| match ticket["metadata"]["resourceVersion"].is_null() {
        true => api.create(&kind.path(namespace, ""), ticket).await,
        false => api.replace(&path, ticket).await,
    };
    match write(&ticket).await {
        Err(failure) if matches!(failure.code(), 404 | 409) => {
            ticket["metadata"]["resourceVersion"] =
                api.find(&path).await?.unwrap_or_default()["metadata"]["resourceVersion"].clone();
            write(&ticket).await
        }
        written => written,
    }
}

async fn pin_all(api: &Api, pods: Vec<(String, String, String, Value)>) -> Result<Outcome, Failure> {
    let pin = |(path, uid, node, patch): (String, String, String, Value)| async move {
        api.merge(&path, &patch).await.map(|_| (uid, node))
    };
    let answers: Vec<_> = futures::stream::iter(pods).map(pin).buffer_unordered(8).collect().await;
    match answers.iter().any(Result::is_ok) {
        true => Ok(Outcome::Pinned(answers.into_iter().flatten().collect())),
        false => answers.into_iter().collect::<Result<_, _>>().map(Outcome::Pinned),
    }
}

/// A running pod's manifest, as it was before it was sent to a node. Its uid tells it from the pod made from it.
fn as_submitted(mut pod: Value) -> Value {
    if annotation(&pod, keys::SUBMITTED_AT).is_null() {
        let created = pod["metadata"]["creationTimestamp"].clone();
        annotate(&mut pod, keys::SUBMITTED_AT, created);
    }
    if !annotation(&pod, keys::PINNED_AT).is_null() {
        pin::release(&mut pod["spec"]);
    }
    [keys::PINNED_AT, keys::WORKLOAD, keys::DRAINED].into_iter().for_each(|key| annotate(&mut pod, key, Value::Null));
    forget(&mut pod["spec"], &["nodeName", "ephemeralContainers", "priority", "preemptionPolicy"]);
    let made_by_server =
        ["resourceVersion", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "generation"];
    forget(&mut pod["metadata"], &made_by_server);
    forget(&mut pod, &["status"]);
    pod
}
