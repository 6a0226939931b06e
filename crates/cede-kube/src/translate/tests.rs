//! The translation, where the order of news or a dump's lack of a dry run decides the outcome.

mod claims;
mod increments;
mod parts;
mod shortcuts;

use cede_engine::{Event, Fact, Span, WorkloadId};
use serde_json::{Value, json};

use super::{Cluster, Key};

fn object(api_version: &str, kind: &str, name: &str, rest: &Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "a", "name": name, "uid": name}});
    json_patch::merge(&mut object, rest);
    object
}

fn cluster_of(complete: bool, objects: &[Value]) -> Cluster {
    let mut cluster = Cluster::new(complete);
    cluster
        .apply(&json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Project", "metadata": {"name": "a"}, "spec": {}}))
        .unwrap();
    objects
        .iter()
        .for_each(|object| cluster.apply(object).unwrap());
    cluster.take_changes();
    cluster
}

fn gpu_spec(more: &Value) -> Value {
    let mut spec =
        json!({"containers": [{"name": "main", "resources": {"limits": {"amd.com/gpu": 1}}}]});
    json_patch::merge(&mut spec, more);
    spec
}

fn job(name: &str, pods: u32, spec: &Value) -> Value {
    object(
        "batch/v1",
        "Job",
        name,
        &json!({"spec": {"suspend": true, "parallelism": pods, "template": {"spec": gpu_spec(spec)}}}),
    )
}

#[test]
fn facts_about_silent_nodes_are_told_only_when_they_change() {
    let mut cluster = Cluster::default();
    let waits = |lost, forced| {
        [
            Fact::LostAfter(Span::minutes(lost)),
            Fact::ForceAfter(Some(Span::minutes(forced))),
        ]
    };
    assert_eq!(cluster.take_facts(), waits(4, 5));
    let mut facts_after = |kind: &str, name: &str, spec: Value| {
        let api_version = if kind == "Node" {
            "v1"
        } else {
            "cede.dev/v1alpha1"
        };
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        cluster.apply(&object).unwrap();
        cluster.take_facts()
    };
    let silent = |since| {
        [Fact::Silent {
            node: "n1".into(),
            since,
        }]
    };
    let fenced =
        json!({"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]});
    assert_eq!(facts_after("Node", "n1", json!({})), []);
    assert_eq!(
        facts_after("Node", "n1", fenced.clone()),
        silent(Some(Fact::FENCED))
    );
    assert_eq!(facts_after("Node", "n1", fenced), []);
    assert_eq!(facts_after("Node", "n1", json!({})), silent(None));
    assert_eq!(
        facts_after(
            "Settings",
            "cede",
            json!({"lostNodes": {"resumeAfter": "1m"}})
        ),
        waits(1, 1)
    );
}

#[test]
fn a_caller_that_takes_no_facts_hears_of_a_rejected_pod_by_an_event() {
    let pod = |status: Value| {
        let spec = gpu_spec(&json!({"nodeName": "n1"}));
        object("v1", "Pod", "p", &json!({"spec": spec, "status": status}))
    };
    let mut cluster = cluster_of(true, &[pod(json!({"phase": "Pending"}))]);
    let rejected =
        json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no cards"});
    cluster.apply(&pod(rejected)).unwrap();
    let expected = Event::Rejected {
        node: "n1".into(),
        why: "UnexpectedAdmissionError: no cards".into(),
    };
    assert!(cluster.changes().events.contains(&expected));
    assert_eq!(cluster.take_facts(), []);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum News {
    Terminating,
    Gone,
    Replaced,
    /// The engine has released the stopped run.
    StopOver,
}

#[test]
fn a_stopped_replica_is_never_taken_as_lost_however_the_news_is_ordered_and_batched() {
    use News::{Gone, Replaced, StopOver, Terminating};
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true}]);
    let pod = |name: &str, spec: Value| {
        object(
            "v1",
            "Pod",
            name,
            &json!({"metadata": {"ownerReferences": owner}, "spec": gpu_spec(&spec)}),
        )
    };
    let (old, id) = (
        pod("old", json!({"nodeName": "n1"})),
        WorkloadId::from("a/replicaset/web#0"),
    );
    let mut terminating = old.clone();
    terminating["metadata"]["deletionTimestamp"] = json!("2027-01-01T00:00:00Z");
    let new = pod(
        "new",
        json!({"schedulingGates": [{"name": cede_api::keys::GATE}]}),
    );
    let running = || {
        cluster_of(
            true,
            &[
                object("apps/v1", "ReplicaSet", "web", &json!({})),
                old.clone(),
            ],
        )
    };

    let orders = [
        [Terminating, Replaced, Gone, StopOver],
        [Terminating, Gone, Replaced, StopOver],
        [Terminating, Gone, StopOver, Replaced],
    ];
    for (order, looks) in orders
        .into_iter()
        .flat_map(|order| (0..16).map(move |looks| (order, looks)))
    {
        let mut cluster = running();
        cluster.set_stopping(&id, true);
        cluster.take_changes();
        for (step, news) in order.into_iter().enumerate() {
            match news {
                Terminating => cluster.apply(&terminating).unwrap(),
                Gone => cluster.delete(&Key::of(&old)),
                Replaced => cluster.apply(&new).unwrap(),
                StopOver => {
                    // The engine releases a run only after it has been told that the pod is gone.
                    cluster.take_changes();
                    cluster.set_stopping(&id, false);
                }
            }
            if looks & (1 << step) != 0 {
                cluster.take_changes();
            }
        }
        cluster.take_changes();
        assert_eq!(
            cluster.unit(&id).unwrap().replica,
            Some((0, 0)),
            "{order:?}, looking after {looks:04b}"
        );
    }

    let mut cluster = running();
    cluster.delete(&Key::of(&old));
    cluster.apply(&new).unwrap();
    cluster.take_changes();
    assert_eq!(
        cluster.unit(&id).unwrap().replica,
        Some((0, 1)),
        "a pod that nobody stopped is lost"
    );
}

#[test]
fn without_a_dry_run_admission_is_worked_out_from_the_objects_and_its_gaps_are_named() {
    let class = json!({"metadata": {"namespace": null}, "overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": {"nodeSelector": {"pool": "safe"}}});
    let limits = json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1"}, "default": {"cpu": "2", "memory": "1Ki"}}]}});
    let node = json!({"metadata": {"namespace": null}, "spec": {"taints": [{"key": "amd.com/gpu", "effect": "NoSchedule"}]}});
    let mut cluster = cluster_of(
        false,
        &[
            object("v1", "Node", "n1", &node),
            object("node.k8s.io/v1", "RuntimeClass", "sandbox", &class),
            object("v1", "LimitRange", "defaults", &limits),
            job("known", 1, &json!({"runtimeClassName": "sandbox"})),
            job("unknown", 1, &json!({"runtimeClassName": "other"})),
        ],
    );
    let shape = |cluster: &Cluster| {
        cluster
            .unit(&"a/job/known".into())
            .unwrap()
            .workload
            .pod_sets[0]
            .shape
            .clone()
    };
    assert_eq!(
        (
            shape(&cluster).requests["cpu"],
            shape(&cluster).requests["memory"]
        ),
        (1250, 1024)
    );
    assert_eq!(
        shape(&cluster).node_rules[0].terms,
        [[cede_api::label_is("pool", "safe")]]
    );
    assert!(shape(&cluster).tolerations.is_empty());
    let unseen = cluster.unseen_admission().join("\n");
    assert!(
        unseen.contains("RuntimeClass other was not seen")
            && unseen.contains("so it is taken not to"),
        "{unseen}"
    );

    let toleration = json!({"key": "amd.com/gpu", "operator": "Exists", "effect": "NoSchedule"});
    cluster
        .apply(&object(
            "v1",
            "Pod",
            "admitted",
            &json!({"spec": gpu_spec(&json!({"nodeName": "n1", "tolerations": [toleration]}))}),
        ))
        .unwrap();
    cluster.take_changes();
    assert_eq!(
        shape(&cluster).tolerations[0].key.as_deref(),
        Some("amd.com/gpu")
    );
}

#[test]
fn a_quota_counts_limits_and_only_the_pods_in_its_scope() {
    let sized = |cpu: u32, deadline: Value| json!({"activeDeadlineSeconds": deadline, "containers": [{"resources": {"requests": {"cpu": 1}, "limits": {"cpu": cpu}}}]});
    let quota = object(
        "v1",
        "ResourceQuota",
        "timed",
        &json!({"spec": {"hard": {"limits.cpu": "8"}, "scopes": ["Terminating"]}}),
    );
    let cluster = cluster_of(
        false,
        &[
            quota,
            job("fits", 2, &sized(4, json!(60))),
            job("large", 3, &sized(3, json!(60))),
            job("untimed", 9, &sized(4, Value::Null)),
        ],
    );
    let refused: Vec<_> = cluster
        .units()
        .filter(|unit| unit.workload.fault.is_some())
        .map(|unit| unit.workload.id.as_str())
        .collect();
    assert_eq!(refused, ["a/job/large"]);
}

#[test]
fn an_index_that_has_failed_for_good_is_not_asked_for() {
    let mut job = job("sweep", 8, &json!({}));
    json_patch::merge(
        &mut job,
        &json!({"spec": {"completions": 8}, "status": {"succeeded": 1, "failedIndexes": "1,3-5"}}),
    );
    assert_eq!(
        cluster_of(true, &[job])
            .units()
            .next()
            .unwrap()
            .workload
            .pod_sets[0]
            .count,
        3
    );
}

#[test]
fn the_engine_is_told_of_each_eviction_that_kubernetes_would_refuse() {
    let budget = |name: &str| {
        object(
            "policy/v1",
            "PodDisruptionBudget",
            name,
            &json!({"spec": {"minAvailable": 1, "selector": {}}}),
        )
    };
    let unready = object(
        "v1",
        "Pod",
        "unready",
        &json!({"spec": gpu_spec(&json!({"nodeName": "n1"})), "status": {"phase": "Running"}}),
    );
    let mut cluster = cluster_of(true, &[unready]);
    let mut must_stay_with = |name: &str| {
        cluster.apply(&budget(name)).unwrap();
        let must_stay = |event| {
            if let Event::Budget(budget) = event {
                Some(budget.must_stay)
            } else {
                None
            }
        };
        cluster
            .take_changes()
            .events
            .into_iter()
            .filter_map(must_stay)
            .collect::<Vec<_>>()
    };
    assert_eq!(must_stay_with("first"), [2]);
    assert_eq!(must_stay_with("second"), [u32::MAX; 2]);
}

#[test]
fn a_group_made_of_labelled_pods_is_as_large_as_its_largest() {
    let template = json!({"spec": gpu_spec(&json!({}))});
    let spec = json!({"spec": {"replicas": 0, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template}}});
    let mut objects = vec![object(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        "serve",
        &spec,
    )];
    for (index, gpus) in [0, 0, 8].into_iter().enumerate() {
        let label = |name: &str| format!("leaderworkerset.sigs.k8s.io/{name}");
        let labels = json!({label("name"): "serve", label("group-index"): "0", label("worker-index"): index.to_string()});
        let spec = json!({"nodeName": "n1", "containers": [{"resources": {"limits": {"amd.com/gpu": gpus}}}]});
        objects.push(object(
            "v1",
            "Pod",
            &format!("p{index}"),
            &json!({"metadata": {"labels": labels}, "spec": spec}),
        ));
    }
    let cluster = cluster_of(true, &objects);
    let workers = &cluster
        .unit(&"a/leaderworkerset/serve#0".into())
        .unwrap()
        .workload
        .pod_sets[1];
    assert_eq!(workers.shape.requests["amd.com/gpu"], 8);
}

#[test]
fn only_a_pod_inherits() {
    let mut forged = job("forged", 1, &json!({}));
    let inherited =
        json!({"annotations": {cede_api::keys::SUBMITTED_BY: "somebody-else"}}).to_string();
    forged["metadata"]["annotations"] =
        json!({cede_api::keys::INHERITED: inherited, cede_api::keys::SUBMITTED_BY: "me"});
    assert_eq!(
        cluster_of(true, &[forged])
            .units()
            .next()
            .unwrap()
            .workload
            .submitter,
        "me"
    );
}

#[test]
fn a_template_names_no_submitter() {
    // It has no stamp, as it was made before cede was installed.
    let mut old = job("old", 1, &json!({}));
    old["spec"]["template"]["metadata"]["annotations"] =
        json!({cede_api::keys::SUBMITTED_BY: "somebody-else"});
    let cluster = cluster_of(true, &[old]);
    assert_eq!(cluster.units().next().unwrap().workload.submitter, "");
}
