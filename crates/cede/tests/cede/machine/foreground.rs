//! `cede run`.

use rustix::process::Signal;

use super::cards::own_uid;
use super::terminal::Terminal;
use super::{Lab, is_alive};
use crate::assert_has;
use crate::exporter::{Exporter, amd};
use crate::harness::{Daemon, cede_command, command, wait_until};

const STOPPED: i32 = 75;

/// `cede run` with these flags and an interactive shell, whose prompt is `ready>`.
pub fn shell(lab: &Lab, uid: u32, flags: &str) -> Terminal {
    let bash = ["--", "env", "PS1=ready>", "bash", "--norc"];
    let args = ["run"]
        .into_iter()
        .chain(flags.split_whitespace())
        .chain(bash);
    Terminal::start(lab, uid, &Vec::from_iter(args))
}

/// Waits until a job has written its process's id into a file.
fn pid_in(lab: &Lab, file: &str) -> String {
    wait_until("it has written its id", || lab.lines(file).pop())
}

#[test]
fn a_command_has_the_callers_input_and_output_and_its_exit_code_is_the_callers() {
    let lab = Lab::start(1);
    let script = "tr a-z A-Z; echo on $CUDA_VISIBLE_DEVICES >&2; exit 7";
    let ran = lab.with_input(
        &["run", "--name", "upper", "--", "sh", "-c", script],
        "one\ntwo",
    );
    assert_eq!(
        (ran.status.code(), &*ran.stdout, &*ran.stderr),
        (Some(7), "ONE\nTWO", "on 0\n")
    );
    assert_eq!(lab.words("cards -o json").json()[0]["state"], "Free");
    assert_has(
        &lab.words("logs upper").failure(),
        "its output goes to its `cede run`",
    );
    assert_has(
        &lab.words("resubmit upper").failure(),
        "start it again with `cede run`",
    );

    let missing = lab.words("run -- no-such-program");
    assert_eq!(missing.status.code(), Some(127));
    assert_has(&missing.stderr, "cannot run no-such-program");
    let overran = lab.words("run --time-limit 200ms -- sleep 1000");
    assert_eq!(overran.status.code(), Some(152));
    assert_has(&overran.stderr, "has reached its time limit");
}

#[test]
fn a_shell_waits_in_line_and_then_has_a_terminal_that_outlasts_the_server() {
    let mut lab = Lab::start(1);
    lab.submit_lasting("default/before", "");
    let mut shell = shell(&lab, own_uid(), "--name shell");
    shell.await_text("waits at place 1 in line. There is no room for 1 GPU");
    lab.finish("default/before");
    shell.await_text("ready>");
    shell.type_in("echo size $(stty size) card $CUDA_VISIBLE_DEVICES\r");
    shell.await_text("size 20 120 card 0");
    shell.resize(90, 30);
    shell.type_in(
        "until [ \"$(stty size)\" = '30 90' ]; do sleep 0.05; done; echo resized $((1 + 1))\r",
    );
    shell.await_text("resized 2");

    // Ctrl-C ends what the shell runs, and not the shell.
    shell.type_in("sh -c 'echo $$ > inner; exec sleep 1000'\r");
    let inner = pid_in(&lab, "inner");
    shell.type_in("\x03");
    wait_until("it is interrupted", || !is_alive(&inner));
    lab.daemon.kill();
    shell.type_in("echo alive $((2 + 2)); exit 5\r");
    shell.await_text("alive 4");
    assert_eq!(shell.exit_code(), 5);
    assert!(!shell.read().contains("no job control"));
    lab.restart();
    assert_eq!(lab.exit_code("shell"), 5);
}

