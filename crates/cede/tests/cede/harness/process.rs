//! Programs that tests start, none of which outlives the test process.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const LOG_LINES_SHOWN: usize = 60;

static REAPER: LazyLock<Reaper> = LazyLock::new(Reaper::start);

/// Cleans up after the test process however it ends. Destructors do not run on SIGKILL, nor for
/// statics, but the kernel always closes our end of a pipe: a shell waits for that, kills our
/// process group and removes our files.
struct Reaper {
    group_leader: Child,
    _shell: Child,
    scratch: PathBuf,
}

impl Reaper {
    fn start() -> Self {
        let mut directory = tempfile::Builder::new();
        directory.prefix("cede-test-");
        let scratch = directory
            .tempdir_in("/dev/shm")
            .or_else(|_| directory.tempdir());
        let scratch = scratch.expect("a scratch directory").keep();
        let detached = |command: &mut Command| {
            let command = command
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command.spawn().expect("sh and sleep are on PATH")
        };
        // It keeps the group's id from being reused while no other child is running.
        let group_leader = detached(Command::new("sleep").arg(i32::MAX.to_string()));
        let script = r#"read _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;
        let group = group_leader.id().to_string();
        let shell = detached(
            Command::new("sh")
                .args(["-c", script, "reaper", &group])
                .arg(&scratch),
        );
        Self {
            group_leader,
            _shell: shell,
            scratch,
        }
    }
}

/// An empty directory, on tmpfs where there is one.
pub fn scratch_dir() -> TempDir {
    TempDir::new_in(&REAPER.scratch).expect("a scratch directory")
}

/// A command that nothing in the developer's environment, such as a proxy or their own cluster, can
/// steer.
pub fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    let inherited = ["PATH", "RUST_BACKTRACE", "RUST_LOG", "LLVM_PROFILE_FILE"];
    command.env_clear().envs(
        inherited
            .iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    command
        .env("HOME", &REAPER.scratch)
        .env("KUBECONFIG", REAPER.scratch.join("no-cluster"));
    command
}

fn spawn(command: &mut Command) -> Child {
    command.process_group(Pid::from_child(&REAPER.group_leader).as_raw_pid()).spawn().unwrap_or_else(|error| {
        let program = command.get_program().display();
        panic!("cannot start {program}: {error}. `cargo xtask test` finds or installs what the tests need")
    })
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(
            self.status.success(),
            "`{}` ended with {}\n{}{}",
            self.command,
            self.status,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// Asserts that the command exited with an error and did not crash, and returns its standard
    /// error.
    #[track_caller]
    pub fn failure(self) -> String {
        const RUST_PANIC: i32 = 101;
        let refused = self
            .status
            .code()
            .is_some_and(|code| code != 0 && code != RUST_PANIC);
        assert!(
            refused,
            "`{}` ended with {}\n{}{}",
            self.command, self.status, self.stdout, self.stderr
        );
        self.stderr
    }

    /// Asserts that the command succeeded, and parses its standard output.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        let text = self.success();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("not JSON ({error}):\n{text}"))
    }
}

/// Runs a command to its end, with `input` on its standard input.
pub fn run(command: &mut Command, input: &str) -> Output {
    let mut child = spawn(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped()),
    );
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let output = thread::scope(|scope| {
        // A command may rightly end without reading its input.
        scope.spawn(move || stdin.write_all(input.as_bytes()).ok());
        child.wait_with_output().expect("the command's output")
    });
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    Output {
        command: words
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" "),
        status: output.status,
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// A long-running program. It is killed when dropped, and the end of its log is shown if the test
/// is failing.
pub struct Daemon {
    command: Command,
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(mut command: Command, log: &Path) -> Self {
        let file = File::options()
            .create(true)
            .append(true)
            .open(log)
            .expect("a log file");
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().expect("a log file"))
            .stderr(file);
        let child = spawn(&mut command);
        Self {
            command,
            child,
            log: log.to_owned(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// SIGKILL, and waits until it is gone.
    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// Kills it if it still runs, and starts the same command again.
    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&mut self.command);
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_child(&self.child), signal).expect("a signal to our own child");
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the state of our own child")
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!(
                "{} ended with {status}",
                self.command.get_program().display()
            );
        }
    }

    /// All that it has printed, over every restart.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            show_end_of_log(&self.command.get_program().to_string_lossy(), &self.log);
        }
    }
}

pub fn show_end_of_log(title: &str, log: &Path) {
    let log = fs::read(log).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<&str> = log.lines().collect();
    let end = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
    eprintln!("---- end of the log of {title} ----\n{end}");
}
