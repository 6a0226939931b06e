//! An exit that may be a job's answer to cede does not end the job.

use rustix::process::Signal;

use super::{Lab, is_alive, signal};
use crate::assert_has;
use crate::harness::wait_until;

/// How `asked.py` exits when it runs a second time.
const FINISHED: i32 = 7;

/// A lab whose job `train` has heard a request to save, and answers it in this way. Returns the id
/// of its process too.
fn asked(way: &str, settings: &str) -> (Lab, String) {
    let lab = Lab::start(1);
    lab.settings(settings);
    let script = format!("exec python3 {} {way}", super::program("asked.py"));
    lab.submit(
        "default/train",
        "--priority low --checkpoint-time 0s",
        &script,
    );
    let pid = lab.log("train", 1).remove(0);
    lab.submit_lasting("default/urgent", "--priority high");
    lab.log("train", 2);
    (lab, pid)
}

/// No test waits this long, so no deadline passes.
const PATIENT: &str = "{saveMargin: 1h}";

fn call_off(lab: &Lab) {
    lab.cede(&["cancel", "urgent"]).success();
    lab.await_phase("train", "Running");
}

#[test]
fn a_job_that_exits_when_it_is_asked_to_save_is_a_victim_and_runs_again() {
    for way in ["reports", "keeps-quiet", "raises", "dies"] {
        let (lab, _) = asked(way, PATIENT);
        lab.await_running(&["default/urgent"]);
        assert_eq!(lab.record()["victims"][0]["workload"], "default/job/train");
        let why = lab.cede(&["why", "train", "-o", "json"]).json();
        assert_eq!(why["checkpoint_verified"], way == "reports");
        lab.finish("default/urgent");
        assert_eq!(lab.exit_code("train"), FINISHED, "{way}");
    }
}

#[test]
fn a_job_that_exits_just_after_the_request_is_called_off_runs_again() {
    let (lab, _) = asked("lingers", PATIENT);
    call_off(&lab);
    lab.touch("go");
    assert_eq!(lab.exit_code("train"), FINISHED);
}

#[test]
fn a_restart_forgets_no_request_whether_it_is_open_or_called_off() {
    for is_called_off in [false, true] {
        let (mut lab, pid) = asked("lingers", PATIENT);
        if is_called_off {
            call_off(&lab);
        }
        lab.daemon.kill();
        lab.touch("go");
        wait_until("it has exited", || !is_alive(&pid));
        lab.daemon.restart();
        lab.await_server();
        lab.finish("default/urgent");
        assert_eq!(lab.exit_code("train"), FINISHED);
    }
}

#[test]
fn a_job_that_is_spared_and_trains_on_past_the_deadline_is_believed() {
    let (lab, _) = asked("trains-on", "{saveMargin: 15s, stopMargin: 0s}");
    call_off(&lab);
    assert_eq!((lab.exit_code("train"), lab.log("train", 2).len()), (0, 2));
}

#[test]
fn a_job_that_exits_before_its_supervisor_hears_of_the_stop_runs_once_more() {
    let lab = Lab::start(1);
    let script = "echo $$ $PPID; until [ -e go ]; do sleep 0.05; done";
    lab.submit("default/train", "--priority low", script);
    let first = lab.log("train", 1).remove(0);
    let (job, supervisor) = first.split_once(' ').unwrap();
    signal(supervisor, Signal::STOP);
    lab.submit("default/urgent", "--priority high", "true");
    lab.await_phase("train", "Stopping");
    lab.touch("go");
    wait_until("it has exited", || !is_alive(job));
    signal(supervisor, Signal::CONT);
    assert_eq!((lab.exit_code("train"), lab.log("train", 2).len()), (0, 2));
}

#[test]
fn the_run_directory_of_the_last_release_is_understood() {
    let mut lab = Lab::start(2);
    let ids = ["default/ended", "default/asked"];
    ids.iter()
        .for_each(|id| lab.submit_lasting(id, "--checkpoint-time 0s"));
    let first = ["ended", "asked"].map(|name| lab.log(name, 1).remove(0));
    lab.settings(PATIENT);
    lab.cede(&["suspend", "asked"]).success();
    lab.await_phase("asked", "Saving");
    lab.daemon.kill();
    for (number, (id, line)) in (1..).zip(ids.iter().zip(first)) {
        lab.finish(id);
        let run = lab.data_dir.join(format!("runs/{number}"));
        std::fs::File::open(run.join("lock"))
            .unwrap()
            .lock()
            .unwrap();
        assert!(!is_alive(line.split(' ').next().unwrap()));
        let exit = std::fs::read(run.join("exit")).unwrap();
        let at = &serde_json::from_slice::<serde_json::Value>(&exit).unwrap()["at"];
        let exit = format!(r#"{{"code":5,"stopped":false,"at":{at}}}"#);
        std::fs::write(run.join("exit"), format!("{exit:128}")).unwrap();
        std::fs::remove_file(run.join("doubted")).unwrap();
    }
    lab.daemon.restart();
    lab.await_server();
    assert_eq!(lab.exit_code("ended"), 5);
    lab.await_phase("asked", "Suspended");
    assert_has(&lab.cede(&["why", "asked"]).success(), "suspended by ");
}
