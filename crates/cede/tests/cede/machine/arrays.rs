//! Arrays and dependencies.

use serde_json::json;

use super::Lab;
use super::cards::other_uid;
use crate::assert_has;
use crate::harness::wait_until_eq;

/// A job of an array that runs until a file lets it go, and then exits as that file says.
const HELD: &str =
    "until [ -s go$CEDE_ARRAY_INDEX ]; do sleep 0.05; done; exit $(cat go$CEDE_ARRAY_INDEX)";

fn let_go(lab: &Lab, index: u32, exit_code: i32) {
    std::fs::write(lab.home().join(format!("go{index}")), exit_code.to_string()).unwrap();
}

#[test]
fn an_array_keeps_to_its_cap_through_a_suspension_and_a_restart_and_is_one_row() {
    let mut lab = Lab::start(4);
    let id = lab
        .with_script("submit --name sweep --array 0-5%2", HELD)
        .success();
    assert_eq!(id, "default/job/sweep\n");
    lab.await_running(&["default/sweep:0", "default/sweep:1"]);
    let queue = lab.words("queue").success();
    assert_eq!(queue.lines().count(), 2, "{queue}");
    assert_has(&queue, "2 Running, 4 Waiting");
    assert_eq!(lab.words("queue --expand").success().lines().count(), 7);
    let why = lab.words("why sweep").success();
    assert_has(&why, "Array default/job/sweep: 2 running, 4 waiting.");
    assert_has(
        &why,
        "ArrayCapReached: Array default/job/sweep runs at most 2 at once.",
    );
    assert_has(
        &lab.words("logs sweep").failure(),
        "like default/job/sweep:0",
    );
    assert_has(
        &lab.with_script("submit --name sweep", "true").failure(),
        "already",
    );

    lab.words("suspend sweep:0").success();
    lab.await_running(&["default/sweep:1", "default/sweep:2"]);
    lab.words("resume sweep:0").success();
    lab.await_reason("sweep:0", "ArrayCapReached");
    lab.restart();
    lab.await_running(&["default/sweep:1", "default/sweep:2"]);
    let_go(&lab, 1, 0);
    lab.await_running(&["default/sweep:0", "default/sweep:2"]);

    assert_has(
        &lab.words("cancel sweep:7-9").failure(),
        "no job with any of those",
    );
    lab.words("cancel sweep:5-9").success();
    [(0, 0), (2, 0), (3, 9), (4, 0)]
        .into_iter()
        .for_each(|(index, code)| let_go(&lab, index, code));
    let waited = lab.words("wait sweep");
    assert_eq!(
        waited.stdout,
        "default/job/sweep: 1 cancelled, 1 failed, 4 succeeded\n"
    );
    assert_eq!(waited.status.code(), Some(9));

    [3, 5].into_iter().for_each(|index| let_go(&lab, index, 0));
    assert_eq!(lab.words("resubmit sweep -o json").json()[0]["jobs"], 2);
    assert_eq!(
        lab.words("wait sweep").success(),
        "default/job/sweep: 6 succeeded\n"
    );
}

#[test]
fn no_more_of_an_array_run_at_once_than_its_cap() {
    let lab = Lab::start(8);
    // Each takes one of three locks, and fails if it finds none free.
    let script = "for lock in 1 2 3; do flock -n -E 99 lock$lock sleep 0.05 && exit; done; exit 1";
    lab.with_script("submit --name sweep --array 1-30%3", script)
        .success();
    assert_eq!(
        lab.words("wait sweep").success(),
        "default/job/sweep: 30 succeeded\n"
    );
    let history = lab.words("history --mine").success();
    assert!(
        history.lines().count() == 2 && history.contains("sweep ×30"),
        "{history}"
    );
}

