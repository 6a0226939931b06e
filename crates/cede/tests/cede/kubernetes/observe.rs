//! `cede serve --kubernetes --observe`.

use serde_json::{Value, json};

use super::idle::holder;
use super::{merged, pod};
use crate::assert_has;
use crate::exporter::{Exporter, amd};
use crate::harness::{
    Caller, Cluster, Job, Node, Output, Pods, Project, Server, Tenant, cede, cede_command, run,
    scratch_dir, text, wait_until, wait_until_eq,
};

const NOTHING_DONE: &str = "Nothing was really started, stopped or changed";

/// Runs a command against an observing server, with the data directory that the server was given.
fn ask(observer: &Server, args: &[&str]) -> Output {
    run(
        cede_command()
            .args(args)
            .env("CEDE_DATA_DIR", &observer.data_dir),
        "",
    )
}

/// The workload's row in `cede queue`.
fn row(observer: &Server, id: &str) -> Value {
    let rows = ask(observer, &["queue", "-o", "json"]).json();
    rows.as_array()
        .unwrap()
        .iter()
        .find(|row| row["workload"] == id)
        .cloned()
        .unwrap_or_default()
}

#[track_caller]
fn await_phase(observer: &Server, id: &str, phase: &str) {
    wait_until_eq(&format!("the phase of {id}"), phase, || {
        row(observer, id)["phase"].clone()
    });
}

#[track_caller]
fn await_log(server: &Server, part: &str) {
    wait_until(&format!("the log says {part:?}"), || {
        server.daemon.log().contains(part)
    });
}

/// The log of a server that refuses to start.
#[track_caller]
fn refusal(caller: &Caller, flags: &[&str]) -> String {
    let mut server = caller.spawn_server(flags);
    assert!(!wait_until("it has ended", || server.daemon.exit_status()).success());
    server.daemon.log()
}

