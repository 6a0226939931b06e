//! NVIDIA's cards as `programs/nvidia.c` plays them, and freezing on them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;

use tempfile::TempDir;

use super::{Lab, is_alive, is_paused, program};
use crate::assert_has;
use crate::harness::{Daemon, command, run, wait_until, wait_until_eq};

/// Drivers that freeze on every architecture, and on x86-64 alone without changing cards.
const NEW: u32 = 595;
#[cfg(target_arch = "x86_64")]
const WITHOUT_REMAPPING: u32 = 570;

const NOT_SUPPORTED: u32 = 801;
const NEVER_RETURNS: u32 = 0;

/// A server on the stand-in's three cards, and the stand-in's directory, which begins with `files`.
pub fn serve_stand_in(files: &[(&str, u32)]) -> (Lab, TempDir) {
    serve_stand_in_with(files, &["--gpu-metrics-interval", "1h"])
}

pub fn serve_stand_in_with(files: &[(&str, u32)], flags: &[&str]) -> (Lab, TempDir) {
    // Scratch directories may be on a file system whose files cannot be executed.
    let driver = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = driver.path();
    for (name, value) in files {
        fs::write(path.join(name), value.to_string()).unwrap();
    }
    fs::write(path.join("used"), "1048576").unwrap();
    let mut compile = command("cc");
    compile
        .args(["-shared", "-fPIC", &program("nvidia.c"), "-o"])
        .arg(path.join("libcuda.so.1"))
        .arg(format!("-DDIRECTORY={path:?}"));
    run(&mut compile, "").success();
    fs::copy(path.join("libcuda.so.1"), path.join("libnvidia-ml.so.1")).unwrap();
    let lab = Lab::serving(|serve, _| {
        serve.env("LD_LIBRARY_PATH", path).args(flags);
    });
    (lab, driver)
}

/// The driver of up to nine cards of 80 GiB, which jobs know by their indexes. NVLink joins them in
/// pairs, and each four share a processor.
pub struct StandIn(TempDir);

impl StandIn {
    /// A server on these cards, with further flags.
    pub fn serve(cards: u32, flags: &[&str]) -> (Lab, Self) {
        let files = [
            ("version", NEW),
            ("cards", cards),
            ("gibibytes", 80),
            ("bus", 1),
        ];
        let (lab, directory) = serve_stand_in_with(&files, flags);
        // Any user's job may put itself on a card.
        for card in 0..cards {
            let path = directory.path().join(format!("on-{}", card + 1));
            fs::write(&path, "").unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(0o666)).unwrap();
        }
        fs::set_permissions(directory.path(), PermissionsExt::from_mode(0o755)).unwrap();
        (lab, Self(directory))
    }

    /// Writes one of the files that `programs/nvidia.c` lists.
    pub fn set(&self, file: &str, value: impl ToString) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, value.to_string()).unwrap();
        fs::rename(draft, self.0.path().join(file)).unwrap();
    }

    /// Lists a process on a card, from 0. `kind` is a letter that `programs/nvidia.c` explains.
    pub fn list(&self, card: u32, pid: u32, mebibytes: u32, kind: char) {
        let path = self.0.path().join(format!("on-{}", card + 1));
        let mut file = fs::File::options().append(true).open(path).unwrap();
        file.write_all(format!("{pid} {mebibytes} {kind}\n").as_bytes())
            .unwrap();
    }

    /// Starts a process that is on no card yet, and that ends when it is dropped. Only root can
    /// give it another `uid` than its own.
    pub fn start(&self, program: &str, uid: u32) -> Daemon {
        // The kernel names a process after the link by which it was started.
        let link = self.0.path().join(program);
        if !link.exists() {
            symlink("/bin/sleep", &link).unwrap();
        }
        let mut sleep = command(link);
        sleep.arg0("sleep").arg("86399").uid(uid);
        Daemon::start(sleep, &self.0.path().join("outside.log"))
    }

    /// Starts a process outside cede with 2 GiB on a card, from 0, and waits until the server has
    /// seen it. It leaves the card when it is dropped.
    pub fn occupy(&self, lab: &Lab, card: u32, program: &str, uid: u32) -> Daemon {
        let process = self.start(program, uid);
        self.list(card, process.pid(), 2048, 'C');
        wait_until("the server has seen the outside process", || {
            let cards = lab.cede(&["cards", "-o", "json"]).json();
            let outside = cards[card as usize]["outside"].as_array().unwrap();
            outside.iter().any(|one| one["pid"] == process.pid())
        });
        process
    }

    /// A line of shell by which a job puts itself on a card, whose index the shell works out.
    pub fn line_to_use(&self, card: &str) -> String {
        format!("echo $$ 4096 C >> {:?}/on-$(({card} + 1))", self.0.path())
    }
}

