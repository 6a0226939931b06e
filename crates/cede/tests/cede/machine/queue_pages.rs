//! The console's queue with what only one machine has: arrays, retries, freezes and exit codes.

use super::Lab;
use crate::assert_has;
use crate::harness::{Browser, text};

struct Desk {
    browser: Browser,
    lab: Lab,
}

impl Desk {
    /// Opens a page, and returns its text once that has these words.
    #[track_caller]
    fn read(&self, path: &str, words: &str) -> String {
        (self.browser).read(&format!("http://{}{path}", self.lab.listen), words)
    }
}

#[test]
fn the_queue_and_a_jobs_page_are_true_on_one_machine() {
    let mut desk = Desk {
        browser: Browser::start(),
        lab: Lab::start(1),
    };
    let token = desk
        .lab
        .cede(&["token", "--user", "grace", "--admin"])
        .success();
    desk.read("/", "Token");
    desk.browser.fill("Token", token.trim());
    desk.browser.click("Sign in");
    desk.browser.await_text("Sign out");

    ended_jobs_are_found_with_their_outcomes(&desk);
    jobs_that_come_back_by_themselves_do_not_look_suspended(&desk);
    an_array_is_one_row_and_has_a_page(&desk);
    a_suspension_names_who_did_it(&mut desk);
}

fn ended_jobs_are_found_with_their_outcomes(desk: &Desk) {
    desk.lab.submit("default/broken", "--gpus 0", "exit 3");
    desk.lab
        .submit("default/slow", "--gpus 0 --time-limit 1s", "sleep 1000");
    desk.lab.submit(
        "default/brief",
        "--gpus 0 --array 0-1",
        "exit $CEDE_ARRAY_INDEX",
    );
    desk.read("/workloads/default/job/broken", "Exit code 3.");
    desk.read(
        "/workloads/default/job/slow",
        "It reached its time limit. Exit code 152.",
    );
    desk.read("/workloads/default/job/brief", "Exit code 0.");
    desk.read("/workloads/default/job/brief", "Exit code 1.");
    desk.read(
        "/workloads/default/job/brief",
        "None of its jobs waits or runs.",
    );
    let page = desk.read("/queue?name=OKE", "default/job/broken");
    assert!(!page.contains("default/job/slow"), "{page}");
    for filters in ["mine=true", "name=b_oken", "name=%25"] {
        desk.read(&format!("/queue?{filters}"), "No job that ran and ended");
    }
}

fn jobs_that_come_back_by_themselves_do_not_look_suspended(desk: &Desk) {
    let lab = &desk.lab;
    lab.submit_lasting("default/cold", "--freezable --priority low");
    lab.log("cold", 1);
    lab.submit_lasting("default/urgent", "--priority high");
    lab.submit("default/next", "--after urgent", "true");
    lab.submit("default/flaky", "--gpus 0 --restart on-failure", "exit 4");
    desk.read("/queue?phase=Waiting&name=cold", "Frozen");
    desk.read("/queue?phase=Waiting&name=next", "Deferred");
    let page = desk.read("/workloads/default/job/flaky", "Retrying");
    assert_has(&page, "exited with code 4; it is started again by itself");
    assert!(
        !page.contains("Suspended") && !page.contains("Resume"),
        "{page}"
    );
    desk.read(
        "/queue?phase=Suspended",
        "No workload matches these filters.",
    );
    lab.cede(&["cancel", "flaky"]).success();
}

fn an_array_is_one_row_and_has_a_page(desk: &Desk) {
    desk.lab
        .submit("default/sweep", "--priority low --array 0-299%200", "true");
    desk.lab.submit("default/last", "--priority low", "true");
    for path in ["/", "/projects/default", "/queue"] {
        let page = desk.read(path, "default/job/last");
        assert_eq!(page.matches("default/job/sweep").count(), 1, "{page}");
        assert_has(&page, "Waiting × 200");
        assert_has(&page, "Deferred × 100");
    }
    desk.browser.assert_sound("machine-queue");
    desk.browser.click("default/job/sweep");
    desk.browser.await_text("An array of jobs");
    desk.browser.assert_sound("machine-array");
    desk.browser.click("Next page");
    desk.browser.await_text("default/job/sweep:150");
    desk.lab.cede(&["cancel", "sweep", "last"]).success();
}

fn a_suspension_names_who_did_it(desk: &mut Desk) {
    let submitter = text(&desk.lab.why("next")["submitter"]).to_owned();
    desk.lab.cede(&["suspend", "next"]).success();
    desk.read("/workloads/default/job/urgent", "Running");
    desk.browser.click("Suspend");
    desk.browser
        .await_text("Last stop: suspended by grace; it stays so until it is resumed.");
    // To suspend it again changes nothing.
    desk.lab.cede(&["suspend", "urgent"]).success();
    for is_restarted in [false, true] {
        if is_restarted {
            desk.lab.restart();
        }
        for (name, user) in [("urgent", "grace"), ("next", &submitter)] {
            let why = desk.lab.why(name);
            assert_eq!(why["reason"], "SuspendedByOwner");
            assert_eq!(why["message"], format!("It was suspended by {user}."));
        }
    }
}
