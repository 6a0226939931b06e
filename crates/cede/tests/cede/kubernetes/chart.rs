//! The Helm chart, and the alerts and the dashboard in it.

use serde_json::{Value, json};

use super::{World, merged, pod};
use crate::assert_has;
use crate::harness::{
    CHART, Cluster, Daemon, Job, Output, Port, Project, Variant, command, elements, run,
    scratch_dir, text, wait_until,
};

fn helm(cluster: &Cluster, args: &[&str]) -> Output {
    let mut helm = cluster.admin().command("helm");
    run(helm.args(args).args(["-n", "cede-system"]), "")
}

#[test]
fn the_chart_is_linted_installed_and_upgraded_to_two_replicas() {
    let cluster = Cluster::lease();
    cluster.install_cede();
    let helm = |args: &[&str]| helm(&cluster, args);
    helm(&[
        "lint",
        CHART,
        "--strict",
        "--set=monitoring.operator=true,monitoring.dashboard=true",
    ])
    .success();
    helm(&["install", "cede", CHART]).success();
    let pod = wait_until("its pod is accepted", || {
        cluster.list("pods", "cede-system").pop()
    });
    let args = elements(&pod["spec"]["containers"][0]["args"])
        .iter()
        .map(text);
    // With no cluster, it gets past its flags and no further.
    assert_has(
        &crate::harness::cede(&Vec::from_iter(args)).failure(),
        "KUBECONFIG",
    );
    assert_has(
        &helm(&["upgrade", "cede", CHART, "--set=replicas=2"]).failure(),
        "database.secretName",
    );
    helm(&[
        "upgrade",
        "cede",
        CHART,
        "--set=replicas=2,database.secretName=history,monitoring.dashboard=true",
    ])
    .success();
    assert_eq!(
        cluster.get("deployment", "cede-system/cede")["spec"]["replicas"],
        2
    );
}

#[test]
fn the_chart_brings_the_quota_without_which_gke_refuses_its_priority_class() {
    let cluster = Cluster::dedicated_as(Variant::RationsSystemClasses);
    cluster.add_namespace("cede-system");
    let helm = |args: &[&str]| helm(&cluster, args);
    let critical = merged(
        pod("cede-system/probe", 0),
        json!({"spec": {"priorityClassName": "system-cluster-critical"}}),
    );
    assert_has(
        &cluster.admin().apply(critical).failure(),
        "insufficient quota to match these scopes",
    );

    helm(&["install", "cede", CHART]).success();
    let pod = wait_until("its pod is accepted", || {
        cluster.list("pods", "cede-system").pop()
    });
    assert_eq!(pod["spec"]["priorityClassName"], "system-cluster-critical");
    helm(&["upgrade", "cede", CHART, "--set=priorityClassName="]).success();
    assert_eq!(
        cluster.list("resourcequotas", "cede-system"),
        [Value::Null; 0]
    );
}

#[test]
fn prometheus_loads_the_alerts_and_has_data_for_every_panel() {
    let world = World::new(&[3], &[]);
    world.set(json!({"saveMargin": "0s", "fairShare": {"enabled": true}}));
    world.apply(json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Tenant", "metadata": {"name": "t"}, "spec": {"projects": ["a"]}}));
    world.add_project(
        Project::new("a")
            .quota("gpus", 2)
            .limit("monthlyGpuHours", 100),
    );
    let reservation = json!({"project": "a", "gpus": 1, "start": "2099-01-01T00:00:00Z"});
    world.apply(json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": "r"}, "spec": reservation}));
    world.run([Job::new("a/low")
        .gpus(3)
        .priority("low")
        .annotation("cede.dev/checkpoint-time", "0s")]);
    world.run([Job::new("a/high").gpus(3).priority("high")]);

    let (directory, port, file) = (scratch_dir(), Port::reserve(), |name| {
        format!("{CHART}/files/{name}")
    });
    let target = json!({"job_name": "cede", "authorization": {"credentials": world.admin().token}, "static_configs": [{"targets": [world.server.listen.to_string()]}]});
    let configuration = json!({"global": {"scrape_interval": "200ms"}, "rule_files": [file("alerts.yaml")], "scrape_configs": [target]});
    std::fs::write(
        directory.path().join("prometheus.yml"),
        configuration.to_string(),
    )
    .unwrap();
    let mut program = command("prometheus");
    program
        .current_dir(directory.path())
        .arg(format!("--web.listen-address={port}"));
    let mut prometheus = Daemon::start(program, &directory.path().join("log"));

    let [alerts, dashboard] =
        ["alerts.yaml", "dashboard.json"].map(|name| std::fs::read_to_string(file(name)).unwrap());
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .map(|panel| text(&panel["targets"][0]["expr"]));
    let alerted_on = alerts
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("cede_"));
    for query in panels.chain(alerted_on) {
        wait_until(&format!("{query} has data"), || {
            prometheus.assert_running();
            let url = format!(
                "http://{port}/api/v1/query?query={}",
                cede_web::escaped(query)
            );
            world
                .server
                .http
                .get(url)
                .send()
                .ok()?
                .json::<Value>()
                .ok()
                .filter(|answer| answer["data"]["result"][0].is_object())
        });
    }
}
