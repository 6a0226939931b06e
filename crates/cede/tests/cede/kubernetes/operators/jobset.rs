//! JobSet 0.12, and the TrainJob of Kubeflow Trainer 2.3, which makes one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::stage::{
    CLASS, Operator, Stage, annotated, batch_template, holds, labelled, low, name, near, object,
};
use crate::assert_has;
use crate::harness::{Job, Pods, elements, text};
use crate::kubernetes::merged;

pub const OPERATORS: &[Operator] = &[("TrainJob", operate_trainer), ("JobSet", operate)];

const SET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
const ROLE: &str = "jobset.sigs.k8s.io/replicatedjob-name";

/// The Jobs are made at once, suspended or not, and one that has completed stays so.
fn operate(stage: &Stage, set: &Value) {
    if holds(set, "Completed") {
        return;
    }
    let (jobs, suspended) = (stage.children(set, "Job"), set["spec"]["suspend"] == true);
    let mut statuses = Vec::new();
    for role in elements(&set["spec"]["replicatedJobs"]) {
        let replicas = role["replicas"].as_u64().unwrap_or(1);
        for index in 0..replicas {
            let marks = json!({
                SET_NAME: name(set), ROLE: role["name"],
                "jobset.sigs.k8s.io/jobset-uid": set["metadata"]["uid"],
                "jobset.sigs.k8s.io/job-index": index.to_string(),
                "jobset.sigs.k8s.io/replicatedjob-replicas": replicas.to_string(),
                "jobset.sigs.k8s.io/restart-attempt": "0",
                "jobset.sigs.k8s.io/group-name": "default",
            });
            let mark = |object: Value| annotated(labelled(object, &marks), &marks);
            let spec = json!({"suspend": suspended, "completionMode": "Indexed", "template": mark(json!({}))});
            let job = object(
                "Job",
                &format!("{}-{}-{index}", name(set), text(&role["name"])),
                spec,
            );
            stage.ensure(set, mark(merged(role["template"].clone(), job)));
        }
        let count = |test: fn(&Value) -> bool| {
            jobs.iter()
                .filter(|job| job["metadata"]["labels"][ROLE] == role["name"] && test(job))
                .count()
        };
        statuses.push(json!({
            "name": role["name"], "succeeded": count(|job| holds(job, "Complete")), "failed": count(|job| holds(job, "Failed")),
            "active": count(|job| job["status"]["active"].as_u64() > Some(0)), "ready": count(|job| job["status"]["ready"].as_u64() > Some(0)),
            "suspended": count(|job| job["spec"]["suspend"] == true),
        }));
    }
    stage.update(set, json!({"status": {"replicatedJobsStatus": statuses}}));
    for job in jobs.iter().filter(|job| !holds(job, "Complete")) {
        stage.update(job, json!({"spec": {"suspend": suspended}}));
    }
    if !jobs.is_empty() && jobs.iter().all(|job| holds(job, "Complete")) {
        stage.conclude(set, "Completed");
    }
}

/// With a runtime like Trainer's own for PyTorch. None of the TrainJob's labels or annotations
/// reach the JobSet, and its `suspend` is written to the JobSet again whenever either of the two is
/// suspended.
fn operate_trainer(stage: &Stage, job: &Value) {
    let (trainer, suspended) = (&job["spec"]["trainer"], job["spec"]["suspend"] == true);
    let container =
        json!({"name": "node", "image": "trainer", "resources": trainer["resourcesPerNode"]});
    let pods = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    let nodes = json!({
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
        "spec": {"parallelism": trainer["numNodes"], "completions": trainer["numNodes"], "template": pods},
    });
    let spec = json!({"suspend": suspended, "replicatedJobs": [{"name": "node", "replicas": 1, "template": nodes}]});
    stage.ensure(job, object("JobSet", name(job), spec));
    let set = stage.read("JobSet", name(job));
    stage.update(&set, json!({"spec": {"suspend": suspended}}));
    if holds(&set, "Completed") && !holds(job, "Complete") {
        stage.conclude(job, "Complete");
    }
}

/// `jobs` Jobs of `pods` pods each.
fn role(name: &str, jobs: u32, pods: u32, template: Value) -> Value {
    let spec =
        json!({"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": template});
    json!({"name": name, "replicas": jobs, "template": {"spec": spec}})
}

fn job_set(name: &str, roles: &[Value]) -> Value {
    low("JobSet", name, json!({"replicatedJobs": roles}))
}

pub fn pods_with_affinity_to_their_own_set_start_together(stage: &Stage) {
    let template = near(batch_template(1), SET_NAME, "close");
    let set = stage.submit(job_set(
        "close",
        &[
            role("head", 1, 1, template.clone()),
            role("rest", 1, 1, template),
        ],
    ));
    stage.interrupt("jobset/close", &Pods::labelled(SET_NAME, "close"), 2, 1);
    stage.clear(&[&set]);
}

/// Each of the two nodes has one GPU.
pub fn a_budget_selects_pods_by_the_label_of_their_set(stage: &Stage) {
    let spec = json!({"minAvailable": 2, "selector": {"matchLabels": {SET_NAME: "guarded"}}});
    let metadata = json!({"namespace": "a", "name": "guard"});
    stage.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}));
    let set = stage.submit(job_set("guarded", &[role("only", 1, 2, batch_template(1))]));
    stage.until_running(&Pods::labelled(SET_NAME, "guarded"), 2);
    let urgent = stage.create(Job::new("a/blocked").gpus(1).priority("high"));
    assert_has(
        &stage.await_reason("a/job/blocked", "ClusterFull"),
        "PodDisruptionBudget a/guard",
    );
    stage.delete("poddisruptionbudget", "a/guard");
    stage.until_phase("job/blocked", "Running");
    stage.clear(&[&set, &urgent]);
}

