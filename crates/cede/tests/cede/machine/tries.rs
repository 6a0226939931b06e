//! Time limits, retries, and services that are started again.

use serde_json::json;

use super::Lab;
use crate::assert_has;
use crate::harness::{elements, wait_until};

#[test]
fn a_failure_uses_up_a_retry_and_a_preemption_does_not() {
    let mut lab = Lab::start(1);
    let script = "echo try; until [ -e go ]; do sleep 0.05; done; exit 3";
    lab.submit("default/flaky", "--retries 2 --priority low", script);
    lab.log("flaky", 1);
    lab.submit("default/urgent", "--priority high", "true");
    lab.log("flaky", 2);
    lab.touch("go");
    lab.log("flaky", 3);
    lab.restart();
    assert_eq!(lab.exit_code("flaky"), 3);

    let logs = lab.words("logs flaky");
    assert_eq!(logs.stdout, "try\n".repeat(4));
    let marks = Vec::from_iter(logs.stderr.lines());
    assert!(
        marks[0].starts_with("cede: run 1 began at ") && marks[0].ends_with(" on card 0"),
        "{marks:?}"
    );
    assert!(marks.len() >= 4, "{marks:?}");
    let history = lab.words("history -o json").json();
    let flaky = Vec::from_iter(
        elements(&history)
            .iter()
            .filter(|job| job["name"] == "default/job/flaky"),
    );
    assert_eq!(
        json!([
            flaky.len(),
            flaky[0]["interruptions"],
            flaky[0]["details"]["restarts"]
        ]),
        json!([1, 1, 2])
    );

    lab.submit(
        "default/mended",
        "--retries 5",
        "[ -e once ] || { touch once; exit 1; }",
    );
    assert_eq!(lab.exit_code("mended"), 0);
    assert_has(&lab.words("why mended").success(), "1 of 5");
    // A job's own failure is no work that the cluster has lost.
    let withdrawals = lab.words("report -o json").json()["withdrawals"].clone();
    assert!(
        withdrawals
            .as_array()
            .is_none_or(|all| all.iter().all(|row| row["cause"] != "Exited"))
    );
}

#[test]
fn a_time_limit_holds_without_a_server_and_is_no_success_and_no_retry() {
    let mut lab = Lab::start(1);
    let script = "trap 'echo term >> seen; exit 0' TERM; echo up; while :; do sleep 0.05; done";
    lab.submit("default/slow", "--time-limit 2s --retries 3", script);
    lab.log("slow", 1);
    lab.daemon.kill();
    wait_until("it has been stopped", || lab.lines("seen") == ["term"]);
    lab.restart();
    let waited = lab.words("wait slow");
    assert_eq!(
        (waited.status.code(), &*waited.stdout),
        (
            Some(152),
            "default/job/slow was stopped at its time limit\n"
        )
    );
    assert_eq!(lab.why("slow")["restarts"], 0);
    assert_has(
        &lab.words("submit --time-limit 0s -- true").failure(),
        "--time-limit",
    );
}

#[test]
fn time_spent_preempted_or_frozen_uses_up_no_time_limit() {
    let lab = Lab::start(2);
    lab.submit_lasting("default/stopped", "--priority low --time-limit 4s");
    lab.submit_lasting(
        "default/frozen",
        "--priority low --time-limit 4s --freezable",
    );
    ["stopped", "frozen"]
        .iter()
        .for_each(|name| _ = lab.log(name, 1));
    // It runs for as long as their limits, after they have begun.
    lab.submit(
        "default/urgent",
        "--priority high --gpus 2 --time-limit 4s",
        "exec sleep 1000",
    );
    assert_eq!(lab.exit_code("urgent"), 152);
    ["default/stopped", "default/frozen"]
        .iter()
        .for_each(|id| lab.finish(id));
    assert_eq!([lab.exit_code("stopped"), lab.exit_code("frozen")], [3, 3]);
    assert_eq!(
        [lab.log("stopped", 2).len(), lab.log("frozen", 1).len()],
        [2, 1]
    );
}

#[test]
fn a_service_is_started_again_until_it_is_cancelled() {
    let lab = Lab::start(2);
    lab.submit("default/service", "--restart", "echo up");
    lab.submit(
        "default/until-good",
        "--restart on-failure",
        "echo up >> ups; [ $(wc -l < ups) = 2 ]",
    );
    lab.await_reason("service", "WaitingToRetry");
    lab.log("service", 2);
    lab.words("cancel service").success();
    assert_eq!(lab.exit_code("until-good"), 0);
    lab.words("wait service --timeout 2m");
    assert!(lab.queue().is_empty() && lab.lines("ups").len() == 2);
}
