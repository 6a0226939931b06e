//! Commands on many jobs, the names of jobs, and what is said of them.

use serde_json::{Value, json};

use super::Lab;
use super::cards::own_uid;
use super::terminal::Terminal;
use crate::assert_has;
use crate::harness::{cede, elements, text};

/// The names of the jobs in a command's answer.
fn names(answer: Value) -> Vec<String> {
    let name = |job: &Value| text(&job["workload"]).rsplit('/').next().unwrap().into();
    elements(&answer).iter().map(name).collect()
}

#[test]
fn jobs_are_changed_and_awaited_by_names_project_and_state() {
    let lab = Lab::start(1);
    lab.project("a", "{}");
    lab.submit_lasting("a/one", "");
    lab.log("one", 1);
    ["a/two", "a/three", "default/four"]
        .iter()
        .for_each(|id| lab.submit_lasting(id, "--priority low"));
    let chosen = |line: &str| names(lab.words(&format!("{line} -o json")).json());
    assert_eq!(
        chosen("suspend --project a --state waiting"),
        ["two", "three"]
    );
    assert_eq!(chosen("resume --state suspended"), ["two", "three"]);
    assert_eq!(
        lab.words("cancel --state suspended").success(),
        "No job that waits or runs matches.\n"
    );
    assert_eq!(lab.words("cancel").status.code(), Some(2));
    assert_has(
        &lab.words("wait --project b").failure(),
        "there is no project b",
    );
    // One wrong name changes nothing.
    assert_has(
        &lab.words("cancel two tpyo").failure(),
        "there is no job tpyo",
    );

    assert_has(
        &lab.words("update one --priority low").failure(),
        "is running, and keeps its class",
    );
    assert_has(
        &lab.words("update four --priority hgih").failure(),
        "high, medium, low",
    );
    assert_eq!(
        lab.words("update four --priority medium").success(),
        "default/job/four set to priority medium\n"
    );
    assert_eq!(lab.why("four")["place_in_line"], 1);
    assert_eq!(
        lab.words("wait --mine --timeout 100ms").status.code(),
        Some(124)
    );

    assert_eq!(
        lab.words("cancel two three").success(),
        "a/job/two cancelled\na/job/three cancelled\n"
    );
    ["a/one", "default/four"]
        .iter()
        .for_each(|id| lab.finish(id));
    let waited = lab.words("wait one two four");
    assert_eq!(
        (waited.status.code(), waited.stdout.lines().count()),
        (Some(3), 3)
    );
    assert_eq!(
        lab.words("cancel one -o json").json()["ending"]["exit_code"],
        3
    );
}

#[test]
fn a_job_that_can_never_run_gets_a_warning_with_the_fix() {
    let lab = Lab::start(8);
    lab.project("a", "{quota: {gpus: 1}, limit: {gpus: 4}, maxPriority: 0}");
    lab.submit_lasting("a/first", "--gpus 4");
    let warning = |flags: &str| {
        let submitted = lab.with_script(&format!("submit {flags}"), "true");
        assert!(
            submitted.status.success() && submitted.stdout.contains("/job/"),
            "{submitted:?}"
        );
        submitted.stderr
    };
    for (flags, fix) in [
        ("--gpus 9", "--gpus 8 or less"),
        ("--gpus 9 --after first --array 0-3%1", "--gpus 8 or less"),
        ("--cpu 100000", "--cpu "),
        ("--memory 1Pi", "--memory "),
        ("--gpu-models H100", "`cede cards`"),
        ("--priority urgent", "cede update"),
        ("--project a --priority high", "maxPriority"),
        ("--project a --gpus 5", "limit.gpus"),
        ("--project a --gpus 2 --preemptible false", "quota.gpus"),
        ("--preemptible false", "quota.gpus"),
    ] {
        let said = warning(flags);
        assert!(
            said.contains("can never start") && said.contains(fix),
            "{flags}: {said}"
        );
    }
    lab.submit("default/service", "--restart --gpus 0", "exec sleep 1000");
    assert_has(&warning("--after service"), "--after-any");
    assert_has(&warning("--memory 16000"), "Give --memory a unit");
    // These only have to wait.
    for flags in [
        "--gpus 8 --priority low",
        "--project a --gpus 1",
        "--after first",
    ] {
        assert_eq!(warning(flags), "", "{flags}");
    }
}

#[test]
fn a_users_default_project_lasts() {
    let mut lab = Lab::start(1);
    lab.project("vision", "{}");
    assert_eq!(lab.words("default-project").success(), "default\n");
    assert_has(
        &lab.words("default-project visoin").failure(),
        "use default and vision",
    );
    lab.words("default-project vision").success();
    lab.restart();
    assert_eq!(
        lab.words("submit --name a -- true").success(),
        "vision/job/a\n"
    );
    assert_eq!(
        lab.words("submit --name b -p default -- true").success(),
        "default/job/b\n"
    );
}