/// Three cards. The job `train` has two CUDA processes on the first.
struct Machine {
    lab: Lab,
    driver: TempDir,
    main: String,
    child: String,
}

impl Machine {
    fn with_driver(version: u32, flags: &str) -> Self {
        let (lab, driver) = serve_stand_in(&[("version", version)]);
        let path = driver.path();
        let script = format!(
            "cd {path:?}; sleep 1000 & echo 0 > state-$!; echo 0 > state-$$
            trap 'echo state $(cat state-$$); exit' TERM; echo $$ $!
            until [ -e go ]; do sleep 0.05; done 2> /dev/null; exit 3"
        );
        lab.submit(
            "default/train",
            &format!("--freezable --priority low {flags}"),
            &script,
        );
        let line = lab.log("train", 1).remove(0);
        let [main, child] = <[&str; 2]>::from(line.split_once(' ').unwrap()).map(String::from);
        Self {
            lab,
            driver,
            main,
            child,
        }
    }

    fn set(&self, file: &str, value: impl ToString) {
        fs::write(self.driver.path().join(file), value.to_string()).unwrap();
    }

    /// From now on the checkpoint calls do not know this process.
    fn hide(&self, pid: &str) {
        fs::remove_file(self.driver.path().join(format!("state-{pid}"))).unwrap();
    }

    fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.driver.path().join("calls"));
        calls
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    fn preempt(&self) {
        self.lab
            .submit_lasting("default/urgent", "--priority high --gpus 3");
        self.lab.await_running(&["default/urgent"]);
    }

    /// Freezes the job, and leaves its card to `equal` and the other two free.
    fn give_its_card_away(&self) {
        let lab = &self.lab;
        lab.submit_lasting("default/beside", "--gpus 2");
        lab.cede(&["suspend", "train"]).success();
        lab.await_phase("train", "Frozen");
        lab.submit_lasting("default/equal", "");
        lab.await_running(&["default/beside", "default/equal"]);
        lab.finish("default/beside");
        lab.await_running(&["default/equal"]);
        lab.cede(&["resume", "train"]).success();
    }

    #[track_caller]
    fn assert_thaws_with(&self, restore: &str) {
        let steps = ["lock", "checkpoint", restore, "unlock"];
        wait_until_eq("the calls", steps.map(|step| [step; 2]).concat(), || {
            self.calls()
        });
        self.set("go", "");
        assert_eq!(
            (self.lab.exit_code("train"), self.lab.log("train", 1).len()),
            (3, 1)
        );
    }

    /// Its trap has run, with its use of CUDA unlocked.
    #[track_caller]
    fn assert_stopped_because(&self, why: &str) {
        assert!(!is_alive(&self.main));
        assert_eq!(self.lab.log("train", 2)[1], "state 0");
        assert_has(&self.lab.fates()[0], &format!("not frozen, because {why}"));
    }
}

#[test]
fn memory_is_copied_out_before_the_preemptor_starts_and_back_after_a_restart() {
    let mut machine = Machine::with_driver(NEW, "");
    machine.preempt();
    assert_eq!(
        machine.calls(),
        ["lock", "lock", "checkpoint", "checkpoint"]
    );
    assert!(is_paused(&machine.main));
    machine.lab.daemon.restart();
    machine.lab.await_server();
    assert_eq!(machine.lab.queue()[0]["frozen"]["memory_bytes"], 1 << 20);
    machine.lab.finish("default/urgent");
    machine.assert_thaws_with("restore");
}

