//! What the history says of jobs that end, and maintenance of the machine itself.

use serde_json::{Value, json};

use super::Lab;
use crate::assert_has;
use crate::harness::{elements, text, wait_until_eq};

#[test]
fn the_history_says_how_each_job_ended_and_a_cancel_is_no_withdrawal() {
    let lab = Lab::start(1);
    let read = |command: &str| lab.cede(&[command, "-o", "json"]).json();
    lab.project("a", "{quota: {gpus: 1}}");
    lab.submit("a/good", "--gpus 1", "true");
    lab.submit("a/bad", "--gpus 1", "exit 3");
    assert_eq!([lab.exit_code("good"), lab.exit_code("bad")], [0, 3]);
    lab.submit_lasting("a/victim", "--gpus 1 --priority low");
    lab.log("victim", 1);
    lab.submit_lasting("a/urgent", "--gpus 1 --priority high");
    lab.log("urgent", 1);
    lab.cede(&["cancel", "victim"]).success();

    let node = read("capacity")["nodes"][0]["name"].clone();
    lab.cede(&["reserve", "--name", "fans", "--maintenance", text(&node)])
        .success();
    lab.await_running(&[]);
    assert_has(
        &lab.cede(&["why", "urgent"]).success(),
        "fans (maintenance of ",
    );
    lab.cede(&["delete", "reservation", "fans"]).success();
    lab.log("urgent", 2);
    lab.cede(&["cancel", "urgent"]).success();

    let expected = json!({
        "a/job/good": "Succeeded", "a/job/bad": "Failed",
        "a/job/victim": "DeletedWhilePreempted", "a/job/urgent": "DeletedWhileRunning",
    });
    wait_until_eq("how they ended", expected, || {
        let jobs = read("history");
        elements(&jobs)
            .iter()
            .map(|job| (text(&job["name"]), job["ending"].clone()))
            .collect::<Value>()
    });
    let moved = read("report")["withdrawals"].clone();
    assert_eq!(
        elements(&moved)
            .iter()
            .map(|row| text(&row["cause"]))
            .collect::<Vec<_>>(),
        ["Maintenance"]
    );
}
