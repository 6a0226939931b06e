//! On one machine, where the release's supervisors outlive its server.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{assert_records_are_kept, released};
use crate::harness::{
    Daemon, Output, Port, cede_command, command, elements, run, text, wait_until, wait_until_eq,
};
use crate::machine::Lab;
use crate::timeline::await_whole_preemptions;
use crate::{assert_has, assert_row};

const GPUS: u32 = 8;
const NOBODY: u32 = 65534;
const CANCELLED: i32 = 130;
/// Several times the space for logs that the new server is given.
const LONG_LOG_LINES: usize = 500_000;

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Only root can act as someone else.
fn other_uid() -> u32 {
    if own_uid() == 0 { NOBODY } else { own_uid() }
}

/// The release's `cede`, for one data directory.
struct Release {
    data_dir: PathBuf,
    /// Lasting jobs end once it is gone, so that a failed test leaves none behind.
    lifeline: NamedTempFile,
}

impl Release {
    fn on(data_dir: &Path) -> Self {
        let home = data_dir.parent().unwrap();
        fs::set_permissions(home, Permissions::from_mode(0o755)).unwrap();
        Self {
            data_dir: data_dir.into(),
            lifeline: NamedTempFile::new_in(home).unwrap(),
        }
    }

    fn home(&self) -> &Path {
        self.data_dir.parent().unwrap()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = command(released("cede"));
        command
            .args(words.split_whitespace())
            .current_dir(self.home())
            .env("CEDE_DATA_DIR", &self.data_dir);
        command
    }

    fn cede(&self, words: &str) -> Output {
        run(&mut self.command(words), "")
    }

    fn serve(&self, listen: &Port) -> Daemon {
        let serve = self.command(&format!("serve --virtual-gpus {GPUS} --listen {listen}"));
        let mut server = Daemon::start(serve, &self.home().join("release.log"));
        wait_until("the release's server answers", || {
            server.assert_running();
            self.cede("queue").status.success()
        });
        server
    }

    /// Only jobs that the release has submitted have `$SEED`.
    fn submit_as(&self, uid: u32, name: &str, flags: &str, script: &str) {
        let mut submit = self.command(&format!("submit --name {name} {flags} -- sh -c"));
        run(submit.arg(script).uid(uid).env("SEED", "41"), "").success();
    }

    fn submit(&self, name: &str, flags: &str, script: &str) {
        self.submit_as(own_uid(), name, flags, script);
    }

    /// A script that says when it begins, and exits with 3 once it is [`Self::finish`]ed.
    fn lasting(&self, name: &str) -> String {
        let lifeline = self.lifeline.path().display();
        format!(
            "echo began; while [ -e {lifeline} ] && [ ! -e {name}.done ]; do sleep 0.1; done; exit 3"
        )
    }

    fn finish(&self, name: &str) {
        fs::write(self.home().join(format!("{name}.done")), "").unwrap();
    }

    #[track_caller]
    fn await_line(&self, name: &str, line: &str) {
        wait_until(&format!("{name} has written {line:?}"), || {
            let log = self.cede(&format!("logs {name}")).success();
            log.lines().any(|one| one == line).then_some(()).ok_or(log)
        });
    }
}

/// Leaves jobs in every state, with all cards held, and kills the server.
fn work_until_killed(old: &Release) {
    let listen = Port::reserve();
    let mut server = old.serve(&listen);
    old.submit("talkative", "", &format!("seq {LONG_LOG_LINES}"));
    old.submit("failed", "", "echo no data; exit 7");
    let codes = ["talkative", "failed"].map(|job| old.cede(&format!("wait {job}")).status.code());
    assert_eq!(codes, [Some(0), Some(7)]);

    let ignores_sigterm = "trap '' TERM;";
    let saves_slowly = "trap 'echo saving' TERM;";
    let running = [
        ("mine", own_uid(), "--priority high", ""),
        ("theirs", other_uid(), "--priority high", ""),
        ("meanwhile", own_uid(), "--priority high", ""),
        ("unwanted", other_uid(), "--priority high", ""),
        ("modest", own_uid(), "", ""),
        ("stubborn", own_uid(), "--grace 24h", ignores_sigterm),
        (
            "victim",
            own_uid(),
            "--priority low --gpus 2 --grace 9m",
            saves_slowly,
        ),
    ];
    for (name, uid, flags, trap) in running {
        // A shell reports on its errors that a command of its was terminated.
        let script = format!("exec 2>/dev/null; {trap} {}", old.lasting(name));
        old.submit_as(uid, name, flags, &script);
        old.await_line(name, "began");
    }
    let tells_its_context = "echo $SEED $(id -u) $PWD";
    old.submit_as(
        other_uid(),
        "waiting",
        "--priority low --gpus 2",
        tells_its_context,
    );
    old.submit("suspended", "--priority low", tells_its_context);
    old.cede("suspend suspended").success();
    old.submit("dropped", "--priority low", "echo began");
    old.cede("cancel dropped").success();
    old.submit("urgent", "--priority high --gpus 2", "echo began");
    old.await_line("victim", "saving");

    server.kill();
    old.finish("meanwhile");
    // It was the fifth to be submitted.
    let lock = File::open(old.data_dir.join("runs/5/lock")).unwrap();
    wait_until("meanwhile has ended", || lock.try_lock().is_ok());
}

