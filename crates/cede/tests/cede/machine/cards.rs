//! Cards that others use, that are out of service, and that are close to each other.

use serde_json::{Value, json};

use super::Lab;
use super::nvidia::StandIn;
use crate::assert_has;
use crate::harness::{cede, wait_until, wait_until_eq};

pub const OFTEN: [&str; 2] = ["--gpu-metrics-interval", "50ms"];
const NOBODY: u32 = 65_534;
/// Above the kernel's highest, as a pid of the host may seem from a container.
const FOREIGN_PID: u32 = 5_000_000;

/// Only root can act as someone else.
pub fn other_uid() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}

pub fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn cards(lab: &Lab) -> Value {
    lab.cede(&["cards", "-o", "json"]).json()
}

#[track_caller]
fn await_states(lab: &Lab, states: &str) {
    wait_until_eq("the cards' states", states, || {
        let cards = cards(lab);
        let cards = cards.as_array().unwrap().iter();
        Vec::from_iter(cards.map(|card| card["state"].as_str().unwrap())).join(" ")
    });
}

#[track_caller]
fn await_capacity(lab: &Lab, healthy_allocated_free: [u32; 3]) {
    wait_until_eq("the capacity", json!(healthy_allocated_free), || {
        let total = &lab.cede(&["capacity", "-o", "json"]).json()["total"];
        json!([total["healthy"], total["allocated"], total["free"]])
    });
}

/// The variable of a lasting job's run, from 1.
#[track_caller]
fn cards_of(lab: &Lab, id: &str, run: usize) -> String {
    wait_until("the run has begun", || {
        let log = lab.cede(&["logs", id]).success();
        let runs = log.lines().filter_map(|line| line.split_once(' '));
        let mut runs = runs.filter(|(pid, _)| pid.parse::<u32>().is_ok());
        runs.nth(run - 1).map(|(_, cards)| cards.to_owned())
    })
}

#[test]
fn a_card_in_outside_use_is_not_handed_out_from_the_first_plan_on() {
    let (mut lab, driver) = StandIn::serve(4, &OFTEN);
    let desktop = ["gnome-shell", "viewer"].map(|program| driver.start(program, own_uid()));
    driver.list(3, desktop[0].pid(), 1500, 'C');
    driver.list(3, desktop[1].pid(), 200, 'G');
    let notebook = driver.occupy(&lab, 0, "python\x1b", other_uid().unwrap_or_else(own_uid));
    driver.list(1, FOREIGN_PID, 9216, 'H');
    await_states(&lab, "Outside Outside Free Free");
    await_capacity(&lab, [4, 2, 2]);
    let shown = lab.cede(&["cards"]).success();
    assert_has(
        &shown,
        &format!(": python\\u{{1b}}, pid {}, 2Gi", notebook.pid()),
    );
    assert_has(&shown, "unknown process, 9Gi");
    assert!(
        !shown.contains("86399") && !shown.contains("gnome"),
        "{shown}"
    );
    if other_uid().is_some() {
        assert_eq!(cards(&lab)[0]["outside"][0]["user"], "nobody");
    }

    // While no server runs, one card is left and another is taken.
    lab.submit_lasting("default/three", "--gpus 3");
    wait_until_eq("its reason", "ClusterFull", || {
        lab.why("three")["reason"].clone()
    });
    lab.daemon.kill();
    drop(notebook);
    let late = driver.start("late", own_uid());
    driver.list(2, late.pid(), 300, 'C');
    lab.daemon.restart();
    lab.await_server();
    assert_eq!(lab.why("three")["phase"], "Waiting");
    await_states(&lab, "Free Outside Outside Free");
    driver.set("on-2", "");
    assert_eq!(cards_of(&lab, "three", 1), "0,1,3");

    // An outsider that joins a job counts once, and keeps the card when the job ends.
    let _joiner = driver.occupy(&lab, 0, "joiner", own_uid());
    await_capacity(&lab, [4, 4, 0]);
    lab.submit_lasting("default/wide", "--gpus 3");
    lab.submit_lasting("default/next", "--gpus 2");
    assert_eq!(lab.why("three")["interruptions"], 0);
    lab.finish("default/three");
    assert_eq!(cards_of(&lab, "next", 1), "1,3");
    await_states(&lab, "Outside Held Outside Held");
    assert_eq!(lab.why("wide")["reason"], "ClusterFull");
    assert_has(
        &lab.cede(&["why", "wide"]).success(),
        "Processes outside cede use 2 cards.",
    );
}

