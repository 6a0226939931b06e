//! A change groups again only what it bears on, and comes to the same as grouping everything.

use std::collections::BTreeMap;

use cede_api::keys;
use cede_engine::{Precedence, Standing, WorkloadId};
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::{cluster_of, gpu_spec, job, object};
use crate::translate::changes::Regrouped;
use crate::translate::{Cluster, Key};

fn replica_set() -> Value {
    object("apps/v1", "ReplicaSet", "web", &json!({}))
}

fn leader_worker_set() -> Value {
    let template = json!({"size": 2, "workerTemplate": {"spec": gpu_spec(&json!({}))}});
    let spec = json!({"spec": {"leaderWorkerTemplate": template}});
    object(
        "leaderworkerset.x-k8s.io/v1",
        "LeaderWorkerSet",
        "serve",
        &spec,
    )
}

/// A gated pod that mounts a claim of its own name.
fn pod(name: &str, metadata: &Value) -> Value {
    let volume = json!({"persistentVolumeClaim": {"claimName": name}});
    let spec = gpu_spec(&json!({"schedulingGates": [{"name": keys::GATE}], "volumes": [volume]}));
    object(
        "v1",
        "Pod",
        name,
        &json!({"metadata": metadata, "spec": spec}),
    )
}

fn replica(number: u32) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true});
    let metadata = json!({"ownerReferences": [owner], "labels": {"app": "web"}});
    pod(&format!("web-{number:03}"), &metadata)
}

fn group_member(number: u32) -> Value {
    let label = |name: &str| format!("leaderworkerset.sigs.k8s.io/{name}");
    let labels = json!({
        label("name"): "serve",
        label("group-index"): (number / 2).to_string(),
        label("worker-index"): (number % 2).to_string(),
    });
    pod(&format!("serve-{number:03}"), &json!({"labels": labels}))
}

fn running(mut pod: Value, ready: bool) -> Value {
    let ready = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
    let spec = json!({"schedulingGates": null, "nodeName": "n1"});
    let status = json!({"phase": "Running", "conditions": [ready]});
    json_patch::merge(&mut pod, &json!({"spec": spec, "status": status}));
    pod
}

fn claim(name: &str) -> Value {
    let spec = json!({"spec": {"volumeName": name}});
    object("v1", "PersistentVolumeClaim", name, &spec)
}

fn late_class(name: &str, is_default: bool) -> Value {
    let annotations =
        json!({"storageclass.kubernetes.io/is-default-class": is_default.to_string()});
    let class = json!({
        "metadata": {"namespace": null, "annotations": annotations},
        "volumeBindingMode": "WaitForFirstConsumer", "provisioner": "kubernetes.io/no-provisioner",
    });
    object("storage.k8s.io/v1", "StorageClass", name, &class)
}

/// Without a class, it is of the default one.
fn unbound_claim(name: &str, class: Option<&str>, gib: u32) -> Value {
    let resources = json!({"requests": {"storage": format!("{gib}Gi")}});
    let spec = json!({"spec": {"storageClassName": class, "resources": resources}});
    object("v1", "PersistentVolumeClaim", name, &spec)
}

/// A volume of 2 GiB that no claim has, in a zone of its own name.
fn volume(name: &str, class: &str) -> Value {
    let metadata = json!({"namespace": null, "labels": {"topology.kubernetes.io/zone": name}});
    let spec = json!({"storageClassName": class, "capacity": {"storage": "2Gi"}});
    let volume = json!({"metadata": metadata, "spec": spec});
    object("v1", "PersistentVolume", name, &volume)
}

fn job_with_own_claims(name: &str, class: &str) -> Value {
    let template = json!({"volumeClaimTemplate": unbound_claim("", Some(class), 1)});
    job(
        name,
        1,
        &json!({"volumes": [{"name": "scratch", "ephemeral": template}]}),
    )
}

fn budget(name: &str, labels: &Value) -> Value {
    let spec = json!({"spec": {"maxUnavailable": 1, "selector": {"matchLabels": labels}}});
    object("policy/v1", "PodDisruptionBudget", name, &spec)
}

