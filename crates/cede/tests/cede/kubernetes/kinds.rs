//! Every kind of workload. The tests play the operators of custom kinds, from their documented
//! behaviour.

use serde_json::{Value, json};

use super::{World, merged, pod, service};
use crate::assert_has;
use crate::harness::{Cluster, Job, Pods, Project, text, wait_until, wait_until_eq};

const CLASS: &str = "kueue.x-k8s.io/priority-class";

/// On one GPU, in projects `a` and `b` of no quota: preempted by priority and by quota, resumed,
/// and deleted. `operate` is called while waiting, and `delete` at the end.
fn life_of(world: &World, id: &str, operate: impl Fn(), delete: impl Fn()) {
    let await_phase = |id: &str, phase: &str| {
        wait_until_eq(&format!("the phase of {id}"), phase, || {
            (operate(), world.ticket(id)["phase"].clone()).1
        })
    };
    await_phase(id, "Running");
    assert_eq!(world.ticket(id)["priority"], "low", "{id}");
    for (project, class, quota, cause) in [("a", "high", 0, "Priority"), ("b", "low", 1, "Quota")] {
        world.patch("project", "b", json!({"spec": {"quota": {"gpus": quota}}}));
        let name = format!("for-{}", id.split('/').nth(1).unwrap());
        world.create(
            Job::new(&format!("{project}/{name}"))
                .gpus(1)
                .priority(class),
        );
        await_phase(&format!("{project}/job/{name}"), "Running");
        await_phase(id, "Suspended");
        assert_eq!(
            world.ticket(id)["standing"]["lastStop"]["why"]["cause"],
            cause,
            "{id}"
        );
        world.finish_job(&format!("{project}/{name}"));
        await_phase(id, "Running");
    }
    world.await_usage("a", 1);
    delete();
    world.await_usage("a", 0);
    wait_until("its Ticket is gone", || world.ticket(id).is_null());
}

fn one_gpu(cluster: Cluster) -> World {
    let world = World::on(cluster, &[1], &[("a", 0), ("b", 0)], &[]);
    world.set(json!({"minRuntimeCap": "0s"}));
    world
}

#[test]
fn a_bare_pod_is_created_again_as_it_was_submitted() {
    let world = one_gpu(Cluster::lease());
    world.create(merged(
        pod("a/notebook", 1),
        json!({"metadata": {"labels": {CLASS: "low"}}, "spec": {"hostname": "mine", "nodeName": "n1"}}),
    ));
    world.await_phase("a/pod/notebook", "Running");
    let first = world.get("pod", "a/notebook");
    let check_and_delete = || {
        let last = world.get("pod", "a/notebook");
        assert_ne!(last["metadata"]["uid"], first["metadata"]["uid"]);
        assert_eq!(last["spec"], first["spec"]);
        assert_eq!(
            last["metadata"]["annotations"]["cede.dev/submitted-at"],
            first["metadata"]["annotations"]["cede.dev/submitted-at"]
        );
        world.delete("pod", "a/notebook");
    };
    life_of(&world, "a/pod/notebook", || (), check_and_delete);
}

#[test]
fn services_are_suspended_and_resume_pod_by_pod() {
    let world = one_gpu(Cluster::lease());
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        world.create(service(kind, "a/web", 1, "low"));
        life_of(
            &world,
            &format!("a/{}/web#0", kind.to_lowercase()),
            || (),
            || world.delete(kind, "a/web"),
        );
    }
}

