//! The kinds of workload that `cede plan` takes, as their authors write them.

use serde_json::{Value, json};

use super::{object, plan_of, starts, template};
use crate::assert_has;
use crate::harness::{Job, Node, PriorityClass, text};
use crate::kubernetes::{merged, service};

/// Asserts that the first of these objects starts as `expected`, and takes exactly `gpus`.
#[track_caller]
fn assert_starts(objects: &[Value], expected: &[&str], gpus: u32) {
    let low = |number| {
        Job::new(&format!("a/filler{number}"))
            .gpus(1)
            .priority("low")
    };
    let classes = [PriorityClass::new("low", -1).into()];
    let plan = plan_of(
        objects
            .iter()
            .cloned()
            .chain(classes)
            .chain((0..8).map(|number| low(number).into())),
    );
    let (fillers, started): (Vec<_>, Vec<_>) = starts(&plan)
        .into_iter()
        .partition(|one| one.contains("filler"));
    assert_eq!(started, expected, "{plan:#}");
    assert_eq!(8 - fillers.len() as u32, gpus, "{plan:#}");
    assert_eq!(plan["passed_over"], json!([]));
}

#[test]
fn a_plan_takes_every_form_of_kaiwos_kinds() {
    let job = |spec| [object("kaiwo.silogen.ai/v1alpha1", "KaiwoJob", spec)];
    let service = |spec| [object("kaiwo.silogen.ai/v1alpha1", "KaiwoService", spec)];
    let batch = json!({"spec": {"parallelism": 3, "template": template(2)}});
    let ray = json!({"headGroupSpec": {"template": template(0)}, "workerGroupSpecs": [{"groupName": "g", "template": template(3)}]});
    assert_starts(&job(json!({"image": "trainer"})), &["a/kaiwojob/x 1"], 0);
    assert_starts(
        &job(json!({"image": "trainer", "gpus": 3})),
        &["a/kaiwojob/x 1"],
        3,
    );
    assert_starts(
        &job(json!({"resources": {"limits": {"amd.com/gpu": 2}}})),
        &["a/kaiwojob/x 1"],
        2,
    );
    assert_starts(&job(json!({"job": batch})), &["a/kaiwojob/x 3"], 6);
    assert_starts(
        &job(json!({"ray": true, "gpus": 6})),
        &["a/kaiwojob/x 3"],
        6,
    );
    assert_starts(
        &job(json!({"ray": true, "replicas": 4, "gpusPerReplica": 1})),
        &["a/kaiwojob/x 5"],
        4,
    );
    assert_starts(
        &job(json!({"rayJob": {"spec": {"rayClusterSpec": ray}}, "replicas": 2})),
        &["a/kaiwojob/x 3"],
        6,
    );
    assert_starts(
        &service(json!({"replicas": 2, "gpusPerReplica": 3})),
        &["a/kaiwoservice/x 1"; 2],
        6,
    );
    assert_starts(
        &service(json!({"deployment": {"spec": {"template": template(2)}}})),
        &["a/kaiwoservice/x 1"],
        2,
    );
    assert_starts(
        &service(json!({"ray": true, "gpus": 8})),
        &["a/kaiwoservice/x 3"],
        8,
    );
    assert_starts(
        &service(json!({"rayService": {"spec": {"rayClusterConfig": ray}}})),
        &["a/kaiwoservice/x 2"],
        3,
    );

    assert_eq!(
        plan_of(job(json!({"gpus": 1, "gpuModels": ["model-of-n2"]})))["start"][0]["nodes"],
        json!(["n2"])
    );
    assert_has(
        text(&plan_of(job(json!({"gpus": 8})))["notes"][0]["message"]),
        "only one of its 2 replicas",
    );
    let refused = plan_of(job(json!({"gpus": 1, "gpuVendor": "nvidia"})));
    assert_eq!(refused["wait"][0]["reason"], "GpuTypeUnavailable");
    assert_has(
        text(&refused["notes"][0]["message"]),
        "1 of nvidia.com/gpu and the nodes have 0",
    );
    // Kaiwo's Job expires an hour after it has finished.
    let done = plan_of(
        job(json!({"gpus": 1})).map(|job| merged(job, json!({"status": {"status": "COMPLETE"}}))),
    );
    assert_eq!(
        done["passed_over"],
        json!([{"kind": "KaiwoJob", "objects": ["a/x"], "why": "finished"}])
    );
}