/// Each of two racks holds two pods, so both of these would fit in one.
pub fn pods_are_spread_by_the_label_of_their_set(stage: &Stage) {
    let selector = json!({"matchLabels": {SET_NAME: "apart"}});
    let rule = json!({"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    let template = merged(
        batch_template(1),
        json!({"spec": {"topologySpreadConstraints": [rule]}}),
    );
    let set = stage.submit(job_set("apart", &[role("only", 1, 2, template)]));
    let pods = Pods::labelled(SET_NAME, "apart");
    stage.until_running(&pods, 2);
    assert_eq!(racks_of(stage, &pods).len(), 2);
    assert_eq!(stage.ticket("a/jobset/apart")["standing"]["starts"], 1);
    stage.clear(&[&set]);
}

fn racks_of(stage: &Stage, pods: &Pods) -> BTreeSet<String> {
    let rack_of = |pod: &Value| {
        stage.get("node", text(&pod["spec"]["nodeName"]))["metadata"]["labels"]["rack"].to_string()
    };
    stage.running(pods).iter().map(rack_of).collect()
}

pub fn a_job_that_has_completed_holds_nothing(stage: &Stage) {
    let set = stage.submit(job_set("halves", &[role("half", 2, 1, batch_template(1))]));
    let pods = Pods::labelled(SET_NAME, "halves");
    let started = stage.until_running(&pods, 2);
    stage.finish_job("a/halves-half-0");
    stage.until_usage(1);
    let neighbour = stage.create(Job::new("a/neighbour").gpus(1).priority("medium"));
    stage.until_phase("job/neighbour", "Running");
    assert_eq!(stage.until_running(&pods, 1), started[1..]);

    // The neighbour keeps its GPU, so the JobSet can resume only if it asks for no more than the
    // other.
    stage.interrupt("jobset/halves", &pods, 1, 1);
    stage.finish_job("a/halves-half-1");
    stage.until_phase("jobset/halves", "Finished");
    stage.clear(&[&set, &neighbour]);
}

pub fn a_job_runs_the_lesser_of_its_parallelism_and_completions(stage: &Stage) {
    let wide = merged(
        role("wide", 1, 2, batch_template(1)),
        json!({"template": {"spec": {"parallelism": 50}}}),
    );
    let set = stage.submit(job_set("few", &[wide]));
    stage.until_running(&Pods::labelled(SET_NAME, "few"), 2);
    stage.clear(&[&set]);
}

pub fn a_train_job_has_the_priority_on_itself(stage: &mut Stage) {
    let trainer = json!({"numNodes": 2, "resourcesPerNode": {"limits": {"amd.com/gpu": 1}}});
    let job = stage.submit(low(
        "TrainJob",
        "tune",
        json!({"runtimeRef": {"name": "torch"}, "trainer": trainer}),
    ));
    let pods = Pods::labelled(SET_NAME, "tune");
    stage.interrupt("trainjob/tune", &pods, 2, 1);
    assert_eq!(
        stage.read("JobSet", "tune")["metadata"]["labels"][CLASS],
        Value::Null
    );

    // Its Ticket may be stored under the name of the JobSet.
    stage.while_cede_is_down(|world| {
        let ticket = world.get("ticket", "a/trainjob-tune");
        world.delete("ticket", "a/trainjob-tune");
        let metadata = json!({"name": "jobset-tune", "uid": null, "resourceVersion": null});
        world.create(merged(
            ticket,
            json!({"metadata": metadata, "spec": {"workload": "a/jobset/tune"}}),
        ));
    });
    stage.until("its interruptions", 1, || {
        stage.ticket("a/trainjob/tune")["standing"]["interruptions"].clone()
    });
    stage.until("the former Ticket", Value::Null, || {
        stage.ticket("a/jobset/tune")
    });

    for (suspend, running) in [(true, 0), (false, 2)] {
        stage.patch("trainjob", "a/tune", json!({"spec": {"suspend": suspend}}));
        stage.until_running(&pods, running);
    }
    stage.finish_job("a/tune-node-0");
    stage.until_phase("trainjob/tune", "Finished");
    stage.clear(&[&job]);
}

pub fn a_key_of_kueues_that_does_not_count_is_warned_of(stage: &Stage) {
    let warnings = |key: &str| {
        let set = job_set(
            "written",
            &[role(
                "only",
                1,
                1,
                annotated(batch_template(1), &json!({key: "rack"})),
            )],
        );
        let set = labelled(set, &json!({"kueue.x-k8s.io/queue-name": "team"}));
        let output = stage
            .admin()
            .kubectl_with_input(&["create", "--dry-run=server", "-f", "-"], &set.to_string());
        assert!(output.status.success(), "{output:?}");
        output.stderr
    };
    assert_has(
        &warnings("kueue.x-k8s.io/podset-slice-required-topology"),
        "podset-slice-required-topology",
    );
    assert_eq!(warnings("kueue.x-k8s.io/podset-required-topology"), "");
}

/// Each of two racks holds two pods.
pub fn each_pod_set_gets_a_rack_of_its_own(stage: &Stage) {
    let in_one_rack = annotated(
        batch_template(1),
        &json!({"kueue.x-k8s.io/podset-required-topology": "rack"}),
    );
    let set = stage.submit(job_set(
        "racked",
        &["left", "right"].map(|name| role(name, 1, 2, in_one_rack.clone())),
    ));
    stage.until_running(&Pods::labelled(SET_NAME, "racked"), 4);
    for role in ["left", "right"] {
        let racks = racks_of(stage, &Pods::labelled(ROLE, role));
        assert_eq!(racks.len(), 1, "{role} is in {racks:?}");
    }
    stage.clear(&[&set]);
}
