//! `cede top` on a pseudo-terminal.

use rustix::process::Signal;

use super::Lab;
use super::cards::{OFTEN, own_uid};
use super::nvidia::StandIn;
use super::terminal::Terminal;
use crate::assert_has;
use crate::harness::wait_until;

const HOME: &str = "\x1b[1;1H";

fn top_of(lab: &Lab) -> Terminal {
    Terminal::start(lab, own_uid(), &["top"])
}

/// Waits until the last frame has this many lines, with this text among them.
#[track_caller]
fn await_frame(top: &mut Terminal, height: usize, text: &str) -> Vec<String> {
    wait_until(&format!("the screen shows {text}"), || {
        let written = top.read();
        let frame = written.rsplit(HOME).next().unwrap();
        let lines = frame.split("\x1b[2K").skip(1);
        let lines = Vec::from_iter(lines.map(|line| line.split('\x1b').next().unwrap().to_owned()));
        if lines.len() == height && frame.contains(text) {
            Ok(lines)
        } else {
            Err(lines)
        }
    })
}

#[track_caller]
fn assert_leaves_its_screen(mut top: Terminal) {
    wait_until("it leaves its screen", || {
        top.read().ends_with("\x1b[?25h\x1b[?7h\x1b[?1049l")
    });
    assert_eq!(top.exit_code(), 0);
}

#[test]
fn top_follows_the_machine_through_a_resize_and_a_restart_and_restores_the_terminal() {
    let (mut lab, driver) = StandIn::serve(8, &OFTEN);
    let _notebook = driver.occupy(&lab, 7, "jupyter", own_uid());
    lab.submit_lasting("default/train", "--gpus 6");
    lab.submit_lasting("default/big", "--gpus 4");
    lab.await_running(&["default/train"]);
    let totals = "8 GPUs: 6 held, 1 in outside use, 1 free";
    let mut top = top_of(&lab);
    let (live, printed) = (
        await_frame(&mut top, 20, "ClusterFull"),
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

    top.resize(50, 9);
    let lines = await_frame(&mut top, 9, "default/job/big");
    assert!(
        lines.iter().all(|line| line.chars().count() <= 50),
        "{lines:?}"
    );
    lab.daemon.kill();
    assert_eq!(await_frame(&mut top, 9, "Out of date")[0], totals);
    lab.finish("default/train");
    lab.daemon.restart();
    await_frame(&mut top, 9, "8 GPUs: 4 held, 1 in outside use, 3 free");
    top.type_in("xq");
    assert_leaves_its_screen(top);

    let [mut interrupted, mut terminated] = [top_of(&lab), top_of(&lab)];
    await_frame(&mut interrupted, 20, "Nothing waits.");
    interrupted.type_in("\x03");
    assert_leaves_its_screen(interrupted);
    await_frame(&mut terminated, 20, "Nothing waits.");
    terminated.signal(Signal::TERM);
    assert_leaves_its_screen(terminated);
}
