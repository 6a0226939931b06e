//! Priorities, order, reclaim and checkpoints.

use super::Lab;
use crate::assert_has;
use crate::exporter::{Exporter, amd};
use crate::harness::{cede, command, run, wait_until};

#[test]
fn a_high_job_stops_just_enough_low_ones_which_run_again() {
    let lab = Lab::start(4);
    (1..=4).for_each(|n| lab.submit_lasting(&format!("default/low{n}"), "--priority low"));
    let cards: Vec<_> = (1..=4)
        .map(|n| {
            lab.log(&format!("low{n}"), 1)[0]
                .split(' ')
                .nth(1)
                .unwrap()
                .to_owned()
        })
        .collect();
    assert_eq!(cards, ["0", "1", "2", "3"]);
    lab.submit_lasting("default/urgent", "--priority high --gpus 2");
    lab.await_running(&["default/low1", "default/low2", "default/urgent"]);
    assert!(lab.log("urgent", 1)[0].ends_with(" 2,3"));
    assert_has(
        &lab.cede(&["why", "low4"]).success(),
        "preempted by default/job/urgent",
    );
    lab.finish("default/urgent");
    assert_eq!(lab.exit_code("urgent"), 3);
    lab.await_running(&[
        "default/low1",
        "default/low2",
        "default/low3",
        "default/low4",
    ]);
    lab.log("low4", 2);

    std::fs::write(
        lab.home().join("past.csv"),
        wait_until("it is in the history", || {
            Some(lab.cede(&["history", "-o", "csv"]).success()).filter(|csv| csv.contains("urgent"))
        }),
    )
    .unwrap();
    std::fs::write(lab.home().join("projects.csv"), "name,gpus\ndefault,4\n").unwrap();
    let replay = lab
        .cede(&[
            "simulate",
            "--jobs",
            "past.csv",
            "--projects",
            "projects.csv",
            "--nodes",
            "1",
            "--policy",
            "cede",
            "-o",
            "json",
        ])
        .json();
    assert_eq!(replay["cede"]["finished"], 1);
}

#[test]
fn equal_priority_goes_in_order_and_quota_takes_back_what_was_borrowed() {
    let lab = Lab::start(2);
    lab.project("a", "{quota: {gpus: 1}}");
    lab.project("b", "{}");
    ["b/z", "b/y", "b/x", "b/w"]
        .iter()
        .for_each(|id| lab.submit_lasting(id, "--priority high"));
    lab.await_running(&["b/y", "b/z"]);
    lab.finish("b/z");
    lab.await_running(&["b/x", "b/y"]);
    lab.submit_lasting("a/owner", "--priority low");
    lab.await_running(&["a/owner", "b/y"]);
    assert_eq!(
        lab.cede(&["preemptions", "-o", "json"]).json()[0]["victims"][0]["cause"],
        "Quota"
    );

    lab.cede(&["suspend", "y"]).success();
    lab.await_running(&["a/owner", "b/x"]);
    lab.cede(&["cancel", "x"]).success();
    assert_eq!(lab.exit_code("x"), 130);
    assert_eq!(
        lab.cede(&["wait", "y", "--timeout", "0s"]).status.code(),
        Some(124)
    );
}

#[test]
fn a_training_process_that_is_stopped_and_resumed_ends_with_the_same_weights() {
    let lab = Lab::start(1);
    let train = crate::repository().join("examples/train.py");
    let mut alone = command("python3");
    alone
        .arg(&train)
        .arg(lab.home().join("alone.json"))
        .args(["--steps=400", "--step-seconds=0"]);
    let alone = run(
        alone
            .env("PYTHONPATH", crate::repository().join("python"))
            .env("PYTHONDONTWRITEBYTECODE", "1"),
        "",
    )
    .success();

    lab.project(
        "a",
        "{checkpoints: {requiredContents: [model, optimizer, data-position]}}",
    );
    lab.submit(
        "a/train",
        "--priority low --checkpoint-time 0s",
        &format!("exec python3 {} state.json --steps=400", train.display()),
    );
    lab.log("train", 1);
    lab.submit("a/urgent", "--priority high", "true");
    let log = lab.cede(&["logs", "-f", "train"]).success();
    let [first, second, weights] = log.lines().collect::<Vec<_>>()[..] else {
        panic!("{log}")
    };
    assert!(first == "starting at step 0" && second != first, "{log}");
    assert_eq!(weights, alone.lines().last().unwrap());
}

#[test]
fn the_wrapper_turns_a_request_into_a_signal() {
    let lab = Lab::start(1);
    std::fs::write(
        lab.home().join("saves.sh"),
        "trap 'date > last.ckpt' USR1; echo ready; while :; do sleep 0.05; done",
    )
    .unwrap();
    lab.submit(
        "default/old",
        "--priority low --checkpoint-time 0s",
        "exec python3 -m cede --saved-file last.ckpt --settle 0.1 -- sh saves.sh",
    );
    lab.log("old", 1);
    lab.submit_lasting("default/urgent", "--priority high");
    lab.await_running(&["default/urgent"]);
    assert_eq!(
        lab.cede(&["why", "old", "-o", "json"]).json()["checkpoint_verified"],
        true
    );
}

