//! KubeRay 1.7: RayJob, RayService, RayCluster, and Ray's autoscaler, which edits a RayCluster.

use serde_json::{Value, json};

use super::stage::{
    Operator, Stage, annotated, batch_template, holds, is_running, labelled, low, name, object,
    pod_from, template,
};
use crate::assert_has;
use crate::harness::{Job, Pods, elements, text};
use crate::kubernetes::merged;
use crate::kubernetes::program::Program;

pub const OPERATORS: &[Operator] = &[
    ("RayJob", operate_job),
    ("RayService", operate_service),
    ("RayCluster", operate_cluster),
];

const CLUSTER: &str = "ray.io/cluster";
const GROUP: &str = "ray.io/group";

pub fn nodes() -> Pods {
    Pods::labelled("ray.io/is-ray-node", "yes")
}

/// A RayJob makes a new cluster each time it is resumed, and then a Job that submits its program.
fn operate_job(stage: &Stage, job: &Value) {
    let (spec, suspended) = (&job["spec"], job["spec"]["suspend"] == true);
    let selected = spec["clusterSelector"][CLUSTER].as_str();
    let (clusters, submitters) = (
        stage.children(job, "RayCluster"),
        stage.children(job, "Job"),
    );
    let enter = |state: &str| stage.update(job, json!({"status": {"jobDeploymentStatus": state}}));
    let state = text(&job["status"]["jobDeploymentStatus"]);
    let cannot_suspend = spec["shutdownAfterJobFinishes"] != true || selected.is_some();
    let is_invalid =
        suspended && cannot_suspend || spec["ttlSecondsAfterFinished"].as_i64().unwrap_or(0) < 0;
    match state {
        "ValidationFailed" => {}
        "Complete" => clusters.iter().for_each(|cluster| stage.remove(cluster)),
        _ if is_invalid => enter("ValidationFailed"),
        "" => {
            let generated = format!(
                "{}-{}",
                name(job),
                text(&job["metadata"]["resourceVersion"])
            );
            let status = json!({"jobDeploymentStatus": "Initializing", "rayClusterName": selected.unwrap_or(&generated)});
            stage.update(job, json!({"status": status}));
        }
        "Initializing" | "Running" if suspended => enter("Suspending"),
        "Initializing" => {
            let (cluster_name, meta) = (text(&job["status"]["rayClusterName"]), &job["metadata"]);
            let origin = json!({"ray.io/originated-from-cr-name": name(job), "ray.io/originated-from-crd": "RayJob"});
            if selected.is_none() {
                let cluster = object("RayCluster", cluster_name, spec["rayClusterSpec"].clone());
                stage.ensure(
                    job,
                    labelled(
                        labelled(annotated(cluster, &meta["annotations"]), &meta["labels"]),
                        &origin,
                    ),
                );
            }
            if stage.read("RayCluster", cluster_name)["status"]["state"] == "ready" {
                let submitter = object(
                    "Job",
                    name(job),
                    json!({"backoffLimit": 2, "template": batch_template(0)}),
                );
                stage.ensure(job, labelled(submitter, &origin));
                stage.update(
                    job,
                    json!({"status": {"jobDeploymentStatus": "Running", "jobStatus": "RUNNING"}}),
                );
            }
        }
        "Running"
            if submitters
                .iter()
                .any(|submitter| holds(submitter, "Complete")) =>
        {
            stage.update(
                job,
                json!({"status": {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}}),
            );
        }
        "Suspending" if clusters.is_empty() && submitters.is_empty() => {
            stage.update(
                job,
                json!({"status": {"jobDeploymentStatus": "Suspended", "jobStatus": null}}),
            );
        }
        "Suspending" => clusters
            .iter()
            .chain(&submitters)
            .for_each(|child| stage.remove(child)),
        "Suspended" if !suspended => enter(""),
        _ => {}
    }
}

/// A RayService keeps one cluster, which has its labels and a generated name.
fn operate_service(stage: &Stage, service: &Value) {
    let cluster = object(
        "RayCluster",
        &format!("{}-x7k2p", name(service)),
        service["spec"]["rayClusterConfig"].clone(),
    );
    stage.ensure(service, labelled(cluster, &service["metadata"]["labels"]));
}