#[test]
fn a_job_that_has_yet_to_use_cuda_is_only_paused_and_keeps_to_its_card() {
    let machine = Machine::with_driver(NEW, "");
    [&machine.main, &machine.child]
        .iter()
        .for_each(|pid| machine.hide(pid));
    machine.preempt();
    assert!(is_paused(&machine.main) && machine.calls().is_empty());
    let card = &machine.lab.queue()[0]["frozen"]["needs_cards"][0];
    assert_eq!(card, "GPU-ab000000-0000-0000-0000-000000000001");
}

#[test]
fn a_new_driver_thaws_on_another_card() {
    let machine = Machine::with_driver(NEW, "");
    machine.give_its_card_away();
    machine.assert_thaws_with("restore 1>2 2>1 3>3");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_older_driver_thaws_only_on_the_same_card() {
    let machine = Machine::with_driver(WITHOUT_REMAPPING, "");
    machine.give_its_card_away();
    wait_until("it waits for its card", || {
        machine
            .lab
            .cede(&["why", "train"])
            .success()
            .contains("cede.dev/card-0")
    });
    machine.lab.finish("default/equal");
    machine.assert_thaws_with("restore");
}

#[test]
fn with_too_old_a_driver_the_job_is_asked_to_save_and_stopped() {
    let machine = Machine::with_driver(550, "--checkpoint-time 0s");
    machine.lab.settings("{saveMargin: 1s}");
    machine.preempt();
    machine.assert_stopped_because("NVIDIA's driver 550 is too old");
    assert_has(&machine.lab.record().to_string(), "CheckpointRequested");
    assert!(machine.calls().is_empty());
}

#[test]
fn nothing_is_copied_if_the_cards_hold_more_than_host_memory_can() {
    let machine = Machine::with_driver(NEW, "");
    machine.set("used-1", 1_u64 << 50);
    machine.preempt();
    machine.assert_stopped_because("host memory is short");
    assert!(machine.calls().is_empty());
}

#[test]
fn a_step_that_fails_or_hangs_is_undone_and_the_job_stopped() {
    let failures = [
        (
            "fail-lock",
            600,
            "cuCheckpointProcessLock failed with error 600",
        ),
        (
            "fail-checkpoint",
            NOT_SUPPORTED,
            "cuCheckpointProcessCheckpoint failed with CUDA_ERROR_NOT_SUPPORTED",
        ),
        (
            "fail-checkpoint",
            NEVER_RETURNS,
            "copying its GPU memory took over 20s",
        ),
    ];
    for (file, error, why) in failures {
        let machine = Machine::with_driver(NEW, "");
        machine.set(file, error);
        machine.preempt();
        machine.assert_stopped_because(why);

        machine.lab.finish("default/urgent");
        machine.lab.log("train", 3);
        machine.lab.cede(&["suspend", "train"]).success();
        machine.lab.await_phase("train", "Suspended");
        assert_has(&machine.lab.daemon.log(), "an earlier freeze failed");
    }
}

#[test]
fn a_job_with_a_process_that_stays_on_its_card_is_stopped() {
    let machine = Machine::with_driver(NEW, "");
    let child = &machine.child;
    machine.hide(child);
    machine.set("hidden", child);
    machine.preempt();
    machine.assert_stopped_because(&format!("the driver cannot save process {child}"));
}

#[test]
fn a_job_that_cannot_be_thawed_starts_afresh() {
    let machine = Machine::with_driver(NEW, "");
    machine.preempt();
    machine.set("fail-restore", 2);
    machine.lab.finish("default/urgent");
    machine.lab.log("train", 4);
    assert!(!is_alive(&machine.main));
    assert_has(&machine.lab.await_lost_freeze(), "it could not be thawed");
    let why = machine.lab.cede(&["why", "train"]).success();
    assert_has(
        &why,
        "it could not be thawed: cuCheckpointProcessRestore failed",
    );
}
