//! The harness under plain Kubernetes, without cede: the evidence that its stand-ins behave.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{
    Cluster, Daemon, Job, Kubelet, Node, Pods, PriorityClass, Stop, User, command, scratch_dir,
    text, wait_until, wait_until_eq,
};

fn cluster_with_gpus(gpus: u32) -> Cluster {
    let cluster = Cluster::lease();
    cluster.add_node(Node::new("n1").gpus(gpus));
    cluster.add_namespace("team");
    cluster
}

fn only_pod(cluster: &Cluster, job: &str) -> Value {
    wait_until("the Job has a pod", || {
        cluster.pods(&Pods::of_job(job)).pop()
    })
}

fn suspend(cluster: &Cluster, job: &str, suspend: bool) {
    cluster.patch("job", job, json!({"spec": {"suspend": suspend}}));
}

#[test]
fn a_job_runs_is_suspended_resumes_and_finishes() {
    let cluster = cluster_with_gpus(4);
    cluster.apply(Job::new("team/train").gpus(2).pods(2));
    let pods = Pods::of_job("team/train");
    wait_until_eq("the Job's ready count", 2, || {
        cluster.get("job", "team/train")["status"]["ready"].clone()
    });

    cluster.kubectl(&[
        "patch",
        "job",
        "train",
        "-n",
        "team",
        "-p",
        r#"{"spec": {"suspend": true}}"#,
    ]);
    wait_until("the Job is suspended", || {
        cluster.has_condition("job", "team/train", "Suspended")
    });
    wait_until("its pods are gone", || cluster.pods(&pods).is_empty());
    assert!(
        cluster
            .kubectl(&["get", "job", "train", "-n", "team"])
            .contains("Suspended")
    );

    suspend(&cluster, "team/train", false);
    cluster.finish_job("team/train");
    let status = &cluster.get("job", "team/train")["status"];
    assert_eq!(
        (&status["succeeded"], &status["failed"]),
        (&json!(2), &Value::Null)
    );
    assert_eq!(cluster.kubelets.overbookings(), [""; 0]);
}

#[test]
fn a_stopping_pod_keeps_its_room_until_it_exits() {
    let cluster = cluster_with_gpus(1);
    cluster.kubelets.on_delete(Pods::on_node("n1"), Stop::Hang);
    cluster.create(Job::new("team/first").gpus(1));
    cluster.wait_for_running_jobs(&["team/first"]);
    suspend(&cluster, "team/first", true);
    cluster.wait_for_running_jobs(&[]);

    cluster.create(Job::new("team/second").gpus(1));
    wait_until_eq("the second pod's condition", "Unschedulable", || {
        only_pod(&cluster, "team/second")["status"]["conditions"][0]["reason"].clone()
    });
    cluster
        .kubelets
        .on_delete(Pods::of_job("team/first"), Stop::AT_ONCE);
    cluster.wait_for_running_jobs(&["team/second"]);
    assert_eq!(cluster.kubelets.overbookings(), [""; 0]);
}

