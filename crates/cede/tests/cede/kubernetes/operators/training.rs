//! Kubeflow's training operator 1.9 (PyTorchJob, TFJob, JAXJob) and MPI operator 0.8 (MPIJob).

use serde_json::{Value, json};

use super::stage::{
    Operator, Stage, annotated, batch_template, holds, is_running, labelled, low, name, near,
    object, pod_from,
};
use crate::harness::{Job, Pods, text, wait_until};
use crate::kubernetes::merged;
use crate::kubernetes::program::Program;

pub const OPERATORS: &[Operator] = &[
    ("PyTorchJob", operate),
    ("TFJob", operate),
    ("JAXJob", operate),
    ("MPIJob", operate_mpi),
];

const JOB_NAME: &str = "training.kubeflow.org/job-name";

/// The field of a kind's `spec` that holds its roles.
fn roles_field(kind: &str) -> String {
    format!(
        "{}ReplicaSpecs",
        kind.trim_end_matches("Job").to_lowercase()
    )
}

fn operate(stage: &Stage, job: &Value) {
    let pods = stage.children(job, "Pod");
    if holds(job, "Succeeded") {
        return;
    }
    if job["spec"]["runPolicy"]["suspend"] == true {
        pods.iter().for_each(|pod| stage.remove(pod));
    } else if !pods.is_empty() && pods.iter().all(|pod| pod["status"]["phase"] == "Succeeded") {
        stage.conclude(job, "Succeeded");
    } else {
        wanted_pods(job)
            .into_iter()
            .for_each(|pod| stage.ensure(job, pod));
    }
}

fn wanted_pods(job: &Value) -> Vec<Value> {
    let (kind, mut pods) = (text(&job["kind"]), Vec::new());
    for (role, spec) in job["spec"][roles_field(kind)].as_object().unwrap() {
        let role = role.to_lowercase();
        for index in 0..spec["replicas"].as_u64().unwrap() {
            let labels = json!({
                JOB_NAME: name(job),
                "training.kubeflow.org/operator-name": format!("{}-controller", kind.to_lowercase()),
                "training.kubeflow.org/replica-type": role,
                "training.kubeflow.org/replica-index": index.to_string(),
                "training.kubeflow.org/job-role": (role != "worker").then_some("master"),
            });
            pods.push(pod_from(
                &spec["template"],
                &format!("{}-{role}-{index}", name(job)),
                &labels,
            ));
        }
    }
    pods
}

/// The workers are pods, and the launcher is a Job that is suspended with the MPIJob.
fn operate_mpi(stage: &Stage, job: &Value) {
    let (spec, workers) = (&job["spec"], stage.children(job, "Pod"));
    let (roles, suspended) = (
        &spec["mpiReplicaSpecs"],
        spec["runPolicy"]["suspend"] == true,
    );
    let labels = |role: &str| json!({JOB_NAME: name(job), "training.kubeflow.org/operator-name": "mpi-operator", "training.kubeflow.org/job-role": role});
    let launcher = stage.children(job, "Job").pop();
    if launcher
        .as_ref()
        .is_some_and(|launcher| holds(launcher, "Complete"))
    {
        if !holds(job, "Succeeded") {
            stage.conclude(job, "Succeeded");
        }
        return workers.iter().for_each(|worker| stage.remove(worker));
    }
    let count = if suspended {
        0
    } else {
        roles["Worker"]["replicas"].as_u64().unwrap() as usize
    };
    for index in 0..count {
        let worker = pod_from(
            &roles["Worker"]["template"],
            &format!("{}-worker-{index}", name(job)),
            &labels("worker"),
        );
        stage.ensure(
            job,
            labelled(
                worker,
                &json!({"training.kubeflow.org/replica-index": index.to_string()}),
            ),
        );
    }
    let are_ready = workers.iter().filter(|worker| is_running(worker)).count() >= count;
    if let Some(launcher) = launcher {
        stage.update(&launcher, json!({"spec": {"suspend": suspended}}));
    } else if are_ready || spec["launcherCreationPolicy"] != "WaitForWorkersReady" {
        let template = labelled(roles["Launcher"]["template"].clone(), &labels("launcher"));
        let launcher = object(
            "Job",
            &format!("{}-launcher", name(job)),
            json!({"suspend": suspended, "template": template}),
        );
        stage.ensure(job, labelled(launcher, &json!({"app": name(job)})));
    }
    if suspended {
        workers.iter().for_each(|worker| stage.remove(worker));
    }
}

