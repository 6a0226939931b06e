//! Idle preemption, with an exporter on loopback.

use serde_json::{Value, json};

use super::{World, merged, pod, service};
use crate::assert_has;
use crate::exporter::{Exporter, amd};
use crate::harness::{
    Cluster, Daemon, Job, Node, Pods, Port, Project, command, scratch_dir, text, wait_until,
    wait_until_eq,
};

/// With a scrape every 100 ms, this many outlast the timer.
const PAST_THE_TIMER: usize = 25;

fn watching(policy: &str) -> Value {
    json!({"idlePreemption": {"enabled": true, "policy": policy, "threshold": 10, "timer": "1s"}})
}

fn scraping(exporter: &Exporter, nodes: &[u32]) -> World {
    World::on(
        Cluster::lease(),
        nodes,
        &[],
        &[
            "--gpu-metrics-url",
            &exporter.url(),
            "--gpu-metrics-interval",
            "100ms",
        ],
    )
}

pub fn holder(cluster: &Cluster, pods: &Pods) -> String {
    let pod = wait_until("it runs", || cluster.running(pods).pop());
    format!(
        "{}/{}",
        text(&pod["metadata"]["namespace"]),
        text(&pod["metadata"]["name"])
    )
}

pub fn activity(card: u32, holder: &str, percent: u32) -> String {
    amd("gpu_gfx_activity", "n1", card, holder, percent)
}

#[test]
fn always_parks_what_is_idle_and_nothing_that_is_busy_or_unknown() {
    let exporter = Exporter::start();
    let world = scraping(&exporter, &[8]);
    world.add_node(Node::new("n2").resource("nvidia.com/gpu", 1));
    world.add_project(Project::new("a").spec(watching("Always")));
    let names = ["idle", "half-busy", "hot", "silent", "mislabelled"];
    world.run(
        names.map(|name| {
            Job::new(&format!("a/{name}")).gpus(if name == "half-busy" { 2 } else { 1 })
        }),
    );
    world.run([Job::new("a/nvidia").resource("nvidia.com/gpu", 1)]);
    let of = |name: &str| holder(&world, &Pods::of_job(&format!("a/{name}")));
    let nvidia = format!(
        "DCGM_FI_DEV_GPU_UTIL{{Hostname=\"n2\",gpu=\"0\",namespace=\"a\",pod=\"{}\"}} 0\n",
        &of("nvidia")[2..]
    );
    let samples = [
        activity(0, &of("idle"), 3),
        activity(1, &of("half-busy"), 0),
        activity(2, &of("half-busy"), 35),
        activity(3, &of("hot"), 0),
        amd("gpu_power_usage", "n1", 3, &of("hot"), 700),
        activity(5, "kube-system/metrics-exporter-x", 0),
        nvidia,
    ];

    exporter.say("\u{0}garbled {{{ 1e999\n".repeat(1000));
    exporter.await_scrapes(PAST_THE_TIMER);
    exporter.say(None);
    exporter.await_scrapes(PAST_THE_TIMER);
    assert_eq!(world.running_jobs().len(), 6);
    wait_until("the project is told", || {
        text(&world.json(&["projects"])[0]["status"]["warnings"][0]).contains("no readings")
    });

    exporter.say(samples.concat());
    assert_has(&world.await_reason("a/job/idle", "Parked"), "idle");
    world.await_event("a/idle", "Idle");
    world.await_event("a/idle", "Parked");
    assert_has(&world.cede(&["why", "idle"]).success(), "Parked: ");
    exporter.await_scrapes(PAST_THE_TIMER);
    assert_eq!(
        world.running_jobs(),
        [
            "a/half-busy",
            "a/hot",
            "a/mislabelled",
            "a/nvidia",
            "a/silent"
        ]
    );

    world.cede(&["resume", "idle"]).success();
    world.await_phase("a/job/idle", "Running");
    world.patch(
        "project",
        "a",
        json!({"spec": {"idlePreemption": {"vendors": ["amd", "nvidia"]}}}),
    );
    world.await_reason("a/job/nvidia", "Parked");
    assert_eq!(
        world.ticket("a/job/idle")["phase"],
        "Running",
        "its old pod's readings are not its new pod's"
    );
}

#[test]
fn one_busy_sample_restarts_the_timer() {
    let exporter = Exporter::start();
    let world = scraping(&exporter, &[1]);
    world.add_project(Project::new("a").spec(merged(
        watching("Always"),
        json!({"idlePreemption": {"timer": "1h"}}),
    )));
    world.run([Job::new("a/train").gpus(1)]);
    let (pod, deadline) = (holder(&world, &Pods::all()), || {
        world.json(&["why", "train"])["idle"]["deadline"].clone()
    });
    exporter.say(activity(0, &pod, 0));
    let first = wait_until("the timer runs", || deadline().as_str().map(String::from));
    exporter.say(activity(0, &pod, 10));
    exporter.await_scrapes(1);
    exporter.say(activity(0, &pod, 0));
    wait_until("the timer has started again", || {
        deadline().as_str().is_some_and(|later| *later > *first)
    });
}