fn operate_cluster(stage: &Stage, cluster: &Value) {
    let (spec, pods) = (&cluster["spec"], stage.children(cluster, "Pod"));
    let wanted = if spec["suspend"] == true {
        Vec::new()
    } else {
        wanted_pods(cluster)
    };
    for pod in pods
        .iter()
        .filter(|pod| !wanted.iter().any(|one| name(one) == name(pod)))
    {
        stage.remove(pod);
    }
    if !wanted.is_empty() && pods.iter().filter(|pod| is_running(pod)).count() == wanted.len() {
        stage.update(cluster, json!({"status": {"state": "ready"}}));
    }
    wanted
        .into_iter()
        .for_each(|pod| stage.ensure(cluster, pod));
}

fn wanted_pods(cluster: &Value) -> Vec<Value> {
    let spec = &cluster["spec"];
    let pod = |template: &Value, node_type: &str, group: &str, index: u64| {
        let labels = json!({
            "ray.io/is-ray-node": "yes", CLUSTER: name(cluster), "ray.io/node-type": node_type, GROUP: group,
            "ray.io/identifier": format!("{}-{node_type}", name(cluster)),
            "app.kubernetes.io/name": "kuberay", "app.kubernetes.io/created-by": "kuberay-operator",
        });
        pod_from(
            template,
            &format!("{}-{group}-{index}", name(cluster)),
            &labels,
        )
    };
    let mut pods = vec![pod(
        &spec["headGroupSpec"]["template"],
        "head",
        "headgroup",
        0,
    )];
    if spec["enableInTreeAutoscaling"] == true {
        let autoscaler = json!({"name": "autoscaler", "image": "ray", "resources": {"limits": {"cpu": "500m", "memory": "512Mi"}}});
        pods[0]["spec"]["containers"]
            .as_array_mut()
            .unwrap()
            .push(autoscaler);
    }
    for group in elements(&spec["workerGroupSpecs"]) {
        let number = |field: &str, default: u64| group[field].as_u64().unwrap_or(default);
        let replicas =
            number("replicas", 0).clamp(number("minReplicas", 0), number("maxReplicas", u64::MAX));
        for index in 0..replicas * number("numOfHosts", 1) {
            pods.push(pod(
                &group["template"],
                "worker",
                text(&group["groupName"]),
                index,
            ));
        }
    }
    pods
}

/// A head without GPUs, and groups of workers with one each.
pub fn cluster_spec(groups: &[Value]) -> Value {
    let group = |counts: &Value| {
        merged(
            json!({"rayStartParams": {}, "template": template(1)}),
            counts.clone(),
        )
    };
    let groups: Vec<_> = groups.iter().map(group).collect();
    json!({"headGroupSpec": {"rayStartParams": {}, "template": template(0)}, "workerGroupSpecs": groups})
}

fn autoscaling_spec() -> Value {
    let group = json!({"groupName": "gpu", "replicas": 1, "minReplicas": 1, "maxReplicas": 20});
    merged(
        cluster_spec(&[group]),
        json!({"enableInTreeAutoscaling": true}),
    )
}

fn job(name: &str, cluster: Value) -> Value {
    low(
        "RayJob",
        name,
        json!({"entrypoint": "train", "shutdownAfterJobFinishes": true, "rayClusterSpec": cluster}),
    )
}

pub fn a_job_that_cannot_be_suspended_is_refused(stage: &Stage) {
    for shutdown in [Value::Null, json!(false)] {
        let kept = merged(
            job("kept", autoscaling_spec()),
            json!({"spec": {"shutdownAfterJobFinishes": shutdown}}),
        );
        assert_has(
            &format!("{:?}", stage.try_submit(&kept).unwrap_err()),
            "spec.shutdownAfterJobFinishes",
        );
    }
}

pub fn a_job_that_fails_validation_has_ended(stage: &Stage) {
    let invalid = merged(
        job("invalid", autoscaling_spec()),
        json!({"spec": {"ttlSecondsAfterFinished": -1}}),
    );
    let invalid = stage.submit(invalid);
    stage.await_usage("a", 1);
    stage.until_phase("rayjob/invalid", "Finished");
    stage.until_usage(0);
    stage.clear(&[&invalid]);
}