/// Each role has its number of pods and of GPUs for each. The pods have affinity to a label that
/// the operator adds.
fn job(kind: &str, name: &str, roles: &[(&str, u32, u32)]) -> Value {
    let role = |&(role, replicas, gpus): &(&str, u32, u32)| {
        (
            role.to_owned(),
            json!({"replicas": replicas, "template": near(batch_template(gpus), JOB_NAME, name)}),
        )
    };
    low(
        kind,
        name,
        json!({roles_field(kind): Value::Object(roles.iter().map(role).collect())}),
    )
}

pub fn each_kind_starts_stops_and_resumes_whole(stage: &Stage) {
    let mpi = |name| job("MPIJob", name, &[("Launcher", 1, 0), ("Worker", 2, 1)]);
    let jobs = [
        (
            job("PyTorchJob", "torch", &[("Master", 1, 1), ("Worker", 1, 1)]),
            2,
        ),
        (
            job("TFJob", "flow", &[("Chief", 1, 1), ("Worker", 1, 1)]),
            2,
        ),
        (job("JAXJob", "jax", &[("Worker", 2, 1)]), 2),
        (mpi("mpi"), 3),
        (
            merged(
                mpi("late"),
                json!({"spec": {"launcherCreationPolicy": "WaitForWorkersReady"}}),
            ),
            3,
        ),
    ];
    for (job, count) in jobs {
        let job = stage.submit(job);
        let (id, pods) = (
            format!("{}/{}", text(&job["kind"]).to_lowercase(), name(&job)),
            Pods::labelled(JOB_NAME, name(&job)),
        );
        stage.interrupt(&id, &pods, count, 1);
        stage.kubelets.exit(pods, 0);
        stage.until_phase(&id, "Finished");
        stage.clear(&[&job]);
    }
}

/// Kubeflow makes its pods at once, so one that runs alone would only hold a GPU while it waits for
/// the others.
pub fn no_pod_starts_before_all_exist(stage: &Stage) {
    let job = stage.submit(job("TFJob", "halting", &[("Worker", 2, 1)]));
    wait_until("cede resumes it", || {
        stage.read("TFJob", "halting")["spec"]["runPolicy"]["suspend"] == false
    });
    stage.ensure(&job, wanted_pods(&job).remove(0));
    stage.settle();
    assert_eq!(
        stage.read("Pod", "halting-worker-0")["spec"]["schedulingGates"][0]["name"],
        "cede.dev/admission"
    );
    stage.until_running(&Pods::labelled(JOB_NAME, "halting"), 2);
    stage.clear(&[&job]);
}

pub fn a_job_whose_pods_exit_on_the_request_to_save_has_not_succeeded(stage: &Stage) {
    let job = job("PyTorchJob", "saver", &[("Master", 1, 1), ("Worker", 1, 1)]);
    let job = stage.submit(annotated(job, &json!({"cede.dev/checkpoint-time": "0s"})));
    let (id, pods) = ("pytorchjob/saver", Pods::labelled(JOB_NAME, "saver"));
    stage.until_running(&pods, 2);
    stage.until_phase(id, "Running");
    let ranks = Program::all_in(stage, &pods, 2);
    stage.create(Job::new("a/urgent").gpus(1).priority("high"));
    ranks[0].await_request(stage);
    for rank in &ranks {
        rank.exit(stage, 0);
    }
    for rank in &ranks {
        wait_until("cede has heard of its end", || {
            rank.mark(stage) == "exited 0"
        });
        assert_eq!(rank.stored(stage)["status"]["phase"], "Running");
    }
    stage.until_phase("job/urgent", "Running");
    stage.relent();
    stage.until_running(&pods, 2);
    assert!(!holds(&stage.read("PyTorchJob", "saver"), "Succeeded"));
    stage.clear(&[&job]);
}