/// Starts the new server on what [`work_until_killed`] leaves. The release must be dropped first,
/// since the lab waits for every run to end.
fn upgraded() -> (Lab, Release) {
    let mut release = None;
    let lab = Lab::with(GPUS, &["--log-space", "1Mi"], |data_dir| {
        work_until_killed(release.insert(Release::on(data_dir)));
    });
    (lab, release.unwrap())
}

fn cede(lab: &Lab, words: &str) -> Output {
    lab.cede(&Vec::from_iter(words.split_whitespace()))
}

fn settings(spec: Value) -> String {
    json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Settings", "metadata": {"name": "cede"}, "spec": spec}).to_string()
}

fn why(lab: &Lab, name: &str) -> Value {
    cede(lab, &format!("why {name} -o json")).json()
}

fn log(lab: &Lab, name: &str) -> String {
    cede(lab, &format!("logs {name}")).success()
}

/// An object that has what `pointer` finds in each row, under the name of the row's job.
fn by_name<'a>(rows: impl Iterator<Item = &'a Value>, pointer: &str) -> Value {
    let entry = |row: &Value| {
        let name = text(&row["workload"]).trim_start_matches("default/job/");
        (name.to_owned(), json!(row.pointer(pointer)))
    };
    rows.map(entry).collect()
}

