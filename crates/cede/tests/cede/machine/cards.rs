//! Cards that others use, that are out of service, and that are close to each other.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Child;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};
use serde_json::{Value, json};

use super::nvidia::StandIn;
use super::{Lab, signal};
use crate::assert_has;
use crate::harness::{Output, cede, cede_command, run, wait_until, wait_until_eq};

const OFTEN: [&str; 2] = ["--gpu-metrics-interval", "50ms"];
const NOBODY: u32 = 65_534;
/// Above the kernel's highest, as a pid of the host may seem from a container.
const FOREIGN_PID: u32 = 5_000_000;

/// Only root can act as someone else.
fn other_uid() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn cede_as(lab: &Lab, uid: u32, args: &[&str]) -> Output {
    fs::set_permissions(lab.home(), PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = cede_command();
    command.uid(uid).args(args);
    run(command.env("CEDE_DATA_DIR", &lab.data_dir), "")
}

fn cards(lab: &Lab) -> Value {
    lab.cede(&["cards", "-o", "json"]).json()
}

#[track_caller]
fn await_states(lab: &Lab, states: &str) {
    wait_until_eq("the cards' states", states, || {
        let cards = cards(lab);
        let cards = cards.as_array().unwrap().iter();
        Vec::from_iter(cards.map(|card| card["state"].as_str().unwrap())).join(" ")
    });
}

#[track_caller]
fn await_capacity(lab: &Lab, healthy_allocated_free: [u32; 3]) {
    wait_until_eq("the capacity", json!(healthy_allocated_free), || {
        let total = &lab.cede(&["capacity", "-o", "json"]).json()["total"];
        json!([total["healthy"], total["allocated"], total["free"]])
    });
}

/// The variable of a lasting job's run, from 1.
#[track_caller]
fn cards_of(lab: &Lab, id: &str, run: usize) -> String {
    wait_until("the run has begun", || {
        let log = lab.cede(&["logs", id]).success();
        let runs = log.lines().filter_map(|line| line.split_once(' '));
        let mut runs = runs.filter(|(pid, _)| pid.parse::<u32>().is_ok());
        runs.nth(run - 1).map(|(_, cards)| cards.to_owned())
    })
}

#[test]
fn a_card_in_outside_use_is_not_handed_out_from_the_first_plan_on() {
    let (mut lab, driver) = StandIn::serve(4, &OFTEN);
    let desktop = ["gnome-shell", "viewer"].map(|program| driver.start(program, own_uid()));
    driver.list(3, desktop[0].pid(), 1500, 'C');
    driver.list(3, desktop[1].pid(), 200, 'G');
    let notebook = driver.occupy(&lab, 0, "python\x1b", other_uid().unwrap_or_else(own_uid));
    driver.list(1, FOREIGN_PID, 9216, 'H');
    await_states(&lab, "Outside Outside Free Free");
    await_capacity(&lab, [4, 2, 2]);
    let shown = lab.cede(&["cards"]).success();
    assert_has(
        &shown,
        &format!(": python\\u{{1b}}, pid {}, 2Gi", notebook.pid()),
    );
    assert_has(&shown, "unknown process, 9Gi");
    assert!(
        !shown.contains("86399") && !shown.contains("gnome"),
        "{shown}"
    );
    if other_uid().is_some() {
        assert_eq!(cards(&lab)[0]["outside"][0]["user"], "nobody");
    }

    // While no server runs, one card is left and another is taken.
    lab.submit_lasting("default/three", "--gpus 3");
    wait_until_eq("its reason", "ClusterFull", || {
        lab.why("three")["reason"].clone()
    });
    lab.daemon.kill();
    drop(notebook);
    let late = driver.start("late", own_uid());
    driver.list(2, late.pid(), 300, 'C');
    lab.daemon.restart();
    lab.await_server();
    assert_eq!(lab.why("three")["phase"], "Waiting");
    await_states(&lab, "Free Outside Outside Free");
    driver.set("on-2", "");
    assert_eq!(cards_of(&lab, "three", 1), "0,1,3");

    // An outsider that joins a job counts once, and keeps the card when the job ends.
    let _joiner = driver.occupy(&lab, 0, "joiner", own_uid());
    await_capacity(&lab, [4, 4, 0]);
    lab.submit_lasting("default/wide", "--gpus 3");
    lab.submit_lasting("default/next", "--gpus 2");
    assert_eq!(lab.why("three")["interruptions"], 0);
    lab.finish("default/three");
    assert_eq!(cards_of(&lab, "next", 1), "1,3");
    await_states(&lab, "Outside Held Outside Held");
    assert_eq!(lab.why("wide")["reason"], "ClusterFull");
}

#[test]
fn a_jobs_processes_are_outsiders_only_on_cards_that_it_was_not_given() {
    // With a second between looks, the last one nearly always still shows a job that has ended.
    let (lab, driver) = StandIn::serve(3, &[]);
    lab.project("secret", "{}");
    let (own, next) = (
        driver.line_to_use("$CUDA_VISIBLE_DEVICES"),
        driver.line_to_use("1"),
    );
    lab.submit(
        "default/low",
        "--priority low",
        &format!("{own}; echo; exec sleep 1000"),
    );
    // It gets the card that is in no pair.
    lab.log("low", 1);
    driver.list(2, FOREIGN_PID, 9216, 'H');
    let script = format!("{own}; {next}; exec env -i sleep 1000");
    lab.submit("secret/stray", "--priority high", &script);
    await_states(&lab, "Held Outside Held");
    let seen = cards(&lab);
    assert_eq!([&seen[0]["outside"], &seen[2]["outside"]], [&json!([]); 2]);
    assert_eq!(seen[1]["outside"][0]["job"]["workload"], "secret/job/stray");
    if let Some(uid) = other_uid() {
        let shown = cede_as(&lab, uid, &["cards"]).success();
        assert_has(&shown, "default/job/low (root)");
        assert_has(&shown, "of another project's job");
        let json = cede_as(&lab, uid, &["cards", "-o", "json"]).success();
        assert!(!json.contains("secret"), "{json}");
    }

    // The memory that no process explains never goes, so any wait for it would be for ever.
    lab.submit_lasting("default/urgent", "--priority high");
    assert_eq!(cards_of(&lab, "urgent", 1), "2");
    lab.cede(&["cancel", "low"]).success();
    lab.cede(&["cancel", "secret/stray"]).success();
    await_states(&lab, "Free Free Held");
}

#[test]
fn a_card_stays_out_of_service_through_a_restart_and_its_job_runs_on_unless_stopped() {
    let mut lab = Lab::start(3);
    lab.submit_lasting("default/old", "");
    assert_eq!(cards_of(&lab, "old", 1), "0");
    let said = lab.cede(&["cards", "disable", "0", "--reason", "fan\x1b[2J"]);
    assert_has(&said.success(), "default/job/old runs on");
    let said = lab.cede(&["cards", "disable", "1", "-o", "json"]).json();
    assert_eq!(said[0]["state"], "Disabled");
    lab.daemon.restart();
    lab.await_server();
    await_states(&lab, "Draining Disabled Free");
    await_capacity(&lab, [2, 1, 1]);
    assert_has(&lab.cede(&["cards"]).success(), "fan\\u{1b}[2J (");
    assert_eq!(lab.why("old")["interruptions"], 0);

    lab.cede(&["cards", "disable", "0", "--stop", "--reason", "smoke"])
        .success();
    assert_eq!(cards_of(&lab, "old", 2), "2");
    await_capacity(&lab, [1, 1, 0]);
    lab.submit_lasting("default/new", "");
    wait_until_eq("its reason", "HealthyCapacityInsufficient", || {
        lab.why("new")["reason"].clone()
    });
    assert_has(
        &lab.cede(&["cards", "enable", "1"]).success(),
        "Card 1 is in service",
    );
    assert_eq!(cards_of(&lab, "new", 1), "1");
    wait_until("the reason is on the audit log", || {
        lab.cede(&["audit"]).success().contains("smoke")
    });

    // A frozen job keeps its work until its card is back.
    lab.finish("default/new");
    lab.submit_lasting("default/cold", "--freezable");
    assert_eq!(cards_of(&lab, "cold", 1), "1");
    lab.cede(&["suspend", "cold"]).success();
    lab.await_phase("cold", "Frozen");
    lab.cede(&["cards", "disable", "1"]).success();
    lab.cede(&["cards", "enable", "0"]).success();
    lab.cede(&["resume", "cold"]).success();
    wait_until("it waits for its card", || {
        lab.cede(&["why", "cold"])
            .success()
            .contains("cede.dev/card-1")
    });
    lab.cede(&["cards", "enable", "1"]).success();
    await_states(&lab, "Free Held Held");

    for card in ["3", "", "..", "a/b?c"] {
        assert_has(
            &lab.cede(&["cards", "disable", card]).failure(),
            "`cede cards` lists them",
        );
    }
    let long = ["cards", "disable", "0", "--reason", &"x".repeat(201)];
    assert_has(&lab.cede(&long).failure(), "--reason");
    if let Some(uid) = other_uid() {
        for change in ["disable", "enable"] {
            assert_has(
                &cede_as(&lab, uid, &["cards", change, "0"]).failure(),
                "only root",
            );
        }
    }
    for command in ["cards", "top"] {
        assert_has(&cede(&[command]).failure(), "kubectl cordon");
    }
}

#[test]
fn jobs_get_close_cards_by_index_until_cuda_may_count_otherwise() {
    let (lab, driver) = StandIn::serve(8, &OFTEN);
    lab.cede(&["cards", "disable", "4"]).success();
    for (name, gpus, expected) in [("one", 1, "5"), ("pair", 2, "6,7"), ("three", 3, "0,1,2")] {
        let script = "echo $$ $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER ${HIP_VISIBLE_DEVICES-unset}; exec sleep 1000";
        lab.submit(
            &format!("default/{name}"),
            &format!("--gpus {gpus}"),
            script,
        );
        assert_eq!(
            cards_of(&lab, name, 1),
            format!("{expected} PCI_BUS_ID unset")
        );
    }
    driver.set("lost", 5);
    wait_until("the server has looked", || {
        cards(&lab)[4]["activity"].is_null()
    });
    lab.submit_lasting("default/last", "");
    assert_eq!(
        cards_of(&lab, "last", 1),
        "GPU-ab000000-0000-0000-0000-000000000004"
    );
}

/// `cede top` on a pseudo-terminal.
struct Top {
    child: Child,
    keyboard: File,
    terminal: File,
    written: Vec<u8>,
}

impl Top {
    const HOME: &str = "\x1b[1;1H";

    fn start(lab: &Lab) -> Self {
        let keyboard =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&keyboard).unwrap();
        rustix::fs::fcntl_setfl(&keyboard, OFlags::NONBLOCK).unwrap();
        let name = pty::ptsname(&keyboard, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = File::from(rustix::fs::open(name, flags, Mode::empty()).unwrap());
        let end = || terminal.try_clone().unwrap();
        resize(&terminal, 120, 20);
        // As its controlling terminal, this one sends it the signal of a resize.
        let mut command = crate::harness::command("setsid");
        command.args(["--ctty", env!("CARGO_BIN_EXE_cede"), "top"]);
        command.env("CEDE_DATA_DIR", &lab.data_dir);
        Self {
            child: command
                .stdin(end())
                .stdout(end())
                .stderr(end())
                .spawn()
                .unwrap(),
            keyboard: keyboard.into(),
            terminal,
            written: Vec::new(),
        }
    }

    fn read(&mut self) -> String {
        // The read ends with an error once there is nothing more for now.
        let _ = self.keyboard.read_to_end(&mut self.written);
        String::from_utf8_lossy(&self.written).into_owned()
    }

    /// Waits until the last frame has this many lines, with this text among them.
    #[track_caller]
    fn await_frame(&mut self, height: usize, text: &str) -> Vec<String> {
        wait_until(&format!("the screen shows {text}"), || {
            let written = self.read();
            let frame = written.rsplit(Self::HOME).next().unwrap();
            let lines = frame.split("\x1b[2K").skip(1);
            let lines =
                Vec::from_iter(lines.map(|line| line.split('\x1b').next().unwrap().to_owned()));
            if lines.len() == height && frame.contains(text) {
                Ok(lines)
            } else {
                Err(lines)
            }
        })
    }

    #[track_caller]
    fn assert_leaves_the_terminal_as_it_was(mut self) {
        wait_until("it leaves its screen", || {
            self.read().ends_with("\x1b[?25h\x1b[?7h\x1b[?1049l")
        });
        assert!(self.child.wait().unwrap().success());
        let modes = termios::tcgetattr(&self.terminal).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG));
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn resize(terminal: &File, ws_col: u16, ws_row: u16) {
    let (ws_xpixel, ws_ypixel) = (0, 0);
    termios::tcsetwinsize(
        terminal,
        Winsize {
            ws_row,
            ws_col,
            ws_xpixel,
            ws_ypixel,
        },
    )
    .unwrap();
}

#[test]
fn top_follows_the_machine_through_a_resize_and_a_restart_and_restores_the_terminal() {
    let (mut lab, driver) = StandIn::serve(8, &OFTEN);
    let _notebook = driver.occupy(&lab, 7, "jupyter", own_uid());
    lab.submit_lasting("default/train", "--gpus 6");
    lab.submit_lasting("default/big", "--gpus 4");
    lab.await_running(&["default/train"]);
    let totals = "8 GPUs: 6 held, 1 in outside use, 1 free";
    let mut top = Top::start(&lab);
    let (live, printed) = (
        top.await_frame(20, "ClusterFull"),
        lab.cede(&["top"]).success(),
    );
    for frame in [live.join("\n"), printed] {
        for text in [
            totals,
            "default/job/train",
            "90%",
            "jupyter",
            "default/job/big",
        ] {
            assert_has(&frame, text);
        }
    }

    resize(&top.terminal, 50, 9);
    let lines = top.await_frame(9, "default/job/big");
    assert!(
        lines.iter().all(|line| line.chars().count() <= 50),
        "{lines:?}"
    );
    lab.daemon.kill();
    assert_eq!(top.await_frame(9, "Out of date")[0], totals);
    lab.finish("default/train");
    lab.daemon.restart();
    top.await_frame(9, "8 GPUs: 4 held, 1 in outside use, 3 free");
    top.keyboard.write_all(b"xq").unwrap();
    top.assert_leaves_the_terminal_as_it_was();

    let [mut interrupted, mut terminated] = [Top::start(&lab), Top::start(&lab)];
    interrupted.await_frame(20, "Nothing waits.");
    interrupted.keyboard.write_all(b"\x03").unwrap();
    interrupted.assert_leaves_the_terminal_as_it_was();
    terminated.await_frame(20, "Nothing waits.");
    signal(&terminated.child.id().to_string(), Signal::TERM);
    terminated.assert_leaves_the_terminal_as_it_was();
}
