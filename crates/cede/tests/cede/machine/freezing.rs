//! Freezing on virtual GPUs, where only the processes pause.

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::Value;

use super::{Lab, is_alive, is_paused, program, signal};
use crate::assert_has;
use crate::harness::wait_until;

/// Starts the job `train`, and returns the ids of its main process and of a child in a session of
/// its own.
fn start_freezable(lab: &Lab, flags: &str) -> [String; 2] {
    let script = "setsid sleep 1000 & echo $$ $!; until [ -e go ]; do sleep 0.05; done; exit 3";
    lab.submit("default/train", &format!("--freezable {flags}"), script);
    let line = lab.log("train", 1).remove(0);
    <[&str; 2]>::from(line.split_once(' ').unwrap()).map(String::from)
}

fn frozen_by_urgent() -> (Lab, [String; 2]) {
    let lab = Lab::start(1);
    let pids = start_freezable(&lab, "--priority low --checkpoint-time 1h");
    lab.submit_lasting("default/urgent", "--priority high");
    lab.await_running(&["default/urgent"]);
    (lab, pids)
}

/// Lets the job end, and checks that it never started again.
fn assert_thaws(lab: &Lab) {
    lab.touch("go");
    assert_eq!((lab.exit_code("train"), lab.log("train", 1).len()), (3, 1));
}

/// More than half of this machine's memory, as a flag.
fn most_memory() -> String {
    tenths_of_memory(6)
}

fn tenths_of_memory(tenths: u128) -> String {
    let system = rustix::system::sysinfo();
    let total = u128::from(system.totalram) * u128::from(system.mem_unit);
    format!("--memory {}", total * tenths / 10)
}

/// What `cede why` says of a waiter, once that names frozen jobs.
fn await_held_up(lab: &Lab, name: &str) -> String {
    wait_until("it waits for frozen jobs' memory", || {
        let why = lab.cede(&["why", name]).success();
        if why.contains("the host memory of frozen jobs") {
            Ok(why)
        } else {
            Err(why)
        }
    })
}

fn milliseconds(from: &Value, to: &Value) -> Option<i64> {
    let read = |time: &Value| Some(time.as_str()?.parse::<Timestamp>().ok()?.as_millisecond());
    Some(read(to)? - read(from)?)
}

#[test]
fn a_frozen_job_is_shown_waits_in_its_old_place_and_goes_on_where_it_was() {
    let (lab, pids) = frozen_by_urgent();
    assert!(pids.iter().all(|pid| is_paused(pid)));
    assert_eq!(lab.fates(), ["frozen"]);
    assert_has(&lab.cede(&["queue"]).success(), "Frozen");
    assert_has(&lab.cede(&["why", "train"]).success(), "is frozen");
    assert_eq!(lab.queue()[0]["frozen"]["needs_cards"][0], "0");
    lab.submit_lasting("default/later", "--priority low");
    lab.finish("default/urgent");
    lab.await_running(&["default/train"]);
    wait_until("it has thawed", || !pids.iter().any(|pid| is_paused(pid)));
    assert_thaws(&lab);
}

#[test]
fn a_frozen_job_survives_restarts_and_freezes_again() {
    let mut lab = Lab::start(1);
    let [main, _] = start_freezable(&lab, "");
    for (command, phase) in [("suspend", "Frozen"), ("resume", "Running")].repeat(3) {
        lab.cede(&[command, "train"]).success();
        lab.daemon.restart();
        lab.await_server();
        lab.await_phase("train", phase);
        wait_until("its process follows", || {
            is_paused(&main) == (phase == "Frozen")
        });
    }
    assert_thaws(&lab);
}

