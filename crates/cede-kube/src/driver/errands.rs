//! The requests that the driver makes, and what came of them.

use std::fmt;
use std::sync::Arc;

use cede_api::{TicketSpec, TicketStatusV2, keys};
use cede_engine::Time;
use futures::StreamExt;
use serde_json::{Value, json};

use super::bindings::Binding;
use super::chores::Chore;
use super::saved::as_submitted;
use super::trials::refusal_of_saved_pod;
use crate::api::{Answer, Api, Failure};
use crate::json::{forget, text};
use crate::kinds::Kind;

/// What an errand tried to do. It is displayed as the words after "cannot".
#[derive(Clone, Copy)]
pub enum Attempt {
    Evict,
    CreateAgain,
    /// Its failure is only logged and retried.
    Other(&'static str),
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Evict => "evict its pods",
            Self::CreateAgain => "create its pods again",
            Self::Other(words) => words,
        })
    }
}

pub enum Errand {
    StoreTicket {
        namespace: String,
        object: Value,
        content: Box<(TicketSpec, Arc<TicketStatusV2>)>,
    },
    DeleteTicket {
        path: String,
    },
    Suspend {
        path: String,
        patch: Value,
        suspended: bool,
    },
    Pin(Vec<Pinning>),
    Mark(Vec<Marking>),
    /// With `past_budgets`, a pod is deleted if a PodDisruptionBudget refuses its eviction.
    Evict {
        pods: Vec<Eviction>,
        past_budgets: bool,
    },
    /// The path and uid of each pod.
    ReadManifests(Vec<(String, String)>),
    CreatePods {
        collection: String,
        manifests: Vec<Value>,
    },
    StopNotebook {
        path: String,
        patch: Value,
    },
    Chore(Chore),
    Status {
        path: String,
        status: Value,
    },
    Namespace {
        name: String,
        exists: bool,
    },
    Bind(Binding),
    Note {
        path: String,
        event: Value,
    },
}

pub struct Pinning {
    pub path: String,
    pub uid: String,
    pub node: String,
    pub patch: Value,
}

pub struct Marking {
    pub path: String,
    pub uid: String,
    /// Until when the pod's ending is doubted. `None` takes its mark off.
    pub until: Option<Time>,
    pub patch: Value,
}

pub struct Eviction {
    pub path: String,
    pub uid: String,
    pub request: Value,
}

pub struct ReadPod {
    pub uid: String,
    /// `None` if it is not to come back.
    pub manifest: Option<Value>,
    /// Why the API server would not take the manifest again.
    pub refusal: Option<String>,
}

pub enum Outcome {
    Stored {
        uid: String,
        version: String,
        content: Box<(TicketSpec, Arc<TicketStatusV2>)>,
    },
    TicketDeleted,
    Suspended(bool),
    /// The uid and node of each pod that was pinned.
    Pinned(Vec<(String, String)>),
    /// The uid of each pod that needs no further marking, and its [`Marking::until`].
    Marked(Vec<(String, Option<Time>)>),
    /// By uid.
    Evicted(Vec<String>),
    Manifests(Vec<ReadPod>),
    Created,
    /// The pods cannot be created, since their namespace is gone or going.
    NamespaceGone,
    NotebookStopped,
    Done(Chore),
    Status(Value),
    Namespace,
    Bound(Binding),
    Noted,
    Failed {
        attempt: Attempt,
        failure: Failure,
    },
}

impl Errand {
    pub async fn run(self, api: Api) -> Outcome {
        let (attempt, outcome) = match self {
            Self::StoreTicket {
                namespace,
                object,
                content,
            } => {
                let stored = store(&api, &namespace, object).await.map(|stored| {
                    let field = |name: &str| text(&stored["metadata"][name]).to_owned();
                    Outcome::Stored {
                        uid: field("uid"),
                        version: field("resourceVersion"),
                        content,
                    }
                });
                (Attempt::Other("store its Ticket"), stored)
            }
            Self::DeleteTicket { path } => (
                Attempt::Other("delete its Ticket"),
                api.delete(&path, Value::Null)
                    .await
                    .map(|()| Outcome::TicketDeleted),
            ),
            Self::Suspend {
                path,
                patch,
                suspended,
            } => (
                Attempt::Other("suspend or resume it"),
                api.merge(&path, &patch)
                    .await
                    .map(|_| Outcome::Suspended(suspended)),
            ),
            Self::Pin(pods) => {
                let pinned = each(pods, |pod| pin(&api, pod)).await;
                (
                    Attempt::Other("send its pods to their nodes"),
                    pinned.map(Outcome::Pinned),
                )
            }
            Self::Mark(pods) => (
                Attempt::Other("mark its pods"),
                each(pods, |pod| mark(&api, pod)).await.map(Outcome::Marked),
            ),
            Self::Evict { pods, past_budgets } => (
                Attempt::Evict,
                each(pods, |pod| evict(&api, pod, past_budgets))
                    .await
                    .map(Outcome::Evicted),
            ),
            Self::ReadManifests(pods) => {
                let read = each(pods, |(path, uid)| read_manifest(&api, path, uid)).await;
                (
                    Attempt::Other("read its manifests"),
                    read.map(Outcome::Manifests),
                )
            }
            Self::CreatePods {
                collection,
                manifests,
            } => {
                let created = match each(manifests, |manifest| {
                    create_again(&api, &collection, manifest)
                })
                .await
                {
                    Err(failure)
                        if failure.code() == 404
                            || failure.to_string().contains("being terminated") =>
                    {
                        Ok(Outcome::NamespaceGone)
                    }
                    created => created.map(|_| Outcome::Created),
                };
                (Attempt::CreateAgain, created)
            }
            Self::StopNotebook { path, patch } => (
                Attempt::Other("stop its Notebook"),
                api.merge(&path, &patch)
                    .await
                    .map(|_| Outcome::NotebookStopped),
            ),
            Self::Chore(chore) => (
                Attempt::Other(chore.what),
                chore.run(&api).await.map(|()| Outcome::Done(chore)),
            ),
            Self::Status { path, status } => (
                Attempt::Other("write its status"),
                api.merge(&path, &json!({"status": status}))
                    .await
                    .map(|_| Outcome::Status(status)),
            ),
            Self::Namespace { name, exists } => {
                let (kind, namespace) = (
                    Kind::of("v1", "Namespace"),
                    json!({"metadata": {"name": name, "labels": {keys::PROJECT: name}}}),
                );
                let done = if exists {
                    api.merge(&kind.path("", &name), &namespace).await
                } else {
                    api.create(&kind.path("", ""), &namespace).await
                };
                (
                    Attempt::Other("make its namespace"),
                    done.map(|_| Outcome::Namespace),
                )
            }
            Self::Bind(binding) => binding.write(&api).await,
            // Nothing depends on an Event, so one that fails is dropped.
            Self::Note { path, event } => (
                Attempt::Other("post an Event"),
                Ok(api
                    .create(&path, &event)
                    .await
                    .map_or(Outcome::Noted, |_| Outcome::Noted)),
            ),
        };
        outcome.unwrap_or_else(|failure| Outcome::Failed { attempt, failure })
    }
}

