//! Kaiwo, which learns from Kueue's objects whether its work may run. Kueue's controller is not
//! there.

use serde_json::{Value, json};

use super::stage::{CLASS, Operator, Stage, collection, holds, labelled, name, object, template};
use super::{definitions, ray};
use crate::harness::{Job, Node, Pods, text, wait_until};
use crate::kubernetes::merged;

pub const OPERATORS: &[Operator] = &[
    ("KaiwoJob", operate),
    ("KaiwoService", operate),
    ("AppWrapper", operate_wrapper),
];
pub const KUEUE_KINDS: [&str; 2] = ["LocalQueue", "Workload"];

const NAME: &str = "kaiwo.silogen.ai/name";

/// Each pass either records a new status or, if there is none, makes what is missing.
fn operate(stage: &Stage, workload: &Value) {
    let before = text(&workload["status"]["status"]);
    if matches!(before, "COMPLETE" | "FAILED") {
        return;
    }
    let wanted = child(workload);
    let actual = stage.read(text(&wanted["kind"]), name(workload));
    let status = if is_admitted(stage, workload, &actual) {
        observe(stage, &actual, before)
    } else {
        "PENDING"
    };
    if status != before {
        stage.update(workload, json!({"status": {"status": status}}));
    } else if !stage.read("LocalQueue", queue(workload)).is_null() {
        // Kaiwo makes a missing LocalQueue only for a ClusterQueue, and gives up if there is none.
        stage.ensure(workload, wanted);
    }
}

/// An AppWrapper makes its component at once. Its controller's deadlines for missing pods are not
/// played.
fn operate_wrapper(stage: &Stage, wrapper: &Value) {
    stage.ensure(
        wrapper,
        wrapper["spec"]["components"][0]["template"].clone(),
    );
}

fn queue(workload: &Value) -> &str {
    workload["spec"]["clusterQueue"].as_str().unwrap_or("kaiwo")
}

/// Kaiwo looks for one Workload by the uid of its Job, RayJob or AppWrapper, or of each pod of its
/// Deployment.
fn is_admitted(stage: &Stage, workload: &Value, child: &Value) -> bool {
    let subjects = match text(&child["kind"]) {
        "" => return false,
        "Deployment" => stage.pods(&Pods::labelled(
            "kaiwo.silogen.ai/run-id",
            text(&workload["metadata"]["uid"]),
        )),
        _ => vec![child.clone()],
    };
    let (all, mut found) = (stage.all("Workload"), Vec::new());
    for subject in subjects {
        let is_its = |one: &&Value| {
            one["metadata"]["labels"]["kueue.x-k8s.io/job-uid"] == subject["metadata"]["uid"]
        };
        assert!(
            all.iter().filter(is_its).count() <= 1,
            "Kaiwo gives up on two Workloads for {}",
            name(&subject)
        );
        found.extend(all.iter().find(is_its));
    }
    !found.is_empty() && found.iter().all(|one| holds(one, "Admitted"))
}

/// The status of a workload that is admitted.
fn observe(stage: &Stage, child: &Value, before: &str) -> &'static str {
    let count = |field: &str| child["status"][field].as_u64().unwrap_or(0);
    match text(&child["kind"]) {
        "Deployment" if child["spec"]["replicas"].as_u64() > Some(count("availableReplicas")) => {
            "STARTING"
        }
        "Deployment" => "RUNNING",
        "AppWrapper" if stage.running(&ray::nodes()).is_empty() => "STARTING",
        "AppWrapper" => "RUNNING",
        "RayJob" => match text(&child["status"]["jobStatus"]) {
            "RUNNING" => "RUNNING",
            "SUCCEEDED" => "COMPLETE",
            _ => "STARTING",
        },
        _ if holds(child, "SuccessCriteriaMet") => "COMPLETE",
        _ if holds(child, "Suspended") => "PENDING",
        _ if holds(child, "Failed") || count("failed") > 0 => "FAILED",
        _ if count("ready") > 0 || before == "RUNNING" => "RUNNING",
        _ if count("active") > 0 => "STARTING",
        _ => "PENDING",
    }
}