#[test]
#[ignore = "it needs the release's binary: cargo xtask upgrade"]
fn every_job_goes_on_from_where_it_was() {
    let (lab, old) = upgraded();
    let ended = ["talkative", "failed", "dropped", "meanwhile"];
    assert_eq!(ended.map(|job| lab.exit_code(job)), [0, 7, CANCELLED, 3]);
    let phases = json!({
        "mine": "Running", "theirs": "Running", "unwanted": "Running", "modest": "Running",
        "stubborn": "Running", "victim": "Stopping", "urgent": "Waiting", "waiting": "Waiting",
        "suspended": "Waiting",
    });
    wait_until_eq("the queue", phases, || {
        by_name(lab.queue().iter(), "/phase")
    });
    let queue = cede(&lab, "queue --wide").success();
    assert_has(&queue, "echo $SEED");
    assert_has(&cede(&lab, "why urgent").success(), "victim");
    assert_eq!(why(&lab, "suspended")["reason"], "SuspendedByOwner");
    lab.submit("default/after-running", "--after-any mine", "true");
    lab.submit("default/after-failed", "--after failed", "true");
    lab.submit("default/after-ended", "--after talkative", "true");
    assert_eq!(lab.exit_code("after-failed"), 125);

    // The preemption that was under way comes to its end, and its victim runs again.
    old.finish("victim");
    assert_eq!(
        ["urgent", "waiting", "victim", "after-ended"].map(|job| lab.exit_code(job)),
        [0, 0, 3, 0]
    );
    let victim = cede(&lab, "logs victim");
    assert_has(&victim.stderr, "run 2 began");
    assert_eq!(victim.success(), "began\nsaving\nbegan\n");
    wait_until_eq(
        "the one preemption's victim",
        json!([1, "default/job/victim", "VictimResumed"]),
        || {
            let records = cede(&lab, "preemptions -o json").json();
            let victim = &records[0]["victims"][0];
            json!([
                elements(&records).len(),
                victim["workload"],
                victim["state"]
            ])
        },
    );

    cede(&lab, "resume suspended").success();
    assert_eq!(lab.exit_code("suspended"), 0);
    for (job, uid) in [("waiting", other_uid()), ("suspended", own_uid())] {
        assert_eq!(
            log(&lab, job),
            format!("41 {uid} {}\n", lab.home().display())
        );
    }

    let as_other = |words: &str| {
        let mut command = cede_command();
        command.args(words.split(' ')).uid(other_uid());
        run(command.env("CEDE_DATA_DIR", &lab.data_dir), "")
    };
    if other_uid() != own_uid() {
        as_other("cancel default/job/mine").failure();
        as_other("logs default/job/mine").failure();
    }
    assert_eq!(as_other("logs --tail 1 theirs").success(), "began\n");
    as_other("cancel unwanted").success();
    assert_eq!(lab.exit_code("unwanted"), CANCELLED);
    assert_eq!(why(&lab, "after-running")["phase"], "Waiting");
    for job in ["mine", "theirs", "modest", "stubborn"] {
        old.finish(job);
        assert_eq!(lab.exit_code(job), 3, "{job}");
    }
    assert_eq!(lab.exit_code("after-running"), 0);
    for job in [
        "mine",
        "theirs",
        "modest",
        "stubborn",
        "meanwhile",
        "unwanted",
        "urgent",
    ] {
        assert_eq!(log(&lab, job), "began\n", "{job} ran once");
    }
    assert_eq!(log(&lab, "dropped"), "");

    // The release kept no history of a job that never ran, such as `dropped`.
    let exit_codes = json!({
        "talkative": 0, "failed": 7, "meanwhile": 3, "mine": 3, "theirs": 3, "modest": 3,
        "stubborn": 3, "victim": 3, "unwanted": null, "urgent": 0, "waiting": 0, "suspended": 0,
        "after-running": 0, "after-ended": 0, "after-failed": 125,
    });
    wait_until_eq("the history", exit_codes, || {
        let history = cede(&lab, "history -o json").json();
        let jobs = elements(&history).iter().map(|job| &job["details"]);
        by_name(jobs, "/ending/exit_code")
    });
    assert_row(&cede(&lab, "history").success(), "default/job/failed");

    // The release forgot a job's environment when the job ended.
    let again = cede(&lab, "resubmit failed suspended");
    assert_has(
        &again.stderr,
        "environment of default/job/failed is no longer kept",
    );
    again.success();
    assert_eq!(
        ["failed", "suspended"].map(|job| lab.exit_code(job)),
        [7, 0]
    );
    assert_has(&log(&lab, "suspended"), "41 ");
}

#[test]
#[ignore = "it needs the release's binary: cargo xtask upgrade"]
fn a_victim_that_the_release_asked_to_save_reports_to_the_new_server_and_resumes() {
    let mut left = None;
    // Jobs go on calling the address that they were started with.
    let lab = Lab::taking_over(GPUS, |data_dir, listen| {
        let old = Release::on(data_dir);
        let mut server = old.serve(listen);
        // No deadline passes in this test.
        let patient = settings(json!({"saveMargin": "9m"}));
        run(&mut old.command("apply -f -"), &patient).success();
        old.submit("steady", "--priority high", &old.lasting("steady"));
        old.await_line("steady", "began");
        fs::write(old.home().join("saver.py"), include_str!("saver.py")).unwrap();
        fs::copy(released("python/cede.py"), old.home().join("cede.py")).unwrap();
        let the_rest = GPUS - 1;
        let flags = format!("--priority low --gpus {the_rest} --checkpoint-time 0s");
        old.submit("saver", &flags, "exec python3 -B saver.py");
        old.await_line("saver", "began");
        old.submit("urgent", "--priority high", "echo began");
        old.await_line("saver", "asked");
        let records = wait_until("the release has it on record", || {
            Some(old.cede("preemptions -o json").json()).filter(|all| all[0].is_object())
        });
        server.signal(Signal::TERM);
        wait_until("the release has shut down", || server.exit_status());
        left = Some((old, records));
    });
    let (old, before) = left.unwrap();
    let phases = json!({"steady": "Running", "saver": "Saving", "urgent": "Waiting"});
    wait_until_eq("the queue", phases, || {
        by_name(lab.queue().iter(), "/phase")
    });
    assert_eq!(why(&lab, "urgent")["reason"], "VictimsStopping");

    fs::write(lab.home().join("save"), "").unwrap();
    assert_eq!(["urgent", "saver"].map(|job| lab.exit_code(job)), [0, 0]);
    assert_eq!(log(&lab, "saver"), "began\nasked\nrestored True\n");
    let after = await_whole_preemptions(1, || cede(&lab, "preemptions -o json").json());
    assert_records_are_kept(&before, &after);
    old.finish("steady");
    assert_eq!(lab.exit_code("steady"), 3);
    assert_eq!(
        ["steady", "urgent"].map(|job| log(&lab, job)),
        ["began\n"; 2]
    );
}