fn quota(pods: u32) -> Value {
    let spec = json!({"spec": {"hard": {"pods": pods}}});
    object("v1", "ResourceQuota", "pods", &spec)
}

/// The workloads that are built again for what has changed.
fn regrouped(cluster: &mut Cluster) -> Vec<String> {
    let mut before = Regrouped::new();
    cluster.regroup(&mut before, &mut Vec::new());

    cluster.take_changes();
    before.keys().map(ToString::to_string).collect()
}

#[test]
fn news_of_one_pod_among_hundreds_builds_one_replica_again() {
    let mut objects = vec![replica_set(), leader_worker_set()];
    objects.extend([budget("all", &json!({})), quota(1000)]);
    for number in 0..200 {
        objects.extend([replica(number), group_member(number)].map(|pod| running(pod, true)));
    }
    let cluster = &mut cluster_of(true, &objects);

    cluster.apply(&running(replica(7), false)).unwrap();
    assert_eq!(regrouped(cluster), ["a/replicaset/web#7"]);
    cluster.apply(&claim("web-008")).unwrap();
    assert_eq!(regrouped(cluster), ["a/replicaset/web#8"]);
    cluster.set_stopping(&"a/replicaset/web#9".into(), true);
    assert_eq!(regrouped(cluster), ["a/replicaset/web#9"]);
    cluster.delete(&Key::of(&replica(50)));
    assert_eq!(regrouped(cluster), ["a/replicaset/web#50"]);
    cluster.apply(&replica(200)).unwrap();
    assert_eq!(regrouped(cluster), ["a/replicaset/web#50"]);
    cluster.apply(&replica(201)).unwrap();
    assert_eq!(regrouped(cluster), ["a/replicaset/web#200"]);
    cluster.apply(&running(group_member(7), false)).unwrap();
    assert_eq!(regrouped(cluster), ["a/leaderworkerset/serve#3"]);
}

#[test]
fn news_of_a_volume_builds_again_only_the_workloads_that_have_it_or_could() {
    let mut objects = vec![
        replica_set(),
        late_class("fast", true),
        late_class("slow", false),
    ];
    objects.extend((0..200).map(replica));
    objects.extend((4..100).map(|number| claim(&format!("web-{number:03}"))));
    for number in 100..200 {
        objects.push(unbound_claim(&format!("web-{number}"), Some("slow"), 1));
        objects.push(job_with_own_claims(&format!("slow-{number}"), "slow"));
    }
    objects.extend([
        unbound_claim("web-001", Some("fast"), 1),
        unbound_claim("web-002", None, 1),
        unbound_claim("web-003", Some("fast"), 3),
        job_with_own_claims("fast", "fast"),
    ]);
    let cluster = &mut cluster_of(true, &objects);

    cluster.apply(&volume("web-007", "other")).unwrap();
    assert_eq!(regrouped(cluster), ["a/replicaset/web#7"]);
    let suited = ["a/job/fast", "a/replicaset/web#1", "a/replicaset/web#2"];
    cluster.apply(&volume("new", "fast")).unwrap();
    assert_eq!(regrouped(cluster), suited);
    cluster.delete(&Key::of(&volume("new", "fast")));
    assert_eq!(regrouped(cluster), suited);
}

#[test]
fn a_budgets_new_selector_bears_only_on_the_pods_that_it_picks_or_picked() {
    let in_shard = |number: u32| {
        let mut pod = running(replica(number), true);
        pod["metadata"]["labels"]["shard"] = json!(number.to_string());
        pod
    };
    let objects = Vec::from_iter((0..200).map(in_shard).chain([replica_set()]));
    let cluster = &mut cluster_of(true, &objects);
    let of_shard = |shard: &str| budget("shard", &json!({"app": "web", "shard": shard}));

    cluster.apply(&of_shard("7")).unwrap();
    assert_eq!(cluster.tallies.stale.len(), 1);
    assert_eq!(regrouped(cluster), ["a/replicaset/web#7"]);
    cluster.apply(&of_shard("8")).unwrap();
    assert_eq!(cluster.tallies.stale.len(), 2);
    assert_eq!(
        regrouped(cluster),
        ["a/replicaset/web#7", "a/replicaset/web#8"]
    );
    cluster.delete(&Key::of(&of_shard("8")));
    assert_eq!(cluster.tallies.stale.len(), 1);
    assert_eq!(regrouped(cluster), ["a/replicaset/web#8"]);
}