#[test]
fn a_cronjobs_job_takes_the_class_on_the_cronjob() {
    let world = one_gpu(Cluster::lease());
    let template = json!({"spec": Value::from(Job::new("a/any").gpus(1))["spec"]});
    let metadata = json!({"namespace": "a", "name": "nightly", "labels": {CLASS: "low"}});
    world.create(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": {"schedule": "0 0 29 2 *", "jobTemplate": template}}));
    world.kubectl(&[
        "create",
        "job",
        "-n",
        "a",
        "tonight",
        "--from=cronjob/nightly",
    ]);
    life_of(
        &world,
        "a/job/tonight",
        || (),
        || world.delete("job", "a/tonight"),
    );
}

fn define(cluster: &Cluster, api_version: &str, kind: &str) {
    let ((group, version), plural) = (
        api_version.split_once('/').unwrap(),
        format!("{}s", kind.to_lowercase()),
    );
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]});
    cluster.apply(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": spec}));
}

#[test]
fn kaiwos_kinds_and_described_kinds_are_workloads_too() {
    let cluster = Cluster::dedicated();
    let kinds = [
        ("kaiwo.silogen.ai/v1alpha1", "KaiwoJob"),
        ("kaiwo.silogen.ai/v1alpha1", "KaiwoService"),
        ("jobset.x-k8s.io/v1alpha2", "JobSet"),
        ("kubeflow.org/v1", "PyTorchJob"),
        ("example.com/v1", "Sweep"),
    ];
    kinds
        .iter()
        .for_each(|(api_version, kind)| define(&cluster, api_version, kind));
    let world = one_gpu(cluster);
    let sweep = json!({"apiVersion": "example.com/v1", "kind": "Sweep", "plural": "sweeps", "suspend": "spec.paused", "podSets": [{"template": "spec.pod"}]});
    world.set(json!({"minRuntimeCap": "0s", "workloadKinds": [sweep]}));
    wait_until("the webhook covers it", || {
        world
            .get("mutatingwebhookconfiguration", "cede")
            .to_string()
            .contains("sweeps")
    });
    let (template, job) = (
        json!({"spec": pod("a/x", 1)["spec"]}),
        Value::from(Job::new("a/x").gpus(1)),
    );
    let specs = [
        json!({"priorityClass": "low"}),
        json!({}),
        json!({"replicatedJobs": [{"name": "workers", "template": {"spec": job["spec"]}}]}),
        json!({"pytorchReplicaSpecs": {"Master": {"replicas": 1, "template": template}}}),
        json!({"pod": template}),
    ];
    for ((api_version, kind), spec) in kinds.into_iter().zip(specs) {
        let labels = if kind == "KaiwoJob" {
            json!({})
        } else {
            json!({CLASS: "low"})
        };
        let path = format!("/apis/{api_version}/namespaces/a/{}s", kind.to_lowercase());
        let made = world.api().post(&path, &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x", "labels": labels}, "spec": spec})).unwrap();
        let owned = |child: Value| {
            merged(
                child,
                json!({"metadata": {"ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": "x", "uid": made["metadata"]["uid"], "controller": true}]}}),
            )
        };
        let is_suspended = |field: &str| {
            world
                .api()
                .get(&format!("{path}/x"))
                .unwrap()
                .pointer(field)
                == Some(&json!(true))
        };
        let keep_pod =
            |field: &str| {
                match (is_suspended(field), world.get("pod", "a/x").is_null()) {
            (false, true) => drop(world.create(owned(merged(
                pod("a/x", 1),
                json!({"metadata": {"labels": {"training.kubeflow.org/replica-type": "master"}}}),
            )))),
            (true, false) => drop(world.api().delete("/api/v1/namespaces/a/pods/x", &json!({}))),
            _ => {}
        }
            };
        let (child, id) = match kind {
            "KaiwoJob" => (
                Some(merged(
                    job.clone(),
                    json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "kaiwo"}}, "spec": {"suspend": true, "template": {"spec": {"schedulerName": "kaiwo-scheduler"}}}}),
                )),
                "a/kaiwojob/x".into(),
            ),
            "KaiwoService" => (
                Some(merged(
                    service("Deployment", "a/x", 1, ""),
                    json!({"metadata": {"labels": null}}),
                )),
                "a/kaiwoservice/x#0".into(),
            ),
            "JobSet" => (
                Some(merged(
                    job.clone(),
                    json!({"spec": {"suspend": true, "template": {"metadata": {"labels": {"jobset.sigs.k8s.io/replicatedjob-name": "workers"}}}}}),
                )),
                "a/jobset/x".into(),
            ),
            _ => (None, format!("a/{}/x", kind.to_lowercase())),
        };
        let child = child.map_or_else(
            || "Pod".to_owned(),
            |child| text(&world.create(owned(child))["kind"]).to_owned(),
        );
        let operate = || match kind {
            "JobSet" => drop(world.patch(
                "job",
                "a/x",
                json!({"spec": {"suspend": is_suspended("/spec/suspend")}}),
            )),
            "PyTorchJob" => keep_pod("/spec/runPolicy/suspend"),
            "Sweep" => keep_pod("/spec/paused"),
            _ => {}
        };
        life_of(&world, &id, operate, || {
            world.delete(&child, "a/x");
            world
                .api()
                .delete(&format!("{path}/x"), &json!({}))
                .unwrap();
        });
        wait_until("its child is gone", || world.get(&child, "a/x").is_null());
    }
}