#[test]
fn a_pipeline_runs_in_order_and_a_failure_ends_what_depends_on_it() {
    let mut lab = Lab::start(4);
    lab.with_script("submit --name prepare --array 0-1", HELD)
        .success();
    lab.with_script("submit --name train --after prepare", "echo train >> order")
        .success();
    lab.with_script(
        "submit --name evaluate --after train",
        "echo evaluate >> order",
    )
    .success();
    lab.with_script(
        "submit --name tidy --after-any evaluate,prepare:0",
        "echo tidy >> order",
    )
    .success();
    let_go(&lab, 0, 0);
    assert_eq!(lab.exit_code("prepare:0"), 0);
    lab.restart();
    wait_until_eq(
        "why it waits",
        json!("It runs after default/job/evaluate."),
        || lab.why("tidy")["message"].clone(),
    );
    assert_eq!(lab.why("train")["reason"], "WaitingForDependency");

    let_go(&lab, 1, 4);
    assert_eq!(
        ["train", "evaluate", "tidy"].map(|name| lab.exit_code(name)),
        [125, 125, 0]
    );
    assert_has(
        &lab.words("why train").success(),
        "never ran, because its dependency default/job/prepare:1 did not succeed",
    );
    assert_has(&lab.words("history").success(), "dependency failed");
    lab.with_script("submit --name late --after train", "true")
        .success();
    assert_eq!(lab.exit_code("late"), 125);

    let_go(&lab, 1, 0);
    lab.words("resubmit evaluate prepare train").success();
    assert_eq!(lab.exit_code("evaluate"), 0);
    assert_eq!(lab.lines("order"), ["tidy", "train", "evaluate"]);
}

#[test]
fn a_cycle_is_refused() {
    let lab = Lab::start(2);
    let refusal = |flags: &str| {
        lab.with_script(&format!("submit {flags}"), "true")
            .failure()
    };
    assert_has(&refusal("--name a --after a"), "cycle");
    assert_has(
        &refusal("--name a --after b"),
        "there is no such job; submit it first",
    );

    // A job that is submitted again takes its old place, and that could close one.
    lab.submit("default/a", "", "true");
    lab.submit("default/b", "--after a", "true");
    assert_eq!(lab.exit_code("b"), 0);
    lab.submit_lasting("default/gate", "");
    lab.submit("default/a", "--after b --after gate", "true");
    assert_has(
        &lab.words("resubmit b").failure(),
        "cycle: default/job/b runs after default/job/a, which waits for default/job/b",
    );
}

#[test]
fn a_pipeline_keeps_to_its_own_users_jobs_beside_a_colleagues_of_the_same_names() {
    let Some(other) = other_uid() else { return };
    let lab = Lab::start(4);
    lab.project("shared", "{members: [{user: nobody}]}");
    let colleague = |name: &str, script: &str| {
        lab.cede_as(
            other,
            &[
                "submit", "-p", "shared", "--name", name, "--", "sh", "-c", script,
            ],
        )
        .success();
    };
    lab.submit(
        "shared/prepare",
        "",
        "[ -e mended ] && until [ -e go ]; do sleep 0.05; done",
    );
    lab.submit("shared/learn", "--after prepare", "true");
    assert_eq!(lab.exit_code("learn"), 125);
    assert_has(
        &lab.words("resubmit learn").stderr,
        "`cede resubmit shared/job/prepare shared/job/learn`",
    );
    assert_eq!(lab.exit_code("learn"), 125);

    colleague("prepare", "exec sleep 1000");
    lab.touch("mended");
    assert_eq!(
        lab.words("resubmit prepare learn").success(),
        "shared/job/prepare@root\nshared/job/learn\n"
    );
    assert_eq!(
        lab.why("learn")["details"]["after"],
        json!(["shared/job/prepare@root"])
    );
    assert_has(
        &lab.words("cancel shared/job/prepare").stderr,
        "work of nobody",
    );

    colleague("inputs", "true");
    lab.submit_lasting("default/inputs", "");
    lab.submit("shared/report", "--after inputs", "true");
    assert_eq!(
        lab.why("report")["details"]["after"],
        json!(["default/job/inputs"])
    );
    lab.touch("go");
    assert_eq!(lab.exit_code("learn"), 0);
}

#[test]
fn an_override_for_an_array_lets_all_its_jobs_into_the_reservation() {
    let lab = Lab::start(2);
    lab.project("b", "{quota: {gpus: 2}}");
    lab.words("reserve --name launch --project b --gpus 2")
        .success();
    lab.with_script("submit --name sweep --array 0-1", HELD)
        .success();
    lab.await_reason("sweep:0", "ReservedForOthers");
    let output = lab.words("override launch --workload default/job/sweep --risk late");
    assert_eq!((output.status.success(), &*output.stderr), (true, ""));
    lab.await_running(&["default/sweep:0", "default/sweep:1"]);
}