#[test]
fn ctrl_c_and_a_lost_terminal_end_the_job_and_free_its_cards() {
    let lab = Lab::start(1);
    let start = |name: &str| {
        let script = format!("echo $$ > {name}; exec sleep 1000");
        Terminal::start(
            &lab,
            own_uid(),
            &["run", "--name", name, "--", "sh", "-c", &script],
        )
    };
    let mut running = start("running");
    pid_in(&lab, "running");
    let [mut interrupted, mut killed] = ["interrupted", "killed"].map(start);
    for waiting in [&mut interrupted, &mut killed] {
        waiting.await_text("There is no room");
    }
    interrupted.type_in("\x03");
    killed.signal(Signal::KILL);
    assert_eq!(interrupted.exit_code(), 130);
    assert_eq!(
        [lab.exit_code("interrupted"), lab.exit_code("killed")],
        [130; 2]
    );
    assert_eq!(lab.why("killed")["starts"], serde_json::json!([]));
    running.type_in("\x03");
    assert_eq!(running.exit_code(), 130);

    // Neither a shell nor a process that has left its session outlasts the terminal.
    let mut lost = shell(&lab, own_uid(), "--name lost --grace 1s");
    lost.await_text("ready>");
    lost.type_in("setsid sh -c 'trap \"\" HUP TERM; echo $$ > stray; exec sleep 1000' &\r");
    let stray = pid_in(&lab, "stray");
    lost.hang_up();
    assert_eq!(lab.exit_code("lost"), 130);
    assert!(!is_alive(&stray));

    let mut piped = lab.as_client(cede_command());
    piped.args(["run", "--", "sh", "-c", "echo $$ > piped; exec sleep 1000"]);
    let mut piped = Daemon::start(piped, &lab.home().join("piped.log"));
    let pid = pid_in(&lab, "piped");
    piped.signal(Signal::INT);
    assert_eq!(
        wait_until("it has exited", || piped.exit_status()).code(),
        Some(130)
    );
    assert!(!is_alive(&pid) && lab.queue().is_empty());
}

#[test]
fn a_preempted_shell_is_warned_and_is_not_run_again() {
    let lab = Lab::start(1);
    let mut shell = shell(&lab, own_uid(), "--name shell --priority low --grace 1m");
    shell.await_text("ready>");
    lab.submit("default/urgent", "--priority high", "true");
    shell.await_text("default/job/shell is being preempted by default/job/urgent");
    shell.type_in("exit 0\r");
    assert_eq!(shell.exit_code(), STOPPED);
    assert_has(&shell.read(), "was stopped for good");
    assert_eq!(
        [lab.exit_code("urgent"), lab.exit_code("shell")],
        [0, STOPPED]
    );
    assert!(lab.queue().is_empty());
    wait_until("the record is closed", || {
        lab.words("preemptions -o json").json()[0]["outcome"] == "PreemptorRunning"
    });
}

#[test]
fn an_idle_shell_is_warned_and_is_not_parked() {
    let exporter = Exporter::start();
    exporter.say(amd("gpu_gfx_activity", "lab", 0, "", 0));
    let flags = [
        "--gpu-metrics-url",
        &exporter.url(),
        "--gpu-metrics-interval",
        "100ms",
    ];
    let lab = Lab::with(1, &flags, |_| ());
    let rule = |timer| {
        format!(
            "{{idlePreemption: {{enabled: true, policy: Always, threshold: 10, timer: {timer}}}}}"
        )
    };
    lab.project("a", &rule("4m"));
    let mut shell = shell(&lab, own_uid(), "--project a --grace 1s");
    shell.await_text("are idle, and its idle timer ends at");
    lab.project("a", &rule("1s"));
    assert_eq!(shell.exit_code(), STOPPED);
    assert_has(&shell.read(), "stopped because its GPUs were idle");
    assert!(lab.queue().is_empty());
}

#[test]
fn it_keeps_to_the_job_control_of_the_shell_that_it_is_typed_in() {
    let lab = Lab::start(1);
    let mut outer = shell(&lab, own_uid(), "--gpus 0");
    let cede = env!("CARGO_BIN_EXE_cede");
    outer.await_text("ready>");
    // In the background it takes no keys, so this `cat` ends at once.
    outer.type_in(&format!(
        "{cede} run --name reader -- cat & wait; echo read $?\r"
    ));
    outer.await_text("read 0");

    // While it is paused it is not given the cards, which it could not use.
    lab.submit_lasting("default/before", "");
    outer.type_in(&format!(
        "{cede} run --name paused -- sh -c 'echo ran $((2 + 3))'\r"
    ));
    outer.await_text("paused waits");
    outer.type_in("\x1a");
    lab.await_reason("paused", "SuspendedByOwner");
    lab.finish("default/before");
    assert_eq!(lab.exit_code("before"), 3);
    outer.type_in("fg\r");
    outer.await_text("ran 5");
    assert_eq!(lab.exit_code("paused"), 0);

    let mut patient = lab.as_client(command("nohup"));
    patient.args([
        cede,
        "run",
        "--",
        "sh",
        "-c",
        "echo $$ > patient; until [ -e go ]; do sleep 0.05; done",
    ]);
    let mut patient = Daemon::start(patient, &lab.home().join("patient.log"));
    pid_in(&lab, "patient");
    patient.signal(Signal::HUP);
    lab.words("run --gpus 0 -- sleep 0.2").success();
    lab.touch("go");
    assert_eq!(
        wait_until("it has exited", || patient.exit_status()).code(),
        Some(0)
    );
}