#[test]
fn a_deleted_pod_exits_as_told_or_is_killed_when_its_grace_ends() {
    let cluster = cluster_with_gpus(0);
    let second = Duration::from_secs(1);
    let cases = [
        ("prompt", Stop::AT_ONCE, 143, Duration::ZERO),
        (
            "tidy",
            Stop::After {
                delay: second / 2,
                exit_code: 0,
            },
            0,
            second / 2,
        ),
        ("slow", Stop::after(second * 3600), 137, second),
    ];
    for (name, stop, exit_code, at_least) in cases {
        let id = format!("team/{name}");
        cluster.kubelets.on_delete(Pods::named(&id), stop);
        // The finalizer keeps the last status readable.
        let metadata =
            json!({"namespace": "team", "name": name, "finalizers": ["example.com/keep"]});
        let spec = json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": "trainer"}]});
        cluster.create(json!({"kind": "Pod", "metadata": metadata, "spec": spec}));
        wait_until("the pod is ready", || {
            cluster.has_condition("pod", &id, "Ready")
        });

        let deleted = Instant::now();
        cluster.delete("pod", &id);
        wait_until_eq("the exit code", exit_code, || {
            cluster.get("pod", &id)["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].clone()
        });
        assert!(deleted.elapsed() >= at_least, "{name} exited early");
    }
}

#[test]
fn a_pod_that_would_overbook_its_node_is_refused_and_counted() {
    let cluster = cluster_with_gpus(4);
    cluster.kubelets.set_allocatable("n1", "amd.com/gpu", 3);
    cluster.create(Job::new("team/fits").gpus(2));
    cluster.wait_for_running_jobs(&["team/fits"]);

    cluster.create(
        Job::new("team/forced")
            .gpus(2)
            .pod_spec(json!({"nodeName": "n1"})),
    );
    wait_until("the Job has failed", || {
        cluster.has_condition("job", "team/forced", "Failed")
    });
    assert_eq!(
        only_pod(&cluster, "team/forced")["status"]["reason"],
        "UnexpectedAdmissionError"
    );
    assert_eq!(cluster.kubelets.overbookings().len(), 1);
}

#[test]
fn kubelets_can_be_dead_reject_gpu_pods_or_wait_for_an_image() {
    let cluster = cluster_with_gpus(2);
    cluster.add_node(
        Node::new("dead")
            .gpus(1)
            .taint("broken", "true", "NoSchedule"),
    );
    cluster.kubelets.set_kubelet("dead", Kubelet::Dead);
    cluster.kubelets.set_kubelet("n1", Kubelet::RejectsGpuPods);
    cluster
        .kubelets
        .withhold_image(Pods::of_job("team/pulling"));

    cluster.create(
        Job::new("team/stranded")
            .gpus(1)
            .pod_spec(json!({"nodeName": "dead"})),
    );
    only_pod(&cluster, "team/stranded");
    cluster.create(Job::new("team/rejected").gpus(1));
    cluster.create(Job::new("team/pulling").resource("cpu", "500m"));
    wait_until_eq("the GPU pod's reason", "UnexpectedAdmissionError", || {
        only_pod(&cluster, "team/rejected")["status"]["reason"].clone()
    });
    wait_until_eq("the other pod's reason", "ImagePullBackOff", || {
        only_pod(&cluster, "team/pulling")["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].clone()
    });
    assert_eq!(cluster.running_jobs(), [""; 0]);

    cluster.kubelets.deliver_image(Pods::all());
    cluster.kubelets.set_kubelet("dead", Kubelet::Healthy);
    cluster.wait_for_running_jobs(&["team/pulling", "team/stranded"]);
}

#[test]
fn users_have_only_the_rights_given_and_pods_have_tokens() {
    let cluster = cluster_with_gpus(1);
    cluster.kubectl(&[
        "create",
        "rolebinding",
        "edit",
        "-n",
        "team",
        "--clusterrole=edit",
        "--group=team-a",
    ]);
    let job = Job::new("team/train");
    assert!(
        cluster
            .as_user(User::MEMBER_B)
            .apply(&job)
            .failure()
            .contains("forbidden")
    );
    wait_until("a member may submit", || {
        cluster.as_user(User::MEMBER_A).apply(&job).status.success()
    });

    let name = text(&only_pod(&cluster, "team/train")["metadata"]["name"]).to_owned();
    let token = cluster.pod_token(&format!("team/{name}"), &["cede"]);
    let review = cluster
        .create(json!({"kind": "TokenReview", "spec": {"token": token, "audiences": ["cede"]}}));
    assert_eq!(
        review["status"]["user"]["extra"]["authentication.kubernetes.io/pod-name"],
        json!([name])
    );
    let identity = cluster
        .as_service_account("team/default")
        .kubectl(&["auth", "whoami"])
        .success();
    assert!(
        identity.contains("system:serviceaccount:team:default"),
        "{identity}"
    );
}

#[test]
fn a_leased_cluster_holds_nothing_of_its_last_test() {
    for _ in 0..3 {
        let cluster = cluster_with_gpus(2);
        assert_eq!(
            cluster.get("namespace", "default")["metadata"]["labels"]["used"],
            Value::Null
        );
        assert_eq!(cluster.pods(&Pods::all()), [Value::Null; 0]);
        cluster.patch(
            "namespace",
            "default",
            json!({"metadata": {"labels": {"used": "yes"}}}),
        );
        cluster.create(PriorityClass::new("urgent", 5));
        cluster.create(Job::new("team/train").gpus(2));
        cluster.wait_for_running_jobs(&["team/train"]);
    }
}

#[test]
fn work_goes_on_after_the_api_server_restarts() {
    let mut cluster = Cluster::dedicated();
    cluster.add_node(Node::new("n1").gpus(1));
    cluster.create(Job::new("default/before").gpus(1));
    cluster.wait_for_running_jobs(&["default/before"]);

    cluster.control_plane().restart_api_server();
    cluster.create(Job::new("default/after").gpus(1));
    cluster.finish_job("default/before");
    cluster.wait_for_running_jobs(&["default/after"]);
}

/// Runs itself in a second test process, which starts a child and is then killed.
#[test]
fn children_and_files_go_when_the_test_process_is_killed() {
    const INNER: &str = "CEDE_TEST_TO_BE_KILLED";
    if std::env::var_os(INNER).is_some() {
        let directory = scratch_dir();
        let mut sleep = command("sleep");
        sleep.arg("600");
        let child = Daemon::start(sleep, &directory.path().join("log"));
        eprintln!("{} {}", child.pid(), directory.path().display());
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let mut inner = Command::new(std::env::current_exe().unwrap());
    inner
        .args(["children_and_files_go", "--nocapture"])
        .env(INNER, "1");
    let mut inner = inner
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(inner.stderr.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let (pid, directory) = line.split_once(' ').unwrap();
    // A dead process that nobody has waited for yet has an empty command line.
    let alive =
        || std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty());
    wait_until("the child runs", || {
        alive() && Path::new(directory).exists()
    });

    inner.kill().unwrap();
    inner.wait().unwrap();
    wait_until("the child and its files are gone", || {
        !alive() && !Path::new(directory).exists()
    });
}