#[test]
fn cancelling_a_frozen_job_ends_its_processes() {
    let (lab, pids) = frozen_by_urgent();
    lab.cede(&["cancel", "train"]).success();
    assert_eq!(lab.exit_code("train"), 130);
    assert!(!pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn a_job_that_is_killed_while_frozen_starts_afresh() {
    let (mut lab, [main, child]) = frozen_by_urgent();
    signal(&main, Signal::KILL);
    lab.await_phase("train", "Suspended");
    assert!(!is_alive(&child));
    let died = "its frozen processes died; that lost";
    assert_has(&lab.await_lost_freeze(), died);
    assert_has(&lab.log("train", 2)[1], died);
    lab.daemon.restart();
    lab.await_server();
    assert_has(&lab.cede(&["why", "train"]).success(), died);
    assert!(lab.why("train")["lost_freeze"]["lost_gpu_milliseconds"].as_u64() > Some(0));
    lab.finish("default/urgent");
    lab.touch("go");
    assert_eq!((lab.exit_code("train"), lab.log("train", 3).len()), (3, 3));
}

#[test]
fn a_frozen_job_waits_for_its_own_card_and_may_preempt_for_it() {
    let lab = Lab::start(2);
    start_freezable(&lab, "");
    lab.submit_lasting("default/beside", "");
    lab.log("beside", 1);
    lab.cede(&["suspend", "train"]).success();
    lab.await_phase("train", "Frozen");
    lab.submit_lasting("default/equal", "");
    assert!(lab.log("equal", 1)[0].ends_with(" 0"));
    lab.finish("default/beside");
    lab.await_running(&["default/equal"]);
    lab.cede(&["resume", "train"]).success();
    wait_until("it waits for its card", || {
        lab.cede(&["why", "train"])
            .success()
            .contains("cede.dev/card-0")
    });

    lab.cede(&["suspend", "train"]).success();
    lab.finish("default/equal");
    lab.await_running(&[]);
    // New work leaves a frozen job's card until last.
    for (name, card) in [("first", " 1"), ("second", " 0")] {
        lab.submit_lasting(&format!("default/{name}"), "--priority low");
        assert!(lab.log(name, 1)[0].ends_with(card));
    }
    lab.finish("default/first");
    lab.await_running(&["default/second"]);
    lab.cede(&["resume", "train"]).success();
    assert!(lab.log("second", 2)[1].ends_with(" 1"));
    assert_thaws(&lab);
}

#[test]
fn a_frozen_job_keeps_its_host_memory() {
    let (lab, memory) = (Lab::start(1), most_memory());
    lab.settings("{patience: {medium: {maxWait: 0s}}}");
    start_freezable(&lab, &memory);
    lab.cede(&["suspend", "train"]).success();
    lab.await_phase("train", "Frozen");
    lab.submit("default/large", &memory, "true");
    let why = await_held_up(&lab, "large");
    assert_has(&why, "default/job/train keeps");
    assert_has(&why, "It may not stop enough of them");
    lab.cede(&["resume", "train"]).success();
    assert_thaws(&lab);
    assert_eq!(lab.exit_code("large"), 0);
}

#[test]
fn a_job_is_stopped_as_usual_if_its_preemptor_needs_its_host_memory() {
    let (lab, memory) = (Lab::start(1), most_memory());
    let [main, _] = start_freezable(&lab, &format!("--priority low {memory}"));
    lab.submit_lasting("default/urgent", &format!("--priority high {memory}"));
    lab.await_running(&["default/urgent"]);
    assert!(!is_alive(&main));
    assert_has(&lab.fates()[0], "not frozen, because host memory is short");
}

#[test]
fn a_job_is_asked_to_save_if_its_preemptor_needs_its_host_memory() {
    let (lab, memory) = (Lab::start(1), most_memory());
    lab.settings("{saveMargin: 1h}");
    let flags = format!("--freezable --priority low --checkpoint-time 0s {memory}");
    let script = format!("exec python3 {} reports", program("asked.py"));
    lab.submit("default/train", &flags, &script);
    lab.log("train", 1);
    lab.submit_lasting("default/urgent", &format!("--priority high {memory}"));
    lab.await_running(&["default/urgent"]);
    assert_eq!(lab.log("train", 1)[1..], ["asked"]);
    assert_has(&lab.record().to_string(), "reported a valid checkpoint");
    assert_has(&lab.fates()[0], "not frozen, because host memory is short");
}

#[test]
fn the_memory_of_a_waiter_that_cannot_preempt_keeps_no_job_from_being_frozen() {
    let (lab, memory) = (Lab::start(2), most_memory());
    let flags = format!("--priority low --checkpoint-time 0s --gpus 2 {memory}");
    start_freezable(&lab, &flags);
    lab.submit_lasting("default/equal", &format!("--priority low {memory}"));
    wait_until("the other waits, and a stop would cost nothing", || {
        lab.queue().len() == 2 && lab.why("train")["cost_gpu_milliseconds"] == 0
    });
    lab.submit_lasting("default/urgent", "--priority high");
    lab.await_running(&["default/urgent"]);
    assert_eq!(lab.fates(), ["frozen"]);
}

#[test]
fn a_stop_after_a_thaw_loses_the_work_from_before_the_freeze_too() {
    let (mut lab, memory) = (Lab::start(1), most_memory());
    start_freezable(&lab, &format!("--priority low --restore-time 0s {memory}"));
    let ran = |why: &Value| milliseconds(&why["started"], &why["as_of"]);
    wait_until("it has work to lose", || {
        ran(&lab.why("train")) > Some(4000)
    });
    lab.cede(&["suspend", "train"]).success();
    lab.await_phase("train", "Frozen");
    lab.cede(&["resume", "train"]).success();
    lab.await_phase("train", "Running");
    lab.daemon.restart();
    lab.await_server();
    let thawed = lab.why("train")["started"].clone();
    let urgent = format!("--priority high {memory}");
    lab.submit_lasting("default/urgent", &urgent);
    let victim = lab.record()["victims"][0].clone();
    let since_thaw = milliseconds(&thawed, &victim["stopped"]).unwrap();
    let lost = victim["lost_gpu_seconds"].as_i64().unwrap() * 1000;
    assert!(lost >= since_thaw + 3000, "{victim}");

    // The next run starts afresh. It is too new to be stopped, and this waiter rules out a freeze.
    lab.finish("default/urgent");
    lab.log("train", 2);
    lab.submit_lasting("default/next", &urgent);
    wait_until("a stop would lose only this run", || {
        let why = lab.why("train");
        let cost = why["cost_gpu_milliseconds"].as_i64();
        let is_run_alone = cost > Some(0) && cost <= ran(&why);
        if is_run_alone { Ok(()) } else { Err(why) }
    });
}

#[test]
fn at_a_waiters_max_wait_the_lowest_frozen_job_gives_up_its_host_memory() {
    let (lab, memory) = (Lab::start(2), tenths_of_memory(4));
    let [main, _] = start_freezable(&lab, &format!("--priority low {memory}"));
    lab.submit_lasting("default/spared", &format!("--freezable {memory}"));
    lab.log("spared", 1);
    for name in ["train", "spared"] {
        lab.cede(&["suspend", name]).success();
        lab.await_phase(name, "Frozen");
    }
    lab.submit_lasting("default/urgent", &format!("--priority high {memory}"));
    let why = await_held_up(&lab, "urgent");
    assert_has(&why, "default/job/spared keeps");
    assert_has(&why, "cede stops default/job/train to free");
    let why = lab.why("urgent");
    assert_eq!(
        milliseconds(&why["submitted"], &why["expected"]),
        Some(15 * 60_000)
    );
    assert!(is_paused(&main));

    let max_wait = milliseconds(&why["submitted"], &why["as_of"]).unwrap() / 1000 + 3;
    lab.settings(&format!("{{patience: {{high: {{maxWait: {max_wait}s}}}}}}"));
    lab.await_running(&["default/urgent"]);
    assert!(!is_alive(&main));
    lab.await_phase("spared", "Frozen");
    let gave_up = "it gave up its host memory to default/job/urgent";
    assert_has(&lab.log("train", 2)[1], gave_up);
    assert_has(&lab.cede(&["why", "train"]).success(), gave_up);

    lab.finish("default/urgent");
    lab.cede(&["resume", "train"]).success();
    lab.touch("go");
    assert_eq!((lab.exit_code("train"), lab.log("train", 3).len()), (3, 3));
}