#[test]
fn a_jobs_processes_are_outsiders_only_on_cards_that_it_was_not_given() {
    // With a second between looks, the last one nearly always still shows a job that has ended.
    let (lab, driver) = StandIn::serve(3, &[]);
    lab.project("secret", "{}");
    let (own, next) = (
        driver.line_to_use("$CUDA_VISIBLE_DEVICES"),
        driver.line_to_use("1"),
    );
    lab.submit(
        "default/low",
        "--priority low",
        &format!("{own}; echo; exec sleep 1000"),
    );
    // It gets the card that is in no pair.
    lab.log("low", 1);
    driver.list(2, FOREIGN_PID, 9216, 'H');
    let script = format!("{own}; {next}; exec env -i sleep 1000");
    lab.submit("secret/stray", "--priority high", &script);
    await_states(&lab, "Held Outside Held");
    let seen = cards(&lab);
    assert_eq!([&seen[0]["outside"], &seen[2]["outside"]], [&json!([]); 2]);
    assert_eq!(seen[1]["outside"][0]["job"]["workload"], "secret/job/stray");
    if let Some(uid) = other_uid() {
        let shown = lab.cede_as(uid, &["cards"]).success();
        assert_has(&shown, "default/job/low (root)");
        assert_has(&shown, "of another project's job");
        let json = lab.cede_as(uid, &["cards", "-o", "json"]).success();
        assert!(!json.contains("secret"), "{json}");
    }

    // The memory that no process explains never goes, so any wait for it would be for ever.
    lab.submit_lasting("default/urgent", "--priority high");
    assert_eq!(cards_of(&lab, "urgent", 1), "2");
    lab.cede(&["cancel", "low"]).success();
    lab.cede(&["cancel", "secret/stray"]).success();
    await_states(&lab, "Free Free Held");
}