#[test]
fn an_idle_job_is_parked_and_an_unhealthy_card_is_left_out() {
    let exporter = Exporter::start();
    let lab = Lab::with(
        2,
        &[
            "--gpu-metrics-url",
            &exporter.url(),
            "--gpu-metrics-interval",
            "100ms",
        ],
        |_| (),
    );
    exporter.say(
        amd("gpu_ecc_uncorrect_total", "lab", 0, "", 2) + &amd("gpu_gfx_activity", "lab", 1, "", 0),
    );
    wait_until("a card is unhealthy", || {
        lab.cede(&["capacity", "-o", "json"]).json()["total"]["healthy"] == 1
    });
    lab.project(
        "a",
        "{idlePreemption: {enabled: true, policy: Always, threshold: 10, timer: 1s}}",
    );
    lab.submit_lasting("a/idle", "");
    assert!(lab.log("idle", 1)[0].ends_with(" 1"));
    wait_until("it is parked", || lab.queue()[0]["reason"] == "Parked");
    lab.cede(&["resume", "idle"]).success();
    lab.log("idle", 2);
}

#[test]
fn a_file_with_one_fault_changes_nothing() {
    let lab = Lab::start(2);
    let head = |kind, name| {
        format!("---\napiVersion: cede.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\n")
    };
    let good = head("Project", "a") + "spec: {quota: {gpus: 2}}\n";
    let faults = [
        (
            head("Project", "b") + "spec: {qouta: {gpus: 1}}",
            "did you mean quota",
        ),
        (
            head("Project", "b") + "quota: {gpus: 1}",
            "line 10: Project b: quota: there is no such field",
        ),
        (
            head("Project", "b")
                + "spec: {idlePreemption: {enabled: true, threshold: 101, timer: 1m}}",
            "idlePreemption.threshold",
        ),
        (
            head("Reservation", "r") + "spec: {project: a, gpus: 3}",
            "only 2 healthy GPUs",
        ),
    ];
    for (bad, words) in faults {
        assert_has(
            &lab.with_input(&["apply", "-f", "-"], &(good.clone() + &bad))
                .failure(),
            words,
        );
        assert_eq!(
            lab.cede(&["projects", "-o", "json"])
                .json()
                .as_array()
                .unwrap()
                .len(),
            1
        );
    }
    assert_has(
        &lab.cede(&["submit", "--project", "a", "--", "true"])
            .failure(),
        "there is no project a",
    );
    assert_has(
        &lab.cede(&["submit", "--restore-time", "soon", "--", "true"])
            .failure(),
        "restore-time",
    );
}

#[test]
fn the_demo_tells_its_story_and_cleans_up() {
    let story = cede(&["demo"]).success();
    for topic in [
        "borrowing",
        "reclaim",
        "checkpoint",
        "preempted",
        "priority",
        "resume",
        "/login?token=",
    ] {
        assert_has(&story, topic);
    }
    let directory = story
        .split("CEDE_DATA_DIR=")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap();
    assert!(!std::path::Path::new(directory).exists());
}

#[test]
fn a_labs_own_files_are_audited_and_replay_its_history() {
    let lab = Lab::start(2);
    let objects = "\
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 200}
---
{apiVersion: cede.dev/v1alpha1, kind: Project, metadata: {name: a}, spec: {quota: {gpus: 2}}}
---
{apiVersion: cede.dev/v1alpha1, kind: Reservation, metadata: {name: r}, spec: {project: a, gpus: 2, start: 2099-01-01T00:00:00Z}}
";
    std::fs::write(lab.home().join("objects.yaml"), objects).unwrap();
    for outcome in ["created", "unchanged"] {
        assert_has(
            &lab.cede(&["apply", "-f", "objects.yaml"]).success(),
            &format!("priorityclass/urgent {outcome}"),
        );
    }
    lab.submit("default/x", "--priority urgent", "true");
    assert_eq!(lab.exit_code("x"), 0);
    let history = wait_until("it is in the history", || {
        Some(lab.cede(&["history", "-o", "csv"]).success()).filter(|csv| csv.contains("urgent"))
    });
    std::fs::write(lab.home().join("history.csv"), history).unwrap();
    let replay = |nodes| {
        lab.cede(&[
            "simulate",
            "--jobs",
            "history.csv",
            "-f",
            "objects.yaml",
            "--nodes",
            "1",
            "--gpus-per-node",
            nodes,
            "--policy",
            "cede",
        ])
    };
    replay("2").success();
    assert_has(&replay("1").failure(), "reservation \"r\" is refused");

    lab.cede(&["delete", "priorityclass", "urgent"]).success();
    let audit = lab.cede(&["audit", "-o", "json"]).json();
    let of_class = audit
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["kind"] == "PriorityClass");
    assert_eq!(
        Vec::from_iter(of_class.map(|entry| entry["action"].clone())),
        ["Delete", "Create"]
    );
}

#[test]
fn mistakes_with_reservations_are_named() {
    let lab = Lab::start(2);
    lab.project("a", "{quota: {gpus: 2}}");
    let reserve = |start: &[&str]| {
        lab.cede(
            &[
                &[
                    "reserve",
                    "--name",
                    "r",
                    "--project",
                    "a",
                    "--gpus",
                    "2",
                    "--for",
                    "1h",
                ],
                start,
            ]
            .concat(),
        )
    };
    assert_has(
        &reserve(&["--start", "2020-01-01T00:00:00Z"]).failure(),
        "has passed",
    );
    reserve(&[]).success();
    lab.submit("default/hot", "--priority high", "true");
    let why = lab.cede(&["why", "hot"]).success();
    assert!(
        why.contains("ReservedForOthers") && !why.contains("ClusterFull"),
        "{why}"
    );
    assert_has(
        &lab.cede(&[
            "override",
            "r",
            "--workload",
            "default/job/hto",
            "--risk",
            "none",
        ])
        .stderr,
        "no workload default/job/hto",
    );
}