fn waiting_with(priority: i32) -> Precedence {
    Precedence::of(&Standing::default(), None, Some(priority))
}

/// How many claims on a quota are served again for what has changed.
fn served(cluster: &mut Cluster) -> usize {
    cluster.regroup(&mut Regrouped::new(), &mut Vec::new());
    let count = cluster.share_quotas();
    // The second look leaves no claim marked by the grouping that followed the first.
    cluster.take_changes();
    cluster.take_changes();
    count
}

#[test]
fn a_change_among_thousands_of_claims_on_a_quota_serves_a_few_of_them_again() {
    // Three paths through a tree of 2,000 have about 40 claims on them.
    const FEW: usize = 150;
    let name = |number: u32| format!("j{number:04}");
    let id = |number: u32| WorkloadId::new("a", "job", &name(number));
    let jobs = (0..2000).map(|number| job(&name(number), 1, &json!({})));
    let cluster = &mut cluster_of(
        false,
        &Vec::from_iter(jobs.chain([quota(1001), running(replica(1), true)])),
    );
    for number in 0..2000 {
        cluster.set_precedence(&id(number), waiting_with(0));
    }
    assert_eq!(served(cluster), 2000);
    let first_refused = |cluster: &Cluster| cluster.allowances.keys().next().cloned();
    assert_eq!(first_refused(cluster), Some(id(1000)));

    cluster.set_precedence(&id(1999), waiting_with(1));
    assert!(served(cluster) < FEW);
    assert_eq!(first_refused(cluster), Some(id(999)));
    cluster.apply(&running(replica(0), true)).unwrap();
    assert!(served(cluster) < FEW);
    assert_eq!(first_refused(cluster), Some(id(998)));
    cluster.delete(&Key::of(&job(&name(5), 1, &json!({}))));
    assert!(served(cluster) < FEW);
    assert_eq!(first_refused(cluster), Some(id(999)));
    assert_eq!(served(cluster), 0);
}

fn unschedulable(mut pod: Value) -> Value {
    let condition = json!({"type": "PodScheduled", "reason": "Unschedulable"});
    pod["spec"]["schedulingGates"] = Value::Null;
    pod["status"] = json!({"conditions": [condition]});
    pod
}

#[test]
fn outside_projects_news_of_one_pod_bears_on_no_other() {
    let mut cluster = Cluster::default();
    cluster.apply(&replica_set()).unwrap();
    for number in 0..200 {
        cluster.apply(&unschedulable(replica(number))).unwrap();
    }
    cluster.take_changes();
    cluster.apply(&running(replica(7), true)).unwrap();
    assert_eq!(regrouped(&mut cluster), ["a/pod/web-007"]);
    assert_eq!((cluster.units().count(), cluster.outside.len()), (199, 1));
}

/// Marks every root, and drops every sum.
fn forget_shortcuts(cluster: &mut Cluster) {
    cluster.dirty.extend(cluster.memories.keys().cloned());
    cluster.touch_namespace("a");
    cluster.tallies = Default::default();
    cluster.count_again_in("a");
    cluster.shares = Default::default();
    cluster
        .shares
        .stale
        .extend(cluster.allowances.keys().cloned());
    let counters = [
        budget("all", &json!({})),
        budget("web", &json!({})),
        quota(0),
    ];
    cluster.tallies.changed.extend(counters.iter().map(Key::of));
}

enum Change {
    Apply(Value),
    Delete(Key),
    SetStopping(WorkloadId, bool),
    SetPriority(WorkloadId, i32),
}

