//! What Kaiwo's controller expects of Kueue: a LocalQueue before it makes a Job, and an admitted
//! Workload before it looks at one. Without the Workload it stays Pending, and makes a finished Job
//! again once that has expired.

use cede_engine::{Resources, WorkloadId};
use serde_json::{Value, json};

use super::KubeDriver;
use super::chores::{Chore, Request, Topic};
use crate::api::{Api, Failure};
use crate::json::{container_resources, text};
use crate::kinds::Kind;
use crate::kueue::{JOB_UID, own_labels};
use crate::translate::{Cluster, Handle, Key, Tracked, Unit};

const DEFAULT_QUEUE: &str = "kaiwo";
/// Kueue's schema takes no more.
const MOST_POD_SETS: usize = 8;

impl KubeDriver {
    pub(super) fn provide_queues(&mut self, cluster: &mut Cluster) {
        // A queue is created only once its namespace is a project's.
        let queues: Vec<_> = cluster
            .kaiwo_queues
            .iter()
            .filter(|(namespace, _)| cluster.is_in_project(namespace))
            .cloned()
            .collect();
        for queue in queues {
            cluster.kaiwo_queues.remove(&queue);
            let (namespace, name) = queue;
            let key = format!(
                "{namespace}/localqueue/{}",
                name.as_deref().unwrap_or_default()
            );
            let requests = vec![Request::LocalQueue { namespace, name }];
            let chore = Chore {
                what: "create the LocalQueue that Kaiwo needs",
                urgent: false,
                requests,
            };
            self.chores.add(Topic::Kaiwo, key, chore, &mut self.agenda);
        }
    }

    /// Makes a workload's Kueue Workload say whether it has a run. One that has ended stays
    /// admitted, or Kaiwo would never see that it has.
    pub(super) fn tell_kaiwo(&mut self, cluster: &Cluster, id: &WorkloadId) {
        let (Some(ticket), Some(Tracked { unit, handling })) =
            (self.tickets.get_mut(id), cluster.tracked(id))
        else {
            return;
        };
        let Some(child) = &handling.kaiwo else { return };
        let admitted = unit.ended.is_some() || ticket.standing.run.is_some();
        if !admitted && ticket.standing.starts == 0 {
            return;
        }
        // Kaiwo looks for a Workload of each pod of a Deployment, and passes over pods that have
        // none.
        let subject = if child.handle.key.kind == "Deployment" {
            let Some(pod) = unit
                .pods
                .iter()
                .find(|pod| pod.node.is_some() && !pod.leaving)
            else {
                return;
            };
            let key = Key::new("", "Pod", &child.handle.key.namespace, &pod.name);
            Handle {
                key,
                api_version: "v1".into(),
                uid: pod.uid.clone(),
            }
        } else {
            child.handle.clone()
        };
        let told = Some((subject.uid.clone(), admitted));
        if std::mem::replace(&mut ticket.told_kaiwo, told.clone()) != told {
            let chore = workload(
                unit,
                &subject,
                child.queue.as_deref().unwrap_or(DEFAULT_QUEUE),
                admitted,
            );
            self.chores
                .add(Topic::Kaiwo, id.to_string(), chore, &mut self.agenda);
        }
    }
}

/// Creates the Workload of `subject`, which owns it, and writes its status.
fn workload(unit: &Unit, subject: &Handle, queue: &str, admitted: bool) -> Chore {
    let (kind, namespace) = (Kind::of_kueue("Workload"), &subject.key.namespace);
    let name = format!("{}-{}", subject.key.kind.to_lowercase(), subject.uid);
    let mut labels = own_labels();
    labels[JOB_UID] = json!(subject.uid);
    let mut sets: Vec<_> = unit
        .workload
        .pod_sets
        .iter()
        .take(MOST_POD_SETS)
        .map(|set| (set.count, set.shape.requests.clone()))
        .collect();
    // Nothing is known of the pods of a workload that has ended.
    if sets.is_empty() {
        sets.push((1, Resources::new()));
    }
    let pod_set = |(at, (count, requests)): (usize, (u32, Resources))| {
        let container = json!({"name": "main", "resources": container_resources(&requests)});
        json!({"name": format!("set-{at}"), "count": count, "template": {"spec": {"containers": [container]}}})
    };
    let owner = json!({"apiVersion": subject.api_version, "kind": subject.key.kind, "name": subject.key.name, "uid": subject.uid, "controller": true});
    let object = json!({
        "apiVersion": kind.api_version, "kind": kind.name,
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {"queueName": queue, "podSets": sets.into_iter().enumerate().map(pod_set).collect::<Vec<_>>()},
    });

    let now = format!("{:.0}", jiff::Timestamp::now());
    let (status, reason, message) = if admitted {
        ("True", "Admitted", "cede has admitted it")
    } else {
        (
            "False",
            "Pending",
            "cede has stopped it, and it waits to resume",
        )
    };
    let condition = |kind: &str| json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now});
    let patch =
        json!({"status": {"conditions": [condition("QuotaReserved"), condition("Admitted")]}});
    let requests = vec![
        Request::Create {
            collection: kind.path(namespace, ""),
            object,
        },
        Request::Merge {
            path: format!("{}/status", kind.path(namespace, &name)),
            patch,
        },
    ];
    Chore {
        what: "write the Kueue Workload that Kaiwo needs",
        urgent: false,
        requests,
    }
}

pub(super) async fn create_queue(
    api: &Api,
    namespace: &str,
    name: Option<&str>,
) -> Result<(), Failure> {
    let configurations = match name {
        Some(_) => Vec::new(),
        None => {
            api.list(&Kind::of("config.kaiwo.silogen.ai/v1alpha1", "KaiwoConfig").path("", ""))
                .await?
        }
    };
    let configured = |one: &Value| {
        Some(text(&one["spec"]["defaultClusterQueueName"]).to_owned())
            .filter(|name| !name.is_empty())
    };
    let name = name
        .map(String::from)
        .or_else(|| configurations.iter().find_map(configured));
    let (kind, name) = (
        Kind::of_kueue("LocalQueue"),
        name.as_deref().unwrap_or(DEFAULT_QUEUE),
    );
    let queue = json!({
        "apiVersion": kind.api_version, "kind": kind.name,
        "metadata": {"name": name, "labels": own_labels()}, "spec": {"clusterQueue": name},
    });
    match api.create(&kind.path(namespace, ""), &queue).await {
        // A name that no queue can have is its author's to correct, and Kaiwo says so.
        Err(failure) if failure.code() == 422 => Ok(()),
        created => created.map(drop),
    }
}