#[test]
fn a_rayjob_starts_whole_and_the_pod_that_submits_its_program_runs_too() {
    let cluster = Cluster::dedicated();
    ["RayJob", "RayCluster"]
        .iter()
        .for_each(|kind| define(&cluster, "ray.io/v1", kind));
    let world = one_gpu(cluster);
    let owned_by = |owner: &Value, child: Value| {
        let meta = &owner["metadata"];
        let reference = json!({"apiVersion": "ray.io/v1", "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"], "controller": true});
        merged(child, json!({"metadata": {"ownerReferences": [reference]}}))
    };
    let (jobs, clusters) = (
        "/apis/ray.io/v1/namespaces/a/rayjobs",
        "/apis/ray.io/v1/namespaces/a/rayclusters",
    );
    let groups = json!({
        "headGroupSpec": {"template": {"spec": pod("a/head", 0)["spec"]}},
        "workerGroupSpecs": [{"groupName": "gpu", "replicas": 1, "template": {"spec": pod("a/worker", 1)["spec"]}}],
    });
    let metadata = json!({"name": "x", "labels": {CLASS: "low"}});
    let job = json!({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": {"shutdownAfterJobFinishes": true, "rayClusterSpec": groups}});
    let job = world.api().post(jobs, &job).unwrap();
    let link = json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "x-1"}, "spec": groups});
    let link = world.api().post(clusters, &owned_by(&job, link)).unwrap();
    let operate = || {
        let suspended = world.api().get(&format!("{jobs}/x")).unwrap()["spec"]["suspend"] == true;
        for (name, gpus, group) in [("head", 0, "headgroup"), ("worker", 1, "gpu")] {
            let (id, labels) = (
                format!("a/{name}"),
                json!({"ray.io/node-type": name, "ray.io/group": group}),
            );
            match (suspended, world.get("pod", &id).is_null()) {
                (false, true) => drop(world.create(owned_by(
                    &link,
                    merged(pod(&id, gpus), json!({"metadata": {"labels": labels}})),
                ))),
                (true, false) => drop(
                    world
                        .api()
                        .delete(&format!("/api/v1/namespaces/a/pods/{name}"), &json!({})),
                ),
                _ => {}
            }
        }
    };
    life_of(&world, "a/rayjob/x", operate, || {
        world.create(owned_by(&job, Job::new("a/submitter").into()));
        wait_until_eq("the running pods", 3, || world.running(&Pods::all()).len());
        ["a/head", "a/worker"]
            .iter()
            .for_each(|id| world.delete("pod", id));
        world
            .api()
            .delete(&format!("{jobs}/x"), &json!({}))
            .unwrap();
    });
}

fn replicas(world: &World, app: &str) -> usize {
    world.running(&Pods::labelled("app", app)).len()
}