#[test]
#[ignore = "it needs the release's binary: cargo xtask upgrade"]
fn old_runs_are_preempted_and_a_long_grace_is_capped() {
    let (lab, old) = upgraded();
    for job in ["victim", "mine", "theirs", "unwanted"] {
        old.finish(job);
        assert_eq!(lab.exit_code(job), 3, "{job}");
    }
    lab.submit(
        "default/whole",
        &format!("--priority high --gpus {GPUS}"),
        "true",
    );
    wait_until_eq("the victims' phases", ["Suspended", "Stopping"], || {
        ["modest", "stubborn"].map(|job| why(&lab, job)["phase"].clone())
    });
    assert_eq!(why(&lab, "whole")["phase"], "Waiting");

    let capped = settings(json!({"declaredTimeCap": "2s"}));
    lab.with_input(&["apply", "-f", "-"], &capped).success();
    assert_eq!(lab.exit_code("whole"), 0);
    for job in ["modest", "stubborn"] {
        assert_eq!(lab.log(job, 2), ["began", "began"], "{job}");
        assert_eq!(why(&lab, job)["interruptions"], 1, "{job}");
    }
}

#[test]
#[ignore = "it needs the release's binary: cargo xtask upgrade"]
fn a_small_space_for_logs_removes_no_old_log() {
    let (lab, old) = upgraded();
    old.finish("victim");
    lab.submit("default/first", "", "seq 30000");
    assert_eq!(lab.exit_code("first"), 0);
    lab.submit("default/later", "--array 1-12", "seq 30000");
    assert_eq!(lab.exit_code("later"), 0);
    let refusal = wait_until("the first new log is removed", || {
        let logs = cede(&lab, "logs --tail 1 first");
        (!logs.status.success()).then_some(logs.stderr)
    });
    assert_has(&refusal, "--log-space");

    assert_eq!(log(&lab, "talkative").lines().count(), LONG_LOG_LINES);
    let tail = cede(&lab, "logs --tail 1 talkative").success();
    assert_eq!(tail, format!("{LONG_LOG_LINES}\n"));
    let logs = ["failed", "meanwhile", "mine"].map(|job| log(&lab, job));
    assert_eq!(logs, ["no data\n", "began\n", "began\n"]);
}

#[test]
#[ignore = "it needs the release's binary: cargo xtask upgrade"]
fn the_old_command_line_works_with_the_new_server() {
    let (_lab, old) = upgraded();
    let exit_code = |job: &str| old.cede(&format!("wait {job} --timeout 2m")).status.code();
    assert_eq!(exit_code("meanwhile"), Some(3));
    old.finish("victim");
    old.submit("fresh", "", "echo $SEED; exit 4");
    assert_eq!(old.cede("logs --follow fresh").success(), "41\n");
    assert_eq!(exit_code("fresh"), Some(4));

    old.submit("wide", &format!("--priority low --gpus {GPUS}"), "true");
    wait_until("its reason is told", || {
        let why = old.cede("why wide -o json");
        why.status.success() && why.json()["reason"] == "ClusterFull"
    });
    assert_has(&old.cede("why wide").success(), "default/job/wide");
    assert_row(&old.cede("queue").success(), "- default/job/mine");
    for job in ["wide", "mine"] {
        old.cede(&format!("cancel {job}")).success();
        assert_eq!(exit_code(job), Some(CANCELLED), "{job}");
    }
    assert_eq!(old.cede("logs mine").success(), "began\n");
}
