//! Writes that belong to no workload's start or stop. Each may be made twice, and is retried until
//! it is done or no longer wanted.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::agenda::{Agenda, Subject};
use super::errands::Errand;
use crate::api::{Api, Failure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Kaiwo,
    Autoscaler,
    LostPods,
    EndedPods,
}

/// Requests about one object, made in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Chore {
    /// The words that follow "cannot" in the log if the chore fails.
    pub what: &'static str,
    /// A workload's start waits for it.
    pub urgent: bool,
    pub requests: Vec<Request>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Creating an object that exists already succeeds.
    Create { collection: String, object: Value },
    /// A JSON merge patch.
    Merge { path: String, patch: Value },
    RemoveFinalizer {
        path: String,
        uid: String,
        finalizer: &'static str,
    },
    Delete {
        path: String,
        uid: String,
        /// Without waiting for its kubelet.
        by_force: bool,
    },
    /// The LocalQueue that Kaiwo looks for. Without a name, it is the one in Kaiwo's configuration.
    LocalQueue {
        namespace: String,
        name: Option<String>,
    },
}

impl Request {
    async fn send(&self, api: &Api) -> Result<(), Failure> {
        let answer = match self {
            Self::Create { collection, object } => api.create(collection, object).await.map(drop),
            Self::Merge { path, patch } => api.merge(path, patch).await.map(drop),
            Self::RemoveFinalizer {
                path,
                uid,
                finalizer,
            } => {
                let patch = json!({"metadata": {"uid": uid, "$deleteFromPrimitiveList/finalizers": [finalizer]}});
                api.merge_by_keys(path, &patch).await.map(drop)
            }
            Self::Delete {
                path,
                uid,
                by_force,
            } => {
                let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": by_force.then_some(0)});
                api.delete_with(path, &options).await
            }
            Self::LocalQueue { namespace, name } => {
                super::kaiwo::create_queue(api, namespace, name.as_deref()).await
            }
        };
        let creates = matches!(self, Self::Create { .. } | Self::LocalQueue { .. });
        match answer {
            // The object exists already, or another has taken its name.
            Err(failure) if failure.code() == 409 => Ok(()),
            Err(failure) if failure.code() == 404 && !creates => Ok(()),
            answer => answer,
        }
    }
}

impl Chore {
    pub async fn run(&self, api: &Api) -> Result<(), Failure> {
        for request in &self.requests {
            request.send(api).await?;
        }
        Ok(())
    }
}

/// By topic and by the name of the object.
#[derive(Default)]
pub struct Chores(BTreeMap<(Topic, String), Chore>);

impl Chores {
    pub fn add(&mut self, topic: Topic, name: String, chore: Chore, agenda: &mut Agenda) {
        let subject = Subject::Chore(topic, name.clone());
        if chore.urgent {
            agenda.push(subject)
        } else {
            agenda.put_off(subject)
        }
        self.0.insert((topic, name), chore);
    }

    pub fn remove(&mut self, topic: Topic, name: String) {
        self.0.remove(&(topic, name));
    }

    /// Makes these the topic's only chores.
    pub fn replace(&mut self, topic: Topic, chores: Vec<(String, Chore)>, agenda: &mut Agenda) {
        self.0.retain(|(other, _), _| *other != topic);
        for (name, chore) in chores {
            self.add(topic, name, chore, agenda);
        }
    }

    pub fn next_step(&self, topic: Topic, name: &str) -> Option<Errand> {
        self.0
            .get(&(topic, name.into()))
            .cloned()
            .map(Errand::Chore)
    }

    /// Removes a chore that is done, unless another has replaced it meanwhile.
    pub fn settle(&mut self, topic: Topic, name: String, done: &Chore) {
        let key = (topic, name);
        if self.0.get(&key) == Some(done) {
            self.0.remove(&key);
        }
    }
}
