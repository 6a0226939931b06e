//! Moves between the models of one machine.

use super::nvidia::serve_stand_in;
use super::program;
use crate::assert_has;
use crate::harness::wait_until;

#[test]
fn a_job_that_takes_any_model_saves_and_moves_for_one_that_does_not() {
    // The first two cards are of the model `Stand-in`, and the third is an `Other`.
    let (lab, _driver) = serve_stand_in(&[("version", 595), ("other", 3)]);
    // With a dear victim at hand, the waiter looks for moves at once and not after a minute.
    lab.settings("{declaredTimeCap: 3h, saveMargin: 5m}");
    lab.submit_lasting(
        "default/dear",
        "--priority low --gpu-models Stand-in --restore-time 3h",
    );
    lab.submit_lasting("default/brief", "--gpu-models Other");
    lab.await_running(&["default/brief", "default/dear"]);
    let script = format!(
        "echo $CUDA_VISIBLE_DEVICES; python3 {} reports || exec sleep 1000",
        program("asked.py")
    );
    lab.submit(
        "default/any",
        "--checkpoint-time 0s --restore-time 30s",
        &script,
    );
    lab.log("any", 2);
    lab.finish("default/brief");
    lab.await_running(&["default/any", "default/dear"]);

    lab.submit_lasting("default/picky", "--gpu-models Stand-in");
    let log = lab.log("any", 5);
    assert_eq!([&log[2], &log[4]], ["asked", "finished"]);
    assert!(log[3].ends_with('3'), "{log:?}");
    assert!(lab.log("picky", 1)[0].ends_with(&log[0]));
    lab.await_running(&["default/any", "default/dear", "default/picky"]);
    assert_eq!(lab.why("dear")["interruptions"], 0);

    let record = wait_until("it is on the record as resumed", || {
        let record = lab.cede(&["preemptions", "-o", "json"]).json()[0].clone();
        if record["victims"][0]["resumed"].is_string() {
            Ok(record)
        } else {
            Err(record)
        }
    });
    let (id, victim) = (record["id"].as_str().unwrap(), &record["victims"][0]);
    assert_eq!(victim["cause"], "Move");
    assert_eq!(victim["predicted_gpu_seconds"], 30);
    assert!(victim["lost_gpu_seconds"].as_u64() >= Some(30), "{victim}");
    let shown = lab.cede(&["preemptions", id]).success();
    assert_has(
        &shown,
        "moved from local-stand-in to local-other to make room for default/job/picky",
    );
    assert_has(&shown, "default/job/any reported a valid checkpoint");
    let moved =
        format!("moved to local-other to make room for default/job/picky (preemption {id})");
    let why = lab.cede(&["why", "any"]).success();
    assert_has(&why, "is running on local-other");
    assert_has(&why, &moved);
    let server_log = lab.daemon.log();
    assert_has(&server_log, &format!("it is {moved}"));
    assert!(!server_log.contains("preempted by"), "{server_log}");
}