/// The node has six GPUs.
pub fn a_jobs_replicas_are_clamped(stage: &Stage) {
    let groups = [
        json!({"groupName": "raised", "replicas": 1, "minReplicas": 3, "maxReplicas": 9}),
        json!({"groupName": "lowered", "replicas": 5, "minReplicas": 0, "maxReplicas": 3}),
    ];
    let job = stage.submit(job("clamped", cluster_spec(&groups)));
    stage.interrupt("rayjob/clamped", &nodes(), 7, 1);
    for group in ["raised", "lowered"] {
        assert_eq!(
            stage.running(&Pods::labelled(GROUP, group)).len(),
            3,
            "{group}"
        );
    }
    stage.until_running(&Pods::of_job("a/clamped"), 1);
    stage.finish_job("a/clamped");
    stage.until_phase("rayjob/clamped", "Finished");
    stage.clear(&[&job]);
}

/// KubeRay asks Ray how the program ended, so only a suspension keeps it from counting that.
pub fn a_job_is_suspended_before_its_report_is_answered(stage: &Stage) {
    let saver = job("saver", autoscaling_spec());
    let saver = stage.submit(annotated(saver, &json!({"cede.dev/checkpoint-time": "0s"})));
    stage.until_running(&nodes(), 2);
    stage.until_phase("rayjob/saver", "Running");
    let head = Program::in_only(stage, &Pods::labelled(GROUP, "headgroup"));
    let urgent = stage.create(Job::new("a/urgent").gpus(6).priority("high"));
    head.await_request(stage);
    head.report(stage, 7);
    assert_eq!(stage.read("RayJob", "saver")["spec"]["suspend"], true);
    stage.until_phase("job/urgent", "Running");
    stage.clear(&[&saver, &urgent]);
}

/// Takes the one cluster, which runs one worker, up to three, past the node's room, and down again.
fn scale_up_and_down(stage: &Stage, id: &str) {
    let scale = |replicas: u32| {
        let cluster = stage.all("RayCluster").remove(0);
        let group = merged(
            cluster["spec"]["workerGroupSpecs"][0].clone(),
            json!({"replicas": replicas}),
        );
        stage.update(&cluster, json!({"spec": {"workerGroupSpecs": [group]}}));
    };
    let first = stage.until_running(&nodes(), 2);
    stage.until_phase(id, "Running");
    scale(3);
    stage.until_running(&nodes(), 4);
    stage.until_usage(3);

    let neighbour = stage.create(Job::new("a/neighbour").gpus(3).priority("low"));
    stage.until_phase("job/neighbour", "Running");
    scale(4);
    stage.operate();
    stage.settle();
    assert_eq!(
        stage.running(&nodes()).len(),
        4,
        "{id} runs on while a worker finds no room"
    );

    let next = stage.create(Job::new("a/next").gpus(2).priority("low"));
    scale(1);
    stage.until_phase("job/next", "Running");
    assert_eq!(
        stage.until_running(&nodes(), 2),
        first,
        "{id} was never restarted"
    );
    stage.remove(&neighbour);
    stage.remove(&next);
    stage.until_usage(1);
}

pub fn a_jobs_cluster_grows_and_shrinks(stage: &Stage) {
    let job = stage.submit(job("elastic", autoscaling_spec()));
    scale_up_and_down(stage, "rayjob/elastic");
    stage.clear(&[&job]);
}

pub fn a_cluster_grows_shrinks_and_runs_the_jobs_that_select_it(stage: &Stage) {
    let cluster = stage.submit(low("RayCluster", "shared", autoscaling_spec()));
    scale_up_and_down(stage, "raycluster/shared");
    stage.interrupt("raycluster/shared", &nodes(), 2, 6);

    let guest = stage.submit(low(
        "RayJob",
        "guest",
        json!({"entrypoint": "train", "clusterSelector": {CLUSTER: "shared"}}),
    ));
    assert_ne!(guest["spec"]["suspend"], true);
    stage.until_running(&Pods::of_job("a/guest"), 1);
    stage.finish_job("a/guest");
    stage.until("its state", "Complete", || {
        stage.read("RayJob", "guest")["status"]["jobDeploymentStatus"].clone()
    });
    stage.clear(&[&guest, &cluster]);
}