#[test]
fn of_five_replicas_with_a_minimum_of_four_only_one_goes() {
    let world = World::new(&[5], &[("a", 5)]);
    world.create(merged(
        service("Deployment", "a/web", 5, "low"),
        json!({"metadata": {"annotations": {"cede.dev/min-members": "4"}}}),
    ));
    (0..5).for_each(|number| world.await_phase(&format!("a/deployment/web#{number}"), "Running"));
    world.run([Job::new("a/first").gpus(1).priority("high")]);
    world.create(Job::new("a/second").gpus(1).priority("high"));
    assert_has(
        &world.await_reason("a/job/second", "ClusterFull"),
        "min-members",
    );
    assert_eq!(replicas(&world, "web"), 4);
}

#[test]
fn a_disruption_budget_holds_against_priority_and_gives_way_to_reclaim_on_the_record() {
    let world = World::new(&[2], &[("a", 0), ("b", 2)]);
    world.set(json!({"reclaimMaxWait": "1s"}));
    world.create(service("Deployment", "a/web", 2, "low"));
    let spec = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": "web"}}});
    world.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"namespace": "a", "name": "web"}, "spec": spec}));
    (0..2).for_each(|number| world.await_phase(&format!("a/deployment/web#{number}"), "Running"));
    world.create(Job::new("a/urgent").gpus(1).priority("high"));
    assert_has(
        &world.await_reason("a/job/urgent", "ClusterFull"),
        "PodDisruptionBudget a/web",
    );
    world.run([Job::new("b/owner").gpus(1)]);
    assert_eq!(
        world.preemptions()[0]["victims"][0]["overridden"][0]["kind"],
        "PodDisruptionBudget"
    );
}

#[test]
fn a_high_daemonset_has_victims_only_on_the_node_that_is_full() {
    let world = World::new(&[1, 2], &[("a", 3)]);
    world.run(["a/on-n1", "a/on-n2"].map(|id| {
        Job::new(id)
            .gpus(1)
            .priority("low")
            .pod_spec(json!({"nodeSelector": {"kubernetes.io/hostname": &id[5..]}}))
    }));
    world.create(service("DaemonSet", "a/agent", 0, "high"));
    wait_until_eq("its running pods", 2, || replicas(&world, "agent"));
    assert_eq!(world.running_jobs(), ["a/on-n2"]);
}

#[test]
fn a_deployment_preempted_ten_times_is_counted_by_its_real_pods() {
    let world = one_gpu(Cluster::lease());
    world.create(service("Deployment", "a/web", 1, "low"));
    for round in 0..10 {
        world.await_phase("a/deployment/web#0", "Running");
        world.run([Job::new(&format!("a/urgent{round}"))
            .gpus(1)
            .priority("high")]);
        world.finish_job(&format!("a/urgent{round}"));
    }
    world.await_phase("a/deployment/web#0", "Running");
    assert_eq!(
        world.ticket("a/deployment/web#0")["standing"]["interruptions"],
        10
    );
    world.delete("deployment", "a/web");
    world.await_usage("a", 0);
}

#[test]
fn a_rollout_at_a_limit_keeps_serving_and_names_the_remedy() {
    let world = World::new(&[8], &[]);
    world.add_project(Project::new("a").limit("gpus", 2));
    world.create(merged(
        service("Deployment", "a/web", 2, "low"),
        json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}}),
    ));
    wait_until_eq("its running pods", 2, || replicas(&world, "web"));
    world.patch(
        "deployment",
        "a/web",
        json!({"spec": {"template": {"metadata": {"labels": {"version": "two"}}}}}),
    );
    assert_has(
        &world.await_event("a/web", "QuotaExhausted"),
        "maxUnavailable",
    );
    assert_eq!(replicas(&world, "web"), 2);
    world.patch(
        "deployment",
        "a/web",
        json!({"spec": {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}}),
    );
    wait_until_eq("its new pods", 2, || {
        world.running(&Pods::labelled("version", "two")).len()
    });
}