/// For a workload with `gpusPerReplica: 1`.
fn child(workload: &Value) -> Value {
    let (spec, is_service) = (&workload["spec"], workload["kind"] == "KaiwoService");
    let own = json!({
        NAME: name(workload), "kaiwo.silogen.ai/run-id": workload["metadata"]["uid"], "kaiwo.silogen.ai/user": "",
        "kaiwo.silogen.ai/type": if is_service { "service" } else { "job" },
    });
    let kueues =
        json!({"kueue.x-k8s.io/queue-name": queue(workload), CLASS: spec["priorityClass"]});
    let pods = |gpus: u32, restart: &str| {
        labelled(
            merged(
                template(gpus),
                json!({"spec": {"schedulerName": "kaiwo-scheduler", "restartPolicy": restart}}),
            ),
            &own,
        )
    };
    let ray_cluster = || {
        let count = &spec["replicas"];
        let workers = json!({"groupName": "default-worker-group", "replicas": count, "minReplicas": count, "maxReplicas": count, "template": pods(1, "Never")});
        merged(
            ray::cluster_spec(&[workers]),
            json!({"headGroupSpec": {"template": pods(0, "Never")}}),
        )
    };
    let child = if is_service && spec["ray"] == true {
        let service = labelled(
            object(
                "RayService",
                name(workload),
                json!({"rayClusterConfig": ray_cluster()}),
            ),
            &own,
        );
        object(
            "AppWrapper",
            name(workload),
            json!({"components": [{"template": service}]}),
        )
    } else if is_service {
        let app = json!({"app": name(workload)});
        let template = labelled(labelled(pods(1, "Always"), &app), &kueues);
        let spec = json!({"replicas": spec["replicas"], "selector": {"matchLabels": app}, "template": template});
        object("Deployment", name(workload), spec)
    } else if spec["ray"] == true {
        object(
            "RayJob",
            name(workload),
            json!({"entrypoint": "train", "shutdownAfterJobFinishes": true, "rayClusterSpec": ray_cluster()}),
        )
    } else {
        let spec = json!({"suspend": true, "backoffLimit": 0, "ttlSecondsAfterFinished": 3600, "template": pods(1, "Never")});
        object("Job", name(workload), spec)
    };
    labelled(labelled(child, &own), &kueues)
}

fn submit(stage: &Stage, kind: &str, name: &str, spec: Value) -> Value {
    let usual =
        json!({"image": "trainer", "replicas": 1, "gpusPerReplica": 1, "priorityClass": "low"});
    stage.submit(object(kind, name, merged(usual, spec)))
}

#[track_caller]
fn until_status(stage: &Stage, workload: &Value, status: &str) {
    let look = || stage.read(text(&workload["kind"]), name(workload))["status"]["status"].clone();
    stage.until(&format!("the status of {}", name(workload)), status, look);
}

/// The node has six GPUs.
pub fn a_job_is_admitted_while_it_runs_and_runs_once(stage: &Stage) {
    let blocker = stage.create(Job::new("a/blocker").gpus(6).priority("medium"));
    stage.await_phase("a/job/blocker", "Running");
    let job = submit(stage, "KaiwoJob", "once", json!({}));
    stage.until("its reason", "ClusterFull", || {
        stage.ticket("a/kaiwojob/once")["reason"].clone()
    });
    assert!(!is_admitted(stage, &job, &stage.read("Job", "once")));
    stage.remove(&blocker);
    until_status(stage, &job, "RUNNING");

    stage.preempt("kaiwojob/once", 6);
    stage.until("whether it is admitted", false, || {
        is_admitted(stage, &job, &stage.read("Job", "once"))
    });
    until_status(stage, &job, "PENDING");
    stage.relent();
    until_status(stage, &job, "RUNNING");

    // Kaiwo may be slow to look. Were the Job no longer admitted by then, it would be made again
    // once it expires.
    stage.finish_job("a/once");
    stage.await_phase("a/kaiwojob/once", "Finished");
    stage.settle();
    until_status(stage, &job, "COMPLETE");
    stage.patch(
        "job",
        "a/once",
        json!({"spec": {"ttlSecondsAfterFinished": 0}}),
    );
    stage.until("its Job", Value::Null, || stage.read("Job", "once"));
    stage.operate();
    assert_eq!(stage.read("Job", "once"), Value::Null);
    stage.clear(&[&job]);
}