/// The next thing to happen to one of a few pods, or to what is around them.
fn random_change(
    random: &mut ChaCha8Rng,
    pods: &mut BTreeMap<Key, Value>,
    cluster: &Cluster,
) -> Change {
    let number = random.random_range(0..8);
    let mut pod = if random.random() {
        replica(number)
    } else {
        group_member(number)
    };
    let key = Key::of(&pod);
    if random.random_ratio(1, 5) {
        let project = json!({"apiVersion": cede_api::API_VERSION, "kind": "Project", "metadata": {"name": "a"}, "spec": {}});
        let surroundings = [
            project,
            replica_set(),
            leader_worker_set(),
            job("train", number + 1, &json!({})),
            job(&format!("tune-{}", number % 3), 2, &json!({})),
            claim(&key.name),
            unbound_claim(&key.name, [None, Some("fast")][number as usize % 2], 1),
            job_with_own_claims("scratch", "fast"),
            late_class("fast", number < 6),
            volume(&key.name, "fast"),
            quota(4 + 2 * number),
            budget("all", &json!({})),
            budget("web", &json!({"app": "web"})),
            budget(
                "web",
                &json!({"leaderworkerset.sigs.k8s.io/worker-index": "1"}),
            ),
        ];
        let object = surroundings.into_iter().choose(random).unwrap();
        return if random.random_ratio(1, 4) {
            Change::Delete(Key::of(&object))
        } else {
            Change::Apply(object)
        };
    }
    if random.random_ratio(1, 5)
        && let Some(unit) = cluster.units().choose(random)
    {
        return Change::SetStopping(unit.workload.id.clone(), random.random());
    }
    if random.random_ratio(1, 8)
        && let Some(id) = cluster.claimants.iter().choose(random)
    {
        return Change::SetPriority(id.clone(), random.random_range(0..3));
    }
    let Some(old) = pods.remove(&key) else {
        pod["metadata"]["uid"] = json!(random.random::<u64>().to_string());
        if random.random_ratio(1, 4) {
            pod["metadata"]["annotations"] =
                json!({keys::REPLICA: random.random_range(0..10).to_string()});
        }
        pods.insert(key, pod.clone());
        return Change::Apply(pod);
    };
    // The driver writes a replica's number on the pod that it sends to a node.
    let number = cluster
        .membership
        .get(&key)
        .and_then(WorkloadId::replica_index);
    pod = old;
    if let Some(number) = number {
        pod["metadata"]["annotations"] = json!({keys::REPLICA: number.to_string()});
    }
    match random.random_range(0..7) {
        _ if pod["status"]["phase"] == "Failed" => return Change::Delete(key),
        0 => return Change::Delete(key),
        1 => pod["status"] = json!({"phase": "Failed"}),
        2 => pod["metadata"]["deletionTimestamp"] = json!("2027-01-01T00:00:00Z"),
        3 if pod["spec"]["nodeName"].is_null() => pod = unschedulable(pod),
        _ => pod = running(pod, random.random()),
    }
    pods.insert(key, pod.clone());
    Change::Apply(pod)
}

#[test]
fn grouping_only_what_changed_comes_to_the_same_as_grouping_everything() {
    for seed in 0..40 {
        let (mut random, mut pods) = (ChaCha8Rng::seed_from_u64(seed), BTreeMap::new());
        let mut clusters =
            [(); 2].map(|()| cluster_of(true, &[replica_set(), leader_worker_set()]));
        for step in 0..300 {
            let change = random_change(&mut random, &mut pods, &clusters[0]);
            for cluster in &mut clusters {
                match &change {
                    Change::Apply(object) => cluster.apply(object).unwrap(),
                    Change::Delete(key) => cluster.delete(key),
                    Change::SetStopping(id, stopping) => cluster.set_stopping(id, *stopping),
                    Change::SetPriority(id, value) => {
                        cluster.set_precedence(id, waiting_with(*value))
                    }
                }
            }
            if random.random() {
                continue;
            }
            let [partly, wholly] = &mut clusters;
            forget_shortcuts(wholly);
            let context = format!("seed {seed}, step {step}");
            assert_eq!(
                partly.take_changes().events,
                wholly.take_changes().events,
                "{context}"
            );
            assert_eq!(partly.units, wholly.units, "{context}");
            assert_eq!(partly.membership, wholly.membership, "{context}");
            assert_eq!(partly.outside, wholly.outside, "{context}");
            assert_eq!(partly.allowances, wholly.allowances, "{context}");
        }
    }
}