#[test]
fn a_reader_observes_a_cluster_that_has_never_seen_cede() {
    let (cluster, directory) = (Cluster::dedicated(), scratch_dir());
    cluster.add_node(Node::new("n1").gpus(2));
    ["a", "b", "trial"]
        .iter()
        .for_each(|name| cluster.add_namespace(name));
    cluster.create(
        Job::new("a/old")
            .gpus(2)
            .priority("low")
            .annotation("cede.dev/checkpoint-time", "1s"),
    );
    cluster.create(Job::new("a/paused").gpus(1).spec(json!({"suspend": true})));
    cluster.wait_for_running_jobs(&["a/old"]);
    let file = directory.path().join("projects.yaml");
    let a = Project::new("a").spec(json!({"checkpoints": {"requiredContents": ["model"]}}));
    let b = Project::new("b")
        .quota("gpus", 2)
        .spec(json!({"members": [{"user": "bea"}]}));
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "launch"}, "value": 500});
    std::fs::write(
        &file,
        format!(
            "{a}\n---\n{b}\n---\n{}\n---\n{}\n---\n{class}",
            Project::new("vison"),
            Tenant::new("lab", &["a"])
        ),
    )
    .unwrap();
    let flags = ["--observe", "-f", file.to_str().unwrap()];

    let reader = cluster.as_service_account("trial/default");
    assert_has(
        &refusal(&reader, &["--observe"]),
        "cede is not installed in this cluster, and no file was given",
    );
    assert_has(
        &refusal(&reader, &flags),
        "Grant it get, list and watch on nodes and pods",
    );

    let role = cede(&[&["serve", "--kubernetes", "--print-role"], &flags[..]].concat()).success();
    cluster.apply(role.replace("poddisruptionbudgets", "withheld"));
    let rules = cluster.get("clusterrole", "cede-observer")["rules"].clone();
    assert!(
        rules
            .as_array()
            .unwrap()
            .iter()
            .all(|rule| rule["verbs"] == json!(["get", "list", "watch"]))
    );
    cluster.kubectl(&[
        "create",
        "clusterrolebinding",
        "trial",
        "--clusterrole=cede-observer",
        "--serviceaccount=trial:default",
    ]);
    wait_until("the rights are in force", || {
        reader.kubectl(&["get", "nodes"]).status.success()
    });
    let mut observer = reader.spawn_server(&flags);
    observer.wait_until_ready();
    await_phase(&observer, "a/job/old", "Running");
    await_log(
        &observer,
        "would keep a/job/paused waiting (SuspendedByOwner)",
    );

    assert_has(&ask(&observer, &["tenants"]).success(), "lab");

    // Only work that has run for longer than its save takes is asked for one.
    let started: jiff::Timestamp = text(&row(&observer, "a/job/old")["started"])
        .parse()
        .unwrap();
    wait_until("it has something to save", || {
        jiff::Timestamp::now() > started + jiff::SignedDuration::from_secs(2)
    });
    cluster.create(Job::new("b/urgent").gpus(2).priority("launch"));
    await_phase(&observer, "b/job/urgent", "Running");
    assert_eq!(row(&observer, "a/job/old")["phase"], "Suspended");
    assert_eq!(cluster.running_jobs(), ["a/old"]);
    cluster.delete("job", "b/urgent");
    let records = wait_until("the victim has resumed", || {
        let records = ask(&observer, &["preemptions", "-o", "json"]).json();
        if records[0]["victims"][0]["resumed"].is_string() {
            Ok(records)
        } else {
            Err(records)
        }
    });
    let [record] = &records.as_array().unwrap()[..] else {
        panic!("not one preemption: {records}")
    };
    assert_eq!(
        (
            text(&record["preemptor"]),
            text(&record["victims"][0]["workload"])
        ),
        ("b/job/urgent", "a/job/old")
    );
    assert!(
        record["timeline"]
            .as_array()
            .unwrap()
            .iter()
            .any(|moment| moment["step"] == "Saved"),
        "{record}"
    );
    assert!(
        record["lost_gpu_seconds"].as_u64().unwrap() >= 2,
        "two GPUs save for a second: {record}"
    );

    let report = ask(&observer, &["report", "-o", "json"]);
    let link = observer
        .daemon
        .log()
        .split_whitespace()
        .find(|word| word.contains("/login?token="))
        .unwrap()
        .to_owned();
    let get = |path: &str, token: &str| {
        observer
            .http
            .get(observer.url(path))
            .bearer_auth(token)
            .send()
            .unwrap()
    };
    let token = link.rsplit('=').next().unwrap();
    let pages =
        ["/", "/queue", "/preemptions", "/projects/a"].map(|path| get(path, token).text().unwrap());
    for shown in pages.iter().chain([&report.stderr]) {
        assert_has(shown, NOTHING_DONE);
        assert_has(
            shown,
            "may not list and watch poddisruptionbudgets.policy, so",
        );
        assert_has(shown, "there is none for vison");
    }
    await_log(
        &observer,
        "may not list and watch poddisruptionbudgets.policy, so",
    );
    assert_eq!(report.json()["projects"][0]["interruptions"], 1);
    assert_eq!(get("/api/v1/report", "wrong").status(), 401);
    let member = ask(&observer, &["token", "--user", "bea"]).success();
    assert_eq!(
        get("/api/v1/workloads/a/job/old", member.trim()).status(),
        403
    );
    assert!(
        get("/api/v1/report?project=b", member.trim())
            .headers()
            .contains_key("cede-observing-since")
    );

    for edit in [
        &["suspend", "old"][..],
        &["delete", "project", "a"],
        &["submit", "--", "true"],
    ] {
        assert_has(&ask(&observer, edit).failure(), "this server only observes");
    }
    assert!(
        !cluster
            .writes()
            .keys()
            .any(|resource| resource.starts_with("selfsubject"))
    );
    assert!(
        !observer.daemon.log().contains("cannot watch"),
        "{}",
        observer.daemon.log()
    );
    assert!(!observer.data_dir.join("history.db").exists());
    observer.restart();
    await_phase(&observer, "a/job/old", "Running");
    assert_eq!(
        ask(&observer, &["preemptions", "-o", "json"]).json(),
        json!([])
    );
}

