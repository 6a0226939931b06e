//! What a member of one project is told of another on the socket.

use super::Lab;
use crate::assert_has;
use crate::harness::{command, run};

#[test]
fn a_member_is_not_told_whose_job_preempted_theirs() {
    // The server's own user is an administrator, and only root can act as another.
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let member = 65_534;
    let name = run(command("id").args(["-nu", &member.to_string()]), "").success();
    let lab = Lab::start(2);
    lab.project("a", &format!("{{members: [{{user: {}}}]}}", name.trim()));
    lab.project("zebra", "{quota: {gpus: 2}}");
    lab.submit_lasting("a/borrower", "--gpus 2");
    lab.await_running(&["a/borrower"]);
    lab.submit_lasting("zebra/zebra-owner", "--gpus 2");
    lab.await_running(&["zebra/zebra-owner"]);
    let record = lab.record();
    lab.submit("a/next", "--after zebra/job/zebra-owner", "true");
    assert_has(
        &lab.cede(&["why", "borrower"]).success(),
        "preempted by zebra/job/zebra-owner",
    );

    let told = |line: &str| {
        let output = lab.cede_as(member, &Vec::from_iter(line.split(' ')));
        assert!(output.status.success(), "cede {line}: {}", output.stderr);
        let told = output.stdout + &output.stderr;
        assert!(!told.contains("zebra"), "cede {line}: {told}");
        told
    };
    let of_record = format!("preemptions {}", record["id"].as_str().unwrap());
    for line in [
        "queue",
        "cards",
        "capacity",
        "projects",
        "preemptions",
        "report",
        "usage",
        &of_record,
    ] {
        told(line);
        told(&format!("{line} -o json"));
    }
    assert_has(&told("why borrower"), "preempted by another project's work");
    told("logs borrower");
    assert_has(&told("why next"), "It runs after another project's work.");
    lab.words("cancel zebra/job/zebra-owner").success();
    assert_eq!(lab.exit_code("next"), 125);
    assert_has(&told("why next"), "its dependency another project's work");
    told("history -o json");
}
