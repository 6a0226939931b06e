//! What keeps one job from taking the machine: its disk, and its cards past the cap on grace.

use super::{Lab, is_alive};
use crate::assert_has;
use crate::harness::{Daemon, command, scratch_dir, wait_until};

#[test]
fn a_job_that_has_filled_the_disk_is_cancelled_and_stays_so_through_a_restart() {
    // The server's disk is a small one, in a namespace that needs no privilege and outlasts it.
    let place = scratch_dir();
    let disk = place.path().join("disk");
    let mut holder = command("unshare");
    let script = r#"mkdir "$0" && mount -t tmpfs -o size=8m tmpfs "$0" && mkdir "$0/data" && exec sleep 86400"#;
    holder
        .args(["--user", "--map-root-user", "--mount", "sh", "-c", script])
        .arg(&disk);
    let mut holder = Daemon::start(holder, &place.path().join("log"));
    let (pid, data) = (holder.pid().to_string(), disk.join("data"));
    let from_outside = std::path::PathBuf::from(format!("/proc/{pid}/root{}", data.display()));
    wait_until("the disk is there", || {
        (holder.assert_running(), from_outside.exists()).1
    });
    let mut lab = Lab::serving(|serve, data_dir| {
        std::os::unix::fs::symlink(&from_outside, data_dir).unwrap();
        let mut inside = command("nsenter");
        inside.args([
            "--target",
            &pid,
            "--user",
            "--mount",
            "--preserve-credentials",
        ]);
        inside
            .arg(serve.get_program())
            .args(serve.get_args().take(4))
            .arg(&data);
        inside.args(["--virtual-gpus", "1"]);
        *serve = inside;
    });
    let script = "echo $$ >> pids; until [ -e go ]; do sleep 0.05; done; while :; do yes || touch full; sleep 0.01; done";
    lab.submit("default/loud", "", script);
    lab.submit_lasting("default/waiting", "");
    lab.submit("default/next", "", "true");
    lab.touch("go");
    wait_until("the disk is full", || lab.home().join("full").exists());
    // The database may have some room of its own left.
    let refused = wait_until("the database is full too", || {
        Some(lab.words("submit --array 0-99 --after waiting -- true"))
            .filter(|one| !one.status.success())
    });
    assert_has(&refused.failure(), "check that its disk has room");
    wait_until("even a small change is refused", || {
        ["suspend next", "resume next"]
            .iter()
            .any(|line| !lab.words(line).status.success())
    });

    lab.words("cancel loud waiting").success();
    assert_eq!([lab.exit_code("loud"), lab.exit_code("waiting")], [130; 2]);
    assert!(!is_alive(&lab.lines("pids")[0]));
    lab.restart();
    assert_eq!([lab.exit_code("loud"), lab.exit_code("waiting")], [130; 2]);

    std::fs::remove_file(lab.data_dir.join("logs/1.log")).unwrap();
    lab.words("resume next");
    assert_eq!(lab.exit_code("next"), 0);
    lab.restart();
    assert_eq!((lab.exit_code("loud"), lab.lines("pids").len()), (130, 1));
}

#[test]
fn a_day_of_grace_keeps_no_waiter_past_the_cap() {
    let lab = Lab::start(1);
    lab.settings("{declaredTimeCap: 1s}");
    let stubborn = "trap '' TERM; echo $$; while :; do sleep 0.05; done";
    lab.submit("default/stubborn", "--priority low --grace 24h", stubborn);
    let first = lab.log("stubborn", 1).remove(0);
    lab.submit("default/urgent", "--priority high", "true");
    assert_eq!(lab.exit_code("urgent"), 0);
    assert!(!is_alive(&first));

    // Its owner's stop keeps the whole grace, but only while nobody wants the room.
    let second = lab.log("stubborn", 2).remove(1);
    lab.words("cancel stubborn").success();
    assert_eq!(
        lab.words("wait stubborn --timeout 2s").status.code(),
        Some(124)
    );
    lab.submit("default/next", "--priority low", "true");
    assert_eq!([lab.exit_code("next"), lab.exit_code("stubborn")], [0, 130]);
    assert!(!is_alive(&second));

    lab.submit(
        "default/overrunning",
        "--grace 24h --time-limit 500ms",
        stubborn,
    );
    assert_eq!(lab.exit_code("overrunning"), 152);
}

#[test]
fn the_oldest_logs_make_room_and_no_one_log_takes_it_all() {
    let lab = Lab::with(1, &["--log-space", "1Mi"], |_| ());
    lab.with_script("submit --name old --array 1-12", "head -c 100000 /dev/zero")
        .success();
    assert_eq!(lab.exit_code("old"), 0);
    let removed = wait_until("the oldest is removed", || {
        Some(lab.words("logs old:1")).filter(|one| !one.status.success())
    });
    assert_has(&removed.failure(), "--log-space");

    lab.submit("default/loud", "--gpus 0", "seq 1 500000; exec sleep 1000");
    lab.log("loud", 1);
    let kept = wait_until("the start of the long one is removed", || {
        // An ending brings the next round forward.
        lab.words("run --gpus 0 -- true").success();
        Some(lab.words("logs loud"))
            .filter(|one| one.stdout.ends_with("\n500000\n") && one.stdout.len() < 120_000)
    });
    assert_has(&kept.stderr, "bytes were removed");
    assert!(!kept.stdout.contains('\0'));
    assert_eq!(lab.words("logs old:12").success().len(), 100_000);
}