#[test]
fn with_cede_installed_and_no_file_the_clusters_projects_count() {
    let cluster = Cluster::lease();
    cluster.add_node(Node::new("n1").gpus(2));
    ["a", "b"]
        .iter()
        .for_each(|name| cluster.add_namespace(name));
    cluster.create(Job::new("a/old").gpus(1).priority("low"));
    cluster.create(Job::new("b/later").gpus(1));
    cluster.wait_for_running_jobs(&["a/old", "b/later"]);
    cluster.install_cede();
    cluster.create(Project::new("a").limit("gpus", 3));
    cluster.create(Job::new("a/urgent").gpus(1).priority("high"));

    let observer = cluster.serve(&["--observe"]);
    await_log(&observer, "would preempt a/job/old for a/job/urgent");
    await_log(&observer, "would start a/job/urgent on n1");
    await_log(&observer, "would keep a/job/old waiting");
    assert!(
        cluster.list("tickets", "").is_empty()
            && cluster
                .get("mutatingwebhookconfiguration", "cede")
                .is_null()
    );

    // A new project's running work is adopted, even where cede would not have started it.
    cluster.create(Project::new("b").limit("gpus", 0));
    await_phase(&observer, "b/job/later", "Running");
    assert_eq!(observer.daemon.log().matches("would preempt").count(), 1);
}

#[test]
fn readings_of_the_real_cards_count_wherever_cede_would_have_run_the_work() {
    let (cluster, exporter, directory) = (Cluster::lease(), Exporter::start(), scratch_dir());
    cluster.add_node(Node::new("n1").gpus(1));
    cluster.add_node(Node::new("n2").gpus(1).taint("closed", "", "NoSchedule"));
    cluster.add_namespace("a");
    let file = directory.path().join("projects.json");
    let watching = json!({"idlePreemption": {"enabled": true, "policy": "Always", "threshold": 10, "timer": "1s"}});
    std::fs::write(&file, Project::new("a").spec(watching).to_string()).unwrap();
    let (file, url) = (file.to_str().unwrap(), exporter.url());
    let flags = [
        "--observe",
        "--projects",
        file,
        "--gpu-metrics-url",
        &url,
        "--gpu-metrics-interval",
        "100ms",
    ];
    let mut observer = cluster.admin().spawn_server(&flags);
    observer.wait_until_ready();

    // Until it is collected, it is as any pod that is seen before its Job: no workload of its own.
    let missing = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "missing", "uid": "none", "controller": true});
    cluster.create(merged(
        pod("a/stray", 2),
        json!({"metadata": {"ownerReferences": [missing]}}),
    ));
    wait_until("it is collected", || {
        cluster.get("pod", "a/stray").is_null()
    });

    cluster.create(merged(
        pod("a/notebook", 1),
        json!({"spec": {"nodeName": "n2"}}),
    ));
    await_log(&observer, "would start a/pod/notebook on n1");
    let holder = holder(&cluster, &Pods::all());
    exporter.say(amd("gpu_gfx_activity", "n2", 0, &holder, 0));
    await_log(&observer, "would keep a/pod/notebook waiting (Parked)");
    exporter.say(amd("gpu_gfx_activity", "n2", 0, &holder, 80));
    await_phase(&observer, "a/pod/notebook", "Running");
    assert_eq!(cluster.running(&Pods::all()).len(), 1);
    assert!(!observer.daemon.log().contains("stray"));
}

#[test]
fn a_faulty_file_of_projects_is_refused_with_its_place() {
    let project = |name: &str, spec: &str| {
        format!(
            "apiVersion: cede.dev/v1alpha1\nkind: Project\nmetadata: {{name: '{name}'}}\nspec: {spec}\n---\n"
        )
    };
    let settings = |name: &str| project(name, "{}").replace("Project", "Settings");
    let cases = [
        (
            project("a", "{quota: {gpus: many}}"),
            "line 4: Project a: spec.quota.gpus",
        ),
        (project("a", "{}") + &project("a", "{}"), "given twice"),
        (
            project("a", "{}") + &settings("one") + &settings("two"),
            "given twice",
        ),
        (project("", "{}"), "metadata.name"),
        (settings("cede"), "holds no Project"),
        (Job::new("a/train").to_string(), "all else from the cluster"),
    ];
    for (file, expected) in cases {
        let refused = run(
            cede_command().args(["serve", "--kubernetes", "--observe", "-f", "-"]),
            &file,
        );
        assert_has(&refused.failure(), expected);
    }
}