/// Only the leader writes a Ticket, so whatever stands in its way is stale.
async fn store(api: &Api, namespace: &str, mut ticket: Value) -> Answer {
    let kind = Kind::own("Ticket");
    let path = kind.path(namespace, text(&ticket["metadata"]["name"]));
    let write = async |ticket: &Value| {
        if ticket["metadata"]["resourceVersion"].is_null() {
            api.create(&kind.path(namespace, ""), ticket).await
        } else {
            api.replace(&path, ticket).await
        }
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

/// Makes one request for each pod, several at a time. It fails only if all do: the next step sees
/// what is left.
async fn each<P, T, F>(pods: Vec<P>, request: impl FnMut(P) -> F) -> Result<Vec<T>, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let answers: Vec<_> = futures::stream::iter(pods)
        .map(request)
        .buffer_unordered(8)
        .collect()
        .await;
    if answers.iter().any(Result::is_ok) {
        Ok(answers.into_iter().flatten().collect())
    } else {
        answers.into_iter().collect()
    }
}

async fn pin(
    api: &Api,
    Pinning {
        path,
        uid,
        node,
        patch,
    }: Pinning,
) -> Result<(String, String), Failure> {
    api.merge(&path, &patch).await.map(|_| (uid, node))
}

/// A pod that cannot be marked, as when its annotations are full, is stopped all the same, or that
/// would make it immune.
async fn mark(api: &Api, pod: Marking) -> Result<(String, Option<Time>), Failure> {
    match api.merge(&pod.path, &pod.patch).await {
        Err(failure) if matches!(failure.code(), 400 | 403 | 413 | 422) => {
            tracing::warn!(pod = pod.path, %failure, "cannot mark it, so its controller may count how it ends");
        }
        Err(failure) if failure.code() != 404 => return Err(failure),
        _ => {}
    }
    Ok((pod.uid, pod.until))
}

async fn evict(
    api: &Api,
    Eviction { path, uid, request }: Eviction,
    past_budgets: bool,
) -> Result<String, Failure> {
    match api.create(&format!("{path}/eviction"), &request).await {
        // Several budgets over one pod give a 500.
        Err(failure) if past_budgets && matches!(failure.code(), 429 | 500) => {
            api.delete_with(&path, &request["deleteOptions"]).await?
        }
        Err(failure) if failure.code() != 404 => return Err(failure),
        _ => {}
    }
    Ok(uid)
}

async fn read_manifest(api: &Api, path: String, uid: String) -> Result<ReadPod, Failure> {
    let manifest = api
        .find(&path)
        .await?
        .filter(|pod| pod["metadata"]["uid"] == uid)
        .and_then(as_submitted);
    let mut refusal = None;
    if let Some(manifest) = &manifest {
        let collection = Kind::pod().path(text(&manifest["metadata"]["namespace"]), "");
        let failure = create_again(&api.dry_run(true), &collection, manifest.clone())
            .await
            .err();
        // The pod itself still counts against its ResourceQuota.
        refusal = failure
            .as_ref()
            .and_then(refusal_of_saved_pod)
            .filter(|why| !why.contains("exceeded quota"));
    }
    Ok(ReadPod {
        uid,
        manifest,
        refusal,
    })
}

pub(crate) async fn create_again(
    api: &Api,
    collection: &str,
    mut manifest: Value,
) -> Result<(), Failure> {
    forget(&mut manifest["metadata"], &["uid"]);
    api.create(collection, &manifest).await.map(drop)
}