#[test]
fn a_plan_takes_train_jobs_notebooks_and_leader_worker_sets() {
    const TRAINER: &str = "trainer.kubeflow.org/v1alpha1";
    let trainer = json!({"numNodes": 3, "resourcesPerNode": {"limits": {"amd.com/gpu": 2}}});
    let job = object(
        TRAINER,
        "TrainJob",
        json!({"runtimeRef": {"name": "x"}, "trainer": trainer}),
    );
    assert_starts(std::slice::from_ref(&job), &["a/trainjob/x 3"], 6);
    assert_has(
        text(&plan_of([job.clone()])["notes"][0]["message"]),
        "lacks its ClusterTrainingRuntime x",
    );

    let replicated = |name: &str, labels: Value| {
        let pods = json!({"spec": {"containers": [{"name": "node", "resources": {"limits": {"amd.com/gpu": 1}}}]}});
        json!({"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": pods}}})
    };
    let trains = json!({"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"});
    let runtime = |policy: Value, jobs: Value| {
        let spec = json!({"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}});
        object(TRAINER, "ClusterTrainingRuntime", spec)
    };
    let torch = runtime(
        json!({"numNodes": 2, "torch": {}}),
        json!([replicated("node", trains.clone())]),
    );
    let mpi = json!([
        replicated("node", json!({})),
        replicated("launcher", trains)
    ]);
    let mpi = runtime(json!({"mpi": {"runLauncherAsNode": true}}), mpi);
    assert_starts(&[job.clone(), torch.clone()], &["a/trainjob/x 3"], 6);
    assert_starts(&[job.clone(), mpi], &["a/trainjob/x 3"], 6);
    let on_n2 =
        json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "n2"}}}}});
    let patch =
        json!({"template": {"spec": {"replicatedJobs": [{"name": "node", "template": on_n2}]}}});
    let patched = merged(
        job,
        json!({"spec": {"trainer": null, "runtimePatches": [{"trainingRuntimeSpec": patch}]}}),
    );
    assert_eq!(
        plan_of([patched, torch])["start"][0]["nodes"],
        json!(["n2", "n2"])
    );

    let notebook = object(
        "kubeflow.org/v1",
        "Notebook",
        json!({"template": template(1)}),
    );
    assert_starts(std::slice::from_ref(&notebook), &["a/statefulset/x 1"], 1);
    let stopped = merged(
        notebook,
        json!({"metadata": {"annotations": {"kubeflow-resource-stopped": ""}}}),
    );
    assert_has(
        text(&plan_of([stopped])["passed_over"][0]["why"]),
        "kubeflow-resource-stopped",
    );

    let group = json!({"size": 3, "leaderTemplate": template(0), "workerTemplate": template(1)});
    let set = json!({"replicas": 2, "leaderWorkerTemplate": group});
    assert_starts(
        &[object(
            "leaderworkerset.x-k8s.io/v1",
            "LeaderWorkerSet",
            set,
        )],
        &["a/leaderworkerset/x 3"; 2],
        4,
    );
}

#[test]
fn a_plan_takes_kubernetes_own_kinds_as_their_authors_write_them() {
    let plain = |kind: &str| {
        merged(
            service(kind, "a/x", 3, ""),
            json!({"metadata": {"labels": null}}),
        )
    };
    let selector = json!({"matchLabels": null, "matchExpressions": [{"key": "app", "operator": "In", "values": ["x"]}]});
    for kind in ["Deployment", "ReplicaSet", "StatefulSet"] {
        let id = format!("a/{}/x 1", kind.to_lowercase());
        assert_starts(
            &[merged(plain(kind), json!({"spec": {"selector": selector}}))],
            &[id.as_str(); 3],
            3,
        );
    }
    assert_starts(&[plain("DaemonSet")], &["a/daemonset/x 1"; 2], 2);
    let more = [
        Node::new("n3")
            .gpus(1)
            .taint("other", "", "NoSchedule")
            .into(),
        plain("DaemonSet"),
    ];
    assert_eq!(
        (starts(&plan_of(more.clone())).len(), &plan_of(more)["wait"]),
        (2, &json!([]))
    );
    let named = merged(
        plain("Deployment"),
        json!({"spec": {"replicas": 1, "template": {"spec": {"nodeName": "n2"}}}}),
    );
    assert_eq!(plan_of([named])["start"][0]["nodes"], json!(["n2"]));

    let claims = json!({"spec": {"replicas": 1, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {"storageClassName": "local"}}]}});
    let only_n2 =
        json!([{"matchLabelExpressions": [{"key": "kubernetes.io/hostname", "values": ["n2"]}]}]);
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "local"}, "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": only_n2});
    assert_eq!(
        plan_of([merged(plain("StatefulSet"), claims), class])["start"][0]["nodes"],
        json!(["n2"])
    );

    let generated = Value::from(
        Job::new("a/x")
            .gpus(1)
            .merge(json!({"metadata": {"name": null, "generateName": "x-"}})),
    );
    assert_starts(
        &[generated.clone(), generated],
        &["a/job/x-00001 1", "a/job/x-00002 1"],
        2,
    );
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"job-name": "x"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    assert_eq!(
        plan_of([Job::new("a/x").pods(2).pod_spec(apart).into()])["start"][0]["nodes"],
        json!(["n1", "n2"])
    );
}