#[test]
fn a_card_stays_out_of_service_through_a_restart_and_its_job_runs_on_unless_stopped() {
    let mut lab = Lab::start(3);
    lab.submit_lasting("default/old", "");
    assert_eq!(cards_of(&lab, "old", 1), "0");
    let said = lab.cede(&["cards", "disable", "0", "--reason", "fan\x1b[2J"]);
    assert_has(&said.success(), "default/job/old runs on");
    let said = lab.cede(&["cards", "disable", "1", "-o", "json"]).json();
    assert_eq!(said[0]["state"], "Disabled");
    lab.daemon.restart();
    lab.await_server();
    await_states(&lab, "Draining Disabled Free");
    await_capacity(&lab, [2, 1, 1]);
    assert_has(&lab.cede(&["cards"]).success(), "fan\\u{1b}[2J (");
    assert_eq!(lab.why("old")["interruptions"], 0);

    lab.cede(&["cards", "disable", "0", "--stop", "--reason", "smoke"])
        .success();
    assert_eq!(cards_of(&lab, "old", 2), "2");
    await_capacity(&lab, [1, 1, 0]);
    lab.submit_lasting("default/new", "");
    wait_until_eq("its reason", "HealthyCapacityInsufficient", || {
        lab.why("new")["reason"].clone()
    });
    let why = lab.cede(&["why", "new"]).success();
    assert_has(&why, "cards that are unhealthy or out of service");
    assert!(!why.contains(" pod") && !why.contains(" node"), "{why}");
    assert_has(
        &lab.cede(&["cards", "enable", "1"]).success(),
        "Card 1 is in service",
    );
    assert_eq!(cards_of(&lab, "new", 1), "1");
    wait_until("the reason is on the audit log", || {
        lab.cede(&["audit"]).success().contains("smoke")
    });

    // A frozen job keeps its work until its card is back.
    lab.finish("default/new");
    lab.submit_lasting("default/cold", "--freezable");
    assert_eq!(cards_of(&lab, "cold", 1), "1");
    lab.cede(&["suspend", "cold"]).success();
    lab.await_phase("cold", "Frozen");
    lab.cede(&["cards", "disable", "1"]).success();
    lab.cede(&["cards", "enable", "0"]).success();
    lab.cede(&["resume", "cold"]).success();
    wait_until("it waits for its card", || {
        lab.cede(&["why", "cold"])
            .success()
            .contains("cede.dev/card-1")
    });
    lab.cede(&["cards", "enable", "1"]).success();
    await_states(&lab, "Free Held Held");

    for card in ["3", "", "..", "a/b?c"] {
        assert_has(
            &lab.cede(&["cards", "disable", card]).failure(),
            "`cede cards` lists them",
        );
    }
    let long = ["cards", "disable", "0", "--reason", &"x".repeat(201)];
    assert_has(&lab.cede(&long).failure(), "--reason");
    if let Some(uid) = other_uid() {
        for change in ["disable", "enable"] {
            assert_has(
                &lab.cede_as(uid, &["cards", change, "0"]).failure(),
                "only root",
            );
        }
    }
    for command in ["cards", "top"] {
        assert_has(&cede(&[command]).failure(), "kubectl cordon");
    }
}

#[test]
fn jobs_get_close_cards_by_index_until_cuda_may_count_otherwise() {
    let (lab, driver) = StandIn::serve(8, &OFTEN);
    lab.cede(&["cards", "disable", "4"]).success();
    for (name, gpus, expected) in [("one", 1, "5"), ("pair", 2, "6,7"), ("three", 3, "0,1,2")] {
        let script = "echo $$ $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER ${HIP_VISIBLE_DEVICES-unset}; exec sleep 1000";
        lab.submit(
            &format!("default/{name}"),
            &format!("--gpus {gpus}"),
            script,
        );
        assert_eq!(
            cards_of(&lab, name, 1),
            format!("{expected} PCI_BUS_ID unset")
        );
    }
    driver.set("lost", 5);
    wait_until("the server has looked", || {
        cards(&lab)[4]["activity"].is_null()
    });
    lab.submit_lasting("default/last", "");
    assert_eq!(
        cards_of(&lab, "last", 1),
        "GPU-ab000000-0000-0000-0000-000000000004"
    );
}

#[test]
fn nobody_is_preempted_for_a_card_that_the_stop_would_not_free() {
    let lab = Lab::start(2);
    lab.submit_lasting("default/draining", "--priority low");
    let card = lab.log("draining", 1)[0]
        .split(' ')
        .nth(1)
        .unwrap()
        .to_owned();
    lab.submit_lasting("default/dearer", "--priority medium");
    lab.log("dearer", 1);
    lab.cede(&["cards", "disable", &card]).success();
    lab.submit_lasting("default/urgent", "--priority high");
    lab.await_running(&["default/draining", "default/urgent"]);
    assert_eq!(lab.why("draining")["interruptions"], 0);

    // A job that needs both cards can start once that one is back, so it is not hopeless.
    let both = lab.cede(&[
        "submit",
        "--name",
        "both",
        "--gpus",
        "2",
        "--priority",
        "high",
        "--",
        "true",
    ]);
    assert_eq!(both.stderr, "");
    lab.cede(&["cancel", "dearer", "urgent"]).success();
    lab.cede(&["cards", "enable", &card]).success();
    assert_eq!(lab.exit_code("both"), 0);
}