#[test]
fn on_pressure_waits_for_work_that_lacks_gpus() {
    let exporter = Exporter::start();
    let world = scraping(&exporter, &[3]);
    world.add_project(Project::new("a").quota("gpus", 1));
    let kaiwo = [
        ("enabled", "true"),
        ("threshold", "10"),
        ("grace-period", "1s"),
        ("policy", "OnPressure"),
    ];
    kaiwo.iter().for_each(|(key, value)| {
        drop(world.kubectl(&[
            "annotate",
            "namespace",
            "a",
            &format!("kaiwo.silogen.ai/gpu-preemption.{key}={value}"),
        ]))
    });
    world.add_project(Project::new("b"));
    world.add_project(Project::new("capped").limit("gpus", 0));
    world.run([Job::new("a/idle").gpus(1).resource("cpu", 60)]);
    exporter.say(activity(0, &holder(&world, &Pods::all()), 0));
    world.kubelets.withhold_image(Pods::of_job("b/for-image"));
    world.create(Job::new("b/for-image").gpus(1));
    world.create(Job::new("b/for-cpu").gpus(1).resource("cpu", 10));
    world.create(Job::new("b/for-volume").gpus(2).pod_spec(
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "none"}}]}),
    ));
    world.create(Job::new("capped/for-limit").gpus(2));
    world.await_event("a/idle", "Idle");
    exporter.await_scrapes(PAST_THE_TIMER);
    assert_eq!(world.running_jobs(), ["a/idle"]);

    world.add_namespace("elsewhere");
    world.create(pod("elsewhere/needy", 2));
    world.await_reason("a/job/idle", "Parked");
    holder(&world, &Pods::named("elsewhere/needy"));
}

#[test]
fn an_idle_deployment_keeps_a_replica_and_a_bare_pod_is_parked_as_told_by_a_real_prometheus() {
    let (exporter, directory, port) = (Exporter::start(), scratch_dir(), Port::reserve());
    let scrape = json!({"global": {"scrape_interval": "200ms"}, "scrape_configs": [{"job_name": "gpus", "static_configs": [{"targets": [exporter.address], "labels": {"namespace": "monitoring", "pod": "exporter"}}]}]});
    std::fs::write(directory.path().join("prometheus.yml"), scrape.to_string()).unwrap();
    let mut prometheus = command("prometheus");
    prometheus
        .current_dir(directory.path())
        .arg(format!("--web.listen-address={port}"));
    let _prometheus = Daemon::start(prometheus, &directory.path().join("log"));
    let world = World::on(
        Cluster::lease(),
        &[3],
        &[],
        &[
            "--prometheus-url",
            &format!("http://{port}"),
            "--gpu-metrics-interval",
            "300ms",
        ],
    );
    world.add_project(Project::new("a").spec(merged(
        watching("Always"),
        json!({"idlePreemption": {"reportOnly": true}}),
    )));
    world.create(service("Deployment", "a/web", 2, "low"));
    world.create(pod("a/notebook", 1));
    let say = |percent| {
        exporter.say(
            world
                .running(&Pods::all())
                .iter()
                .zip(0..)
                .map(|(pod, card)| {
                    activity(
                        card,
                        &format!("a/{}", text(&pod["metadata"]["name"])),
                        percent,
                    )
                })
                .collect::<String>(),
        )
    };
    wait_until_eq("the running pods", 3, || world.running(&Pods::all()).len());
    say(0);
    wait_until("it is reported", || {
        world
            .cede(&["idle", "-o", "csv"])
            .success()
            .lines()
            .any(|line| line.starts_with("a/pod/notebook,true") && line.contains('Z'))
    });
    assert_eq!(world.running(&Pods::all()).len(), 3);

    world.patch(
        "project",
        "a",
        json!({"spec": {"idlePreemption": {"reportOnly": false}}}),
    );
    world.await_reason("a/pod/notebook", "Parked");
    world.await_reason("a/deployment/web#1", "Parked");
    assert_eq!(world.running(&Pods::all()).len(), 1);
    say(80);
    world.await_phase("a/deployment/web#1", "Running");
    assert_eq!(world.ticket("a/pod/notebook")["reason"], "Parked");
}

#[test]
fn a_node_stays_open_after_a_contained_error_and_closes_after_an_uncontained_one() {
    let exporter = Exporter::start();
    let world = scraping(&exporter, &[]);
    world.add_node(Node::new("n1").resource("nvidia.com/gpu", 2));
    world.add_project(Project::new("a"));
    let say_xid = |code: u32| {
        let labels = r#"{Hostname="n1",gpu="0"}"#;
        exporter.say(format!(
            "DCGM_FI_DEV_XID_ERRORS{labels} {code}\nDCGM_FI_DEV_ECC_DBE_VOL_TOTAL{labels} 1\n"
        ));
    };
    let healthy = || world.json(&["capacity"])["total"]["healthy"].clone();
    say_xid(95);
    wait_until("the card counts as bad", || {
        healthy().as_u64() < Some(2) && world.json(&["capacity"])["total"]["installed"] == 2
    });
    say_xid(94);
    wait_until_eq("the healthy cards", 2, healthy);
    world.run([Job::new("a/train").resource("nvidia.com/gpu", 2)]);
}

#[test]
fn an_exporters_pod_is_found_and_a_failed_card_moves_its_work() {
    let exporter = Exporter::start();
    let world = World::on(
        Cluster::lease(),
        &[1, 2],
        &[("a", 1)],
        &["--gpu-metrics-interval", "100ms"],
    );
    world.run([Job::new("a/train").gpus(1)]);
    world.add_namespace("gpu-operator");
    let container = json!({"name": "main", "image": "exporter", "ports": [{"containerPort": exporter.address.port()}]});
    exporter.say(amd(
        "gpu_health",
        "any",
        0,
        &holder(&world, &Pods::all()),
        0,
    ));
    world.create(merged(
        pod("gpu-operator/default-metrics-exporter-x", 0),
        json!({"spec": {"nodeName": "n1", "containers": [container]}}),
    ));
    assert_has(
        &world.await_event("a/train", "Withdrawn"),
        "card 0 of n1 failed",
    );
    wait_until_eq("where it runs", json!(["n2"]), || {
        world.ticket("a/job/train")["nodes"].clone()
    });
    assert_eq!(world.json(&["capacity"])["total"]["healthy"], 2);
    assert_eq!(exporter.authorization(), None);
}
