//! Who gets SIGTERM when, and jobs that save on it.

use super::{Lab, program};
use crate::assert_has;
use crate::harness::wait_until;

const SAVED: &str = "saved on SIGTERM";

/// Preempts a script once it has written its first line, and returns when it has gone.
fn preempted(flags: &str, script: &str) -> Lab {
    let lab = Lab::start(1);
    lab.submit("default/train", &format!("--priority low {flags}"), script);
    lab.log("train", 1);
    lab.submit_lasting("default/urgent", "--priority high");
    lab.await_running(&["default/urgent"]);
    lab
}

#[test]
fn the_program_hears_sigterm_once_and_before_its_children_whatever_shell_runs_it() {
    let train = format!("python3 {}", program("saves_on_sigterm.py"));
    let scripts = [
        "exec TRAIN",
        "TRAIN; echo the script went on",
        "TRAIN & wait",
        "bash -c 'TRAIN; exit 9'; exit 9",
        "exec bash -c 'trap : EXIT; TRAIN; echo the script went on'",
        "trap 'exit 0' TERM; TRAIN",
        "exec bash -c 'trap \"exit 0\" TERM; TRAIN < /dev/null'",
        "trap '' TERM; TRAIN & wait",
        "trap 'kill $!; wait' TERM; TRAIN & wait",
        "exec bash -c 'trap \"kill \\$!; wait\" TERM; TRAIN & wait'",
    ];
    for script in scripts {
        // It declares nothing, and a kill would come only after the test has given up.
        let lab = preempted("--grace 1h", &script.replace("TRAIN", &train));
        assert_eq!(
            lab.log("train", 1),
            ["ready", "saved", "loader left"],
            "{script}"
        );
        assert!(lab.fates().is_empty());
    }
}

#[test]
fn the_rest_of_a_pipeline_outlasts_the_save() {
    let script = format!("python3 {} | cat", program("saves_on_sigterm.py"));
    let lab = preempted("--grace 1h --saves-on-sigterm 1s", &script);
    assert_eq!(lab.fates(), [SAVED]);
}

#[test]
fn a_trap_is_not_held_up_by_a_program_that_has_no_handler() {
    let beside = "sh -c 'sleep 1000; :' &";
    let script = format!(
        "trap 'echo trapped; exit' TERM; {beside} python3 -uc 'import time; print(); time.sleep(1000)'"
    );
    assert_eq!(
        preempted("--grace 1h", &script)
            .log("train", 2)
            .last()
            .unwrap(),
        "trapped"
    );
}

#[test]
fn the_rest_get_only_what_remains_of_the_grace() {
    let stubborn =
        "(trap 'echo heard' TERM; echo ready; while :; do sleep 0.05; done 2> /dev/null)";
    let lab = preempted("--grace 3s", &format!("{stubborn} & exec sleep 1000"));
    assert_eq!(lab.log("train", 1), ["ready", "heard"]);
}

#[test]
fn a_declared_save_gets_its_time_and_counts() {
    let train = format!("python3 {}", program("saves_on_sigterm.py"));
    for script in [format!("exec {train}"), format!("{train}; exit 9")] {
        let lab = preempted("--grace 0s --saves-on-sigterm 1m", &script);
        assert_eq!(lab.log("train", 1), ["ready", "saved", "loader left"]);
        assert_eq!(lab.fates(), [SAVED]);
        assert_eq!(
            lab.cede(&["wait", "train", "--timeout", "0s"])
                .status
                .code(),
            Some(124)
        );
    }
}

#[test]
fn a_declared_save_is_all_that_a_stop_costs() {
    let lab = Lab::start(1);
    lab.submit_lasting("default/train", "--saves-on-sigterm 1s --restore-time 0s");
    let why = || lab.cede(&["why", "train", "-o", "json"]).json();
    wait_until("it has run for longer than its save takes", || {
        let why = why();
        let time = |name: &str| why[name].as_str()?.parse::<jiff::Timestamp>().ok();
        Some(time("as_of")?.duration_since(time("started")?)).filter(|ran| ran.as_secs() >= 2)
    });
    assert_eq!(why()["cost_gpu_milliseconds"], 1000);
}

#[test]
fn a_default_action_an_error_or_a_kill_is_no_save() {
    for handler in [":", "trap 'exit 1' TERM", "trap '' TERM"] {
        let lab = Lab::start(1);
        lab.settings("{saveMargin: 3s}");
        let script = format!("{handler}; sleep 1000 & echo ready; wait");
        lab.submit(
            "default/train",
            "--priority low --grace 0s --saves-on-sigterm 0s",
            &script,
        );
        lab.log("train", 1);
        lab.submit_lasting("default/urgent", "--priority high");
        lab.await_running(&["default/urgent"]);
        assert!(lab.fates().is_empty(), "{handler}");
    }
}

#[test]
fn a_trap_that_exits_0_is_no_save_if_its_program_dies_of_the_signal() {
    let python = |first: &str| {
        format!("python3 -uc 'import signal, time; {first}; print(); time.sleep(1000)'")
    };
    let handler = "lambda *_: (signal.signal(15, signal.SIG_DFL), signal.raise_signal(15))";
    let (plain, raises_again) = (
        python("pass"),
        python(&format!("signal.signal(15, {handler})")),
    );
    let scripts = [
        format!("trap 'exit 0' TERM; {plain} & wait"),
        format!("trap 'exit 0' TERM; {plain}"),
        format!("trap 'kill $!; wait $!; exit 0' TERM; {plain} & wait"),
        format!("trap 'exit 0' TERM; {raises_again} & wait"),
    ];
    for script in scripts {
        let fates = preempted("--saves-on-sigterm 1m", &script).fates();
        assert!(fates.is_empty(), "{script}: {fates:?}");
    }
}

#[test]
fn a_save_counts_under_a_trap_and_beside_a_helper() {
    let train = format!("python3 {}", program("saves_on_sigterm.py"));
    let scripts = [
        format!("trap 'exit 0' TERM; {train} & wait"),
        format!("trap 'kill $!; wait $!; exit $?' TERM; {train} & wait"),
        format!("sh -c 'sleep 1000; :' & {train}; exit 9"),
    ];
    for script in scripts {
        let fates = preempted("--saves-on-sigterm 1m", &script).fates();
        assert_eq!(fates, [SAVED], "{script}");
    }
}

#[test]
fn a_report_during_the_grace_counts() {
    let script = format!("exec python3 {} reports", program("saves_on_sigterm.py"));
    let lab = preempted("--saves-on-sigterm 1m", &script);
    let why = lab.cede(&["why", "train", "-o", "json"]).json();
    assert_eq!(why["checkpoint"]["step"], 5);
    let refusal = lab.cede(&["submit", "--saves-on-sigterm", "soon", "--", "true"]);
    assert_has(&refusal.failure(), "saves-on-sigterm");
}