#[test]
fn the_queue_and_the_history_say_what_ran_where_and_how_it_ended() {
    let lab = Lab::start(2);
    let script = "echo $GREETING; until [ -e go ]; do sleep 0.05; done; exit 4";
    let mut submit = lab.as_client(crate::harness::cede_command());
    submit.env("GREETING", "hello").args([
        "submit", "--name", "job", "--gpus", "2", "--", "sh", "-c", script,
    ]);
    crate::harness::run(&mut submit, "").success();
    lab.log("job", 1);
    assert_has(
        &lab.words("queue").success(),
        "sh -c 'echo $GREETING; until [ -…",
    );
    let (queue, home) = (
        lab.words("queue --wide").success(),
        lab.home().to_str().unwrap(),
    );
    lab.touch("go");
    assert_eq!(lab.exit_code("job"), 4);
    for shown in [
        queue,
        lab.words("history --wide").success(),
        lab.words("why job").success(),
    ] {
        for cell in [script, "0,1", &format!("{home}/data/logs/1.log")] {
            assert_has(&shown, cell);
        }
    }
    let details = &lab.words("history -o json").json()[0]["details"];
    assert_eq!(
        json!([
            details["outcome"],
            details["directory"],
            details["last_cards"],
            details["interruptions"]
        ]),
        json!([{"kind": "Failed", "exit_code": 4}, home, ["0", "1"], 0])
    );
    assert!(details["ran_milliseconds"].as_i64() > Some(0));

    // It runs again with the environment that it had, and not with this command's.
    assert_eq!(lab.words("resubmit job").success(), "default/job/job\n");
    assert_eq!(
        (lab.exit_code("job"), lab.log("job", 1)),
        (4, vec!["hello".to_owned()])
    );
}

#[test]
fn no_message_suggests_a_hidden_command_and_a_cluster_is_told_what_to_use() {
    let completions = cede(&["completions", "bash"]).success();
    for (typed, hidden) in [
        ("supervize", "supervise"),
        ("becom", "become"),
        ("trian", "train"),
        ("referenc", "reference"),
        ("copy-gpu", "copy-gpu-memory"),
    ] {
        let said = cede(&[typed]).failure();
        assert!(
            !said.contains(hidden) && !completions.contains(hidden),
            "{said}"
        );
    }
    assert_has(&cede(&["train"]).failure(), "unrecognized subcommand");
    for (line, instead) in [
        ("run -- true", "kubectl run"),
        ("cancel x", "kubectl delete"),
        ("submit -- true", "Indexed"),
    ] {
        assert_has(&cede(&Vec::from_iter(line.split(' '))).failure(), instead);
    }
}

#[test]
fn a_narrow_terminal_goes_without_some_columns_and_splits_no_id() {
    let lab = Lab::start(1);
    lab.submit(
        "default/a-name-of-some-length",
        "",
        "echo a command that is rather long",
    );
    lab.submit_lasting("default/another-name-of-some-length", "");
    lab.submit(
        "default/waiter",
        "--after another-name-of-some-length",
        "true",
    );
    assert_eq!(lab.exit_code("a-name-of-some-length"), 0);
    for (command, id) in [
        ("queue", "default/job/another-name-of-some-length"),
        ("history", "default/job/a-name-of-some-length"),
    ] {
        let mut terminal = Terminal::start(&lab, own_uid(), &[command]);
        assert_eq!(terminal.exit_code(), 0);
        let shown = terminal.read();
        assert!(
            shown
                .lines()
                .all(|line| line.trim_end().chars().count() <= 120),
            "{shown}"
        );
        assert!(
            shown.contains(id) && shown.contains("--wide shows more"),
            "{shown}"
        );
    }
}

#[test]
fn a_name_is_free_again_once_its_job_is_cancelled_and_has_stopped() {
    let lab = Lab::start(1);
    lab.words("submit --name job sleep 1000").success();
    lab.await_running(&["default/job"]);
    lab.words("cancel job").success();
    lab.submit(
        "default/job",
        "--grace 1h",
        "trap '' TERM; echo up; until [ -e go ]; do sleep 0.05; done",
    );
    lab.log("job", 1);
    lab.words("cancel job").success();
    assert_has(
        &lab.words("submit --name job true").failure(),
        "still stopping; `cede wait default/job/job`",
    );
    assert_has(&lab.words("suspend job").failure(), "is being cancelled");
    lab.touch("go");
    assert_eq!(lab.exit_code("job"), 130);
}