pub fn a_ray_job_is_admitted(stage: &Stage) {
    let job = submit(
        stage,
        "KaiwoJob",
        "spread",
        json!({"ray": true, "replicas": 2, "clusterQueue": "research"}),
    );
    until_status(stage, &job, "RUNNING");
    stage.interrupt("kaiwojob/spread", &ray::nodes(), 3, 5);
    stage.until_running(&Pods::of_job("a/spread"), 1);
    stage.finish_job("a/spread");
    until_status(stage, &job, "COMPLETE");
    stage.clear(&[&job]);
}

pub fn a_service_is_admitted_replica_by_replica(stage: &Stage) {
    let service = submit(stage, "KaiwoService", "serve", json!({"replicas": 2}));
    until_status(stage, &service, "RUNNING");
    stage.until_phase("kaiwoservice/serve#1", "Running");
    stage.preempt("kaiwoservice/serve#1", 6);
    until_status(stage, &service, "PENDING");
    stage.relent();
    until_status(stage, &service, "RUNNING");
    stage.until_running(&Pods::labelled(NAME, "serve"), 2);
    stage.clear(&[&service]);
}

pub fn a_ray_service_is_admitted_through_its_wrapper(stage: &Stage) {
    let service = submit(
        stage,
        "KaiwoService",
        "llm",
        json!({"ray": true, "replicas": 2}),
    );
    until_status(stage, &service, "RUNNING");
    stage.until_running(&ray::nodes(), 3);
    stage.until_phase("raycluster/llm-x7k2p", "Running");
    stage.preempt("raycluster/llm-x7k2p", 5);
    until_status(stage, &service, "PENDING");
    stage.relent();
    until_status(stage, &service, "RUNNING");
    stage.until_running(&ray::nodes(), 3);
    stage.clear(&[&service]);
}

/// The API server drops a field that a schema lacks without failing the write. So cede first writes
/// where all is kept, and what it wrote is then put to the real schemas strictly.
#[test]
#[ignore = "it needs the makers' schemas: cargo xtask crds"]
fn what_cede_writes_for_kaiwo_has_only_fields_that_kueue_knows() {
    let stage = Stage::new(OPERATORS, &[]);
    definitions::define_without_schemas(&stage, &KUEUE_KINDS);
    stage.add_node(Node::new("n1").gpus(2));
    for kind in ["KaiwoJob", "KaiwoService"] {
        until_status(
            &stage,
            &submit(&stage, kind, &kind.to_lowercase(), json!({})),
            "RUNNING",
        );
    }
    let written = KUEUE_KINDS.map(|kind| stage.all(kind)).concat();
    assert_eq!(written.len(), 3, "a queue, and a Workload for each");

    let cluster = stage.without_cede();
    definitions::undefine(&cluster, &KUEUE_KINDS);
    definitions::define(&cluster, &KUEUE_KINDS);
    for object in written {
        let path = format!(
            "{}?fieldValidation=Strict&dryRun=All",
            collection(text(&object["kind"]))
        );
        let anew = merged(
            object,
            json!({"metadata": {"resourceVersion": null, "uid": null, "managedFields": null}}),
        );
        wait_until("the real schema accepts it", || {
            cluster.api().post(&path, &anew)
        });
    }
}
